//! A part of a dataset that is scored on its own.

use std::borrow::Cow;

use super::{Labelling, Task, Verdict, Votes};

/// The name of the slice that holds everything.
pub const ALL: &str = "all";

/// Some items, and in them perhaps only some annotators.
#[derive(Clone, Debug)]
pub struct Slice {
    /// A language, or `COLUMN=VALUE`.
    pub name: String,
    /// Indices of the items.
    pub items: Vec<usize>,
    /// For each item, the positions in its panel of the annotators who count. `None` is everyone.
    pub seats: Option<Vec<Vec<usize>>>,
}

/// A slice's verdicts, by subtask and item.
pub type Sliced<'a> = Vec<Vec<Cow<'a, Verdict>>>;

impl Slice {
    /// The slice that holds all items of a dataset of this size.
    pub fn all(items: usize) -> Self {
        Self { name: ALL.to_owned(), items: (0..items).collect(), seats: None }
    }

    /// The gold of the slice's items. For a group of annotators, it is worked out again from their
    /// votes alone.
    pub fn gold<'a>(&self, task: &Task, gold: &'a Labelling) -> Sliced<'a> {
        let mut sliced = self.pick(gold);
        for at in (0..self.items.len()).filter(|_| self.seats.is_some()) {
            let votes = |own: &Vec<Cow<'_, Verdict>>| own.get(at).map(|v| v.each.clone());
            let votes: Vec<Votes> =
                sliced.iter().map(|own| votes(own).unwrap_or_default()).collect();
            let verdicts = task.gold(&votes, &[]).into_iter().zip(votes);
            for (own, (verdict, each)) in sliced.iter_mut().zip(verdicts) {
                if let Some(place) = own.get_mut(at) {
                    *place = Cow::Owned(Verdict { each, ..verdict });
                }
            }
        }
        sliced
    }

    /// The verdicts of the slice's items, keeping only its own annotators' labels in `each`.
    pub fn pick<'a>(&self, labelling: &'a Labelling) -> Sliced<'a> {
        let one = |at: usize, verdict: &'a Verdict| match &self.seats {
            Some(seats) if !verdict.each.is_empty() => {
                let each = seats[at].iter().map(|&seat| verdict.each.get(seat).cloned().flatten());
                let (hard, soft) = (verdict.hard.clone(), verdict.soft.clone());
                Cow::Owned(Verdict { hard, soft, each: each.collect() })
            }
            _ => Cow::Borrowed(verdict),
        };
        let subtask = |all: &'a Vec<Verdict>| {
            let items = self.items.iter().enumerate();
            items.filter_map(|(at, &item)| Some(one(at, all.get(item)?))).collect()
        };
        labelling.iter().map(subtask).collect()
    }
}
