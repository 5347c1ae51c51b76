//! Runs that earlier releases stored. Those in `format-1-trained` are 0.2.0's, on invented posts.

use std::fs;
use std::path::Path;

use harness::run::Run;
use serde_json::{Value, json};

use crate::workspace::{Workspace, assert_mentions, fixture, read_json};

fn trained(name: &str) -> String {
    fixture(&format!("runs/format-1-trained/{name}"))
}

fn stored(folder: &str, file: &str) -> Value {
    read_json(format!("{folder}/{file}"))
}

#[test]
fn a_run_of_format_one_opens_whole_with_its_scores() {
    let workspace = Workspace::new();
    for folder in [fixture("runs/format-1"), trained("subset"), trained("other")] {
        let (run, record, items) = (
            Run::open(&folder).unwrap(),
            stored(&folder, "run.json"),
            stored(&folder, "items.json"),
        );
        assert_eq!(record["format"], 1);
        let mut gold = run.gold.clone();
        let votes: Vec<_> = gold[0].iter_mut().map(|gold| std::mem::take(&mut gold.each)).collect();
        let old: Vec<_> =
            items["keys"].as_array().unwrap().iter().map(|key| &key["votes"]).collect();
        assert_eq!(
            json!([run.evidence, gold, votes]),
            json!([items["evidence"], items["gold"], old])
        );
        assert_eq!(json!(run.predictions[0]), items["predictions"][0]);
        let ranked =
            &workspace.json(&["leaderboard", &folder])["boards"][0]["rankings"][0]["rows"][0];
        let raw = workspace.json(&["decide", &folder, "--decoding", "raw"]);
        let uncalibrated =
            [&record["raw_metrics"], &record["metrics"]].into_iter().find(|m| !m.is_null());
        for metric in ["icm", "icm_soft", "macro_f1", "cross_entropy"] {
            let of = |metrics: &Value| metrics["sexism"]["all"][metric].as_f64().unwrap();
            assert!(
                (ranked["metrics"][metric]["value"].as_f64().unwrap() - of(&record["metrics"]))
                    .abs()
                    < 1e-12
            );
            assert_eq!(of(&raw["metrics"]), of(uncalibrated.unwrap()));
        }
    }
    workspace.write("new/run.json", "{\"format\": 99}");
    workspace.fails(&["compare", "new", "new"], 1, &["newer harness"]);
}

#[test]
fn what_format_one_assumed_is_not_carried_over() {
    let (workspace, subset) = (Workspace::new(), trained("subset"));
    assert_ne!(stored(&subset, "items.json")["predictions"][1][0], json!({}));
    assert_eq!(json!(Run::open(&subset).unwrap().predictions[1][0]), json!({}));
    assert_eq!(stored(&subset, "run.json")["decoding"]["method"], "base-rates");
    let shown = workspace.stdout(&["decide", &subset, "--decoding", "base-rates"]);
    assert_mentions(&shown, &["uncalibrated, since base rates hold only"]);
}

#[test]
fn runs_of_format_one_merge_and_fit_on_the_same_learner_only() {
    let workspace = Workspace::new();
    let merged =
        workspace.json(&["merge", &trained("shard-2"), &trained("shard-1"), "--out", "test"]);
    assert_eq!(merged["stats"]["items"], 6);
    workspace.stdout(&["decide", "test", "--fit-on", &trained("subset")]);
    let other = ["decide", &trained("other"), "--fit-on", &trained("subset")];
    workspace.fails(&other, 1, &["learner"]);
}

#[test]
fn only_a_size_that_no_subset_is_likely_to_have_shows_a_whole_split() {
    for (available, split, whole) in [
        (1038, None, true),
        (489, Some("DEV_EN"), true),
        (489, None, false),
        (1038, Some("dev"), true),
    ] {
        let (workspace, subset) = (Workspace::new(), trained("subset"));
        for file in ["items.json", "task.toml"] {
            workspace.write(file, fs::read(format!("{subset}/{file}")).unwrap());
        }
        let mut record = stored(&subset, "run.json");
        (record["data"]["available"], record["data"]["split"]) = (json!(available), json!(split));
        workspace.write("run.json", record.to_string());
        assert_eq!(Run::open(workspace.path("")).unwrap().keys[0].in_corpus, whole);
    }
}

