//! What a trained baseline's answers and identity may depend on, and what it does with unusual text.

use std::collections::BTreeMap;
use std::fs;

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::trained::{FILES, LSTM, TRANSFORMER, command, define, record, workspace, write};
use crate::workspace::{Workspace, assert_mentions, read_json};

/// By id, the log-probabilities that `mine` gives after training from an empty cache.
fn answers(workspace: &Workspace, more: &[&str]) -> BTreeMap<String, Vec<f64>> {
    fs::remove_dir_all(workspace.path(".cache")).ok();
    let items = workspace.items(&workspace.json(&[&command("mine"), more].concat()));
    let list = |value: &Value| value.as_array().unwrap().clone();
    let numbers = |readings: &Value| {
        let questions = list(readings).into_iter().flat_map(|reading| list(&reading["answers"]));
        questions.flat_map(|options| list(&options)).map(|log| log.as_f64().unwrap()).collect()
    };
    let ids = list(&items["keys"]).into_iter().map(|key| key["id"].as_str().unwrap().to_owned());
    ids.zip(list(&items["evidence"]).iter().map(numbers)).collect()
}

/// The notes of a run that succeeds, and its macro-F1 on the first subtask.
fn notes_and_f1(workspace: &Workspace, model: &str) -> (String, f64) {
    let output = workspace.run(&[&command(model)[..], &["--json"]].concat());
    let notes = String::from_utf8(output.stderr).unwrap();
    let run: Value = serde_json::from_slice(&output.stdout).expect(&notes);
    (notes, run["metrics"]["sexism"]["all"]["macro_f1"].as_f64().unwrap())
}

/// Record `number`, whose first label is YES for 0 and 1 of every 4, with another text and language.
fn reworded(number: usize, text: String, lang: Option<&str>) -> Value {
    let mut record = record(number);
    (record["tweet"], record["lang"]) = (json!(text), json!(lang));
    record
}

#[test]
fn an_answer_depends_on_neither_files_order_nor_the_other_items_nor_the_threads() {
    let random = &mut ChaCha8Rng::seed_from_u64(0);
    let words = ["rain", "sun", "fog", "cold", "day", "wind"];
    // Short texts recur with different labels, so the text alone cannot order the items.
    let mut noisy = |number: usize, lengths: std::ops::Range<usize>| {
        let length = random.random_range(lengths);
        let text: Vec<_> = (0..length).map(|_| *words.choose(random).unwrap()).collect();
        reworded(number, text.join(" "), Some(["en", "es"][number / 4 % 2]))
    };
    let mut train: Vec<Value> = (0..60).map(|number| noisy(number, 1..5)).collect();
    // Half of them have no id to order them either.
    train.iter_mut().step_by(2).for_each(|one| one["id_EXIST"] = Value::Null);
    let data: Vec<Value> = (100..112).map(|number| noisy(number, 5..9)).collect();
    let lstm = LSTM.replace("epochs = 20", "epochs = 3");
    let learners = [
        "learner = 'mlp'\nsettings = [{ hidden = 4, batch = 8 }, { hidden = 5, batch = 8 }]".into(),
        "learner = 'by-language'\neach = { learner = 'linear-svc', settings = [{}, { c = 9 }] }"
            .into(),
        format!("{lstm}{FILES}"),
        format!(
            "{lstm}vectors = {{ encoder = 'ENCODER', in_context = true }}\nnetwork.architecture = 'attention'"
        ),
        format!("{TRANSFORMER}epochs = 1\nheld_out = 0.2"),
    ];
    for keys in learners {
        let workspace = workspace(&keys);
        let mut run = |data: Vec<Value>, threads| {
            train.shuffle(random);
            workspace.write_posts("train.json", &train);
            write(&workspace, "data.json", data.into_iter());
            answers(&workspace, &["--threads", threads])
        };
        let whole = run(data.clone(), "2");
        let part = run(data[4..8].iter().rev().cloned().collect(), "1");
        assert_eq!(part.len(), 4);
        for (id, found) in part {
            assert!(!found.is_empty() && found.len() == whole[&id].len());
            let gap = found.iter().zip(&whole[&id]).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max);
            assert!(gap < 1e-4, "item {id} moves by {gap} under {keys}");
        }
    }
}

#[test]
fn the_bf16_key_is_accepted_and_changes_nothing() {
    let [with, without] = ["bf16 = true", ""]
        .map(|key| answers(&workspace(&format!("{TRANSFORMER}epochs = 1\n{key}")), &[]));
    assert_eq!(with, without);
}

#[test]
fn cross_validation_keeps_copies_of_a_text_in_one_fold() {
    // Each text is a word of its own, so only a copy in training could give its label away.
    let workspace = workspace(
        "learner = 'logistic'\nfeatures = [{ cleaning = 'light' }]\nsettings = [{ c = 10 }, { c = 100 }]",
    );
    let copy = |number| reworded(number, format!("@user{number} word{}", number % 40), Some("en"));
    write(&workspace, "train.json", (0..160).map(copy));
    let chosen = &workspace.json(&command("mine"))["system"]["settings"]["chosen"];
    // Giving every item one of two equally common labels has a macro-F1 of a third.
    assert!((chosen["cross_validated_macro_f1"].as_f64().unwrap() - 1.0 / 3.0).abs() < 1e-9);
}

