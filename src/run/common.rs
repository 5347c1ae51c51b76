//! Finds a run's items elsewhere: in a data file, which has their texts, or in other runs.

use std::collections::{HashMap, HashSet, VecDeque};

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::{Key, Run};
use crate::data::{Categories, Dataset, Item};
use crate::hash;
use crate::task::Verdict;

impl Run {
    /// By item, the dataset's item with the same text, if it has one. No two get the same. Ids only
    /// tell copies of a text apart, since a row's number may differ between files.
    pub(crate) fn find<'a>(&self, dataset: &'a Dataset) -> Vec<Option<&'a Item>> {
        let known: HashSet<&String> = self.keys.iter().map(|key| &key.digest).collect();
        // The file may be a CSV that `items --out` wrote.
        let digest = |item: &Item| {
            let own = Some(item.digest()).filter(|own| known.contains(own));
            own.unwrap_or_else(|| item.restored_digest())
        };
        let digests: Vec<String> = dataset.items.par_iter().map(digest).collect();
        let described = || dataset.items.iter().zip(&digests);
        let mut free: HashMap<_, _> =
            described().map(|(item, own)| ((&item.id, own), item)).collect();
        let mut found: Vec<_> =
            self.keys.iter().map(|key| free.remove(&(&key.id, &key.digest))).collect();
        let mut copies: HashMap<&String, VecDeque<&Item>> = HashMap::new();
        for (item, own) in described().filter(|(item, own)| free.contains_key(&(&item.id, *own))) {
            copies.entry(own).or_default().push_back(item);
        }
        for (key, place) in self.keys.iter().zip(&mut found).filter(|(_, own)| own.is_none()) {
            *place = copies.get_mut(&key.digest).and_then(VecDeque::pop_front);
        }
        found
    }

    /// The same as pairs of an index and an item. It is an error if there are none.
    pub(crate) fn pair<'a>(&self, dataset: &'a Dataset) -> Result<Vec<(usize, &'a Item)>> {
        let found = self.find(dataset).into_iter().enumerate();
        let pairs: Vec<_> = found.filter_map(|(at, item)| Some((at, item?))).collect();
        let (name, own) = (&self.name, &self.record.data.name);
        ensure!(
            !pairs.is_empty(),
            "{} has none of the texts of {name}, which was made on {own}; pass that file, with the same --column flags",
            dataset.name
        );
        Ok(pairs)
    }

    /// Takes the gold of the paired items, if any is labelled. Returns for how many that differs.
    pub(crate) fn adopt_gold(&mut self, pairs: &[(usize, &Item)]) -> usize {
        let labelled = pairs.iter().any(|(_, item)| item.is_labelled());
        let adopt = |&(at, item): &(usize, &Item)| {
            let mut changed = false;
            for (all, (gold, votes)) in self.gold.iter_mut().zip(item.gold.iter().zip(&item.votes))
            {
                changed |= !alike(&all[at], gold);
                all[at] = Verdict { each: votes.clone(), ..gold.clone() };
            }
            usize::from(changed)
        };
        pairs.iter().filter(|_| labelled).map(adopt).sum()
    }

    /// Leaves each run the items that all of them have, by id and text, and scores it on those.
    pub(crate) fn keep_common(runs: &mut [Self]) -> Result<()> {
        fn index(run: &Run) -> HashMap<(&str, &str), usize> {
            run.keys.iter().map(|key| (&key.id[..], &key.digest[..])).zip(0..).collect()
        }
        let first = &runs[0];
        // By common item, its index in each run so far.
        let mut places: Vec<Vec<usize>> = (0..first.keys.len()).map(|at| vec![at]).collect();
        for run in &runs[1..] {
            first.check_same_task(run)?;
            let (theirs, a, b) = (index(run), &first.name, &run.name);
            places.retain_mut(|all| {
                let Key { id, digest, .. } = &first.keys[all[0]];
                theirs.get(&(&id[..], &digest[..])).map(|&at| all.push(at)).is_some()
            });
            ensure!(
                !places.is_empty(),
                "{b} has none of the items that the runs before it share, starting with {a}; name only runs on one set of data"
            );
            for all in &places {
                let (x, y) = (all[0], all[all.len() - 1]);
                let same = first.gold.iter().zip(&run.gold).all(|(a, b)| alike(&a[x], &b[y]));
                ensure!(same, "{a} and {b} have different gold for item {}", first.keys[x].id);
            }
        }
        let fingerprint = hash::short(&(&first.record.data.fingerprint, &places));
        for (at, run) in runs.iter_mut().enumerate() {
            run.keep(&Vec::from_iter(places.iter().map(|all| all[at])), &fingerprint);
        }
        Ok(())
    }

    fn keep(&mut self, items: &[usize], fingerprint: &str) {
        fn pick<T: Clone>(all: &mut Vec<T>, items: &[usize]) {
            *all = items.iter().map(|&at| all[at].clone()).collect();
        }
        pick(&mut self.keys, items);
        pick(&mut self.evidence, items);
        self.predictions.iter_mut().chain(&mut self.gold).for_each(|all| pick(all, items));
        let places = Vec::from_iter(items.iter().map(|&at| (&self.categories, at)));
        self.categories = Categories::gather(&places);
        let data = &mut self.record.data;
        (data.items, data.fingerprint, data.common) = (items.len(), fingerprint.to_owned(), true);
        self.record.raw_metrics = None;
        self.score_predictions();
    }
}

fn alike(a: &Verdict, b: &Verdict) -> bool {
    a.soft == b.soft && a.differing(b).map_or(a.hard == b.hard, |labels| labels.is_empty())
}
