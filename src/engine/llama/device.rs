//! Chooses the hardware.

use std::ffi::CStr;
use std::path::Path;

use anyhow::{Result, bail};
use llama_cpp_2::{LlamaBackendDevice, LlamaBackendDeviceType, list_llama_ggml_backend_devices};

use super::plan::{Gpu, Wish};
use super::{backend, plugins};
use crate::Usage;

/// ggml's variables that change a GPU's arithmetic.
const NUMERIC_VARIABLES: [&str; 2] = ["GGML_CUDA_CUBLAS_COMPUTE_TYPE", "GGML_VK_DISABLE_F16"];

/// A kind of hardware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Device {
    /// The best that is present
    #[default]
    Auto,
    /// The processor
    Cpu,
    /// NVIDIA GPUs
    Cuda,
    /// Apple GPUs
    Metal,
    /// Any GPU with a Vulkan driver
    Vulkan,
}

impl Device {
    /// Whether llama.cpp's GPU backend of this name is of this kind.
    fn admits(self, backend: &str) -> bool {
        use Device::{Auto, Cuda, Metal, Vulkan};
        matches!(
            (self, backend),
            (Auto, _) | (Cuda, "CUDA") | (Metal, "MTL" | "Metal") | (Vulkan, "Vulkan")
        )
    }
}

/// What the user asked to run on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hardware {
    /// The kind of device.
    pub device: Device,
    /// CPU threads; by default one per physical core.
    pub threads: Option<usize>,
    /// Tokens per batch; by default what suits the device.
    pub batch: Option<usize>,
    /// Batches in flight on each device; by default 2, or 1 for a small job.
    pub lanes: Option<usize>,
    /// Layers to put on the GPUs; by default as many as fit.
    pub gpu_layers: Option<usize>,
}

/// The hardware that will be used.
pub(super) struct Placement {
    pub hardware: Hardware,
    /// The backend, with every setting that changes its numbers.
    pub arithmetic: String,
    pub description: String,
    pub threads: usize,
    pub batch: Wish,
    pub gpus: Vec<LlamaBackendDevice>,
    /// Each GPU's memory before anything was loaded.
    pub memory: Vec<Gpu>,
}

impl Hardware {
    pub(super) fn placement(&self) -> Result<Placement> {
        backend::get()?;
        let devices = list_llama_ggml_backend_devices();
        let of_type = |wanted: LlamaBackendDeviceType| -> Vec<LlamaBackendDevice> {
            let admitted = devices.iter().filter(|device| self.device.admits(&device.backend));
            admitted.filter(|device| device.device_type == wanted).cloned().collect()
        };
        let mut gpus = of_type(LlamaBackendDeviceType::Gpu);
        if gpus.is_empty() {
            gpus = of_type(LlamaBackendDeviceType::IntegratedGpu);
        }
        // Two backends would each list the same card.
        let backend = gpus.first().map_or("CPU".to_owned(), |gpu| gpu.backend.clone());
        gpus.retain(|gpu| gpu.backend == backend);
        if gpus.is_empty() && self.device == Device::Cuda {
            bail!("no cuda device was found: {}", plugins::explain_missing_cuda());
        }
        if gpus.is_empty() && !matches!(self.device, Device::Auto | Device::Cpu) {
            let feature = format!("{:?}", self.device).to_lowercase();
            bail!(
                "no {feature} device was found; it needs its driver and a build made with `make install FEATURES={feature}`"
            );
        }
        if gpus.is_empty() && self.gpu_layers.is_some() {
            bail!(Usage("--gpu-layers has no effect without a GPU".to_owned()));
        }
        let available = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = self.threads.unwrap_or(num_cpus::get_physical().min(available));
        let description = match (&gpus[..], devices.iter().find(|device| device.backend == "CPU")) {
            ([], Some(cpu)) => format!("CPU ({}, {threads} threads)", cpu.description.trim()),
            ([], None) => format!("CPU ({threads} threads)"),
            ([gpu, ..], _) => format!("{backend} ({} x {})", gpus.len(), gpu.description),
        };
        // The CPU's attention pads the KV cache to a multiple of 256, and 384 tokens plus a typical
        // shared prefix just fit in 768.
        let batch = Wish::new(self.batch, if gpus.is_empty() { 384 } else { 2048 });
        let memory = |gpu: &LlamaBackendDevice| Gpu {
            free: gpu.memory_free as u64,
            unified: Device::Metal.admits(&backend),
        };
        let (memory, arithmetic) = (gpus.iter().map(memory).collect(), arithmetic(&backend));
        Ok(Placement { hardware: *self, arithmetic, description, threads, batch, gpus, memory })
    }
}

fn arithmetic(backend: &str) -> String {
    let mut settings = vec![backend.to_owned()];
    if backend != "CPU" {
        let set = |name| Some(format!("{name}={}", std::env::var(name).ok()?));
        settings.push("32-bit sums".to_owned());
        // Answers of an unpatched CUDA backend had TF32 or 8-bit activations.
        settings.extend((backend == "CUDA").then(|| "16-bit activations".to_owned()));
        settings.extend(NUMERIC_VARIABLES.into_iter().filter_map(set));
    }
    if cpu_sums_in_16_bits() {
        settings.push("16-bit sums on the CPU".to_owned());
    }
    settings.join(", ")
}

/// Whether ggml has Arm's F16 kernels, which `.cargo/config.toml` turns off.
fn cpu_sums_in_16_bits() -> bool {
    static FOUND: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        // SAFETY: llama.cpp returns a terminated string that lasts until the next such call.
        let features = unsafe { CStr::from_ptr(llama_cpp_sys_2::llama_print_system_info()) };
        features.to_string_lossy().contains("FP16_VA = 1")
    });
    *FOUND
}

impl Placement {
    /// What the user should know if this is not the best that the machine can do.
    pub fn warning(&self) -> Option<String> {
        if !self.gpus.is_empty() {
            None
        } else if cpu_sums_in_16_bits() {
            Some("This build adds up F16 products in 16 bits, which may move probabilities by more than 0.01. Build it with `make install`, or pass --precision f32.".to_owned())
        } else if self.hardware.device == Device::Cpu || !Path::new("/dev/nvidiactl").exists() {
            None
        } else {
            Some(format!(
                "This machine has an NVIDIA GPU, but {}.",
                plugins::explain_missing_cuda()
            ))
        }
    }
}
