//! `harness models`: what `--model` can name.

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use super::console;
use crate::report::table::grid;
use crate::run::catalog;

#[derive(Args)]
#[command(after_help = "Example:
  harness models --json")]
pub struct Models {
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    name: String,
    gigabytes: Option<f64>,
    downloaded: Option<bool>,
    about: String,
}

impl Models {
    pub fn execute(self) -> Result<()> {
        let rows = catalog::entries()?.into_values().map(|entry| {
            let llm = entry.llm().ok();
            let (gigabytes, downloaded) =
                (llm.and_then(|spec| spec.gigabytes), llm.map(|spec| spec.is_downloaded()));
            Row { name: entry.name, gigabytes, downloaded, about: entry.about }
        });
        if self.json {
            return console::print_json(&rows.collect::<Vec<_>>());
        }
        let cells = rows.map(|row| {
            let size = row.gigabytes.map_or("-".to_owned(), |size| format!("{size:.1} GB"));
            let downloaded = row.downloaded.map_or("-", |here| if here { "yes" } else { "no" });
            vec![row.name, size, downloaded.to_owned(), row.about]
        });
        console::print(&grid(&["Name", "Size", "Downloaded", "About"], cells, 4))
    }
}
