//! What a language model does with a prompt: answer a task's questions, lend its hidden states to a
//! probe, or translate.

mod examples;
mod planner;
mod probe;
mod stream;
pub mod translate;
mod zero_shot;

pub use probe::Probe;
pub use zero_shot::{LOW_MASS, ZeroShot, show};

use crate::engine::Identity;
use crate::evidence::{Makeup, Provenance};
use crate::model::Format;
use crate::prompt::Prompt;

/// What a run records of the model that read this prompt.
fn provenance(identity: &Identity, format: &Format, prompt: &Prompt) -> anyhow::Result<Provenance> {
    let settings = [("engine", &identity.engine), ("weights", &identity.weights)];
    Ok(Provenance {
        precision: identity.precision.clone(),
        device: Some(identity.device.clone()),
        makeup: Makeup {
            weights: Some(identity.weights.clone()),
            tokenizer: Some(format.tokenizer_hash()?),
            chat_template: format.chat_template_hash().filter(|_| prompt.settings.chat),
            engine: Some(identity.engine.clone()),
            ..Makeup::default()
        },
        settings: settings.into_iter().map(|(key, value)| (key.into(), value[..].into())).collect(),
        ..Provenance::default()
    })
}
