//! The groups into which a language, or a column named in `--by`, divides items or annotators.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Result, bail, ensure};
use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::columns::{folded, slug};
use super::faults::{examples, quoted};
use super::table::Cell;
use super::{Annotator, Fields, limits};
use crate::Usage;
use crate::task::{ALL, Labelling, Slice, Task};

/// A column that `--by` does not name is kept only if it has at most `VALUES` distinct values of at
/// most `CHARACTERS` characters. A run thus stores the columns that group items, but no free text.
const VALUES: usize = 200;
const CHARACTERS: usize = 60;
/// How many columns are considered, besides those that `--by` names.
const COLUMNS: usize = 256;

/// The columns that divide items into groups, by their paths.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Categories(IndexMap<String, Category>);

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
struct Category {
    /// The distinct values. The first is the empty string, which stands for a blank.
    values: IndexSet<String>,
    /// By item, the index of its value.
    items: Vec<u16>,
}

impl Category {
    fn new() -> Self {
        Self { values: [String::new()].into(), items: Vec::new() }
    }

    fn set(&mut self, item: usize, value: &str) {
        let known = self.values.get_index_of(value);
        self.items.resize(item, 0);
        self.items.push(known.unwrap_or_else(|| self.values.insert_full(value.into()).0) as u16);
    }

    fn get(&self, item: usize) -> &str {
        &self.values[usize::from(self.items.get(item).copied().unwrap_or(0))]
    }
}

impl Categories {
    /// Finds the columns that group the items among their fields, including any that `by` names.
    pub(crate) fn new<'a>(items: impl Iterator<Item = &'a Fields>, by: &[String]) -> Self {
        // For each path: whether `by` names it, and its values until it breaks a limit.
        let mut found: IndexMap<String, (bool, Option<Category>)> = IndexMap::new();
        let mut count = 0;
        for fields in items {
            let mut add = |path: &str, value: &Value| {
                if !found.contains_key(path) {
                    let named = by.iter().any(|name| names(name.trim_start_matches("item."), path));
                    let kept = (named || found.len() < COLUMNS).then(Category::new);
                    found.insert(path.to_owned(), (named, kept));
                }
                let (named, kept) = &mut found[path];
                let Some(category) = kept else { return };
                let value = Cell::from(value).name().ok();
                let value = value.filter(|value| *named || value.chars().count() <= CHARACTERS);
                value.iter().for_each(|value| category.set(count, value));
                let most = if *named { limits::GROUPS } else { VALUES };
                if value.is_none() || category.values.len() > 1 + most {
                    *kept = None;
                }
            };
            fields.values().for_each(|(name, value)| leaves(name, &value, &mut add));
            count += 1;
        }
        let kept = found.into_iter().filter_map(|(path, (named, category))| {
            Some((path, category.filter(|own| named || 2 * (own.values.len() - 1) <= count)?))
        });
        Self(kept.collect())
    }

    /// Gathers categories for a list of items, each given as its source and its index there.
    pub(crate) fn gather(items: &[(&Self, usize)]) -> Self {
        let paths = items.first().into_iter().flat_map(|(first, _)| first.0.keys());
        let column = |path: &String| {
            let mut category = Category::new();
            for (item, (from, at)) in items.iter().enumerate() {
                category.set(item, from.0.get(path)?.get(*at));
            }
            Some((path.clone(), category))
        };
        Self(paths.filter_map(column).collect())
    }

    /// Whether every item's index points to a value.
    pub(crate) fn is_sound(&self) -> bool {
        let fits =
            |own: &Category| own.items.iter().chain(&[0]).all(|&at| own.values.len() > at.into());
        self.0.values().all(fits)
    }
}

/// Visits each value that is neither an object nor blank, with its path.
fn leaves(path: &str, value: &Value, visit: &mut impl FnMut(&str, &Value)) {
    match value {
        Value::Null => {}
        Value::Object(entries) => {
            entries.iter().for_each(|(key, value)| leaves(&format!("{path}.{key}"), value, visit))
        }
        _ => visit(path, value),
    }
}

/// Whether `name` is the path, or the end of it.
fn names(name: &str, path: &str) -> bool {
    let mut ends = path.match_indices('.').map(|(at, _)| &path[at + 1..]).chain([path]);
    ends.any(|end| slug(end) == slug(name))
}

/// For each value, the commonest of those that differ from it only in letter case or Unicode form.
fn usual_spellings<'a>(values: impl Iterator<Item = &'a str>) -> HashMap<&'a str, &'a str> {
    let mut counts: HashMap<&str, usize> = HashMap::new();
    values.for_each(|value| *counts.entry(value).or_default() += 1);
    let mut alike: HashMap<String, BTreeSet<(usize, &str)>> = HashMap::new();
    for (value, count) in counts {
        alike.entry(folded(value)).or_default().insert((count, value));
    }
    let pairs = alike.values().flat_map(|all| all.iter().zip(all.last().into_iter().cycle()));
    pairs.map(|(own, usual)| (own.1, usual.1)).collect()
}

/// What is known about some items. An item has the same index in every list.
pub struct Population<'a> {
    pub task: &'a Task,
    pub languages: Vec<Option<&'a str>>,
    pub panels: Vec<&'a [Annotator]>,
    pub categories: &'a Categories,
    pub gold: &'a Labelling,
}

