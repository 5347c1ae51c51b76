//! Problems that are counted over a whole file, so that one message shows their extent.

use anyhow::{Result, ensure};
use indexmap::IndexMap;

const EXAMPLES: usize = 3;
/// Kinds of fault named in one message.
const KINDS: usize = 8;

/// For each kind of fault, how many items have it and the first few ids.
#[derive(Debug, Default)]
pub struct Faults(IndexMap<String, (usize, Vec<String>)>);

impl Faults {
    /// Counts one item. `fault` completes "3 items with ...".
    pub fn add(&mut self, fault: &str, id: &str) {
        if !self.0.contains_key(fault) {
            self.0.insert(fault.to_owned(), Default::default());
        }
        let (count, ids) = &mut self.0[fault];
        *count += 1;
        if ids.len() < EXAMPLES {
            ids.push(quoted(id));
        }
    }

    /// A phrase per kind of fault.
    pub fn phrases(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(fault, (count, ids))| {
            let more = if *count > ids.len() { ", ..." } else { "" };
            format!("{} with {fault} ({}{more})", counted(*count, "item"), ids.join(", "))
        })
    }

    /// Fails if there is any fault.
    pub fn check(&self) -> Result<()> {
        let mut phrases: Vec<_> = self.phrases().take(KINDS).collect();
        if self.0.len() > KINDS {
            phrases.push(format!("{} more kinds of fault", self.0.len() - KINDS));
        }
        ensure!(phrases.is_empty(), phrases.join("; "));
        Ok(())
    }
}

/// A number with its noun, such as `1 item` or `2 items`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A value from a file, cut short and made safe to print.
pub fn quoted(value: &str) -> String {
    const SHOWN: usize = 60;
    let shown = value.chars().take(SHOWN).map(|c| if c.is_control() { ' ' } else { c });
    let more = if value.chars().nth(SHOWN).is_some() { "..." } else { "" };
    format!("`{}{more}`", shown.collect::<String>())
}

/// The first `most` values, quoted.
pub fn examples(values: impl IntoIterator<Item = impl AsRef<str>>, most: usize) -> String {
    abridged(values.into_iter().map(|value| quoted(value.as_ref())), most)
}

/// The first `most` parts, with commas between them and dots for any more.
pub fn abridged(mut parts: impl Iterator<Item = String>, most: usize) -> String {
    let shown: Vec<_> = parts.by_ref().take(most).collect();
    shown.join(", ") + if parts.next().is_some() { ", ..." } else { "" }
}
