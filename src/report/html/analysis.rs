//! What the page shows about one run.

use serde::Serialize;
use similar::{Change, ChangeTag, TextDiff};

use crate::metrics;
use crate::report::run::{groups, people};
use crate::report::scores::{self, Norm};
use crate::report::table::Table;
use crate::run::Run;
use crate::task::Kind;

const BINS: usize = 10;

#[derive(Serialize)]
pub struct Analysis<'a> {
    name: &'a str,
    about: String,
    tables: Vec<Table>,
    matrices: Vec<Matrix<'a>>,
    /// The name of the first subtask's first label, which `reliability` is about.
    label: &'a str,
    /// The reliability diagram: each bin's mean predicted weight, mean gold weight and item count.
    reliability: Vec<(f64, f64, usize)>,
    /// The run that the prompt is compared with, unless it is this one.
    against: Option<&'a str>,
    /// Each line of the prompt's diff, with its CSS class.
    prompt: Vec<(&'static str, String)>,
}

#[derive(Serialize)]
struct Matrix<'a> {
    title: String,
    columns: Vec<&'a str>,
    rows: Vec<(&'a str, Vec<usize>)>,
}

impl<'a> Analysis<'a> {
    pub fn new(run: &'a Run, reference: Option<&'a Run>) -> Self {
        let record = &run.record;
        let system =
            [Some(&record.model[..]), record.prompt.as_deref(), record.system.device.as_deref()];
        let reference = reference.filter(|other| other.name != run.name && run.prompt.is_some());
        let new = run.prompt.as_deref().unwrap_or_default();
        let old = reference.and_then(|other| other.prompt.as_deref()).unwrap_or(new);
        let diff = TextDiff::from_lines(old, new);
        let class = |tag| match tag {
            ChangeTag::Equal => "same",
            ChangeTag::Delete => "gone",
            ChangeTag::Insert => "new",
        };
        let languages =
            scores::layout(&run.task, &record.metrics, &scores::USUAL, Norm::default(), false);
        let system = system.into_iter().flatten().collect::<Vec<_>>().join(", ");
        let line = |line: Change<&str>| (class(line.tag()), line.value().trim_end().to_owned());
        Self {
            name: &run.name,
            about: format!("{system}; {}; {}", record.decoding.name(), record.labels_used()),
            tables: [languages]
                .into_iter()
                .chain(people(run))
                .chain(groups(run, |_| true))
                .collect(),
            matrices: (0..run.task.subtasks.len()).filter_map(|at| matrix(run, at)).collect(),
            label: &run.task.subtasks[0].labels[0].name,
            reliability: reliability(run),
            against: reference.map(|other| &other.name[..]),
            prompt: diff.iter_all_changes().map(line).collect(),
        }
    }
}

/// The confusion matrix, with gold in rows and predictions in columns. If items take several
/// labels, each label's row has its true positives, false negatives and false positives instead.
fn matrix(run: &Run, index: usize) -> Option<Matrix<'_>> {
    let subtask = &run.task.subtasks[index];
    let names: Vec<&str> = subtask.labels.iter().map(|label| &label.name[..]).collect();
    let columns =
        if subtask.kind == Kind::One { names.clone() } else { vec!["found", "missed", "added"] };
    let mut counts = vec![vec![0; columns.len()]; names.len()];
    for (gold, predicted) in run.gold[index].iter().zip(&run.predictions[index]) {
        let (Some(gold), Some(predicted)) = (&gold.hard, &predicted.hard) else { continue };
        if subtask.kind == Kind::One {
            gold.iter().zip(predicted).for_each(|(&gold, &predicted)| counts[gold][predicted] += 1);
        } else {
            gold.iter().for_each(|at| counts[*at][usize::from(!predicted.contains(at))] += 1);
            predicted.iter().filter(|at| !gold.contains(at)).for_each(|&at| counts[at][2] += 1);
        }
    }
    let is_filled = counts.iter().flatten().any(|&count| count > 0);
    let rows = names.into_iter().zip(counts).collect();
    is_filled.then(|| Matrix { title: subtask.title(), columns, rows })
}

fn reliability(run: &Run) -> Vec<(f64, f64, usize)> {
    let mut bins = [(0.0, 0.0, 0); BINS];
    for (gold, predicted) in run.gold[0].iter().zip(&run.predictions[0]) {
        if let (Some(gold), Some(soft)) = (metrics::share(gold, 0), &predicted.soft) {
            let bin = &mut bins[((soft[0] * BINS as f64) as usize).min(BINS - 1)];
            *bin = (bin.0 + soft[0], bin.1 + gold, bin.2 + 1);
        }
    }
    let means =
        |(predicted, gold, n): (f64, f64, usize)| (predicted / n as f64, gold / n as f64, n);
    bins.into_iter().filter(|bin| bin.2 > 0).map(means).collect()
}
