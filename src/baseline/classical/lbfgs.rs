//! Limited-memory BFGS with a backtracking line search, for smooth convex objectives.

use std::collections::VecDeque;

use crate::decide::dot;

const MEMORY: usize = 6;
const MAX_ITERATIONS: usize = 500;
const MAX_HALVINGS: i32 = 40;
/// Armijo's constant: the share of the predicted decrease that a step must deliver.
const SUFFICIENT: f64 = 1e-4;

/// A past step, and how it changed the gradient.
struct Pair {
    step: Vec<f64>,
    change: Vec<f64>,
    curvature: f64,
}

/// Descends from `point` until no entry of the gradient exceeds `tolerance`.
/// `objective` returns its value and its gradient.
pub fn minimise(
    mut point: Vec<f64>,
    tolerance: f64,
    objective: impl Fn(&[f64]) -> (f64, Vec<f64>),
) -> Vec<f64> {
    let (mut value, mut gradient) = objective(&point);
    let mut history: VecDeque<Pair> = VecDeque::new();
    for _ in 0..MAX_ITERATIONS {
        if gradient.iter().all(|slope| slope.abs() <= tolerance) {
            break;
        }
        let uphill = scaled(&gradient, &history);
        let slope = dot(&uphill, &gradient);
        let accepted = (0..MAX_HALVINGS).map(|halvings| 0.5f64.powi(halvings)).find_map(|size| {
            let next = plus(point.clone(), -size, &uphill);
            let found = objective(&next);
            (found.0 <= value - SUFFICIENT * size * slope).then_some((next, found))
        });
        let Some((next, found)) = accepted else { break };
        let step = plus(next.clone(), -1.0, &point);
        let change = plus(found.1.clone(), -1.0, &gradient);
        let curvature = dot(&step, &change);
        if curvature > 0.0 {
            history.truncate(MEMORY - 1);
            history.push_front(Pair { step, change, curvature });
        }
        (point, (value, gradient)) = (next, found);
    }
    point
}

/// The two-loop recursion: the gradient times the inverse Hessian that `history`, newest first,
/// approximates.
fn scaled(gradient: &[f64], history: &VecDeque<Pair>) -> Vec<f64> {
    let mut result = gradient.to_vec();
    let mut shares = Vec::new();
    for pair in history {
        let share = dot(&pair.step, &result) / pair.curvature;
        result = plus(result, -share, &pair.change);
        shares.push(share);
    }
    let scale = match history.front() {
        Some(pair) => pair.curvature / dot(&pair.change, &pair.change),
        None => dot(gradient, gradient).sqrt().recip(),
    };
    result.iter_mut().for_each(|entry| *entry *= scale);
    for (pair, share) in history.iter().zip(shares).rev() {
        let correction = share - dot(&pair.change, &result) / pair.curvature;
        result = plus(result, correction, &pair.step);
    }
    result
}

fn plus(mut sum: Vec<f64>, scale: f64, term: &[f64]) -> Vec<f64> {
    sum.iter_mut().zip(term).for_each(|(sum, term)| *sum += scale * term);
    sum
}
