//! A dataset's summary for the terminal.

use std::fmt::Display;

use super::scores::number;
use super::table::{grid, row};
use crate::data::Summary;
use crate::data::faults::{abridged, counted, examples};

/// How many names one line shows.
const SHOWN: usize = 12;

/// The summary of the file called `name`.
pub fn describe(name: &str, summary: &Summary) -> String {
    let sizes = summary.panel_sizes.iter().filter(|(size, _)| **size > 0);
    let if_any = |count: usize| if count > 0 { count.to_string() } else { String::new() };
    let mut facts = vec![
        row(&["Languages"], [counts(&summary.languages)]),
        row(&["Splits"], [counts(&summary.splits)]),
        row(&["Panels"], [counts(sizes.map(|(size, items)| (counted(*size, "annotator"), items)))]),
        row(&["Annotators"], [if_any(summary.annotators)]),
        row(&["Attributes"], [counts(&summary.demographics)]),
        row(&["Translations"], [if_any(summary.translations)]),
    ];
    for (field, columns) in &summary.columns {
        facts.push(vec![format!("Column of {field}"), examples(columns, 3)]);
    }
    facts.push(row(&["Other columns"], [examples(&summary.ignored, SHOWN)]));
    facts.retain(|fact| !fact[1].is_empty());
    let facts = grid(&[name, &counted(summary.items, "item")], facts, 2);
    if summary.subtasks.is_empty() {
        return facts + "\n\nNo labels. Join them with --gold, or name their column with --column.";
    }

    let (mut totals, mut labels) = (Vec::new(), Vec::new());
    for (name, subtask) in &summary.subtasks {
        let [hard, soft] = [subtask.hard_items, subtask.soft_items].map(|items| items.to_string());
        totals.push(vec![name.clone(), hard, soft, number(subtask.alpha)]);
        let mut name = name.clone();
        for (label, counts) in &subtask.labels {
            labels.push(row(&[&std::mem::take(&mut name), label], [counts.votes, counts.hard]));
        }
    }
    let totals = grid(&["Subtask", "Hard gold", "Soft gold", "Agreement (alpha)"], totals, 1);
    let labels = grid(&["Subtask", "Label", "Votes", "Hard gold"], labels, 2);
    [facts, totals, labels].join("\n\n")
}

fn counts<'a>(entries: impl IntoIterator<Item = (impl Display, &'a usize)>) -> String {
    abridged(entries.into_iter().map(|(name, count)| format!("{name} ({count})")), SHOWN)
}
