//! What the user asked for, checked once. Nothing below this reads an option.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::catalog::{self, Entry, Spec};
use super::{Shard, Sources};
use crate::baseline::Trained;
use crate::engine::llama::{Device, Hardware};
use crate::error::{Error, typed};
use crate::model::catalog::LlmSpec;
use crate::model::{Precision, PrecisionPolicy};
use crate::prompt::Prompt;
use crate::task::Task;
use crate::{Usage, assets};

const MAX_VARIANTS: usize = 1000;
const MAX_FOLDS: usize = 100;

/// The options of `harness run`, as they were given.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// A name in `models.toml`, a GGUF, a checkpoint folder or a hub id.
    pub model: String,
    /// A LoRA adapter for it: a PEFT folder, a GGUF or a hub id.
    pub adapter: Option<String>,
    /// A task's name or file. The default is `exist`.
    pub task: Option<String>,
    /// A prompt's name or file. The default is `default`, unless a probe's entry names another.
    pub prompt: Option<String>,
    /// Other values for the prompt's variables.
    pub set: Vec<(String, Value)>,
    /// The data.
    pub sources: Sources,
    /// Switches off calibration to the task's base rates, and a trained baseline's thresholds.
    pub raw: bool,
    /// The names or numbers of the subtasks to ask about, with those above them. The default is all.
    pub subtasks: Vec<String>,
    /// Learns from the data's own labels in this many folds: a baseline trains on them, and a
    /// language model's decoding is fitted to them.
    pub folds: Option<usize>,
    /// Labels only this part of the data.
    pub shard: Option<Shard>,
    /// What to run on.
    pub hardware: Hardware,
    /// What to import a checkpoint in.
    pub precision: Option<Precision>,
    /// The model that makes missing translations, if not the run's own.
    pub translate_with: Option<String>,
    /// A file for every answer's tokens and log-probabilities.
    pub dump_queries: Option<PathBuf>,
    /// The run's folder. The default is a new one in `results/`.
    pub out: Option<PathBuf>,
}

/// Options that fit together, with the task, models and prompts that they name.
pub struct Request {
    pub(super) options: Options,
    pub(super) task: Task,
    /// One, except in a sweep.
    pub(super) models: Vec<Entry>,
    /// Each is tried on each model. A baseline has none.
    pub(super) prompts: Vec<Prompt>,
    pub(super) translator: Option<LlmSpec>,
}

/// Each variable of a sweep, with the values to try.
pub(crate) type Grid = [(String, Vec<Value>)];

impl Options {
    /// Checks the options. One that would change nothing is an error.
    pub fn resolve(self) -> crate::Result<Request> {
        typed(Error::Input, || {
            let (models, prompts) = ([self.model.clone()], Vec::from_iter(self.prompt.clone()));
            self.resolve_each(&models, &prompts, &[])
        })
    }

    /// The same for every combination of these models, prompts and values.
    pub(crate) fn resolve_each(
        self,
        models: &[String],
        prompts: &[String],
        grid: &Grid,
    ) -> Result<Request> {
        let count = grid.iter().fold(prompts.len().max(1) * models.len(), |count, (_, values)| {
            count.saturating_mul(values.len())
        });
        ensure!(
            (1..=MAX_VARIANTS).contains(&count),
            Usage(format!("a sweep takes 1 to {MAX_VARIANTS} variants, not {count}"))
        );
        let task = Task::load(self.task())?;
        if let Some(folds) = self.folds {
            let advice =
                format!("--folds takes 2 to {MAX_FOLDS}, and all of the data, so no --shard");
            ensure!((2..=MAX_FOLDS).contains(&folds) && self.shard.is_none(), Usage(advice));
        }
        let idle = self.sources.labelled_first && self.sources.limit.is_none();
        refuse(&[("--labelled-first", idle)], "there is no --limit")?;
        let mut models: Vec<Entry> =
            models.iter().map(|name| catalog::resolve(name)).collect::<Result<_>>()?;
        let prompts = match &models[..] {
            [entry] if entry.llm().is_err() && grid.is_empty() => {
                self.check_baseline(entry, !prompts.is_empty())?;
                Vec::new()
            }
            _ => {
                let answers = models.iter().any(|entry| entry.probe().is_none());
                let unfitted = [("--folds", self.folds.is_some() && self.raw && answers)];
                refuse(&unfitted, "with --raw, nothing is fitted to a language model")?;
                for entry in &mut models {
                    let mut spec = entry.llm()?.clone();
                    spec.precision = self.precision.or(spec.precision);
                    if let Some(adapter) = &self.adapter {
                        entry.name = format!("{}+{}", entry.name, catalog::short_name(adapter)?);
                        spec.adapter = Some(adapter.clone());
                    }
                    match &mut entry.spec {
                        Spec::Probe(_) if spec.server.is_some() => {
                            bail!(Usage(
                                "a probe reads hidden states, which a server does not give".into()
                            ))
                        }
                        Spec::Probe(probe) => probe.model = spec,
                        other => *other = Spec::Llm(Box::new(spec)),
                    }
                }
                self.load_prompts(&models, prompts, grid)?
            }
        };
        let translator = self.translate_with.as_deref().map(catalog::resolve).transpose()?;
        let mut translator = translator.map(|entry| entry.llm().cloned()).transpose()?;
        if let Some(spec) = translator.as_mut().filter(|spec| spec.is_local_checkpoint()) {
            spec.precision = self.precision.or(spec.precision);
        }
        Ok(Request { options: self, task, models, prompts, translator })
    }

    fn task(&self) -> &str {
        self.task.as_deref().unwrap_or("exist")
    }