#[test]
fn identity_covers_every_learner_and_file_of_the_entry_but_no_path_or_item() {
    let entry = |c: u8, file: &str| {
        format!(
            "learner = 'by-language'\nlanguages.en.learner = 'logistic'\n\
             languages.es = {{ learner = 'logistic', settings = [{{ c = {c} }}] }}\n\
             each = {{ learner = 'lstm', vectors.files.all = '{file}' }}"
        )
    };
    let workspace = workspace(&entry(1, "words.txt"));
    let identity = |data: std::ops::Range<usize>| {
        write(&workspace, "data.json", data.map(record));
        let folder = workspace.json(&command("mine"))["folder"].as_str().unwrap().to_owned();
        let identity = &read_json(workspace.path(&folder).join("run.json"))["identity"];
        ["learner", "weights", "precision"].map(|part| identity[part].as_str().unwrap().to_owned())
    };
    let (english, spanish) = (160..164, 164..168);
    let first = identity(english.clone());
    assert_eq!(identity(spanish), first);
    let changed = || {
        let now = identity(english.clone());
        [0, 1].map(|part| now[part] != first[part])
    };
    fs::rename(workspace.path("words.txt"), workspace.path("moved.txt")).unwrap();
    define(&workspace, &entry(1, "moved.txt"));
    assert_eq!(changed(), [false, false]);
    workspace.write("moved.txt", "rain 1 0\n");
    assert_eq!(changed(), [false, true]);
    define(&workspace, &entry(2, "moved.txt"));
    assert_eq!(changed(), [true, true]);
}

#[test]
fn the_default_cleaning_keeps_the_words_of_any_script_even_among_english_texts() {
    let workspace = workspace(&format!("{LSTM}{FILES}"));
    for cues in [["дождь", "солнце"], ["पानी", "धूप"], ["今天下雨", "今天很晴"]]
    {
        let item = |number: usize| {
            let cue = if number % 12 < 4 { cues } else { ["rain", "sun"] }[number % 4 / 2];
            reworded(
                number,
                format!("@somebody_else {cue} {number} https://example.org/long"),
                None,
            )
        };
        write(&workspace, "train.json", (0..120).map(item));
        write(&workspace, "data.json", (168..180).map(item));
        let vectors =
            "rain 1 0\nдождь 1 0\nपानी 1 0\n雨 1 0\nsun 0 1\nсолнце 0 1\nधूप 0 1\n晴 0 1\n";
        workspace.write("words.txt", vectors);
        for model in ["multinomial-nb", "mine"] {
            let (notes, f1) = notes_and_f1(&workspace, model);
            assert_eq!(f1, 1.0, "{model} on {cues:?}");
            assert_mentions(&notes, &["44 of 132 texts get `cleaning = \"light\"`"]);
        }
    }
}

#[test]
fn english_stop_words_stay_in_a_text_of_unknown_language() {
    let workspace = workspace("learner = 'logistic'");
    let item = |number: usize| {
        let (cue, day) = (["she", "he"][number % 4 / 2], ["day", "night"][number / 160]);
        reworded(number, format!("{cue} {day}"), None)
    };
    write(&workspace, "train.json", (0..40).map(item));
    write(&workspace, "data.json", (160..168).map(item));
    assert_eq!(notes_and_f1(&workspace, "mine").1, 1.0);
}

#[test]
fn answers_that_do_not_come_from_the_text_are_pointed_out() {
    let workspace = workspace(&format!("{LSTM}{FILES}"));
    let unknown = reworded(200, "hail".to_owned(), Some("en"));
    write(&workspace, "data.json", (160..163).map(record).chain([unknown]));
    assert_mentions(&notes_and_f1(&workspace, "linear-svc").0, &["1 of 4 texts have no term"]);
    assert_mentions(&notes_and_f1(&workspace, "mine").0, &["1 of 4 texts have no word"]);
    let notes = workspace.run(&["run", "--model", "majority", "--data", "data.json"]).stderr;
    assert_mentions(&String::from_utf8(notes).unwrap(), &["the task file's base rates"]);
}

#[test]
fn a_question_without_training_labels_stays_unanswered_in_every_combination() {
    let lstm = "{ learner = 'lstm', epochs = 1, vectors.files.all = 'words.txt' }";
    let repeated = format!("{{ learner = 'repeated', times = 2, each = {lstm} }}");
    let vote = format!("{{ learner = 'vote', members = [{repeated}, {{ learner = 'mlp' }}] }}");
    let workspace =
        workspace(&format!("learner = 'by-language'\nlanguages.en = {vote}\neach = {repeated}"));
    let only_sexism = |number| {
        let mut record = record(number);
        record
            .as_object_mut()
            .unwrap()
            .retain(|key, _| !key.ends_with("_2") && !key.ends_with("_3"));
        record
    };
    write(&workspace, "train.json", (0..40).map(only_sexism));
    // The first question has two options, and `repeated` gives each Spanish item two readings.
    let counts: Vec<usize> = answers(&workspace, &[]).values().map(Vec::len).collect();
    assert_eq!(counts, [[2; 4], [4; 4], [2; 4], [4; 4]].concat());
}
