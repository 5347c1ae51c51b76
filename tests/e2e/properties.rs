//! What must hold for any task and any combination of options.

use std::collections::BTreeMap;
use std::fs;

use rand::RngExt;
use rand::seq::SliceRandom;
use serde_json::{Value, json};

use crate::random::Case;
use crate::workspace::{Workspace, read_json};

/// Each property gets its own seeds. `HARNESS_CASES` asks for more than a quick test takes.
fn cases(property: u64) -> impl Iterator<Item = Case> {
    let count = std::env::var("HARNESS_CASES").map_or(8, |count| count.parse().unwrap());
    (0..count).map(move |case| Case::new(property * 1000 + case))
}

/// Equal but for rounding.
#[track_caller]
pub fn assert_close(a: &Value, b: &Value, place: &str) {
    match (a, b) {
        (Value::Number(x), Value::Number(y)) => {
            let gap = x.as_f64().unwrap() - y.as_f64().unwrap();
            assert!(gap.abs() < 1e-6, "{place}: {x} and {y}");
        }
        (Value::Array(x), Value::Array(y)) if x.len() == y.len() => {
            (0..x.len()).for_each(|at| assert_close(&x[at], &y[at], &format!("{place}[{at}]")));
        }
        (Value::Object(x), Value::Object(y)) if x.len() == y.len() => {
            x.keys().for_each(|key| assert_close(&a[key], &b[key], &format!("{place}.{key}")));
        }
        _ => assert_eq!(a, b, "{place}"),
    }
}

/// By id, a run's verdict in each subtask.
fn predictions(workspace: &Workspace, run: &Value) -> BTreeMap<String, Vec<Value>> {
    let items = workspace.items(run);
    let keys = items["keys"].as_array().unwrap().iter().enumerate();
    let subtasks = items["predictions"].as_array().unwrap();
    let verdicts = |at: usize| subtasks.iter().map(|all| all[at].clone()).collect();
    keys.map(|(at, key)| (key["id"].as_str().unwrap().to_owned(), verdicts(at))).collect()
}

#[track_caller]
fn assert_same_run(workspace: &Workspace, a: &Value, b: &Value) {
    let [x, y] = [a, b].map(|run| json!(predictions(workspace, run)));
    assert_close(&x, &y, "predictions");
    assert_close(&a["metrics"], &b["metrics"], "metrics");
}

fn folder(run: &Value) -> &str {
    run["folder"].as_str().unwrap()
}

#[test]
fn merged_shards_equal_the_whole_run() {
    for mut case in cases(1) {
        let count = case.random.random_range(2..=4);
        let limit: &[&str] = if case.random.random_bool(0.3) { &["--limit", "102"] } else { &[] };
        let shards: Vec<Value> = (1..=count)
            .map(|k| case.run(&[limit, &["--shard", &format!("{k}/{count}")]].concat()))
            .collect();
        let shards: Vec<&str> = shards.iter().rev().map(folder).collect();
        let workspace = &case.workspace;
        let merged = workspace.json(&[&["merge", "--out", "merged"], &shards[..]].concat());
        let whole = case.run(limit);
        assert_eq!(workspace.items(&merged), workspace.items(&whole));
        for part in ["identity", "data", "decoding", "metrics", "raw_metrics", "groups", "views"] {
            assert_eq!(merged[part], whole[part], "{part}");
        }
    }
}

#[test]
fn a_run_combined_with_itself_is_that_run() {
    for case in cases(2) {
        let (workspace, run) = (&case.workspace, case.run(&[]));
        let decoded = ["base-rates", "fitted", "icm-soft"]
            .map(|decoding| workspace.json(&["decide", folder(&run), "--decoding", decoding]));
        for run in decoded.iter().chain([&run]) {
            let [mean, vote] = ["mean", "vote"]
                .map(|by| workspace.json(&["ensemble", folder(run), folder(run), "--by", by]));
            assert_same_run(workspace, &mean, run);
            let [voted, own] = [&vote, run].map(|run| {
                let verdicts = predictions(workspace, run).into_values().flatten();
                verdicts.map(|verdict| verdict["hard"].clone()).collect::<Vec<_>>()
            });
            assert_eq!(voted, own);
        }
    }
}

