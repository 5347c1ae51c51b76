//! What is to be labelled: subtasks, their labels and the hierarchy between them.

mod corpus;
mod file;
mod gold;
mod metric;
mod question;
mod slice;
mod target;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use serde::{Deserialize, Serialize};

pub(crate) use corpus::Corpus;
pub(crate) use metric::{Judged, Metric};
pub use question::Question;
pub(crate) use slice::{ALL, Slice, Sliced};
pub(crate) use target::{Labels, Target};
pub(crate) use verdict::median;
pub use verdict::{LabelSet, Labelling, Verdict, Votes};

use crate::assets;
use crate::error::{Error, typed};

/// A classification task, read from a TOML file.
#[derive(Clone, Debug)]
pub struct Task {
    /// Short name, such as `exist`.
    pub name: String,
    /// What one item is called in a prompt, such as `tweet`.
    pub item: String,
    /// What the task is about, such as `sexism`.
    pub topic: String,
    /// The names of an item's texts, such as `context` and `response`, if it has several.
    pub texts: Vec<String>,
    /// The corpus that the base rates describe.
    pub(crate) corpus: Corpus,
    /// Column names by field (`id`, `text`, ...), beyond the usual ones.
    pub(crate) columns: BTreeMap<String, String>,
    /// The prefix of annotators' ids in the data that a table of annotators may leave out.
    pub(crate) annotator_prefix: String,
    /// How submission files are named and laid out, if the task is one of LeWiDi's.
    pub(crate) submission: Option<Lists>,
    /// The subtasks, with parents before their children.
    pub subtasks: Vec<Subtask>,
    /// What a system is asked about each item, in the order of the subtasks.
    pub questions: Vec<Question>,
    /// The file's text, which a run keeps.
    pub source: String,
    /// A hash of its questions, labels and rates.
    pub(crate) hash: String,
}

/// LeWiDi's submissions: tables of lists of numbers, with no header.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Lists {
    pub format: ListFormat,
    /// The accepted prefixes of file names. New files get the first.
    pub names: Vec<String>,
    /// How many unused zeros a list of weights has before the first label's weight.
    #[serde(default)]
    pub padding: u8,
}

/// An edition of LeWiDi.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(crate) enum ListFormat {
    #[serde(rename = "lewidi-2023")]
    Of2023,
    #[serde(rename = "lewidi-2025")]
    Of2025,
}

/// Whether an item takes one of a subtask's labels or several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Exactly one label.
    #[default]
    One,
    /// One label or more.
    Any,
}

/// The rule that turns votes into a hard label.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct GoldRule {
    /// A label needs more than this share of the item's annotators.
    pub more_than: f64,
}

/// One level of the hierarchy, scored on its own.
#[derive(Clone, Debug)]
pub struct Subtask {
    /// Its name in tables and JSON.
    pub name: String,
    /// Its number in the shared task, if it has one.
    pub number: Option<String>,
    /// One label or several.
    pub kind: Kind,
    /// Whether its labels are the points of a rating scale, in order.
    pub ordered: bool,
    /// The metrics that the task file chose for tables.
    pub(crate) metrics: Vec<Metric>,
    /// Index of the subtask that this one refines.
    pub parent: Option<usize>,
    /// The question that prompts may ask, if the file words one.
    pub question: Option<String>,
    /// Names of the columns that hold its votes or labels.
    pub(crate) columns: Vec<String>,
    /// The rule that turns votes into a hard label.
    pub(crate) gold: GoldRule,
    /// How far its annotators agree, as Fleiss's kappa.
    pub(crate) agreement: Option<f64>,
    /// Its own labels, then the parent subtask's labels that nothing here refines (EXIST's NO).
    pub labels: Vec<Label>,
    /// How many of `labels` are its own and not inherited.
    pub own: usize,
    /// The label that the `minority` baseline answers, if the file names one.
    pub(crate) minority: Option<usize>,
}

