//! A checkpoint's tokenizer behind a cache of its results.
//!
//! Building a large tokenizer takes longer than all the rest of a cached run, so it is built only
//! on the first cache miss.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Result, anyhow};
use rustc_hash::FxHashMap;
use tokenizers::{DecodeOptions, EncodeOptions, Tokenizer};

use crate::engine::Token;
use crate::store::Entry;

/// The most bytes of results to keep. A larger job gains little from skipping the build.
const MAX_CACHE_BYTES: usize = 8 << 20;

/// A hash of an operation and its input.
type Key = [u8; 16];

pub(super) struct CachedTokenizer {
    /// The content of `tokenizer.json`.
    source: String,
    tokenizer: OnceLock<Result<Tokenizer, String>>,
    cache: Mutex<ResultCache>,
}

#[derive(Default)]
struct ResultCache {
    results: FxHashMap<Key, Vec<u8>>,
    byte_count: usize,
}

impl ResultCache {
    fn is_full(&self) -> bool {
        self.byte_count > MAX_CACHE_BYTES
    }

    fn insert(&mut self, key: Key, result: Vec<u8>) {
        if !self.is_full() {
            self.byte_count += size_of::<(Key, Vec<u8>)>() + result.len();
            self.results.insert(key, result);
        }
    }
}

/// Writes a tokenizer's cache to its file when dropped, if there was a cache miss.
pub struct CacheFile<'a> {
    tokenizer: &'a CachedTokenizer,
    entry: Entry,
}

impl Drop for CacheFile<'_> {
    fn drop(&mut self) {
        let cache = self.tokenizer.lock_cache();
        if cache.is_full() {
            self.entry.remove();
        } else if self.tokenizer.is_built() {
            // A failed write only costs the next run a build.
            self.entry.write(&cache.results).ok();
        }
    }
}

impl CachedTokenizer {
    pub fn new(source: String) -> Self {
        Self { source, tokenizer: OnceLock::new(), cache: Mutex::default() }
    }

    /// Reads the results in the file at `path`, unless the tokenizer is already built.
    pub fn open_cache_file(&self, path: impl FnOnce() -> PathBuf) -> Option<CacheFile<'_>> {
        let entry = (!self.is_built()).then(|| Entry { path: path() })?;
        let results: FxHashMap<Key, Vec<u8>> = entry.read().ok().flatten().unwrap_or_default();
        let mut cache = self.lock_cache();
        results.into_iter().for_each(|(key, result)| cache.insert(key, result));
        Some(CacheFile { tokenizer: self, entry })
    }

    /// Tokenizes `text`, adding nothing. With `markers`, a special token's text becomes that token.
    pub fn encode(&self, text: &str, markers: bool) -> Result<Vec<Token>> {
        let operation = if markers { "encode with markers" } else { "encode" };
        let bytes = self.get_or_compute(operation, text.as_bytes(), |tokenizer| {
            let options = EncodeOptions::no_specials().with_encode_special_tokens(!markers);
            let mut tokens = Vec::new();
            let options = options.without_padding().without_truncation();
            let outcome = tokenizer.encode_into(text, &options, &mut tokens);
            outcome.map_err(|error| anyhow!("cannot tokenize: {error}"))?;
            Ok(tokens.into_iter().flat_map(|token| Token::from(token).to_le_bytes()).collect())
        })?;
        Ok(bytes.as_chunks().0.iter().copied().map(Token::from_le_bytes).collect())
    }

    /// The text of `tokens`, markers included.
    pub fn decode(&self, tokens: &[Token]) -> Result<String> {
        let bytes = self.get_or_compute("decode", bytemuck::cast_slice(tokens), |tokenizer| {
            let text = tokenizer.decode(tokens, &DecodeOptions::keep_specials());
            Ok(text.map_err(|error| anyhow!("cannot decode: {error}"))?.into_bytes())
        })?;
        Ok(String::from_utf8(bytes)?)
    }

    /// The token whose text is `bos`, if it is `required` or the tokenizer starts inputs with it.
    pub fn find_start_token(&self, bos: &str, required: bool) -> Result<Option<Token>> {
        let operation = if required { "required start token" } else { "start token" };
        let bytes = self.get_or_compute(operation, bos.as_bytes(), |tokenizer| {
            let options = EncodeOptions::default().without_padding().without_truncation();
            let sample = tokenizer.encode("a", &options).wait().map_err(|error| anyhow!(error))?;
            let token = tokenizer.token_to_id(bos);
            let token = token.filter(|token| required || sample[0].ids().first() == Some(token));
            Ok(token.into_iter().flat_map(Token::to_le_bytes).collect())
        })?;
        Ok(bytes.first_chunk().copied().map(Token::from_le_bytes))
    }

    fn get_or_compute(
        &self,
        operation: &str,
        input: &[u8],
        compute: impl FnOnce(&Tokenizer) -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let (mut hasher, mut key) = (blake3::Hasher::new(), Key::default());
        hasher.update(operation.as_bytes()).update(&[0]).update(input);
        hasher.finalize_xof().fill(&mut key);
        if let Some(result) = self.lock_cache().results.get(&key) {
            return Ok(result.clone());
        }
        let tokenizer = self.tokenizer.get_or_init(|| build_tokenizer(&self.source)).as_ref();
        let result =
            compute(tokenizer.map_err(|error| anyhow!("cannot read tokenizer.json: {error}"))?)?;
        self.lock_cache().insert(key, result.clone());
        Ok(result)
    }

    fn is_built(&self) -> bool {
        self.tokenizer.get().is_some()
    }

    fn lock_cache(&self) -> MutexGuard<'_, ResultCache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn build_tokenizer(source: &str) -> Result<Tokenizer, String> {
    let build = || tokenizers::from_str(source).map_err(|error| error.to_string());
    if rayon::current_thread_index().is_none() {
        return build();
    }
    // The build uses rayon, whose other workers may all be blocked waiting for this result. So a
    // worker hands it to a new thread and pool.
    let pool = rayon::ThreadPoolBuilder::new().build().map_err(|error| error.to_string())?;
    let outcome = std::thread::scope(|scope| scope.spawn(|| pool.install(build)).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[cfg(test)]
mod tests {
    use rayon::prelude::*;

    use super::*;

    #[test]
    fn the_tokenizer_is_built_only_on_a_cache_miss() {
        let source = include_str!("../../tests/fixtures/llm/llama3/tokenizer.json");
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("tokens");
        let run_job = |text: &str| {
            let tokenizer = CachedTokenizer::new(source.to_owned());
            let _file = tokenizer.open_cache_file(|| path.clone());
            let encode = |index| tokenizer.encode(text, index % 2 == 0).unwrap();
            let tokens: Vec<_> = (0..8).into_par_iter().map(encode).collect();
            assert_eq!(tokenizer.decode(&tokens[0]).unwrap(), text);
            let start_token = tokenizer.find_start_token("<|begin_of_text|>", false).unwrap();
            ((tokens, start_token), tokenizer.is_built())
        };
        let (expected, was_built) = run_job("the bus <|im_end|>");
        assert!(was_built && expected.0[0] != expected.0[1] && expected.1.is_some());
        assert_eq!(run_job("the bus <|im_end|>"), (expected.clone(), false));
        assert!(run_job("the rain").1 && !run_job("the rain").1);
        std::fs::write(&path, "damaged").unwrap();
        assert_eq!(run_job("the bus <|im_end|>"), (expected, true));
    }
}
