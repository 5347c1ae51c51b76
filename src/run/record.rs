//! `run.json`: what was run, and how it scored.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::identity::SystemIdentity;
use super::{Group, Identity, Shard, Study};
use crate::decide::{Decoding, Method};
use crate::evidence::{Evidence, Provenance, Stats, Supervision, View, label_mass};
use crate::hash;
use crate::metrics::{AltTest, Metrics};
use crate::prompt::Prompt;

/// The version of the run folder's format.
pub const FORMAT: u32 = 2;

/// The data that a run was made on. For a shard, that is the whole.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct DataRecord {
    /// The file's name.
    pub name: String,
    /// The split that was picked.
    pub split: Option<String>,
    /// How many items were used.
    pub items: usize,
    /// How many there were before `--limit`.
    pub available: usize,
    /// Whether `--limit` took the labelled items first, and not equal shares of the languages.
    #[serde(default)]
    pub labelled_first: bool,
    /// How many more were left out for having no text.
    #[serde(default)]
    pub empty: usize,
    /// A hash of the ids, texts and gold, in any order. Only runs that share it can be compared.
    pub fingerprint: String,
    /// Whether it is the built-in sample: invented, and model-labelled.
    pub invented: bool,
    /// Whether only the items that it has in common with other runs are left.
    #[serde(skip)]
    pub common: bool,
}

/// Everything about a run but its items.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Record {
    /// The version of the folder's format.
    pub format: u32,
    /// The version of the program.
    pub harness: String,
    /// When it was made.
    pub created: String,
    /// The task's name.
    pub task: String,
    /// The system's name.
    pub model: String,
    /// The prompt's name.
    pub prompt: Option<String>,
    /// What was labelled.
    pub data: DataRecord,
    /// What decided every random choice.
    pub seed: u64,
    /// Which part of the data it holds, if not all.
    pub shard: Option<Shard>,
    /// Everything that decides its predictions.
    #[serde(default)]
    pub identity: Identity,
    /// Training rows left out because their text is in the evaluation data.
    pub train_excluded: usize,
    /// How the system came by its answers.
    pub system: Provenance,
    /// Whether calibration to the base rates was wanted.
    pub calibrate: bool,
    /// How evidence became predictions.
    pub decoding: Decoding,
    /// The data that the decoding was fitted to, if not its own.
    pub fitted_on: Option<String>,
    /// Whether its evidence was made with its own labels, as a stack's is.
    pub evidence_is_fitted: bool,
    /// How many items were asked about in each view.
    pub views: BTreeMap<View, usize>,
    /// The mean share of a language model's probability that fell on the labels.
    pub label_mass: Option<f64>,
    /// What it cost.
    pub stats: Stats,
    /// The scores.
    pub metrics: Metrics,
    /// The scores without calibration, if there was any.
    pub raw_metrics: Option<Metrics>,
    /// Agreement with each demographic group's votes.
    pub groups: Vec<Group>,
    /// The columns that the scores are broken down by.
    #[serde(default)]
    pub by: Vec<String>,
    /// By subtask, whether the system could stand in for an annotator.
    #[serde(default)]
    pub alt_test: IndexMap<String, AltTest>,
}

