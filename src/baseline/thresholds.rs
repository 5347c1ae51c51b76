//! Decision thresholds, fitted to training items that a model has not learnt from.

use anyhow::Result;

use super::Spec;
use crate::data::split::Split;
use crate::data::{Item, Job};
use crate::decide::{MIN_HELD_OUT, fit_thresholds};
use crate::evidence::{Assessment, Evidence};
use crate::progress::Silent;

/// Of this many folds, as many are held out in turn as give `ENOUGH` items.
const FOLDS: usize = 5;
const ENOUGH: usize = 1000;

/// Gives `whole` the thresholds of models that are each trained without a fold.
pub fn cross_fit(
    spec: &Spec,
    job: &Job<'_>,
    device: &candle_core::Device,
    whole: &mut Assessment,
) -> Result<()> {
    let labelled = |item: &Item| item.gold[0].hard.is_some() || item.gold[0].soft.is_some();
    let count = job.train.iter().filter(|item| labelled(item)).count();
    if count < MIN_HELD_OUT {
        return Ok(());
    }
    let strata = job.train.iter().map(|item| (item.wording(), (&item.lang, &item.gold[0].hard)));
    let folds = Split::new(strata, job.seed).folds(FOLDS);
    let turns = (ENOUGH * FOLDS).div_ceil(count).min(FOLDS);
    job.progress.begin("Fitting thresholds", turns as u64);
    let (mut held, mut evidence) = (Vec::new(), Evidence::new());
    for turn in 0..turns {
        let part = |inside: bool| -> Vec<Item> {
            let own = job.train.iter().zip(&folds).filter(|(_, fold)| (**fold == turn) == inside);
            own.map(|(item, _)| item).filter(|item| !inside || labelled(item)).cloned().collect()
        };
        let (items, train) = (part(true), part(false));
        // Copies of one text stay together, so they may leave a side empty.
        if !items.is_empty() && train.iter().any(labelled) {
            let rest = spec
                .assess(&Job { items: &items, train: &train, progress: &Silent, ..*job }, device)?;
            whole.stats.training_seconds += rest.stats.training_seconds;
            whole.stats.total_seconds += rest.stats.total_seconds;
            evidence.extend(rest.evidence);
            held.extend(items);
        }
        job.progress.advance(1);
    }
    job.progress.end();
    whole.provenance.thresholds = fit_thresholds(job.task, &Vec::from_iter(&held), &evidence);
    Ok(())
}
