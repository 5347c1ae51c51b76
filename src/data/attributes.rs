//! Sorts a table's other columns into the annotators' attributes and the items' fields.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem::take;
use std::sync::Arc;

use anyhow::{Result, ensure};
use indexmap::IndexSet;
use serde_json::Value;

use super::Annotator;
use super::columns::{attribute, is_count, slug};
use super::drafts::Draft;
use super::faults::quoted;
use super::fields::{self, Fields};
use super::table::Cell;
use super::vote::SEPARATORS;

/// A column that may hold an attribute of the annotators.
struct Candidate<'a> {
    name: String,
    /// The column's index and name. `path` leads to the values, and starts with that name.
    column: (usize, &'a str),
    path: &'a str,
    /// Whether the user or the task file declared the column to be an attribute.
    declared: bool,
    /// Whether its name says that it is about annotators.
    named: bool,
}

/// Gives each draft's item its fields, and its annotators their attributes.
///
/// `declared` pairs attribute names with column paths. Returns such a pair for every attribute that
/// was found, and adds to `notes` what the user should know.
pub fn distribute(
    drafts: &mut [Draft],
    names: IndexSet<String>,
    declared: &[(String, &str)],
    notes: &mut Vec<String>,
) -> Result<Vec<(String, String)>> {
    let names = Arc::new(names);
    let mut varies = vec![false; names.len()];
    for draft in drafts.iter().filter(|draft| draft.rows.iter().any(|row| *row != draft.rows[0])) {
        let rows = parsed(draft);
        (0..names.len()).for_each(|at| varies[at] |= distinct(&rows, at).nth(1).is_some());
    }
    let (mut found, mut moved) = (Vec::new(), vec![false; names.len()]);
    for candidate in candidates(&names, declared, &varies) {
        if let Some(values) = candidate.values(drafts, notes)? {
            for (draft, values) in drafts.iter_mut().zip(values) {
                let panel = Arc::make_mut(&mut draft.item.annotators).iter_mut();
                panel.zip(values).for_each(|(who, value)| *who.slot(&candidate.name) = value);
            }
            moved[candidate.column.0] |=
                fields::below(candidate.column.1, candidate.path) == Some("");
            found.push((candidate.name, candidate.path.to_owned()));
        }
    }
    complete(drafts);
    for draft in drafts {
        // A column that differs between an item's rows is a list, with a value for each.
        let merged = (draft.rows.len() > 1 || varies.contains(&true) || moved.contains(&true))
            .then(|| {
                let rows = parsed(draft);
                let value = |at: usize| match varies[at] {
                    _ if moved[at] => Value::Null,
                    true => rows.iter().map(|row| row.get(at).cloned()).collect(),
                    false => Value::from(distinct(&rows, at).next().cloned()),
                };
                (0..names.len()).map(value).collect::<Value>().to_string()
            });
        draft.item.fields = Fields::new(&names, &merged.unwrap_or(take(&mut draft.rows[0])));
    }
    Ok(found)
}

/// In a table with a row per annotator, fills a blank attribute with the value that the same
/// annotator's other rows agree on.
fn complete(drafts: &mut [Draft]) {
    let mut known: HashMap<String, BTreeMap<String, Option<String>>> = HashMap::new();
    let people =
        drafts.iter().filter(|draft| draft.partial).flat_map(|draft| draft.item.annotators.iter());
    for (id, who) in HashSet::<&Annotator>::from_iter(people)
        .into_iter()
        .filter_map(|who| Some((who.id.clone()?, who)))
    {
        let own = known.entry(id).or_default();
        for (name, value) in who.attributes().filter_map(|(name, value)| Some((name, value?))) {
            own.entry(name.into()).or_insert(Some(value.into())).take_if(|old| old != value);
        }
    }
    for Draft { item, .. } in drafts.iter_mut().filter(|draft| draft.partial) {
        for who in Arc::make_mut(&mut item.annotators) {
            for (name, value) in who.id.as_ref().and_then(|id| known.get(id)).into_iter().flatten()
            {
                *who.slot(name) = value.clone().or(who.slot(name).take());
            }
        }
    }
}

fn parsed(draft: &Draft) -> Vec<Vec<Value>> {
    draft.rows.iter().map(|row| fields::parse(row)).collect()
}

