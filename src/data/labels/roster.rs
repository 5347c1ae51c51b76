//! Gives an item the same id in all files. A row without an id of its own is matched by its text.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::mem::take;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use indexmap::{IndexMap, IndexSet};

use super::Sheet;
use crate::data::faults::{counted, quoted};
use crate::data::item::digest;
use crate::data::items::in_split;
use crate::data::{Annotator, Fields, Item};

/// What one file says about an item beside its labels.
#[derive(Debug, Default)]
pub struct Row {
    /// Its id in that file.
    pub id: String,
    /// Whether the id is only the row's number.
    pub numbered: bool,
    /// Its text, if the file has a column for that.
    pub text: Option<String>,
    /// The hash of its text, which is worked out only if two files have texts.
    pub digest: OnceCell<String>,
    pub facts: Facts,
}

/// What scores can be broken down by.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    pub lang: Option<String>,
    pub split: Option<String>,
    pub fields: Fields,
    pub annotators: Option<Arc<Vec<Annotator>>>,
}

impl From<&Item> for Facts {
    fn from(Item { lang, split, fields, annotators, .. }: &Item) -> Self {
        let annotators = (!annotators.is_empty()).then(|| Arc::clone(annotators));
        Self { lang: lang.clone(), split: split.clone(), fields: fields.clone(), annotators }
    }
}

impl Facts {
    /// Merges in the facts from a later file. Returns the position of each of that file's
    /// annotators in the merged panel, or `None` if the file has the same panel or none.
    fn absorb(&mut self, later: Self) -> Option<Vec<usize>> {
        self.lang = later.lang.or(self.lang.take());
        self.split = self.split.take().or(later.split);
        self.fields = take(&mut self.fields).or(later.fields);
        let others = later.annotators?;
        let panel = self.annotators.get_or_insert_with(|| Arc::clone(&others));
        if *panel == others {
            return None;
        }
        let (panel, mut places) = (Arc::make_mut(panel), IndexSet::new());
        for (seat, who) in others.iter().enumerate() {
            // If either annotator has no id, they can only be matched by position.
            let free = |at: &usize| *at < panel.len() && !places.contains(at);
            let by_id = (0..panel.len())
                .filter(free)
                .find(|&at| who.id.is_some() && panel[at].id == who.id);
            let by_seat =
                Some(seat).filter(|at| free(at) && (who.id.is_none() || panel[*at].id.is_none()));
            let at = by_id.or(by_seat).unwrap_or(panel.len());
            panel.resize(panel.len().max(at + 1), Annotator::default());
            for (name, value) in who.attributes().chain([("id", who.id.as_deref())]) {
                let own = panel[at].slot(name);
                *own = own.take().or(value.map(str::to_owned));
            }
            places.insert(at);
        }
        Some(places.into_iter().collect())
    }
}

impl From<&Item> for Row {
    fn from(item: &Item) -> Self {
        let (id, text) = (item.id.clone(), Some(item.text.clone()));
        Self { id, numbered: item.numbered, text, facts: item.into(), ..Self::default() }
    }
}

impl Row {
    fn is_blank(&self) -> bool {
        self.text.as_ref().is_some_and(|text| text.trim().is_empty())
    }

    fn has_text(&self) -> bool {
        self.digest.get().is_some() || (self.text.is_some() && !self.is_blank())
    }

    fn digest(&self) -> &str {
        self.digest.get_or_init(|| digest(self.text.as_deref().unwrap_or_default()))
    }
}

/// The items of the files read so far, keyed by the id that each has across all files.
#[derive(Debug, Default)]
pub struct Roster {
    rows: IndexMap<String, Row>,
    /// Whether some file had texts.
    pub has_texts: bool,
    /// Whether some file had no ids.
    pub(super) numbered: bool,
    /// What the user should know about the files, in whole sentences.
    pub notes: Vec<String>,
}

impl Roster {
    pub(in crate::data) fn note(&mut self, path: &Path, note: &str) {
        self.notes.push(format!("In {}, {note}.", path.display()));
    }

    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn facts(&self, id: &str) -> Option<&Facts> {
        Some(&self.rows.get(id)?.facts)
    }

    /// The ids of the items whose text is empty.
    pub(super) fn textless(&self) -> impl Iterator<Item = &str> {
        self.rows.iter().filter(|(_, row)| row.is_blank()).map(|(id, _)| id.as_str())
    }

