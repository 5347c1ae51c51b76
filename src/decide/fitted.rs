//! Fits a decoding to labelled items: scale and bias by cross-entropy, thresholds by ICM.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::coordinate::{NO_RIVAL, Rival, shifts, strongest};
use super::hierarchy::{condition, predict};
use super::regression::{Example, Pool};
use super::tuning::tune;
use super::{ANY_LANGUAGE, Beliefs, Decoding, Member, Method, Rule, Shaping};
use crate::metrics::Scorer;
use crate::task::{Kind, Labels, Metric, Question, Subtask, Task, Verdict};

/// A language gets rules of its own from this many labelled items.
const OWN_RULES: usize = 150;

/// A threshold is chosen as if each item's log-odds were uncertain by this much, so that it does
/// not settle in a lucky gap between two items.
const BLUR: f64 = 0.25;

/// An item to fit to.
#[derive(Clone, Copy)]
pub struct Labelled<'a> {
    /// Its language.
    pub member: Member<'a>,
    /// What the system made of it.
    pub beliefs: &'a Beliefs,
    /// By subtask.
    pub gold: &'a [Verdict],
}

impl Decoding {
    /// Fits to `items`. The rules are then tuned for any `metric`. With `for_icm_soft`, soft outputs
    /// are sharpened and rounded.
    pub(crate) fn fitted(
        &self,
        task: &Task,
        items: &[Labelled<'_>],
        metric: Option<&Metric>,
        for_icm_soft: bool,
    ) -> Self {
        let new = self.by(Method::Fitted);
        let beliefs = items.iter().map(|item| new.contrasted(task, item.member.lang, item.beliefs));
        let beliefs: Vec<_> = beliefs.collect();
        let items = items.iter().zip(&beliefs).map(|(item, beliefs)| Labelled { beliefs, ..*item });
        let items = &items.collect::<Vec<_>>();
        let mut groups: BTreeMap<&str, Vec<Labelled<'_>>> = BTreeMap::new();
        items.iter().for_each(|item| groups.entry(item.member.group()).or_default().push(*item));
        groups.retain(|_, group| (OWN_RULES..items.len()).contains(&group.len()));
        groups.insert(ANY_LANGUAGE, items.to_vec());
        let rules = groups.par_iter().map(|(lang, items)| {
            let mut rules = with_thresholds(task, items, calibration(task, items));
            metric.inspect(|metric| tune(task, items, metric, &mut rules));
            ((*lang).to_owned(), rules)
        });
        let (rules, metric) = (rules.collect(), metric.map(Metric::to_string));
        let mut decoding = Self { rules, metric, ..new };
        if for_icm_soft {
            decoding.shaping = Some(Shaping::fit(task, items, &decoding));
        }
        decoding
    }
}

/// By question, the scale and biases that minimise the cross-entropy.
pub(super) fn calibration(task: &Task, items: &[Labelled<'_>]) -> Vec<Rule> {
    let rule = |(at, question): (usize, &Question)| {
        let asked = items.iter().filter(|item| !item.beliefs[at].is_empty());
        let examples = asked.filter_map(|item| {
            let target = task.target(question, item.gold, Labels::Shares)?;
            Some(Example { opinions: vec![&item.beliefs[at]], target })
        });
        let Pool { weights, bias } =
            Pool::fit(&examples.collect::<Vec<_>>(), 1, question.options());
        Rule { scale: weights[0], bias, ..Rule::neutral(question.options()) }
    };
    task.questions.iter().enumerate().map(rule).collect()
}

/// By question, the preferences that gain most ICM on a system's own probabilities.
pub(super) fn preferences(task: &Task, items: &[Labelled<'_>]) -> Vec<Vec<f64>> {
    let neutral = task.questions.iter().map(|question| Rule::neutral(question.options()));
    with_thresholds(task, items, neutral.collect())
        .into_iter()
        .map(|rule| rule.preference)
        .collect()
}

fn with_thresholds(task: &Task, items: &[Labelled<'_>], mut rules: Vec<Rule>) -> Vec<Rule> {
    // Parents go first, since a threshold matters only for the items that get its parent label.
    // A scale has none: its label is the median.
    for (index, subtask) in task.subtasks.iter().enumerate().filter(|(_, own)| !own.ordered) {
        let decided =
            |item: &Labelled<'_>| predict(task, item.member.lang, item.beliefs, Some(&rules), None);
        let verdicts: Vec<Vec<Verdict>> = items.iter().map(decided).collect();
        let gold: Vec<&Verdict> = items.iter().map(|item| &item.gold[index]).collect();
        let scorer = Scorer::new(subtask, gold.clone());
        let mut families: BTreeMap<Option<usize>, Vec<usize>> = BTreeMap::new();
        for (at, question) in task.questions.iter().enumerate().filter(|(_, q)| q.subtask == index)
        {
            families.entry(question.given).or_default().push(at);
        }
        for questions in families.into_values() {
            let reached = (0..items.len()).filter(|&item| {
                gold[item].hard.is_some()
                    && condition(task, &task.questions[questions[0]], &verdicts[item]).1
                    && questions.iter().all(|&at| !items[item].beliefs[at].is_empty())
            });
            let reached: Vec<usize> = reached.collect();
            let logits = |&item: &usize| -> Vec<f64> {
                let each = questions.iter().map(|&at| rules[at].adjust(&items[item].beliefs[at]));
                match subtask.kind {
                    Kind::One => each.flatten().collect(),
                    Kind::Any => each.map(|logs| logs[0] - logs[1]).collect(),
                }
            };
            let rows: Vec<Vec<f64>> = reached.iter().map(logits).collect();
            let labels = questions.iter().flat_map(|&at| task.questions[at].labels.clone());
            let worth = worth(&scorer, &gold, &reached, &labels.collect::<Vec<_>>());
            for (at, shift) in thresholds(subtask, &rows, &worth).into_iter().enumerate() {
                match subtask.kind {
                    Kind::One => rules[questions[0]].preference[at] = shift,
                    Kind::Any => rules[questions[at]].preference[0] = shift,
                }
            }
        }
    }
    rules
}

/// By sibling label and reached item, what predicting the label adds to the item's ICM. Among
/// siblings ICM is a sum over the labels, so that depends only on whether the gold has the label.
fn worth(
    scorer: &Scorer<'_>,
    gold: &[&Verdict],
    reached: &[usize],
    labels: &[usize],
) -> Vec<Vec<f64>> {
    let icm = |item: usize, labels: Vec<usize>| {
        scorer.term(&Metric::Icm, item, &Verdict::new(Some(labels), None)).unwrap_or(0.0)
    };
    let of_label = |&label: &usize| {
        let sibling = labels.iter().copied().find(|&other| other != label);
        let mut known = [None; 2];
        let of_item = |&item: &usize| {
            let right = gold[item].hard.iter().flatten().any(|&own| own == label);
            *known[usize::from(right)].get_or_insert_with(|| {
                icm(item, sibling.into_iter().chain([label]).collect())
                    - icm(item, Vec::from_iter(sibling))
            })
        };
        reached.iter().map(of_item).collect()
    };
    labels.iter().map(of_label).collect()
}

/// The shift of each sibling label's logit that gains most ICM. `rows` has each item's logits.
fn thresholds(subtask: &Subtask, rows: &[Vec<f64>], worth: &[Vec<f64>]) -> Vec<f64> {
    // Where one label is chosen, only the differences between shifts matter.
    let count = worth.len() - usize::from(subtask.kind == Kind::One);
    shifts(rows, count, strongest, |label, standings| {
        // An item's lead over the threshold, and what it gains by getting the label.
        let stake = |(item, &(own, rival)): (usize, &(f64, Rival))| {
            let instead = || worth[label][item] - worth[rival.1][item];
            match subtask.kind {
                Kind::One => (own - rival.0, instead()),
                Kind::Any if subtask.parent.is_none() || rival.0 > 0.0 => (own, worth[label][item]),
                // Under a parent, the closest label stands in when none passes.
                Kind::Any => (own, if rival == NO_RIVAL { 0.0 } else { instead() }),
            }
        };
        let stakes: Vec<(f64, f64)> = standings.iter().enumerate().map(stake).collect();
        let gain = |shift: f64| {
            let each = |(lead, gain): &(f64, f64)| gain / (1.0 + (-(lead + shift) / BLUR).exp());
            (stakes.iter().map(each).sum::<f64>() - shift * shift, shift)
        };
        let tried = (-30..=30).map(|step| gain(f64::from(step) / 10.0));
        tried.max_by(|a, b| a.0.total_cmp(&b.0)).map_or(0.0, |best| best.1)
    })
}
