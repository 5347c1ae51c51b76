//! A linear head on a prompted model's hidden states, as a system.

mod features;
mod head;
mod matrix;
mod ridge;

use std::io::Write;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashSet;

use self::features::Features;
use self::head::Head;
use self::matrix::Rows;
use super::planner::Planner;
use super::translate::{self, Translations};
use crate::data::{Item, Job, System};
use crate::engine::{Cache, Cached};
use crate::error::{Error, typed};
use crate::evidence::{Assessment, Reading, Stats, Supervision};
use crate::model::Llm;
use crate::prompt::Prompt;
use crate::store::{Entry, Timed};
use crate::{Usage, hash};

/// Raise this when a change to the code alters the head that the same features and labels give.
const REVISION: u32 = 1;

/// Fewer labelled items than this would fit noise.
const MIN_LABELLED: usize = 20;

/// Learns the task from the states in which a prompt leaves a model's lower layers.
pub struct Probe<'a, 'out> {
    llm: &'a mut Llm,
    prompt: &'a Prompt,
    /// How many layers are computed.
    layer: usize,
    /// How many fit the head, if not one for each core.
    threads: Option<usize>,
    cache: &'a Cache,
    /// Takes a line of JSON for every state of an item to label.
    dump: Option<&'a mut (dyn Write + 'out)>,
    translations: Option<Translations>,
    /// The items whose cost has been reported, by id and text. Each fold of a run reads them again.
    counted: FxHashSet<(String, String)>,
}

impl<'a, 'out> Probe<'a, 'out> {
    /// Without a `layer`, it reads halfway up.
    pub fn new(
        llm: &'a mut Llm,
        prompt: &'a Prompt,
        layer: Option<usize>,
        threads: Option<usize>,
        cache: &'a Cache,
        dump: Option<&'a mut (dyn Write + 'out)>,
    ) -> Result<Self> {
        let all =
            llm.format.layers.context("the model's files do not say how many layers it has")?;
        let layer = layer.unwrap_or(all / 2);
        let advice = format!("`layer` must be at least 1 and below the model's {all}, not {layer}");
        ensure!((1..all).contains(&layer), advice);
        Ok(Self {
            llm,
            prompt,
            layer,
            threads,
            cache,
            dump,
            translations: None,
            counted: FxHashSet::default(),
        })
    }

    /// If the prompt calls for translations, the job's items and then its training items, with them.
    pub fn translate(
        &mut self,
        job: &Job<'_>,
        translator: Option<Llm>,
    ) -> Result<Option<Vec<Item>>> {
        let untranslated =
            !job.train.is_empty() && job.train.iter().all(|item| item.translation.is_none());
        let both = Job { has_translations: job.has_translations && !untranslated, ..*job };
        if !translate::is_wanted(&both, self.prompt, translator.is_some()) {
            if job.has_translations && untranslated && self.prompt.settings.uses_translations() {
                job.progress.note("No training item has a translation, so the probe learns from originals alone. --translations adds them.");
            }
            return Ok(None);
        }
        let labelled = job.train.iter().filter(|item| item.is_labelled());
        let items: Vec<Item> = job.items.iter().chain(labelled).cloned().collect();
        let made = translate::lacking(&items, self.llm, translator, self.cache, job.progress)?;
        Ok(Some(self.translations.insert(made).attach(&items)))
    }

    fn label(&mut self, job: &Job<'_>) -> Result<Assessment> {
        let (train, format) = (training_items(job)?, &self.llm.format);
        let (training, prompts) =
            (Job { items: &train, ..*job }, std::slice::from_ref(self.prompt));
        let mut teaching = Planner::new(&training, prompts, format)?;
        let mut labelling = Planner::new(job, prompts, format)?;
        let mut engine = Cached::new(self.llm.engine.as_mut(), self.cache, job.progress)?;
        let mut stats = Stats::default();
        let mut count = |item: &Item, features: &Features| {
            if self.counted.insert((item.id.clone(), item.digest())) {
                stats.tokens_requested += features.tokens;
                stats.total_seconds += features.seconds;
            }
        };

        let (mut rows, mut items) = (Rows::new(job.cache)?, Vec::new());
        teaching.think(&mut engine)?;
        features::read(&teaching, &mut engine, self.layer, None, &mut |at, features| {
            count(&train[at], &features);
            items.push(&train[at]);
            rows.push(&features.mean())
        })?;
        ensure!(
            !items.is_empty(),
            "no question has more than one option, so there is nothing to learn"
        );
        let matrix = rows.finish()?;
        let labels = items.iter().map(|item| (item.wording(), &item.lang, &item.gold));
        let labels = (&job.task.hash, job.subtasks, labels.collect::<Vec<_>>());
        let entry = Entry::new(job.cache, "probe", &(REVISION, matrix.hash(), labels, job.seed));
        let pool =
            rayon::ThreadPoolBuilder::new().num_threads(self.threads.unwrap_or(0)).build()?;
        let fit = || Ok(pool.install(|| Head::fit(job, &items, &matrix)));
        let fitted = entry.get_or(|| Timed::run(fit))?;
        let head: &Head = &fitted.value;
        job.note_untaught(head.untaught());

        let mut evidence = vec![Vec::new(); job.items.len()];
        labelling.think(&mut engine)?;
        let dump = self.dump.as_deref_mut();
        features::read(&labelling, &mut engine, self.layer, dump, &mut |at, features| {
            count(&job.items[at], &features);
            let reading = |(view, values): (_, Vec<f32>)| Reading { view, ..head.predict(&values) };
            evidence[at] = features.views.into_iter().map(reading).collect();
            Ok(())
        })?;

        let mut provenance = super::provenance(&engine.identity, format, self.prompt)?;
        provenance.supervision = Supervision::Trained;
        provenance.thresholds = head.thresholds.clone().filter(|_| !job.raw);
        provenance.makeup.learner = Some(hash::short(&("probe", REVISION, self.layer, job.raw)));
        provenance.settings.insert("layer".into(), self.layer.into());
        provenance.settings.insert("penalty".into(), head.penalty.into());
        let mut spent = engine.spent;
        if let Some(made) = &mut self.translations {
            provenance.makeup.translator = Some(made.source.clone());
            spent += std::mem::take(&mut made.spent);
        }
        let stats = Stats {
            truncated: labelling.blanks().map(|(_, truncated)| truncated).sum(),
            tokens_computed: spent.tokens,
            inference_seconds: spent.seconds,
            training_seconds: fitted.seconds_now,
            total_seconds: stats.total_seconds + fitted.seconds,
            ..stats
        };
        Ok(Assessment { evidence, provenance, stats })
    }
}

impl System for Probe<'_, '_> {
    fn assess(&mut self, job: &Job<'_>) -> crate::Result<Assessment> {
        typed(Error::System, || self.label(job))
    }
}

/// The labelled training items, in an order that the file's does not decide.
fn training_items(job: &Job<'_>) -> Result<Vec<Item>> {
    let mut items = Vec::from_iter(job.train.iter().filter(|item| item.is_labelled()).cloned());
    items.sort_by_cached_key(|item| hash::short(&(item.content(), &item.lang, &item.gold)));
    let distinct = FxHashSet::from_iter(items.iter().map(Item::wording)).len();
    let advice =
        format!("a probe needs {MIN_LABELLED} labelled training texts that differ, not {distinct}");
    ensure!(distinct >= MIN_LABELLED, Usage(advice));
    Ok(items)
}
