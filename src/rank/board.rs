//! The leaderboard: runs grouped by their data, and ranked within each group.

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use rayon::prelude::*;
use serde::Serialize;

use super::{Published, Side, Testing, estimate};
use crate::metrics::bootstrap::{self, Estimate};
use crate::run::{DataRecord, Run};
use crate::task::Metric;

/// With fewer items a bootstrap finds differences that are not there, so no row is called behind.
const MIN_TESTED: usize = 20;

/// The metrics that leaderboard tables show, unless the task file says otherwise.
pub const USUAL: [Metric; 4] =
    [Metric::Icm, Metric::MacroF1, Metric::IcmSoft, Metric::CrossEntropy];

/// Which metrics get intervals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Shown,
    All,
}

/// The runs on one set of data.
#[derive(Clone, Debug, Serialize)]
pub struct Board<'a> {
    pub task: &'a str,
    pub data: &'a DataRecord,
    /// One per subtask with gold.
    pub rankings: Vec<Ranking<'a>>,
    /// Other people's figures for the corpus. They take no part in the ranking.
    pub published: Vec<Published>,
    /// Whether its tables show each row's time.
    #[serde(skip)]
    pub timed: bool,
    #[serde(skip)]
    pub runs: Vec<&'a Run>,
}

/// The runs in one subtask, best first.
#[derive(Clone, Debug, Serialize)]
pub struct Ranking<'a> {
    pub subtask: &'a str,
    pub title: String,
    pub metric: Metric,
    pub rows: Vec<Row<'a>>,
    /// An annotator's mean agreement with the others, as a reference for each row's `agreement`.
    pub human_agreement: Option<Figure>,
    /// The metrics that its tables show.
    #[serde(skip)]
    pub shown: Vec<Metric>,
}

/// One run in one subtask.
#[derive(Clone, Debug, Serialize)]
pub struct Row<'a> {
    /// The rank, counted from 1. Equal scores share a rank.
    pub rank: usize,
    /// Whether it is not significantly behind the best.
    pub top: bool,
    pub run: &'a str,
    pub model: &'a str,
    pub prompt: Option<&'a str>,
    /// How its evidence became predictions.
    pub decoding: &'static str,
    /// Which gold labels the run depends on.
    pub labels: String,
    /// The time that its answers took to compute.
    pub seconds: f64,
    /// The number format of its weights.
    pub precision: Option<&'a str>,
    pub metrics: IndexMap<Metric, Figure>,
    /// The shown metrics in which the run is not significantly behind the best run.
    #[serde(skip)]
    pub contends: Vec<Metric>,
}

/// A score with its 95% interval.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Figure {
    pub value: f64,
    pub low: f64,
    pub high: f64,
    /// How many items it covers.
    pub items: usize,
}

impl From<&Estimate> for Figure {
    fn from(estimate: &Estimate) -> Self {
        let (low, high) = estimate.interval();
        Self { value: estimate.value, low, high, items: estimate.items }
    }
}

/// A board for each set of data that has scored runs, the largest first. Without a `metric`, each
/// subtask is ranked by its main one. If `show` is empty, tables show the task's metrics.
pub fn boards<'a>(
    runs: &'a [Run],
    metric: Option<&Metric>,
    show: &[Metric],
    extent: Extent,
    testing: Testing,
) -> Result<Vec<Board<'a>>> {
    for metric in metric.into_iter().chain(show) {
        let checks = runs.iter().map(|run| metric.check(&run.task.subtasks));
        checks.reduce(Result::or).transpose().map_err(crate::Usage)?;
    }
    let published = super::published::read()?;
    let mut groups: Vec<Vec<&Run>> = Vec::new();
    for run in runs.iter().filter(|run| !run.record.metrics.is_empty()) {
        match groups.iter_mut().find(|group| group[0].check_same_data(run).is_ok()) {
            Some(group) => group.push(run),
            None => groups.push(vec![run]),
        }
    }
    groups.sort_by_key(|group| std::cmp::Reverse(group[0].keys.len()));
    let mut boards = Vec::new();
    for runs in groups {
        let (task, data) = (&runs[0].task, &runs[0].record.data);
        let sides: Vec<Side<'_>> = runs.par_iter().map(|run| Side::whole(run)).collect();
        let rankings =
            (0..task.subtasks.len()).map(|at| rank(&sides, at, metric, show, extent, testing));
        let rankings = rankings.filter_map(Result::transpose).collect::<Result<_>>()?;
        let in_corpus = runs[0].keys.iter().all(|key| key.in_corpus);
        let published = published.iter().filter(|entry| in_corpus && entry.task == task.name);
        let published = published.cloned().collect();
        boards.push(Board { task: &task.name, data, rankings, published, timed: true, runs });
    }
    Ok(boards)
}

