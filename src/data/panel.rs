//! The annotators and labels in one row, however the table lays them out.

use std::mem::take;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::columns::{Columns, Field, Layout};
use super::table::Cell;
use super::{Annotator, keyed, vote, weights};
use crate::task::{Kind, LabelSet, Votes};

/// What one row says about annotators and labels.
#[derive(Debug, Default)]
pub struct Panel {
    /// One entry per annotator, even if nothing is known about them.
    pub annotators: Vec<Annotator>,
    /// By subtask, then by annotator. A subtask without votes is empty.
    pub votes: Vec<Votes>,
    /// By subtask, the labels that are given outright and not as votes.
    pub given: Vec<Option<LabelSet>>,
    /// Each subtask for which the row gives a weight per label, with those weights.
    pub weights: Vec<(usize, Vec<f64>)>,
    /// Whether the row is one annotator's, so that others may follow for the same item.
    pub partial: bool,
    /// For each position in the row's lists, whether it holds an annotator.
    pub seated: Vec<bool>,
}

/// What the rows so far show about how to read a subtask's column. All rows must be read alike.
#[derive(Clone, Default)]
pub struct Shape {
    /// Some row can only be a vote per annotator.
    pub votes: bool,
    /// Some row can only be the item's set of labels.
    pub set: bool,
    /// Some row could be either, and was read as votes.
    pub either: bool,
    /// Whether every filled cell so far is written like `1,0`. `None` before the first such cell.
    pub decimals: Option<bool>,
    /// Some row has an object of weights by label.
    pub weighed: bool,
    /// Whether every object of votes so far could also be a one-hot vector over unknown labels.
    /// `None` before the first such object.
    pub keyed_like_weights: Option<bool>,
    /// Some row has soft gold in a column of its own.
    pub has_soft: bool,
    /// The error from the first cell of that column that is not valid soft gold.
    pub soft_fault: Option<String>,
}

/// One row's cells, with the roles and shapes of their columns.
pub struct Row<'a> {
    pub columns: &'a Columns<'a>,
    pub layout: &'a Layout,
    pub cells: Vec<Cell>,
    pub shapes: &'a mut [Shape],
}

/// One field of one row: a single cell, or a cell for each annotator.
pub enum Entry {
    One(Cell),
    Each(Vec<Cell>),
}

impl Panel {
    pub fn read(mut row: Row<'_>) -> Result<Self> {
        let (columns, layout, subtasks) = (row.columns, row.layout, row.shapes.len());
        let within = |field| move || format!("in {}", columns.name(field));
        let mut entries = Vec::with_capacity(6 + subtasks);
        for field in (0..6).map(Field::Annotator).chain((0..subtasks).map(Field::Labels)) {
            if let Field::Labels(at) = field
                && let cell = layout.cell(field, &row.cells)
                && !cell.is_blank()
            {
                let is_whole =
                    |text: &str| text.strip_suffix(",0").is_some_and(|n| n.parse::<i64>().is_ok());
                let all = row.shapes[at].decimals.get_or_insert(true);
                *all &= matches!(cell, Cell::Text(text) if is_whole(text));
            }
            if matches!(field, Field::Labels(_)) || !layout.columns(field).is_empty() {
                let entry = Entry::read(&mut row, field).with_context(within(field))?;
                entries.push((field, entry));
            }
        }
        keyed::line_up(&mut row, &mut entries)?;
        let size = settle(&mut row, &mut entries)?;
        let is_personal =
            |entry: &_| matches!(entry, (Field::Annotator(_), Entry::One(c)) if !c.is_blank());
        let partial = size.is_none() && entries.iter().any(is_personal);
        let size = size.unwrap_or(usize::from(partial));

        let mut panel =
            Self { annotators: vec![Annotator::default(); size], partial, ..Self::default() };
        for (field, entry) in entries {
            let added = match (field, entry) {
                (Field::Labels(at), entry) => panel.add_labels(&mut row, at, entry),
                (Field::Annotator(at), Entry::Each(cells)) => panel.add_trait(at, &cells),
                (Field::Annotator(at), Entry::One(cell)) if partial => panel.add_trait(at, &[cell]),
                // One value beside a whole panel is about something else, such as the author.
                _ => Ok(()),
            };
            added.with_context(within(field))?;
        }
        panel.drop_vacant_seats();
        Ok(panel)
    }

