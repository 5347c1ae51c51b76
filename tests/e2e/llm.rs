//! Runs the tiny models of `tests/fixtures/llm`, and compares answers with transformers'.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::workspace::{Workspace, fixture, read_json};

/// The most that a label's probability may differ from the reference.
pub const TOLERANCE: f64 = 0.01;

pub fn tiny(name: &str) -> String {
    fixture(&format!("llm/{name}"))
}

/// A line of `--dump-queries`.
#[derive(Debug, Deserialize)]
pub struct Slot {
    pub item: String,
    pub view: String,
    pub persona: Option<usize>,
    pub question: String,
    pub tokens: Vec<u64>,
    pub position: usize,
    pub labels: indexmap::IndexMap<String, Label>,
}

#[derive(Debug, Deserialize)]
pub struct Label {
    pub tokens: Vec<u64>,
    pub logprob: f64,
    pub continued: Option<f64>,
}

impl Slot {
    pub fn logprobs(&self) -> Vec<f64> {
        self.labels.values().map(|label| label.logprob).collect()
    }
}

pub fn softmax(logs: &[f64]) -> Vec<f64> {
    logs.iter().map(|log| 1.0 / logs.iter().map(|other| (other - log).exp()).sum::<f64>()).collect()
}

/// The largest difference between two sets of options' probabilities.
pub fn gap(a: &[f64], b: &[f64]) -> f64 {
    softmax(a).iter().zip(softmax(b)).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max)
}

/// The largest gap between the slots of `some` and the same slots in `all`.
pub fn largest_gap(some: &[Slot], all: &[Slot]) -> f64 {
    let key = |slot: &Slot| (slot.item.clone(), slot.view.clone(), slot.question.clone());
    let all: BTreeMap<_, _> = all.iter().map(|slot| (key(slot), slot.logprobs())).collect();
    assert!(!some.is_empty());
    some.iter().map(|slot| gap(&slot.logprobs(), &all[&key(slot)])).fold(0.0, f64::max)
}

pub fn computed(run: &Value) -> u64 {
    run["stats"]["tokens_computed"].as_u64().unwrap()
}

/// Invented posts in two languages, with three interleaved panels, translations and votes.
pub fn posts(count: usize, split: Option<&str>) -> Vec<Value> {
    let words = [
        "rain",
        "sister",
        "pizza",
        "mujer",
        "trabajo",
        "match",
        "bus",
        "hoy",
        "chicas",
        "numbers",
        "grandmother",
    ];
    let post = |n: usize| {
        let text = |salt: usize| {
            (0..4 + n % 5)
                .map(|at| words[(n * (at + salt) + n / 11 + at) % 11])
                .collect::<Vec<_>>()
                .join(" ")
        };
        let each = |yes: Value, no: Value| {
            (0..6).map(|at| if at < n % 7 { yes.clone() } else { no.clone() }).collect::<Vec<_>>()
        };
        json!({
            "id": format!("p{n}"), "lang": (["en", "es"][n % 2]), "split": split,
            "text": format!("{} {n}", text(1)), "translation": format!("{n} {}", text(2)),
            "gender_annotators": ["F", "F", "F", "M", "M", "M"],
            "age_annotators": ["18-22", "23-45", "46+", "18-22", "46+", "46+"],
            "ethnicities_annotators": vec!["Asian"; 6],
            "study_levels_annotators": vec!["Doctorate"; 6],
            "countries_annotators": vec![["Peru", "Kenya", "Spain"][n % 3]; 6],
            "labels_task1_1": each(json!("YES"), json!("NO")),
            "labels_task1_2": each(json!((["DIRECT", "REPORTED", "JUDGEMENTAL"][n % 3])), json!("-")),
            "labels_task1_3": each(json!([(["OBJECTIFICATION", "SEXUAL-VIOLENCE"][n % 2])]), json!(["-"])),
        })
    };
    (0..count).map(post).collect()
}

