//! A BERT or RoBERTa checkpoint: its configuration, tokenizer and tensors.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use candle_core::{DType, Device, Tensor};
use memmap2::Mmap;
use safetensors::SafeTensors;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Deserialize;
use tokenizers::{EncodeOptions, Inputs, Tokenizer, TruncationParams};

use crate::disk::read_json;
use crate::hash;
use crate::model::files::Files;
use crate::progress::Progress;

/// The keys of `config.json` that matter here.
#[derive(Deserialize)]
pub struct Config {
    model_type: String,
    hidden_act: String,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_attention_heads: usize,
    pub num_hidden_layers: usize,
    pub max_position_embeddings: usize,
    pub layer_norm_eps: f32,
    #[serde(default)]
    pad_token_id: usize,
}

impl Config {
    /// RoBERTa counts positions from after its padding token.
    pub fn first_position(&self) -> usize {
        if self.model_type == "bert" { 0 } else { self.pad_token_id.saturating_add(1) }
    }

    pub fn max_tokens(&self) -> usize {
        self.max_position_embeddings.saturating_sub(self.first_position())
    }

    fn check(&self) -> Result<()> {
        let Self { model_type, hidden_act, .. } = self;
        ensure!(
            ["bert", "roberta", "xlm-roberta"].contains(&model_type.as_str())
                && hidden_act == "gelu",
            "it is a `{model_type}` model with `{hidden_act}`; BERT, RoBERTa and XLM-RoBERTa with `gelu` are supported"
        );
        let sizes =
            [self.hidden_size, self.intermediate_size, self.num_hidden_layers, self.max_tokens()];
        let divides = self.hidden_size.is_multiple_of(self.num_attention_heads);
        ensure!(divides && !sizes.contains(&0), "the sizes in its config.json are impossible");
        Ok(())
    }
}

/// A checkpoint whose weights are memory-mapped, so that only the requested ones are read.
pub struct Pretrained {
    pub config: Config,
    /// A hash of its configuration, tokenizer and weights.
    pub identity: String,
    tokenizer: PathBuf,
    weights: Mmap,
    /// The offset of the tensors' data in `weights`, and their metadata.
    index: (usize, Metadata),
}

impl Pretrained {
    /// Opens a folder, or else a hub repository.
    pub fn open(source: &str, progress: &dyn Progress) -> Result<Self> {
        let mut files = match Path::new(source).is_dir() {
            true => Files::Folder(source.into()),
            false => Files::Hub { id: source.to_owned(), revision: None },
        };
        let mut open = || {
            let hub_id = source.split('/').count() == 2 && !source.starts_with(['.', '/']);
            ensure!(hub_id || Path::new(source).is_dir(), "it is neither a folder nor a hub id");
            let settings = files.get("config.json", progress)?;
            let config: Config = read_json(&settings)?;
            config.check()?;
            let tokenizer = files.get("tokenizer.json", progress)?;
            let tensors = files.get("model.safetensors", progress)?;
            let hashes = [hash::file(&settings)?, hash::file(&tokenizer)?, hash::file(&tensors)?];
            let identity = hash::long(&hashes);
            // SAFETY: checkpoints are replaced, not written in place, while they are in use.
            let weights = unsafe { Mmap::map(&File::open(tensors)?)? };
            let (header, metadata) =
                SafeTensors::read_metadata(&weights).context("model.safetensors is damaged")?;
            Ok(Self { config, identity, tokenizer, weights, index: (header + 8, metadata) })
        };
        open().with_context(|| format!("cannot use the encoder {source}"))
    }

    pub fn tokenizer(&self) -> Result<Tokens> {
        let unreadable = |error| anyhow!("cannot read {}: {error}", self.tokenizer.display());
        tokenizers::from_file(&self.tokenizer).map(Tokens).map_err(unreadable)
    }

    /// The tensor `name`, as float32.
    pub fn tensor(&self, name: &str, shape: &[usize], device: &Device) -> Result<Tensor> {
        let (info, bytes) = self.find(name)?;
        let has = &info.shape;
        ensure!(has == shape, "{name} has the shape {has:?}, and config.json implies {shape:?}");
        convert(info, bytes, shape, device)
    }

    /// Some rows of an embedding table, which may be far too large to load.
    pub fn rows(&self, name: &str, rows: Vec<usize>, device: &Device) -> Result<Tensor> {
        let ((info, bytes), width) = (self.find(name)?, self.config.hidden_size);
        let fits = matches!(info.shape[..], [rows, found] if rows > 0 && found == width);
        ensure!(fits, "{name} is not {width} wide");
        let (size, mut chosen) = (bytes.len() / info.shape[0], Vec::new());
        for row in rows {
            let found = bytes.chunks(size).nth(row);
            chosen.extend_from_slice(found.with_context(|| format!("{name} has no row {row}"))?);
        }
        convert(info, &chosen, &[chosen.len() / size, width], device)
    }

    fn find(&self, name: &str) -> Result<(&TensorInfo, &[u8])> {
        let (start, metadata) = &self.index;
        // Early BERT checkpoints keep TensorFlow's names.
        let old = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta");
        let names =
            ["", "bert.", "roberta."].map(|at| [name, &old].map(|name| format!("{at}{name}")));
        let info = names.as_flattened().iter().find_map(|name| metadata.info(name));
        let info = info.with_context(|| format!("the encoder has no tensor {name}"))?;
        Ok((info, &self.weights[start + info.data_offsets.0..start + info.data_offsets.1]))
    }
}

fn convert(info: &TensorInfo, bytes: &[u8], shape: &[usize], device: &Device) -> Result<Tensor> {
    Ok(Tensor::from_raw_buffer(bytes, info.dtype.try_into()?, shape, device)?
        .to_dtype(DType::F32)?)
}

pub struct Tokens(Tokenizer);

impl Tokens {
    /// At most `limit` token ids for a text or a pair of texts, and whether it was truncated. A
    /// special token that is spelt out in the text is tokenized as ordinary text.
    pub fn encode(&self, text: impl Into<Inputs> + Copy, limit: usize) -> Result<(Vec<u32>, bool)> {
        let encode = |options: EncodeOptions| -> Result<Vec<u32>> {
            let options = options.without_padding().with_encode_special_tokens(true);
            let encodings = self.0.encode(text, &options).wait().map_err(|error| anyhow!(error))?;
            Ok(encodings.iter().flat_map(|encoding| encoding.ids()).copied().collect())
        };
        let whole = encode(EncodeOptions::default().without_truncation())?;
        ensure!(!whole.is_empty(), "the encoder's tokenizer adds no token to the start of a text");
        if whole.len() <= limit {
            return Ok((whole, false));
        }
        let mut cut = TruncationParams::default();
        cut.max_length = limit;
        Ok((encode(EncodeOptions::default().with_truncation(cut))?, true))
    }
}
