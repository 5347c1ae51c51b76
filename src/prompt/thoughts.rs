//! What a model wrote before answering, for prompts that set `think`.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Encoder, Frame, Text, Wording};
use crate::engine::{Continuation, Token};
use crate::model::Vocabulary;

/// One prompt's thoughts, by a hash of the input that led to each. Questions that differ only in
/// their `reply` have one input, and so share a thought.
#[derive(Default)]
pub struct Thoughts(FxHashMap<blake3::Hash, String>);

impl Thoughts {
    /// The distinct inputs of a wording, each to be continued for up to `limit` tokens.
    pub fn wanted(
        wording: &Wording,
        frame: &Frame,
        limit: usize,
        encoder: &mut Encoder<'_>,
    ) -> Result<Vec<(blake3::Hash, Continuation)>> {
        let mut inputs: Vec<Text> =
            wording.parts.chunks(1).map(|part| wording.input(frame, part)).collect();
        inputs.dedup_by(|a, b| a.string == b.string);
        let request =
            |input: &Text| Ok((key(input), Continuation { tokens: encoder.encode(input)?, limit }));
        inputs.iter().map(request).collect()
    }

    /// Keeps what was `written`, up to the marker or the words with which the model ended it.
    pub fn keep(
        &mut self,
        key: blake3::Hash,
        written: &[Token],
        frame: &Frame,
        vocabulary: &Vocabulary,
    ) -> Result<()> {
        let marker = |token: &Token| vocabulary.markers.iter().any(|(_, marker)| marker == token);
        let words = written
            .split_last()
            .filter(|(last, _)| marker(last))
            .map_or(written, |(_, words)| words);
        let mut text = vocabulary.decode(words)?;
        let close =
            frame.after_thought.as_deref().and_then(|close| close.split_whitespace().next());
        text.truncate(close.and_then(|close| text.find(close)).unwrap_or(text.len()));
        self.0.insert(key, text.trim().to_owned());
        Ok(())
    }

    /// Adds the input's thought, which is empty until it is written, and what follows a thought.
    pub(super) fn append(&self, input: &mut Text, frame: &Frame) {
        if let Some(close) = &frame.after_thought {
            input.push(self.0.get(&key(input)).map_or("", String::as_str));
            input.string.push_str(close);
        }
    }
}

fn key(input: &Text) -> blake3::Hash {
    blake3::hash(input.string.as_bytes())
}
