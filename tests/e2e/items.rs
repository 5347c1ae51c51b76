//! Predictions beside texts: `items`, and what `compare` fixed and broke.

use std::fs;

use serde_json::json;

use crate::llm::posts;
use crate::partial::words;
use crate::workspace::{Workspace, assert_mentions};

fn ids(listing: &str) -> Vec<&str> {
    listing.lines().filter_map(|line| line.strip_prefix("Item ")?.split(' ').next()).collect()
}

/// A run that is right, except that it calls post 0 sexist and is surer that post 6 is not.
fn with_two_mistakes() -> (Workspace, Vec<serde_json::Value>) {
    let (workspace, mut all) = (Workspace::new(), posts(21, None));
    all[6]["text"] = format!("\u{1b}[2Jfirst {}last", "very long ".repeat(30)).into();
    workspace.invent("r", "m", &all, |at, share| match at {
        0 => 1.0,
        6 => -3.0,
        _ => share - 0.5,
    });
    (workspace, all)
}

#[test]
fn mistakes_come_most_confident_first_with_their_texts_and_votes() {
    let (workspace, mut all) = with_two_mistakes();
    let call = words("items r --data posts.json --errors --subtask sexism");
    let listing = workspace.stdout(&call);
    assert_eq!(ids(&listing), [&all[6]["id"], &all[0]["id"]]);
    assert_mentions(
        &listing,
        &[
            "18 items with gold: 2 in sexism",
            "first very",
            "long last",
            "predicted NO 0.95; gold YES; votes YES 6",
        ],
    );
    assert!(listing.lines().all(|line| line.chars().count() <= 80) && !listing.contains('\u{1b}'));
    all.reverse();
    workspace.write_posts("posts.json", &all);
    assert_eq!(workspace.stdout(&call), listing);
    assert_eq!(ids(&workspace.stdout(&words("items r --data posts.json"))).len(), 21);
    workspace
        .write("fixed.csv", format!("text,sexism\n{},NO\n", all[14]["text"].as_str().unwrap()));
    let fixed = workspace.stdout(&words("items r --data fixed.csv --errors"));
    assert_mentions(&fixed, &["1 item with gold: none"]);
    workspace.write("other.csv", "id,text\np0,something else\n");
    workspace.fails(&words("items r --data other.csv"), 1, &["none of the texts", "posts.json"]);
}

#[test]
fn a_comparison_shows_what_was_fixed_and_broken() {
    let (workspace, all) = with_two_mistakes();
    workspace.invent("s", "m", &all, |at, share| if at == 1 { 2.0 } else { share - 0.5 });
    let found = workspace.json(&words("compare r s"));
    let flipped =
        |key: &str| Vec::from_iter(found[key].as_array().unwrap().iter().map(|flip| &flip["id"]));
    assert_eq!(flipped("fixed"), [&all[6]["id"], &all[0]["id"]]);
    assert_eq!(flipped("broken"), [&all[1]["id"]]);
    let with_texts = workspace.stdout(&words("compare r s --data posts.json"));
    assert_mentions(
        &with_texts,
        &["B fixed 2 items", "B broke 1 item", all[1]["text"].as_str().unwrap()],
    );
    assert_mentions(&workspace.stdout(&words("compare r s")), &["--data FILE adds their texts"]);
}

#[test]
fn a_sample_meets_a_whole_run_on_the_items_that_both_have() {
    let (workspace, all) = (Workspace::new(), posts(90, None));
    let (noisy, sharp) =
        (|at: usize, share: f64| share - (at % 5) as f64 / 4.0, |_, share| share - 0.5);
    workspace.invent("whole", "m", &all, noisy);
    workspace.invent("same", "m", &all[30..70], noisy);
    workspace.invent("sample", "m", &all[30..70], sharp);
    workspace.fails(&words("compare whole sample"), 1, &["--common"]);
    let [common, direct] = ["compare whole sample --common", "compare same sample"]
        .map(|call| workspace.json(&words(call)));
    assert_eq!(common["differences"], direct["differences"]);
    for call in [
        "compare whole sample --common",
        "leaderboard --common",
        "leaderboard --common --format md --caption Ours.",
    ] {
        assert_mentions(
            &workspace.stdout(&words(call)),
            &["the 40 items that the runs have in common"],
        );
    }
    let mut relabelled = all.clone();
    let text = relabelled[0]["text"].take();
    relabelled[0] = json!({"id": all[0]["id"], "text": text, "sexism": "YES"});
    workspace.invent("relabelled", "m", &relabelled[..1], sharp);
    workspace.fails(&words("compare whole relabelled --common"), 1, &["different gold"]);
    workspace.fails(&words("leaderboard sample relabelled --common"), 1, &["none of the items"]);
}

