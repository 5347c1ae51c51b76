//! An ensemble whose members are weighed by a regression. No item is scored on a label that the
//! regression was fitted to.

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use super::ensemble::{Combination, opinions, record};
use super::redecide::Aim;
use super::{Recipe, Record, Run};
use crate::decide::{Beliefs, Decoding, Opinion, Stack};
use crate::progress::Progress;
use crate::task::Verdict;
use crate::{Usage, hash};

impl Run {
    /// Each fold is pooled by weights that were fitted to the labels of the others.
    pub(super) fn cross_fitted_stack(mut members: Vec<Self>) -> Result<Self> {
        ensure!(
            !members[0].record.metrics.is_empty(),
            "stacking needs labels, which {} lacks; pass --fit-on, or try --by mean",
            members[0].name
        );
        for member in members.iter_mut().filter(|member| member.record.uses_own_labels()) {
            member.check_stackable()?;
            member.decide();
        }
        let (first, opinions) = (&members[0], opinions(&members, Combination::Stack));
        let (folds, gold) = (first.folds(), first.gold_by_item());
        let count = folds.iter().max().map_or(0, |last| last + 1);
        let without = |fold| first.fit_stack(&opinions, &gold, |at| folds[at] != fold);
        let stacks: Vec<Stack> = (0..count).into_par_iter().map(without).collect();
        let pooled = opinions.par_iter().zip(&folds);
        let beliefs = pooled.map(|(own, &fold)| stacks[fold].apply(&first.task, own)).collect();
        let record = Record { evidence_is_fitted: true, ..record(&members, Combination::Stack) };
        Ok(Self::decoded(members, record, beliefs, Decoding::default()))
    }

    /// Fits the weights and the decoding to the members' runs on `training` data, in any order.
    /// The members' own labels, if they have any, are only scored.
    pub(crate) fn stack(
        mut members: Vec<Self>,
        training: Vec<Self>,
        recipe: Recipe,
        progress: &dyn Progress,
    ) -> Result<Self> {
        Self::check_members(&members)?;
        let advice = "a stack has labels to fit to, so --decoding takes raw, fitted or icm-soft";
        ensure!(recipe != Recipe::BaseRates, Usage(advice.into()));
        members.iter().try_for_each(Self::check_stackable)?;
        let mut training = Self::counterparts(&members, training)?;
        Self::check_members(&training)?;
        // Calibration would shift a member by one amount on the training data and another here.
        for run in members.iter_mut().chain(&mut training) {
            run.redecide(Recipe::Raw, None, None, progress)?;
        }
        let learners =
            members.iter().zip(&training).filter(|(_, run)| run.record.evidence_is_fitted);
        // Members may differ in their training data. The one that left out the most rows decides.
        let learner = learners.max_by_key(|(member, _)| member.record.train_excluded);
        learner.map_or(Ok(()), |(member, run)| member.check_unseen(run, progress))?;
        let (first, task) = (&training[0], &members[0].task);
        let (usable, gold) = (members[0].usable_items(first, progress)?, first.gold_by_item());
        let known = opinions(&training, Combination::Stack);
        let stack = first.fit_stack(&known, &gold, |at| usable[at]);
        let pool = |opinions: &[Vec<Opinion>]| -> Vec<Beliefs> {
            opinions.par_iter().map(|own| stack.apply(task, own)).collect()
        };
        // The fit also finds whether there are enough labels.
        let aim = Aim { metric: None, sharp: recipe == Recipe::IcmSoft };
        let fitted = first.fit(&Decoding::default(), &pool(&known), &gold, aim, |at| usable[at])?;
        let decoding = if recipe == Recipe::Raw { Decoding::default() } else { fitted };

        let mut record = record(&members, Combination::Stack);
        let sources = Vec::from_iter(training.iter().map(|run| &run.record.identity));
        let learner = &mut record.identity.system.makeup.learner;
        *learner = Some(hash::short(&(&learner, sources)));
        record.identity.decoding = Some(hash::short(&recipe));
        record.fitted_on = Some(first.describe_data());
        let beliefs = pool(&opinions(&members, Combination::Stack));
        Ok(Self::decoded(members, record, beliefs, decoding))
    }

    /// The run of the same system for each member, in the members' order.
    fn counterparts(members: &[Self], mut training: Vec<Self>) -> Result<Vec<Self>> {
        let (count, given) = (members.len(), training.len());
        let advice = format!("{count} members need {count} runs in --fit-on, not {given}");
        ensure!(count == given, Usage(advice));
        let counterpart = |member: &Self| {
            let at = training.iter().position(|run| member.differences(run).is_none());
            let at = at.with_context(|| {
                let namesake = training.iter().find(|run| run.record.model == member.record.model);
                let near = namesake.unwrap_or(&training[0]);
                format!(
                    "no run in --fit-on is of the same system as {}: {} differs in {}. Repeat the member's command with the training items as --data and the same options, but give a baseline or a probe --folds in place of --train",
                    member.name,
                    near.name,
                    member.differences(near).unwrap_or_default()
                )
            })?;
            Ok(training.remove(at))
        };
        members.iter().map(counterpart).collect()
    }

    /// One fold of its evidence must not carry the labels of another, which the stack is scored on.
    fn check_stackable(&self) -> Result<()> {
        let (name, fitted) = (&self.name, self.record.evidence_is_fitted);
        ensure!(!fitted, "{name} already depends on its own labels, so it cannot be stacked");
        Ok(())
    }

    /// A stack that is fitted to those of its items that `keep` accepts.
    fn fit_stack(
        &self,
        opinions: &[Vec<Opinion>],
        gold: &[Vec<Verdict>],
        keep: impl Fn(usize) -> bool,
    ) -> Stack {
        let items = (0..gold.len()).filter(|&at| keep(at));
        let items = Vec::from_iter(items.map(|at| (&opinions[at][..], &gold[at][..])));
        Stack::fit(&self.task, opinions[0].len(), &items)
    }

    fn decoded(
        members: Vec<Self>,
        record: Record,
        beliefs: Vec<Beliefs>,
        decoding: Decoding,
    ) -> Self {
        let items = members[0].members().into_iter().zip(&beliefs);
        let verdicts = items.map(|(item, own)| decoding.predict(&members[0].task, &item, own));
        let verdicts = verdicts.collect();
        Self::combined(members, record, beliefs, decoding, verdicts)
    }
}
