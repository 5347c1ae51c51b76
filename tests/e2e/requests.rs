//! Single cases off the usual path: calibration, identity, unanswered subtasks and flags.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::llm::{posts, tiny};
use crate::properties::assert_close;
use crate::ranking::biased;
use crate::workspace::{Workspace, assert_mentions};

/// Letters keep a random model's options comparable, and few tokens keep it quick.
pub const PROMPT: &str =
    "{% macro context() %}{{ annotator.age if annotator }} {{ text }}{% endmacro %}
{% macro question(q) %}{{ q.name[-4:] }}{% endmacro %}
{% macro answer(q, option) %}{{ option.letter }}{% endmacro %}";

impl Workspace {
    /// Has the EXIST task say that a whole `DEV_EN` has this many items.
    pub fn dev_size(&self, items: usize) {
        let task = include_str!("../../tasks/exist.toml");
        self.write("tasks/exist.toml", task.replace("DEV_EN = 489", &format!("DEV_EN = {items}")));
    }

    fn with_posts(posts: &[Value]) -> Self {
        let workspace = Self::new();
        workspace.write("prompts/default.j2", PROMPT);
        workspace.write_posts("posts.json", posts);
        workspace
    }

    #[track_caller]
    fn ask_posts(&self, more: &[&str]) -> Value {
        self.ask(&tiny("qwen2"), &[&["--data", "posts.json"], more].concat()).0
    }
}

#[test]
fn base_rates_are_matched_on_a_whole_split_and_its_samples_and_on_no_subset() {
    let mut dev = posts(489, Some("DEV_EN"));
    // An item without a text still counts toward its split.
    dev[7]["text"] = "".into();
    let exist = include_str!("../../tasks/exist.toml");
    let sizes = exist.find("[corpus.sizes]").unwrap()..exist.find("[[subtasks]]").unwrap();
    let without_sizes = exist.replace(&exist[sizes], "");
    let own_corpus = without_sizes.replace("^(TRAIN|TRAINING|DEV|TEST)_(EN|ES)$", "DEV");
    for (task, items, more, expected) in [
        (exist, 489, &[][..], "calibrated to"),
        (exist, 489, &["--limit", "100"], "calibrated to"),
        (exist, 488, &[], "uncalibrated, since base rates hold only"),
        (exist, 400, &["--limit", "100"], "uncalibrated, since base rates hold only"),
        (&without_sizes, 489, &[], "calibrated to"),
        (&without_sizes, 250, &[], "uncalibrated, since base rates hold only"),
        (&own_corpus, 489, &[], "uncalibrated, since the task file states no `sizes`"),
    ] {
        let workspace = Workspace::with_posts(&dev[..items]);
        workspace.write("tasks/exist.toml", task);
        let run = ["run", "--model", "majority", "--data", "posts.json", "--out", "run"];
        workspace.stdout(&[&run, more].concat());
        let shown = workspace.stdout(&["decide", "run", "--decoding", "base-rates"]);
        assert_mentions(&shown, &[expected]);
    }
    let workspace = Workspace::with_posts(&dev[..120]);
    assert_eq!(workspace.ask_posts(&[])["decoding"]["method"], "raw");
}

#[test]
fn a_raw_gate_goes_by_the_reported_probability() {
    let workspace = Workspace::with_posts(&posts(100, Some("DEV_EN")));
    workspace.dev_size(100);
    let yes = |items: &Value, at: usize| items["predictions"][0][at]["soft"][0].as_f64().unwrap();
    let items = workspace.items(&workspace.ask_posts(&["--raw"]));
    let mut all: Vec<f64> = (0..100).map(|at| yes(&items, at)).collect();
    all.sort_by(f64::total_cmp);
    let gate = (all[79] + all[80]) / 2.0;
    let items =
        workspace.items(&workspace.ask_posts(&["--raw", "--set", &format!("ask_from={gate}")]));
    for at in 0..100 {
        assert_eq!(items["evidence"][at][0]["answers"][1] != json!([]), yes(&items, at) >= gate);
    }
    let sharded = ["run", "--model", &tiny("qwen2"), "--data", "posts.json", "--shard", "1/2"];
    workspace.fails(&[&sharded[..], &["--set", "ask_from=0.5"]].concat(), 2, &["--raw"]);
}

