//! Votes in an object by annotator, such as `{"Ann1": "YES", "Ann2": "NO"}`.

use std::collections::HashMap;
use std::mem::take;

use anyhow::{Result, ensure};
use indexmap::IndexSet;

use super::columns::Field;
use super::faults::quoted;
use super::panel::{Entry, Row};
use super::table::Cell;
use super::vote;
use super::weights::are_marks;

/// Turns objects of votes into lists, in the order in which the row names its annotators. An object
/// whose keys are labels holds weights, and is left as it is.
pub fn line_up(row: &mut Row<'_>, entries: &mut Vec<(Field, Entry)>) -> Result<()> {
    let has_object = entries.iter().any(|(_, entry)| matches!(entry, Entry::One(Cell::Map(_))));
    if !has_object || row.columns.predictions {
        return Ok(());
    }
    let mut ids: IndexSet<String> = match &entries[0] {
        (Field::Annotator(0), Entry::Each(cells)) => cells.iter().map(Cell::name).collect(),
        (Field::Annotator(0), Entry::One(Cell::Text(text))) if !text.trim().is_empty() => {
            text.split(vote::SEPARATORS).map(|id| Ok(name(id))).collect()
        }
        _ => Ok(IndexSet::new()),
    }?;
    let (listed, mut keyed) = (ids.len(), Vec::new());
    for (field, entry) in &*entries {
        let (Field::Labels(at), Entry::One(Cell::Map(votes))) = (field, entry) else { continue };
        let (subtask, shape) = (&row.columns.subtasks[*at], &mut row.shapes[*at]);
        let keys: Vec<String> = votes.iter().map(|(key, _)| name(key)).collect();
        let is_listed = |key: &String| ids.get_index_of(key).is_some_and(|place| place < listed);
        let certain = row.columns.says_votes(*at) || keys.iter().all(is_listed);
        if !certain && keys.iter().any(|key| vote::label(subtask, key).is_some()) {
            shape.weighed = true;
            continue;
        }
        let weights: Vec<f64> = votes.iter().map(|(_, cell)| cell.weight()).collect();
        let is_one_hot = are_marks(&weights) && weights.iter().sum::<f64>() == 1.0;
        *shape.keyed_like_weights.get_or_insert(true) &= is_one_hot && !certain;
        ids.extend(keys);
        keyed.push(*field);
    }
    if keyed.is_empty() {
        return Ok(());
    }
    for (field, entry) in &mut *entries {
        let Entry::One(Cell::Map(values)) = entry else { continue };
        let is_trait = matches!(field, Field::Annotator(1..));
        if keyed.contains(field) || (is_trait && values.iter().all(|(k, _)| ids.contains(&name(k))))
        {
            let mut by_id = HashMap::new();
            for (key, cell) in take(values) {
                ensure!(by_id.insert(name(&key), cell).is_none(), "{} has two votes", quoted(&key));
            }
            let own = |id: &String| match (*field, by_id.remove(id).unwrap_or_default()) {
                (Field::Labels(at), cell) => {
                    Ok(vote::listed(&row.columns.subtasks[at], cell)?.into_list())
                }
                (_, cell) => Ok(cell),
            };
            *entry = Entry::Each(ids.iter().map(own).collect::<Result<_>>()?);
        }
    }
    entries.retain(|(field, _)| *field != Field::Annotator(0));
    entries
        .insert(0, (Field::Annotator(0), Entry::Each(ids.into_iter().map(Cell::Text).collect())));
    Ok(())
}

fn name(key: &str) -> String {
    Cell::Text(key.to_owned()).name().unwrap_or_default()
}
