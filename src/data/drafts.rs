//! Gathers the rows that belong to one item, as in a table with a row per annotator.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::{Annotator, Item, faults::Faults, limits, panel::Shape};
use crate::task::LabelSet;

pub const REPEATED: &str = "a repeated id, which only rows that name different annotators may have";

/// The items built from the rows so far.
#[derive(Default)]
pub struct Rows {
    pub drafts: Vec<Draft>,
    /// The distinct panels, shared by items. Copies would take half of a dataset's memory.
    pub panels: HashSet<Arc<Vec<Annotator>>>,
    /// Index in `drafts` by id, and by text for annotators' rows without an id.
    pub by_id: HashMap<String, usize>,
    pub by_text: HashMap<String, usize>,
    /// The draft that the last row went to, unless it was of another split.
    pub above: Option<usize>,
    /// Items begun so far, those of other splits included.
    pub begun: usize,
    pub splits: BTreeSet<String>,
    pub shapes: Vec<Shape>,
    pub faults: Faults,
    pub rounded: Faults,
}

pub struct Draft {
    pub item: Item,
    pub given: Vec<Option<LabelSet>>,
    pub weights: Vec<(usize, Vec<f64>)>,
    /// Whether each of the item's rows belongs to a single annotator.
    pub partial: bool,
    /// For each position in the item's lists, or each of its rows, whether it holds an annotator.
    pub seated: Vec<bool>,
    /// Each row's cells that have no role, as a JSON list.
    pub rows: Vec<String>,
}

impl Rows {
    pub fn share(&mut self, panel: &mut Arc<Vec<Annotator>>) {
        match self.panels.get(panel) {
            Some(known) => *panel = Arc::clone(known),
            None => drop(self.panels.insert(Arc::clone(panel))),
        }
    }

    /// The index of the draft that a row continues. An annotator's row without an id is matched by
    /// its text, and one with neither belongs to the row above, as under merged cells. If the row
    /// may be an author's (`doubtful`), it can only continue a draft that has an id.
    fn earlier(&self, Draft { item, partial, .. }: &Draft, doubtful: bool) -> Option<usize> {
        let has_id = |at: &usize| !self.drafts[*at].item.numbered;
        let by_id = self.by_id.get(&item.id).filter(|_| !item.numbered);
        let by_text = || {
            let at = self.by_text.get(&item.text).filter(|_| *partial && !doubtful)?;
            (item.numbered || !has_id(at)).then_some(at)
        };
        let is_bare = *partial && item.numbered && item.text.is_empty();
        let above = self.above.filter(|at| is_bare && (!doubtful || has_id(at)));
        above.or_else(|| by_id.or_else(by_text).copied())
    }

    pub fn add(&mut self, row: Draft, doubtful: bool) {
        let at = self.earlier(&row, doubtful).unwrap_or(self.drafts.len());
        self.above = Some(at);
        if !row.item.numbered {
            self.by_id.insert(row.item.id.clone(), at);
        }
        let Some(first) = self.drafts.get_mut(at) else {
            if row.partial && !doubtful {
                self.by_text.insert(row.item.text.clone(), at);
            }
            self.begun += 1;
            return self.drafts.push(row);
        };
        if first.item.numbered && !row.item.numbered {
            (first.item.id, first.item.numbered) = (row.item.id.clone(), false);
        }
        if let Err(fault) = merge(first, row) {
            self.faults.add(fault, &first.item.id);
        }
    }
}

/// Adds one more annotator's row to an item.
fn merge(first: &mut Draft, row: Draft) -> Result<(), &'static str> {
    if !first.partial || !row.partial {
        return Err(REPEATED);
    }
    let differs = |(old, new): (&Option<LabelSet>, &Option<_>)| new.is_some() && new != old;
    if first.given.iter().zip(&row.given).any(differs)
        || !(row.weights.is_empty() || row.weights == first.weights)
    {
        return Err("gold that differs between its rows");
    }
    first.seated.extend(row.seated);
    first.rows.extend(row.rows);
    let (item, row) = (&mut first.item, row.item);
    if item.text.trim().is_empty() {
        (item.text, item.breaks) = (row.text, row.breaks);
    } else if !row.text.trim().is_empty() && row.content() != item.content() {
        return Err("different texts under one id");
    }
    let ids = || row.annotators.iter().filter_map(|who| who.id.as_ref());
    if ids().any(|id| item.annotators.iter().any(|who| who.id.as_ref() == Some(id))) {
        return Err("two rows of the same annotator");
    }
    if item.annotators.len() >= limits::COLUMNS {
        return Err("too many annotators");
    }
    item.lang = item.lang.take().or(row.lang);
    item.split = item.split.take().or(row.split);
    item.translation = item.translation.take().or(row.translation);
    let before = item.annotators.len();
    Arc::make_mut(&mut item.annotators).extend_from_slice(&row.annotators);
    for (votes, more) in item.votes.iter_mut().zip(row.votes) {
        votes.resize(before, None);
        votes.extend(more);
        votes.resize(item.annotators.len(), None);
    }
    Ok(())
}
