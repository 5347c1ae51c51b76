//! Turns a safetensors checkpoint into a GGUF in the cache, once, a few rows at a time.

pub(super) mod adapter;
mod cached_file;
mod config;
mod family;
mod rope;
mod tensor;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

pub(super) use cached_file::cached_file;
pub(super) use config::{Config, text_settings};
pub(super) use family::Family;
use tensor::{Change, Stack};

use super::files::Files;
use crate::disk::read_json;
use crate::engine::llama::{Gguf, Weights};
use crate::engine::{Cache, Precision};
use crate::progress::Progress;

/// Changes whenever the same checkpoint would import differently.
const VERSION: &str = "import 1";

/// The weights of a safetensors checkpoint.
pub(super) struct Checkpoint {
    pub files: Files,
    pub precision: Precision,
}

/// The names of a checkpoint's weight files. For a sharded one, only the index is downloaded.
pub(super) fn shards(files: &Files, progress: &dyn Progress) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    const SINGLE: &str = "model.safetensors";
    match files.first(&["model.safetensors.index.json", SINGLE], progress)? {
        Some((name, path)) if name != SINGLE => {
            let names = read_json::<Index>(&path)?.weight_map.into_values();
            Ok(BTreeSet::from_iter(names).into_iter().collect())
        }
        _ => Ok(vec![SINGLE.to_owned()]),
    }
}

/// The paths of `config.json` and then the weight files, downloaded if need be.
pub(super) fn fetch(files: &mut Files, progress: &dyn Progress) -> Result<Vec<PathBuf>> {
    let mut paths = vec![files.get("config.json", progress)?];
    for name in shards(files, progress)? {
        paths.push(files.get(&name, progress)?);
    }
    Ok(paths)
}

/// One hash for the content of several files.
pub(super) fn hash_files(paths: &[PathBuf], cache: &Cache) -> Result<String> {
    let hashes = paths.iter().map(|path| cache.hash_file(path)).collect::<Result<Vec<_>>>()?;
    Ok(blake3::hash(hashes.concat().as_bytes()).to_hex()[..32].to_owned())
}

impl Checkpoint {
    fn hash_weights(&mut self, cache: &Cache, progress: &dyn Progress) -> Result<String> {
        Ok(format!("{} ({VERSION})", hash_files(&fetch(&mut self.files, progress)?, cache)?))
    }

    fn write(&mut self, out: &mut dyn Write, progress: &dyn Progress) -> Result<()> {
        let mut tensors = Vec::new();
        for path in &fetch(&mut self.files, progress)?[1..] {
            tensors.extend(tensor::list(path)?);
        }
        tensors.retain(|tensor| !Family::passes_over(&tensor.name));
        // config.json is read again so that it matches the hash, even if it has just changed.
        let config =
            Config::new(text_settings(&read_json(&self.files.get("config.json", progress)?)?))?;
        let (family, mut stacks) = (config.family, BTreeMap::new());
        for tensor in tensors {
            let split =
                tensor.name.rsplit_once('.').filter(|(_, part)| ["weight", "bias"].contains(part));
            let named = split.and_then(|(module, part)| Some((family.module(module)?, part)));
            let ((module, expert), part) =
                named.with_context(|| format!("the tensor {} is unknown", tensor.name))?;
            let change = Change {
                head: family.reorders(&module).then(|| config.sizes.head()),
                offset: if module.ends_with("_norm") { family.norm_offset } else { 0.0 },
                ..Change::default()
            };
            let stack = stacks
                .entry(format!("{module}.{part}"))
                .or_insert(Stack { parts: BTreeMap::new(), change });
            stack.parts.insert(expert.unwrap_or(0), tensor);
        }
        // Without an output matrix, llama.cpp would silently tie it to the embeddings.
        let has_output = config.sizes.tie_word_embeddings || stacks.contains_key("output.weight");
        ensure!(has_output, "the checkpoint has no output layer");
        // Gemma 2's graph accepts no output matrix, even if the checkpoint stores a copy of it.
        if family.requires.get("tie_word_embeddings") == Some(&true.into()) {
            stacks.remove("output.weight");
        }
        let embeddings =
            stacks.get("token_embd.weight").context("the checkpoint has no embeddings")?;
        let header = config.header(u32::try_from(embeddings.shape()?[1])?)?;
        tensor::write(header, &stacks, &config.rotary.1, self.precision, out, progress)
    }
}

impl Weights for Checkpoint {
    fn identify(&mut self, cache: &Cache, progress: &dyn Progress) -> Result<(String, String)> {
        Ok((self.hash_weights(cache, progress)?, format!("{:?}", self.precision)))
    }

    fn gguf(&mut self, cache: &Cache, progress: &dyn Progress) -> Result<Gguf> {
        let hash = blake3::hash(self.hash_weights(cache, progress)?.as_bytes());
        let name = format!("{}-{:?}.gguf", &hash.to_hex()[..32], self.precision);
        Ok(vec![cached_file(cache, &name, |out| self.write(out, progress))?].into())
    }
}
