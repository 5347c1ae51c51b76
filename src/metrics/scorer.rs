//! Scores predictions against a fixed gold, with each item's term in the metrics that are means.

use std::borrow::Cow;

use super::icm::Scale;
use super::{distance, people};
use crate::task::{Kind, LabelSet, Metric, Subtask, Verdict};

/// One subtask's gold with its statistics, ready to score any number of systems.
#[derive(Clone, Debug)]
pub struct Scorer<'a> {
    pub(super) subtask: &'a Subtask,
    pub(super) gold: Vec<&'a Verdict>,
    hard: Scale,
    soft: Scale,
    /// The bounds for normalising ICM against the hard gold and against the soft gold.
    pub(super) bounds: [Bounds; 2],
    /// Whether any item has soft gold. If none does, the distance metrics use the hard gold.
    has_soft: bool,
}

/// The kind of gold that an item needs for a metric to cover it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gold {
    Hard,
    Soft,
    /// At least one vote.
    Vote,
    /// At least two votes.
    Panel,
}

impl Gold {
    /// The gold that the metric needs. `has_soft` is whether any item has soft gold.
    pub fn of(metric: &Metric, has_soft: bool) -> Self {
        match metric {
            Metric::IcmSoft | Metric::IcmSoftNorm | Metric::IcmHardSoft => Self::Soft,
            Metric::CrossEntropy | Metric::CrossEntropyNats if has_soft => Self::Soft,
            Metric::Manhattan | Metric::Wasserstein if has_soft => Self::Soft,
            Metric::AnnotatorError | Metric::AnnotatorDistance => Self::Vote,
            Metric::Agreement | Metric::HumanAgreement => Self::Panel,
            _ => Self::Hard,
        }
    }
}

impl<'a> Scorer<'a> {
    /// Takes the statistics of `gold`, which has one verdict per item.
    pub fn new(subtask: &'a Subtask, gold: Vec<&'a Verdict>) -> Self {
        let hards = gold.iter().filter_map(|gold| Some(subtask.weights(gold.hard.as_ref()?)));
        let softs = gold.iter().filter_map(|gold| gold.soft.as_deref());
        let (hard, soft) =
            (Scale::hard(subtask, hards.clone()), Scale::soft(subtask, softs.clone()));
        let minority = subtask.minority.map(|label| subtask.weights(&[label]));
        let minority = minority.as_deref();
        let has_soft = softs.clone().next().is_some();
        let bounds = [Bounds::new(&hard, hards, minority), Bounds::new(&soft, softs, minority)];
        Self { subtask, gold, hard, soft, bounds, has_soft }
    }

    /// Whether the item has the gold that the metric needs.
    pub(super) fn covers(&self, metric: &Metric, item: usize) -> bool {
        let Verdict { hard, soft, each } = self.gold[item];
        match Gold::of(metric, self.has_soft) {
            Gold::Hard => hard.is_some(),
            Gold::Soft => soft.is_some(),
            Gold::Vote => each.iter().any(Option::is_some),
            Gold::Panel => each.iter().flatten().nth(1).is_some(),
        }
    }

    /// How many items have the gold that the metric needs.
    pub fn items(&self, metric: &Metric) -> usize {
        (0..self.gold.len()).filter(|&item| self.covers(metric, item)).count()
    }

