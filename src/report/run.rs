//! One run, for the terminal.

use super::answer;
use super::board::size;
use super::scores::{self, Norm, number};
use super::table::{Table, row, wrapped};
use crate::data::faults::counted;
use crate::decide::{MIN_ITEMS, Method};
use crate::evidence::Continuations;
use crate::llm::LOW_MASS;
use crate::rank::USUAL;
use crate::run::Run;
use crate::task::{ALL, Metric};

/// Groups with fewer votes are too noisy for the table. `run.json` has them all.
const MIN_VOTES: usize = 100;

/// What was run, its scores, and what a reader must know to judge them.
pub fn describe(run: &Run) -> String {
    let record = &run.record;
    let prompt = record.prompt.as_ref().map(|name| format!(", prompt {name}")).unwrap_or_default();
    let size = size(run.keys.len(), record.data.available);
    let mut parts = vec![format!("{}{prompt}, on {} ({size})", record.model, record.data.name)];
    if let Some(shard) = record.shard.map(|shard| shard.name()) {
        parts.push(format!(
            "This is {shard}. `harness merge` joins, calibrates and scores the shards."
        ));
    } else if record.metrics.is_empty() {
        parts.push("The data has no labels, so there are no scores. The predictions are in predictions.csv.".to_owned());
    } else {
        // With this column too, the table would not fit a terminal.
        let usual =
            Vec::from_iter(scores::USUAL.into_iter().filter(|own| *own != Metric::IcmHardSoft));
        let table = scores::layout(&run.task, &record.metrics, &usual, Norm::default(), false);
        parts.push(scores::with_key(&table));
        parts.extend(raw_scores(run));
        parts.extend(people(run).map(|table| table.terminal()));
        let groups = groups(run, |field| ["gender", "age"].contains(&field));
        parts.extend(groups.filter(|_| run.prompt.is_some()).map(|table| table.terminal()));
    }
    let facts = facts(run).into_iter().map(|(name, value)| {
        let (first, more) = value.split_once('\n').unwrap_or((&value, ""));
        let more = more.lines().map(|line| format!("\n{}", wrapped(&" ".repeat(13), line)));
        wrapped(&format!("{name:<13}"), first) + &more.collect::<String>()
    });
    parts.push(facts.collect::<Vec<_>>().join("\n"));
    parts.join("\n\n")
}

fn raw_scores(run: &Run) -> Option<String> {
    let raw = run.record.raw_metrics.as_ref()?;
    let shown = scores::shown(&run.task, &USUAL);
    let rows = run.task.subtasks.iter().filter_map(|subtask| {
        let scores = raw.get(&subtask.name, ALL)?;
        Some(row(&[&subtask.title()], shown.iter().map(|metric| number(scores.get(metric)))))
    });
    let header = row(&["Raw, uncalibrated"], shown.iter().map(|metric| metric.title()));
    Some(Table { title: String::new(), header, rows: rows.collect(), names: 1 }.untitled())
}

/// The run's agreement with the other annotators beside an annotator's, and whether it could stand
/// in for one.
pub(super) fn people(run: &Run) -> Option<Table> {
    let tests = &run.record.alt_test;
    let rows = run.task.subtasks.iter().filter_map(|subtask| {
        let scores = run.record.metrics.get(&subtask.name, ALL)?;
        let agreements = [scores.agreement?, scores.human_agreement?].map(|own| number(Some(own)));
        let test = tests.get(&subtask.name).map_or(["-"; 3].map(String::from), |test| {
            let rates = test.winning_rate.values().map(|rate| format!("{rate:.2}"));
            [
                test.annotators.to_string(),
                format!("{:.2}", test.advantage),
                Vec::from_iter(rates).join(" "),
            ]
        });
        Some(row(
            &[&subtask.title()],
            agreements.into_iter().chain(test.into_iter().filter(|_| !tests.is_empty())),
        ))
    });
    let rows: Vec<_> = rows.collect();
    let mut header =
        row(&["Subtask", "This run", "An annotator"], ["Tested", "Advantage", "Winning rates"]);
    header.truncate(rows.first()?.len());
    let test = ", and the alternative annotator test\n(a winning rate of 0.5 passes; the rates are for epsilon 0.1, 0.15 and 0.2)";
    let title =
        format!("Agreement with the other annotators{}", if tests.is_empty() { "" } else { test });
    Some(Table { title, header, rows, names: 1 })
}

/// The agreement with each group of the `shown` fields, if any has enough votes.
pub(super) fn groups(run: &Run, shown: fn(&str) -> bool) -> Option<Table> {
    let subtask = &run.task.subtasks[0];
    let groups = run.record.groups.iter().filter(|group| group.votes >= MIN_VOTES);
    let rows = groups.filter(|group| shown(&group.field)).map(|group| {
        let values = [Some(group.voted), Some(group.predicted), group.macro_f1];
        row(&[&group.field, &group.value, &group.votes.to_string()], values.map(number))
    });
    let label = &subtask.labels[0].name;
    let figures = [&format!("Voted {label}"), &format!("Predicted {label}"), "Macro-F1"];
    let header = row(&["Field", "Group", "Votes"], figures);
    let title = format!("{} against single votes, by annotator group", subtask.title());
    let rows: Vec<_> = rows.collect();
    (!rows.is_empty()).then_some(Table { title, header, rows, names: 2 })
}