    fn add_trait(&mut self, field: usize, cells: &[Cell]) -> Result<()> {
        for (who, cell) in self.annotators.iter_mut().zip(cells) {
            let Annotator { id, gender, age, ethnicity, education, country, .. } = who;
            *[id, gender, age, ethnicity, education, country][field] = cell.attribute()?;
        }
        Ok(())
    }

    fn add_labels(&mut self, row: &mut Row<'_>, at: usize, entry: Entry) -> Result<()> {
        let (subtask, layout, cells) = (&row.columns.subtasks[at], row.layout, &mut row.cells);
        let first = |labels: Option<&Option<LabelSet>>| labels?.as_ref()?.first().copied();
        let above = subtask.parent.and_then(|parent| first(self.given.get(parent)));
        let vote = |(who, cell): (usize, Cell)| {
            let above = subtask.parent.and_then(|parent| first(self.votes[parent].get(who)));
            vote::answer(subtask, vote::decoded(subtask, cell), above)
        };
        let mut weights = weights::in_columns(subtask, layout.weights(at), cells)?;
        let (mut votes, mut given) = (Vec::new(), None);
        match entry {
            _ if layout.columns(Field::Labels(at)).is_empty() => {
                let marks = weights.take_if(|weights| self.partial && weights::are_marks(weights));
                votes.extend(marks.map(|marks| weights::marked(subtask, &marks)).transpose()?);
            }
            Entry::One(Cell::Map(entries)) => {
                let (flag, name) = (row.columns.flag(), &subtask.name);
                let advice = |fault| {
                    anyhow!("{fault}; if its keys are annotators, pass {flag} {name}.votes=NAME")
                };
                let read = weights::by_name(subtask, &entries);
                weights = Some(if row.columns.predictions { read? } else { read.map_err(advice)? });
            }
            Entry::One(cell) if self.partial => votes.push(vote((0, cell))?),
            Entry::One(cell) => {
                let none = (weights.is_some() && vote::allows_none(subtask)).then(Vec::new);
                given = vote::answer(subtask, cell, above)?.or(none);
                let own = given.iter().flatten().any(|&label| label < subtask.own);
                row.shapes[at].set |=
                    own && subtask.kind == Kind::Any && self.annotators.len() != 1;
            }
            Entry::Each(cells) => votes = (0..).zip(cells).map(vote).collect::<Result<_>>()?,
        }
        if let Some(column) = layout.column(Field::Gold(at)) {
            let stated = vote::answer(subtask, take(&mut cells[column]), above)?;
            let [gold, labels] =
                [Field::Gold(at), Field::Labels(at)].map(|f| layout.chosen.contains(&f));
            let agree = gold || labels || stated.is_none() || given.is_none() || stated == given;
            let name = &subtask.name;
            ensure!(
                agree,
                "two columns give different labels; choose with --column {name}.gold=NAME"
            );
            given = if gold { stated.or(given) } else { given.or(stated) };
        }
        if let Some(column) = layout.column(Field::Soft(at)).filter(|&at| !cells[at].is_blank()) {
            let shape = &mut row.shapes[at];
            match weights::soft_gold(subtask, take(&mut cells[column])) {
                Ok(stated) => (weights, shape.has_soft) = (Some(stated), true),
                Err(fault) if shape.has_soft || layout.chosen.contains(&Field::Soft(at)) => {
                    return Err(fault.context("in the soft gold"));
                }
                Err(fault) => _ = shape.soft_fault.get_or_insert_with(|| format!("{fault:#}")),
            }
        }
        self.votes.push(votes);
        self.given.push(given);
        self.weights.extend(weights.map(|weights| (at, weights)));
        Ok(())
    }

    /// Drops the empty positions that a column per annotator leaves in items with fewer annotators.
    fn drop_vacant_seats(&mut self) {
        let taken = |(at, who): (usize, &Annotator)| {
            *who != Annotator::default()
                || self.votes.iter().any(|votes| votes.get(at).is_some_and(Option::is_some))
        };
        let taken: Vec<bool> = self.annotators.iter().enumerate().map(taken).collect();
        fn keep<T>(entries: &mut Vec<T>, taken: &[bool]) {
            let mut taken = taken.iter();
            entries.retain(|_| taken.next() == Some(&true));
        }
        keep(&mut self.annotators, &taken);
        self.votes.iter_mut().for_each(|votes| keep(votes, &taken));
        self.seated = taken;
    }
}

