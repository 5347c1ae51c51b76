//! A model's tokenizer, from a checkpoint's files or from inside a GGUF.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::token::LlamaToken;
use llama_cpp_2::token_type::LlamaTokenAttr;
use serde::Deserialize;
use serde_json::{Value, json};

use super::files::Files;
use super::tokenizer::{CacheFile, CachedTokenizer};
use crate::disk::read_json;
use crate::engine::Token;
use crate::engine::llama::Loading;
use crate::engine::llama::gguf::Header;
use crate::hash;
use crate::progress::Progress;

/// Text to tokens and back, with what a chat needs.
pub struct Vocabulary {
    codec: Codec,
    /// A hash that identifies the tokenizer.
    pub(super) hash: String,
    /// Tokens that steer the model, such as `<|im_end|>` or `<think>`, with their text.
    pub markers: Vec<(String, Token)>,
    /// The Jinja source of its chat template.
    pub chat_template: Option<String>,
    /// What chat templates know as `bos_token` and `eos_token`.
    pub bos_and_eos: [String; 2],
}

enum Codec {
    Checkpoint { tokenizer: Box<CachedTokenizer>, requires_bos: bool },
    Gguf(LlamaModel),
}

#[derive(Deserialize)]
struct AddedTokens {
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
}

#[derive(Deserialize)]
struct AddedToken {
    id: Token,
    content: String,
    #[serde(default)]
    special: bool,
}

/// Tells markers from the ordinary words and runs of spaces that some vocabularies also add.
fn looks_like_markup(text: &str) -> bool {
    text.len() > 2 && text.starts_with(['<', '[']) && text.ends_with(['>', ']'])
}

impl Vocabulary {
    /// The tokens at which generation stops: every marker.
    pub(crate) fn stops(&self) -> Vec<Token> {
        self.markers.iter().map(|(_, token)| *token).collect()
    }

    pub(super) fn from_checkpoint(files: &mut Files, progress: &dyn Progress) -> Result<Self> {
        let config: Value = read_json(&files.get("tokenizer_config.json", progress)?)?;
        let slow = config["tokenizer_class"] == "DreamTokenizer"
            && files.local("tokenizer.json").is_none();
        let source = match slow {
            true => qwen_tokenizer(files, &config, progress)?,
            false => fs::read_to_string(files.get("tokenizer.json", progress)?)?,
        };
        let (added, hash) = rayon::join(
            || serde_json::from_str::<AddedTokens>(&source),
            || hash::short_of_bytes(&source),
        );
        let added = added.context("cannot read tokenizer.json")?.added_tokens.into_iter();
        let markers = added.filter(|token| token.special || looks_like_markup(&token.content));

        let named = |key: &str| {
            config[key].as_str().or(config[key]["content"].as_str()).unwrap_or_default().to_owned()
        };
        let bos_and_eos = [named("bos_token"), named("eos_token")];

        let chat_template = match (&config["chat_template"], files.local("chat_template.jinja")) {
            (Value::String(source), None) => Some(source.clone()),
            (Value::Array(all), None) => {
                let default = all.iter().find(|entry| entry["name"] == "default");
                default.and_then(|entry| entry["template"].as_str()).map(str::to_owned)
            }
            _ => files
                .first(&["chat_template.jinja"], progress)?
                .map(|(_, path)| fs::read_to_string(path))
                .transpose()?,
        };
        let markers = markers.map(|token| (token.content, token.id)).collect();
        let tokenizer = Box::new(CachedTokenizer::new(source));
        let codec = Codec::Checkpoint { tokenizer, requires_bos: config["add_bos_token"] == true };
        Ok(Self { codec, hash, markers, chat_template, bos_and_eos })
    }

