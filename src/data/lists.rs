//! LeWiDi's submissions: tab-separated files of numbers, with no header.
//!
//! In the 2023 format a line has a hard label and each label's weight, and line n is item n. In the
//! 2025 format a line has an id and a list: of weights in one file, and of each annotator's label
//! in another. If items take several labels, that list has an inner list for each label.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};

use super::faults::{Faults, quoted};
use super::labels::{Form, Sheet};
use super::table::Cell;
use super::vote;
use crate::task::{Kind, ListFormat, Lists, Subtask, Verdict, Votes};

/// The suffix of each file's name in a submission, and the forms that the file holds.
fn files(format: ListFormat) -> &'static [(&'static str, &'static [Form])] {
    match format {
        ListFormat::Of2023 => &[("results.tsv", &Form::BOTH)],
        ListFormat::Of2025 => &[("soft.tsv", &[Form::Soft]), ("pe.tsv", &[Form::Each])],
    }
}

/// If the file is named like part of a submission, returns the forms that it holds and whether its
/// name is for this task.
pub fn recognise(lists: &Lists, path: &Path) -> Option<(&'static [Form], bool)> {
    let name = path.file_name()?.to_str()?.to_lowercase();
    let (_, forms) =
        files(lists.format).iter().find(|(end, _)| name.ends_with(&format!("_{end}")))?;
    let starts = |own: &String| name.starts_with(&format!("{}_", own.to_lowercase()));
    Some((forms, lists.names.iter().any(starts)))
}

/// A sheet for each of the file's `forms`.
pub fn read(
    lists: &Lists,
    subtask: &Subtask,
    path: &Path,
    text: &str,
    forms: &[Form],
) -> Result<Vec<Sheet>> {
    let sheet =
        |&form: &Form| Sheet { path: path.to_owned(), subtask: 0, form, entries: Vec::new() };
    let mut sheets: Vec<Sheet> = forms.iter().map(sheet).collect();
    let (mut faults, mut seen) = (Faults::default(), HashSet::new());
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        let parsed = line.split_once('\t').context("it has no tab").and_then(|(first, rest)| {
            let first = Cell::Text(first.to_owned());
            if lists.format == ListFormat::Of2023 {
                let cells =
                    rest.trim().split('\t').map(|cell| Cell::Text(cell.to_owned())).collect();
                let (hard, soft) =
                    (vote::answer(subtask, first, None)?, weights(lists, subtask, cells)?);
                return Ok(((seen.len() + 1).to_string(), Verdict::new(hard, Some(soft))));
            }
            let cells = list(Cell::Text(rest.to_owned()).structured()?)?;
            Ok((
                first.name()?,
                match forms {
                    [Form::Soft] => Verdict::new(None, Some(weights(lists, subtask, cells)?)),
                    _ => Verdict { each: votes(subtask, cells)?, ..Verdict::default() },
                },
            ))
        });
        let (id, mut verdict) = parsed.with_context(|| format!("line {number}"))?;
        if !seen.insert(id.clone()) {
            faults.add("a repeated id", &id);
        }
        for sheet in sheets.iter_mut().filter(|_| verdict != Verdict::default()).collect::<Vec<_>>()
        {
            sheet.entries.push((id.clone(), sheet.form.take(&mut verdict)));
        }
    }
    faults.check().and(Ok(sheets))
}

fn list(cell: Cell) -> Result<Vec<Cell>> {
    let Cell::List(cells) = cell else { bail!("expected a list in brackets") };
    Ok(cells)
}

fn weights(lists: &Lists, subtask: &Subtask, mut cells: Vec<Cell>) -> Result<Vec<f64>> {
    let labels = subtask.labels.len();
    if cells.len() == labels + usize::from(lists.padding) {
        let unused = cells.drain(..usize::from(lists.padding)).all(|cell| cell.weight() == 0.0);
        ensure!(
            unused,
            "it has a weight before that of the first label, {}",
            subtask.labels[0].name
        );
    }
    ensure!(cells.len() == labels, "it has {} weights for {labels} labels", cells.len());
    let weight = |cell: &Cell| match cell {
        Cell::List(no_and_yes) if subtask.kind == Kind::Any && no_and_yes.len() == 2 => {
            no_and_yes[1].weight()
        }
        _ => cell.weight(),
    };
    let given = cells.iter().map(weight).enumerate().map(Ok);
    vote::weights(subtask, given).map_err(|fault| anyhow!("it has {fault}"))
}

