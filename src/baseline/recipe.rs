//! What identifies a trained baseline, in the cache and in its run's record.

use serde::Serialize;
use serde_json::{Value, json};

use super::examples::Example;
use crate::data::Item;
use crate::evidence::{Assessment, Evidence};
use crate::hash;
use crate::store::Timed;

/// All that decides a model, whose learner reads the `visible` parts of an item.
pub fn recipe(
    learner: &str,
    settings: &impl Serialize,
    seed: u64,
    examples: &[Example<'_>],
    visible: &dyn Fn(&Item) -> Value,
) -> Value {
    // The language is a stratum of the splits, whether or not the learner reads it.
    let seen = examples.iter().map(|e| (visible(e.item), &e.item.lang, &e.targets));
    json!({
        "learner": learner,
        "settings": settings,
        "seed": seed,
        "training_items": examples.len(),
        "training_data": hash::long(&seen.collect::<Vec<_>>()),
    })
}

/// What a model that took `training` has to say, with the `recipe` that identifies it.
pub fn assessment<T>(recipe: Value, training: &Timed<T>, answers: Timed<Evidence>) -> Assessment {
    let mut assessment = Assessment { evidence: answers.value, ..Assessment::default() };
    assessment.provenance.settings = recipe.as_object().cloned().unwrap_or_default();
    assessment.stats.training_seconds = training.seconds_now;
    assessment.stats.inference_seconds = answers.seconds_now;
    assessment.stats.total_seconds = training.seconds + answers.seconds;
    assessment
}
