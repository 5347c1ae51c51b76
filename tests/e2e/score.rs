//! `harness score`. The expected values are PyEvALL's, by `tests/reference/make_scoring.py`.

use serde_json::{Value, json};

use crate::workspace::{Workspace, assert_mentions, fixture, read_json};

const GOLD: &str = "test_case,id,value\nT,1,YES\nT,2,NO\nT,3,NO\nT,4,YES\n";
const CALL: [&str; 5] = ["score", "--gold", "gold.csv", "--pred", "pred"];

/// Compares every number in `expected`, and returns how many there were.
#[track_caller]
fn compare(expected: &Value, actual: &Value, path: &str) -> usize {
    if let Some(entries) = expected.as_object() {
        return entries
            .iter()
            .map(|(key, one)| compare(one, &actual[key], &format!("{path}.{key}")))
            .sum();
    }
    let gap = (expected.as_f64().unwrap() - actual.as_f64().unwrap_or(f64::NAN)).abs();
    assert!(gap < 1e-9, "{path}: expected {expected}, found {actual}");
    1
}

fn beside_gold(predictions: impl AsRef<[u8]>) -> Workspace {
    let folder = Workspace::new();
    folder.write("gold.csv", GOLD);
    folder.write("pred", predictions);
    folder
}

#[test]
fn every_metric_equals_pyevall_for_each_subtask_and_language() {
    for (name, task) in [("exist", "exist".to_owned()), ("menu", fixture("scoring/menu.toml"))] {
        let [votes, gold, pred, expected] = ["votes.json", "gold", "pred", "expected.json"]
            .map(|file| fixture(&format!("scoring/{name}/{file}")));
        for gold in [&["--gold", &votes][..], &["--gold", &gold, "--data", &votes]] {
            let output = Workspace::new()
                .json(&[&["score", "--task", &task, "--pred", &pred], gold].concat());
            assert!(compare(&read_json(&expected), &output["metrics"], name) > 150);
        }
    }
}

#[test]
fn every_format_of_predictions_gives_the_same_scores() {
    let records = [(1, "YES"), (2, "YES"), (3, "NO"), (4, "YES")]
        .map(|(id, value)| json!({"test_case": "T", "id": id, "value": value}));
    let expected = beside_gold(json!(records).to_string()).json(&CALL)["metrics"].clone();
    // Two labels of one bit each: a hit gives 1, a miss 2 + 2 - 3 * 2.
    assert_eq!(expected["sexism"]["all"]["icm"], 0.25);
    for form in [
        "T\t1\tYES\nT\t2\tYES\nT\t3\tNO\nT\t4\tYES\n",
        "\u{feff}ID;Prediction\r\n4;yes\r\n3;no\r\n2;yes\r\n1;yes\r\n",
        "id,text,label,prediction\n1,a,YES,1\n2,b,NO,1\n3,c,NO,0\n4,d,YES,1\n",
        "id,sexism\n1,YES\n2,YES\n3,NO\n4,YES\n",
        r#"{"1": "YES", "2": "YES", "3": "NO", "4": "YES"}"#,
    ] {
        assert_eq!(beside_gold(form).json(&CALL)["metrics"], expected, "{form}");
    }
}

#[test]
fn soft_values_may_be_json_cells_python_cells_or_columns() {
    for form in [
        "T\t1\t{\"YES\": 0.25, \"NO\": 0.75}\n",
        "id,value\n1,\"{'NO': np.float32(0.75), 'YES': 0.25}\"\n",
        "id;YES;NO\n1;0,25;0,75\n",
    ] {
        let folder = beside_gold(form);
        folder.write("gold.csv", "id,YES,NO\n1,0.5,0.5\n");
        let bits = -0.5 * (0.25_f64.log2() + 0.75_f64.log2());
        compare(
            &json!(bits),
            &folder.json(&CALL)["metrics"]["sexism"]["all"]["cross_entropy"],
            form,
        );
    }
}

