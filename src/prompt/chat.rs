//! A model's chat template, as the fixed text that goes around the messages.
//!
//! The template only ever sees placeholders, so nothing in an item can change what it writes.

use std::ops::Range;

use anyhow::{Context, Result};
use minijinja::value::Serde;
use regex::Regex;
use serde_json::{Value, json};

use super::jinja;
use crate::model::Vocabulary;

const SYSTEM: &str = "HARNESS-SYSTEM-MESSAGE";
const USER: &str = "HARNESS-USER-MESSAGE";
const THOUGHT: &str = "HARNESS-THOUGHT";
const ANSWER: &str = "HARNESS-ANSWER";

/// What ends reasoning where the template does not show it.
const CLOSE_THINK: &str = "\n</think>\n\n";

/// Goes around a placeholder, to find out whether the template trims messages.
const PAD: char = '\u{2003}';

/// What templates that print today's date get instead, so that a run can be repeated.
/// It is the date that Llama 3.1's template falls back on.
const TODAY: jiff::civil::Date = jiff::civil::date(2024, 7, 26);

/// A model's input, with the parts that must stay plain text whatever they spell.
#[derive(Clone, Debug, Default)]
pub struct Text {
    pub string: String,
    pub(super) plain: Vec<Range<usize>>,
}

impl Text {
    pub fn push(&mut self, plain: &str) {
        let start = self.string.len();
        self.string.push_str(plain);
        self.plain.push(start..self.string.len());
    }
}

/// What surrounds a system message, if there is one, and a user's message.
#[derive(Clone, Debug)]
pub struct Frame {
    before: String,
    between: String,
    after: String,
    /// What follows the model's reasoning, if `after` opens that and not the answer.
    pub(super) after_thought: Option<String>,
    trims: [bool; 2],
}

impl Frame {
    /// No chat template: the messages follow each other, and with `new_line` the reply starts one.
    pub fn bare(system: bool, new_line: bool, think: bool) -> Self {
        let [before, between, after] =
            [false, system, new_line || think].map(|line| "\n".repeat(line.into()));
        Self {
            before,
            between,
            after,
            after_thought: think.then(|| "\n".to_owned()),
            trims: [false; 2],
        }
    }

    /// The model's own, with reasoning switched off unless it may `think`.
    pub fn of(vocabulary: &Vocabulary, system: bool, think: bool) -> Result<Self> {
        let source = vocabulary.chat_template.as_ref();
        let source = source.context("the model has no chat template; put `{% set chat = false %}` in the prompt, or pass --set chat=false")?;
        // Only training code knows this tag.
        let source = Regex::new(r"(\{%-?\s*)(end)?generation(\s*-?%\})")?
            .replace_all(source, "${1}${2}with$3");
        let mut environment = jinja::environment()?;
        environment.add_function("strftime_now", |format: &str| {
            jiff::fmt::strtime::format(format, TODAY.at(0, 0, 0, 0)).unwrap_or_default()
        });
        let template = environment.template_from_named_str("chat template", &source);
        let template = template.map_err(jinja::located)?;
        let render = |messages: &[Value], reply: Option<Value>| {
            let [bos, eos] = &vocabulary.bos_and_eos;
            let values = json!({
                "add_generation_prompt": reply.is_none(),
                "messages": messages.iter().cloned().chain(reply).collect::<Vec<_>>(),
                "bos_token": bos, "eos_token": eos, "enable_thinking": think, "thinking": think,
            });
            let text = template.render(Serde(values)).map_err(jinja::located)?;
            Self::cut(&text, system).context("the model's chat template drops a message")
        };
        let empty_thought = Regex::new(r"<think>\s*</think>\s*$")?;
        let frame = |messages: &[Value]| {
            let mut frame = render(messages, None)?;
            // How the template writes a finished reply shows where an answer stands.
            let until_answer = |reply| {
                let after = render(messages, Some(reply)).ok()?.after;
                Some(after.split_once(ANSWER)?.0.to_owned())
            };
            let direct = until_answer(json!({"role": "assistant", "content": ANSWER}));
            let reasoned = until_answer(json!({
                "role": "assistant", "content": ANSWER, "reasoning_content": THOUGHT, "thinking": THOUGHT,
            }));
            let around = reasoned.as_ref().and_then(|text| text.split_once(THOUGHT));
            if think {
                frame.open_thought(around, vocabulary);
            } else {
                // Some write an empty thought into a finished reply, though the model never does.
                let direct = direct.as_deref().unwrap_or_default();
                frame.reach_answer(&empty_thought.replace(direct, ""), around);
            }
            Ok(frame)
        };
        let message = |role: &str, text: String| json!({"role": role, "content": text});
        let [system_text, user_text] = [SYSTEM, USER].map(|name| format!("{PAD}{name}{PAD}"));
        if !system {
            return frame(&[message("user", user_text)]);
        }
        // Some models have no system role.
        let joined = message("user", format!("{system_text}\n\n{user_text}"));
        frame(&[message("system", system_text), message("user", user_text)])
            .or_else(|_| frame(&[joined]))
    }

    fn cut(text: &str, system: bool) -> Option<Self> {
        let (front, after) = text.split_once(USER)?;
        let (before, between) = if system { front.split_once(SYSTEM)? } else { ("", front) };
        let trims = [!before.ends_with(PAD), !after.starts_with(PAD)];
        let [before, between, after] = [before, between, after].map(|part| part.replace(PAD, ""));
        Some(Self { before, between, after, after_thought: None, trims })
    }

    /// Extends `after` to where the answer stands, given what precedes a `direct` answer and what
    /// goes `around` reasoning.
    fn reach_answer(&mut self, direct: &str, around: Option<(&str, &str)>) {
        let ending = self.after.trim_end();
        let last_marker = direct.rfind('<').map_or("", |at| direct[at..].trim_end());
        if direct.strip_prefix(&self.after).is_some_and(|rest| !rest.trim().is_empty()) {
            // As with gpt-oss, a channel's marker is still to come.
            self.after = direct.to_owned();
        } else if let Some((open, close)) =
            around.filter(|(open, _)| open.trim_end() == ending && !direct.starts_with(ending))
        {
            self.after = format!("{open}{close}");
        } else if ending.ends_with("<think>") {
            self.after.push_str(CLOSE_THINK);
        } else if !ending.contains(last_marker) {
            // As with Command R7B, reasoning is closed and the answer not yet opened.
            self.after.push_str(last_marker);
        }
    }

    /// Has `after` open the model's reasoning. A model that has no markers for that writes freely.
    fn open_thought(&mut self, around: Option<(&str, &str)>, vocabulary: &Vocabulary) {
        let opened = self.after.trim_end().ends_with("<think>");
        let close = if let Some((open, close)) = around {
            self.after = open.to_owned();
            close
        } else if opened || vocabulary.markers.iter().any(|(text, _)| text == "<think>") {
            self.after.push_str(if opened { "" } else { "<think>\n" });
            CLOSE_THINK
        } else {
            "\n\n"
        };
        self.after_thought = Some(close.to_owned());
    }

    /// The input up to where the model starts to write.
    pub fn wrap(&self, system: &str, user: &str) -> Text {
        let mut text = Text::default();
        let messages = [(&self.before, system), (&self.between, user)];
        for ((fixed, message), trim) in messages.into_iter().zip(self.trims) {
            text.string.push_str(fixed);
            text.push(if trim { message.trim() } else { message });
        }
        text.string.push_str(&self.after);
        text
    }
}
