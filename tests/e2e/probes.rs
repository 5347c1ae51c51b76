//! Probes: what they learn, and what they compute.

use std::fs;

use serde_json::{Value, json};

use crate::llm::{computed, posts, tiny};
use crate::partial::{forums, words};
use crate::workspace::{Workspace, assert_mentions};

/// With the text's first word last, a random model's state tells which word that is.
const CUE: &str = "{% set chat = false %}{% macro context() %}{{ text }}{% endmacro %}
{% macro question(q) %}{{ text | split(' ') | first }}{% endmacro %}
{% macro answer(q, option) %} {{ option.letter }}{% endmacro %}";

impl Workspace {
    /// Adds the entry `probe`, with `more` lines, which reads the model at this path.
    pub fn probe(&self, path: &str, more: &str) {
        self.write(
            "models.toml",
            format!("[probe]\nkind = 'probe'\nmodel.path = '{path}'\n{more}"),
        );
    }

    /// A probe of the tiny Qwen2, and 200 posts to train on and 100 to label.
    pub fn with_cues() -> Self {
        let (workspace, table) = (Self::new(), forums(300, 300));
        let lines: Vec<&str> = table.split_inclusive('\n').collect();
        workspace.write("train.csv", lines[..201].concat());
        workspace.write("posts.csv", lines[0].to_owned() + &lines[201..].concat());
        workspace.write("prompts/cue.j2", CUE);
        workspace.probe(&tiny("qwen2"), "prompt = 'cue'");
        workspace
    }

    /// Gives every post in the file the other label.
    pub fn flip(&self, name: &str) {
        let table = fs::read_to_string(self.path(name)).unwrap();
        self.write(
            name,
            table.replace("YES\n", "?\n").replace("NO\n", "YES\n").replace("?\n", "NO\n"),
        );
    }
}

const RUN: &str = "run --model probe --threads 1 --data posts.csv --subtask sexism";

fn accuracy(run: &Value) -> f64 {
    run["metrics"]["sexism"]["all"]["accuracy"].as_f64().unwrap()
}

#[test]
fn a_probe_learns_and_new_labels_need_no_inference() {
    let (workspace, call) = (Workspace::with_cues(), format!("{RUN} --train train.csv"));
    let first = workspace.json(&words(&call));
    assert!(accuracy(&first) > 0.85 && computed(&first) > 0, "{first}");
    assert_eq!(
        json!([first["decoding"]["method"], first["label_mass"]]),
        json!(["held-out", null])
    );
    let folder = fs::read_dir(workspace.path(first["folder"].as_str().unwrap())).unwrap();
    assert!(folder.flatten().map(|file| file.metadata().unwrap().len()).sum::<u64>() < 80_000);

    workspace.flip("train.csv");
    let second = workspace.json(&words(&call));
    assert!(accuracy(&second) < 0.15 && computed(&second) == 0, "{second}");
    let asked =
        workspace.stdout(&words("ask kitchen --model probe --train train.csv --subtask sexism"));
    assert_mentions(&asked, &["Predicted: sexism NO"]);
}

#[test]
fn a_probe_replaces_its_own_folder_and_no_other() {
    let (workspace, call) = (Workspace::with_cues(), format!("{RUN} --train train.csv --out mine"));
    workspace.stdout(&words(&call));
    assert_eq!(computed(&workspace.json(&words(&call))), 0);
    workspace.flip("train.csv");
    workspace.fails(&words(&call), 1, &["holds a different run"]);
}

#[test]
fn no_evaluation_label_reaches_a_probe() {
    let (workspace, call) = (Workspace::with_cues(), format!("{RUN} --train train.csv"));
    let run = || {
        fs::remove_dir_all(workspace.path(".cache/trained")).ok();
        workspace.items(&workspace.json(&words(&call)))
    };
    let before = run();
    workspace.flip("posts.csv");
    let after = run();
    assert_ne!(before["gold"], after["gold"]);
    assert_eq!(
        [&before["evidence"], &before["predictions"]],
        [&after["evidence"], &after["predictions"]]
    );
}

