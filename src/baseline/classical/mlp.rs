//! A multilayer perceptron with one hidden layer of ReLUs.
//!
//! Adam updates only the input weights of the terms in a batch, so the cost of a step grows with
//! the batch's words and not with the vocabulary.

use anyhow::{Result, ensure};
use rand::RngExt;
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use super::tfidf::Row;
use super::{Classifier, Learner, Problem, positive, probabilities};
use crate::baseline::examples::hold_out;
use crate::baseline::vector::{AdamStep, add_scaled, dot};
use crate::baseline::{Random, check_rate, random};
use crate::task::Target;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mlp {
    hidden: usize,
    /// The L2 penalty.
    alpha: f64,
    learning_rate: f64,
    batch: usize,
    epochs: usize,
    /// The share of rows held out for early stopping. With 0, every epoch runs.
    held_out: f64,
    /// How many epochs may pass without a better held-out loss.
    patience: usize,
}

impl Default for Mlp {
    fn default() -> Self {
        Self {
            hidden: 100,
            alpha: 1e-4,
            learning_rate: 1e-3,
            batch: 200,
            epochs: 200,
            held_out: 0.1,
            patience: 2,
        }
    }
}

/// `weights` is a flat array of lines of `hidden` entries: a line for each input column, one of
/// hidden biases, one for each output, and then lines that hold the output biases.
#[derive(Clone, Deserialize, Serialize)]
pub struct Network {
    weights: Vec<f32>,
    hidden: usize,
    columns: usize,
    outputs: usize,
    options: usize,
}

impl Network {
    /// Glorot's uniform initialisation, with biases at zero.
    fn new(problem: &Problem<'_>, hidden: usize, random: &mut Random) -> Self {
        let (columns, outputs) = (problem.columns, problem.outputs());
        let mut weights = Vec::new();
        for (lines, bias_lines) in [(columns, 1), (outputs, outputs.div_ceil(hidden))] {
            let bound = (6.0 / (lines + hidden) as f32).sqrt();
            weights.extend((0..lines * hidden).map(|_| random.random_range(-bound..bound)));
            weights.resize(weights.len() + bias_lines * hidden, 0.0);
        }
        Self { weights, hidden, columns, outputs, options: problem.options }
    }

    fn line(&self, line: usize) -> std::ops::Range<usize> {
        line * self.hidden..(line + 1) * self.hidden
    }

    fn output_line(&self, output: usize) -> std::ops::Range<usize> {
        self.line(self.columns + 1 + output)
    }

    fn output_bias(&self, output: usize) -> usize {
        self.output_line(self.outputs).start + output
    }

    /// The hidden activations and the options' probabilities.
    fn forward(&self, row: &Row) -> (Vec<f32>, Vec<f64>) {
        let mut units = self.weights[self.line(self.columns)].to_vec();
        for &(column, value) in row {
            add_scaled(&mut units, value, &self.weights[self.line(column as usize)]);
        }
        units.iter_mut().for_each(|unit| *unit = unit.max(0.0));
        let scores = (0..self.outputs).map(|output| {
            let bias = self.weights[self.output_bias(output)];
            f64::from(bias + dot(&units, &self.weights[self.output_line(output)]))
        });
        let answer = probabilities(scores, self.options);
        (units, answer)
    }

    /// Adds one row's gradient to `gradient`, which is laid out like the weights.
    fn backward(&self, row: &Row, target: &Target, gradient: &mut [f32]) {
        let (units, answer) = self.forward(row);
        let mut back = vec![0.0; self.hidden];
        for (output, probability) in answer.into_iter().enumerate().take(self.outputs) {
            let slope = target.slope(output, probability) as f32;
            gradient[self.output_bias(output)] += slope;
            add_scaled(&mut gradient[self.output_line(output)], slope, &units);
            add_scaled(&mut back, slope, &self.weights[self.output_line(output)]);
        }
        back.iter_mut().zip(&units).for_each(|(back, unit)| *back *= f32::from(*unit > 0.0));
        for &(column, value) in row.iter().chain(&[(self.columns as u32, 1.0)]) {
            add_scaled(&mut gradient[self.line(column as usize)], value, &back);
        }
    }
}

