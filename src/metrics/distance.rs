//! How far one item's predicted weights are from the gold's.

use crate::task::Kind;

/// What PyEvALL puts in place of a zero, on both sides.
const FLOOR: f64 = 0.001;

/// Cross-entropy in bits, as PyEvALL has it.
pub(super) fn bits(gold: &[f64], predicted: &[f64]) -> f64 {
    smoothed(gold).zip(smoothed(predicted)).map(|(gold, predicted)| -gold * predicted.log2()).sum()
}

fn smoothed(weights: &[f64]) -> impl Iterator<Item = f64> {
    let floored = weights.iter().map(|&weight| if weight > 0.0 { weight } else { FLOOR });
    let total: f64 = floored.clone().sum();
    floored.map(move |weight| (weight / total).max(f64::MIN_POSITIVE))
}

/// Cross-entropy in nats, with the guards against a zero that LeWiDi's organisers use.
pub(super) fn nats(gold: &[f64], predicted: &[f64]) -> f64 {
    let log = |weight: &f64| (weight.clamp(1e-12, 1.0 - 1e-12) + 1e-9).ln();
    gold.iter().zip(predicted).map(|(gold, predicted)| -gold * log(predicted)).sum()
}

/// The Manhattan distance. Where an item takes several labels, each is a distribution over yes and
/// no, and this is the mean of their distances.
pub(super) fn manhattan(kind: Kind, gold: &[f64], predicted: &[f64]) -> f64 {
    let sum: f64 = gold.iter().zip(predicted).map(|(gold, other)| (gold - other).abs()).sum();
    if kind == Kind::One { sum } else { 2.0 * sum / gold.len() as f64 }
}

/// The Wasserstein distance, in steps of the scale.
pub(super) fn wasserstein(gold: &[f64], predicted: &[f64]) -> f64 {
    let mut surplus = 0.0;
    let moved = gold.iter().zip(predicted).map(|(gold, predicted)| {
        surplus += gold - predicted;
        f64::abs(surplus)
    });
    moved.sum()
}
