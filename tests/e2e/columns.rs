//! Each column has one role and one reading, and an item is the same item in every file.

use std::fs;

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::llm::tiny;
use crate::partial::words;
use crate::workspace::{Workspace, assert_mentions, fixture, read_json};

const TOPICS: &str = r#"name = "t"
    [[subtasks]]
    name = "topic"
    kind = "any"
    labels = [{ name = "sport" }, { name = "food" }, { name = "art" }]"#;

fn with(files: &[(&str, &str)]) -> Workspace {
    let folder = Workspace::new();
    files.iter().for_each(|(name, content)| drop(folder.write(name, content)));
    folder
}

/// Standard error, after checking that the command succeeded.
#[track_caller]
fn notes(folder: &Workspace, call: &str) -> String {
    let output = folder.run(&words(call));
    let notes = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{notes}");
    notes
}

#[track_caller]
fn inspect(table: &str, more: &str) -> Value {
    with(&[("d", table), ("t.toml", TOPICS)]).json(&words(&format!("inspect --data d{more}")))
}

/// The values in one of the gold files that `table` gives.
#[track_caller]
fn gold(table: &str, more: &str, file: &str) -> Value {
    let folder = with(&[("d", table), ("t.toml", TOPICS)]);
    folder.stdout(&words(&format!("gold --data d --out g{more}")));
    let records = read_json(folder.path(&format!("g/{file}.json")));
    records.as_array().unwrap().iter().map(|record| record["value"].clone()).collect()
}

#[track_caller]
fn sexism(folder: &Workspace, call: &str) -> Value {
    folder.json(&words(call))["metrics"]["sexism"]["all"].clone()
}

#[test]
fn votes_in_one_string_are_votes_beside_the_files_own_hard_gold() {
    let table = r#"{"1": {"text": "a", "annotators": "A,B,C,D", "annotations": "1,0,0,0", "hard_label": "0"},
        "2": {"text": "b", "annotators": "A,B,C,D", "annotations": "1,1,0,0", "hard_label": "1"}}"#;
    assert_eq!(inspect(table, "")["annotators"], 4);
    assert_eq!(gold(table, "", "task1_1_gold_hard"), json!(["NO", "YES"]));
    assert_eq!(gold(table, "", "task1_1_gold_soft")[0], json!({"YES": 0.25, "NO": 0.75}));

    let unlabelled = inspect("text,annotators,hard_label\na,A|B|C,1\n", "");
    assert_eq!(unlabelled["panel_sizes"], json!({"3": 1}));
    assert_eq!(unlabelled["subtasks"]["sexism"]["soft_items"], 0);
    let described = inspect("text,rater,gender,votes\na,x;y,F;M,1;0\n", "");
    assert_eq!([&described["annotators"], &described["demographics"]["gender"]], [2, 1]);
    assert_eq!(inspect("text,rater,label\na,\"Doe, Jo\",1\n", "")["annotators"], 1);
    let short = with(&[("d", "text,annotators,votes\na,A|B|C,1|0\n")]);
    short.fails(&words("inspect --data d"), 1, &["lists 3", "lists 2"]);
}

#[test]
fn a_column_has_one_reading_for_all_its_rows() {
    let table = |second: &str| {
        format!("text,sexism,category\na,1|1,OBJECTIFICATION|SEXUAL-VIOLENCE\nb,1|1,{second}\n")
    };
    let hard = |table: &str, more| gold(table, more, "task1_3_gold_hard")[0].clone();
    let shares =
        |table: &str, more| inspect(table, more)["subtasks"]["category"]["soft_items"].clone();
    let sets = table("OBJECTIFICATION");
    assert_eq!(hard(&sets, ""), json!(["OBJECTIFICATION", "SEXUAL-VIOLENCE"]));
    assert_eq!(shares(&sets, ""), 0);
    assert_eq!(shares(&table("OBJECTIFICATION|OBJECTIFICATION"), ""), 2);

    let either = table("SEXUAL-VIOLENCE|OBJECTIFICATION");
    let flags = ["--column category.votes=", "--column category.gold="];
    with(&[("d", &either)]).fails(&words("inspect --data d"), 1, &flags);
    assert_eq!(shares(&either, " --column category.votes=category"), 2);
    assert_eq!(shares(&either, " --column category.gold=category"), 0);
    let both = format!("{sets}c,1|1,OBJECTIFICATION|OBJECTIFICATION\n");
    with(&[("d", &both)]).fails(&words("inspect --data d"), 1, &flags);

    let single = gold("text,votes\na,YES|NO\nb,NO\n", "", "task1_1_gold_soft");
    assert_eq!(single[1], json!({"YES": 0.0, "NO": 1.0}));
}

