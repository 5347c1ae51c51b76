//! `harness translate`: Spanish into English and English into Spanish, as a table.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use super::console::{self, Console};
use super::input::Input;
use super::options::Machine;
use crate::data::{Item, TranslationTable};
use crate::engine::Cache;
use crate::llm::translate::translate;
use crate::model::{Llm, catalog::LlmSpec};
use crate::progress::Progress;
use crate::prompt::Prompt;
use crate::run::catalog;

#[derive(Args)]
#[command(after_help = "Example:
  harness translate --model llama3.1-8b --data EXIST2025_dev.json \\
      --out dev-translations.csv")]
pub struct Translate {
    /// A local auto-regressive model
    #[arg(long, value_name = "NAME")]
    model: String,

    /// The items to translate
    #[arg(long, value_name = "FILE")]
    data: PathBuf,

    /// The table to write, .csv or .tsv. Rows that it already has are kept
    #[arg(long, value_name = "FILE")]
    out: PathBuf,

    /// The template
    #[arg(long, value_name = "NAME|FILE", default_value = "translate")]
    prompt: String,

    /// Translate a seeded sample of this size, balanced by language
    #[arg(long, value_name = "N")]
    limit: Option<std::num::NonZeroUsize>,

    /// Decides the sample
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,

    #[command(flatten)]
    input: Input,

    #[command(flatten)]
    machine: Machine,
}

impl Translate {
    pub fn execute(self) -> Result<()> {
        let console = &Console::default();
        let prompt = Prompt::load(&self.prompt, &[])?;
        let dataset = self.input.reading.read(&self.data, &self.input.task()?, &[])?.dataset;
        let table =
            TranslationTable::open(&self.out, &self.input.reading.options(&[]), &dataset.items)?;
        let dataset = dataset.sample(self.limit.map_or(usize::MAX, usize::from), self.seed, false);
        ensure!(
            dataset.items.iter().any(|item| item.translation_lang().is_some()),
            "no item is marked as English or Spanish; give the data a `lang` column of en and es"
        );
        let items: Vec<&Item> = dataset.items.iter().filter(|item| !table.has(item)).collect();
        let (kept, out) = (dataset.items.len() - items.len(), self.out.display());
        if kept > 0 {
            console.note(&format!("Keeping the {kept} rows that {out} already has."));
        }
        let spec = catalog::resolve(&self.model)?.llm()?.clone();
        let spec = LlmSpec { precision: self.machine.precision.or(spec.precision), ..spec };
        let mut llm = Llm::open(&spec, self.machine.hardware(), console)?;
        let cache = Cache::open(&Cache::default_folder()?)?;
        let made = translate(&mut llm, &prompt, &items, &cache, console)?;
        let outcomes = made.outcomes.iter().map(|one| one.as_deref().map_err(|why| why.name()));
        table.save(items.into_iter().zip(outcomes))?;
        let (tokens, seconds) = (made.spent.tokens, made.spent.seconds);
        let spent = format!("Computed {tokens} tokens in {seconds:.1} s");
        console::print(&format!("{}\n{spent}. Saved in {out}.", made.summary()))
    }
}
