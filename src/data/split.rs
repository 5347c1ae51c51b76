//! The stratified splitter, which makes all folds, hold-out sets and a sweep's growing samples.

use std::collections::BTreeMap;

/// A seeded order of items in which every stretch is stratified, and items with the same text are
/// adjacent. It does not depend on the order in which the items were given.
pub struct Split {
    /// For each item, the position in that order of the first item with the same text.
    ranks: Vec<usize>,
}

impl Split {
    /// Takes each item's [`wording`](super::Item::wording) and stratum.
    pub fn new<S: Ord>(items: impl IntoIterator<Item = (impl AsRef<str>, S)>, seed: u64) -> Self {
        let mut texts: BTreeMap<u128, (Option<S>, Vec<usize>)> = BTreeMap::new();
        let mut ranks = Vec::new();
        for (text, stratum) in items {
            let mut draw = [0; 16];
            let mut hasher = blake3::Hasher::new();
            hasher.update(&seed.to_le_bytes()).update(text.as_ref().as_bytes());
            hasher.finalize_xof().fill(&mut draw);
            // If copies of a text lie in several strata, they all count in the greatest.
            let (last, copies) = texts.entry(u128::from_le_bytes(draw)).or_default();
            *last = last.take().max(Some(stratum));
            copies.push(ranks.len());
            ranks.push(0);
        }
        let mut strata: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (draw, (stratum, copies)) in texts {
            strata.entry(stratum).or_default().push((draw, copies));
        }
        let mut placed = Vec::new();
        for texts in strata.into_values() {
            // Each stratum is spread evenly from a random offset, so that small strata do not all
            // land at the same positions.
            let size: usize = texts.iter().map(|(_, copies)| copies.len()).sum();
            let mut before = f64::from(texts[0].0 as u32) / f64::from(u32::MAX);
            for (_, copies) in texts {
                let place = before / size as f64;
                before += copies.len() as f64;
                placed.push((place, copies));
            }
        }
        placed.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut rank = 0;
        for (_, copies) in placed {
            copies.iter().for_each(|&at| ranks[at] = rank);
            rank += copies.len();
        }
        Self { ranks }
    }

    /// By item, whether it is among the first `count`, or is a copy of one that is.
    pub fn first(&self, count: usize) -> Vec<bool> {
        self.ranks.iter().map(|&rank| rank < count).collect()
    }

    /// By item, which of `count` folds of about equal size holds it.
    pub fn folds(&self, count: usize) -> Vec<usize> {
        self.ranks.iter().map(|rank| rank * count / self.ranks.len()).collect()
    }
}
