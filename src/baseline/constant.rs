//! The baselines that give every item the same label.

use std::collections::HashMap;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::data::{Item, Job, System};
use crate::decide::best;
use crate::error::{Error, typed};
use crate::evidence::{Assessment, Evidence, Reading, Supervision};
use crate::hash;
use crate::task::{Kind, Label, Labels, Question, Target, Task};

/// Always the most or always the least common label, in the training items or else by the task's
/// base rates. The task file may name the minority's label instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Constant {
    Majority,
    Minority,
}

impl Constant {
    /// The label that it picks among `labels`, given their rates.
    fn pick(
        self,
        named: Option<usize>,
        labels: &[usize],
        rates: impl FnOnce() -> Option<Vec<f64>>,
    ) -> Option<usize> {
        if self == Self::Minority && named.is_some_and(|named| labels.contains(&named)) {
            return named;
        }
        let sign = if self == Self::Majority { 1.0 } else { -1.0 };
        let best = labels.iter().zip(rates()?).max_by(|a, b| (sign * a.1).total_cmp(&(sign * b.1)));
        best.map(|(&label, _)| label)
    }

    /// `rate` gives the share of the label at an index.
    fn answer(
        self,
        task: &Task,
        question: &Question,
        rate: impl Fn(usize) -> Option<f64>,
    ) -> Option<Vec<f64>> {
        let subtask = &task.subtasks[question.subtask];
        let is_sibling = |&at: &usize| subtask.labels[at].parent == question.given;
        let siblings: Vec<usize> = (0..subtask.own).filter(is_sibling).collect();
        let picked = self
            .pick(subtask.minority, &siblings, || siblings.iter().map(|&at| rate(at)).collect())?;
        let mut answer: Vec<_> =
            question.labels.iter().map(|&at| f64::from(at == picked)).collect();
        answer.extend((question.kind == Kind::Any).then(|| 1.0 - answer[0]));
        Some(answer)
    }

    fn by_base_rates(self, job: &Job<'_>) -> Result<Evidence> {
        let share = |label: &Label| label.hard_share.mean().or(label.vote_share.mean());
        let rates =
            job.task.questions.iter().map(|q| q.rates(&job.task.subtasks[q.subtask], share));
        let rates: Vec<Vec<f64>> = rates.map(Option::unwrap_or_default).collect();
        let answers =
            self.answers(job.task, &rates).zip(&job.task.questions).map(|(answer, question)| {
                let advice = "this baseline needs --train, or a `hard_share` for the labels of";
                answer.with_context(|| format!("{advice} `{}` in the task file", question.name))
            });
        let reading = Reading::from_probabilities(answers.collect::<Result<Vec<_>>>()?);
        if !job.items.iter().all(|item| item.whole_split) {
            job.progress.note(
                "This baseline goes by the task file's base rates, which need not be those of this data.",
            );
        }
        Ok(vec![vec![reading]; job.items.len()])
    }

    /// Its answer to each question, given the options' `rates` where they are known.
    fn answers(self, task: &Task, rates: &[Vec<f64>]) -> impl Iterator<Item = Option<Vec<f64>>> {
        let mut by_label = HashMap::new();
        for (question, rates) in task.questions.iter().zip(rates) {
            by_label.extend(
                question
                    .labels
                    .iter()
                    .zip(rates)
                    .map(|(&at, &rate)| ((question.subtask, at), rate)),
            );
        }
        let answer =
            move |q: &Question| self.answer(task, q, |at| by_label.get(&(q.subtask, at)).copied());
        task.questions.iter().map(answer)
    }

    /// The majority's soft label is the training items' mean one, and each annotator among them
    /// gets their own most frequent labels. That is LeWiDi's "most frequent" baseline.
    fn by_training(self, job: &Job<'_>) -> Evidence {
        let task = job.task;
        let prior: Vec<_> = task.questions.iter().map(|question| prior(job, question)).collect();
        if self == Self::Minority {
            let answers = self.answers(task, &prior).map(Option::unwrap_or_default);
            return vec![vec![Reading::from_probabilities(answers)]; job.items.len()];
        }
        let (overall, habits) = (Reading::from_probabilities(prior), habits(job));
        let readings = |item: &Item| {
            let personas = item.annotators.iter().enumerate().filter_map(|(seat, who)| {
                let mut answers = habits.get(who.id.as_deref()?)?.answers.clone();
                let unasked =
                    answers.iter_mut().zip(&overall.answers).filter(|(own, _)| own.is_empty());
                unasked.for_each(|(own, usual)| own.clone_from(usual));
                Some(Reading { persona: Some(seat), answers, ..Reading::default() })
            });
            std::iter::once(overall.clone()).chain(personas).collect()
        };
        job.items.iter().map(readings).collect()
    }
}

/// Each option's mean share in the training items, or nothing if none of them teaches the question.
fn prior(job: &Job<'_>, question: &Question) -> Vec<f64> {
    let targets =
        job.train.iter().filter_map(|item| job.task.target(question, &item.gold, Labels::Shares));
    let (mut sums, mut total) = (vec![0.0; question.options()], 0.0);
    for Target { weight, shares } in targets {
        sums.iter_mut().zip(shares).for_each(|(sum, share)| *sum += weight * share);
        total += weight;
    }
    sums.into_iter().filter(|_| total > 0.0).map(|sum| sum / total).collect()
}

/// By annotator's id, their most frequent answer to each question that they faced in training.
fn habits<'a>(job: &Job<'a>) -> HashMap<&'a str, Reading> {
    let questions = &job.task.questions;
    let mut counts: HashMap<&str, Vec<Vec<f64>>> = HashMap::new();
    for item in job.train {
        let named = item.annotators.iter().enumerate();
        for (seat, id) in named.filter_map(|(seat, who)| Some((seat, who.id.as_deref()?))) {
            let own = counts.entry(id).or_insert_with(|| vec![Vec::new(); questions.len()]);
            for (question, counts) in questions.iter().zip(own) {
                let vote = item.votes[question.subtask].get(seat).and_then(Option::as_ref);
                let subtask = &job.task.subtasks[question.subtask];
                if let Some(option) = vote.and_then(|vote| question.option_of(subtask, vote)) {
                    counts.resize(question.options(), 0.0);
                    counts[option] += 1.0;
                }
            }
        }
    }
    let habit = |counts: Vec<f64>| Target::certain(best(&counts), counts.len()).shares;
    let reading = |all: Vec<_>| Reading::from_probabilities(all.into_iter().map(habit));
    counts.into_iter().map(|(id, all)| (id, reading(all))).collect()
}

impl System for Constant {
    fn assess(&mut self, job: &Job<'_>) -> crate::Result<Assessment> {
        typed(Error::Input, || {
            let mut assessment = Assessment::default();
            assessment.provenance.makeup.learner = Some(hash::short(self));
            if job.train.is_empty() {
                assessment.evidence = self.by_base_rates(job)?;
                assessment.provenance.supervision = Supervision::BaseRates;
            } else {
                assessment.evidence = self.by_training(job);
                assessment.provenance.supervision = Supervision::Trained;
            }
            Ok(assessment)
        })
    }
}
