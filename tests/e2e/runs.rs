//! The run folder, shards, and models that cannot be had.

use std::fs;

use serde_json::json;

use crate::llm::{computed, posts, tiny};
use crate::workspace::{Workspace, assert_mentions};

#[test]
fn the_sample_runs_in_an_empty_folder_and_says_what_it_is() {
    let workspace = Workspace::new();
    let shown =
        workspace.stdout(&["run", "--model", &tiny("llama3"), "--threads", "1", "--out", "mine"]);
    assert_mentions(
        &shown,
        &["24 items", "1.3 category", "invented", "model-labelled", "nlp.uned.es", "F16 on CPU"],
    );
    for file in fs::read_dir(workspace.path("mine")).unwrap().flatten() {
        assert!(
            !fs::read_to_string(file.path()).unwrap().contains("cinnamon"),
            "{file:?} holds a text"
        );
    }
    let again = workspace.json(&[
        "run",
        "--model",
        &tiny("llama3"),
        "--prompt",
        "mine/prompt.j2",
        "--task",
        "mine/task.toml",
    ]);
    assert_eq!((computed(&again), &again["prompt"]), (0, &json!("default")));
}

#[test]
fn a_dump_replaces_only_a_dump_and_clears_what_a_killed_run_left() {
    let workspace = Workspace::new();
    workspace.write_posts("posts.json", &posts(1, None));
    workspace.fails(
        &["run", "--model", &tiny("qwen2"), "--data", "posts.json", "--dump-queries", "posts.json"],
        1,
        &["not an earlier dump"],
    );
    let [old, fresh] =
        [".harness-partial-a", ".harness-partial-b"].map(|name| workspace.write(name, "half"));
    fs::File::options()
        .write(true)
        .open(&old)
        .unwrap()
        .set_modified(std::time::UNIX_EPOCH)
        .unwrap();
    workspace.ask(&tiny("qwen2"), &["--data", "posts.json"]);
    assert!(!old.exists() && fresh.exists());
}

#[test]
fn the_constant_baselines_answer_as_the_organisers_do() {
    let workspace = Workspace::new();
    for (model, row) in [
        ("majority", "NO,0,1,NO,0,0,0,1,NO,0,0,0,0,0,1"),
        ("minority", "YES,1,0,REPORTED,0,1,0,0,SEXUAL-VIOLENCE,0,0,0,1,0,0"),
    ] {
        workspace.stdout(&["run", "--model", model, "--out", model]);
        let table = fs::read_to_string(workspace.path(model).join("predictions.csv")).unwrap();
        assert_eq!(table.lines().filter(|line| line.ends_with(row)).count(), 24);
    }
}

#[test]
fn only_a_repeat_of_a_run_replaces_it() {
    let workspace = Workspace::new();
    workspace.stdout(&["run", "--model", "majority", "--out", "a"]);
    let notes = workspace.write("a/notes.txt", "mine");
    workspace.stdout(&["run", "--model", "majority", "--out", "a"]);
    assert!(notes.exists());
    workspace.fails(&["run", "--model", "minority", "--out", "a"], 1, &["different run"]);
    workspace.fails(
        &["run", "--model", "majority", "--limit", "9", "--out", "a"],
        1,
        &["different run"],
    );
    workspace.write("b/task.toml", "mine");
    workspace.fails(
        &["run", "--model", "majority", "--out", "b"],
        1,
        &["neither a run nor an empty folder"],
    );
    workspace.ask(&tiny("qwen2"), &["--limit", "1", "--out", "c"]);
    workspace.fails(
        &["run", "--model", &tiny("qwen2"), "--limit", "1", "--out", "c", "--precision", "f32"],
        1,
        &["different run"],
    );
}

#[test]
fn four_merged_shards_score_as_one_run_and_other_counts_redo_nothing() {
    let (workspace, single) = (Workspace::new(), Workspace::new());
    for workspace in [&workspace, &single] {
        workspace.dev_size(120);
        workspace.write_posts("posts.json", &posts(120, Some("DEV_EN")));
    }
    let whole = single.ask(&tiny("qwen2"), &["--data", "posts.json"]).0;
    let shard = |part: &str, out: &str, more: &[&str]| {
        workspace
            .ask(
                &tiny("qwen2"),
                &[&["--data", "posts.json", "--shard", part, "--out", out], more].concat(),
            )
            .0
    };
    let parts = ["1", "2", "3", "4"].map(|k| shard(&format!("{k}/4"), k, &[]));
    // There are three panels, and none is split.
    assert_eq!(
        parts.each_ref().map(|run| run["stats"]["items"].as_u64().unwrap()),
        [40, 40, 40, 0]
    );
    assert_eq!(parts[0]["metrics"], json!({}));

    let merged = workspace.json(&["merge", "3", "1", "4", "2", "--out", "whole"]);
    assert_eq!(
        (&merged["data"], &merged["stats"]["tokens_requested"]),
        (&whole["data"], &whole["stats"]["tokens_requested"])
    );
    assert_eq!(merged["decoding"]["method"], "base-rates");
    for metric in ["icm", "icm_soft", "macro_f1", "cross_entropy"] {
        let [a, b] =
            [&merged, &whole].map(|run| run["metrics"]["sexism"]["all"][metric].as_f64().unwrap());
        assert!((a - b).abs() < 0.02, "{metric}: {a} and {b}");
    }
    assert_eq!(computed(&shard("1/2", "half", &[])), 0);
    assert_eq!(computed(&workspace.ask(&tiny("qwen2"), &["--data", "posts.json"]).0), 0);

    shard("4/4", "other", &["--prompt", "nycu"]);
    for (runs, cause) in [
        (&["1", "2", "4"][..], "missing: "),
        (&["1", "2", "2", "3", "4"], "twice"),
        (&["1", "2", "3", "other"], "prompt"),
        (&["1", "half"], "number of shards"),
        (&["whole"], "not a shard"),
    ] {
        workspace.fails(&[&["merge"], runs].concat(), 1, &[cause]);
    }
    workspace.fails(&["run", "--model", "majority", "--shard", "0/4"], 2, &["K from 1"]);
}

