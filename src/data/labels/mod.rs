//! Files of gold or predictions.

mod header;
mod pairing;
mod roster;
mod values;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::columns::Columns;
use super::faults::{Faults, quoted};
use super::source::Source;
use super::{ReadOptions, lists, table};
use crate::task::{ListFormat, Lists, Task, Verdict};
pub use pairing::{Pairing, entrants};
pub use roster::{Facts, Roster, Row};
use values::Values;

/// A part of a verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Form {
    /// Chosen labels.
    Hard,
    /// A weight for each label.
    Soft,
    /// Each annotator's labels.
    Each,
}

impl Form {
    /// The two forms that describe the item as a whole.
    pub const BOTH: [Self; 2] = [Self::Hard, Self::Soft];
    pub const ALL: [Self; 3] = [Self::Hard, Self::Soft, Self::Each];

    pub fn name(self) -> &'static str {
        match self {
            Self::Hard => "hard",
            Self::Soft => "soft",
            Self::Each => "per-annotator",
        }
    }

    /// Whether the verdict has this part.
    pub fn is_in(self, verdict: &Verdict) -> bool {
        match self {
            Self::Hard => verdict.hard.is_some(),
            Self::Soft => verdict.soft.is_some(),
            Self::Each => !verdict.each.is_empty(),
        }
    }

    /// Moves this part out of the verdict.
    pub fn take(self, verdict: &mut Verdict) -> Verdict {
        match self {
            Self::Hard => Verdict::new(verdict.hard.take(), None),
            Self::Soft => Verdict::new(None, verdict.soft.take()),
            Self::Each => Verdict { each: std::mem::take(&mut verdict.each), ..Verdict::default() },
        }
    }
}

/// One file's labels for one subtask, in one form.
#[derive(Clone, Debug)]
pub struct Sheet {
    pub path: PathBuf,
    pub subtask: usize,
    /// The part that every verdict has.
    pub form: Form,
    /// Verdicts with their ids, which are unique, in file order.
    pub entries: Vec<(String, Verdict)>,
}

/// The labels of some files.
pub struct Labels<'a> {
    pub options: &'a ReadOptions,
    columns: Columns<'a>,
    pub task: &'a Task,
    /// The subtasks to prefer when a file's labels fit several. Empty means no preference.
    pub likely: Vec<usize>,
    /// The sheets read so far, in order of file name.
    pub sheets: Vec<Sheet>,
    /// The column names of all the files.
    pub names: Vec<String>,
    /// How many of the files' annotators the table of annotators describes.
    pub described: usize,
    /// The faulty files, each with its ids if they are known. A folder or zip may also hold those
    /// of other tasks, so a fault counts only once the file turns out to be needed.
    pub rejected: Vec<(PathBuf, Vec<String>, anyhow::Error)>,
}

impl<'a> Labels<'a> {
    /// From a table with both columns, `prediction` is read if `predictions` is set, and otherwise
    /// `label`.
    pub fn new(task: &'a Task, options: &'a ReadOptions, predictions: bool) -> Result<Self> {
        let columns = Columns::new(Some(task), &options.columns, predictions)?;
        let (likely, sheets, names, described, rejected) = Default::default();
        Ok(Self { options, columns, task, likely, sheets, names, described, rejected })
    }

    /// Adds a file, or every data file in a folder or zip, under the ids that `roster` gives.
    pub fn read(&mut self, path: &Path, roster: &mut Roster) -> Result<()> {
        let before = (self.sheets.len(), self.rejected.len());
        let lists = self.task.submission.as_ref().filter(|_| self.columns.predictions);
        Source::each(path, &mut |source| {
            match lists.and_then(|lists| Some((lists, lists::recognise(lists, &source.path)?))) {
                None => return self.add(source, roster),
                // LeWiDi's datasets reuse the same ids, so only a file's name tells its task.
                Some((_, (_, false))) if source.path != path => {
                    let (file, task) = (source.path.display(), &self.task.name);
                    roster
                        .notes
                        .push(format!("Passed over {file}, which is not named for {task}."));
                }
                Some((lists, (forms, _))) => self.add_lists(lists, forms, source, roster),
            }
            Ok(())
        })?;
        match self.rejected.len() - before.1 {
            _ if self.sheets.len() > before.0 => Ok(()),
            0 => bail!("{} holds no labels", path.display()),
            _ if self.columns.predictions => Ok(()),
            _ => Err(self.rejected.swap_remove(before.1).2),
        }
    }

