//! `decide`, `ensemble`, `compare` and `leaderboard`, on runs whose evidence the tests make up.

use std::ops::Range;

use harness::progress::Silent;
use harness::run::{Run, Sources, Study};
use harness::system::{Assessment, Reading};
use harness::task::Task;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::Value;

use crate::llm::posts;
use crate::workspace::{Workspace, assert_mentions};

impl Workspace {
    /// Saves `results/<name>`: a run of `model` whose log-odds for YES are `odds(item, vote share)`.
    pub fn invent(
        &self,
        name: &str,
        model: &str,
        posts: &[Value],
        mut odds: impl FnMut(usize, f64) -> f64,
    ) {
        self.write_posts("posts.json", posts);
        let sources = Sources { data: Some(self.path("posts.json")), ..Sources::default() };
        let study = Study::load(Task::load("exist").unwrap(), &sources, &Silent).unwrap();
        let evidence = study.dataset.items.iter().map(|item| {
            let number: usize = item.id[1..].parse().unwrap();
            let yes = 1.0 / (1.0 + (-odds(number, (number % 7) as f64 / 6.0)).exp());
            let answers = [vec![yes, 1.0 - yes], vec![0.5, 0.3, 0.2]]
                .into_iter()
                .chain((1..6).map(|k| vec![0.1 * f64::from(k), 1.0 - 0.1 * f64::from(k)]));
            vec![Reading::from_probabilities(answers)]
        });
        let mut assessment = Assessment { evidence: evidence.collect(), ..Assessment::default() };
        assessment.provenance.settings.insert("name".to_owned(), name.into());
        Run::conclude(&study, model, None, assessment)
            .unwrap()
            .save(Some(&self.path("results").join(name)))
            .unwrap();
    }
}

/// A system that sees the votes through noise, with a bias toward YES.
pub fn biased(seed: u64, noise: f64, bias: f64) -> impl FnMut(usize, f64) -> f64 {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    move |_, share| bias + share - 0.5 + random.random_range(-noise..noise)
}

fn part(range: Range<usize>) -> Vec<Value> {
    posts(range.end, None).split_off(range.start)
}

fn sexism(run: &Value, metric: &str) -> f64 {
    run["metrics"]["sexism"]["all"][metric].as_f64().unwrap()
}

#[test]
fn a_fit_on_one_run_mends_another_and_never_sees_its_labels() {
    let workspace = Workspace::new();
    workspace.invent("dev", "m", &part(0..300), biased(1, 0.3, 2.0));
    workspace.invent("test", "m", &part(280..500), biased(2, 0.3, 2.0));
    let output = workspace.run(&["decide", "test", "--fit-on", "dev", "--out", "fitted", "--json"]);
    assert_mentions(&String::from_utf8_lossy(&output.stderr), &["Left 20 items out"]);
    let fitted: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(
        sexism(&fitted, "macro_f1") > 0.85
            && fitted["raw_metrics"]["sexism"]["all"]["macro_f1"].as_f64().unwrap() < 0.4
    );
    assert_eq!(fitted["stats"]["tokens_computed"], 0);

    let mut replies = part(290..400);
    for post in &mut replies {
        post["text"] = format!("@ana {}", post["text"].as_str().unwrap()).into();
    }
    workspace.invent("replies", "m", &replies, biased(2, 0.3, 2.0));
    let notes = workspace.run(&["decide", "replies", "--fit-on", "dev"]).stderr;
    assert_mentions(&String::from_utf8_lossy(&notes), &["Left 10 items out"]);

    let mut unlabelled = part(280..500);
    unlabelled
        .iter_mut()
        .for_each(|post| post.as_object_mut().unwrap().retain(|key, _| !key.starts_with("labels")));
    workspace.invent("own", "m", &unlabelled, biased(2, 0.3, 2.0));
    assert_eq!(
        workspace.items(&workspace.json(&["decide", "own", "--fit-on", "dev"]))["predictions"],
        workspace.items(&fitted)["predictions"]
    );

    workspace.invent("other", "n", &part(0..100), biased(3, 0.3, 0.0));
    workspace.fails(&["decide", "dev", "--fit-on", "dev"], 1, &["cross-fit"]);
    workspace.fails(&["decide", "own"], 1, &["--fit-on"]);
    workspace.fails(&["decide", "test", "--fit-on", "other"], 1, &["differ in model"]);
}