#[test]
fn only_members_that_answered_a_subtask_count_in_an_ensemble() {
    let workspace = Workspace::with_posts(&posts(30, None));
    workspace.ask_posts(&["--set", "ask_from=1", "--out", "a"]);
    workspace.ask_posts(&["--set", "ask_from=1", "--set", "rotate=true", "--out", "b"]);
    let full = workspace.ask_posts(&["--out", "full"]);
    for by in ["mean", "vote", "stack"] {
        let neither = workspace.json(&["ensemble", "a", "b", "--by", by, "--out", by]);
        assert_eq!(neither["metrics"].as_object().unwrap().keys().collect::<Vec<_>>(), ["sexism"]);
        assert_eq!(workspace.items(&neither)["predictions"][1], json!(vec![json!({}); 30]));
        let table = fs::read_to_string(workspace.path(by).join("predictions.csv")).unwrap();
        assert_eq!(table.lines().next(), Some("id,lang,sexism,sexism:YES,sexism:NO"));
        let export = ["export", by, "--team", "T", "--edition", "2025", "--any-items"];
        workspace.fails(&export, 1, &["no answers for intention"]);
    }
    // The two agree on the first stage, so the mean must be the full run's in the second.
    let one = workspace.json(&["ensemble", "a", "full"]);
    let [one, full] = [one, full].map(|run| workspace.items(&run)["predictions"].clone());
    assert_close(&one, &full, "predictions");
}

#[test]
fn a_mean_heeds_its_members_thresholds() {
    let workspace = Workspace::new();
    let dev = posts(489, Some("DEV_EN"));
    let members = [("a", 1), ("b", 2)].map(|(name, seed)| {
        workspace.invent("raw", name, &dev, biased(seed, 0.5, 2.0));
        let run = workspace.json(&["decide", "raw", "--decoding", "base-rates", "--out", name]);
        fs::remove_dir_all(workspace.path("results/raw")).unwrap();
        assert_eq!(run["decoding"]["method"], "base-rates");
        workspace.items(&run)["predictions"][0].clone()
    });
    let mean = workspace.items(&workspace.json(&["ensemble", "a", "b"]))["predictions"][0].clone();
    let agreed = (0..489).filter(|&at| members[0][at]["hard"] == members[1][at]["hard"]);
    let against_argmax = agreed.filter(|&at| {
        assert_eq!(mean[at]["hard"], members[0][at]["hard"]);
        (mean[at]["soft"][0].as_f64().unwrap() > 0.5) != (mean[at]["hard"][0] == 0)
    });
    assert!(against_argmax.count() > 10);
}

#[test]
fn another_chat_template_or_tokenizer_is_another_run() {
    let workspace = Workspace::with_posts(&posts(2, None));
    let folder = workspace.checkpoint("qwen2", |_| ());
    let run = || workspace.ask("./qwen2", &["--data", "posts.json"]).0;
    let mut runs = vec![run()];
    for (file, old, new) in [
        ("chat_template.jinja", "<|im_start|>assistant", "<|im_start|>model says"),
        ("tokenizer.json", "\"ignore_merges\":false", "\"ignore_merges\":true"),
    ] {
        let text = fs::read_to_string(folder.join(file)).unwrap().replace("\": ", "\":");
        assert!(text.contains(old));
        fs::write(folder.join(file), text.replace(old, new)).unwrap();
        runs.push(run());
    }
    assert_eq!(fs::read_dir(workspace.path("results")).unwrap().count(), 3);
    let [first, second] = [0, 1].map(|at| runs[at]["name"].as_str().unwrap());
    workspace.fails(&["decide", first, "--fit-on", second], 1, &["differ in chat template"]);
}

#[test]
fn a_fit_on_another_system_is_refused_by_what_differs() {
    let all = posts(140, None);
    let workspace = Workspace::with_posts(&all[..30]);
    workspace.write_posts("test.json", &all[30..40]);
    workspace.write_posts("train.json", &all[40..]);
    workspace.write_posts("less.json", &all[60..]);
    workspace.ask(&tiny("qwen2"), &["--data", "test.json", "--out", "test"]);
    let reworded =
        include_str!("../../tasks/exist.toml").replace("Is this tweet sexist?", "Is it?");
    workspace.write("reworded.toml", reworded);
    for (more, what) in [
        (["--precision", "f32"], "precision"),
        (["--task", "reworded.toml"], "task"),
        (["--set", "rotate=true"], "prompt"),
    ] {
        let dev = workspace.ask_posts(&more);
        let decide = ["decide", "test", "--fit-on", dev["name"].as_str().unwrap()];
        workspace.fails(&decide, 1, &["differ in", what]);
    }
    let trained = |learner: &str, train: &str, data: &str| {
        workspace.write("models.toml", format!("[mine]\nkind = \"trained\"\nlearner = {learner}"));
        let run = workspace.json(&["run", "--model", "mine", "--train", train, "--data", data]);
        run["name"].as_str().unwrap().to_owned()
    };
    let test = trained("'logistic'", "train.json", "test.json");
    let decide = |dev: &str| ["decide", &test, "--fit-on", dev].map(str::to_owned);
    let same = decide(&trained("'logistic'", "train.json", "posts.json"));
    workspace.stdout(&same.each_ref().map(String::as_str));
    for (learner, train, what) in [
        ("'multinomial-nb'", "train.json", "differ in learner"),
        ("'logistic'\nsettings = [{ c = 0.01 }]", "train.json", "differ in learner"),
        ("'logistic'", "less.json", "differ in training data"),
    ] {
        let other = decide(&trained(learner, train, "posts.json"));
        workspace.fails(&other.each_ref().map(String::as_str), 1, &[what]);
    }
}

