//! From a model's answers to predictions: fusion, the two stages and calibration.

use serde_json::Value;

use crate::llm::{Slot, posts, softmax, tiny};
use crate::requests::PROMPT;
use crate::workspace::{Workspace, assert_mentions};

fn ask(posts: &[Value], more: &[&str]) -> (Workspace, Value, Vec<Slot>) {
    let workspace = Workspace::new();
    workspace.write("prompts/default.j2", PROMPT);
    workspace.dev_size(posts.len());
    workspace.write_posts("posts.json", posts);
    let (run, slots) = workspace.ask(&tiny("qwen2"), &[&["--data", "posts.json"], more].concat());
    (workspace, run, slots)
}

fn soft(items: &Value, subtask: usize, item: usize) -> Vec<f64> {
    serde_json::from_value(items["predictions"][subtask][item]["soft"].clone()).unwrap()
}

fn hard(items: &Value, subtask: usize, item: usize) -> Vec<usize> {
    serde_json::from_value(items["predictions"][subtask][item]["hard"].clone()).unwrap()
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let values: Vec<f64> = values.collect();
    values.iter().sum::<f64>() / values.len() as f64
}

#[test]
fn views_are_fused_as_the_prompt_says_and_multiplied_down_the_hierarchy() {
    for fusion in ["probability", "log-odds"] {
        let (workspace, run, slots) = ask(&posts(1, None), &["--set", &format!("fusion={fusion}")]);
        let first = |question: &str| {
            let views = slots.iter().filter(|slot| slot.question == question).map(Slot::logprobs);
            match fusion {
                "probability" => mean(views.map(|logs| softmax(&logs)[0])),
                _ => softmax(&[mean(views.map(|logs| logs[0] - logs[1])), 0.0])[0],
            }
        };
        let (items, yes) = (workspace.items(&run), first("sexism"));
        assert!((soft(&items, 0, 0)[0] - yes).abs() < 1e-9);
        assert!((soft(&items, 2, 0)[2] - yes * first("category:OBJECTIFICATION")).abs() < 1e-9);
        assert!((soft(&items, 1, 0)[..3].iter().sum::<f64>() - yes).abs() < 1e-9);
        assert!((soft(&items, 1, 0)[3] - (1.0 - yes)).abs() < 1e-9);
    }
}

#[test]
fn personas_are_averaged_as_votes_are_and_scored_by_group() {
    let (workspace, run, slots) =
        ask(&posts(4, None)[3..], &["--set", "personas=true", "--set", "views=[\"original\"]"]);
    let first = |persona, question: &str| {
        softmax(
            &slots
                .iter()
                .find(|slot| slot.persona == Some(persona) && slot.question == question)
                .unwrap()
                .logprobs(),
        )[0]
    };
    let direct = mean((0..6).map(|persona| first(persona, "sexism") * first(persona, "intention")));
    assert!((soft(&workspace.items(&run), 1, 0)[0] - direct).abs() < 1e-9);
    // The three women voted YES, and the three men NO.
    let women = &run["groups"][0];
    assert_eq!(
        (&women["value"], &women["votes"], &women["voted"]),
        (&"F".into(), &3.into(), &1.0.into())
    );
    assert!(
        (women["predicted"].as_f64().unwrap()
            - mean((0..3).map(|persona| first(persona, "sexism"))))
        .abs()
            < 1e-9
    );
}

