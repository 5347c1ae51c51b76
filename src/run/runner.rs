//! Carries out requests. `run`, `--watch`, `sweep`, `ask` and `prompt show` all come through here.

use std::io::{BufWriter, Write};

use anyhow::{Context, Result, ensure};

use super::catalog::Spec;
use super::{Record, Request, Run, Study, folder};
use crate::Usage;
use crate::baseline::{Constant, Trained};
use crate::data::{Dataset, Job, System};
use crate::disk::{self, Stamp};
use crate::engine::Cache;
use crate::engine::llama::Hardware;
use crate::error::{Error, typed};
use crate::evidence::Continuations;
use crate::llm::{self, Probe, ZeroShot};
use crate::model::catalog::LlmSpec;
use crate::model::{Llm, PrecisionPolicy};
use crate::progress::Progress;
use crate::prompt::Prompt;

/// Does what `harness run` does. It keeps its last language model loaded for the next request.
pub struct Runner<'a> {
    progress: &'a dyn Progress,
    loaded: Option<((LlmSpec, Hardware, PrecisionPolicy, Stamp), Llm)>,
}

impl<'a> Runner<'a> {
    /// A runner that sends its notes and progress to `progress`.
    pub fn new(progress: &'a dyn Progress) -> Self {
        Self { progress, loaded: None }
    }

    /// Reads the data, labels it, scores the result and saves the run.
    pub fn run(&mut self, request: &Request) -> crate::Result<Run> {
        let (_, mut run) = self.label(request)?;
        run.save(request.options.out.as_deref())?;
        Ok(run)
    }

    /// The same without saving it, and with the data that it read.
    pub(crate) fn label(&mut self, request: &Request) -> crate::Result<(Study, Run)> {
        typed(Error::System, || {
            let (study, options) = (typed(Error::Input, || self.study(request))?, &request.options);
            // A taken folder is refused before the work is done, as far as that can be known.
            if let Some(out) = &options.out {
                let (entry, prompt) = (&request.models[0], request.prompts.first());
                let prompt = prompt.map(|prompt| entry.spec.adapt(prompt)).transpose()?;
                let new = Record::new(&study, &entry.name, prompt.as_ref());
                typed(Error::Output, || {
                    folder::check_target(out, |old| new.identity.may_repeat(old))
                })?;
            }
            let mut runs = match &options.dump_queries {
                None => self.evaluate(request, &study, &[0], None)?,
                Some(path) => {
                    disk::check_replaceable(path, "\",\"view\":\"", "an earlier dump")?;
                    disk::stream(path, |file| {
                        let mut dump = BufWriter::new(file);
                        let runs = self.evaluate(request, &study, &[0], Some(&mut dump))?;
                        dump.flush().context("cannot write --dump-queries")?;
                        Ok(runs)
                    })?
                }
            };
            Ok((study, runs.remove(0)))
        })
    }

    /// Reads the request's data, and checks its prompts against that before any model is fetched.
    pub(crate) fn study(&self, request: &Request) -> Result<Study> {
        let options = &request.options;
        let study = Study::load(request.task.clone(), &options.sources, self.progress)?;
        Self::apply(request, study)
    }

    fn apply(request: &Request, mut study: Study) -> Result<Study> {
        let options = &request.options;
        (study.raw, study.folds) = (options.raw, options.folds);
        study.subtasks = study.task.with_parents(&study.task.select(&options.subtasks)?);
        options.folds.map(|count| study.deal(count)).transpose()?;
        let calibrated = !study.raw && study.dataset.items.iter().any(|item| item.whole_split);
        for prompt in &request.prompts {
            prompt.check(&study.task, &study.dataset.items)?;
            let gated = prompt.settings.ask_from > 0.0 && prompt.settings.calibrate && calibrated;
            ensure!(
                !gated || options.shard.is_none(),
                Usage("`ask_from` goes by calibrated probabilities, which a shard cannot know; pass --set ask_from=0 or --raw".to_owned())
            );
        }
        options.shard.into_iter().for_each(|shard| study.keep(shard));
        Ok(study)
    }

