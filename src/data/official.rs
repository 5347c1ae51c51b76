//! Writes labels in the JSON formats of the EXIST organisers.

use serde_json::{Map, Value, json};

use super::Dataset;
use super::columns::slug;
use super::labels::Form;
use crate::task::{Kind, Subtask, Task, Verdict};

/// Items' ids with their verdicts in one subtask, and their texts where the ids are row numbers.
pub(super) type Rows<'a> = [(&'a str, &'a Verdict, Option<&'a str>)];

/// The name and content of a gold file for each subtask and form that the dataset has gold for.
pub fn gold_files(task: &Task, dataset: &Dataset) -> Vec<(String, Vec<u8>)> {
    let test_case = if task.name == "exist" { "EXIST2025" } else { &task.name };
    let mut files = Vec::new();
    for (at, subtask) in task.subtasks.iter().enumerate() {
        let rows: Vec<_> = dataset
            .items
            .iter()
            .map(|item| (&*item.id, &item.gold[at], item.numbered.then_some(&*item.text)))
            .collect();
        for form in Form::BOTH {
            if rows.iter().any(|(_, verdict, _)| form.is_in(verdict)) {
                files.push((gold_name(subtask, form), records(test_case, subtask, form, &rows)));
            }
        }
    }
    files
}

pub(super) fn gold_name(subtask: &Subtask, form: Form) -> String {
    let stem = subtask.number.as_ref().map_or(subtask.name.clone(), |n| format!("task{n}"));
    format!("{}_gold_{}.json", slug(&stem), form.name())
}

/// The format of 2024, 2025 and PyEvALL: a list of records, with one form in a file.
pub(super) fn records(test_case: &str, subtask: &Subtask, form: Form, rows: &Rows<'_>) -> Vec<u8> {
    let record = |(id, verdict, text): &(&str, &Verdict, Option<&str>)| {
        let value = value(subtask, form, verdict)?;
        let mut record = json!({"test_case": test_case, "id": id, "value": value});
        text.inspect(|text| record["text"] = json!(text));
        Some(record.to_string())
    };
    lines('[', rows.iter().filter_map(record), ']')
}

/// The format of 2023: an object by id, with either form or both.
pub(super) fn by_id(subtask: &Subtask, forms: &[Form], rows: &Rows<'_>) -> Vec<u8> {
    let entry = |(id, verdict, _): &(&str, &Verdict, _)| {
        let part =
            |form: &Form| Some((format!("{}_label", form.name()), value(subtask, *form, verdict)?));
        format!("{}: {}", json!(id), Value::Object(forms.iter().filter_map(part).collect()))
    };
    lines('{', rows.iter().map(entry), '}')
}

/// One item a line, so that files can be searched and compared.
fn lines(open: char, entries: impl Iterator<Item = String>, close: char) -> Vec<u8> {
    format!("{open}\n{}\n{close}\n", entries.collect::<Vec<_>>().join(",\n")).into_bytes()
}

fn value(subtask: &Subtask, form: Form, verdict: &Verdict) -> Option<Value> {
    let name = |&label: &usize| subtask.labels[label].name.as_str();
    Some(match (form, subtask.kind) {
        (Form::Hard, Kind::One) => name(verdict.hard.as_ref()?.first()?).into(),
        (Form::Hard, Kind::Any) => verdict.hard.as_ref()?.iter().map(name).collect(),
        (Form::Each, _) => return None,
        (Form::Soft, _) => {
            let weights = subtask.labels.iter().zip(verdict.soft.as_ref()?);
            weights.map(|(label, w)| (label.name.clone(), json!(w))).collect::<Map<_, _>>().into()
        }
    })
}
