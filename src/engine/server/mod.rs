//! A model behind vLLM, SGLang or llama-server.

mod client;
mod protocol;

use std::num::NonZeroUsize;

use anyhow::{Context, Result, ensure};
use futures::stream::{self, StreamExt, TryStreamExt};
use serde::Deserialize;

pub use protocol::Protocol;

use super::{Cache, Engine, Finished, Identity, Query, Readout, Sample, Sink, Token};
use crate::progress::Progress;
use client::{Client, Unreachable};

/// How far an answer to the fixed query may drift, in nats. Batching alone moves it by less.
const DRIFT: f32 = 0.25;

/// The root mean square difference, in nats, that any server's batching is allowed to cause.
const NOISE: f32 = 0.03;

/// The `server` table of a `models.toml` entry.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServerSpec {
    /// Which program it is.
    pub kind: Protocol,
    /// Its address, such as `http://localhost:8000`.
    pub url: String,
    /// The name that it serves the model under, if it serves several.
    pub model: Option<String>,
    /// The environment variable that holds its key.
    pub key_env: Option<String>,
    /// Requests in flight.
    pub concurrency: Option<NonZeroUsize>,
    /// Seconds to wait for one reply.
    pub timeout: Option<f64>,
    /// Seconds to keep retrying one request.
    pub patience: Option<f64>,
}

pub struct Server {
    spec: ServerSpec,
    /// A token that is a whole character, for llama-server to sample.
    letter: Token,
    /// The model's name on the server.
    model: String,
    /// What `identify` took the weights to be.
    weights: String,
    /// Whether it had to go by memory, because the server was not running.
    offline: bool,
    /// The answers that it last gave again, which a repeated run need not ask for twice.
    confirmed: Vec<(Query, Vec<f32>)>,
}

impl Server {
    /// An engine that has sent nothing yet. `letter` is any token that is a whole character.
    pub fn new(spec: ServerSpec, letter: Token) -> Self {
        let (model, weights, offline, confirmed) = Default::default();
        Self { spec, letter, model, weights, offline, confirmed }
    }

    /// The name of a fact about this server alone, so that no other is sent what it was asked.
    fn fact(&self, what: &str) -> String {
        let place = blake3::hash(format!("{:?}", (&self.spec.url, &self.spec.model)).as_bytes());
        format!("{what} at {place}")
    }

    /// A server does not show its weights, so those under one description are numbered. They have
    /// the first number whose answers they give: to a fixed query, and to some of its last run's.
    async fn recognise(&mut self, client: &Client<'_>, cache: &Cache) -> Result<String> {
        let (model, description) =
            protocol::served(&client.send("v1/models", None).await?, self.spec.model.as_deref())?;
        (self.model, self.confirmed) = (model, Vec::new());
        let readouts = (40..44).map(|token| Readout { position: 16, token }).collect();
        let now = self.ask(client, &Query { tokens: (40..56).collect(), readouts }).await?;
        for number in 1.. {
            let name =
                format!("{} #{number}", &blake3::hash(description.as_bytes()).to_hex()[..32]);
            let Some(before) = cache.remembered(&name)? else {
                cache.remember(&name, &serde_json::to_string(&now)?)?;
                return Ok(name);
            };
            let before: Vec<f32> = serde_json::from_str(&before)?;
            let last = cache.remembered(&self.fact(&name))?;
            let last: Vec<_> = serde_json::from_str(last.as_deref().unwrap_or("[]"))?;
            if before.iter().zip(&now).all(|(a, b)| (a - b).abs() < DRIFT)
                && self.gives(client, &last).await.context(
                    "cannot ask for an earlier run's answers again; `harness cache clear answers` forgets them",
                )?
            {
                return Ok(name);
            }
        }
        unreachable!("some number is free")
    }

