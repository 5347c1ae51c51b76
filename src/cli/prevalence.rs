//! `harness prevalence`: how common each label is in partly labelled data.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use super::console;
use super::input::{Reading, pair};
use crate::run::Run;
use crate::{rank, report};

#[derive(Args)]
#[command(after_help = "The labelled rows must be a random sample of all rows.

Example:
  harness prevalence posts --data posts.csv --by forum")]
pub struct Prevalence {
    /// A run's name or folder
    run: PathBuf,

    /// The data that it was made on, with labels in some rows
    #[arg(long, value_name = "FILE")]
    data: PathBuf,

    /// Gold files to join to the data by id
    #[arg(long, value_name = "DIR")]
    gold: Vec<PathBuf>,

    /// Also estimate in each group of this column; repeat it for more
    #[arg(long, value_name = "COLUMN")]
    by: Vec<String>,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    reading: Reading,
}

impl Prevalence {
    pub fn execute(self) -> Result<()> {
        let run = Run::open(&self.run)?;
        let dataset = self.reading.read(&self.data, &run.task, &self.gold)?.dataset;
        let (pairs, data) = (pair(&run, &dataset)?, &run.record.data);
        if data.items < data.available {
            let mixed = dataset.items.iter().any(|item| item.lang != dataset.items[0].lang);
            ensure!(
                data.labelled_first || !mixed,
                "{} is a sample with equal shares of the languages, so it does not stand for {}; run it with --labelled-first, or without --limit",
                run.name,
                dataset.name
            );
        }
        let (used, all) = (pairs.len(), dataset.items.len());
        if used < all {
            console::warn(&format!(
                "Only {used} of the {all} items have predictions, so the shares are among those."
            ));
        }
        let found = rank::prevalence(&run, &pairs, &self.by)?;
        if self.json {
            return console::print_json(&found);
        }
        console::print(&report::prevalence::describe(&found))
    }
}
