//! Tokens, probabilities and hidden states against transformers and PEFT in float32. Every backend
//! must pass these.

use harness::engine::llama::Hardware;
use harness::engine::{Cache, Cached, Continuation};
use harness::model::Llm;
use harness::model::catalog::LlmSpec;
use harness::progress::Silent;
use serde::Deserialize;
use serde_json::Value;

use crate::families::copy;
use crate::llm::{TOLERANCE, posts, tiny};
use crate::partial::words;
use crate::workspace::{Workspace, read_json};

const SPACE: [&str; 6] = ["--set", "chat=false", "--set", "ending=Answer: ", "--set", "gap="];
const NEWLINE: [&str; 6] = ["--set", "chat=false", "--set", "ending=Answer:\n", "--set", "gap="];

#[test]
fn imported_checkpoints_match_transformers() {
    let workspace = Workspace::new();
    for name in ["llama3", "qwen2", "qwen3", "gemma3"] {
        workspace.matches_reference(&tiny(name), name, &[]);
    }
}

#[test]
fn smollm2_matches_transformers_however_the_prompt_ends() {
    let workspace = Workspace::new();
    workspace.matches_reference("smollm2-135m", "smollm2", &[]);
    workspace.matches_reference("smollm2-135m", "smollm2-space", &SPACE);
    workspace.matches_reference("smollm2-135m", "smollm2-newline", &NEWLINE);
}

#[test]
fn a_gguf_gives_the_tokens_and_answers_of_its_checkpoint_with_one_start_token() {
    let workspace = Workspace::new();
    for model in [tiny("llama3"), tiny("llama3.gguf")] {
        workspace.matches_reference(&model, "llama3", &[]);
        workspace.matches_reference(&model, "llama3-space", &SPACE);
        workspace.matches_reference(&model, "llama3-newline", &NEWLINE);
    }
}

#[test]
fn sliding_window_and_recurrent_models_match_transformers() {
    let workspace = Workspace::new();
    workspace.matches_reference(&tiny("gemma3.gguf"), "gemma3", &["--batch", "100"]);
    workspace.matches_reference(&tiny("mamba.gguf"), "mamba", &[]);
}

/// The window is 32 tokens, and the largest batch holds every prompt.
#[test]
fn texts_longer_than_a_sliding_window_get_the_same_answers_in_any_batch() {
    let words = ["rain", "bus", "the", "a", "woman", "man", "late", "good", "bad", "day"];
    let text = |item: usize| {
        let word = |at: usize| words[(item + at * (1 + item / 10)) % words.len()];
        Vec::from_iter((0..[2, 70, 5, 110, 90][item % 5]).map(word)).join(" ") + "\n"
    };
    let answers = |batch| {
        let workspace = Workspace::new();
        workspace.write("posts.csv", format!("text\n{}", String::from_iter((0..15).map(text))));
        workspace.write("p.j2", "{% set chat = false %}{% macro context() %}Read this text and say what it is: {{ text }}{% endmacro %}{% macro question(q) %}{{ q.number }}{% endmacro %}{% macro answer(q, option) %}{{ option.letter }}{% endmacro %}");
        let arguments = ["--data", "posts.csv", "--prompt", "p.j2", "--batch", batch];
        let slots = workspace.ask(&tiny("gemma3.gguf"), &arguments).1;
        Vec::from_iter(slots.iter().flat_map(|slot| slot.logprobs()))
    };
    let whole = answers("4096");
    for batch in ["128", "100", "64", "40"] {
        let cut = answers(batch);
        let close = whole.iter().zip(&cut).all(|(a, b)| (a - b).abs() < 0.1);
        assert!(close && cut.len() == whole.len() && !cut.is_empty(), "batches of {batch}");
    }
}

#[test]
fn diffusion_models_match_a_bidirectional_pass_from_both_formats() {
    let workspace = Workspace::new();
    for name in ["dream", "llada"] {
        for model in [tiny(name), tiny(&format!("{name}.gguf"))] {
            workspace.matches_reference(&model, name, &[]);
            workspace.matches_reference(
                &model,
                &format!("{name}-sheet"),
                &["--set", "sheet=true", "--set", "letters=true"],
            );
        }
    }
}

#[test]
fn batched_generation_writes_what_transformers_writes() {
    let cases = read_json(tiny("expected.json"))["greedy"].as_array().unwrap().clone();
    let tokens = |value: &Value| serde_json::from_value::<Vec<u32>>(value.clone()).unwrap();
    let prompt = |case: &Value| Continuation {
        tokens: tokens(&case["prompt"]),
        limit: case["limit"].as_u64().unwrap() as usize,
    };
    for (batch, lanes) in [(16, None), (128, None), (128, Some(2))] {
        let workspace = Workspace::new();
        let spec = LlmSpec {
            path: Some(tiny("llama3").into()),
            precision: Some(harness::model::Precision::F32),
            ..LlmSpec::default()
        };
        let hardware =
            Hardware { threads: Some(1), batch: Some(batch), lanes, ..Hardware::default() };
        let (mut llm, cache) = (
            Llm::open(&spec, hardware, &Silent).unwrap(),
            Cache::open(&workspace.path("cache")).unwrap(),
        );
        let mut engine = Cached::new(llm.engine.as_mut(), &cache, &Silent).unwrap();
        let prompts: Vec<_> = cases.iter().map(prompt).collect();
        let written = engine.generate(&prompts, &[0], "").unwrap();
        // A GPU rounds otherwise, so there a text may turn off where two tokens nearly tie.
        let tie = if engine.identity.device.starts_with("CPU") { 0.0 } else { 0.03 };
        for (written, case) in written.iter().zip(&cases) {
            let expected = tokens(&case["written"]);
            let turn = written.iter().zip(&expected).position(|(a, b)| a != b);
            let excused = turn.is_some_and(|at| case["leads"][at].as_f64().unwrap() < tie);
            assert!(*written == expected || excused, "{written:?} for {case}");
        }
    }
}

