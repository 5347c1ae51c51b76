//! Items with any columns and several texts, annotators with any attributes, and rating scales.

use harness::run::Run;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::llm::tiny;
use crate::workspace::{Workspace, assert_mentions};

const SCALE: &str = "name = 'tone'
item = 'exchange'
texts = ['post', 'reply']
[[subtasks]]
name = 'tone'
question = 'How warm is the reply?'
ordered = true
labels = [
  { name = '-10', vote_share = 0.1 }, { name = '-1', vote_share = 0.2 }, { name = '0', vote_share = 0.1 },
  { name = '1', vote_share = 0.4 }, { name = '10', vote_share = 0.2 },
]";

const POINTS: [&str; 5] = ["-10", "-1", "0", "1", "10"];
const PEOPLE: [(&str, &str); 4] =
    [("ann", "left"), ("bo", "right"), ("cy", "left"), ("di", "centre")];

fn workspace() -> Workspace {
    let workspace = Workspace::new();
    workspace.write("tasks/tone.toml", SCALE);
    workspace
}

fn majority(workspace: &Workspace, file: &str, more: &[&str]) -> Value {
    workspace
        .json(&[&["run", "--model", "majority", "--task", "tone", "--data", file], more].concat())
}

/// The same random votes in every layout, each with the flags that it needs.
fn layouts(seed: u64) -> Vec<(&'static str, String, Vec<&'static str>)> {
    let random = &mut ChaCha8Rng::seed_from_u64(seed);
    let (mut keyed, mut nested, mut lists) = (Vec::new(), Vec::new(), Vec::new());
    let mut long = "id;Post;Reply;Site;annotator;politics;comment;tone\n".to_owned();
    let mut wide = "Survey\n\nid,post,reply,site,annotators,leaning,tone\n".to_owned();
    for id in 0..12 {
        let (post, reply) = (format!("post {id}"), format!("reply {}", id % 5));
        let (site, mut panel) = (["blog", "forum"][id % 2], PEOPLE.to_vec());
        panel.shuffle(random);
        panel.truncate(random.random_range(2..=4));
        let votes: Vec<&str> = panel.iter().map(|_| POINTS[random.random_range(0..5)]).collect();
        let (names, politics): (Vec<_>, Vec<_>) = panel.into_iter().unzip();
        let by_name =
            |values: &[&str]| Value::from_iter(names.iter().copied().zip(values.to_vec()));
        keyed.push(
            json!({"id": id, "post": post, "reply": reply, "site": site, "tone": by_name(&votes)}),
        );
        nested.push(
            json!({"id": id, "text": {"Post": post, "Reply": reply}, "tone": by_name(&votes),
            "more": {"site": site, "sides": by_name(&politics)}}),
        );
        let numbers: Vec<f64> = votes.iter().map(|vote| vote.parse().unwrap()).collect();
        lists.push(
            json!({"id": id, "post": post, "reply": reply, "site": site, "annotators": names,
            "annotator_politics": politics, "number_annotators": names.len(), "tone": numbers}),
        );
        let [a, b, c] = [&names, &politics, &votes].map(|list| list.join("|"));
        wide += &format!("{id},{post},{reply},{site},{a},{b},{c}\n");
        for ((name, side), vote) in names.iter().zip(&politics).zip(&votes) {
            let vote =
                if vote.starts_with('-') { vote.replace('-', "−") } else { format!("+{vote}") };
            long += &format!("{id};{post};{reply};{site};{name};{side};on {id} by {name};{vote}\n");
        }
    }
    let text = |records: Vec<Value>| json!(records).to_string();
    vec![
        ("keyed.json", text(keyed), vec!["--annotators", "people.csv"]),
        ("nested.json", text(nested), vec!["--column", "annotator.politics=more.sides"]),
        ("lists.json", text(lists), vec![]),
        ("long.csv", long, vec![]),
        ("wide.csv", wide, vec!["--column", "annotator.politics=leaning"]),
    ]
}

#[test]
fn every_layout_gives_the_same_items_annotators_and_groups() {
    let workspace = workspace();
    let rows: String = PEOPLE.iter().map(|(name, side)| format!("{side}\t{name}\n")).collect();
    workspace.write("people.csv", format!("Who is who\nPolitics\tID\n{rows}"));
    for seed in 0..4 {
        let runs = layouts(seed).into_iter().map(|(file, content, flags)| {
            workspace.write(file, content);
            let mut run = majority(
                &workspace,
                file,
                &[&flags[..], &["--by", "site", "--by", "politics"]].concat(),
            );
            let stored = Run::open(workspace.path(run["folder"].as_str().unwrap())).unwrap();
            json!([run["data"]["fingerprint"].take(), run["metrics"].take(), stored.panels])
        });
        let runs: Vec<Value> = runs.collect();
        let groups = Vec::from_iter(runs[0][1]["tone"].as_object().unwrap().keys());
        assert_eq!(
            groups,
            [
                "all",
                "site=blog",
                "site=forum",
                "politics=centre",
                "politics=left",
                "politics=right"
            ]
        );
        runs.iter().for_each(|run| assert_eq!(*run, runs[0]));
    }
}