    pub(super) fn from_gguf(path: &Path, header: &Header) -> Result<Self> {
        let kind = header.text("tokenizer.ggml.model");
        ensure!(
            kind.as_ref().is_some_and(|kind| kind != "none" && kind != "no_vocab"),
            "{} has no vocabulary; pass the checkpoint that it was made from",
            path.display()
        );
        let model = Loading::Vocabulary.load(path)?;
        let vocab = model.vocab();
        let text = |token: LlamaToken| {
            let known =
                (0..vocab.n_tokens()).contains(&token.0).then(|| vocab.text(token)).flatten();
            known.map(|text| text.to_string_lossy().into_owned()).unwrap_or_default()
        };
        let steers = |token: &LlamaToken| {
            let kind = vocab.attr(*token);
            kind.intersects(LlamaTokenAttr::Control | LlamaTokenAttr::Unknown)
                || (kind.contains(LlamaTokenAttr::UserDefined) && looks_like_markup(&text(*token)))
        };
        let markers = vocab.tokens().filter(steers).map(|token| (text(token), token.0 as Token));
        let texts: Vec<String> = vocab.tokens().map(text).collect();
        Ok(Self {
            hash: hash::short(&(kind, header.text("tokenizer.ggml.pre"), texts)),
            markers: markers.filter(|(text, _)| !text.is_empty()).collect(),
            chat_template: header.text("tokenizer.chat_template"),
            bos_and_eos: [text(vocab.bos()), text(vocab.eos())],
            codec: Codec::Gguf(model),
        })
    }

    /// Reuses the tokenizer's results from earlier jobs on the same `texts`. The returned file in
    /// `cache_directory` is updated when it is dropped.
    pub fn open_cache_file<'a>(
        &self,
        cache_directory: &Path,
        texts: impl Iterator<Item = &'a str>,
    ) -> Option<CacheFile<'_>> {
        let Codec::Checkpoint { tokenizer, .. } = &self.codec else { return None };
        tokenizer.open_cache_file(|| {
            let name = hash::long(&(env!("CARGO_PKG_VERSION"), &self.hash, Vec::from_iter(texts)));
            cache_directory.join(format!("answers/{name}.tokens"))
        })
    }

    /// The token that every input must start with, if the model has one.
    pub fn find_start_token(&self) -> Result<Option<Token>> {
        match &self.codec {
            Codec::Checkpoint { tokenizer, requires_bos } => {
                tokenizer.find_start_token(&self.bos_and_eos[0], *requires_bos)
            }
            Codec::Gguf(model) => {
                let vocab = model.vocab();
                Ok(vocab.should_add_bos().then(|| vocab.bos().0.try_into().ok()).flatten())
            }
        }
    }

    /// Tokenizes `text`, adding nothing. With `markers`, a special token's text becomes that token.
    pub fn encode(&self, text: &str, markers: bool) -> Result<Vec<Token>> {
        match &self.codec {
            Codec::Checkpoint { tokenizer, .. } => tokenizer.encode(text, markers),
            Codec::Gguf(model) => {
                let tokens = model.vocab().tokenize(text.as_bytes(), false, markers);
                Ok(tokens.iter().map(|token| token.0 as Token).collect())
            }
        }
    }

    /// The text of `tokens`, markers included.
    pub fn decode(&self, tokens: &[Token]) -> Result<String> {
        match &self.codec {
            Codec::Checkpoint { tokenizer, .. } => tokenizer.decode(tokens),
            Codec::Gguf(model) => {
                let vocab = model.vocab();
                let known = tokens.iter().all(|&token| token < vocab.n_tokens() as Token);
                ensure!(known, "a token is outside the vocabulary");
                let piece =
                    |&token: &Token| vocab.token_to_piece(LlamaToken(token as i32), true, None);
                let pieces = tokens.iter().flat_map(piece);
                Ok(String::from_utf8_lossy(&pieces.collect::<Vec<u8>>()).into_owned())
            }
        }
    }
}

/// Dream ships Qwen2's tokenizer as a vocabulary and a list of merges, with the rest in Python.
fn qwen_tokenizer(files: &mut Files, config: &Value, progress: &dyn Progress) -> Result<String> {
    const WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
    let vocab: Value = read_json(&files.get("vocab.json", progress)?)?;
    let merges = fs::read_to_string(files.get("merges.txt", progress)?)?;
    let merges: Vec<&str> =
        merges.lines().filter(|line| !line.is_empty() && !line.starts_with("#version")).collect();
    let mut added = Vec::new();
    for (id, token) in config["added_tokens_decoder"].as_object().into_iter().flatten() {
        let mut token = token.as_object().context("an added token is malformed")?.clone();
        token.insert("id".to_owned(), id.parse::<Token>()?.into());
        added.push(token);
    }
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
    let words = json!({"type": "Split", "pattern": {"Regex": WORDS}, "behavior": "Isolated", "invert": false});
    let tokenizer = json!({
        "version": "1.0",
        "added_tokens": added,
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [words, bytes]},
        "decoder": bytes,
        "model": {"type": "BPE", "vocab": vocab, "merges": merges},
    });
    Ok(tokenizer.to_string())
}