#[test]
fn a_bare_demographic_is_the_authors_unless_something_says_otherwise() {
    let rows = "hi,Spain,NO\nlamp,Chile,YES\nhi,Peru,NO\nriver,Peru,YES\nhi,Peru,YES\n";
    for name in ["country", "Age", "gender"] {
        let summary = inspect(&format!("text,{name},label\n{rows}"), "");
        assert_eq!(
            (&summary["panel_sizes"], &summary["ignored"]),
            (&json!({"0": 5}), &json!([name]))
        );
        assert_eq!(summary["subtasks"]["sexism"]["soft_items"], 0);
    }
    assert_eq!(
        inspect("id,text,age,label\n1,a,20,NO\n2,a,30,NO\n", "")["panel_sizes"],
        json!({"0": 2})
    );
    assert_eq!(inspect(&format!("text,annotator_country,label\n{rows}"), "")["items"], 3);
    assert_eq!(
        inspect(&format!("text,country,label\n{rows}"), " --column country=country")["items"],
        3
    );
    assert_eq!(
        inspect("id,text,age,label\n1,a,20,NO\n1,a,30,NO\n", "")["panel_sizes"],
        json!({"2": 1})
    );
    with(&[("d", "id,text,age\n1,a,20\n1,a,20\n")]).fails(
        &words("inspect --data d"),
        1,
        &["repeated id"],
    );
}

#[test]
fn a_column_per_label_is_gold_votes_or_weights() {
    let (task, expected) = (" --task t.toml", json!([["sport", "art"], ["food"], []]));
    for header in ["sport,food,art", "topic_sport,topic_food,topic_art"] {
        let table = format!("id,text,{header}\n1,a,1,0,1\n2,b,False,True,\n3,c,0,0,0\n");
        assert_eq!(gold(&table, task, "topic_gold_hard"), expected);
        let folder = with(&[("d", &table), ("t.toml", TOPICS)]);
        folder.stdout(&words("gold --task t.toml --data d --out g"));
        let scored = folder.json(&words("score --task t.toml --gold d --pred g"));
        assert_eq!(scored["metrics"]["topic"]["all"]["hard_items"], 3);
        assert_eq!(scored["metrics"]["topic"]["all"]["macro_f1"], 1.0);
    }
    let votes = "id,text,rater,sport,food,art\n1,a,x,1,0,1\n1,a,y,0,0,0\n";
    assert_eq!(
        gold(votes, task, "topic_gold_soft"),
        json!([{"sport": 0.5, "food": 0.0, "art": 0.5}])
    );
    let shares = gold("text,YES,NO\na,1,0\nb,.25,.75\n", "", "task1_1_gold_soft");
    assert_eq!(shares, json!([{"YES": 1.0, "NO": 0.0}, {"YES": 0.25, "NO": 0.75}]));
    let intentions =
        gold("text,DIRECT,REPORTED,JUDGEMENTAL\na,0,1,0\nb,0,0,0\n", "", "task1_2_gold_hard");
    assert_eq!(intentions, json!(["REPORTED", "NO"]));
    let partial = with(&[("d", "text,sport,food\na,1,0\n"), ("t.toml", TOPICS)]);
    partial.fails(&words("inspect --task t.toml --data d"), 1, &["no weight for `art`"]);
}