    /// Adds a file's rows, and rewrites its `sheets` to use the roster's ids and order of
    /// annotators. Returns a map from the file's ids to the roster's, for those that differ.
    pub fn admit(
        &mut self,
        path: &Path,
        rows: Vec<Row>,
        sheets: &mut [Sheet],
    ) -> Result<HashMap<String, String>> {
        let mut found = vec![None; rows.len()];
        if self.has_texts
            && let differing @ 1.. = self.find(&rows, &mut found)?
        {
            let items = counted(differing, "item");
            let note = format!("the text of {items} is not the one that an earlier file has");
            self.note(path, &note);
        }
        let (mut renamed, mut reseated) = (HashMap::new(), HashMap::new());
        self.rows.reserve(rows.len().saturating_sub(self.rows.len()));
        for (mut row, found) in rows.into_iter().zip(found) {
            let id = match found.and_then(|at| self.rows.get_index(at)) {
                Some((id, _)) => id.clone(),
                None if row.numbered => format!("{} in {}", row.id, path.display()),
                None => row.id.clone(),
            };
            renamed.extend((id != row.id).then(|| (row.id.clone(), id.clone())));
            self.numbered |= row.numbered;
            self.has_texts |= row.has_text();
            let known = self.rows.entry(id).or_default();
            let mut facts = take(&mut known.facts);
            reseated
                .extend(facts.absorb(take(&mut row.facts)).map(|places| (row.id.clone(), places)));
            if known.text.is_none() && !known.has_text() {
                *known = row;
            }
            known.facts = facts;
        }
        for (id, verdict) in sheets.iter_mut().flat_map(|sheet| &mut sheet.entries) {
            if let Some(places) = reseated.get(id).filter(|_| !verdict.each.is_empty()) {
                let votes = take(&mut verdict.each);
                verdict.each = vec![None; places.iter().max().map_or(0, |last| last + 1)];
                places.iter().zip(votes).for_each(|(&at, vote)| verdict.each[at] = vote);
            }
            renamed.get(id).inspect(|new| id.clone_from(new));
        }
        Ok(renamed)
    }

    /// Sets `found` to each row's index in the roster, if it is there. Returns how many rows have a
    /// known id but a different text.
    fn find(&self, rows: &[Row], found: &mut [Option<usize>]) -> Result<usize> {
        let mut differing = Vec::new();
        for (row, found) in rows.iter().zip(&mut *found).filter(|(row, _)| row.has_text()) {
            *found = self.rows.get_index_of(&row.id).filter(|_| !row.numbered);
            let known = found.map(|at| &self.rows[at]);
            if let Some(known) = known.filter(|own| own.has_text() && own.digest() != row.digest())
            {
                // Some corpora start their ids again in each split.
                if let Some((ours, theirs)) =
                    row.facts.split.as_ref().zip(known.facts.split.as_ref())
                {
                    let (id, same) =
                        (quoted(&row.id), in_split(ours, theirs) || in_split(theirs, ours));
                    let [ours, theirs] = [ours, theirs].map(|split| quoted(split));
                    ensure!(
                        same,
                        "its item {id} is of the split {ours}, but an earlier file's is another text, of {theirs}; pass files of one split"
                    );
                }
                differing.push(row);
            }
        }
        // A text that differs may just have been cleaned. But if most such texts belong to other
        // items, the two files use different ids.
        let known = self.rows.values().take_while(|_| !differing.is_empty());
        let texts: HashSet<&str> = known.filter(|row| row.has_text()).map(Row::digest).collect();
        let moved = differing.iter().filter(|row| texts.contains(row.digest())).count();
        ensure!(
            2 * moved <= differing.len(),
            "{moved} of its texts have other ids in an earlier file; take out the ids to pair the items by text"
        );
        // Copies of a text are paired by exact spelling and id first, then by looser matches.
        for (spelling, number) in [(true, true), (true, false), (false, true), (false, false)] {
            let open = |at: &usize| found[*at].is_none() && rows[*at].has_text();
            let open: Vec<usize> = (0..rows.len()).filter(open).collect();
            let key = |row: &Row| {
                let text = row.text.clone().filter(|_| spelling);
                (row.digest().to_owned(), text, number.then(|| row.id.clone()))
            };
            let taken: HashSet<usize> = found.iter().flatten().copied().collect();
            let mut free: HashMap<_, Vec<usize>> = HashMap::new();
            let known = self.rows.values().enumerate().rev().take_while(|_| !open.is_empty());
            let known = known.filter(|(place, row)| row.has_text() && !taken.contains(place));
            for (place, known) in known {
                free.entry(key(known)).or_default().push(place);
            }
            for at in open {
                let fits = |place: &mut usize| rows[at].numbered || self.rows[*place].numbered;
                found[at] = free.get_mut(&key(&rows[at])).and_then(|places| places.pop_if(fits));
            }
        }
        Ok(differing.len())
    }
}
