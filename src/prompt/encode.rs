//! Tokenizes prompts exactly as the model's tokenizer would, but each repeated line only once.

use aho_corasick::{AhoCorasick, MatchKind};
use anyhow::{Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::chat::Text;
use crate::engine::{Token, shared_prefix};
use crate::model::Vocabulary;

/// A tokenizer that gives the same tokens for this whole and word by word may be cut at words.
const SENTENCE: &str = "One of the things that I am going to do in the end is to be as well as you";

/// A vocabulary, and what has been found out about it.
pub struct Tokenizer<'a> {
    vocabulary: &'a Vocabulary,
    markers: AhoCorasick,
    cuts_at_words: bool,
    start_token: Option<Token>,
}

/// Tokenizes on one thread, remembering the pieces that it has seen.
pub struct Encoder<'a> {
    tokenizer: &'a Tokenizer<'a>,
    seen: FxHashMap<Box<str>, Vec<Token>>,
    /// The last input. The next one is tokenized from the first line in which it differs.
    last_text: String,
    last_tokens: Vec<Token>,
    /// The state after each complete line of `last_text`.
    checkpoints: Vec<Checkpoint>,
}

/// Byte offsets in a text, and how many tokens the pieces before `piece_start` have.
#[derive(Clone, Copy, Default)]
struct Checkpoint {
    line_end: usize,
    piece_start: usize,
    token_count: usize,
}

/// A prompt and the tokens of each answer that may follow it.
#[derive(Clone, Debug, PartialEq)]
pub struct Choice {
    /// The prompt, less any last token that an answer would merge with.
    pub prompt: Vec<Token>,
    /// None is empty.
    pub answers: Vec<Vec<Token>>,
}

impl<'a> Tokenizer<'a> {
    pub fn new(vocabulary: &'a Vocabulary) -> Result<Self> {
        let mut apart = Vec::new();
        let mut start = 0;
        for end in word_starts(SENTENCE).chain([SENTENCE.len()]) {
            apart.extend(vocabulary.encode(&SENTENCE[start..end], true)?);
            start = end;
        }
        let texts = vocabulary.markers.iter().map(|(text, _)| text);
        Ok(Self {
            vocabulary,
            markers: AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(texts)?,
            cuts_at_words: apart == vocabulary.encode(SENTENCE, true)?,
            start_token: vocabulary.find_start_token()?,
        })
    }

    pub fn encoder(&'a self) -> Encoder<'a> {
        Encoder {
            tokenizer: self,
            seen: FxHashMap::default(),
            last_text: String::new(),
            last_tokens: Vec::new(),
            checkpoints: Vec::new(),
        }
    }

    /// The tokens of an input whose plain parts spell a marker, or `None` for any other.
    fn guarded(&self, text: &Text) -> Result<Option<Vec<Token>>> {
        let overlaps = |found: &aho_corasick::Match| {
            text.plain.iter().any(|plain| found.start() < plain.end && plain.start < found.end())
        };
        if !self.markers.find_iter(&text.string).any(|found| overlaps(&found)) {
            return Ok(None);
        }
        let (mut tokens, mut start) = (Vec::new(), 0);
        for marker in self.markers.find_iter(&text.string).filter(|found| !overlaps(found)) {
            tokens.extend(self.plain(&text.string[start..marker.start()])?);
            tokens.push(self.vocabulary.markers[marker.pattern()].1);
            start = marker.end();
        }
        tokens.extend(self.plain(&text.string[start..])?);
        Ok(Some(tokens))
    }

    /// Tokenizers match added tokens that are not flagged as special even when told not to.
    /// Cutting the text inside one leaves them nothing to match.
    fn plain(&self, text: &str) -> Result<Vec<Token>> {
        let whole = self.vocabulary.encode(text, false)?;
        let (mut tokens, mut start) = (Vec::new(), 0);
        for found in self.markers.find_iter(text) {
            if whole.contains(&self.vocabulary.markers[found.pattern()].1) {
                let cut =
                    found.start() + text[found.start()..].chars().next().map_or(0, char::len_utf8);
                tokens.extend(self.vocabulary.encode(&text[start..cut], false)?);
                start = cut;
            }
        }
        if start == 0 {
            return Ok(whole);
        }
        tokens.extend(self.vocabulary.encode(&text[start..], false)?);
        Ok(tokens)
    }
}

impl Encoder<'_> {
    /// The input's tokens, with exactly one start token if the model has one.
    pub fn encode(&mut self, text: &Text) -> Result<Vec<Token>> {
        let mut tokens = match self.tokenizer.guarded(text)? {
            Some(tokens) => tokens,
            None => self.by_pieces(&text.string)?,
        };
        let start = self.tokenizer.start_token;
        if let Some(start) = start.filter(|start| tokens.first() != Some(start)) {
            tokens.insert(0, start);
        }
        Ok(tokens)
    }

