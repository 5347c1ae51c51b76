//! Decides how many lanes, how large a batch and which layers fit in the GPUs' memory.

use std::ops::Range;

use super::lane::Demand;
use super::shape::Shape;

/// What is left free on each GPU, for the driver's kernels and the backend's small buffers.
const MARGIN: u64 = 384 << 20;

/// What a lane on a discrete GPU takes for cuBLAS, F16 activations and a slice of dequantised weights.
const SCRATCH: u64 = 224 << 20;

/// The batch shrinks to this before the second lane goes. It is also the batch when some layers
/// stay on the CPU, since their weights then cross the bus once for each batch.
const MODEST_BATCH: usize = 512;

/// The batch shrinks to this before a layer goes.
pub(super) const SMALL_BATCH: usize = 128;

/// The last batch to be tried.
const LEAST_BATCH: usize = 32;

/// A GPU's memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Gpu {
    pub free: u64,
    /// As on a Mac, the host's buffers count against it, and a whole model's file is mapped.
    pub unified: bool,
}

/// A number that the user set, or one that the plan may lower.
#[derive(Clone, Copy, Debug)]
pub(super) enum Wish {
    Exactly(usize),
    AtMost(usize),
}

impl Wish {
    pub fn new(set: Option<usize>, usual: usize) -> Self {
        set.map_or(Self::AtMost(usual), Self::Exactly)
    }

    pub fn up_to(self, limit: usize) -> usize {
        match self {
            Self::Exactly(number) => number,
            Self::AtMost(number) => number.min(limit),
        }
    }
}

/// One way to run a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Plan {
    /// For each copy of the model, how many layers each GPU holds. They are the last layers.
    pub replicas: Vec<Vec<usize>>,
    /// For each copy.
    pub lanes: usize,
    pub batch: usize,
}

/// A job and the hardware for it.
pub(super) struct Planner<'a> {
    pub shape: &'a Shape,
    pub gpus: &'a [Gpu],
    pub lanes: Wish,
    pub batch: Wish,
    /// The layers to put on the GPUs whether or not they fit, if the user said.
    pub layers: Option<usize>,
    /// What a lane needs for a batch of this many tokens.
    pub demand: &'a dyn Fn(usize) -> Demand,
}

/// Lanes and a batch.
type Size = (usize, usize);

impl Planner<'_> {
    /// The plans that should fit, best first. Later ones are for when the estimate was too low.
    pub fn plans(&self) -> Vec<Plan> {
        let all = self.shape.layers();
        let wanted = if self.gpus.is_empty() { 0 } else { self.layers.unwrap_or(all).min(all) };
        let modest = (self.lanes.up_to(1), self.batch.up_to(MODEST_BATCH));
        let sizes = self.sizes(SMALL_BATCH);
        let fitting = |&size| Some((self.placing(wanted, size, sizes[sizes.len() - 1])?, size));
        let mut plans: Vec<_> = sizes.iter().filter_map(fitting).collect();

        let mut last = self.split(wanted, modest);
        let mut layers: usize = last.iter().sum();
        if self.layers.is_some() && !last.is_empty() {
            last[0] += wanted - layers;
        } else {
            while layers > 0 {
                plans.push((vec![self.split(layers, modest)], modest));
                layers = layers * 3 / 4;
            }
            last.fill(0);
        }
        let least = self.sizes(LEAST_BATCH).into_iter().filter(|&size| size <= modest);
        plans.extend(least.map(|size| (vec![last.clone()], size)));

        let need =
            |(replicas, size): &(Vec<Vec<usize>>, Size)| (replicas[0].iter().sum::<usize>(), *size);
        plans.dedup_by(|later, earlier| need(later) >= need(earlier));
        let plan = |(replicas, (lanes, batch))| Plan { replicas, lanes, batch };
        plans.into_iter().map(plan).collect()
    }

    /// Where `layers` layers go at this size, if they fit. Each GPU that can hold the whole model
    /// at the `smallest` size gets a copy. If none can, they share one.
    fn placing(&self, layers: usize, size: Size, smallest: Size) -> Option<Vec<Vec<usize>>> {
        let (all, count) = (self.shape.layers(), self.gpus.len());
        let holds = |at: usize, size| self.need(self.gpus[at], 0..all, size) <= self.gpus[at].free;
        let able = Vec::from_iter((0..count).filter(|&at| layers == all && holds(at, smallest)));
        if able.is_empty() {
            let split = self.split(layers, size);
            return (split.iter().sum::<usize>() == layers).then(|| vec![split]);
        }
        let alone = |&gpu| (0..count).map(|at| if at == gpu { all } else { 0 }).collect();
        able.iter().all(|&at| holds(at, size)).then(|| able.iter().map(alone).collect())
    }

    /// From the largest size down to one lane with a batch of `least`, as far as the user allows.
    fn sizes(&self, least: usize) -> Vec<Size> {
        let (mut lanes, mut batch) = (self.lanes.up_to(usize::MAX), self.batch.up_to(usize::MAX));
        let mut sizes = vec![(lanes, batch)];
        loop {
            let halved = self.batch.up_to(least.max(batch / 2));
            if halved < batch && (batch > MODEST_BATCH || lanes == self.lanes.up_to(1)) {
                batch = halved;
            } else if self.lanes.up_to(1) < lanes {
                lanes = 1;
            } else {
                return sizes;
            }
            sizes.push((lanes, batch));
        }
    }

    /// Fills the GPUs with up to `most` layers, from the last of both, in llama.cpp's order.
    fn split(&self, most: usize, size: Size) -> Vec<usize> {
        let (mut counts, mut end) = (vec![0; self.gpus.len()], self.shape.layers());
        let first = end - most;
        for (count, &gpu) in counts.iter_mut().zip(self.gpus).rev() {
            let start = (first..end).find(|&start| self.need(gpu, start..end, size) <= gpu.free);
            *count = end - start.unwrap_or(end);
            end -= *count;
        }
        counts
    }

    /// The bytes that a GPU needs to run these layers.
    pub fn need(&self, gpu: Gpu, layers: Range<usize>, (lanes, batch): Size) -> u64 {
        let (shape, demand) = (self.shape, (self.demand)(batch));
        let whole = layers.len() == shape.layers();
        let mut lane = shape.kv_cache(layers.clone(), demand) + shape.compute(demand);
        lane += if gpu.unified { shape.logits(demand) } else { SCRATCH };
        // A GPU also computes the layers that stay on the CPU, copying in one at a time.
        lane += if whole { 0 } else { shape.weights(0..1) };
        let mapped = if gpu.unified && whole { shape.embeddings } else { 0 };
        MARGIN + mapped + shape.weights(layers) + lanes as u64 * lane
    }
}
