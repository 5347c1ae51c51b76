//! A run: what was run on which data, its evidence, predictions and scores.

pub(crate) mod catalog;
mod common;
mod ensemble;
mod folder;
mod folds;
mod groups;
mod identity;
mod migrate;
mod personas;
mod record;
mod redecide;
mod request;
mod runner;
mod shard;
mod stack;
mod study;
mod tables;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub(crate) use ensemble::Combination;
pub(crate) use folder::RESULTS;
pub use groups::Group;
pub use identity::Identity;
pub(crate) use record::FORMAT;
pub use record::{DataRecord, Record};
pub(crate) use redecide::Recipe;
pub use request::{Options, Request};
pub use runner::Runner;
pub use shard::Shard;
pub use study::{Sources, Study};

use crate::data::{Annotator, Categories, Population};
use crate::decide::{self, Beliefs, Decoding, Member, Method};
use crate::evidence::{Assessment, Evidence, Reading, Stats};
use crate::metrics::{self, AltTest, Metrics};
use crate::prompt::Prompt;
use crate::task::{Labelling, Slice, Subtask, Task, Verdict};
use crate::{Error, Usage};

/// What a run knows about an item. The text is not part of it.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Key {
    /// The item's id.
    pub id: String,
    /// Whether that is only its row's number. A run of format 1 does not say.
    pub numbered: Option<bool>,
    /// Its language.
    pub lang: Option<String>,
    /// A hash of its text, which recognises it under another id.
    pub digest: String,
    /// The same without links and mentions.
    #[serde(default)]
    pub wording: String,
    /// Its place among the items that were labelled, which a shard shares with the others.
    #[serde(default)]
    pub row: usize,
    /// Whether it comes from a whole split of the task's corpus.
    pub in_corpus: bool,
    /// Index of its annotators in the run's panels.
    pub panel: usize,
    /// Its split, as the file spells it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub split: Option<String>,
}

/// A whole run in memory.
#[derive(Clone, Debug)]
pub struct Run {
    /// Its folder's name.
    pub name: String,
    /// Where it is stored, once it is.
    pub folder: Option<PathBuf>,
    /// What was run, and the scores.
    pub record: Record,
    /// The task as it was then.
    pub task: Task,
    /// The prompt's template, if there was one.
    pub prompt: Option<String>,
    /// The items.
    pub keys: Vec<Key>,
    /// The distinct panels of annotators.
    pub panels: Vec<Vec<Annotator>>,
    /// The columns that divide the items into groups.
    pub(crate) categories: Categories,
    /// By item.
    pub evidence: Evidence,
    /// By subtask and item. They are empty in a subtask that was answered for no item.
    pub predictions: Labelling,
    /// By subtask and item, with all votes.
    pub gold: Labelling,
}

impl Run {
    /// Decides and scores what the system called `model` made of the study's items.
    pub fn conclude(
        study: &Study,
        model: &str,
        prompt: Option<&Prompt>,
        assessment: Assessment,
    ) -> crate::Result<Self> {
        let Assessment { mut evidence, provenance, stats } = assessment;
        if evidence.len() != study.dataset.items.len() || !fits(&evidence, &study.task) {
            return Err(Error::System("the evidence does not fit the items and questions".into()));
        }
        for reading in evidence.iter_mut().flatten() {
            let answers = reading.answers.iter_mut().zip(&study.task.questions);
            let unwanted = answers.filter(|(_, asked)| !study.subtasks.contains(&asked.subtask));
            unwanted.for_each(|(answer, _)| answer.clear());
        }
        let (keys, panels) = study.keys();
        let mut gold = study.dataset.gold();
        gold.resize(study.task.subtasks.len(), Vec::new());
        let mut record = Record::new(study, model, prompt);
        record.identity.system.makeup = provenance.makeup.clone();
        record.identity.system.precision.clone_from(&provenance.precision);
        (record.system, record.stats) = (provenance, Stats { items: keys.len(), ..stats });
        let mut run = Self {
            name: String::new(),
            folder: None,
            record,
            task: study.task.clone(),
            prompt: prompt.map(|prompt| prompt.source.clone()),
            keys,
            panels,
            categories: study.categories.clone(),
            evidence,
            predictions: Vec::new(),
            gold,
        };
        run.decide();
        run.name = run.record.default_name();
        Ok(run)
    }

