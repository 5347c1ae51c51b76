//! One text at a time, a few subtasks at a time, and what a model would write.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::llm::{posts, tiny};
use crate::partial::words;
use crate::workspace::{Workspace, assert_mentions, read_json};

#[test]
fn ask_gives_a_runs_probabilities_and_keeps_the_model_loaded() {
    let (workspace, model) = (Workspace::new(), format!("--model {} --threads 1", tiny("qwen2")));
    let call = format!("ask {model} --json");
    let mut command = workspace.command(&words(&call));
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(b"rain\n\nthe bus\n").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr).matches("Loading the weights").count(), 1);
    let answers = output.stdout.lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap());
    let answers: Vec<Value> = answers.collect();

    workspace.write("posts.csv", "text\nrain\nthe bus\n");
    let run = workspace.json(&words(&format!("run {model} --data posts.csv --out r")));
    assert!(answers.len() == 2 && run["stats"]["tokens_computed"] == 0);
    let predictions = &read_json(workspace.path("r/items.json"))["predictions"][0];
    for (at, answer) in answers.iter().enumerate() {
        assert_eq!(
            answer["questions"]["sexism"]["probabilities"]["YES"],
            predictions[at]["soft"][0]
        );
    }
    let printed = workspace.stdout(&words(&format!("ask rain {model}")));
    assert_mentions(&printed, &["intention, given YES", "  Labels  YES 0.", "  Tokens  \""]);
    assert!(printed.lines().all(|line| line.chars().count() <= 80), "{printed}");
    let item = workspace.stdout(&words("items r --data posts.csv --id 2"));
    assert_mentions(
        &item,
        &["View original", "  sexism: YES 0.", "You annotate", "the bus", "[ Yes| No]"],
    );
    workspace.fails(&words(&format!("ask two words {model}")), 2, &["in quotes"]);
    workspace.fails(&words(&format!("ask one --task multipico {model}")), 2, &["post, reply"]);
    workspace.fails(&words("ask rain --model logistic"), 2, &["no language model"]);
}

/// The labels' probabilities are checked against transformers elsewhere, so they can check these.
#[test]
fn the_likeliest_tokens_are_those_with_the_highest_probabilities() {
    let workspace = Workspace::new();
    let ask = |answers: Value| {
        workspace.write("p.j2", format!("{{% set chat = false %}}{{% macro context() %}}{{{{ text }}}}{{% endmacro %}}{{% macro question(q) %}}?\n{{% endmacro %}}{{% macro answer(q, option) %}}{{{{ {answers}[0 if option.name == 'YES' else 1] }}}}{{% endmacro %}}"));
        let call = format!(
            "ask rain --model {} --threads 1 --prompt p.j2 --subtask sexism",
            tiny("qwen2")
        );
        workspace.json(&words(&call))["questions"]["sexism"].take()
    };
    let first = ask(json!(["A", "B"]));
    let tokens: Vec<(String, f64)> = serde_json::from_value(first["likeliest"].clone()).unwrap();
    assert!(tokens.len() == 5 && tokens.is_sorted_by(|a, b| a.1 >= b.1));
    assert!(first["on_labels"].as_f64().unwrap() <= tokens[0].1 + tokens[1].1);
    let plain: Vec<_> =
        tokens.iter().filter(|(text, _)| text.is_ascii() && !text.trim().is_empty()).collect();
    let second = ask(json!([plain[0].0, plain[1].0]));
    assert!(
        (second["on_labels"].as_f64().unwrap() - plain[0].1 - plain[1].1).abs() < 1e-6,
        "{second}"
    );
}

#[test]
fn a_run_asks_only_the_named_subtasks_and_says_what_the_model_would_write() {
    let workspace = Workspace::new();
    workspace.write_posts("posts.json", &posts(8, None));
    let call = format!("run --model {} --threads 1 --data posts.json", tiny("qwen2"));
    let [whole, part] =
        ["", " --subtask 1.2"].map(|flag| workspace.json(&words(&format!("{call}{flag}"))));
    assert_ne!(whole["name"], part["name"]);
    assert!(
        ["sexism", "intention"].iter().all(|name| whole["metrics"][name] == part["metrics"][name])
    );
    let requested = |run: &Value| run["stats"]["tokens_requested"].as_u64();
    assert!(part["metrics"].get("category").is_none() && requested(&part) < requested(&whole));
    assert_mentions(&workspace.stdout(&words(&call)), &["Top tokens   in "]);
    workspace.fails(&words(&format!("{call} --subtask tone")), 2, &["1.2 intention"]);
}

#[test]
fn a_save_abandons_a_watched_run_and_keeps_its_answers() {
    let workspace = Workspace::new();
    workspace.write("mine.j2", include_str!("../../prompts/plain.j2"));
    workspace.write_posts("posts.json", &posts(60, None));
    let call = format!(
        "run --model {} --threads 1 --batch 16 --prompt mine.j2 --data posts.json --watch",
        tiny("qwen2")
    );
    let mut child = workspace
        .command(&words(&call))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut notes = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(notes.any(|line| line.starts_with("Loading the weights")));
    workspace.write("mine.j2", include_str!("../../prompts/plain.j2").to_owned() + "{# saved #}");
    let until_idle = notes.by_ref().take_while(|line| !line.starts_with("Watching"));
    assert_mentions(&until_idle.collect::<String>(), &["abandoned"]);
    assert!(notes.any(|line| line.starts_with("Watching")));
    child.kill().unwrap();
    let printed = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(printed.matches("Saved in").count(), 1);
    workspace.fails(&["leaderboard"], 1, &["no run"]);
    assert_mentions(&workspace.stdout(&["leaderboard", "results/.watch"]), &["60 items"]);

    let computed = printed.split("Tokens").nth(1).unwrap().split_whitespace().next().unwrap();
    workspace.stdout(&words("cache clear answers"));
    let afresh = workspace.json(&words(call.trim_end_matches(" --watch")));
    assert!(
        computed.parse::<u64>().unwrap() < afresh["stats"]["tokens_computed"].as_u64().unwrap()
    );
}
