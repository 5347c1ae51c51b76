//! A dataset in memory.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::Fields;
use crate::hash;
use crate::task::{Labelling, Task, Verdict, Votes};

/// One person who labelled an item. Any field may be unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Annotator {
    /// The corpus's name for them.
    pub id: Option<String>,
    /// Such as `F`.
    pub gender: Option<String>,
    /// Such as `23-45`.
    pub age: Option<String>,
    /// Their ethnicity, as they stated it.
    pub ethnicity: Option<String>,
    /// Their level of study.
    pub education: Option<String>,
    /// Where they live.
    pub country: Option<String>,
    /// Their further attributes, by names in lower case with underscores.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub other: BTreeMap<String, Option<String>>,
}

impl Annotator {
    /// The five demographics, each with its name.
    pub(crate) fn demographics(&self) -> [(&'static str, Option<&str>); 5] {
        [
            ("gender", self.gender.as_deref()),
            ("age", self.age.as_deref()),
            ("ethnicity", self.ethnicity.as_deref()),
            ("education", self.education.as_deref()),
            ("country", self.country.as_deref()),
        ]
    }

    /// The demographics and the further attributes.
    pub(crate) fn attributes(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let other = self.other.iter().map(|(name, value)| (name.as_str(), value.as_deref()));
        self.demographics().into_iter().chain(other)
    }

    /// For each annotator of `panel`, their position in `other`, another list of the same item's
    /// annotators.
    pub(crate) fn seats(panel: &[Self], other: &[Self]) -> impl Iterator<Item = Option<usize>> {
        panel.iter().enumerate().map(move |(seat, who)| {
            let mut seats = std::iter::once(seat).chain(0..other.len());
            seats.find(|&at| other.get(at).is_some_and(|own| own.id == who.id))
        })
    }

    /// The id or the attribute with this name.
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        let mut all = [("id", self.id.as_deref())].into_iter().chain(self.attributes());
        all.find(|(known, _)| *known == name)?.1
    }

    /// A mutable reference to the id or the attribute with this name. A new attribute is added.
    pub(crate) fn slot(&mut self, name: &str) -> &mut Option<String> {
        match name {
            "id" => &mut self.id,
            "gender" => &mut self.gender,
            "age" => &mut self.age,
            "ethnicity" => &mut self.ethnicity,
            "education" => &mut self.education,
            "country" => &mut self.country,
            _ => self.other.entry(name.to_owned()).or_default(),
        }
    }
}

/// One text with all that is known about it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Item {
    /// Unique in its dataset.
    pub id: String,
    /// Whether the id is only its row's number, which means nothing in another file.
    pub numbered: bool,
    /// Exactly as the file has it. Several texts are joined by line breaks.
    pub text: String,
    /// The offset of each line break that joins two texts.
    pub breaks: Vec<usize>,
    /// Its other columns.
    pub fields: Fields,
    /// A lower-case language code.
    pub lang: Option<String>,
    /// The split, as the file spells it.
    pub split: Option<String>,
    /// Whether the item's file holds its whole split, so that the task's base rates apply.
    pub whole_split: bool,
    /// The text in the other language.
    pub translation: Option<String>,
    /// The item's panel: its annotators, if known. Items with equal panels share one list.
    pub annotators: Arc<Vec<Annotator>>,
    /// By subtask, then by annotator. `None` is no answer; a subtask without votes is empty.
    pub votes: Vec<Votes>,
    /// One verdict per subtask, empty where nothing is known.
    pub gold: Vec<Verdict>,
}