/// A label of one subtask.
#[derive(Clone, Debug, Default)]
pub struct Label {
    /// Its name in data and predictions.
    pub name: String,
    /// The word that a model answers with, if the file gives one.
    pub word: Option<String>,
    /// A phrase that completes "the item ...".
    pub description: String,
    /// Other spellings in data files.
    pub aliases: Vec<String>,
    /// The codes that stand for the label in votes, if votes are coded differently from gold.
    pub(crate) votes: Vec<String>,
    /// The index in the parent subtask of the label that this one refines, or of this label itself
    /// if it is inherited.
    pub parent: Option<usize>,
    /// Names of the labels above it, topmost first.
    pub ancestors: Vec<String>,
    /// Its share of votes in the corpus, given its parent.
    pub(crate) vote_share: Rate,
    /// Its share of hard labels in the corpus, given its parent.
    pub(crate) hard_share: Rate,
}

/// A base rate by language. The key `all` stands for every other language.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rate(pub BTreeMap<String, f64>);

impl Rate {
    /// The rate for `language`, if the task declares one.
    pub(crate) fn of(&self, language: Option<&str>) -> Option<f64> {
        language.and_then(|code| self.0.get(code)).or_else(|| self.0.get("all")).copied()
    }

    /// The mean of the declared rates.
    pub(crate) fn mean(&self) -> Option<f64> {
        (!self.0.is_empty()).then(|| self.0.values().sum::<f64>() / self.0.len() as f64)
    }
}

impl Task {
    /// Whether the two have the same subtasks and labels, in the same order.
    pub(crate) fn has_labels_of(&self, other: &Self) -> bool {
        fn outline(task: &Task) -> impl Iterator<Item = impl PartialEq> {
            task.subtasks.iter().flat_map(|s| {
                s.labels
                    .iter()
                    .map(move |l| (&s.name, s.kind, s.ordered, s.parent, &l.name, l.parent))
            })
        }
        outline(self).eq(outline(other))
    }

    /// The indices of the subtasks with these names or numbers, or of all if there are none.
    pub(crate) fn select(&self, wanted: &[String]) -> crate::Result<Vec<usize>> {
        let is = |at: usize, name: &String| {
            let subtask = &self.subtasks[at];
            subtask.name.eq_ignore_ascii_case(name) || subtask.number.as_ref() == Some(name)
        };
        let all = 0..self.subtasks.len();
        if let Some(name) = wanted.iter().find(|name| !all.clone().any(|at| is(at, name))) {
            let titles = Vec::from_iter(self.subtasks.iter().map(Subtask::title)).join(", ");
            return Err(Error::Usage(format!("`{name}` is no subtask; there are {titles}")));
        }
        Ok(all.filter(|&at| wanted.is_empty() || wanted.iter().any(|name| is(at, name))).collect())
    }

    /// These subtasks and all their ancestors, in the task's order.
    pub(crate) fn with_parents(&self, subtasks: &[usize]) -> Vec<usize> {
        let above = |&at| std::iter::successors(Some(at), |&at: &usize| self.subtasks[at].parent);
        Vec::from_iter(subtasks.iter().flat_map(above).collect::<BTreeSet<_>>())
    }

    /// Loads a task by name or from a file.
    pub fn load(wanted: &str) -> crate::Result<Self> {
        typed(Error::Input, || {
            let asset = assets::find("tasks", "toml", wanted)?;
            Self::parse(&asset.text).with_context(|| format!("in the task file {}", asset.path))
        })
    }
}

impl Subtask {
    /// The index of the label with this name or alias, in any letter case.
    pub fn label(&self, name: &str) -> Option<usize> {
        let name = name.trim();
        self.labels.iter().position(|label| label.name == name).or_else(|| {
            let name = name.to_lowercase();
            self.labels.iter().position(|label| label.spellings().any(|known| known == name))
        })
    }

    /// The names of these labels.
    pub(crate) fn names(&self, labels: &[usize]) -> Vec<&str> {
        labels.iter().map(|&at| self.labels[at].name.as_str()).collect()
    }

    /// Its number and name, as tables show it.
    pub(crate) fn title(&self) -> String {
        match &self.number {
            Some(number) => format!("{number} {}", self.name),
            None => self.name.clone(),
        }
    }
}

impl Label {
    fn spellings(&self) -> impl Iterator<Item = String> {
        std::iter::once(&self.name).chain(&self.aliases).map(|name| name.to_lowercase())
    }
}