#[test]
fn faults_are_named_with_counts_and_ids() {
    let folder = beside_gold("id,value\n1,YES\n1,NO\n2,YSE\n3,YSE\n4,\n");
    let faults =
        ["1 item with a repeated id (`1`)", "2 items with the unknown label `YSE` (`2`, `3`)"];
    folder.fails(&CALL, 1, &[faults[0], faults[1], "1 item with no value (`4`)"]);

    let folder = beside_gold(
        r#"{"1": {"soft_label": {"YES": NaN, "NO": 1}}, "2": {"soft_label": {"YES": -0.1, "NO": 1}},
            "3": {"soft_label": {"YES": 60, "NO": 40}}, "4": {"soft_label": {"YES": 1}}}"#,
    );
    let faults =
        ["NaN or no number (`1`)", "negative weight (`2`)", "above 1 (`3`)", "for `NO` (`4`)"];
    folder.fails(&CALL, 1, &faults);
}

#[test]
fn missing_items_are_an_error_unless_common_items_are_asked_for() {
    let folder = beside_gold("id,value\n1,YES\n2,NO\n9,NO\n");
    folder.fails(&CALL, 1, &["2 items with no hard prediction", "`3`, `4`", "--common"]);
    let call = [&CALL[..], &["--common"]].concat();
    assert_mentions(
        &folder.stdout(&call),
        &["items in common, without 2 gold items", "no gold (`9`)"],
    );
    let output = folder.json(&call);
    assert_eq!(
        (&output["left_out"], &output["metrics"]["sexism"]["all"]["icm"]),
        (&json!(2), &json!(1.0))
    );
}

#[test]
fn a_file_that_only_says_no_goes_by_the_gold_its_name_or_an_option() {
    let folder = beside_gold("id,value\n1,NO\n2,NO\n3,NO\n4,NO\n");
    assert_eq!(folder.json(&CALL)["metrics"]["sexism"]["all"]["icm"], -0.5);

    let gold = fixture("scoring/exist/gold");
    let rows: String = (1..=60).map(|id| format!("T,{id},NO\n")).collect();
    let subtasks = |name: &str, more: &[&str]| {
        folder.write(name, &rows);
        let output = folder.json(&[&["score", "--gold", &gold, "--pred", name], more].concat());
        output["metrics"].as_object().unwrap().keys().cloned().collect::<Vec<_>>()
    };
    assert_eq!(subtasks("task1_2_hard_us_1", &[]), ["intention"]);
    assert_eq!(subtasks("task1_us_3.csv", &[]), ["sexism"]);
    assert_eq!(subtasks("pred", &["--subtask", "1.3"]), ["category"]);
    folder.fails(&["score", "--gold", &gold, "--pred", "pred"], 1, &["`intention`", "--subtask"]);
}

