//! Reads a weight for each label from a dataset's row: soft gold, or marks, which are all 1 or 0.

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::faults::quoted;
use super::table::Cell;
use super::vote;
use crate::task::{Kind, LabelSet, Subtask};

/// The weights in a subtask's columns, one column per label, or `None` if all are blank.
pub fn in_columns(
    subtask: &Subtask,
    columns: impl Iterator<Item = (usize, usize)> + Clone,
    cells: &[Cell],
) -> Result<Option<Vec<f64>>> {
    if columns.clone().all(|(_, at)| cells[at].is_blank()) {
        return Ok(None);
    }
    // If all weights are 1 or 0, a blank counts as 0. The one inherited label then needs no column:
    // it gets 1 when no other label does.
    let marks =
        columns.clone().all(|(_, at)| cells[at].is_blank() || are_marks(&[cells[at].weight()]));
    let weight = |cell: &Cell| if marks && cell.is_blank() { 0.0 } else { cell.weight() };
    let mut given: Vec<_> = columns.map(|(label, at)| (label, weight(&cells[at]))).collect();
    if marks && given.iter().all(|(label, _)| *label < subtask.own) {
        let unmarked = f64::from(given.iter().all(|(_, weight)| *weight == 0.0));
        given.extend(vote::not_applicable(subtask, "-").map(|label| (label, unmarked)));
    }
    let weights = vote::weights(subtask, given.into_iter().map(Ok));
    weights.map(Some).map_err(|fault| anyhow!("it has {fault}"))
}

/// The weights in an object by label.
pub fn by_name(subtask: &Subtask, entries: &[(String, Cell)]) -> Result<Vec<f64>> {
    let entry = |(name, cell): &(String, Cell)| {
        let label = vote::label(subtask, name);
        Ok((label.ok_or_else(|| format!("the unknown label {}", quoted(name)))?, cell.weight()))
    };
    vote::weights(subtask, entries.iter().map(entry)).map_err(|fault| anyhow!("it has {fault}"))
}

/// The weights in a cell of soft gold, which is an object keyed by label. In a subtask of kind
/// `any`, a label's value may itself be an object with the keys `0` and `1`. A label that is left
/// out gets 0, or the remainder if it is the only one and the weights must sum to 1.
pub fn soft_gold(subtask: &Subtask, cell: Cell) -> Result<Vec<f64>> {
    let Cell::Map(mut entries) = cell.structured()? else {
        bail!("it is not an object with a number for each label")
    };
    for (name, cell) in entries.iter_mut().filter(|_| subtask.kind == Kind::Any) {
        if let Cell::Map(sides) = cell {
            let yes = sides.iter().find(|(side, _)| Cell::Text(side.clone()).weight() == 1.0);
            *cell = yes.with_context(|| format!("{} has no weight for 1", quoted(name)))?.1.clone();
        }
    }
    let given: Vec<_> = entries.iter().filter_map(|(name, _)| vote::label(subtask, name)).collect();
    let lacking = Vec::from_iter((0..subtask.labels.len()).filter(|at| !given.contains(at)));
    let rest = 1.0 - entries.iter().map(|(_, cell)| cell.weight()).sum::<f64>();
    let rest = if subtask.kind == Kind::One && lacking.len() == 1 { rest.max(0.0) } else { 0.0 };
    entries.extend(lacking.iter().map(|&at| (subtask.labels[at].name.clone(), Cell::Number(rest))));
    let weights = by_name(subtask, &entries)?;
    // The tolerance is wide because files round their weights to two decimal places or even one.
    let is_whole = subtask.kind == Kind::Any || (weights.iter().sum::<f64>() - 1.0).abs() < 0.11;
    ensure!(is_whole, "its weights do not sum to 1");
    Ok(weights)
}

/// Whether every weight is 1 or 0.
pub fn are_marks(weights: &[f64]) -> bool {
    weights.iter().all(|weight| [0.0, 1.0].contains(weight))
}

/// The labels that are marked with 1.
pub fn marked(subtask: &Subtask, marks: &[f64]) -> Result<Option<LabelSet>> {
    let labels: LabelSet = (0..marks.len()).filter(|&at| marks[at] == 1.0).collect();
    ensure!(subtask.kind == Kind::Any || labels.len() <= 1, "{} takes one label", subtask.name);
    Ok(Some(labels).filter(|labels| !labels.is_empty() || vote::allows_none(subtask)))
}
