//! Reads a file of labels. Where no column is named after a subtask, the labels decide which it is.

use std::collections::HashSet;
use std::mem::take;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indexmap::IndexSet;

use super::header::Header;
use super::{Facts, Form, Row, Sheet};
use crate::data::columns::{Columns, Field, Layout, slug};
use crate::data::faults::{Faults, examples, quoted};
use crate::data::items::{Items, in_split};
use crate::data::table::{self, Cell, Reader, Seen};
use crate::data::{Item, ReadOptions, official, vote};
use crate::task::{Kind, Subtask, Task, Verdict};

/// A value whose labels are indices into the file's own vocabulary.
enum Value {
    Hard(Vec<usize>),
    /// A weight that is no number is NaN.
    Soft(Vec<(usize, f64)>),
}

pub struct Values<'a> {
    task: &'a Task,
    columns: &'a Columns<'a>,
    options: &'a ReadOptions,
    /// The reader that takes the rows instead, if the first header is a dataset's.
    dataset: Option<Items<'a>>,
    /// Whether the columns to be read are surely not gold that stands beside the predictions.
    certain: bool,
    table: Table,
}

#[derive(Default)]
struct Table {
    layout: Layout,
    header: Header,
    /// Every label name in the file, as written.
    vocabulary: IndexSet<String>,
    entries: Vec<(String, Value)>,
    rows: Vec<Row>,
    faults: Faults,
}

impl<'a> Values<'a> {
    pub fn new(task: &'a Task, columns: &'a Columns<'a>, options: &'a ReadOptions) -> Self {
        let certain = !columns.predictions;
        Self { task, columns, options, dataset: None, certain, table: Table::default() }
    }

    fn value(&mut self, cell: Cell) -> Result<Option<Value>> {
        let (subtasks, words) = (&self.task.subtasks, &mut self.table.vocabulary);
        let known = matches!(&cell, Cell::Text(text) if words.contains(text)
            || subtasks.iter().any(|subtask| subtask.label(text).is_some()));
        let mut intern = |name: String| words.insert_full(name).0;
        let cells = match if known { cell } else { vote::listed(&subtasks[0], cell)? } {
            Cell::Map(entries) => {
                let weights = entries.into_iter().map(|(name, cell)| (intern(name), cell.weight()));
                return Ok(Some(Value::Soft(weights.collect())));
            }
            Cell::List(cells) => cells,
            cell if cell.is_blank() => return Ok(None),
            cell => vec![cell],
        };
        let labels = cells.iter().map(|cell| Ok(intern(cell.name()?)));
        Ok(Some(Value::Hard(labels.collect::<Result<_>>()?)))
    }

    pub fn described(&self) -> usize {
        self.dataset.as_ref().map_or(0, |dataset| dataset.described)
    }

    /// The ids in the file, or none if its items could also be matched by their texts.
    pub fn ids(&self) -> Vec<String> {
        let entries = self.table.entries.iter().filter(|_| self.table.rows.is_empty());
        entries.map(|(id, _)| id.clone()).collect()
    }

    /// The file's sheets, its items, and notes that complete "In the file, ...".
    pub fn finish(
        &mut self,
        path: &Path,
        seen: &Seen,
        likely: &[usize],
    ) -> Result<(Vec<Sheet>, Vec<Row>, Vec<String>)> {
        let mut notes = self.columns.unread_labels(seen);
        if let (Some(rival), false) = (notes.first(), self.certain) {
            bail!("it has labels in more than one column, so name the predictions: {rival}");
        }
        let Some(dataset) = &mut self.dataset else {
            return Ok((self.sheets(path, likely)?, take(&mut self.table.rows), notes));
        };
        let (mut items, mut sheets) = (dataset.finish()?, Vec::new());
        for (at, subtask) in self.task.subtasks.iter().enumerate() {
            let is_blank = items.iter().all(|item| item.gold[at] == Verdict::default());
            if is_blank && dataset.has(Field::Labels(at)) {
                let title = subtask.title();
                notes.push(format!("the column of {title} is blank, so it is not scored"));
            }
            for item in items.iter_mut().filter(|_| !self.columns.predictions) {
                item.gold[at].each = take(&mut item.votes[at]);
            }
            for form in Form::ALL {
                let given = items.iter_mut().filter(|item| form.is_in(&item.gold[at]));
                let entries = given.map(|item| (item.id.clone(), form.take(&mut item.gold[at])));
                let entries = entries.collect();
                sheets.push(Sheet { path: path.to_owned(), subtask: at, form, entries });
            }
        }
        notes.append(&mut dataset.notes);
        let (has_text, is_gold) = (dataset.has_text(), !self.columns.predictions);
        let row = |item: Item| {
            let facts = if is_gold { Facts::from(&item) } else { Facts::default() };
            let Item { id, numbered, text, .. } = item;
            Row { id, numbered, text: has_text.then_some(text), facts, ..Row::default() }
        };
        let tells = |row: &Row| row.numbered || row.text.is_some() || row.facts != Facts::default();
        Ok((sheets, items.into_iter().map(row).filter(tells).collect(), notes))
    }