    /// What decoding needs to know about each item.
    pub(crate) fn members(&self) -> Vec<Member<'_>> {
        let keys = self.keys.iter();
        keys.map(|key| Member { lang: key.lang.as_deref(), in_corpus: key.in_corpus }).collect()
    }

    /// The fused evidence about each item.
    pub(crate) fn beliefs(&self) -> Vec<Beliefs> {
        decide::fuse_all(&self.task, &self.evidence, self.record.decoding.fusion)
    }

    /// Decodes without labels, as the record asks, and scores the result.
    pub(crate) fn decide(&mut self) {
        let (beliefs, members, record) = (self.beliefs(), self.members(), &self.record);
        let calibrate = record.calibrate && record.shard.is_none();
        let decoding = match &record.system.thresholds {
            Some(thresholds) => Decoding::held_out(thresholds),
            None => record.decoding.label_free(&self.task, &members, &beliefs, calibrate),
        };
        let predictions = self.predict(&decoding, &beliefs);
        self.settle(decoding, predictions, Some(&beliefs));
    }

    /// The predictions for every item and annotator.
    fn predict(&self, decoding: &Decoding, beliefs: &[Beliefs]) -> Labelling {
        self.with_personas(decoding.apply(&self.task, &self.members(), beliefs), |_| decoding)
    }

    /// Takes `predictions`, which `decoding` made, and works out all that follows. With the
    /// `beliefs` behind them, that includes the uncalibrated scores.
    fn settle(&mut self, decoding: Decoding, predictions: Labelling, beliefs: Option<&[Beliefs]>) {
        let beliefs = beliefs.filter(|_| decoding.method != Method::Raw);
        let raw = beliefs.map(|all| self.predict(&decoding.by(Method::Raw), all));
        self.record.raw_metrics = raw.map(|raw| self.score(&self.answered_only(raw)));
        self.predictions = self.answered_only(predictions);
        self.record.decoding = decoding;
        self.score_predictions();
        self.record.describe_evidence(&self.evidence, self.reads_answers());
    }

    /// Whether its evidence is a language model's own answers, and not a probe's.
    fn reads_answers(&self) -> bool {
        self.prompt.is_some() && self.record.identity.system.makeup.learner.is_none()
    }

    fn score_predictions(&mut self) {
        self.record.metrics = self.score(&self.predictions);
        self.record.groups = groups::score(self);
        self.record.alt_test = self.alt_tests();
    }

    /// By subtask, how many items it was answered for. A subtask that offers no choice goes with
    /// the one above it, and none is answered below one that is not.
    pub(crate) fn answered(&self) -> Vec<usize> {
        let mut counts: Vec<usize> = Vec::new();
        for (index, subtask) in self.task.subtasks.iter().enumerate() {
            let questions = self.task.questions.iter().enumerate();
            let open = questions.filter(|(_, q)| q.subtask == index && q.options() > 1);
            let open: Vec<usize> = open.map(|(at, _)| at).collect();
            let answered = self.evidence.iter().filter(|readings| {
                let answered = |&at: &usize| readings.iter().any(|r| !r.answers[at].is_empty());
                open.is_empty() || open.iter().any(answered)
            });
            counts.push(answered.count().min(subtask.parent.map_or(usize::MAX, |at| counts[at])));
        }
        counts
    }

    /// The subtasks that were answered for no item. They are not scored, written or exported.
    pub fn unanswered(&self) -> impl Iterator<Item = usize> {
        self.answered().into_iter().enumerate().filter(|(_, items)| *items == 0).map(|(at, _)| at)
    }

    /// The others, with their indices.
    pub(crate) fn answered_subtasks(&self) -> Vec<(usize, &Subtask)> {
        let subtasks = self.task.subtasks.iter().enumerate().zip(self.answered());
        subtasks.filter(|(_, items)| *items > 0).map(|(subtask, _)| subtask).collect()
    }

    fn answered_only(&self, mut predictions: Labelling) -> Labelling {
        self.unanswered().for_each(|at| predictions[at].fill(Verdict::default()));
        predictions
    }

    /// A shard's scores would look like the whole's, so it has none.
    fn score(&self, predictions: &Labelling) -> Metrics {
        // The columns were checked against the data, and `merge` checks them against the shards.
        let slices = self.population().slices(&self.record.by).ok();
        let slices = slices.filter(|_| self.record.shard.is_none()).unwrap_or_default();
        metrics::score(&self.task, &slices, &self.gold, predictions)
    }

    /// Scores it again, with the groups of these columns.
    pub(crate) fn break_down(&mut self, by: &[String]) -> Result<()> {
        self.groups(by)?;
        self.record.by = by.to_vec();
        self.record.metrics = self.score(&self.predictions);
        Ok(())
    }

    /// The groups into which these columns divide its items or annotators.
    pub(crate) fn groups(&self, by: &[String]) -> Result<Vec<Slice>> {
        let advice = "a run keeps a column with many values only if `harness run` has it in --by";
        let groups = self.population().groups(by);
        groups.map_err(|error| Usage(format!("in {}: {error}; {advice}", self.name)).into())
    }

    fn population(&self) -> Population<'_> {
        Population {
            task: &self.task,
            languages: self.keys.iter().map(|key| key.lang.as_deref()).collect(),
            panels: self.keys.iter().map(|key| &self.panels[key.panel][..]).collect(),
            categories: &self.categories,
            gold: &self.gold,
        }
    }

    fn alt_tests(&self) -> IndexMap<String, AltTest> {
        let subtasks = self.task.subtasks.iter().zip(self.gold.iter().zip(&self.predictions));
        let tests = subtasks.filter(|_| self.record.shard.is_none()).filter_map(
            |(subtask, (gold, own))| {
                let ids = |key: &Key| self.panels[key.panel].iter().map(|who| who.id.as_deref());
                let items = gold
                    .iter()
                    .zip(own)
                    .zip(&self.keys)
                    .map(|((gold, own), key)| (gold, own, ids(key)));
                Some((subtask.name.clone(), AltTest::new(subtask, items)?))
            },
        );
        tests.collect()
    }

    /// The items' indices, sorted by id. It lines up runs that read the same data in other orders.
    pub(crate) fn by_id(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.keys.len()).collect();
        order.sort_by_key(|&at| &self.keys[at].id);
        order
    }

    /// Refuses a run whose scores cannot be set beside this one's.
    pub(crate) fn check_same_data(&self, other: &Self) -> Result<()> {
        self.check_same_task(other)?;
        let (own, theirs) = (&self.name, &other.name);
        let [a, b] = [self, other].map(|run| &run.record.data);
        let [first, second] = [a, b].map(|data| format!("{} items of {}", data.items, data.name));
        ensure!(
            a.fingerprint == b.fingerprint && self.keys.len() == other.keys.len(),
            "{own} and {theirs} were made on different data: {first}, and {second}. Their ids, texts or gold differ; run both with the same --data, --limit and --seed, or have `compare` or `leaderboard` use --common"
        );
        Ok(())
    }

    fn check_same_task(&self, other: &Self) -> Result<()> {
        self.check_whole().and(other.check_whole())?;
        let (own, theirs) = (&self.name, &other.name);
        ensure!(self.task.has_labels_of(&other.task), "{own} and {theirs} are of different tasks");
        Ok(())
    }

    fn check_whole(&self) -> Result<()> {
        let (name, whole) = (&self.name, self.record.shard.is_none());
        ensure!(whole, "{name} is one shard; join the shards with `harness merge`");
        Ok(())
    }
}

/// Whether every reading has each question's options, or none for one that was not asked.
fn fits(evidence: &Evidence, task: &Task) -> bool {
    evidence.iter().flatten().all(|Reading { answers, .. }| {
        let mut each = answers.iter().zip(&task.questions);
        answers.len() == task.questions.len()
            && each.all(|(logs, question)| logs.is_empty() || logs.len() == question.options())
    })
}
