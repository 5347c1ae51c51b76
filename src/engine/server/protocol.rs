//! How each server is asked for the log-probabilities of given tokens.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::Client;
use crate::engine::{Query, Token};

/// What servers send in place of a probability of zero, or less.
const CLAMPED: f64 = -9999.0;

/// The log-probability of each wanted token, where the server gave one.
type Found = Vec<Option<f64>>;

/// A server program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Protocol {
    /// vLLM.
    Vllm,
    /// SGLang.
    Sglang,
    /// llama.cpp's server.
    LlamaServer,
}

impl Protocol {
    pub(super) fn name(self) -> &'static str {
        ["vLLM", "SGLang", "llama-server"][self as usize]
    }

    /// llama-server has four slots by default. The others batch whatever arrives.
    pub(super) fn concurrency(self) -> usize {
        if self == Self::LlamaServer { 4 } else { 64 }
    }

    /// Every readout's value, or an error.
    pub(super) async fn ask(
        self,
        client: &Client<'_>,
        model: &str,
        letter: Token,
        query: &Query,
    ) -> Result<Vec<f32>> {
        let wanted: Vec<Token> = query.readouts.iter().map(|readout| readout.token).collect();
        let tokens = &query.tokens;
        let found = match self {
            Self::Vllm => vllm(client, model, tokens, &wanted).await?,
            Self::Sglang => sglang(client, tokens, &wanted).await?,
            Self::LlamaServer => llama_server(client, model, letter, tokens, &wanted).await?,
        };
        let value = |(token, value): (&Token, Option<f64>)| {
            let value = value.filter(|value| *value > CLAMPED && *value < 1e-3);
            let missing = || format!("{} gave no log-probability for token {token}", self.name());
            Ok(value.with_context(missing)? as f32)
        };
        wanted.iter().zip(found).map(value).collect()
    }
}

/// The name and the lasting description of the model to use, from a reply to `/v1/models`.
pub(super) fn served(reply: &Value, wanted: Option<&str>) -> Result<(String, String)> {
    let models = reply["data"].as_array().map_or(&[][..], Vec::as_slice);
    let fitting = models.iter().filter(|model| wanted.is_none_or(|wanted| model["id"] == wanted));
    let [model] = Vec::from_iter(fitting)[..] else {
        let names = Value::from_iter(models.iter().map(|model| model["id"].clone()));
        bail!("set the server's `model` to one that it serves: {names}");
    };
    let description = json!([model["id"], model["root"], model["meta"]["size"]]).to_string();
    Ok((model["id"].as_str().unwrap_or_default().to_owned(), description))
}

/// A server that cuts a prompt, or adds a start token, answers another question.
fn check_count(counted: &Value, sent: usize) -> Result<()> {
    ensure!(
        *counted == sent,
        "{sent} tokens were sent, but the server counted {counted}; check its context length"
    );
    Ok(())
}

async fn vllm(
    client: &Client<'_>,
    model: &str,
    tokens: &[Token],
    wanted: &[Token],
) -> Result<Found> {
    let complete = async |tokens: &[Token], mut body: Value| {
        body["model"] = json!(model);
        body["prompt"] = json!(tokens);
        body["max_tokens"] = json!(1);
        body["temperature"] = json!(0);
        // With `processed_logprobs`, the server's default penalties would enter the numbers.
        body["repetition_penalty"] = json!(1);
        (body["presence_penalty"], body["frequency_penalty"]) = (json!(0), json!(0));
        let mut reply = client.send("v1/completions", Some(&body)).await?;
        check_count(&reply["usage"]["prompt_tokens"], tokens.len())?;
        reply.pointer_mut("/choices/0").map(Value::take).context("vLLM gave no choice")
    };
    let listed =
        json!({"logprobs": 20, "logprob_token_ids": wanted, "return_tokens_as_token_ids": true});
    let choice = complete(tokens, listed).await?;
    let mut found = Vec::new();
    for &token in wanted {
        found.push(match choice["logprobs"]["top_logprobs"][0].get(format!("token_id:{token}")) {
            Some(value) => value.as_f64(),
            // An older server gives only its top 20. This way is exact, but bypasses its prefix cache.
            None => {
                let choice =
                    complete(&[tokens, &[token]].concat(), json!({"prompt_logprobs": 0})).await?;
                choice["prompt_logprobs"][tokens.len()][token.to_string()]["logprob"].as_f64()
            }
        });
    }
    Ok(found)
}

async fn sglang(client: &Client<'_>, tokens: &[Token], wanted: &[Token]) -> Result<Found> {
    // Its log-probabilities are taken after the temperature, so that must be 1.
    let sampling = json!({"max_new_tokens": 1, "temperature": 1.0});
    let body = json!({"input_ids": tokens, "sampling_params": sampling, "return_logprob": true, "token_ids_logprob": wanted});
    let reply = client.send("generate", Some(&body)).await?;
    check_count(&reply["meta_info"]["prompt_tokens"], tokens.len())?;
    let entries = reply["meta_info"]["output_token_ids_logprobs"][0].as_array();
    let find = |&token: &Token| entries?.iter().find(|entry| entry[1] == token)?[0].as_f64();
    Ok(wanted.iter().map(find).collect())
}

/// It lists only the most probable tokens, so the list grows until it holds the wanted ones.
async fn llama_server(
    client: &Client<'_>,
    model: &str,
    letter: Token,
    tokens: &[Token],
    wanted: &[Token],
) -> Result<Found> {
    let mut found = Vec::new();
    for listed in [50, 2000, 1_000_000] {
        // It lists nothing when it samples part of a character. The bias leaves the list as it is.
        let body = json!({
            "model": model, "prompt": tokens, "n_predict": 1, "n_probs": listed, "temperature": 0,
            "cache_prompt": true, "logit_bias": [[letter, 1000]],
        });
        let reply = client.send("completion", Some(&body)).await?;
        check_count(&reply["tokens_evaluated"], tokens.len())?;
        let entries = reply["completion_probabilities"][0]["top_logprobs"].as_array();
        let entry = |token: Token| entries?.iter().find(|entry| entry["id"] == token);
        found = wanted.iter().map(|&token| entry(token)?["logprob"].as_f64()).collect();
        if !found.contains(&None) {
            break;
        }
    }
    Ok(found)
}
