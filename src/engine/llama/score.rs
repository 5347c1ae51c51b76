//! Runs planned batches and reads the readouts' log-probabilities.

use anyhow::{Result, ensure};
use llama_cpp_2::context::LlamaContext;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::lane::{Demand, Lane, Layout};
use super::walk::walk;
use super::{Attention, Request};
use crate::engine::logits::log_sum_exp;
use crate::engine::tree::{Branch, Capacity};
use crate::engine::{Finished, Likeliest, Query, Readout, Sink};

/// llama.cpp allows 256 sequences, and one holds the path between batches.
const MAX_BRANCHES: usize = 255;

/// Each sequence of a recurrent model has a full state of its own.
const MAX_RECURRENT_BRANCHES: usize = 8;

impl Request for Query {
    fn length(&self) -> usize {
        self.tokens.len()
    }

    fn costs(queries: &[&Self], layout: Layout) -> Vec<u64> {
        layout.costs(queries)
    }

    fn demand(queries: &[&Self], layout: Layout, batch: usize) -> Demand {
        demand(layout, queries.iter().map(|query| query.tokens.len()).max().unwrap_or(1), batch)
    }
}

/// What a lane needs for queries of up to `longest` tokens.
pub(super) fn demand(layout: Layout, longest: usize, batch: usize) -> Demand {
    let (shared, causal) = (layout.shares_prefixes, layout.attention == Attention::Causal);
    let tokens = if shared { batch } else { batch.max(longest) };
    let branches = if layout.is_recurrent() { MAX_RECURRENT_BRANCHES } else { MAX_BRANCHES };
    let branches = branches.min(tokens - 1);
    Demand {
        capacity: Capacity { tokens, branches },
        cells: if shared { longest + tokens } else { tokens },
        // An auto-regressive query is read at its end, and a diffusion model's at every mask.
        outputs: if causal { branches + 1 } else { tokens },
    }
}

pub(super) fn answer(
    lane: &mut Lane<'_>,
    queries: &[&Query],
    sink: Sink<'_, Vec<f32>>,
) -> Result<()> {
    run(lane, queries, sink, |readout, logits, partition| {
        logits[readout.token as usize] - partition
    })
}

pub(super) fn likeliest(
    lane: &mut Lane<'_>,
    queries: &[&Query],
    sink: Sink<'_, Vec<Likeliest>>,
) -> Result<()> {
    run(lane, queries, sink, |_, logits, partition| {
        let mut top: Likeliest = [[0.0, f32::NEG_INFINITY]; _];
        for (token, logit) in logits.iter().enumerate() {
            let place = top.partition_point(|[_, known]| *known >= logit - partition);
            if place < top.len() {
                top[place..].rotate_right(1);
                top[place] = [token as f32, logit - partition];
            }
        }
        top
    })
}

/// What to make of a readout, given the logits at its position and their log-partition.
type Reader<T> = fn(&Readout, &[f32], f32) -> T;

fn run<T>(
    lane: &mut Lane<'_>,
    queries: &[&Query],
    sink: Sink<'_, Vec<T>>,
    reader: Reader<T>,
) -> Result<()> {
    lane.check(queries.iter().flat_map(|query| &query.readouts).map(|readout| &readout.token))?;
    let attention = lane.layout.attention;
    let row = |readout: &Readout| match attention {
        Attention::Bidirectional { shift: false } => readout.position as usize,
        _ => (readout.position as usize).saturating_sub(1),
    };
    walk(lane, queries, |batch| {
        // Each answered query, with the index in the batch of every readout's row.
        let mut reads: Vec<(usize, Vec<i32>)> = Vec::new();
        for (first, Branch { positions, .. }, answered) in batch.branches() {
            for query in answered {
                let last = queries[query].tokens.len() - 1;
                let rows = queries[query].readouts.iter().map(|readout| {
                    let stray = "a readout is not at a position that the model predicts";
                    let read = attention != Attention::Causal || row(readout) == last;
                    ensure!(read && positions.contains(&row(readout)), stray);
                    Ok((first + row(readout) - positions.start) as i32)
                });
                reads.push((query, rows.collect::<Result<_>>()?));
            }
        }
        let lane = batch.decode(reads.iter().flat_map(|(_, rows)| rows.iter().copied()))?;
        let results = read(&lane.context, queries, reads, reader);
        sink(Finished { results, tokens: batch.tokens() as u64 })
    })
}

fn read<T>(
    context: &LlamaContext<'_>,
    queries: &[&Query],
    reads: Vec<(usize, Vec<i32>)>,
    reader: Reader<T>,
) -> Vec<(usize, Vec<T>)> {
    let rows = reads.iter().flat_map(|(_, rows)| rows);
    let logits: FxHashMap<i32, &[f32]> =
        rows.map(|&row| (row, context.get_logits_ith(row))).collect();
    let partitions: FxHashMap<i32, f32> =
        logits.par_iter().map(|(&row, logits)| (row, log_sum_exp(logits))).collect();
    let answer = |(query, rows): (usize, Vec<i32>)| {
        let value =
            |(readout, row): (&Readout, i32)| reader(readout, logits[&row], partitions[&row]);
        (query, queries[query].readouts.iter().zip(rows).map(value).collect())
    };
    reads.into_iter().map(answer).collect()
}
