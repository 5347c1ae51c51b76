//! `harness ask`: what a model answers about one text, or about each line that is typed.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::Value;

use super::console::{self, Console};
use super::options::{Machine, assignment};
use crate::Usage;
use crate::data::Dataset;
use crate::report::answer::Answer;
use crate::run::{Options, Runner, Sources};

#[derive(Args)]
#[command(after_help = "Examples:
  harness ask \"She drives well, for a woman\" --model smollm3-3b
  harness ask --model smollm3-3b --prompt mine")]
pub struct Ask {
    /// The text, or each of the task's texts [default: lines of standard input, with tabs between texts]
    #[arg(value_name = "TEXT")]
    texts: Vec<String>,

    /// A name from `harness models`, a .gguf file, a checkpoint folder or a hub id
    #[arg(long, value_name = "NAME")]
    model: String,

    /// A LoRA adapter for the model: a PEFT folder, a GGUF or a hub id
    #[arg(long, value_name = "DIR|ID")]
    adapter: Option<String>,

    /// A name in prompts/ or a template file [default: default]
    #[arg(long, value_name = "NAME|FILE")]
    prompt: Option<String>,

    /// Give one of the prompt's variables another value
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    set: Vec<(String, Value)>,

    /// A built-in task or a task file [default: exist]
    #[arg(long, value_name = "NAME|FILE")]
    task: Option<String>,

    /// Ask only about this subtask and those above it; repeat it for more
    #[arg(long, value_name = "NAME")]
    subtask: Vec<String>,

    /// The text's language, such as es, for a prompt that names or translates it
    #[arg(long, value_name = "CODE")]
    lang: Option<String>,

    /// Labelled items to draw examples from
    #[arg(long, value_name = "FILE")]
    train: Vec<PathBuf>,

    /// Print one line of JSON for each text
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    machine: Machine,
}

impl Ask {
    pub fn execute(self) -> Result<()> {
        let options = Options {
            model: self.model,
            adapter: self.adapter,
            prompt: self.prompt,
            set: self.set,
            task: self.task,
            subtasks: self.subtask,
            sources: Sources { train: self.train, ..Sources::default() },
            hardware: self.machine.hardware(),
            precision: self.machine.precision,
            ..Options::default()
        };
        let count = options.clone().resolve()?.prompted()?.task().texts.len().max(1);
        let progress = Console::default();
        let mut runner = Runner::new(&progress);
        let mut answer = |texts: &[&str]| {
            // The files are read anew, so that an edit of the prompt counts from the next line on.
            let request = options.clone().resolve()?;
            let advice = match &request.task().texts[..] {
                [] | [_] => "give one text, in quotes".to_owned(),
                names => format!("give these texts, in order: {}", names.join(", ")),
            };
            let blank = texts.iter().all(|text| text.trim().is_empty());
            ensure!(texts.len() == count && !blank, Usage(advice));
            let dataset = Dataset::of_texts(request.task(), texts, self.lang.as_deref());
            let (run, continuations) = runner.ask(&request, dataset)?;
            let answer = Answer::new(&run, &continuations);
            console::print(&if self.json {
                serde_json::to_string(&answer)?
            } else {
                answer.describe()
            })
        };
        if !self.texts.is_empty() {
            return answer(&Vec::from_iter(self.texts.iter().map(String::as_str)));
        }
        let typed = io::stdin().is_terminal();
        let invite =
            || typed.then(|| console::warn("\nType a text and press Enter. Ctrl-D stops."));
        invite();
        for line in io::stdin().lines() {
            let line = line.context("cannot read standard input")?;
            if line.trim().is_empty() {
                continue;
            }
            match answer(&Vec::from_iter(line.splitn(count, '\t'))) {
                Err(error) if typed && !error.is::<console::Closed>() => {
                    console::warn(&format!("error: {error:#}"))
                }
                result => result?,
            }
            invite();
        }
        Ok(())
    }
}
