//! `harness report`: the leaderboard and an analysis of each run, as one HTML page.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use super::console;
use super::input::{Breakdown, Input};
use super::leaderboard::Field;
use crate::rank::Extent;
use crate::{Usage, disk, report};

#[derive(Args)]
#[command(after_help = "Example:
  harness report --data EXIST2025_dev.json --out errors.html")]
pub struct Report {
    /// The page to write
    #[arg(long, value_name = "FILE", default_value = "report.html")]
    out: PathBuf,

    /// Adds a list of errors, which puts these items' texts in the page
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,

    #[command(flatten)]
    breakdown: Breakdown,

    #[command(flatten)]
    field: Field,

    #[command(flatten)]
    input: Input,
}

impl Report {
    pub fn execute(self) -> Result<()> {
        disk::check_replaceable(&self.out, "<title>harness report</title>", "a report")?;
        let Input { task, reading } = &self.input;
        let advice = "a report takes annotators from its runs; pass --annotators to `harness run`";
        ensure!(reading.annotators.is_none(), Usage(advice.into()));
        ensure!(
            self.data.is_some() || (!reading.is_given() && task == "exist"),
            Usage("--task, --split, --column, --sheet and --encoding apply only to --data".into())
        );
        let (mut runs, by) = (self.field.load()?, &self.breakdown.by);
        // Runs on other data need not have the columns.
        let results = runs.iter_mut().filter(|_| !by.is_empty()).map(|run| run.break_down(by));
        let (done, failed): (Vec<_>, Vec<_>) = results.partition(Result::is_ok);
        for error in failed.into_iter().filter_map(Result::err) {
            ensure!(!done.is_empty(), error);
            console::warn(&format!("Not broken down: {error:#}"));
        }
        // The errors' labels come from the runs, so any of their tasks that reads the file will do.
        let named = self.input.task()?.name;
        let task = &runs.iter().find(|run| run.task.name == named).unwrap_or(&runs[0]).task;
        let loaded = self.data.map(|path| self.input.reading.read(&path, task, &[])).transpose()?;
        let (boards, dataset) =
            (self.field.boards(&runs, Extent::Shown)?, loaded.map(|loaded| loaded.dataset));
        let papers = self.field.papers(&boards);
        let page = report::html::page(&boards, &papers, dataset.as_ref(), self.field.testing)?;
        disk::write(&self.out, page.as_bytes())?;
        let texts = " It holds item texts, so mind the corpus's terms before you share it.";
        let texts = if dataset.is_some() { texts } else { "" };
        console::print(&format!("Wrote {}.{texts}", self.out.display()))
    }
}
