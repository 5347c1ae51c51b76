//! What templates see.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexSet;
use minijinja::value::{Enumerator, Object, ObjectRepr, Serde};
use minijinja::{Value, context};

use super::Example;
use super::record::record;
use crate::data::{Annotator, Item};
use crate::evidence::View;
use crate::task::{Kind, Label, Question, Subtask, Task};

pub fn task(task: &Task) -> Value {
    let subtasks = task.subtasks.iter().map(|subtask| {
        let labels: Vec<Value> = subtask.labels[..subtask.own].iter().map(label).collect();
        record(context! { name => &subtask.name, kind => Serde(subtask.kind), ordered => subtask.ordered, question => wording(subtask), labels })
    });
    let (Task { name, item, topic, .. }, subtasks) = (task, subtasks.collect::<Vec<_>>());
    record(context! { name, item, topic, subtasks })
}

fn wording(subtask: &Subtask) -> String {
    subtask.question.clone().unwrap_or_else(|| format!("Which {} fits best?", subtask.name))
}

fn label(label: &Label) -> Value {
    let Label { name, description, ancestors, .. } = label;
    record(context! { name, word => word(label), description, parent => ancestors.last().cloned() })
}

fn word(label: &Label) -> &str {
    label.word.as_deref().unwrap_or(&label.name)
}

/// A question with its options rotated by `turn`, and those options in the task's order.
pub fn question(task: &Task, index: usize, turn: usize) -> (Value, Vec<Value>) {
    let question = &task.questions[index];
    let subtask = &task.subtasks[question.subtask];
    let labels: Vec<&Label> = question.labels.iter().map(|&at| &subtask.labels[at]).collect();
    let names = question.option_names(subtask);
    let words: Vec<&str> = match question.kind {
        Kind::One => labels.iter().map(|label| word(label)).collect(),
        Kind::Any => vec!["Yes", "No"],
    };
    let count = names.len();
    let descriptions: Vec<&str> = (0..count)
        .map(|at| labels.get(at).map_or("is none of that", |label| &label.description))
        .collect();
    // Equal descriptions are told apart by the options' words.
    let mut seen: HashMap<&str, usize> = HashMap::new();
    descriptions.iter().for_each(|own| *seen.entry(own).or_default() += 1);
    let descriptions = descriptions.iter().zip(&words).map(|(&own, word)| match seen[own] {
        1 => own.to_owned(),
        _ => format!("{own} ({word})"),
    });
    let descriptions: Vec<String> = descriptions.collect();
    let openings = openings(&descriptions);
    let option = |at: usize| {
        let place = (at + count - turn % count) % count;
        let (description, opening) = (&descriptions[at], &openings[at]);
        let (name, word, letter) = (names[at], words[at], letter(place));
        record(context! { name, word, description, opening, letter, number => place + 1 })
    };
    let options: Vec<Value> = (0..count).map(option).collect();
    let mut shown = options.clone();
    shown.rotate_left(turn % count);
    let given =
        subtask.parent.zip(question.given).map(|(parent, at)| &task.subtasks[parent].labels[at]);
    let heading = heading(task, question);
    let value = record(context! {
        heading,
        premise => premise(task, index),
        name => &question.name,
        number => index + 1,
        subtask => &subtask.name,
        kind => Serde(question.kind),
        ordered => subtask.ordered,
        text => wording(subtask),
        label => (question.kind == Kind::Any).then(|| label(labels[0])),
        given => given.map(label),
        yes_no => !subtask.ordered && (question.kind == Kind::Any || subtask.question.is_some()) && count == 2 && ["yes", "no"].iter().all(|known| words.iter().any(|w| w.eq_ignore_ascii_case(known))),
        options => shown,
    });
    (value, options)
}

/// A short name for a question, which no other question of the task has.
fn heading(task: &Task, question: &Question) -> String {
    let given = |asked: &Question| {
        let (parent, at) = task.subtasks[asked.subtask].parent.zip(asked.given)?;
        Some(word(&task.subtasks[parent].labels[at]))
    };
    let short = |asked: &Question| {
        let subtask = &task.subtasks[asked.subtask];
        match given(asked) {
            _ if asked.kind == Kind::Any => word(&subtask.labels[asked.labels[0]]),
            Some(given) if asked.name != subtask.name => given,
            _ => &subtask.name,
        }
    };
    let (own, subtask) = (short(question), task.subtasks[question.subtask].name.as_str());
    if task.questions.iter().filter(|other| short(other).eq_ignore_ascii_case(own)).count() == 1 {
        return own.to_owned();
    }
    let parts = [Some(subtask), given(question), Some(own)].into_iter().flatten();
    Vec::from_iter(parts.collect::<IndexSet<_>>()).join(", ")
}

/// The first-stage question and the option of it that a later question takes for granted.
fn premise(task: &Task, index: usize) -> Option<Value> {
    let asked = &task.questions[index];
    let (parent, given) = task.subtasks[asked.subtask].parent.zip(asked.given)?;
    let offers = |above: &Question| above.labels.iter().position(|&label| label == given);
    let mut above = task.questions.iter().enumerate().filter(|(_, above)| above.subtask == parent);
    let (index, option) = above.find_map(|(index, above)| Some((index, offers(above)?)))?;
    premise(task, index).or_else(|| {
        let (question, mut options) = question(task, index, 0);
        Some(record(context! { question, option => options.swap_remove(option) }))
    })
}

