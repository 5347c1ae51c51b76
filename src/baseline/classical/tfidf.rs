//! TF-IDF of word and character n-grams, as scikit-learn's `TfidfVectorizer` computes it.

use anyhow::{Result, ensure};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::baseline::text::{Cleaning, words};
use crate::data::Item;

/// A sparse vector: the columns that are not zero, in ascending order, with their values.
pub type Row = Vec<(u32, f32)>;

/// Which terms describe a text.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Features {
    pub cleaning: Cleaning,
    /// The shortest and longest word n-grams.
    words: [usize; 2],
    /// The shortest and longest character n-grams, taken within words.
    characters: Option<[usize; 2]>,
    /// The minimum document frequency: how many training items must have a term.
    min_items: usize,
    /// Whether a count becomes 1 + ln(count).
    sublinear: bool,
}

impl Default for Features {
    fn default() -> Self {
        let cleaning = Cleaning::default();
        Self { cleaning, words: [1, 1], characters: None, min_items: 1, sublinear: false }
    }
}

impl Features {
    pub fn check(&self) -> Result<()> {
        for [least, most] in std::iter::once(self.words).chain(self.characters) {
            let advice = "n-gram lengths must be [shortest, longest] from 1 to 16";
            ensure!(1 <= least && least <= most && most <= 16, "{advice}, not [{least}, {most}]");
        }
        Ok(())
    }

    fn grams(&self) -> impl Iterator<Item = Grams> {
        std::iter::once(Grams::Words(self.words)).chain(self.characters.map(Grams::Characters))
    }
}

#[derive(Clone, Copy, Deserialize, Serialize)]
enum Grams {
    Words([usize; 2]),
    Characters([usize; 2]),
}

impl Grams {
    fn each(self, text: &str, mut visit: impl FnMut(&str)) {
        match self {
            Self::Words([least, most]) => {
                let words: Vec<&str> = words(text).collect();
                for gram in (least..=most).flat_map(|length| words.windows(length)) {
                    match gram {
                        [word] => visit(word),
                        _ => visit(&gram.join(" ")),
                    }
                }
            }
            Self::Characters([least, most]) => {
                for word in text.split_whitespace().map(|word| format!(" {word} ")) {
                    let starts = word.char_indices().map(|(at, _)| at);
                    let edges: Vec<usize> = starts.chain([word.len()]).collect();
                    // A word shorter than every n-gram counts once, whole.
                    for length in least.min(edges.len() - 1)..=most {
                        edges.windows(length + 1).for_each(|at| visit(&word[at[0]..at[length]]));
                    }
                }
            }
        }
    }
}

/// The word or character n-grams of one of an item's texts. Each vocabulary's part of a row is
/// L2-normalised on its own, so that no part outweighs another.
#[derive(Deserialize, Serialize)]
struct Vocabulary {
    grams: Grams,
    columns: FxHashMap<String, u32>,
    idf: Vec<f32>,
}

impl Vocabulary {
    fn fit(grams: Grams, texts: &[&str], min_items: usize) -> Self {
        // For each term, its document frequency and the index of the last text that had it.
        let mut seen: FxHashMap<String, (usize, usize)> = FxHashMap::default();
        for (at, text) in texts.iter().enumerate() {
            grams.each(text, |term| match seen.get_mut(term) {
                Some((count, last)) => *count += usize::from(std::mem::replace(last, at) != at),
                None => drop(seen.insert(term.to_owned(), (1, at))),
            });
        }
        let mut terms: Vec<_> = seen.into_iter().filter(|(_, (n, _))| *n >= min_items).collect();
        terms.sort_unstable();
        let idf = |count: usize| ((1 + texts.len()) as f32 / (1 + count) as f32).ln() + 1.0;
        Self {
            grams,
            idf: terms.iter().map(|(_, (count, _))| idf(*count)).collect(),
            columns: terms.into_iter().map(|(term, _)| term).zip(0..).collect(),
        }
    }

    fn weigh(&self, text: &str, sublinear: bool) -> Row {
        let mut found: Vec<u32> = Vec::new();
        self.grams.each(text, |term| found.extend(self.columns.get(term)));
        found.sort_unstable();
        let weigh = |run: &[u32]| {
            let count = run.len() as f32;
            (run[0], self.idf[run[0] as usize] * if sublinear { 1.0 + count.ln() } else { count })
        };
        let mut row: Row = found.chunk_by(u32::eq).map(weigh).collect();
        let length = row.iter().map(|(_, value)| value * value).sum::<f32>().sqrt();
        row.iter_mut().for_each(|(_, value)| *value /= length);
        row
    }
}

#[derive(Deserialize, Serialize)]
pub struct Vectorizer {
    features: Features,
    /// A vocabulary for each of an item's texts and, within that, each kind of n-gram.
    vocabularies: Vec<Vocabulary>,
}

impl Vectorizer {
    /// Learns the terms of `items`, and returns their rows too.
    pub fn fit(features: &Features, items: &[&Item]) -> (Self, Vec<Row>) {
        let texts: Vec<Vec<String>> = items.par_iter().map(|i| features.cleaning.each(i)).collect();
        let mut vocabularies = Vec::new();
        for part in 0..texts.first().map_or(1, Vec::len) {
            let texts: Vec<&str> = texts.iter().map(|all| all[part].as_str()).collect();
            let fit = |grams| Vocabulary::fit(grams, &texts, features.min_items);
            vocabularies.extend(features.grams().map(fit));
        }
        let vectorizer = Self { features: features.clone(), vocabularies };
        let rows = texts.par_iter().map(|text| vectorizer.weigh(text)).collect();
        (vectorizer, rows)
    }

    pub fn columns(&self) -> usize {
        self.vocabularies.iter().map(|vocabulary| vocabulary.idf.len()).sum()
    }

    pub fn row(&self, item: &Item) -> Row {
        self.weigh(&self.features.cleaning.each(item))
    }

    fn weigh(&self, texts: &[String]) -> Row {
        let (mut row, mut offset) = (Row::new(), 0);
        let texts = texts.iter().flat_map(|text| self.features.grams().map(move |_| text));
        for (vocabulary, text) in self.vocabularies.iter().zip(texts) {
            let part = vocabulary.weigh(text, self.features.sublinear);
            row.extend(part.into_iter().map(|(column, value)| (offset + column, value)));
            offset += vocabulary.idf.len() as u32;
        }
        row
    }
}
