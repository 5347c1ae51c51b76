//! A GGUF file as people publish them, with its own vocabulary.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::files::Files;
use super::import::{Family, cached_file, hash_files};
use crate::engine::Cache;
use crate::engine::llama::gguf::Header;
use crate::engine::llama::{Gguf, Weights};
use crate::progress::Progress;

const ARCHITECTURE: &str = "general.architecture";

pub(super) struct Published {
    /// The model's files. A large model is split into several.
    pub parts: Vec<PathBuf>,
    pub header: Header,
    pub architecture: String,
}

impl Published {
    pub fn open(files: &mut Files, name: &str, progress: &dyn Progress) -> Result<Self> {
        let mut parts = vec![files.get(name, progress)?];
        let header = Header::read(&parts[0])?;
        for part in 2..=header.number("split.count").unwrap_or(1) {
            let name = name.replace("-00001-of-", &format!("-{part:05}-of-"));
            parts.push(files.get(&name, progress)?);
        }
        let architecture =
            header.text(ARCHITECTURE).with_context(|| format!("{name} names no architecture"))?;
        ensure!(
            !["llada-moe", "rnd1"].contains(&architecture.as_str()),
            "of the diffusion models, only Dream and LLaDA are supported, not `{architecture}`"
        );
        Ok(Self { parts, header, architecture })
    }

    /// Copies the file with its architecture renamed to `graph`. The two names are equally long, so
    /// every offset stays as it is.
    fn relabel(&self, graph: &str, out: &mut dyn Write) -> Result<()> {
        let mut source = File::open(&self.parts[0])?;
        let mut header = vec![0; self.header.data_offset()];
        source.read_exact(&mut header)?;
        let counted = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
        let find = |bytes: &[u8], key: &str| {
            let key = counted(key);
            bytes.windows(key.len()).position(|window| window == key).context("a key is missing")
        };
        // A value follows its key, its type (4 bytes) and its length (8).
        let mut places = vec![find(&header, ARCHITECTURE)? + counted(ARCHITECTURE).len() + 12];
        let prefix = format!("{}.", self.architecture);
        for key in self.header.keys().iter().filter(|key| key.starts_with(&prefix)) {
            places.push(find(&header, key)? + 8);
        }
        for place in places {
            header[place..place + graph.len()].copy_from_slice(graph.as_bytes());
        }
        out.write_all(&header)?;
        std::io::copy(&mut BufReader::with_capacity(8 << 20, source), out)?;
        Ok(())
    }
}

impl Weights for Published {
    fn identify(&mut self, cache: &Cache, _: &dyn Progress) -> Result<(String, String)> {
        // The values of llama.cpp's `llama_ftype`.
        let precision = match self.header.number("general.file_type") {
            Some(0) => "F32",
            Some(1) => "F16",
            Some(2) => "Q4_0",
            Some(7) => "Q8_0",
            Some(14) => "Q4_K_S",
            Some(15) => "Q4_K_M",
            Some(16) => "Q5_K_S",
            Some(17) => "Q5_K_M",
            Some(18) => "Q6_K",
            Some(32) => "BF16",
            Some(other) => &format!("GGUF type {other}"),
            None => "unknown",
        };
        let mut hash = hash_files(&self.parts, cache)?;
        // Answers also depend on when LongRoPE's long factors are used, which no file says.
        if self.header.has_long_factors() {
            hash += " (LongRoPE by prompt length)";
        }
        // Answers cached without this mark may have lost the start of a long prompt.
        let window = self.header.number(&format!("{}.attention.sliding_window", self.architecture));
        if window.is_some_and(|window| window > 0) {
            hash += " (sliding window)";
        }
        Ok((hash, precision.to_owned()))
    }

    fn gguf(&mut self, cache: &Cache, progress: &dyn Progress) -> Result<Gguf> {
        let graph = Family::named(&self.architecture).map_or(&*self.architecture, |f| &f.graph);
        // The name is overwritten in place, so the new one must be as long.
        let renamed = graph != self.architecture && graph.len() == self.architecture.len();
        if !renamed || self.parts.len() > 1 {
            return Ok(self.parts.clone().into());
        }
        cached_file(cache, &format!("{}-{graph}.gguf", hash_files(&self.parts, cache)?), |out| {
            progress.note(
                "Copying the weights into the cache, once, in a form that computes fewer logits.",
            );
            self.relabel(graph, out)
        })
        .map(|file| vec![file].into())
    }
}
