//! A LoRA adapter on top of a model's weights. PEFT's format is turned into llama.cpp's, once.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value as Json, json};

use super::tensor::{self, Change, Stack};
use super::{Family, VERSION, cached_file, hash_files};
use crate::disk::read_json;
use crate::engine::llama::gguf::{Header, Value};
use crate::engine::llama::{Gguf, Weights};
use crate::engine::{Cache, Precision};
use crate::model::files::Files;
use crate::progress::Progress;

pub const CONFIG: &str = "adapter_config.json";

pub struct Adapted {
    base: Box<dyn Weights>,
    /// A GGUF, or PEFT's settings and weights.
    files: Vec<PathBuf>,
}

impl Adapted {
    /// Fetches the adapter, which is the GGUF `file` or else in PEFT's format, and checks its kind.
    pub fn new(
        base: Box<dyn Weights>,
        mut source: Files,
        file: Option<String>,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let files = if let Some(name) = file {
            let path = source.get(&name, progress)?;
            let header = Header::read(&path)?;
            ensure!(
                header.text("adapter.type").as_deref() == Some("lora"),
                "{name} is no LoRA adapter"
            );
            // llama.cpp would silently ignore an adapter's norm weights.
            let norms = header.tensors().iter().any(|tensor| tensor.name.ends_with("_norm.weight"));
            ensure!(!norms, "{name} also replaces the model's norms; merge it into the model");
            let activated = header.keys().iter().any(|key| key.starts_with("adapter.alora."));
            ensure!(
                !activated,
                "{name} is an activated LoRA, which applies to only part of a prompt"
            );
            vec![path]
        } else {
            let config = source.get(CONFIG, progress)?;
            scale(&config).map(drop)?;
            vec![config, source.get("adapter_model.safetensors", progress)?]
        };
        Ok(Self { base, files })
    }

    fn convert(&self, base: &Header, out: &mut dyn Write, progress: &dyn Progress) -> Result<()> {
        let graph = base.text("general.architecture").unwrap_or_default();
        let family = Family::named(&graph).with_context(|| {
            format!("the importer does not know `{graph}`; make a GGUF of the adapter with llama.cpp's convert_lora_to_gguf.py")
        })?;
        let number = |key: &str| base.number(&format!("{graph}.{key}"));
        let per_head = || number("embedding_length")?.checked_div(number("attention.head_count")?);
        let head =
            number("attention.key_length").or_else(per_head).context("the model has no heads")?;

        let (scale, mut stacks) = (scale(&self.files[0])?, BTreeMap::new());
        for tensor in
            tensor::list(&self.files[1])?.into_iter().filter(|t| !Family::passes_over(&t.name))
        {
            let lora = |half| tensor.name.strip_prefix("base_model.")?.strip_suffix(half);
            let (a, b) = (lora(".lora_A.weight"), lora(".lora_B.weight"));
            let Some((module, None)) = a.or(b).and_then(|module| family.module(module)) else {
                bail!(
                    "its tensor {} is not part of a LoRA on a linear layer; {MERGE}",
                    tensor.name
                );
            };
            // The update is B·A. B's rows are the outputs and its width is the rank, so B is the
            // matrix that is scaled and reordered.
            let (half, change) = match b {
                None => ("a", Change::default()),
                Some(_) => (
                    "b",
                    Change {
                        scale: scale(tensor.width),
                        head: family.reorders(&module).then_some(head as usize),
                        ..Change::default()
                    },
                ),
            };
            stacks.insert(format!("{module}.weight.lora_{half}"), Stack::new(tensor, change));
        }
        ensure!(!stacks.is_empty(), "it has no weights for the language model");
        let mut header = Header::empty()?;
        for (key, text) in [
            ("general.type", "adapter"),
            ("general.architecture", &graph),
            ("adapter.type", "lora"),
        ] {
            header.set(key, Value::Text(text.to_owned()))?;
        }
        tensor::write(header, &stacks, &[], Precision::F32, out, progress)
    }
}

const MERGE: &str =
    "merge it into its model with PEFT's merge_and_unload(), and pass that to --model";

/// Reads PEFT's settings, and returns the factor on the update B·A as a function of the rank. It
/// fails for anything but a plain LoRA.
fn scale(path: &Path) -> Result<impl Fn(usize) -> f32 + use<>> {
    let config: Json = read_json(path)?;
    let task = config["task_type"].as_str().unwrap_or("CAUSAL_LM");
    ensure!(task == "CAUSAL_LM", "it was trained for {task}, so it does not answer in tokens");
    ensure!(config["peft_type"] == "LORA", "its `peft_type` is {}; {MERGE}", config["peft_type"]);
    // PEFT turns on each variant of LoRA, such as DoRA, by a key of one of these forms.
    let others =
        ["alpha_pattern", "fan_in_fan_out", "layer_replication", "alora_invocation_tokens"];
    for (key, value) in config.as_object().into_iter().flatten() {
        let variant =
            key.starts_with("use_") || key.ends_with("_config") || others.contains(&&**key);
        let off = [json!(null), json!(false), json!({})].contains(value);
        let understood = ["use_rslora", "eva_config"].contains(&&**key);
        ensure!(!variant || off || understood, "it sets `{key}`; {MERGE}");
    }
    // The other initialisations subtract from the model's weights before training.
    let start = config["init_lora_weights"].as_str();
    let additive = start.is_none_or(|start| ["gaussian", "eva", "orthogonal"].contains(&start));
    ensure!(additive, "its `init_lora_weights` is {}; {MERGE}", config["init_lora_weights"]);
    let alpha = config["lora_alpha"].as_f64().context("it states no `lora_alpha`")? as f32;
    let power = if config["use_rslora"] == true { 0.5 } else { 1.0 };
    Ok(move |rank| alpha / (rank as f32).powf(power))
}

impl Weights for Adapted {
    fn identify(&mut self, cache: &Cache, progress: &dyn Progress) -> Result<(String, String)> {
        let (base, precision) = self.base.identify(cache, progress)?;
        Ok((format!("{base} with adapter {}", hash_files(&self.files, cache)?), precision))
    }

    fn gguf(&mut self, cache: &Cache, progress: &dyn Progress) -> Result<Gguf> {
        let base = self.base.gguf(cache, progress)?;
        let adapter = if let [gguf] = &self.files[..] {
            gguf.clone()
        } else {
            let (both, _) = self.identify(cache, progress)?;
            let name = format!("{}-lora.gguf", crate::hash::short(&(both, VERSION)));
            let header = Header::read(&base.parts[0])?;
            let converted = cached_file(cache, &name, |out| self.convert(&header, out, progress));
            converted.context("cannot apply the adapter")?
        };
        Ok(Gguf { adapter: Some(adapter), ..base })
    }
}
