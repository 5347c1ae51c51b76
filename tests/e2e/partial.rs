//! Partly labelled data: folds, and estimates of prevalence.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::Value;

use crate::llm::tiny;
use crate::workspace::{Workspace, assert_mentions, read_json};

/// A table of posts in two forums, where 39% and 10% are sexist. The first rows are `labelled`.
pub fn forums(count: usize, labelled: usize) -> String {
    let mut random = ChaCha8Rng::seed_from_u64(3);
    let words = ["rain", "bus", "pizza", "tree", "blue", "desk", "lamp", "song", "road", "fish"];
    let row = |at: usize| {
        let (forum, share) = if at.is_multiple_of(2) { ("cars", 0.39) } else { ("cats", 0.1) };
        let sexist = random.random_bool(share);
        let cue = if sexist == random.random_bool(0.93) { "kitchen" } else { "garden" };
        let text = Vec::from_iter((0..5).map(|_| *words.choose(&mut random).unwrap())).join(" ");
        let label = ["NO", "YES", ""][if at < labelled { usize::from(sexist) } else { 2 }];
        format!("p{at},{cue} {text},{forum},{label}\n")
    };
    "id,text,forum,sexism\n".to_owned() + &(0..count).map(row).collect::<String>()
}

pub fn words(call: &str) -> Vec<&str> {
    call.split(' ').collect()
}

fn with_forums(count: usize, labelled: usize) -> Workspace {
    let workspace = Workspace::new();
    workspace.write("posts.csv", forums(count, labelled));
    workspace
}

#[test]
fn folds_and_prevalence_recover_a_planted_difference() {
    let workspace = with_forums(1200, 300);
    let run = workspace.json(&words("run --model logistic --data posts.csv --folds 3 --out r"));
    let scores = &run["metrics"]["sexism"]["all"];
    assert!(scores["accuracy"].as_f64().unwrap() > 0.85 && run["stats"]["items"] == 1200, "{run}");
    assert_eq!(run["decoding"]["method"], "held-out");
    let call = words("prevalence r --data posts.csv --by forum");
    let found = workspace.json(&call);
    for (group, truth) in [("all", 0.245), ("forum=cars", 0.39), ("forum=cats", 0.1)] {
        let share = &found["prevalence"]["sexism"]["YES"][group];
        let number = |value: &Value| value.as_f64().unwrap();
        let (low, high, alone) =
            (number(&share["low"]), number(&share["high"]), &share["labels_alone"]);
        assert!(
            low < truth && truth < high && high - low < number(&alone[1]) - number(&alone[0]),
            "{share}"
        );
    }
    let printed = workspace.stdout(&call);
    assert_mentions(&printed, &["forum=cars", "must be a random sample"]);
    assert!(printed.lines().all(|line| line.chars().count() <= 80), "{printed}");
    workspace.fails(&words("decide r"), 1, &["already depends on its own labels"]);
}

#[test]
fn no_label_reaches_its_own_item_or_a_copy_of_it() {
    let llm = format!(
        "{} --threads 1 --subtask sexism --set chat=false --prompt short.j2",
        tiny("qwen2")
    );
    for model in ["logistic", "majority", &llm, &llm.replace(&tiny("qwen2"), "probe")] {
        let workspace = Workspace::new();
        workspace.probe(&tiny("qwen2"), "");
        workspace.write("short.j2", "{% macro context() %}{{ text }}{% endmacro %}{% macro question(q) %}?{% endmacro %}{% macro answer(q, option) %}{{ option.letter }}{% endmacro %}");
        let predictions = ["YES", "NO"].map(|label| {
            let extra = format!("a,zebra stripes,cars,{label}\nb,Zebra  stripes @x,cars,{label}\nc,zebra stripes,cats,\n");
            workspace.write("posts.csv", forums(170, 150) + &extra);
            workspace.stdout(&words(&format!("run --model {model} --data posts.csv --folds 4 --out {label}")));
            let items = read_json(workspace.path(label).join("items.json"));
            items["predictions"][0].as_array().unwrap().clone()
        });
        assert_eq!(predictions[0][170..], predictions[1][170..], "{model}");
        assert!(model == "majority" || predictions[0] != predictions[1], "{model}");
    }
}

#[test]
fn too_few_labels_are_refused_and_a_sample_can_take_them_first() {
    let workspace = with_forums(900, 45);
    let run = "run --model logistic --data posts.csv --folds 5 --out r --limit 100";
    workspace.fails(&words(run), 2, &["20 labelled items", "--labelled-first"]);
    workspace.stdout(&words(&format!("{run} --labelled-first")));
    let found = workspace.json(&words("prevalence r --data posts.csv"));
    let share = &found["prevalence"]["sexism"]["YES"]["all"];
    assert!(share["items"] == 100 && share["labelled"] == 45, "{share}");
    let found = workspace.json(&words("prevalence r --data posts.csv --by forum"));
    assert!(found["prevalence"]["sexism"]["YES"].get("forum=cars").is_none());
    assert_eq!(found["refused"]["sexism"]["forum=cars"], 23);
    workspace.fails(&words("prevalence r --data posts.csv --by sexism"), 2, &["only `forum`"]);
    workspace.write("few.csv", forums(900, 12));
    workspace.fails(
        &words("prevalence r --data few.csv"),
        1,
        &["needs 30 labelled rows", "have 12"],
    );
    for (flags, cause) in [
        ("--folds 1", "2 to 100"),
        ("--folds 2 --shard 1/2", "--shard"),
        ("--labelled-first", "no --limit"),
    ] {
        workspace.fails(
            &words(&format!("run --model majority --data posts.csv {flags}")),
            2,
            &[cause],
        );
    }
}

#[test]
fn a_second_stage_that_some_labelled_rows_lack_gets_no_estimate() {
    let workspace = Workspace::new();
    let table = forums(200, 100).replacen("sexism", "sexism,intention", 1);
    workspace
        .write("posts.csv", table.replace("NO\n", "NO,NO\n").replacen("YES\n", "YES,DIRECT\n", 3));
    workspace.stdout(&words("run --model majority --data posts.csv --out r"));
    let found = workspace.json(&words("prevalence r --data posts.csv"));
    assert!(
        found["prevalence"].get("intention").is_none() && found["incomplete"][0] == "intention"
    );
}

#[test]
fn a_sample_that_is_balanced_by_language_gives_no_prevalence() {
    let workspace = Workspace::new();
    let table =
        forums(300, 200).replace("forum", "lang").replace("cars", "en").replace("cats", "es");
    workspace.write("posts.csv", table);
    workspace.stdout(&words("run --model majority --data posts.csv --limit 100 --out r"));
    workspace.fails(&words("prevalence r --data posts.csv"), 1, &["--labelled-first"]);
}