/// A column's first value that is not blank, and those that differ from it.
fn distinct(rows: &[Vec<Value>], at: usize) -> impl Iterator<Item = &Value> {
    let mut values = rows.iter().filter_map(move |row| row.get(at)).filter(|v| !v.is_null());
    let first = values.next();
    first.into_iter().chain(values.filter(move |value| Some(*value) != first))
}

fn candidates<'a>(
    names: &'a IndexSet<String>,
    declared: &[(String, &'a str)],
    varies: &[bool],
) -> Vec<Candidate<'a>> {
    let columns = || names.iter().map(String::as_str).enumerate();
    let stated = declared.iter().filter_map(|(name, path)| {
        let column = columns().find(|(_, name)| fields::below(name, path).is_some())?;
        Some(Candidate { name: name.clone(), column, path, declared: true, named: true })
    });
    let mut all: Vec<Candidate<'_>> = stated.collect();
    for column @ (at, path) in columns().filter(|(_, name)| !is_count(name)) {
        let whole = slug(path);
        let name = attribute(path);
        let is_new = all.iter().all(|other| other.name != name && slug(other.path) != whole);
        let named = name != whole;
        if (named || varies[at]) && is_new && !name.is_empty() && name != "id" {
            all.push(Candidate { name, column, path, declared: false, named });
        }
    }
    all
}

impl Candidate<'_> {
    /// The column's values by draft and annotator, or `None` if it is not an attribute. A value
    /// that changes between one annotator's items, as a comment does, describes the vote and not
    /// them.
    fn values(
        &self,
        drafts: &[Draft],
        notes: &mut Vec<String>,
    ) -> Result<Option<Vec<Vec<Option<String>>>>> {
        let (mut all, mut known) = (Vec::new(), HashMap::new());
        let (mut returns, mut changes) = (false, false);
        let shown = quoted(self.path);
        for draft in drafts {
            let Some(mut values) = self.of(draft) else {
                let id = quoted(&draft.item.id);
                ensure!(!self.declared, "in item {id}, {shown} has no value for each annotator");
                return Ok(None);
            };
            for (who, value) in draft.item.annotators.iter().zip(&mut values) {
                let Some((id, value)) = who.id.as_ref().zip(value.as_mut()) else { continue };
                returns |= known.contains_key(id);
                match known.entry(id).or_insert_with(|| value.clone()) {
                    first if first.to_lowercase() == value.to_lowercase() => {
                        value.clone_from(first)
                    }
                    _ => changes = true,
                }
            }
            all.push(values);
        }
        let is_filled = all.iter().flatten().any(Option::is_some);
        ensure!(is_filled || !self.declared, "{shown} holds nothing about the annotators");
        let is_attribute = self.declared || (returns && !changes);
        if is_filled && self.named && !is_attribute {
            let flag = format!("--column annotator.{}=NAME", self.name);
            notes.push(format!(
                "{shown} may be about votes and not annotators; {flag} makes it an attribute"
            ));
        }
        Ok(is_attribute.then_some(all))
    }

    /// One item's values, from a row per annotator, a list, or an object keyed by annotator id.
    fn of(&self, draft: &Draft) -> Option<Vec<Option<String>>> {
        let cell = |row: &Vec<Value>| {
            let value = row.get(self.column.0);
            value.and_then(|value| fields::follow(self.column.1, value, self.path)).map(Cell::from)
        };
        let (mut cells, panel): (Vec<Cell>, _) = (
            parsed(draft).iter().map(|row| cell(row).unwrap_or_default()).collect(),
            &draft.item.annotators,
        );
        if !draft.partial {
            cells = match cells.pop()?.structured().ok()? {
                Cell::Map(entries) => {
                    let own = |id| entries.iter().find(|(key, _)| Some(key) == id);
                    let each = panel.iter().map(|who| own(who.id.as_ref()).map(|(_, cell)| cell));
                    return each
                        .map(|cell| cell.unwrap_or(&Cell::Empty).attribute().ok())
                        .collect();
                }
                Cell::List(cells) => cells,
                Cell::Text(text) => {
                    text.split(SEPARATORS).map(|one| Cell::Text(one.into())).collect()
                }
                _ => return Some(vec![None; panel.len()]),
            };
        }
        let seated = cells.iter().zip(&draft.seated).filter(|(_, seated)| **seated);
        let values = seated.map(|(cell, _)| cell.attribute().ok()).collect::<Option<_>>();
        values.filter(|_| cells.len() == draft.seated.len())
    }
}
