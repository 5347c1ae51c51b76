//! A language model and a prompt, as a system.

mod dump;
mod likeliest;
mod session;
mod show;

use std::io::Write;

use anyhow::Result;

pub use likeliest::LOW_MASS;
pub use show::show;

use super::planner::Planner;
use super::translate;
use crate::data::{Job, System};
use crate::decide::{self, Member};
use crate::engine::{Cache, Cached};
use crate::error::{Error, typed};
use crate::evidence::{Assessment, Continuations, Evidence, Provenance, Stats, Supervision};
use crate::model::Llm;
use crate::prompt::Prompt;
use session::{Session, Tally};

/// Asks a model the task's questions in a prompt's words. If the prompt needs translations and the
/// data has none, the model makes them first.
pub struct ZeroShot<'a> {
    /// The model. It stays loaded for as long as its owner keeps it.
    pub llm: &'a mut Llm,
    /// One or more. Several share one prefix tree.
    pub prompts: &'a [Prompt],
    /// Where answers are kept.
    pub cache: &'a Cache,
    /// Takes a line of JSON for every answer slot.
    pub dump: Option<&'a mut dyn Write>,
}

impl System for ZeroShot<'_> {
    fn assess(&mut self, job: &Job<'_>) -> crate::Result<Assessment> {
        typed(Error::System, || {
            anyhow::ensure!(self.prompts.len() == 1, "several prompts give several assessments");
            Ok(self.assess_each(job, None)?.remove(0))
        })
    }
}

impl ZeroShot<'_> {
    /// One assessment per prompt, each what that prompt would have given alone. A `translator`
    /// makes every missing translation, for the prompts that ask about them.
    pub(crate) fn assess_each(
        &mut self,
        job: &Job<'_>,
        translator: Option<Llm>,
    ) -> Result<Vec<Assessment>> {
        let named = translator.is_some();
        let wants = |prompt: &Prompt| translate::is_wanted(job, prompt, named);
        let wanting: Vec<bool> = self.prompts.iter().map(wants).collect();
        let (with, without): (Vec<_>, Vec<_>) = self.prompts.iter().cloned().partition(wants);
        let mut translated = Vec::new();
        if !with.is_empty() {
            let made =
                translate::lacking(job.items, self.llm, translator, self.cache, job.progress)?;
            let (items, spent) = (made.attach(job.items), made.spent);
            translated = self.ask(&Job { items: &items, ..*job }, &with)?;
            translated[0].stats.tokens_computed += spent.tokens;
            translated[0].stats.inference_seconds += spent.seconds;
            for assessment in &mut translated {
                assessment.provenance.makeup.translator = Some(made.source.clone());
            }
        }
        let plain = if without.is_empty() { Vec::new() } else { self.ask(job, &without)? };
        let mut groups = [plain.into_iter(), translated.into_iter()];
        Ok(wanting.into_iter().filter_map(|wants| groups[usize::from(wants)].next()).collect())
    }

    /// What the model would write in each question, if its engine can tell.
    pub(crate) fn continuations(&mut self, job: &Job<'_>) -> Result<Vec<Continuations>> {
        let mut planner = Planner::new(job, self.prompts, &self.llm.format)?;
        let mut engine = Cached::new(self.llm.engine.as_mut(), self.cache, job.progress)?;
        planner.think(&mut engine)?;
        let questions = Vec::from_iter(0..job.task.questions.len());
        likeliest::continuations(&planner, &mut engine, &questions, true)
    }

    /// Shared work is divided evenly among the prompts.
    fn ask(&mut self, job: &Job<'_>, prompts: &[Prompt]) -> Result<Vec<Assessment>> {
        let (task, format) = (job.task, &self.llm.format);
        let mut planner = Planner::new(job, prompts, format)?;
        let mut engine = Cached::new(self.llm.engine.as_mut(), self.cache, job.progress)?;
        planner.think(&mut engine)?;
        let mut session = Session::new(&planner, self.dump.as_deref_mut());

        let labels = task.questions.iter().map(|q| &task.subtasks[q.subtask].labels[q.labels[0]]);
        let depths: Vec<usize> = labels.map(|label| label.ancestors.len()).collect();
        let gated = |prompt: usize| prompts[prompt].settings.ask_from > 0.0;
        session.ask(&mut engine, &|prompt, _, question| !gated(prompt) || depths[question] == 0)?;
        if (0..prompts.len()).any(gated) {
            for depth in 1..=depths.iter().copied().max().unwrap_or(0) {
                let tallies = prompts.iter().zip(&session.tallies);
                let open: Vec<_> =
                    tallies.map(|(p, tally)| gates(job, p, &tally.evidence)).collect();
                let wanted = |prompt: usize, item: usize, question: usize| {
                    gated(prompt) && depths[question] == depth && open[prompt][item][question]
                };
                session.ask(&mut engine, &wanted)?;
            }
        }

        let (spent, count) = (engine.spent, prompts.len());
        // Several prompts make a sweep, which prints no single run. A run from the cache loads no
        // weights for this.
        let weakest = likeliest::weakest(&session.tallies[0].evidence, task.questions.len());
        let instead = weakest.filter(|_| count == 1).map(|question| {
            likeliest::continuations(&planner, &mut engine, &[question], spent.tokens > 0)
        });
        let instead = instead.transpose()?.and_then(|mut found| found.pop());
        let assessment = |(at, (prompt, tally)): (usize, (&Prompt, Tally))| {
            Ok(Assessment {
                evidence: tally.evidence,
                provenance: Provenance {
                    supervision: match prompt.settings.shots {
                        _ if self.llm.adapted => Supervision::Trained,
                        0 => Supervision::NoLabels,
                        _ => Supervision::FewShot,
                    },
                    instead: instead.clone(),
                    ..super::provenance(&engine.identity, format, prompt)?
                },
                stats: Stats {
                    tokens_requested: tally.tokens,
                    tokens_computed: (spent.tokens + at as u64) / count as u64,
                    inference_seconds: spent.seconds / count as f64,
                    total_seconds: tally.seconds,
                    truncated: tally.truncated,
                    ..Stats::default()
                },
            })
        };
        prompts.iter().zip(session.tallies).enumerate().map(assessment).collect()
    }
}

/// By item and question, whether the parent label is as probable as the prompt demands, going by
/// the probabilities that the run will report.
fn gates(job: &Job<'_>, prompt: &Prompt, evidence: &Evidence) -> Vec<Vec<bool>> {
    let (task, settings) = (job.task, &prompt.settings);
    let members = job.items.iter();
    let members =
        members.map(|item| Member { lang: item.lang.as_deref(), in_corpus: item.whole_split });
    let members: Vec<Member<'_>> = members.collect();
    let beliefs = decide::fuse_all(task, evidence, settings.fusion);
    let calibrate = settings.calibrate && !job.raw;
    let decoding = settings.decoding().label_free(task, &members, &beliefs, calibrate);
    let open = |(member, beliefs)| {
        let verdicts = decoding.predict(task, member, beliefs);
        let parent = |question| decide::condition(task, question, &verdicts).0;
        task.questions.iter().map(|question| parent(question) >= settings.ask_from).collect()
    };
    members.iter().zip(&beliefs).map(open).collect()
}
