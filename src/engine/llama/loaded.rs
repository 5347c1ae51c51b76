//! A model on its devices, placed anew whenever a job's plan calls for it.

use anyhow::{Context, Result, anyhow};
use llama_cpp_2::model::{LlamaLoraAdapter, LlamaModel};

use super::backend::{self, Loading};
use super::device::Placement;
use super::gguf::Header;
use super::lane::{Demand, Lane, Layout};
use super::plan::{Plan, Planner, Wish};
use super::resume::LastPrompt;
use super::shape::Shape;
use super::{Attention, Gguf, check, score};
use crate::disk::fetch_again;
use crate::progress::Progress;

/// Plans allow for prompts this long at least, so that most jobs keep the layers where they are.
pub(super) const USUAL_PROMPT: usize = 1024;

#[derive(Debug, thiserror::Error)]
#[error("the adapter does not fit this model; pass the model that it was trained on")]
struct Unfit;

/// Work for the lanes.
pub(super) struct Job<'a> {
    /// The most lanes that it gains from, on each copy of the model.
    pub lanes: usize,
    /// Whether a LongRoPE model takes its long factors.
    pub long: bool,
    /// How many requests it has, and so the most branches that a batch can have.
    pub request_count: usize,
    /// What a lane needs for a batch of this many tokens.
    pub demand: &'a dyn Fn(Layout, usize) -> Demand,
}

pub(super) struct Loaded {
    files: Gguf,
    pub shape: Shape,
    pub placement: Placement,
    pub layout: Layout,
    /// Each copy of the model, with the adapter that it owns.
    pub replicas: Vec<(LlamaModel, Option<LlamaLoraAdapter>)>,
    /// Where the replicas' layers are, and whether they have LongRoPE's long factors.
    placed: Option<(Vec<Vec<usize>>, bool)>,
    last: LastPrompt,
}

impl Loaded {
    /// Loads a GGUF and checks it if it is on a GPU.
    pub fn new(
        files: Gguf,
        placement: Placement,
        attention: Attention,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let headers = files
            .parts
            .iter()
            .chain(&files.adapter)
            .map(|part| Header::read(part))
            .collect::<Result<Vec<_>>>()?;
        let damaged =
            || format!("{} is damaged; {}", files.parts[0].display(), fetch_again(&files.parts[0]));
        let shape = Shape::read(&headers).with_context(damaged)?;
        let (layout, last) = (attention.into(), LastPrompt::default());
        let mut loaded =
            Self { files, shape, placement, layout, replicas: Vec::new(), placed: None, last };
        let (on_gpu, precise) = (!loaded.placement.gpus.is_empty(), loaded.shape.precise);
        let demand = |layout, batch| score::demand(layout, check::LONGEST, batch);
        loaded.run(
            &Job { lanes: 1, long: false, request_count: check::QUERIES as usize, demand: &demand },
            progress,
            |lanes| {
                let mut on_gpus = lanes.into_iter().filter(|_| on_gpu);
                on_gpus.try_for_each(|mut lane| check::packed_against_alone(&mut lane, precise))
            },
        )?;
        Ok(loaded)
    }

    /// Gives `work` the lanes of the best plan for which they can be made.
    pub fn run<T>(
        &mut self,
        job: &Job<'_>,
        progress: &dyn Progress,
        work: impl FnOnce(Vec<Lane<'_>>) -> Result<T>,
    ) -> Result<T> {
        let (mut failure, mut unloadable) = (anyhow!("the model fits nowhere"), None);
        for (attempt, plan) in self.plans(job).into_iter().enumerate() {
            if unloadable.as_ref() == Some(&plan.replicas) {
                continue;
            }
            if let Err(error) = self.place(&plan, job.long, progress) {
                if error.is::<Unfit>() {
                    return Err(error);
                }
                (failure, unloadable) = (error, Some(plan.replicas));
                continue;
            }
            // The plan is for a large job, so that a small one does not move the layers.
            let mut demand = (job.demand)(self.layout, plan.batch);
            demand.capacity.branches = demand.capacity.branches.min(job.request_count);
            if self.layout.attention == Attention::Causal {
                demand.outputs = demand.capacity.branches + 1;
            }
            let threads = (self.placement.threads / plan.lanes).max(1);
            let (layout, mut lanes) = (self.layout, Vec::new());
            let made = self.replicas.iter_mut().try_for_each(|(model, adapter)| {
                for _ in 0..plan.lanes {
                    let mut lane = Lane::new(model, layout, demand, threads)?;
                    adapter
                        .iter_mut()
                        .try_for_each(|lora| lane.context.lora_adapter_set(lora, 1.0))?;
                    lanes.push(lane);
                }
                Ok(())
            });
            match made {
                Ok(()) => {
                    if attempt > 0 {
                        progress.note(&format!(
                            "Memory ran short, so batches have {} tokens, {} at a time.",
                            plan.batch, plan.lanes
                        ));
                    }
                    if layout.shares_prefixes
                        && let [only] = &mut lanes[..]
                    {
                        only.last = Some(&mut self.last);
                    }
                    // llama.cpp may log an error and then find another way.
                    backend::forget_errors();
                    // A job that failed may have left NaNs in its KV cache.
                    return work(lanes).inspect_err(|_| self.last = LastPrompt::default());
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    fn plans(&self, job: &Job<'_>) -> Vec<Plan> {
        let Placement { hardware, memory, batch, .. } = &self.placement;
        let demand = |batch| {
            let demand = (job.demand)(self.layout, batch);
            Demand { cells: demand.cells.max(USUAL_PROMPT + batch), ..demand }
        };
        let lanes = Wish::new(hardware.lanes, job.lanes);
        let (shape, layers) = (&self.shape, hardware.gpu_layers);
        Planner { shape, gpus: memory, lanes, batch: *batch, layers, demand: &demand }.plans()
    }

    fn place(&mut self, plan: &Plan, long: bool, progress: &dyn Progress) -> Result<()> {
        let wanted = Some((plan.replicas.clone(), long));
        if self.placed == wanted {
            return Ok(());
        }
        (self.placed, self.last) = (None, LastPrompt::default());
        self.replicas.clear();
        let (all, Placement { gpus, memory, .. }) = (self.shape.layers(), &self.placement);
        // llama.cpp takes the long factors when the whole context, not a prompt, passes this length.
        let original = format!("{}.rope.scaling.original_context_length", self.shape.architecture);
        let setting = self.shape.long_from.map(|_| (&*original, if long { 1 } else { i32::MAX }));
        for counts in &plan.replicas {
            let layers: usize = counts.iter().sum();
            if layers < all && !gpus.is_empty() {
                progress.note(&format!("{layers} of the model's {all} layers are in GPU memory."));
            }
            let shares = gpus.iter().map(|gpu| gpu.index).zip(counts.iter().copied());
            let shares = shares.filter(|&(_, count)| count > 0).collect();
            // Metal maps a file from the first of its tensors to the last, whatever lies between.
            let map = layers == all || layers == 0 || !memory[0].unified;
            let mut model = Loading::Weights { shares, map, setting }.load(&self.files.parts[0])?;
            let adapter = self.files.adapter.as_ref().map(|file| model.lora_adapter_init(file));
            let unfit = |_| backend::explain("llama.cpp cannot load it").context(Unfit);
            self.replicas.push((model, adapter.transpose().map_err(unfit)?));
        }
        self.layout.shares_prefixes &=
            !self.replicas[0].0.is_recurrent() && !self.replicas[0].0.is_hybrid();
        self.placed = wanted;
        Ok(())
    }
}
