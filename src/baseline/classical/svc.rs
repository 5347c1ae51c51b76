//! A linear support vector classifier: squared hinge loss, one option against the rest.
//!
//! It is solved by dual coordinate descent, as in LIBLINEAR, and so penalises the intercept too.

use anyhow::Result;
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use super::linear::{Linear, add_row, score};
use super::tfidf::Row;
use super::{Learner, Problem, positive};
use crate::baseline::random;

const MAX_PASSES: usize = 1000;
/// The fit has converged when every projected gradient is below this.
const TOLERANCE: f64 = 1e-4;

/// The SVC's settings. Its probabilities are a softmax of the margins, so they rank the options
/// correctly but are not calibrated.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Svc {
    /// The inverse strength of the L2 penalty, as scikit-learn's `C`.
    c: f64,
}

impl Default for Svc {
    fn default() -> Self {
        Self { c: 1.0 }
    }
}

/// One variable of the dual problem: a row on one side of the boundary. A row with split votes has
/// a constraint on each side, weighted by that side's share.
struct Constraint<'a> {
    row: &'a Row,
    side: f64,
    softness: f64,
    curvature: f64,
    multiplier: f64,
}

impl Svc {
    fn separate(&self, problem: &Problem<'_>, option: usize, seed: u64) -> Vec<f64> {
        let mut constraints = Vec::new();
        for &(row, target) in &problem.rows {
            let length: f64 = row.iter().map(|(_, value)| f64::from(value * value)).sum();
            let sides = [(1.0, target.shares[option]), (-1.0, 1.0 - target.shares[option])];
            for (side, share) in sides.into_iter().filter(|(_, share)| *share > 0.0) {
                let softness = 0.5 / (self.c * target.weight * share);
                let curvature = length + 1.0 + softness;
                constraints.push(Constraint { row, side, softness, curvature, multiplier: 0.0 });
            }
        }
        let mut weights = vec![0.0; problem.columns + 1];
        let mut random = random(seed, "svc");
        for _ in 0..MAX_PASSES {
            constraints.shuffle(&mut random);
            let mut worst: f64 = 0.0;
            for Constraint { row, side, softness, curvature, multiplier } in &mut constraints {
                let gradient = *side * score(&weights, row) - 1.0 + *softness * *multiplier;
                let step = (-gradient / *curvature).max(-*multiplier);
                if step != 0.0 {
                    *multiplier += step;
                    add_row(&mut weights, step * *side, row);
                    worst = worst.max(gradient.abs());
                }
            }
            if worst < TOLERANCE {
                break;
            }
        }
        weights
    }
}

impl Learner for Svc {
    const NAME: &str = "linear-svc";
    type Model = Linear;

    fn check(&self) -> Result<()> {
        positive("c", self.c)
    }

    fn fit(&self, problem: &Problem<'_>, seed: u64) -> Linear {
        let weights = (0..problem.outputs()).map(|option| self.separate(problem, option, seed));
        Linear { weights: weights.collect(), options: problem.options }
    }
}
