//! Estimated shares, for the terminal.

use super::table::{Table, row, wrapped};
use crate::rank::{MIN_LABELLED, Prevalence};

/// A table for each subtask, and what the estimates rest on.
pub fn describe(found: &Prevalence) -> String {
    let range = |low: f64, high: f64| format!("{:.1} to {:.1}", 100.0 * low, 100.0 * high);
    let mut parts = Vec::new();
    for (subtask, labels) in &found.prevalence {
        let mut rows = Vec::new();
        for (label, groups) in labels {
            // The label gets a row of its own, which leaves more width for the figures.
            rows.push(row(&[label], [""; 5]));
            rows.extend(groups.iter().map(|(group, share)| {
                let counts = [share.items, share.labelled].map(|count| count.to_string());
                let figures = [
                    format!("{:.1}", 100.0 * share.estimate),
                    range(share.low, share.high),
                    range(share.labels_alone[0], share.labels_alone[1]),
                ];
                row(&[&format!("  {group}")], counts.into_iter().chain(figures))
            }));
        }
        let header = row(&[subtask], ["Items", "Labelled", "%", "95% interval", "Labels alone"]);
        parts.push(Table { title: String::new(), header, rows, names: 1 }.untitled());
    }
    let mut notes = Vec::new();
    for (subtask, groups) in &found.refused {
        let groups =
            Vec::from_iter(groups.iter().map(|(name, count)| format!("{name} has {count}")));
        let groups = crate::data::faults::abridged(groups.into_iter(), 10);
        notes.push(format!("No estimate of {subtask} in groups with fewer than {MIN_LABELLED} labelled rows: {groups}."));
    }
    notes.extend(found.incomplete.iter().map(|subtask| {
        format!("No estimate of {subtask}, which only some labelled rows have a label for.")
    }));
    notes.extend(
        found.of_votes.then(|| "The labels are votes, so these are shares of votes.".into()),
    );
    notes.push("The labelled rows must be a random sample of all rows. If they were picked, as by keyword, these estimates are wrong.".into());
    parts.push(Vec::from_iter(notes.iter().map(|note| wrapped("", note))).join("\n"));
    parts.join("\n\n")
}
