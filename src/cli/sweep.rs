//! `harness sweep`: several prompts and models at once, and an honest score for the best.

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::Value;

use super::console::{self, Console};
use super::options::{Setup, value};
use crate::Usage;
use crate::rank::{Outcome, Sweep};
use crate::report::board::interval;
use crate::report::table::{grid, row};
use crate::run::Runner;
use crate::task::Metric;

#[derive(Args)]
#[command(after_help = "Examples:
  harness sweep --model smollm2-1.7b --prompt plain --prompt nycu \\
      --data train.json --limit 400
  harness sweep --model smollm2-1.7b --grid panel=true,false \\
      --grid fusion=log-odds,probability --race --data train.json")]
pub struct SweepArgs {
    /// A language model; repeat it for more
    #[arg(long, required = true, value_name = "NAME")]
    model: Vec<String>,

    /// A prompt; repeat it for more [default: default]
    #[arg(long, value_name = "NAME|FILE")]
    prompt: Vec<String>,

    /// Try each value of a variable: A,B,C or a JSON list
    #[arg(long, value_name = "NAME=VALUES", value_parser = alternatives)]
    grid: Vec<(String, Vec<Value>)>,

    /// Try growing samples, and drop variants that are clearly behind
    #[arg(long)]
    race: bool,

    /// What to choose by, such as auc or macro_f1 [default: the task's first, or icm]
    #[arg(long, value_name = "KEY")]
    metric: Option<Metric>,

    /// The subtask to choose by [default: the first]
    #[arg(long, value_name = "NAME")]
    subtask: Option<String>,

    /// The share of the items kept out of the choice
    #[arg(long, value_name = "SHARE", default_value_t = 0.5)]
    hold_out: f64,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    setup: Setup,
}

fn alternatives(argument: &str) -> Result<(String, Vec<Value>), String> {
    let (name, values) = argument.split_once('=').ok_or("expected NAME=A,B,C")?;
    let each = |_| values.split(',').map(value).collect();
    Ok((name.to_owned(), serde_json::from_str(values).unwrap_or_else(each)))
}

impl SweepArgs {
    pub fn execute(self) -> Result<()> {
        let console = &Console::default();
        let is_share = self.hold_out > 0.0 && self.hold_out < 1.0;
        ensure!(is_share, Usage("--hold-out must lie between 0 and 1".to_owned()));
        let request = self.setup.options().resolve_each(&self.model, &self.prompt, &self.grid)?;
        let (request, mut runner) = (request.prompted()?, Runner::new(console));
        let study = runner.study(&request)?;
        let subtask = study.task.select(self.subtask.as_slice())?[0];
        let metric = self.metric.unwrap_or_else(|| study.task.subtasks[subtask].main_metric());
        let sweep = Sweep { subtask, metric, held_out: self.hold_out, race: self.race };
        let outcome = sweep.run(&mut runner, &request, &study, console)?;
        if self.json {
            return console::print_json(&outcome);
        }
        console::print(&describe(&outcome, &sweep.metric, &study.task.subtasks[subtask].title()))
    }
}

fn describe(outcome: &Outcome, metric: &Metric, subtask: &str) -> String {
    let rows = outcome.standings.iter().map(|one| {
        let (prompt, run) = (one.prompt.as_deref(), one.run.as_deref());
        let names =
            [&one.model, prompt.unwrap_or_default(), one.decoding, run.unwrap_or("dropped")];
        row(&names, [one.items.to_string(), interval(&one.score)])
    });
    let best = std::iter::once(&outcome.winner).chain(&outcome.tied).map(|&at| {
        let standing = &outcome.standings[at];
        format!("{} with {}", standing.model, standing.prompt.as_deref().unwrap_or_default())
    });
    let (verdict, which) =
        if outcome.tied.is_empty() { ("Winner", "it") } else { ("Tie", "the first of them") };
    let metric = metric.title();
    format!(
        "{}\n\n{verdict}: {}, by {metric} on {subtask}.\nOn the {} held-out items {which} scores {}. Report this figure: the ones above chose it.\nComputed {} tokens.",
        grid(&["Model", "Prompt", "Decoding", "Run", "Items", &metric], rows, 4),
        best.collect::<Vec<_>>().join(" and "),
        outcome.held_out_items,
        interval(&outcome.held_out),
        outcome.tokens_computed
    )
}