    fn check_baseline(&self, entry: &Entry, prompted: bool) -> Result<()> {
        let Self { sources, hardware, .. } = self;
        let prompting = [
            ("--prompt", prompted),
            ("--set", !self.set.is_empty()),
            ("--adapter", self.adapter.is_some()),
            ("--precision", self.precision.is_some()),
            ("--batch", hardware.batch.is_some()),
            ("--lanes", hardware.lanes.is_some()),
            ("--gpu-layers", hardware.gpu_layers.is_some()),
            ("--translate-with", self.translate_with.is_some()),
            ("--dump-queries", self.dump_queries.is_some()),
        ];
        let name = &entry.name;
        refuse(&prompting, &format!("{name} is no language model"))?;
        let trained = if let Spec::Trained(spec) = &entry.spec { Some(spec) } else { None };
        let translated =
            trained.is_some_and(|spec| Trained::new(*spec.clone()).reads_translations());
        let unread = [("--translations", !sources.translations.is_empty() && !translated)];
        refuse(&unread, &format!("{name} reads only the original texts"))?;
        let computing = [
            ("--raw", self.raw),
            ("--device", !matches!(hardware.device, Device::Auto | Device::Cpu)),
        ];
        refuse(
            &computing[..if trained.is_some() { 0 } else { 2 }],
            &format!("{name} is a constant"),
        )
    }

    fn load_prompts(&self, models: &[Entry], names: &[String], grid: &Grid) -> Result<Vec<Prompt>> {
        let mut points = vec![self.set.clone()];
        for (name, values) in grid {
            let with = |point: &Vec<_>, value: &Value| {
                [&point[..], &[(name.clone(), value.clone())]].concat()
            };
            points = points.iter().flat_map(|p| values.iter().map(|v| with(p, v))).collect();
        }
        let usual = models[0].prompt();
        let agreed = !names.is_empty() || models.iter().all(|entry| entry.prompt() == usual);
        ensure!(agreed, Usage("the models' entries name different prompts; pass --prompt".into()));
        let names = names.iter().map(String::as_str).chain(names.is_empty().then_some(usual));
        let prompts = names.flat_map(|name| points.iter().map(|point| Prompt::load(name, point)));
        let prompts = prompts.collect::<Result<Vec<_>, _>>()?;
        let viewed = prompts.iter().any(|prompt| prompt.settings.uses_translations());
        let shown = viewed || prompts.iter().any(|prompt| prompt.reads("translation"));
        let unread = [
            ("--translations", !self.sources.translations.is_empty() && !shown),
            ("--translate-with", self.translate_with.is_some() && !viewed),
        ];
        refuse(&unread, "the prompt's `views` has no translation")?;
        if models.iter().any(|entry| entry.probe().is_some()) {
            prompts.iter().try_for_each(|prompt| prompt.probed().map(drop))?;
            return Ok(prompts);
        }
        let few_shot = prompts.iter().any(|prompt| prompt.settings.shots > 0);
        let unread = [("--train", !self.sources.train.is_empty() && !few_shot)];
        refuse(&unread, "the prompt shows no examples unless you pass --set shots=N")?;
        Ok(prompts)
    }

    /// The files that define the task and the prompt. Those that do not exist are built in.
    pub(crate) fn editable_files(&self) -> Vec<PathBuf> {
        let entry = catalog::resolve(&self.model).ok();
        let usual = entry.as_ref().map_or(catalog::DEFAULT_PROMPT, Entry::prompt);
        let prompt = self.prompt.as_deref().unwrap_or(usual);
        let places =
            [assets::places("prompts", "j2", prompt), assets::places("tasks", "toml", self.task())];
        places.into_iter().flatten().map(PathBuf::from).collect()
    }

    /// Every local file or folder that a language model's run reads, or would if it existed.
    pub(crate) fn files(&self) -> Vec<PathBuf> {
        let Sources { data, options, translations, train, train_options, .. } = &self.sources;
        let data = data
            .iter()
            .chain(&options.gold)
            .chain(&options.annotators)
            .chain(translations)
            .chain(train);
        let models = std::iter::once(&self.model).chain(&self.translate_with);
        let specs = models.filter_map(|name| catalog::resolve(name).ok()?.llm().ok().cloned());
        let specs = specs.chain([LlmSpec { adapter: self.adapter.clone(), ..LlmSpec::default() }]);
        let weights = specs.flat_map(|spec| spec.local_paths());
        let files = [catalog::FILE, "prompts/translate.j2"].map(PathBuf::from).into_iter();
        let files = files.chain(self.editable_files()).chain(weights);
        files.chain(data.chain(&train_options.gold).cloned()).collect()
    }
}

impl Request {
    /// The task that it names.
    pub(crate) fn task(&self) -> &Task {
        &self.task
    }

    /// How many runs it makes. Variant `n` is prompt `n % prompts` on model `n / prompts`.
    pub(crate) fn variants(&self) -> usize {
        self.models.len() * self.prompts.len().max(1)
    }

    pub(super) fn get_precision_policy(&self) -> PrecisionPolicy {
        match self.options.shard {
            Some(_) => PrecisionPolicy::SameOnAllDevices,
            None => PrecisionPolicy::FitDevice,
        }
    }

    /// Refuses a baseline, on behalf of something that needs a language model.
    pub(crate) fn prompted(self) -> Result<Self> {
        self.models[0].llm()?;
        Ok(self)
    }
}

/// Fails if any of the flags was given, although it would change nothing for this `reason`.
fn refuse(flags: &[(&str, bool)], reason: &str) -> Result<()> {
    let given: Vec<&str> =
        flags.iter().filter(|(_, given)| *given).map(|(flag, _)| *flag).collect();
    if !given.is_empty() {
        bail!(Usage(format!("{reason}, so {} would change nothing", given.join(" and "))));
    }
    Ok(())
}
