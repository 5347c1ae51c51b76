//! Picks the best of several variants on one part of the data, and scores it on the rest.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::{Figure, Side, Testing, estimate};
use crate::data::split::Split;
use crate::decide::MIN_ITEMS;
use crate::metrics::bootstrap::Estimate;
use crate::progress::Progress;
use crate::run::{Request, Run, Runner, Study};
use crate::task::{Metric, Slice, Verdict};

/// The size of a race's first sample, unless calibration needs more items.
const FIRST_ROUND: usize = 32;

/// The p-value below which a race drops a variant. It is strict because every round tests again.
const DROP: f64 = 0.02;

/// How a sweep chooses between variants.
#[derive(Clone, Debug)]
pub struct Sweep {
    /// Index of the subtask to choose by.
    pub subtask: usize,
    pub metric: Metric,
    /// The share of the items that is held out from the choice, to score the winner on.
    pub held_out: f64,
    /// Whether to race: to score on samples of doubling size and drop variants that are clearly
    /// behind.
    pub race: bool,
}

/// How one variant did.
#[derive(Clone, Debug, Serialize)]
pub struct Standing {
    pub model: String,
    pub prompt: Option<String>,
    /// How its evidence became predictions.
    pub decoding: &'static str,
    /// How many items it was scored on, none of them held out.
    pub items: usize,
    /// Its score on them.
    pub score: Figure,
    /// The name of its run on all the data, unless a race dropped it.
    pub run: Option<String>,
}

/// What a sweep found.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    /// By variant.
    pub standings: Vec<Standing>,
    /// The index of the best variant on the items that are not held out. A tie goes to the first.
    pub winner: usize,
    /// Indices of the others with the winner's score.
    pub tied: Vec<usize>,
    /// The winner's score on the held-out items.
    pub held_out: Figure,
    /// How many items were held out.
    pub held_out_items: usize,
    /// Tokens that went through the models.
    pub tokens_computed: u64,
}

impl Sweep {
    /// Tries the request's variants on the study, and saves the runs that cover all the data.
    pub fn run(
        &self,
        runner: &mut Runner<'_>,
        request: &Request,
        study: &Study,
        progress: &dyn Progress,
    ) -> Result<Outcome> {
        let (items, variants) = (&study.dataset.items, request.variants());
        let name = &study.task.subtasks[self.subtask].name;
        self.metric
            .check(&study.task.subtasks[self.subtask..=self.subtask])
            .map_err(crate::Usage)?;
        let gold = |at: usize| &items[at].gold[self.subtask];
        let has_labels = (0..items.len()).any(|at| *gold(at) != Verdict::default());
        ensure!(has_labels, "a sweep needs labels for `{name}`");
        let stratum = |at: usize| (&items[at].lang, &gold(at).hard, gold(at).soft.is_some());
        let split =
            Split::new((0..items.len()).map(|at| (items[at].wording(), stratum(at))), study.seed);
        let choosing = ((1.0 - self.held_out) * items.len() as f64).round() as usize;
        let held_out_items = split.first(choosing).iter().filter(|chosen| !**chosen).count();
        ensure!(
            0 < choosing && 0 < held_out_items,
            "{} items are too few to choose on some and hold out others",
            items.len()
        );

        let mut standings: Vec<Option<Standing>> = vec![None; variants];
        let (mut alive, mut tokens_computed): (Vec<usize>, u64) = ((0..variants).collect(), 0);
        let mut size = first_round(study);
        loop {
            let last = !self.race || alive.len() == 1 || size > choosing;
            let part = split.first(if last { choosing } else { size });
            let ids = items.iter().zip(&part).filter(|(_, kept)| **kept);
            let ids: HashSet<&str> = ids.map(|(item, _)| &item.id[..]).collect();
            let sample = (!last).then(|| study.sample(&part));
            let mut runs =
                runner.evaluate(request, sample.as_ref().unwrap_or(study), &alive, None)?;
            for run in &mut runs {
                tokens_computed += run.record.stats.tokens_computed;
                ensure!(
                    run.answered()[self.subtask] > 0,
                    "{} leaves `{name}` unanswered; lower its `ask_from`",
                    run.record.prompt.as_deref().unwrap_or_default()
                );
                last.then(|| run.save(None)).transpose()?;
            }
            let scores = self.scores(&runs, &|id| ids.contains(id))?;
            let merit = |at: usize| self.metric.sign() * scores[at].value;
            let top = (0..scores.len()).map(merit).fold(f64::NEG_INFINITY, f64::max);
            let mut best = (0..scores.len()).filter(|&at| top - merit(at) < 1e-9);
            let (best, tied) = (best.next().context("there is no variant")?, best);
            for ((&variant, run), score) in alive.iter().zip(&runs).zip(&scores) {
                standings[variant] = Some(Standing {
                    model: run.record.model.clone(),
                    prompt: run.record.prompt.clone(),
                    decoding: run.record.decoding.name(),
                    items: ids.len(),
                    score: score.into(),
                    run: last.then(|| run.name.clone()),
                });
            }
            if last {
                let held_out = self.scores(&runs[best..=best], &|id| !ids.contains(id))?;
                return Ok(Outcome {
                    standings: standings.into_iter().flatten().collect(),
                    winner: alive[best],
                    tied: tied.map(|at| alive[at]).collect(),
                    held_out: (&held_out[0]).into(),
                    held_out_items,
                    tokens_computed,
                });
            }
            let mut close = scores.iter().map(|score| scores[best].minus(score).p_value() >= DROP);
            alive.retain(|_| close.next() == Some(true));
            let race = format!("{} of {variants} variants are still in the race", alive.len());
            progress.note(&format!("After {} items, {race}.", ids.len()));
            size *= 2;
        }
    }

    fn scores(&self, runs: &[Run], keep: &dyn Fn(&str) -> bool) -> Result<Vec<Estimate>> {
        let testing = Testing { seed: runs[0].record.seed, ..Testing::default() };
        let sides = runs.iter().map(|run| {
            let items = (0..run.keys.len()).filter(|&at| keep(&run.keys[at].id)).collect();
            Side::new(run, &Slice { items, ..Slice::all(0) })
        });
        let (sides, metrics) = (sides.collect::<Vec<_>>(), std::slice::from_ref(&self.metric));
        let estimates = estimate(&Vec::from_iter(&sides), self.subtask, metrics, testing)?;
        let scores: Option<_> = estimates.into_iter().map(|all| all.into_values().next()).collect();
        let (title, advice) = (self.metric.title(), "choose another --metric or --subtask");
        scores.with_context(|| format!("these items have no gold for {title}; {advice}"))
    }
}

/// The size of a race's first sample. It has enough items of each language to calibrate it, since
/// otherwise the variants would be ranked by a different decoding than the whole data gets.
fn first_round(study: &Study) -> usize {
    let (items, mut counts) = (&study.dataset.items, HashMap::new());
    for item in items.iter().filter(|item| item.whole_split && !study.raw) {
        *counts.entry(&item.lang).or_insert(0) += 1;
    }
    let calibrated = counts.into_values().filter(|&count| count >= MIN_ITEMS);
    // Each stratum's count in a sample is rounded, so the sample takes a tenth more.
    let enough = calibrated.map(|count| MIN_ITEMS * 11 / 10 * items.len() / count);
    enough.max().unwrap_or(FIRST_ROUND)
}
