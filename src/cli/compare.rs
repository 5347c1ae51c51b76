//! `harness compare`: is the second run better than the first?

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use super::console;
use super::input::{Breakdown, Reading};
use crate::run::Run;
use crate::{Usage, rank, report};

#[derive(Args)]
#[command(after_help = "Example:
  harness compare before after --data EXIST2025_dev.json")]
pub struct Compare {
    /// A run's name or folder
    a: PathBuf,

    /// Another on the same data. Differences are B less A
    b: PathBuf,

    /// Use only the items that both runs have
    #[arg(long)]
    common: bool,

    /// The runs' data, for the texts of the items that were fixed and broken
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    data: Option<PathBuf>,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    breakdown: Breakdown,

    #[command(flatten)]
    testing: rank::Testing,

    #[command(flatten)]
    reading: Reading,
}

impl Compare {
    pub fn execute(self) -> Result<()> {
        let idle = self.data.is_none() && self.reading.is_given();
        ensure!(!idle, Usage("the flags for reading data apply only to --data".into()));
        let mut runs = [Run::open(&self.a)?, Run::open(&self.b)?];
        if self.common {
            Run::keep_common(&mut runs)?;
        }
        let [a, b] = &runs;
        let comparison = rank::compare(a, b, &self.breakdown.by, self.testing)?;
        if self.json {
            return console::print_json(&comparison);
        }
        let loaded = self.data.map(|path| self.reading.read(&path, &b.task, &[])).transpose()?;
        let mut items = Vec::new();
        if let Some(loaded) = &loaded {
            items.resize(b.keys.len(), None);
            b.pair(&loaded.dataset)?.into_iter().for_each(|(at, item)| items[at] = Some(item));
        }
        console::print(&report::comparison::describe(&comparison, a, b, &items))
    }
}
