//! A prompt bound to a task: the words of every question about an item.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, bail, ensure};
use minijinja::{Value, context};

use super::constants::{Call, make_error_value, render_constants};
use super::{Frame, Prompt, Text, values};
use crate::data::Item;
use crate::evidence::View;
use crate::task::{LabelSet, Task};

/// One way of asking about an item.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Asking {
    /// The text to show.
    pub view: View,
    /// The annotator to speak as.
    pub persona: Option<usize>,
    /// How far the options are rotated.
    pub rotation: usize,
}

/// A training item that a prompt shows.
#[derive(Clone, Copy)]
pub struct Example<'a> {
    pub item: &'a Item,
    /// The place in its panel of the annotator whose labels are shown, if not the gold's.
    pub seat: Option<usize>,
}

impl<'a> Example<'a> {
    /// The labels that it shows in a subtask.
    pub fn labels(self, subtask: usize) -> Option<&'a LabelSet> {
        match self.seat {
            Some(seat) => self.item.votes.get(subtask)?.get(seat)?.as_ref(),
            None => self.item.gold[subtask].hard.as_ref(),
        }
    }
}

/// What the macros wrote for one way of asking.
pub struct Wording {
    system: String,
    context: Option<String>,
    pub(super) parts: Vec<Part>,
}

/// One question's share of it.
pub(super) struct Part {
    pub index: usize,
    question: String,
    pub reply: String,
    pub answers: Vec<String>,
}

impl Wording {
    /// The input up to the reply, with these questions in the user's message.
    pub(super) fn input(&self, frame: &Frame, parts: &[Part]) -> Text {
        let lines = self.context.iter().chain(parts.iter().map(|part| &part.question));
        frame.wrap(&self.system, &lines.map(String::as_str).collect::<Vec<_>>().join("\n"))
    }
}

pub struct Script<'a> {
    pub prompt: &'a Prompt,
    pub task: &'a Task,
    task_value: Value,
    /// By question and rotation: the question, and its options in the task's order.
    questions: Vec<Vec<(Value, Vec<Value>)>>,
    /// By rotation, the list of all questions that are asked.
    forms: Vec<Value>,
    with_fields: bool,
    /// By rotation, the output of the macro calls that do not read the item.
    constants: Vec<OnceLock<HashMap<Call, Option<String>>>>,
    /// Whether the macro `question` has yet to read its argument. If so, one call serves an item.
    may_share_question: AtomicBool,
}

impl<'a> Script<'a> {
    pub fn new(prompt: &'a Prompt, task: &'a Task) -> Result<Self> {
        let Prompt { path, settings, .. } = prompt;
        ensure!(prompt.defines("question"), "{path} needs a macro `question(q)`");
        for (setting, variable, set) in [
            ("`shots`", "examples", settings.shots > 0),
            ("`personas`", "annotator", settings.personas),
            ("the view \"both\"", "translation", settings.views.contains(&View::Both)),
        ] {
            if set && !prompt.reads(variable) {
                bail!("{setting} would change nothing, because {path} never uses `{variable}`");
            }
        }
        let questions = task.questions.iter().enumerate().map(|(index, question)| {
            // A lone option is certain, so it is never asked. A scale keeps its order.
            let turns = match question.options() {
                1 => 0,
                options if prompt.settings.rotate && !task.subtasks[question.subtask].ordered => {
                    options
                }
                _ => 1,
            };
            (0..turns).map(|turn| values::question(task, index, turn)).collect()
        });
        let questions: Vec<Vec<(Value, Vec<Value>)>> = questions.collect();
        let form = |turn: usize| {
            let asked = questions.iter().filter(|turns| !turns.is_empty());
            asked.map(|turns| turns[turn % turns.len()].0.clone()).collect()
        };
        let forms: Vec<Value> =
            (0..questions.iter().map(Vec::len).fold(1, usize::max)).map(form).collect();
        let (task_value, with_fields) = (values::task(task), prompt.reads_fields());
        let constants = forms.iter().map(|_| OnceLock::new()).collect();
        let may_share_question = AtomicBool::new(!prompt.has_mutable_state);
        Ok(Self {
            prompt,
            task,
            task_value,
            questions,
            forms,
            with_fields,
            constants,
            may_share_question,
        })
    }

    /// Every way in which the prompt asks about the item. Without a translation that is the
    /// original alone, and without annotators no persona.
    pub fn askings(&self, item: &Item) -> Vec<Asking> {
        let settings = &self.prompt.settings;
        let views =
            if item.translation.is_some() { &settings.views[..] } else { &[View::Original] };
        let personas: Vec<Option<usize>> = match item.annotators.len() {
            count if settings.personas && count > 0 => (0..count).map(Some).collect(),
            _ => vec![None],
        };
        let turns = self.forms.len();
        let mut askings = Vec::new();
        for &view in views {
            for &persona in &personas {
                askings.extend((0..turns).map(|rotation| Asking { view, persona, rotation }));
            }
        }
        askings
    }

