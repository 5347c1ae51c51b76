//! A ranking's intervals on an axis.

use serde::Serialize;

use crate::rank::Ranking;
use crate::report::board;

/// The most steps between an axis's first and last tick, before those are rounded outwards.
const STEPS: f64 = 6.0;

/// A plot whose positions are fractions of the axis's length.
#[derive(Serialize)]
pub struct Plot {
    metric: String,
    ticks: Vec<(f64, String)>,
    /// For each run: its name, whether it is not significantly behind the best, the positions of
    /// its lower bound, score and upper bound, and those figures as text.
    rows: Vec<(String, bool, [f64; 3], String)>,
    /// The characters in the longest name.
    widest: usize,
}

impl Plot {
    pub fn new(ranking: &Ranking<'_>) -> Self {
        let figures = || ranking.rows.iter().map(|row| &row.metrics[&ranking.metric]);
        let low = figures().map(|own| own.low.min(own.value)).fold(f64::INFINITY, f64::min);
        let high = figures().map(|own| own.high.max(own.value)).fold(low + 0.01, f64::max);
        let power = ((high - low) / STEPS).log10().floor();
        let steps = [1.0, 2.0, 5.0].map(|factor| factor * 10_f64.powf(power));
        let step =
            steps.into_iter().find(|step| step * STEPS >= high - low).unwrap_or(10.0 * steps[0]);
        let (first, last) = ((low / step).floor() as i64, (high / step).ceil() as i64);
        let place = |value: f64| (value / step - first as f64) / (last - first) as f64;
        let digits = (-step.log10() - 1e-9).ceil().max(0.0) as usize;
        let ticks = (first..=last).map(|at| at as f64 * step);
        let ticks = ticks.map(|at| (place(at), format!("{at:.digits$}").replace('-', "\u{2212}")));
        let rows = ranking.rows.iter().zip(figures()).map(|(row, own)| {
            let places = [own.low, own.value, own.high].map(place);
            (board::label(row.run), row.top, places, board::interval(own))
        });
        let rows: Vec<_> = rows.collect();
        let widest = rows.iter().map(|row| row.0.chars().count()).max().unwrap_or(0);
        Self { metric: ranking.metric.title(), ticks: ticks.collect(), rows, widest }
    }
}
