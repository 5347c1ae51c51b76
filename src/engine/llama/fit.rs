//! Whether a model fits the hardware, going by its total memory. Free memory would make the
//! precision, and so the results, depend on what else is running.

use anyhow::Result;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use super::gguf::Header;
use super::loaded::USUAL_PROMPT;
use super::plan::{Gpu, Planner, SMALL_BATCH, Wish};
use super::shape::Shape;
use super::{Attention, Hardware, score};

/// What the driver and a desktop take of a discrete GPU's memory.
const DRIVER_BYTES: u64 = 600 << 20;

/// The percentage of the host's memory that a model may take.
const HOST_PERCENTAGE: u64 = 80;

/// A model's memory requirement at the smallest batch, against the memory of the hardware.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MemoryFit {
    /// Whether every layer is on the device.
    pub fits: bool,
    pub required_bytes: u64,
    pub available_bytes: u64,
}

impl Hardware {
    /// Compares the model that `header` lists with the GPUs. If there are none, or `gpu_layers`
    /// already says how much goes there, it is compared with the host's memory.
    pub(crate) fn estimate_fit(&self, header: &Header) -> Result<MemoryFit> {
        let placement = self.placement()?;
        let devices = if placement.gpus.is_empty() || self.gpu_layers.is_some() {
            vec![get_host_budget(read_host_memory()?)]
        } else {
            let gpus = placement.gpus.iter().zip(&placement.memory);
            gpus.map(|(gpu, memory)| get_gpu_budget(gpu.memory_total as u64, memory.unified))
                .collect()
        };
        Ok(estimate_fit(&Shape::read(std::slice::from_ref(header))?, &devices))
    }
}

pub(super) fn get_gpu_budget(total_bytes: u64, unified: bool) -> Gpu {
    Gpu { free: total_bytes.saturating_sub(if unified { 0 } else { DRIVER_BYTES }), unified }
}

pub(super) fn get_host_budget(total_bytes: u64) -> Gpu {
    Gpu { free: total_bytes / 100 * HOST_PERCENTAGE, unified: true }
}

pub(super) fn estimate_fit(shape: &Shape, devices: &[Gpu]) -> MemoryFit {
    let demand = |batch| score::demand(Attention::Causal.into(), USUAL_PROMPT, batch);
    let (lanes, batch) = (Wish::Exactly(1), Wish::Exactly(SMALL_BATCH));
    let planner = Planner { shape, gpus: devices, lanes, batch, layers: None, demand: &demand };
    MemoryFit {
        fits: planner.plans()[0].replicas[0].iter().sum::<usize>() == shape.layers(),
        required_bytes: planner.need(devices[0], 0..shape.layers(), (1, SMALL_BATCH)),
        available_bytes: devices.iter().map(|device| device.free).sum(),
    }
}

/// The machine's memory in bytes, or the limit of this process's container or cluster job.
fn read_host_memory() -> Result<u64> {
    let (mut system, process_id) = (System::new()?, sysinfo::Pid::from_u32(std::process::id()));
    system.refresh_memory();
    let process = ProcessesToUpdate::Some(&[process_id]);
    system.refresh_processes_specifics(process, false, ProcessRefreshKind::nothing());
    let limits = system.process(process_id).and_then(|process| process.cgroup_limits());
    Ok(limits.map_or(system.total_memory(), |limits| limits.total_memory))
}
