//! Which precision a checkpoint runs in, and which of a model's files that reads.

use std::fs;

use serde_json::json;

use crate::llm::tiny;
use crate::workspace::{Workspace, assert_mentions};

/// The tiny Llama, with a configuration that claims a terabyte of embeddings.
fn write_oversized_checkpoint(workspace: &Workspace) {
    workspace.checkpoint("llama3", |config| config["vocab_size"] = json!(4_000_000_000u32));
}

/// A run's precision, and its notes.
fn run_model(workspace: &Workspace, arguments: &[&str]) -> (String, String) {
    let output =
        workspace.run(&[&["run", "--limit", "2", "--threads", "1", "--json"], arguments].concat());
    let notes = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{notes}");
    let run: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    (run["identity"]["precision"].as_str().unwrap().to_owned(), notes)
}

#[test]
fn a_checkpoint_falls_back_to_q8_0_only_if_f16_does_not_fit() {
    let workspace = Workspace::new();
    write_oversized_checkpoint(&workspace);
    assert_eq!(run_model(&workspace, &["--model", &tiny("llama3")]).0, "F16");
    let (precision, notes) = run_model(&workspace, &["--model", "./llama3"]);
    assert_eq!(precision, "Q8_0");
    assert_mentions(
        &notes,
        &["In F16 the model needs", "GB, and the device has", "--precision f16"],
    );
    let (precision, notes) = run_model(&workspace, &["--model", "./llama3", "--precision", "f16"]);
    assert!(precision == "F16" && !notes.contains("needs"), "{notes}");
}

#[test]
fn a_shard_has_the_same_precision_on_every_device() {
    let workspace = Workspace::new();
    write_oversized_checkpoint(&workspace);
    let shard = ["--model", "./llama3", "--shard", "1/1"];
    let (precision, notes) = run_model(&workspace, &shard);
    assert_eq!(precision, "F16");
    assert_mentions(&notes, &["--precision q8_0 to all"]);
    assert_eq!(run_model(&workspace, &[&shard[..], &["--precision", "q8_0"]].concat()).0, "Q8_0");
}

#[test]
fn q8_0_reads_the_published_gguf_and_none_of_the_checkpoint_s_weights() {
    let workspace = Workspace::new();
    write_oversized_checkpoint(&workspace);
    let gguf = tiny("llama3.gguf");
    workspace.write("models.toml", format!("[mine]\npath = 'llama3'\nq8_0_gguf = '{gguf}'"));
    let get_weights = |arguments: &[&str]| {
        let run = workspace
            .json(&[&["run", "--limit", "1", "--threads", "1", "--model"], arguments].concat());
        run["identity"]["weights"].as_str().unwrap().to_owned()
    };
    let expected = get_weights(&[&gguf]);
    assert_ne!(get_weights(&["mine", "--precision", "f16"]), expected);
    for file in fs::read_dir(workspace.path("llama3")).unwrap().flatten() {
        if file.file_name() != "config.json" {
            fs::remove_file(file.path()).unwrap();
        }
    }
    assert_eq!(get_weights(&["mine"]), expected);
    fs::remove_file(workspace.path("llama3/config.json")).unwrap();
    assert_eq!(get_weights(&["mine", "--precision", "q8_0"]), expected);
    workspace.fails(&["run", "--model", "mine"], 1, &["pass --precision q8_0"]);

    workspace.write("models.toml", "[mine]\npath = 'llama3'\nq8_0_gguf = 'lab/model'");
    workspace.fails(&["run", "--model", "mine"], 1, &["`q8_0_gguf` is `lab/model`"]);
}

#[test]
fn the_precision_flag_applies_to_a_translator_that_is_a_checkpoint() {
    let workspace = Workspace::new();
    write_oversized_checkpoint(&workspace);
    workspace.write("posts.csv", "lang,text\nen,The bus is late\n");
    let (model, gguf) = (tiny("qwen2"), tiny("llama3.gguf"));
    let get_notes = |translator: &str, flags: &[&str]| {
        let run = ["--model", &model, "--data", "posts.csv", "--translate-with", translator];
        run_model(&workspace, &[&run, flags].concat()).1
    };
    assert_mentions(&get_notes("./llama3", &[]), &["It runs in Q8_0"]);
    for translator in ["./llama3", &gguf] {
        assert!(!get_notes(translator, &["--precision", "f16"]).contains("Q8_0"));
    }
}
