//! Loads the ggml backends that are shared libraries: the wheel's CPU variants, and CUDA.

use std::ffi::CString;
use std::path::{Path, PathBuf};

use llama_cpp_sys_2 as sys;

const CUDA_PLUGIN: &str = "libggml-cuda.so";

/// Whether this build is installed together with backends. Any other ignores their directory.
const HAS_PLUGINS: bool = cfg!(any(feature = "portable", feature = "cuda"));

fn find_plugin_directory() -> Option<PathBuf> {
    let program = std::env::current_exe().ok().filter(|_| HAS_PLUGINS)?;
    Some(program.parent()?.join(if cfg!(windows) { "." } else { "../lib/harness" }))
}

/// Loads the best CPU backend, any GPU backend that finds its driver, and the one in
/// `GGML_BACKEND_PATH`. Left to itself, ggml would also run libraries from the working directory.
pub(super) fn load_plugins() -> Option<()> {
    let to_c_string = |path: &Path| CString::new(path.as_os_str().as_encoded_bytes()).ok();
    if let Some(directory) = find_plugin_directory() {
        // The `cuda` feature links cuBLAS into the program.
        #[cfg(all(feature = "portable", target_os = "linux"))]
        if directory.join(CUDA_PLUGIN).exists() && load_library(Path::new("libcuda.so.1")).is_ok() {
            load_cublas(&directory);
        }
        // SAFETY: the path is a terminated string, and the libraries came with this program.
        unsafe { sys::ggml_backend_load_all_from_path(to_c_string(&directory)?.as_ptr()) };
    } else if let Some(path) = std::env::var_os("GGML_BACKEND_PATH") {
        // SAFETY: the path is a terminated string, and the user vouches for the library.
        unsafe { sys::ggml_backend_load(to_c_string(path.as_ref())?.as_ptr()).as_ref()? };
    }
    // SAFETY: it takes no arguments.
    (unsafe { sys::ggml_backend_reg_count() } > 0).then_some(())
}

/// Loads cuBLAS 12 or 13, which have the same interface for the plug-in's calls. NVIDIA's wheel is
/// preferred, and may be anywhere on the path of the Python that installed `plugin_directory`.
#[cfg(all(feature = "portable", target_os = "linux"))]
fn load_cublas(plugin_directory: &Path) -> bool {
    let environment_python = plugin_directory.join("../../bin/python3");
    let python = if environment_python.exists() { environment_python } else { "python3".into() };
    let mut command = std::process::Command::new(python);
    command.args(["-c", "import sys; print(*sys.path, sep='\\n')"]).current_dir(plugin_directory);
    let output = command.output().map(|output| output.stdout).unwrap_or_default();
    let python_path = String::from_utf8_lossy(&output);
    ["libcublas.so.12", "libcublas.so.13"].into_iter().any(|name| {
        let directories = python_path.lines().filter(|line| Path::new(line).is_absolute());
        let patterns =
            directories.map(|line| format!("{}/nvidia/*/lib/{name}", glob::Pattern::escape(line)));
        let in_wheels = patterns.flat_map(|pattern| glob::glob(&pattern)).flatten().flatten();
        in_wheels.chain([name.into()]).any(|path| load_library(&path).is_ok())
    })
}

/// Makes a library's symbols available to those loaded later, or returns the loader's error.
fn load_library(path: &Path) -> Result<(), String> {
    cfg_select! {
        all(target_os = "linux", target_env = "gnu") => {
            let name = CString::new(path.as_os_str().as_encoded_bytes());
            let name = name.map_err(|error| error.to_string())?;
            // SAFETY: the name is a terminated string, of the plug-in or one of NVIDIA's libraries.
            // After a failure, `dlerror` returns a terminated string.
            unsafe {
                if libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL).is_null() {
                    return Err(std::ffi::CStr::from_ptr(libc::dlerror()).to_string_lossy().into());
                }
            }
            Ok(())
        }
        _ => Err(format!("{} needs Linux with glibc", path.display())),
    }
}

/// Why there is no CUDA device, and how to get one.
pub(super) fn explain_missing_cuda() -> String {
    // SAFETY: the name is a terminated string.
    if !unsafe { sys::ggml_backend_reg_by_name(c"CUDA".as_ptr()) }.is_null() {
        return "the CUDA backend is loaded, but the driver offers no GPU; check that `nvidia-smi` shows one, and a CUDA version of 12.4 or newer".to_owned();
    }
    let plugin = find_plugin_directory().map(|directory| directory.join(CUDA_PLUGIN));
    let Some(plugin) = plugin.filter(|path| path.exists()) else {
        return "the CUDA backend is not installed; run `pip install 'disagreement-harness[cuda]'`, or `make install FEATURES=cuda`".to_owned();
    };
    let cause = load_library(&plugin).err().unwrap_or("it is from another version".to_owned());
    format!(
        "the CUDA backend is installed, but does not load ({cause}); it needs NVIDIA's driver, and cuBLAS from `pip install nvidia-cublas-cu12`"
    )
}