    /// A sheet of the hard values and a sheet of the soft ones.
    fn sheets(&mut self, path: &Path, allowed: &[usize]) -> Result<Vec<Sheet>> {
        if self.table.entries.is_empty() {
            return self.table.faults.check().and(Ok(Vec::new()));
        }
        let at = self.subtask(path, allowed)?;
        let subtask = &self.task.subtasks[at];
        let Table { vocabulary, entries, faults, .. } = &mut self.table;
        let label = |name: &String| {
            resolve(subtask, name).ok_or_else(|| format!("the unknown label {}", quoted(name)))
        };
        let labels: Vec<_> = vocabulary.iter().map(label).collect();
        let mut seen = HashSet::with_capacity(entries.len());
        let mut verdicts = Vec::with_capacity(entries.len());
        for (id, value) in &mut *entries {
            if !seen.insert((id.as_str(), matches!(value, Value::Hard(_)))) {
                faults.add("a repeated id", id);
            }
            let value = std::mem::replace(value, Value::Hard(Vec::new()));
            verdicts
                .extend(verdict(subtask, &labels, value).map_err(|fault| faults.add(&fault, id)));
        }
        drop(seen);
        let reading = format!("{}, whose labels are {}", subtask.title(), vote::names(subtask));
        faults.check().map_err(|faults| anyhow!("{faults}; read as {reading}"))?;
        let sheet = |form| Sheet { path: path.to_owned(), subtask: at, form, entries: Vec::new() };
        let mut sheets = Form::BOTH.map(sheet);
        for ((id, _), verdict) in take(entries).into_iter().zip(verdicts) {
            sheets[usize::from(verdict.soft.is_some())].entries.push((id, verdict));
        }
        Ok(sheets.into())
    }

    /// The subtask that knows the most of the file's labels. A file that only says NO fits several,
    /// and then the caller's choice and the file's name decide.
    fn subtask(&self, path: &Path, allowed: &[usize]) -> Result<usize> {
        let (subtasks, words) = (&self.task.subtasks, &self.table.vocabulary);
        let known = |subtask| words.iter().filter(|name| resolve(subtask, name).is_some()).count();
        let counts: Vec<usize> = subtasks.iter().map(known).collect();
        let most = counts.iter().copied().max().unwrap_or(0);
        ensure!(
            most > 0 || words.is_empty(),
            "its labels {} belong to no subtask of {}; choose another task with --task",
            examples(words, 5),
            self.task.name
        );
        let mut fitting: Vec<usize> = (0..counts.len()).filter(|&at| counts[at] == most).collect();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let mentions =
            |word: &str| format!("_{}_", slug(&name)).contains(&format!("_{}_", slug(word)));
        let hints: [&dyn Fn(usize) -> bool; 5] = [
            &|at| Form::BOTH.iter().any(|form| official::gold_name(&subtasks[at], *form) == name),
            &|at| allowed.contains(&at),
            &|at| subtasks[at].number.as_ref().is_some_and(|n| mentions(&format!("task{n}"))),
            &|at| mentions(&format!("task{}", at + 1)),
            &|at| mentions(&subtasks[at].name),
        ];
        for hint in hints {
            if fitting.iter().any(|&at| hint(at)) {
                fitting.retain(|&at| hint(at));
            }
        }
        let names = examples(fitting.iter().map(|&at| &subtasks[at].name), 12);
        let advice = "put the right one in the file's name, or score it with --subtask";
        ensure!(fitting.len() == 1, "its labels fit the subtasks {names}; {advice}");
        Ok(fitting[0])
    }
}

