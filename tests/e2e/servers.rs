//! Inference servers: mocks in the shapes of vLLM's and SGLang's replies, and a real llama-server.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use harness::engine::llama::Hardware;
use harness::engine::{Cache, Cached, Query, Readout};
use harness::model::Llm;
use harness::model::catalog::LlmSpec;
use harness::progress::Silent;
use serde_json::{Map, Value, json};

use crate::http::{self, Request, reply};
use crate::llm::{computed, posts, tiny};
use crate::workspace::{Workspace, assert_mentions};

/// A reply that is right, given the next token's log-probabilities after any tokens.
/// An `old` vLLM ignores `logprob_token_ids`.
pub fn answer(
    Request { path, body, .. }: &Request,
    old: bool,
    next: &mut dyn FnMut(&[u32]) -> Vec<f32>,
) -> Value {
    let list = |key: &str| serde_json::from_value::<Vec<u32>>(body[key].clone()).unwrap();
    match path.as_str() {
        "/v1/models" => {
            json!({"object": "list", "data": [{"id": "tiny", "object": "model", "root": "lab/tiny"}]})
        }
        "/generate" => {
            let (tokens, temperature) =
                (list("input_ids"), &body["sampling_params"]["temperature"]);
            assert!(body["return_logprob"] == true && *temperature == 1.0);
            let logs = next(&tokens);
            let entries: Vec<Value> = list("token_ids_logprob")
                .iter()
                .map(|&id| json!([logs[id as usize], id, null]))
                .collect();
            json!({"text": "a", "meta_info": {"prompt_tokens": tokens.len(), "output_token_ids_logprobs": [entries]}})
        }
        _ => {
            let penalties = ["repetition", "presence", "frequency"]
                .map(|kind| &body[format!("{kind}_penalty")]);
            assert_eq!(json!(penalties), json!([1, 0, 0]));
            assert!(
                path == "/v1/completions" && body["model"] == "tiny" && body["max_tokens"] == 1
            );
            let tokens = list("prompt");
            let choice = if let (Some((last, before)), false) =
                (tokens.split_last(), body["prompt_logprobs"].is_null())
            {
                let mut rows = vec![Value::Null; before.len()];
                rows.push(json!({last.to_string(): {"logprob": next(before)[*last as usize], "rank": 30}}));
                json!({"text": "a", "logprobs": null, "prompt_logprobs": rows})
            } else {
                let logs = next(&tokens);
                let mut top: Vec<u32> = (0..logs.len() as u32).collect();
                top.sort_by(|&a, &b| logs[b as usize].total_cmp(&logs[a as usize]));
                let ids = if old { top[..20].to_vec() } else { list("logprob_token_ids") };
                let top: Map<_, _> = ids
                    .iter()
                    .map(|&id| (format!("token_id:{id}"), json!(logs[id as usize])))
                    .collect();
                json!({"text": "a", "logprobs": {"top_logprobs": [top]}})
            };
            json!({"choices": [choice], "usage": {"prompt_tokens": tokens.len()}})
        }
    }
}

/// A mock that runs the tiny Llama. `send` turns the right reply into what is sent.
fn mock(old: bool, mut send: impl FnMut(&Request, Value) -> Vec<u8> + Send + 'static) -> String {
    http::serve(move || {
        let folder = Workspace::new();
        let spec = LlmSpec { path: Some(tiny("llama3").into()), ..LlmSpec::default() };
        let mut llm = Llm::open(
            &spec,
            Hardware { threads: Some(1), batch: Some(256), ..Hardware::default() },
            &Silent,
        )
        .unwrap();
        move |request: Request| {
            let cache = Cache::open(&folder.path("cache")).unwrap();
            let mut engine = Cached::new(llm.engine.as_mut(), &cache, &Silent).unwrap();
            engine.prepare().unwrap();
            let right = answer(&request, old, &mut |tokens| {
                let readouts = (0..448)
                    .map(|token| Readout { position: tokens.len() as u32, token })
                    .collect();
                let query = [Query { tokens: tokens.to_vec(), readouts }];
                let lookup = engine.look_up(&query).unwrap();
                engine.complete(&query, lookup).unwrap().remove(0).0
            });
            send(&request, right)
        }
    })
}

pub fn ok(body: &Value) -> Vec<u8> {
    reply(200, "", body.to_string().as_bytes())
}

pub fn served(kind: &str, url: &str, more: &str) -> Workspace {
    let workspace = Workspace::new();
    workspace.write("models.toml", format!("[served]\npath = {:?}\nserver = {{ kind = {kind:?}, url = {url:?}, concurrency = 3 {more} }}\n", tiny("llama3")));
    workspace
}

const RUN: [&str; 5] = ["run", "--model", "served", "--limit", "1"];

#[test]
fn vllm_old_and_new_and_sglang_pass_the_conformance_test() {
    for (kind, old) in [("vllm", false), ("vllm", true), ("sglang", false)] {
        served(kind, &mock(old, |_, right| ok(&right)), "").matches_reference(
            "served",
            "llama3",
            &[],
        );
    }
}

#[test]
fn an_omitted_label_a_null_or_a_short_count_is_an_error() {
    for (kind, place, wrong, cause) in [
        (
            "sglang",
            "/meta_info/output_token_ids_logprobs/0/1",
            json!([-1.0, 0, null]),
            "no log-probability",
        ),
        ("sglang", "/meta_info/output_token_ids_logprobs/0/0/0", Value::Null, "no log-probability"),
        ("sglang", "/meta_info/prompt_tokens", json!(3), "counted 3"),
        ("vllm", "/choices/0", json!({"logprobs": null}), "no log-probability"),
        ("vllm", "/usage/prompt_tokens", json!(3), "counted 3"),
    ] {
        let url = mock(false, move |_, mut right| {
            right.pointer_mut(place).into_iter().for_each(|value| *value = wrong.clone());
            ok(&right)
        });
        served(kind, &url, "").fails(&RUN, 1, &[cause]);
    }
}

