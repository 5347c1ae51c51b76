//! Trained baselines, on invented weather reports whose labels follow from single words.

use std::fs;

use serde_json::{Value, json};

use crate::workspace::{Workspace, assert_mentions, fixture};

/// Each word that decides an item, with the item's three labels.
const CUES: [(&str, [&str; 3]); 4] = [
    ("rain", ["YES", "DIRECT", "OBJECTIFICATION"]),
    ("snow", ["YES", "REPORTED", "SEXUAL-VIOLENCE"]),
    ("sun", ["NO", "-", "-"]),
    ("fog", ["NO", "-", "-"]),
];
const FILLERS: [&str; 5] = ["cold", "warm", "day", "wind", "viento"];

pub fn record(number: usize) -> Value {
    let (cue, [sexism, intention, category]) = CUES[number % 4];
    let filler = |place: usize| FILLERS[number / place % 5];
    json!({
        "id_EXIST": number.to_string(),
        "lang": if number % 8 < 4 { "en" } else { "es" },
        "tweet": format!("{} {cue} {} {}", filler(20), filler(4), filler(100)),
        "translation": format!("{cue} {}", filler(4)),
        "annotators": ["a", "b", "c", "d", "e", "f"],
        "gender_annotators": ["F", "F", "F", "M", "M", "M"],
        "labels_task1_1": ([sexism; 6]),
        "labels_task1_2": ([intention; 6]),
        "labels_task1_3": ([[category]; 6]),
    })
}

pub fn write(workspace: &Workspace, name: &str, records: impl Iterator<Item = Value>) {
    let entry = |record: Value| (record["id_EXIST"].as_str().unwrap().to_owned(), record);
    workspace.write(name, records.map(entry).collect::<Value>().to_string());
}

/// Training and evaluation files, word vectors, and the entry `mine` with these keys.
pub fn workspace(keys: &str) -> Workspace {
    let workspace = Workspace::new();
    write(&workspace, "train.json", (0..160).map(record));
    write(&workspace, "data.json", (160..176).map(record));
    workspace.write("words.txt", "rain 2 0 0\nsnow 0 2 0\nsun 0 0 2\nfog 0 0 -2\nday .1 .1 .1\n");
    define(&workspace, keys);
    workspace
}

pub fn define(workspace: &Workspace, keys: &str) {
    let keys = keys.replace("ENCODER", &fixture("trained/encoder"));
    workspace.write("models.toml", format!("[mine]\nkind = 'trained'\n{keys}"));
}

pub fn command(model: &str) -> [&str; 7] {
    ["run", "--model", model, "--train", "train.json", "--data", "data.json"]
}

#[track_caller]
fn assert_learnt(run: &Value) {
    for subtask in ["sexism", "intention", "category"] {
        let found = &run["metrics"][subtask]["all"]["icm_norm"];
        assert!(found.as_f64().unwrap() > 0.999, "{subtask}: {found} from {}", run["system"]);
    }
    assert_eq!(run["system"]["supervision"], "trained");
}

fn trained_now(run: &Value) -> bool {
    run["stats"]["training_seconds"].as_f64().unwrap() > 0.0
}

pub const LSTM: &str = "learner = 'lstm'\nlearning_rate = 0.03\nepochs = 20\nnetwork.units = 12\n";
pub const FILES: &str = "vectors.files.all = 'words.txt'\n";
pub const TRANSFORMER: &str =
    "learner = 'transformer'\nencoder = 'ENCODER'\ndropout = 0\nbatch = 8\nlearning_rate = 0.01\n";

#[test]
fn each_classical_entry_learns_all_three_subtasks() {
    let workspace = workspace("learner = 'mlp'\nsettings = [{ learning_rate = 0.03 }]");
    for model in ["logistic", "multinomial-nb", "bernoulli-nb", "linear-svc", "xgboost", "mine"] {
        assert_learnt(&workspace.json(&command(model)));
    }
}

