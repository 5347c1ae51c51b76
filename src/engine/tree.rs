//! Plans batches for sorted queries, so that each shared prefix is computed once.
//!
//! Sorted order is a depth-first walk of the prefix tree. A batch therefore needs nothing from
//! earlier ones but the path on which the last one stopped, which bounds the memory.

use std::ops::Range;

use super::{Token, shared_prefix};

/// A prefix is a trunk if it has this many tokens, and its branches fill this many batches.
const TRUNK_LENGTH: usize = 64;
const TRUNK_BATCHES: usize = 4;

/// A run of tokens of one query, in one batch. It has a sequence of its own in the KV cache.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Branch {
    /// The queries that have exactly these tokens.
    pub queries: Range<usize>,
    /// The positions to compute. If they reach the end, the batch answers the queries.
    pub positions: Range<usize>,
    /// How many leading tokens come from the path that the previous batch stopped on.
    pub inherited: usize,
}

/// The most that one batch may hold.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub tokens: usize,
    pub branches: usize,
}

/// The nodes that each of the sorted queries adds to their prefix tree.
pub fn new_tokens(queries: &[impl AsRef<[Token]>]) -> impl Iterator<Item = u64> {
    (0..queries.len()).map(|at| (queries[at].as_ref().len() - shared(queries, at)) as u64)
}

/// Cuts a list into at most `count` stretches of nearly equal cost, none empty.
pub fn stretches(costs: &[u64], count: usize) -> Vec<Range<usize>> {
    let (total, count) = (costs.iter().sum::<u64>(), count as u64);
    let (mut stretches, mut start, mut sum) = (Vec::new(), 0, 0);
    for (at, cost) in costs.iter().enumerate() {
        sum += cost;
        let done = stretches.len() as u64 + 1;
        if at + 1 == costs.len() || (done < count && sum * count >= total * done) {
            stretches.push(std::mem::replace(&mut start, at + 1)..at + 1);
        }
    }
    stretches
}

fn shared(queries: &[impl AsRef<[Token]>], at: usize) -> usize {
    at.checked_sub(1)
        .map_or(0, |before| shared_prefix(queries[before].as_ref(), queries[at].as_ref()))
}

/// Whether query `at` starts a long prefix that several batches will read, such as a new panel.
fn opens_trunk(queries: &[impl AsRef<[Token]>], at: usize, capacity: Capacity) -> bool {
    let (depth, mut tokens) = (shared(queries, at) + TRUNK_LENGTH, 0);
    for later in at + 1..queries.len() {
        let shared = shared(queries, later);
        tokens += queries[later].as_ref().len() - shared;
        if shared < depth || tokens > TRUNK_BATCHES * capacity.tokens {
            return shared >= depth;
        }
    }
    false
}

/// Cuts the prefix tree into full batches. A trunk starts a batch, which puts it beside its own
/// prefix in the KV cache, where attention reads it in fewer tiles. The KV cache starts with
/// `known` tokens of the first query.
pub fn shared_batches(
    queries: &[impl AsRef<[Token]>],
    known: usize,
    capacity: Capacity,
) -> Vec<Vec<Branch>> {
    let (mut batches, mut batch) = (Vec::new(), Vec::<Branch>::new());
    let (mut room, mut first) = (capacity.tokens, 0);
    for equal in queries.chunk_by(|a, b| a.as_ref() == b.as_ref()) {
        let length = equal[0].as_ref().len();
        let mut start = if first == 0 { known } else { shared(queries, first) };
        if !batch.is_empty() && opens_trunk(queries, first, capacity) {
            batches.push(std::mem::take(&mut batch));
            room = capacity.tokens;
        }
        while start < length {
            let end = length.min(start + room);
            let inherited = batch.last().map_or(start, |before| before.inherited.min(start));
            let queries = first..first + equal.len();
            batch.push(Branch { queries, positions: start..end, inherited });
            room -= end - start;
            start = end;
            if room == 0 || batch.len() == capacity.branches {
                batches.push(std::mem::take(&mut batch));
                room = capacity.tokens;
            }
        }
        first += equal.len();
    }
    batches.extend((!batch.is_empty()).then_some(batch));
    batches
}

