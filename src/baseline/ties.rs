//! Labels for tied items, from how far each annotator can be trusted.
//!
//! These are Algorithms 1 to 3 of Ravi, Kelkar and Madasamy (CLEF 2023).

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::examples::Example;
use crate::data::{Annotator, Item, Job};
use crate::decide::best;
use crate::task::{Kind, Target};

/// Sums of trust that differ by less than this are equal but for rounding.
const RESOLUTION: f64 = 1e-9;

/// Each annotator's trust score, by id.
type Trust<'a> = BTreeMap<&'a str, f64>;

/// What becomes of an item whose votes on a top-level question have no majority.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ties {
    /// It stays without a hard label.
    #[default]
    Leave,
    /// Each vote weighs its annotator's rate of agreement with majorities.
    Individual,
    /// Each vote weighs the mean of that rate over the annotator's gender and age group.
    ClassWise,
}

impl Ties {
    /// Gives a certain target to each tied example whose voters are known.
    pub fn resolve(self, job: &Job<'_>, examples: &mut [Example<'_>]) {
        if self == Self::Leave {
            return;
        }
        let questions = job.task.questions.iter().enumerate();
        for (at, question) in questions.filter(|(_, q)| q.given.is_none() && q.kind == Kind::One) {
            let subtask = question.subtask;
            let trust = self.trust(job.train, subtask);
            let mut resolved = 0;
            for example in examples.iter_mut().filter(|e| majority(e.item, subtask).is_none()) {
                if let Some(label) = winner(example.item, subtask, question.options(), &trust) {
                    example.targets[at] = Some(Target::certain(label, question.options()));
                    resolved += 1;
                }
            }
            let tied = job.train.iter().filter(|item| majority(item, subtask).is_none()).count();
            job.progress.note(&format!(
                "`ties` settled {resolved} of the {tied} training items that have no majority in \
                 `{}`. It needs each annotator's id and vote.",
                question.name
            ));
        }
    }

    fn trust(self, items: &[Item], subtask: usize) -> Trust<'_> {
        let mut agreement: BTreeMap<&str, Mean> = BTreeMap::new();
        let mut class_of = BTreeMap::new();
        for item in items {
            for (id, annotator, vote) in ballots(item, subtask) {
                class_of.insert(id, (&annotator.gender, &annotator.age));
                if let Some(label) = majority(item, subtask) {
                    agreement.entry(id).or_default().add(f64::from(vote == label));
                }
            }
        }
        let individual = agreement.iter().map(|(id, mean)| (*id, mean.value()));
        if self == Self::Individual {
            return individual.collect();
        }
        let mut classes: BTreeMap<_, Mean> = BTreeMap::new();
        individual.for_each(|(id, trust)| classes.entry(class_of[id]).or_default().add(trust));
        class_of.iter().filter_map(|(id, class)| Some((*id, classes.get(class)?.value()))).collect()
    }
}

#[derive(Default)]
struct Mean {
    sum: f64,
    count: f64,
}

impl Mean {
    fn add(&mut self, value: f64) {
        self.sum += value;
        self.count += 1.0;
    }

    fn value(&self) -> f64 {
        self.sum / self.count
    }
}

fn majority(item: &Item, subtask: usize) -> Option<usize> {
    item.gold.get(subtask)?.hard.as_ref()?.first().copied()
}

/// The votes of the annotators who have an id.
fn ballots(item: &Item, subtask: usize) -> impl Iterator<Item = (&str, &Annotator, usize)> {
    let votes = item.votes.get(subtask).into_iter().flatten();
    item.annotators.iter().zip(votes).filter_map(|(annotator, vote)| {
        Some((annotator.id.as_deref()?, annotator, *vote.as_ref()?.first()?))
    })
}

/// The label with the most trust behind it. A remaining tie goes to the last label.
fn winner(item: &Item, subtask: usize, labels: usize, trust: &Trust<'_>) -> Option<usize> {
    ballots(item, subtask).next()?;
    let mut sums = vec![0.0; labels];
    for (id, _, vote) in ballots(item, subtask) {
        sums[vote] += trust.get(id).copied().unwrap_or(0.0);
    }
    let top = sums[best(&sums)];
    sums.iter().rposition(|sum| top - sum < RESOLUTION)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::Verdict;

    /// Votes of annotators `a` to `d`, of whom `a` and `b` form one class, and `c` and `d` another.
    fn item(votes: [usize; 4]) -> Item {
        let annotator = |(id, gender): (&str, &str)| Annotator {
            id: Some(id.to_owned()),
            gender: Some(gender.to_owned()),
            ..Annotator::default()
        };
        let panel = [("a", "F"), ("b", "F"), ("c", "M"), ("d", "M")].map(annotator);
        let ones: usize = votes.iter().sum();
        Item {
            annotators: panel.to_vec().into(),
            votes: vec![votes.map(|vote| Some(vec![vote])).into()],
            gold: vec![Verdict::new((ones != 2).then(|| vec![ones / 3]), None)],
            ..Item::default()
        }
    }

    fn history() -> [Item; 5] {
        [[0, 0, 0, 1], [1, 1, 1, 0], [0, 1, 0, 0], [1, 1, 1, 1], [0, 0, 1, 1]].map(item)
    }

    #[test]
    fn trust_is_agreement_on_items_with_a_majority_only() {
        let scores = |ties: Ties| ties.trust(&history(), 0).into_values().collect::<Vec<_>>();
        assert_eq!(scores(Ties::Individual), [1.0, 0.75, 1.0, 0.5]);
        assert_eq!(scores(Ties::ClassWise), [0.875, 0.875, 0.75, 0.75]);
    }

    #[test]
    fn the_more_trusted_side_wins_and_a_remaining_tie_goes_to_the_last_label() {
        let history = history();
        let label = |ties: Ties, votes| winner(&item(votes), 0, 2, &ties.trust(&history, 0));
        assert_eq!(label(Ties::Individual, [0, 1, 0, 1]), Some(0));
        assert_eq!(label(Ties::ClassWise, [0, 0, 1, 1]), Some(0));
        assert_eq!(label(Ties::ClassWise, [0, 1, 0, 1]), Some(1));
        assert_eq!(label(Ties::ClassWise, [1, 0, 1, 0]), Some(1));
    }

    #[test]
    fn an_item_without_votes_gets_no_label() {
        assert_eq!(winner(&Item::default(), 0, 2, &BTreeMap::new()), None);
    }
}
