//! Takes a lane through sorted inputs batch by batch, keeping shared prefixes in its KV cache.

use std::ops::Range;

use anyhow::Result;
use llama_cpp_2::llama_batch::LlamaBatch;
use llama_cpp_2::token::LlamaToken;

use super::lane::Lane;
use crate::engine::Token;
use crate::engine::tree::{self, Branch};

/// The sequence that holds the path on which the last batch stopped.
const PATH: i32 = 0;

/// A batch whose prefixes are in the KV cache.
pub(super) struct Batch<'a, 'model> {
    lane: &'a mut Lane<'model>,
    inputs: &'a [&'a [Token]],
    branches: &'a [Branch],
    /// A sequence for each branch.
    sequences: &'a [i32],
}

impl<'a, 'model> Batch<'a, 'model> {
    /// Each branch, after the index in the batch of its first token and before the inputs that end
    /// with it.
    pub fn branches(&self) -> impl Iterator<Item = (usize, &'a Branch, Range<usize>)> + use<'a> {
        let (inputs, mut next) = (self.inputs, 0);
        self.branches.iter().map(move |branch| {
            let ends = branch.positions.end == inputs[branch.queries.start].len();
            let first = next;
            next += branch.positions.len();
            (first, branch, if ends { branch.queries.clone() } else { 0..0 })
        })
    }

    pub fn tokens(&self) -> usize {
        self.branches.iter().map(|branch| branch.positions.len()).sum()
    }

    /// Computes it, with logits for the tokens at these indices.
    pub fn decode(&mut self, outputs: impl Iterator<Item = i32>) -> Result<&Lane<'model>> {
        let mut wanted = vec![false; self.tokens()];
        outputs.for_each(|row| wanted[row as usize] = true);
        let mut input = LlamaBatch::new(wanted.len(), i32::try_from(self.branches.len())?);
        for (at, branch) in self.branches.iter().enumerate() {
            for position in branch.positions.clone() {
                let token = LlamaToken(self.inputs[branch.queries.start][position] as i32);
                let through = &self.sequences[tree::branches_through(self.branches, at, position)];
                input.add(token, position as i32, through, wanted[input.n_tokens() as usize])?;
            }
        }
        self.lane.decode(&mut input)?;
        Ok(self.lane)
    }
}

/// Gives each batch in turn to `visit`, which must decode it.
pub(super) fn walk(
    lane: &mut Lane<'_>,
    inputs: &[impl AsRef<[Token]>],
    mut visit: impl FnMut(&mut Batch<'_, '_>) -> Result<()>,
) -> Result<()> {
    let inputs: Vec<&[Token]> = inputs.iter().map(AsRef::as_ref).collect();
    lane.check(inputs.iter().copied().flatten())?;
    let (shared, capacity) = (lane.layout.shares_prefixes, lane.demand.capacity);
    let known = match &lane.last {
        Some(last) => last.restore(&mut lane.context, PATH, inputs[0])?,
        None => 0,
    };
    let batches = match shared {
        true => tree::shared_batches(&inputs, known, capacity),
        false => tree::separate_batches(&inputs, capacity),
    };
    let sequences: Vec<i32> = (1..).take(capacity.branches).collect();
    // How many of the path's first tokens each sequence still holds. llama.cpp updates an ordered set
    // for every cell that a sequence gains or loses, so a common prefix is left in them all.
    let mut cached_lengths = vec![0; sequences.len()];
    for branches in batches {
        // llama.cpp reuses a cell that a sliding window has passed if only one sequence has it. The
        // path therefore holds on to what is inherited, which a later input may need again.
        let path_length = branches[0].inherited;
        truncate_sequence(lane, PATH, path_length)?;
        for (index, (&sequence, cached_length)) in
            sequences.iter().zip(&mut cached_lengths).enumerate()
        {
            let inherited = branches.get(index).map(|branch| branch.inherited);
            let length = inherited.unwrap_or(path_length.min(*cached_length));
            if *cached_length > length {
                truncate_sequence(lane, sequence, length)?;
            } else if *cached_length < length {
                let [start, end] = [*cached_length, length].map(|position| Some(position as u32));
                lane.context.copy_kv_cache_seq(PATH, sequence, start, end)?;
            }
            *cached_length = length;
        }
        visit(&mut Batch { lane, inputs: &inputs, branches: &branches, sequences: &sequences })?;
        if !shared {
            lane.context.clear_kv_cache();
            continue;
        }
        let last_branch = &branches[branches.len() - 1];
        truncate_sequence(lane, PATH, 0)?;
        lane.context.copy_kv_cache_seq(sequences[branches.len() - 1], PATH, None, None)?;
        for (index, (&sequence, cached_length)) in
            sequences.iter().zip(&mut cached_lengths).enumerate()
        {
            if index < branches.len() || *cached_length > last_branch.inherited {
                *cached_length = last_branch.inherited;
                truncate_sequence(lane, sequence, *cached_length)?;
            }
        }
    }
    lane.last
        .iter_mut()
        .try_for_each(|last| last.save(&lane.context, PATH, inputs[inputs.len() - 1]))
}

/// Removes the positions from `length` on from `sequence` of the KV cache.
fn truncate_sequence(lane: &mut Lane<'_>, sequence: i32, length: usize) -> Result<()> {
    lane.context.clear_kv_cache_seq(Some(sequence as u32), Some(length.try_into()?), None)?;
    Ok(())
}
