//! Combines the ways in which an item was asked about into one belief per question.

use std::collections::BTreeMap;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::hierarchy::parent_weights;
use super::rule::{log_softmax, log_sum};
use crate::evidence::{Evidence, IMPOSSIBLE, Reading};
use crate::task::Task;

/// By question, its options' log-probabilities, which sum to 1. Empty if it was not asked.
pub type Beliefs = Vec<Vec<f64>>;

/// How views and rotations are averaged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fusion {
    /// Their log-odds. A constant bias in one of them then stays a constant bias.
    #[default]
    LogOdds,
    /// Their probabilities.
    Probability,
}

/// The beliefs about every item.
pub fn fuse_all(task: &Task, evidence: &Evidence, fusion: Fusion) -> Vec<Beliefs> {
    evidence.par_iter().map(|readings| fuse(task, readings, fusion)).collect()
}

/// Averages each persona's readings by `fusion`, and then the personas' soft labels, as votes are.
/// Where a system also answered as nobody in particular, that answer stands alone.
pub fn fuse<'a>(
    task: &Task,
    readings: impl IntoIterator<Item = &'a Reading>,
    fusion: Fusion,
) -> Beliefs {
    let mut personas: BTreeMap<Option<usize>, Vec<&Reading>> = BTreeMap::new();
    for reading in readings {
        personas.entry(reading.persona).or_default().push(reading);
    }
    if personas.contains_key(&None) {
        personas.retain(|persona, _| persona.is_none());
    }
    let questions = 0..task.questions.len();
    let voice = |readings: &Vec<&Reading>| -> Beliefs {
        let belief = |question: usize| {
            let asked =
                readings.iter().map(|reading| (0.0, log_softmax(&reading.answers[question])));
            average(asked, fusion)
        };
        questions.clone().map(belief).collect()
    };
    fuse_voices(task, personas.values().map(voice).collect())
}

/// The beliefs whose soft labels are the mean of these personas' or systems'.
pub(super) fn fuse_voices(task: &Task, mut voices: Vec<Beliefs>) -> Beliefs {
    if voices.len() == 1 {
        return voices.remove(0);
    }
    // A voice counts in a conditional question as far as it believes the condition.
    let weights: Vec<Vec<f64>> =
        voices.iter().map(|beliefs| parent_weights(task, beliefs)).collect();
    let belief = |question: usize| {
        let weighted = voices
            .iter()
            .zip(&weights)
            .map(|(v, w)| (w[question].ln().max(IMPOSSIBLE), v[question].clone()));
        average(weighted, Fusion::Probability)
    };
    (0..task.questions.len()).map(belief).collect()
}

/// The mean of distributions, each with a log-weight that only `Probability` heeds.
fn average(distributions: impl Iterator<Item = (f64, Vec<f64>)>, fusion: Fusion) -> Vec<f64> {
    let asked: Vec<(f64, Vec<f64>)> =
        distributions.filter(|(_, options)| !options.is_empty()).collect();
    let mean = |option: usize| match fusion {
        Fusion::LogOdds => {
            asked.iter().map(|(_, options)| options[option]).sum::<f64>() / asked.len() as f64
        }
        Fusion::Probability => {
            log_sum(asked.iter().map(|(weight, options)| weight + options[option]))
        }
    };
    let options = asked.first().map_or(0, |(_, options)| options.len());
    log_softmax(&(0..options).map(mean).collect::<Vec<_>>())
}
