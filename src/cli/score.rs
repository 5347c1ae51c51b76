//! `harness score`: anyone's predictions against gold.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use clap::Args;
use serde::Serialize;

use super::console;
use super::input::{self, Breakdown, Input};
use crate::data::faults::counted;
use crate::data::labels::{Facts, Form, Labels, Pairing, Roster, Row, Sheet, entrants};
use crate::data::{Annotator, Item, Loaded, ReadOptions};
use crate::metrics::{self, Metrics};
use crate::report::scores::{self, Norm};
use crate::run::{Key, Run};
use crate::task::{Task, Verdict};

#[derive(Args)]
#[command(after_help = "Examples:
  harness score --gold EXIST2025_dev.json --pred predictions.json
  harness score --gold gold/ --pred submission.zip --norm 2023")]
pub struct Score {
    /// Gold files, or a dataset with votes or labels
    #[arg(long, required = true, num_args = 1.., value_name = "FILE|DIR")]
    gold: Vec<PathBuf>,

    /// Predictions in the organisers' JSON or PyEvALL's CSV or TSV, or a submission
    #[arg(long, required = true, num_args = 1.., value_name = "FILE|DIR|ZIP")]
    pred: Vec<PathBuf>,

    /// A dataset that gives the items' languages, when the gold does not
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,

    /// Score only this subtask, given by name or number
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    subtask: Vec<String>,

    /// Score only the items that both sides have, instead of failing on missing ones
    #[arg(long)]
    common: bool,

    /// Like --column, for a table of predictions
    #[arg(long, value_name = "FIELD=NAME", value_parser = input::mapping)]
    pred_column: Vec<(String, String)>,

    /// The edition whose normalisation the table shows
    #[arg(long, value_enum, default_value_t, value_name = "YEAR")]
    norm: Norm,

    /// Also show each label's F1
    #[arg(long)]
    per_label: bool,

    /// Print one JSON object, with every metric at full precision
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    breakdown: Breakdown,

    #[command(flatten)]
    input: Input,
}

#[derive(Serialize)]
struct Outcome {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    files: Vec<String>,
    left_out: usize,
    notes: Vec<String>,
    metrics: Metrics,
}

impl Score {
    pub fn execute(self) -> Result<()> {
        let task = self.input.task()?;
        let (wanted, roster) = (task.select(&self.subtask)?, &mut Roster::default());
        let options = self.input.reading.options(&[]);
        let files = || self.gold.iter().chain(&self.data);
        ReadOptions { encoding: None, ..options.clone() }.check(files())?;
        options.check(files().chain(&self.pred))?;
        let mut gold = Labels::new(&task, &options, false)?;
        gold.likely.clone_from(&wanted);
        self.read_gold(&mut gold, roster)?;
        let (columns, encoding) = (self.pred_column.clone(), self.input.reading.encoding);
        let options = ReadOptions { columns, encoding, ..ReadOptions::default() };
        let mut predictions = Labels::new(&task, &options, true)?;
        predictions.likely = gold.sheets.iter().map(|sheet| sheet.subtask).collect();
        predictions.likely.retain(|at| wanted.contains(at));
        let pairing = self
            .read(&wanted, &mut predictions, roster)
            .and_then(|()| Pairing::new(gold, &mut predictions, roster));
        roster.notes.iter().for_each(|note| console::warn(note));
        let (pairing, mut faults) = (pairing?, faults(&mut predictions));
        let slices = pairing.slices(roster, &self.breakdown.by)?;
        let mut outcomes = Vec::new();
        for (name, sheets) in entrants(predictions.sheets) {
            let paired = pairing.pair(sheets, self.common)?;
            let metrics = metrics::score(&task, &slices, &paired.gold, &paired.predicted);
            let files = paired.files.iter().map(|file| file.display().to_string()).collect();
            let (left_out, notes) = (paired.left_out, paired.notes);
            if !metrics.is_empty() {
                outcomes.push(Outcome { name, files, left_out, notes, metrics });
            } else if paired.faults.is_empty() {
                faults.push(anyhow!("nothing can be scored: {}", notes.join("; ")));
            }
            faults.extend(paired.faults);
        }
        if self.json && !outcomes.is_empty() {
            // The first outcome is at the top, so that one query serves any number of systems.
            let mut object = serde_json::to_value(&outcomes[0])?;
            if outcomes.len() > 1 {
                object["runs"] = serde_json::to_value(&outcomes)?;
            }
            console::print_json(&object)?;
        } else if !outcomes.is_empty() {
            let parts: Vec<_> = outcomes.iter().map(|one| self.describe(&task, one)).collect();
            console::print(&parts.join("\n\n"))?;
        }
        fail(faults)
    }

