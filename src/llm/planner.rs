//! Tokenizes a job's items into windows of queries, each of bounded size.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use super::examples::Examples;
use crate::Usage;
use crate::data::{Item, Job};
use crate::engine::{Cached, Continuation, Query, shared_prefix};
use crate::evidence::{Evidence, Reading};
use crate::model::{CacheFile, Format};
use crate::prompt::{
    Asking, Encoder, Frame, Plan, Prompt, Script, Slot, Thoughts, Tokenizer, Wording,
};

/// Tokens held at a time, 64 MB of them. Each further window computes one prefix again.
const WINDOW: usize = 16 << 20;

/// What a query's slot, key and answer take beside its tokens, counted in tokens.
const QUERY_OVERHEAD: usize = 200;

/// The same for a hidden state of 4,096 numbers.
const STATE_OVERHEAD: usize = 2048;

/// Items that one thread tokenizes with one memory of repeated lines.
const CHUNK: usize = 32;

/// Items whose thoughts are asked for together.
const THINKING: usize = 4096;

/// Whether to ask, by prompt, item and question.
pub type Wanted<'a> = &'a (dyn Fn(usize, usize, usize) -> bool + Sync);

pub struct Planner<'a> {
    pub job: &'a Job<'a>,
    pub format: &'a Format,
    tokenizer: Tokenizer<'a>,
    _token_cache: Option<CacheFile<'a>>,
    prompts: Vec<Bound<'a>>,
    /// The items by panel, so that a window holds those that share most, whatever the file's order.
    order: Vec<usize>,
}

/// A prompt, bound to the task and the model.
struct Bound<'a> {
    script: Script<'a>,
    frame: Frame,
    examples: Examples<'a>,
    thoughts: Thoughts,
    /// By item, the characters that its texts are cut to, if they are. Empty without `truncate`.
    limits: Vec<Option<usize>>,
}

/// One way of asking about one item, with its place among a window's queries.
pub struct Asked {
    pub prompt: usize,
    pub item: usize,
    pub reading: usize,
    pub asking: Asking,
    pub slots: Vec<Slot>,
    pub queries: Range<usize>,
    /// For a probe, where the item's text stands in the first slot's query.
    pub text: Range<usize>,
}

#[derive(Default)]
pub struct Window {
    pub asked: Vec<Asked>,
    pub queries: Vec<Query>,
    tokens: usize,
}

