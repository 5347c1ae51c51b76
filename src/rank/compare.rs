//! Two runs on the same data, side by side.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use serde::Serialize;

use super::{Side, Testing, estimate};
use crate::metrics;
use crate::run::Run;
use crate::task::{Judged, Metric, Verdict};

const CHANGES: usize = 10;

/// The run named `b` against the run named `a`.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub a: String,
    pub b: String,
    /// By subtask.
    pub differences: IndexMap<String, Differences>,
    /// The differences by subtask and group, if the comparison is broken down.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub groups: IndexMap<String, IndexMap<String, Differences>>,
    /// How many items were compared. `common` says that they are only those that both runs have.
    pub items: usize,
    pub common: bool,
    /// The items that `b` gets right and `a` gets wrong, by subtask and then largest change first.
    pub fixed: Vec<Flip>,
    /// The items that `a` gets right and `b` gets wrong, in the same order.
    pub broken: Vec<Flip>,
    /// The items whose soft predictions moved most.
    pub changed: Vec<Change>,
}

pub type Differences = IndexMap<Metric, Difference>;

/// One metric of both runs, and `b` less `a` with its 95% interval and two-sided p-value.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Difference {
    pub a: f64,
    pub b: f64,
    pub delta: f64,
    pub low: f64,
    pub high: f64,
    pub p: f64,
    /// How many items the metric covers.
    pub items: usize,
}

/// An item's hard labels in a subtask that only one of the runs got right.
#[derive(Clone, Debug, Serialize)]
pub struct Flip {
    pub id: String,
    pub subtask: String,
    pub gold: Vec<String>,
    pub a: Vec<String>,
    pub b: Vec<String>,
    /// Its index in `b`.
    #[serde(skip)]
    pub item: usize,
}

/// The label whose weight moved most for one item, with its weight in each run and in the gold.
#[derive(Clone, Debug, Serialize)]
pub struct Change {
    pub id: String,
    pub subtask: String,
    pub label: String,
    pub a: f64,
    pub b: f64,
    pub gold: Option<f64>,
}

/// Tests every metric's difference, with both runs scored on the same resamples, overall and in
/// each group of the columns in `by`.
pub fn compare(a: &Run, b: &Run, by: &[String], testing: Testing) -> Result<Comparison> {
    a.check_same_data(b)?;
    let answered = |at: &usize| a.unanswered().chain(b.unanswered()).all(|other| other != *at);
    let subtasks: Vec<usize> = (0..a.task.subtasks.len()).filter(answered).collect();
    let test = |sides: [Side<'_>; 2]| -> Result<IndexMap<String, Differences>> {
        let mut all = IndexMap::new();
        for &at in &subtasks {
            let found = differences(&sides, at, testing)?;
            all.extend((!found.is_empty()).then(|| (a.task.subtasks[at].name.clone(), found)));
        }
        Ok(all)
    };
    let differences = test([a, b].map(Side::whole))?;
    let mut groups: IndexMap<String, IndexMap<_, _>> = IndexMap::new();
    let (own, theirs) = (a.groups(by)?, b.groups(by)?);
    let unlike = || format!("{} and {} do not put the same items in each group", a.name, b.name);
    ensure!(own.len() == theirs.len(), unlike());
    for (own, theirs) in own.iter().zip(&theirs) {
        let sides = [Side::new(a, own), Side::new(b, theirs)];
        let [x, y] =
            sides.each_ref().map(|side| side.items.iter().map(|&at| &side.run.keys[at].id));
        ensure!(own.name == theirs.name && x.eq(y), unlike());
        for (subtask, found) in test(sides).with_context(|| format!("in {}", own.name))? {
            groups.entry(subtask).or_default().insert(own.name.clone(), found);
        }
    }
    let aligned: Vec<(usize, usize)> = a.by_id().into_iter().zip(b.by_id()).collect();
    let mut changed: Vec<Change> =
        aligned.iter().filter_map(|&items| change(a, b, items)).collect();
    changed.sort_by(|x, y| (y.a - y.b).abs().total_cmp(&(x.a - x.b).abs()));
    changed.truncate(CHANGES);
    ensure!(!a.keys.is_empty(), "{} has no items", a.name);
    let (fixed, broken) = flips(a, b, &aligned);
    let (items, common) = (a.keys.len(), a.record.data.common);
    let (a, b) = (a.name.clone(), b.name.clone());
    Ok(Comparison { a, b, differences, groups, items, common, fixed, broken, changed })
}

