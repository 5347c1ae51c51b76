//! Brings a run of format 1 up to date as it is opened. Its folder and its scores stay as they are.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

use super::identity::{Identity, SystemIdentity, UNRECORDED};
use super::{FORMAT, Run};
use crate::evidence::{Makeup, Supervision};
use crate::hash;
use crate::task::Votes;

/// What `items.json` had that it no longer does.
#[derive(Deserialize)]
pub(super) struct Items {
    keys: Vec<Key>,
}

#[derive(Deserialize)]
struct Key {
    votes: Votes,
}

/// It kept the votes of the first subtask only, beside each item's id.
pub(super) fn add_votes(run: &mut Run, stored: Items) {
    let gold = run.gold.iter_mut().take(1).flatten();
    gold.zip(stored.keys).for_each(|(gold, key)| gold.each = key.votes);
}

/// `stored` is its `run.json`, which has fields that a record no longer does.
pub(super) fn from_format_1(run: &mut Run, stored: &Value) {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let (record, settings) = (&mut run.record, &stored["system"]["settings"]);
    let training_data = text(&stored["training"]);
    let unrecorded = |applies: bool| applies.then(|| UNRECORDED.to_owned());
    let mut learners = BTreeSet::new();
    find_learners(settings, &mut learners);
    let makeup = Makeup {
        weights: text(&settings["weights"]),
        tokenizer: unrecorded(run.prompt.is_some()),
        chat_template: unrecorded(run.prompt.is_some()),
        engine: text(&settings["engine"]),
        learner: (record.system.supervision == Supervision::Trained)
            .then(|| hash::short(&learners)),
        translator: text(&settings["translator"]),
    };
    // These two took their label from the base rates, and were recorded as using no labels.
    if run.prompt.is_none() && ["majority", "minority"].contains(&record.model.as_str()) {
        record.system.supervision = Supervision::BaseRates;
    }
    record.format = FORMAT;
    record.identity = Identity {
        folds: None,
        system: SystemIdentity {
            subtasks: None,
            task: run.task.hash.clone(),
            model: record.model.clone(),
            makeup,
            precision: record.system.precision.clone(),
            prompt: run.prompt.as_ref().map(hash::short),
            views: record.views.keys().copied().filter(|_| record.shard.is_none()).collect(),
            training_metadata: unrecorded(training_data.is_some()),
            system_seed: training_data.is_some().then_some(record.seed),
            training_data,
        },
        data: record.data.fingerprint.clone(),
        translations_and_metadata: text(&stored["request"]).unwrap_or_default(),
        seed: record.seed,
        shard: record.shard,
        calibration: record.calibrate,
        decoding: None,
    };

    // It kept no item's split. A whole one shows only by the size of the split that was picked, of
    // the whole corpus, or of a split in all its languages, such as DEV_EN with DEV_ES.
    let (data, mut sums) = (&record.data, BTreeMap::new());
    let picked = data.split.as_deref().unwrap_or("all").to_lowercase();
    for (name, size) in &run.task.corpus.sizes {
        let stem = name.split_once('_').map(|(stem, _)| stem).filter(|_| *name != picked);
        if stem.is_some() || *name == picked {
            *sums.entry(stem).or_insert(0) += size;
        }
    }
    let whole = sums.values().any(|&size| size == data.available);
    for key in &mut run.keys {
        key.in_corpus &= whole;
        if key.wording.is_empty() {
            key.wording.clone_from(&key.digest);
        }
    }
    run.predictions = run.answered_only(run.predictions.clone());
}

/// Collects the learners' settings, without what they chose or saw in the data.
fn find_learners(settings: &Value, found: &mut BTreeSet<String>) {
    match settings {
        _ if settings.get("settings").is_some() => {
            found.insert(format!("{} {}", settings["learner"], settings["settings"]));
        }
        Value::Array(parts) => parts.iter().for_each(|part| find_learners(part, found)),
        Value::Object(parts) => parts.values().for_each(|part| find_learners(part, found)),
        _ => {}
    }
}