#[test]
fn shards_of_one_language_each_merge() {
    let mut all = posts(140, None);
    all.iter_mut().for_each(|post| post["countries_annotators"] = json!(vec![&post["lang"]; 6]));
    let workspace = Workspace::with_posts(&all[..20]);
    workspace.write_posts("train.json", &all[20..]);
    let run = ["run", "--model", "bernoulli-nb", "--train", "train.json", "--data", "posts.json"];
    for (shard, out) in [("1/2", "a"), ("2/2", "b")] {
        let keys = &workspace
            .items(&workspace.json(&[&run[..], &["--shard", shard, "--out", out]].concat()))["keys"];
        assert!((0..10).all(|at| keys[at]["lang"] == keys[0]["lang"]));
    }
    assert_eq!(workspace.json(&["merge", "a", "b"])["name"], workspace.json(&run)["name"]);
}

#[test]
fn a_flag_that_would_change_nothing_is_refused() {
    let workspace = Workspace::with_posts(&posts(40, None));
    workspace.write("texts.csv", "text,lang\nhola,es\n");
    let logistic = ["run", "--model", "logistic", "--train", "posts.json"];
    let llm = ["run", "--model", &tiny("qwen2"), "--set", "views=[\"original\"]"];
    for (run, more) in [
        (&logistic[..], &["--precision", "q8_0"][..]),
        (&logistic, &["--translate-with", "nonsense"]),
        (&logistic, &["--translations", "posts.json"]),
        (&["run", "--model", "majority"], &["--raw"]),
        (&logistic, &["--device", "cuda"]),
        (&["run", "--model", "majority", "--data", "texts.csv"], &["--by", "lang"]),
        (&llm, &["--train", "posts.json"]),
        (&llm, &["--translate-with", "smollm2-135m"]),
    ] {
        workspace.fails(&[run, more].concat(), 2, &more[..1]);
    }
    workspace.fails(&["run", "--model", "majority", "--watch"], 2, &["no language model"]);
    workspace.fails(&["sweep", "--model", "majority"], 2, &["no language model"]);
}

#[cfg(unix)]
#[test]
fn a_dump_whose_reader_has_gone_is_a_failure() {
    let workspace = Workspace::new();
    let (reader, writer) = std::io::pipe().unwrap();
    let run = ["run", "--model", &tiny("qwen2"), "--limit", "4", "--dump-queries", "/dev/stdout"];
    let mut child = workspace.command(&run).stdout(writer).spawn().unwrap();
    std::io::Read::read_exact(&mut { reader }, &mut [0]).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(1));
}

#[test]
fn git_never_sees_a_run() {
    let workspace = Workspace::new();
    let git = |arguments: &[&str]| {
        let output = Command::new("git").args(arguments).current_dir(workspace.path("")).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    git(&["init"]);
    workspace.stdout(&["init"]);
    workspace.stdout(&["run", "--model", "majority"]);
    workspace.stdout(&["run", "--model", "minority", "--out", "elsewhere"]);
    let seen = git(&["status", "--porcelain", "--untracked-files=all"]);
    assert!(seen.contains("results/published.toml") && !seen.contains("items.json"), "{seen}");
}

#[test]
fn a_run_says_what_it_left_out_and_that_it_gave_one_label() {
    let mut items = posts(8, None);
    items[3]["text"] = "".into();
    let workspace = Workspace::with_posts(&items);
    let shown = workspace.stdout(&["run", "--model", "majority", "--data", "posts.json"]);
    assert_mentions(&shown, &["(7 items)", "1 item with no text", "every item is NO in sexism"]);
    assert_eq!(shown.matches("One label").count(), 1);
}

#[test]
fn a_sweep_holds_out_the_datas_mix_and_reports_a_tie() {
    let mut items = posts(200, None);
    // Only the twenty Spanish items have gold for the second subtask.
    for (at, item) in items.iter_mut().enumerate() {
        item["lang"] = if at < 20 { "es" } else { "en" }.into();
        item.as_object_mut().unwrap().retain(|name, _| at < 20 || !name.starts_with("labels"));
    }
    let workspace = Workspace::with_posts(&items);
    let sweep = ["sweep", "--model", &tiny("qwen2"), "--data", "posts.json", "--subtask", "1.2"];
    let sweep = [&sweep[..], &["--threads", "1", "--grid", "calibrate=true,false"]].concat();
    let outcome = workspace.json(&sweep);
    assert_eq!((&outcome["winner"], &outcome["tied"]), (&json!(0), &json!([1])));
    assert_eq!(outcome["held_out_items"], 100);
    assert_mentions(&workspace.stdout(&sweep), &["Tie: ", "calibrate=true and"]);
}