#[test]
fn each_lstm_learns_from_a_file_of_vectors_or_from_an_encoder() {
    let encoder = "vectors = { encoder = 'ENCODER', layers = 1 }\n";
    let in_context = "vectors = { encoder = 'ENCODER', in_context = true }\n";
    for (architecture, vectors) in
        [("plain", FILES), ("attention", encoder), ("attention", in_context), ("parallel", FILES)]
    {
        let keys = format!("{LSTM}{vectors}network.architecture = '{architecture}'");
        assert_learnt(&workspace(&keys).json(&command("mine")));
    }
}

#[test]
fn the_transformer_learns_with_each_kind_of_fusion() {
    let kinds = [
        ("none", json!({"original": 16})),
        ("early", json!({"both": 16})),
        ("late", json!({"original": 16, "translation": 16})),
    ];
    for (fusion, views) in kinds {
        let keys = format!(
            "{TRANSFORMER}epochs = 15\npatience = 15\ntrained_layers = 3\nfusion = '{fusion}'"
        );
        let run = workspace(&keys).json(&command("mine"));
        assert_learnt(&run);
        assert_eq!(run["views"], views);
    }
}

/// Two votes of six make a category gold, so its probability is a third where it is right.
#[test]
fn thresholds_from_held_out_items_find_a_label_that_a_minority_of_votes_makes_gold() {
    let network = format!("{LSTM}{FILES}labels = 'shares'\nheld_out = 0.4");
    for model in ["logistic", "mine"] {
        let workspace = workspace(&network);
        let with_minority = |number: usize| {
            let mut record = record(number);
            for vote in (0..2).filter(|_| number.is_multiple_of(4)) {
                record["labels_task1_3"][vote] =
                    json!(["OBJECTIFICATION", "STEREOTYPING-DOMINANCE"]);
            }
            record["tweet"] = format!("{} n{number}", record["tweet"].as_str().unwrap()).into();
            record
        };
        write(&workspace, "train.json", (0..320).map(with_minority));
        write(&workspace, "data.json", (320..336).map(with_minority));
        let fitted = workspace.json(&command(model));
        let raw = workspace.json(&[&command(model)[..], &["--raw"]].concat());
        assert_learnt(&fitted);
        assert!(raw["metrics"]["category"]["all"]["icm_norm"].as_f64().unwrap() < 0.99);
        assert_eq!(raw["metrics"], fitted["raw_metrics"]);
        let soft = |run: &Value| run["metrics"]["category"]["all"]["icm_soft"].as_f64().unwrap();
        assert!((soft(&raw) - soft(&fitted)).abs() < 1e-9);

        for shard in ["1/2", "2/2"] {
            workspace
                .stdout(&[&command(model)[..], &["--shard", shard, "--out", &shard[..1]]].concat());
        }
        assert_eq!(workspace.json(&["merge", "1", "2"])["metrics"], fitted["metrics"]);
    }
}

#[test]
fn a_vote_reuses_its_named_members_and_an_even_split_is_no() {
    let workspace = workspace("learner = 'vote'\nmembers = ['logistic', 'linear-svc']");
    assert!(trained_now(&workspace.json(&command("logistic"))));
    assert!(trained_now(&workspace.json(&command("linear-svc"))));
    let run = workspace.json(&command("mine"));
    assert_learnt(&run);
    assert!(!trained_now(&run));

    // Trees that may not split answer with the more common label, which this makes YES.
    write(&workspace, "train.json", (0..160).filter(|n| n % 8 != 2).map(record));
    let always = "{ learner = 'boosted-trees', settings = [{ min_child_weight = 1e6 }] }";
    define(&workspace, &format!("learner = 'vote'\nmembers = [{always}]"));
    assert_eq!(workspace.json(&command("mine"))["metrics"]["sexism"]["all"]["f1"]["NO"], 0.0);
    define(&workspace, &format!("learner = 'vote'\nmembers = ['logistic', {always}]"));
    assert_eq!(workspace.json(&command("mine"))["metrics"]["sexism"]["all"]["macro_f1"], 1.0);
}

