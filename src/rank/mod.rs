//! Which run is better, and whether the difference is real.

mod board;
mod compare;
mod prevalence;
mod published;
mod sweep;

use anyhow::{Result, ensure};

pub use board::{Board, Extent, Figure, Ranking, Row, USUAL, boards};
pub use compare::{Comparison, Differences, Flip, compare};
#[cfg(test)]
pub use prevalence::Share;
pub use prevalence::{MIN_LABELLED, Prevalence, prevalence};
pub use published::Published;
pub use sweep::{Outcome, Sweep};

use crate::metrics::bootstrap::{self, Estimates, Resampling};
use crate::run::Run;
use crate::task::{Metric, Slice, Sliced};

/// How intervals and tests are made.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "cli", derive(clap::Args), command(next_help_heading = "Intervals"))]
pub struct Testing {
    /// Bootstrap resamples
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", default_value_t = Testing::default().resamples, value_parser = clap::value_parser!(u32).range(100..=100_000)))]
    pub resamples: u32,
    /// Resample whole panels of annotators, not single items
    #[cfg_attr(feature = "cli", arg(long))]
    pub panels: bool,
    /// Decides the resamples
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", default_value_t = 0))]
    pub seed: u64,
}

impl Default for Testing {
    fn default() -> Self {
        Self { resamples: 1000, seed: 0, panels: false }
    }
}

/// A run's gold and predictions in one slice. They are in the order of the items' ids, which lines
/// up runs that read the same data in other orders.
struct Side<'a> {
    run: &'a Run,
    items: Vec<usize>,
    gold: Sliced<'a>,
    predicted: Sliced<'a>,
}

impl<'a> Side<'a> {
    fn new(run: &'a Run, slice: &Slice) -> Self {
        let mut order = Vec::from_iter(0..slice.items.len());
        order.sort_by_key(|&at| &run.keys[slice.items[at]].id);
        let items = order.iter().map(|&at| slice.items[at]).collect();
        let seats =
            slice.seats.as_ref().map(|all| order.iter().map(|&at| all[at].clone()).collect());
        let sorted = Slice { name: String::new(), items, seats };
        let (gold, predicted) = (sorted.gold(&run.task, &run.gold), sorted.pick(&run.predictions));
        Self { run, items: sorted.items, gold, predicted }
    }

    fn whole(run: &'a Run) -> Self {
        Self::new(run, &Slice::all(run.keys.len()))
    }
}

/// By side, the estimates for a subtask. The sides must hold the same items.
fn estimate(
    sides: &[&Side<'_>],
    subtask: usize,
    metrics: &[Metric],
    testing: Testing,
) -> Result<Vec<Estimates>> {
    let systems = sides.iter().map(|side| {
        let pairs = side.gold[subtask].iter().zip(&side.predicted[subtask]);
        pairs.map(|(gold, predicted)| (&**gold, &**predicted)).collect()
    });
    let (Side { run, items, .. }, systems) = (sides[0], systems.collect::<Vec<_>>());
    let mut panels = indexmap::IndexSet::new();
    let clusters: Vec<usize> =
        items.iter().map(|&at| panels.insert_full(run.keys[at].panel).0).collect();
    let name = &run.record.data.name;
    ensure!(!testing.panels || panels.len() > 1, "{name} has no panels of annotators to resample");
    let clusters = testing.panels.then_some(&clusters[..]);
    let resampling = Resampling { count: testing.resamples as usize, seed: testing.seed, clusters };
    Ok(bootstrap::estimate(&run.task.subtasks[subtask], &systems, metrics, resampling))
}
