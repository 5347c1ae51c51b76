//! The paired bootstrap: every system is scored on the same resamples of the items.
//!
//! ICM's gold statistics are computed once from the whole data, so a resample only needs to give
//! each item a weight: the number of times that it was drawn.

use indexmap::IndexMap;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::{Scorer, Sums};
use crate::task::{Metric, Subtask, Verdict};

/// The number of resamples in a block, which are summed side by side in one pass over the items.
const LANES: usize = 32;

/// The significance level of every test. Intervals cover 1 - `ALPHA`.
pub const ALPHA: f64 = 0.05;

#[derive(Clone, Copy, Debug)]
pub struct Resampling<'a> {
    pub count: usize,
    pub seed: u64,
    /// Each item's cluster, numbered from 0, if whole clusters are drawn.
    pub clusters: Option<&'a [usize]>,
}

/// A metric's value on the data, and on each resample.
#[derive(Clone, Debug)]
pub struct Estimate {
    pub value: f64,
    pub draws: Vec<f64>,
    /// How many items it covers.
    pub items: usize,
}

/// One system's estimates of the metrics that are defined for it.
pub type Estimates = IndexMap<Metric, Estimate>;

impl Estimate {
    /// The percentile interval.
    pub fn interval(&self) -> (f64, f64) {
        let mut draws = self.draws.clone();
        (quantile(&mut draws, ALPHA / 2.0), quantile(&mut draws, 1.0 - ALPHA / 2.0))
    }

    /// The paired difference.
    pub fn minus(&self, other: &Self) -> Self {
        let draws = self.draws.iter().zip(&other.draws).map(|(a, b)| a - b).collect();
        Self { value: self.value - other.value, draws, items: self.items }
    }

    /// The two-sided p-value for a true value of 0: the level at which the interval would reach 0.
    pub fn p_value(&self) -> f64 {
        let beyond = |sign: f64| self.draws.iter().filter(|draw| sign * **draw <= 1e-12).count();
        (2.0 * (1 + beyond(1.0).min(beyond(-1.0))) as f64 / (1 + self.draws.len()) as f64).min(1.0)
    }

    fn spread(&self) -> f64 {
        let squares: f64 = self.draws.iter().map(|draw| (draw - self.value).powi(2)).sum();
        (squares / self.draws.len() as f64).sqrt()
    }
}

fn quantile(values: &mut [f64], share: f64) -> f64 {
    let at = ((values.len() + 1) as f64 * share).round() as usize;
    *values.select_nth_unstable_by(at.clamp(1, values.len()) - 1, f64::total_cmp).1
}

/// Which systems are significantly behind the one at `best`.
///
/// The best system is picked after seeing the scores, so the critical value comes from the
/// bootstrap distribution of the largest standardised difference over all pairs (a max-T test).
/// That keeps the family-wise error rate at `ALPHA`.
pub fn behind(systems: &[&Estimate], best: usize) -> Vec<bool> {
    let mut largest = vec![0.0_f64; systems[best].draws.len()];
    for (at, a) in systems.iter().enumerate() {
        for difference in systems[..at].iter().map(|b| a.minus(b)) {
            let spread = difference.spread().max(1e-9);
            for (largest, draw) in largest.iter_mut().zip(&difference.draws) {
                *largest = largest.max((draw - difference.value).abs() / spread);
            }
        }
    }
    let bar = quantile(&mut largest, 1.0 - ALPHA);
    let is_behind = |gap: Estimate| gap.value.abs() > (bar * gap.spread()).max(1e-12);
    systems.iter().map(|system| is_behind(systems[best].minus(system))).collect()
}

/// Each system's estimates. A system is given as a pair of gold and prediction for each item. Each
/// has its own gold because runs on the same data may list an item's annotators in different
/// orders.
pub fn estimate(
    subtask: &Subtask,
    systems: &[Vec<(&Verdict, &Verdict)>],
    metrics: &[Metric],
    resampling: Resampling<'_>,
) -> Vec<Estimates> {
    let sides = |system: &Vec<_>| {
        let (gold, predicted): (_, Vec<&Verdict>) = system.iter().copied().unzip();
        (Scorer::new(subtask, gold), predicted)
    };
    let sides: Vec<_> = systems.par_iter().map(sides).collect();
    let sums = sides.par_iter().map(|(scorer, predicted)| Sums::new(scorer, predicted, metrics));
    let sums: Vec<Sums<'_>> = sums.collect();
    let block = |block: usize| -> Vec<_> {
        let weights = draw(systems[0].len(), resampling, block);
        sums.iter().map(|system| system.weighted(&weights)).collect()
    };
    let blocks: Vec<_> = (0..resampling.count.div_ceil(LANES)).into_par_iter().map(block).collect();
    let system = |system: usize| {
        let defined = sums[system].whole().into_iter().enumerate().filter_map(|(at, value)| {
            let (value, items) = (value?, sides[system].0.items(&metrics[at]));
            // A resample of very few items may hold none with gold, and then gets the full value.
            let draws = blocks.iter().flat_map(|block| block[system][at]);
            let draws = draws.map(|draw| draw.unwrap_or(value)).take(resampling.count).collect();
            Some((metrics[at].clone(), Estimate { value, draws, items }))
        });
        defined.collect()
    };
    (0..systems.len()).into_par_iter().map(system).collect()
}

/// For each item, how often each of the block's resamples drew it.
fn draw(items: usize, resampling: Resampling<'_>, block: usize) -> Vec<[f32; LANES]> {
    let Resampling { seed, clusters, .. } = resampling;
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    random.set_stream(block as u64);
    let units = clusters.map_or(items, |clusters| clusters.iter().max().map_or(0, |last| last + 1));
    let mut counts = vec![[0.0; LANES]; units];
    (0..units * LANES).for_each(|draw| counts[random.random_range(0..units)][draw % LANES] += 1.0);
    let by_item = clusters.map(|clusters| clusters.iter().map(|&at| counts[at]).collect());
    by_item.unwrap_or(counts)
}
