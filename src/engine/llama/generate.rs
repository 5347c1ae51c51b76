//! Greedy generation of many texts at once. A finished text's place goes to the next prompt.

use anyhow::Result;
use llama_cpp_2::llama_batch::LlamaBatch;
use llama_cpp_2::token::LlamaToken;
use rayon::prelude::*;

use super::Request;
use super::lane::{Demand, Lane, Layout};
use crate::engine::logits::argmax;
use crate::engine::tree::Capacity;
use crate::engine::{Continuation, Finished, Sink, Token, shared_prefix};

/// Tokens per batch for each text in flight: 32 texts on a CPU, where more gain nothing.
const BATCH_PER_TEXT: usize = 12;

/// Places in the KV cache for each text in flight, on average.
const CELLS_PER_TEXT: usize = 320;

/// The sequence that holds the tokens that all prompts start with. llama.cpp allows 255 more.
const PREFIX: i32 = 0;

/// A text in flight. Its last token is not yet in the KV cache.
struct Text {
    prompt: usize,
    sequence: i32,
    tokens: Vec<Token>,
}

/// How many tokens all the prompts start with, and how many cells each needs beyond those.
fn needs(prompts: &[&Continuation], layout: Layout) -> (usize, Vec<usize>) {
    // A prompt's last token is never shared, since its logits are read.
    let first = &prompts[0].tokens;
    let common = prompts.iter().map(|p| shared_prefix(&p.tokens[..p.tokens.len() - 1], first));
    let common = common.min().filter(|_| layout.shares_prefixes).unwrap_or(0);
    (common, prompts.iter().map(|prompt| prompt.length() - common).collect())
}

impl Request for Continuation {
    fn length(&self) -> usize {
        self.tokens.len() + self.limit
    }

    fn costs(prompts: &[&Self], _: Layout) -> Vec<u64> {
        prompts.iter().map(|prompt| prompt.limit as u64).collect()
    }

    fn demand(prompts: &[&Self], layout: Layout, batch: usize) -> Demand {
        let width = (batch / BATCH_PER_TEXT).clamp(1, if layout.shares_prefixes { 255 } else { 8 });
        let (common, needs) = needs(prompts, layout);
        let longest = needs.iter().copied().max().unwrap_or(1);
        // Room for the `width` longest, or for as many as fit in a bounded KV cache.
        let room = needs.iter().sum::<usize>().min(width * longest.min(CELLS_PER_TEXT));
        let cells = (common + room.max(longest)).max(batch);
        Demand { capacity: Capacity { tokens: batch, branches: width }, cells, outputs: width + 1 }
    }
}

pub(super) fn run(
    lane: &mut Lane<'_>,
    prompts: &[&Continuation],
    stops: &[Token],
    sink: Sink<'_, Vec<Token>>,
) -> Result<()> {
    lane.check(prompts.iter().flat_map(|prompt| &prompt.tokens))?;
    let (first, (common, needs)) = (&prompts[0].tokens, needs(prompts, lane.layout));
    let Demand { capacity: Capacity { tokens: batch, branches: width }, cells, .. } = lane.demand;
    let mut room = cells - common;
    let mut model = Model { lane, input: LlamaBatch::new(batch, 1), computed: 0 };
    model.feed(&first[..common], 0, PREFIX)?;
    model.flush()?;

    let mut idle: Vec<i32> = (PREFIX + 1..).take(width).collect();
    let mut texts: Vec<Text> = Vec::new();
    // The longest go first, so that the last steps still have a full batch.
    let mut order: Vec<usize> = (0..prompts.len()).collect();
    order.sort_by_key(|&prompt| std::cmp::Reverse(prompts[prompt].limit));
    let mut waiting = order.into_iter().peekable();
    while waiting.peek().is_some() || !texts.is_empty() {
        while let Some(&sequence) = idle.last()
            && let Some(prompt) = waiting.next_if(|&prompt| needs[prompt] <= room)
        {
            idle.pop();
            room -= needs[prompt];
            let tokens = prompts[prompt].tokens.clone();
            if common > 0 {
                model.lane.context.copy_kv_cache_seq(PREFIX, sequence, None, None)?;
            }
            model.feed(&tokens[common..tokens.len() - 1], common, sequence)?;
            texts.push(Text { prompt, sequence, tokens });
        }
        model.flush()?;
        model.step(&mut texts)?;

        let mut results = Vec::new();
        let ended = |text: &mut Text| {
            let prompt = prompts[text.prompt];
            text.tokens.len() - prompt.tokens.len() >= prompt.limit
                || text.tokens.last().is_some_and(|last| stops.contains(last))
        };
        for mut text in texts.extract_if(.., ended) {
            model.lane.context.clear_kv_cache_seq(Some(text.sequence as u32), None, None)?;
            idle.push(text.sequence);
            room += needs[text.prompt];
            results.push((text.prompt, text.tokens.split_off(prompts[text.prompt].tokens.len())));
        }
        sink(Finished { results, tokens: std::mem::take(&mut model.computed) })?;
    }
    Ok(())
}

struct Model<'a, 'b> {
    lane: &'a mut Lane<'b>,
    input: LlamaBatch<'static>,
    computed: u64,
}

impl Model<'_, '_> {
    /// Queues tokens whose logits nobody reads.
    fn feed(&mut self, tokens: &[Token], start: usize, sequence: i32) -> Result<()> {
        for (position, &token) in (start as i32..).zip(tokens) {
            if self.input.n_tokens() as usize == self.lane.demand.capacity.tokens {
                self.flush()?;
            }
            self.input.add(LlamaToken(token as i32), position, &[sequence], false)?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        if self.input.n_tokens() > 0 {
            self.lane.decode(&mut self.input)?;
            self.computed += self.input.n_tokens() as u64;
            self.input.clear();
        }
        Ok(())
    }

    /// Adds the most probable next token to every text.
    fn step(&mut self, texts: &mut [Text]) -> Result<()> {
        for text in &*texts {
            let last = text.tokens.len() - 1;
            let token = LlamaToken(text.tokens[last] as i32);
            self.input.add(token, last as i32, &[text.sequence], true)?;
        }
        self.flush()?;
        let rows = (0..texts.len() as i32).map(|row| self.lane.context.get_logits_ith(row));
        let rows: Vec<&[f32]> = rows.collect();
        texts.par_iter_mut().zip(rows).for_each(|(text, logits)| text.tokens.push(argmax(logits)));
        Ok(())
    }
}
