//! A system's raw numbers, from which predictions can be decided again without the model.

use serde::{Deserialize, Serialize};

/// The log-probability of an option that is ruled out. Its exponential is exactly 0, and unlike
/// negative infinity it fits in JSON.
pub const IMPOSSIBLE: f64 = -1e4;

/// Evidence about each item of a dataset, in its order.
pub type Evidence = Vec<ItemEvidence>;

/// Each way in which one item was asked about.
pub type ItemEvidence = Vec<Reading>;

/// Which text a system was shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum View {
    /// The text as written.
    #[default]
    Original,
    /// Its translation.
    Translation,
    /// The two together.
    Both,
}

impl View {
    /// Its name in prompts and outputs.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Original => "original",
            Self::Translation => "translation",
            Self::Both => "both",
        }
    }
}

/// The answers to the task's questions, asked in one way.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Reading {
    /// The text shown.
    pub view: View,
    /// The index of the annotator that the system spoke as.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub persona: Option<usize>,
    /// How far the options were rotated.
    #[serde(default)]
    pub rotation: usize,
    /// By question, each option's natural log-probability given the question's parent label.
    /// They need not sum to 1. A question that was not asked has no options.
    pub answers: Vec<Vec<f64>>,
}

impl Reading {
    /// A reading of the original text from probabilities, by question and option.
    pub fn from_probabilities(answers: impl IntoIterator<Item = Vec<f64>>) -> Self {
        let logs = |options: Vec<f64>| options.iter().map(|p| p.ln().max(IMPOSSIBLE)).collect();
        Self { answers: answers.into_iter().map(logs).collect(), ..Self::default() }
    }

    /// The share of the probability that fell on a question's options, if it was asked.
    pub(crate) fn label_mass(&self, question: usize) -> Option<f64> {
        let probabilities = self.answers[question].iter().map(|log| log.exp());
        probabilities.reduce(|sum, own| sum + own).map(|mass| mass.min(1.0))
    }
}

/// The mean share of the probability that fell on the options of these questions.
pub fn label_mass(evidence: &Evidence, questions: std::ops::Range<usize>) -> Option<f64> {
    let of = |reading| questions.clone().filter_map(move |at| Reading::label_mass(reading, at));
    let masses = evidence.iter().flatten().flat_map(of);
    let (sum, count) = masses.fold((0.0, 0.0), |(sum, count), mass| (sum + mass, count + 1.0));
    (count > 0.0).then_some(sum / count)
}