    /// The words of the first way of asking about the item, without a model's chat template and
    /// without examples. A message that several questions share stands once.
    pub fn outline(&self, item: &Item) -> Result<String> {
        let wording = self.word(item, self.askings(item)[0], &[], usize::MAX, &|_| true)?;
        let mut lines = vec![wording.system, wording.context.unwrap_or_default()];
        let mut last = "";
        for Part { question, reply, answers, .. } in &wording.parts {
            if std::mem::replace(&mut last, question) != question {
                lines.push(question.clone());
            }
            lines.push(format!("> {}[{}]", reply.replace('\n', "\n> "), answers.join("|")));
        }
        lines.retain(|line| !line.is_empty());
        Ok(lines.join("\n"))
    }

    /// Renders the questions that `wanted` picks, with every text cut to `limit` characters.
    pub fn word(
        &self,
        item: &Item,
        asking: Asking,
        examples: &[Example<'_>],
        limit: usize,
        wanted: &dyn Fn(usize) -> bool,
    ) -> Result<Wording> {
        let shown = |item| values::item(self.task, item, asking.view, limit, self.with_fields);
        let examples: Vec<Value> =
            examples.iter().map(|&own| values::example(self.task, own, shown(own.item))).collect();
        let annotator = asking.persona.map(|at| values::annotator(&item.annotators[at]));
        let (task, questions) = (self.task_value.clone(), self.forms[asking.rotation].clone());
        let values = context! { task, questions, annotator, examples, ..shown(item) };
        let constants = self.constants[asking.rotation]
            .get_or_init(|| self.render_constants(&values, asking.rotation));
        let render_wording = |share_question: bool| {
            self.prompt.with(values.clone(), |macros| {
                let mut render = |call: Call, arguments: &[Value]| match constants.get(&call) {
                    Some(text) => Ok(text.clone()),
                    None => macros.call(call.0, arguments),
                };
                let call_once = || render(("question", None, None), &[make_error_value()]);
                let shared_question = share_question.then(call_once).transpose()?;
                let mut parts = Vec::new();
                for index in (0..self.questions.len()).filter(|&index| wanted(index)) {
                    let Some((question, options)) = self.questions[index].get(asking.rotation)
                    else {
                        continue;
                    };
                    let alone = std::slice::from_ref(question);
                    let mut answers = Vec::new();
                    for (option_index, option) in options.iter().enumerate() {
                        let call = ("answer", Some(index), Some(option_index));
                        answers.push(match render(call, &[question.clone(), option.clone()])? {
                            Some(answer) => answer,
                            None => option.get_attr("word")?.to_string(),
                        });
                    }
                    let question = match &shared_question {
                        Some(text) => text.clone(),
                        None => render(("question", Some(index), None), alone)?,
                    };
                    let reply = render(("reply", Some(index), None), alone)?.unwrap_or_default();
                    parts.push(Part {
                        index,
                        question: question.unwrap_or_default(),
                        reply,
                        answers,
                    });
                }
                let system = render(("system", None, None), &[])?.unwrap_or_default();
                Ok(Wording { system, context: render(("context", None, None), &[])?, parts })
            })
        };
        if self.may_share_question.load(Relaxed) {
            if let Ok(wording) = render_wording(true) {
                return Ok(wording);
            }
            self.may_share_question.store(false, Relaxed);
        }
        render_wording(false)
            .with_context(|| format!("cannot write the prompt for item {}", item.id))
    }

    /// Renders the calls of one `rotation` that read only `task` and `questions` of the `values`.
    fn render_constants(&self, values: &Value, rotation: usize) -> HashMap<Call, Option<String>> {
        let masked_values = values.try_iter().into_iter().flatten().map(|name| {
            let is_constant = matches!(name.as_str(), Some("task" | "questions"));
            let value = values.get_item(&name).ok().filter(|_| is_constant);
            (name, value.unwrap_or_else(make_error_value))
        });
        let mut calls = vec![(("system", None, None), vec![]), (("context", None, None), vec![])];
        for (index, rotations) in self.questions.iter().enumerate() {
            let Some((question, options)) = rotations.get(rotation) else { continue };
            calls.extend(
                ["question", "reply"]
                    .map(|name| ((name, Some(index), None), vec![question.clone()])),
            );
            calls.extend(options.iter().enumerate().map(|(option_index, option)| {
                (
                    ("answer", Some(index), Some(option_index)),
                    vec![question.clone(), option.clone()],
                )
            }));
        }
        render_constants(self.prompt, Value::from_pairs(masked_values), calls.into_iter())
    }
}
