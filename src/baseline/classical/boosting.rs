//! Gradient-boosted trees with XGBoost's second-order objective.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::tfidf::Row;
use super::tree::{Columns, Slopes, Tree};
use super::{Classifier, Learner, Problem, positive, probabilities};
use crate::baseline::check_rate;

/// The settings, with XGBoost's meanings and defaults.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Boosting {
    rounds: usize,
    pub(super) learning_rate: f64,
    pub(super) max_depth: usize,
    /// The least sum of Hessians that a leaf may have.
    pub(super) min_child_weight: f64,
    /// The L2 penalty on leaf values.
    pub(super) lambda: f64,
}

impl Default for Boosting {
    fn default() -> Self {
        Self { rounds: 100, learning_rate: 0.3, max_depth: 6, min_child_weight: 1.0, lambda: 1.0 }
    }
}

#[derive(Deserialize, Serialize)]
pub struct Forest {
    /// For each output, its base logit and its trees.
    outputs: Vec<(f64, Vec<Tree>)>,
    options: usize,
}

impl Classifier for Forest {
    fn predict(&self, row: &Row) -> Vec<f64> {
        let score = |(base, trees): &(f64, Vec<Tree>)| {
            base + trees.iter().map(|tree| tree.value(row)).sum::<f64>()
        };
        probabilities(self.outputs.iter().map(score), self.options)
    }
}

impl Learner for Boosting {
    const NAME: &str = "boosted-trees";
    type Model = Forest;

    fn check(&self) -> Result<()> {
        ensure!(self.min_child_weight >= 0.0, "`min_child_weight` must be 0 or above");
        positive("rounds", self.rounds as f64)?;
        check_rate(self.learning_rate)?;
        positive("max_depth", self.max_depth as f64)?;
        positive("lambda", self.lambda)
    }

    fn fit(&self, problem: &Problem<'_>, _seed: u64) -> Forest {
        let columns = Columns::new(problem);
        // The floor keeps the logits finite for an option that nobody chose.
        let prior = |option: usize| problem.mass(option).max(1e-6).ln();
        let bases = (0..problem.outputs()).map(|option| prior(option) - prior(problem.options - 1));
        let mut scores = vec![bases.clone().collect::<Vec<f64>>(); problem.rows.len()];
        let mut outputs: Vec<_> = bases.map(|base| (base, Vec::new())).collect();
        // XGBoost doubles the Hessian of a softmax, since all its logits are updated at once.
        let caution = if outputs.len() == 1 { 1.0 } else { 2.0 };
        for _ in 0..self.rounds {
            let answer = |row: &Vec<f64>| probabilities(row.iter().copied(), problem.options);
            let answers: Vec<Vec<f64>> = scores.iter().map(answer).collect();
            for (option, (_, trees)) in outputs.iter_mut().enumerate() {
                let slopes =
                    problem.rows.iter().zip(&answers).map(|((_, target), answer)| Slopes {
                        first: target.slope(option, answer[option]),
                        second: caution * target.weight * answer[option] * (1.0 - answer[option]),
                    });
                let (tree, values) = Tree::grow(self, &columns, &slopes.collect::<Vec<_>>());
                scores.iter_mut().zip(values).for_each(|(row, value)| row[option] += value);
                trees.push(tree);
            }
        }
        Forest { outputs, options: problem.options }
    }
}