impl Classifier for Network {
    fn predict(&self, row: &Row) -> Vec<f64> {
        self.forward(row).1
    }
}

impl Learner for Mlp {
    const NAME: &str = "mlp";
    type Model = Network;

    fn check(&self) -> Result<()> {
        ensure!((1..=4096).contains(&self.hidden), "`hidden` must be from 1 to 4096");
        ensure!((0.0..1.0).contains(&self.held_out), "`held_out` must be from 0 to below 1");
        ensure!(self.alpha >= 0.0 && self.alpha.is_finite(), "`alpha` must be 0 or above");
        check_rate(self.learning_rate)?;
        positive("batch", self.batch as f64)?;
        positive("epochs", self.epochs as f64)
    }

    fn fit(&self, problem: &Problem<'_>, seed: u64) -> Network {
        let mut random = random(seed, "mlp");
        let mut network = Network::new(problem, self.hidden, &mut random);
        let (mut kept, held) = hold_out(&problem.examples, problem.question, self.held_out, seed);
        let [mut gradient, mut means, mut squares] =
            [(); 3].map(|()| vec![0.0; network.weights.len()]);
        let mut best: Option<(f64, usize, Network)> = None;
        let (rate, alpha, mut steps) = (self.learning_rate as f32, self.alpha as f32, 0);
        for epoch in 0..self.epochs {
            kept.shuffle(&mut random);
            for batch in kept.chunks(self.batch) {
                let mut lines: Vec<_> = (problem.columns..means.len() / self.hidden).collect();
                for (row, target) in batch.iter().map(|&at| problem.rows[at]) {
                    network.backward(row, target, &mut gradient);
                    lines.extend(row.iter().map(|(column, _)| *column as usize));
                }
                lines.sort_unstable();
                lines.dedup();
                steps += 1;
                let (adam, scale) = (AdamStep::new(rate, steps), batch.len() as f32);
                for line in lines {
                    let line = network.line(line);
                    let moments = means[line.clone()].iter_mut().zip(&mut squares[line.clone()]);
                    let pairs = network.weights[line.clone()].iter_mut().zip(&mut gradient[line]);
                    for ((weight, slope), (mean, square)) in pairs.zip(moments) {
                        let slope = (std::mem::take(slope) + alpha * *weight) / scale;
                        *weight -= adam.apply(slope, mean, square);
                    }
                }
            }
            if held.is_empty() {
                continue;
            }
            let rows = held.iter().map(|&at| problem.rows[at]);
            let loss: f64 = rows.map(|(row, target)| target.loss(&network.predict(row))).sum();
            match &best {
                Some((least, at, _)) if *least <= loss && epoch - at >= self.patience => break,
                Some((least, ..)) if *least <= loss => {}
                _ => best = Some((loss, epoch, network.clone())),
            }
        }
        best.map_or(network, |(.., network)| network)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::baseline::fixtures;

    #[test]
    fn every_weight_has_the_gradient_that_finite_differences_give() {
        let rows = [vec![(0, 0.6), (1, 0.3), (2, 0.8)]];
        let examples = fixtures::examples([Target { weight: 0.5, shares: vec![0.2, 0.7, 0.1] }]);
        let problem = Problem::new(&rows, &[&examples[0]], 0, 3).unwrap();
        let (row, target) = problem.rows[0];
        let network = Network::new(&problem, 8, &mut random(1, "test"));
        let mut gradient = vec![0.0; network.weights.len()];
        network.backward(row, target, &mut gradient);
        assert!(gradient[..8].iter().any(|slope| slope.abs() > 1e-2));
        for (at, slope) in gradient.into_iter().enumerate() {
            let loss = |shift: f32| {
                let mut moved = network.clone();
                moved.weights[at] += shift;
                target.loss(&moved.predict(row)) as f32
            };
            assert!((slope - (loss(1e-3) - loss(-1e-3)) / 2e-3).abs() < 1e-3, "weight {at}");
        }
    }
}
