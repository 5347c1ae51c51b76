//! The adjustment of one question's answer.

use serde::{Deserialize, Serialize};

/// The least that a log-probability counts for in an adjustment, so that a fit can overrule a
/// system that is certain and wrong.
pub(super) const FLOOR: f64 = -50.0;

/// Scales and shifts a question's log-probabilities, and tilts the hard choice.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Rule {
    /// Multiplies the log-probabilities.
    pub scale: f64,
    /// Added to each option's after that.
    pub bias: Vec<f64>,
    /// Added once more for the hard choice alone. With two options it is a threshold.
    pub preference: Vec<f64>,
}

impl Rule {
    /// The rule that changes nothing.
    pub(crate) fn neutral(options: usize) -> Self {
        Self { scale: 1.0, bias: vec![0.0; options], preference: vec![0.0; options] }
    }

    /// The adjusted log-probabilities.
    pub(crate) fn adjust(&self, belief: &[f64]) -> Vec<f64> {
        let adjusted = |(log, bias): (&f64, &f64)| self.scale * log.max(FLOOR) + bias;
        log_softmax(&belief.iter().zip(&self.bias).map(adjusted).collect::<Vec<_>>())
    }

    /// What the hard choice maximises, given the adjusted log-probabilities.
    pub(crate) fn merits(&self, adjusted: &[f64]) -> Vec<f64> {
        adjusted.iter().zip(&self.preference).map(|(log, preference)| log + preference).collect()
    }
}

pub(super) fn log_sum(logs: impl Iterator<Item = f64> + Clone) -> f64 {
    let top = logs.clone().fold(f64::NEG_INFINITY, f64::max);
    top + logs.map(|log| (log - top).exp()).sum::<f64>().ln()
}

pub(super) fn log_softmax(logs: &[f64]) -> Vec<f64> {
    let total = log_sum(logs.iter().copied());
    logs.iter().map(|log| log - total).collect()
}

/// The index of the largest merit. A tie goes to the last, where tasks list their "no".
pub(crate) fn best(merits: &[f64]) -> usize {
    (0..merits.len()).max_by(|&a, &b| merits[a].total_cmp(&merits[b])).unwrap_or(0)
}
