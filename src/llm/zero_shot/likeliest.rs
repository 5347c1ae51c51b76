//! What a model would write where its answer is read.

use anyhow::Result;
use indexmap::IndexMap;

use crate::engine::{Cached, Query, Readout, Token};
use crate::evidence::{Continuations, Evidence, label_mass};
use crate::llm::planner::Planner;

/// Below this share of the probability on the labels, a model would mostly say something else.
pub const LOW_MASS: f64 = 0.5;

/// How many items are looked at, and how many tokens are reported.
const ITEMS: usize = 4;
const TOKENS: usize = 5;

/// The question in which least falls on the labels, if that is low.
pub fn weakest(evidence: &Evidence, questions: usize) -> Option<usize> {
    let masses = (0..questions).filter_map(|at| Some((label_mass(evidence, at..at + 1)?, at)));
    let least = masses.min_by(|a, b| a.0.total_cmp(&b.0));
    least.filter(|(mass, _)| *mass < LOW_MASS).map(|(_, at)| at)
}

/// The likeliest first tokens of the answers to those `questions` for which the engine can tell,
/// as means over a few items. Unless it may `compute`, only the cache is asked.
pub fn continuations(
    planner: &Planner<'_>,
    engine: &mut Cached<'_>,
    questions: &[usize],
    compute: bool,
) -> Result<Vec<Continuations>> {
    let (mut asked, mut queries) = (Vec::new(), Vec::new());
    for (way, planned) in planner.first(ITEMS)?.into_iter().filter(|(way, _)| way.reading == 0) {
        for slot in way.slots.iter().filter(|slot| questions.contains(&slot.question)) {
            let readouts = vec![Readout { position: slot.position as u32, token: 0 }];
            queries.push(Query { tokens: planned[slot.query].tokens.clone(), readouts });
            asked.push(slot.question);
        }
    }
    let mut sums: IndexMap<usize, (f64, IndexMap<Token, f64>)> = IndexMap::new();
    for (question, found) in asked.into_iter().zip(engine.likeliest(&queries, compute)?) {
        for top in found {
            let (count, tokens) = sums.entry(question).or_default();
            *count += 1.0;
            for [token, log] in top {
                *tokens.entry(token as Token).or_default() += f64::from(log).exp();
            }
        }
    }
    let ranked = |(question, (count, tokens)): (usize, (f64, IndexMap<Token, f64>))| {
        let tokens = tokens.sorted_by(|_, a, _, b| b.total_cmp(a)).take(TOKENS);
        let spelt = |(token, sum)| Ok((planner.format.vocabulary.decode(&[token])?, sum / count));
        let question = planner.job.task.questions[question].name.clone();
        Ok(Continuations { question, tokens: tokens.map(spelt).collect::<Result<_>>()? })
    };
    sums.into_iter().map(ranked).collect()
}
