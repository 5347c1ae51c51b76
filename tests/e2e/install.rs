//! What `make install` chooses, with stand-ins for the toolkit, the driver and cargo.

#![cfg(target_os = "linux")]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::workspace::{Workspace, assert_mentions};

const LIBRARIES: [&str; 5] = ["cudart", "cublas", "cublasLt", "curand", "nvrtc"];

fn program(workspace: &Workspace, name: &str, body: &str) {
    let path = workspace.write(name, format!("#!/bin/sh\n{body}\n"));
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// A machine whose `nvidia-smi` reports these `gpus`, and whose cargo prints how it was called.
fn machine(gpus: &str) -> Workspace {
    let workspace = Workspace::new();
    for name in ["build", "cuda.sh", "candle-cuda.sh"] {
        let script = fs::read_to_string(format!("{}/scripts/{name}", env!("CARGO_MANIFEST_DIR")));
        // A real toolkit on this machine must not be found.
        let script = script
            .unwrap()
            .replace(" /usr/local/cuda/", " ./usr/local/cuda/")
            .replace(" /opt/", " ./opt/");
        program(
            &workspace,
            &format!("scripts/{name}"),
            &script.replace("command -v nvcc", "ls \"$PWD/bin/nvcc\" 2>/dev/null"),
        );
    }
    program(&workspace, "scripts/install-tools", "");
    program(&workspace, "bin/nvidia-smi", &format!("printf '{gpus}'"));
    program(&workspace, "bin/cargo", "echo cargo \"$@\"; env");
    let build_plugin =
        "cd target/wheel-build/cuda; mkdir -p lib; touch lib/libggml-cuda.so lib/libggml-base.so.0";
    program(&workspace, "bin/cmake", &format!("echo cmake \"$@\"; {build_plugin}"));
    workspace
}

fn toolkit(workspace: &Workspace, nvcc: &str, folder: &str) {
    program(workspace, nvcc, "printf 'sm_70\\nsm_80\\nsm_86\\nsm_90\\nsm_120\\n'");
    LIBRARIES.iter().for_each(|name| drop(workspace.write(&format!("{folder}/lib{name}.so"), "")));
    let stub = workspace.write(&format!("{folder}/stubs/stub.c"), "int cuInit(void) { return 0; }");
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-o"]).arg(stub.with_file_name("libcuda.so")).arg(stub);
    assert!(compiler.status().unwrap().success());
}

fn install(workspace: &Workspace, variables: &str) -> String {
    let line =
        format!("PATH=$PWD/bin:/usr/bin:/bin HOME=$PWD {variables} scripts/build install 2>&1");
    let output = Command::new("/bin/sh")
        .args(["-c", &line])
        .env_clear()
        .current_dir(workspace.path(""))
        .output();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

#[test]
fn a_gpu_and_a_toolkit_of_any_layout_give_a_cuda_build() {
    for (nvcc, folder, variables) in [
        ("bin/nvcc", "lib/x86_64-linux-gnu", ""),
        ("conda/bin/nvcc", "conda/targets/sbsa-linux/lib", "CONDA_PREFIX=$PWD/conda"),
        ("module/bin/nvcc", "module/lib64", "CUDA_HOME=$PWD/module"),
        ("bin/nvcc", "elsewhere", "LIBRARY_PATH=$PWD/elsewhere"),
    ] {
        // The toolkit does not know the second card.
        let workspace = machine("8.6\\n10.0\\n");
        toolkit(&workspace, nvcc, folder);
        let chosen = [
            "Building for CUDA",
            "--features cuda\n",
            "ARCHITECTURES=86-real;90\n",
            "COMPUTE_CAP=86\n",
        ];
        assert_mentions(&install(&workspace, variables), &chosen);
        let link = workspace.path("target/cuda-links/lib64/libcublas.so").canonicalize().unwrap();
        assert!(link.parent().unwrap().ends_with(folder));
        assert!(workspace.path(".cargo/lib/harness/libggml-cuda.so").exists());
    }
}

#[test]
fn a_login_node_builds_for_cuda_when_asked_and_what_is_missing_is_named() {
    let (login, desktop) = (machine(""), machine("8.6\\n"));
    toolkit(&login, "bin/nvcc", "lib64");
    assert_mentions(&install(&login, ""), &["for the CPU", "FEATURES=cuda", "--features \n"]);
    let asked = install(&login, "FEATURES=mistralrs,cuda");
    assert_mentions(
        &asked,
        &["A100s and newer", "ARCHITECTURES=80\n", "--features mistralrs,cuda\n"],
    );
    assert_eq!(asked.contains("target-cpu=haswell"), cfg!(target_arch = "x86_64"));
    assert_mentions(&install(&login, "FEATURES=cuda CUDA_COMPUTE_CAP=70"), &["ARCHITECTURES=70\n"]);
    let several = install(&login, "FEATURES=cuda CUDA_COMPUTE_CAP='70 90 120'");
    assert_mentions(&several, &["ARCHITECTURES=70-real;90;120-real\n"]);
    fs::remove_file(login.path("lib64/libcurand.so")).unwrap();
    assert_mentions(&install(&login, "FEATURES=cuda"), &["has no libcurand.so", "conda install"]);

    assert_mentions(&install(&desktop, ""), &["no CUDA toolkit", "conda install", "--features \n"]);
    assert_mentions(&install(&desktop, "FEATURES=metal"), &["needs a Mac"]);
    program(&desktop, "bin/uname", "echo Darwin");
    assert_mentions(&install(&desktop, ""), &["Building for Metal", "--features metal\n"]);
}

#[test]
#[ignore = "needs patch, and downloads every platform's crates"]
fn the_cuda_patch_applies_to_the_pinned_ggml() {
    let metadata =
        Command::new(env!("CARGO")).args(["metadata", "--locked", "--format-version=1"]).output();
    let metadata: serde_json::Value = serde_json::from_slice(&metadata.unwrap().stdout).unwrap();
    let mut packages = metadata["packages"].as_array().unwrap().iter();
    let bindings = packages.find(|package| package["name"] == "llama-cpp-sys-2").unwrap();
    let manifest = std::path::Path::new(bindings["manifest_path"].as_str().unwrap());
    let mut patch = Command::new("patch");
    patch.args(["--dry-run", "--strip=1", "--fuzz=0", "--forward", "--batch", "--input"]);
    patch.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/cuda/ggml.patch"));
    let output = patch.current_dir(manifest.with_file_name("llama.cpp/ggml")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}
