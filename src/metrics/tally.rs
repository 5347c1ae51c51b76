//! The metrics that follow from counting each label in the gold, in the predictions and in both.

use super::scorer::mean;
use crate::task::Kind;

/// Counts of items. They are real numbers so that the bootstrap can weight the items.
#[derive(Clone, Debug)]
pub struct Tally {
    /// By label, the items that have it in the gold, in the prediction and in both.
    pub(super) labels: Vec<[f64; 3]>,
    pub(super) items: f64,
}

impl Tally {
    pub fn new(labels: usize) -> Self {
        Self { labels: vec![[0.0; 3]; labels], items: 0.0 }
    }

    /// The counts that one item increments, each as a label and an index into its three counts.
    pub(super) fn counts(
        gold: &[usize],
        predicted: &[usize],
    ) -> impl Iterator<Item = (usize, usize)> {
        let both = gold.iter().filter(|label| predicted.contains(label)).map(|&label| (label, 2));
        let predicted = predicted.iter().map(|&label| (label, 1));
        gold.iter().map(|&label| (label, 0)).chain(predicted).chain(both)
    }

    /// Counts one item.
    pub fn add(&mut self, gold: &[usize], predicted: &[usize]) {
        self.items += 1.0;
        Self::counts(gold, predicted).for_each(|(label, at)| self.labels[label][at] += 1.0);
    }

    /// A label's counts, if it occurs in the gold.
    fn present(&self, label: usize) -> Option<[f64; 3]> {
        Some(self.labels[label]).filter(|[gold, ..]| *gold > 0.0)
    }

    /// 0 for a label that is never predicted, as in scikit-learn.
    pub(super) fn precision(&self, label: usize) -> Option<f64> {
        self.present(label).map(|[_, predicted, both]| both / predicted.max(f64::MIN_POSITIVE))
    }

    pub(super) fn recall(&self, label: usize) -> Option<f64> {
        self.present(label).map(|[gold, _, both]| both / gold)
    }

    pub(super) fn f1(&self, label: usize) -> Option<f64> {
        self.present(label).map(f1)
    }

    /// The mean over the labels that occur in the gold.
    pub fn macro_f1(&self) -> Option<f64> {
        mean((0..self.labels.len()).filter_map(|label| self.f1(label)).map(Some))
    }

    pub(super) fn micro_f1(&self) -> Option<f64> {
        let sums = [0, 1, 2].map(|at| self.labels.iter().map(|counts| counts[at]).sum());
        (sums[0] > 0.0).then(|| f1(sums))
    }

    /// Matthews's correlation coefficient, which is 0 if either side never varies.
    pub(super) fn mcc(&self, kind: Kind) -> Option<f64> {
        self.chance_corrected(kind, |Chance { excess, gold, predicted, .. }| {
            let spread = (1.0 - gold) * (1.0 - predicted);
            Some(if spread > 0.0 { excess / spread.sqrt() } else { 0.0 })
        })
    }

    /// Cohen's kappa.
    pub(super) fn kappa(&self, kind: Kind) -> Option<f64> {
        self.chance_corrected(kind, |Chance { excess, between, .. }| {
            (between < 1.0).then(|| excess / (1.0 - between))
        })
    }

    /// A coefficient of the confusion matrix. Where an item takes several labels, each label that
    /// varies in the gold has a matrix of yes and no, and the coefficient is their mean.
    fn chance_corrected(&self, kind: Kind, coefficient: fn(Chance) -> Option<f64>) -> Option<f64> {
        let items = Some(self.items).filter(|items| *items > 0.0)?;
        if kind == Kind::One {
            return coefficient(Chance::new(&self.labels, items));
        }
        let varying = self.labels.iter().filter(|[gold, ..]| *gold > 0.0 && *gold < items);
        mean(varying.map(|&[gold, predicted, both]| {
            let no = [items - gold, items - predicted, items - gold - predicted + both];
            coefficient(Chance::new(&[[gold, predicted, both], no], items))
        }))
    }
}

fn f1([gold, predicted, both]: [f64; 3]) -> f64 {
    2.0 * both / (gold + predicted)
}

/// Chance agreement: the probabilities that two labels drawn at random are the same.
struct Chance {
    /// With both drawn from the gold.
    gold: f64,
    /// With both drawn from the predictions.
    predicted: f64,
    /// With one drawn from each.
    between: f64,
    /// The accuracy minus `between`.
    excess: f64,
}

impl Chance {
    fn new(labels: &[[f64; 3]], items: f64) -> Self {
        let of =
            |a: usize, b: usize| labels.iter().map(|n| n[a] * n[b]).sum::<f64>() / items.powi(2);
        let accuracy = labels.iter().map(|[.., both]| both).sum::<f64>() / items;
        Self { gold: of(0, 0), predicted: of(1, 1), between: of(0, 1), excess: accuracy - of(0, 1) }
    }
}
