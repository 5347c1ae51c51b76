//! Every metric of one system on one set of items, as runs store them.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::scorer::Gold;
use super::{Scorer, Sums, Tally};
use crate::task::{Metric, Verdict};

/// One subtask's scores on one set of items.
///
/// A metric is `None` if it is undefined, or if any item that it covers lacks a prediction.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Scores {
    /// Hard predictions against hard gold.
    pub icm: Option<f64>,
    /// ICM scaled from minus the gold's score (0) to the gold's (1).
    pub icm_norm: Option<f64>,
    /// ICM scaled from the minority baseline's score (0) to the gold's (1).
    pub icm_norm_2023: Option<f64>,
    /// The mean of `f1`.
    pub macro_f1: Option<f64>,
    /// The mean of `f1_pyevall`.
    pub macro_f1_pyevall: Option<f64>,
    /// Soft predictions against soft gold.
    pub icm_soft: Option<f64>,
    /// ICM-Soft scaled like `icm_norm`.
    pub icm_soft_norm: Option<f64>,
    /// ICM-Soft scaled like `icm_norm_2023`.
    pub icm_soft_norm_2023: Option<f64>,
    /// Hard predictions against soft gold.
    pub icm_hard_soft: Option<f64>,
    /// The hard-soft score scaled like `icm_norm`.
    pub icm_hard_soft_norm: Option<f64>,
    /// The hard-soft score scaled like `icm_norm_2023`.
    pub icm_hard_soft_norm_2023: Option<f64>,
    /// Cross-entropy in bits, for subtasks that take one label.
    pub cross_entropy: Option<f64>,
    /// F1 of each label that occurs in the hard gold, over the items that have hard gold.
    pub f1: IndexMap<String, f64>,
    /// Like `f1`, but a prediction for an item without hard gold, such as a tie, is a false
    /// positive. PyEvALL counts so unless those predictions are removed from the file.
    pub f1_pyevall: IndexMap<String, f64>,
    /// Precision of each label that occurs in the hard gold.
    pub precision: IndexMap<String, f64>,
    /// Recall of each label that occurs in the hard gold.
    pub recall: IndexMap<String, f64>,
    /// The share of items whose labels are all right.
    pub accuracy: Option<f64>,
    /// F1 of the counts pooled over all labels.
    pub micro_f1: Option<f64>,
    /// The area under the ROC curve, as a mean over the labels.
    pub auc: Option<f64>,
    /// Matthews's correlation coefficient.
    pub mcc: Option<f64>,
    /// Cohen's kappa.
    pub kappa: Option<f64>,
    /// The mean absolute error, in steps of a rating scale.
    pub mae: Option<f64>,
    /// The Manhattan distance between soft labels.
    pub manhattan: Option<f64>,
    /// The Wasserstein distance between soft labels, in steps of a rating scale.
    pub wasserstein: Option<f64>,
    /// Cross-entropy as LeWiDi defines it.
    pub cross_entropy_nats: Option<f64>,
    /// The share of an item's annotators who are predicted wrongly.
    pub annotator_error: Option<f64>,
    /// The mean absolute error over an item's annotators, divided by the scale's number of points.
    pub annotator_distance: Option<f64>,
    /// How well the hard label agrees with the other annotators, with each left out in turn.
    pub agreement: Option<f64>,
    /// How well the annotator who is left out agrees with the others.
    pub human_agreement: Option<f64>,
    /// Items with hard gold.
    pub hard_items: usize,
    /// Items with soft gold.
    pub soft_items: usize,
    /// Items with a vote.
    pub voted_items: usize,
    /// Items with two votes or more.
    pub panel_items: usize,
}