#[test]
fn labels_that_were_not_read_are_named_with_a_flag_that_reads_them() {
    let folder = with(&[
        ("d", "id,text,verdict,seed\n1,a,YES,0\n2,b,NO,0\n"),
        ("plain", "id,text\n1,a\n2,b\n"),
        ("g", "id,value,aim\n1,YES,DIRECT\n2,NO,-\n"),
    ]);
    let said = notes(&folder, "inspect --data d");
    assert!(said.contains("--column sexism=verdict") && !said.contains("seed"), "{said}");
    assert_eq!(notes(&folder, "inspect --data d --column sexism=verdict"), "");
    folder.write("train", "text,verdict\nlamp one,YES\nlamp two,YES\nriver one,NO\nriver two,NO\n");
    let train = "run --model logistic --data plain --train train";
    folder.fails(&words(train), 2, &["--column sexism=verdict"]);
    folder.stdout(&words(&format!("{train} --column sexism=verdict")));
    for call in ["inspect --data plain --gold g", "score --gold g --pred g"] {
        assert_mentions(&notes(&folder, call), &["`aim` is not read", "--column intention=aim"]);
    }
    let joined = folder.json(&words("inspect --data plain --gold g --column intention=aim"));
    assert_eq!(joined["subtasks"]["intention"]["hard_items"], 2);
    let twice = with(&[("d", "text,label,gold\na,YES,NO\n")]);
    twice.write("g", "id,text,hard_label,guess\n1,a,YES,NO\n2,b,NO,NO\n");
    let guessed = sexism(&twice, "score --gold g --pred g --pred-column sexism=guess");
    assert_eq!(guessed["f1"]["YES"], 0.0);
    twice.write("both", "text,label,hard_label\na,YES,NO\n");
    twice.fails(&words("inspect --data both"), 1, &["--column sexism.gold="]);
    twice.stdout(&words("inspect --data both --column sexism.gold=hard_label"));
    twice.fails(&words("inspect --data d"), 1, &["`label`", "`gold`", "--column sexism="]);
}

#[test]
fn every_file_of_a_run_reads_back_whatever_its_ids_labels_and_texts() {
    const ODD: [&str; 12] =
        ["-1", "1", "'-1", "=a", "'a", "a|b", "c, d", "(e)", "2.0", "none", "@f;g", "ñ \"h\""];
    for seed in 0..12 {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let (labels, any): (Vec<_>, _) = (ODD.sample(random, 4).copied().collect(), seed % 2 == 0);
        let entries: Vec<_> =
            labels.iter().map(|name| format!("{{ name = {} }}", json!(name))).collect();
        let (kind, entries) = (if any { "any" } else { "one" }, entries.join(", "));
        let task = format!(
            "name = 't'\n[[subtasks]]\nname = 'mood'\nkind = '{kind}'\nlabels = [{entries}]"
        );
        let mut records = |part: &str| {
            let record = |at: usize| {
                let chosen = [labels[at % 4], labels[(at + random.random_range(1..3)) % 4]];
                let mood =
                    if any { json!([chosen, chosen]) } else { json!([chosen[0], chosen[0]]) };
                let text = format!("{} w{} w{} {part}{at}", ODD[at % 12], at % 4, at % 4);
                let id = (seed % 3 > 0).then(|| format!("{}{}", ODD[at % 12], at / 12));
                json!({"id": id, "text": text, "mood": mood})
            };
            Value::from_iter((0..24).map(record)).to_string()
        };
        let folder = with(&[("t.toml", &task), ("d", &records("d")), ("train", &records("t"))]);
        let run = "run --task t.toml --model logistic --train train --data d --out r";
        let own = folder.json(&words(run))["metrics"].clone();
        assert_eq!(own["mood"]["all"]["hard_items"], 24);
        folder.stdout(&words("gold --task t.toml --data d --out g"));
        for files in
            ["d --pred r", "d --pred r/predictions.csv", "g --data d --pred r/predictions.csv"]
        {
            let scored = folder.json(&words(&format!("score --task t.toml --gold {files}")));
            assert_eq!(scored["metrics"], own, "{labels:?}: {files}");
        }
    }
}