#[test]
fn each_language_can_have_its_own_learner() {
    let english = "learner = 'by-language'\nlanguages.en.learner = 'logistic'\n";
    let workspace = workspace(&format!("{english}languages.es.learner = 'linear-svc'"));
    let run = workspace.json(&command("mine"));
    assert_learnt(&run);
    assert_eq!(run["system"]["settings"]["languages"]["es"]["training_items"], 80);
    define(&workspace, english);
    workspace.fails(&command("mine"), 1, &["item 164", "`es`"]);

    define(&workspace, "learner = 'by-language'\neach.learner = 'logistic'");
    write(&workspace, "train.json", (0..160).filter(|number| number % 8 < 4).map(record));
    let output = workspace.run(&command("mine"));
    assert!(output.status.success());
    assert_mentions(&String::from_utf8_lossy(&output.stderr), &["`es`", "learns from them all"]);
}

#[test]
fn training_repeats_exactly_with_its_seed_and_is_cached() {
    for keys in ["learner = 'mlp'", &format!("{LSTM}{FILES}"), &format!("{TRANSFORMER}epochs = 1")]
    {
        let workspace = workspace(keys);
        let run = |seed| workspace.json(&[&command("mine")[..], &["--seed", seed]].concat());
        let (first, cached, other) = (run("1"), run("1"), run("2"));
        fs::remove_dir_all(workspace.path(".cache")).unwrap();
        let again = run("1");
        assert_eq!([&first, &cached, &other, &again].map(trained_now), [true, false, true, true]);
        assert_eq!(first["metrics"], cached["metrics"]);
        assert_eq!(first["metrics"], again["metrics"]);
        assert_ne!(first["metrics"], other["metrics"]);
    }
}

#[test]
fn new_vectors_or_labels_train_again_but_new_evaluation_data_does_not() {
    let workspace = workspace(&format!("{LSTM}{FILES}"));
    let trains = || trained_now(&workspace.json(&command("mine")));
    assert!(trains());
    write(&workspace, "data.json", (180..190).map(record));
    assert!(!trains());
    workspace.write("words.txt", "rain 1 0 0\nsnow 0 1 0\n");
    assert!(trains());
    let mut changed = record(0);
    changed["labels_task1_2"] = json!((["JUDGEMENTAL"; 6]));
    write(&workspace, "train.json", [changed].into_iter().chain((1..160).map(record)));
    assert!(trains());
}

#[test]
fn resolved_ties_join_the_training_items() {
    let workspace = workspace("learner = 'linear-svc'");
    let mut tied = record(3);
    tied["labels_task1_1"] = json!(["YES", "YES", "YES", "NO", "NO", "NO"]);
    tied["labels_task1_2"] = json!(["DIRECT", "DIRECT", "DIRECT", "-", "-", "-"]);
    tied["labels_task1_3"] = json!([["UNKNOWN"], ["UNKNOWN"], ["UNKNOWN"], ["-"], ["-"], ["-"]]);
    write(&workspace, "train.json", [tied].into_iter().chain((4..40).map(record)));
    let items = || workspace.json(&command("mine"))["system"]["settings"]["training_items"].clone();
    assert_eq!(items(), 36);
    define(&workspace, "learner = 'linear-svc'\nties = 'class-wise'");
    assert_eq!(items(), 37);
}

#[test]
fn a_subtask_without_training_labels_is_named() {
    let workspace = workspace("learner = 'logistic'");
    workspace.write("few.csv", "id,text,labels_task1\n1,rain day,YES\n2,sun day,NO\n");
    let output =
        workspace.run(&["run", "--model", "mine", "--train", "few.csv", "--data", "data.json"]);
    assert!(output.status.success());
    assert_mentions(&String::from_utf8_lossy(&output.stderr), &["No training labels", "intention"]);
}

