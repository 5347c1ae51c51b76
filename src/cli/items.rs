//! `harness items`: a run's predictions beside the texts.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::console;
use super::input::{Reading, pair};
use crate::data::faults::counted;
use crate::data::{Original, Writer};
use crate::report::items;
use crate::run::Run;
use crate::{Usage, disk};

#[derive(Args)]
#[command(after_help = "Examples:
  harness items first --data EXIST2025_dev.json --errors | less
  harness items first --data EXIST2025_dev.json --id 300001
  harness items posts --data posts.csv --out labelled.xlsx")]
pub struct Items {
    /// A run's name or folder
    run: PathBuf,

    /// The data that it was made on
    #[arg(long, value_name = "FILE")]
    data: PathBuf,

    /// Gold files to join to the data by id
    #[arg(long, value_name = "DIR", conflicts_with = "out")]
    gold: Vec<PathBuf>,

    /// Show only mistakes, the most confident first
    #[arg(long, conflicts_with_all = ["id", "out"])]
    errors: bool,

    /// Show one item, with each view's probabilities and its prompt
    #[arg(long, value_name = "ID", conflicts_with = "out")]
    id: Option<String>,

    /// Show only this subtask; repeat it for more
    #[arg(long, value_name = "NAME", conflicts_with = "out")]
    subtask: Vec<String>,

    /// Write the data's table with the predictions added, as .csv, .tsv, .xlsx or .parquet
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    /// Replace a file that has other content
    #[arg(long, requires = "out")]
    force: bool,

    #[command(flatten)]
    reading: Reading,
}

impl Items {
    pub fn execute(self) -> Result<()> {
        let out =
            self.out.map(|path| Writer::of(&path).map(|writer| (path, writer))).transpose()?;
        let (mut run, mut original) = (Run::open(&self.run)?, Original::default());
        let copy = out.is_some().then_some(&mut original);
        let dataset = self.reading.read_into(&self.data, &run.task, &self.gold, copy)?.dataset;
        let mut pairs = pair(&run, &dataset)?;
        let (found, name) = (pairs.len(), &dataset.name);
        if let Some((path, writer)) = out {
            let same = fs::canonicalize(&path)
                .is_ok_and(|own| fs::canonicalize(&self.data).is_ok_and(|data| own == data));
            ensure!(!same, Usage("--out must not replace --data; choose another name".into()));
            let (header, rows) = run.added_to(original, &pairs);
            disk::write_all(&[(path.clone(), writer.write(&header, &rows)?)], self.force)?;
            let (rows, found) = (counted(rows.len(), "row"), counted(found, "item"));
            return console::print(&format!(
                "Wrote {}: {rows}, with predictions for {found}.",
                path.display()
            ));
        }
        if let changed @ 1.. = run.adopt_gold(&pairs) {
            let changed = counted(changed, "item");
            console::warn(&format!(
                "The gold shown is that of {name}, which differs from the run's for {changed}."
            ));
        }
        let (wanted, mut subtasks) = (run.task.select(&self.subtask)?, run.answered_subtasks());
        subtasks.retain(|(at, _)| wanted.contains(at));
        ensure!(!subtasks.is_empty(), "{} has no answers in that subtask", run.name);
        if let Some(id) = &self.id {
            let pair = pairs.into_iter().find(|(_, item)| item.id == *id);
            let pair = pair.with_context(|| format!("{} has no item {id} of {name}", run.name))?;
            let (item, more) =
                (items::describe(&run, pair, &subtasks), items::explain(&run, pair)?);
            return console::print(&format!("{item}\n{more}"));
        }
        let count = self.errors.then(|| items::keep_errors(&run, &mut pairs, &subtasks));
        let described = pairs.into_iter().map(|pair| items::describe(&run, pair, &subtasks));
        console::print(&count.into_iter().chain(described).collect::<Vec<_>>().join("\n\n"))
    }
}
