//! What a language model said about one text.

use indexmap::IndexMap;
use serde::Serialize;

use super::table::{weighted, wrapped};
use crate::evidence::{Continuations, label_mass};
use crate::run::Run;

/// The answers about a run's only item.
#[derive(Serialize)]
pub struct Answer<'a> {
    /// By subtask.
    labels: IndexMap<&'a str, Vec<&'a str>>,
    questions: IndexMap<&'a str, Asked<'a>>,
}

#[derive(Serialize)]
struct Asked<'a> {
    /// The label that the question takes for granted.
    given: Option<&'a str>,
    /// By option. They add up to 1.
    probabilities: IndexMap<&'a str, f64>,
    /// The share of the model's probability mass that fell on the options.
    /// A probe has none.
    on_labels: Option<f64>,
    /// The first tokens of its likeliest answers, with their probabilities.
    likeliest: &'a [(String, f64)],
}

impl<'a> Answer<'a> {
    pub fn new(run: &'a Run, continuations: &'a [Continuations]) -> Self {
        let labels = run.answered_subtasks().into_iter().map(|(at, subtask)| {
            let hard = run.predictions[at][0].hard.as_deref().unwrap_or_default();
            (&subtask.name[..], subtask.names(hard))
        });
        let beliefs = run.beliefs().remove(0);
        let questions = run.task.questions.iter().enumerate().filter_map(|(at, question)| {
            let subtask = &run.task.subtasks[question.subtask];
            let options = question.option_names(subtask).into_iter();
            let own = continuations.iter().find(|own| own.question == question.name);
            let asked = Asked {
                given: subtask.labels[question.labels[0]].ancestors.last().map(String::as_str),
                probabilities: options.zip(beliefs[at].iter().map(|log| log.exp())).collect(),
                on_labels: run.record.label_mass.and(Some(label_mass(&run.evidence, at..at + 1)?)),
                likeliest: own.map_or(&[], |own| &own.tokens),
            };
            Some((&question.name[..], asked))
        });
        Self { labels: labels.collect(), questions: questions.collect() }
    }

    /// For the terminal.
    pub fn describe(&self) -> String {
        let mut lines = Vec::new();
        for (name, asked) in &self.questions {
            let given = asked.given.map(|label| format!(", given {label}")).unwrap_or_default();
            let share =
                asked.on_labels.map(|share| format!(" ({:.0}% on the labels)", 100.0 * share));
            lines.push(wrapped("", &format!("{name}{given}{}", share.unwrap_or_default())));
            let options = asked.probabilities.iter().map(|(name, own)| (name, *own));
            lines.push(wrapped("  Labels  ", &weighted(options)));
            if !asked.likeliest.is_empty() {
                lines.push(wrapped("  Tokens  ", &tokens(asked.likeliest)));
            }
        }
        let labels = self.labels.iter().map(|(name, own)| format!("{name} {}", own.join(", ")));
        let probed = self.questions.values().all(|asked| asked.on_labels.is_none());
        lines.push(wrapped(
            if probed { "Predicted: " } else { "Uncalibrated: " },
            &labels.collect::<Vec<_>>().join("; "),
        ));
        lines.join("\n")
    }
}

/// Tokens in quotes, which show their spaces, with their probabilities.
pub(super) fn tokens(tokens: &[(String, f64)]) -> String {
    weighted(tokens.iter().map(|(text, own)| (format!("{text:?}").replace(' ', "\u{a0}"), *own)))
}