impl Record {
    /// The record of a run that has not started.
    pub(crate) fn new(study: &Study, model: &str, prompt: Option<&Prompt>) -> Self {
        let calibrate = !study.raw && prompt.is_some_and(|prompt| prompt.settings.calibrate);
        let fields = prompt.is_some_and(Prompt::reads_fields);
        let read = |hash| if fields { hash } else { "" };
        let learns = prompt.is_none_or(|prompt| prompt.probed);
        // In a sweep, another variant may be the only one to read the training data.
        let shown = prompt.is_some_and(|prompt| prompt.settings.shots > 0);
        let taught = study.taught(learns).filter(|_| learns || shown);
        let taught =
            taught.as_ref().map(|((data, rest), own)| (data.clone(), rest.clone() + read(own)));
        let (training_data, training_metadata) = taught.unzip();
        let metadata = study.metadata.clone() + read(&study.fields[0]);
        let some = study.subtasks.len() < study.task.subtasks.len();
        let draws = training_data.is_some() || prompt.is_some_and(|p| p.settings.samples > 0);
        Self {
            format: FORMAT,
            harness: env!("CARGO_PKG_VERSION").to_owned(),
            created: jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string(),
            task: study.task.name.clone(),
            model: model.to_owned(),
            prompt: prompt.map(|prompt| prompt.name.clone()),
            data: study.data.clone(),
            seed: study.seed,
            shard: study.shard,
            identity: Identity {
                system: SystemIdentity {
                    task: study.task.hash.clone(),
                    subtasks: some.then(|| study.subtasks.clone()),
                    model: model.to_owned(),
                    prompt: prompt.map(|prompt| hash::short(&prompt.source)),
                    training_data,
                    training_metadata,
                    system_seed: draws.then_some(study.seed),
                    ..SystemIdentity::default()
                },
                data: study.data.fingerprint.clone(),
                translations_and_metadata: metadata,
                seed: study.seed,
                shard: study.shard,
                calibration: calibrate,
                folds: study.folds,
                decoding: None,
            },
            train_excluded: study.train_excluded,
            system: Provenance::default(),
            calibrate,
            decoding: prompt.map(|prompt| prompt.settings.decoding()).unwrap_or_default(),
            fitted_on: None,
            evidence_is_fitted: false,
            views: BTreeMap::new(),
            label_mass: None,
            stats: Stats::default(),
            metrics: Metrics::default(),
            raw_metrics: None,
            groups: Vec::new(),
            by: study.by.clone(),
            alt_test: IndexMap::new(),
        }
    }

    /// A name that only the same run would get again.
    pub(crate) fn default_name(&self) -> String {
        let data = self.data.name.rsplit_once('.').map_or(&self.data.name[..], |(stem, _)| stem);
        let shard = self.shard.map(Shard::name);
        let fitted = self.is_fitted().then_some(self.decoding.name());
        let parts =
            [Some(&self.model[..]), self.prompt.as_deref(), Some(data), shard.as_deref(), fitted];
        let tidy = |c: char| if c.is_alphanumeric() || c == '.' { c } else { '-' };
        let parts =
            parts.into_iter().flatten().map(|part| part.chars().take(48).map(tidy).collect());
        let name = parts.collect::<Vec<String>>().join("_");
        format!("{}_{}", name.trim_start_matches(['.', '-']), &hash::short(&self.identity)[..8])
    }

    /// In how many folds it used its own labels, if the user asked for that.
    pub(crate) fn folds(&self) -> Option<usize> {
        self.identity.folds
    }

    /// Whether its decoding was fitted to labels.
    pub(crate) fn is_fitted(&self) -> bool {
        !matches!(
            self.decoding.method,
            Method::Raw | Method::BaseRates | Method::HeldOut | Method::Members
        )
    }

    /// Whether it was cross-fitted to the labels that it is scored on.
    pub(crate) fn uses_own_labels(&self) -> bool {
        self.evidence_is_fitted || (self.is_fitted() && self.fitted_on.is_none())
    }

    /// Which labels its decoding depends on.
    pub(super) fn decoded_with(&self) -> Supervision {
        match self.decoding.method {
            Method::BaseRates => Supervision::BaseRates,
            _ if self.is_fitted() => Supervision::FittedLabels,
            _ => Supervision::NoLabels,
        }
    }

    /// Which labels its predictions depend on, in words.
    pub(crate) fn labels_used(&self) -> String {
        let mut used = BTreeSet::from([self.system.supervision, self.decoded_with()]);
        used.remove(&Supervision::NoLabels);
        let own = self.uses_own_labels().then_some("this data's labels");
        used.retain(|kind| own.is_none() || *kind != Supervision::FittedLabels);
        let names = Vec::from_iter(used.into_iter().rev().map(Supervision::name).chain(own));
        if names.is_empty() { Supervision::NoLabels.name().to_owned() } else { names.join(", ") }
    }

    pub(super) fn describe_evidence(&mut self, evidence: &Evidence, from_llm: bool) {
        self.views.clear();
        for readings in evidence {
            let views: BTreeSet<View> = readings.iter().map(|reading| reading.view).collect();
            views.into_iter().for_each(|view| *self.views.entry(view).or_default() += 1);
        }
        let views = self.views.keys().copied().filter(|_| self.shard.is_none());
        self.identity.system.views = views.collect();
        let questions = evidence.iter().flatten().next().map_or(0, |own| own.answers.len());
        self.label_mass = label_mass(evidence, 0..questions).filter(|_| from_llm);
    }
}
