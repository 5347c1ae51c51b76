//! A probe's linear head: ridge regression from the features to each question's vote shares. Its
//! penalty, calibration and thresholds come from cross-validation on the training items.

use serde::{Deserialize, Serialize};

use super::matrix::Matrix;
use super::ridge::{Linear, Problem, Ridge};
use crate::data::split::Split;
use crate::data::{Item, Job};
use crate::decide::{self, Rule, best};
use crate::evidence::{Evidence, Reading};
use crate::task::{Labels, Target};

/// The candidates, each as a multiple of the number of features.
const PENALTIES: [f64; 5] = [0.3, 1.0, 3.0, 10.0, 30.0];

const FOLDS: usize = 5;

/// How many outputs are fitted together, each in all folds. It bounds the solver's memory.
const TOGETHER: usize = 16;

#[derive(Deserialize, Serialize)]
pub struct Head {
    /// By question, a function for each option but the last, whose share is what they leave. A
    /// question without training labels has none.
    functions: Vec<Option<Vec<Linear>>>,
    /// By question, what turns its predicted shares into probabilities.
    calibration: Vec<Rule>,
    pub thresholds: Option<Vec<Vec<f64>>>,
    pub penalty: f64,
}

/// One option's share, fitted with one penalty.
struct Output {
    /// Fitted to all items.
    function: Linear,
    /// By item, the prediction of a fit to the other folds, unless those have no target.
    held_out: Vec<Option<f64>>,
    /// Those predictions' weighted squared error.
    error: f64,
}

impl Head {
    /// Takes a row of `features` for each of the training `items`.
    pub fn fit(job: &Job<'_>, items: &[&Item], features: &Matrix) -> Self {
        let (task, questions) = (job.task, job.task.questions.iter().enumerate());
        let targets = questions.map(|(at, question)| {
            let own = items.iter().map(|item| task.target(question, &item.gold, Labels::Shares));
            Some(own.collect::<Vec<_>>())
                .filter(|own| job.asks(at) && own.iter().any(Option::is_some))
        });
        let targets: Vec<Option<Vec<Option<Target>>>> = targets.collect();
        let options = |at: usize| 0..task.questions[at].options() - 1;
        let outputs =
            targets.iter().enumerate().filter_map(|(at, own)| Some((at, own.as_deref()?)));
        let outputs = outputs.flat_map(|(at, own)| options(at).map(move |option| (own, option)));
        let (penalty, outputs) = cross_validate(job, items, features, &outputs.collect::<Vec<_>>());

        let mut outputs = outputs.into_iter();
        let mut own = |at: usize| Vec::from_iter(outputs.by_ref().take(options(at).len()));
        let by_question =
            targets.iter().enumerate().map(|(at, known)| known.as_ref().map(|_| own(at)));
        let by_question: Vec<Option<Vec<Output>>> = by_question.collect();
        let held_out = |rules: Option<&[Rule]>| -> Evidence {
            let of_item = |item| reading(&by_question, |own| own.held_out[item], rules);
            (0..items.len()).map(|item| vec![of_item(item)]).collect()
        };
        let calibration = decide::calibrate(task, items, &held_out(None));
        let thresholds = decide::fit_thresholds(task, items, &held_out(Some(&calibration)));
        let functions = |own: Vec<Output>| own.into_iter().map(|output| output.function).collect();
        let functions = by_question.into_iter().map(|own| own.map(functions)).collect();
        Self { functions, calibration, thresholds, penalty }
    }

    pub fn predict(&self, features: &[f32]) -> Reading {
        reading(
            &self.functions,
            |function| Some(function.predict(features)),
            Some(&self.calibration),
        )
    }

    /// The indices of the questions that it has learnt nothing about.
    pub fn untaught(&self) -> impl Iterator<Item = usize> {
        (0..self.functions.len()).filter(|&at| self.functions[at].is_none())
    }
}

/// The answers that follow from each output's predicted `share`.
fn reading<T>(
    outputs: &[Option<Vec<T>>],
    share: impl Fn(&T) -> Option<f64>,
    calibration: Option<&[Rule]>,
) -> Reading {
    let answer = |(at, own): (usize, &Option<Vec<T>>)| {
        let shares =
            own.as_ref().and_then(|own| own.iter().map(&share).collect::<Option<Vec<_>>>());
        let Some(mut shares) = shares else { return Vec::new() };
        shares.push(1.0 - shares.iter().sum::<f64>());
        // Near equal shares, a softmax of these logits gives the shares back.
        let logits: Vec<f64> = shares.iter().map(|share| share * shares.len() as f64).collect();
        calibration.map_or_else(|| logits.clone(), |rules| rules[at].adjust(&logits))
    };
    Reading { answers: outputs.iter().enumerate().map(answer).collect(), ..Reading::default() }
}

/// The penalty with the least held-out error over all `outputs`, and their fits with it. An output
/// is an option of a question, which has a target for some of the items.
fn cross_validate(
    job: &Job<'_>,
    items: &[&Item],
    features: &Matrix,
    outputs: &[(&[Option<Target>], usize)],
) -> (f64, Vec<Output>) {
    let strata = items.iter().map(|item| (item.wording(), (&item.lang, &item.gold[0].hard)));
    let (folds, ridge) = (Split::new(strata, job.seed).folds(FOLDS), Ridge::new(features));
    let penalties = PENALTIES.map(|multiple| multiple * features.width as f64);
    // No item is in the fold after the last, so the problem that leaves it out has them all.
    let without = |(targets, option): (&[Option<Target>], usize), fold: usize| {
        let rows = targets.iter().zip(&folds).map(|(target, &own)| match target {
            Some(target) if own != fold => (target.weight, target.shares[option]),
            _ => (0.0, 0.0),
        });
        let (weights, targets) = rows.unzip();
        Problem { weights, targets }
    };
    let mut candidates = PENALTIES.map(|_| Vec::new());
    job.progress.begin("Fitting the probe", outputs.len() as u64);
    for outputs in outputs.chunks(TOGETHER) {
        let problems = outputs.iter().flat_map(|&own| (0..=FOLDS).map(move |fold| (own, fold)));
        let problems: Vec<Problem> = problems.map(|(own, fold)| without(own, fold)).collect();
        let mut solutions = ridge.fit(&problems, &penalties).into_iter();
        for problems in problems.chunks(FOLDS + 1) {
            let Problem { weights, targets } = &problems[FOLDS];
            let taught =
                Vec::from_iter(problems.iter().map(|own| own.weights.iter().any(|&w| w > 0.0)));
            let partial: Vec<_> = solutions.by_ref().take(FOLDS).collect();
            for (at, whole) in solutions.next().into_iter().flatten().enumerate() {
                let of_item = |(item, &fold): (usize, &usize)| {
                    taught[fold].then(|| partial[fold][at].predictions[item])
                };
                let held_out: Vec<Option<f64>> = folds.iter().enumerate().map(of_item).collect();
                let pairs = held_out.iter().zip(targets);
                let squares =
                    pairs.map(|(own, target)| own.map_or(0.0, |own| (own - target).powi(2)));
                let error = decide::dot(weights, &squares.collect::<Vec<_>>());
                candidates[at].push(Output { function: whole.function, held_out, error });
            }
        }
        job.progress.advance(outputs.len() as u64);
    }
    job.progress.end();
    let merits = candidates.each_ref().map(|own| -own.iter().map(|own| own.error).sum::<f64>());
    let winner = best(&merits);
    (PENALTIES[winner], std::mem::take(&mut candidates[winner]))
}
