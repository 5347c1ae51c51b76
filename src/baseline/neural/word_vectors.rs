//! Where an LSTM's word vectors come from. They are never trained.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::slice::Chunks;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use candle_core::Device;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::frozen::Frozen;
use super::pretrained::Pretrained;
use super::vector_file::{self, Vectors};
use crate::baseline::vector::add_scaled;
use crate::data::{Item, Job};
use crate::hash;

/// The key of the vectors for every language without its own.
const ALL: &str = "all";
/// The most tokens of one word that an encoder reads.
const WORD_TOKENS: usize = 16;

/// Files of vectors, or else an encoder that reads each word alone or in its text.
/// No path is serialised, since files are identified by their content.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct WordVectors {
    /// By language code, or `all`.
    #[serde(skip_serializing)]
    files: BTreeMap<String, PathBuf>,
    /// A hub id or a folder.
    #[serde(skip_serializing)]
    encoder: String,
    /// How many encoder layers a word passes through: all by default, and 0 for just the
    /// embeddings.
    layers: Option<usize>,
    /// Whether the encoder reads whole texts, and gives each token a contextual vector.
    in_context: bool,
}

impl Default for WordVectors {
    fn default() -> Self {
        let encoder = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2".to_owned();
        Self { files: BTreeMap::new(), encoder, layers: None, in_context: false }
    }
}

/// [`WordVectors`], found and checked.
pub enum Source<'a> {
    Files(&'a BTreeMap<String, PathBuf>),
    Encoder(Box<Pretrained>, usize),
    InContext(Box<Pretrained>, usize),
}

/// The vectors of one job's words.
pub struct Table {
    by_language: BTreeMap<String, Vectors>,
    /// The contextual vectors of each text's tokens, which replace `by_language` if they are used.
    by_text: FxHashMap<String, Vec<Arc<[f32]>>>,
    pub width: usize,
}

impl WordVectors {
    pub fn open(&self, job: &Job<'_>) -> Result<Source<'_>> {
        if !self.files.is_empty() {
            ensure!(!self.in_context, "`vectors.in_context` needs an encoder, not files");
            return Ok(Source::Files(&self.files));
        }
        let pretrained = Pretrained::open(&self.encoder, job.progress)?;
        let depth = pretrained.config.num_hidden_layers;
        let layers = self.layers.unwrap_or(depth);
        ensure!(layers <= depth, "`vectors.layers` must be at most this encoder's {depth}");
        let source = if self.in_context { Source::InContext } else { Source::Encoder };
        Ok(source(Box::new(pretrained), layers))
    }
}

impl Source<'_> {
    /// Hashes of the files that it reads.
    pub fn identity(&self) -> Result<Value> {
        match self {
            Self::Encoder(pretrained, _) | Self::InContext(pretrained, _) => {
                Ok(json!(pretrained.identity))
            }
            Self::Files(files) => {
                let hash = |(language, path): (&String, &PathBuf)| {
                    let (on_disk, member) = vector_file::locate(path);
                    Ok((language.clone(), json!([hash::file(on_disk)?, member])))
                };
                files.iter().map(hash).collect()
            }
        }
    }

    /// Loads the vectors of each item's words, and no others.
    pub fn load(&self, texts: &[(&Item, Vec<String>)], job: &Job<'_>) -> Result<Table> {
        let by_language = match self {
            Self::InContext(pretrained, layers) => {
                let wanted = texts.iter().map(|(_, words)| words.join(" ")).collect();
                let (limit, width) =
                    (pretrained.config.max_tokens(), pretrained.config.hidden_size);
                let each = |rows: Chunks<'_, f32>| rows.map(Arc::from).collect();
                let by_text = encode(pretrained, *layers, &wanted, limit, job, each)?;
                return Ok(Table { by_language: BTreeMap::new(), by_text, width });
            }
            Self::Encoder(pretrained, layers) => {
                let wanted = texts.iter().flat_map(|(_, words)| words).cloned().collect();
                let limit = WORD_TOKENS.min(pretrained.config.max_tokens());
                let vectors = encode(pretrained, *layers, &wanted, limit, job, mean)?;
                BTreeMap::from([(ALL.to_owned(), vectors)])
            }
            Self::Files(files) => read_files(files, texts, job)?,
        };
        let widths: BTreeSet<usize> =
            by_language.values().flat_map(Vectors::values).map(|vector| vector.len()).collect();
        ensure!(
            widths.len() < 2,
            "one network cannot read vectors of the sizes {widths:?}; use `by-language`"
        );
        let empty = "the texts leave no words to learn from; set `cleaning = \"light\"`";
        let width = *widths.first().context(empty)?;
        Ok(Table { by_language, by_text: FxHashMap::default(), width })
    }
}

