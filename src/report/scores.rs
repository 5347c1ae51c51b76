//! Scores as tables for the terminal.

use indexmap::{IndexMap, IndexSet};

use super::table::{Table, row, wrapped};
use crate::data::faults::counted;
use crate::metrics::{Gold, Metrics, Scores};
use crate::task::{ALL, Metric, Task};

/// What a table of scores shows, unless the task file says otherwise.
pub(super) const USUAL: [Metric; 7] = [
    Metric::Icm,
    Metric::IcmNorm,
    Metric::MacroF1,
    Metric::IcmSoft,
    Metric::IcmSoftNorm,
    Metric::IcmHardSoft,
    Metric::CrossEntropy,
];

/// Which scale the normalised columns show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Norm {
    /// From minus the gold's score to the gold's, as EXIST has it since 2024.
    #[default]
    #[value(name = "2024", alias = "2025")]
    Symmetric,
    /// From the minority baseline's score to the gold's, as in EXIST 2023.
    #[value(name = "2023")]
    Minority,
}

type Column<'a> = (String, Box<dyn Fn(&Scores) -> Option<f64> + 'a>);

/// The [`layout`] with a key, and with PyEvALL's macro-F1 where that differs.
pub fn official_table(task: &Task, metrics: &Metrics, norm: Norm) -> String {
    let ties = shown(task, &USUAL).contains(&Metric::MacroF1)
        && every(metrics).any(|scores| scores.macro_f1 != scores.macro_f1_pyevall);
    with_key(&layout(task, metrics, &USUAL, norm, ties))
}

pub(super) const CROSS_ENTROPY: &str = "CE is cross-entropy in bits, where lower is better.";

/// A table of scores, and below it what its abbreviated headings mean.
pub(super) fn with_key(table: &Table) -> String {
    let meanings = table.header.iter().filter_map(|heading| match heading.as_str() {
        "N" => Some("N counts the items that the columns after it cover."),
        "Norm" | "Norm-23" => Some("Norm rescales the score before it to between 0 and 1."),
        "Hard-soft" => Some("Hard-soft is the ICM-Soft of the hard labels."),
        "CE" => Some(CROSS_ENTROPY),
        "F1-ties" => Some(
            "F1-ties is PyEvALL's macro-F1: it counts predictions for items without hard gold as wrong.",
        ),
        _ => None,
    });
    let key = Vec::from_iter(meanings.collect::<IndexSet<_>>()).join(" ");
    format!("{}\n{}", table.untitled(), wrapped("", &key)).trim_end().to_owned()
}

fn every(metrics: &Metrics) -> impl Iterator<Item = &Scores> {
    metrics.0.values().flat_map(|languages| languages.values())
}

/// The metrics that the tables of any subtask show, with `usual` as the default.
pub(super) fn shown(task: &Task, usual: &[Metric]) -> IndexSet<Metric> {
    task.subtasks.iter().flat_map(|subtask| subtask.shown(usual)).collect()
}

/// The task's metrics, with a row per subtask and language or group. Each N counts the items that
/// the metrics after it cover. Columns without a value are left out.
pub(super) fn layout(
    task: &Task,
    metrics: &Metrics,
    usual: &[Metric],
    norm: Norm,
    ties: bool,
) -> Table {
    let mut shown = Vec::from_iter(shown(task, usual));
    shown.retain(|metric| every(metrics).any(|scores| scores.get(metric).is_some()));
    let has_soft = every(metrics).any(|scores| scores.soft_items > 0);
    let mut columns: Vec<Column<'_>> = Vec::new();
    for alike in shown.chunk_by(|a, b| Gold::of(a, has_soft) == Gold::of(b, has_soft)) {
        let items =
            |s: &Scores| Some(s.items(alike.iter().find(|own| s.get(own).is_some())?) as f64);
        columns.push(("N".into(), Box::new(items)));
        for metric in alike {
            columns.push(match (metric, norm) {
                (Metric::IcmNorm, Norm::Minority) => {
                    ("Norm-23".into(), Box::new(|s| s.icm_norm_2023))
                }
                (Metric::IcmSoftNorm, Norm::Minority) => {
                    ("Norm-23".into(), Box::new(|s| s.icm_soft_norm_2023))
                }
                (Metric::IcmNorm | Metric::IcmSoftNorm, _) => {
                    ("Norm".into(), Box::new(|s| s.get(metric)))
                }
                _ => (metric.title(), Box::new(|s| s.get(metric))),
            });
            if ties && *metric == Metric::MacroF1 {
                columns.push(("F1-ties".into(), Box::new(|s| s.macro_f1_pyevall)));
            }
        }
    }
    columns.retain(|(_, value)| every(metrics).any(|scores| value(scores).is_some()));
    let mut rows = Vec::new();
    for subtask in &task.subtasks {
        for (language, scores) in metrics.0.get(&subtask.name).into_iter().flatten() {
            let title = if language == ALL { subtask.title() } else { String::new() };
            let values = columns.iter().map(|(name, value)| match value(scores) {
                Some(items) if *name == "N" => items.to_string(),
                value => number(value),
            });
            rows.push(row(&[&title, language], values));
        }
    }
    let grouped = metrics.0.values().flat_map(IndexMap::keys).any(|name| name.contains('='));
    let (title, heading) = if grouped { ("By group", "Group") } else { ("By language", "Lang") };
    let header = row(&["Subtask", heading], columns.iter().map(|column| &column.0));
    Table { title: title.to_owned(), header, rows, names: 2 }
}

/// Which metrics cover how many items, as in `ICM, Macro-F1: 934 items; CE: 1038 items`.
pub fn coverage<'a>(metrics: impl IntoIterator<Item = (&'a Metric, usize)>) -> String {
    let mut titles: IndexMap<usize, Vec<String>> = IndexMap::new();
    for (metric, items) in metrics {
        titles.entry(items).or_default().push(metric.title());
    }
    let part = |(items, titles): (usize, Vec<String>)| {
        format!("{}: {}", titles.join(", "), counted(items, "item"))
    };
    titles.into_iter().map(part).collect::<Vec<_>>().join("; ")
}

/// F1 with a row per label and a column per language.
pub fn per_label(task: &Task, metrics: &Metrics) -> String {
    let codes: IndexSet<&str> =
        metrics.0.values().flat_map(|languages| languages.keys().map(String::as_str)).collect();
    let mut rows = Vec::new();
    for subtask in &task.subtasks {
        let f1 = |label: &str, code| metrics.get(&subtask.name, code)?.f1.get(label).copied();
        let mut title = subtask.title();
        for label in subtask.labels.iter().filter(|label| f1(&label.name, ALL).is_some()) {
            let values = codes.iter().map(|code| number(f1(&label.name, code)));
            rows.push(row(&[&std::mem::take(&mut title), &label.name], values));
        }
    }
    Table { title: String::new(), header: row(&["Subtask", "F1 of"], codes), rows, names: 2 }
        .untitled()
}

/// A score to four places, or a dash.
pub fn number(value: Option<f64>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| format!("{value:.4}"))
}
