//! New predictions from a run's stored evidence. No item is scored on a label that was fitted to.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};
use rayon::prelude::*;

use super::identity::differences;
use super::{Key, Run, folds};
use crate::decide::{Beliefs, Decoding, Labelled, Method};
use crate::progress::Progress;
use crate::task::{Labelling, Metric, Verdict};
use crate::{Usage, hash};

/// The parts that cross-fitting splits the items into.
const FOLDS: usize = 5;

/// Fewer labelled items than this would fit noise.
pub(super) const MIN_LABELLED: usize = 20;

/// One training row in this many may by chance have the text of an item to predict.
const CHANCE_DUPLICATE: usize = 100;

/// A way to decode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Recipe {
    /// The system's own probabilities
    Raw,
    /// Shifted to the task's base rates, with no label of this data
    BaseRates,
    /// Scale and bias fitted by cross-entropy, and thresholds by ICM
    #[default]
    Fitted,
    /// The same, then sharpened and rounded to whole votes for ICM-Soft
    IcmSoft,
}

/// What a fit is for, beyond cross-entropy and ICM.
#[derive(Clone, Copy)]
pub(super) struct Aim<'a> {
    pub metric: Option<&'a Metric>,
    /// Whether soft labels are shaped for ICM-Soft.
    pub sharp: bool,
}

impl Run {
    /// Decodes again. A recipe that takes labels takes those of `fit_on`, or else cross-fits.
    /// `Fitted` may aim at a `metric`.
    pub(crate) fn redecide(
        &mut self,
        recipe: Recipe,
        metric: Option<&Metric>,
        fit_on: Option<&Self>,
        progress: &dyn Progress,
    ) -> Result<()> {
        self.check_whole()?;
        if let Some(metric) = metric {
            ensure!(
                recipe == Recipe::Fitted,
                Usage("only --decoding fitted takes a --metric".into())
            );
            metric.check(&self.task.subtasks).map_err(Usage)?;
        }
        let record = &mut self.record;
        record.identity.decoding =
            Some(hash::short(&(recipe, metric, fit_on.map(|run| &run.record.identity))));
        (record.stats.tokens_computed, record.stats.inference_seconds) = (0, 0.0);
        record.fitted_on = fit_on.map(Self::describe_data);
        if let Recipe::Raw | Recipe::BaseRates = recipe {
            ensure!(
                fit_on.is_none(),
                Usage("this --decoding takes no labels, so no --fit-on".to_owned())
            );
            record.calibrate = recipe == Recipe::BaseRates;
            record.system.thresholds = None;
            self.decide();
            return Ok(());
        }
        let (beliefs, aim) = (self.beliefs(), Aim { metric, sharp: recipe == Recipe::IcmSoft });
        let (decoding, predictions) = match fit_on {
            Some(other) => {
                let decoding = self.fit_on(other, aim, progress)?;
                let predictions = self.predict(&decoding, &beliefs);
                (decoding, predictions)
            }
            None => self.cross_fit(&beliefs, aim)?,
        };
        self.settle(decoding, predictions, Some(&beliefs));
        Ok(())
    }

    /// Cross-fits the usual decoding.
    pub(super) fn fit_in_folds(&mut self) -> Result<()> {
        let beliefs = self.beliefs();
        let (decoding, predictions) =
            self.cross_fit(&beliefs, Aim { metric: None, sharp: false })?;
        self.settle(decoding, predictions, Some(&beliefs));
        self.name = self.record.default_name();
        Ok(())
    }

    /// Each item's fold.
    pub(super) fn folds(&self) -> Vec<usize> {
        let labelled = |at: usize| self.gold.iter().any(|gold| gold[at] != Verdict::default());
        let items = self.keys.iter().enumerate();
        let items = items.map(|(at, key)| (&key.wording, &key.lang, labelled(at)));
        folds::deal(items, self.record.seed, self.record.folds().unwrap_or(FOLDS))
    }

    pub(super) fn gold_by_item(&self) -> Vec<Vec<Verdict>> {
        let of_item = |at: usize| self.gold.iter().map(|gold| gold[at].clone()).collect();
        (0..self.keys.len()).map(of_item).collect()
    }

    fn fit_on(&self, other: &Self, aim: Aim<'_>, progress: &dyn Progress) -> Result<Decoding> {
        let (own, theirs) = (&self.name, &other.name);
        // The other run may have been trained on those labels.
        let trained_in_folds = self.record.evidence_is_fitted && self.record.folds().is_some();
        ensure!(
            !trained_in_folds,
            "{own} has learnt from its own labels, so it belongs in --fit-on"
        );
        if let Some(what) = self.differences(other) {
            bail!("{own} and {theirs} differ in {what}, so a fit to one does not suit the other");
        }
        if other.record.evidence_is_fitted {
            self.check_unseen(other, progress)?;
        }
        let usable = self.usable_items(other, progress)?;
        other.fit(&other.record.decoding, &other.beliefs(), &other.gold_by_item(), aim, |at| {
            usable[at]
        })
    }

