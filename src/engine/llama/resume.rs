//! Carries one prompt's KV cache from a job to the next, so that a model that stays loaded does
//! not compute a prompt's instructions again for every text.

use anyhow::Result;
use llama_cpp_2::context::LlamaContext;
use llama_cpp_2::context::session::{LlamaStateSeqFlags, SeqState};

use crate::engine::{Token, shared_prefix};

/// The most bytes to keep, which is 4,096 tokens of Llama 3.1 8B.
const LARGEST: usize = 512 << 20;

/// The prompt on which the last job stopped, with its KV cache.
#[derive(Default)]
pub(super) struct LastPrompt(Option<(Vec<Token>, SeqState)>);

impl LastPrompt {
    /// Keeps `sequence`, which holds these tokens.
    pub fn save(
        &mut self,
        context: &LlamaContext<'_>,
        sequence: i32,
        tokens: &[Token],
    ) -> Result<()> {
        let flags = LlamaStateSeqFlags::empty();
        self.0 = None;
        if context.state_seq_get_size_ext(sequence, flags) <= LARGEST {
            self.0 = Some((tokens.to_vec(), context.state_seq_get(sequence, flags)?));
        }
        Ok(())
    }

    /// Puts it in `sequence` of an empty context, and returns how many of `tokens` need no computing.
    pub fn restore(
        &self,
        context: &mut LlamaContext<'_>,
        sequence: i32,
        tokens: &[Token],
    ) -> Result<usize> {
        let fitting = self.0.as_ref().filter(|(last, _)| last.len() <= context.n_ctx() as usize);
        let Some((last, state)) = fitting else { return Ok(0) };
        context.state_seq_set(state, sequence)?;
        // llama.cpp does not save the positions that a sliding window has passed.
        let whole = context.kv_cache_seq_pos_min(sequence) == 0;
        // The last token is always computed, since its logits are read.
        Ok(if whole { shared_prefix(last, &tokens[..tokens.len() - 1]) } else { 0 })
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::super::loaded::{Job, Loaded};
    use super::super::tests::fixture;
    use super::super::{Attention, Request, score};
    use super::*;
    use crate::engine::{Finished, Query, Readout};
    use crate::progress::Silent;

    /// The log-probabilities of a few tokens after each prompt, and the tokens computed.
    fn ask(model: &mut Loaded, prompts: &[Vec<Token>], batch: usize) -> (Vec<f32>, u64) {
        let query = |tokens: &Vec<Token>| {
            let position = tokens.len() as u32;
            let readouts = (20..30).map(|token| Readout { position, token }).collect();
            Query { tokens: tokens.clone(), readouts }
        };
        let queries: Vec<Query> = prompts.iter().map(query).collect();
        let queries = Vec::from_iter(&queries);
        let demand = |layout, _| Query::demand(&queries, layout, batch);
        let (mut answers, mut tokens) = (Vec::new(), 0);
        let mut sink = |done: Finished<Vec<f32>>| {
            answers.extend(done.results.into_iter().flat_map(|(_, values)| values));
            tokens += done.tokens;
            Ok(())
        };
        let job = Job { lanes: 1, long: false, request_count: usize::MAX, demand: &demand };
        model
            .run(&job, &Silent, |mut lanes| score::answer(&mut lanes[0], &queries, &mut sink))
            .unwrap();
        (answers, tokens)
    }

    #[test]
    fn a_job_computes_only_what_the_last_prompt_lacks() {
        let mut model = fixture("llama3.gguf", Attention::Causal);
        let mut cost =
            |start, end| ask(&mut model, &[[vec![20; start], vec![21; end]].concat()], 16).1;
        assert_eq!([cost(40, 5), cost(40, 8), cost(42, 3), cost(42, 3)], [45, 3, 5, 1]);
        // This prompt does not fit in the next job's KV cache.
        assert_eq!([cost(600, 0), cost(10, 0)], [558, 10]);
    }

    /// The tiny Gemma has a sliding window of 32 tokens.
    #[test]
    fn earlier_jobs_change_no_answer() {
        for file in ["llama3.gguf", "gemma3.gguf", "mamba.gguf"] {
            let random = &mut ChaCha8Rng::seed_from_u64(0);
            let start: Vec<Token> = (0..50).map(|_| random.random_range(20..200)).collect();
            let mut model = fixture(file, Attention::Causal);
            for job in 0..25 {
                let (count, batch) = (random.random_range(1..4), random.random_range(8..64));
                let prompt = |_| {
                    let mut tokens = start[..random.random_range(1..50)].to_vec();
                    tokens.resize(tokens.len() + random.random_range(0..6), 20 + job);
                    tokens
                };
                let mut prompts: Vec<_> = (0..count).map(prompt).collect();
                prompts.sort();
                let resumed = ask(&mut model, &prompts, batch).0;
                let afresh = ask(&mut fixture(file, Attention::Causal), &prompts, batch).0;
                let close = resumed.iter().zip(&afresh).all(|(a, b)| (a - b).abs() < 0.03);
                assert!(close && resumed.len() == 10 * count, "{file}: {resumed:?} {afresh:?}");
            }
        }
    }
}
