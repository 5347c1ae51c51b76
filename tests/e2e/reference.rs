//! What the references notice, what answers may not depend on, and mistral.rs.

use serde_json::{Value, json};

use crate::llm::{TOLERANCE, largest_gap, tiny};
use crate::workspace::{Workspace, read_json};

#[test]
fn a_tokenizer_that_cannot_be_cut_at_words_is_run_whole() {
    Workspace::new().matches_reference(&tiny("llama2"), "llama2", &["--set", "chat=false"]);
}

#[test]
fn the_reference_notices_a_lost_rope_scaling_or_permutation() {
    let workspace = Workspace::new();
    let unscaled = workspace.checkpoint("llama3", |config| config["rope_scaling"] = Value::Null);
    assert!(
        workspace.against_reference(unscaled.to_str().unwrap(), "llama3", &[]).0 > 5.0 * TOLERANCE
    );
    // The importer permutes whatever is called a Llama. Weights permuted beforehand by the inverse
    // reach the engine just as they would if it did not.
    let folder = workspace.checkpoint("llama3", |_| ());
    for shard in std::fs::read_dir(&folder).unwrap().flatten().map(|file| file.path()) {
        if shard.extension().is_some_and(|kind| kind == "safetensors") {
            let mut bytes = std::fs::read(&shard).unwrap();
            let (header, metadata) = safetensors::SafeTensors::read_metadata(&bytes).unwrap();
            for (_, info) in metadata
                .tensors()
                .iter()
                .filter(|(name, _)| name.contains("q_proj") || name.contains("k_proj"))
            {
                let (row, (start, end)) = (2 * info.shape[1], info.data_offsets);
                for head in bytes[8 + header + start..8 + header + end].chunks_mut(16 * row) {
                    let rows: Vec<&[u8]> = head.chunks(row).collect();
                    let halves: Vec<&[u8]> = (0..16).map(|at| rows[at % 8 * 2 + at / 8]).collect();
                    head.copy_from_slice(&halves.concat());
                }
            }
            std::fs::write(shard, bytes).unwrap();
        }
    }
    assert!(
        workspace.against_reference(folder.to_str().unwrap(), "llama3", &[]).0 > 5.0 * TOLERANCE
    );
}

#[test]
fn eight_bit_and_bfloat16_imports_stay_near_the_reference() {
    for precision in ["q8_0", "bf16"] {
        let (gap, _) = Workspace::new().against_reference(
            &tiny("qwen2"),
            "qwen2",
            &["--precision", precision],
        );
        assert!(gap < 0.1, "{precision}: {gap}");
    }
}

#[test]
fn answers_do_not_depend_on_neighbours_order_batch_or_lanes() {
    let posts = read_json(tiny("posts.json")).as_array().unwrap().clone();
    let ask = |model: &str, posts: &[Value], batch: &str| {
        let workspace = Workspace::new();
        workspace.write_posts("posts.json", posts);
        workspace
            .ask(
                &tiny(model),
                &["--data", "posts.json", "--batch", batch, "--prompt", &tiny("prompt.j2")],
            )
            .1
    };
    let reversed: Vec<Value> = posts.iter().rev().cloned().collect();
    for model in ["qwen2", "dream"] {
        let packed = ask(model, &posts, "2048");
        assert!(largest_gap(&ask(model, &posts[..1], "16"), &packed) < TOLERANCE);
        assert!(largest_gap(&ask(model, &reversed, "77"), &packed) < TOLERANCE);
        Workspace::new().matches_reference(&tiny(model), model, &["--lanes", "3"]);
    }
}

#[test]
fn the_reference_notices_a_wrong_shift_or_attention_direction() {
    let workspace = Workspace::new();
    let entry = |name: &str, path: &str, rule: &str| {
        format!("[{name}]\npath = {:?}\ndiffusion = {{ mask = 4, {rule} }}\n", tiny(path))
    };
    let entries = entry("dream", "dream", "shift = false, end = 0")
        + &entry("llada", "llada", "shift = true");
    workspace.write("models.toml", entries);
    for name in ["dream", "llada"] {
        assert!(workspace.against_reference(name, name, &[]).0 > 5.0 * TOLERANCE);
    }
    // With its shift, Dream under a causal mask is Qwen2.
    let causal = workspace.checkpoint("dream", |config| config["model_type"] = json!("qwen2"));
    assert!(
        workspace.against_reference(causal.to_str().unwrap(), "dream", &[]).0 > 5.0 * TOLERANCE
    );
}

#[test]
fn monte_carlo_is_seeded_and_leaves_single_tokens_exact() {
    let workspace = Workspace::new();
    let (data, prompt) = (tiny("posts.json"), tiny("prompt.j2"));
    let ask = |samples: &str, seed: &str| {
        workspace
            .ask(
                &tiny("llada"),
                &[
                    "--data", &data, "--prompt", &prompt, "--limit", "3", "--set", samples,
                    "--seed", seed,
                ],
            )
            .1
    };
    let (chain, first, again, other) = (
        ask("samples=0", "0"),
        ask("samples=3", "1"),
        ask("samples=3", "1"),
        ask("samples=3", "2"),
    );
    assert_eq!(largest_gap(&first, &again), 0.0);
    assert!(first.iter().zip(&other).any(|(a, b)| a.logprobs() != b.logprobs()));
    let labels =
        chain.iter().zip(&first).flat_map(|(a, b)| a.labels.values().zip(b.labels.values()));
    let single: Vec<f64> = labels
        .filter(|(a, _)| a.tokens.len() == 1)
        .map(|(a, b)| (a.logprob - b.logprob).abs())
        .collect();
    assert!(!single.is_empty() && single.iter().all(|gap| *gap < 0.02));
}

#[cfg(feature = "mistralrs")]
#[test]
fn mistralrs_takes_a_checkpoint_that_the_importer_does_not_know() {
    let workspace = Workspace::new();
    workspace.write("models.toml", "[mistral]\npath = \"gemma3\"\nmistralrs = true\n");
    workspace.checkpoint("gemma3", |_| ());
    workspace.fails(&["run", "--model", "mistral"], 1, &["rope_parameters"]);
    let with_window = |window: u32| {
        workspace.checkpoint("gemma3", |config| {
            config["rope_theta"] = json!(1e6);
            config["sliding_window"] = json!(window);
        })
    };
    with_window(32);
    workspace.fails(&["run", "--model", "mistral"], 1, &["at most 32"]);
    with_window(2048);
    workspace.fails(&["run", "--model", "mistral", "--threads", "1"], 2, &["mistral.rs"]);
    workspace.matches_reference("mistral", "gemma3-wide", &[]);
    // The importer refuses this setting, which mistral.rs takes.
    let other = workspace.checkpoint("qwen2", |config| {
        (config["rope_theta"], config["use_sliding_window"]) = (json!(1e4), json!(true));
    });
    workspace.fails(
        &["run", "--model", other.to_str().unwrap(), "--threads", "1"],
        2,
        &["mistral.rs"],
    );
}

#[cfg(feature = "mistralrs")]
#[test]
fn mistralrs_matches_transformers_on_smollm2() {
    let workspace = Workspace::new();
    workspace.write(
        "models.toml",
        "[mistral]\nrepo = \"HuggingFaceTB/SmolLM2-135M-Instruct\"\nmistralrs = true\n",
    );
    workspace.matches_reference("mistral", "smollm2", &[]);
}
