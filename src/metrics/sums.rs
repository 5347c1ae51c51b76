//! Metrics as functions of a weight for each item. Weights of 1 give a system's scores, and a
//! resample's counts give one draw of the bootstrap, so each metric is computed in one place.

use std::array::from_fn;

use super::scorer::{Scorer, mean};
use super::tally::Tally;
use crate::task::{Metric, Verdict};

/// Predicted weights within this factor of each other differ only by rounding, and tie in AUC.
const TIED: f64 = 1.0 + 1e-13;

type Items = Vec<u32>;

/// Items, each with a value.
type Column = Vec<(u32, f64)>;

/// A metric's value under each of `N` sets of item weights, or `None` where it is undefined.
pub type Values<const N: usize> = [Option<f64>; N];

/// One system's predictions, reduced to what the chosen metrics need from each item.
pub struct Sums<'a> {
    scorer: &'a Scorer<'a>,
    metrics: &'a [Metric],
    /// The terms of each metric that is a mean over items. Empty if a prediction is missing.
    terms: Vec<Option<Column>>,
    /// The items with hard gold and, for each label, the items behind its three counts in a
    /// `Tally`.
    counted: Option<(Items, Vec<[Items; 3]>)>,
    /// For each label, the items with hard gold in ascending order of predicted weight.
    ranks: Vec<Vec<Ranked>>,
}

#[derive(Clone, Copy)]
struct Ranked {
    item: u32,
    /// Whether its gold has the label.
    positive: bool,
    /// Whether the next item has a larger weight.
    last_of_tie: bool,
}

impl<'a> Sums<'a> {
    /// Takes one prediction per item of the scorer's gold.
    pub fn new(scorer: &'a Scorer<'a>, predicted: &[&Verdict], metrics: &'a [Metric]) -> Self {
        let column = |metric: &Metric| {
            let covered = (0..predicted.len()).filter(|&item| scorer.covers(metric, item));
            let terms =
                covered.map(|at| Some((at as u32, scorer.term(metric, at, predicted[at])?)));
            is_mean(metric).then(|| terms.collect::<Option<_>>().unwrap_or_default())
        };
        let items = scorer.gold.iter().zip(predicted).zip(0..);
        let items = items.filter_map(|((gold, own), at)| Some((at, gold.hard.as_ref()?, *own)));
        let labels = scorer.subtask.labels.len();
        let count = || {
            let (mut all, mut counts) = (Vec::new(), vec![<[Items; 3]>::default(); labels]);
            for (item, gold, own) in items.clone() {
                all.push(item);
                Tally::counts(gold, own.hard.as_ref()?)
                    .for_each(|(l, at)| counts[l][at].push(item));
            }
            Some((all, counts))
        };
        let rank = |label: usize| {
            let weighed = items.clone().map(|(item, gold, own)| {
                Some((own.soft.as_ref()?[label], item, gold.contains(&label)))
            });
            let mut weighed: Vec<_> = weighed.collect::<Option<_>>()?;
            weighed.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
            let ranked = weighed.iter().enumerate().map(|(at, &(weight, item, positive))| {
                let last_of_tie = weighed.get(at + 1).is_none_or(|next| next.0 > weight * TIED);
                Ranked { item, positive, last_of_tie }
            });
            Some(ranked.collect())
        };
        let tallies = metrics.iter().any(|metric| !is_mean(metric) && *metric != Metric::Auc);
        let ranked = (0..labels).filter(|_| metrics.contains(&Metric::Auc));
        let (counted, ranks) = (tallies.then(count).flatten(), ranked.map_while(rank).collect());
        Self { scorer, metrics, terms: metrics.iter().map(column).collect(), counted, ranks }
    }

    /// Each metric's value on the data itself, with a weight of 1 for every item.
    pub fn whole(&self) -> Vec<Option<f64>> {
        let values = self.weighted(&vec![[1.0]; self.scorer.gold.len()]);
        values.into_iter().map(|[value]| value).collect()
    }

