//! `harness export`, checked by the rules of the organisers' validator.

use std::collections::BTreeMap;
use std::fs::File;

use serde_json::Value;

use crate::workspace::{Workspace, fixture};

fn test_ids() -> Vec<String> {
    (500_001..=501_098).chain(600_001..=600_978).map(|id| id.to_string()).collect()
}

/// A folder with the runs `majority` and `minority` on invented items that have the test set's ids.
fn with_runs() -> Workspace {
    let votes =
        ["YES|YES|NO,DIRECT|DIRECT|-,OBJECTIFICATION|OBJECTIFICATION|-", "NO|NO|NO,-|-|-,-|-|-"];
    let row = |(at, id): (usize, &String)| format!("{id},Item {id},{}\n", votes[at % 3 % 2]);
    let rows: String = test_ids().iter().enumerate().map(row).collect();
    let folder = Workspace::new();
    folder.write("test.csv", format!("id,text,sexism,intention,category\n{rows}"));
    for model in ["majority", "minority"] {
        folder.stdout(&["run", "--model", model, "--data", "test.csv", "--out", model]);
    }
    folder
}

fn members(folder: &Workspace, name: &str) -> BTreeMap<String, Value> {
    let mut zip = zip::ZipArchive::new(File::open(folder.path(name)).unwrap()).unwrap();
    let names: Vec<String> = zip.file_names().map(|name| name.unwrap().into()).collect();
    let mut read = |name: &str| serde_json::from_reader(zip.by_name(name).unwrap()).unwrap();
    names.into_iter().map(|name| (name.clone(), read(&name))).collect()
}

#[test]
fn a_submission_for_2025_meets_the_validators_rules() {
    let folder = with_runs();
    folder.stdout(&["export", "majority", "minority", "--team", "Our-Lab", "--edition", "2025"]);
    let files = members(&folder, "exist2025_Our-Lab.zip");
    assert_eq!(files.len(), 12);
    for (run, subtask, labels) in [1, 2].into_iter().flat_map(|r| [(r, 1, 2), (r, 2, 4), (r, 3, 6)])
    {
        let [hard, soft] = ["hard", "soft"].map(|form| {
            let name = format!("exist2025_Our-Lab/task1_{subtask}_{form}_Our-Lab_{run}.json");
            let records = files[&name].as_array().unwrap();
            assert!(records.iter().map(|record| record["id"].as_str().unwrap()).eq(test_ids()));
            for record in records {
                assert!(record.as_object().unwrap().keys().eq(["test_case", "id", "value"]));
                assert_eq!(record["test_case"], "EXIST2025");
            }
            records.iter().map(|record| &record["value"])
        });
        for (hard, soft) in hard.zip(soft) {
            let weights = soft.as_object().unwrap();
            assert_eq!(weights.len(), labels);
            if subtask == 3 {
                assert!(!hard.as_array().unwrap().is_empty());
            } else {
                assert!(weights.contains_key(hard.as_str().unwrap()));
                assert!(weights.values().map(|w| w.as_f64().unwrap()).sum::<f64>() <= 1.001);
            }
        }
    }
}

#[test]
fn every_edition_reads_back_with_the_runs_own_scores() {
    let folder = with_runs();
    let own = ["majority", "minority"].map(|model| {
        folder.json(&["run", "--model", model, "--data", "test.csv", "--out", model])["metrics"]
            .clone()
    });
    for (edition, file) in
        [("2023", "task3_us_2"), ("2024", "task3_soft_us_2"), ("2025", "task1_3_soft_us_2")]
    {
        folder.stdout(&["export", "majority", "minority", "--team", "us", "--edition", edition]);
        let zip = format!("exist{edition}_us.zip");
        assert!(members(&folder, &zip).contains_key(&format!("exist{edition}_us/{file}.json")));
        let output = folder.json(&["score", "--gold", "test.csv", "--pred", &zip]);
        for (run, own) in own.iter().enumerate() {
            for subtask in ["sexism", "intention", "category"] {
                assert!(own[subtask]["all"]["icm_soft"].is_number());
                assert_eq!(output["runs"][run]["metrics"][subtask]["all"], own[subtask]["all"]);
            }
        }
    }
}

#[test]
fn subtasks_and_forms_can_be_chosen_and_another_zip_is_kept() {
    let folder = with_runs();
    let call = ["export", "minority", "--team", "us", "--edition", "2023", "--out", "a.zip"];
    let chosen = [&call[..], &["--subtask", "1.2", "--only", "hard"]].concat();
    assert_eq!(folder.stdout(&chosen), folder.stdout(&chosen));
    folder.fails(&call, 1, &["a.zip exists", "--force"]);
    let files = members(&folder, "a.zip");
    assert!(files.keys().eq(["exist2023_us/task2_us_1.json"]));
    assert_eq!(
        files["exist2023_us/task2_us_1.json"]["500001"],
        serde_json::json!({"hard_label": "REPORTED"})
    );
}

#[test]
fn what_the_organisers_would_reject_is_refused() {
    let folder = Workspace::new();
    folder.stdout(&[
        "run",
        "--model",
        "majority",
        "--data",
        &fixture("forms/official.json"),
        "--out",
        "r",
    ]);
    let call = ["export", "--edition", "2025", "--team"];
    let with = |more: &[&'static str]| [&call[..], more].concat();
    folder.fails(
        &with(&["us", "r"]),
        1,
        &["2076 items with a test id but no prediction", "--any-items"],
    );
    folder.fails(&with(&["our_lab", "r"]), 2, &["underscores"]);
    folder.fails(&with(&["us", "r", "r", "r", "r"]), 2, &["RUN"]);
    assert!(!folder.path("exist2025_us.zip").exists());
    folder.stdout(&with(&["us", "r", "--any-items"]));

    folder.write("posts.csv", "text\ninvented\n");
    folder.stdout(&[
        "run",
        "--model",
        "majority",
        "--task",
        "edos",
        "--data",
        "posts.csv",
        "--out",
        "e",
    ]);
    folder.fails(&with(&["us", "e", "--any-items"]), 1, &["none of EXIST's"]);
}
