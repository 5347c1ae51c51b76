//! The scores of predictions against gold. `docs/scoring.md` defines them.

pub(crate) mod bootstrap;
mod distance;
mod icm;
mod people;
mod scorer;
mod scores;
mod sums;
mod tally;
mod tree;

use indexmap::IndexMap;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

pub use people::AltTest;
pub(crate) use scorer::{Gold, Scorer};
pub use scores::Scores;
use sums::Sums;
pub(crate) use tally::Tally;

use crate::task::{Labelling, Slice, Task, Verdict};

/// Scores by subtask, and then by `all`, each language and each group `COLUMN=VALUE`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Metrics(pub IndexMap<String, IndexMap<String, Scores>>);

impl Metrics {
    /// The scores of a subtask in `all`, a language or a group.
    pub fn get(&self, subtask: &str, group: &str) -> Option<&Scores> {
        self.0.get(subtask)?.get(group)
    }

    /// Whether there was nothing to score.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A label's share of an item's votes, or else 1 or 0 by its hard gold.
pub(crate) fn share(gold: &Verdict, label: usize) -> Option<f64> {
    let hard = gold.hard.as_ref().map(|hard| f64::from(hard.contains(&label)));
    gold.soft.as_ref().map(|soft| soft[label]).or(hard)
}

/// Scores every subtask that has gold and predictions. Each slice is scored with the statistics of
/// its own gold.
pub(crate) fn score(
    task: &Task,
    slices: &[Slice],
    gold: &Labelling,
    predicted: &Labelling,
) -> Metrics {
    let of_slice = |slice: &Slice| -> Vec<Scores> {
        let (gold, predicted) = (slice.gold(task, gold), slice.pick(predicted));
        let subtasks = task.subtasks.par_iter().zip(&gold).zip(&predicted);
        let scores = subtasks.map(|((subtask, gold), predicted)| {
            let (gold, predicted): (_, Vec<&Verdict>) =
                gold.iter().zip(predicted).map(|(gold, own)| (&**gold, &**own)).unzip();
            Scores::new(&Scorer::new(subtask, gold), &predicted)
        });
        scores.collect()
    };
    let mut by_subtask = vec![IndexMap::new(); task.subtasks.len()];
    for (slice, scores) in slices.iter().zip(slices.par_iter().map(of_slice).collect::<Vec<_>>()) {
        for (all, scores) in by_subtask.iter_mut().zip(scores).filter(|(_, own)| own.is_filled()) {
            all.insert(slice.name.clone(), scores);
        }
    }
    let named = task.subtasks.iter().map(|subtask| subtask.name.clone()).zip(by_subtask);
    Metrics(named.filter(|(_, scores)| !scores.is_empty()).collect())
}
