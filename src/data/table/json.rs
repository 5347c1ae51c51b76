//! JSON: a list of records, an object of records by id or of columns, or one record a line.

use std::borrow::Cow;
use std::fmt;

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use regex::{Captures, Regex};
use serde::de::{self, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::cell::{Cell, Nested, from_json};
use super::{Place, Sink};

/// Whether the text opens like JSON, as opposed to a title such as `[draft]`.
pub(super) fn begins(text: &str) -> bool {
    let text = text.trim_start();
    let next = |open| text.strip_prefix(open).map(str::trim_start);
    next('{').is_some() || next('[').is_some_and(|rest| rest.starts_with(['{', '[', ']', '"']))
}

pub(super) fn read(text: &str, sink: &mut Sink<'_>) -> Result<()> {
    let text = standard(text);
    let one_a_line = text.trim().split_once('\n').is_some_and(|(first, _)| {
        first.starts_with('{') && serde_json::from_str::<IgnoredAny>(first).is_ok()
    });
    if !one_a_line {
        let mut document = Document { sink, records: 0, failure: None };
        let mut json = serde_json::Deserializer::from_str(&text);
        let parsed = json.deserialize_any(&mut document).and_then(|()| json.end());
        return document.failure.map_or_else(|| parsed.context("the JSON is not valid"), Err);
    }
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        let cell = from_json(line).with_context(|| format!("line {number} is not valid JSON"))?;
        record(sink, Place("line", number), None, cell)?;
    }
    Ok(())
}

/// Repairs two kinds of invalid JSON. Python's `NaN` and `Infinity` become nulls, which can then be
/// reported by id. Commas before closing brackets, which two of LeWiDi's files have, are dropped.
fn standard(text: &str) -> Cow<'_, str> {
    let faults = r"NaN|-?Infinity|,\s*[\]}]";
    let pattern = |source: &str| Regex::new(source).expect("the pattern is valid");
    if !pattern(faults).is_match(text) {
        return text.into();
    }
    pattern(&format!(r#""(?:[^"\\]|\\.)*"|{faults}"#)).replace_all(text, |found: &Captures<'_>| {
        match found[0].chars().next() {
            Some('"') => found[0].to_owned(),
            Some(',') => found[0].replacen(',', " ", 1),
            _ => "null".to_owned(),
        }
    })
}

fn record(sink: &mut Sink<'_>, place: Place, key: Option<&str>, cell: Cell) -> Result<()> {
    let (names, cells) = match cell {
        Cell::Map(entries) => entries.into_iter().unzip(),
        value if key.is_some() => (vec!["value".to_owned()], vec![value]),
        _ => bail!("{place} is not an object with named fields"),
    };
    sink.header(names).with_context(|| place.to_string())?;
    sink.row(place, key, cells)
}

/// Whether the cell maps row numbers to values, which is how pandas writes a column by default.
fn is_column(cell: &Cell) -> bool {
    matches!(cell, Cell::Map(rows) if rows.iter().all(|(row, _)| row.parse::<u64>().is_ok()))
}

fn transposed(columns: Vec<(String, Cell)>) -> impl Iterator<Item = Cell> {
    let mut records: IndexMap<String, Vec<(String, Cell)>> = IndexMap::new();
    for (name, column) in columns {
        let Cell::Map(rows) = column else { continue };
        for (row, cell) in rows {
            records.entry(row).or_default().push((name.clone(), cell));
        }
    }
    records.into_values().map(Cell::Map)
}

/// Passes records on as they are parsed, so that the document is never in memory as a tree.
struct Document<'a, 'b> {
    sink: &'a mut Sink<'b>,
    records: u64,
    /// The reader's own error, which serde could only carry as text.
    failure: Option<anyhow::Error>,
}

impl Document<'_, '_> {
    fn emit<E: de::Error>(&mut self, key: Option<&str>, cell: Cell) -> Result<(), E> {
        self.records += 1;
        record(self.sink, Place("record", self.records), key, cell).map_err(|error| {
            self.failure = Some(error);
            E::custom("stopped")
        })
    }
}

impl<'de> Visitor<'de> for &mut Document<'_, '_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list of records, or an object of records by id")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while let Some(cell) = list.next_element_seed(Nested(0))? {
            self.emit(None, cell)?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let mut rest = Vec::new();
        while let Some(key) = map.next_key::<String>()? {
            let cell = map.next_value_seed(Nested(0))?;
            let is_record = matches!(cell, Cell::Map(_)) && (self.records > 0 || !is_column(&cell));
            if is_record && rest.is_empty() {
                self.emit(Some(&key), cell)?;
            } else {
                rest.push((key, cell));
            }
        }
        // The rest is a table by columns, one record, a wrapper around the list, or values by id.
        let names: Vec<String> = rest.iter().map(|(key, _)| key.clone()).collect();
        let wraps =
            |cell: &Cell| matches!(cell, Cell::List(l) if matches!(l.first(), Some(Cell::Map(_))));
        let fits = self.records == 0 && self.sink.reader.fit(&names) > 0;
        if fits && rest.iter().all(|(_, cell)| is_column(cell)) {
            transposed(rest).try_for_each(|record| self.emit(None, record))
        } else if fits {
            self.emit(None, Cell::Map(rest))
        } else if rest.iter().filter(|(_, cell)| wraps(cell)).count() == 1 {
            let Some((_, Cell::List(list))) = rest.into_iter().find(|(_, cell)| wraps(cell)) else {
                return Ok(());
            };
            list.into_iter().try_for_each(|cell| self.emit(None, cell))
        } else {
            rest.into_iter().try_for_each(|(key, cell)| self.emit(Some(&key), cell))
        }
    }
}
