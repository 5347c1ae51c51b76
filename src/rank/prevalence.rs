//! Each label's share of a dataset, by prediction-powered inference.
//!
//! The predictions give an estimate, and the labelled items correct its bias. This is PPI++
//! (Angelopoulos, Duchi and Zrnic, 2023), which weights the predictions by how much they reduce the
//! variance.

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use serde::Serialize;

use crate::data::{Categories, Item, Population};
use crate::metrics;
use crate::run::Run;
use crate::task::{ALL, Slice};

/// With fewer labelled items in a group, the normal approximation does not hold.
pub const MIN_LABELLED: usize = 30;

/// With fewer labelled items than this that have the label, or that lack it, Wilson's interval
/// replaces the normal approximation.
const MIN_CASES: f64 = 5.0;

/// A small sample may happen to hold none of a good classifier's mistakes. The variance of the
/// residuals therefore has a floor: the variance that this many mistakes would give.
const MIN_MISTAKES: f64 = 4.0;

/// The normal quantile of a two-sided 95% interval.
const Z: f64 = 1.959963984540054;

#[derive(Debug, Default, Serialize)]
pub struct Prevalence {
    /// By subtask, label and group.
    pub prevalence: IndexMap<String, IndexMap<String, IndexMap<String, Share>>>,
    /// By subtask, the groups with too few labelled items, and how many they have.
    pub refused: IndexMap<String, IndexMap<String, usize>>,
    /// The subtasks that lack gold for some items that have gold in the parent subtask.
    pub incomplete: Vec<String>,
    /// Whether the gold comes from several votes, so that a share is of votes and not of items.
    pub of_votes: bool,
}

/// A label's share of one group, with its 95% interval.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Share {
    pub estimate: f64,
    pub low: f64,
    pub high: f64,
    /// The interval from the labelled items alone, without the predictions.
    pub labels_alone: [f64; 2],
    pub items: usize,
    pub labelled: usize,
}

impl Share {
    /// Estimates the share from each labelled item's gold and prediction, and the other items'
    /// predictions.
    pub fn new(labelled: &[(f64, f64)], unlabelled: &[f64]) -> Self {
        let (n, rest) = (labelled.len() as f64, unlabelled.len() as f64);
        let (gold, variance) = moments(labelled.iter().map(|pair| pair.0));
        let (predicted, _) = moments(labelled.iter().map(|pair| pair.1));
        let (covariance, _) = moments(labelled.iter().map(|(y, f)| (y - gold) * (f - predicted)));
        let (_, spread) =
            moments(labelled.iter().map(|pair| pair.1).chain(unlabelled.iter().copied()));
        let spread = spread * (n + rest) / (n + rest - 1.0);
        let helps = rest > 0.0 && spread > 1e-12;
        let weight =
            if helps { (covariance / ((1.0 + n / rest) * spread)).clamp(0.0, 1.0) } else { 0.0 };
        let estimate = |weight: f64| {
            if n * gold.min(1.0 - gold) < MIN_CASES - 1e-9 {
                return wilson(gold, n);
            }
            let (bias, own) = moments(labelled.iter().map(|(y, f)| y - weight * f));
            let own = own.max((weight * weight * MIN_MISTAKES / n).min(variance));
            let (mean, other) = moments(unlabelled.iter().map(|f| weight * f));
            let margin = Z * (own / n + other / rest.max(1.0)).sqrt();
            [0.0, -margin, margin].map(|offset| (mean + bias + offset).clamp(0.0, 1.0))
        };
        let ([estimate, low, high], [_, labels_alone @ ..]) = (estimate(weight), estimate(0.0));
        let (items, labelled) = (labelled.len() + unlabelled.len(), labelled.len());
        Self { estimate, low, high, labels_alone, items, labelled }
    }
}

/// The mean and the variance, which are 0 for no values.
fn moments(values: impl Iterator<Item = f64> + Clone) -> (f64, f64) {
    let count = values.clone().count().max(1) as f64;
    let mean = values.clone().sum::<f64>() / count;
    (mean, values.map(|value| (value - mean).powi(2)).sum::<f64>() / count)
}

/// A share of `n` items with its Wilson interval, which does not collapse at a share of 0 or 1.
fn wilson(share: f64, n: f64) -> [f64; 3] {
    let centre = n * share + Z * Z / 2.0;
    let margin = Z * (n * share * (1.0 - share) + Z * Z / 4.0).sqrt();
    let end = |offset: f64| ((centre + offset) / (n + Z * Z)).clamp(0.0, 1.0);
    [share, end(-margin).min(share), end(margin).max(share)]
}

/// The labels' shares overall and in the groups of each column in `by`. Each of `pairs` is the
/// index of a prediction in the run, and the item that holds its gold.
pub fn prevalence(run: &Run, pairs: &[(usize, &Item)], by: &[String]) -> Result<Prevalence> {
    let population = Population {
        task: &run.task,
        languages: pairs.iter().map(|(_, item)| item.lang.as_deref()).collect(),
        panels: Vec::new(),
        categories: &Categories::new(pairs.iter().map(|(_, item)| &item.fields), by),
        gold: &Vec::new(),
    };
    let groups = [vec![Slice::all(pairs.len())], population.groups(by)?].concat();
    let mut found = Prevalence::default();
    for (index, subtask) in run.answered_subtasks() {
        let has = |item: &Item, subtask: usize| metrics::share(&item.gold[subtask], 0).is_some();
        // The items with gold for this subtask would then not be a random sample.
        let lacks =
            |item| subtask.parent.is_some_and(|above| has(item, above) && !has(item, index));
        if pairs.iter().any(|(_, item)| lacks(item)) {
            found.incomplete.push(subtask.name.clone());
            continue;
        }
        found.of_votes |= pairs.iter().any(|(_, item)| item.votes[index].len() > 1);
        for group in &groups {
            let members = group.items.iter().map(|&at| pairs[at]);
            let count = members.clone().filter(|(_, item)| has(item, index)).count();
            if count < MIN_LABELLED {
                let refused = found.refused.entry(subtask.name.clone()).or_default();
                refused.insert(group.name.clone(), count);
                continue;
            }
            for (label, own) in subtask.labels[..subtask.own].iter().enumerate() {
                let (mut labelled, mut unlabelled) = (Vec::new(), Vec::new());
                for (at, item) in members.clone() {
                    let predicted =
                        metrics::share(&run.predictions[index][at], label).unwrap_or(0.0);
                    match metrics::share(&item.gold[index], label) {
                        Some(gold) => labelled.push((gold, predicted)),
                        None => unlabelled.push(predicted),
                    }
                }
                let labels = found.prevalence.entry(subtask.name.clone()).or_default();
                let shares = labels.entry(own.name.clone()).or_default();
                shares.insert(group.name.clone(), Share::new(&labelled, &unlabelled));
            }
        }
    }
    let most = found.refused.values().filter_map(|groups| groups.get(ALL)).max().unwrap_or(&0);
    ensure!(
        !found.prevalence.is_empty(),
        "an estimate needs {MIN_LABELLED} labelled rows, drawn at random, but the run's items have {most}; `harness inspect` shows which labels were read"
    );
    Ok(found)
}
