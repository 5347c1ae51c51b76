//! The columns of an item that have no role of their own.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::columns::slug;

/// An item's other columns. They are kept as JSON text, a quarter the size of the parsed values.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fields(Option<(Arc<IndexSet<String>>, Arc<str>)>);

impl Fields {
    /// `row` is a JSON list with a value for each of the first `names`.
    pub(super) fn new(names: &Arc<IndexSet<String>>, row: &str) -> Self {
        Self((!names.is_empty()).then(|| (Arc::clone(names), row.into())))
    }

    /// Each column of the item's file, with its value: text, a list or an object of such values,
    /// or null for a blank.
    pub fn values(&self) -> impl Iterator<Item = (&str, Value)> {
        self.0.iter().flat_map(|(names, row)| {
            let values = parse(row).into_iter().chain(std::iter::repeat(Value::Null));
            names.iter().map(String::as_str).zip(values)
        })
    }

    /// Fills blank or absent values from `other`, the item's fields in another file.
    pub(super) fn or(self, other: Self) -> Self {
        if self.0.is_none() || other.0.is_none() || self == other {
            return Self(self.0.or(other.0));
        }
        let mut all: IndexMap<&str, Value> = other.values().collect();
        all.extend(self.values().filter(|(_, value)| !value.is_null()));
        let names = Arc::new(all.keys().map(|name| (*name).to_owned()).collect());
        Self::new(&names, &Value::from_iter(all.into_values()).to_string())
    }
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.as_ref().map(|(names, row)| (&**names, &**row)).serialize(serializer)
    }
}

pub(super) fn parse(row: &str) -> Vec<Value> {
    serde_json::from_str(row).expect("the row was written as a JSON list")
}

/// The value that `path` leads to inside the column `name`, as `other.domain` does in `other`.
pub(super) fn follow<'a>(name: &str, value: &'a Value, path: &str) -> Option<&'a Value> {
    let rest = below(name, path)?;
    let mut entries = value.as_object().into_iter().flatten();
    if rest.is_empty() { Some(value) } else { entries.find_map(|(k, v)| follow(k, v, rest)) }
}

/// The rest of `path`, if it starts with the column `name`.
pub(super) fn below<'a>(name: &str, path: &'a str) -> Option<&'a str> {
    let splits = path.match_indices('.').map(|(at, _)| (&path[..at], &path[at + 1..]));
    let name = slug(name);
    splits.chain([(path, "")]).find(|(start, _)| slug(start) == name).map(|(_, rest)| rest)
}