#[test]
fn another_task_needs_no_change_to_a_learner() {
    let workspace = workspace("learner = 'logistic'");
    let task = "name = 'sky'\n[[subtasks]]\nname = 'sky'\nlabels = [{ name = 'wet' }, { name = 'dry' }, { name = 'grey' }]";
    workspace.write("sky.toml", task);
    workspace.write("a.csv", "id,text,sky\n1,rain,wet\n2,sun,dry\n3,fog,grey\n");
    workspace.write("b.csv", "id,text,sky\n4,fog day,grey\n5,rain day,wet\n6,sun day,dry\n");
    let files = ["--task", "sky.toml", "--train", "a.csv", "--data", "b.csv"];
    let run = workspace.json(&[&["run", "--model", "mine"], &files[..]].concat());
    assert_eq!(run["metrics"]["sky"]["all"]["macro_f1"], 1.0);
}

#[test]
fn without_labelled_training_items_the_error_says_what_to_pass() {
    let workspace = workspace("learner = 'logistic'");
    workspace.fails(
        &["run", "--model", "sms-ensemble", "--data", "data.json"],
        2,
        &["--train FILE"],
    );
    workspace.write("bare.csv", "id,text\n1,rain\n");
    let bare = ["run", "--model", "lstm", "--train", "bare.csv", "--data", "data.json"];
    workspace.fails(&bare, 2, &["`sexism`", "--train-gold"]);
}

#[test]
fn a_bad_setting_is_named() {
    let workspace = workspace("learner = 'logistic'");
    let cases = [
        ("learner = 'logistic'\nfold = 3", "unknown field `fold`"),
        ("learner = 'linear-svc'\nsettings = [{ c = nan }]", "`c` must be above 0"),
        ("learner = 'mlp'\nfeatures = [{ words = [2, 1] }]", "not [2, 1]"),
        ("learner = 'mlp'\nfeatures = [{ min_items = 999 }]", "`min_items`"),
        ("learner = 'vote'\nmembers = ['mine']", "the member `mine`"),
        ("learner = 'lstm'\nbatch = 0", "`batch`"),
        ("learner = 'lstm'\nvectors.files.all = 'absent.txt'", "absent.txt"),
        ("learner = 'lstm'\nvectors.files.en = 'words.txt'", "`vectors.files` has no file"),
        ("learner = 'transformer'\nencoder = './absent'", "neither a folder nor a hub id"),
        (
            "learner = 'transformer'\nencoder = 'ENCODER'\ntrained_layers = 4",
            "from 1 to this encoder's 3",
        ),
        ("learner = 'transformer'\nencoder = 'ENCODER'\nlearning_rate = 1e30", "`learning_rate`"),
    ];
    for (keys, message) in cases {
        define(&workspace, keys);
        workspace.fails(&command("mine"), 1, &[message]);
    }
}

#[test]
fn a_repeated_learner_gives_a_reading_for_each_seed() {
    let each = format!("{LSTM}{FILES}");
    let workspace = workspace(&format!("learner = 'repeated'\ntimes = 3\n[mine.each]\n{each}"));
    let repeated = workspace.json(&command("mine"));
    assert_learnt(&repeated);
    define(&workspace, &each);
    let single = workspace.json(&[&command("mine")[..], &["--seed", "2"]].concat());
    let [all, last] = [&repeated, &single].map(|run| workspace.items(run)["evidence"][0].clone());
    assert!(all[2] == last[0] && all[0] != all[2]);
}

#[test]
fn a_training_row_that_is_an_evaluation_text_but_for_links_and_mentions_is_left_out() {
    let workspace = workspace("learner = 'logistic'");
    let with = |number: usize, text: &str| {
        let mut record = record(number);
        record["tweet"] = text.into();
        record
    };
    write(&workspace, "data.json", [with(1, "@ana Hail again"), with(2, "@ana")].into_iter());
    let twins = [with(200, "@bo hail  againhttps://t.co/1"), with(201, "@bo")];
    write(&workspace, "train.json", (0..160).map(record).chain(twins));
    let notes = String::from_utf8(workspace.run(&command("mine")).stderr).unwrap();
    assert_mentions(&notes, &["Left out 1 of 162"]);
}