/// Packs whole queries side by side, for models that cannot share a prefix.
/// The capacity must be at least the longest query.
pub fn separate_batches(queries: &[impl AsRef<[Token]>], capacity: Capacity) -> Vec<Vec<Branch>> {
    let mut batches: Vec<Vec<Branch>> = Vec::new();
    let (mut room, mut first) = (0, 0);
    for equal in queries.chunk_by(|a, b| a.as_ref() == b.as_ref()) {
        let length = equal[0].as_ref().len();
        let branch =
            Branch { queries: first..first + equal.len(), positions: 0..length, inherited: 0 };
        match batches.last_mut() {
            Some(batch) if length <= room && batch.len() < capacity.branches => batch.push(branch),
            _ => {
                batches.push(vec![branch]);
                room = capacity.tokens;
            }
        }
        room -= length;
        first += equal.len();
    }
    batches
}

/// The branches of a batch whose paths run through `position` of branch `at`.
pub fn branches_through(batch: &[Branch], at: usize, position: usize) -> Range<usize> {
    let later = batch[at + 1..].iter().take_while(|later| later.positions.start > position);
    at..at + 1 + later.count()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::engine::Query;

    fn query(tokens: Vec<u32>) -> Query {
        Query { tokens, readouts: Vec::new() }
    }

    #[test]
    fn stretches_share_the_cost_and_cover_the_list() {
        assert_eq!(stretches(&[9, 1, 1, 1, 6, 0], 2), [0..1, 1..6]);
        assert_eq!(stretches(&[1, 1], 5), [0..1, 1..2]);
    }

    #[test]
    fn only_a_prefix_that_several_batches_read_cuts_one_short() {
        let sizes = |items: u32| {
            let query = |(panel, item)| query([vec![panel; 70], vec![item; 10]].concat());
            let pairs = (0..2).flat_map(|panel| (0..items).map(move |item| (panel, item)));
            let queries: Vec<Query> = pairs.map(query).collect();
            let capacity = Capacity { tokens: 100, branches: 99 };
            let size = |batch: Vec<Branch>| batch.iter().map(|b| b.positions.len()).sum::<usize>();
            let batches = shared_batches(&Vec::from_iter(&queries), 0, capacity);
            batches.into_iter().map(size).collect::<Vec<_>>()
        };
        assert_eq!(sizes(5), [100, 100, 40]);
        assert_eq!(sizes(45), [[100, 100, 100, 100, 100, 20]; 2].concat());
    }

    #[test]
    fn every_branch_sees_its_own_prefix_and_each_node_is_computed_once() {
        for seed in 0..300 {
            let random = &mut ChaCha8Rng::seed_from_u64(seed);
            let mut queries = Vec::new();
            for _ in 0..random.random_range(1..40) {
                let length = random.random_range(1..12);
                queries.push(query((0..length).map(|_| random.random_range(0..2)).collect()));
            }
            queries.sort();
            let queries: Vec<&Query> = queries.iter().collect();
            let (tokens, branches) = (random.random_range(1..20), random.random_range(1..6));
            let capacity = Capacity { tokens, branches };

            let known = random.random_range(0..queries[0].tokens.len());
            let mut path = queries[0].tokens[..known].to_vec();
            let (mut answered, mut computed) = (Vec::new(), known);
            for batch in shared_batches(&queries, known, capacity) {
                let mut paths: Vec<Vec<u32>> =
                    batch.iter().map(|b| path[..b.inherited].to_vec()).collect();
                let before = computed;
                for (at, branch) in batch.iter().enumerate() {
                    let tokens = &queries[branch.queries.start].tokens;
                    for position in branch.positions.clone() {
                        branches_through(&batch, at, position)
                            .for_each(|b| paths[b].push(tokens[position]));
                        computed += 1;
                    }
                    assert_eq!(paths[at], tokens[..branch.positions.end], "seed {seed}");
                    if branch.positions.end == tokens.len() {
                        answered.extend(branch.queries.clone());
                    }
                }
                assert!(computed - before <= capacity.tokens && batch.len() <= capacity.branches);
                path = paths.pop().unwrap();
            }
            let prefixes =
                queries.iter().flat_map(|q| (1..=q.tokens.len()).map(|n| &q.tokens[..n]));
            let nodes = prefixes.collect::<HashSet<_>>().len();
            assert_eq!(answered, Vec::from_iter(0..queries.len()));
            assert_eq!((computed, new_tokens(&queries).sum::<u64>()), (nodes, nodes as u64));
        }
    }
}
