//! Weighted ridge regression on standardised features, for many targets and penalties at once.
//!
//! Conjugate gradients need only products with the features, so the time is linear in their size.
//! All targets share each product, and the multi-shift variant (Jegerlehner, 1996) solves for every
//! penalty with the products that the weakest one needs.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::matrix::Matrix;
use crate::decide::dot;

/// A solution counts as found when its residual has shrunk to this share.
const TOLERANCE: f64 = 1e-4;
const MAX_ITERATIONS: usize = 300;

/// What to predict from each row, and how much that row counts.
pub struct Problem {
    pub weights: Vec<f64>,
    pub targets: Vec<f64>,
}

impl Problem {
    /// The weighted mean of a value for each row.
    fn mean(&self, values: &[f64]) -> f64 {
        dot(&self.weights, values) / self.weights.iter().sum::<f64>().max(f64::MIN_POSITIVE)
    }

    /// Each row's weight times its value's distance from the mean. That leaves the intercept free.
    fn weighted_deviations(&self, values: &[f64]) -> Vec<f64> {
        let mean = self.mean(values);
        self.weights.iter().zip(values).map(|(weight, value)| weight * (value - mean)).collect()
    }
}

/// A linear function of the features as they are, before standardisation.
#[derive(Deserialize, Serialize)]
pub struct Linear {
    coefficients: Vec<f32>,
    intercept: f64,
}

impl Linear {
    pub fn predict(&self, row: &[f32]) -> f64 {
        let terms = self.coefficients.iter().zip(row).map(|(&a, &b)| f64::from(a) * f64::from(b));
        self.intercept + terms.sum::<f64>()
    }
}

/// A fitted function, and its prediction for every row, including those that had no weight.
pub struct Solution {
    pub function: Linear,
    pub predictions: Vec<f64>,
}

pub struct Ridge<'a> {
    features: &'a Matrix,
    /// By feature, 1 over its standard deviation, or 0 if it is constant.
    scales: Vec<f64>,
}

impl<'a> Ridge<'a> {
    pub fn new(features: &'a Matrix) -> Self {
        // Sums of distances from the first row make a constant's variance exactly 0.
        let (first, count) = (features.rows().next().unwrap_or_default(), features.height as f64);
        let mut sums = vec![(0.0, 0.0); features.width];
        for row in features.rows() {
            for ((sum, squares), (&value, &origin)) in sums.iter_mut().zip(row.iter().zip(first)) {
                let distance = f64::from(value - origin);
                (*sum, *squares) = (*sum + distance, *squares + distance * distance);
            }
        }
        let variances =
            sums.into_iter().map(|(sum, squares)| (squares - sum * sum / count) / count);
        let scales =
            variances.map(|variance| if variance > 1e-12 { variance.powf(-0.5) } else { 0.0 });
        Self { features, scales: scales.collect() }
    }

    /// By problem and penalty, what minimises the weighted squared error plus the penalty times the
    /// squared coefficients. The `penalties` must ascend.
    pub fn fit(&self, problems: &[Problem], penalties: &[f64]) -> Vec<Vec<Solution>> {
        let deviations = problems.iter().map(|own| own.weighted_deviations(&own.targets));
        let starts = self.backward(&deviations.collect::<Vec<_>>());
        let mut searches: Vec<Search> =
            starts.into_iter().map(|own| Search::new(own, penalties)).collect();
        for _ in 0..MAX_ITERATIONS {
            let open = searches.iter_mut().zip(problems).filter(|(search, _)| !search.is_done());
            let (searches, problems): (Vec<_>, Vec<&Problem>) = open.unzip();
            if searches.is_empty() {
                break;
            }
            let directions = searches.iter().map(|search| self.scaled(&search.shifts[0].direction));
            let changes = self.features.times(&directions.collect::<Vec<_>>());
            let changes =
                problems.iter().zip(&changes).map(|(own, by)| own.weighted_deviations(by));
            let products = self.backward(&changes.collect::<Vec<_>>());
            searches.into_par_iter().zip(products).for_each(|(search, own)| search.step(own));
        }
        let shifts = searches.into_iter().flat_map(|search| search.shifts);
        let coefficients: Vec<_> = shifts.map(|shift| self.scaled(&shift.solution)).collect();
        let mut found = self.features.times(&coefficients).into_iter().zip(coefficients);
        let of_problem = |problem: &Problem| {
            let solution = |(mut predictions, coefficients): (Vec<f64>, Vec<f64>)| {
                let intercept = problem.mean(&problem.targets) - problem.mean(&predictions);
                predictions.iter_mut().for_each(|value| *value += intercept);
                let coefficients = coefficients.into_iter().map(|value| value as f32).collect();
                Solution { function: Linear { coefficients, intercept }, predictions }
            };
            found.by_ref().take(penalties.len()).map(solution).collect()
        };
        problems.iter().map(of_problem).collect()
    }