impl Population<'_> {
    /// All items, those of each language, and the groups of each column in `by`.
    pub fn slices(&self, by: &[String]) -> Result<Vec<Slice>> {
        let languages =
            self.by_item(|at| self.languages[at].filter(|code| *code != ALL).map(Into::into));
        let all = std::iter::once(Slice::all(self.languages.len())).chain(languages);
        Ok(all.chain(self.groups(by)?).collect())
    }

    /// The groups of each column in `by`, without the slices for all items and for languages.
    pub fn groups(&self, by: &[String]) -> Result<Vec<Slice>> {
        let mut all = Vec::new();
        for name in IndexSet::<&String>::from_iter(by) {
            let (item, person) = (name.strip_prefix("item."), name.strip_prefix("annotator."));
            let of_items =
                if person.is_none() { self.of_items(item.unwrap_or(name))? } else { None };
            let of_people =
                item.is_none().then(|| self.of_people(person.unwrap_or(name))).flatten();
            let has_votes = || self.gold.iter().flatten().any(|gold| !gold.each.is_empty());
            let advice = format!("--by {name} groups annotators, but the gold has no votes");
            ensure!(of_people.is_none() || has_votes(), Usage(advice));
            let mut groups = match (of_items, of_people) {
                (Some(_), Some(_)) => bail!(Usage(format!(
                    "both items and annotators have a `{name}`; pass --by item.{name} or --by annotator.{name}"
                ))),
                (None, None) => bail!(Usage(format!(
                    "--by finds no column {} that groups these items or annotators, only {}; it may hold no lists, up to {} values, and one value for all rows of an item or annotator",
                    quoted(name),
                    examples(self.known(), 20),
                    limits::GROUPS
                ))),
                (items, people) => items.or(people).unwrap_or_default(),
            };
            let most = limits::GROUPS;
            ensure!(
                groups.len() <= 1 + most,
                Usage(format!("--by {name} makes over {most} groups"))
            );
            let number = |group: &Slice| group.name.parse().unwrap_or(f64::INFINITY);
            groups.sort_by(|a, b| number(a).total_cmp(&number(b)));
            groups.iter_mut().for_each(|group| group.name.insert_str(0, &format!("{name}=")));
            all.extend(groups);
        }
        Ok(all)
    }

    fn of_items(&self, name: &str) -> Result<Option<Vec<Slice>>> {
        let is = |other: &String| slug(other) == slug(name);
        let mut subtasks = self.task.subtasks.iter().zip(self.gold);
        if let Some((subtask, gold)) =
            subtasks.find(|(s, _)| is(&s.name) || s.columns.iter().any(is))
        {
            let labels = |at: usize| {
                let hard = gold.get(at).and_then(|gold| gold.hard.as_deref());
                subtask.names(hard.unwrap_or_default()).join("|")
            };
            return Ok(Some(self.by_item(|at| Some(labels(at)))));
        }
        if slug(name) == "lang" && self.languages.iter().any(Option::is_some) {
            return Ok(Some(
                self.by_item(|at| Some(self.languages[at].unwrap_or_default().into())),
            ));
        }
        let mut paths: Vec<_> = self.categories.0.keys().filter(|path| names(name, path)).collect();
        for closer in [&is as &dyn Fn(&String) -> bool, &|path| path == name] {
            if paths.iter().any(|path| closer(path)) {
                paths.retain(|path| closer(path));
            }
        }
        let choice = format!("--by {name} could be {}; name one in full", examples(&paths, 5));
        ensure!(paths.len() <= 1, Usage(choice));
        Ok(paths.pop().map(|path| {
            let values = (0..self.languages.len()).map(|at| self.categories.0[path].get(at));
            let usual = usual_spellings(values);
            self.by_item(|at| Some(usual[self.categories.0[path].get(at)].into()))
        }))
    }

    fn by_item(&self, value: impl Fn(usize) -> Option<String>) -> Vec<Slice> {
        let mut groups: BTreeMap<String, Vec<usize>> = BTreeMap::new();
        for at in 0..self.languages.len() {
            value(at).into_iter().for_each(|value| groups.entry(value).or_default().push(at));
        }
        groups.into_iter().map(|(name, items)| Slice { name, items, seats: None }).collect()
    }

    /// Groups annotators by an attribute. Those for whom it is unknown are in no group.
    fn of_people(&self, name: &str) -> Option<Vec<Slice>> {
        let name = super::columns::attribute(name);
        let values = self.panels.iter().copied().flatten().filter_map(|who| who.get(&name));
        let usual = usual_spellings(values);
        let mut groups: BTreeMap<&str, BTreeMap<usize, Vec<usize>>> = BTreeMap::new();
        for (item, panel) in self.panels.iter().enumerate() {
            for (seat, value) in
                (0..).zip(*panel).filter_map(|(at, who)| Some((at, who.get(&name)?)))
            {
                // Ids that differ only in letter case belong to different people.
                let value = if name == "id" { value } else { usual[value] };
                groups.entry(value).or_default().entry(item).or_default().push(seat);
            }
        }
        let slices = groups.into_iter().map(|(value, places)| {
            let (items, seats) = places.into_iter().unzip();
            Slice { name: value.to_owned(), items, seats: Some(seats) }
        });
        Some(slices.collect::<Vec<_>>()).filter(|slices| !slices.is_empty())
    }

    /// The names that `--by` takes.
    fn known(&self) -> IndexSet<&str> {
        let people = self.panels.iter().copied().flatten();
        let attributes = people.flat_map(|who| {
            let known = who.attributes().filter(|(_, value)| value.is_some()).map(|(name, _)| name);
            known.chain(who.id.as_ref().and(Some("annotator")))
        });
        let subtasks = self.task.subtasks.iter().zip(self.gold).map(|(subtask, _)| &subtask.name);
        let own = self.categories.0.keys().chain(subtasks).map(String::as_str);
        own.chain(BTreeSet::from_iter(attributes)).collect()
    }
}