#[test]
fn a_damaged_model_is_an_error_that_names_the_file() {
    let workspace = Workspace::new();
    let gguf = fs::read(tiny("llama3.gguf")).unwrap();
    for length in [0, 3, 200, 5000, gguf.len() - 100] {
        workspace.write("cut.gguf", &gguf[..length]);
        workspace.fails(&["run", "--model", "cut.gguf"], 1, &["cut.gguf", "fetch it again"]);
    }
    workspace
        .write("nan.gguf", [&gguf[..gguf.len() / 2], &vec![0xff; gguf.len() / 2 + 1]].concat());
    workspace.fails(&["run", "--model", "nan.gguf", "--limit", "1"], 1, &["damaged"]);

    // llama.cpp asserts that a model has no more than 512 layers.
    let key = b"llama.block_count";
    let at = gguf.windows(key.len()).position(|window| window == key).unwrap() + key.len() + 4;
    workspace.write("deep.gguf", [&gguf[..at], &9999_u32.to_le_bytes(), &gguf[at + 4..]].concat());
    workspace.fails(&["run", "--model", "deep.gguf"], 1, &["damaged"]);

    let weights = workspace
        .checkpoint("qwen2", |config| config["hidden_size"] = json!(128))
        .join("model.safetensors");
    workspace.fails(&["run", "--model", "./qwen2"], 1, &["cannot load", "wrong shape"]);
    fs::write(&weights, &fs::read(&weights).unwrap()[..50_000]).unwrap();
    workspace.fails(&["run", "--model", "./qwen2"], 1, &["model.safetensors", "fetch it again"]);
}

#[test]
fn what_cannot_be_run_says_what_to_do() {
    let workspace = Workspace::new();
    workspace.fails(&["run", "--model", "lama"], 2, &["llama3.1-8b"]);
    workspace.fails(&["run", "--model", "majority", "--prompt", "nycu"], 2, &["no language model"]);
    workspace.fails(
        &["run", "--model", &tiny("qwen2"), "--prompt", "answer-sheet"],
        1,
        &["diffusion"],
    );
    if !cfg!(feature = "cuda") {
        workspace.fails(
            &["run", "--model", &tiny("qwen2"), "--device", "cuda"],
            1,
            &["FEATURES=cuda"],
        );
    }
}

#[test]
fn models_are_listed_with_size_and_presence() {
    let workspace = Workspace::new();
    workspace.write(
        "models.toml",
        format!("[mine]\npath = {:?}\n[gone]\nrepo = \"nobody/nothing\"\n", tiny("llama3")),
    );
    let models = workspace.json(&["models"]);
    let field = |name: &str, field: &str| {
        models.as_array().unwrap().iter().find(|row| row["name"] == name).unwrap()[field].clone()
    };
    assert_eq!(
        [
            field("mine", "downloaded"),
            field("gone", "downloaded"),
            field("llama3.1-8b", "gigabytes")
        ],
        [json!(true), json!(false), json!(16.1)]
    );
}

#[test]
fn a_run_folder_scores_as_the_run_did_and_unanswered_subtasks_not_at_all() {
    let workspace = Workspace::new();
    workspace.write_posts("posts.json", &posts(14, None));
    let run = workspace
        .ask(&tiny("qwen2"), &["--data", "posts.json", "--set", "ask_from=1", "--out", "first"])
        .0;
    assert_eq!(run["metrics"].as_object().unwrap().keys().collect::<Vec<_>>(), ["sexism"]);
    let scored = workspace.json(&["score", "--gold", "posts.json", "--pred", "first"]);
    for metric in ["icm", "icm_soft", "cross_entropy"] {
        let [a, b] = [&scored, &run]
            .map(|object| object["metrics"]["sexism"]["es"][metric].as_f64().unwrap());
        assert!((a - b).abs() < 1e-12, "{metric}: {a} and {b}");
    }
    workspace.fails(
        &["export", "first", "--team", "T", "--edition", "2025", "--any-items"],
        1,
        &["no answers for intention"],
    );
    workspace.stdout(&["run", "--model", "majority", "--data", "posts.json", "--out", "all"]);
    let rankings = &workspace.json(&["leaderboard", "first", "all"])["boards"][0]["rankings"];
    assert_eq!([0, 1].map(|at| rankings[at]["rows"].as_array().unwrap().len()), [2, 1]);
}

#[test]
fn stray_quotes_join_no_rows_and_unlabelled_training_files_are_refused() {
    let workspace = Workspace::new();
    workspace.write("a.tsv", "id\ttext\tlabel\n1\t\"starts here\tNO\n2\tends here\"\tYES\n");
    workspace.write("b.csv", "text\nplain\n");
    assert_eq!(workspace.json(&["inspect", "--data", "a.tsv"])["items"], 2);
    workspace.fails(
        &["run", "--model", "logistic", "--train", "a.tsv", "--train", "b.csv"],
        2,
        &["b.csv has no labels"],
    );
}