    fn add_lists(&mut self, lists: &Lists, forms: &[Form], source: Source, roster: &Roster) {
        let (path, subtask) = (&source.path, &self.task.subtasks[0]);
        let sheets = source.text(self.options.encoding).and_then(|text| {
            let sheets = lists::read(lists, subtask, path, &text, forms)?;
            let (lines, items) = (sheets[0].entries.len(), roster.len());
            let fits = lists.format != ListFormat::Of2023 || items == 0 || lines == items;
            ensure!(fits, "it has {lines} lines and no ids, but the gold has {items} items");
            Ok(sheets)
        });
        match sheets.with_context(|| format!("in {}", path.display())) {
            Ok(sheets) => self.sheets.extend(sheets),
            Err(error) => self.rejected.push((source.path, Vec::new(), error)),
        }
    }

    fn add(&mut self, source: Source, roster: &mut Roster) -> Result<()> {
        let path = source.path.clone();
        let mut reader = Values::new(self.task, &self.columns, self.options);
        let seen = table::read(source, self.options, &mut reader);
        let is_whole = seen.is_ok();
        let sheets = seen.and_then(|seen| {
            self.names.extend(seen.keys().cloned());
            let (mut sheets, rows, notes) = reader.finish(&path, &seen, &self.likely)?;
            self.described += reader.described();
            notes.iter().for_each(|note| roster.note(&path, note));
            sheets.retain(|sheet| !sheet.entries.is_empty());
            roster.admit(&path, rows, &mut sheets).and(Ok(sheets))
        });
        match sheets.with_context(|| format!("in {}", path.display())) {
            Ok(sheets) => self.sheets.extend(sheets),
            Err(error) => {
                let ids = if is_whole { reader.ids() } else { Vec::new() };
                ensure!(self.columns.predictions || !ids.is_empty(), error);
                self.rejected.push((path, ids, error));
            }
        }
        Ok(())
    }

    /// Keeps the gold files that have any of the `wanted` ids, such as one split's of several.
    pub fn keep(&mut self, wanted: &HashSet<&str>, roster: &Roster) -> Result<()> {
        let theirs = self.sheets.first().and_then(|sheet| sheet.entries.first());
        let theirs = theirs.map(|(id, _)| quoted(id)).unwrap_or_default();
        self.pass_over(|id| wanted.contains(id));
        if let Some((.., error)) = self.rejected.pop() {
            return Err(error);
        }
        let advice = "; a file with no ids is paired by text, so give both files ids or texts";
        ensure!(
            !self.sheets.is_empty(),
            "the gold has none of these ids: it has ids like {theirs}, not like {}{}",
            quoted(wanted.iter().min().unwrap_or(&"")),
            if roster.numbered { advice } else { "" }
        );
        Ok(())
    }

    /// Drops the files that have no `needed` id, and returns them.
    pub fn pass_over(&mut self, needed: impl Fn(&str) -> bool) -> Vec<PathBuf> {
        let files = self.sheets.iter().filter(|sheet| sheet.entries.iter().any(|e| needed(&e.0)));
        let files: HashSet<PathBuf> = files.map(|sheet| sheet.path.clone()).collect();
        let sheets = self.sheets.extract_if(.., |sheet| !files.contains(&sheet.path));
        let is_foreign = |ids: &[String]| !ids.is_empty() && !ids.iter().any(|id| needed(id));
        let rejected = self.rejected.extract_if(.., |file| is_foreign(&file.1)).map(|file| file.0);
        let mut dropped: Vec<_> = sheets.map(|sheet| sheet.path).chain(rejected).collect();
        dropped.dedup();
        dropped
    }
}

impl Sheet {
    /// Puts each verdict at the index that `place` gives for its id.
    /// Two sheets may hold the same item only if they agree.
    pub fn merge_into(
        self,
        verdicts: &mut [Verdict],
        place: impl Fn(&str) -> Option<usize>,
    ) -> Result<()> {
        let mut faults = Faults::default();
        for (id, new) in self.entries {
            let Some(verdict) = place(&id).map(|at| &mut verdicts[at]) else { continue };
            if self.form.is_in(verdict) && self.form.take(verdict) != new {
                faults.add("other labels in an earlier file", &id);
            }
            verdict.hard = new.hard.or(verdict.hard.take());
            verdict.soft = new.soft.or(verdict.soft.take());
            if self.form == Form::Each {
                verdict.each = new.each;
            }
        }
        faults.check().with_context(|| format!("in {}", self.path.display()))
    }
}
