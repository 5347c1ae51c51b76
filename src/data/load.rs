//! Reads a dataset and joins its gold.

use std::collections::HashMap;
use std::mem::take;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::Encoding;

use super::columns::{Columns, Field};
use super::faults::{Faults, examples};
use super::items::{ColumnsUsed, Items, NO_SPLITS};
use super::labels::{Form, Labels, Roster, Row};
use super::original::{Copying, Original};
use super::source::{Format, Source};
use super::table::{self, Reader};
use super::{Dataset, Item};
use crate::Usage;
use crate::task::{Task, Verdict};

/// How to read a dataset.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    /// Keeps only this split. `dev` also selects `DEV_EN` and `DEV_ES`.
    pub split: Option<String>,
    /// Gold files, folders or zips, joined by id or text. They replace the dataset's own gold,
    /// and its votes if they have any.
    pub gold: Vec<PathBuf>,
    /// Pairs of a field or subtask and the column that holds it.
    pub columns: Vec<(String, String)>,
    /// A table of the annotators' attributes, with a row for each.
    pub annotators: Option<PathBuf>,
    /// The sheet to read, in a workbook with several.
    pub sheet: Option<String>,
    /// The encoding of text tables, if not UTF-8.
    pub encoding: Option<&'static Encoding>,
}

impl ReadOptions {
    /// Refuses a sheet or an encoding that applies to none of the `files` that a command reads.
    pub(crate) fn check<'a>(&'a self, files: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
        let (mut sheet, mut encoding) = (self.sheet.is_some(), self.encoding.is_some());
        for path in files.into_iter().chain(&self.gold).chain(&self.annotators) {
            // The check is skipped for a pipe, which can be read only once.
            if !(sheet || encoding) || !(path.is_file() || path.is_dir()) {
                return Ok(());
            }
            Source::each(path, &mut |source| {
                sheet &= !source.is_workbook();
                encoding &= source.format() != Format::Text;
                Ok(())
            })?;
        }
        ensure!(!sheet, Usage("no data file is a workbook; leave out --sheet".into()));
        ensure!(!encoding, Usage("no file is a CSV or text table; leave out --encoding".into()));
        Ok(())
    }

    /// Fails if a table of annotators was given but `described` none of the data's annotators.
    pub(crate) fn check_annotators(&self, described: usize) -> Result<()> {
        let path = self.annotators.as_ref().filter(|_| described == 0);
        let advice = "the data must name its annotators, by the same ids; if the table leaves out their start, set `annotator_prefix` in the task file";
        path.map_or(Ok(()), |path| {
            bail!("{} has none of the data's annotators: {advice}", path.display())
        })
    }

    /// Fails if `--column` or `--split` needs a column that is not among the files' `columns`.
    pub fn check_columns(&self, task: &Task, columns: &[String], predictions: bool) -> Result<()> {
        let known = Columns::new(Some(task), &self.columns, predictions)?;
        ensure!(self.split.is_none() || known.fields(columns).contains(&Field::Split), NO_SPLITS);
        known.check_chosen(columns)
    }
}

/// A dataset, and how its file was understood.
#[derive(Clone, Debug)]
pub struct Loaded {
    pub dataset: Dataset,
    /// The columns that each field came from.
    pub columns: ColumnsUsed,
    pub ignored: Vec<String>,
    /// The items that were left out for having no text.
    pub textless: Vec<Item>,
}

/// Reads a dataset in any supported form.
pub fn load(path: &Path, task: &Task, options: &ReadOptions) -> Result<Dataset> {
    Ok(Loaded::read(path, task, options, None)?.dataset)
}

/// Reads a dataset that is already in memory, such as a built-in one.
pub fn parse(name: &str, bytes: &[u8], task: &Task, options: &ReadOptions) -> Result<Dataset> {
    Ok(Loaded::from(Source { path: name.into(), bytes: bytes.to_vec() }, task, options, None)?
        .dataset)
}

impl Loaded {
    /// Reads a file, and copies its rows into `original` if that is given.
    pub fn read(
        path: &Path,
        task: &Task,
        options: &ReadOptions,
        original: Option<&mut Original>,
    ) -> Result<Self> {
        Self::from(Source::open(path)?, task, options, original)
    }