    /// A run for each of these variants of the request, in ascending order. None is saved.
    pub(crate) fn evaluate(
        &mut self,
        request: &Request,
        study: &Study,
        variants: &[usize],
        mut dump: Option<&mut dyn Write>,
    ) -> Result<Vec<Run>> {
        let (progress, hardware) = (self.progress, request.options.hardware);
        let (folder, policy) = (Cache::default_folder()?, request.get_precision_policy());
        let (job, each) = (study.job(&folder, progress), request.prompts.len().max(1));
        let mut runs = Vec::new();
        for variants in variants.chunk_by(|a, b| a / each == b / each) {
            let entry = &request.models[variants[0] / each];
            let prompts = variants.iter().filter_map(|at| request.prompts.get(at % each));
            let prompts = prompts.map(|prompt| entry.spec.adapt(prompt));
            let prompts = prompts.collect::<Result<Vec<_>>>()?;
            let learn =
                |system: &mut dyn System, prompt: Option<&Prompt>, job: &Job<'_>| match study.folds
                {
                    Some(count) => Run::out_of_fold(study, &entry.name, prompt, system, job, count),
                    None => Ok(Run::conclude(study, &entry.name, prompt, system.assess(job)?)?),
                };
            let cache = || match request.options.shard {
                Some(_) => Cache::open_without_locks(&folder),
                None => Ok(Cache::open(&folder)?),
            };
            let translator = || {
                let spec = request.translator.as_ref();
                spec.map(|spec| Llm::open_with_policy(spec, hardware, policy, progress)).transpose()
            };
            match &entry.spec {
                Spec::Majority => runs.push(learn(&mut Constant::Majority, None, &job)?),
                Spec::Minority => runs.push(learn(&mut Constant::Minority, None, &job)?),
                Spec::Trained(spec) => {
                    let mut system = Trained::new(*spec.clone()).on(hardware.device)?;
                    let pool = rayon::ThreadPoolBuilder::new();
                    let pool = pool.num_threads(hardware.threads.unwrap_or(0)).build()?;
                    runs.push(pool.install(|| learn(&mut system, None, &job))?);
                }
                Spec::Probe(spec) => {
                    let advice = "a probe learns from labelled items: pass --train FILE, or have `harness run` use the data's own with --folds K";
                    ensure!(study.folds.is_some() || !job.train.is_empty(), Usage(advice.into()));
                    let (llm, cache) = (self.open(&spec.model, hardware, policy)?, &cache()?);
                    for prompt in &prompts {
                        let dump = dump.as_deref_mut();
                        let mut probe =
                            Probe::new(llm, prompt, spec.layer, hardware.threads, cache, dump)?;
                        let both = probe.translate(&job, translator()?)?;
                        let (items, train) = both
                            .as_ref()
                            .map_or((job.items, job.train), |both| both.split_at(job.items.len()));
                        runs.push(learn(&mut probe, Some(prompt), &Job { items, train, ..job })?);
                    }
                }
                Spec::Llm(spec) => {
                    let dump = dump.as_mut().map(|dump| &mut **dump as &mut dyn Write);
                    // A server has its own hardware, so the flags are then the translator's.
                    let remote = spec.server.is_some() && request.translator.is_some();
                    let llm = self.open(
                        spec,
                        if remote { Hardware::default() } else { hardware },
                        policy,
                    )?;
                    let assessments = ZeroShot { llm, prompts: &prompts, cache: &cache()?, dump }
                        .assess_each(&job, translator()?)?;
                    for (prompt, assessment) in prompts.iter().zip(assessments) {
                        let mut run = Run::conclude(study, &entry.name, Some(prompt), assessment)?;
                        if study.folds.is_some() {
                            run.fit_in_folds()?;
                        }
                        runs.push(run);
                    }
                }
            }
        }
        Ok(runs)
    }

    /// The run on a dataset in memory, and what the model would write in each question.
    pub(crate) fn ask(
        &mut self,
        request: &Request,
        dataset: Dataset,
    ) -> Result<(Run, Vec<Continuations>)> {
        let (task, options, progress) = (request.task.clone(), &request.options, self.progress);
        let study = Study::read(task, &options.sources, Some(dataset), progress)?;
        let (study, folder) = (Self::apply(request, study)?, Cache::default_folder()?);
        let run = self.evaluate(request, &study, &[0], None)?.remove(0);
        let Spec::Llm(spec) = &request.models[0].spec else { return Ok((run, Vec::new())) };
        let llm = self.open(spec, options.hardware, request.get_precision_policy())?;
        let (prompts, cache) = (&request.prompts[..], &Cache::open(&folder)?);
        let mut system = ZeroShot { llm, prompts, cache, dump: None };
        Ok((run, system.continuations(&study.job(&folder, progress))?))
    }

    /// What the model would read for the item with this id, or for the first. No weights are loaded.
    pub(crate) fn show(&mut self, request: &Request, id: Option<&str>) -> Result<String> {
        let (study, folder) = (self.study(request)?, Cache::default_folder()?);
        let mut job = study.job(&folder, self.progress);
        let item = job.items.iter().find(|item| id.is_none_or(|id| id == item.id));
        let item = item.with_context(|| format!("the data has no item {}", id.unwrap_or_default()));
        job.items = std::slice::from_ref(item?);
        let llm = self.open(
            request.models[0].llm()?,
            request.options.hardware,
            request.get_precision_policy(),
        )?;
        llm::show(&job, &request.prompts[0], &llm.format)
    }

    /// One model is loaded at a time, and stays so until another is needed or its files change.
    fn open(
        &mut self,
        spec: &LlmSpec,
        hardware: Hardware,
        policy: PrecisionPolicy,
    ) -> Result<&mut Llm> {
        let wanted = (spec.clone(), hardware, policy, disk::stamp(&spec.local_paths()));
        let llm = match self.loaded.take().filter(|(held, _)| *held == wanted) {
            Some((_, llm)) => llm,
            None => Llm::open_with_policy(spec, hardware, policy, self.progress)?,
        };
        Ok(&mut self.loaded.insert((wanted, llm)).1)
    }
}
