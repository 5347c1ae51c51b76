//! Builds items from a table's rows.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::mem::take;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use indexmap::{IndexMap, IndexSet};

use super::columns::{Columns, Field, Layout, folded, slug};
use super::drafts::{Draft, REPEATED, Rows};
use super::faults::{examples, quoted};
use super::panel::{Panel, Row, Shape};
use super::table::{self, Cell, Reader};
use super::weights::{are_marks, marked};
use super::{Annotator, Item, ReadOptions, annotators, attributes, limits, vote};
use crate::task::Task;

pub const NO_SPLITS: &str =
    "there is no split column; leave out --split, or use --column split=NAME";

/// The columns that were used, by the name of their field.
pub type ColumnsUsed = IndexMap<String, IndexSet<String>>;

pub struct Items<'a> {
    task: &'a Task,
    options: &'a ReadOptions,
    columns: &'a Columns<'a>,
    layout: Layout,
    rows: Rows,
    /// The names of all columns that items keep as fields. `places` has each one's index in the
    /// current header.
    others: IndexSet<String>,
    places: Vec<Option<usize>>,
    /// How many annotators the table of annotators describes.
    pub described: usize,
    pub used: ColumnsUsed,
    /// What the user should know, each completing "In the file, ...".
    pub notes: Vec<String>,
}

impl<'a> Items<'a> {
    pub fn new(task: &'a Task, options: &'a ReadOptions, columns: &'a Columns<'a>) -> Self {
        let rows = Rows { shapes: vec![Shape::default(); task.subtasks.len()], ..Rows::default() };
        let (layout, others, places, described, used, notes) = Default::default();
        Self { task, options, columns, layout, rows, others, places, described, used, notes }
    }

    pub fn has_text(&self) -> bool {
        self.has(Field::Text) || self.has(Field::Part(0))
    }

    /// Whether a column held the field.
    pub fn has(&self, field: Field) -> bool {
        self.used.contains_key(self.columns.name(field))
    }

    /// The index of the item that the last row went to, unless that was of another split.
    pub fn latest(&self) -> Option<usize> {
        self.rows.above
    }

    /// Whether some subtask has both a column of labels and columns of weights, as only the table
    /// that a run writes does.
    pub fn is_a_runs_table(&self) -> bool {
        let both = |at| self.layout.weights(at).next().and(self.layout.column(Field::Labels(at)));
        (0..self.task.subtasks.len()).any(|at| both(at).is_some())
    }

    /// Returns the items with their gold after the last row, including items that have no text.
    pub fn finish(&mut self) -> Result<Vec<Item>> {
        if let (Some(split), true) = (&self.options.split, self.rows.drafts.is_empty()) {
            ensure!(!self.rows.splits.is_empty(), NO_SPLITS);
            bail!("it has no split {}, only {}", quoted(split), examples(&self.rows.splits, 12));
        }
        self.drop_authors()?;
        self.rows.faults.check()?;
        (0..self.task.subtasks.len()).try_for_each(|at| self.settle(at))?;
        let advice = "so the items are identified by row and text; save that column as text";
        let rounded = self.rows.rounded.phrases();
        self.notes.extend(rounded.map(|found| format!("there are {found}, {advice}")));
        let has_ids = !take(&mut self.rows.by_id).is_empty();
        let (drafts, others) = (&mut self.rows.drafts, take(&mut self.others));
        let further =
            attributes::distribute(drafts, others, &self.columns.attributes, &mut self.notes)?;
        let mut items = Vec::with_capacity(self.rows.drafts.len());
        for Draft { mut item, given, weights, partial, .. } in take(&mut self.rows.drafts) {
            if partial || !further.is_empty() {
                self.rows.share(&mut item.annotators);
            }
            // Beside real ids, a bare position could be taken for one of them.
            if item.numbered && has_ids {
                item.id.insert_str(0, "item-");
            }
            let blank = item.votes.iter_mut().filter(|votes| votes.iter().all(Option::is_none));
            blank.for_each(Vec::clear);
            item.gold = self.task.gold(&item.votes, &given);
            for (at, weights) in weights {
                let (gold, subtask) = (&mut item.gold[at], &self.task.subtasks[at]);
                if subtask.ordered && !self.columns.predictions {
                    gold.hard.get_or_insert_with(|| vote::likeliest(subtask, &weights));
                }
                gold.soft = Some(weights);
            }
            items.push(item);
        }
        self.used.extend(
            further.into_iter().map(|(name, path)| (format!("annotator.{name}"), [path].into())),
        );
        if let Some(path) = &self.options.annotators {
            let (found, note) =
                annotators::describe(&mut items, path, self.task, self.options, self.columns)?;
            self.described = found;
            self.notes.extend(note);
        }
        let languages: BTreeSet<_> = items.iter().filter_map(|item| item.lang.as_ref()).collect();
        let (most, advice) = (limits::LANGUAGES, "name the right one with --column lang=NAME");
        ensure!(languages.len() <= most, "its language column has over {most} values; {advice}");
        Ok(items)
    }