#[test]
fn every_family_matches_transformers() {
    for name in
        ["mistral", "smollm3", "granite", "olmo2", "gemma2", "gemma3-images", "phi3", "qwen3-moe"]
    {
        let workspace = Workspace::new();
        workspace.matches_reference(&copy(&workspace, name, None), name, &[]);
    }
}

/// The reference has prompts on both sides of the model's original length.
#[test]
fn longrope_goes_by_the_prompt_and_not_by_the_batch() {
    for batch in ["16", "2048"] {
        let workspace = Workspace::new();
        let model = copy(&workspace, "phi4-longrope", None);
        workspace.matches_reference(&model, "phi4-longrope", &["--batch", batch]);
    }
}

#[test]
fn an_adapter_in_either_format_matches_peft_on_a_checkpoint_or_a_gguf() {
    let workspace = Workspace::new();
    for model in [tiny("llama3"), tiny("llama3.gguf")] {
        // The plain model's answers are in the cache first, and must not be taken for these.
        assert!(workspace.against_reference(&model, "lora", &[]).0 > 5.0 * TOLERANCE);
        for (adapter, case) in [("lora", "lora"), ("lora.gguf", "lora"), ("rslora", "rslora")] {
            workspace.matches_reference(
                &model,
                case,
                &["--adapter", &tiny(&format!("families/{adapter}"))],
            );
        }
    }
    workspace.write(
        "models.toml",
        format!("[tuned]\npath = {:?}\nadapter = {:?}\n", tiny("llama3"), tiny("families/lora")),
    );
    workspace.matches_reference("tuned", "lora", &[]);
}

/// A line of a probe's `--dump-queries`.
#[derive(Deserialize)]
struct State {
    item: String,
    place: String,
    state: Vec<f64>,
}

/// Compares the states that `model` gives for the reference prompt with transformers'.
#[track_caller]
fn states_match(workspace: &Workspace, model: &str, case: &str, more: &[&str]) {
    let expected = &read_json(tiny("states.json"))[case];
    workspace.write(
        "models.toml",
        format!("[probe]\nkind = 'probe'\nlayer = {}\n{model}", expected["layer"]),
    );
    workspace.write_posts("train.json", &posts(20, None));
    let (data, prompt) = (tiny("posts.json"), tiny("prompt.j2"));
    let run = "run --model probe --threads 1 --train train.json --subtask intention --dump-queries states.jsonl";
    // `make check-vulkan` names its device this way.
    let flags = std::env::var("HARNESS_TEST_FLAGS").unwrap_or_default();
    let flags = Vec::from_iter(flags.split_whitespace());
    workspace
        .stdout(&[&words(run)[..], &["--data", &data, "--prompt", &prompt], more, &flags].concat());
    let dump = std::fs::read_to_string(workspace.path("states.jsonl")).unwrap();
    let found: Vec<State> = dump.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let expected = Vec::<State>::deserialize(&expected["states"]).unwrap();
    assert_eq!(found.len(), expected.len());
    for State { item, place, state } in expected {
        let own = found.iter().find(|own| own.item == item && own.place == place).unwrap();
        let gap = state.iter().zip(&own.state).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max);
        println!("{case}: {gap:.4}");
        assert!(gap < 0.02, "{case}, {item}, {place}: off by {gap}");
    }
}

#[test]
fn the_states_of_every_kind_of_model_match_transformers() {
    let at = |path: &str| format!("model.path = '{path}'");
    for name in ["llama3", "qwen3", "gemma3", "dream", "llada"] {
        states_match(&Workspace::new(), &at(&tiny(name)), name, &[]);
    }
    for name in ["llama3", "mamba"] {
        let gguf = at(&tiny(&format!("{name}.gguf")));
        states_match(&Workspace::new(), &gguf, name, &["--batch", "100", "--lanes", "2"]);
    }
    for name in ["smollm3", "granite", "olmo2", "gemma2", "phi3", "qwen3-moe"] {
        let workspace = Workspace::new();
        states_match(&workspace, &at(&copy(&workspace, name, None)), name, &[]);
    }
    let adapter = ["--adapter", &tiny("families/lora")];
    states_match(&Workspace::new(), &at(&tiny("llama3")), "lora", &adapter);
}

#[test]
fn the_states_of_smollm2_match_transformers() {
    states_match(&Workspace::new(), "model = 'smollm2-135m'", "smollm2", &[]);
}
