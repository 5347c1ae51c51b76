//! JSON over HTTP, with retries. The key goes into one header and nowhere else.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use reqwest::redirect::Policy;
use reqwest::{StatusCode, Url};
use serde_json::Value;

use super::ServerSpec;
use crate::progress::Progress;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// The status, the pause that the server asks for, and the body.
type Reply = (StatusCode, Option<Duration>, String);

#[derive(Debug, thiserror::Error)]
#[error("nothing listens at {0}")]
pub struct Unreachable(Url);

pub struct Client<'a> {
    http: reqwest::Client,
    base: Url,
    key: Option<String>,
    patience: Duration,
    /// Whether a refused connection fails at once, with `Unreachable`.
    pub optional: bool,
    progress: &'a dyn Progress,
    /// When the user was last told of trouble.
    told: Cell<Option<Instant>>,
}

impl<'a> Client<'a> {
    pub fn new(spec: &ServerSpec, progress: &'a dyn Progress) -> Result<Self> {
        let address = spec.url.trim_end_matches('/').trim_end_matches("/v1");
        let base = Url::parse(&format!("{address}/")).ok();
        let base = base.filter(|url| ["http", "https"].contains(&url.scheme()));
        let base = base.context("the server's `url` must start with http:// or https://")?;
        ensure!(
            base.username().is_empty() && base.password().is_none() && base.query().is_none(),
            "the server's `url` may hold no key or password; use `key_env`"
        );
        // The variable's name is not shown, in case it is the key itself.
        let read = |name| {
            let key = std::env::var(name).unwrap_or_default().trim().to_owned();
            ensure!(!key.is_empty(), "the environment variable that `key_env` names is not set");
            Ok(key)
        };
        let key = spec.key_env.as_ref().map(read).transpose()?;
        let seconds = |value: Option<f64>, default| {
            Duration::try_from_secs_f64(value.unwrap_or(default))
                .context("in `timeout` or `patience`")
        };
        // Items and the key go to this address only: not through a proxy, nor after a redirect.
        let http = reqwest::Client::builder().no_proxy().redirect(Policy::none());
        let http = http.connect_timeout(Duration::from_secs(10));
        let http = http.timeout(seconds(spec.timeout, 120.0)?).build()?;
        let patience = seconds(spec.patience, 600.0)?;
        Ok(Self { http, base, key, patience, optional: false, progress, told: Cell::new(None) })
    }

    /// Posts `body`, or gets `path` if there is none.
    pub async fn send(&self, path: &str, body: Option<&Value>) -> Result<Value> {
        let (base, started, mut pause) = (&self.base, Instant::now(), FIRST_PAUSE);
        loop {
            let (trouble, asked) = match self.once(path, body).await {
                Ok((status, _, text)) if status.is_success() => {
                    return serde_json::from_str(&text)
                        .with_context(|| format!("{base}{path} did not answer in JSON"));
                }
                Ok((StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, ..)) => bail!(
                    "{base} refused the key; put it in the environment variable that `key_env` names"
                ),
                Ok((status, asked, text)) => {
                    let trouble = format!("{status}: {}", self.excerpt(&text));
                    let busy = status == StatusCode::TOO_MANY_REQUESTS;
                    ensure!(busy || status.is_server_error(), "{base}{path} answered {trouble}");
                    (trouble, asked)
                }
                Err(error) => {
                    let refused = error.downcast_ref().is_some_and(reqwest::Error::is_connect);
                    if refused && self.optional {
                        return Err(error.context(Unreachable(base.clone())));
                    }
                    (error.root_cause().to_string(), None)
                }
            };
            if started.elapsed() >= self.patience {
                bail!("gave up on the server at {base}: {trouble}");
            }
            if self.told.get().is_none_or(|told| told.elapsed() > Duration::from_secs(60)) {
                self.told.set(Some(Instant::now()));
                let seconds = self.patience.as_secs();
                self.progress.note(&format!("Waiting up to {seconds} s for {base} ({trouble})."));
            }
            tokio::time::sleep(asked.unwrap_or(pause).max(pause).min(self.patience)).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    async fn once(&self, path: &str, body: Option<&Value>) -> Result<Reply> {
        let url = self.base.join(path)?;
        let mut request = match body {
            Some(body) => self.http.post(url).json(body),
            None => self.http.get(url),
        };
        if let Some(key) = &self.key {
            request = request.bearer_auth(key);
        }
        let reply = request.send().await?;
        let asked =
            reply.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
        Ok((reply.status(), asked.map(Duration::from_secs), reply.text().await?))
    }

    /// Some servers quote the request in an error.
    fn excerpt(&self, text: &str) -> String {
        let text = self.key.as_ref().map_or(text.to_owned(), |key| text.replace(key, "[key]"));
        text.chars().filter(|letter| !letter.is_control()).take(300).collect()
    }
}