    /// Drops demographics that describe the author. A column named just `country` or `age` is the
    /// author's, unless its value differs between the rows of one item.
    fn drop_authors(&mut self) -> Result<()> {
        let Rows { drafts, faults, .. } = &mut self.rows;
        let varies = |draft: &Draft| draft.item.annotators.windows(2).any(|two| two[0] != two[1]);
        if !self.layout.doubtful || drafts.iter().any(|draft| draft.partial && varies(draft)) {
            return Ok(());
        }
        // Different authors share only a few texts, such as greetings, whereas a table with a row
        // per annotator repeats most texts.
        let mut people: HashMap<&str, HashSet<_>> = HashMap::new();
        for Draft { item, .. } in drafts.iter().filter(|row| row.partial && row.item.numbered) {
            people.entry(&item.text).or_default().insert(&item.annotators);
        }
        let repeated = people.values().filter(|people| people.len() > 1).count();
        let mut fields = (1..6).map(|at| self.columns.name(Field::Annotator(at)));
        let field = fields.find(|name| self.used.contains_key(*name));
        if let Some(field) = field.filter(|_| 2 * repeated > people.len()) {
            bail!(
                "most texts stand in several rows, which could be annotators' or authors'; pass --column {field}={} if they are annotators', or else give each row an id",
                self.used[field][0]
            );
        }
        for Draft { item, given, .. } in drafts.iter_mut().filter(|draft| draft.partial) {
            if take(&mut item.annotators).len() > 1 {
                faults.add(REPEATED, &item.id);
            }
            for (given, votes) in given.iter_mut().zip(&mut item.votes) {
                *given = given.take().or(votes.pop().flatten());
            }
        }
        let mut known = drafts.iter().flat_map(|draft| draft.item.annotators.iter());
        if known.all(|who| *who == Annotator::default()) {
            (1..6)
                .for_each(|at| _ = self.used.shift_remove(self.columns.name(Field::Annotator(at))));
        }
        Ok(())
    }

    /// Decides how the subtask's column is to be read, and applies that reading to every row.
    fn settle(&mut self, at: usize) -> Result<()> {
        let (subtask, shape) = (&self.task.subtasks[at], take(&mut self.rows.shapes[at]));
        let Shape { votes, set, either, decimals, has_soft, .. } = shape;
        ensure!(
            shape.keyed_like_weights.is_none_or(|like| !like && !shape.weighed),
            "the objects of {0} could be votes by annotator, or weights by label; if they are votes, pass {1} {0}.votes=NAME, and else name their keys as {2}",
            subtask.name,
            self.columns.flag(),
            vote::names(subtask)
        );
        if let Some(fault) = shape.soft_fault {
            ensure!(
                !has_soft,
                "in the soft gold of an item: {fault}; rename that column to have the votes decide"
            );
            let names =
                self.used.shift_remove(self.columns.name(Field::Soft(at))).unwrap_or_default();
            self.notes
                .push(format!("{} is not read as soft gold, since {fault}", examples(names, 1)));
        }
        let is_votes = votes || self.columns.says_votes(at);
        ensure!(
            self.columns.says_votes(at) || if votes { !set } else { set || !either },
            "the lists of {0} could be a vote per annotator or one set of labels; say which with {1} {0}.votes=NAME or {1} {0}.gold=NAME",
            subtask.name,
            self.columns.flag()
        );
        ensure!(
            decimals != Some(true) || self.columns.says_votes(at) || self.has(Field::Annotator(0)),
            "cells such as `1,0` could be two votes or a number with a decimal comma; pass {} {}.votes=NAME, or save whole numbers",
            self.columns.flag(),
            subtask.name
        );
        let stated = self.has(Field::Gold(at));
        let drafts = &mut self.rows.drafts;
        let marks = !has_soft
            && drafts.iter().all(|draft| {
                let mut own = draft.weights.iter().filter(|(of, _)| *of == at);
                own.all(|(_, weights)| draft.given[at].is_none() && are_marks(weights))
            });
        for Draft { item, given, weights, partial, .. } in drafts {
            if marks && let Some((_, marks)) = weights.extract_if(.., |(of, _)| *of == at).next() {
                given[at] = marked(subtask, &marks)
                    .with_context(|| format!("item {}", quoted(&item.id)))?;
            } else if set && !is_votes && !*partial && !item.votes[at].is_empty() {
                let labels: BTreeSet<usize> =
                    item.votes[at].drain(..).flatten().flatten().collect();
                given[at] = Some(Vec::from_iter(labels)).filter(|labels| !labels.is_empty());
            } else if is_votes && !stated && item.annotators.len() <= 1 && given[at].is_some() {
                let advice = "its code could be a vote's or a label's; put it in a list";
                ensure!(
                    !vote::has_codes(subtask),
                    "item {} has a lone vote: {advice}",
                    quoted(&item.id)
                );
                item.votes[at] = vec![given[at].take()];
                Arc::make_mut(&mut item.annotators).resize(1, Annotator::default());
            }
        }
        Ok(())
    }
}

