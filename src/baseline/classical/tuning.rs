//! Chooses features and settings by cross-validation on the task's first question.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::tfidf::{Row, Vectorizer};
use super::{Classical, Classifier, Learner, Problem};
use crate::baseline::examples::{Example, macro_f1, split};
use crate::data::{Item, Job};
use crate::decide::best;

/// Indices into the lists of candidates.
#[derive(Default, Deserialize, Serialize)]
pub struct Choice {
    pub features: usize,
    pub settings: usize,
    /// The mean macro-F1 over the folds, if there was a choice to make.
    pub macro_f1: Option<f64>,
}

/// The best candidate; the first, if there is no other or the texts cannot fill the folds.
pub fn choose<L: Learner>(spec: &Classical<L>, job: &Job<'_>, examples: &[&Example<'_>]) -> Choice {
    let all: Vec<&Example> = examples.iter().copied().filter(|e| e.targets[0].is_some()).collect();
    let candidates = spec.features.len() * spec.settings.len();
    if candidates == 1 || all.len() < spec.folds {
        return Choice::default();
    }
    let fold_of = split(&all, 0, job.seed).folds(spec.folds);
    job.progress.begin(&format!("Tuning {}", L::NAME), (candidates * spec.folds) as u64);
    let folds = (0..spec.folds).into_par_iter().with_max_len(1).filter_map(|fold| {
        let part = |held: bool| {
            let chosen = all.iter().zip(&fold_of).filter(|(_, of)| (**of == fold) == held);
            chosen.map(|(example, _)| *example).collect::<Vec<_>>()
        };
        scores(spec, job, &part(false), &part(true))
    });
    let folds: Vec<Vec<f64>> = folds.collect();
    job.progress.end();
    if folds.is_empty() {
        return Choice::default();
    }
    let mean = |at: usize| folds.iter().map(|fold| fold[at]).sum::<f64>() / folds.len() as f64;
    let means: Vec<f64> = (0..candidates).map(mean).collect();
    let (winner, width) = (best(&means), spec.settings.len());
    let (name, f1) = (L::NAME, means[winner]);
    let subject = format!("The best of {candidates} settings of {name}");
    job.progress.note(&format!("{subject} has a cross-validated macro-F1 of {f1:.3}."));
    Choice { features: winner / width, settings: winner % width, macro_f1: Some(f1) }
}

/// Each candidate's macro-F1 on `held`, with the vocabulary and the model fitted to `kept` alone.
/// It is `None` if either part is empty, as when one text has many copies.
fn scores<L: Learner>(
    spec: &Classical<L>,
    job: &Job<'_>,
    kept: &[&Example<'_>],
    held: &[&Example<'_>],
) -> Option<Vec<f64>> {
    let items: Vec<&Item> = kept.iter().map(|example| example.item).collect();
    let mut scores = Vec::new();
    for features in &spec.features {
        let (vectorizer, rows) = Vectorizer::fit(features, &items);
        let held_rows: Vec<Row> = held.iter().map(|example| vectorizer.row(example.item)).collect();
        let problem = Problem::new(&rows, kept, 0, vectorizer.columns())?;
        scores.par_extend(spec.settings.par_iter().with_max_len(1).map(|settings| {
            let model = settings.fit(&problem, job.seed);
            let answers: Vec<Vec<f64>> = held_rows.iter().map(|row| model.predict(row)).collect();
            job.progress.advance(1);
            macro_f1(held.iter().flat_map(|example| &example.targets[0]).zip(&answers))
        }));
    }
    scores.into_iter().collect()
}
