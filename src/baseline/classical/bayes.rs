//! Naive Bayes with additive smoothing.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::linear::{Linear, add_row};
use super::tfidf::Row;
use super::{Classifier, Learner, Problem, positive};

/// Multinomial naive Bayes, which treats TF-IDF weights as counts.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct MultinomialNb {
    /// Added to every count.
    alpha: f64,
}

impl Default for MultinomialNb {
    fn default() -> Self {
        Self { alpha: 1.0 }
    }
}

impl Learner for MultinomialNb {
    const NAME: &str = "multinomial-nb";
    type Model = Linear;

    fn check(&self) -> Result<()> {
        positive("alpha", self.alpha)
    }

    fn fit(&self, problem: &Problem<'_>, _seed: u64) -> Linear {
        from_counts(problem, Row::clone, |counts, mass| {
            let total: f64 = counts.iter().map(|count| count + self.alpha).sum();
            let weights = counts.iter().map(|count| ((count + self.alpha) / total).ln());
            weights.chain([mass.ln()]).collect()
        })
    }
}

/// Bernoulli naive Bayes, which looks only at which terms a text has and which it lacks.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct BernoulliNb {
    /// Added to the counts of texts with and without each term.
    alpha: f64,
}

impl Default for BernoulliNb {
    fn default() -> Self {
        Self { alpha: 1.0 }
    }
}

impl Learner for BernoulliNb {
    const NAME: &str = "bernoulli-nb";
    type Model = OnPresence;

    fn check(&self) -> Result<()> {
        positive("alpha", self.alpha)
    }

    fn fit(&self, problem: &Problem<'_>, _seed: u64) -> OnPresence {
        OnPresence(from_counts(problem, presence, |counts, mass| {
            let rates = counts.iter().map(|count| (count + self.alpha) / (mass + 2.0 * self.alpha));
            let all_absent: f64 = rates.clone().map(|rate| (1.0 - rate).ln()).sum();
            rates.map(|rate| (rate / (1.0 - rate)).ln()).chain([mass.ln() + all_absent]).collect()
        }))
    }
}

/// A linear classifier that sees 1 for every term present.
#[derive(Deserialize, Serialize)]
pub struct OnPresence(Linear);

impl Classifier for OnPresence {
    fn predict(&self, row: &Row) -> Vec<f64> {
        self.0.predict(&presence(row))
    }
}

fn presence(row: &Row) -> Row {
    row.iter().map(|&(column, _)| (column, 1.0)).collect()
}

/// Builds a linear model from counts. For each option, `weigh` gets the weighted sum of each column
/// and the total weight of the rows, and returns the option's weights and intercept.
fn from_counts(
    problem: &Problem<'_>,
    counted: fn(&Row) -> Row,
    weigh: impl Fn(&[f64], f64) -> Vec<f64>,
) -> Linear {
    let weights = (0..problem.options).map(|option| {
        let mut sums = vec![0.0; problem.columns + 1];
        for (row, target) in &problem.rows {
            add_row(&mut sums, target.weight * target.shares[option], &counted(row));
        }
        weigh(&sums[..problem.columns], sums[problem.columns])
    });
    Linear { weights: weights.collect(), options: problem.options }
}