#[test]
fn groups_reach_compare_the_report_and_merged_shards() {
    let workspace = workspace();
    workspace.write("data.json", &layouts(0)[2].1);
    let by = ["--by", "site", "--by", "annotator.politics"];
    let whole = majority(&workspace, "data.json", &by);
    for shard in ["1/2", "2/2"] {
        majority(
            &workspace,
            "data.json",
            &[&by[..], &["--shard", shard, "--out", &shard[..1]]].concat(),
        );
    }
    assert_eq!(
        workspace.json(&["merge", "1", "2", "--out", "merged"])["metrics"],
        whole["metrics"]
    );
    workspace.stdout(&[
        "run",
        "--model",
        "minority",
        "--task",
        "tone",
        "--data",
        "data.json",
        "--out",
        "rare",
    ]);
    let compared = workspace.json(&[&["compare", "rare", "merged"], &by[..]].concat());
    for group in ["site=forum", "annotator.politics=left"] {
        let found = &compared["groups"]["tone"][group]["wasserstein"]["b"];
        let expected = &whole["metrics"]["tone"][group]["wasserstein"];
        assert!((found.as_f64().unwrap() - expected.as_f64().unwrap()).abs() < 1e-12);
    }
    assert_mentions(
        &workspace.stdout(&["compare", "rare", "merged", "--by", "site"]),
        &["tone, site=blog"],
    );
    workspace.stdout(&["report", "rare", "--by", "politics"]);
    assert_mentions(
        &std::fs::read_to_string(workspace.path("report.html")).unwrap(),
        &["politics=left"],
    );
    workspace.fails(
        &["compare", "rare", "merged", "--by", "reply"],
        2,
        &["no column `reply`", "`site`"],
    );
}

#[test]
fn a_column_with_two_readings_or_none_is_refused() {
    let workspace = workspace();
    let refuses = |records: Value, more: &[&str], status: i32, parts: &[&str]| {
        workspace.write("data.json", records.to_string());
        let run = ["run", "--model", "majority", "--task", "tone", "--data", "data.json"];
        workspace.fails(&[&run[..], more].concat(), status, parts);
    };
    let item = |more: Value| {
        let mut record = json!({"post": "a", "reply": "b", "tone": {"ann": 1, "bo": 10}});
        record.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        json!([record])
    };
    workspace.write("people.csv", "id,gender\nann,F\n");
    workspace.write("others.csv", "id,gender\ned,F\n");
    let both = ["--annotators", "people.csv", "--by", "gender"];
    refuses(item(json!({"gender": "M"})), &both, 2, &["--by item.gender", "--by annotator.gender"]);
    refuses(item(json!({"a": {"x": 1}, "b": {"x": 2}})), &["--by", "x"], 2, &["`a.x`, `b.x`"]);
    refuses(item(json!({"tags": ["a"]})), &["--by", "tags"], 2, &["lists"]);
    refuses(
        item(json!({})),
        &["--annotators", "others.csv"],
        1,
        &["none of the data's annotators"],
    );
    refuses(item(json!({"gender": {"ann": "M"}})), &both[..2], 1, &["the gender of `ann`"]);
    refuses(
        item(json!({"side": ["left"]})),
        &["--column", "annotator.side=side"],
        1,
        &["each annotator"],
    );
    refuses(item(json!({})), &["--column", "annotator.side=side"], 1, &["no column `side`"]);
    refuses(item(json!({"tone": {"1": 10, "2": 0}})), &[], 1, &["--column tone.votes=NAME"]);
    refuses(item(json!({"tone": {"warm": 1, "cold": 0}})), &[], 1, &["--column tone.votes=NAME"]);
    refuses(json!([{"post": "a", "tone": 1}]), &[], 1, &["--column reply=NAME"]);
    refuses(json!([{"text": "a", "tone": 1}]), &[], 1, &["--column post=NAME"]);
    workspace.write("data.json", item(json!({"tone": {"1": 10, "2": 0}})).to_string());
    let scores = majority(&workspace, "data.json", &["--column", "tone.votes=tone"]);
    assert_eq!(scores["metrics"]["tone"]["all"]["annotator_distance"], 0.2);
    workspace.write("tasks/tone.toml", SCALE.replace("'-1',", "'5',"));
    refuses(item(json!({})), &[], 1, &["in order"]);
}

