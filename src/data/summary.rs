//! Counts that show whether a file was understood.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use indexmap::IndexMap;
use serde::Serialize;

use super::items::ColumnsUsed;
use super::{Annotator, Item, Loaded};
use crate::task::{Kind, Subtask, Task};

#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub items: usize,
    /// How many more were left out for having no text.
    pub empty: usize,
    /// Characters in all texts.
    pub characters: usize,
    /// The columns that each field came from.
    pub columns: ColumnsUsed,
    pub ignored: Vec<String>,
    pub languages: BTreeMap<String, usize>,
    pub splits: BTreeMap<String, usize>,
    /// Items with a translation.
    pub translations: usize,
    /// Distinct annotator ids.
    pub annotators: usize,
    /// Items by their number of annotators.
    pub panel_sizes: BTreeMap<usize, usize>,
    /// For each attribute, the number of items in which some annotator has it.
    pub demographics: IndexMap<String, usize>,
    /// The subtasks that have votes or gold.
    pub subtasks: IndexMap<String, SubtaskSummary>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SubtaskSummary {
    pub hard_items: usize,
    pub soft_items: usize,
    /// Krippendorff's alpha, which is ordinal on a scale. If a vote can have several labels, it is
    /// the mean of each label's alpha.
    pub alpha: Option<f64>,
    pub labels: IndexMap<String, LabelCounts>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct LabelCounts {
    pub votes: usize,
    /// Items that have it as hard gold.
    pub hard: usize,
}

impl Summary {
    pub fn new(task: &Task, loaded: &Loaded) -> Self {
        let items = &loaded.dataset.items;
        let ids =
            items.iter().flat_map(|item| item.annotators.iter()).filter_map(|who| who.id.as_ref());
        let mut demographics: IndexMap<String, usize> =
            Annotator::default().attributes().map(|(name, _)| (name.to_owned(), 0)).collect();
        for item in items {
            let all = item.annotators.iter().flat_map(Annotator::attributes);
            for name in BTreeSet::from_iter(all.filter_map(|(name, value)| value.and(Some(name)))) {
                *demographics.entry(name.to_owned()).or_default() += 1;
            }
        }
        demographics.retain(|_, items| *items > 0);
        let summary =
            |(at, one): (usize, &Subtask)| (one.name.clone(), SubtaskSummary::new(one, at, items));
        let subtasks = task.subtasks.iter().enumerate().map(summary);
        Self {
            items: items.len(),
            empty: loaded.dataset.empty,
            characters: items.iter().map(|item| item.text.chars().count()).sum(),
            columns: loaded.columns.clone(),
            ignored: loaded.ignored.clone(),
            languages: tally(items.iter().filter_map(|item| item.lang.clone())),
            splits: tally(items.iter().filter_map(|item| item.split.clone())),
            translations: items.iter().filter(|item| item.translation.is_some()).count(),
            annotators: ids.collect::<HashSet<_>>().len(),
            panel_sizes: tally(items.iter().map(|item| item.annotators.len())),
            demographics,
            subtasks: subtasks.filter(|(_, one)| one.hard_items + one.soft_items > 0).collect(),
        }
    }
}

impl SubtaskSummary {
    fn new(subtask: &Subtask, at: usize, items: &[Item]) -> Self {
        let mut labels = vec![LabelCounts::default(); subtask.labels.len()];
        for item in items {
            item.votes[at].iter().flatten().flatten().for_each(|&label| labels[label].votes += 1);
            item.gold[at].hard.iter().flatten().for_each(|&label| labels[label].hard += 1);
        }
        let counts = items.iter().map(|item| subtask.count(&item.votes[at]));
        let alpha = match subtask.kind {
            Kind::One => alpha(counts, subtask.ordered),
            Kind::Any => {
                let answers = items.iter().map(|item| item.votes[at].iter().flatten().count());
                let counts: Vec<_> = counts.zip(answers).collect();
                let of = |label: usize| {
                    alpha(counts.iter().map(|(n, all)| vec![n[label], all - n[label]]), false)
                };
                let each: Vec<f64> = (0..labels.len()).filter_map(of).collect();
                (!each.is_empty()).then(|| each.iter().sum::<f64>() / each.len() as f64)
            }
        };
        Self {
            hard_items: items.iter().filter(|item| item.gold[at].hard.is_some()).count(),
            soft_items: items.iter().filter(|item| item.gold[at].soft.is_some()).count(),
            alpha,
            labels: subtask.labels.iter().map(|label| label.name.clone()).zip(labels).collect(),
        }
    }
}

fn tally<T: Ord>(values: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    values.for_each(|value| *counts.entry(value).or_default() += 1);
    counts
}

/// Krippendorff's alpha, from each item's count of votes per value.
fn alpha(items: impl Iterator<Item = Vec<usize>> + Clone, ordinal: bool) -> Option<f64> {
    let items = items.filter(|counts| counts.iter().sum::<usize>() > 1);
    let mut totals = Vec::new();
    for counts in items.clone() {
        totals.resize(counts.len(), 0);
        totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
    }
    // The ordinal distance of two points is the difference between the mean ranks of their votes.
    let mut below = 0.0;
    let ranks = totals.iter().map(|&count| {
        below += count as f64;
        below - count as f64 / 2.0
    });
    let ranks: Vec<f64> = ranks.collect();
    // The sum of squared distances over all ordered pairs of n votes, divided by n - 1.
    let disagreement = |counts: &[usize]| {
        let counts = counts.iter().map(|&count| count as f64);
        let all: f64 = counts.clone().sum();
        let ranked = counts.clone().zip(&ranks);
        let mean = ranked.clone().map(|(count, rank)| count * rank).sum::<f64>() / all;
        let pairs: f64 = match ordinal {
            true => ranked.map(|(count, rank)| 2.0 * all * count * (rank - mean).powi(2)).sum(),
            false => counts.map(|count| count * (all - count)).sum(),
        };
        pairs / (all - 1.0)
    };
    let (observed, expected) =
        (items.map(|own| disagreement(&own)).sum::<f64>(), disagreement(&totals));
    (expected > 0.0).then(|| 1.0 - observed / expected)
}
