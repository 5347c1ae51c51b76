//! Training targets: what an item's gold says about a question. All fitting and training uses them.

use serde::{Deserialize, Serialize};

use super::{Kind, Question, Task, Verdict};

/// Which gold to learn from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Labels {
    /// Hard labels. An item without one has no target.
    #[default]
    Hard,
    /// Vote shares, or the hard label for an item that has no shares.
    Shares,
}

/// The right answer to one question.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Target {
    /// The share of annotators who faced the question, having chosen its parent label.
    pub weight: f64,
    /// Each option's share of the votes. The shares sum to 1.
    pub shares: Vec<f64>,
}

impl Target {
    /// The target of an item on which everyone agrees.
    pub fn certain(option: usize, options: usize) -> Self {
        Self { weight: 1.0, shares: (0..options).map(|at| f64::from(at == option)).collect() }
    }

    /// The weighted cross-entropy of `probabilities`, in nats.
    pub fn loss(&self, probabilities: &[f64]) -> f64 {
        let terms = self.shares.iter().zip(probabilities);
        -self.weight * terms.map(|(share, p)| share * p.max(f64::MIN_POSITIVE).ln()).sum::<f64>()
    }

    /// The gradient of the loss with respect to the logit of `option`, given its probability.
    pub fn slope(&self, option: usize, probability: f64) -> f64 {
        self.weight * (probability - self.shares[option])
    }
}

impl Task {
    /// The target that `gold`, an item's verdict in each subtask, sets for a question. There is
    /// none without gold, or where nobody chose the question's parent label.
    pub(crate) fn target(
        &self,
        question: &Question,
        gold: &[Verdict],
        labels: Labels,
    ) -> Option<Target> {
        let (subtask, own) = (&self.subtasks[question.subtask], gold.get(question.subtask)?);
        let Some(votes) = own.soft.as_ref().filter(|_| labels == Labels::Shares) else {
            let option = question.option_of(subtask, own.hard.as_ref()?)?;
            return Some(Target::certain(option, question.options()));
        };
        let chosen = question.labels.iter().map(|&label| votes[label]);
        if question.kind == Kind::One {
            let weight: f64 = chosen.clone().sum();
            let shares = chosen.map(|share| share / weight).collect();
            return (weight > 0.0).then_some(Target { weight, shares });
        }
        let siblings = (0..subtask.own).filter(|&at| subtask.labels[at].parent == question.given);
        let weight = match subtask.parent.zip(question.given) {
            None => 1.0,
            Some(_) if siblings.clone().all(|at| votes[at] <= 0.0) => return None,
            Some((parent, given)) => match &gold[parent].soft {
                Some(above) => above[given],
                // If only one parent label is refined, its share is 1 minus the inherited ones'.
                None if siblings.count() == subtask.own => {
                    1.0 - votes[subtask.own..].iter().sum::<f64>()
                }
                None => return self.target(question, gold, Labels::Hard),
            },
        };
        let applies = (chosen.sum::<f64>() / weight).min(1.0);
        (weight > 0.0).then(|| Target { weight, shares: vec![applies, 1.0 - applies] })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// By question, the targets of gold that is given as each subtask's hard label and vote shares.
    fn targets(task: &Task, gold: &[(usize, &[f64])], labels: Labels) -> Vec<Option<Target>> {
        let verdict =
            |&(hard, soft): &(usize, &[f64])| Verdict::new(Some(vec![hard]), Some(soft.to_vec()));
        let gold: Vec<Verdict> = gold.iter().map(verdict).collect();
        task.questions.iter().map(|question| task.target(question, &gold, labels)).collect()
    }

    fn target(weight: f64, shares: &[f64]) -> Option<Target> {
        Some(Target { weight, shares: shares.to_vec() })
    }

    #[test]
    fn lower_questions_are_conditional_on_their_parent_label() {
        let task = Task::load("exist").unwrap();
        let category = [0.0, 0.375, 0.0, 0.0, 0.75, 0.25];
        let gold = [(0, &[0.75, 0.25][..]), (0, &[0.75, 0.0, 0.0, 0.25]), (1, &category)];
        let soft = targets(&task, &gold, Labels::Shares);
        assert_eq!(soft[..2], [target(1.0, &[0.75, 0.25]), target(0.75, &[1.0, 0.0, 0.0])]);
        assert_eq!(soft[3], target(0.75, &[0.5, 0.5]));
        let hard = targets(&task, &gold, Labels::Hard);
        assert_eq!(hard[2..4], [target(1.0, &[0.0, 1.0]), target(1.0, &[1.0, 0.0])]);
    }

    #[test]
    fn an_item_outside_the_parent_label_teaches_lower_questions_nothing() {
        let task = Task::load("exist").unwrap();
        let category = [0.0, 0.0, 0.0, 0.0, 0.0, 1.0];
        let gold = [(1, &[0.0, 1.0][..]), (3, &[0.0, 0.0, 0.0, 1.0]), (5, &category)];
        for labels in [Labels::Hard, Labels::Shares] {
            assert!(targets(&task, &gold, labels)[1..].iter().all(Option::is_none));
        }
    }

    #[test]
    fn a_label_of_an_any_subtask_is_conditional_on_its_own_parent_of_two() {
        let task = Task::parse(
            "name = 'sky'
            [[subtasks]]
            name = 'sky'
            labels = [{ name = 'wet' }, { name = 'dry' }]
            [[subtasks]]
            name = 'signs'
            kind = 'any'
            under = 'sky'
            labels = [{ name = 'rain', parent = 'wet' }, { name = 'hail', parent = 'wet' },
                      { name = 'sun', parent = 'dry' }]",
        );
        let gold = [(0, &[0.75, 0.25][..]), (0, &[0.75, 0.375, 0.25])];
        assert_eq!(
            targets(&task.unwrap(), &gold, Labels::Shares)[1..],
            [target(0.75, &[1.0, 0.0]), target(0.75, &[0.5, 0.5]), target(0.25, &[1.0, 0.0])]
        );
    }
}
