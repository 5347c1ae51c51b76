//! `harness cache`: see and clear the stored answers, imports and trained models.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap::{Args, Subcommand, ValueEnum};
use indicatif::HumanBytes;

use super::console;
use crate::engine::Cache;
use crate::report::table::grid;

#[derive(Args)]
#[command(after_help = "Examples:
  harness cache
  harness cache clear answers")]
pub struct CacheArgs {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Show where the cache is and how large (the default)
    Show,
    /// Delete the cache, or one part of it. Runs and downloads stay
    Clear {
        #[arg(value_enum)]
        part: Option<Part>,
    },
}

/// Only these folders are ever deleted, since `HARNESS_CACHE` may name one that holds more.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    /// Log-probabilities, hidden states and translations
    Answers,
    /// Imported checkpoints
    Weights,
    /// Trained baselines and probes' heads
    Trained,
}

impl CacheArgs {
    pub fn execute(self) -> Result<()> {
        let folder = Cache::default_folder()?;
        let mut rows = Vec::new();
        for &part in Part::value_variants() {
            let name = format!("{part:?}").to_lowercase();
            let path = folder.join(&name);
            if matches!(self.action, Some(Action::Clear { part: wanted }) if wanted.is_none_or(|wanted| wanted == part))
                && path.exists()
            {
                fs::remove_dir_all(&path)
                    .with_context(|| format!("cannot delete {}", path.display()))?;
            }
            rows.push(vec![name, HumanBytes(size(&path)).to_string()]);
        }
        console::print(&grid(&[&*folder.to_string_lossy(), "Size"], rows, 1))
    }
}

fn size(folder: &Path) -> u64 {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| Some((entry.metadata().ok()?, entry.path())))
        .map(|(file, path)| if file.is_dir() { size(&path) } else { file.len() })
        .sum()
}