#[test]
fn reordering_a_file_changes_no_prediction_or_score() {
    for mut case in cases(3) {
        let limit: &[&str] = if case.random.random_bool(0.5) { &["--limit", "101"] } else { &[] };
        let runs = |case: &Case, out: &str| {
            let run = case.run(&[limit, &["--out", out]].concat());
            let fitted = case.workspace.json(&["decide", out, "--out", &format!("{out}-fitted")]);
            [run, fitted]
        };
        let before = runs(&case, "before");
        case.items.shuffle(&mut case.random);
        case.train.shuffle(&mut case.random);
        case.workspace.write_posts("data.json", &case.items);
        case.workspace.write_posts("train.json", &case.train);
        // A baseline must train again. A language model's answers would differ by rounding.
        fs::remove_dir_all(case.workspace.path(".cache/trained")).ok();
        for (before, after) in before.iter().zip(runs(&case, "after")) {
            assert_same_run(&case.workspace, before, &after);
            assert_eq!(before["data"], after["data"]);
        }
    }
}

#[test]
fn an_uncalibrated_prediction_does_not_depend_on_the_other_items() {
    for mut case in cases(4) {
        let raw: &[&str] = if case.is_llm && !case.has("--raw") { &["--raw"] } else { &[] };
        let all = predictions(&case.workspace, &case.run(raw));
        // A subset picked by label is no whole split, so it needs no flag to stay uncalibrated.
        let first = case.items[0]["sa"][0].clone();
        case.items.retain(|item| item["sa"][0] == first || item["lang"] == "es");
        case.workspace.write_posts("data.json", &case.items);
        let some = predictions(&case.workspace, &case.run(&[]));
        assert_eq!(some.len(), case.items.len());
        for (id, verdicts) in some {
            // A gate may leave a subtask unanswered for all of the subset.
            let answered = verdicts.iter().zip(&all[&id]).filter(|(own, _)| **own != json!({}));
            answered.for_each(|(own, whole)| assert_close(own, whole, &id));
        }
    }
}

#[test]
fn every_file_that_harness_writes_reads_back() {
    for case in cases(5) {
        let (workspace, run) = (&case.workspace, case.run(&["--out", "run"]));
        assert_eq!(read_json(workspace.path("run/run.json"))["metrics"], run["metrics"]);
        workspace.stdout(&["gold", "--task", "t", "--data", "data.json", "--out", "gold"]);
        for (gold, predicted) in
            [("data.json", "run"), ("data.json", "run/predictions.csv"), ("gold", "run")]
        {
            let files = ["--gold", gold, "--pred", predicted, "--data", "data.json"];
            let scored =
                workspace.json(&[&["score", "--task", "run/task.toml"], &files[..]].concat());
            let [found, own] = [&scored, &run].map(|each| {
                let subtasks = each["metrics"].as_object().unwrap().iter();
                Value::from_iter(subtasks.map(|(name, scores)| (name, scores["all"].clone())))
            });
            assert_close(&found, &own, &format!("{predicted} against {gold}"));
        }
        assert_eq!(case.run(&["--gold", "gold"])["data"], run["data"]);
        if case.is_llm {
            let mut again = vec!["run", "--data", "data.json", "--prompt", "run/prompt.j2"];
            let mut given = case.arguments.iter().map(String::as_str);
            while let Some(argument) = given.next() {
                match argument {
                    "--set" => assert!(given.next().is_some()),
                    _ => again.push(argument),
                }
            }
            assert_eq!(workspace.json(&again)["identity"], run["identity"]);
        }
    }
}