    /// Whether the server gives these answers, but for batching noise. In 16 bits that may exceed
    /// `NOISE`, so it is then measured, by asking once more with one query at a time.
    async fn gives(&mut self, client: &Client<'_>, sample: &Sample) -> Result<bool> {
        let ask = |lanes| {
            let replies = stream::iter(sample).map(|(query, _)| self.ask(client, query));
            replies.buffered(lanes).try_concat()
        };
        let now = ask(self.lanes()).await?;
        let distance = |other: Vec<f32>| {
            let squares = now.iter().zip(other).map(|(a, b)| (a - b).powi(2));
            (squares.sum::<f32>() / now.len().max(1) as f32).sqrt()
        };
        let moved = distance(sample.iter().flat_map(|(_, answer)| answer).copied().collect());
        let same = moved < NOISE || moved < NOISE + 2.0 * distance(ask(1).await?);
        self.confirmed = if same { sample.to_vec() } else { Vec::new() };
        Ok(same)
    }

    fn lanes(&self) -> usize {
        self.spec.concurrency.map_or(self.spec.kind.concurrency(), usize::from)
    }

    async fn ask(&self, client: &Client<'_>, query: &Query) -> Result<Vec<f32>> {
        self.spec.kind.ask(client, &self.model, self.letter, query).await
    }
}

fn runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

impl Engine for Server {
    fn identify(&mut self, cache: &Cache, progress: &dyn Progress) -> Result<Identity> {
        let last = self.fact("last seen");
        // A run that is all cached should not wait for a server that has been shut down.
        let known = cache.remembered(&last)?;
        let mut client = Client::new(&self.spec, progress)?;
        client.optional = known.is_some();
        let recognised = runtime()?.block_on(self.recognise(&client, cache));
        (self.weights, self.offline) = match (recognised, known) {
            (Err(error), Some(known)) if error.is::<Unreachable>() => {
                progress.note("The server is not running, so cached answers are those of the model that it last served.");
                (known, true)
            }
            (weights, _) => (weights?, false),
        };
        cache.remember(&last, &self.weights)?;
        let (engine, weights) = (self.spec.kind.name().to_owned(), self.weights.clone());
        Ok(Identity { device: engine.clone(), engine, weights, precision: None })
    }

    fn confirm(&mut self, cached: &Sample, progress: &dyn Progress) -> Result<bool> {
        if self.offline || self.confirmed == cached {
            return Ok(true);
        }
        runtime()?.block_on(self.gives(&Client::new(&self.spec, progress)?, cached))
    }

    fn recognise_by(&self, answers: &Sample, cache: &Cache) -> Result<()> {
        cache.remember(&self.fact(&self.weights), &serde_json::to_string(answers)?)
    }

    fn prepare(&mut self, cache: &Cache, progress: &dyn Progress) -> Result<()> {
        if std::mem::take(&mut self.offline) {
            let client = Client::new(&self.spec, progress)?;
            let now = runtime()?.block_on(self.recognise(&client, cache))?;
            let advice = "run the command again to use it";
            ensure!(now == self.weights, "the server came back with another model; {advice}");
        }
        Ok(())
    }

    /// Each lane walks a stretch of the prefix tree, one request at a time, so that a request finds
    /// its prefix in the server's cache.
    fn answer(
        &mut self,
        queries: &[&Query],
        progress: &dyn Progress,
        sink: Sink<'_, Vec<f32>>,
    ) -> Result<()> {
        let (engine, client, lanes) = (&*self, &Client::new(&self.spec, progress)?, self.lanes());
        let stretch = queries.len().div_ceil(lanes).max(1);
        let lane = |start: usize| {
            let lane = stream::iter(start..queries.len().min(start + stretch));
            Box::pin(lane.then(move |at| async move {
                engine.ask(client, queries[at]).await.map(|values| (at, values))
            }))
        };
        runtime()?.block_on(async {
            let mut replies = stream::select_all((0..queries.len()).step_by(stretch).map(lane))
                .ready_chunks(lanes);
            while let Some(replies) = replies.next().await {
                let (done, failed): (Vec<_>, Vec<_>) = replies.into_iter().partition(Result::is_ok);
                let results: Vec<_> = done.into_iter().flatten().collect();
                let tokens = results.iter().map(|(at, _)| queries[*at].tokens.len() as u64).sum();
                sink(Finished { results, tokens })?;
                let advice =
                    "the answers so far are cached, so the same command will go on from here";
                failed.into_iter().next_back().transpose().context(advice)?;
            }
            Ok(())
        })
    }
}
