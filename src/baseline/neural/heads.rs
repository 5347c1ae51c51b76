//! A network's output row: a logit for every option of every question.

use serde::Serialize;

use crate::baseline::vector::softmax;
use crate::task::{Kind, Question, Target, Task};

/// For each question, its number of logits and the weight of its loss.
#[derive(Serialize)]
pub struct Heads(Vec<(usize, f64)>);

impl Heads {
    pub fn new(task: &Task) -> Self {
        // The questions of an `any` subtask share a weight of 1, so that it does not dominate.
        let weight = |question: &Question| match question.kind {
            Kind::One => 1.0,
            Kind::Any => (task.subtasks[question.subtask].own as f64).recip(),
        };
        Self(task.questions.iter().map(|question| (question.options(), weight(question))).collect())
    }

    pub fn width(&self) -> usize {
        self.0.iter().map(|(options, _)| options).sum()
    }

    /// By question, its options' probabilities.
    pub fn answers(&self, scores: &[f32]) -> Vec<Vec<f64>> {
        let mut scores = scores.iter().map(|&score| f64::from(score));
        let answer = |&(options, _): &(usize, f64)| {
            let mut answer: Vec<f64> = scores.by_ref().take(options).collect();
            softmax(&mut answer);
            answer
        };
        self.0.iter().map(answer).collect()
    }

    pub fn loss(&self, answers: &[Vec<f64>], targets: &[Option<Target>]) -> f64 {
        let terms = self.0.iter().zip(targets).zip(answers);
        terms.filter_map(|(((_, weight), t), answer)| Some(weight * t.as_ref()?.loss(answer))).sum()
    }

    /// The gradient of the loss with respect to each logit.
    pub fn slopes(&self, scores: &[f32], targets: &[Option<Target>]) -> Vec<f32> {
        let mut slopes = Vec::with_capacity(scores.len());
        let answers = self.answers(scores);
        for (((_, weight), answer), target) in self.0.iter().zip(answers).zip(targets) {
            let slope =
                |(option, p)| target.as_ref().map_or(0.0, |t| weight * t.slope(option, p)) as f32;
            slopes.extend(answer.into_iter().enumerate().map(slope));
        }
        slopes
    }
}
