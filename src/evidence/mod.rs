//! What a system says about each item, and how it came to say it.

mod reading;

use serde::{Deserialize, Serialize};

pub use reading::{Evidence, IMPOSSIBLE, ItemEvidence, Reading, View, label_mass};

/// A system's answers, and how it came by them.
#[derive(Clone, Debug, Default)]
pub struct Assessment {
    /// One entry per item of the job, in its order.
    pub evidence: Evidence,
    /// What was run.
    pub provenance: Provenance,
    /// What this invocation cost.
    pub stats: Stats,
}

/// Which labels a run's predictions depend on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Supervision {
    /// None.
    #[default]
    NoLabels,
    /// Only how common each label is in the corpus, as its task file states.
    BaseRates,
    /// Training examples shown in the prompt.
    FewShot,
    /// Labels that its decoding was fitted to.
    FittedLabels,
    /// A training set.
    Trained,
}

impl Supervision {
    /// What tables call it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::NoLabels => "no labels",
            Self::BaseRates => "base rates",
            Self::FewShot => "few-shot",
            Self::FittedLabels => "fitted labels",
            Self::Trained => "training",
        }
    }
}

/// What decides a system's answers, beyond what the user named. No part may depend on the items
/// being labelled, so that shards and splits of one system agree in all of them.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Makeup {
    /// A hash of the pretrained files that it reads.
    pub weights: Option<String>,
    /// A hash of a language model's tokenizer and special tokens.
    pub tokenizer: Option<String>,
    /// A hash of its chat template.
    pub chat_template: Option<String>,
    /// The engine, its version and its numeric settings.
    pub engine: Option<String>,
    /// A hash of a baseline's learner and settings, or of an ensemble's members.
    pub learner: Option<String>,
    /// A hash of the model and template that made its translations.
    pub translator: Option<String>,
}

/// How a system came by its answers.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Provenance {
    /// Which labels it used.
    pub supervision: Supervision,
    /// The number format of its weights, such as `F16`.
    pub precision: Option<String>,
    /// What it ran on.
    pub device: Option<String>,
    /// Its part of the run's identity, which is where a run stores it.
    #[serde(skip)]
    pub makeup: Makeup,
    /// By question and option, what a trained system adds to a log-probability for the hard choice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thresholds: Option<Vec<Vec<f64>>>,
    /// What a language model would write in the question where least falls on the labels, if that
    /// is under half.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instead: Option<Continuations>,
    /// What a reader may want to know, such as the settings that cross-validation chose. They hold
    /// no item text, timing or path.
    pub settings: serde_json::Map<String, serde_json::Value>,
}

/// The tokens with which a language model is likeliest to begin its answer to a question.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Continuations {
    /// The question's name.
    pub question: String,
    /// Each token's text and probability, the likeliest first.
    pub tokens: Vec<(String, f64)>,
}

/// The cost of one invocation.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Stats {
    /// Items labelled.
    pub items: usize,
    /// Those whose text was cut to fit the model's context.
    #[serde(default)]
    pub truncated: usize,
    /// Tokens in all prompts, counted in full.
    pub tokens_requested: u64,
    /// Tokens that went through the model.
    pub tokens_computed: u64,
    /// Time spent computing answers.
    pub inference_seconds: f64,
    /// Time spent training.
    pub training_seconds: f64,
    /// Time that the answers took to compute, now or when they were cached.
    pub total_seconds: f64,
}

impl std::ops::AddAssign for Stats {
    fn add_assign(&mut self, other: Self) {
        self.items += other.items;
        self.truncated += other.truncated;
        self.tokens_requested += other.tokens_requested;
        self.tokens_computed += other.tokens_computed;
        self.inference_seconds += other.inference_seconds;
        self.training_seconds += other.training_seconds;
        self.total_seconds += other.total_seconds;
    }
}