#[test]
fn a_files_own_gold_stands_beside_its_votes() {
    let workspace = Workspace::new();
    let gold = |file: &str, content: &str, task: &str| {
        workspace.write(file, content);
        let run = workspace.json(&["run", "--model", "majority", "--task", task, "--data", file]);
        json!(Run::open(workspace.path(run["folder"].as_str().unwrap())).unwrap().gold[0][0])
    };
    let own = "text,votes,hard_label,soft_label\nhi,\"['NO', 'NO', 'YES']\",YES,\"{'YES': 0.6, 'NO': 0.4}\"\n";
    assert_eq!(
        gold("own.csv", own, "exist"),
        json!({"hard": [0], "soft": [0.6, 0.4], "each": [[1], [1], [0]]})
    );
    let number = "text,votes,soft_label\nhi,\"['NO', 'NO']\",0.6\n";
    assert_eq!(gold("number.csv", number, "exist")["soft"], json!([0.0, 1.0]));
    let output = workspace.run(&["inspect", "--data", "number.csv"]);
    assert_mentions(
        &String::from_utf8_lossy(&output.stderr),
        &["`soft_label` is not read as soft gold"],
    );
    workspace.fails(
        &["inspect", "--data", "number.csv", "--column", "sexism.soft=soft_label"],
        1,
        &["soft gold"],
    );
    let marks = "context,statement,contradiction,entailment,neutral\na,b,1,0,1\n";
    assert_eq!(gold("marks.csv", marks, "varierr"), json!({"hard": [0, 2]}));
}

#[test]
fn templates_read_other_columns_and_those_then_decide_a_runs_identity() {
    let (workspace, model) = (workspace(), tiny("qwen2"));
    let prompt = "{% macro question(q) %}On {{ fields.site }}, {{ fields.more.topic if fields.more else 'none' }}: {{ fields.reply }} to {{ texts[0].text }}{% endmacro %}";
    workspace.write("prompts/own.j2", prompt);
    let name = |site: &str, prompt: &str| {
        let first = json!({"post": "a", "reply": "b", "site": site});
        let second = json!({"post": "c", "reply": "d", "site": 7, "more": {"topic": "{{ cats }}"}});
        workspace.write("data.json", json!([first, second]).to_string());
        let run =
            ["run", "--task", "tone", "--data", "data.json", "--model", &model, "--prompt", prompt];
        workspace.json(&run)["name"].take()
    };
    assert_ne!(name("blog", "own"), name("forum", "own"));
    assert_eq!(name("blog", "default"), name("forum", "default"));
    let show =
        ["prompt", "show", "own", "--task", "tone", "--data", "data.json", "--model", &model];
    assert_mentions(&workspace.stdout(&show), &["On forum, none: b to a"]);
    assert_mentions(
        &workspace.stdout(&[&show[..], &["--item", "2"]].concat()),
        &["On 7, {{ cats }}: d to c"],
    );
    workspace.write("prompts/own.j2", prompt.replace("fields.site", "fields.sight"));
    workspace.fails(&show, 1, &["`sight` is none of: site"]);
}

#[test]
fn the_default_prompt_asks_for_a_rating_and_the_label_is_the_median() {
    let (workspace, model) = (workspace(), tiny("qwen2"));
    workspace.write("data.json", &layouts(0)[2].1);
    let given =
        ["--task", "tone", "--data", "data.json", "--model", &model, "--set", "personas=true"];
    let shown = workspace.stdout(&[&["prompt", "show"], &given[..]].concat());
    let form = "Tone (-10 to 10): How warm is the reply? Rate it with one of -10, -1, 0, 1, 10.";
    assert_mentions(
        &shown,
        &[form, "Post: \"post 0\"\nReply: \"reply 0\"\n", "would: politics: ", "--- -10:"],
    );
    workspace.stdout(&[&["run", "--out", "run"], &given[..]].concat());
    let run = Run::open(workspace.path("run")).unwrap();
    for (predicted, gold) in run.predictions[0].iter().zip(&run.gold[0]) {
        for verdict in [predicted, gold] {
            let (at, soft) = (verdict.hard.as_ref().unwrap()[0], verdict.soft.as_ref().unwrap());
            assert!(
                soft[..at].iter().sum::<f64>() < 0.5 && soft[..=at].iter().sum::<f64>() > 0.499_999
            );
        }
        assert_eq!(predicted.each.len(), gold.each.len());
    }
}

