//! Turns worded questions into forward passes, for either kind of model.

use anyhow::{Context, Result, bail, ensure};
use indexmap::{IndexMap, IndexSet};
use rand::seq::index;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustc_hash::FxHashMap;

use super::script::Wording;
use super::{Choice, Encoder, Frame, Settings, Thoughts};
use crate::engine::{Query, Readout, Token};
use crate::model::Diffusion;

/// The place of one question's answer.
#[derive(Clone, Debug)]
pub struct Slot {
    /// Index of the question in the task.
    pub question: usize,
    /// Index of the query that shows the prompt with none of the answer.
    pub query: usize,
    /// Index of the answer's first token.
    pub position: usize,
    /// Each option's tokens.
    pub answers: Vec<Vec<Token>>,
    /// For each option, the log-probability of its tokens, and that of each way in which they go
    /// on into another option's.
    sums: Vec<(Sum, Vec<Sum>)>,
}

/// A log-probability, as a weighted sum of readouts.
type Sum = Vec<Term>;

#[derive(Clone, Copy, Debug)]
struct Term {
    /// Counted from the slot's first query.
    query: usize,
    readout: usize,
    weight: f64,
}

impl Slot {
    /// Given the values of the plan's queries, each option's log-probability, and the probability
    /// that its tokens go on into another option's. That share does not count for it.
    pub fn read<'a>(&self, values: impl Fn(usize) -> &'a [f32]) -> Vec<(f64, Option<f64>)> {
        let value = |term: &Term| f64::from(values(self.query + term.query)[term.readout]);
        let sum = |terms: &Sum| terms.iter().map(|term| term.weight * value(term)).sum::<f64>();
        let read = |(own, rivals): &(Sum, Vec<Sum>)| {
            let continued = rivals.iter().map(|rest| sum(rest).exp()).reduce(|a, b| a + b);
            // Engines compute in 32 bits, so a smaller remainder is rounding.
            let ends = (1.0 - continued.unwrap_or(0.0)).max(f32::EPSILON.into());
            (sum(own) + ends.ln(), continued)
        };
        self.sums.iter().map(read).collect()
    }
}

/// The queries for one way of asking about one item.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub queries: Vec<Query>,
    pub slots: Vec<Slot>,
}

impl Plan {
    /// Tokenizes the wording. `seed` decides the maskings, if the settings ask for random ones.
    pub fn new(
        wording: &Wording,
        frame: &Frame,
        thoughts: &Thoughts,
        settings: &Settings,
        diffusion: Option<Diffusion>,
        encoder: &mut Encoder<'_>,
        seed: u64,
    ) -> Result<Self> {
        if settings.sheet {
            let advice = "an answer sheet needs a diffusion model; try --prompt default";
            return Self::sheet(wording, frame, diffusion.context(advice)?, encoder);
        }
        let samples = if diffusion.is_some() { settings.samples } else { 0 };
        let mut plan = Self::default();
        for part in &wording.parts {
            let mut text = wording.input(frame, std::slice::from_ref(part));
            thoughts.append(&mut text, frame);
            text.push(&part.reply);
            let Choice { prompt, answers } = encoder.choice(&text, &part.answers)?;
            let (query, position) = (plan.queries.len(), prompt.len());
            let mut passes = Passes { position, diffusion, readouts: IndexMap::new() };
            let sums = passes.score(&answers, samples, seed);
            plan.queries.extend(passes.readouts.into_iter().map(|(tail, readouts)| Query {
                tokens: [&prompt[..], &tail].concat(),
                readouts: readouts.into_iter().collect(),
            }));
            plan.slots.push(Slot { question: part.index, query, position, answers, sums });
        }
        Ok(plan)
    }

