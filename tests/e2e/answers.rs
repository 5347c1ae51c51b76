//! A language model's answers are those of the model, prompt and text that the run names.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::http::{self, Request};
use crate::llm::{Slot, computed, largest_gap, posts, tiny};
use crate::servers::{answer, ok, served};
use crate::workspace::{Workspace, assert_mentions};

fn edit(path: impl AsRef<Path>, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(&path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[test]
fn a_damaged_import_or_copy_is_made_again_before_it_answers() {
    let damages: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes.rchunks_mut(8192).nth(3).unwrap().fill(0),
        |bytes| bytes.truncate(bytes.len() - 32),
        Vec::clear,
    ];
    for model in [tiny("qwen2"), tiny("dream.gguf")] {
        let workspace = Workspace::new();
        let (_, expected) = workspace.ask(&model, &["--limit", "1"]);
        let mut files = fs::read_dir(workspace.path(".cache/weights")).unwrap();
        let path = files.next().unwrap().unwrap().path();
        let sound = fs::read(&path).unwrap();
        for damage in damages {
            edit(&path, damage);
            workspace.stdout(&["cache", "clear", "answers"]);
            assert_eq!(largest_gap(&workspace.ask(&model, &["--limit", "1"]).1, &expected), 0.0);
            assert!(fs::read(&path).unwrap() == sound);
        }
    }
}

#[test]
fn a_damaged_answer_is_computed_again() {
    let workspace = Workspace::new();
    let ask = || workspace.ask(&tiny("qwen2"), &["--limit", "1"]);
    let (first, expected) = ask();
    let database = rusqlite::Connection::open(workspace.path(".cache/answers/shared.sqlite"));
    let damage = "UPDATE answers SET value = unhex('00000000' || substr(hex(value), 9))";
    database.unwrap().execute(damage, []).unwrap();
    let (again, slots) = ask();
    assert_eq!((computed(&again), largest_gap(&slots, &expected)), (computed(&first), 0.0));
    assert_eq!(computed(&ask().0), 0);
}

/// How a mock's model differs from its base: in nats, on real prompts, and by noise on all.
#[derive(Clone, Copy, Default)]
struct Model {
    tuning: f32,
    noise: f32,
}

/// A server whose model can be swapped. The fixed query that recognises it never shows the tuning.
fn swappable() -> (String, Arc<Mutex<Model>>) {
    let model = Arc::new(Mutex::new(Model::default()));
    let (current, mut random) = (model.clone(), ChaCha8Rng::seed_from_u64(0));
    let url = http::serve(move || {
        move |request: Request| {
            let Model { tuning, noise } = *current.lock().unwrap();
            ok(&answer(&request, false, &mut |tokens| {
                let tuning = if tokens.len() > 16 { tuning } else { 0.0 };
                let seed = tokens.iter().sum::<u32>();
                let log =
                    |token: u32| -2.0 - ((seed + token) % 7) as f32 + tuning * (token % 2) as f32;
                (0..448).map(|token| log(token) + noise * random.random_range(-1.0..1.0)).collect()
            }))
        }
    });
    (url, model)
}

#[test]
fn each_model_under_one_name_has_its_own_answers_and_run() {
    let (url, model) = swappable();
    let workspace = served("sglang", &url, "");
    let ask = |tuning, noise| {
        *model.lock().unwrap() = Model { tuning, noise };
        let (run, slots) = workspace.ask("served", &["--limit", "2"]);
        (computed(&run), run["name"].clone(), slots.iter().map(Slot::logprobs).collect::<Vec<_>>())
    };
    let (base, tuned) = (ask(0.0, 0.0), ask(0.1, 0.0));
    assert!(tuned.0 == base.0 && tuned.1 != base.1 && tuned.2 != base.2);
    for (tuning, noise, expected) in [(0.0, 0.0, &base), (0.1, 0.01, &tuned), (0.0, 0.1, &base)] {
        assert_eq!(ask(tuning, noise), (0, expected.1.clone(), expected.2.clone()));
    }
}

#[test]
fn answers_are_asked_again_even_from_another_address() {
    let [(first, _), (second, model)] = [swappable(), swappable()];
    let workspace = served("sglang", &first, "");
    let ask = || computed(&workspace.ask("served", &["--limit", "2"]).0);
    let all = ask();
    let entry = fs::read_to_string(workspace.path("models.toml")).unwrap();
    workspace.write("models.toml", entry.replace(&first, &second));
    assert_eq!(ask(), 0);
    model.lock().unwrap().tuning = 0.1;
    assert_eq!((ask(), ask()), (all, 0));
}

#[test]
fn shards_merge_if_one_model_answered_them_whatever_was_cached() {
    let (url, model) = swappable();
    let workspace = served("sglang", &url, "");
    workspace.write_posts("posts.json", &posts(6, None));
    let shard = |part: &str, out: &str| {
        workspace.ask("served", &["--data", "posts.json", "--shard", part, "--out", out]);
    };
    shard("1/2", "base");
    *model.lock().unwrap() = Model { tuning: 0.2, noise: 0.01 };
    shard("2/2", "second");
    shard("1/2", "first");
    workspace.stdout(&["merge", "first", "second", "--out", "whole"]);
    assert!(!workspace.run(&["merge", "base", "second", "--out", "mixed"]).status.success());
}

#[test]
fn an_option_that_would_be_ignored_is_refused() {
    let workspace = served("sglang", &swappable().0, "");
    for [flag, value] in [
        ["--threads", "1"],
        ["--batch", "64"],
        ["--lanes", "1"],
        ["--gpu-layers", "1"],
        ["--device", "cpu"],
        ["--precision", "f32"],
    ] {
        workspace.fails(&["run", "--model", "served", flag, value], 2, &[flag, "server"]);
    }
    let refused = |model: &str, more: &[&str], status, cause| {
        workspace.fails(&[&["run", "--model", &tiny(model)], more].concat(), status, &[cause]);
    };
    refused("llama3.gguf", &["--precision", "f32"], 2, "--precision");
    refused("qwen2", &["--set", "panel=true", "--set", "panel=false"], 2, "`panel` twice");
    refused("qwen2", &["--set", "nearest=true"], 2, "`shots`");
    refused("qwen2", &["--set", "samples=4"], 2, "diffusion");
    refused("dream", &["--prompt", "answer-sheet", "--set", "samples=4"], 2, "`samples`");
}

#[test]
fn a_key_in_a_file_that_does_not_apply_is_ignored() {
    let workspace = Workspace::new();
    let gguf = tiny("llama3.gguf");
    workspace
        .write("models.toml", format!("[mine]\npath = '{gguf}'\nrevision = 'v1'\nfile = 'x.gguf'"));
    workspace.write("d.csv", "id,text\n1,Perfect.\n");
    let ask = |model: &str, settings: &str| {
        let question = "{% macro question(q) %}{{ text }}{% endmacro %}";
        let answer = "{% macro answer(q, o) %}{{ o.letter }}{% endmacro %}";
        workspace.write("p.j2", format!("{settings}{question}{answer}"));
        workspace.ask(model, &["--data", "d.csv", "--prompt", "p.j2"]).1[0].logprobs()
    };
    let idle = "{% set samples = 4 %}{% set nearest = true %}";
    assert_eq!(ask("mine", idle), ask(&gguf, ""));
    let sheet = "{% set sheet = true %}";
    assert_eq!(ask(&tiny("dream"), &format!("{sheet}{idle}")), ask(&tiny("dream"), sheet));
}

/// The slot of a question with these answers, after a reply that has begun with `begun`.
fn slot(workspace: &Workspace, model: &str, begun: &str, answers: &[&str], more: &[&str]) -> Slot {
    let labels = answers.iter().enumerate().map(|(at, word)| {
        format!("{{ name = \"l{at}\", word = \"{word}\", description = \"d\" }}")
    });
    let labels = labels.collect::<Vec<_>>().join(", ");
    workspace
        .write("t.toml", format!("name = \"t\"\n[[subtasks]]\nname = \"s\"\nlabels = [{labels}]"));
    workspace.write("d.csv", "id,text\n1,Perfect. Ten out of ten.\n");
    let question = "{% macro question(q) %}{{ text }} How many stars of 10?{% endmacro %}";
    workspace
        .write("p.j2", format!("{question}{{% macro reply(q) %}}Stars: {begun}{{% endmacro %}}"));
    let files = ["--task", "t.toml", "--data", "d.csv", "--prompt", "p.j2"];
    workspace.ask(model, &[&files, more].concat()).1.remove(0)
}

#[test]
fn an_answer_that_begins_another_counts_only_where_it_ends() {
    let workspace = Workspace::new();
    let ask = |answers: &[&str]| slot(&workspace, "smollm2-135m", "", answers, &[]).logprobs();
    // Beside 7, none of them begins another answer.
    let [one, ten, twelve, hundred] =
        ["1", "10", "12", "100"].map(|word| ask(&[word, "7"])[0].exp());
    let together = ask(&["1", "10", "12", "100"]);
    for (log, expected) in together.iter().zip([one - ten - twelve, ten - hundred, twelve, hundred])
    {
        assert!((log - expected.ln()).abs() < 0.05, "{log} is not the log of {expected}");
    }
    assert!(together[1] > together[0]);
}

#[test]
fn a_diffusion_model_scores_the_end_of_such_an_answer_too() {
    let workspace = Workspace::new();
    for (model, samples) in [("dream", "samples=0"), ("llada", "samples=3")] {
        let ask = |begun, answers: &[&str]| {
            slot(&workspace, &tiny(model), begun, answers, &["--set", samples])
        };
        let one = ask("", &["1", "7"]).logprobs()[0];
        let zero = ask("1", &["0", "7"]).logprobs()[0];
        let labels = ask("", &["1", "10"]).labels;
        let continued = labels[0].continued.unwrap();
        assert!((continued.ln() - zero).abs() < 0.02 && labels[1].continued.is_none());
        assert!((labels[0].logprob - one - (1.0 - zero.exp()).ln()).abs() < 0.02);
    }
    workspace.write(
        "p.j2",
        "{% macro question(q) %}?{% endmacro %}{% macro answer(q, o) %}1{% endmacro %}",
    );
    workspace.fails(&["run", "--model", &tiny("qwen2"), "--prompt", "p.j2"], 1, &["same answer"]);
}

#[test]
fn a_persona_takes_no_step_for_each_of_the_other_annotators() {
    let workspace = Workspace::capped(crate::limits::SECONDS);
    workspace.write("t.toml", "name = \"t\"\n[[subtasks]]\nname = \"s\"\nlabels = [{ name = \"a\", description = \"d\" }, { name = \"b\", description = \"e\" }]");
    let genders: Vec<&str> = (0..5000).map(|at| ["F", "M"][at % 2]).collect();
    workspace.write_posts("posts.json", &[json!({"text": "lamp", "gender_annotators": genders})]);
    let arguments = ["--task", "t.toml", "--data", "posts.json", "--set", "personas=true"];
    let (_, slots) = workspace.ask(&tiny("qwen2"), &arguments);
    let prompts: BTreeSet<_> = slots.iter().map(|slot| &slot.tokens).collect();
    assert_eq!((slots.len(), prompts.len()), (5000, 2));
}

#[test]
fn a_long_text_is_cut_on_request_to_one_start_that_just_fits() {
    let workspace = Workspace::new();
    workspace.checkpoint("qwen2", |config| config["max_position_embeddings"] = json!(600));
    let ask = |text: &str, more: &[&str]| {
        let long = json!({"id": "long", "lang": "en", "text": text, "translation": text});
        workspace.write_posts("posts.json", &[long, json!({"id": "short", "text": "lamp"})]);
        workspace.ask("./qwen2", &[&["--data", "posts.json"], more].concat()).1
    };
    // Each of these letters is two tokens.
    let cut = ask(&"ж".repeat(5000), &["--set", "truncate=true"]);
    let longest = |slots: &[Slot]| {
        let passes = slots.iter().flat_map(|slot| {
            slot.labels.values().map(|label| slot.position + label.tokens.len() - 1)
        });
        passes.max().unwrap()
    };
    let one = longest(&ask("жжжжж", &[])) - 10;
    let whole = ask(&"ж".repeat((600 - one) / 2), &[]);
    let tokens = |slots: &[Slot]| slots.iter().map(|slot| slot.tokens.clone()).collect::<Vec<_>>();
    assert!(tokens(&cut) == tokens(&whole));

    workspace.checkpoint("qwen2", |config| config["max_position_embeddings"] = json!(20));
    workspace.fails(&["run", "--model", "./qwen2", "--set", "truncate=true"], 1, &["at most 20"]);
}

#[test]
fn a_text_too_long_to_translate_stops_no_other() {
    let workspace = Workspace::new();
    workspace
        .write("posts.csv", format!("id,lang,text\n1,es,{}\n2,en,rain\n", "hoy ".repeat(3000)));
    let model = tiny("qwen2");
    let translate = ["translate", "--model", &model, "--threads", "1", "--data", "posts.csv"];
    let said = workspace.stdout(&[&translate[..], &["--out", "table.csv"]].concat());
    assert_mentions(&said, &["of 2 items", "1 too long"]);
    assert!(!said.contains("Computed 0 tokens"));
}

#[test]
fn examples_do_not_depend_on_the_order_of_their_file() {
    let workspace = Workspace::new();
    workspace.write_posts("posts.json", &posts(1, None));
    let example = |n: usize| json!({"text": format!("lamp {}", n % 3), "translation": format!("luz {n}"), "sexism": "NO"});
    let mut train: Vec<Value> = (0..12).map(example).collect();
    for nearest in ["nearest=false", "nearest=true"] {
        let mut tokens = || {
            train.reverse();
            workspace.write_posts("train.json", &train);
            let files = ["--data", "posts.json", "--train", "train.json"];
            let arguments = [&files[..], &["--set", "shots=2", "--set", nearest]].concat();
            let slots = workspace.ask(&tiny("qwen2"), &arguments).1;
            slots.into_iter().map(|slot| slot.tokens).collect::<Vec<_>>()
        };
        assert!(tokens() == tokens());
    }
}