#[test]
fn folds_ignore_the_files_order_and_a_written_table_has_their_predictions() {
    for mut case in cases(9).filter(|case| !(case.is_llm && case.has("--raw"))) {
        for item in &mut case.items[80..] {
            item.as_object_mut()
                .unwrap()
                .retain(|column, _| !["sa", "sb", "sc"].contains(&&**column));
        }
        let mut more = vec!["--folds", ["2", "3"][case.random.random_range(0..2)]];
        for flags in [&["--subtask", "sa"][..], &["--limit", "90", "--labelled-first"]] {
            more.extend(if case.random.random_bool(0.5) { flags } else { &[] });
        }
        case.workspace.write_posts("data.json", &case.items);
        let first = case.run(&[&more[..], &["--out", "first"]].concat());
        case.items.shuffle(&mut case.random);
        let workspace = &case.workspace;
        workspace.write_posts("data.json", &case.items);
        assert_same_run(workspace, &first, &case.run(&more));

        workspace.stdout(&["items", "first", "--data", "data.json", "--out", "out.csv"]);
        let (expected, column) =
            (predictions(workspace, &first), format!("probability_sa_{}", case.labels[0]));
        let mut table = csv::Reader::from_path(workspace.path("out.csv")).unwrap();
        let rows: Vec<BTreeMap<String, String>> = table.deserialize().map(Result::unwrap).collect();
        assert_eq!(rows.len(), case.items.len());
        for (row, item) in rows.iter().zip(&case.items) {
            let own = expected.get(item["id"].as_str().unwrap());
            assert_eq!(row[&column].parse().ok(), own.and_then(|own| own[0]["soft"][0].as_f64()));
        }
    }
}

#[test]
fn a_stack_fitted_on_training_runs_ignores_the_labels_and_order_of_its_data() {
    for mut case in cases(10).filter(|case| !case.has("shots=2")) {
        let (workspace, seed) = (&case.workspace, if case.has("--seed") { "7" } else { "0" });
        let own = Vec::from_iter(case.arguments.iter().map(String::as_str));
        let other =
            ["--model", "multinomial-nb", "--task", "t", "--seed", seed, "--train", "train.json"];
        let decoding = ["raw", "fitted", "icm-soft"][case.random.random_range(0..3)];
        let mut stack = vec!["ensemble", "--by", "stack", "--decoding", decoding];
        for (member, out) in [(&own[..], "a"), (&other, "b")] {
            // A member that learns has --train last, and takes --folds in its place.
            let call = member.strip_suffix(&["--train", "train.json"]);
            let call = call.map_or(member.to_vec(), |call| [call, &["--folds", "2"]].concat());
            workspace.stdout(&[&["run", "--data", "train.json", "--out", out], &call[..]].concat());
            stack.extend(["--fit-on", out]);
        }
        let run = || {
            let members = [&own[..], &other]
                .map(|own| workspace.json(&[&["run", "--data", "data.json"], own].concat()));
            json!(predictions(
                workspace,
                &workspace.json(&[&stack[..], &members.each_ref().map(folder)].concat())
            ))
        };
        let labelled = run();
        case.items.shuffle(&mut case.random);
        for item in &mut case.items {
            item.as_object_mut()
                .unwrap()
                .retain(|column, _| !["sa", "sb", "sc"].contains(&&**column));
        }
        workspace.write_posts("data.json", &case.items);
        assert_close(&run(), &labelled, "predictions");
    }
}

/// Flags that say how or where to work, which must leave the run as it is.
const HOW: [&str; 6] = ["--threads", "--batch", "--lanes", "--dump-queries", "--out", "--device"];