fn votes(subtask: &Subtask, cells: Vec<Cell>) -> Result<Votes> {
    if subtask.kind == Kind::One {
        let label =
            |cell| Ok(Some(vote::answer(subtask, cell, None)?.context("a label is blank")?));
        return cells.into_iter().map(label).collect();
    }
    let marks = |cell| Ok(list(cell)?.iter().map(Cell::weight).collect());
    let marks: Vec<Vec<f64>> = cells.into_iter().map(marks).collect::<Result<_>>()?;
    let fits = |own: &Vec<f64>| own.len() == marks[0].len() && super::weights::are_marks(own);
    ensure!(
        marks.len() == subtask.labels.len() && marks.iter().all(fits),
        "expected a list for each of {}, with a 1 or 0 for each annotator",
        vote::names(subtask)
    );
    let of = |seat: usize| Some((0..marks.len()).filter(|&at| marks[at][seat] == 1.0).collect());
    Ok((0..marks[0].len()).map(of).collect())
}

/// The name and content of each file, or of those with `only` one form. Takes each item's id,
/// prediction and number of annotators.
pub fn write(
    lists: &Lists,
    subtask: &Subtask,
    split: &str,
    mut items: Vec<(&str, &Verdict, usize)>,
    only: Option<Form>,
) -> Result<Vec<(String, Vec<u8>)>> {
    let mut stem = format!("{}_{}", lists.names[0], super::columns::slug(split));
    if lists.format == ListFormat::Of2023 {
        items.sort_by_key(|(id, ..)| (id.len(), *id));
        let numbered = (1_usize..).zip(&items).all(|(number, (id, ..))| number.to_string() == *id);
        ensure!(
            numbered,
            "LeWiDi 2023's files have no ids, so the items must be 1, 2, 3 and so on"
        );
        stem.clone_from(&lists.names[0]);
    }
    let wanted =
        files(lists.format).iter().filter(|(_, own)| only.is_none_or(|form| *own == [form]));
    let file = |(end, forms): &(&str, &[Form])| {
        let lines = items.iter().map(|&(id, verdict, panel)| {
            let line = line(lists, subtask, forms, id, verdict, panel);
            line.with_context(|| format!("item {} has no annotators or no prediction", quoted(id)))
        });
        Ok((format!("{stem}_{end}"), lines.collect::<Result<String>>()?.into_bytes()))
    };
    let files: Vec<_> = wanted.map(file).collect::<Result<_>>()?;
    ensure!(
        !files.is_empty(),
        crate::Usage("no file has that form alone; leave out --only".into())
    );
    Ok(files)
}

fn line(
    lists: &Lists,
    subtask: &Subtask,
    forms: &[Form],
    id: &str,
    verdict: &Verdict,
    panel: usize,
) -> Option<String> {
    let name = |labels: &Vec<usize>| Some(&subtask.labels[*labels.first()?].name);
    let soft = verdict.soft.as_ref()?;
    let each = || (0..panel).map(|seat| verdict.of_annotator(seat));
    let list: Vec<Value> = match (forms, subtask.kind) {
        ([Form::Soft], Kind::One) => {
            let padding = std::iter::repeat_n(&0.0, lists.padding.into());
            padding.chain(soft).map(|weight| json!(weight)).collect()
        }
        ([Form::Soft], Kind::Any) => soft.iter().map(|yes| json!([1.0 - yes, yes])).collect(),
        ([Form::Each], _) if panel == 0 => return None,
        ([Form::Each], Kind::One) => {
            let value = |name: &String| name.parse::<i64>().map_or(json!(name), Value::from);
            each().map(|own| Some(value(name(own?)?))).collect::<Option<_>>()?
        }
        ([Form::Each], Kind::Any) => {
            let marks = |label| each().map(|own| Some(u8::from(own?.contains(&label)))).collect();
            (0..soft.len()).map(marks).collect::<Option<_>>()?
        }
        _ => {
            let weights: String = soft.iter().map(|weight| format!("\t{weight}")).collect();
            return Some(format!("{}{weights}\n", name(verdict.hard.as_ref()?)?));
        }
    };
    let list = Value::from(list).to_string().replace(',', ", ");
    Some(format!("{}\t{list}\n", id.replace(char::is_control, " ")))
}