impl<'a> Planner<'a> {
    /// Also plans one item, so that what is wrong with a prompt shows before a model is downloaded.
    pub fn new(job: &'a Job<'a>, prompts: &'a [Prompt], format: &'a Format) -> Result<Self> {
        let bind = |prompt: &'a Prompt| {
            let settings = &prompt.settings;
            let idle = settings.samples > 0 && (settings.sheet || format.diffusion.is_none());
            let advice = "`samples` needs a diffusion model, and a prompt that is no sheet";
            ensure!(!(idle && prompt.given.contains(&"samples".into())), Usage(advice.into()));
            let mute = settings.think > 0 && format.diffusion.is_some();
            ensure!(!mute, Usage("`think` needs an auto-regressive model".into()));
            settings.check_needs(job.items)?;
            Ok(Bound {
                script: Script::new(prompt, job.task)?,
                frame: prompt.frame(&format.vocabulary)?,
                examples: Examples::new(job, settings)?,
                thoughts: Thoughts::default(),
                limits: Vec::new(),
            })
        };
        let prompts = prompts.iter().map(bind).collect::<Result<_>>()?;
        let mut order: Vec<usize> = (0..job.items.len()).collect();
        order.par_sort_unstable_by_key(|&at| {
            (&job.items[at].annotators, &job.items[at].lang, &job.items[at].text)
        });
        let texts = order.iter().map(|&index| job.items[index].text.as_str());
        let _token_cache = format.vocabulary.open_cache_file(job.cache, texts);
        let tokenizer = Tokenizer::new(&format.vocabulary)?;
        let mut planner = Self { job, format, tokenizer, _token_cache, prompts, order };
        for at in 0..planner.prompts.len() {
            let bound = &planner.prompts[at];
            if bound.script.prompt.settings.truncate {
                let limits = job.items.par_iter().map(|item| planner.limit(bound, item));
                planner.prompts[at].limits = limits.collect::<Result<_>>()?;
            }
        }
        planner.first(1)?;
        Ok(planner)
    }

    /// Every way of asking about the first `count` items, each with its own queries.
    pub fn first(&self, count: usize) -> Result<Vec<(Asked, Vec<Query>)>> {
        self.plan(&self.order[..self.order.len().min(count)], &|_, _, _| true)
    }

    /// Has the model write the thoughts that the prompts' `think` allows.
    pub fn think(&mut self, engine: &mut Cached<'_>) -> Result<()> {
        let vocabulary = &self.format.vocabulary;
        let stops = vocabulary.stops();
        for bound in self.prompts.iter_mut().filter(|bound| bound.think() > 0) {
            for items in self.order.chunks(THINKING) {
                let (mut encoder, mut wanted) = (self.tokenizer.encoder(), Vec::new());
                for &at in items {
                    let (item, limit) =
                        (&self.job.items[at], bound.limits.get(at).copied().flatten());
                    for (_, wording) in
                        bound.word(item, limit, &|question| self.job.asks(question))?
                    {
                        let inputs =
                            Thoughts::wanted(&wording, &bound.frame, bound.think(), &mut encoder)?;
                        let longest = inputs.iter().map(|(_, input)| input.tokens.len()).max();
                        check_length(
                            item,
                            longest.unwrap_or(0) + bound.think(),
                            self.format,
                            limit,
                        )?;
                        wanted.extend(inputs);
                    }
                }
                let (keys, inputs): (Vec<_>, Vec<Continuation>) = wanted.into_iter().unzip();
                for (key, written) in
                    keys.into_iter().zip(engine.generate(&inputs, &stops, "Thinking")?)
                {
                    bound.thoughts.keep(key, &written, &bound.frame, vocabulary)?;
                }
            }
        }
        Ok(())
    }

    /// By prompt, evidence in which nothing is answered yet, and how many items are cut.
    pub fn blanks(&self) -> impl Iterator<Item = (Evidence, usize)> {
        let blank = |Asking { view, persona, rotation }| Reading {
            view,
            persona,
            rotation,
            answers: vec![Vec::new(); self.job.task.questions.len()],
        };
        self.prompts.iter().map(move |Bound { script, limits, .. }| {
            let readings = |item| script.askings(item).into_iter().map(blank).collect();
            (self.job.items.iter().map(readings).collect(), limits.iter().flatten().count())
        })
    }

    /// The window that starts at this place in the order, and the place where the next one starts.
    pub fn window(&self, mut start: usize, wanted: Wanted<'_>) -> Result<(Window, usize)> {
        let (mut window, mut step) = (Window::default(), 1);
        while start < self.order.len() && window.tokens < WINDOW {
            let (items, before) =
                (&self.order[start..self.order.len().min(start + step)], window.tokens);
            let plans: Vec<_> =
                items.par_chunks(CHUNK).map(|items| self.plan(items, wanted)).collect();
            for plan in plans {
                for (mut asked, queries) in plan? {
                    asked.queries = window.queries.len()..window.queries.len() + queries.len();
                    window.tokens +=
                        queries.iter().map(|q| q.tokens.len() + QUERY_OVERHEAD).sum::<usize>();
                    // A probe reads a state for each question, and two for the text and its tail.
                    let states = if asked.text.is_empty() { 0 } else { asked.slots.len() + 2 };
                    window.tokens += states * STATE_OVERHEAD;
                    window.queries.extend(queries);
                    window.asked.push(asked);
                }
            }
            start += items.len();
            // As many items as make an eighth of a window, going by the last ones.
            step =
                (WINDOW / 8 * items.len() / (window.tokens - before).max(1)).clamp(1, 64 * CHUNK);
        }
        Ok((window, start))
    }

    fn plan(&self, items: &[usize], wanted: Wanted<'_>) -> Result<Vec<(Asked, Vec<Query>)>> {
        let (mut encoder, mut planned) = (self.tokenizer.encoder(), Vec::new());
        for &at in items {
            let item = &self.job.items[at];
            for (prompt, bound) in self.prompts.iter().enumerate() {
                let limit = bound.limits.get(at).copied().flatten();
                let wanted = |question| self.job.asks(question) && wanted(prompt, at, question);
                let plans = self.ask(bound, item, limit, &wanted, &mut encoder)?;
                check_length(item, longest(&plans), self.format, limit)?;
                let blanks = match bound.script.prompt.probed {
                    true => self.ask(bound, item, Some(0), &wanted, &mut encoder)?,
                    false => Vec::new(),
                };
                for (reading, (asking, plan)) in plans.into_iter().enumerate() {
                    let text = blanks.get(reading).and_then(|(_, blank)| text_span(&plan, blank));
                    let (Plan { queries, slots }, text) = (plan, text.unwrap_or_default());
                    let asked =
                        Asked { prompt, item: at, reading, asking, slots, queries: 0..0, text };
                    planned.push((asked, queries));
                }
            }
        }
        Ok(planned)
    }

    /// Every way in which one prompt asks about one item.
    fn ask(
        &self,
        bound: &Bound<'_>,
        item: &Item,
        limit: Option<usize>,
        wanted: &dyn Fn(usize) -> bool,
        encoder: &mut Encoder<'_>,
    ) -> Result<Vec<(Asking, Plan)>> {
        let Bound { script, frame, thoughts, .. } = bound;
        let (settings, diffusion) = (&script.prompt.settings, self.format.diffusion);
        let plan = |(asking, wording)| {
            let plan =
                Plan::new(&wording, frame, thoughts, settings, diffusion, encoder, self.job.seed);
            Ok((asking, plan.with_context(|| format!("cannot ask about item {}", item.id))?))
        };
        bound.word(item, limit, wanted)?.into_iter().map(plan).collect()
    }

    /// The most characters of each text with which all of the item's prompts fit, unless they fit
    /// whole. One limit serves every question and view, so that all answers are about one text.
    fn limit(&self, bound: &Bound<'_>, item: &Item) -> Result<Option<usize>> {
        let encoder = &mut self.tokenizer.encoder();
        let context = self.format.context.saturating_sub(bound.think());
        let mut fits = |limit| {
            self.ask(bound, item, limit, &|_| true, encoder).map(|plans| longest(&plans) <= context)
        };
        if fits(None)? {
            return Ok(None);
        }
        // The step doubles while the limit fits, and then halves, as in a binary search.
        let (mut limit, mut step) = (1, context.next_power_of_two());
        while fits(Some(limit + step))? {
            (limit, step) = (limit + step, 2 * step);
        }
        while step > 1 {
            step /= 2;
            limit += step * usize::from(fits(Some(limit + step))?);
        }
        Ok(Some(limit))
    }
}

