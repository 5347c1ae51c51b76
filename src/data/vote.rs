//! Label names as people write them.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};

use super::columns::slug;
use super::faults::{examples, quoted};
use super::table::{Cell, is_missing};
use crate::task::{Kind, LabelSet, Subtask, Verdict, median};

pub const SEPARATORS: [char; 3] = [',', ';', '|'];

/// The largest weight that is accepted. The margin allows for rounding in single precision.
const LARGEST_WEIGHT: f64 = 1.0 + 1e-6;
/// The largest sum of weights that the organisers accept in a subtask with one label.
const LARGEST_SUM: f64 = 1.001;

/// The label with this name or alias, in any letter case and with `-`, `_` or spaces.
pub fn label(subtask: &Subtask, name: &str) -> Option<usize> {
    // `Cell::name` strips a trailing `.0` but an object's key keeps it, so try both.
    let whole = || match name.strip_suffix(".0") {
        Some(whole) => whole.parse::<i64>().ok().and_then(|_| subtask.label(whole)),
        None => name.parse::<i64>().ok().and_then(|_| subtask.label(&format!("{name}.0"))),
    };
    let point = || {
        let number: f64 = name.replace('−', "-").parse().ok().filter(|_| subtask.ordered)?;
        subtask.labels.iter().position(|label| label.name.parse() == Ok(number))
    };
    subtask.label(name).or_else(whole).or_else(point).or_else(|| {
        // Slugs are compared only for plain names: other punctuation may separate a list, and a
        // hyphen at either end may be a minus sign.
        let signed = |name: &str| name.trim() != name.trim().trim_matches('-');
        let plain = name.chars().all(|c| c.is_alphanumeric() || " _-".contains(c));
        let name = Some(slug(name)).filter(|slug| plain && !slug.is_empty() && !signed(name))?;
        let mut alike = (0..subtask.labels.len()).filter(|&at| {
            let own = &subtask.labels[at].name;
            slug(own) == name && !signed(own)
        });
        alike.next().filter(|_| alike.next().is_none())
    })
}

/// The label that `-` or `none` stands for: the only one that the subtask inherits.
pub fn not_applicable(subtask: &Subtask, name: &str) -> Option<usize> {
    let marks = name == "-" || name.eq_ignore_ascii_case("none");
    (marks && subtask.labels.len() == subtask.own + 1).then_some(subtask.own)
}

fn is_no_answer(name: &str) -> bool {
    name == "-" || name.eq_ignore_ascii_case("unknown") || is_missing(name)
}

/// Whether an item may have none of the subtask's labels. In a child subtask it may not, since it
/// would inherit its parent label.
pub fn allows_none(subtask: &Subtask) -> bool {
    subtask.kind == Kind::Any && subtask.parent.is_none()
}

/// Turns a cell into a list if it spells one: `['A', 'B']`, `A; B` or `A|B`.
pub fn listed(subtask: &Subtask, cell: Cell) -> Result<Cell> {
    let Cell::Text(text) = &cell else { return Ok(cell) };
    let opens = text.trim_start().starts_with(['[', '{', '(']);
    // A label's own brackets and separators are not those of a list.
    let names = || subtask.labels.iter().map(|label| label.name.as_str());
    if opens && !names().any(|name| text.trim_start().starts_with(name)) {
        return cell.structured();
    }
    if !text.contains(SEPARATORS) || label(subtask, text).is_some() {
        return Ok(cell);
    }
    let (mut cells, mut rest) = (Vec::new(), Some(text.as_str()));
    while let Some(text) = rest {
        let ends = |after: &str| after.is_empty() || after.starts_with(SEPARATORS);
        let whole = names().filter(|name| text.strip_prefix(name).is_some_and(ends));
        let end = whole.map(str::len).max().or(text.find(SEPARATORS)).unwrap_or(text.len());
        cells.push(Cell::Text(text[..end].to_owned()));
        rest = text.get(end + 1..);
    }
    Ok(Cell::List(cells))
}

/// Replaces the task's codes for votes with the names of their labels.
pub fn decoded(subtask: &Subtask, cell: Cell) -> Cell {
    if !has_codes(subtask) {
        return cell;
    }
    if let Cell::List(cells) = cell {
        return Cell::List(cells.into_iter().map(|cell| decoded(subtask, cell)).collect());
    }
    let code = cell.name().unwrap_or_default();
    let label = subtask.labels.iter().find(|label| label.votes.contains(&code));
    label.map_or(cell, |label| Cell::Text(label.name.clone()))
}

pub fn has_codes(subtask: &Subtask) -> bool {
    subtask.labels.iter().any(|label| !label.votes.is_empty())
}

