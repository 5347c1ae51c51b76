//! `harness leaderboard`: every run, ranked against those on the same data.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use rayon::prelude::*;

use super::console::{self, Console};
use crate::Usage;
use crate::data::faults::examples;
use crate::progress::Progress;
use crate::rank::{self, Board, Extent};
use crate::report::board;
use crate::report::paper::Paper;
use crate::report::table::Table;
use crate::run::{RESULTS, Recipe, Run};
use crate::task::Metric;

#[derive(Args)]
#[command(after_help = "Examples:
  harness leaderboard --decoding fitted
  harness leaderboard --format latex --name \"dev=Llama 3.1\" > table.tex")]
pub struct Leaderboard {
    /// How to print it
    #[arg(long, value_enum, default_value = "terminal")]
    format: Format,

    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,

    /// In Markdown or LaTeX, print a table with intervals for each subtask
    #[arg(long, conflicts_with = "caption")]
    detailed: bool,

    /// The LaTeX table's label [default: tab:results]
    #[arg(long, value_name = "KEY", value_parser = label, conflicts_with = "detailed")]
    label: Option<String>,

    #[command(flatten)]
    field: Field,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Terminal,
    #[value(alias = "md")]
    Markdown,
    Csv,
    Json,
    Latex,
}

/// Which runs to rank, and how.
#[derive(Args)]
pub struct Field {
    /// Runs, or folders of runs [default: results/]
    #[arg(value_name = "RUN")]
    runs: Vec<PathBuf>,

    /// What to rank by, such as macro_f1, auc or recall.YES [default: the task's first, or icm]
    #[arg(long, value_name = "KEY")]
    metric: Option<Metric>,

    /// The metrics that tables show, such as macro_f1,auc [default: the task's]
    #[arg(long, value_name = "KEYS", value_delimiter = ',')]
    show: Vec<Metric>,

    /// What tables call a run; repeat it for more
    #[arg(long, value_name = "RUN=NAME")]
    name: Vec<String>,

    /// The caption of the table for a paper
    #[arg(long, value_name = "TEXT")]
    caption: Option<String>,

    /// Use only the items that all runs have
    #[arg(long)]
    common: bool,

    /// Decode every run in this way, cross-fitted if it takes labels
    #[arg(long, value_enum)]
    decoding: Option<Recipe>,

    /// Leave the time out of tables, as for runs from different or busy machines
    #[arg(long)]
    no_time: bool,

    #[command(flatten)]
    pub testing: rank::Testing,
}

impl Field {
    /// The runs that have scores. One that was only found in a folder may be left out, with a note.
    pub fn load(&self) -> Result<Vec<Run>> {
        let console = &Console::default();
        let mut folders =
            if self.runs.is_empty() { Run::list(RESULTS.as_ref()) } else { Vec::new() };
        for path in &self.runs {
            let found = Run::list(path);
            folders.extend(if found.is_empty() { vec![path.clone()] } else { found });
        }
        let mut runs = Vec::new();
        let opened: Vec<_> = folders.par_iter().map(Run::open).collect();
        for (run, folder) in opened.into_iter().zip(&folders) {
            match run.map_err(anyhow::Error::from) {
                Err(error) if self.runs.contains(folder) => return Err(error),
                Err(error) => console.note(&format!("Left out: {error:#}")),
                Ok(run) if run.record.metrics.is_empty() => {
                    console.note(&format!("Left out: {} has no scores.", run.name))
                }
                Ok(run) => runs.push(run),
            }
        }
        ensure!(!runs.is_empty(), "there is no run with scores; make one with `harness run`");
        if let Some(recipe) = self.decoding {
            runs.par_iter_mut().for_each(|run| {
                let mut decoded = run.clone();
                match decoded.redecide(recipe, None, None, console) {
                    Ok(()) => *run = decoded,
                    Err(why) => console.note(&format!("{} keeps its decoding: {why:#}", run.name)),
                }
            });
        }
        if self.common {
            Run::keep_common(&mut runs)?;
        }
        self.rename(&mut runs)?;
        Ok(runs)
    }