#[test]
fn in_folds_a_probe_labels_the_rest_and_computes_each_item_once() {
    let workspace = Workspace::with_cues();
    workspace.write("posts.csv", forums(150, 60));
    let run = workspace.json(&words(&format!("{RUN} --folds 3")));
    assert!(accuracy(&run) > 0.8, "{run}");
    assert!(workspace.items(&run)["predictions"][0][149]["hard"].is_array());
    let zero_shot = RUN.replace("probe", &tiny("qwen2")) + " --prompt cue";
    let requested = |run: &Value| run["stats"]["tokens_requested"].as_u64().unwrap();
    assert!(computed(&run) < requested(&run));
    assert!(requested(&run) <= requested(&workspace.json(&words(&zero_shot))));
}

#[test]
fn a_probe_that_cannot_work_is_refused_with_the_cause() {
    let (workspace, call) = (Workspace::with_cues(), format!("{RUN} --train train.csv"));
    workspace.fails(&words(RUN), 2, &["--train", "--folds"]);
    for (more, cause) in [
        ("--prompt default --set shots=2", "shows no examples"),
        ("--set contrast=0.5", "--set contrast would change nothing"),
    ] {
        workspace.fails(&words(&format!("{call} {more}")), 2, &[cause]);
    }
    workspace.write("few.csv", forums(100, 12));
    workspace.fails(&words(&format!("{RUN} --train few.csv")), 2, &["20 labelled", "not 12"]);
    for (more, cause) in [
        ("layer = 2", "below the model's 2"),
        ("layer = 0", "at least 1"),
        ("layers = 1", "unknown field `layers`"),
        ("model.server = { kind = 'vllm', url = 'http://127.0.0.1:9' }", "a server"),
    ] {
        workspace.probe(&tiny("qwen2"), more);
        let output = workspace.run(&words(&call.replace(" --threads 1", "")));
        assert!(!output.status.success());
        assert_mentions(&String::from_utf8_lossy(&output.stderr), &[cause]);
    }
    workspace.write("models.toml", "[probe]\nkind = 'probe'\nmodel = 'logistic'");
    workspace.fails(&words(&call), 1, &["`logistic` must be a language model"]);
}

#[test]
fn a_question_with_one_labelled_item_treats_its_options_alike() {
    let probability = |label: &str, index: usize| {
        let workspace = Workspace::with_cues();
        let table = forums(60, 60).replacen("sexism", "sexism,intention", 1);
        let table = table.replace("NO\n", "NO,\n").replacen("YES\n", &format!("YES,{label}\n"), 1);
        workspace.write("few.csv", table.replace("YES\n", "YES,\n"));
        let run = workspace.json(&words(&format!("{RUN} --subtask intention --train few.csv")));
        workspace.items(&run)["evidence"][0][0]["answers"][1][index].as_f64().unwrap().exp()
    };
    let [first, last] = [probability("DIRECT", 0), probability("JUDGEMENTAL", 2)];
    assert!(first > 0.5 && (first - last).abs() < 1e-6, "{first}, {last}");
}

#[test]
fn training_items_are_translated_too_and_each_view_is_recorded() {
    let workspace = Workspace::with_cues();
    let mut items = posts(26, None);
    items[2..].iter_mut().for_each(|item| item["translation"] = "".into());
    workspace.write_posts("posts.json", &items[..2]);
    workspace.write_posts("train.json", &items[2..]);
    let call = RUN.replace("posts.csv", "posts.json --train train.json");
    for (more, note) in
        [("", "learns from originals alone"), (" --set translate=true", "of 24 items")]
    {
        let output = workspace.run(&words(&format!("{call}{more}")));
        assert_mentions(&String::from_utf8_lossy(&output.stderr), &[note]);
        assert_mentions(
            &String::from_utf8_lossy(&output.stdout),
            &["original (2), translation (2)"],
        );
    }
}

#[test]
fn beside_a_probe_in_a_sweep_a_zero_shot_run_is_the_same_run_as_alone() {
    let (workspace, model) = (Workspace::with_cues(), tiny("qwen2"));
    let shared = format!("--model {model} --prompt cue --threads 1 --data posts.csv");
    workspace.stdout(&words(&format!("sweep --model probe --train train.csv {shared}")));
    workspace.stdout(&words(&format!("run {shared}")));
    assert_eq!(
        fs::read_dir(workspace.path("results"))
            .unwrap()
            .flatten()
            .filter(|run| run.path().is_dir())
            .count(),
        2
    );
}
