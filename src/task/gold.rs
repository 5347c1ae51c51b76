//! Gold from annotators' votes.

use super::{Kind, LabelSet, Subtask, Task, Verdict, Votes, median};

impl Task {
    /// One gold verdict per subtask, from an item's votes by subtask and annotator.
    ///
    /// `given` holds hard labels that the data states outright. They take precedence over the
    /// votes, and decide which labels the subtasks below can have.
    pub(crate) fn gold(&self, votes: &[Votes], given: &[Option<LabelSet>]) -> Vec<Verdict> {
        let implied = self.with_implied_parents(votes);
        let mut hard: Vec<Option<LabelSet>> = Vec::new();
        for (at, subtask) in self.subtasks.iter().enumerate() {
            let stated = given.get(at).cloned().flatten();
            let panel = self.panel(at, &implied);
            hard.push(stated.or_else(|| match subtask.parent {
                None => subtask.elect(&implied[at], panel, None),
                Some(parent) => {
                    let above = *hard[parent].as_ref()?.first()?;
                    let inherited = subtask.inherited(above).map(|label| vec![label]);
                    inherited.or_else(|| subtask.elect(&implied[at], panel, Some(above)))
                }
            }));
        }
        let verdicts = self.subtasks.iter().zip(votes).zip(hard).enumerate();
        verdicts
            .map(|(at, ((subtask, votes), hard))| {
                let known = !votes.is_empty() || given.get(at).is_some_and(Option::is_some);
                Verdict::new(hard.filter(|_| known), subtask.shares(votes))
            })
            .collect()
    }

    /// Fills a subtask that has no votes from one below it, since a label implies its parent.
    fn with_implied_parents(&self, votes: &[Votes]) -> Vec<Votes> {
        let mut votes = votes.to_vec();
        for (at, subtask) in self.subtasks.iter().enumerate().rev() {
            if let Some(parent) = subtask.parent.filter(|&parent| votes[parent].is_empty()) {
                let above = |vote: &Option<LabelSet>| {
                    Some(vec![subtask.labels[*vote.as_ref()?.first()?].parent?])
                };
                votes[parent] = votes[at].iter().map(above).collect();
            }
        }
        votes
    }

    /// How many annotators answered this subtask or one above it.
    fn panel(&self, subtask: usize, votes: &[Votes]) -> usize {
        let levels = std::iter::successors(Some(subtask), |&at| self.subtasks[at].parent);
        let answered =
            |who: &usize| levels.clone().any(|at| votes[at].get(*who).is_some_and(Option::is_some));
        (0..votes[subtask].len()).filter(answered).count()
    }
}

impl Subtask {
    /// This subtask's index for the parent subtask's label `above`, if that label is inherited
    /// because no label here refines it.
    pub(crate) fn inherited(&self, above: usize) -> Option<usize> {
        (self.own..self.labels.len()).find(|&at| self.labels[at].parent == Some(above))
    }

    /// Hard labels as weights: 1 for each of `labels`, and 0 for the rest.
    pub(crate) fn weights(&self, labels: &[usize]) -> Vec<f64> {
        (0..self.labels.len()).map(|label| f64::from(labels.contains(&label))).collect()
    }

    /// How many of the votes name each label.
    pub(crate) fn count(&self, votes: &[Option<LabelSet>]) -> Vec<usize> {
        let mut counts = vec![0; self.labels.len()];
        votes.iter().flatten().flatten().for_each(|&label| counts[label] += 1);
        counts
    }

    fn shares(&self, votes: &Votes) -> Option<Vec<f64>> {
        let answered = votes.iter().flatten().count() as f64;
        (answered > 0.0).then(|| self.count(votes).iter().map(|&n| n as f64 / answered).collect())
    }

    /// The labels under `above` that enough of the panel chose, or the median of a scale.
    fn elect(&self, votes: &Votes, panel: usize, above: Option<usize>) -> Option<LabelSet> {
        let counts = self.count(votes);
        let passes = |&label: &usize| {
            self.labels[label].parent == above
                && counts[label] as f64 / panel as f64 > self.gold.more_than
        };
        match self.kind {
            _ if self.ordered => Some(vec![median(&self.shares(votes)?)]),
            Kind::Any => {
                Some((0..self.own).filter(passes).collect()).filter(|s: &Vec<_>| !s.is_empty())
            }
            // A tie goes to the label that was voted for first, as in the organisers' gold.
            Kind::One => (votes.iter().flatten().flatten().copied().filter(passes))
                .min_by_key(|&label| std::cmp::Reverse(counts[label]))
                .map(|label| vec![label]),
        }
    }
}
