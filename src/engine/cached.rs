//! An engine behind the cache: only what was never computed reaches it.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, cast_slice, pod_read_unaligned};
use half::f16;
use rayon::prelude::*;

use super::cache::Key;
use super::{
    Cache, Continuation, Engine, Finished, Identity, Likeliest, Passage, Query, Sink, Token,
};
use crate::progress::Progress;

/// How many of the answers about to be reused an engine is asked to confirm.
const SAMPLE: usize = 16;

/// Work that an engine has done.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spent {
    /// Tokens that went through the model.
    pub tokens: u64,
    pub seconds: f64,
}

impl std::ops::AddAssign for Spent {
    fn add_assign(&mut self, other: Self) {
        self.tokens += other.tokens;
        self.seconds += other.seconds;
    }
}

/// Each request's answer, with the seconds that it took.
type Answers<T> = Vec<(Vec<T>, f64)>;

/// What the cache knows about a list of requests.
pub struct Lookup<T> {
    keys: Vec<Key>,
    found: Vec<Option<(Vec<T>, f64)>>,
    /// One index for each distinct request that has no answer, in the requests' sorted order.
    missing: Vec<usize>,
}

impl<T: Clone> Lookup<T> {
    pub fn is_complete(&self) -> bool {
        self.missing.is_empty()
    }

    fn pending<'a, R>(&self, requests: &'a [R]) -> Vec<&'a R> {
        self.missing.iter().map(|&at| &requests[at]).collect()
    }

    /// Some of the answers that were found. Keys are hashes, so the least are a random sample.
    fn sample(&self, queries: &[Query]) -> Vec<(Query, Vec<T>)> {
        let known = self.keys.iter().zip(queries).zip(&self.found);
        let known = known.filter_map(|((key, asked), got)| Some((key, (asked, &got.as_ref()?.0))));
        let known: BTreeMap<_, _> = known.collect();
        known.into_values().take(SAMPLE).map(|(asked, got)| (asked.clone(), got.clone())).collect()
    }
}

/// An engine with its cache.
pub struct Cached<'a> {
    engine: &'a mut dyn Engine,
    cache: &'a Cache,
    progress: &'a dyn Progress,
    /// Whether an answer has been given out, after which the identity may not change.
    answered: bool,
    /// What decides the answers.
    pub identity: Identity,
    /// What has been computed so far.
    pub spent: Spent,
}

impl<'a> Cached<'a> {
    /// Identifies the engine's model. No weights are loaded.
    pub fn new(
        engine: &'a mut dyn Engine,
        cache: &'a Cache,
        progress: &'a dyn Progress,
    ) -> Result<Self> {
        let identity = engine.identify(cache, progress)?;
        Ok(Self { engine, cache, progress, answered: false, identity, spent: Spent::default() })
    }

    /// Gets the engine ready to compute.
    pub fn prepare(&mut self) -> Result<()> {
        self.engine.prepare(self.cache, self.progress)
    }

    /// Finds the answers that are already known. If the engine does not confirm them, they are
    /// another model's, and the identity changes.
    pub fn look_up(&mut self, queries: &[Query]) -> Result<Lookup<f32>> {
        loop {
            let lookup = self.find_answers(queries)?;
            let sample = lookup.sample(queries);
            if self.engine.confirm(&sample, self.progress)? {
                return Ok(lookup);
            }
            self.engine.recognise_by(&sample, self.cache)?;
            ensure!(
                !self.answered,
                "the server's model turned out to be another than the cached one; run the command again"
            );
            self.identity = self.engine.identify(self.cache, self.progress)?;
        }
    }

    fn find_answers(&self, queries: &[Query]) -> Result<Lookup<f32>> {
        self.find(queries, "answer", describe)
    }

    /// The tokens that the missing answers will take.
    pub fn cost<T: Clone>(&self, requests: &[impl AsRef<[Token]>], lookup: &Lookup<T>) -> u64 {
        self.engine.cost(&Vec::from_iter(lookup.pending(requests).into_iter().map(AsRef::as_ref)))
    }

    /// Computes what is missing, advancing the progress by tokens. Returns each query's answer
    /// with the seconds that it took, whenever that was; a repeated query counts once.
    pub fn complete(&mut self, queries: &[Query], lookup: Lookup<f32>) -> Result<Answers<f32>> {
        let (pending, progress) = (lookup.pending(queries), self.progress);
        let answers = self.compute(lookup, |engine, sink| {
            engine.answer(&pending, progress, &mut |batch| {
                check_finite(&batch, "a log-probability")?;
                progress.advance(batch.tokens);
                sink(batch)
            })
        })?;
        self.answered = true;
        if !pending.is_empty() {
            self.engine.recognise_by(&self.find_answers(queries)?.sample(queries), self.cache)?;
        }
        Ok(answers)
    }

    /// Finds the hidden states after `layer` that are already known.
    pub fn look_up_states(&self, passages: &[Passage], layer: usize) -> Result<Lookup<f16>> {
        self.find(passages, &format!("states after layer {layer}"), |passage, hasher| {
            hasher.update(cast_slice(&passage.span)).update(cast_slice(&passage.tokens));
        })
    }

    /// Like `complete`, for hidden states.
    pub fn complete_states(
        &mut self,
        passages: &[Passage],
        layer: usize,
        lookup: Lookup<f16>,
    ) -> Result<Answers<f16>> {
        let (pending, progress) = (lookup.pending(passages), self.progress);
        self.compute(lookup, |engine, sink| {
            engine.states(&pending, layer, progress, &mut |batch| {
                check_finite(&batch, "a hidden state")?;
                progress.advance(batch.tokens);
                sink(batch)
            })
        })
    }

