//! `harness decide`, `ensemble` and `merge`: a new run from stored ones, with no inference.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;

use super::console::Console;
use super::saving::Saving;
use crate::Usage;
use crate::run::{Combination, Recipe, Run};
use crate::task::Metric;

#[derive(Args)]
#[command(after_help = "Examples:
  harness decide dev-run --decoding icm-soft --out results/dev-sharp
  harness decide test-run --fit-on dev-run --out results/test-fitted")]
pub struct Decide {
    /// The run to decode again
    run: PathBuf,

    /// A labelled run of the same system to fit to [default: cross-fit within RUN]
    #[arg(long, value_name = "RUN")]
    fit_on: Option<PathBuf>,

    /// How to decode
    #[arg(long, value_enum, default_value_t)]
    decoding: Recipe,

    /// Then tune the fit for this metric, such as macro_f1 or wasserstein
    #[arg(long, value_name = "KEY")]
    metric: Option<Metric>,

    #[command(flatten)]
    saving: Saving,
}

impl Decide {
    pub fn execute(self) -> Result<()> {
        let mut run = Run::open(&self.run)?;
        let fit_on = self.fit_on.map(Run::open).transpose()?;
        run.redecide(self.decoding, self.metric.as_ref(), fit_on.as_ref(), &Console::default())?;
        run.name = run.record.default_name();
        self.saving.finish(&mut run)
    }
}

#[derive(Args)]
#[command(after_help = "Examples:
  harness ensemble logistic xlmr llama --by stack --out results/stack
  harness ensemble probe-test logistic-test --by stack \\
      --fit-on probe-folds --fit-on logistic-folds")]
pub struct Ensemble {
    /// Runs on the same data
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,

    /// How to combine them
    #[arg(long, alias = "method", value_enum, default_value_t)]
    by: Combination,

    /// Fit the stack to a member's run on the training data, made with --folds if the member learns; give one for each member
    #[arg(long, value_name = "RUN")]
    fit_on: Vec<PathBuf>,

    /// How to decode a stack that has --fit-on [default: fitted]
    #[arg(long, value_enum, requires = "fit_on")]
    decoding: Option<Recipe>,

    #[command(flatten)]
    saving: Saving,
}

impl Ensemble {
    pub fn execute(self) -> Result<()> {
        let open = |runs: &[PathBuf]| runs.iter().map(Run::open).collect::<Result<Vec<_>, _>>();
        let (runs, training) = (open(&self.runs)?, open(&self.fit_on)?);
        let mut run = match self.by {
            by if training.is_empty() => Run::ensemble(runs, by)?,
            Combination::Stack => {
                Run::stack(runs, training, self.decoding.unwrap_or_default(), &Console::default())?
            }
            _ => bail!(Usage("only --by stack takes --fit-on".into())),
        };
        self.saving.finish(&mut run)
    }
}

#[derive(Args)]
#[command(after_help = "Example:
  harness merge shards/* --out results/llama-dev")]
pub struct Merge {
    /// Every shard's name or folder
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,

    #[command(flatten)]
    saving: Saving,
}

impl Merge {
    pub fn execute(self) -> Result<()> {
        let shards = self.runs.iter().map(Run::open).collect::<Result<_, _>>()?;
        self.saving.finish(&mut Run::merge(shards)?)
    }
}