impl Entry {
    fn read(Row { columns, layout, cells, .. }: &mut Row<'_>, field: Field) -> Result<Self> {
        let mut parsed = |at: usize| match field {
            Field::Labels(of) => vote::listed(&columns.subtasks[of], take(&mut cells[at])),
            _ => take(&mut cells[at]).structured(),
        };
        if let Some(at) = layout.column(field) {
            return Ok(match parsed(at)? {
                Cell::List(cells) if !cells.is_empty() => Self::Each(cells),
                Cell::List(_) if matches!(field, Field::Annotator(_)) => Self::One(Cell::Empty),
                one => Self::One(one),
            });
        }
        let mut each = Vec::new();
        for &(number, at) in layout.columns(field) {
            each.resize(layout.seats.len(), Cell::Empty);
            each[layout.seats.partition_point(|seat| Some(*seat) < number)] = match parsed(at)? {
                // Wrapped in a list, a vote cannot be mistaken for one label of a set.
                one if matches!(field, Field::Labels(_)) => one.into_list(),
                one => one,
            };
        }
        Ok(if each.is_empty() { Self::One(Cell::Empty) } else { Self::Each(each) })
    }

    /// Reads a text such as `A,B` as a list, if it has a number of parts that `fits`.
    fn split(&mut self, fits: impl Fn(usize) -> bool) {
        if let Self::One(Cell::Text(text)) = self
            && let parts = text.split(vote::SEPARATORS)
            && text.contains(vote::SEPARATORS)
            && fits(parts.clone().count())
        {
            *self = Self::Each(parts.map(|part| Cell::Text(part.to_owned())).collect());
        }
    }
}

/// The number of annotators, if the row lists any, after checking that all lists agree on it.
///
/// In a subtask of kind `any`, a flat list may be the votes or one set of labels.
fn settle(row: &mut Row<'_>, entries: &mut [(Field, Entry)]) -> Result<Option<usize>> {
    let Row { columns, layout, shapes, .. } = row;
    // A list can be a set of labels only if it has no nested list and no repeated label.
    let may_be_set = |at: usize, cells: &[Cell]| {
        let fresh = |(seat, cell): (usize, &Cell)| {
            !matches!(cell, Cell::List(_)) && !cells[..seat].contains(cell)
        };
        columns.subtasks[at].kind == Kind::Any
            && cells.len() <= columns.subtasks[at].labels.len()
            && cells.iter().enumerate().all(fresh)
            && !columns.says_votes(at)
    };
    let lengths = |entries: &[(Field, Entry)]| -> Vec<(usize, Field)> {
        let length = |(field, entry): &(Field, Entry)| match (field, entry) {
            (Field::Labels(at), Entry::Each(cells)) if may_be_set(*at, cells) => None,
            (_, Entry::Each(cells)) => Some((cells.len(), *field)),
            _ => None,
        };
        entries.iter().filter_map(length).collect()
    };
    if matches!(entries[0], (Field::Annotator(0), Entry::One(_))) {
        let listed = !lengths(entries).is_empty();
        entries[0].1.split(|_| listed || layout.plural);
    }
    let lengths = lengths(entries);
    let size = lengths.first().map(|(size, _)| *size);
    if let Some((other, field)) = lengths.iter().find(|(other, _)| Some(*other) != size) {
        let (first, field) = (columns.name(lengths[0].1), columns.name(*field));
        bail!("{first} lists {} annotators, but {field} lists {other}", lengths[0].0);
    }
    for (field, entry) in entries {
        match (*field, &mut *entry) {
            (Field::Labels(at), Entry::Each(cells)) => {
                let subtask = &columns.subtasks[at];
                let label = |cell: &Cell| vote::label(subtask, &cell.name().ok()?);
                if lengths.contains(&(cells.len(), *field)) {
                    shapes[at].votes = true;
                } else if size != Some(cells.len()) {
                    *entry = Entry::One(Cell::List(take(cells)));
                } else if cells.len() > 1 {
                    // A set cannot mix an inherited label, such as NO, with the subtask's own.
                    shapes[at].votes |=
                        cells.iter().any(|c| label(c).is_none_or(|l| l >= subtask.own));
                    shapes[at].either = true;
                }
            }
            (Field::Annotator(_), _) if !layout.doubtful => entry.split(|n| Some(n) == size),
            _ => {}
        }
    }
    Ok(size)
}
