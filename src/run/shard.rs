//! Splits a run into parts for a cluster, and joins them again.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::identity::differences;
use super::{Key, Run};
use crate::data::faults::examples;
use crate::data::{Categories, Item};
use crate::evidence::Stats;

const MAX_SHARDS: usize = 100_000;

/// Part `index` of `count`, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text
            .split_once('/')
            .and_then(|(k, n)| Some(Self { index: k.parse().ok()?, count: n.parse().ok()? }));
        let valid = parsed
            .filter(|shard| (1..=shard.count).contains(&shard.index) && shard.count <= MAX_SHARDS);
        valid.ok_or(format!("expected K/N, with K from 1 to N and N at most {MAX_SHARDS}"))
    }
}

impl Shard {
    /// Its name in a folder or file.
    pub(crate) fn name(self) -> String {
        format!("shard-{}-of-{}", self.index, self.count)
    }

    /// Deals whole panels, the largest first, to whichever shard has least. An item without
    /// annotators goes alone. The file's order plays no part. Returns this shard's indices, sorted.
    pub(super) fn deal(self, items: &[Item]) -> Vec<usize> {
        let mut panels: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (at, item) in items.iter().enumerate() {
            let alone = item.annotators.is_empty().then_some(&item.id);
            panels.entry((&item.annotators, alone)).or_default().push(at);
        }
        let mut panels: Vec<Vec<usize>> = panels.into_values().collect();
        panels.sort_by_key(|panel| Reverse(panel.len()));
        let mut loads: std::collections::BinaryHeap<_> =
            (1..=self.count).map(|index| Reverse((0, index))).collect();
        let mut kept = Vec::new();
        for panel in panels {
            let Some(mut lightest) = loads.peek_mut() else { break };
            lightest.0.0 += panel.len();
            if lightest.0.1 == self.index {
                kept.extend(panel);
            }
        }
        kept.sort_unstable();
        kept
    }
}

impl Run {
    /// Joins all the shards of one run, then calibrates and scores the whole.
    pub(crate) fn merge(mut shards: Vec<Self>) -> Result<Self> {
        shards.sort_by_key(|run| run.record.shard.map(|shard| shard.index));
        check(&shards)?;
        let gold = vec![Vec::new(); shards[0].gold.len()];
        let mut whole = Self { keys: Vec::new(), evidence: Vec::new(), gold, ..shards[0].clone() };
        let mut items: Vec<(&Self, usize)> =
            shards.iter().flat_map(|run| (0..run.keys.len()).map(move |at| (run, at))).collect();
        items.sort_by_key(|(run, at)| run.keys[*at].row);
        whole.categories = Categories::gather(&Vec::from_iter(
            items.iter().map(|(run, at)| (&run.categories, *at)),
        ));
        let mut panels = IndexSet::new();
        for (run, at) in items {
            let panel = panels.insert_full(&run.panels[run.keys[at].panel]).0;
            whole.keys.push(Key { panel, ..run.keys[at].clone() });
            whole.evidence.push(run.evidence[at].clone());
            whole.gold.iter_mut().zip(&run.gold).for_each(|(all, part)| all.push(part[at].clone()));
        }
        whole.record.stats = Stats::default();
        shards.iter().for_each(|run| whole.record.stats += run.record.stats.clone());
        let devices: IndexSet<&str> =
            shards.iter().filter_map(|run| run.record.system.device.as_deref()).collect();
        let ids: HashSet<&str> = whole.keys.iter().map(|key| key.id.as_str()).collect();
        let (found, expected) = (whole.keys.len(), whole.record.data.items);
        ensure!(
            ids.len() == expected && found == expected,
            "the shards hold {found} items, {} of them distinct, but the data has {expected}",
            ids.len()
        );
        whole.panels = panels.into_iter().cloned().collect();
        whole.record.system.device =
            (!devices.is_empty()).then(|| Vec::from_iter(devices).join("; "));
        (whole.record.shard, whole.record.identity.shard) = (None, None);
        whole.groups(&whole.record.by)?;
        whole.decide();
        whole.name = whole.record.default_name();
        Ok(whole)
    }
}

fn check(shards: &[Run]) -> Result<()> {
    let first = shards.first().context("there are no shards to merge")?;
    let shard = |run: &Run| {
        run.record.shard.with_context(|| format!("{} is a whole run, not a shard", run.name))
    };
    let (count, mut seen) = (shard(first)?.count, HashSet::new());
    for run in shards {
        let (a, b) = (&first.name, &run.name);
        ensure!(shard(run)?.count == count, "{a} and {b} differ in their number of shards");
        if let Some(what) = differences(&first.record.identity, &run.record.identity, "shard") {
            anyhow::bail!("{a} and {b} differ in {what}, so they are not shards of one run");
        }
        let index = shard(run)?.index;
        ensure!(seen.insert(index), "shard {index}/{count} is given twice");
    }
    let missing = (1..=count).filter(|index| !seen.contains(index));
    let missing: Vec<String> = missing.map(|index| format!("{index}/{count}")).collect();
    ensure!(missing.is_empty(), "shards are missing: {}", examples(&missing, 10));
    Ok(())
}
