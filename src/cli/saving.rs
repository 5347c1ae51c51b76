//! The options of every verb that makes a run.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::console;
use crate::report;
use crate::run::Run;

#[derive(Args)]
pub struct Saving {
    /// The run's folder [default: a new one in results/]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,

    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

impl Saving {
    /// Saves the run and prints it.
    pub fn finish(&self, run: &mut Run) -> Result<()> {
        run.save(self.out.as_deref())?;
        self.print(run)
    }

    /// Prints a run that is saved.
    pub fn print(&self, run: &Run) -> Result<()> {
        let folder = run.folder.as_deref().unwrap_or("".as_ref()).display().to_string();
        if !self.json {
            let described = report::run::describe(run);
            return console::print(&format!("{described}\n{:<12} {folder}", "Saved in"));
        }
        let mut object = serde_json::to_value(&run.record)?;
        object["name"] = run.name.as_str().into();
        object["folder"] = folder.into();
        console::print_json(&object)
    }
}