impl Reader for Items<'_> {
    fn fit(&self, names: &[String]) -> usize {
        let fields = self.columns.fields(names);
        if fields.iter().any(|field| field.is_text()) { fields.len() } else { 0 }
    }

    fn wanted(&self) -> String {
        match self.task.texts.first() {
            None => "column of texts; name it with --column text=NAME".to_owned(),
            Some(name) => format!("column for the {name}; name it with --column {name}=NAME"),
        }
    }

    fn header(&mut self, names: &[String]) -> Result<Vec<usize>> {
        self.layout = self.columns.layout(names, true)?;
        for (field, at) in self.layout.roles() {
            let used = self.used.entry(self.columns.name(field).to_owned()).or_default();
            used.insert(names[at].clone());
        }
        // A demographic may be the author's, so it is kept as a field until a row shows otherwise.
        let is_kept = |field: Field| match field {
            Field::Annotator(kind) => kind > 0 && self.layout.column(field).is_some(),
            _ => matches!(field, Field::Lang | Field::Split),
        };
        let spent = self.layout.roles().filter(|(field, _)| !is_kept(*field));
        let spent: HashSet<usize> = spent.map(|(_, at)| at).collect();
        self.places = vec![None; self.others.len()];
        for (at, name) in names.iter().enumerate().filter(|(at, _)| !spent.contains(at)) {
            let place = self.others.insert_full(name.clone()).0;
            self.places.resize(self.others.len(), None);
            self.places[place].get_or_insert(at);
        }
        Ok(self.layout.roles().map(|(_, at)| at).collect())
    }

    fn row(&mut self, key: Option<&str>, cells: Vec<Cell>) -> Result<()> {
        let (rows, cell) = (&mut self.rows, |field| self.layout.cell(field, &cells));
        let split = cell(Field::Split).present()?;
        let rounded = cell(Field::Id).is_rounded();
        let id = table::id(if rounded { &Cell::Empty } else { cell(Field::Id) }, key)?;
        let text = self.columns.text(&self.layout, &cells);
        let wanted = match (&self.options.split, &split, &id) {
            (None, ..) => true,
            (Some(wanted), Some(split), _) => in_split(split, wanted),
            // A row without a split belongs to its item's, since only the first row may name it.
            (_, None, Some(id)) => rows.by_id.contains_key(id),
            (_, None, None) => {
                rows.above.is_some() && text.as_ref().is_ok_and(|(text, _)| text.trim().is_empty())
            }
        };
        if !wanted {
            rows.splits.extend(split);
            rows.above = None;
            rows.begun += 1;
            return Ok(());
        }
        if rounded && id.is_none() {
            rows.rounded.add("an id that a spreadsheet has rounded", &cell(Field::Id).name()?);
        }
        let (text, breaks) = text?;
        let mut item = Item {
            numbered: id.is_none(),
            id: id.unwrap_or_else(|| (rows.begun + 1).to_string()),
            text,
            breaks,
            lang: cell(Field::Lang).present()?.map(|name| language(&name)),
            translation: Some(cell(Field::Translation).text()?.into_owned())
                .filter(|text| !text.trim().is_empty()),
            split,
            ..Item::default()
        };
        let other = |place: &Option<usize>| match place.map_or(&Cell::Empty, |at| &cells[at]) {
            // pandas saves an object in a table as text.
            cell @ Cell::Text(text) if text.starts_with('{') => {
                cell.clone().structured().unwrap_or(cell.clone())
            }
            cell => cell.clone(),
        };
        let mut others: Vec<Cell> = self.places.iter().map(other).collect();
        let row =
            Row { columns: self.columns, layout: &self.layout, cells, shapes: &mut rows.shapes };
        let Panel { annotators, votes, given, weights, partial, seated } = Panel::read(row)?;
        for kind in (1..6).filter(|_| !(partial && self.layout.doubtful)) {
            let column = self.layout.column(Field::Annotator(kind));
            let is_theirs = annotators.iter().any(|who| who.demographics()[kind - 1].1.is_some());
            let place = self.places.iter().position(|place| column.is_some() && *place == column);
            place.filter(|_| is_theirs).into_iter().for_each(|place| others[place] = Cell::Empty);
        }
        (*Arc::make_mut(&mut item.annotators), item.votes) = (annotators, votes);
        rows.share(&mut item.annotators);
        let others = vec![serde_json::to_string(&others)?];
        rows.add(
            Draft { item, given, weights, partial, seated, rows: others },
            self.layout.doubtful,
        );
        Ok(())
    }
}

/// `dev` selects `dev`, `DEV_EN` and `DEV_ES`.
pub fn in_split(split: &str, wanted: &str) -> bool {
    let plain = |name| slug(name).replacen("training", "train", 1);
    let rest = plain(split).strip_prefix(&plain(wanted)).map(str::to_owned);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
}

/// A lower-case code without its region.
pub fn language(name: &str) -> String {
    let name = folded(name);
    let code = name.split(|c: char| !c.is_alphanumeric()).find(|word| !word.is_empty());
    match code.unwrap_or(&name) {
        "english" | "eng" | "inglés" => "en".to_owned(),
        "spanish" | "spa" | "español" => "es".to_owned(),
        code => code.to_owned(),
    }
}