    fn from(
        source: Source,
        task: &Task,
        options: &ReadOptions,
        mut original: Option<&mut Original>,
    ) -> Result<Self> {
        let path = source.path.clone();
        let columns = Columns::new(Some(task), &options.columns, false)?;
        let mut reader = Items::new(task, options, &columns);
        let within = || format!("in {}", path.display());
        let seen = match &mut original {
            Some(original) => table::read(source, options, &mut Copying(&mut reader, original)),
            None => table::read(source, options, &mut reader),
        };
        let seen = seen.with_context(within)?;
        let mut names: Vec<_> = seen.keys().cloned().collect();
        if !reader.has_text() {
            bail!("{}: it has {}, but no {}", within(), examples(&names, 12), reader.wanted());
        }
        let mut items = reader.finish().with_context(within)?;
        if let Some(original) = original {
            original.ids = items.iter().map(|item| item.id.clone()).collect();
        }
        let used = |name: &&String| reader.used.values().any(|names| names.contains(*name));
        let ignored = names.iter().filter(|name| !used(name)).cloned().collect();

        let mut roster = Roster::default();
        if !options.gold.is_empty() {
            let joined = join(&mut items, &path, task, options, &mut roster);
            let context = || format!("cannot join the gold to {}", path.display());
            names.extend(joined.with_context(context)?);
        }

        let whole = task.corpus.whole(items.iter().map(|i| (&i.id[..], i.split.as_deref())));
        items.iter_mut().zip(whole).for_each(|(item, whole)| item.whole_split = whole);
        let textless: Vec<_> = items.extract_if(.., |item| item.text.trim().is_empty()).collect();
        let mut empty = Faults::default();
        textless.iter().for_each(|item| empty.add("no text", &item.id));
        ensure!(!items.is_empty(), "{}: it has only items with no text", within());
        let left_out = empty.phrases().map(|found| format!("left out {found}"));
        for note in reader.notes.into_iter().chain(left_out).chain(columns.unread_labels(&seen)) {
            roster.note(&path, &note);
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let (empty, notes) = (textless.len(), roster.notes);
        let dataset =
            Dataset { name, items, empty, notes, columns: names, described: reader.described };
        Ok(Self { dataset, ignored, textless, columns: reader.used })
    }
}

/// Joins the gold files to the items, and returns the names of those files' columns.
fn join(
    items: &mut [Item],
    path: &Path,
    task: &Task,
    options: &ReadOptions,
    roster: &mut Roster,
) -> Result<Vec<String>> {
    let renamed = roster.admit(path, items.iter().map(Row::from).collect(), &mut [])?;
    // `--split`, `--sheet` and `--annotators` apply to the data, and not to its gold files.
    let options = &ReadOptions { split: None, sheet: None, annotators: None, ..options.clone() };
    let mut labels = Labels::new(task, options, false)?;
    options.gold.iter().try_for_each(|path| labels.read(path, roster))?;
    let ids = items.iter().map(|item| renamed.get(&item.id).unwrap_or(&item.id).clone());
    let index: HashMap<String, usize> = ids.zip(0..).collect();
    labels.keep(&index.keys().map(String::as_str).collect(), roster)?;
    if labels.sheets.iter().any(|sheet| sheet.form == Form::Each) {
        for (id, &at) in &index {
            let panel = roster.facts(id).and_then(|facts| facts.annotators.clone());
            items[at].annotators = panel.unwrap_or_default();
        }
    }
    for at in 0..task.subtasks.len() {
        let gold = |item: &mut Item| Verdict {
            each: take(&mut item.votes[at]),
            ..take(&mut item.gold[at])
        };
        let mut verdicts: Vec<_> = items.iter_mut().map(gold).collect();
        // A gold file leaves out tied items, so its form of gold is first cleared for all items.
        for sheet in labels.sheets.iter().filter(|sheet| sheet.subtask == at) {
            verdicts.iter_mut().for_each(|verdict| _ = sheet.form.take(verdict));
        }
        for sheet in labels.sheets.extract_if(.., |sheet| sheet.subtask == at) {
            sheet.merge_into(&mut verdicts, |id| index.get(id).copied())?;
        }
        for (item, Verdict { hard, soft, mut each }) in items.iter_mut().zip(verdicts) {
            each.resize(if each.is_empty() { 0 } else { item.annotators.len() }, None);
            (item.gold[at], item.votes[at]) = (Verdict::new(hard, soft), each);
        }
    }
    Ok(labels.names)
}