impl Bound<'_> {
    fn think(&self) -> usize {
        self.script.prompt.settings.think
    }

    /// The words of every way in which it asks about one item.
    fn word(
        &self,
        item: &Item,
        limit: Option<usize>,
        wanted: &dyn Fn(usize) -> bool,
    ) -> Result<Vec<(Asking, Wording)>> {
        let (shared, limit) = (self.examples.shared(item), limit.unwrap_or(usize::MAX));
        let word = |asking: Asking| {
            let own = asking.persona.and_then(|seat| self.examples.own(item, seat));
            Ok((asking, self.script.word(item, asking, own.unwrap_or(&shared), limit, wanted)?))
        };
        self.script.askings(item).into_iter().map(word).collect()
    }
}

fn check_length(item: &Item, tokens: usize, format: &Format, limit: Option<usize>) -> Result<()> {
    ensure!(
        tokens <= format.context,
        "the prompt for item {} has {tokens} tokens, but the model reads at most {}; shorten the prompt{}",
        item.id,
        format.context,
        if limit.is_some() { "" } else { ", or cut the text with --set truncate=true" }
    );
    Ok(())
}

/// The tokens of the first question's prompt that a `blank` one, whose texts are empty, lacks. If
/// there are none, its last token stands for them.
fn text_span(plan: &Plan, blank: &Plan) -> Option<Range<usize>> {
    let [own, blank] = [plan, blank].map(|Plan { queries, slots }| {
        slots.first().map(|slot| &queries[slot.query].tokens[..slot.position])
    });
    let (own, blank) = (own?, blank?);
    let start = shared_prefix(own, blank).min(own.len() - 1);
    let ends = own[start + 1..].iter().rev().zip(blank[start..].iter().rev());
    Some(start..own.len() - ends.take_while(|(a, b)| a == b).count())
}

fn longest(plans: &[(Asking, Plan)]) -> usize {
    let queries = plans.iter().flat_map(|(_, plan)| &plan.queries);
    queries.map(|query| query.tokens.len()).max().unwrap_or(0)
}