#[test]
fn the_corpus_is_calibrated_to_its_base_rates_without_its_labels() {
    let mut posts = posts(200, Some("DEV_EN"));
    let (workspace, run, _) = ask(&posts, &[]);
    let items = workspace.items(&run);
    for (parity, votes, labels, direct) in [(0, 0.416, 40, 0.485), (1, 0.483, 49, 0.480)] {
        let language = || (0..200).filter(move |item| item % 2 == parity);
        assert!((mean(language().map(|item| soft(&items, 0, item)[0])) - votes).abs() < 1e-6);
        assert!(
            (mean(language().map(|item| soft(&items, 1, item)[0])) - votes * direct).abs() < 1e-6
        );
        assert_eq!(language().filter(|&item| hard(&items, 0, item) == [0]).count(), labels);
    }
    for item in 0..200 {
        let (intention, categories) = (hard(&items, 1, item), hard(&items, 2, item));
        match hard(&items, 0, item)[..] {
            [0] => assert!(
                intention.len() == 1
                    && intention[0] < 3
                    && !categories.is_empty()
                    && !categories.contains(&5)
            ),
            _ => assert_eq!((intention, categories), (vec![3], vec![5])),
        }
    }
    let arguments = ["run", "--model", &tiny("qwen2"), "--data", "posts.json"];
    assert_eq!(
        workspace.json(&[&arguments[..], &["--raw"]].concat())["metrics"],
        run["raw_metrics"]
    );
    assert_mentions(
        &workspace.stdout(&arguments),
        &["Raw, uncalibrated", "base rates", "translation (200)", "Voted YES"],
    );

    posts
        .iter_mut()
        .for_each(|post| post.as_object_mut().unwrap().retain(|key, _| !key.starts_with("labels")));
    workspace.write_posts("posts.json", &posts);
    let unlabelled = workspace.json(&arguments);
    assert_eq!(workspace.items(&unlabelled)["predictions"], items["predictions"]);
    assert_eq!(unlabelled["metrics"], serde_json::json!({}));
}

#[test]
fn a_model_that_is_surer_than_the_annotators_is_softened_to_their_agreement() {
    // The kappa of annotators who vote on the English posts by the predicted probabilities.
    let kappa = |declared: &str| {
        let (workspace, _, _) = ask(&posts(120, Some("DEV_EN")), &[]);
        let task = std::fs::read_to_string(workspace.path("tasks/exist.toml")).unwrap();
        workspace.write("tasks/exist.toml", task.replace("agreement = 0.37", declared));
        let items = workspace.items(&workspace.ask(&tiny("qwen2"), &["--data", "posts.json"]).0);
        let yes = || (0..120).step_by(2).map(|item| soft(&items, 0, item)[0]);
        assert!((mean(yes()) - 0.416).abs() < 1e-6);
        1.0 - mean(yes().map(|p| p * (1.0 - p))) / (0.416 * 0.584)
    };
    let own = kappa("");
    assert!((kappa(&format!("agreement = {}", own / 2.0)) / own - 0.5).abs() < 1e-3);
    assert_eq!(kappa("agreement = 1"), own);
}

#[test]
fn other_data_and_small_samples_stay_raw_and_the_output_says_why() {
    for (count, split, why) in [
        (120, None, "only for a whole split"),
        (120, Some("test"), "only for a whole split"),
        (60, Some("DEV_EN"), "need 50 items"),
    ] {
        let (workspace, run, _) = ask(&posts(count, split), &[]);
        assert_eq!(
            (&run["decoding"]["method"], &run["raw_metrics"]),
            (&"raw".into(), &Value::Null)
        );
        assert_mentions(
            &workspace.stdout(&["run", "--model", &tiny("qwen2"), "--data", "posts.json"]),
            &["uncalibrated, since ", why],
        );
    }
}

#[test]
fn below_the_gate_stage_two_is_not_asked_and_gets_the_base_rates() {
    let (workspace, run, slots) = ask(&posts(100, Some("DEV_EN")), &["--set", "ask_from=0.4"]);
    let (items, mut skipped) = (workspace.items(&run), 0);
    for item in (0..100).step_by(2) {
        let (yes, asked) = (
            soft(&items, 0, item)[0],
            slots.iter().filter(|slot| slot.item == format!("p{item}")).count(),
        );
        assert_eq!(asked, if yes >= 0.4 { 14 } else { 2 });
        if asked == 2 {
            assert!((soft(&items, 2, item)[2] - yes * 0.295).abs() < 1e-9);
            skipped += 1;
        }
    }
    assert!((5..45).contains(&skipped));
}