impl Workspace {
    pub fn write_posts(&self, name: &str, posts: &[Value]) {
        self.write(name, serde_json::to_vec(posts).unwrap());
    }

    /// `harness run` on one thread, since tests run side by side: its JSON and its dump.
    #[track_caller]
    pub fn ask(&self, model: &str, arguments: &[&str]) -> (Value, Vec<Slot>) {
        // These entries' engines choose their own threads.
        let threads: &[&str] =
            if ["served", "mistral"].contains(&model) { &[] } else { &["--threads", "1"] };
        let run = ["run", "--model", model, "--dump-queries", "dump.jsonl"];
        // `make check-vulkan` names its device this way.
        let flags = std::env::var("HARNESS_TEST_FLAGS").unwrap_or_default();
        let flags: Vec<&str> = flags.split_whitespace().collect();
        let run = self.json(&[&run, threads, &flags, arguments].concat());
        let dump = fs::read_to_string(self.path("dump.jsonl")).unwrap();
        (run, dump.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
    }

    /// A run's `items.json`.
    pub fn items(&self, run: &Value) -> Value {
        read_json(self.path(run["folder"].as_str().unwrap()).join("items.json"))
    }

    /// A copy of a tiny checkpoint, with `edit` applied to its config.
    pub fn checkpoint(&self, name: &str, edit: impl FnOnce(&mut Value)) -> PathBuf {
        for file in fs::read_dir(tiny(name)).unwrap().flatten() {
            self.write(
                &format!("{name}/{}", file.file_name().to_str().unwrap()),
                fs::read(file.path()).unwrap(),
            );
        }
        let mut config = read_json(Path::new(&tiny(name)).join("config.json"));
        edit(&mut config);
        self.write(&format!("{name}/config.json"), config.to_string());
        self.path(name)
    }

    /// Runs the reference prompt, checks that the tokens are transformers', and returns the largest
    /// gap in a label's probability, and that in its log-probability over the whole vocabulary.
    #[track_caller]
    pub fn against_reference(&self, model: &str, case: &str, arguments: &[&str]) -> (f64, f64) {
        let (data, prompt) = (tiny("posts.json"), tiny("prompt.j2"));
        let (_, slots) =
            self.ask(model, &[&["--data", &data, "--prompt", &prompt], arguments].concat());
        let (mut probability, mut log): (f64, f64) = (0.0, 0.0);
        let files = ["expected.json", "families/expected.json"].map(|name| read_json(tiny(name)));
        for expected in files.iter().find_map(|cases| cases[case].as_array()).unwrap() {
            let slot = slots
                .iter()
                .find(|slot| expected["item"] == slot.item && expected["question"] == slot.question)
                .unwrap();
            let checksum: u64 =
                (1..).zip(&slot.tokens[..slot.position]).map(|(at, token)| at * token).sum();
            let answers: Vec<_> = slot.labels.values().map(|label| &label.tokens).collect();
            let place = format!("{model}, {case}, {}, {}", slot.item, slot.question);
            assert_eq!(
                json!([slot.position, checksum, answers]),
                json!([expected["position"], expected["checksum"], expected["answers"]]),
                "{place}"
            );
            let logs: Vec<f64> = serde_json::from_value(expected["logprobs"].clone()).unwrap();
            probability = probability.max(gap(&slot.logprobs(), &logs));
            log = slot.logprobs().iter().zip(logs).map(|(a, b)| (a - b).abs()).fold(log, f64::max);
        }
        println!("{model} {case}: probability {probability:.5}, log-probability {log:.5}");
        (probability, log)
    }

    #[track_caller]
    pub fn matches_reference(&self, model: &str, case: &str, arguments: &[&str]) {
        let (probability, log) = self.against_reference(model, case, arguments);
        assert!(
            probability < TOLERANCE && log < 0.1,
            "{model}, {case}: off by {probability} and {log}"
        );
    }
}
