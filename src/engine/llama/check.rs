//! Checks that a device gives a query the same answer in a packed batch as alone.

use anyhow::{Result, ensure};

use super::lane::Lane;
use super::{Attention, backend, score};
use crate::engine::{Finished, Query, Readout, Token};

pub(super) const QUERIES: u32 = 6;
const READOUTS: u32 = 32;

/// The tokens that all queries start with, and the most that one has. Backends multiply a few
/// tokens with other kernels than many, and only the packed batch has many.
const PREFIX: u32 = 12;
pub(super) const LONGEST: usize = (PREFIX + 4 * QUERIES) as usize;

/// The most that log-probabilities may differ, in nats and as a root mean square, with F16 or F32
/// weights and with coarser ones. A wrong mask or stale logits move them by a nat or more.
const PRECISE: f32 = 0.05;
const COARSE: f32 = 0.5;

pub(super) fn packed_against_alone(lane: &mut Lane<'_>, precise: bool) -> Result<()> {
    let queries = queries(lane.vocabulary(), lane.layout.attention);
    backend::forget_errors();
    // The answers that are compared must share nothing.
    lane.last = None;
    let mut ask = |queries: &[Query]| {
        let mut answers = Vec::new();
        lane.context.clear_kv_cache();
        score::answer(lane, &Vec::from_iter(queries), &mut |batch: Finished<Vec<f32>>| {
            answers.extend(batch.results.into_iter().flat_map(|(_, values)| values));
            backend::no_error_logged()
        })?;
        Ok(answers)
    };
    let alone = queries.chunks(1).map(&mut ask).collect::<Result<Vec<_>>>()?;
    compare(&ask(&queries)?, &alone.concat(), precise)
}

/// Sorted queries of arbitrary tokens from the commoner half of the vocabulary.
fn queries(vocabulary: Token, attention: Attention) -> Vec<Query> {
    let token = |seed: u32| (vocabulary / 100 + seed * 37) % (vocabulary / 2).max(1);
    let query = |number: u32| {
        let own = (0..4 * (number + 1)).map(|at| token(PREFIX + 4 * QUERIES * number + at));
        let tokens: Vec<Token> = (0..PREFIX).map(token).chain(own).collect();
        let position = tokens.len() as u32 - u32::from(attention != Attention::Causal);
        Query {
            tokens,
            readouts: (0..READOUTS).map(|at| Readout { position, token: token(at) }).collect(),
        }
    };
    let mut queries: Vec<Query> = (0..QUERIES).map(query).collect();
    queries.sort();
    queries
}

fn compare(packed: &[f32], alone: &[f32], precise: bool) -> Result<()> {
    let squares = packed.iter().zip(alone).map(|(packed, alone)| (packed - alone).powi(2));
    let gap = (squares.sum::<f32>() / packed.len() as f32).sqrt();
    let allowed = if precise { PRECISE } else { COARSE };
    ensure!(
        gap <= allowed,
        "this GPU gives other answers in a packed batch than alone (off by {gap:.2} nats, where the weights' precision allows {allowed}), so it cannot be trusted with this model; update its driver, try --precision f32 with a checkpoint, or use --device cpu"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::tests::tiny;
    use super::*;
    use crate::progress::Silent;

    #[test]
    fn a_sound_device_passes_and_one_whose_branches_see_each_other_is_stopped() {
        let check = |attention| {
            let mut model = tiny(attention);
            let demand = |layout, batch| score::demand(layout, LONGEST, batch);
            // Without a causal mask, a shared prefix attends to the branches of other queries.
            model.layout.shares_prefixes = true;
            let job = super::super::loaded::Job {
                lanes: 1,
                long: false,
                request_count: usize::MAX,
                demand: &demand,
            };
            model.run(&job, &Silent, |mut lanes| packed_against_alone(&mut lanes[0], true))
        };
        check(Attention::Causal).unwrap();
        let error = check(Attention::Bidirectional { shift: true }).unwrap_err().to_string();
        assert!(error.contains("packed batch") && error.contains("--device cpu"), "{error}");
        assert!(compare(&[f32::NAN], &[0.0], false).is_err());
    }
}