#[test]
fn baselines_the_leak_check_and_fingerprints_tell_an_items_texts_apart() {
    let workspace = workspace();
    // The two texts together are the same words for either label.
    let rows = |range: std::ops::Range<usize>| {
        let row = |at: usize| match at % 2 {
            0 => format!("sunny day{at},rainy,-10\n"),
            _ => format!("rainy day{at},sunny,10\n"),
        };
        format!("post,reply,tone\n{}", range.map(row).collect::<String>())
    };
    workspace.write("train.csv", rows(0..41));
    workspace.write("data.csv", rows(40..50));
    let run = [
        "run",
        "--model",
        "logistic",
        "--task",
        "tone",
        "--train",
        "train.csv",
        "--data",
        "data.csv",
    ];
    let run = workspace.json(&run);
    assert_eq!(
        [&run["metrics"]["tone"]["all"]["mae"], &run["train_excluded"]],
        [&json!(0.0), &json!(1)]
    );
    let fingerprint = |row: &str| {
        workspace.write("one.csv", format!("id,post,reply\n{row}\n"));
        majority(&workspace, "one.csv", &[])["data"]["fingerprint"].take()
    };
    assert_ne!(fingerprint("1,\"a\nb\",c"), fingerprint("1,a,\"b\nc\""));
}

#[test]
fn votes_stay_with_their_annotators_when_files_are_joined() {
    let workspace = workspace();
    let table = |rows: &str| format!("id,post,reply,annotator,annotator_side,tone\n{rows}");
    workspace.write(
        "votes.csv",
        table("1,a,b,ann,left,10\n1,a,b,bo,right,0\n2,c,d,bo,,0\n2,c,d,ann,Left,10\n"),
    );
    workspace.write("old.csv", table("1,a,b,cy,,1\n1,a,b,bo,,1\n2,c,d,ann,,1\n"));
    workspace.write("texts.csv", "id,post,reply,site\n1,a,b,blog\n2,c,d,blog\n");
    workspace.write("train.csv", table("1,e,f,ann,left,10\n1,e,f,bo,right,-1\n"));
    let by = ["--train", "train.csv", "--by", "side", "--by", "annotator"];
    let own =
        majority(&workspace, "votes.csv", &[&by[..], &["--out", "own"]].concat())["metrics"].take();
    assert_eq!(
        [&own["tone"]["side=left"]["voted_items"], &own["tone"]["side=right"]["voted_items"]],
        [2, 2]
    );
    assert_eq!(own["tone"]["annotator=bo"]["annotator_distance"], 0.2);
    for data in ["old.csv", "texts.csv"] {
        assert_eq!(
            majority(&workspace, data, &[&by[..], &["--gold", "votes.csv"]].concat())["metrics"],
            own
        );
    }
    assert_eq!(
        workspace.json(&["ensemble", "own", "own"])["metrics"]["tone"]["all"]["annotator_distance"],
        0.1
    );
    let score = ["score", "--task", "tone", "--pred", "own/predictions.csv", "--gold", "votes.csv"];
    let scored = workspace.json(&[&score[..], &["--data", "texts.csv", "--by", "site"]].concat());
    assert_eq!(scored["metrics"]["tone"]["site=blog"], own["tone"]["all"]);
}

#[test]
fn a_persona_never_sees_what_may_be_about_its_vote() {
    let workspace = workspace();
    let item = json!({"post": "a", "reply": "b", "tone": [1, 10], "gender_annotators": ["F", "M"], "annotator_reasons": ["dull", "lovely"]});
    workspace.write("data.json", json!([item]).to_string());
    let show =
        ["prompt", "show", "--task", "tone", "--data", "data.json", "--set", "personas=true"];
    let output = workspace.run(&[&show[..], &["--model", &tiny("qwen2")]].concat());
    let [shown, notes] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(shown.contains("would: woman.") && !shown.contains("lovely"));
    assert_mentions(&notes, &["--column annotator.reasons=NAME"]);
}

#[test]
fn spellings_of_a_value_make_one_group_and_a_trailing_minus_is_no_plus() {
    let workspace = Workspace::new();
    let rows = "a,caf\u{e9},NO\nb,CAF\u{c9},YES\nc,cafe\u{301},NO\nd,caf\u{e9},NO\ne,tea,YES\n";
    workspace.write("posts.csv", format!("text,topic,sexism\n{rows}"));
    let run =
        workspace.json(&["run", "--model", "majority", "--data", "posts.csv", "--by", "topic"]);
    let groups = run["metrics"]["sexism"].as_object().unwrap();
    assert_eq!(Vec::from_iter(groups.keys()), ["all", "topic=caf\u{e9}", "topic=tea"]);
    assert_eq!(groups["topic=caf\u{e9}"]["accuracy"], 0.75);
    workspace.write("pairs.csv", "question1,question2,paraphrase\na,b,2-\n");
    workspace.fails(
        &["inspect", "--task", "paraphrase", "--data", "pairs.csv"],
        1,
        &["`2-` is no label"],
    );
}
