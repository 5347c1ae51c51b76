//! A run's predictions as tables that a person can open.

use std::collections::HashMap;

use anyhow::Result;

use super::Run;
use crate::data::formula::inert;
use crate::data::{Cell, Item, Original};
use crate::task::{Subtask, Verdict};

/// A row per item: its id and language, then the hard labels and every label's weight in each
/// subtask that was answered.
pub(super) fn predictions(run: &Run) -> Result<Vec<u8>> {
    let mut table = csv::Writer::from_writer(Vec::new());
    let mut row = vec!["id".to_owned(), "lang".to_owned()];
    let answered = run.answered_subtasks();
    for (_, subtask) in &answered {
        row.push(subtask.name.clone());
        row.extend(subtask.labels.iter().map(|label| format!("{}:{}", subtask.name, label.name)));
    }
    table.write_record(row.iter().map(|name| inert(name).into_owned()))?;
    for (at, key) in run.keys.iter().enumerate() {
        row = [&key.id, key.lang.as_deref().unwrap_or_default()]
            .map(|cell| inert(cell).into())
            .into();
        for &(index, subtask) in &answered {
            let verdict = &run.predictions[index][at];
            row.push(inert(&hard_labels(subtask, verdict)).into_owned());
            row.extend(verdict.soft.iter().flatten().map(f64::to_string));
        }
        table.write_record(&row)?;
    }
    Ok(table.into_inner()?)
}

impl Run {
    /// The header and rows of a data file, with the predictions for the items in `pairs` added.
    pub(crate) fn added_to(
        &self,
        original: Original,
        pairs: &[(usize, &Item)],
    ) -> (Vec<String>, Vec<Vec<Cell>>) {
        let (answered, mut names) = (self.answered_subtasks(), Vec::new());
        for (_, Subtask { name, labels, .. }) in &answered {
            names.push(format!("predicted_{name}"));
            names.extend(labels.iter().map(|label| format!("probability_{name}_{}", label.name)));
        }
        let places: HashMap<&str, usize> =
            pairs.iter().map(|(at, item)| (&*item.id, *at)).collect();
        let cells = |&at: &usize| {
            let of_subtask = |&(index, subtask): &(usize, &Subtask)| {
                let verdict: &Verdict = &self.predictions[index][at];
                let weights = verdict.soft.iter().flatten().map(|&weight| Cell::Number(weight));
                std::iter::once(Cell::Text(hard_labels(subtask, verdict))).chain(weights)
            };
            answered.iter().flat_map(of_subtask).collect()
        };
        original.extended(&names, |id| places.get(id).map(cells).unwrap_or_default())
    }
}

fn hard_labels(subtask: &Subtask, verdict: &Verdict) -> String {
    let names = subtask.names(verdict.hard.as_deref().unwrap_or_default());
    // Labels `a` and `b` must not read back as a label `a|b`.
    let ambiguous = names.len() > 1 && subtask.labels.iter().any(|l| l.name.contains('|'));
    if ambiguous { serde_json::json!(names).to_string() } else { names.join("|") }
}
