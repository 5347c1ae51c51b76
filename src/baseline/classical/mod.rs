//! Learners on sparse TF-IDF features: one classifier for each of the task's questions.

mod bayes;
mod boosting;
mod lbfgs;
mod linear;
mod logistic;
mod mlp;
mod svc;
mod tfidf;
mod tree;
mod tuning;

#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use self::bayes::{BernoulliNb, MultinomialNb};
pub use self::boosting::Boosting;
pub use self::logistic::Logistic;
pub use self::mlp::Mlp;
pub use self::svc::Svc;
use self::tfidf::{Features, Row, Vectorizer};
use self::tuning::Choice;
use super::examples::{Example, examples};
use super::note_texts;
use super::recipe::{assessment, recipe};
use super::ties::Ties;
use super::vector::softmax;
use crate::data::{Item, Job};
use crate::evidence::{Assessment, Reading};
use crate::store::{Entry, Timed};
use crate::task::{Labels, Target};

/// One question's training rows, of which there is at least one.
pub struct Problem<'a> {
    rows: Vec<(&'a Row, &'a Target)>,
    /// The example behind each row.
    examples: Vec<&'a Example<'a>>,
    question: usize,
    columns: usize,
    options: usize,
}

impl<'a> Problem<'a> {
    /// Takes a row for each example. It is `None` if no example has a target for the question.
    fn new(
        rows: &'a [Row],
        examples: &[&'a Example<'a>],
        question: usize,
        columns: usize,
    ) -> Option<Self> {
        let labelled = rows.iter().zip(examples).filter_map(|(row, &example)| {
            Some(((row, example.targets[question].as_ref()?), example))
        });
        let (rows, examples): (Vec<_>, _) = labelled.unzip();
        Some(Self { options: rows.first()?.1.shares.len(), rows, examples, question, columns })
    }

    /// How many logits a model needs. Two options need only one: the second is fixed at 0.
    fn outputs(&self) -> usize {
        if self.options == 2 { 1 } else { self.options }
    }

    /// The weight of the votes for `option`.
    fn mass(&self, option: usize) -> f64 {
        self.rows.iter().map(|(_, target)| target.weight * target.shares[option]).sum()
    }
}

/// The softmax over the logits of `options` options. A logit that is left out is 0.
fn probabilities(scores: impl IntoIterator<Item = f64>, options: usize) -> Vec<f64> {
    let mut scores: Vec<f64> = scores.into_iter().collect();
    scores.resize(options, 0.0);
    softmax(&mut scores);
    scores
}

/// A learning algorithm with one choice of hyperparameters.
pub trait Learner: Default + Serialize + Sync {
    const NAME: &str;
    type Model: Classifier;

    /// Refuses settings that are out of range.
    fn check(&self) -> Result<()>;
    fn fit(&self, problem: &Problem<'_>, seed: u64) -> Self::Model;
}

pub trait Classifier: Serialize + DeserializeOwned + Send + Sync {
    /// Each option's probability.
    fn predict(&self, row: &Row) -> Vec<f64>;
}

fn positive(name: &str, value: f64) -> Result<()> {
    ensure!(value > 0.0 && value.is_finite(), "`{name}` must be above 0, not {value}");
    Ok(())
}

/// A learner, its features, and the candidates that cross-validation chooses between.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, bound(deserialize = "L: Deserialize<'de> + Default"))]
pub struct Classical<L> {
    labels: Labels,
    ties: Ties,
    features: Vec<Features>,
    settings: Vec<L>,
    folds: usize,
}

impl<L: Default> Default for Classical<L> {
    fn default() -> Self {
        Self {
            labels: Labels::default(),
            ties: Ties::default(),
            features: vec![Features::default()],
            settings: vec![L::default()],
            folds: 5,
        }
    }
}

#[derive(Deserialize, Serialize)]
struct Fitted<M> {
    choice: Choice,
    vectorizer: Vectorizer,
    /// A classifier for each question, or `None` if no example has a target for it.
    classifiers: Vec<Option<M>>,
}

impl<L: Learner> Classical<L> {
    pub(super) fn assess(&self, job: &Job<'_>) -> Result<Assessment> {
        self.check()?;
        let examples = examples(job, self.labels, self.ties)?;
        let mut recipe = recipe(L::NAME, self, job.seed, &examples, &Item::content);
        let training = Entry::new(job.cache, "model", &recipe)
            .get_or(|| Timed::run(|| self.fit(job, &Vec::from_iter(&examples))))?;
        let Fitted { choice, vectorizer, classifiers } = &training.value;
        recipe["chosen"] = json!({
            "features": self.features[choice.features],
            "settings": self.settings[choice.settings],
            "cross_validated_macro_f1": choice.macro_f1,
        });
        self.features[choice.features].cleaning.note_exceptions(job);
        let answers = Timed::run(|| {
            let readings = job.items.par_iter().map(|item| {
                let row = vectorizer.row(item);
                let predict = |model: &L::Model| model.predict(&row);
                let answers = classifiers.iter().map(|m| m.as_ref().map_or(Vec::new(), predict));
                (vec![Reading::from_probabilities(answers)], usize::from(row.is_empty()))
            });
            let (readings, blank): (_, Vec<usize>) = readings.unzip();
            let what = "have no term from training, and get the model's answer to an empty text";
            note_texts(job, blank.iter().sum(), blank.len(), what);
            Ok(readings)
        })?;
        Ok(assessment(recipe, &training, answers))
    }

    fn check(&self) -> Result<()> {
        ensure!(!self.features.is_empty(), "`features` is empty");
        ensure!(!self.settings.is_empty(), "`settings` is empty");
        ensure!(self.folds >= 2, "`folds` must be at least 2");
        self.features.iter().try_for_each(Features::check)?;
        self.settings.iter().try_for_each(L::check)
    }

    fn fit(&self, job: &Job<'_>, examples: &[&Example<'_>]) -> Result<Fitted<L::Model>> {
        let choice = tuning::choose(self, job, examples);
        let items: Vec<_> = examples.iter().map(|example| example.item).collect();
        let (vectorizer, rows) = Vectorizer::fit(&self.features[choice.features], &items);
        let advice = "in `features`, lower `min_items` or set `cleaning = \"light\"`";
        let columns = vectorizer.columns();
        ensure!(columns > 0, "the training texts leave no terms to learn from; {advice}");
        let questions = job.task.questions.len();
        job.progress.begin(&format!("Training {}", L::NAME), questions as u64);
        // Questions differ in cost, so each is a separate rayon job that an idle thread can steal.
        let classifiers = (0..questions).into_par_iter().with_max_len(1).map(|question| {
            let problem = Problem::new(&rows, examples, question, columns);
            let model = problem.map(|found| self.settings[choice.settings].fit(&found, job.seed));
            job.progress.advance(1);
            model
        });
        let classifiers = classifiers.collect();
        job.progress.end();
        Ok(Fitted { choice, vectorizer, classifiers })
    }
}
