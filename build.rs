//! Link options of a Linux build with the `cuda` feature.

fn main() {
    println!("cargo::rerun-if-env-changed=LD_RUN_PATH");
    if !std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        return;
    }
    // `scripts/build` lists CUDA's directories here. GNU's linker reads this variable by itself, but
    // lld, which Rust uses on Linux, does not.
    if let Ok(directories) = std::env::var("LD_RUN_PATH") {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{directories}");
    }
    // The plug-in must use the program's ggml, so that its errors and aborts reach the callbacks.
    if cfg!(feature = "cuda") {
        println!("cargo::rustc-link-arg-bins=-Wl,--export-dynamic-symbol=ggml_*");
    }
}
