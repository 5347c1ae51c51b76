//! Multiplies conditional answers down the hierarchy, and keeps hard labels inside it.

use super::rule::{best, log_softmax};
use super::{Beliefs, Rule, Shaping};
use crate::task::{Kind, Question, Task, Verdict, median};

/// One verdict per subtask.
pub fn predict(
    task: &Task,
    lang: Option<&str>,
    beliefs: &Beliefs,
    rules: Option<&[Rule]>,
    shaping: Option<&Shaping>,
) -> Vec<Verdict> {
    let mut verdicts: Vec<Verdict> = Vec::with_capacity(task.subtasks.len());
    for (index, subtask) in task.subtasks.iter().enumerate() {
        let above = subtask.parent.map(|parent| &verdicts[parent]);
        let (mut soft, mut hard) = (vec![0.0; subtask.labels.len()], Vec::new());
        for (at, inherited) in subtask.labels.iter().enumerate().skip(subtask.own) {
            let (weight, chosen) = standing(above, inherited.parent);
            soft[at] = weight;
            hard.extend(chosen.then_some(at));
        }
        // The "any" label that came closest, in case none makes it.
        let mut closest: Option<(f64, usize)> = None;
        for (at, question) in task.questions.iter().enumerate().filter(|(_, q)| q.subtask == index)
        {
            let (logs, merits) = match (&beliefs[at][..], rules) {
                ([], _) => {
                    let prior = prior(task, question, lang);
                    (prior.clone(), prior)
                }
                (belief, None) => (belief.to_vec(), belief.to_vec()),
                (belief, Some(rules)) => {
                    let adjusted = rules[at].adjust(belief);
                    let merits = rules[at].merits(&adjusted);
                    (adjusted, merits)
                }
            };
            let (weight, chosen) = standing(above, question.given);
            let weights = match shaping {
                Some(shaping) => shaping.weights(index, weight, &logs),
                None => logs.iter().map(|log| weight * log.exp()).collect(),
            };
            question.labels.iter().zip(weights).for_each(|(&label, weight)| soft[label] = weight);
            if chosen {
                let shares = || Vec::from_iter(log_softmax(&merits).into_iter().map(f64::exp));
                let option = if subtask.ordered { median(&shares()) } else { best(&merits) };
                hard.extend(question.labels.get(option));
                if question.kind == Kind::Any
                    && closest.is_none_or(|(margin, _)| merits[0] - merits[1] > margin)
                {
                    closest = Some((merits[0] - merits[1], question.labels[0]));
                }
            }
        }
        if hard.is_empty() && subtask.parent.is_some() {
            hard.extend(closest.map(|(_, label)| label));
        }
        verdicts.push(Verdict::new(Some(hard), Some(soft)));
    }
    verdicts
}

/// A parent label's weight, and whether it was chosen. No parent is certain.
pub fn standing(above: Option<&Verdict>, parent: Option<usize>) -> (f64, bool) {
    match (above, parent) {
        (Some(Verdict { hard, soft, .. }), Some(label)) => (
            soft.as_ref().map_or(0.0, |soft| soft[label]),
            hard.as_ref().is_some_and(|hard| hard.contains(&label)),
        ),
        _ => (1.0, true),
    }
}

/// The standing of the label that a question takes for granted.
pub fn condition(task: &Task, question: &Question, verdicts: &[Verdict]) -> (f64, bool) {
    standing(task.subtasks[question.subtask].parent.map(|parent| &verdicts[parent]), question.given)
}

/// By question, the raw probability of the label that it takes for granted.
pub fn parent_weights(task: &Task, beliefs: &Beliefs) -> Vec<f64> {
    let verdicts = predict(task, None, beliefs, None, None);
    task.questions.iter().map(|question| condition(task, question, &verdicts).0).collect()
}

/// What a question that was not asked gets: its vote shares, or else equal shares.
fn prior(task: &Task, question: &Question, lang: Option<&str>) -> Vec<f64> {
    let rates = question.rates(&task.subtasks[question.subtask], |label| {
        label.vote_share.of(lang).or(label.vote_share.mean())
    });
    let options = question.options();
    rates.unwrap_or_else(|| vec![1.0 / options as f64; options]).into_iter().map(f64::ln).collect()
}