impl Item {
    /// Its texts, in the order of the task's `texts`, or else its only one.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        let starts = std::iter::once(0).chain(self.breaks.iter().map(|at| at + 1));
        let ends = self.breaks.iter().copied().chain([self.text.len()]);
        starts.zip(ends).map(|(start, end)| &self.text[start..end])
    }

    /// The value that represents the item's texts in a hash: a string for one, a list for several.
    pub(crate) fn content(&self) -> serde_json::Value {
        if self.breaks.is_empty() { self.text.as_str().into() } else { self.texts().collect() }
    }

    /// Whether anything is known of its labels.
    pub(crate) fn is_labelled(&self) -> bool {
        self.gold.iter().any(|gold| *gold != Verdict::default())
    }

    /// Its id, unless that is only its row's number.
    pub(crate) fn own_id(&self) -> Option<&str> {
        (!self.numbered).then_some(&self.id)
    }

    /// The language of its translation: English for Spanish, and Spanish for English.
    pub(crate) fn translation_lang(&self) -> Option<&'static str> {
        match self.lang.as_deref()? {
            "es" => Some("en"),
            "en" => Some("es"),
            _ => None,
        }
    }

    /// A short hash of its text, in which letter case and spacing do not count.
    pub(crate) fn digest(&self) -> String {
        digest(&self.text)
    }

    /// The digest after removing the apostrophes that escape formulas in a spreadsheet.
    pub(crate) fn restored_digest(&self) -> String {
        digest(&Vec::from_iter(self.texts().map(super::formula::restored)).join("\n"))
    }

    /// A digest that also ignores links and mentions, which most learners never see. Items with the
    /// same wording must not be divided between training and evaluation. A text that has only links
    /// and mentions is hashed whole.
    pub(crate) fn wording(&self) -> String {
        let words = without_links(&self.text).to_lowercase();
        if words.is_empty() { self.digest() } else { hash::short_of_bytes(words) }
    }
}

pub(super) fn digest(text: &str) -> String {
    hash::short_of_bytes(text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase())
}

/// The pattern of a link or a mention.
pub const LINKS: &str = r"https?://\S+|@[A-Za-z0-9_]+";

/// `text` without links and mentions, and with single spaces.
pub fn without_links(text: &str) -> String {
    static FOUND: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(LINKS).expect("the pattern is valid"));
    FOUND.replace_all(text, " ").split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A language's English name, or else its code.
pub fn language_name(code: &str) -> &str {
    match code {
        "ar" => "Arabic",
        "de" => "German",
        "en" => "English",
        "es" => "Spanish",
        "fr" => "French",
        "hi" => "Hindi",
        "it" => "Italian",
        "nl" => "Dutch",
        "pt" => "Portuguese",
        other => other,
    }
}

/// The items of one file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dataset {
    /// The file's name, without its folder.
    pub name: String,
    /// In file order.
    pub items: Vec<Item>,
    /// How many more were left out for having no text.
    pub empty: usize,
    /// What the user should know about how the file was read, in whole sentences.
    pub notes: Vec<String>,
    /// The column names of the file, and of the gold files that were joined to it.
    pub columns: Vec<String>,
    /// How many of its annotators the table of annotators describes.
    pub described: usize,
}

impl Dataset {
    /// One unlabelled item, with a text for each of the task's.
    pub(crate) fn of_texts(task: &Task, texts: &[&str], lang: Option<&str>) -> Self {
        let ends = texts.iter().scan(0, |start, text| {
            *start += text.len() + 1;
            Some(*start - 1)
        });
        let item = Item {
            id: "1".to_owned(),
            numbered: true,
            text: texts.join("\n"),
            breaks: ends.take(texts.len().saturating_sub(1)).collect(),
            lang: lang.map(super::items::language),
            votes: vec![Votes::new(); task.subtasks.len()],
            gold: vec![Verdict::default(); task.subtasks.len()],
            ..Item::default()
        };
        Self { items: vec![item], ..Self::default() }
    }

    /// The items' gold with their votes, by subtask.
    pub(crate) fn gold(&self) -> Labelling {
        let subtasks = self.items.first().map_or(0, |item| item.gold.len());
        let of = |at: usize| {
            let votes = |item: &Item| item.votes.get(at).cloned().unwrap_or_default();
            let gold = |item: &Item| Verdict { each: votes(item), ..item.gold[at].clone() };
            self.items.iter().map(gold).collect()
        };
        (0..subtasks).map(of).collect()
    }
}
