//! `harness prompt`: list the prompts, or show what a model will read.

use anyhow::Result;
use clap::{Args, Subcommand};

use super::console::{self, Console};
use super::options::Data;
use crate::assets;
use crate::run::{Options, Runner};

#[derive(Subcommand)]
pub enum PromptVerb {
    /// List the built-in prompts and those in prompts/
    List,
    /// Print exactly what the model will read for one item, without loading weights
    Show(Box<Show>),
}

#[derive(Args)]
#[command(after_help = "Example:
  harness prompt show nycu --model llama3.1-8b \\
      --data EXIST2025_dev.json --item 300001")]
pub struct Show {
    /// A name in prompts/ or a template file [default: default]
    #[arg(value_name = "PROMPT", conflicts_with = "prompt")]
    name: Option<String>,

    /// The same, as `harness run` takes it
    #[arg(long, value_name = "NAME|FILE")]
    prompt: Option<String>,

    /// The model whose chat template and tokenizer apply
    #[arg(long, value_name = "NAME", default_value = "smollm2-1.7b")]
    model: String,

    /// The item to show [default: the first]
    #[arg(long, value_name = "ID")]
    item: Option<String>,

    #[command(flatten)]
    data: Data,
}

impl PromptVerb {
    pub fn execute(self) -> Result<()> {
        let Self::Show(show) = self else {
            return console::print(&assets::names("prompts", "j2").join("\n"));
        };
        let Show { name, prompt, model, item, data } = *show;
        let request = Options { model, prompt: name.or(prompt), ..data.options() }.resolve()?;
        let console = Console::default();
        console::print(&Runner::new(&console).show(&request.prompted()?, item.as_deref())?)
    }
}
