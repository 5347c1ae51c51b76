//! One value of a table, in any format.

use std::borrow::Cow;
use std::fmt;

use anyhow::{Result, bail};
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Serialize, Serializer};

use super::literal;
use crate::data::{formula, limits};

/// How pandas, R and spreadsheets write a missing value.
const MISSING: [&str; 8] = ["", "nan", "none", "null", "na", "n/a", "#n/a", "<na>"];

/// A cell's value. Unlike `serde_json::Value` it is small, keeps whole numbers exact and keeps
/// repeated keys.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Cell {
    #[default]
    Empty,
    Text(String),
    Number(f64),
    List(Vec<Cell>),
    Map(Vec<(String, Cell)>),
}

impl Cell {
    pub fn is_blank(&self) -> bool {
        match self {
            Self::Empty => true,
            Self::Text(text) => text.trim().is_empty(),
            _ => false,
        }
    }

    /// Its text, exactly as written.
    pub fn text(&self) -> Result<Cow<'_, str>> {
        Ok(match self {
            Self::Empty => "".into(),
            Self::Text(text) => text.into(),
            Self::Number(number) if number.is_nan() => "".into(),
            Self::Number(number) => number.to_string().into(),
            Self::List(_) | Self::Map(_) => bail!("expected one value, not a list or an object"),
        })
    }

    /// Its text as an id or label: trimmed, and without the `.0` that pandas adds to the whole
    /// numbers of a column with gaps.
    pub fn name(&self) -> Result<String> {
        let text = self.text()?;
        let text = text.trim();
        let whole = text.strip_suffix(".0").filter(|n| is_digits(n.trim_start_matches('-')));
        Ok(whole.unwrap_or(text).to_owned())
    }

    /// Whether it is a long number that has lost digits, such as `1.23457E+18`. Excel keeps 15.
    pub fn is_rounded(&self) -> bool {
        match self {
            Self::Number(number) => *number >= 1e15,
            Self::Text(text) => text.trim().split_once('+').is_some_and(|(head, power)| {
                let digits = head.strip_suffix(['e', 'E']).unwrap_or_default();
                digits.splitn(2, ['.', ',']).all(is_digits) && is_digits(power)
            }),
            _ => false,
        }
    }

    /// The cell as a weight, or NaN. Weights lie between 0 and 1, so a comma is a decimal comma.
    pub fn weight(&self) -> f64 {
        match self {
            Self::Number(number) => *number,
            Self::Text(text) => match text.trim().to_lowercase().as_str() {
                "true" | "yes" => 1.0,
                "false" | "no" => 0.0,
                number => number.replace(',', ".").parse().unwrap_or(f64::NAN),
            },
            _ => f64::NAN,
        }
    }

    pub(super) fn restore(&mut self) {
        if let Self::Text(text) = self {
            text.drain(..text.len() - formula::restored(text).len());
        }
    }

    /// Its [`name`](Self::name), unless that stands for a missing value.
    pub fn present(&self) -> Result<Option<String>> {
        Ok(Some(self.name()?).filter(|name| !is_missing(name)))
    }

    /// The cell as an annotator's attribute. Prolific's markers for withheld data count as missing.
    pub fn attribute(&self) -> Result<Option<String>> {
        Ok(self.present()?.filter(|name| !["DATA_EXPIRED", "CONSENT_REVOKED"].contains(&&name[..])))
    }

    /// Itself if it is a list, or else a list of itself.
    pub fn into_list(self) -> Self {
        if matches!(self, Self::List(_)) { self } else { Self::List(vec![self]) }
    }

    /// The list or object that its text spells in JSON or Python, or else itself.
    pub fn structured(self) -> Result<Self> {
        match &self {
            Self::Text(text) if text.trim_start().starts_with(['[', '{', '(']) => {
                literal::parse(text)
            }
            _ => Ok(self),
        }
    }

    pub(super) fn size(&self) -> usize {
        match self {
            Self::Empty | Self::Number(_) => 1,
            Self::Text(text) => text.len(),
            Self::List(cells) => cells.iter().map(|cell| 1 + cell.size()).sum(),
            Self::Map(entries) => entries.iter().map(|(key, cell)| key.len() + cell.size()).sum(),
        }
    }
}

/// Numbers become text, so that a value is the same in every format of file.
impl Serialize for Cell {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::List(cells) => to.collect_seq(cells),
            Self::Map(entries) => to.collect_map(entries.iter().map(|(key, cell)| (key, cell))),
            _ => self.text().ok().filter(|text| !text.trim().is_empty()).serialize(to),
        }
    }
}

impl From<&serde_json::Value> for Cell {
    fn from(value: &serde_json::Value) -> Self {
        Nested(0).deserialize(value).unwrap_or_default()
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

pub fn is_missing(name: &str) -> bool {
    MISSING.iter().any(|missing| name.eq_ignore_ascii_case(missing))
}

/// Reads a cell from JSON, at this depth of nesting.
#[derive(Clone, Copy)]
pub(super) struct Nested(pub usize);

/// Reads a text that is one JSON value.
pub(super) fn from_json(text: &str) -> serde_json::Result<Cell> {
    let mut json = serde_json::Deserializer::from_str(text);
    Nested(0).deserialize(&mut json).and_then(|cell| json.end().map(|()| cell))
}

impl Nested {
    pub fn deeper<E: de::Error>(self) -> Result<Self, E> {
        if self.0 >= limits::DEPTH {
            return Err(E::custom(format!("nested more than {} deep", limits::DEPTH)));
        }
        Ok(Self(self.0 + 1))
    }
}

impl<'de> DeserializeSeed<'de> for Nested {
    type Value = Cell;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Cell, D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Nested {
    type Value = Cell;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Cell, E> {
        Ok(Cell::Empty)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Cell, E> {
        Ok(Cell::Text(value.to_string()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Cell, E> {
        Ok(Cell::Text(value.to_string()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Cell, E> {
        Ok(Cell::Text(value.to_string()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Cell, E> {
        Ok(Cell::Number(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<Cell, E> {
        Ok(Cell::Text(value.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Cell, A::Error> {
        let inner = self.deeper()?;
        let mut cells = Vec::new();
        while let Some(cell) = list.next_element_seed(inner)? {
            cells.push(cell);
            short_enough(cells.len())?;
        }
        Ok(Cell::List(cells))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Cell, A::Error> {
        let inner = self.deeper()?;
        let mut entries = Vec::new();
        while let Some(key) = map.next_key()? {
            entries.push((key, map.next_value_seed(inner)?));
            short_enough(entries.len())?;
        }
        Ok(Cell::Map(entries))
    }
}

/// Stops a huge list while it is read, before it takes many times its size in memory.
fn short_enough<E: de::Error>(entries: usize) -> Result<(), E> {
    if entries > limits::CELL_BYTES {
        return Err(E::custom(format!("a list has more than {} entries", limits::CELL_BYTES)));
    }
    Ok(())
}
