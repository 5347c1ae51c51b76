//! Translates each item into the other language with a local model.

mod check;
mod entities;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use minijinja::context;

pub use check::Problem;

use crate::data::{Item, Job, language_name};
use crate::engine::{Cache, Cached, Continuation, Identity, Spent};
use crate::model::Llm;
use crate::progress::Progress;
use crate::prompt::{Prompt, Tokenizer};
use entities::Framed;

/// A translation, or why there is none.
pub type Outcome = Result<String, Problem>;

pub struct Translations {
    /// By item.
    pub outcomes: Vec<Outcome>,
    /// What this call computed.
    pub spent: Spent,
    /// A hash of the weights, the tokenizer and both templates.
    pub source: String,
}

impl Translations {
    /// The items, with the outcomes given in turn to those that had no translation.
    pub fn attach(&self, items: &[Item]) -> Vec<Item> {
        let mut items = items.to_vec();
        let lacking = items.iter_mut().filter(|item| item.translation.is_none());
        for (item, outcome) in lacking.zip(&self.outcomes) {
            item.translation = outcome.clone().ok();
        }
        items
    }

    /// How many were made, and how many failed in each way.
    pub fn summary(&self) -> String {
        let mut problems: BTreeMap<Problem, usize> = BTreeMap::new();
        for problem in self.outcomes.iter().filter_map(|outcome| outcome.as_ref().err()) {
            *problems.entry(*problem).or_default() += 1;
        }
        let failed: usize = problems.values().sum();
        let all = self.outcomes.len();
        let made = format!("Translated {} of {all} items.", all - failed);
        if failed == 0 {
            return made;
        }
        let count = |(problem, count): (Problem, usize)| format!("{count} {}", problem.name());
        let counts: Vec<String> = problems.into_iter().map(count).collect();
        format!("{made} The others keep their original alone: {}.", counts.join(", "))
    }
}

/// Whether a run of the prompt makes the job's missing translations. If the user `named` a
/// translator, it does for any prompt that asks about them.
pub fn is_wanted(job: &Job<'_>, prompt: &Prompt, named: bool) -> bool {
    match named {
        true => prompt.settings.uses_translations(),
        false => !job.has_translations && prompt.settings.needs_translations(),
    }
}

/// Has the `translator`, or else the run's `own` model, translate the items that lack a translation.
/// The translator's weights are freed before the model's own are loaded.
pub fn lacking(
    items: &[Item],
    own: &mut Llm,
    mut translator: Option<Llm>,
    cache: &Cache,
    progress: &dyn Progress,
) -> Result<Translations> {
    let lacking: Vec<&Item> = items.iter().filter(|item| item.translation.is_none()).collect();
    let advice = "a model with an adapter may not translate well; name one without in --translate-with, or pass --translations";
    ensure!(translator.is_some() || !own.adapted, crate::Usage(advice.to_owned()));
    if translator.is_none() && own.format.diffusion.is_none() {
        progress.note(&format!(
            "{} items have no translations, so the model makes them. --translate-with picks another.",
            lacking.len()
        ));
    }
    let (llm, prompt) = (translator.as_mut().unwrap_or(own), Prompt::load("translate", &[])?);
    let made = translate(llm, &prompt, &lacking, cache, progress)?;
    progress.note(&made.summary());
    Ok(made)
}

/// Translates greedily, in batches. Each finished text is cached, so a stopped job resumes.
pub fn translate(
    llm: &mut Llm,
    prompt: &Prompt,
    items: &[&Item],
    cache: &Cache,
    progress: &dyn Progress,
) -> Result<Translations> {
    ensure!(
        llm.format.diffusion.is_none(),
        "a diffusion model cannot translate; name an auto-regressive one in --translate-with, or pass --translations"
    );
    ensure!(prompt.defines("context"), "{} needs a macro `context()`", prompt.path());
    let vocabulary = &llm.format.vocabulary;
    let (frame, tokenizer) = (prompt.frame(vocabulary)?, Tokenizer::new(vocabulary)?);
    let mut outcomes: Vec<Outcome> = vec![Err(Problem::Language); items.len()];

    // A direction's prompts share their instructions.
    let mut directions: BTreeMap<&str, (Vec<_>, Vec<_>)> = BTreeMap::new();
    for (at, item) in items.iter().enumerate() {
        let (Some(from), Some(into)) = (item.lang.as_deref(), item.translation_lang()) else {
            continue;
        };
        let framed = Framed::new(&item.text);
        if !framed.core.contains(char::is_alphabetic) {
            outcomes[at] = Err(Problem::Wordless);
            continue;
        }
        let values = context! { text => framed.core, lang => from, source => language_name(from), target => language_name(into) };
        let input = prompt.with(values, |macros| {
            let [system, user, reply] = ["system", "context", "reply"]
                .map(|name| macros.call(name, &[]).map(Option::unwrap_or_default));
            let mut input = frame.wrap(&system?, &user?);
            input.push(&reply?);
            Ok(input)
        })?;
        let tokens = tokenizer.encoder().encode(&input)?;
        // Spanish takes up to twice the tokens of English in a small model's vocabulary.
        let limit = 16 + vocabulary.encode(framed.core, false)?.len() * 5 / 2;
        if tokens.len() + limit > llm.format.context {
            outcomes[at] = Err(Problem::Long);
            continue;
        }
        let direction = directions.entry(into).or_default();
        direction.extend([((at, framed), Continuation { tokens, limit })]);
    }

    let stops = vocabulary.stops();
    let mut engine = Cached::new(llm.engine.as_mut(), cache, progress)?;
    for (into, (places, prompts)) in directions {
        let stage = format!("Translating into {}", language_name(into));
        let written = engine.generate(&prompts, &stops, &stage)?;
        for ((at, framed), mut tokens) in places.into_iter().zip(written) {
            let ended = tokens.pop_if(|last| stops.contains(last)).is_some();
            let place = || format!("in the translation of item {}", items[at].id);
            let text = vocabulary.decode(&tokens).with_context(place)?;
            outcomes[at] =
                check::accept(framed.core, &text, ended).map(|text| framed.restore(text));
        }
    }
    let Identity { weights, precision, .. } = &engine.identity;
    let (tokenizer, chat) = (llm.format.tokenizer_hash()?, llm.format.chat_template_hash());
    let source = crate::hash::short(&(weights, precision, tokenizer, chat, &prompt.source));
    Ok(Translations { outcomes, spent: engine.spent, source })
}