fn facts(run: &Run) -> Vec<(&'static str, String)> {
    let (record, stats) = (&run.record, &run.record.stats);
    let mut facts = vec![("Decoding", decoding(run)), ("Labels used", record.labels_used())];
    if let Some(count) = record.folds() {
        facts.push(("Folds", format!("{count}; no item was predicted with its own fold's labels")));
    }
    let items = run.keys.len();
    for (at, (subtask, answered)) in run.task.subtasks.iter().zip(run.answered()).enumerate() {
        let (name, skipped) = (&subtask.name, counted(items - answered, "item"));
        if answered == 0 && items > 0 {
            facts.push(("Not answered", format!("{name}, so it has no predictions or scores")));
        } else if answered < items {
            facts.push(("Not asked", format!("{name} for {skipped}, which get its base rates")));
        }
        // A subtask below one that has a single label says nothing new by having it too.
        let above = subtask.parent.and_then(|above| one_label(run, above));
        let label = one_label(run, at).filter(|label| above.as_ref() != Some(label));
        facts.extend(label.map(|label| ("One label", format!("every item is {label} in {name}"))));
    }
    for (name, count, noun, what) in [
        ("Empty", record.data.empty, "item", "with no text, and so no prediction"),
        ("Truncated", stats.truncated, "item", "cut to fit the model's context"),
        ("Training", record.train_excluded, "row", "left out for sharing a text with the data"),
    ] {
        facts.extend((count > 0).then(|| (name, format!("{} {what}", counted(count, noun)))));
    }
    if record.prompt.is_some() {
        let views: Vec<String> =
            record.views.iter().map(|(view, items)| format!("{} ({items})", view.name())).collect();
        facts.push(("Views", views.join(", ")));
    }
    if let Some(mass) = record.label_mass {
        let warning = if mass < LOW_MASS { "; the model prefers other tokens" } else { "" };
        facts.push((
            "Label mass",
            format!("{:.1}% of the probability is on the labels{warning}", 100.0 * mass),
        ));
        if let Some(Continuations { question, tokens }) = &record.system.instead {
            facts.push(("Top tokens", format!("in {question}: {}", answer::tokens(tokens))));
        }
    }
    if record.prompt.is_some() {
        let (computed, requested) = (stats.tokens_computed, stats.tokens_requested);
        let computed = format!("{computed} computed in {:.1} s", stats.inference_seconds);
        facts.push(("Tokens", format!("{computed}, of {requested} requested")));
    }
    let hardware = [record.system.precision.as_deref(), record.system.device.as_deref()];
    let hardware: Vec<&str> = hardware.into_iter().flatten().collect();
    if !hardware.is_empty() {
        facts.push(("Ran as", hardware.join(" on ")));
    }
    if record.data.invented {
        let source = run.task.corpus.source.as_deref().unwrap_or_default();
        let caveat = "invented posts, model-labelled: these scores mean nothing";
        facts.push(("Sample", caveat.to_owned()));
        facts.push(("Real data", format!("{source} Pass it in --data.")));
    }
    facts
}

/// The hard labels that every item got in a subtask, if they all got the same.
fn one_label(run: &Run, subtask: usize) -> Option<String> {
    let (first, rest) = run.predictions[subtask].split_first()?;
    let labels = first.hard.as_ref().filter(|_| !rest.is_empty() && run.record.shard.is_none())?;
    let names = run.task.subtasks[subtask].names(labels);
    let names = if labels.is_empty() { vec!["without a label"] } else { names };
    rest.iter().all(|verdict| verdict.hard == first.hard).then(|| names.join(" and "))
}

fn decoding(run: &Run) -> String {
    let (record, members, name) = (&run.record, run.members(), run.record.decoding.name());
    let raw = members.iter().filter(|member| record.decoding.rules_for(member).is_none()).count();
    let why = if members.iter().all(|member| member.in_corpus) {
        format!("base rates need {MIN_ITEMS} items of a language for which the task states them")
    } else if run.task.corpus.sizes.is_empty() {
        "the task file states no `sizes` by which to recognise a whole split".to_owned()
    } else {
        format!("base rates hold only for a whole split of {}", record.task)
    };
    let why = format!("{why}\n`harness decide` fits calibration and thresholds to labels");
    let name = record
        .decoding
        .metric
        .as_ref()
        .map_or(name.to_owned(), |metric| format!("{name} for {metric}"));
    match record.decoding.method {
        Method::Raw if record.calibrate && record.shard.is_none() => {
            format!("uncalibrated, since {why}")
        }
        Method::BaseRates if raw > 0 => {
            format!("calibrated to base rates, but for {}, since {why}", counted(raw, "item"))
        }
        Method::BaseRates => format!("calibrated to the {} base rates, per language", record.task),
        Method::Fitted => format!("{name} on {}", record.fitted_on.as_deref().unwrap_or_default()),
        _ => name,
    }
}
