//! What a model's GGUF says about the memory that it needs.

use std::ops::Range;

use anyhow::{Context, Result};
use llama_cpp_sys_2 as sys;

use super::gguf::Header;
use super::lane::Demand;

/// llama.cpp rounds the KV cache up to a multiple of this many cells.
const CELL_PADDING: usize = 256;

/// A model's sizes. As in llama.cpp, the output head counts as the last layer.
#[derive(Clone, Debug)]
pub(super) struct Shape {
    pub architecture: String,
    /// The bytes of the token embeddings, which stay with the CPU.
    pub embeddings: u64,
    /// Whether every weight is F16 or F32, so that activations keep at least F16's precision.
    pub precise: bool,
    /// The length past which a LongRoPE model takes its long factors.
    pub long_from: Option<usize>,
    /// The bytes of each layer's weights.
    layers: Vec<u64>,
    vocabulary: u64,
    /// The bytes that one token takes in one layer's KV cache.
    cell: u64,
    /// The bytes of one token's activations, at their peak within a layer.
    activations: u64,
}

impl Shape {
    /// Reads the headers of a model's files. The first has the settings.
    pub fn read(parts: &[Header]) -> Result<Self> {
        let architecture = parts[0].text("general.architecture").context("no architecture")?;
        let number = |key: &str| parts[0].number(&format!("{architecture}.{key}")).map(u64::from);
        let blocks = number("block_count").filter(|&count| count <= 4096);
        let blocks = blocks.context("the model's file has no sound count of layers")? as usize;

        let mut layers = vec![0; blocks + 1];
        let tensors: Vec<_> = parts.iter().flat_map(Header::tensors).collect();
        let named = |name: &str| tensors.iter().find(|tensor| tensor.name == name);
        let embeddings = named("token_embd.weight").context("the model has no embeddings")?;
        // Tied embeddings are copied to wherever the output head is.
        let tied = named("output.weight").is_none().then_some(embeddings);
        for tensor in tensors.iter().filter(|t| !t.name.contains("token_embd.")).chain(tied) {
            let block = tensor.name.strip_prefix("blk.").and_then(|rest| rest.split('.').next());
            let block = block.and_then(|number| number.parse().ok()).unwrap_or(blocks);
            layers[block.min(blocks)] += tensor.bytes;
        }

        let width = number("embedding_length").unwrap_or(1).max(1);
        let heads = number("attention.head_count").unwrap_or(0);
        let head = |key| number(key).or(width.checked_div(heads)).unwrap_or(0);
        let key_and_value = head("attention.key_length") + head("attention.value_length");
        let experts = number("expert_used_count").unwrap_or(0);
        let mixture = experts * (number("expert_feed_forward_length").unwrap_or(0) + width / 3);
        let inner = number("feed_forward_length").unwrap_or(4 * width).max(mixture);
        let precise = [sys::GGML_TYPE_F16, sys::GGML_TYPE_F32];
        let long = parts.iter().any(Header::has_long_factors);
        let original = number("rope.scaling.original_context_length").or(number("context_length"));
        Ok(Self {
            embeddings: embeddings.bytes,
            precise: tensors.iter().all(|tensor| precise.contains(&tensor.kind)),
            long_from: original.filter(|_| long).map(|length| length as usize),
            layers,
            vocabulary: embeddings.numbers / width,
            cell: 2 * number("attention.head_count_kv").unwrap_or(heads) * key_and_value,
            // The feed-forward block holds its gate, its input and their product at once.
            activations: 4 * (3 * inner + 6 * width),
            architecture,
        })
    }

    pub fn layers(&self) -> usize {
        self.layers.len()
    }

    pub fn weights(&self, layers: Range<usize>) -> u64 {
        self.layers[layers].iter().sum()
    }

    /// One lane's KV cache for these layers.
    pub fn kv_cache(&self, layers: Range<usize>, demand: Demand) -> u64 {
        let blocks = layers.filter(|&layer| layer + 1 < self.layers()).count();
        self.cell * (blocks * demand.cells.next_multiple_of(CELL_PADDING)) as u64
    }

    /// One lane's logits.
    pub fn logits(&self, demand: Demand) -> u64 {
        4 * self.vocabulary * demand.outputs as u64
    }

    /// One lane's compute buffer. The logits take the place of the activations, and there is an
    /// F16 attention mask for full layers and one for sliding windows.
    pub fn compute(&self, demand: Demand) -> u64 {
        let (tokens, logits) = (demand.capacity.tokens as u64, self.logits(demand));
        let activations = tokens * self.activations;
        let masks = 4 * tokens * demand.cells.next_multiple_of(CELL_PADDING) as u64;
        activations.max(logits + activations / 3) + masks
    }
}
