//! A llama.cpp context, which computes one batch at a time.

use anyhow::{Result, bail};
use llama_cpp_2::context::LlamaContext;
use llama_cpp_2::context::params::LlamaContextParams;
use llama_cpp_2::llama_batch::LlamaBatch;
use llama_cpp_2::model::LlamaModel;
use llama_cpp_sys_2 as sys;

use super::graph::Observer;
use super::resume::LastPrompt;
use super::{ADVICE, Attention, backend, explain};
use crate::engine::Token;
use crate::engine::tree::{self, Capacity};

/// How a model's queries may be laid out in batches.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    pub attention: Attention,
    /// A recurrent state cannot be cut back to a prefix, and a bidirectional prefix depends on
    /// what follows it.
    pub shares_prefixes: bool,
}

impl Layout {
    /// The tokens that each of the sorted inputs adds to the work.
    pub fn costs(self, inputs: &[impl AsRef<[Token]>]) -> Vec<u64> {
        match self.shares_prefixes {
            true => tree::new_tokens(inputs).collect(),
            false => inputs.iter().map(|tokens| tokens.as_ref().len() as u64).collect(),
        }
    }

    pub fn is_recurrent(self) -> bool {
        self.attention == Attention::Causal && !self.shares_prefixes
    }
}

impl From<Attention> for Layout {
    /// The layout of a model that is not recurrent.
    fn from(attention: Attention) -> Self {
        Self { attention, shares_prefixes: attention == Attention::Causal }
    }
}

/// The room that a job needs in a lane.
#[derive(Clone, Copy, Debug)]
pub(super) struct Demand {
    /// There is a sequence for each branch, plus one.
    pub capacity: Capacity,
    /// Places in the KV cache.
    pub cells: usize,
    /// Rows of logits in a batch, and at least one for each sequence.
    pub outputs: usize,
}

pub(super) struct Lane<'a> {
    pub context: LlamaContext<'a>,
    pub layout: Layout,
    pub demand: Demand,
    /// The context points to it, and so is dropped before it.
    pub observer: Box<Observer>,
    /// The numbers in a hidden state.
    pub width: usize,
    /// What to start from and to leave for the next job, if this is the job's only lane.
    pub last: Option<&'a mut LastPrompt>,
    vocabulary: Token,
}

impl<'a> Lane<'a> {
    /// Making a context may write to the model, so lanes are made one at a time.
    pub fn new(
        model: &'a LlamaModel,
        layout: Layout,
        demand: Demand,
        threads: usize,
    ) -> Result<Self> {
        let Demand { capacity, cells, outputs } = demand;
        // SAFETY: it takes no arguments.
        let usual = unsafe { sys::llama_context_default_params() };
        let observer = Box::<Observer>::default();
        let params = sys::llama_context_params {
            n_ctx: cells.try_into()?,
            n_batch: capacity.tokens.try_into()?,
            n_ubatch: capacity.tokens.try_into()?,
            n_seq_max: (capacity.branches + 1).try_into()?,
            n_outputs_max: outputs.try_into()?,
            n_threads: threads.try_into()?,
            n_threads_batch: threads.try_into()?,
            attention_type: match layout.attention {
                Attention::Causal => usual.attention_type,
                Attention::Bidirectional { .. } => sys::LLAMA_ATTENTION_TYPE_NON_CAUSAL,
            },
            cb_eval: Some(Observer::visit),
            cb_eval_user_data: std::ptr::from_ref(&*observer).cast_mut().cast(),
            kv_unified: true,
            swa_full: true,
            ..usual
        };
        // SAFETY: in the pinned bindings, which have no setter for `n_outputs_max` or `cb_eval`,
        // these parameters are the wrapper's only field.
        let params: LlamaContextParams = unsafe { std::mem::transmute(params) };
        let context = model.new_context(backend::get()?, params);
        let failed = |_| explain(&format!("no memory for a context of {cells} tokens; {ADVICE}"));
        Ok(Self {
            context: context.map_err(failed)?,
            layout,
            demand,
            observer,
            width: model.n_embd() as usize,
            last: None,
            vocabulary: model.n_vocab() as Token,
        })
    }

    pub fn vocabulary(&self) -> Token {
        self.vocabulary
    }

    /// llama.cpp reads out of bounds, or aborts, on a token that the weights have no row for.
    pub fn check<'t>(&self, mut tokens: impl Iterator<Item = &'t Token>) -> Result<()> {
        let rows = self.vocabulary;
        let Some(token) = tokens.find(|&&token| token >= rows) else { return Ok(()) };
        bail!("the tokenizer gave token {token}, but the weights have only {rows}")
    }

    pub fn decode(&mut self, input: &mut LlamaBatch<'_>) -> Result<()> {
        let failed = |error| explain(&format!("the model failed ({error}); {ADVICE}"));
        self.context.decode(input).map_err(failed)
    }
}
