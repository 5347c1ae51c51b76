//! llama.cpp, in this process.

mod backend;
mod check;
mod device;
mod fit;
mod generate;
pub(crate) mod gguf;
mod graph;
mod lane;
mod loaded;
mod plan;
mod plugins;
mod resume;
mod score;
mod shape;
mod states;
#[cfg(test)]
mod tests;
mod walk;

use std::path::PathBuf;
use std::sync::mpsc;

use anyhow::{Context, Result, ensure};
use half::f16;

pub(crate) use backend::{Loading, on_abort};
pub use device::{Device, Hardware};
pub(crate) use fit::MemoryFit;

use backend::explain;
use lane::{Demand, Lane, Layout};
use loaded::{Job, Loaded};

use super::tree;
use super::{
    Cache, Continuation, Engine, Finished, Identity, Likeliest, Passage, Query, Sink, Token,
};
use crate::progress::Progress;

/// Changes with anything that changes the numbers, the version of the bindings above all.
const VERSION: &str = "llama-cpp-2 0.1.161";

/// A job gets a second lane from this many times the tokens of its longest query.
const SECOND_LANE: u64 = 20;

/// Where a model's GGUF comes from.
pub(crate) trait Weights {
    /// A hash of the weights, and their number format.
    fn identify(&mut self, cache: &Cache, progress: &dyn Progress) -> Result<(String, String)>;
    /// What to load, made first if need be. Only called after `identify`.
    fn gguf(&mut self, cache: &Cache, progress: &dyn Progress) -> Result<Gguf>;
}

/// A model's files, in llama.cpp's format.
pub(crate) struct Gguf {
    /// A large model comes in several.
    pub parts: Vec<PathBuf>,
    /// A LoRA adapter to apply.
    pub adapter: Option<PathBuf>,
}

impl From<Vec<PathBuf>> for Gguf {
    fn from(parts: Vec<PathBuf>) -> Self {
        Self { parts, adapter: None }
    }
}

/// Which tokens a token sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Attention {
    /// Those before it.
    Causal,
    /// All of them. With `shift`, position i is read from row i - 1, as in an auto-regressive model.
    Bidirectional { shift: bool },
}

pub(crate) struct Llama {
    weights: Box<dyn Weights>,
    attention: Attention,
    hardware: Hardware,
    /// The hash of the weights when they were last identified.
    hash: String,
    loaded: Option<Loaded>,
}

/// What a lane can be asked for.
trait Request: Sync {
    /// The most positions that it takes.
    fn length(&self) -> usize;
    /// The work that each of the requests adds.
    fn costs(requests: &[&Self], layout: Layout) -> Vec<u64>;
    /// What a lane needs for any stretch of the requests.
    fn demand(requests: &[&Self], layout: Layout, batch: usize) -> Demand;
}

impl Llama {
    pub fn new(weights: Box<dyn Weights>, attention: Attention, hardware: Hardware) -> Self {
        Self { weights, attention, hardware, hash: String::new(), loaded: None }
    }

    fn loaded(&mut self) -> Result<&mut Loaded> {
        self.loaded.as_mut().context("the engine was not prepared")
    }

    /// With two lanes, one computes while the other reads its results or waits for its threads. The
    /// second computes a prompt's start again, which only a larger job makes up for.
    fn lanes<R: Request>(&mut self, requests: &[&R]) -> Result<usize> {
        let model = self.loaded()?;
        let longest = requests.iter().map(|request| request.length() as u64).max().unwrap_or(0);
        let cost: u64 = R::costs(requests, model.layout).iter().sum();
        let large = cost > SECOND_LANE * longest * model.replicas.len() as u64;
        Ok(if large && model.placement.threads.is_multiple_of(2) { 2 } else { 1 })
    }

    /// Runs the requests in up to `lanes` lanes on each device. Those for which a LongRoPE model
    /// takes its long factors run apart from the rest.
    fn run<R: Request, T: Send>(
        &mut self,
        requests: &[&R],
        lanes: usize,
        progress: &dyn Progress,
        sink: Sink<'_, T>,
        work: impl Fn(&mut Lane<'_>, &[&R], Sink<'_, T>) -> Result<()> + Sync,
    ) -> Result<()> {
        let model = self.loaded()?;
        let (layout, long_from) = (model.layout, model.shape.long_from.unwrap_or(usize::MAX));
        for long in [false, true] {
            let group =
                requests.iter().enumerate().filter(|(_, r)| (r.length() > long_from) == long);
            let (places, group): (Vec<usize>, Vec<&R>) = group.unzip();
            if group.is_empty() {
                continue;
            }
            let mut sink = |mut batch: Finished<T>| {
                batch.results.iter_mut().for_each(|(at, _)| *at = places[*at]);
                sink(batch)
            };
            let job = Job {
                lanes,
                long,
                request_count: group.len(),
                demand: &|layout, batch| R::demand(&group, layout, batch),
            };
            let costs = R::costs(&group, layout);
            model.run(&job, progress, |lanes| spread(lanes, &group, &costs, &mut sink, &work))?;
        }
        Ok(())
    }
}

