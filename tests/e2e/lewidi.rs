//! LeWiDi's tasks, on invented files with the shapes and the quirks of the official ones.

use std::io::Read;

use serde_json::{Value, json};

use crate::llm::tiny;
use crate::properties::assert_close;
use crate::workspace::{Workspace, assert_mentions, fixture};

/// A file of 2023. Its ids start at 1 in each split, and item 1 is a tie that was drawn as 1.
fn of_2023(split: &str, count: usize, text: fn(String) -> Value, codes: [&str; 2]) -> String {
    let record = |at: usize| {
        let yes = if at == 1 { 3 } else { [1, 5][at % 2] };
        let votes: Vec<&str> = (0..6).map(|seat| codes[usize::from(seat < yes)]).collect();
        let share = (yes as f64 / 0.06).round() / 100.0;
        let record = json!({
            "text": text(format!("{split} {at} {}", ["kind words", "rude words"][at % 2])),
            "number of annotations": 6,
            "annotations": votes.join(","),
            "annotators": "Ann1,Ann2,Ann3,Ann4,Ann5,Ann2",
            "lang": "en",
            "hard_label": (at % 2).to_string(),
            "soft_label": {"0": 1.0 - share, "1": share},
            "split": split,
            "other_info": {"annotators group": "a,b,a,b,b,b", "Ann1": "first", "domain": at % 2},
        });
        (at.to_string(), record)
    };
    Value::Object((1..=count).map(record).collect()).to_string()
}

fn turns(last: String) -> Value {
    json!({"prev_agent": "_", "prev_user": "Hi", "agent": "rude words", "user": last})
        .to_string()
        .into()
}

fn members(workspace: &Workspace, zip: &str) -> Vec<(String, String)> {
    let mut zip = zip::ZipArchive::new(std::fs::File::open(workspace.path(zip)).unwrap()).unwrap();
    let member = |at: usize| {
        let (mut file, mut text) = (zip.by_index(at).unwrap(), String::new());
        file.read_to_string(&mut text).unwrap();
        (file.name().unwrap().into_owned(), text)
    };
    (0..2).map(member).collect()
}

#[test]
fn the_sets_of_2023_are_read_trained_exported_and_scored() {
    let workspace = Workspace::new();
    for (task, subtask, text, codes) in [
        ("hs-brexit", "hate", Value::from as fn(String) -> Value, ["0", "1"]),
        ("md-agreement", "offensive", Value::from, ["0", "1"]),
        ("armis", "misogyny", Value::from, ["0", "1"]),
        ("convabuse", "abuse", turns, ["1", "-2"]),
    ] {
        workspace.write("train.json", of_2023("train", 40, text, codes));
        workspace.write("test.json", of_2023("test", 12, text, codes));
        let output = workspace.run(&["inspect", "--task", task, "--data", "test.json", "--json"]);
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        let summary: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(summary["subtasks"][subtask]["labels"]["1"], json!({"votes": 34, "hard": 6}));

        let run = ["run", "--task", task, "--data", "test.json", "--model"];
        workspace.stdout(&[&run[..], &["majority"]].concat());
        let trained = ["logistic", "--train", "train.json", "--out", task];
        let scores =
            workspace.json(&[&run[..], &trained].concat())["metrics"][subtask]["all"].take();
        assert_eq!(scores["micro_f1"], 1.0);
        workspace.fails(&["export", task], 1, &["not the test set", "--any-items"]);
        workspace.stdout(&["export", task, "--any-items", "--force"]);
        let score = ["score", "--task", task, "--pred", "lewidi.zip", "--gold"];
        assert_eq!(
            workspace.json(&[&score[..], &["test.json"]].concat())["metrics"][subtask]["all"],
            scores
        );
        workspace.fails(&[&score[..], &["train.json"]].concat(), 1, &["12 lines and no ids"]);
        let other_split =
            ["score", "--task", task, "--pred", task, "--gold", "train.json", "--common"];
        workspace.fails(&other_split, 1, &["of the split `test`"]);
    }
    let run = harness::run::Run::open(workspace.path("hs-brexit")).unwrap();
    assert_eq!(run.gold[0][1].soft.as_ref().unwrap()[1], 0.17);
    assert_eq!(run.panels[0][3].other["group"].as_deref(), Some("b"));
    let run = harness::run::Run::open(workspace.path("armis")).unwrap();
    assert_eq!(run.panels[0][0].other["background"].as_deref(), Some("first"));
}