    fn scaled(&self, by_feature: &[f64]) -> Vec<f64> {
        self.scales.iter().zip(by_feature).map(|(scale, value)| scale * value).collect()
    }

    /// The standardised features' transposed product with vectors that each sum to 0.
    fn backward(&self, vectors: &[Vec<f64>]) -> Vec<Vec<f64>> {
        self.features.transposed_times(vectors).iter().map(|own| self.scaled(own)).collect()
    }
}

/// Conjugate gradients for one problem.
struct Search {
    /// That of the weakest penalty. Every other's is a multiple of it.
    residual: Vec<f64>,
    /// The residual's squared length, and the one at which the search ends.
    size: f64,
    enough: f64,
    /// The last step's length, and the share of its direction that the next one keeps.
    length: f64,
    momentum: f64,
    shifts: Vec<Shift>,
}

/// The search's state for one penalty.
struct Shift {
    penalty: f64,
    solution: Vec<f64>,
    direction: Vec<f64>,
    /// Its residual as a multiple of the search's, now and one step ago.
    multiples: [f64; 2],
}

impl Search {
    fn new(residual: Vec<f64>, penalties: &[f64]) -> Self {
        let shift = |&penalty| Shift {
            penalty,
            solution: vec![0.0; residual.len()],
            direction: residual.clone(),
            multiples: [1.0; 2],
        };
        let (size, shifts) = (dot(&residual, &residual), penalties.iter().map(shift).collect());
        Self {
            residual,
            size,
            enough: size * TOLERANCE.powi(2),
            length: 1.0,
            momentum: 0.0,
            shifts,
        }
    }

    fn is_done(&self) -> bool {
        self.size <= self.enough
    }

    /// Takes the first direction's product with the normal equations' matrix, without the penalty.
    fn step(&mut self, mut product: Vec<f64>) {
        let Shift { penalty: weakest, ref direction, .. } = self.shifts[0];
        add_scaled(&mut product, weakest, direction);
        let length = self.size / dot(direction, &product);
        add_scaled(&mut self.residual, -length, &product);
        let size = dot(&self.residual, &self.residual);
        let momentum = size / self.size;
        for shift in &mut self.shifts {
            let [now, before] = shift.multiples;
            // A stronger penalty's search ends sooner.
            if now * now * self.size <= self.enough {
                continue;
            }
            let stiffness = 1.0 + (shift.penalty - weakest) * length;
            let divisor =
                length * self.momentum * (before - now) + before * self.length * stiffness;
            let ratio = before * self.length / divisor;
            add_scaled(&mut shift.solution, length * ratio, &shift.direction);
            shift.direction.iter_mut().for_each(|value| *value *= momentum * ratio * ratio);
            add_scaled(&mut shift.direction, now * ratio, &self.residual);
            shift.multiples = [now * ratio, now];
        }
        (self.size, self.length, self.momentum) = (size, length, momentum);
    }
}

fn add_scaled(sum: &mut [f64], scale: f64, term: &[f64]) {
    sum.iter_mut().zip(term).for_each(|(sum, term)| *sum += scale * term);
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::super::matrix::Rows;
    use super::*;

    #[test]
    fn predictions_are_those_of_scikit_learn() {
        let cases = include_str!("../../../tests/fixtures/ridge.json");
        for case in serde_json::from_str::<Vec<Value>>(cases).unwrap() {
            let list = |value: &Value| Vec::<f64>::deserialize(value).unwrap();
            let mut rows = Rows::new(&std::env::temp_dir()).unwrap();
            for row in Vec::<Vec<f32>>::deserialize(&case["features"]).unwrap() {
                rows.push(&row).unwrap();
            }
            let (features, given) = (rows.finish().unwrap(), case["problems"].as_array().unwrap());
            let problem = |own: &Value| Problem {
                weights: list(&own["weights"]),
                targets: list(&own["targets"]),
            };
            let problems: Vec<Problem> = given.iter().map(problem).collect();
            let found = Ridge::new(&features).fit(&problems, &list(&case["penalties"]));
            for (solutions, given) in found.iter().zip(given) {
                for (at, Solution { function, predictions }) in solutions.iter().enumerate() {
                    let expected = list(&given["predictions"][at]);
                    assert_eq!(expected.len(), features.height);
                    for ((row, ours), theirs) in features.rows().zip(predictions).zip(expected) {
                        assert!((ours - theirs).abs() < 1e-3, "{ours} against {theirs}");
                        assert!((function.predict(row) - theirs).abs() < 1e-3);
                    }
                }
            }
        }
    }
}