/// The fewest words from the start of each description that tell it from the others. One that
/// begins another ends with a full stop.
fn openings(descriptions: &[String]) -> Vec<String> {
    let split = |(at, text): (usize, &String)| {
        (text.split_whitespace().chain(["."]).map(str::to_owned).collect::<Vec<_>>(), at)
    };
    let mut sorted: Vec<(Vec<String>, usize)> =
        descriptions.iter().enumerate().map(split).collect();
    sorted.sort();
    let mut openings = vec![String::new(); sorted.len()];
    for (place, (own, at)) in sorted.iter().enumerate() {
        let neighbours = [place.checked_sub(1), Some(place + 1)]
            .into_iter()
            .filter_map(|other| sorted.get(other?));
        let shared = neighbours.map(|(other, _)| {
            own.iter()
                .zip(other)
                .take_while(|(a, b)| a.trim_end_matches(',') == b.trim_end_matches(','))
                .count()
        });
        let needed = own.len().min(1 + shared.max().unwrap_or(0));
        // A comma after the last word would cost a token, and tell nothing.
        let last = own[needed - 1].trim_end_matches(',');
        openings[*at] =
            [&own[..needed - 1], &[last.to_owned()]].concat().join(" ").replace(" .", ".");
    }
    openings
}

/// A to Z, then AA, AB and so on.
fn letter(place: usize) -> String {
    let last = char::from(b'A' + (place % 26) as u8);
    if place < 26 { last.into() } else { format!("{}{last}", letter(place / 26 - 1)) }
}

/// The item's text in a view, with its language, and the rest of what is known about it. Texts are
/// cut to `limit` characters. Its other columns take time to read, so only `with_fields` does.
pub fn item(task: &Task, item: &Item, view: View, limit: usize, with_fields: bool) -> Value {
    let cut = |text: &str| text.chars().take(limit).collect::<String>();
    let parts: Vec<String> = item.texts().map(cut).collect();
    let (original, translation) = (parts.join("\n"), item.translation.as_deref().map(cut));
    let mut named: Vec<(&str, &String)> =
        task.texts.iter().map(String::as_str).zip(&parts).collect();
    let fields = with_fields.then(|| {
        let others = item.fields.values().map(|(name, value)| {
            (
                name,
                value.as_str().map_or_else(|| Serde(&value).into(), |text| Value::from(cut(text))),
            )
        });
        let own = named.iter().map(|(name, text)| (*name, Value::from(*text)));
        record(Value::from_pairs(others.chain(own)))
    });
    let (text, lang) = match (view, &translation) {
        (View::Translation, Some(translation)) => (translation, item.translation_lang()),
        _ => (&original, item.lang.as_deref()),
    };
    if named.is_empty() || !std::ptr::eq(text, &original) {
        named = vec![(&task.item, text)];
    }
    let texts = named.into_iter().map(|(name, text)| record(context! { name, text }));
    context! {
        text,
        texts => texts.collect::<Value>(),
        fields,
        lang,
        language => lang.map(crate::data::language_name),
        view => view.name(),
        original => &original,
        translation => translation.clone(),
        annotators => Value::from_object(Panel(item.annotators.clone())),
    }
}

/// A training example: its `item` values, with its hard labels by subtask, and by question the
/// option that they imply, where they imply one.
pub fn example(task: &Task, example: Example<'_>, item: Value) -> Value {
    let hard = |subtask: usize| example.labels(subtask);
    let labels = task.subtasks.iter().enumerate().map(|(at, subtask)| {
        let chosen: Vec<Value> =
            hard(at).into_iter().flatten().map(|&index| label(&subtask.labels[index])).collect();
        (subtask.name.clone(), Value::from(chosen))
    });
    let answers = task.questions.iter().enumerate().map(|(index, asked)| {
        let option = hard(asked.subtask)
            .and_then(|chosen| asked.option_of(&task.subtasks[asked.subtask], chosen));
        let option = option.map(|at| question(task, index, 0).1.swap_remove(at));
        (asked.name.clone(), Value::from(option))
    });
    let (labels, answers) = (Value::from_pairs(labels), Value::from_pairs(answers));
    record(context! { labels, answers, ..item })
}

/// Annotators become values only when read, or else each persona would pay for the whole panel.
#[derive(Debug)]
struct Panel(Arc<Vec<Annotator>>);

impl Object for Panel {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.0.get(key.as_usize()?).map(annotator)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.0.len())
    }
}

pub fn annotator(annotator: &Annotator) -> Value {
    let Annotator { id, other, .. } = annotator;
    let named = annotator.attributes().map(|(name, value)| (name, Value::from(value)));
    let more = [("id", Value::from(id.as_deref())), ("attributes", Serde(other).into())];
    record(Value::from_pairs(named.chain(more)))
}