    /// In what the systems of two runs differ. One system's biases say nothing about another's.
    /// Engines agree but for rounding.
    pub(super) fn differences(&self, other: &Self) -> Option<String> {
        differences(&self.record.identity.system, &other.record.identity.system, "engine")
    }

    /// Which of the `other` run's items a fit for this one may use: those with a text of their own.
    pub(super) fn usable_items(&self, other: &Self, progress: &dyn Progress) -> Result<Vec<bool>> {
        other.check_whole()?;
        let (own, theirs) = (&self.name, &other.name);
        let texts: HashSet<&str> =
            self.keys.iter().flat_map(|key| [&key.digest[..], &key.wording]).collect();
        let is_new =
            |key: &Key| !texts.contains(&key.digest[..]) && !texts.contains(&key.wording[..]);
        let usable: Vec<bool> = other.keys.iter().map(is_new).collect();
        let shared = usable.iter().filter(|usable| !**usable).count();
        ensure!(
            shared < other.keys.len(),
            "every item of {theirs} is also in {own}; leave out --fit-on to cross-fit"
        );
        if shared > 0 {
            progress.note(&format!(
                "Left {shared} items out of the fit, because they are also in {own}."
            ));
        }
        Ok(usable)
    }

    /// Refuses a run in folds whose training rows hold this run's items. Their labels shaped its
    /// predictions for the other rows. A corpus's few chance duplicates have labels of their own.
    pub(super) fn check_unseen(&self, other: &Self, progress: &dyn Progress) -> Result<()> {
        let (own, theirs) = (&self.name, &other.name);
        let named = self.keys.iter().filter(|key| key.numbered != Some(true));
        let named: HashSet<_> = named.map(|key| (&key.id, &key.digest)).collect();
        let same = other.keys.iter().filter(|key| named.contains(&(&key.id, &key.digest))).count();
        let duplicates = self.record.train_excluded.max(same);
        ensure!(
            same == 0 && duplicates * CHANCE_DUPLICATE <= other.keys.len(),
            "{theirs} has learnt from {duplicates} rows that are also in {own}; take them out of the training data, and make both runs again"
        );
        if duplicates > 0 {
            progress.note(&format!(
                "{theirs} has learnt from {duplicates} duplicates of items in {own}."
            ));
        }
        Ok(())
    }

    /// What a run that was fitted to this one says that it was fitted to.
    pub(super) fn describe_data(&self) -> String {
        format!("{} ({} items)", self.record.data.name, self.keys.len())
    }

    fn cross_fit(&self, beliefs: &[Beliefs], aim: Aim<'_>) -> Result<(Decoding, Labelling)> {
        ensure!(
            !self.record.evidence_is_fitted,
            "{} already depends on its own labels, so it cannot be fitted to them again",
            self.name
        );
        let (folds, gold) = (self.folds(), self.gold_by_item());
        let fit =
            |fold| self.fit(&self.record.decoding, beliefs, &gold, aim, |at| folds[at] != fold);
        let count = self.record.folds().unwrap_or(FOLDS);
        let decodings = (0..count).into_par_iter().map(fit).collect::<Result<Vec<_>>>()?;
        let method = if aim.sharp { Method::CrossFittedIcmSoft } else { Method::CrossFitted };
        let decoding = Decoding {
            metric: aim.metric.map(Metric::to_string),
            ..self.record.decoding.by(method)
        };
        Ok((decoding, self.predict_by_fold(&decodings, &folds, beliefs)))
    }

    /// The `base` decoding, fitted to the labelled items among those that `keep` accepts.
    pub(super) fn fit(
        &self,
        base: &Decoding,
        beliefs: &[Beliefs],
        gold: &[Vec<Verdict>],
        Aim { metric, sharp }: Aim<'_>,
        keep: impl Fn(usize) -> bool,
    ) -> Result<Decoding> {
        let usable = |gold: &Verdict| gold.soft.is_some() || (gold.hard.is_some() && !sharp);
        let items = self.members().into_iter().enumerate();
        let items = items.filter(|&(at, _)| keep(at) && gold[at].iter().any(usable));
        let items =
            items.map(|(at, member)| Labelled { member, beliefs: &beliefs[at], gold: &gold[at] });
        let items: Vec<Labelled<'_>> = items.collect();
        ensure!(
            items.len() >= MIN_LABELLED,
            "a fit needs {MIN_LABELLED} items with {}, but {} has {} apart from those to predict; pass a run with more in --fit-on",
            if sharp { "votes or soft gold" } else { "gold" },
            self.name,
            items.len()
        );
        Ok(base.fitted(&self.task, &items, metric, sharp))
    }
}