    /// The likeliest tokens at each query's readouts. There are none if the engine cannot tell, or if
    /// they are not cached and it may not `compute`.
    pub fn likeliest(&mut self, queries: &[Query], compute: bool) -> Result<Vec<Vec<Likeliest>>> {
        let lookup = self.find(queries, "likeliest", describe)?;
        if !lookup.is_complete() {
            if !compute || !self.engine.ranks_tokens() {
                return Ok(vec![Vec::new(); queries.len()]);
            }
            self.prepare()?;
        }
        let (pending, progress) = (lookup.pending(queries), self.progress);
        let found = self.compute(lookup, |engine, sink| engine.likeliest(&pending, progress, sink));
        Ok(found?.into_iter().map(|(tokens, _)| tokens).collect())
    }

    /// Continues each prompt greedily, as a stage of progress called `stage`.
    pub fn generate(
        &mut self,
        prompts: &[Continuation],
        stops: &[Token],
        stage: &str,
    ) -> Result<Vec<Vec<Token>>> {
        let kind = format!("generate until {}", blake3::hash(cast_slice(stops)));
        let lookup = self.find(prompts, &kind, |prompt, hasher| {
            hasher.update(&(prompt.limit as u64).to_le_bytes()).update(cast_slice(&prompt.tokens));
        })?;
        let (pending, progress) = (lookup.pending(prompts), self.progress);
        if !pending.is_empty() {
            self.prepare()?;
            progress.begin(stage, pending.len() as u64);
        }
        let texts = self.compute(lookup, |engine, sink| {
            engine.generate(&pending, stops, progress, &mut |batch| {
                progress.advance(batch.results.len() as u64);
                sink(batch)
            })
        });
        progress.end();
        Ok(texts?.into_iter().map(|(tokens, _)| tokens).collect())
    }

    fn find<R: Ord + Sync, T: Pod>(
        &self,
        requests: &[R],
        kind: &str,
        describe: impl Fn(&R, &mut blake3::Hasher) + Sync,
    ) -> Result<Lookup<T>> {
        let Identity { engine, weights, precision, .. } = &self.identity;
        let model = blake3::hash(format!("{:?}", (kind, engine, weights, precision)).as_bytes());
        let key = |request| {
            let mut hasher = blake3::Hasher::new_keyed(model.as_bytes());
            describe(request, &mut hasher);
            let mut key = Key::default();
            hasher.finalize_xof().fill(&mut key);
            key
        };
        let keys: Vec<Key> = requests.par_iter().map(key).collect();
        let decode = |(bytes, seconds): (Vec<u8>, f64)| {
            (bytes.chunks_exact(size_of::<T>()).map(pod_read_unaligned).collect(), seconds)
        };
        let found: Vec<_> =
            self.cache.get(&keys)?.into_iter().map(|entry| entry.map(decode)).collect();
        let mut missing = Vec::from_iter((0..requests.len()).filter(|&at| found[at].is_none()));
        missing.par_sort_unstable_by_key(|&at| &requests[at]);
        missing.dedup_by_key(|at| keys[*at]);
        Ok(Lookup { keys, found, missing })
    }

    fn compute<T: Pod>(
        &mut self,
        Lookup { keys, found, missing }: Lookup<T>,
        run: impl FnOnce(&mut dyn Engine, Sink<'_, Vec<T>>) -> Result<()>,
    ) -> Result<Answers<T>> {
        let known = keys.iter().zip(found).filter_map(|(key, entry)| Some((*key, entry?)));
        let mut answers: rustc_hash::FxHashMap<Key, (Vec<T>, f64)> = known.collect();
        if !missing.is_empty() {
            let (cache, progress, spent) = (self.cache, self.progress, &mut self.spent);
            let (mut since, mut unbilled) = (Instant::now(), 0.0);
            run(self.engine, &mut |Finished { results, tokens }| {
                let seconds = std::mem::replace(&mut since, Instant::now()).elapsed().as_secs_f64();
                *spent += Spent { tokens, seconds };
                unbilled += seconds;
                if !results.is_empty() {
                    let each = std::mem::take(&mut unbilled) / results.len() as f64;
                    let key = |at: usize| keys[missing[at]];
                    let entries = results.iter().map(|(at, values)| (key(*at), cast_slice(values)));
                    cache.put(&entries.collect::<Vec<_>>(), each)?;
                    answers
                        .extend(results.into_iter().map(|(at, values)| (key(at), (values, each))));
                    ensure!(!progress.cancelled(), "the run was cancelled");
                }
                Ok(())
            })?;
        }
        let answer = |key| {
            let (values, seconds) =
                answers.get_mut(key).context("the engine left a query unanswered")?;
            Ok((values.clone(), std::mem::take(seconds)))
        };
        keys.iter().map(answer).collect()
    }
}

fn check_finite<T: Copy + Into<f32>>(batch: &Finished<Vec<T>>, what: &str) -> Result<()> {
    ensure!(
        batch.results.iter().flat_map(|(_, values)| values).all(|&value| value.into().is_finite()),
        "the model gave {what} that is not a number: its file is damaged, or it overflows at this precision (for a checkpoint, try --precision f32; for a GGUF on CUDA, GGML_CUDA_CUBLAS_COMPUTE_TYPE=f32)"
    );
    Ok(())
}

fn describe(query: &Query, hasher: &mut blake3::Hasher) {
    let readouts = query.readouts.iter().flat_map(|readout| [readout.position, readout.token]);
    hasher.update(&(query.tokens.len() as u64).to_le_bytes());
    hasher.update(cast_slice(&query.tokens));
    hasher.update(cast_slice(&readouts.collect::<Vec<_>>()));
}
