//! `harness gold`: the organisers' gold files, from votes.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use super::console;
use super::input::Input;
use crate::data::official;
use crate::disk;

#[derive(Args)]
#[command(after_help = "Example:
  harness gold --data EXIST2025_dev.json --out gold")]
pub struct Gold {
    /// A dataset with votes or labels
    #[arg(long, value_name = "FILE")]
    data: PathBuf,

    /// The folder to write to
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    /// Replace files that have other content
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    input: Input,
}

impl Gold {
    pub fn execute(self) -> Result<()> {
        let task = self.input.task()?;
        let dataset = self.input.reading.read(&self.data, &task, &[])?.dataset;
        let files = official::gold_files(&task, &dataset).into_iter();
        let files: Vec<_> = files.map(|(name, content)| (self.out.join(name), content)).collect();
        ensure!(
            !files.is_empty(),
            "{} has no votes or labels; `harness inspect` shows which columns were read",
            self.data.display()
        );
        disk::write_all(&files, self.force)?;
        files.iter().try_for_each(|(path, _)| console::print(&path.display().to_string()))
    }
}
