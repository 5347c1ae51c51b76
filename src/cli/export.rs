//! `harness export`: runs packed as a submission to EXIST or LeWiDi.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;

use super::console;
use crate::data::labels::Form;
use crate::data::lists;
use crate::data::submission::{self, Edition, MAX_RUNS, Submission};
use crate::run::Run;
use crate::{Usage, disk};

type Files = Vec<(String, Vec<u8>)>;

#[derive(Args)]
#[command(after_help = "Examples:
  harness export test-run --team MyLab --edition 2025
  harness export csc-run multipico-run --out lewidi.zip")]
pub struct Export {
    /// Runs on the test set: up to three for EXIST, numbered in this order, or one per LeWiDi set
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<String>,

    /// The team's name, as registered with EXIST
    #[arg(long, value_name = "NAME")]
    team: Option<String>,

    /// The year of EXIST whose file names and format to use
    #[arg(long, value_enum, value_name = "YEAR")]
    edition: Option<Edition>,

    /// Submit only this subtask, given by name or number
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    subtask: Vec<String>,

    /// Submit only one form of labels
    #[arg(long, value_enum, value_name = "FORM")]
    only: Option<Form>,

    /// Accept runs on other items than the test set, which the organisers would reject
    #[arg(long)]
    any_items: bool,

    /// The zip to write, or its folder [default: exist<YEAR>_<TEAM>.zip or lewidi.zip]
    #[arg(long, value_name = "FILE|DIR")]
    out: Option<PathBuf>,

    /// Replace a zip that has other content
    #[arg(long)]
    force: bool,
}

impl Export {
    pub fn execute(self) -> Result<()> {
        let runs: Vec<Run> = self.runs.iter().map(Run::open).collect::<Result<_, _>>()?;
        let is_lewidi = runs[0].task.submission.is_some();
        let (name, files) = if is_lewidi { self.lewidi(&runs)? } else { self.exist(&runs)? };
        let mut path = self.out.unwrap_or_default();
        if path.is_dir() || path.extension().is_none() {
            path.push(format!("{name}.zip"));
        }
        disk::write_all(&[(path.clone(), submission::zip(&files)?)], self.force)?;
        let members: String = files.iter().map(|(member, _)| format!("\n  {member}")).collect();
        console::print(&format!("{}{members}", path.display()))
    }

    fn each(&self, runs: &[Run], mut add: impl FnMut(&Run, &[usize]) -> Result<()>) -> Result<()> {
        let mut add = |run: &Run| {
            let subtasks = run.task.select(&self.subtask)?;
            if let Some(at) = run.unanswered().find(|at| subtasks.contains(at)) {
                let name = &run.task.subtasks[at].name;
                bail!("it has no answers for {name}; pick the others with --subtask");
            }
            add(run, &subtasks)?;
            let checked = if self.any_items { Ok(()) } else { self.check_test_set(run) };
            checked
                .map_err(|faults| anyhow!("{faults}; run the whole test set, or pass --any-items"))
        };
        let mut named = runs.iter().zip(&self.runs);
        named.try_for_each(|(run, name)| {
            add(run).with_context(|| format!("cannot export the run {name}"))
        })
    }

    /// Only the tweets' test ids are known. Other runs must cover a whole file of test items.
    fn check_test_set(&self, run: &Run) -> Result<()> {
        if self.edition.is_some_and(|edition| edition != Edition::Of2026) {
            return submission::check_test_ids(&ids(run));
        }
        let is_sized = !run.task.corpus.sizes.is_empty();
        let is_test = |key: &crate::run::Key| {
            let split = key.split.as_deref().unwrap_or_default();
            split.to_lowercase().starts_with("test") && (key.in_corpus || !is_sized)
        };
        let whole = run.keys.len() == run.record.data.available + run.record.data.empty;
        ensure!(whole && run.keys.iter().all(is_test), "its items are not the test set");
        Ok(())
    }

    fn exist(&self, runs: &[Run]) -> Result<(String, Files)> {
        let (Some(edition), Some(team)) = (self.edition, &self.team) else {
            bail!(Usage("a submission to EXIST needs --team and --edition".into()));
        };
        let too_many = format!("a submission to EXIST takes a RUN at most {MAX_RUNS} times");
        ensure!(runs.len() <= MAX_RUNS, Usage(too_many));
        let mut submission = Submission::new(edition, team, self.only)?;
        self.each(runs, |run, subtasks| {
            submission.add(&run.task, subtasks, &ids(run), &run.predictions)
        })?;
        Ok((submission.name(), submission.files()))
    }

    fn lewidi(&self, runs: &[Run]) -> Result<(String, Files)> {
        let idle = self.team.is_some() || self.edition.is_some();
        ensure!(
            !idle,
            Usage("LeWiDi's files name no team or year; leave out --team and --edition".into())
        );
        let mut files = Files::new();
        self.each(runs, |run, _| {
            let lists = run.task.submission.as_ref().context("its task is none of LeWiDi's")?;
            let items = run.keys.iter().zip(&run.predictions[0]);
            let items = items.map(|(key, own)| (&key.id[..], own, run.panels[key.panel].len()));
            let split = run.keys.first().and_then(|key| key.split.as_deref()).unwrap_or("test");
            let new =
                lists::write(lists, &run.task.subtasks[0], split, items.collect(), self.only)?;
            let taken = files.iter().any(|(name, _)| *name == new[0].0);
            ensure!(!taken, "a submission holds one run for each set");
            files.extend(new);
            Ok(())
        })?;
        Ok(("lewidi".to_owned(), files))
    }
}

fn ids(run: &Run) -> Vec<&str> {
    run.keys.iter().map(|key| key.id.as_str()).collect()
}