/// Gives each lane a stretch of the requests with an equal share of their `costs`. Results reach
/// `sink` on this thread, so that writing the cache overlaps with the next batch.
fn spread<R: Sync, T: Send>(
    lanes: Vec<Lane<'_>>,
    requests: &[R],
    costs: &[u64],
    sink: Sink<'_, T>,
    work: impl Fn(&mut Lane<'_>, &[R], Sink<'_, T>) -> Result<()> + Sync,
) -> Result<()> {
    std::thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel(lanes.len());
        for (part, mut lane) in tree::stretches(costs, lanes.len()).into_iter().zip(lanes) {
            let (sender, work) = (sender.clone(), &work);
            scope.spawn(move || {
                let mut send = |mut batch: Finished<T>| {
                    backend::no_error_logged()?;
                    batch.results.iter_mut().for_each(|(at, _)| *at += part.start);
                    sender.send(Ok(batch)).ok().context("the run has stopped")
                };
                if let Err(error) = work(&mut lane, &requests[part.clone()], &mut send) {
                    sender.send(Err(error)).ok();
                }
            });
        }
        drop(sender);
        receiver.into_iter().try_for_each(|batch| sink(batch?))
    })
}

const ADVICE: &str =
    "try a smaller or more quantised model, a lower --batch or --gpu-layers, or --device cpu";

impl Engine for Llama {
    fn identify(&mut self, cache: &Cache, progress: &dyn Progress) -> Result<Identity> {
        let placement = self.hardware.placement()?;
        let (weights, precision) = self.weights.identify(cache, progress)?;
        // A model that stays loaded must not answer for a file that has replaced its own.
        if std::mem::replace(&mut self.hash, weights.clone()) != weights {
            self.loaded = None;
        }
        Ok(Identity {
            engine: format!("{VERSION}, {}, {:?}", placement.arithmetic, self.attention),
            weights,
            precision: Some(precision),
            device: placement.description,
        })
    }

    fn prepare(&mut self, cache: &Cache, progress: &dyn Progress) -> Result<()> {
        if self.loaded.is_none() {
            let files = self.weights.gguf(cache, progress)?;
            let placement = self.hardware.placement()?;
            progress.note(&format!("Loading the weights on {}.", placement.description));
            placement.warning().inspect(|note| progress.note(note));
            self.loaded = Some(Loaded::new(files, placement, self.attention, progress)?);
        }
        Ok(())
    }

    fn cost(&self, inputs: &[&[Token]]) -> u64 {
        let layout = self.loaded.as_ref().map_or(self.attention.into(), |model| model.layout);
        layout.costs(inputs).iter().sum()
    }

    fn answer(
        &mut self,
        queries: &[&Query],
        progress: &dyn Progress,
        sink: Sink<'_, Vec<f32>>,
    ) -> Result<()> {
        let lanes = self.lanes(queries)?;
        self.run(queries, lanes, progress, sink, score::answer)
    }

    fn ranks_tokens(&self) -> bool {
        true
    }

    fn likeliest(
        &mut self,
        queries: &[&Query],
        progress: &dyn Progress,
        sink: Sink<'_, Vec<Likeliest>>,
    ) -> Result<()> {
        self.run(queries, 1, progress, sink, score::likeliest)
    }

    fn states(
        &mut self,
        passages: &[&Passage],
        layer: usize,
        progress: &dyn Progress,
        sink: Sink<'_, Vec<f16>>,
    ) -> Result<()> {
        let lanes = self.lanes(passages)?;
        self.run(passages, lanes, progress, sink, |lane, passages, sink| {
            states::run(lane, passages, layer, sink)
        })
    }

    fn generate(
        &mut self,
        prompts: &[&Continuation],
        stops: &[Token],
        progress: &dyn Progress,
        sink: Sink<'_, Vec<Token>>,
    ) -> Result<()> {
        ensure!(self.attention == Attention::Causal, "a diffusion model cannot write text here");
        self.run(prompts, 1, progress, sink, |lane, prompts, sink| {
            generate::run(lane, prompts, stops, sink)
        })
    }
}