    /// The item's term in a metric that is a mean over items. It is `None` where the gold or the
    /// prediction that the metric compares is absent.
    pub fn term(&self, metric: &Metric, item: usize, predicted: &Verdict) -> Option<f64> {
        let (subtask, gold) = (self.subtask, self.gold[item]);
        let weights = |verdict: &Verdict| Some(subtask.weights(verdict.hard.as_ref()?));
        let target = || match self.has_soft {
            true => gold.soft.as_deref().map(Cow::Borrowed),
            false => weights(gold).map(Cow::Owned),
        };
        let (hard, soft, labels) =
            (predicted.hard.as_ref(), predicted.soft.as_ref(), subtask.labels.len() as f64);
        let steps = |a: &LabelSet, b: &LabelSet| Some(a.first()?.abs_diff(*b.first()?) as f64);
        let lacking = |a: &LabelSet, b: &LabelSet| a.iter().filter(|l| !b.contains(l)).count();
        let differing = |a: &LabelSet, b: &LabelSet| (lacking(a, b) + lacking(b, a)) as f64;
        let over_annotators = |loss: &dyn Fn(&LabelSet, &LabelSet) -> Option<f64>| {
            let votes = (0..).zip(&gold.each).filter_map(|(seat, own)| Some((seat, own.as_ref()?)));
            mean(votes.map(|(seat, vote)| loss(vote, predicted.of_annotator(seat)?)))
        };
        Some(match metric {
            _ if !metric.applies(subtask) => return None,
            Metric::Icm | Metric::IcmNorm => {
                self.hard.contrast(&weights(gold)?, &weights(predicted)?)
            }
            Metric::IcmSoft | Metric::IcmSoftNorm => self.soft.contrast(gold.soft.as_ref()?, soft?),
            Metric::IcmHardSoft => self.soft.contrast(gold.soft.as_ref()?, &weights(predicted)?),
            Metric::CrossEntropy => distance::bits(&target()?, soft?),
            Metric::CrossEntropyNats => distance::nats(&target()?, soft?),
            Metric::Manhattan => distance::manhattan(subtask.kind, &target()?, soft?),
            Metric::Wasserstein => distance::wasserstein(&target()?, soft?),
            Metric::Accuracy => f64::from(differing(gold.hard.as_ref()?, hard?) == 0.0),
            Metric::Mae => steps(gold.hard.as_ref()?, hard?)?,
            Metric::AnnotatorError => over_annotators(&|a, b| match subtask.kind {
                Kind::One => Some(f64::from(a != b)),
                Kind::Any => Some(differing(a, b) / labels),
            })?,
            Metric::AnnotatorDistance => over_annotators(&steps)? / labels,
            Metric::Agreement => people::agreement(subtask, &gold.each, hard?)?,
            Metric::HumanAgreement => people::human_agreement(subtask, &gold.each)?,
            _ => return None,
        })
    }

    /// The metric's value, given the mean of its terms.
    pub(super) fn finish(&self, metric: &Metric, mean: f64) -> Option<f64> {
        match metric {
            Metric::IcmNorm => self.bounds[0].norm(Some(mean)),
            Metric::IcmSoftNorm => self.bounds[1].norm(Some(mean)),
            _ => Some(mean),
        }
    }

    /// One metric, for one prediction per gold item.
    pub fn value(&self, metric: &Metric, predicted: &[&Verdict]) -> Option<f64> {
        super::Sums::new(self, predicted, std::slice::from_ref(metric)).whole()[0]
    }
}

/// The reference scores for normalising ICM: those of the gold and of the minority baseline.
#[derive(Clone, Debug)]
pub(super) struct Bounds {
    gold: Option<f64>,
    minority: Option<f64>,
}

impl Bounds {
    fn new(
        scale: &Scale,
        gold: impl Iterator<Item = impl AsRef<[f64]>> + Clone,
        minority: Option<&[f64]>,
    ) -> Self {
        Self {
            gold: mean(gold.clone().map(|gold| Some(scale.information(gold.as_ref())))),
            minority: mean(gold.map(|gold| Some(scale.contrast(gold.as_ref(), minority?)))),
        }
    }

    pub fn norm(&self, score: Option<f64>) -> Option<f64> {
        Some(self.scaled(score?, -self.gold?)?.max(0.0))
    }

    pub fn norm_2023(&self, score: Option<f64>) -> Option<f64> {
        self.scaled(score?, self.minority?)
    }

    /// Maps `floor` to 0 and the gold's score to 1. It is `None` if the two are equal, as when all
    /// gold items are alike and so carry no information.
    fn scaled(&self, score: f64, floor: f64) -> Option<f64> {
        let range = self.gold? - floor;
        (range > 1e-12).then(|| (score - floor) / range)
    }
}

/// The mean, unless there is no value or one is absent.
pub(super) fn mean(mut values: impl Iterator<Item = Option<f64>>) -> Option<f64> {
    let (sum, count) =
        values.try_fold((0.0, 0.0), |(sum, n), value| Some((sum + value?, n + 1.0)))?;
    (count > 0.0).then(|| sum / count)
}