    /// Tokenizes the prompt together with each answer, and finds where they part.
    pub fn choice(&mut self, prompt: &Text, answers: &[String]) -> Result<Choice> {
        let mut tokens = self.encode(prompt)?;
        let mut whole = Vec::new();
        for answer in answers {
            let mut text = prompt.clone();
            text.push(answer);
            whole.push(self.encode(&text)?);
        }
        let position = whole.iter().map(|whole| shared_prefix(whole, &tokens)).min().unwrap_or(0);
        ensure!(position > 0, "the prompt is empty");
        tokens.truncate(position);
        let tails: Vec<Vec<Token>> = whole.iter().map(|whole| whole[position..].to_vec()).collect();
        let mut seen = FxHashSet::default();
        for (tail, answer) in tails.iter().zip(answers) {
            ensure!(!tail.is_empty() && !answer.is_empty(), "an answer is empty");
            ensure!(seen.insert(tail), "two options have the same answer, `{answer}`");
        }
        Ok(Choice { prompt: tokens, answers: tails })
    }

    /// Cuts at each line's first and last space between words: the whitespace at a line's end
    /// may merge with the next line's, so the line break itself is no safe place.
    fn by_pieces(&mut self, text: &str) -> Result<Vec<Token>> {
        let vocabulary = self.tokenizer.vocabulary;
        if !self.tokenizer.cuts_at_words {
            return vocabulary.encode(text, true);
        }
        let shared_length = shared_prefix(self.last_text.as_bytes(), text.as_bytes());
        self.checkpoints
            .truncate(self.checkpoints.partition_point(|state| state.line_end <= shared_length));
        let mut state = self.checkpoints.last().copied().unwrap_or_default();
        self.last_tokens.truncate(state.token_count);
        text.clone_into(&mut self.last_text);
        for line in text[state.line_end..].split_inclusive('\n') {
            let mut starts = word_starts(line);
            for offset in [starts.next(), starts.next_back()].into_iter().flatten() {
                self.push_piece(&text[state.piece_start..state.line_end + offset])?;
                state.piece_start = state.line_end + offset;
            }
            state.line_end += line.len();
            state.token_count = self.last_tokens.len();
            self.checkpoints.extend(line.ends_with('\n').then_some(state));
        }
        self.push_piece(&text[state.piece_start..])?;
        Ok(self.last_tokens.clone())
    }

    fn push_piece(&mut self, piece: &str) -> Result<()> {
        if let Some(tokens) = self.seen.get(piece) {
            self.last_tokens.extend_from_slice(tokens);
        } else {
            let tokens = self.tokenizer.vocabulary.encode(piece, true)?;
            self.last_tokens.extend_from_slice(&tokens);
            self.seen.insert(piece.into(), tokens);
        }
        Ok(())
    }
}

/// The offsets of single spaces between two letters.
fn word_starts(text: &str) -> impl DoubleEndedIterator<Item = usize> {
    let between = |three: &[u8]| {
        three[1] == b' ' && three[0].is_ascii_alphabetic() && three[2].is_ascii_alphabetic()
    };
    let triples = text.as_bytes().windows(3).enumerate();
    triples.filter_map(move |(at, three)| between(three).then_some(at + 1))
}

#[cfg(test)]
mod tests {
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::model::Llm;
    use crate::model::catalog::LlmSpec;
    use crate::progress::Silent;

    #[test]
    fn resuming_from_the_last_input_gives_the_tokens_of_the_whole_text() {
        let fragments =
            ["the", " bus", " is late", " ", "  ", "\n", "\n\n", ":", "día", "é", "è", "😀", "1"];
        for name in ["llama3", "llama2", "qwen2", "gemma3", "llama3.gguf"] {
            let path = format!("{}/tests/fixtures/llm/{name}", env!("CARGO_MANIFEST_DIR"));
            let spec = LlmSpec { path: Some(path.into()), ..LlmSpec::default() };
            let vocabulary =
                Llm::open(&spec, Default::default(), &Silent).unwrap().format.vocabulary;
            let tokenizer = Tokenizer::new(&vocabulary).unwrap();
            let (mut encoder, mut text) = (tokenizer.encoder(), String::new());
            let random = &mut ChaCha8Rng::seed_from_u64(0);
            for _ in 0..500 {
                text.truncate(text.floor_char_boundary(random.random_range(0..=2 * text.len())));
                text.extend(
                    (0..random.random_range(0..12)).map(|_| *fragments.choose(random).unwrap()),
                );
                let expected = vocabulary.encode(&text, true).unwrap();
                assert_eq!(encoder.by_pieces(&text).unwrap(), expected, "{name}: {text:?}");
            }
        }
    }
}
