//! The classifier that naive Bayes, the SVC and logistic regression all make.

use serde::{Deserialize, Serialize};

use super::tfidf::Row;
use super::{Classifier, probabilities};

/// A softmax over logits that are linear in the features.
#[derive(Deserialize, Serialize)]
pub struct Linear {
    /// By output: a weight for each column, then the intercept.
    pub weights: Vec<Vec<f64>>,
    pub options: usize,
}

impl Classifier for Linear {
    fn predict(&self, row: &Row) -> Vec<f64> {
        probabilities(self.weights.iter().map(|weights| score(weights, row)), self.options)
    }
}

/// The dot product of `row` and `weights`, plus the intercept, which is the last of `weights`.
pub fn score(weights: &[f64], row: &Row) -> f64 {
    let terms = row.iter().map(|&(column, value)| weights[column as usize] * f64::from(value));
    weights[weights.len() - 1] + terms.sum::<f64>()
}

/// Adds `scale` times `row` to `weights`, and `scale` to their intercept.
pub fn add_row(weights: &mut [f64], scale: f64, row: &Row) {
    row.iter().for_each(|&(column, value)| weights[column as usize] += scale * f64::from(value));
    weights[weights.len() - 1] += scale;
}