    fn read_gold(&self, gold: &mut Labels<'_>, roster: &mut Roster) -> Result<()> {
        let (task, options) = (gold.task, gold.options);
        self.gold.iter().try_for_each(|path| gold.read(path, roster))?;
        if let Some(path) = &self.data {
            let Loaded { dataset, textless, .. } = Loaded::read(path, task, options, None)?;
            let rows = dataset.items.iter().chain(&textless).map(Row::from);
            // Its votes serve where the gold has none.
            let has = |at: usize, votes: bool| {
                gold.sheets.iter().any(|own| own.subtask == at && (own.form == Form::Each) == votes)
            };
            let votes = (0..task.subtasks.len())
                .filter(|&at| has(at, false) && !has(at, true))
                .map(|subtask| {
                    let voted = dataset.items.iter().filter(|item| !item.votes[subtask].is_empty());
                    let each = |item: &Item| Verdict {
                        each: item.votes[subtask].clone(),
                        ..Verdict::default()
                    };
                    let entries = voted.map(|item| (item.id.clone(), each(item))).collect();
                    Sheet { path: path.clone(), subtask, form: Form::Each, entries }
                });
            let mut votes: Vec<Sheet> = votes.collect();
            roster.admit(path, rows.collect(), &mut votes)?;
            let ids = gold.sheets.iter().flat_map(|sheet| &sheet.entries).map(|(id, _)| id.clone());
            let ids: HashSet<String> = ids.collect();
            votes.iter_mut().for_each(|sheet| sheet.entries.retain(|(id, _)| ids.contains(id)));
            gold.sheets.extend(votes);
            gold.names.extend(dataset.columns);
            gold.described += dataset.described;
        }
        options.check_annotators(gold.described)?;
        options.check_columns(task, &gold.names, false)
    }

    fn read(
        &self,
        wanted: &[usize],
        predictions: &mut Labels<'_>,
        roster: &mut Roster,
    ) -> Result<()> {
        let task = predictions.task;
        for path in &self.pred {
            let is_table =
                path.ends_with("predictions.csv") && path.with_file_name("run.json").is_file();
            let (run, mut sheets) = if path.join("run.json").is_file() {
                let run = Run::open(path)?;
                let sheets = sheets(&run, task, path)?;
                (run, sheets)
            } else if is_table && let Ok(run) = Run::open(path.with_file_name(".")) {
                // The table is UTF-8, and only its run knows which text each row stands for.
                let options = ReadOptions { encoding: None, ..predictions.options.clone() };
                let mut table = Labels::new(task, &options, true)?;
                table.read(path, &mut Roster::default())?;
                predictions.rejected.append(&mut table.rejected);
                predictions.names.append(&mut table.names);
                // Unless the table was edited, the run's labels for each annotator go with it.
                let own = sheets(&run, task, path).unwrap_or_default();
                let hard = |all: &[Sheet]| {
                    Vec::from_iter(
                        all.iter().filter(|s| s.form == Form::Hard).map(|s| s.entries.clone()),
                    )
                };
                let is_same = hard(&own) == hard(&table.sheets);
                table
                    .sheets
                    .extend(own.into_iter().filter(|sheet| is_same && sheet.form == Form::Each));
                (run, table.sheets)
            } else {
                predictions.read(path, roster)?;
                continue;
            };
            roster.admit(path, rows(&run, roster), &mut sheets)?;
            sheets.iter_mut().for_each(|sheet| reseat(sheet, &run, roster));
            predictions.sheets.extend(sheets);
        }
        predictions.sheets.retain(|sheet| wanted.contains(&sheet.subtask));
        let lacks = |at: &&usize| predictions.sheets.iter().all(|sheet| sheet.subtask != **at);
        let lacking = wanted.iter().find(lacks).filter(|_| !self.subtask.is_empty());
        if lacking.is_some() || predictions.sheets.is_empty() {
            fail(faults(predictions))?;
            let subtask = lacking.map(|&at| format!(" for --subtask {}", task.subtasks[at].name));
            bail!("there are no predictions{}", subtask.unwrap_or_default());
        }
        predictions.options.check_columns(task, &predictions.names, true)
    }