impl Reader for Values<'_> {
    fn fit(&self, names: &[String]) -> usize {
        let fields = self.columns.fields(names);
        if !fields.contains(&Field::Id) && !fields.iter().any(|field| field.is_text()) {
            return 0;
        }
        fields.len() + Header::new(self.columns, names).indices().count()
    }

    fn wanted(&self) -> String {
        "columns `id` and `value`".to_owned()
    }

    fn positional(&self) -> &'static [&'static str] {
        &["test_case", "id", "value"]
    }

    fn restores(&self) -> bool {
        self.columns.predictions || self.dataset.as_ref().is_some_and(Items::is_a_runs_table)
    }

    fn header(&mut self, names: &[String]) -> Result<Vec<usize>> {
        if let Some(dataset) = &mut self.dataset {
            return dataset.header(names);
        }
        let header = Header::new(self.columns, names);
        if self.table.entries.is_empty()
            && header.is_dataset(self.columns, names, &mut self.certain)?
        {
            let dataset = Items::new(self.task, self.options, self.columns);
            return self.dataset.insert(dataset).header(names);
        }
        ensure!(
            names.is_empty() || header.indices().next().is_some(),
            "it has {}, but no `value`; name the labels with {} {}=NAME",
            examples(names, 12),
            self.columns.flag(),
            self.task.subtasks[0].name
        );
        let layout = self.columns.layout(names, false)?;
        let read = layout.roles().map(|(_, at)| at).chain(header.indices()).collect();
        (self.table.layout, self.table.header) = (layout, header);
        Ok(read)
    }

    fn row(&mut self, key: Option<&str>, mut cells: Vec<Cell>) -> Result<()> {
        if let Some(dataset) = &mut self.dataset {
            return dataset.row(key, cells);
        }
        let Table { layout, header: Header { values, weights, .. }, rows, .. } = &mut self.table;
        if let Some(wanted) = &self.options.split
            && layout.cell(Field::Split, &cells).present()?.is_some_and(|s| !in_split(&s, wanted))
        {
            return Ok(());
        }
        let mut id = table::id(layout.cell(Field::Id, &cells), key)?;
        if layout.has_text() {
            let numbered = id.is_none() && layout.column(Field::Id).is_none();
            id = id.or(numbered.then(|| (rows.len() + 1).to_string()));
            // A file that `harness gold` wrote joins an item's texts in one column.
            let text = self.columns.text(layout, &cells).map(|(text, _)| text);
            let text =
                text.or_else(|_| layout.cell(Field::Text, &cells).text().map(String::from)).ok();
            rows.extend(id.clone().map(|id| Row { id, numbered, text, ..Row::default() }));
        }
        let id = id.context("it has no id")?;
        let mut found: Vec<Cell> = values.iter().map(|&at| take(&mut cells[at])).collect();
        if !weights.is_empty() {
            let weight = |(at, name): &(usize, String)| (name.clone(), take(&mut cells[*at]));
            found.push(Cell::Map(weights.iter().map(weight).collect()));
        }
        let before = self.table.entries.len();
        for cell in found {
            if let Some(value) = self.value(cell)? {
                self.table.entries.push((id.clone(), value));
            }
        }
        if self.table.entries.len() == before {
            self.table.faults.add("no value", &id);
        }
        Ok(())
    }
}

fn resolve(subtask: &Subtask, name: &str) -> Option<usize> {
    vote::label(subtask, name).or_else(|| vote::not_applicable(subtask, name))
}

/// The verdict, or a fault that completes "3 items with ...". `labels` has the label, or the fault,
/// for each word of the file's vocabulary.
fn verdict(
    subtask: &Subtask,
    labels: &[Result<usize, String>],
    value: Value,
) -> Result<Verdict, String> {
    match value {
        Value::Hard(words) => {
            let labels = words.into_iter().map(|word| labels[word].clone());
            let mut labels = labels.collect::<Result<Vec<_>, _>>()?;
            match (labels.len(), subtask.kind) {
                (0, _) if !vote::allows_none(subtask) => return Err("an empty list".to_owned()),
                (2.., Kind::One) => {
                    return Err("several labels in a subtask that takes one".to_owned());
                }
                _ => labels.sort_unstable(),
            }
            labels.dedup();
            Ok(Verdict::new(Some(labels), None))
        }
        Value::Soft(given) => {
            let given = given.into_iter().map(|(word, weight)| Ok((labels[word].clone()?, weight)));
            Ok(Verdict::new(None, Some(vote::weights(subtask, given)?)))
        }
    }
}
