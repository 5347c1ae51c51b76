//! Chooses a checkpoint's precision from its configuration, before any weights are downloaded.

use anyhow::Result;

use super::import::Config;
use crate::engine::Precision;
use crate::engine::llama::{Hardware, MemoryFit};
use crate::progress::Progress;

/// What decides the precision where the user has named none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PrecisionPolicy {
    /// F16 if it fits the device, and otherwise Q8_0.
    FitDevice,
    /// F16 on every device. The shards of a job may run on different hardware, and must agree.
    SameOnAllDevices,
}

impl PrecisionPolicy {
    pub(super) fn choose_precision(
        self,
        config: &Config,
        hardware: Hardware,
        progress: &dyn Progress,
    ) -> Result<Precision> {
        let MemoryFit { fits, required_bytes, available_bytes } =
            hardware.estimate_fit(&config.estimate_f16_header()?)?;
        if fits {
            return Ok(Precision::F16);
        }
        let (precision, consequence) = match self {
            Self::FitDevice => (
                Precision::Q8_0,
                "It runs in Q8_0, which can move probabilities by up to 0.1; --precision f16 avoids that, and is slower here",
            ),
            Self::SameOnAllDevices => (
                Precision::F16,
                "Shards use F16 on every device; pass --precision q8_0 to all of them to halve the memory requirement",
            ),
        };
        let [required, available] =
            [required_bytes, available_bytes].map(|bytes| bytes as f64 / 1e9);
        progress.note(&format!(
            "In F16 the model needs {required:.1} GB, and the device has {available:.1} GB for it. {consequence}."
        ));
        Ok(precision)
    }
}
