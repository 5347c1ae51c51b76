//! Runs planned batches through a model's lower layers, and averages their hidden states.

use anyhow::{Context, Result};
use half::f16;

use super::lane::{Demand, Lane, Layout};
use super::walk::walk;
use super::{Request, score};
use crate::engine::{Finished, Passage, Sink};

impl Request for Passage {
    fn length(&self) -> usize {
        self.tokens.len()
    }

    fn costs(passages: &[&Self], layout: Layout) -> Vec<u64> {
        layout.costs(passages)
    }

    fn demand(passages: &[&Self], layout: Layout, batch: usize) -> Demand {
        let longest = passages.iter().map(|passage| passage.length()).max().unwrap_or(1);
        let mut demand = score::demand(layout, longest, batch);
        // llama.cpp would reorder the tokens of several recurrent sequences.
        if layout.is_recurrent() {
            demand.capacity.branches = 1;
        }
        demand
    }
}

pub(super) fn run(
    lane: &mut Lane<'_>,
    passages: &[&Passage],
    layer: usize,
    sink: Sink<'_, Vec<f16>>,
) -> Result<()> {
    lane.observer.stop_after(layer)?;
    // A saved KV cache has no hidden states, and this job's lacks the upper layers.
    lane.last = None;
    let width = lane.width;
    // The states of the tokens from the root to the last branch. A span may begin in a prefix that
    // an earlier batch computed.
    let mut path: Vec<f32> = Vec::new();
    walk(lane, passages, |batch| {
        let tokens = batch.tokens();
        let states = batch.decode(std::iter::empty())?.observer.take_states();
        let states = states.filter(|states| states.len() == tokens * width);
        let mut states =
            states.context("llama.cpp gives no hidden states for this architecture")?;
        states.chunks_mut(width).for_each(normalise);
        let mut results = Vec::new();
        for (first, branch, ended) in batch.branches() {
            path.truncate(branch.positions.start * width);
            path.extend(&states[first * width..][..branch.positions.len() * width]);
            results.extend(ended.map(|at| {
                let [start, end] = passages[at].span.map(|position| position as usize * width);
                (at, mean(&path[start..end], width))
            }));
        }
        sink(Finished { results, tokens: tokens as u64 })
    })
}

/// The next layer would scale it like this too. It keeps the few tokens with huge states from
/// ruling a mean, and every value within the range of F16.
fn normalise(state: &mut [f32]) {
    let squares: f64 = state.iter().map(|&value| f64::from(value).powi(2)).sum();
    let scale = (squares / state.len() as f64).max(1e-24).sqrt().recip() as f32;
    state.iter_mut().for_each(|value| *value *= scale);
}

fn mean(states: &[f32], width: usize) -> Vec<f16> {
    let (mut sum, count) = (vec![0.0; width], (states.len() / width) as f32);
    for state in states.chunks(width) {
        sum.iter_mut().zip(state).for_each(|(sum, value)| *sum += value);
    }
    sum.into_iter().map(|sum| f16::from_f32(sum / count)).collect()
}