    /// Tables tell runs apart by name, so those that would share one go by their folders.
    fn rename(&self, runs: &mut [Run]) -> Result<()> {
        let folder = |run: &Run| run.folder.clone().unwrap_or_default();
        let own: Vec<String> = runs.iter().map(|run| run.name.clone()).collect();
        for run in
            runs.iter_mut().filter(|run| own.iter().filter(|own| **own == run.name).count() > 1)
        {
            run.name = folder(run).display().to_string();
        }
        let mut chosen = Vec::new();
        for pair in &self.name {
            // Both sides may hold an equals sign.
            let found = pair.match_indices('=').find_map(|(at, _)| {
                let is =
                    |run: &Run| run.name == pair[..at] || folder(run) == Path::new(&pair[..at]);
                Some((runs.iter().position(is)?, &pair[at + 1..]))
            });
            let known = examples(runs.iter().map(|run| &run.name), 12);
            chosen.push(found.ok_or(Usage(format!("--name takes RUN=NAME, with one of {known}")))?);
        }
        for (at, name) in chosen.iter().copied() {
            runs[at].name = name.to_owned();
        }
        for (_, name) in chosen {
            let count = runs.iter().filter(|run| run.name == name).count();
            ensure!(count <= 1, Usage(format!("--name calls two runs `{name}`")));
        }
        Ok(())
    }

    /// Each board's table for a paper.
    pub fn papers(&self, boards: &[Board<'_>]) -> Vec<Paper> {
        let paper = |board| {
            let mut paper = Paper::new(board, !self.show.is_empty());
            if let Some(caption) = &self.caption {
                // The usual one says which data each table is on, and that items were left out.
                let kept = boards.len() > 1 || self.common;
                paper.caption =
                    if kept { format!("{caption} {}", paper.caption) } else { caption.clone() };
            }
            paper
        };
        boards.iter().map(paper).collect()
    }

    pub fn boards<'a>(&self, runs: &'a [Run], extent: Extent) -> Result<Vec<Board<'a>>> {
        let mut boards =
            rank::boards(runs, self.metric.as_ref(), &self.show, extent, self.testing)?;
        boards.iter_mut().for_each(|board| board.timed = !self.no_time);
        Ok(boards)
    }
}

impl Leaderboard {
    pub fn execute(self) -> Result<()> {
        let latex = matches!(self.format, Format::Latex);
        let printed = latex || matches!(self.format, Format::Markdown);
        ensure!(latex || self.label.is_none(), Usage("--label needs --format latex".into()));
        let idle = !printed && (self.detailed || self.field.caption.is_some());
        ensure!(!idle, Usage("--caption and --detailed need --format latex or markdown".into()));
        let runs = self.field.load()?;
        let whole = self.json || matches!(self.format, Format::Json | Format::Csv);
        let boards = self.field.boards(&runs, if whole { Extent::All } else { Extent::Shown })?;
        let key = board::key(&boards, self.field.testing);
        let narrow = matches!(self.format, Format::Terminal);
        let tables = |write: &dyn Fn(&Table) -> String| {
            let tables = boards.iter().flat_map(|board| board::tables(board, narrow));
            tables.map(|table| write(&table)).collect::<Vec<_>>().join("\n")
        };
        let papers = |write: &dyn Fn(&Paper, &str) -> String| {
            let label = self.label.as_deref().unwrap_or("tab:results");
            let labels =
                std::iter::once(label.to_owned()).chain((2..).map(|n| format!("{label}-{n}")));
            let papers = self.field.papers(&boards).into_iter().zip(labels);
            papers.map(|(paper, label)| write(&paper, &label)).collect::<Vec<_>>().join("\n")
        };
        let needs = "% Needs \\usepackage{booktabs}.";
        console::print(&match if self.json { Format::Json } else { self.format } {
            Format::Terminal => format!("{}\n{key}", tables(&|table| table.terminal() + "\n")),
            Format::Markdown if !self.detailed => papers(&|paper, _| paper.markdown()),
            Format::Latex if !self.detailed => format!("{needs}\n{}", papers(&Paper::latex)),
            Format::Markdown => format!("# Leaderboard\n\n{key}\n\n{}", tables(&Table::markdown)),
            Format::Latex => format!(
                "{needs}\n{}",
                tables(&|table| table.latex(if table.header[0] == "Rank" { &key } else { "" }))
            ),
            Format::Csv => board::csv(&boards)?,
            Format::Json => serde_json::to_string_pretty(&serde_json::json!({ "boards": boards }))?,
        })
    }
}

fn label(key: &str) -> Result<String, &'static str> {
    let plain = key.chars().all(|letter| letter.is_ascii_alphanumeric() || ":.-_".contains(letter));
    plain.then(|| key.to_owned()).ok_or("expected letters, digits and :.-_, such as tab:results")
}
