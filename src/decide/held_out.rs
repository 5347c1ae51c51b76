//! What a trained system fits to its evidence about training items that it has not learnt from.

use super::fitted::{calibration, preferences};
use super::{Fusion, Labelled, Member, Rule, fuse_all};
use crate::data::Item;
use crate::evidence::Evidence;
use crate::task::Task;

/// With fewer held-out items than this, a fitted threshold is mostly noise.
pub const MIN_HELD_OUT: usize = 100;

/// By question, the scale and biases that minimise the cross-entropy.
pub fn calibrate(task: &Task, items: &[&Item], evidence: &Evidence) -> Vec<Rule> {
    fit(task, items, evidence, calibration)
}

/// By question, the thresholds that maximise ICM, if there are enough items.
pub fn fit_thresholds(task: &Task, items: &[&Item], evidence: &Evidence) -> Option<Vec<Vec<f64>>> {
    (items.len() >= MIN_HELD_OUT).then(|| fit(task, items, evidence, preferences))
}

fn fit<T>(
    task: &Task,
    items: &[&Item],
    evidence: &Evidence,
    method: fn(&Task, &[Labelled<'_>]) -> T,
) -> T {
    let beliefs = fuse_all(task, evidence, Fusion::default());
    let labelled = items.iter().zip(&beliefs).map(|(item, beliefs)| Labelled {
        member: Member { lang: item.lang.as_deref(), in_corpus: false },
        beliefs,
        gold: &item.gold,
    });
    method(task, &labelled.collect::<Vec<_>>())
}
