//! `harness run`: label data with one system, score it and save the run.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::console::Console;
use super::input::Breakdown;
use super::options::Setup;
use super::saving::Saving;
use super::watch::watch;
use crate::run::{Options, Runner, Shard};

#[derive(Args)]
#[command(after_help = "Examples:
  harness run --model smollm2-1.7b
  harness run --model llama3.1-8b --data EXIST2025_dev.json \\
      --prompt plain --limit 200
  harness run --model logistic --train EXIST2025_training.json \\
      --data EXIST2025_dev.json")]
pub struct RunArgs {
    /// A name from `harness models`, a .gguf file, a checkpoint folder or a hub id
    #[arg(long, value_name = "NAME")]
    model: String,

    /// A name in prompts/ or a template file [default: default]
    #[arg(long, value_name = "NAME|FILE")]
    prompt: Option<String>,

    /// Keep the model loaded, and run again whenever a file that it reads is saved
    #[arg(long, conflicts_with_all = ["out", "shard"])]
    watch: bool,

    /// Ask only about this subtask and those above it; repeat it for more
    #[arg(long, value_name = "NAME")]
    subtask: Vec<String>,

    /// Learn from the data's own labelled rows, by cross-validation in K folds
    #[arg(long, value_name = "K")]
    folds: Option<usize>,

    /// Label only part K of N, for `harness merge` to join
    #[arg(long, value_name = "K/N")]
    shard: Option<Shard>,

    /// Write each question's tokens and log-probabilities, or a probe's states, as JSON Lines
    #[arg(long, value_name = "FILE")]
    dump_queries: Option<PathBuf>,

    #[command(flatten)]
    breakdown: Breakdown,

    #[command(flatten)]
    saving: Saving,

    #[command(flatten)]
    setup: Setup,
}

impl RunArgs {
    pub fn execute(self) -> Result<()> {
        let mut options = Options {
            model: self.model,
            prompt: self.prompt,
            subtasks: self.subtask,
            folds: self.folds,
            shard: self.shard,
            dump_queries: self.dump_queries,
            out: self.saving.out.clone(),
            ..self.setup.options()
        };
        options.sources.by = self.breakdown.by;
        if !options.sources.train.is_empty() || options.folds.is_some() {
            crate::baseline::keep_freed_memory();
        }
        if self.watch {
            return watch(&options, &self.saving);
        }
        self.saving.print(&Runner::new(&Console::default()).run(&options.resolve()?)?)
    }
}
