//! Learners made of other learners.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use candle_core::Device;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Spec;
use super::vector::softmax;
use crate::data::{Item, Job};
use crate::decide::best;
use crate::evidence::{Assessment, ItemEvidence, Reading};

/// Algorithm 4 of the SMS paper: an option's probability is the share of members that chose it.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Vote {
    pub(super) members: Vec<Spec>,
}

impl Vote {
    pub(super) fn assess(&self, job: &Job<'_>, device: &Device) -> Result<Assessment> {
        ensure!(!self.members.is_empty(), "`members` is empty");
        let mut whole = Assessment::default();
        let (mut ballots, mut settings) = (Vec::new(), Vec::new());
        for member in &self.members {
            let part = member.assess(job, device)?;
            settings.push(absorb(&mut whole, &part));
            ballots.push(part.evidence);
        }
        let reading = |item: usize| {
            let shares = |question| tally(ballots.iter().map(|member| &member[item]), question);
            vec![Reading::from_probabilities((0..job.task.questions.len()).map(shares))]
        };
        whole.evidence = (0..job.items.len()).map(reading).collect();
        whole.provenance.settings.insert("members".to_owned(), settings.into());
        Ok(whole)
    }
}

/// Each option's share of the members that answered `question`.
fn tally<'a>(members: impl Iterator<Item = &'a ItemEvidence>, question: usize) -> Vec<f64> {
    let mut votes: Vec<f64> = Vec::new();
    for readings in members {
        // A member that read the item in several ways still has one vote.
        let mut belief: Vec<f64> = Vec::new();
        for reading in readings {
            let mut answer = reading.answers[question].clone();
            softmax(&mut answer);
            belief.resize(answer.len(), 0.0);
            belief.iter_mut().zip(answer).for_each(|(sum, probability)| *sum += probability);
        }
        if !belief.is_empty() {
            votes.resize(belief.len(), 0.0);
            votes[best(&belief)] += 1.0;
        }
    }
    let total: f64 = votes.iter().sum();
    votes.iter().map(|count| count / total).collect()
}

/// One learner trained several times, each from its own seed and so with its own held-out items.
/// Each gives a reading, and their log-odds are averaged.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Repeated {
    times: u8,
    pub(super) each: Box<Spec>,
}

impl Repeated {
    pub(super) fn assess(&self, job: &Job<'_>, device: &Device) -> Result<Assessment> {
        ensure!(self.times > 0, "`times` must be at least 1");
        let mut whole = Assessment::default();
        whole.evidence.resize(job.items.len(), Vec::new());
        let (times, mut settings) = (u64::from(self.times), Vec::new());
        for turn in 0..times {
            let seed = job.seed.wrapping_mul(times).wrapping_add(turn);
            let part = self.each.assess(&Job { seed, ..*job }, device)?;
            settings.push(absorb(&mut whole, &part));
            whole.evidence.iter_mut().zip(part.evidence).for_each(|(all, own)| all.extend(own));
        }
        whole.provenance.settings.insert("repeats".to_owned(), settings.into());
        Ok(whole)
    }
}

/// A model for each language, which sees only the items in that language.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct ByLanguage {
    /// The learner for every language that `languages` does not list, and for items without one.
    pub(super) each: Option<Box<Spec>>,
    #[serde(default)]
    pub(super) languages: BTreeMap<String, Spec>,
}

impl ByLanguage {
    pub(super) fn assess(&self, job: &Job<'_>, device: &Device) -> Result<Assessment> {
        let mut learners = BTreeMap::new();
        for item in job.items {
            let listed = item.lang.as_ref().and_then(|code| self.languages.get(code));
            let Some(learner) = listed.or(self.each.as_deref()) else {
                let (id, name) = (&item.id, name(&item.lang));
                bail!("the language of item {id} is `{name}`, for which this model has no learner");
            };
            learners.insert(&item.lang, learner);
        }
        let mut whole = Assessment::default();
        whole.evidence.resize(job.items.len(), Vec::new());
        let mut settings = Map::new();
        for (lang, learner) in learners {
            let (fits, name) = (|item: &Item| item.lang == *lang, name(lang));
            let select = |all: &[Item]| all.iter().filter(|i| fits(i)).cloned().collect::<Vec<_>>();
            let (items, own) = (select(job.items), select(job.train));
            if own.is_empty() {
                job.progress.note(&format!(
                    "No training item has the language `{name}`, so its model learns from them all."
                ));
            }
            let train = if own.is_empty() { job.train } else { &own };
            let part = learner.assess(&Job { items: &items, train, ..*job }, device);
            let part = part.with_context(|| format!("for the language `{name}`"))?;
            settings.insert(name.to_owned(), absorb(&mut whole, &part));
            let places = whole.evidence.iter_mut().zip(job.items).filter(|(_, item)| fits(item));
            places.zip(part.evidence).for_each(|((place, _), readings)| *place = readings);
        }
        whole.provenance.settings.insert("languages".to_owned(), settings.into());
        Ok(whole)
    }
}

fn name(lang: &Option<String>) -> &str {
    lang.as_deref().unwrap_or("unknown")
}

/// Adds the cost of `part` to `whole`, and returns the part's settings.
fn absorb(whole: &mut Assessment, part: &Assessment) -> Value {
    whole.stats += part.stats.clone();
    part.provenance.settings.clone().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(members: &[f64]) -> Vec<f64> {
        let member = |&yes: &f64| vec![Reading::from_probabilities([vec![yes, 1.0 - yes]])];
        tally(members.iter().map(member).collect::<Vec<_>>().iter(), 0)
    }

    #[test]
    fn members_have_one_vote_however_sure_they_are() {
        assert_eq!(shares(&[0.51, 0.6, 0.7, 0.55, 0.0, 0.01]), [4.0 / 6.0, 2.0 / 6.0]);
        assert_eq!(shares(&[1.0, 1.0, 1.0, 0.49, 0.49, 0.49]), [0.5, 0.5]);
    }
}
