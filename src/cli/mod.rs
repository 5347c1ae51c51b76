//! The command line, with a module for each verb or family of verbs.

mod ask;
mod cache;
mod compare;
mod console;
mod export;
mod gold;
mod init;
mod input;
mod inspect;
mod items;
mod leaderboard;
mod models;
mod options;
mod prevalence;
mod prompt;
mod report;
mod rework;
mod run;
mod saving;
mod score;
mod sweep;
mod translate;
mod watch;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

/// Ranks local LLMs, prompts and trained baselines on text that annotators disagree about.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:
  harness run --model smollm2-1.7b
  harness leaderboard
  harness help run"
)]
enum Verb {
    /// Label data with a model, score it and save the run
    Run(Box<run::RunArgs>),
    /// Show what a model answers about one text
    Ask(Box<ask::Ask>),
    /// Show a run's items and mistakes, or add its predictions to your table
    Items(items::Items),
    /// Estimate each label's share of partly labelled data
    Prevalence(prevalence::Prevalence),
    /// Try several prompts and models, and score the best on held-out items
    Sweep(Box<sweep::SweepArgs>),
    /// Test the difference between two runs
    Compare(compare::Compare),
    /// Rank the runs, with intervals
    Leaderboard(leaderboard::Leaderboard),
    /// Write the leaderboard and an analysis of each run as an HTML page
    Report(report::Report),
    /// Fit a run's calibration and thresholds to labels, without running its model again
    Decide(rework::Decide),
    /// Combine runs by vote, mean or stacking
    Ensemble(rework::Ensemble),
    /// List the models, with their size and whether they are downloaded
    Models(models::Models),
    /// List the prompts, or show what a model will read
    #[command(
        subcommand,
        after_help = "Examples:
  harness prompt list
  harness prompt show nycu"
    )]
    Prompt(prompt::PromptVerb),
    /// Translate Spanish items into English and English ones into Spanish
    Translate(translate::Translate),
    /// Join the shards of a run
    Merge(rework::Merge),
    /// Show or clear the cache
    Cache(cache::CacheArgs),
    /// Show what was understood from a data file
    Inspect(inspect::Inspect),
    /// Score prediction files against gold
    Score(score::Score),
    /// Write the organisers' gold files from annotators' votes
    Gold(gold::Gold),
    /// Pack runs into a submission to EXIST or LeWiDi
    Export(export::Export),
    /// Write the built-in prompts, tasks and models.toml into a folder for editing
    Init(init::Init),
    /// Print a completion script for a shell
    #[command(after_help = "Example:
  harness completions zsh > ~/.zfunc/_harness")]
    Completions {
        #[arg(value_enum)]
        shell: clap_complete::Shell,
    },
}

/// Runs the command with the process's arguments. It sets the panic hook, and takes over
/// llama.cpp's abort handler.
pub fn main() -> ExitCode {
    crate::data::quiet_decoders();
    crate::engine::llama::on_abort(|error| {
        console::warn(&format!("error: {error:#}"));
        std::process::exit(1)
    });
    match Verb::parse().execute() {
        Err(error) if !error.is::<console::Closed>() => {
            console::warn(&format!("error: {error:#}"));
            ExitCode::from(if crate::error::is_usage(&error) { 2 } else { 1 })
        }
        _ => ExitCode::SUCCESS,
    }
}

impl Verb {
    fn execute(self) -> Result<()> {
        match self {
            Self::Ask(verb) => verb.execute(),
            Self::Items(verb) => verb.execute(),
            Self::Prevalence(verb) => verb.execute(),
            Self::Sweep(verb) => verb.execute(),
            Self::Compare(verb) => verb.execute(),
            Self::Leaderboard(verb) => verb.execute(),
            Self::Report(verb) => verb.execute(),
            Self::Decide(verb) => verb.execute(),
            Self::Ensemble(verb) => verb.execute(),
            Self::Run(verb) => verb.execute(),
            Self::Models(verb) => verb.execute(),
            Self::Prompt(verb) => verb.execute(),
            Self::Translate(verb) => verb.execute(),
            Self::Merge(verb) => verb.execute(),
            Self::Cache(verb) => verb.execute(),
            Self::Inspect(verb) => verb.execute(),
            Self::Score(verb) => verb.execute(),
            Self::Gold(verb) => verb.execute(),
            Self::Export(verb) => verb.execute(),
            Self::Init(verb) => verb.execute(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "harness", &mut script);
                console::print(&String::from_utf8(script)?)
            }
        }
    }
}
