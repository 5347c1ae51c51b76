//! The training loop.
//!
//! Every random choice follows from the seed and the number of the epoch or step, so a run that
//! resumes from a checkpoint ends with the same weights as one that was never stopped.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use candle_core::Tensor;
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use super::adam::Adam;
use super::heads::Heads;
use super::layers::Noise;
use super::params::{Param, Params, Weights, restore, snapshot};
use super::{Network, Views, score_views};
use crate::baseline::examples::{Example, hold_out, macro_f1};
use crate::baseline::{check_rate, random};
use crate::data::Job;
use crate::store::{Entry, Timed};

/// How long a network trains, and how fast.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub epochs: usize,
    pub batch: usize,
    pub learning_rate: f64,
    pub held_out: f64,
    pub patience: usize,
    /// Whether the learning rate warms up and then decays linearly to zero.
    pub anneal: bool,
    /// The factor on the learning rate for tensors that were not pretrained.
    pub new_layer_boost: f32,
    /// How many batches' worth of items are sorted by length together.
    pub sorted_batches: usize,
    pub checkpoint_every: Duration,
}

impl Schedule {
    pub const CHECKPOINT_EVERY: Duration = Duration::from_secs(180);
    /// The share of all steps over which the learning rate warms up.
    const WARM_UP: f32 = 0.06;

    pub fn check(&self) -> Result<()> {
        ensure!((1..=100_000).contains(&self.epochs), "`epochs` must be from 1 to 100000");
        ensure!(self.batch > 0, "`batch` must be above 0");
        check_rate(self.learning_rate)?;
        ensure!((0.0..1.0).contains(&self.held_out), "`held_out` must be from 0 to below 1");
        Ok(())
    }

    /// The indices of the training examples, and of the held-out ones that pick the best epoch.
    pub fn hold_out(&self, examples: &[Example<'_>], seed: u64) -> (Vec<usize>, Vec<usize>) {
        hold_out(&Vec::from_iter(examples), 0, self.held_out, seed)
    }

    /// The learning rate for `param` after the share `done` of all steps.
    fn rate(&self, param: &Param, done: f32) -> f32 {
        let shape = (done / Self::WARM_UP).min((1.0 - done) / (1.0 - Self::WARM_UP));
        let rate = self.learning_rate as f32 * if self.anneal { shape } else { 1.0 };
        rate * if param.pretrained { 1.0 } else { self.new_layer_boost }
    }
}

/// How an epoch's weights did on the held-out items.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Validation {
    pub epoch: usize,
    pub loss: f64,
    /// Macro-F1 for each question, or `None` if no held-out item has a target for it.
    pub macro_f1: Vec<Option<f64>>,
}

/// The weights of the best epoch, or of the last if nothing was held out.
#[derive(Debug, PartialEq, Deserialize, Serialize)]
pub struct Model {
    pub weights: Weights,
    pub validation: Option<Validation>,
}

#[derive(Deserialize, Serialize)]
struct Checkpoint {
    steps: usize,
    seconds: f64,
    weights: Weights,
    moments: Weights,
    best: Option<Model>,
}

pub struct Trainer<'a, N: Network> {
    pub job: &'a Job<'a>,
    pub network: &'a N,
    pub params: &'a Params,
    pub schedule: Schedule,
    pub examples: &'a [Example<'a>],
    /// The network's inputs for each example.
    pub inputs: &'a [Views<N::Input>],
}

