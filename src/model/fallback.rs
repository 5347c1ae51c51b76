//! Hands a checkpoint to mistral.rs.

use anyhow::{Result, ensure};

use super::catalog::LlmSpec;
use super::{Format, import};
use crate::engine::llama::Device;
use crate::engine::{Cache, Engine, mistral::Mistral};
use crate::progress::{Progress, Silent};

/// A mistral.rs engine for the checkpoint. It guards against the two cases in which mistral.rs is
/// known to be silently wrong: `rope_parameters`, and prompts longer than a sliding window.
pub fn engine(spec: &LlmSpec, device: Device, format: &mut Format) -> Result<Box<dyn Engine>> {
    let (mut files, gguf) = spec.locate()?;
    ensure!(gguf.is_none(), "`mistralrs` is for safetensors checkpoints");
    let whole: serde_json::Value = crate::disk::read_json(&files.get("config.json", &Silent)?)?;
    let config = whole.get("text_config").unwrap_or(&whole);
    ensure!(
        config["rope_parameters"].is_null() || !config["rope_theta"].is_null(),
        "mistral.rs does not read `rope_parameters` in config.json; pass a GGUF of this model to --model, or add `rope_theta` and `rope_scaling` there"
    );
    // Beyond a sliding window, mistral.rs's answers differ from those of transformers.
    if let Some(window) =
        config["sliding_window"].as_u64().filter(|_| config["use_sliding_window"] != false)
    {
        format.context = format.context.min(window as usize);
    }
    let fetch = move |cache: &Cache, progress: &dyn Progress| {
        let paths = import::fetch(&mut files, progress)?;
        Ok((paths[0].with_file_name(""), import::hash_files(&paths, cache)?))
    };
    Ok(Box::new(Mistral::new(Box::new(fetch), spec.precision, device)?))
}
