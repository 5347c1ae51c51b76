//! The lines of `--dump-queries`, with which another tool can check every number.

use std::io::Write;

use anyhow::Result;
use indexmap::IndexMap;
use serde::Serialize;

use crate::data::Job;
use crate::engine::{Query, Token};
use crate::evidence::View;
use crate::llm::planner::Asked;
use crate::prompt::Slot;

#[derive(Serialize)]
struct Line<'a> {
    item: &'a str,
    view: View,
    #[serde(skip_serializing_if = "Option::is_none")]
    persona: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rotation: Option<usize>,
    question: &'a str,
    tokens: &'a [Token],
    position: usize,
    labels: IndexMap<&'a str, Answer<'a>>,
}

#[derive(Serialize)]
struct Answer<'a> {
    tokens: &'a [Token],
    logprob: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    continued: Option<f64>,
}

pub fn write(
    out: &mut dyn Write,
    Job { task, items, .. }: &Job<'_>,
    Asked { item, asking, .. }: &Asked,
    slot: &Slot,
    queries: &[Query],
    values: &[(f64, Option<f64>)],
) -> Result<()> {
    let question = &task.questions[slot.question];
    let names = question.option_names(&task.subtasks[question.subtask]);
    let answers = slot.answers.iter().zip(values);
    let answers =
        answers.map(|(tokens, &(logprob, continued))| Answer { tokens, logprob, continued });
    let line = Line {
        item: &items[*item].id,
        view: asking.view,
        persona: asking.persona,
        rotation: Some(asking.rotation).filter(|&turn| turn > 0),
        question: &question.name,
        tokens: &queries[slot.query].tokens,
        position: slot.position,
        labels: names.into_iter().zip(answers).collect(),
    };
    let mut bytes = serde_json::to_vec(&line)?;
    bytes.push(b'\n');
    Ok(out.write_all(&bytes)?)
}