impl<N: Network> Trainer<'_, N> {
    /// Trains, from `checkpoint` if there is one. The time includes that of earlier attempts.
    pub fn train(&self, checkpoint: &Entry, started: Instant) -> Result<Timed<Model>> {
        let Self { job, params, schedule, .. } = *self;
        let (kept, held) = schedule.hold_out(self.examples, job.seed);
        let adam = Adam::new(params)?;
        let per_epoch = kept.len().div_ceil(schedule.batch);
        let total = per_epoch * schedule.epochs;
        let (mut steps, mut earlier, mut best) = (0, 0.0, None::<Model>);
        if let Some(saved) = checkpoint.read::<Checkpoint>()? {
            job.progress.note(&format!("Resuming training after step {} of {total}.", saved.steps));
            restore(params.vars(), saved.weights)?;
            restore(adam.moments.iter(), saved.moments)?;
            (steps, earlier, best) = (saved.steps, saved.seconds, saved.best);
        }
        job.progress.begin(&format!("Training {}", N::NAME), (total - steps) as u64);
        let mut saved_at = Instant::now();
        for epoch in steps / per_epoch + 1..=schedule.epochs {
            for batch in &self.batches(&kept, epoch)[steps % per_epoch..] {
                if saved_at.elapsed() >= schedule.checkpoint_every {
                    let (weights, moments) =
                        (snapshot(params.vars())?, snapshot(adam.moments.iter())?);
                    let seconds = earlier + started.elapsed().as_secs_f64();
                    let state = Checkpoint { steps, seconds, weights, moments, best };
                    checkpoint.write(&state)?;
                    (best, saved_at) = (state.best, Instant::now());
                }
                let gradients = self.objective(batch, epoch, steps)?.backward()?;
                let done = (steps as f32 + 0.5) / total as f32;
                steps += 1;
                adam.step(params, &gradients, steps, |param| schedule.rate(param, done))?;
                job.progress.advance(1);
            }
            if held.is_empty() {
                continue;
            }
            let now = self.validate(&held, epoch)?;
            let then = best.as_ref().and_then(|model| model.validation.as_ref());
            if let Some(then) = then.filter(|then| then.loss <= now.loss) {
                if epoch - then.epoch >= schedule.patience {
                    break;
                }
            } else {
                best = Some(Model { weights: snapshot(params.vars())?, validation: Some(now) });
            }
        }
        job.progress.end();
        let value = match best {
            Some(model) => model,
            None => Model { weights: snapshot(params.vars())?, validation: None },
        };
        let seconds_now = started.elapsed().as_secs_f64();
        Ok(Timed { value, seconds: earlier + seconds_now, seconds_now })
    }

    /// The example's input in this epoch. Views take turns, so more of them cost no more time.
    fn input(&self, example: usize, epoch: usize) -> &N::Input {
        let views = &self.inputs[example];
        &views[(example + epoch) % views.len()].1
    }

    fn batches(&self, kept: &[usize], epoch: usize) -> Vec<Vec<usize>> {
        let mut random = random(self.job.seed, &format!("epoch {epoch}"));
        let Schedule { batch, sorted_batches, .. } = self.schedule;
        let mut order = kept.to_vec();
        order.shuffle(&mut random);
        for window in order.chunks_mut(batch.saturating_mul(sorted_batches)) {
            window.sort_by_key(|&at| N::length(self.input(at, epoch)));
        }
        let mut batches: Vec<_> = order.chunks(batch).map(<[usize]>::to_vec).collect();
        batches.shuffle(&mut random);
        batches
    }

    /// A surrogate with the same gradient as the batch's mean loss. The gradient with respect to
    /// the logits is computed directly, since candle's cross-entropies take no soft targets or
    /// weights and can give NaN.
    fn objective(&self, batch: &[usize], epoch: usize, step: usize) -> Result<Tensor> {
        let noise = Some(random(self.job.seed, &format!("step {step}")));
        let inputs: Vec<_> = batch.iter().map(|&at| self.input(at, epoch)).collect();
        let scores = self.network.scores(&inputs, &mut Noise(noise))?;
        let (rows, heads) = (scores.to_vec2::<f32>()?, Heads::new(self.job.task));
        let targets = batch.iter().map(|&at| &self.examples[at].targets);
        let slopes = rows.iter().zip(targets).flat_map(|(row, targets)| heads.slopes(row, targets));
        let slopes = slopes.map(|slope| slope / batch.len() as f32).collect();
        Ok(scores.mul(&Tensor::from_vec(slopes, scores.shape(), scores.device())?)?.sum_all()?)
    }

    fn validate(&self, held: &[usize], epoch: usize) -> Result<Validation> {
        let heads = Heads::new(self.job.task);
        let inputs: Vec<_> = held.iter().map(|&at| &self.inputs[at]).collect();
        let scores = score_views(self.network, &inputs, &|_| ())?;
        let fuse = |views: &Vec<Vec<f32>>| {
            let mean =
                |at: usize| views.iter().map(|row| row[at]).sum::<f32>() / views.len() as f32;
            heads.answers(&(0..heads.width()).map(mean).collect::<Vec<_>>())
        };
        let targets = held.iter().map(|&at| &self.examples[at].targets);
        let results: Vec<_> = targets.zip(scores.iter().map(fuse)).collect();
        let loss = results.iter().map(|(targets, answers)| heads.loss(answers, targets));
        let loss = loss.sum::<f64>() / held.len() as f64;
        let f1 = |at: usize| {
            macro_f1(results.iter().filter_map(|(t, a)| Some((t[at].as_ref()?, &a[at]))))
        };
        let macro_f1: Vec<_> = (0..self.job.task.questions.len()).map(f1).collect();
        let name = &self.job.task.questions[0].name;
        let f1 = macro_f1[0].map(|f1| format!(" and macro-F1 on `{name}` is {f1:.3}"));
        let f1 = f1.unwrap_or_default();
        let note = format!("After epoch {epoch}, the held-out loss is {loss:.4}{f1}.");
        self.job.progress.note(&note);
        Ok(Validation { epoch, loss, macro_f1 })
    }
}