#[test]
fn every_flag_changes_the_request_or_is_refused() {
    let tiny = crate::llm::tiny("llama3");
    let values = [
        ("--prompt", "other"),
        ("--set", "calibrate=false"),
        ("--shard", "1/2"),
        ("--gold", "other-gold.csv"),
        ("--translations", "translations.csv"),
        ("--train", "more.json"),
        ("--train-gold", "other-train-gold.csv"),
        ("--train-split", "b"),
        ("--limit", "3"),
        ("--labelled-first", ""),
        ("--folds", "2"),
        ("--seed", "99"),
        ("--raw", ""),
        ("--split", "b"),
        ("--column", "text=other"),
        ("--sheet", "Data"),
        ("--encoding", "windows-1252"),
        ("--precision", "f32"),
        ("--translate-with", &tiny),
        ("--threads", "2"),
        ("--batch", "64"),
        ("--lanes", "1"),
        ("--gpu-layers", "1"),
        ("--dump-queries", "dump.jsonl"),
        ("--out", "there"),
        ("--device", "cpu"),
    ];
    // These choose the case itself, or have tests of their own.
    let others = ["--model", "--adapter", "--task", "--data", "--json", "--watch", "--help"];
    let others = [&others[..], &["--by", "--annotators", "--subtask"]].concat();
    let help = Workspace::new().stdout(&["run", "--help"]);
    let flags = help.lines().filter(|line| line.starts_with("      --"));
    for flag in flags.filter_map(|line| line.split_whitespace().next()) {
        let known = others.contains(&flag) || values.iter().any(|(name, _)| *name == flag);
        assert!(known, "{flag} has no value to try");
    }

    for (at, mut case) in cases(6).enumerate() {
        case.items.truncate(4);
        let workspace = &case.workspace;
        for (name, items) in [("data", &mut case.items), ("train", &mut case.train)] {
            let mut gold = csv::Writer::from_writer(b"id,sa\n".to_vec());
            for (at, item) in items.iter_mut().enumerate() {
                item["id"] = format!("{name}{at}").into();
                (item["split"], item["other"]) =
                    (["a", "b"][at / 2 % 2].into(), format!("{name} w{at}").into());
            }
            for item in items.iter() {
                // A label with at most one of the three votes is not the item's own gold.
                let count = |label: &str| {
                    item["sa"].as_array().unwrap().iter().filter(|v| *v == label).count()
                };
                let label = &json!(case.labels.iter().find(|label| count(label) < 2));
                gold.write_record([&item["id"], label].map(|cell| cell.as_str().unwrap())).unwrap();
            }
            workspace.write_posts(&format!("{name}.json"), items);
            let file = if name == "data" { "other-gold.csv" } else { "other-train-gold.csv" };
            workspace.write(file, gold.into_inner().unwrap());
        }
        workspace.write_posts("more.json", &case.train[..9]);
        workspace.write("translations.csv", "id,text\ndata0,otra\n");
        let prompt = fs::read_to_string(workspace.path("prompts/default.j2")).unwrap();
        workspace.write("prompts/other.j2", prompt.replace("{{ text }}", "{{ text }}!"));
        if at % 8 == 7 {
            case.arguments = ["--model", "majority", "--task", "t"].map(str::to_owned).to_vec();
        }
        let base = case.run(&[]);
        let repeatable = ["--set", "--train"];
        for (flag, value) in values {
            let conflicts = case.has(flag) || (flag == "--set" && case.has("--raw"));
            if conflicts && (!repeatable.contains(&flag) || case.has("--raw")) {
                continue;
            }
            let mut arguments = vec!["run", "--data", "data.json", "--json", flag, value];
            arguments.retain(|argument| !argument.is_empty());
            arguments.extend(case.arguments.iter().map(String::as_str));
            let output = workspace.run(&arguments);
            let message = String::from_utf8_lossy(&output.stderr);
            if !output.status.success() {
                assert!(message.contains(flag), "{flag} failed without being named: {message}");
                continue;
            }
            let run: Value = serde_json::from_slice(&output.stdout).unwrap();
            assert_eq!(run["identity"] == base["identity"], HOW.contains(&flag), "{flag}");
            let prompting = ["--batch", "--lanes", "--dump-queries"].contains(&flag);
            assert!(case.is_llm || case.has("probe") || !prompting, "{flag} was ignored");
        }
    }
}
