//! Metrics that judge a label by its agreement with the annotators' votes, as one would a person's.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, StudentsT};

use super::bootstrap::ALPHA;
use crate::task::{LabelSet, Subtask, Verdict, Votes};

/// An annotator with fewer items than this is not tested.
const MIN_ITEMS: usize = 30;

/// Margins by which an annotator may win more often than the system and still be replaceable. The
/// test's authors suggest these for crowd workers, skilled annotators and experts.
const EPSILONS: [f64; 3] = [0.1, 0.15, 0.2];

/// The alternative annotator test of Calderon, Reichart and Dror (arXiv 2501.10970).
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct AltTest {
    /// How many annotators had enough items.
    pub annotators: usize,
    /// How often the system agrees with the others at least as well as an annotator does.
    pub advantage: f64,
    /// For each epsilon, the share of annotators whom the system can replace. The system passes the
    /// test at 0.5 or above.
    pub winning_rate: IndexMap<String, f64>,
}

/// An item's distinct votes, with how often each was given.
struct Ballot<'a>(Vec<(&'a LabelSet, f64)>);

impl<'a> Ballot<'a> {
    /// `None` with fewer than two votes, which leave nobody to agree with.
    fn new(votes: &'a Votes) -> Option<Self> {
        let mut sorted: Vec<&LabelSet> = votes.iter().flatten().collect();
        sorted.sort_unstable();
        let counted = sorted.chunk_by(|a, b| a == b).map(|same| (same[0], same.len() as f64));
        (sorted.len() > 1).then(|| Self(counted.collect()))
    }

    fn size(&self) -> f64 {
        self.0.iter().map(|(_, count)| count).sum()
    }

    fn sum(&self, value: impl Fn(&LabelSet) -> f64) -> f64 {
        self.0.iter().map(|(vote, count)| count * value(vote)).sum()
    }
}

/// The Jaccard similarity of two sets of labels. On a scale, it falls linearly from 1 for the same
/// point to 0 for the two ends.
fn similarity(subtask: &Subtask, a: &[usize], b: &[usize]) -> f64 {
    if let ([a], [b], true) = (a, b, subtask.ordered) {
        return 1.0 - a.abs_diff(*b) as f64 / (subtask.labels.len() - 1) as f64;
    }
    let both = a.iter().filter(|label| b.contains(label)).count();
    let either = a.len() + b.len() - both;
    if either == 0 { 1.0 } else { both as f64 / either as f64 }
}

/// A label's mean similarity to the remaining votes, with each annotator left out in turn. Every
/// vote is left out equally often, so this equals the mean similarity to all votes.
pub(super) fn agreement(subtask: &Subtask, votes: &Votes, label: &LabelSet) -> Option<f64> {
    let ballot = Ballot::new(votes)?;
    Some(ballot.sum(|vote| similarity(subtask, label, vote)) / ballot.size())
}

/// The mean similarity of each annotator's vote to the other annotators' votes.
pub(super) fn human_agreement(subtask: &Subtask, votes: &Votes) -> Option<f64> {
    let ballot = Ballot::new(votes)?;
    let pairs = ballot.sum(|own| ballot.sum(|other| similarity(subtask, own, other)) - 1.0);
    Some(pairs / (ballot.size() * (ballot.size() - 1.0)))
}

impl AltTest {
    /// Takes each item's gold, prediction and annotators' ids. `None` if nobody can be tested.
    pub(crate) fn new<'a, Ids: Iterator<Item = Option<&'a str>>>(
        subtask: &Subtask,
        items: impl Iterator<Item = (&'a Verdict, &'a Verdict, Ids)>,
    ) -> Option<Self> {
        // On a scale the test compares root mean squared errors. Squared errors order the same way.
        let merit = |a: &LabelSet, b: &LabelSet| match similarity(subtask, a, b) {
            alike if subtask.ordered => -(1.0 - alike).powi(2),
            alike => alike,
        };
        // For each annotator, the number of items on which they win, tie and lose to the system.
        let mut records: BTreeMap<&str, [usize; 3]> = BTreeMap::new();
        for (gold, predicted, ids) in items {
            let Some((ballot, label)) = Ballot::new(&gold.each).zip(predicted.hard.as_ref()) else {
                continue;
            };
            for (id, own) in ids.zip(&gold.each).filter_map(|(id, own)| id.zip(own.as_ref())) {
                let lead = |other: &LabelSet| merit(own, other) - merit(label, other);
                let lead = ballot.sum(lead) - lead(own);
                let outcome = usize::from(lead < 1e-10) + usize::from(lead < -1e-10);
                records.entry(id).or_default()[outcome] += 1;
            }
        }
        let tested = records.into_values().filter(|all| all.iter().sum::<usize>() >= MIN_ITEMS);
        let tested: Vec<[f64; 3]> = tested.map(|counts| counts.map(|n| n as f64)).collect();
        let advantages =
            tested.iter().map(|[won, tied, lost]| Some(1.0 - won / (won + tied + lost)));
        let rate = |epsilon: f64| {
            let p_values = tested.iter().map(|record| p_value(*record, epsilon)).collect();
            (epsilon.to_string(), discoveries(p_values) as f64 / tested.len() as f64)
        };
        let advantage = super::scorer::mean(advantages)?;
        Some(Self { annotators: tested.len(), advantage, winning_rate: EPSILONS.map(rate).into() })
    }
}

/// The p-value of a one-sided t-test that an annotator's share of wins, minus their share of
/// losses, is below `epsilon`.
fn p_value([won, tied, lost]: [f64; 3], epsilon: f64) -> f64 {
    let items = won + tied + lost;
    let lead = (won - lost) / items;
    let error = (((won + lost) / items - lead * lead) / (items - 1.0)).sqrt();
    let student = StudentsT::new(0.0, 1.0, items - 1.0).expect("a tested annotator has items");
    student.cdf((lead - epsilon) / error)
}

/// How many hypotheses the procedure of Benjamini and Yekutieli rejects.
fn discoveries(mut p_values: Vec<f64>) -> usize {
    p_values.sort_by(f64::total_cmp);
    let count = p_values.len();
    let step = ALPHA / count as f64 / (1..=count).map(|n| 1.0 / n as f64).sum::<f64>();
    (1..=count).rfind(|&rank| p_values[rank - 1] <= rank as f64 * step).unwrap_or(0)
}