impl Table {
    /// The vectors that stand for the item, whose words are given.
    pub fn of(&self, item: &Item, words: &[String]) -> Result<Vec<Arc<[f32]>>> {
        if self.by_language.is_empty() {
            return Ok(self.by_text.get(&words.join(" ")).cloned().unwrap_or_default());
        }
        let known = entry_for(&self.by_language, item)?.1;
        Ok(words.iter().filter_map(|word| known.get(word)).cloned().collect())
    }
}

fn read_files(
    files: &BTreeMap<String, PathBuf>,
    texts: &[(&Item, Vec<String>)],
    job: &Job<'_>,
) -> Result<BTreeMap<String, Vectors>> {
    let mut wanted: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for (item, words) in texts {
        let key = entry_for(files, item)?.0;
        wanted.entry(key).or_default().extend(words.iter().map(String::as_str));
    }
    let read = |(key, words): (&str, BTreeSet<&str>)| {
        let found = vector_file::read(&files[key], &words.iter().copied().collect())?;
        let (path, had, all) = (files[key].display(), found.len(), words.len());
        job.progress.note(&format!("{path} has vectors for {had} of {all} words."));
        Ok((key.to_owned(), found))
    };
    wanted.into_iter().map(read).collect()
}

fn entry_for<'a, T>(map: &'a BTreeMap<String, T>, item: &Item) -> Result<(&'a str, &'a T)> {
    let mut keys = item.lang.as_deref().into_iter().chain([ALL]);
    let Some((key, value)) = keys.find_map(|key| map.get_key_value(key)) else {
        let id = &item.id;
        bail!("`vectors.files` has no file for the language of item {id}, and none for `{ALL}`");
    };
    Ok((key, value))
}

/// Runs the encoder on each text, and returns what `keep` makes of its token vectors, without those
/// of the start and end tokens.
fn encode<T>(
    pretrained: &Pretrained,
    layers: usize,
    texts: &BTreeSet<String>,
    limit: usize,
    job: &Job<'_>,
    keep: fn(Chunks<'_, f32>) -> T,
) -> Result<FxHashMap<String, T>> {
    let (tokenizer, width) = (pretrained.tokenizer()?, pretrained.config.hidden_size);
    let tokens = texts.iter().map(|text| Ok(tokenizer.encode(text.as_str(), limit)?.0));
    let tokens: Vec<Vec<u32>> = tokens.collect::<Result<_>>()?;
    let frozen = Frozen::open(pretrained, layers, Device::Cpu, job)?;
    frozen.fill(tokens.iter().map(Vec::as_slice), job)?;
    let inner = |(text, ids): (&String, &Vec<u32>)| {
        Ok((text.clone(), keep(frozen.rows(ids)?[width..(ids.len() - 1) * width].chunks(width))))
    };
    texts.iter().zip(&tokens).filter(|(_, ids)| ids.len() > 2).map(inner).collect()
}

fn mean(rows: Chunks<'_, f32>) -> Arc<[f32]> {
    let (share, mut mean) = ((rows.len() as f32).recip(), Vec::new());
    for row in rows {
        mean.resize(row.len(), 0.0);
        add_scaled(&mut mean, share, row);
    }
    mean.into()
}
