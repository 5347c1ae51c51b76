//! The flags that the verbs which run a model share, as the library's options.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use serde_json::Value;

use super::input::Input;
use crate::data::ReadOptions;
use crate::engine::llama::{Device, Hardware};
use crate::model::Precision;
use crate::run::{Options, Sources};

#[derive(Args)]
pub struct Data {
    /// Give one of the prompt's variables another value
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    set: Vec<(String, Value)>,

    /// The items to label [default: a built-in sample of invented posts]
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,

    /// Gold files to join to the data by id
    #[arg(long, value_name = "DIR")]
    gold: Vec<PathBuf>,

    /// Tables of id and translated text
    #[arg(long, value_name = "FILE")]
    translations: Vec<PathBuf>,

    /// Labelled items to train on, or to draw examples from
    #[arg(long, value_name = "FILE")]
    train: Vec<PathBuf>,

    /// Gold files to join to the training data by id
    #[arg(long, value_name = "DIR", requires = "train")]
    train_gold: Vec<PathBuf>,

    /// Train only on this split of a file that holds several
    #[arg(long, value_name = "NAME", requires = "train")]
    train_split: Option<String>,

    /// Label a seeded sample of this size, balanced by language
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,

    /// Have --limit take the labelled rows first, and the rest at random
    #[arg(long)]
    labelled_first: bool,

    /// Decides the sample and every other random choice
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,

    #[command(flatten)]
    input: Input,
}

impl Data {
    pub fn options(self) -> Options {
        let train_options = self.input.reading.options(&self.train_gold);
        let sources = Sources {
            data: self.data,
            options: self.input.reading.options(&self.gold),
            translations: self.translations,
            train: self.train,
            train_options: ReadOptions { split: self.train_split, ..train_options },
            by: Vec::new(),
            limit: self.limit.map(usize::from),
            labelled_first: self.labelled_first,
            seed: self.seed,
        };
        Options { task: Some(self.input.task), set: self.set, sources, ..Options::default() }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Running a language model")]
pub struct Machine {
    /// Where to run it
    #[arg(long, value_enum, default_value_t)]
    device: Device,

    /// What to import a checkpoint in [default: f16, or q8_0 if that does not fit the device]
    #[arg(long, value_enum, ignore_case = true)]
    pub precision: Option<Precision>,

    /// CPU threads [default: one per physical core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=512))]
    threads: Option<u16>,

    /// Tokens per batch [default: 384 on a CPU, up to 2048 on a GPU]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(16..=16384))]
    batch: Option<u16>,

    /// Batches in flight on each device [default: 2, or 1 for a small job]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=64))]
    lanes: Option<u16>,

    /// Layers to put on the GPUs [default: as many as fit]
    #[arg(long, value_name = "N")]
    gpu_layers: Option<u16>,
}

impl Machine {
    pub fn hardware(&self) -> Hardware {
        let [threads, batch, lanes, gpu_layers] =
            [self.threads, self.batch, self.lanes, self.gpu_layers]
                .map(|count| count.map(usize::from));
        Hardware { device: self.device, threads, batch, lanes, gpu_layers }
    }
}

#[derive(Args)]
pub struct Setup {
    /// A LoRA adapter for the model: a PEFT folder, a GGUF or a hub id
    #[arg(long, value_name = "DIR|ID")]
    adapter: Option<String>,

    /// Keep the system's own decisions: no calibration to base rates, and no fitted thresholds
    #[arg(long)]
    raw: bool,

    #[command(flatten)]
    data: Data,

    #[command(flatten)]
    machine: Machine,

    /// The model that makes missing translations [default: the run's own]
    #[arg(long, value_name = "MODEL")]
    translate_with: Option<String>,
}

impl Setup {
    pub fn options(self) -> Options {
        Options {
            adapter: self.adapter,
            raw: self.raw,
            hardware: self.machine.hardware(),
            precision: self.machine.precision,
            translate_with: self.translate_with,
            ..self.data.options()
        }
    }
}

pub fn assignment(argument: &str) -> Result<(String, Value), String> {
    let (name, text) =
        argument.split_once('=').ok_or("expected NAME=VALUE, such as personas=true")?;
    Ok((name.trim().to_owned(), value(text)))
}

/// A variable's value, which is JSON or else plain text.
pub fn value(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|_| text.into())
}