/// The fixed and the broken items. An item is listed only for the first subtask that just one run
/// got right, since the subtasks below follow from that one.
fn flips(a: &Run, b: &Run, aligned: &[(usize, usize)]) -> (Vec<Flip>, Vec<Flip>) {
    let flip = |&(in_a, item): &(usize, usize)| {
        let (index, is_fixed) = (0..a.gold.len()).find_map(|index| {
            let right = |own: &Verdict| Some(own.differing(&b.gold[index][item])?.is_empty());
            let (old, new) =
                (right(&a.predictions[index][in_a])?, right(&b.predictions[index][item])?);
            (old != new).then_some((index, new))
        })?;
        let (old, new) = (&a.predictions[index][in_a], &b.predictions[index][item]);
        let moves = old.soft.iter().flatten().zip(new.soft.iter().flatten());
        let moved = moves.map(|(old, new)| (old - new).abs()).fold(0.0, f64::max);
        let subtask = &a.task.subtasks[index];
        let [gold, old, new] = [&b.gold[index][item], old, new].map(|own| {
            let names = subtask.names(own.hard.as_deref().unwrap_or_default());
            names.into_iter().map(str::to_owned).collect()
        });
        let (id, subtask) = (b.keys[item].id.clone(), subtask.name.clone());
        Some((index, moved, is_fixed, Flip { id, subtask, gold, a: old, b: new, item }))
    };
    let mut found: Vec<_> = aligned.iter().filter_map(flip).collect();
    found.sort_by(|x, y| x.0.cmp(&y.0).then(y.1.total_cmp(&x.1)));
    let (mut fixed, mut broken) = (Vec::new(), Vec::new());
    for (_, _, is_fixed, flip) in found {
        if is_fixed { fixed.push(flip) } else { broken.push(flip) }
    }
    (fixed, broken)
}

fn differences([a, b]: &[Side<'_>; 2], subtask: usize, testing: Testing) -> Result<Differences> {
    let metrics = a.run.task.subtasks[subtask].all_metrics();
    let both = estimate(&[a, b], subtask, &metrics, testing)?;
    // A floor for the p-value, from the sign test: if the predictions differ on only k items or
    // panels, chance alone makes them all favour one run with probability 2 / 2^k.
    let floor = |differs: fn(&Verdict, &Verdict) -> bool| {
        let pairs = a.items.iter().zip(a.predicted[subtask].iter().zip(&b.predicted[subtask]));
        let unit = |at: usize| if testing.panels { a.run.keys[at].panel } else { at };
        let units = pairs.filter(|(_, (x, y))| differs(x, y)).map(|(&at, _)| unit(at));
        (2.0 * 0.5_f64.powi(units.collect::<HashSet<_>>().len().min(64) as i32)).min(1.0)
    };
    let (hard, soft) = (floor(|x, y| x.hard != y.hard), floor(|x, y| x.soft != y.soft));
    let each = floor(|x, y| {
        let mut seats = 0..x.each.len().max(y.each.len()).max(1);
        seats.any(|seat| x.of_annotator(seat) != y.of_annotator(seat))
    });
    let difference = |metric: Metric| {
        let (a, b) = (both[0].get(&metric)?, both[1].get(&metric)?);
        let difference = b.minus(a);
        let (low, high) = difference.interval();
        let floor = match metric.judges() {
            Judged::Hard => hard,
            Judged::Soft => soft,
            Judged::Each => each,
        };
        let (delta, p) = (difference.value, difference.p_value().max(floor));
        let (items, a, b) = (a.items, a.value, b.value);
        Some((metric, Difference { a, b, delta, low, high, p, items }))
    };
    Ok(metrics.iter().cloned().filter_map(difference).collect())
}

fn change(a: &Run, b: &Run, (in_a, in_b): (usize, usize)) -> Option<Change> {
    let (mut most, mut found) = (1e-9, None);
    for (index, subtask) in a.task.subtasks.iter().enumerate() {
        let soft = (&a.predictions[index][in_a].soft, &b.predictions[index][in_b].soft);
        let (Some(before), Some(after)) = soft else { continue };
        for label in 0..subtask.own {
            // YES and NO move equally far, and the margin keeps rounding from picking the second.
            if (before[label] - after[label]).abs() > most + 1e-12 {
                most = (before[label] - after[label]).abs();
                found = Some((index, label, before[label], after[label]));
            }
        }
    }
    let (index, label, before, after) = found?;
    let (subtask, gold) = (&a.task.subtasks[index], metrics::share(&a.gold[index][in_a], label));
    let (subtask, label) = (subtask.name.clone(), subtask.labels[label].name.clone());
    Some(Change { id: a.keys[in_a].id.clone(), subtask, label, a: before, b: after, gold })
}