    /// All questions in one message, and a reply with a line and a mask for each.
    fn sheet(
        wording: &Wording,
        frame: &Frame,
        diffusion: Diffusion,
        encoder: &mut Encoder<'_>,
    ) -> Result<Self> {
        let mut text = wording.input(frame, &wording.parts);
        let (mut tokens, mut readouts, mut slots) = (Vec::new(), Vec::new(), Vec::new());
        for part in &wording.parts {
            text.push(&part.reply);
            let Choice { prompt, answers } = encoder.choice(&text, &part.answers)?;
            let (position, mut sums) = (prompt.len(), Vec::new());
            for (tokens, answer) in answers.iter().zip(&part.answers) {
                let [token] = tokens[..] else {
                    let (rule, count) = ("on a sheet every answer must be one token", tokens.len());
                    bail!("{rule}, but `{answer}` has {count}; use option.letter");
                };
                sums.push((
                    vec![Term { query: 0, readout: readouts.len(), weight: 1.0 }],
                    Vec::new(),
                ));
                readouts.push(Readout { position: position as u32, token });
            }
            let intact = prompt.starts_with(&tokens);
            ensure!(intact, "on this sheet an answer merges with the next line");
            // The first option holds the place while the later lines are tokenized.
            tokens = [&prompt[..], &answers[0]].concat();
            text.push(&format!("{}\n", part.answers[0]));
            slots.push(Slot { question: part.index, query: 0, position, answers, sums });
        }
        slots.iter().for_each(|slot| tokens[slot.position] = diffusion.mask);
        tokens.extend(diffusion.end);
        let query = (!slots.is_empty()).then_some(Query { tokens, readouts });
        Ok(Self { queries: Vec::from_iter(query), slots })
    }
}

/// The passes that one slot's options share.
struct Passes {
    /// The prompt's length.
    position: usize,
    diffusion: Option<Diffusion>,
    /// What to read from each pass, by the tokens that follow its prompt.
    readouts: IndexMap<Vec<Token>, IndexSet<Readout>>,
}

impl Passes {
    fn score(&mut self, answers: &[Vec<Token>], samples: usize, seed: u64) -> Vec<(Sum, Vec<Sum>)> {
        // The first pass hides all of the longest answer, which is what a dump shows.
        if let Some(longest) = answers.iter().max_by_key(|answer| answer.len()) {
            self.readouts.entry(self.tail(longest, &Vec::from_iter(0..longest.len()))).or_default();
        }
        let own = |answer: &Vec<Token>| match samples == 0 || answer.len() == 1 {
            true => (self.chain(answer, 0), Vec::new()),
            false => (self.monte_carlo(answer, samples, seed), Vec::new()),
        };
        let mut sums: Vec<_> = answers.iter().map(own).collect();
        // Only the longest answer that begins a rival counts it: 100 is among the ways to write 10.
        let options: FxHashMap<&[Token], usize> =
            answers.iter().map(Vec::as_slice).zip(0..).collect();
        for rival in answers {
            if let Some(&begins) = (1..rival.len()).rev().find_map(|end| options.get(&rival[..end]))
            {
                sums[begins].1.push(self.chain(rival, answers[begins].len()));
            }
        }
        sums
    }

    /// Each token of an answer from `start` on, given those before it.
    fn chain(&mut self, answer: &[Token], start: usize) -> Sum {
        let term = |at| self.term(answer, &Vec::from_iter(at..answer.len()), at, 1.0);
        (start..answer.len()).map(term).collect()
    }

    /// Masks a random number of random places and scales their sum to the answer's length, which
    /// bounds the likelihood from below.
    fn monte_carlo(&mut self, answer: &[Token], samples: usize, seed: u64) -> Sum {
        let (random, mut terms) = (&mut ChaCha8Rng::seed_from_u64(seed), Vec::new());
        for _ in 0..samples {
            let count = random.random_range(1..=answer.len());
            let hidden = index::sample(random, answer.len(), count).into_vec();
            let weight = answer.len() as f64 / (count * samples) as f64;
            terms.extend(hidden.iter().map(|&at| self.term(answer, &hidden, at, weight)));
        }
        terms
    }

    /// Reads the answer's token `at` from the pass that does not show the `hidden` ones.
    fn term(&mut self, answer: &[Token], hidden: &[usize], at: usize, weight: f64) -> Term {
        let pass = self.readouts.entry(self.tail(answer, hidden));
        let readout = Readout { position: (self.position + at) as u32, token: answer[at] };
        Term { query: pass.index(), readout: pass.or_default().insert_full(readout).0, weight }
    }

    /// A diffusion model gets masks for the `hidden` tokens, and any other stops before the first.
    fn tail(&self, answer: &[Token], hidden: &[usize]) -> Vec<Token> {
        let Some(diffusion) = self.diffusion else { return answer[..hidden[0]].to_vec() };
        let mut tail = [answer, diffusion.end.as_slice()].concat();
        hidden.iter().for_each(|&at| tail[at] = diffusion.mask);
        tail
    }
}