#[test]
fn an_items_own_label_never_changes_its_cross_fitted_prediction() {
    let predictions = |posts: &[Value]| {
        let workspace = Workspace::new();
        workspace.invent("a", "a", posts, biased(1, 0.5, 1.0));
        workspace.invent("b", "b", posts, biased(2, 0.5, -1.0));
        workspace.stdout(&["decide", "a", "--out", "results/fitted"]);
        let verbs = [
            &["decide", "a"][..],
            &["decide", "a", "--decoding", "icm-soft"],
            &["ensemble", "fitted", "b", "--by", "stack", "--out", "stack"],
        ];
        let all =
            verbs.map(|verb| workspace.items(&workspace.json(verb))["predictions"][0].clone());
        workspace.fails(&["decide", "stack"], 1, &["its own labels"]);
        all
    };
    let mut posts = part(0..100);
    let before = predictions(&posts);
    for field in ["labels_task1_1", "labels_task1_2", "labels_task1_3"] {
        posts[0][field] = posts[6][field].clone();
    }
    let after = predictions(&posts);
    assert!(before.iter().zip(&after).all(|(before, after)| before[0] == after[0]));
    assert_ne!(before[0], after[0]);
}

#[test]
fn shaping_for_icm_soft_gives_whole_votes_that_add_up() {
    let workspace = Workspace::new();
    workspace.invent("run", "m", &part(0..400), biased(1, 0.5, 1.0));
    let [fitted, sharp] = ["fitted", "icm-soft"]
        .map(|decoding| workspace.json(&["decide", "run", "--decoding", decoding]));
    assert!(
        sexism(&sharp, "icm_soft") > sexism(&fitted, "icm_soft")
            && sexism(&sharp, "cross_entropy") > sexism(&fitted, "cross_entropy")
    );
    let run = Run::open(workspace.path(sharp["folder"].as_str().unwrap())).unwrap();
    let soft = |subtask: usize, item: usize| run.predictions[subtask][item].soft.clone().unwrap();
    for item in 0..400 {
        let [stage, intention, category] = [0, 1, 2].map(|subtask| soft(subtask, item));
        assert!(
            [&stage, &intention]
                .iter()
                .all(|weights| (weights.iter().sum::<f64>() - 1.0).abs() < 1e-12)
        );
        assert!(
            [&stage, &intention, &category]
                .into_iter()
                .flatten()
                .all(|weight| (weight * 6.0 - (weight * 6.0).round()).abs() < 1e-12)
        );
        assert!(category[..5].iter().all(|weight| *weight <= stage[0]) && intention[3] == stage[1]);
    }
}

#[test]
fn ensembles_vote_average_and_stack_runs_in_any_order() {
    let workspace = Workspace::new();
    let posts = part(0..200);
    workspace.invent("good", "good", &posts, |_, share| 4.0 * (share - 0.5));
    workspace.invent("yes", "yes", &posts.iter().rev().cloned().collect::<Vec<_>>(), |item, _| {
        3.0 + item as f64 / 100.0
    });
    let [vote, mean, stack] = ["vote", "mean", "stack"]
        .map(|by| workspace.json(&["ensemble", "good", "yes", "--by", by]));
    let first = |run: &Value| workspace.items(run)["predictions"][0][0].clone();
    assert_eq!(first(&vote), serde_json::json!({"hard": [1], "soft": [0.5, 0.5]}));
    let expected = [-2.0_f64, 3.0].map(|odds| 0.5 / (1.0 + (-odds).exp())).iter().sum::<f64>();
    assert!((first(&mean)["soft"][0].as_f64().unwrap() - expected).abs() < 1e-12);
    assert!(sexism(&stack, "macro_f1") > 0.99 && sexism(&mean, "macro_f1") < 0.4);
    assert_eq!(
        (&stack["system"]["supervision"], &mean["system"]["supervision"]),
        (&"fitted-labels".into(), &"no-labels".into())
    );
}