#[test]
fn busy_failing_and_dropped_requests_are_retried() {
    let mut count = 0;
    let url = mock(false, move |_, right| {
        count += 1;
        match count % 13 {
            1 => reply(429, "retry-after: 0\r\n", b"busy"),
            5 => reply(503, "", b"loading"),
            9 => Vec::new(),
            _ => ok(&right),
        }
    });
    served("vllm", &url, "").matches_reference("served", "llama3", &[]);
}

#[test]
fn a_server_that_dies_loses_no_answer_and_a_cached_run_needs_none() {
    const CLOSED: usize = 1000;
    let left = Arc::new(AtomicUsize::new(usize::MAX));
    let budget = left.clone();
    let url = mock(false, move |_, right| {
        if budget.load(Ordering::Relaxed) == CLOSED {
            return http::STOP.to_vec();
        }
        let alive = budget
            .try_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1))
            .is_ok();
        if alive { ok(&right) } else { Vec::new() }
    });
    let (whole, workspace) =
        (served("sglang", &url, "").json(&RUN), served("sglang", &url, ", patience = 0.3"));
    left.store(12, Ordering::Relaxed);
    workspace.fails(&RUN, 1, &["gave up", "cached"]);
    // The first two requests identify the model.
    assert_eq!(crate::caching::stored(&workspace), 10);
    left.store(usize::MAX, Ordering::Relaxed);
    let resumed = workspace.json(&RUN);
    assert!(resumed["metrics"] == whole["metrics"] && computed(&resumed) < computed(&whole));
    left.store(CLOSED, Ordering::Relaxed);
    assert_eq!(computed(&workspace.json(&RUN)), 0);
}

#[test]
fn other_weights_under_the_same_name_reuse_nothing() {
    let shift = Arc::new(AtomicUsize::new(0));
    let seen = shift.clone();
    let mut busy = false;
    let url = mock(false, move |request, mut right| {
        // A server that is merely busy must still be asked what it serves.
        busy ^= request.path == "/v1/models";
        if busy {
            return reply(429, "", b"busy");
        }
        if let Some(log) = right.pointer_mut("/meta_info/output_token_ids_logprobs/0/0/0") {
            *log = json!(log.as_f64().unwrap() - seen.load(Ordering::Relaxed) as f64);
        }
        ok(&right)
    });
    let workspace = served("sglang", &url, "");
    let all = computed(&workspace.json(&RUN));
    for (change, expected) in [(1, all), (0, 0)] {
        shift.store(change, Ordering::Relaxed);
        assert_eq!(computed(&workspace.json(&RUN)), expected);
    }
}

#[test]
fn the_key_is_sent_but_never_printed_or_stored() {
    let url = mock(false, |request, right| {
        match request.headers.get("authorization").map(String::as_str) {
            Some("Bearer sk-right") => ok(&right),
            other => reply(400, "", format!("bad header {other:?}").as_bytes()),
        }
    });
    let workspace = served("vllm", &url, ", key_env = \"LAB_KEY\"");
    workspace.fails(&RUN, 1, &["key_env", "not set"]);
    let [wrong, right] = ["sk-wrong", "sk-right"]
        .map(|key| workspace.command(&RUN).env("LAB_KEY", key).output().unwrap());
    assert_mentions(&String::from_utf8_lossy(&wrong.stderr), &["400", "Bearer [key]"]);
    assert!(right.status.success());
    let folders = [
        harness::run::Run::list(&workspace.path("results")).remove(0),
        workspace.path(".cache/answers"),
    ];
    let files = folders
        .iter()
        .flat_map(|folder| fs::read_dir(folder).unwrap())
        .map(|file| fs::read(file.unwrap().path()).unwrap());
    for bytes in files.chain([wrong.stderr, right.stdout, right.stderr]) {
        assert!(
            ["sk-right", "sk-wrong"]
                .iter()
                .all(|key| !String::from_utf8_lossy(&bytes).contains(key))
        );
    }
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

#[test]
#[ignore = "needs llama-server; `make test-all` runs it"]
fn a_real_llama_server_conforms_and_a_run_outlives_its_restart() {
    let port = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
        .to_string();
    let start = || {
        let mut server = Command::new("llama-server");
        server.args([
            "--model",
            &tiny("llama3.gguf"),
            "--host",
            "127.0.0.1",
            "--port",
            &port,
            "--threads",
            "1",
            "--no-jinja",
            "--chat-template",
            "chatml",
        ]);
        Running(server.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    };
    let (server, workspace) =
        (start(), served("llama-server", &format!("http://127.0.0.1:{port}"), ", patience = 120"));
    workspace.matches_reference("served", "llama3", &[]);

    workspace.write_posts("posts.json", &posts(12, None));
    let before = crate::caching::stored(&workspace);
    let mut run =
        workspace.command(&["run", "--model", "served", "--data", "posts.json", "--json"]);
    let mut run = run.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    while crate::caching::stored(&workspace) < before + 10 && run.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(2));
    }
    drop(server);
    let _server = start();
    let output = run.wait_with_output().unwrap();
    assert_mentions(&String::from_utf8_lossy(&output.stderr), &["Waiting up to 120 s"]);
    let stats = &serde_json::from_slice::<Value>(&output.stdout).unwrap()["stats"];
    assert_eq!(stats["tokens_computed"], stats["tokens_requested"]);
}