#[test]
fn the_gold_of_other_splits_and_tasks_in_a_folder_is_passed_over() {
    let folder = Workspace::new();
    folder.write("gold/dev.csv", "id,value\n300001,YES\n300002,NO\n400001,NO\n400002,YES\n");
    folder.write("gold/training.csv", "id,value\n100001,YES\n");
    folder.write("gold/memes.json", r#"{"110001": {"soft_label": {"DIRECT": 1, "NO": 0}}}"#);
    folder.write("gold/notes.md", "Not data");
    folder.write("pred", "id,value\n300001,YES\n300002,NO\n400001,YES\n400002,NO\n");
    let scores = &folder.json(&["score", "--gold", "gold", "--pred", "pred"])["metrics"]["sexism"];
    assert_eq!([&scores["es"]["icm"], &scores["en"]["icm"]], [1.0, -2.0]);

    folder.write("pred", "id,value\n110001,DIRECT\n");
    folder.fails(
        &["score", "--gold", "gold", "--pred", "pred"],
        1,
        &["memes.json", "no weight for"],
    );
}

#[test]
fn the_table_fits_a_terminal_and_offers_the_norm_of_2023() {
    let [gold, pred] = ["votes.json", "pred"].map(|file| fixture(&format!("scoring/exist/{file}")));
    let call = ["score", "--gold", &gold, "--pred", &pred, "--norm", "2023", "--per-label"];
    let table = Workspace::new().stdout(&call);
    let expected = &read_json(fixture("scoring/exist/expected.json"))["intention"]["es"];
    for value in
        [&expected["icm_norm_2023"], &expected["f1"]["DIRECT"], &expected["macro_f1_pyevall"]]
    {
        assert_mentions(&table, &[&format!("{:.4}", value.as_f64().unwrap())]);
    }
    assert!(table.lines().all(|line| line.len() <= 100), "{table}");
}

#[test]
fn a_column_of_gold_is_never_taken_for_the_predictions() {
    let rows = ["1,YES,YES", "2,NO,YES", "3,NO,NO", "4,YES,YES"];
    let table = |header: &str, more: &str| {
        beside_gold(
            rows.iter().fold(format!("{header}\n"), |all, row| format!("{all}{row}{more}\n")),
        )
    };
    for (header, more) in
        [("id,label,guess", ""), ("id,label,guess,text", ",a"), ("id,labels_task1_1,guess", "")]
    {
        let folder = table(header, more);
        folder.fails(&CALL, 1, &["`guess`", "--pred-column sexism="]);
        let scored = folder.json(&[&CALL[..], &["--pred-column", "sexism=guess"]].concat());
        assert_eq!(scored["metrics"]["sexism"]["all"]["icm"], 0.25, "{header}");
    }
    let chosen = [&CALL[..], &["--pred-column", "sexism=guess"]].concat();
    assert_eq!(
        table("id,prediction,guess", "").json(&chosen)["metrics"]["sexism"]["all"]["icm"],
        0.25
    );

    beside_gold("id,label,YES,NO\n1,YES,.2,.8\n").fails(&CALL, 1, &["`label`", "`prediction`"]);
    let weights = beside_gold("id,text,YES,NO\n1,a,.2,.8\n");
    weights.write("gold.csv", "id,YES,NO\n1,.5,.5\n");
    assert_eq!(weights.json(&CALL)["metrics"]["sexism"]["all"]["soft_items"], 1);
}

#[test]
fn a_column_that_is_not_scored_is_named() {
    let said = |table: &str| {
        let output = beside_gold(table).run(&[&CALL[..], &["--common"]].concat());
        assert!(output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    assert_mentions(&said("id,sexism,intention\n1,YES,\n4,YES,\n"), &["1.2 intention is blank"]);
    assert_mentions(
        &said("id,prediction,intention\n1,YES,DIRECT\n"),
        &["`intention` is not scored"],
    );
    let both = [&CALL[..], &["--common", "--subtask", "1.1,1.2"]].concat();
    beside_gold("id,sexism\n1,YES\n").fails(&both, 1, &["no predictions for --subtask intention"]);
}

#[test]
fn untidy_predictions_are_noticed_beside_the_gold_and_settings_are_not() {
    let table = |header: &str, cells: [&str; 4]| {
        let rows = ["1,YES", "2,NO", "3,NO", "4,YES"].into_iter().zip(cells);
        beside_gold(rows.fold(format!("{header}\n"), |all, (a, b)| format!("{all}{a},{b}\n")))
    };
    let untidy = ["Yes.", "ERROR", "No.", "Yes"];
    for header in ["id,label,guess", "id,label,llama3.1:8b", "id,hard_label,y_pred"] {
        table(header, untidy).fails(&CALL, 1, &["--pred-column"]);
    }
    for header in ["id,sexism,YES,NO", "id,gold,sexism:YES,sexism:NO"] {
        table(header, [".5,.5"; 4]).fails(&CALL, 1, &["beside its weights"]);
    }
    let harmless = table("id,sexism,seed,confidence,notes", ["0,1.0,-"; 4]);
    assert_eq!(harmless.json(&CALL)["metrics"]["sexism"]["all"]["macro_f1"], 1.0);

    let both = table("id,sexism,intention,guess", ["DIRECT,YES", "NO,YES", "NO,NO", "DIRECT,YES"]);
    let scored =
        both.json(&["score", "--gold", "pred", "--pred", "pred", "--pred-column", "sexism=guess"]);
    assert_eq!(scored["metrics"]["sexism"]["all"]["icm"], 0.25);
    assert!(scored["metrics"].get("intention").is_none());
}