fn rank<'a>(
    sides: &[Side<'a>],
    subtask: usize,
    wanted: Option<&Metric>,
    show: &[Metric],
    extent: Extent,
    testing: Testing,
) -> Result<Option<Ranking<'a>>> {
    let answers = |side: &&Side<'_>| side.run.unanswered().all(|at| at != subtask);
    let sides: Vec<&Side<'_>> = sides.iter().filter(answers).collect();
    let runs: Vec<&'a Run> = sides.iter().map(|side| side.run).collect();
    // The task file may have chosen other metrics since the older runs were made.
    let Some(newest) = runs.iter().max_by_key(|run| &run.record.created) else { return Ok(None) };
    let own = &newest.task.subtasks[subtask];
    let mut shown: Vec<Metric> = show.iter().filter(|one| one.applies(own)).cloned().collect();
    if shown.is_empty() {
        shown = own.shown(&USUAL);
    }
    // Fallbacks follow, since a metric such as cross-entropy is not defined for every subtask.
    let choices = wanted.into_iter().chain(&shown).chain(&[Metric::Icm, Metric::IcmSoft]);
    let choices: Vec<Metric> = choices.cloned().collect();
    shown.push(Metric::Agreement);
    let all = if extent == Extent::All { own.all_metrics() } else { Vec::new() };
    let metrics = all.iter().chain(&choices).chain(&[Metric::Agreement, Metric::HumanAgreement]);
    let metrics = Vec::from_iter(metrics.cloned().collect::<IndexSet<_>>());
    let mut estimates = estimate(&sides, subtask, &metrics, testing)?;
    let people = estimates.iter_mut().filter_map(|all| all.shift_remove(&Metric::HumanAgreement));
    let human_agreement = people.reduce(|first, _| first).as_ref().map(Figure::from);
    let of_all = |metric: Metric| {
        let column = estimates.iter().map(|all| all.get(&metric)).collect::<Option<Vec<_>>>()?;
        Some((metric, column))
    };
    let Some((metric, column)) = choices.into_iter().find_map(of_all) else { return Ok(None) };
    let merit = |at: usize| metric.sign() * column[at].value;
    let mut order: Vec<usize> = (0..runs.len()).collect();
    order.sort_by(|&a, &b| merit(b).total_cmp(&merit(a)));
    let tested = std::iter::once(&metric).chain(&shown).cloned().filter_map(of_all);
    let tops: IndexMap<Metric, Vec<bool>> =
        tested.map(|(metric, column)| (metric.clone(), contenders(&metric, &column))).collect();
    let row = |&at: &usize| {
        let record = &runs[at].record;
        Row {
            rank: 1 + order.iter().filter(|&&other| merit(other) > merit(at)).count(),
            top: tops[&metric][at],
            contends: tops.keys().filter(|one| tops[*one][at]).cloned().collect(),
            run: &runs[at].name,
            model: &record.model,
            prompt: record.prompt.as_deref(),
            decoding: record.decoding.name(),
            labels: record.labels_used(),
            seconds: record.stats.total_seconds,
            precision: record.system.precision.as_deref(),
            metrics: estimates[at]
                .iter()
                .map(|(metric, own)| (metric.clone(), own.into()))
                .collect(),
        }
    };
    let rows = order.iter().map(row).collect();
    Ok(Some(Ranking {
        subtask: &own.name,
        title: own.title(),
        metric,
        rows,
        human_agreement,
        shown,
    }))
}

/// Which of the estimates are not significantly behind the best of them.
fn contenders(metric: &Metric, column: &[&Estimate]) -> Vec<bool> {
    let merit = |at: &usize| metric.sign() * column[*at].value;
    let best = (0..column.len()).min_by(|a, b| merit(b).total_cmp(&merit(a))).unwrap_or(0);
    let behind = bootstrap::behind(column, best).into_iter().zip(column);
    behind.map(|(behind, own)| !behind || own.items < MIN_TESTED).collect()
}
