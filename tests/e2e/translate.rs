//! `harness translate`, and the translations that a run makes itself.

use std::fs;

use serde_json::json;

use crate::llm::{computed, posts, tiny};
use crate::workspace::{Workspace, assert_mentions};

#[test]
fn a_table_keeps_mentions_and_edits_and_a_run_reads_it() {
    let workspace = Workspace::new();
    workspace.write(
        "posts.csv",
        "id,lang,text\n1,es,@ana_7 Me gusta el café. #lunes https://t.co/Ab1\n2,en,@bo #hi\n",
    );
    let translate = [
        "translate",
        "--model",
        "smollm2-135m",
        "--threads",
        "1",
        "--data",
        "posts.csv",
        "--out",
        "table.csv",
    ];
    assert_mentions(&workspace.stdout(&translate), &["1 of 2", "1 without words"]);
    let table = fs::read_to_string(workspace.path("table.csv")).unwrap();
    assert_mentions(
        &table,
        &[
            "1,'@ana_7 I ",
            "like",
            " #lunes https://t.co/Ab1,,'@ana_7 Me",
            "2,,without words,'@bo #hi\n",
        ],
    );

    let edited = table.replace("like", "adore");
    workspace.write("table.csv", &edited);
    assert_mentions(&workspace.stdout(&translate), &["Computed 0 tokens"]);
    assert_eq!(fs::read_to_string(workspace.path("table.csv")).unwrap(), edited);
    let data = ["--data", "posts.csv", "--translations", "table.csv"];
    assert_mentions(
        &workspace
            .stdout(&[&["prompt", "show", "plain", "--model", &tiny("qwen2")], &data[..]].concat()),
        &["\"@ana_7 I ", "adore"],
    );
    assert_eq!(
        workspace.ask(&tiny("qwen2"), &data).0["views"],
        json!({"original": 2, "translation": 1})
    );

    let [fused, alone] = [&["--translations", "table.csv"][..], &[]]
        .map(|more| workspace.ask(&tiny("qwen2"), &[&data[..2], more].concat()).0["name"].clone());
    workspace.fails(
        &["decide", alone.as_str().unwrap(), "--fit-on", fused.as_str().unwrap()],
        1,
        &["differ in views"],
    );

    workspace.fails(&[&translate[..8], &["posts.csv"]].concat(), 1, &["another --out"]);
    fs::remove_file(workspace.path("table.csv")).unwrap();
    assert_mentions(&workspace.stdout(&translate), &["Computed 0 tokens"]);
}

#[test]
fn a_run_makes_missing_translations_and_falls_back_where_they_fail() {
    let workspace = Workspace::new();
    let mut posts = posts(4, None);
    posts.iter_mut().for_each(|post| post["translation"] = json!(null));
    workspace.write_posts("posts.json", &posts);
    let run = |model| {
        [
            "run",
            "--data",
            "posts.json",
            "--prompt",
            "nycu",
            "--threads",
            "1",
            "--json",
            "--model",
            model,
        ]
    };
    // With weights of zero it ends every text at once.
    let weights = workspace.checkpoint("qwen2", |_| ()).join("model.safetensors");
    let mut bytes = fs::read(&weights).unwrap();
    let header = safetensors::SafeTensors::read_metadata(&bytes).unwrap().0;
    bytes[8 + header..].fill(0);
    fs::write(weights, bytes).unwrap();
    let (qwen, dream) = ("./qwen2".to_owned(), tiny("dream"));

    let output = workspace.run(&run(&qwen));
    let notes = String::from_utf8_lossy(&output.stderr);
    assert_mentions(&notes, &["the model makes them", "Translated 0 of 4", "4 empty"]);
    let record: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(record["views"], json!({"original": 4}));
    assert_eq!(computed(&serde_json::from_str(&workspace.stdout(&run(&qwen))).unwrap()), 0);

    workspace.fails(&run(&dream), 1, &["--translate-with"]);
    assert_mentions(
        &workspace.stdout(&[&run(&dream)[..], &["--translate-with", &tiny("qwen2")]].concat()),
        &["\"translator\": \"", "\"translation\": "],
    );
}

#[test]
fn both_texts_fit_in_one_prompt() {
    let shown = Workspace::new().stdout(&[
        "prompt",
        "show",
        "--model",
        &tiny("qwen2"),
        "--set",
        "views=[\"both\"]",
    ]);
    assert_eq!(shown.matches("=== item").count(), 7);
    assert_mentions(
        shown.split("===").nth(2).unwrap(),
        &["Leave the bridges", "Dejad los puentes"],
    );
}
