//! The data side of a run, read and checked once.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use indexmap::IndexSet;
use rayon::prelude::*;

use super::{DataRecord, Key, Shard};
use crate::Usage;
use crate::data::{self, Annotator, Categories, Dataset, Item, Job, Population, ReadOptions};
use crate::error::{Error, typed};
use crate::hash;
use crate::progress::Progress;
use crate::task::Task;

const SAMPLE: &[u8] = include_bytes!("../../sample/invented.json");

/// Where a study's data comes from.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// The items to label. Without it, the built-in sample.
    pub data: Option<PathBuf>,
    /// How to read them.
    pub options: ReadOptions,
    /// Tables of id and text.
    pub translations: Vec<PathBuf>,
    /// Items to learn from.
    pub train: Vec<PathBuf>,
    /// How to read those.
    pub train_options: ReadOptions,
    /// Columns of the items or annotators to break the scores down by.
    pub by: Vec<String>,
    /// The size of a seeded sample.
    pub limit: Option<usize>,
    /// Whether that takes the labelled items before any other.
    pub labelled_first: bool,
    /// Decides every random choice.
    pub seed: u64,
}

/// A task with its data.
#[derive(Clone, Debug)]
pub struct Study {
    /// What to label.
    pub task: Task,
    /// The items to label.
    pub dataset: Dataset,
    /// Items to learn from, none with the text of an item to label.
    pub train: Vec<Item>,
    /// Decides every random choice.
    pub seed: u64,
    /// Whether calibration is off, whatever the prompt says.
    pub raw: bool,
    /// The indices of the subtasks to ask about.
    pub(super) subtasks: Vec<usize>,
    /// In how many folds its own labels are used, if they are.
    pub(super) folds: Option<usize>,
    /// Whether the files gave any item a translation.
    has_translations: bool,
    /// Where its items stand in the whole, if it is a shard.
    rows: Vec<usize>,
    pub(super) by: Vec<String>,
    pub(super) categories: Categories,
    pub(super) data: DataRecord,
    pub(super) shard: Option<Shard>,
    /// Hashes of the training items as they were given: of their texts and gold, and of the rest.
    training: Option<(String, String)>,
    pub(super) train_excluded: usize,
    /// A hash of what is known about the items beside their texts and gold.
    pub(super) metadata: String,
    /// Hashes of their other columns, and of the training items'. Only a prompt can read those.
    pub(super) fields: [String; 2],
}

impl Study {
    /// Reads the files.
    pub fn load(task: Task, sources: &Sources, progress: &dyn Progress) -> crate::Result<Self> {
        typed(Error::Input, || Self::read(task, sources, None, progress))
    }

    /// The same, with a `given` dataset in place of the data file.
    pub(super) fn read(
        task: Task,
        sources: &Sources,
        given: Option<Dataset>,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let files = [&sources.train, &sources.train_options.gold, &sources.translations];
        sources.options.check(sources.data.iter().chain(files.into_iter().flatten()))?;
        let mut dataset = match (given, &sources.data) {
            (Some(dataset), _) => dataset,
            (None, Some(path)) => data::load(path, &task, &sources.options)?,
            _ if task.name == "exist" => {
                data::parse("sample.json", SAMPLE, &task, &sources.options)?
            }
            _ => {
                bail!(Usage(format!("the task {} has no built-in sample; pass --data", task.name)))
            }
        };
        dataset.notes.iter().for_each(|note| progress.note(note));
        sources.options.check_annotators(dataset.described)?;
        let mut train = Vec::new();
        for path in &sources.train {
            let Dataset { items, notes, columns, .. } =
                data::load(path, &task, &sources.train_options)?;
            notes.iter().for_each(|note| progress.note(note));
            let labelled = items.iter().any(Item::is_labelled);
            let (path, name) = (path.display(), &task.subtasks[0].name);
            let advice = "pass --train-gold DIR, or name their column with --column";
            ensure!(
                labelled,
                Usage(format!("--train {path} has no labels for `{name}`; {advice}"))
            );
            train.extend(items);
            dataset.columns.extend(columns);
        }
        sources.options.check_columns(&task, &dataset.columns, false)?;
        let (tables, options) = (&sources.translations, &sources.options);
        data::attach_translations(tables, options, &mut dataset.items, &mut train)?;
        let available = dataset.items.len();
        if let Some(limit) = sources.limit {
            let idle = sources.labelled_first && !dataset.items.iter().any(Item::is_labelled);
            ensure!(
                !idle,
                Usage("the data has no labels, so --labelled-first would change nothing".into())
            );
            dataset = dataset.sample(limit, sources.seed, sources.labelled_first);
        }
        let items = dataset.items.len();
        let lacking = dataset.items.iter().filter(|item| item.translation.is_none()).count();
        if !tables.is_empty() && lacking > 0 {
            progress
                .note(&format!("--translations has no text for {lacking} of the {items} items."));
        }
        let training = (!train.is_empty()).then(|| training_hashes(&train));

        let fields = [&dataset.items, &train].map(|items| fields_hash(items));

        let rivals = if train.is_empty() { &[] } else { &dataset.items[..] };
        let texts: HashSet<String> = rivals.iter().map(Item::wording).collect();
        let given = train.len();
        train.retain(|item| !texts.contains(&item.wording()));
        let train_excluded = given - train.len();
        if train_excluded > 0 {
            ensure!(
                !train.is_empty(),
                "every text in --train is also in --data; pick a part of each with --train-split and --split"
            );
            progress.note(&format!("Left out {train_excluded} of {given} training rows, whose text is in the evaluation data."));
        }
        let data = DataRecord {
            name: dataset.name.clone(),
            split: sources.options.split.clone(),
            items,
            available,
            labelled_first: sources.labelled_first,
            empty: dataset.empty,
            fingerprint: fingerprint(&dataset.items),
            invented: sources.data.is_none(),
            common: false,
        };
        let describe = |item: &Item| hash::short(&(&item.id, item.whole_split, metadata(item)));
        let categories = categories(&task, &dataset, &sources.by)?;
        Ok(Self {
            by: sources.by.clone(),
            subtasks: task.select(&[])?,
            folds: None,
            categories,
            fields,
            has_translations: dataset.items.iter().any(|item| item.translation.is_some()),
            metadata: unordered(&dataset.items, describe),
            task,
            dataset,
            train,
            seed: sources.seed,
            raw: false,
            rows: Vec::new(),
            data,
            shard: None,
            training,
            train_excluded,
        })
    }

