//! Logistic regression with an L2 penalty, fitted to hard labels or to vote shares.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::linear::{Linear, add_row, score};
use super::{Learner, Problem, lbfgs, positive, probabilities};
use crate::decide::dot;

/// The fit has converged when no entry of the gradient exceeds this times the number of rows.
const TOLERANCE: f64 = 1e-5;

/// Minimises the summed cross-entropy plus `|weights|² / 2c`. The intercept is not penalised.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Logistic {
    /// The inverse strength of the L2 penalty, as scikit-learn's `C`.
    c: f64,
}

impl Default for Logistic {
    fn default() -> Self {
        Self { c: 1.0 }
    }
}

impl Learner for Logistic {
    const NAME: &str = "logistic";
    type Model = Linear;

    fn check(&self) -> Result<()> {
        positive("c", self.c)
    }

    fn fit(&self, problem: &Problem<'_>, _seed: u64) -> Linear {
        let width = problem.columns + 1;
        let objective = |weights: &[f64]| {
            let mut gradient: Vec<f64> = weights.iter().map(|weight| weight / self.c).collect();
            gradient.chunks_mut(width).for_each(|output| output[width - 1] = 0.0);
            let mut loss = dot(weights, &gradient) / 2.0;
            for (row, target) in &problem.rows {
                let scores = weights.chunks(width).map(|output| score(output, row));
                let answer = probabilities(scores, problem.options);
                loss += target.loss(&answer);
                for (option, output) in gradient.chunks_mut(width).enumerate() {
                    add_row(output, target.slope(option, answer[option]), row);
                }
            }
            (loss, gradient)
        };
        let start = vec![0.0; problem.outputs() * width];
        let weights = lbfgs::minimise(start, TOLERANCE * problem.rows.len() as f64, objective);
        let weights = weights.chunks(width).map(<[f64]>::to_vec).collect();
        Linear { weights, options: problem.options }
    }
}
