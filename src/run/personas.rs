//! What a run expects of each annotator, where its system answered as each.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::Run;
use crate::decide::{self, Decoding, Member};
use crate::task::{Labelling, Verdict};

impl Run {
    /// By place in the item's panel, the verdicts that the system gave as that annotator.
    pub(super) fn personas(
        &self,
        item: usize,
        member: &Member<'_>,
        decoding: &Decoding,
    ) -> BTreeMap<usize, Vec<Verdict>> {
        let mut readings: BTreeMap<usize, Vec<_>> = BTreeMap::new();
        for reading in &self.evidence[item] {
            reading
                .persona
                .into_iter()
                .for_each(|seat| readings.entry(seat).or_default().push(reading));
        }
        let verdicts = readings.into_iter().map(|(seat, own)| {
            let beliefs = decide::fuse(&self.task, own, decoding.fusion);
            (seat, decoding.predict(&self.task, member, &beliefs))
        });
        verdicts.collect()
    }

    /// Adds each annotator's labels to the predictions, by the `decoding` that made an item's. One
    /// for whom the system did not speak gets the item's.
    pub(super) fn with_personas<'a>(
        &self,
        mut predictions: Labelling,
        decoding: impl Fn(usize) -> &'a Decoding + Sync,
    ) -> Labelling {
        let members = self.members();
        let labels = |item: usize| {
            let own = self.personas(item, &members[item], decoding(item));
            let seats =
                0..if own.is_empty() { 0 } else { self.panels[self.keys[item].panel].len() };
            let of_subtask = |at: usize| {
                let verdict = |seat| own.get(&seat).map_or(&predictions[at][item], |all| &all[at]);
                seats.clone().map(|seat| verdict(seat).hard.clone()).collect()
            };
            (0..predictions.len()).filter(|_| !own.is_empty()).map(of_subtask).collect()
        };
        let labels: Vec<Vec<_>> = (0..self.keys.len()).into_par_iter().map(labels).collect();
        for (item, labels) in labels.into_iter().enumerate() {
            predictions.iter_mut().zip(labels).for_each(|(all, each)| all[item].each = each);
        }
        predictions
    }
}
