//! Gathers the engine's answers as evidence.

use std::io::Write;

use anyhow::{Context, Result};

use super::dump;
use crate::engine::{Cached, Lookup};
use crate::evidence::Evidence;
use crate::llm::planner::{Planner, Wanted, Window};
use crate::llm::stream::{Gather, stream};

/// What one prompt has gathered so far.
pub struct Tally {
    pub evidence: Evidence,
    pub tokens: u64,
    pub seconds: f64,
    /// How many items have their texts cut to fit the context.
    pub truncated: usize,
}

pub struct Session<'a, 'out> {
    planner: &'a Planner<'a>,
    dump: Option<&'a mut (dyn Write + 'out)>,
    pub tallies: Vec<Tally>,
}

impl<'a, 'out> Session<'a, 'out> {
    pub fn new(planner: &'a Planner<'a>, dump: Option<&'a mut (dyn Write + 'out)>) -> Self {
        let tally = |(evidence, truncated)| Tally { evidence, tokens: 0, seconds: 0.0, truncated };
        Self { planner, dump, tallies: planner.blanks().map(tally).collect() }
    }

    /// Gets the wanted answers.
    pub fn ask(&mut self, engine: &mut Cached<'_>, wanted: Wanted<'_>) -> Result<()> {
        stream(self.planner, engine, wanted, self)
    }
}

impl Gather for Session<'_, '_> {
    type Value = f32;

    fn look_up(&self, engine: &mut Cached<'_>, window: &Window) -> Result<(Lookup<f32>, u64)> {
        let lookup = engine.look_up(&window.queries)?;
        let tokens = engine.cost(&window.queries, &lookup);
        Ok((lookup, tokens))
    }

    fn record(
        &mut self,
        engine: &mut Cached<'_>,
        window: Window,
        lookup: Lookup<f32>,
    ) -> Result<()> {
        let answers = engine.complete(&window.queries, lookup)?;
        for asked in &window.asked {
            let (tally, range) = (&mut self.tallies[asked.prompt], &asked.queries);
            let (answers, queries) = (&answers[range.clone()], &window.queries[range.clone()]);
            tally.tokens += queries.iter().map(|query| query.tokens.len() as u64).sum::<u64>();
            tally.seconds += answers.iter().map(|(_, seconds)| seconds).sum::<f64>();
            for slot in &asked.slots {
                let values = slot.read(|query| &answers[query].0);
                if let Some(out) = &mut self.dump {
                    dump::write(*out, self.planner.job, asked, slot, queries, &values)
                        .context("cannot write --dump-queries")?;
                }
                tally.evidence[asked.item][asked.reading].answers[slot.question] =
                    values.into_iter().map(|(logprob, _)| logprob).collect();
            }
        }
        Ok(())
    }
}