#[test]
fn a_constant_baseline_of_format_one_is_known_to_have_used_base_rates() {
    let workspace = Workspace::new();
    for file in ["items.json", "task.toml", "predictions.csv"] {
        let text = fs::read_to_string(format!("{}/{file}", trained("other"))).unwrap();
        workspace.write(&format!("old/{file}"), text);
    }
    let mut record = stored(&trained("other"), "run.json");
    record["model"] = json!("majority");
    record["system"]["supervision"] = json!("no-labels");
    workspace.write("old/run.json", record.to_string());
    assert_mentions(&workspace.stdout(&["leaderboard", "old"]), &["base rates"]);
}

/// The names of the subdirectories of `directory`, sorted.
fn list_runs(directory: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap().flatten().filter(|entry| entry.path().is_dir());
    let mut names = Vec::from_iter(entries.map(|entry| entry.file_name().into_string().unwrap()));
    names.sort();
    names
}

/// Checks that `actual` has every value of `expected`. It may have more keys.
#[track_caller]
fn assert_contains(actual: &Value, expected: &Value, path: &str) {
    match expected {
        Value::Object(fields) => {
            for (key, value) in fields {
                assert_contains(&actual[key], value, &format!("{path}/{key}"));
            }
        }
        Value::Array(values) => {
            assert_eq!(actual.as_array().map(Vec::len), Some(values.len()), "{path}");
            for (index, value) in values.iter().enumerate() {
                assert_contains(&actual[index], value, &format!("{path}/{index}"));
            }
        }
        _ => assert_eq!(actual, expected, "{path}"),
    }
}

#[test]
fn a_run_of_format_two_keeps_every_stored_value_when_opened_and_saved() {
    let (workspace, results) = (Workspace::new(), fixture("runs/format-2/results"));
    let names = list_runs(&results);
    assert_eq!(names.len(), 9);
    for name in names {
        let directory = format!("{results}/{name}");
        Run::open(&directory).unwrap().save(Some(&workspace.path(&name))).unwrap();
        for file in ["run.json", "items.json"] {
            let saved = read_json(workspace.path(&name).join(file));
            assert_contains(&saved, &stored(&directory, file), &format!("{name}/{file}"));
        }
    }
}

/// A run's name ends in the hash of its identity. A new version of llama.cpp changes both that and
/// the cache keys on purpose.
#[test]
fn the_commands_of_format_two_give_the_same_identities_and_cache_keys() {
    let (workspace, directory) = (Workspace::new(), fixture("runs/format-2"));
    workspace.checkpoint("llama3", |_| ());
    fs::copy(fixture("llm/llama3/config.json"), workspace.path("llama3/config.json")).unwrap();
    for file in fs::read_dir(format!("{directory}/inputs")).unwrap().flatten() {
        fs::copy(file.path(), workspace.path("").join(file.file_name())).unwrap();
    }
    let read_file = |name: &str| fs::read_to_string(format!("{directory}/{name}")).unwrap();
    for command in read_file("commands.txt").lines().filter(|line| !line.starts_with('#')) {
        workspace.stdout(&Vec::from_iter(command.split(' ')));
    }
    assert_eq!(list_runs(workspace.path("results")), list_runs(format!("{directory}/results")));
    let cache = rusqlite::Connection::open(workspace.path(".cache/answers/shared.sqlite")).unwrap();
    for key in read_file("cache-keys.txt").lines() {
        let query = "SELECT count(*) FROM answers WHERE hex(key) = ?";
        assert_eq!(cache.query_row(query, [key], |row| row.get(0)), Ok(1), "{key}");
    }
}
