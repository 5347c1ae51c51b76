//! `harness inspect`: what was understood from a data file.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::console;
use super::input::Input;
use crate::data::Summary;
use crate::report;

#[derive(Args)]
#[command(after_help = "Example:
  harness inspect --data posts.xlsx --column text=Tweet")]
pub struct Inspect {
    /// The dataset: JSON, JSON Lines, CSV, TSV, xlsx or Parquet
    #[arg(long, value_name = "FILE")]
    data: PathBuf,

    /// Gold files to join by id
    #[arg(long, value_name = "FILE|DIR")]
    gold: Vec<PathBuf>,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    input: Input,
}

impl Inspect {
    pub fn execute(self) -> Result<()> {
        let task = self.input.task()?;
        let loaded = self.input.reading.read(&self.data, &task, &self.gold)?;
        let summary = Summary::new(&task, &loaded);
        if self.json {
            console::print_json(&summary)
        } else {
            console::print(&report::dataset::describe(&loaded.dataset.name, &summary))
        }
    }
}