/// One answer to a subtask, given the same person's answer to the subtask above.
pub fn answer(subtask: &Subtask, cell: Cell, above: Option<usize>) -> Result<Option<LabelSet>> {
    let cells = match listed(subtask, cell)? {
        Cell::List(none) if none.is_empty() && allows_none(subtask) => return Ok(Some(Vec::new())),
        Cell::List(cells) => cells,
        one => vec![one],
    };
    let mut labels = Vec::new();
    for cell in cells {
        let name = cell.name()?;
        if let Some(label) = label(subtask, &name) {
            labels.push(label);
        } else if is_no_answer(&name) {
            labels.extend(not_applicable(subtask, &name).filter(|_| above.is_none()));
        } else {
            bail!(
                "{} is no label of {}, which has {}; if the column holds another subtask or task, use --column or --task",
                quoted(&name),
                subtask.name,
                names(subtask)
            );
        }
    }
    // An inherited label above, such as NO, is also the answer here, even if the cell is blank.
    if labels.is_empty() {
        labels.extend(above.and_then(|above| subtask.inherited(above)));
    }
    labels.sort_unstable();
    labels.dedup();
    ensure!(subtask.kind == Kind::Any || labels.len() <= 1, "{} takes one label", subtask.name);
    Ok(Some(labels).filter(|labels| !labels.is_empty()))
}

/// A weight for every label, or a fault that completes "3 items with ...".
pub fn weights(
    subtask: &Subtask,
    given: impl IntoIterator<Item = Result<(usize, f64), String>>,
) -> Result<Vec<f64>, String> {
    let mut weights = vec![f64::NAN; subtask.labels.len()];
    for entry in given {
        let (label, weight) = entry?;
        let fault = match weight {
            _ if !weights[label].is_nan() => "two weights for one label",
            ..0.0 => "a negative weight",
            0.0..=LARGEST_WEIGHT => {
                weights[label] = weight;
                continue;
            }
            _ if weight.is_finite() => "a weight above 1",
            _ => "a weight that is NaN or no number",
        };
        return Err(fault.to_owned());
    }
    match weights.iter().position(|weight| weight.is_nan()) {
        Some(at) => Err(format!("no weight for {}", quoted(&subtask.labels[at].name))),
        None => Ok(weights),
    }
}

/// The likeliest label, the median of a scale, or in a subtask of kind `any` those that are more
/// likely than not.
pub fn likeliest(subtask: &Subtask, weights: &[f64]) -> LabelSet {
    if subtask.ordered {
        return vec![median(weights)];
    }
    let likely = (0..weights.len()).filter(|&at| subtask.kind == Kind::Any && weights[at] > 0.5);
    let mut labels: LabelSet = likely.collect();
    if labels.is_empty() && !allows_none(subtask) {
        labels.extend((0..weights.len()).min_by(|&a, &b| weights[b].total_cmp(&weights[a])));
    }
    labels
}

/// Whether a verdict's weights sum to more than a subtask with one label allows.
pub fn exceeds_one(subtask: &Subtask, verdict: &Verdict) -> bool {
    subtask.kind == Kind::One && verdict.soft.iter().flatten().sum::<f64>() > LARGEST_SUM
}

/// Returns a function that finds the subtask whose labels most of a column's cells resemble.
pub fn resembled<'a>(subtasks: &'a [Subtask]) -> impl Fn(&[Cell]) -> Option<&'a Subtask> {
    let spellings = |subtask: &Subtask| -> HashSet<String> {
        let names = subtask.labels.iter().flat_map(|one| one.aliases.iter().chain([&one.name]));
        names.map(|name| slug(name)).collect()
    };
    let known: Vec<_> = subtasks.iter().map(spellings).collect();
    move |cells| {
        // A column of one constant number is a setting, such as a seed, even if a label has that
        // name.
        let is_setting =
            matches!(cells, [only] if only.name().is_ok_and(|n| n.parse::<f64>().is_ok()));
        let read = |cell: &Cell| (words(cell), slug(&cell.name().unwrap_or_default()));
        let cells: Vec<_> = cells.iter().map(read).filter(|(words, _)| !words.is_empty()).collect();
        let hits = known.iter().map(|known| {
            let fits = |(words, whole): &&(Vec<_>, _)| {
                known.contains(whole) || words.iter().all(|word| known.contains(word))
            };
            cells.iter().filter(fits).count()
        });
        let (hits, best) = hits.zip(subtasks).rev().max_by_key(|(hits, _)| *hits)?;
        (2 * hits > cells.len() && !is_setting).then_some(best)
    }
}

/// The slugs of the words in a cell that could be labels: the entries of a list, the keys of an
/// object, or a text such as a model's "Yes.".
fn words(cell: &Cell) -> Vec<String> {
    match cell.clone().structured().unwrap_or_default() {
        Cell::List(cells) => cells.iter().flat_map(words).collect(),
        Cell::Map(weights) => weights.iter().map(|(name, _)| slug(name)).collect(),
        one => {
            let text = one.name().unwrap_or_default();
            text.split(SEPARATORS).filter(|name| !is_no_answer(name.trim())).map(slug).collect()
        }
    }
}

/// The subtask's labels, for a message.
pub fn names(subtask: &Subtask) -> String {
    examples(subtask.labels.iter().map(|label| &label.name), 12)
}
