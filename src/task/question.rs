//! The hierarchy as a list of choices, each conditional on one parent label.

use anyhow::{Result, ensure};

use super::{Kind, Label, Rate, Subtask};

/// One choice that a system makes about an item, given the parent label.
///
/// A subtask of kind `one` has a question per parent label, with the siblings as options.
/// A subtask of kind `any` has a question per label, with the options "applies" and "does not".
#[derive(Clone, Debug)]
pub struct Question {
    /// The subtask's name, followed by `:` and a label's name if the subtask has several questions.
    pub name: String,
    /// Index of its subtask.
    pub subtask: usize,
    /// The subtask's kind.
    pub kind: Kind,
    /// The label, in the parent subtask, that the question takes for granted.
    pub given: Option<usize>,
    /// Indices of the subtask's labels: the options, or the single label asked about.
    pub labels: Vec<usize>,
}

impl Question {
    pub(super) fn all(subtasks: &[Subtask]) -> Vec<Self> {
        let mut questions = Vec::new();
        for (index, subtask) in subtasks.iter().enumerate() {
            let mut groups: Vec<Self> = Vec::new();
            for (at, label) in subtask.labels[..subtask.own].iter().enumerate() {
                let siblings = groups.iter_mut().find(|group| group.given == label.parent);
                if let (Kind::One, Some(group)) = (subtask.kind, siblings) {
                    group.labels.push(at);
                    continue;
                }
                let about = match subtask.kind {
                    Kind::One => label.ancestors.last().unwrap_or(&label.name),
                    Kind::Any => &label.name,
                };
                groups.push(Self {
                    name: format!("{}:{about}", subtask.name),
                    subtask: index,
                    kind: subtask.kind,
                    given: label.parent,
                    labels: vec![at],
                });
            }
            if let [only] = &mut groups[..] {
                only.name.clone_from(&subtask.name);
            }
            questions.extend(groups);
        }
        questions
    }

    /// How many options it has.
    pub fn options(&self) -> usize {
        match self.kind {
            Kind::One => self.labels.len(),
            Kind::Any => 2,
        }
    }

    /// The names of the options in output files.
    pub fn option_names<'a>(&self, subtask: &'a Subtask) -> Vec<&'a str> {
        match self.kind {
            Kind::One => self.labels.iter().map(|&at| subtask.labels[at].name.as_str()).collect(),
            Kind::Any => vec!["yes", "no"],
        }
    }

    /// The option that the `chosen` labels of the subtask imply. There is none if they do not lie
    /// under the question's parent label.
    pub(crate) fn option_of(&self, subtask: &Subtask, chosen: &[usize]) -> Option<usize> {
        let found = self.labels.iter().position(|label| chosen.contains(label));
        let under = |&at: &usize| at < subtask.own && subtask.labels[at].parent == self.given;
        let applies = self.given.is_none() || chosen.iter().any(under);
        found.or((self.kind == Kind::Any && applies).then_some(1))
    }

    /// The base rate of each option. One option may go without a rate, and gets the remainder.
    pub(crate) fn rates(
        &self,
        subtask: &Subtask,
        rate: impl Fn(&Label) -> Option<f64>,
    ) -> Option<Vec<f64>> {
        let mut rates: Vec<_> = self.labels.iter().map(|&at| rate(&subtask.labels[at])).collect();
        rates.resize(self.options(), None);
        let declared: f64 = rates.iter().flatten().sum();
        match rates.iter().filter(|rate| rate.is_none()).count() {
            0 => Some(rates.iter().flatten().map(|rate| rate / declared).collect()),
            1 => Some(rates.iter().map(|rate| rate.unwrap_or(1.0 - declared)).collect()),
            _ => None,
        }
    }

    pub(super) fn check_rates(&self, subtask: &Subtask) -> Result<()> {
        let fields: [fn(&Label) -> &Rate; 2] = [|l| &l.vote_share, |l| &l.hard_share];
        for field in fields {
            for language in self.labels.iter().flat_map(|&at| field(&subtask.labels[at]).0.keys()) {
                let rates = self.rates(subtask, |label| field(label).of(Some(language)));
                ensure!(
                    rates.is_some_and(|rates| rates.iter().all(|rate| *rate > 0.0)),
                    "`{}`: give shares for `{language}` to every label, or to all but one and leave that one a remainder",
                    self.name
                );
            }
        }
        Ok(())
    }
}
