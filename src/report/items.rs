//! A run's items with their texts, for the terminal.

use anyhow::Result;

use super::table::{weighted, wrapped};
use crate::data::Item;
use crate::data::faults::counted;
use crate::decide::{self, Fusion};
use crate::prompt::{Prompt, Script};
use crate::run::Run;
use crate::task::{Subtask, Verdict};

/// An item's text, and its prediction, gold and votes in each of the `subtasks`.
pub fn describe(run: &Run, (at, item): (usize, &Item), subtasks: &[(usize, &Subtask)]) -> String {
    let lang = item.lang.as_ref().map(|code| format!(" ({code})")).unwrap_or_default();
    let mut lines = vec![wrapped("", &format!("Item {}{lang}", item.id))];
    lines.extend(item.texts().map(|text| wrapped("  ", text)));
    for &(index, subtask) in subtasks {
        let (predicted, gold) = (&run.predictions[index][at], &run.gold[index][at]);
        let chosen = predicted.hard.iter().flatten().map(|&label| {
            (&subtask.labels[label].name, predicted.soft.as_ref().map_or(1.0, |soft| soft[label]))
        });
        let chosen = Some(weighted(chosen)).filter(|labels| !labels.is_empty());
        let mut parts = vec![format!("predicted {}", chosen.as_deref().unwrap_or("no label"))];
        match gold.hard.as_deref() {
            Some([]) => parts.push("gold no label".to_owned()),
            Some(hard) => parts.push(format!("gold {}", subtask.names(hard).join(", "))),
            None if *gold != Verdict::default() => parts.push("no majority".to_owned()),
            None => {}
        }
        let votes = subtask.labels.iter().enumerate().filter_map(|(label, own)| {
            let count = gold.each.iter().flatten().filter(|vote| vote.contains(&label)).count();
            (count > 0).then(|| format!("{}\u{a0}{count}", own.name))
        });
        let mut votes = votes.collect::<Vec<_>>().join(", ");
        if let Some(soft) = gold.soft.as_ref().filter(|_| votes.is_empty()) {
            let shares = subtask.labels.iter().map(|label| &label.name).zip(soft.iter().copied());
            votes = weighted(shares.filter(|(_, share)| *share > 0.0));
        }
        parts.extend((!votes.is_empty()).then(|| format!("votes {votes}")));
        lines.push(wrapped(&format!("  {}: ", subtask.name), &parts.join("; ")));
    }
    lines.join("\n")
}

/// Keeps the items that are wrong in one of the `subtasks`, and returns a line that counts them.
/// Mistakes in an earlier subtask come first, and among those the most confident.
pub fn keep_errors(
    run: &Run,
    pairs: &mut Vec<(usize, &Item)>,
    subtasks: &[(usize, &Subtask)],
) -> String {
    let mistake = |at: usize| {
        subtasks.iter().find_map(|&(index, _)| {
            let predicted = &run.predictions[index][at];
            let confidence = |label: usize| {
                let weight = predicted.soft.as_ref().map_or(0.5, |soft| soft[label]);
                if predicted.hard.as_ref()?.contains(&label) {
                    Some(weight)
                } else {
                    Some(1.0 - weight)
                }
            };
            let wrong = predicted.differing(&run.gold[index][at])?;
            Some((index, wrong.into_iter().filter_map(confidence).reduce(f64::max)?))
        })
    };
    let has_gold =
        |at: usize| subtasks.iter().any(|(index, _)| run.gold[*index][at].hard.is_some());
    let labelled = counted(pairs.iter().filter(|(at, _)| has_gold(*at)).count(), "item");
    let mut wrong: Vec<_> =
        pairs.iter().filter_map(|&pair| Some((mistake(pair.0)?, pair))).collect();
    wrong.sort_by(|(a, _), (b, _)| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
    let counts = wrong.chunk_by(|(a, _), (b, _)| a.0 == b.0).enumerate().map(|(at, some)| {
        let (name, more) =
            (&run.task.subtasks[some[0].0.0].name, if at > 0 { " more" } else { "" });
        format!("{}{more} in {name}", some.len())
    });
    let counts = Some(counts.collect::<Vec<_>>().join(", ")).filter(|counts| !counts.is_empty());
    *pairs = wrong.into_iter().map(|(_, pair)| pair).collect();
    wrapped(
        "",
        &format!("Mistakes among {labelled} with gold: {}.", counts.as_deref().unwrap_or("none")),
    )
}

/// An item's uncalibrated probabilities for each view, persona and rotation, and the text of its
/// prompt.
pub fn explain(run: &Run, (at, item): (usize, &Item)) -> Result<String> {
    let mut lines = Vec::new();
    for reading in &run.evidence[at] {
        let persona = reading.persona.map(|seat| format!(", as annotator {}", seat + 1));
        let rotation = (reading.rotation > 0).then(|| format!(", rotated by {}", reading.rotation));
        let [persona, rotation] = [persona, rotation].map(Option::unwrap_or_default);
        lines.push(format!("\nView {}{persona}{rotation}, uncalibrated", reading.view.name()));
        let beliefs = decide::fuse(&run.task, [reading], Fusion::default());
        for (question, logs) in run.task.questions.iter().zip(beliefs) {
            let names = question.option_names(&run.task.subtasks[question.subtask]);
            let options = weighted(names.into_iter().zip(logs.iter().map(|log| log.exp())));
            lines.extend(
                (!logs.is_empty()).then(|| wrapped(&format!("  {}: ", question.name), &options)),
            );
        }
    }
    if let (Some(_), Some(folder)) = (&run.prompt, &run.folder) {
        let prompt = Prompt::load(&folder.join("prompt.j2").to_string_lossy(), &[])?;
        let outline = Script::new(&prompt, &run.task)?.outline(item)?;
        lines.push("\nPrompt, with each reply after > and its options in brackets".to_owned());
        lines.extend(outline.lines().map(|line| wrapped("  ", line)));
        lines.push(
            "`harness prompt show` adds the chat template, the examples and the other views."
                .into(),
        );
    }
    Ok(lines.join("\n"))
}