#[test]
fn a_file_for_other_items_is_passed_over_and_a_faulty_one_spoils_only_itself() {
    let folder = with(&[
        ("d", "id,text,sexism,intention\n1,a,YES,DIRECT\n2,b,NO,-\n"),
        ("p/task1.csv", "id,value\n1,YES\n2,NO\n"),
        ("p/task4.csv", "id,value\n31,YES\n"),
        ("p/task5.json", r#"{"31": {"soft_label": {"NO": 0.5, "DIRECT": 0.5}}}"#),
    ]);
    let call = "score --gold d --pred p";
    assert_mentions(
        &notes(&folder, call),
        &["Passed over p/task4.csv", "Passed over p/task5.json"],
    );
    for (faulty, cause) in [
        ("id,value\n1,DIRECT\n2,NOPE\n", "`NOPE`"),
        ("id,value\n1,DIRECT\n", "no hard prediction"),
        ("[{\"id\": 1", "not valid"),
    ] {
        folder.write("p/task2", faulty);
        folder.fails(&words(call), 1, &["p/task2", cause]);
        let output = folder.run(&words(&format!("{call} --json"))).stdout;
        let metrics = &serde_json::from_slice::<Value>(&output).unwrap()["metrics"];
        assert!(metrics["sexism"]["all"]["icm"] == 1.0 && metrics.get("intention").is_none());
    }
}

#[test]
fn weights_against_hard_gold_go_by_the_likeliest_label_and_by_cross_entropy() {
    let folder = with(&[
        ("d", "id,text,label\n1,a,YES\n2,b,NO\n3,c,NO\n"),
        ("p", "id,NO,YES\n1,0.2,0.8\n2,0.9,0.1\n3,0.4,0.6\n"),
    ]);
    let scores = sexism(&folder, "score --gold d --pred p");
    assert_eq!(scores["macro_f1"], 2.0 / 3.0);
    // A zero in the gold counts as 0.001.
    let bits = [0.8_f64, 0.9, 0.4].map(|p| -(p.log2() + 0.001 * (1.0 - p).log2()) / 1.001);
    assert!(
        (scores["cross_entropy"].as_f64().unwrap() - bits.iter().sum::<f64>() / 3.0).abs() < 1e-12
    );
}

#[test]
fn an_encoding_reaches_every_table_and_garbles_none() {
    let folder = with(&[
        ("g.json", r#"[{"id": "ñ", "value": "NO"}, {"id": "é", "value": "YES"}]"#),
        ("utf8.csv", "id,value\nñ,NO\né,YES\n"),
        ("marked.csv", "\u{feff}id,value\nñ,NO\né,YES\n"),
    ]);
    folder.write("d.csv", b"id;texto;lang\n\xf1;se\xf1ora;es\n\xe9;caf\xe9;es\n");
    folder.write("p.csv", b"id,value\n\xf1,NO\n\xe9,YES\n");
    folder.fails(&words("inspect --data d.csv"), 1, &["--encoding"]);
    let summary = folder.json(&words("inspect --data d.csv --gold g.json --encoding latin1"));
    assert_eq!([&summary["characters"], &summary["subtasks"]["sexism"]["hard_items"]], [10, 2]);
    for gold in ["g.json", "marked.csv", "p.csv"] {
        assert_eq!(
            sexism(&folder, &format!("score --gold {gold} --pred p.csv --encoding latin1"))["icm"],
            1.0
        );
    }
    folder.fails(
        &words("score --gold utf8.csv --pred p.csv --encoding latin1"),
        1,
        &["utf8.csv", "is UTF-8"],
    );
    folder.fails(&words("inspect --data d.csv --encoding klingon"), 2, &["windows-1252"]);

    let data = format!("--model {} --data d.csv --encoding latin1", tiny("qwen2"));
    folder.stdout(&words(&format!("translate {data} --threads 1 --out t.csv")));
    let table = fs::read_to_string(folder.path("t.csv")).unwrap();
    folder.write("t.csv", format!("{}\nñ,señal,,señora\n", table.lines().next().unwrap()));
    assert_mentions(
        &folder.stdout(&words(&format!("prompt show {data} --translations t.csv"))),
        &["señora", "señal"],
    );
}

#[test]
fn a_reading_flag_that_would_change_nothing_is_refused() {
    let folder = with(&[
        ("d.csv", "id,text,label\n1,a,YES\n2,b,NO\n"),
        ("g.json", r#"{"1": "YES", "2": "NO"}"#),
    ]);
    for (call, status, cause) in [
        ("inspect --data d.csv --sheet a", 2, "--sheet"),
        ("run --model majority --data d.csv --sheet a", 2, "--sheet"),
        ("inspect --data d.csv --column id=a --column id=id", 2, "repeats"),
        ("score --gold g.json --pred g.json --sheet a", 2, "--sheet"),
        ("score --gold g.json --pred g.json --encoding latin1", 2, "--encoding"),
        ("score --gold g.json --pred g.json --split dev", 1, "--split"),
        ("score --gold g.json --pred g.json --column text=a", 1, "no column `a`"),
        ("score --gold g.json --pred g.json --pred-column id=a", 1, "no column `a`"),
    ] {
        folder.fails(&words(call), status, &[cause]);
    }
    folder.write("s.csv", "id,value,split\n1,YES,dev\n2,NO,dev\n3,NO,test\n");
    assert_eq!(sexism(&folder, "score --gold s.csv --pred g.json --split dev")["hard_items"], 2);
}

#[test]
fn an_empty_text_is_counted_and_needs_no_prediction() {
    for table in ["id,text,label\n1,a,YES\n2, ,YES\n3,c,NO\n", "text,label\na,YES\n,YES\nc,NO\n"] {
        let folder = with(&[("d", table)]);
        assert_mentions(
            &notes(&folder, "inspect --data d"),
            &["left out 1 item with no text (`2`)"],
        );
        let own = sexism(&folder, "run --model majority --data d --out r");
        assert_eq!(own["hard_items"], 2);
        for pred in ["r", "r/predictions.csv"] {
            assert_eq!(sexism(&folder, &format!("score --gold d --pred {pred}")), own);
        }
    }
    let folder =
        with(&[("d", "id,text,label\n1,a,YES\n2,,NO\n"), ("p", "id,value\n1,YES\n2,NO\n")]);
    assert_eq!(sexism(&folder, "score --gold d --pred p")["hard_items"], 2);
}

#[test]
fn an_id_that_a_spreadsheet_rounded_is_named_and_is_no_id() {
    let folder = with(&[
        ("d", "tweet_id,text,label\n1.23457E+18,a,YES\n1.23457E+18,b,NO\n"),
        ("p", "id;value\n1,23457E+18;YES\n"),
    ]);
    assert_mentions(
        &notes(&folder, "inspect --data d"),
        &["2 items with an id that a spreadsheet has rounded"],
    );
    folder.fails(&words("score --gold d --pred p"), 1, &["rounded the id to `1,23457E+18`"]);
}

#[test]
fn items_without_ids_are_paired_by_text_and_never_by_row() {
    let folder = with(&[
        ("d", "text,label\nlamp,YES\nriver,NO\nLamp,NO\n"),
        ("moved", "text,label\nLamp,NO\nlamp,YES\nriver,NO\n"),
        ("other", "text,label\nstone,YES\ncloud,NO\ntable,NO\n"),
        ("texts", "text\nriver\nLamp\nlamp\n"),
        ("by-row", "id,prediction\n1,YES\n2,NO\n3,NO\n"),
        ("named", "id,text,prediction\n1,river,NO\n2,Lamp,NO\n3,lamp,YES\n"),
        ("renamed", "id,text,label\n1,lamp,YES\n2,river,NO\n3,Lamp,NO\n"),
        ("train", "text,label\nlamp a,YES\nlamp b,YES\nriver a,NO\nriver b,NO\n"),
    ]);
    for pred in ["moved", "named"] {
        assert_eq!(sexism(&folder, &format!("score --gold d --pred {pred}"))["macro_f1"], 1.0);
    }
    folder.stdout(&words("run --model logistic --train train --data texts --gold d --out joined"));
    let joined = read_json(folder.path("joined/items.json"));
    assert_eq!(joined["gold"][0], json!([{"hard": [1]}, {"hard": [1]}, {"hard": [0]}]));

    folder.write("d", "text,label\nlamp,YES\nriver,NO\n");
    folder.write("moved", "text,label\nriver,NO\nlamp,YES\n");
    folder.stdout(&words("run --model logistic --train train --data moved --out r"));
    for pred in ["r", "r/predictions.csv"] {
        assert_eq!(sexism(&folder, &format!("score --gold d --pred {pred}"))["macro_f1"], 1.0);
    }
    for call in [
        "score --gold other --pred r",
        "score --gold other --pred d",
        "score --gold d --pred by-row",
        "inspect --data texts --gold other",
    ] {
        folder.fails(&words(call), 1, &["paired by text"]);
    }
    folder.fails(&words("score --gold renamed --pred named"), 1, &["other ids"]);

    folder.stdout(&words("run --model majority --data moved --out results/m"));
    folder.stdout(&words("report --data d"));
    assert_mentions(&fs::read_to_string(folder.path("report.html")).unwrap(), &["\"lamp\""]);
}

#[test]
fn a_sample_of_items_without_ids_does_not_depend_on_their_order() {
    let mut rows: Vec<_> = (0..40).map(|at| format!("text {at}\n")).collect();
    let sample = |rows: &[String]| {
        let folder = with(&[("d", &format!("text\n{}", rows.concat()))]);
        folder.stdout(&words("run --model majority --data d --limit 5 --out r"));
        let keys = read_json(folder.path("r/items.json"))["keys"].clone();
        let digests = keys.as_array().unwrap().iter().map(|key| key["digest"].to_string());
        digests.collect::<std::collections::BTreeSet<_>>()
    };
    let first = sample(&rows);
    rows.shuffle(&mut ChaCha8Rng::seed_from_u64(0));
    assert_eq!((first.len(), sample(&rows)), (5, first));
}

#[test]
fn each_item_gets_its_own_translation_or_the_table_is_refused() {
    let folder = with(&[
        ("dev", "text,lang\nthe lamp,en\nthe river,en\n"),
        ("named", "id,text,lang\n1,the lamp,en\n2,the river,en\n"),
        ("train", "id,text,lang,label\n1,a stone,en,YES\n2,a cloud,en,NO\n3,a table,en,NO\n"),
        ("dev.csv", "id,text,problem\n1,LAMPARA,\n2,RIO,\n"),
        ("train.csv", "id,text\n1,PIEDRA\n2,NUBE\n3,MESA\n"),
        ("moved.csv", "id,text,translation\n1,the river,RIO\n2,the lamp,LAMPARA\n"),
        ("sourced.csv", "id,text,translation\n1,a stone,PIEDRA\n2,a cloud,NUBE\n"),
    ]);
    let show = |more: &str| format!("prompt show --model {} --data {more}", tiny("qwen2"));
    let shots = "named --train train --set shots=3 --translations";
    for more in [
        "dev --translations moved.csv",
        "named --translations moved.csv",
        "named --translations dev.csv",
    ] {
        let shown = folder.stdout(&words(&show(more)));
        assert!(
            shown.contains("the lamp") && shown.contains("LAMPARA") && !shown.contains("RIO"),
            "{shown}"
        );
    }
    let shown = folder.stdout(&words(&show(&format!("{shots} dev.csv"))));
    assert!(shown.contains("a stone") && !shown.contains("RIO"), "{shown}");
    for (more, cause) in [
        ("dev --translations dev.csv".to_owned(), "needs a `source_text` column"),
        ("dev --translations sourced.csv".to_owned(), "no text for any item"),
        ("named --translations sourced.csv".to_owned(), "no text for any item"),
        (format!("{shots} train.csv"), "two texts have the id"),
        (format!("{shots} dev.csv --translations train.csv"), "two texts have the id"),
    ] {
        folder.fails(&words(&show(&more)), 1, &[cause]);
    }
}

#[test]
fn a_table_of_translations_keeps_the_rows_of_two_files_apart() {
    let folder = with(&[
        ("a", "text,lang\n=one,en\n'=one two,en\n"),
        ("b", "text,lang\n\"three\tfour\n\"\"five\",en\n"),
        ("old.csv", "id,text,problem\n1,uno,\n"),
        ("named", "id,text,lang\n1,one,en\n2,two,en\n"),
    ]);
    let call = |data: &str, out: &str| {
        format!("translate --model {} --threads 1 --data {data} --out {out}", tiny("qwen2"))
    };
    for out in ["t.csv", "t.tsv"] {
        for (data, count) in [("a", "of 2 "), ("b", "of 1 "), ("a", "of 0 "), ("b", "of 0 ")] {
            assert_mentions(&folder.stdout(&words(&call(data, out))), &[count]);
        }
    }
    folder.fails(&words(&call("a", "old.csv")), 1, &["another --out"]);
    assert_mentions(&folder.stdout(&words(&call("named", "old.csv"))), &["of 1 "]);
}

#[test]
fn every_table_says_how_many_items_each_metric_covers() {
    let folder = with(&[("d", "text,votes\na,1|1\nb,1|0\nc,0|0\n")]);
    let table = folder.stdout(&words("run --model majority --data d --out results/a"));
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    let at = rows.iter().position(|row| row.first() == Some(&"Subtask")).unwrap();
    let counts = rows[at].iter().zip(&rows[at + 1][1..]).filter(|(name, _)| **name == "N");
    assert!(counts.map(|(_, count)| *count).eq(["2", "3"]), "{table}");

    folder.stdout(&words("run --model minority --data d --out results/b"));
    let covered = ["ICM, Macro-F1: 2 items", "CE, Agreement: 3 items"];
    assert_mentions(&folder.stdout(&words("compare a b")), &["AUC: 2 items", "CE: 3 items"]);
    for call in [
        "leaderboard",
        "leaderboard --format md --detailed",
        "leaderboard --format latex --detailed",
    ] {
        assert_mentions(&folder.stdout(&words(call)), &covered);
    }
    folder.stdout(&["report"]);
    assert_mentions(&fs::read_to_string(folder.path("report.html")).unwrap(), &covered);
    let csv = folder.stdout(&words("leaderboard --format csv"));
    assert_mentions(&csv, &[",icm_items,", ",2,2,2,3,3,3,3,"]);
    assert_eq!(folder.json(&words("compare a b"))["differences"]["sexism"]["icm_soft"]["items"], 3);
}

#[test]
fn a_damaged_parquet_file_gives_one_line_and_no_panic() {
    let (folder, original) = (Workspace::new(), fs::read(fixture("forms/lists.parquet")).unwrap());
    let mut refused = 0;
    for at in (4..original.len()).step_by(53) {
        let mut bytes = original.clone();
        bytes[at] ^= 0xff;
        folder.write("d", bytes);
        let output = folder.run(&words("inspect --data d"));
        assert!(!String::from_utf8_lossy(&output.stderr).contains("panicked"));
        refused += usize::from(output.status.code() == Some(1));
    }
    assert!(refused > 0);
}

#[test]
fn text_in_another_encoding_is_refused() {
    let folder = Workspace::new();
    folder.write("data.csv", b"text\ncaf\xe9\n");
    folder.fails(&["inspect", "--data", "data.csv"], 1, &["data.csv", "save it as UTF-8"]);
}

#[test]
fn an_option_maps_other_column_names() {
    let folder = Workspace::new();
    folder.write("data.csv", "key,words,r1,r2,r3\nk,a,YES,YES,NO\n");
    let call = ["inspect", "--data", "data.csv", "--column", "text=words", "--column"];
    let summary = folder.json(&[&call[..], &["sexism=r"]].concat());
    assert_eq!(summary["subtasks"]["sexism"]["labels"]["YES"], json!({"votes": 2, "hard": 1}));
    assert_eq!(summary["ignored"], json!(["key"]));
    folder.fails(&[&call[..], &["id=number"]].concat(), 1, &["no column `number`"]);
    folder.fails(&[&call[..], &["colour=key"]].concat(), 2, &["`colour` is not a field"]);
}

/// Four of ten pairs differ, and the votes are 14 to 6, so alpha is 1 - 19 * 4 / (14 * 6).
#[test]
fn inspect_reports_agreement() {
    let rows = "0100000010".chars().zip("1110010000".chars()).map(|(a, b)| format!("t,{a},{b}\n"));
    let folder = Workspace::new();
    folder.write("data.csv", format!("text,label_1,label_2\n{}", rows.collect::<String>()));
    let shown = folder.stdout(&["inspect", "--data", "data.csv"]);
    assert_mentions(&shown, &["10 items", "2 annotators (10)", "0.0952"]);
}

#[test]
fn rows_and_cells_with_two_readings_name_the_flag_that_settles_them() {
    for (table, flag, items) in [
        ("text,Gender,label\na,F,YES\na,M,NO\nb,F,NO\nb,M,NO\n", "gender=Gender", 2),
        ("id;text;label\n1;a;1,0\n2;b;0,0\n3;c;0,0\n", "sexism.votes=", 3),
    ] {
        with(&[("d", table)]).fails(&words("inspect --data d"), 1, &["--column", flag]);
        let column = if flag.ends_with('=') { "label" } else { "" };
        let summary = inspect(table, &format!(" --column {flag}{column}"));
        assert_eq!(summary["panel_sizes"], json!({"2": items}));
    }
}

#[test]
fn numbers_in_soft_label_and_notes_in_annotations_are_no_votes() {
    for cells in [["0.67", "0.1"], ["\"[0.0, 1.0]\"", "\"[1.0, 0.0]\""]] {
        let table =
            format!("id,text,hard_label,soft_label\n1,a,1,{}\n2,b,0,{}\n", cells[0], cells[1]);
        let counts = &inspect(&table, "")["subtasks"]["sexism"];
        assert_eq!((&counts["hard_items"], &counts["soft_items"]), (&json!(2), &json!(0)));
    }
    assert_eq!(
        inspect("id,text,annotations\n1,a,check this\n", "")["ignored"],
        json!(["annotations"])
    );
}