    /// Each metric's values under `N` sets of weights. `weights` has an entry for each item.
    pub fn weighted<const N: usize>(&self, weights: &[[f32; N]]) -> Vec<Values<N>> {
        let total = |items: &[u32]| sum(items.iter().map(|&item| (item, 1.0)), weights).0;
        let tallies: Option<[Tally; N]> = self.counted.as_ref().map(|(all, counts)| {
            let counts: Vec<_> =
                counts.iter().map(|own| own.each_ref().map(|c| total(c))).collect();
            let items = total(all);
            let labels = |lane: usize| counts.iter().map(|own| own.map(|n| n[lane])).collect();
            from_fn(|lane| Tally { labels: labels(lane), items: items[lane] })
        });
        let values = |(metric, terms): (&Metric, &Option<Column>)| match (terms, &tallies) {
            (Some(terms), _) => {
                let (sums, items) = sum(terms.iter().copied(), weights);
                let mean = |lane: usize| (items[lane] > 0.0).then(|| sums[lane] / items[lane]);
                from_fn(|lane| self.scorer.finish(metric, mean(lane)?))
            }
            _ if *metric == Metric::Auc => {
                let each: Vec<_> = self.ranks.iter().map(|ranks| auc(ranks, weights)).collect();
                from_fn(|lane| mean(each.iter().map(|own| own[lane]).filter(Option::is_some)))
            }
            (_, Some(tallies)) => self.of_tallies(metric, tallies),
            _ => [None; N],
        };
        self.metrics.iter().zip(&self.terms).map(values).collect()
    }

    fn of_tallies<const N: usize>(&self, metric: &Metric, tallies: &[Tally; N]) -> Values<N> {
        let subtask = self.scorer.subtask;
        let label = metric.label().and_then(|name| subtask.label(name));
        tallies.each_ref().map(|tally| match metric {
            Metric::MacroF1 => tally.macro_f1(),
            Metric::MicroF1 => tally.micro_f1(),
            Metric::Mcc => tally.mcc(subtask.kind),
            Metric::Kappa => tally.kappa(subtask.kind),
            Metric::Precision(_) => tally.precision(label?),
            Metric::Recall(_) => tally.recall(label?),
            _ => tally.f1(label?),
        })
    }
}

fn is_mean(metric: &Metric) -> bool {
    let others = [Metric::MacroF1, Metric::MicroF1, Metric::Mcc, Metric::Kappa, Metric::Auc];
    metric.label().is_none() && !others.contains(metric)
}

/// The weighted sum of the values, and the sum of the weights.
fn sum<const N: usize>(
    values: impl Iterator<Item = (u32, f64)>,
    weights: &[[f32; N]],
) -> ([f64; N], [f64; N]) {
    let (mut sums, mut items) = ([0.0; N], [0.0; N]);
    for (item, value) in values {
        for (lane, weight) in weights[item as usize].into_iter().map(f64::from).enumerate() {
            sums[lane] += value * weight;
            items[lane] += weight;
        }
    }
    (sums, items)
}

/// The area under one label's ROC curve: the share of pairs of a positive and a negative item that
/// are in the right order, with half for a tie.
fn auc<const N: usize>(ranks: &[Ranked], weights: &[[f32; N]]) -> Values<N> {
    // The total weights of the negatives and the positives, below the current tie and within it.
    let (mut below, mut tied, mut right) = ([[0.0; N]; 2], [[0.0; N]; 2], [0.0; N]);
    for &Ranked { item, positive, last_of_tie } in ranks {
        let lanes = tied[usize::from(positive)].iter_mut().zip(weights[item as usize]);
        lanes.for_each(|(sum, weight)| *sum += f64::from(weight));
        if last_of_tie {
            for lane in 0..N {
                right[lane] += tied[1][lane] * (below[0][lane] + tied[0][lane] / 2.0);
                below[0][lane] += tied[0][lane];
                below[1][lane] += tied[1][lane];
            }
            tied = [[0.0; N]; 2];
        }
    }
    let pairs = |lane: usize| Some(below[0][lane] * below[1][lane]).filter(|pairs| *pairs > 0.0);
    from_fn(|lane| Some(right[lane] / pairs(lane)?))
}
