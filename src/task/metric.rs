//! The metrics by name. `metrics` computes them.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use super::{Kind, Subtask};

/// Something by which systems can be ranked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Metric {
    #[default]
    Icm,
    IcmNorm,
    MacroF1,
    IcmSoft,
    IcmSoftNorm,
    IcmHardSoft,
    CrossEntropy,
    Accuracy,
    MicroF1,
    Auc,
    Mcc,
    Kappa,
    Mae,
    Manhattan,
    Wasserstein,
    CrossEntropyNats,
    AnnotatorError,
    AnnotatorDistance,
    Agreement,
    /// `Agreement` with an annotator in the place of the system.
    HumanAgreement,
    /// This variant and the next two hold the name of the label that they score.
    Precision(String),
    Recall(String),
    F1(String),
}

/// The part of a prediction that a metric compares with the gold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Judged {
    Hard,
    Soft,
    /// The label predicted for each annotator.
    Each,
}

/// The overall metrics, each with its key and its title in tables.
static NAMES: [(Metric, &str, &str); 19] = [
    (Metric::Icm, "icm", "ICM"),
    (Metric::IcmNorm, "icm_norm", "ICM norm"),
    (Metric::MacroF1, "macro_f1", "Macro-F1"),
    (Metric::IcmSoft, "icm_soft", "ICM-Soft"),
    (Metric::IcmSoftNorm, "icm_soft_norm", "ICM-Soft norm"),
    (Metric::IcmHardSoft, "icm_hard_soft", "Hard-soft"),
    (Metric::CrossEntropy, "cross_entropy", "CE"),
    (Metric::Accuracy, "accuracy", "Accuracy"),
    (Metric::MicroF1, "micro_f1", "Micro-F1"),
    (Metric::Auc, "auc", "AUC"),
    (Metric::Mcc, "mcc", "MCC"),
    (Metric::Kappa, "kappa", "Kappa"),
    (Metric::Mae, "mae", "MAE"),
    (Metric::Manhattan, "manhattan", "Manhattan"),
    (Metric::Wasserstein, "wasserstein", "Wasserstein"),
    (Metric::CrossEntropyNats, "cross_entropy_nats", "CE (nats)"),
    (Metric::AnnotatorError, "annotator_error", "Annotator error"),
    (Metric::AnnotatorDistance, "annotator_distance", "Annotator distance"),
    (Metric::Agreement, "agreement", "Agreement"),
];

/// What tables show of a rating scale, unless the task file says otherwise.
const FOR_SCALES: [Metric; 3] = [Metric::Wasserstein, Metric::Mae, Metric::AnnotatorDistance];

impl Metric {
    /// The overall metrics: all but a single label's precision, recall and F1.
    pub fn overall() -> impl Iterator<Item = Self> {
        NAMES.iter().map(|(metric, ..)| metric.clone())
    }

    /// The label that the metric scores, if it scores only one.
    pub fn label(&self) -> Option<&str> {
        match self {
            Self::Precision(label) | Self::Recall(label) | Self::F1(label) => Some(label),
            _ => None,
        }
    }

    /// The metric's key and title, without the name of any label.
    fn names(&self) -> (&'static str, &'static str) {
        match self {
            Self::Precision(_) => ("precision", "Precision"),
            Self::Recall(_) => ("recall", "Recall"),
            Self::F1(_) => ("f1", "F1"),
            _ => (NAMES.iter().find(|(metric, ..)| metric == self))
                .map_or(("human_agreement", "Human agreement"), |&(_, key, title)| (key, title)),
        }
    }

    pub fn title(&self) -> String {
        let title = self.names().1;
        self.label().map_or(title.to_owned(), |label| format!("{title} of {label}"))
    }

    /// 1 if higher is better, and -1 if lower is.
    pub fn sign(&self) -> f64 {
        match self {
            Self::CrossEntropy | Self::CrossEntropyNats | Self::Manhattan | Self::Wasserstein => {
                -1.0
            }
            Self::Mae | Self::AnnotatorError | Self::AnnotatorDistance => -1.0,
            _ => 1.0,
        }
    }

    pub fn judges(&self) -> Judged {
        match self {
            Self::IcmSoft | Self::IcmSoftNorm | Self::Auc | Self::Manhattan => Judged::Soft,
            Self::CrossEntropy | Self::CrossEntropyNats | Self::Wasserstein => Judged::Soft,
            Self::AnnotatorError | Self::AnnotatorDistance => Judged::Each,
            _ => Judged::Hard,
        }
    }

    /// Whether the metric is defined for the subtask.
    pub fn applies(&self, subtask: &Subtask) -> bool {
        match self {
            Self::CrossEntropy | Self::CrossEntropyNats => subtask.kind == Kind::One,
            Self::Mae | Self::Wasserstein | Self::AnnotatorDistance => subtask.ordered,
            _ => self.label().is_none_or(|name| subtask.labels.iter().any(|l| l.name == name)),
        }
    }

    /// Fails unless the metric applies to one of these subtasks. The error says what it needs.
    pub fn check(&self, subtasks: &[Subtask]) -> Result<(), String> {
        let needs = match (self, self.label()) {
            _ if subtasks.iter().any(|subtask| self.applies(subtask)) => return Ok(()),
            (_, Some(label)) => format!("a label `{label}`, spelt as in the task file"),
            (Self::CrossEntropy | Self::CrossEntropyNats, _) => "a subtask of kind \"one\"".into(),
            _ => "a rating scale: a subtask with `ordered = true`".into(),
        };
        Err(format!("the metric `{self}` needs {needs}"))
    }
}

impl Subtask {
    /// Every metric that is defined for the subtask.
    pub(crate) fn all_metrics(&self) -> Vec<Metric> {
        let of_label = |name: &String| {
            [Metric::Precision, Metric::Recall, Metric::F1].map(|metric| metric(name.clone()))
        };
        let labelled = self.labels.iter().flat_map(|label| of_label(&label.name));
        Metric::overall().chain(labelled).filter(|metric| metric.applies(self)).collect()
    }

    /// The metrics that a table shows: those that the task file chose, or else the defaults for a
    /// rating scale, or else the table's `usual` ones. The first of them ranks the systems.
    pub(crate) fn shown(&self, usual: &[Metric]) -> Vec<Metric> {
        let all = match &self.metrics[..] {
            [] if self.ordered => &FOR_SCALES[..],
            [] => usual,
            chosen => chosen,
        };
        all.iter().filter(|metric| metric.applies(self)).cloned().collect()
    }

    /// The metric that ranks systems, unless the user names another.
    pub(crate) fn main_metric(&self) -> Metric {
        self.shown(&[]).into_iter().next().unwrap_or_default()
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.names().0)?;
        self.label().map_or(Ok(()), |label| write!(formatter, ".{label}"))
    }
}

impl Serialize for Metric {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl FromStr for Metric {
    type Err = String;

    fn from_str(key: &str) -> Result<Self, String> {
        match key.split_once('.') {
            Some(("precision", label)) => Ok(Self::Precision(label.to_owned())),
            Some(("recall", label)) => Ok(Self::Recall(label.to_owned())),
            Some(("f1", label)) => Ok(Self::F1(label.to_owned())),
            _ => Self::overall().find(|metric| metric.names().0 == key).ok_or_else(|| {
                let keys = NAMES.each_ref().map(|(_, key, _)| *key).join(", ");
                format!("`{key}` is none of: {keys}, precision.LABEL, recall.LABEL, f1.LABEL")
            }),
        }
    }
}
