//! Runs that learn from the labelled part of their own data.
//!
//! Every item is in a fold, labelled or not, and gets its prediction without that fold's labels. So
//! the labelled items' errors stand for the others', which estimates of prevalence rely on.

use anyhow::{Result, ensure};

use super::redecide::MIN_LABELLED;
use super::{Run, Study};
use crate::Usage;
use crate::data::split::Split;
use crate::data::{Item, Job, System};
use crate::decide::{self, Beliefs, Decoding, Method};
use crate::evidence::Assessment;
use crate::prompt::Prompt;
use crate::task::Labelling;

/// Each item's fold, from its wording, its language and whether it is labelled. The labels are no
/// strata, so that an item's own cannot reach its prediction even by moving it to another fold.
pub(super) fn deal<'a>(
    items: impl Iterator<Item = (impl AsRef<str>, &'a Option<String>, bool)>,
    seed: u64,
    count: usize,
) -> Vec<usize> {
    Split::new(items.map(|(text, lang, labelled)| (text, (lang, labelled))), seed).folds(count)
}

impl Study {
    /// Each item's fold, after checking that every fold leaves enough labels to learn from.
    pub(super) fn deal(&self, count: usize) -> Result<Vec<usize>> {
        let items = &self.dataset.items;
        let described = items.iter().map(|item| (item.wording(), &item.lang, item.is_labelled()));
        let (folds, mut sizes) = (deal(described, self.seed, count), vec![0; count]);
        items
            .iter()
            .zip(&folds)
            .for_each(|(item, &at)| sizes[at] += usize::from(item.is_labelled()));
        let labelled: usize = sizes.iter().sum();
        let least = labelled - sizes.iter().max().unwrap_or(&0);
        let advice = match self.data.items < self.data.available {
            true => "--labelled-first makes --limit take the labelled rows",
            false => "`harness inspect` shows which labels were read",
        };
        ensure!(
            least >= MIN_LABELLED,
            Usage(format!(
                "--folds needs {MIN_LABELLED} labelled items outside each fold, but {labelled} are labelled, which leaves {least}; {advice}"
            ))
        );
        Ok(folds)
    }
}

impl Run {
    /// Has `system` label each of `count` folds after learning from the others and from `--train`.
    pub(super) fn out_of_fold(
        study: &Study,
        model: &str,
        prompt: Option<&Prompt>,
        system: &mut dyn System,
        job: &Job<'_>,
        count: usize,
    ) -> Result<Self> {
        let folds = study.deal(count)?;
        let mut whole = Assessment::default();
        whole.evidence.resize(folds.len(), Vec::new());
        let mut decodings = vec![Decoding::default(); count];
        for (fold, decoding) in decodings.iter_mut().enumerate() {
            let (inside, outside): (Vec<_>, Vec<_>) =
                (0..folds.len()).partition(|&at| folds[at] == fold);
            if inside.is_empty() {
                continue;
            }
            job.progress.note(&format!("Fold {} of {count}.", fold + 1));
            let items: Vec<Item> = inside.iter().map(|&at| job.items[at].clone()).collect();
            let own = outside.iter().map(|&at| &job.items[at]).filter(|item| item.is_labelled());
            let train: Vec<Item> = own.chain(job.train).cloned().collect();
            let mut part = system.assess(&Job { items: &items, train: &train, ..*job })?;
            inside.into_iter().zip(part.evidence).for_each(|(at, own)| whole.evidence[at] = own);
            if let Some(thresholds) = part.provenance.thresholds.take() {
                *decoding = Decoding::held_out(&thresholds);
            }
            // The settings are those that this fold chose.
            part.provenance.settings.clear();
            whole.provenance = part.provenance;
            whole.stats += part.stats;
        }
        let mut run = Self::conclude(study, model, prompt, whole)?;
        run.record.evidence_is_fitted = true;
        if decodings.iter().any(|decoding| decoding.method == Method::HeldOut) {
            let beliefs = run.beliefs();
            let predictions = run.predict_by_fold(&decodings, &folds, &beliefs);
            run.settle(run.record.decoding.by(Method::HeldOut), predictions, Some(&beliefs));
        }
        Ok(run)
    }

    /// The predictions for every item and annotator, each by the decoding of the item's fold.
    pub(super) fn predict_by_fold(
        &self,
        decodings: &[Decoding],
        folds: &[usize],
        beliefs: &[Beliefs],
    ) -> Labelling {
        let (members, decoding) = (self.members(), |at: usize| &decodings[folds[at]]);
        let verdicts = |at: usize| decoding(at).predict(&self.task, &members[at], &beliefs[at]);
        self.with_personas(decide::by_subtask(&self.task, (0..folds.len()).map(verdicts)), decoding)
    }
}