#[test]
fn a_comparison_is_paired_and_finds_no_difference_in_a_run_itself() {
    let workspace = Workspace::new();
    let posts = part(0..200);
    let wrong = |mistakes: Range<usize>| {
        move |item: usize, share: f64| {
            (share - 0.5) * if mistakes.contains(&item) { -1.0 } else { 1.0 }
        }
    };
    workspace.invent("a", "a", &posts, wrong(0..72));
    workspace.invent("b", "b", &posts.iter().rev().cloned().collect::<Vec<_>>(), wrong(12..72));
    let comparison = workspace.json(&["compare", "a", "b"]);
    // Ten items with gold differ, which the two runs' own intervals would never show.
    let icm = |field: &str| comparison["differences"]["sexism"]["icm"][field].as_f64().unwrap();
    assert!(
        0.0 < icm("low")
            && icm("low") < icm("delta")
            && icm("delta") < icm("high")
            && icm("p") < 0.01
    );
    assert!((icm("b") - icm("a") - icm("delta")).abs() < 1e-12);
    assert!(
        comparison["changed"].as_array().unwrap().iter().all(|change| change["id"]
            .as_str()
            .unwrap()[1..]
            .parse::<usize>()
            .unwrap()
            < 12)
    );
    assert_ne!(
        workspace.json(&["compare", "a", "b", "--panels"])["differences"],
        comparison["differences"]
    );

    for metrics in
        workspace.json(&["compare", "a", "a"])["differences"].as_object().unwrap().values()
    {
        for difference in metrics.as_object().unwrap().values() {
            assert_eq!(
                ["delta", "low", "high", "p"].map(|field| difference[field].as_f64().unwrap()),
                [0.0, 0.0, 0.0, 1.0]
            );
        }
    }
    workspace.invent("few", "few", &posts, wrong(3..72));
    assert!(
        workspace.json(&["compare", "a", "few"])["differences"]["sexism"]["icm"]["p"]
            .as_f64()
            .unwrap()
            >= 0.25
    );
    workspace.invent("c", "c", &posts[1..], wrong(0..0));
    workspace.fails(&["compare", "a", "c"], 1, &["different data"]);
}

#[test]
fn a_leaderboard_keeps_other_data_apart_and_can_decode_all_rows_alike() {
    let workspace = Workspace::new();
    let posts = posts(489, Some("DEV_EN"));
    workspace.invent("sharp", "m", &posts, biased(1, 0.2, 3.0));
    workspace.invent("fair", "m", &posts, biased(2, 0.9, 0.0));
    workspace.invent("twin", "m", &posts, biased(3, 0.9, 0.0));
    workspace.invent("subset", "m", &part(0..40), biased(4, 0.1, 0.0));
    workspace.write("results/broken/run.json", "{");
    let rows = |more: &[&str]| {
        let boards = workspace.json(&[&["leaderboard"], more].concat())["boards"].clone();
        assert_eq!(
            [0, 1].map(|at| boards[at]["published"].as_array().unwrap().is_empty()),
            [false, true]
        );
        assert_eq!(boards[1]["rankings"][0]["rows"].as_array().unwrap().len(), 1);
        boards[0]["rankings"][0]["rows"].as_array().unwrap().clone()
    };
    let (own, fitted) = (rows(&[]), rows(&["--decoding", "fitted"]));
    assert_eq!(
        (own.iter().map(|row| row["top"] == true).collect::<Vec<_>>(), &own[2]["run"]),
        (vec![true, true, false], &"sharp".into())
    );
    assert_eq!(
        (fitted.iter().map(|row| row["top"] == true).collect::<Vec<_>>(), &fitted[0]["run"]),
        (vec![true, false, false], &"sharp".into())
    );
    assert!(
        fitted
            .iter()
            .all(|row| row["decoding"] == "cross-fitted" && row["labels"] == "this data's labels")
    );
    assert_mentions(
        &workspace.stdout(&["leaderboard"]),
        &["1*", "ICM-Soft", "CE", "no labels", "Published", "0.6728"],
    );
}
