//! Fits how much to trust each of several opinions on a question, and a bias for each option.

use super::rule::{FLOOR, log_softmax};
use crate::task::Target;

/// How strongly the fit is pulled toward the opinions' plain mean: about one item's worth.
const RIDGE: f64 = 0.5;

/// One labelled item.
pub struct Example<'a> {
    /// Each opinion's log-probabilities.
    pub opinions: Vec<&'a [f64]>,
    /// What the gold says.
    pub target: Target,
}

/// A weight per opinion, then a bias per option.
#[derive(Clone, Debug)]
pub struct Pool {
    /// By opinion.
    pub weights: Vec<f64>,
    /// By option.
    pub bias: Vec<f64>,
}

impl Pool {
    /// The pooled log-probabilities.
    pub fn apply(&self, opinions: &[&[f64]]) -> Vec<f64> {
        log_softmax(&logits(&self.weights, &self.bias, opinions))
    }

    /// Minimises the cross-entropy by Newton's method, halving a step until it helps. Steps come
    /// from conjugate gradients, because the Hessian would be quadratic in the options.
    pub fn fit(examples: &[Example<'_>], opinions: usize, options: usize) -> Self {
        let start = [vec![1.0 / opinions as f64; opinions], vec![0.0; options]].concat();
        let forward = |values: &[f64], example: &Example<'_>| {
            logits(&values[..opinions], &values[opinions..], &example.opinions)
        };
        // The loss at these values, and each example's probabilities.
        let evaluate = |values: &[f64]| {
            let offset = stepped(values, -1.0, &start);
            let (mut loss, mut all) = (RIDGE / 2.0 * dot(&offset, &offset), Vec::new());
            for example in examples {
                let logs = log_softmax(&forward(values, example));
                loss -= example.target.weight * dot(&example.target.shares, &logs);
                all.push(logs.into_iter().map(f64::exp).collect::<Vec<f64>>());
            }
            (loss, all)
        };
        // Takes each example's gradient by its logits back to the values, and adds the ridge's.
        let backward = |offset: &[f64], by_logit: &dyn Fn(usize) -> Vec<f64>| {
            let mut sum: Vec<f64> = offset.iter().map(|value| RIDGE * value).collect();
            for (at, example) in examples.iter().enumerate() {
                for (option, slope) in by_logit(at).into_iter().enumerate() {
                    let logs = example.opinions.iter().map(|logs| logs[option].max(FLOOR));
                    sum.iter_mut().zip(logs).for_each(|(sum, log)| *sum += slope * log);
                    sum[opinions + option] += slope;
                }
            }
            sum
        };
        let (mut values, (mut loss, mut probabilities)) = (start.clone(), evaluate(&start));
        for _ in 0..50 {
            let gradient = backward(&stepped(&values, -1.0, &start), &|at| {
                let each = probabilities[at].iter().enumerate();
                each.map(|(option, &p)| examples[at].target.slope(option, p)).collect()
            });
            let step = solve(gradient, |direction| {
                backward(direction, &|at| {
                    let (change, own) = (forward(direction, &examples[at]), &probabilities[at]);
                    let (mean, weight) = (dot(&change, own), examples[at].target.weight);
                    change.iter().zip(own).map(|(change, p)| weight * p * (change - mean)).collect()
                })
            });
            let tries = (0..30).map(|halved| stepped(&values, -0.5_f64.powi(halved), &step));
            let mut tries = tries.map(|tried| (evaluate(&tried), tried));
            let Some((lower, better)) = tries.find(|((tried, _), _)| *tried <= loss) else { break };
            let gain = loss - lower.0;
            (values, (loss, probabilities)) = (better, lower);
            if gain < 1e-8 {
                break;
            }
        }
        Self { bias: values.split_off(opinions), weights: values }
    }
}

fn logits(weights: &[f64], bias: &[f64], opinions: &[&[f64]]) -> Vec<f64> {
    let mut logits = bias.to_vec();
    for (weight, logs) in weights.iter().zip(opinions) {
        logits.iter_mut().zip(*logs).for_each(|(logit, log)| *logit += weight * log.max(FLOOR));
    }
    logits
}

/// The terms are added in order. Any other order would move where an optimiser stops.
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn stepped(from: &[f64], length: f64, direction: &[f64]) -> Vec<f64> {
    from.iter().zip(direction).map(|(from, direction)| from + length * direction).collect()
}

/// Solves `times(x) = residual` by conjugate gradients. The matrix must be positive definite.
fn solve(mut residual: Vec<f64>, times: impl Fn(&[f64]) -> Vec<f64>) -> Vec<f64> {
    let (mut solution, mut direction) = (vec![0.0; residual.len()], residual.clone());
    let mut size = dot(&residual, &residual);
    let enough = size * 1e-8;
    for _ in 0..30 {
        if size <= enough {
            break;
        }
        let product = times(&direction);
        let length = size / dot(&direction, &product);
        solution = stepped(&solution, length, &direction);
        residual = stepped(&residual, -length, &product);
        let before = std::mem::replace(&mut size, dot(&residual, &residual));
        direction = stepped(&residual, size / before, &direction);
    }
    solution
}