    /// Hashes of what a system is given to learn from, as in `training`, and of its other columns.
    /// One that `learns` in folds is the same system as one that is given that data as --train.
    pub(super) fn taught(&self, learns: bool) -> Option<((String, String), String)> {
        if !learns || self.folds.is_none() {
            return Some((self.training.clone()?, self.fields[1].clone()));
        }
        let items = [&self.dataset.items[..], &self.train].concat();
        Some((training_hashes(&items), fields_hash(&items)))
    }

    /// The same study on the items for which `kept` is true, which must be a random sample.
    pub(crate) fn sample(&self, kept: &[bool]) -> Self {
        let mut study = self.clone();
        study.retain(&Vec::from_iter((0..kept.len()).filter(|&at| kept[at])));
        study.data.items = study.dataset.items.len();
        study.data.fingerprint = fingerprint(&study.dataset.items);
        study
    }

    /// Keeps only the shard's items.
    pub(super) fn keep(&mut self, shard: Shard) {
        let rows = shard.deal(&self.dataset.items);
        self.retain(&rows);
        (self.rows, self.shard) = (rows, Some(shard));
    }

    fn retain(&mut self, rows: &[usize]) {
        let items = &mut self.dataset.items;
        *items = rows.iter().map(|&at| std::mem::take(&mut items[at])).collect();
        self.categories =
            Categories::gather(&Vec::from_iter(rows.iter().map(|&at| (&self.categories, at))));
    }

    /// The job of labelling its items.
    pub fn job<'a>(&'a self, cache: &'a std::path::Path, progress: &'a dyn Progress) -> Job<'a> {
        Job {
            task: &self.task,
            subtasks: &self.subtasks,
            items: &self.dataset.items,
            train: &self.train,
            seed: self.seed,
            raw: self.raw,
            has_translations: self.has_translations,
            cache,
            progress,
        }
    }

    pub(super) fn keys(&self) -> (Vec<Key>, Vec<Vec<Annotator>>) {
        let mut panels: IndexSet<&[Annotator]> = IndexSet::new();
        let keys = self.dataset.items.iter().enumerate().map(|(at, item)| Key {
            id: item.id.clone(),
            numbered: Some(item.numbered),
            lang: item.lang.clone(),
            digest: item.digest(),
            wording: item.wording(),
            row: self.rows.get(at).copied().unwrap_or(at),
            in_corpus: item.whole_split,
            panel: panels.insert_full(&item.annotators).0,
            split: item.split.clone(),
        });
        (keys.collect(), panels.into_iter().map(<[_]>::to_vec).collect())
    }
}

/// The columns that divide the items into groups, after checking that `by` names such columns.
fn categories(task: &Task, dataset: &Dataset, by: &[String]) -> Result<Categories> {
    let items = &dataset.items;
    let categories = Categories::new(items.iter().map(|item| &item.fields), by);
    if !by.is_empty() {
        let gold = &dataset.gold();
        let labelled = items.iter().any(Item::is_labelled);
        ensure!(labelled, Usage("the data has no labels, so --by would change nothing".into()));
        let languages = items.iter().map(|item| item.lang.as_deref()).collect();
        let panels = items.iter().map(|item| &item.annotators[..]).collect();
        Population { task, languages, panels, categories: &categories, gold }.groups(by)?;
    }
    Ok(categories)
}

fn training_hashes(items: &[Item]) -> (String, String) {
    let rest = |item: &Item| hash::short(&(item.own_id(), &item.text, metadata(item)));
    (unordered(items, |item| hash::short(&(item.content(), &item.gold))), unordered(items, rest))
}

fn fields_hash(items: &[Item]) -> String {
    unordered(items, |item| hash::short(&(item.own_id(), &item.text, &item.fields)))
}

fn fingerprint(items: &[Item]) -> String {
    unordered(items, |item| {
        let mut gold = item.gold.clone();
        let hard = gold.iter_mut().flat_map(|verdict| &mut verdict.hard);
        hard.for_each(|labels| labels.sort_unstable());
        hash::short(&(&item.id, item.content(), gold))
    })
}

fn metadata(item: &Item) -> impl serde::Serialize {
    (&item.lang, &item.translation, &*item.annotators, &item.votes)
}

fn unordered(items: &[Item], describe: impl Fn(&Item) -> String + Sync + Send) -> String {
    let mut digests: Vec<String> = items.par_iter().map(describe).collect();
    digests.sort_unstable();
    hash::short(&digests)
}
