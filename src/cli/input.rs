//! The options of every verb that reads data.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use encoding_rs::Encoding;

use crate::data::{Dataset, Item, Loaded, Original, ReadOptions};
use crate::run::Run;
use crate::task::Task;

#[derive(Args)]
pub struct Breakdown {
    /// Break the scores down by this column of the items or annotators; repeat it for more
    #[arg(long, value_name = "COLUMN")]
    pub by: Vec<String>,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Reading data")]
pub struct Input {
    /// A built-in task, such as exist, edos or csc, or a task file
    #[arg(long, default_value = "exist", value_name = "NAME|FILE")]
    pub task: String,

    #[command(flatten)]
    pub reading: Reading,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Reading data")]
pub struct Reading {
    /// Read only this split of a file that holds several
    #[arg(long, value_name = "NAME")]
    pub split: Option<String>,

    /// The column that holds a field (id, text, lang, gender, ...) or a subtask's labels
    #[arg(long = "column", value_name = "FIELD=NAME", value_parser = mapping)]
    pub columns: Vec<(String, String)>,

    /// A table of the annotators' attributes, with a row for each
    #[arg(long, value_name = "FILE")]
    pub annotators: Option<PathBuf>,

    /// The sheet to read, in a workbook that has several with data
    #[arg(long, value_name = "NAME")]
    pub sheet: Option<String>,

    /// The encoding of CSV and other text tables, such as windows-1252 [default: UTF-8]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    pub encoding: Option<&'static Encoding>,
}

impl Input {
    pub fn task(&self) -> Result<Task> {
        Ok(Task::load(&self.task)?)
    }
}

impl Reading {
    /// Whether any of its flags was given.
    pub fn is_given(&self) -> bool {
        let Self { split, columns, annotators, sheet, encoding } = self;
        let given = [split.is_some(), annotators.is_some(), sheet.is_some(), encoding.is_some()];
        given.contains(&true) || !columns.is_empty()
    }

    /// The options for a dataset whose labels may come from the files in `gold`.
    pub fn options(&self, gold: &[PathBuf]) -> ReadOptions {
        ReadOptions {
            split: self.split.clone(),
            gold: gold.to_vec(),
            columns: self.columns.clone(),
            annotators: self.annotators.clone(),
            sheet: self.sheet.clone(),
            encoding: self.encoding,
        }
    }

    /// Reads a command's only dataset, and prints the reader's notes.
    pub fn read(&self, path: &PathBuf, task: &Task, gold: &[PathBuf]) -> Result<Loaded> {
        self.read_into(path, task, gold, None)
    }

    /// The same. An `original` gets a copy of the file's rows.
    pub fn read_into(
        &self,
        path: &PathBuf,
        task: &Task,
        gold: &[PathBuf],
        original: Option<&mut Original>,
    ) -> Result<Loaded> {
        let options = self.options(gold);
        options.check([path])?;
        let loaded = Loaded::read(path, task, &options, original)?;
        options.check_columns(task, &loaded.dataset.columns, false)?;
        options.check_annotators(loaded.dataset.described)?;
        loaded.dataset.notes.iter().for_each(|note| super::console::warn(note));
        Ok(loaded)
    }
}

/// A run's items with those of a dataset, after a note on any that the dataset lacks.
pub fn pair<'a>(run: &Run, dataset: &'a Dataset) -> Result<Vec<(usize, &'a Item)>> {
    let pairs = run.pair(dataset)?;
    let (name, found, all) = (&dataset.name, pairs.len(), run.keys.len());
    if found < all {
        let note = format!(
            "{name} has the texts of only {found} of the run's {all} items. The others are left out."
        );
        super::console::warn(&note);
    }
    Ok(pairs)
}

fn encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(name.as_bytes())
        .ok_or("expected a name such as windows-1252, latin1, macintosh or shift_jis")
}

pub fn mapping(argument: &str) -> Result<(String, String), String> {
    let (field, column) =
        argument.split_once('=').ok_or("expected FIELD=NAME, such as text=body")?;
    Ok((field.to_owned(), column.to_owned()))
}
