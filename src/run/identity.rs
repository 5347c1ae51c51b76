//! Everything that decides a run's predictions, as one value.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Shard;
use crate::evidence::{Makeup, View};

/// Stands for a part that a run of format 1 did not record. It is no evidence of a difference.
pub(super) const UNRECORDED: &str = "unrecorded";

/// Equal for two runs only if one repeats the other. Naming, overwriting, merging and fitting on
/// another run all compare this value, so a field added here counts in all of them.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Identity {
    #[serde(flatten)]
    pub(super) system: SystemIdentity,
    /// A hash of the items' ids, texts and gold.
    pub(super) data: String,
    /// A hash of all else that is known about them.
    pub(super) translations_and_metadata: String,
    pub(super) seed: u64,
    pub(super) shard: Option<Shard>,
    pub(super) calibration: bool,
    /// How many folds its own labels were used in, if the user asked for that.
    pub(super) folds: Option<usize>,
    /// A hash of how it was decoded afterwards, and of the run that this was fitted on.
    pub(super) decoding: Option<String>,
}

/// What decides the answer about any one item, whatever data it comes in.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(super) struct SystemIdentity {
    pub task: String,
    /// The indices of those that were asked, unless all were.
    pub subtasks: Option<Vec<usize>>,
    pub model: String,
    #[serde(flatten)]
    pub makeup: Makeup,
    pub precision: Option<String>,
    pub prompt: Option<String>,
    /// Empty for a shard, whose items need not show them all.
    pub views: Vec<View>,
    /// A hash of the training texts and their gold, before any were left out.
    pub training_data: Option<String>,
    /// A hash of their ids, languages, translations, annotators and votes.
    pub training_metadata: Option<String>,
    /// The seed, if the system draws on it.
    pub system_seed: Option<u64>,
}

impl Identity {
    /// Whether a run that has not started could turn out to repeat `old`. Its system has yet to say
    /// what it is made of.
    pub(super) fn may_repeat(&self, old: &Self) -> bool {
        let SystemIdentity { makeup, precision, views, .. } = old.system.clone();
        let system = SystemIdentity { makeup, precision, views, ..self.system.clone() };
        *old == Self { system, ..self.clone() }
    }
}

/// The names of the fields, other than `allowed`, in which two identities differ, as a phrase.
pub(super) fn differences<T: Serialize>(a: &T, b: &T, allowed: &str) -> Option<String> {
    let [a, b]: [Map<String, Value>; 2] = [a, b].map(|identity| {
        serde_json::from_value(serde_json::json!(identity)).expect("an identity is a struct")
    });
    let differs = |name: &&String| {
        *name != allowed && a[*name] != b[*name] && a[*name] != UNRECORDED && b[*name] != UNRECORDED
    };
    let names: Vec<String> = a.keys().filter(differs).map(|name| name.replace('_', " ")).collect();
    let [a, b] = [a, b].map(|fields| fields.values().any(|value| value == UNRECORDED));
    let advice = if a == b { "" } else { " (one was made by version 0.2; repeat it first)" };
    (!names.is_empty()).then(|| names.join(", ") + advice)
}