#[test]
fn the_table_comes_back_whole_and_in_order_in_every_format() {
    let workspace = Workspace::new();
    let table = "text,code,score,split,predicted_sexism\n=1+1,007,-1.5,dev,x\n,8,2,dev,\n\"a, \"\"b\"\"\nc\",1234567890123456789,,dev,\nother,9,3.10,test,\n=1+1,10,4,dev,\n";
    workspace.write("posts.csv", table);
    workspace.stdout(&words(
        "run --model majority --data posts.csv --split dev --subtask sexism --out r",
    ));
    let write =
        |data: &str, out: &str| workspace.stdout(&["items", "r", "--data", data, "--out", out]);
    write("posts.csv", "out.csv");
    let added = "predicted_sexism_2,probability_sexism_YES,probability_sexism_NO";
    let expected = format!(
        "text,code,score,split,predicted_sexism,{added}\n'=1+1,007,-1.5,dev,x,NO,0,1\n,8,2,dev,,,,\n\"a, \"\"b\"\"\nc\",1234567890123456789,,dev,,NO,0,1\nother,9,3.10,test,,,,\n'=1+1,10,4,dev,,NO,0,1\n"
    );
    assert_eq!(fs::read_to_string(workspace.path("out.csv")).unwrap(), expected);
    let rows = |text: &str| -> Vec<Vec<String>> {
        let mut table = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes());
        table
            .records()
            .map(|row| row.unwrap().iter().take(8).map(str::to_owned).collect())
            .collect()
    };
    for format in ["xlsx", "parquet"] {
        write("posts.csv", &format!("out.{format}"));
        write(&format!("out.{format}"), &format!("{format}.csv"));
        let again = fs::read_to_string(workspace.path(&format!("{format}.csv"))).unwrap();
        assert_eq!(rows(&again), rows(&expected), "{format}");
    }
    write("out.csv", "twice.csv");
    let twice = fs::read_to_string(workspace.path("twice.csv")).unwrap();
    assert!(rows(&twice) == rows(&expected) && twice.ends_with("NO,0,1,NO,0,1\n"), "{twice}");
    workspace.fails(&words("items r --data out.xlsx --out out.csv"), 1, &["--force"]);
    workspace.fails(
        &words("items r --data posts.csv --out posts.csv --force"),
        2,
        &["must not replace"],
    );
    workspace.fails(&words("items r --data posts.csv --out out.txt"), 2, &[".parquet"]);
}

#[test]
fn each_row_of_an_item_gets_its_prediction_and_a_records_key_is_kept() {
    let workspace = Workspace::new();
    for (name, content, expected) in [
        (
            "long.csv",
            "id,text,annotator,sexism\n1,rain,a,NO\n2,bus,a,YES\n1,rain,b,YES\n",
            "1,rain,a,NO,NO,0,1\n2,bus,a,YES,NO,0,1\n1,rain,b,YES,NO,0,1\n",
        ),
        (
            "keyed.json",
            r#"{"k1": {"text": "rain"}, "k2": {"tags": ["x"], "text": "bus"}}"#,
            "rain,k1,,NO,0,1\nbus,k2,\"[\"\"x\"\"]\",NO,0,1\n",
        ),
    ] {
        workspace.write(name, content);
        workspace.stdout(&words(&format!(
            "run --model majority --data {name} --subtask 1.1 --out r-{name}"
        )));
        workspace.stdout(&words(&format!("items r-{name} --data {name} --out out.csv --force")));
        assert_eq!(
            fs::read_to_string(workspace.path("out.csv")).unwrap().split_once('\n').unwrap().1,
            expected
        );
    }
}
