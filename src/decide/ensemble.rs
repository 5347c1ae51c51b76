//! Combines several systems' predictions for the same items. A system counts in a question only
//! where it answered it.

use rayon::prelude::*;

use super::fusion::fuse_voices;
use super::hierarchy::{condition, predict};
use super::regression::{Example, Pool};
use super::rule::{best, log_softmax};
use super::{Beliefs, Rule};
use crate::evidence::IMPOSSIBLE;
use crate::task::{Kind, Labels, Task, Verdict};

/// What one member made of one item.
pub struct Opinion {
    /// Its predictions as conditional answers again, with the base rates where it was not asked.
    stated: Beliefs,
    /// The same, tilted by its thresholds so that the likeliest options are the ones that it chose.
    tilted: Beliefs,
    /// By question, whether it was asked.
    answered: Vec<bool>,
}

impl Opinion {
    /// Takes a member's verdict in each subtask, the `beliefs` behind them and its `rules`, if it
    /// kept any. A verdict without weights counts as one annotator's vote.
    pub fn new(
        task: &Task,
        verdicts: &[Verdict],
        beliefs: &Beliefs,
        rules: Option<&[Rule]>,
    ) -> Self {
        let weights = verdicts.iter().zip(&task.subtasks).map(|(verdict, subtask)| {
            verdict.soft.clone().or_else(|| Some(subtask.weights(verdict.hard.as_ref()?)))
        });
        let weights: Vec<Option<Vec<f64>>> = weights.collect();
        let conditional = task.questions.iter().map(|question| {
            let own = weights[question.subtask].as_ref()?;
            let parent = match task.subtasks[question.subtask].parent.zip(question.given) {
                Some((subtask, label)) => weights[subtask].as_ref()?[label],
                None => 1.0,
            };
            let mut shares: Vec<f64> = question.labels.iter().map(|&label| own[label]).collect();
            shares.resize(question.options(), (parent - shares[0]).max(0.0));
            let logs = shares.into_iter().map(|share| share.ln().max(IMPOSSIBLE));
            Some(log_softmax(&logs.collect::<Vec<_>>()))
        });
        let stated: Beliefs = conditional.map(Option::unwrap_or_default).collect();
        let answered: Vec<bool> = beliefs.iter().map(|belief| !belief.is_empty()).collect();
        let tilt = |(at, logs): (usize, &Vec<f64>)| match rules.filter(|_| answered[at]) {
            Some(rules) => log_softmax(&rules[at].merits(logs)),
            None => logs.clone(),
        };
        let mut tilted: Beliefs = stated.iter().enumerate().map(tilt).collect();
        // Cross-fitting and rounding leave choices that no kept rule explains. Those get the least
        // tilt that makes them.
        let explained = predict(task, None, &tilted, None, None);
        let explained = |at: usize| explained[at].hard == verdicts[at].hard;
        let all = (0..verdicts.len()).all(|at| explained(at) || verdicts[at].hard.is_none());
        for (question, logs) in task.questions.iter().zip(&mut tilted).filter(|_| !all) {
            let is_median = task.subtasks[question.subtask].ordered;
            let (Some(hard), false) = (&verdicts[question.subtask].hard, is_median) else {
                continue;
            };
            let chosen = question.labels.iter().position(|label| hard.contains(label));
            let chosen = chosen.or((question.kind == Kind::Any).then_some(1));
            if let Some(chosen) = chosen.filter(|_| condition(task, question, verdicts).1) {
                let top = best(logs);
                logs[chosen] = logs[top] + if top == chosen { 0.0 } else { 1e-9 };
                *logs = log_softmax(logs);
            }
        }
        Self { stated, tilted, answered }
    }

    /// `beliefs`, without the questions that the member was not asked and `others` were.
    fn own(&self, beliefs: &Beliefs, others: impl Fn(usize) -> bool) -> Beliefs {
        let kept = |(at, logs): (usize, &Vec<f64>)| {
            if self.answered[at] || !others(at) { logs.clone() } else { Vec::new() }
        };
        beliefs.iter().enumerate().map(kept).collect()
    }
}

/// The members' mean beliefs about one item, and its verdicts. Soft labels are the mean of theirs,
/// and hard ones heed their thresholds, so a label on which all agree stands.
pub fn mean(task: &Task, members: &[Opinion]) -> (Beliefs, Vec<Verdict>) {
    let answered = |at: usize| members.iter().any(|member| member.answered[at]);
    let pooled = |part: fn(&Opinion) -> &Beliefs| {
        let voices = members.iter().map(|member| member.own(part(member), answered));
        fuse_voices(task, voices.collect())
    };
    let (mut beliefs, tilted) = (pooled(|member| &member.stated), pooled(|member| &member.tilted));
    let [soft, hard] = [&beliefs, &tilted].map(|pooled| predict(task, None, pooled, None, None));
    let verdicts =
        soft.into_iter().zip(hard).map(|(soft, hard)| Verdict { hard: hard.hard, ..soft });
    (0..beliefs.len()).filter(|&at| !answered(at)).for_each(|at| beliefs[at].clear());
    (beliefs, verdicts.collect())
}

/// By question, how much to trust each member.
pub struct Stack(Vec<Pool>);

impl Stack {
    /// Fits it to items, each with its members' opinions and its gold by subtask.
    pub fn fit(task: &Task, members: usize, items: &[(&[Opinion], &[Verdict])]) -> Self {
        let stated: Vec<_> = items.par_iter().map(|(own, _)| stated(task, own)).collect();
        let pools = task.questions.par_iter().enumerate().map(|(at, question)| {
            let examples = items.iter().zip(&stated).filter_map(|((_, gold), stated)| {
                let target = task.target(question, gold, Labels::Shares)?;
                Some(Example { opinions: answers(stated, at)?, target })
            });
            Pool::fit(&examples.collect::<Vec<_>>(), members, question.options())
        });
        Self(pools.collect())
    }

    /// The members' pooled beliefs about one item.
    pub fn apply(&self, task: &Task, members: &[Opinion]) -> Beliefs {
        let (stated, pools) = (stated(task, members), self.0.iter().enumerate());
        pools
            .map(|(at, pool)| answers(&stated, at).map_or(Vec::new(), |all| pool.apply(&all)))
            .collect()
    }
}

/// Each member's beliefs. The mean of those who answered takes the place of one who did not.
fn stated(task: &Task, members: &[Opinion]) -> Vec<Beliefs> {
    let (mean, _) = mean(task, members);
    let own = |member: &Opinion| {
        let each = member.stated.iter().zip(&mean).zip(&member.answered);
        each.map(|((own, mean), &answered)| if answered { own } else { mean }.clone()).collect()
    };
    members.iter().map(own).collect()
}

/// The members' log-probabilities in a question, if any of them answered it.
fn answers(stated: &[Beliefs], question: usize) -> Option<Vec<&[f64]>> {
    stated.iter().map(|own| Some(&own[question][..]).filter(|logs| !logs.is_empty())).collect()
}
