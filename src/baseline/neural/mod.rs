//! Neural networks on candle. One network answers all of a task's questions.

mod adam;
mod allocator;
mod attention;
mod encoder;
mod frozen;
mod heads;
mod layers;
mod lengths;
mod lstm;
mod panel;
mod params;
mod pretrained;
mod recurrence;
mod recurrent;
mod training;
mod transformer;
mod vector_file;
mod word_vectors;

#[cfg(test)]
mod tests;

use std::time::Instant;

use anyhow::Result;
use candle_core::{Device, Tensor};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::allocator::keep_freed_memory;
use self::heads::Heads;
use self::layers::Noise;
pub use self::lstm::Lstm;
use self::params::{Params, restore};
use self::training::{Model, Schedule, Trainer, Validation};
pub use self::transformer::Transformer;
use super::examples::Example;
use super::recipe::{assessment, recipe};
use crate::data::{Item, Job};
use crate::evidence::{Assessment, Reading, View};
use crate::progress::Silent;
use crate::store::{Entry, Timed};

/// How many inputs are scored together outside training.
const SCORING_BATCH: usize = 32;

/// A network's input for each view of one item, such as its original text or its translation. There
/// is at least one.
type Views<Input> = Vec<(View, Input)>;

trait Network: Sync {
    const NAME: &str;
    type Input: Sync;

    fn read(&self, items: &[&Item], job: &Job<'_>) -> Result<Vec<Views<Self::Input>>>;
    fn length(input: &Self::Input) -> usize;
    /// A row of logits for each input, laid out as [`Heads`] says.
    fn scores(&self, batch: &[&Self::Input], noise: &mut Noise) -> Result<Tensor>;
}

/// All that decides a network's training.
struct Plan<'a> {
    /// The learner's settings, with a hash in place of each file.
    settings: Value,
    /// The parts of an item that the network reads.
    visible: &'a dyn Fn(&Item) -> Value,
    examples: &'a [Example<'a>],
    schedule: Schedule,
    device: &'a Device,
}

/// A model's answers about one dataset. With these cached, no weights are loaded.
#[derive(Deserialize, Serialize)]
struct Outcome {
    training: Timed<Option<Validation>>,
    /// By item, view, question and option.
    answers: Timed<Vec<Views<Vec<Vec<f64>>>>>,
}

impl Plan<'_> {
    /// Trains the network that `build` makes and answers the job's items, reusing cached work.
    fn assess<N: Network>(
        &self,
        job: &Job<'_>,
        build: impl FnOnce(&mut Params) -> Result<N>,
    ) -> Result<Assessment> {
        let mut recipe = recipe(N::NAME, &self.settings, job.seed, self.examples, self.visible);
        let key = json!([recipe, Heads::new(job.task), device_name(self.device)]);
        // The held-out items are answered too, to fit thresholds to.
        let (kept, held) = self.schedule.hold_out(self.examples, job.seed);
        let held: Vec<&Item> = held.into_iter().map(|at| self.examples[at].item).collect();
        let items: Vec<&Item> = job.items.iter().chain(held.iter().copied()).collect();
        let shown: Vec<Value> = items.iter().copied().map(self.visible).collect();
        let Outcome { training, answers } = Entry::new(job.cache, "answers", &(&key, shown))
            .get_or(|| self.compute(job, &items, &key, build))?;
        recipe["held_out"] = json!(training.value);
        // A question with no training target has only random weights, so it is left unanswered.
        let taught =
            |question: usize| kept.iter().any(|&at| self.examples[at].targets[question].is_some());
        let taught: Vec<bool> = (0..job.task.questions.len()).map(taught).collect();
        let reading = |(view, answers): (View, Vec<Vec<f64>>)| {
            let answers = answers.into_iter().zip(&taught);
            let answers = answers.map(|(answer, taught)| if *taught { answer } else { Vec::new() });
            Reading { view, ..Reading::from_probabilities(answers) }
        };
        let evidence = answers.map(|all| {
            all.into_iter().map(|views| views.into_iter().map(reading).collect()).collect()
        });
        let mut assessment = assessment(recipe, &training, evidence);
        let about_held = assessment.evidence.split_off(job.items.len());
        assessment.provenance.thresholds =
            crate::decide::fit_thresholds(job.task, &held, &about_held);
        Ok(assessment)
    }

    fn compute<N: Network>(
        &self,
        job: &Job<'_>,
        items: &[&Item],
        key: &Value,
        build: impl FnOnce(&mut Params) -> Result<N>,
    ) -> Result<Outcome> {
        let started = Instant::now();
        let mut params = Params::new(self.device, job.seed);
        let (network, params) = (&build(&mut params)?, &params);
        let checkpoint = Entry::new(job.cache, "checkpoint", key);
        let mut training: Timed<Model> = Entry::new(job.cache, "model", key).get_or(|| {
            let Self { examples, schedule, .. } = *self;
            let items: Vec<&Item> = examples.iter().map(|example| example.item).collect();
            let inputs = &network.read(&items, job)?;
            let trainer = Trainer { job, network, params, schedule, examples, inputs };
            // Training runs inside the thread pool, so that its many small parallel loops need not
            // each be handed over from an outside thread.
            rayon::scope(|_| trainer.train(&checkpoint, started))
        })?;
        checkpoint.remove();
        restore(params.vars(), std::mem::take(&mut training.value.weights))?;
        let answers = Timed::run(|| {
            // The held-out items are read silently, so that notes count only the user's items.
            let (asked, held) = items.split_at(job.items.len());
            let mut inputs = network.read(asked, job)?;
            inputs.extend(network.read(held, &Job { progress: &Silent, ..*job })?);
            job.progress.begin("Labelling", inputs.iter().map(Vec::len).sum::<usize>() as u64);
            let advance = |done| job.progress.advance(done as u64);
            let scores = score_views(network, &inputs.iter().collect::<Vec<_>>(), &advance)?;
            job.progress.end();
            let heads = Heads::new(job.task);
            let label = |(views, rows): (&Views<N::Input>, Vec<Vec<f32>>)| {
                let answers = rows.iter().map(|row| heads.answers(row));
                views.iter().map(|(view, _)| *view).zip(answers).collect()
            };
            Ok(inputs.iter().zip(scores).map(label).collect())
        })?;
        Ok(Outcome { training: training.map(|model| model.validation), answers })
    }
}

/// The network's logits by item and view, without dropout.
fn score_views<N: Network>(
    network: &N,
    items: &[&Views<N::Input>],
    advance: &dyn Fn(usize),
) -> Result<Vec<Vec<Vec<f32>>>> {
    let inputs: Vec<&N::Input> =
        items.iter().flat_map(|views| views.iter().map(|(_, input)| input)).collect();
    let mut rows = Vec::with_capacity(inputs.len());
    for batch in inputs.chunks(SCORING_BATCH) {
        rows.extend(network.scores(batch, &mut Noise(None))?.to_vec2::<f32>()?);
        advance(batch.len());
    }
    let mut rows = rows.into_iter();
    Ok(items.iter().map(|views| rows.by_ref().take(views.len()).collect()).collect())
}

pub fn device_name(device: &Device) -> &'static str {
    match device {
        Device::Cpu => "CPU",
        Device::Cuda(_) => "CUDA",
        Device::Metal(_) => "Metal",
    }
}
