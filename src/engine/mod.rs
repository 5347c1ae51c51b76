//! Engines turn token ids into log-probabilities or hidden states. They know nothing of items, labels or templates.

mod cache;
mod cached;
pub mod llama;
mod logits;
#[cfg(feature = "mistralrs")]
pub(crate) mod mistral;
pub(crate) mod server;
mod tree;

use anyhow::{Result, bail};
use half::f16;
use serde::{Deserialize, Serialize};

pub use cache::Cache;
#[doc(hidden)]
pub use cached::Cached;
pub(crate) use cached::{Lookup, Spent};

use crate::progress::Progress;

/// An index into a model's vocabulary.
#[doc(hidden)]
pub type Token = u32;

/// One log-probability to read: that of `token` standing at `position`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, Serialize)]
#[doc(hidden)]
pub struct Readout {
    /// The number of tokens for an auto-regressive model, a mask's index for a diffusion model.
    pub position: u32,
    pub token: Token,
}

/// One forward pass and what to read from it. A label of several tokens takes several.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, Serialize)]
#[doc(hidden)]
pub struct Query {
    /// The model's input, never empty.
    pub tokens: Vec<Token>,
    /// Answered in this order, each over the whole vocabulary.
    pub readouts: Vec<Readout>,
}

/// One forward pass through a model's lower layers, and the tokens whose hidden states are wanted.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[doc(hidden)]
pub struct Passage {
    /// The model's input, never empty.
    pub tokens: Vec<Token>,
    /// The first position to read, and the one after the last.
    pub span: [u32; 2],
}

impl AsRef<[Token]> for Query {
    fn as_ref(&self) -> &[Token] {
        &self.tokens
    }
}

impl AsRef<[Token]> for Passage {
    fn as_ref(&self) -> &[Token] {
        &self.tokens
    }
}

/// A few queries, each with its answer.
#[doc(hidden)]
pub type Sample = [(Query, Vec<f32>)];

/// The likeliest tokens at a readout's position, each as its index and its log-probability. An index
/// is exact in 32-bit floating point, which lets the cache store these as it does answers.
#[doc(hidden)]
pub type Likeliest = [[f32; 2]; 5];

/// A prompt to continue greedily.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[doc(hidden)]
pub struct Continuation {
    /// The model's input, never empty.
    pub tokens: Vec<Token>,
    /// The most tokens to generate.
    pub limit: usize,
}

/// The results of one batch.
#[derive(Debug, Default)]
#[doc(hidden)]
pub struct Finished<T> {
    /// Each with the index of its request.
    pub results: Vec<(usize, T)>,
    /// Tokens that went through the model.
    pub tokens: u64,
}

/// Takes each batch as it finishes. An error stops the engine.
#[doc(hidden)]
pub type Sink<'a, T> = &'a mut dyn FnMut(Finished<T>) -> Result<()>;

/// The number format that a checkpoint runs in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// 32-bit floating point
    F32,
    /// 16-bit floating point
    F16,
    /// 16-bit brain floating point: faster on some CPUs, and less exact
    #[cfg_attr(feature = "cli", value(name = "bf16"))]
    BF16,
    /// 8-bit blocks
    #[cfg_attr(feature = "cli", value(name = "q8_0"))]
    Q8_0,
}

/// What decides an engine's answers, apart from the queries.
#[derive(Clone, Debug, Default)]
#[doc(hidden)]
pub struct Identity {
    /// The engine, its version and its numeric settings.
    pub engine: String,
    /// A hash of the weights, or the best name for them that there is.
    pub weights: String,
    /// Their number format.
    pub precision: Option<String>,
    /// The hardware's name. It is recorded, but not part of a cache key.
    pub device: String,
}

/// A way to run a model. Weights load on the first request, never before.
#[doc(hidden)]
pub trait Engine {
    /// Identifies the model, downloading it if that takes its files.
    fn identify(&mut self, cache: &Cache, progress: &dyn Progress) -> Result<Identity>;

    /// Whether the model still gives these cached answers. It must, if its weights were hashed.
    fn confirm(&mut self, _cached: &Sample, _progress: &dyn Progress) -> Result<bool> {
        Ok(true)
    }

    /// Has `identify` give the present identity only to a model that gives these answers.
    fn recognise_by(&self, _answers: &Sample, _cache: &Cache) -> Result<()> {
        Ok(())
    }

    /// Does whatever slow work must come before the first answer, such as an import.
    fn prepare(&mut self, _cache: &Cache, _progress: &dyn Progress) -> Result<()> {
        Ok(())
    }

    /// How many tokens it will compute for these sorted inputs.
    fn cost(&self, inputs: &[&[Token]]) -> u64 {
        inputs.iter().map(|tokens| tokens.len() as u64).sum()
    }

    /// Answers every readout of the queries, which are sorted and distinct.
    fn answer(
        &mut self,
        queries: &[&Query],
        progress: &dyn Progress,
        sink: Sink<'_, Vec<f32>>,
    ) -> Result<()>;

    /// Whether it has the whole distribution at hand, and so implements `likeliest`.
    fn ranks_tokens(&self) -> bool {
        false
    }

    /// Like `answer`, but with the likeliest tokens at each readout.
    fn likeliest(
        &mut self,
        _queries: &[&Query],
        _progress: &dyn Progress,
        _sink: Sink<'_, Vec<Likeliest>>,
    ) -> Result<()> {
        bail!("this engine gives only the probabilities that it is asked for")
    }

    /// The mean hidden state of each passage's span after this many layers. Each token's state is
    /// first scaled to a root mean square of 1. The passages are sorted and distinct.
    fn states(
        &mut self,
        _passages: &[&Passage],
        _layer: usize,
        _progress: &dyn Progress,
        _sink: Sink<'_, Vec<f16>>,
    ) -> Result<()> {
        bail!("a probe reads hidden states, which only a model that runs in llama.cpp gives")
    }

    /// Continues each prompt up to its limit or through the first of the `stops`.
    fn generate(
        &mut self,
        _prompts: &[&Continuation],
        _stops: &[Token],
        _progress: &dyn Progress,
        _sink: Sink<'_, Vec<Token>>,
    ) -> Result<()> {
        bail!(
            "only a local auto-regressive model can `think` or translate; --translate-with names one for translations"
        )
    }
}

/// The length of the common prefix of `a` and `b`.
pub(crate) fn shared_prefix<T: PartialEq>(a: &[T], b: &[T]) -> usize {
    // Whole chunks are compared with vector instructions.
    let chunks = a.as_chunks::<16>().0.iter().zip(b.as_chunks::<16>().0);
    let length = 16 * chunks.take_while(|(a, b)| a == b).count();
    length + a[length..].iter().zip(&b[length..]).take_while(|(a, b)| a == b).count()
}