    fn describe(&self, task: &Task, outcome: &Outcome) -> String {
        let mut lines: Vec<String> = outcome.name.iter().cloned().collect();
        lines.push(scores::official_table(task, &outcome.metrics, self.norm));
        if self.per_label {
            lines.push(format!("\n{}", scores::per_label(task, &outcome.metrics)));
        }
        if outcome.left_out > 0 {
            lines.push(format!(
                "Scored on the items in common, without {}. Such scores do not compare with those on the whole gold.",
                counted(outcome.left_out, "gold item")
            ));
        }
        lines.extend(outcome.notes.iter().map(|note| format!("Note: {note}.")));
        lines.join("\n")
    }
}

fn faults(files: &mut Labels<'_>) -> Vec<anyhow::Error> {
    files.rejected.drain(..).map(|(.., error)| error).collect()
}

/// Fails with every file's fault, if there is any.
fn fail(faults: Vec<anyhow::Error>) -> Result<()> {
    let faults: Vec<_> = faults.iter().map(|fault| format!("{fault:#}")).collect();
    ensure!(faults.is_empty(), faults.join("\nerror: "));
    Ok(())
}

/// A run's items. Where it does not say, an id within the file's size may be a row's number.
fn rows(run: &Run, roster: &Roster) -> Vec<Row> {
    let data = &run.record.data;
    let is_small =
        |id: &str| id.parse().is_ok_and(|n: usize| n <= data.available || data.split.is_some());
    let row = |key: &Key| {
        let numbered = key.numbered.unwrap_or_else(|| roster.has_texts && is_small(&key.id));
        let facts = Facts { split: key.split.clone(), ..Facts::default() };
        Row { id: key.id.clone(), numbered, digest: key.digest.clone().into(), facts, text: None }
    };
    run.keys.iter().map(row).collect()
}

/// A run's own predictions.
fn sheets(run: &Run, task: &Task, path: &Path) -> Result<Vec<Sheet>> {
    let name = &run.name;
    ensure!(run.task.has_labels_of(task), "{name} is a run of another task; pass that in --task");
    let answered =
        (0..task.subtasks.len()).filter(|&subtask| run.unanswered().all(|at| at != subtask));
    let sheet = |subtask: usize, form: Form| {
        let entries = run.keys.iter().zip(&run.predictions[subtask]);
        let entries = entries.map(|(key, one)| (key.id.clone(), form.take(&mut one.clone())));
        Sheet { path: path.to_owned(), subtask, form, entries: entries.collect() }
    };
    let sheets = answered.flat_map(|subtask| Form::ALL.map(|form| sheet(subtask, form)));
    Ok(sheets.filter(|sheet| sheet.entries.iter().any(|(_, own)| sheet.form.is_in(own))).collect())
}

/// Puts the labels that a run predicted for each annotator in the order of the gold's annotators.
/// One whom the run does not know gets the item's label.
fn reseat(sheet: &mut Sheet, run: &Run, roster: &Roster) {
    let items = sheet.entries.iter_mut().zip(run.keys.iter().zip(&run.predictions[sheet.subtask]));
    for ((id, verdict), (key, whole)) in items.filter(|_| sheet.form == Form::Each) {
        let (own, facts) = (&run.panels[key.panel], roster.facts(id));
        let Some(panel) = facts.and_then(|facts| facts.annotators.as_ref()) else { continue };
        verdict.each = Annotator::seats(panel, own)
            .map(|at| at.map_or(whole.hard.as_ref(), |at| whole.of_annotator(at)).cloned())
            .collect();
    }
}