impl Scores {
    /// Takes one prediction per item of the scorer's gold.
    pub(crate) fn new(scorer: &Scorer<'_>, predicted: &[&Verdict]) -> Self {
        let (subtask, mut metrics) = (scorer.subtask, scorer.subtask.all_metrics());
        metrics.retain(|metric| ![Metric::IcmNorm, Metric::IcmSoftNorm].contains(metric));
        metrics.push(Metric::HumanAgreement);
        let values = Sums::new(scorer, predicted, &metrics).whole();
        let values: IndexMap<&Metric, Option<f64>> = metrics.iter().zip(values).collect();
        let of = |metric: Metric| values.get(&metric).copied().flatten();
        let by_label = |value: &dyn Fn(usize, String) -> Option<f64>| {
            let names = subtask.labels.iter().map(|label| &label.name).enumerate();
            names.filter_map(|(at, name)| Some((name.clone(), value(at, name.clone())?))).collect()
        };
        let (icm, icm_soft, hard_soft) =
            (of(Metric::Icm), of(Metric::IcmSoft), of(Metric::IcmHardSoft));
        let mut with_ties = Tally::new(subtask.labels.len());
        for (gold, predicted) in scorer.gold.iter().zip(predicted).filter(|_| icm.is_some()) {
            if let Some(predicted) = &predicted.hard {
                with_ties.add(gold.hard.as_deref().unwrap_or_default(), predicted);
            }
        }
        let [hard, soft] = &scorer.bounds;
        Self {
            icm,
            icm_norm: hard.norm(icm),
            icm_norm_2023: hard.norm_2023(icm),
            macro_f1: of(Metric::MacroF1),
            macro_f1_pyevall: with_ties.macro_f1(),
            icm_soft,
            icm_soft_norm: soft.norm(icm_soft),
            icm_soft_norm_2023: soft.norm_2023(icm_soft),
            icm_hard_soft: hard_soft,
            icm_hard_soft_norm: soft.norm(hard_soft),
            icm_hard_soft_norm_2023: soft.norm_2023(hard_soft),
            f1: by_label(&|_, name| of(Metric::F1(name))),
            f1_pyevall: by_label(&|at, _| with_ties.f1(at)),
            precision: by_label(&|_, name| of(Metric::Precision(name))),
            recall: by_label(&|_, name| of(Metric::Recall(name))),
            cross_entropy: of(Metric::CrossEntropy),
            accuracy: of(Metric::Accuracy),
            micro_f1: of(Metric::MicroF1),
            auc: of(Metric::Auc),
            mcc: of(Metric::Mcc),
            kappa: of(Metric::Kappa),
            mae: of(Metric::Mae),
            manhattan: of(Metric::Manhattan),
            wasserstein: of(Metric::Wasserstein),
            cross_entropy_nats: of(Metric::CrossEntropyNats),
            annotator_error: of(Metric::AnnotatorError),
            annotator_distance: of(Metric::AnnotatorDistance),
            agreement: of(Metric::Agreement),
            human_agreement: of(Metric::HumanAgreement),
            hard_items: scorer.items(&Metric::Icm),
            soft_items: scorer.items(&Metric::IcmSoft),
            voted_items: scorer.items(&Metric::AnnotatorError),
            panel_items: scorer.items(&Metric::Agreement),
        }
    }

    pub(crate) fn get(&self, metric: &Metric) -> Option<f64> {
        match metric {
            Metric::Icm => self.icm,
            Metric::IcmNorm => self.icm_norm,
            Metric::MacroF1 => self.macro_f1,
            Metric::IcmSoft => self.icm_soft,
            Metric::IcmSoftNorm => self.icm_soft_norm,
            Metric::IcmHardSoft => self.icm_hard_soft,
            Metric::CrossEntropy => self.cross_entropy,
            Metric::Accuracy => self.accuracy,
            Metric::MicroF1 => self.micro_f1,
            Metric::Auc => self.auc,
            Metric::Mcc => self.mcc,
            Metric::Kappa => self.kappa,
            Metric::Mae => self.mae,
            Metric::Manhattan => self.manhattan,
            Metric::Wasserstein => self.wasserstein,
            Metric::CrossEntropyNats => self.cross_entropy_nats,
            Metric::AnnotatorError => self.annotator_error,
            Metric::AnnotatorDistance => self.annotator_distance,
            Metric::Agreement => self.agreement,
            Metric::HumanAgreement => self.human_agreement,
            Metric::Precision(label) => self.precision.get(label).copied(),
            Metric::Recall(label) => self.recall.get(label).copied(),
            Metric::F1(label) => self.f1.get(label).copied(),
        }
    }

    /// How many items the metric covers.
    pub(crate) fn items(&self, metric: &Metric) -> usize {
        match Gold::of(metric, self.soft_items > 0) {
            Gold::Hard => self.hard_items,
            Gold::Soft => self.soft_items,
            Gold::Vote => self.voted_items,
            Gold::Panel => self.panel_items,
        }
    }

    /// Whether any prediction could be scored.
    pub(super) fn is_filled(&self) -> bool {
        let main = [self.icm, self.icm_soft, self.icm_hard_soft, self.annotator_error];
        main.iter().any(Option::is_some)
    }
}
