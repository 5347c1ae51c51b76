//! `harness init`: the built-in files, written out for editing.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::console;
use crate::{assets, disk};

#[derive(Args)]
#[command(after_help = "Example:
  harness init my-study")]
pub struct Init {
    /// The folder to write to. Its files win over the built-in ones when harness runs there
    #[arg(default_value = ".", value_name = "DIR")]
    folder: PathBuf,

    /// Replace files that were edited
    #[arg(long)]
    force: bool,
}

impl Init {
    pub fn execute(self) -> Result<()> {
        let mut lines = Vec::new();
        for (name, text) in assets::BUILT_IN {
            let path = self.folder.join(name);
            if !self.force && disk::differs(&path, text.as_bytes())? {
                lines.push(format!("kept  {} (edited; --force replaces it)", path.display()));
            } else {
                disk::write(&path, text.as_bytes())?;
                lines.push(format!("wrote {}", path.display()));
            }
        }
        console::print(&lines.join("\n"))
    }
}
