//! A seeded sample of a dataset.

use std::collections::BTreeMap;

use super::Dataset;

impl Dataset {
    /// Keeps `limit` items, as evenly spread over the languages as they allow, in file order.
    ///
    /// With `labelled_first`, it keeps labelled items before any other, and ignores the languages
    /// so that both kinds are random samples of the file.
    ///
    /// The choice depends only on the seed, the languages and the ids, or the texts where there are
    /// no ids. A smaller sample is part of a larger one.
    pub(crate) fn sample(mut self, limit: usize, seed: u64, labelled_first: bool) -> Self {
        let mut languages: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (at, item) in self.items.iter().enumerate() {
            let key = if item.numbered { &item.text } else { &item.id };
            let mut hasher = blake3::Hasher::new();
            let hash = hasher.update(&seed.to_le_bytes()).update(key.as_bytes()).finalize();
            // Copies of a text have the same hash, so their labels break the tie.
            let labels: Vec<_> = item.gold.iter().map(|gold| &gold.hard).collect();
            let rank = (*hash.as_bytes(), labels, &item.votes);
            let later = labelled_first && !item.is_labelled();
            let language = item.lang.as_deref().filter(|_| !labelled_first);
            languages.entry(language).or_default().push(((later, rank), at));
        }
        // The languages take turns: each gives its first item before any gives its second.
        let mut order = Vec::new();
        for mut items in languages.into_values() {
            items.sort_unstable();
            order.extend(items.into_iter().enumerate());
        }
        order.sort_unstable();
        let mut chosen = vec![false; self.items.len()];
        order.into_iter().take(limit).for_each(|(_, (_, at))| chosen[at] = true);
        let mut chosen = chosen.into_iter();
        self.items.retain(|_| chosen.next() == Some(true));
        self
    }
}
