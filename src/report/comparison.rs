//! A comparison, for the terminal.

use super::board::in_common;
use super::scores::{coverage, number};
use super::table::{Table, grid, row, wrapped};
use crate::data::Item;
use crate::data::faults::counted;
use crate::metrics::bootstrap::ALPHA;
use crate::rank::{Comparison, Differences, Flip};
use crate::run::Run;
use crate::task::Metric;

/// The metrics that a comparison shows, unless the task file says otherwise.
const USUAL: [Metric; 6] = [
    Metric::Icm,
    Metric::MacroF1,
    Metric::IcmSoft,
    Metric::IcmHardSoft,
    Metric::CrossEntropy,
    Metric::Auc,
];

/// How many fixed and broken items are shown. `--json` has them all.
const FLIPS: usize = 5;

/// The differences between `a` and `b`, and the items that changed most. `items` has the items of
/// `b` whose texts are known.
pub fn describe(comparison: &Comparison, a: &Run, b: &Run, items: &[Option<&Item>]) -> String {
    let side = |letter: &str, run: &Run| {
        let (decoding, labels) = (run.record.decoding.name(), run.record.labels_used());
        wrapped(&format!("{letter}: "), &format!("{} ({decoding}; {labels})", run.name))
    };
    let (mut rows, mut covered) = (Vec::new(), String::new());
    let mut add = |mut name: String, shown: &[Metric], found: &Differences| {
        let shown = shown.iter().filter_map(|metric| Some((metric, found.get(metric)?)));
        let title = name.replace(char::is_control, " ");
        covered += &format!("\n{title} ({})", coverage(shown.clone().map(|(m, d)| (m, d.items))));
        for (metric, d) in shown {
            let better = if metric.sign() * d.delta > 0.0 { "B" } else { "A" };
            let better = if d.p < ALPHA { better } else { "" };
            let scores = [format!("{:.3}", d.a), format!("{:.3}", d.b), format!("{:+.3}", d.delta)];
            let test =
                [format!("[{:+.3}, {:+.3}]", d.low, d.high), format!("{:.3}", d.p), better.into()];
            rows.push(row(&[&std::mem::take(&mut name), &metric.title()], [scores, test].concat()));
        }
    };
    for subtask in &b.task.subtasks {
        let (name, shown) = (&subtask.name, subtask.shown(&USUAL));
        comparison.differences.get(name).inspect(|found| add(name.clone(), &shown, found));
        for (group, found) in comparison.groups.get(name).into_iter().flatten() {
            add(format!("{name}, {group}"), &shown, found);
        }
    }
    let header = row(&["Subtask", "Metric"], ["A", "B", "B - A", "95% interval", "p", "Better"]);
    let scores = match rows.is_empty() {
        true => "No subtask has gold and answers in both runs, so there are no scores to compare.",
        false => &(Table { title: String::new(), header, rows, names: 2 }.untitled() + &covered),
    };
    let changes = comparison.changed.iter().map(|change| {
        row(&[&change.id, &change.label], [Some(change.a), Some(change.b), change.gold].map(number))
    });
    let changes = match comparison.changed.is_empty() {
        true => "No item's soft prediction changed.",
        false => &grid(&["Changed most", "Label", "A", "B", "Gold"], changes, 2),
    };
    let common = comparison.common.then(|| format!("\nOn {}.", in_common(comparison.items)));
    let sides = format!("{}\n{}{}", side("A", a), side("B", b), common.unwrap_or_default());
    let flipped = [("fixed", &comparison.fixed), ("broke", &comparison.broken)];
    let flipped = flipped.into_iter().filter(|(_, all)| !all.is_empty());
    let mut flipped: Vec<String> = flipped.map(|(verb, all)| flips(verb, all, items)).collect();
    if items.is_empty() && !flipped.is_empty() {
        flipped.push("--data FILE adds their texts.".to_owned());
    }
    [vec![sides, scores.to_owned(), changes.to_owned()], flipped].concat().join("\n\n")
}

fn flips(verb: &str, all: &[Flip], items: &[Option<&Item>]) -> String {
    let some = if all.len() > FLIPS { ", such as" } else { "" };
    let mut lines = vec![format!("B {verb} {}{some}:", counted(all.len(), "item"))];
    for Flip { id, subtask, a, b, item, .. } in all.iter().take(FLIPS) {
        let [a, b] =
            [a, b].map(|own| if own.is_empty() { "no label".into() } else { own.join(", ") });
        lines.push(wrapped("  ", &format!("Item {id}, {subtask}: from {a} to {b}")));
        let texts = items.get(*item).copied().flatten().into_iter().flat_map(Item::texts);
        lines.extend(texts.map(|text| wrapped("    ", text)));
    }
    lines.join("\n")
}
