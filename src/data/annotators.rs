//! A table of annotators, with a row for each.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexSet;

use super::columns::{Columns, Field, attribute};
use super::faults::{counted, examples, quoted};
use super::source::Source;
use super::table::{self, Cell, Reader};
use super::{Annotator, Item, ReadOptions};
use crate::task::Task;

struct Table<'a> {
    columns: &'a Columns<'a>,
    /// The index of the id column in the current header.
    id: Option<usize>,
    header: Vec<(usize, String)>,
    names: IndexSet<String>,
    people: HashMap<String, Annotator>,
}

/// Gives the items' annotators the attributes in the table at `path`. Returns how many annotators
/// the table describes and, if it lacks any, a note that completes "In the data, ...".
pub fn describe(
    items: &mut [Item],
    path: &Path,
    task: &Task,
    options: &ReadOptions,
    columns: &Columns<'_>,
) -> Result<(usize, Option<String>)> {
    let (id, header, names, people) = Default::default();
    let mut table = Table { columns, id, header, names, people };
    let options = ReadOptions { encoding: options.encoding, ..ReadOptions::default() };
    let within = || format!("in {}", path.display());
    table::read(Source::open(path)?, &options, &mut table).with_context(within)?;
    let (mut found, mut lacking) = (BTreeSet::new(), BTreeSet::new());
    let mut panels: HashMap<Arc<Vec<Annotator>>, Arc<Vec<Annotator>>> = HashMap::new();
    for Item { annotators, .. } in items {
        if !panels.contains_key(annotators) {
            let mut panel = annotators.to_vec();
            for who in &mut panel {
                let (id, short) = (who.id.clone(), &task.annotator_prefix);
                let keys = id.iter().flat_map(|id| [id, id.strip_prefix(short).unwrap_or(id)]);
                let row = keys.filter_map(|key| table.people.get(key)).next();
                if row.is_some() { &mut found } else { &mut lacking }.extend(id.clone());
                table.fill(who, row).with_context(within)?;
            }
            panels.insert(Arc::clone(annotators), panel.into());
        }
        *annotators = Arc::clone(&panels[annotators]);
    }
    let note = (!lacking.is_empty()).then(|| {
        let (count, ids) = (counted(lacking.len(), "annotator"), examples(&lacking, 3));
        format!("{count} ({ids}) had no row in {}", path.display())
    });
    Ok((found.len(), note))
}

impl Table<'_> {
    /// Copies the row's attributes to the annotator. One that is unknown is still added, as `None`,
    /// so that a template can test for it.
    fn fill(&self, who: &mut Annotator, row: Option<&Annotator>) -> Result<()> {
        let id = quoted(who.id.as_deref().unwrap_or_default());
        for name in &self.names {
            match (who.slot(name), row.and_then(|row| row.get(name))) {
                (Some(old), Some(new)) if old.to_lowercase() != new.to_lowercase() => {
                    bail!("the {name} of {id} is {}, but the data has {}", quoted(new), quoted(old))
                }
                (old, new) => *old = old.take().or(new.map(str::to_owned)),
            }
        }
        Ok(())
    }

    /// The column of annotators' ids, or else of any ids.
    fn id_column(&self, names: &[String]) -> Option<usize> {
        let holding = |field| (0..names.len()).find(|&at| self.field(&names[at]) == Some(field));
        holding(Field::Annotator(0)).or_else(|| holding(Field::Id))
    }

    fn field(&self, name: &String) -> Option<Field> {
        self.columns.fields(std::slice::from_ref(name)).pop()
    }
}

impl Reader for Table<'_> {
    fn fit(&self, names: &[String]) -> usize {
        self.id_column(names).map_or(0, |_| names.len())
    }

    fn wanted(&self) -> String {
        "column of ids; name it `annotator` or `id`".to_owned()
    }

    fn header(&mut self, names: &[String]) -> Result<Vec<usize>> {
        self.id = self.id_column(names);
        let column = |(at, name): (usize, &String)| match self.field(name) {
            Some(Field::Annotator(0) | Field::Id) => None,
            Some(field @ Field::Annotator(_)) => Some((at, self.columns.name(field).to_owned())),
            // pandas gives its index a column without a name.
            _ => (!name.starts_with("Unnamed: ")).then(|| (at, attribute(name))),
        };
        self.header = names.iter().enumerate().filter_map(column).collect();
        let mut seen = IndexSet::new();
        if let Some((_, name)) = self.header.iter().find(|(_, name)| !seen.insert(name.clone())) {
            bail!("two columns hold the {name}");
        }
        self.names.extend(seen);
        Ok((0..names.len()).collect())
    }

    fn row(&mut self, key: Option<&str>, cells: Vec<Cell>) -> Result<()> {
        let id = table::id(self.id.map_or(&Cell::Empty, |at| &cells[at]), key)?;
        let id = id.with_context(|| format!("it has no {}", self.wanted()))?;
        let mut who = Annotator::default();
        for (at, name) in &self.header {
            *who.slot(name) = cells[*at].attribute().with_context(|| format!("in {name}"))?;
        }
        let known = self.people.entry(id.clone()).or_insert_with(|| who.clone());
        ensure!(*known == who, "the annotator {} has two rows that differ", quoted(&id));
        Ok(())
    }
}
