//! Soft outputs aimed at ICM-Soft, which rewards looking like a real tally of votes: sharper than
//! calibrated probabilities, in whole votes, and with exact zeros.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::hierarchy::predict;
use super::rule::{best, log_softmax};
use super::{Decoding, Labelled};
use crate::metrics::Scorer;
use crate::task::{Kind, Metric, Task};

const SCALES: [f64; 8] = [1.0, 1.25, 1.5, 1.75, 2.0, 2.5, 3.0, 4.0];
const SHIFTS: [f64; 7] = [0.0, -0.25, 0.25, -0.5, 0.5, -1.0, -1.5];

/// Panels larger than this are rounded as if they had this size.
const MAX_VOTES: usize = 24;

/// How soft outputs are sharpened and rounded.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Shaping {
    /// Weights become multiples of 1 over this.
    pub votes: usize,
    /// By subtask: the factor on log-probabilities, and a shift of two-option log-odds before it.
    pub subtasks: Vec<(f64, f64)>,
}

impl Shaping {
    /// Deals out the votes of a parent with this weight, and returns each option's weight.
    pub(super) fn weights(&self, subtask: usize, parent: f64, logs: &[f64]) -> Vec<f64> {
        let (scale, shift) = self.subtasks[subtask];
        let sharpened = logs
            .iter()
            .enumerate()
            .map(|(at, log)| scale * (log + if at == 0 && logs.len() == 2 { shift } else { 0.0 }));
        let total = (parent * self.votes as f64).round();
        let mut owed: Vec<f64> = log_softmax(&sharpened.collect::<Vec<_>>())
            .iter()
            .map(|log| total * log.exp())
            .collect();
        let mut votes = vec![0.0; logs.len()];
        for _ in 0..total as usize {
            let next = best(&owed);
            owed[next] -= 1.0;
            votes[next] += 1.0;
        }
        votes.into_iter().map(|votes| votes / self.votes as f64).collect()
    }

    /// Searches a grid, parents first, on top of the calibration in `decoding`.
    pub(super) fn fit(task: &Task, items: &[Labelled<'_>], decoding: &Decoding) -> Self {
        let shares: Vec<f64> =
            items.iter().filter_map(|item| item.gold[0].soft.as_ref()).flatten().copied().collect();
        let whole = |votes: usize| {
            let counts = shares.iter().map(|share| share * votes as f64);
            counts.filter(|count| (count.round() - count).abs() < 0.01).count()
        };
        let votes = (1..MAX_VOTES).find(|&votes| whole(votes) * 10 >= shares.len() * 9);
        let votes = votes.unwrap_or(MAX_VOTES);
        let mut shaping = Self { votes, subtasks: vec![(1.0, 0.0); task.subtasks.len()] };
        for (index, subtask) in task.subtasks.iter().enumerate() {
            let scorer = Scorer::new(subtask, items.iter().map(|item| &item.gold[index]).collect());
            let binary = subtask.kind == Kind::Any || subtask.own == 2;
            let shifts = if binary { &SHIFTS[..] } else { &SHIFTS[..1] };
            let grid = SCALES.iter().flat_map(|&scale| shifts.iter().map(move |&by| (scale, by)));
            let grid: Vec<(f64, f64)> = grid.collect();
            let worth = |&setting: &(f64, f64)| {
                let mut tried = shaping.clone();
                tried.subtasks[index] = setting;
                let term = |(at, Labelled { member, beliefs, .. }): (usize, &Labelled<'_>)| {
                    let rules = decoding.rules_for(member);
                    let verdicts = predict(task, member.lang, beliefs, rules, Some(&tried));
                    scorer.term(&Metric::IcmSoft, at, &verdicts[index])
                };
                items.iter().enumerate().filter_map(term).sum::<f64>()
            };
            // Reversed, so that the mildest of equal settings wins.
            let worths: Vec<f64> = grid.par_iter().rev().map(worth).collect();
            shaping.subtasks[index] = grid[grid.len() - 1 - best(&worths)];
        }
        shaping
    }
}
