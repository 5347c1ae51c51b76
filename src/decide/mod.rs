//! From evidence to predictions: fusion, calibration and the hierarchy. Pure and cheap.

mod base_rates;
mod contrast;
mod coordinate;
mod ensemble;
mod fitted;
mod fusion;
mod held_out;
mod hierarchy;
mod regression;
mod rule;
mod shaping;
mod tuning;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use base_rates::MIN_ITEMS;
pub use ensemble::{Opinion, Stack, mean};
pub use fitted::Labelled;
pub use fusion::{Beliefs, Fusion, fuse, fuse_all};
pub use held_out::{MIN_HELD_OUT, calibrate, fit_thresholds};
pub use hierarchy::condition;
pub use regression::dot;
pub use rule::Rule;
pub(crate) use rule::best;
pub use shaping::Shaping;

use crate::task::{Labelling, Question, Task, Verdict};

/// The group of items without a language, and the rules for languages that have none of their own.
const ANY_LANGUAGE: &str = "all";

/// What decoding knows about an item, beside its evidence.
#[derive(Clone, Copy, Debug)]
pub struct Member<'a> {
    /// Its language.
    pub lang: Option<&'a str>,
    /// Whether it comes from a whole split of the corpus, which the base rates describe.
    pub in_corpus: bool,
}

impl Member<'_> {
    /// The group that it is calibrated with.
    pub fn group(&self) -> &str {
        self.lang.unwrap_or(ANY_LANGUAGE)
    }
}

/// Where a decoding's rules come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    /// There are none: probabilities are the system's own.
    #[default]
    Raw,
    /// The task's base rates. They apply only to items of a whole split of its corpus.
    BaseRates,
    /// Training items that the system had not learnt from. They set only thresholds.
    HeldOut,
    /// Another run's labels.
    Fitted,
    /// The run's own labels, a fold at a time. Each fold had other rules, so none are kept.
    CrossFitted,
    /// The same, with soft outputs shaped for ICM-Soft.
    CrossFittedIcmSoft,
    /// An ensemble's members, each of which kept its own thresholds.
    Members,
}

/// All that turns evidence into predictions.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Decoding {
    /// How views are combined.
    pub fusion: Fusion,
    /// The prompt's `contrast`, which applies together with the rules.
    #[serde(default)]
    pub contrast: f64,
    /// Where the rules come from.
    pub method: Method,
    /// By language, a rule per question.
    pub rules: BTreeMap<String, Vec<Rule>>,
    /// How soft outputs are sharpened and rounded, if they are.
    pub shaping: Option<Shaping>,
    /// The metric that the rules were fitted for, if the user chose one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metric: Option<String>,
}

impl Decoding {
    /// The system's own probabilities, to be combined as its prompt says.
    pub(crate) fn raw(fusion: Fusion, contrast: f64) -> Self {
        Self { fusion, contrast, ..Self::default() }
    }

    /// The same settings with another method, and no rules yet.
    pub(crate) fn by(&self, method: Method) -> Self {
        Self { method, ..Self::raw(self.fusion, self.contrast) }
    }

    /// With `calibrate`, matches the task's base rates in each language that has enough items of
    /// its corpus. It reads no label.
    pub(crate) fn label_free(
        &self,
        task: &Task,
        members: &[Member<'_>],
        beliefs: &[Beliefs],
        calibrate: bool,
    ) -> Self {
        let (new, items) = (self.by(Method::BaseRates), members.iter().zip(beliefs));
        let items = items.filter(|(member, _)| calibrate && member.in_corpus);
        let items =
            items.map(|(member, own)| (member.group(), new.contrasted(task, member.lang, own)));
        let rules = base_rates::fit(task, &items.collect::<Vec<_>>());
        if rules.is_empty() { self.by(Method::Raw) } else { Self { rules, ..new } }
    }

    /// A trained system's own probabilities, with the `preferences` that it fitted.
    pub(crate) fn held_out(preferences: &[Vec<f64>]) -> Self {
        let rule = |own: &Vec<f64>| Rule { preference: own.clone(), ..Rule::neutral(own.len()) };
        let rules = [(ANY_LANGUAGE.to_owned(), preferences.iter().map(rule).collect())].into();
        Self { method: Method::HeldOut, rules, ..Self::default() }
    }

    /// The rules for an item, or `None` if it stays raw.
    pub(crate) fn rules_for(&self, member: &Member<'_>) -> Option<&[Rule]> {
        let rules = self.rules.get(member.group());
        match self.method {
            Method::BaseRates => rules.filter(|_| member.in_corpus),
            _ => rules.or(self.rules.get(ANY_LANGUAGE)),
        }
        .map(Vec::as_slice)
    }

    /// Soft and hard predictions for every item.
    pub(crate) fn apply(
        &self,
        task: &Task,
        members: &[Member<'_>],
        beliefs: &[Beliefs],
    ) -> Labelling {
        let items = members.iter().zip(beliefs);
        by_subtask(task, items.map(|(member, beliefs)| self.predict(task, member, beliefs)))
    }

    /// One item's verdict in each subtask.
    pub(crate) fn predict(
        &self,
        task: &Task,
        member: &Member<'_>,
        beliefs: &Beliefs,
    ) -> Vec<Verdict> {
        let (rules, shaping) = (self.rules_for(member), self.shaping.as_ref());
        let contrasted = rules.map(|_| self.contrasted(task, member.lang, beliefs));
        hierarchy::predict(
            task,
            member.lang,
            contrasted.as_deref().unwrap_or(beliefs),
            rules,
            shaping,
        )
    }

    /// Whether its rules have the shape of the task's questions.
    pub(crate) fn fits(&self, task: &Task) -> bool {
        let fits = |(rule, question): (&Rule, &Question)| {
            [rule.bias.len(), rule.preference.len()] == [question.options(); 2]
        };
        self.shaping.as_ref().is_none_or(|shaping| shaping.subtasks.len() == task.subtasks.len())
            && self.rules.values().all(|rules| {
                rules.len() == task.questions.len() && rules.iter().zip(&task.questions).all(fits)
            })
    }

    /// What tables call it.
    pub fn name(&self) -> &'static str {
        match self.method {
            Method::Raw => "raw",
            Method::BaseRates => "base rates",
            Method::HeldOut => "held-out thresholds",
            Method::Fitted if self.shaping.is_some() => "fitted for ICM-Soft",
            Method::Fitted => "fitted",
            Method::CrossFitted => "cross-fitted",
            Method::CrossFittedIcmSoft => "cross-fitted for ICM-Soft",
            Method::Members => "its members'",
        }
    }
}

/// Turns each item's verdicts into each subtask's.
pub fn by_subtask(task: &Task, items: impl Iterator<Item = Vec<Verdict>>) -> Labelling {
    let mut labelling = vec![Vec::new(); task.subtasks.len()];
    for verdicts in items {
        labelling.iter_mut().zip(verdicts).for_each(|(subtask, verdict)| subtask.push(verdict));
    }
    labelling
}
