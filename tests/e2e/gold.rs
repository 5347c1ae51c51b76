//! `harness gold`, and gold for other tasks.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::workspace::{Workspace, fixture, read_json};

fn unordered(value: &Value) -> Value {
    let set =
        |labels: &Vec<Value>| json!(labels.iter().map(Value::as_str).collect::<BTreeSet<_>>());
    value.as_array().map_or_else(|| value.clone(), set)
}

#[test]
fn gold_files_follow_the_organisers_rules() {
    let folder = Workspace::new();
    folder.stdout(&["gold", "--data", &fixture("scoring/exist/votes.json"), "--out", "gold"]);
    for (number, form) in (1..=3).flat_map(|number| [(number, "hard"), (number, "soft")]) {
        let expected =
            read_json(fixture(&format!("scoring/exist/gold/task{number}_gold_{form}.json")));
        let written = read_json(folder.path(&format!("gold/task1_{number}_gold_{form}.json")));
        assert_eq!(written.as_array().unwrap().len(), expected.as_object().unwrap().len());
        for record in written.as_array().unwrap() {
            let value = &expected[record["id"].as_str().unwrap()][format!("{form}_label")];
            assert_eq!(unordered(&record["value"]), unordered(value), "{record}");
            assert_eq!(record["test_case"], "EXIST2025");
        }
    }
}

#[test]
fn three_intentions_against_three_go_to_the_one_voted_first() {
    let folder = Workspace::new();
    folder.write("data.csv", "text,intention\na,REPORTED|DIRECT|DIRECT|DIRECT|REPORTED|REPORTED\n");
    folder.stdout(&["gold", "--data", "data.csv", "--out", "."]);
    assert_eq!(read_json(folder.path("task1_2_gold_hard.json"))[0]["value"], "REPORTED");
}

#[test]
fn different_gold_is_replaced_only_on_request() {
    let folder = Workspace::new();
    let call = ["gold", "--data", &fixture("forms/official.json"), "--out", "gold"];
    let kept = folder.write("gold/task1_3_gold_soft.json", "[]");
    folder.fails(&call, 1, &["task1_3_gold_soft.json exists", "--force"]);
    assert_eq!(read_json(&kept), json!([]));
    assert!(!folder.path("gold/task1_1_gold_hard.json").exists());
    assert_eq!(folder.stdout(&[&call[..], &["--force"]].concat()), folder.stdout(&call));
    assert_ne!(read_json(&kept), json!([]));
}

#[test]
fn data_without_labels_has_no_gold_to_write() {
    let folder = Workspace::new();
    folder.write("data.csv", "text\na\n");
    folder.fails(&["gold", "--data", "data.csv", "--out", "gold"], 1, &["no votes or labels"]);
}

#[test]
fn a_table_in_the_layout_of_edos_gives_gold_at_three_levels() {
    let folder = Workspace::new();
    folder.write(
        "edos.csv",
        "rewire_id,text,label_sexist,label_category,label_vector,split\n\
         e-1,invented,not sexist,none,none,dev\n\
         e-2,invented too,sexist,2. derogation,2.1 descriptive attacks,dev\n",
    );
    folder.stdout(&["gold", "--task", "edos", "--data", "edos.csv", "--out", "gold"]);
    let vectors = read_json(folder.path("gold/vector_gold_hard.json"));
    assert_eq!(
        [&vectors[0]["value"], &vectors[1]["value"]],
        ["not sexist", "2.1 descriptive attacks"]
    );
    let output = folder.json(&["score", "--task", "edos", "--gold", "edos.csv", "--pred", "gold"]);
    assert_eq!(output["metrics"]["category"]["all"]["icm_norm"], 1.0);
}
