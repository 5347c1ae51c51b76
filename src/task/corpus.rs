//! Recognises a whole split of the corpus that a task's base rates describe.

use std::collections::BTreeMap;

use anyhow::Result;
use regex::{Regex, RegexBuilder};
use serde::Deserialize;

use crate::assets;

/// The name under which items without a split are counted.
const NO_SPLIT: &str = "all";

/// How to recognise a corpus's items. An item must match every pattern that is given.
#[derive(Clone, Debug, Default)]
pub struct Corpus {
    split: Option<Regex>,
    id: Option<Regex>,
    /// An id pattern for each language. Gold files do not name an item's language.
    pub(crate) languages: Vec<(String, Regex)>,
    /// How many items each split has, by its name in lower case.
    pub(crate) sizes: BTreeMap<String, usize>,
    /// A sentence on how to get the data.
    pub source: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct CorpusEntry {
    split: Option<String>,
    id: Option<String>,
    source: Option<String>,
    languages: BTreeMap<String, String>,
    sizes: Option<BTreeMap<String, usize>>,
}

impl CorpusEntry {
    pub(super) fn resolve(self) -> Result<Corpus> {
        let pattern = |source: &str| RegexBuilder::new(source).case_insensitive(true).build();
        let sizes = self.sizes.clone().or_else(|| self.built_in_sizes()).unwrap_or_default();
        let languages = self.languages.into_iter().map(|(code, ids)| Ok((code, pattern(&ids)?)));
        Ok(Corpus {
            split: self.split.as_deref().map(pattern).transpose()?,
            id: self.id.as_deref().map(pattern).transpose()?,
            languages: languages.collect::<Result<_>>()?,
            sizes: sizes.into_iter().map(|(name, size)| (name.to_lowercase(), size)).collect(),
            source: self.source,
        })
    }

    /// A task that recognises the same corpus as a built-in one need not repeat its sizes.
    fn built_in_sizes(&self) -> Option<BTreeMap<String, usize>> {
        #[derive(Deserialize)]
        struct File {
            corpus: CorpusEntry,
        }
        let tasks = assets::BUILT_IN.iter().filter(|(path, _)| path.starts_with("tasks/"));
        let mut known =
            tasks.filter_map(|(_, text)| Some(toml::from_str::<File>(text).ok()?.corpus));
        known.find(|known| (&known.split, &known.id) == (&self.split, &self.id))?.sizes
    }
}

impl Corpus {
    /// The language that the corpus gives items with such an id.
    pub(crate) fn language(&self, id: &str) -> Option<&str> {
        self.languages.iter().find(|(_, ids)| ids.is_match(id)).map(|(code, _)| code.as_str())
    }

    /// Takes the id and split of each item in one file, and says for each item whether the file
    /// holds its whole split of the corpus. Base rates do not apply to a subset that someone picked
    /// by keyword or by label.
    pub(crate) fn whole<'a>(
        &self,
        items: impl Iterator<Item = (&'a str, Option<&'a str>)>,
    ) -> Vec<bool> {
        let recognise = |(id, split): (&str, Option<&str>)| {
            let holds = (self.split.is_some() || self.id.is_some())
                && self.id.as_ref().is_none_or(|pattern| pattern.is_match(id))
                && (self.split.as_ref()).is_none_or(|ours| split.is_some_and(|s| ours.is_match(s)));
            holds.then(|| split.unwrap_or(NO_SPLIT).to_lowercase())
        };
        let splits: Vec<Option<String>> = items.map(recognise).collect();
        let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
        splits.iter().flatten().for_each(|split| *counts.entry(split).or_default() += 1);
        let is_whole = |split: &String| self.sizes.get(split) == counts.get(&split[..]);
        splits.iter().map(|split| split.as_ref().is_some_and(is_whole)).collect()
    }
}
