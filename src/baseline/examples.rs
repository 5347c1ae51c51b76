//! The training items with their targets, and how they are divided to choose between models.

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::ties::Ties;
use crate::Usage;
use crate::data::split::Split;
use crate::data::{Item, Job};
use crate::decide::best;
use crate::metrics::Tally;
use crate::task::{Labels, Target};

/// A training item that teaches something.
pub struct Example<'a> {
    pub item: &'a Item,
    /// The item's wording, which every split needs.
    pub wording: String,
    /// By question.
    pub targets: Vec<Option<Target>>,
}

/// The job's training items with their targets.
pub fn examples<'a>(job: &Job<'a>, labels: Labels, ties: Ties) -> Result<Vec<Example<'a>>> {
    let questions = &job.task.questions;
    let example = |item: &'a Item| {
        let targets = questions.iter().enumerate().map(|(at, question)| {
            job.task.target(question, &item.gold, labels).filter(|_| job.asks(at))
        });
        Example { item, wording: item.wording(), targets: targets.collect() }
    };
    let mut examples: Vec<Example> = job.train.par_iter().map(example).collect();
    ties.resolve(job, &mut examples);
    examples.retain(|example| example.targets.iter().any(Option::is_some));
    let taught = |at: usize| examples.iter().any(|example| example.targets[at].is_some());
    let at = (0..questions.len()).find(|&at| job.asks(at)).unwrap_or(0);
    let (first, advice) =
        (&questions[at].name, "pass a --train file with labels, or --train-gold DIR");
    ensure!(taught(at), Usage(format!("no training item has a label for `{first}`: {advice}")));
    job.note_untaught((0..questions.len()).filter(|&at| !taught(at)));
    Ok(examples)
}

/// Stratifies examples by their language and their label for `question`.
pub fn split(examples: &[&Example<'_>], question: usize, seed: u64) -> Split {
    let keys = examples.iter().map(|Example { item, wording, targets }| {
        (wording, (&item.lang, targets[question].as_ref().map(|target| best(&target.shares))))
    });
    Split::new(keys, seed)
}

/// The indices of the examples to train on, and of a held-out `share` of them. Nothing is held out
/// if copies of the held-out texts would leave nothing to train on.
pub fn hold_out(
    examples: &[&Example<'_>],
    question: usize,
    share: f64,
    seed: u64,
) -> (Vec<usize>, Vec<usize>) {
    let held = split(examples, question, seed).first((examples.len() as f64 * share) as usize);
    let all = !held.contains(&false);
    (0..examples.len()).partition(|&at| all || !held[at])
}

/// Macro-F1 of the most probable options. It counts the targets in which one option leads alone,
/// on a question that at least half of the annotators faced.
pub fn macro_f1<'a>(answers: impl Iterator<Item = (&'a Target, &'a Vec<f64>)>) -> Option<f64> {
    let mut answers = answers.peekable();
    let mut tally = Tally::new(answers.peek()?.1.len());
    for (Target { weight, shares }, probabilities) in answers {
        let top = best(shares);
        if *weight >= 0.5 && shares[..top].iter().all(|share| *share < shares[top]) {
            tally.add(&[top], &[best(probabilities)]);
        }
    }
    tally.macro_f1()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::baseline::fixtures;

    #[test]
    fn a_hold_out_has_each_labels_share_and_never_parts_copies() {
        let mut all = fixtures::examples((0..100).map(|at| Target::certain(at / 80, 2)));
        let divide = |all: &[Example<'_>]| hold_out(&Vec::from_iter(all), 0, 0.2, 7);
        let (kept, held) = divide(&all);
        assert_eq!((kept.len(), held.iter().filter(|&&at| at >= 80).count()), (80, 4));
        all.iter_mut().for_each(|example| example.wording.clear());
        assert_eq!(divide(&all), ((0..100).collect(), vec![]));
    }

    #[test]
    fn macro_f1_leaves_out_tied_targets() {
        let (yes, no) = (Target::certain(0, 2), Target::certain(1, 2));
        let tied = Target { weight: 1.0, shares: vec![0.5, 0.5] };
        let (high, low) = (&vec![0.9, 0.1], &vec![0.2, 0.8]);
        let answers = [(&yes, high), (&yes, low), (&no, low), (&no, low), (&tied, high)];
        let found = macro_f1(answers.into_iter()).unwrap();
        assert!((found - (2.0 / 3.0 + 4.0 / 5.0) / 2.0).abs() < 1e-12);
    }
}