#[test]
fn the_sets_of_2025_predict_each_annotator_and_come_back_from_a_submission() {
    let (workspace, model) = (Workspace::new(), tiny("qwen2"));
    // One table leaves out `Ann`, and another has commas before its closing brackets.
    workspace.write("multipico.json", r#"{"1": {"Age": 19.0, "Student status": "Yes"}, "2": {"Age": 30.0, "Student status": "DATA_EXPIRED"}}"#);
    for task in ["paraphrase", "varierr"] {
        workspace.write(
            &format!("{task}.json"),
            r#"{"Ann1": {"Gender": "Male",}, "Ann2": {"Gender": "Male",}, "Ann3": {"Gender": "Female",}, "Ann4": {"Gender": "Male",}, "Ann5": {"Gender": "Male",},}"#,
        );
    }
    let sets = [("MP", "multipico"), ("Paraphrase", "paraphrase"), ("VariErrNLI", "varierr")];
    let mut runs = Vec::new();
    for (set, task) in sets {
        let (data, people) = (fixture(&format!("metrics/{set}_test.json")), format!("{task}.json"));
        let given = ["--task", task, "--data", &data, "--annotators", &people, "--model", &model];
        let shown =
            workspace.stdout(&[&["prompt", "show", "--set", "personas=true"], &given[..]].concat());
        assert_mentions(&shown, &["number 1\"\n", "Answer as this person would"]);
        let run = ["run", "--set", "personas=true", "--out", task];
        runs.push(workspace.json(&[&run[..], &given].concat())["metrics"].take());
    }
    workspace.stdout(&["export", "paraphrase", "multipico", "varierr", "--any-items"]);
    let files = members(&workspace, "lewidi.zip");
    assert_eq!([&files[0].0, &files[1].0], ["Paraphrase_test_soft.tsv", "Paraphrase_test_pe.tsv"]);
    for ((set, task), own) in sets.into_iter().zip(runs) {
        let score =
            ["score", "--task", task, "--gold", &fixture(&format!("metrics/{set}_test.json"))];
        let all =
            |metrics: &Value| metrics.as_object().unwrap().values().next().unwrap()["all"].clone();
        let sent =
            all(&workspace.json(&[&score[..], &["--pred", "lewidi.zip"]].concat())["metrics"]);
        for key in ["manhattan", "annotator_error"] {
            assert!(sent[key].is_f64());
            assert_close(&sent[key], &all(&own)[key], key);
        }
        assert_close(
            &workspace.json(&[&score[..], &["--pred", task]].concat())["metrics"],
            &own,
            task,
        );
    }
    workspace.fails(&["export", "varierr", "varierr", "--any-items"], 1, &["one run for each set"]);
    workspace.fails(&["export", "varierr", "--team", "us"], 2, &["--team"]);
}

fn ratings(split: &str, votes: &[Value]) -> String {
    let record = |(at, votes): (usize, &Value)| {
        let text = json!({"context": format!("{split} {at}"), "response": "Great."});
        (at.to_string(), json!({"text": text, "annotations": votes, "split": split}))
    };
    Value::Object(votes.iter().enumerate().map(record).collect()).to_string()
}

#[test]
fn the_majority_is_the_training_prior_and_each_annotators_habit() {
    let workspace = Workspace::new();
    let train =
        [json!({"A": "1", "B": "6"}), json!({"A": "1", "B": "6"}), json!({"A": "2", "C": "3"})];
    workspace.write("train.json", ratings("train", &train));
    workspace.write("test.json", ratings("test", &[json!({"B": "5", "A": "1", "D": "4"})]));
    let run = ["run", "--task", "csc", "--model", "majority", "--train", "train.json", "--data"];
    let scores = workspace.json(&[&run[..], &["test.json", "--out", "usual"]].concat());
    let scores = &scores["metrics"]["sarcasm"]["all"];
    // The prior is 2, 1, 1, 0, 0 and 2 sixths, with a median of 2. The gold's median is 4.
    assert!((scores["wasserstein"].as_f64().unwrap() - 5.0 / 6.0).abs() < 1e-12);
    assert_eq!([&scores["mae"], &scores["annotator_distance"]], [2.0, 1.0 / 6.0]);

    // The organisers' test files name the annotators, and hide their votes.
    workspace.write("hidden.json", ratings("test", &[json!({"B": "", "A": "", "D": ""})]));
    workspace.stdout(&[&run[..], &["hidden.json", "--out", "blind"]].concat());
    workspace.stdout(&["export", "blind", "--any-items"]);
    let files = members(&workspace, "lewidi.zip");
    assert!(files[0].1.starts_with("0\t[0.0, 0.3333") && files[0].1.matches(',').count() == 6);
    assert_eq!(files[1].1, "0\t[6, 1, 2]\n");

    // Another order of the annotators in the gold changes no score of a run.
    workspace.write("gold.json", ratings("test", &[json!({"D": "4", "B": "5", "A": "1"})]));
    let score = ["score", "--task", "csc", "--gold", "gold.json", "--pred"];
    assert_eq!(
        &workspace.json(&[&score[..], &["blind"]].concat())["metrics"]["sarcasm"]["all"],
        scores
    );
    for (lines, fault) in [
        ("0\t[1, 2]\n", "a different number of annotators"),
        ("0\t[1, 2, 7]\n", "`7` is no label"),
        ("0\t[1, 2, 3]\n0\t[1, 2, 3]\n", "a repeated id"),
        ("0 [1, 2, 3]\n", "line 1"),
    ] {
        workspace.write("CSC_test_pe.tsv", lines);
        workspace.fails(&[&score[..], &["CSC_test_pe.tsv"]].concat(), 1, &[fault]);
    }
    workspace.write("CSC_test_soft.tsv", "0\t[0.5, 0.5, 0, 0, 0, 0, 0]\n");
    workspace.fails(
        &[&score[..], &["CSC_test_soft.tsv"]].concat(),
        1,
        &["before that of the first label"],
    );
}

#[test]
fn memes_are_exported_under_the_names_of_2026() {
    let workspace = Workspace::new();
    let meme = |id: &str, split: &str| {
        json!([{"id_EXIST": id, "text": format!("meme {id}"), "lang": "en", "split": split,
            "labels_task2_1": ["YES", "YES", "NO"], "labels_task2_2": ["DIRECT", "DIRECT", "-"],
            "labels_task2_3": [["OBJECTIFICATION"], ["OBJECTIFICATION"], ["-"]]}])
    };
    workspace.write("train.json", meme("210001", "TRAIN-MEME_EN").to_string());
    workspace.write("test.json", meme("410001", "TEST-MEME_EN").to_string());
    let run = ["run", "--task", "exist-memes", "--model", "majority", "--train", "train.json"];
    workspace.stdout(&[&run[..], &["--data", "test.json", "--out", "run"]].concat());
    let listed = workspace.stdout(&["export", "run", "--team", "us", "--edition", "2026"]);
    assert_mentions(
        &listed,
        &["exist2026_us/task2_1_hard_us_1\n", "exist2026_us/task2_3_soft_us_1\n"],
    );
    assert_mentions(&members(&workspace, "exist2026_us.zip")[0].1, &["\"EXIST2025\"", "\"YES\""]);
    let score =
        ["score", "--task", "exist-memes", "--gold", "test.json", "--pred", "exist2026_us.zip"];
    assert_eq!(workspace.json(&score)["metrics"]["intention"]["all"]["accuracy"], 1.0);
    workspace.fails(
        &["export", "run", "--team", "us", "--edition", "2025"],
        1,
        &["none of EXIST's in 2025"],
    );
}
