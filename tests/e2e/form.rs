//! The `default` prompt: a form made from any task's descriptions.

use crate::llm::{posts, softmax, tiny};
use crate::partial::words;
use crate::workspace::{Workspace, assert_mentions};

fn show(workspace: &Workspace, more: &[&str]) -> (String, String) {
    let output = workspace.run(&[&["prompt", "show", "--model", &tiny("qwen2")], more].concat());
    let [shown, notes] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success(), "{notes}");
    (shown, notes)
}

#[test]
fn options_are_told_apart_by_the_first_words_in_which_their_descriptions_differ() {
    let workspace = Workspace::new();
    workspace.write(
        "t.toml",
        r#"name = "t"
        [[subtasks]]
        name = "spam"
        question = "Is it spam?"
        labels = [{ name = "No" }, { name = "Yes" }]
        [[subtasks]]
        name = "tone"
        under = "spam"
        labels = [
            { name = "a", parent = "Yes", description = "is very, very rude" },
            { name = "b", parent = "Yes", description = "is very polite" },
            { name = "c", parent = "Yes", description = "begs, or pleads" },
            { name = "d", parent = "Yes", description = "sells" },
            { name = "e", parent = "Yes", description = "sells" },
        ]"#,
    );
    workspace.write("posts.csv", "id,text\n1,@ana see https://x.example/1 now\n2,@ana\n");
    let arguments = ["--task", "t.toml", "--data", "posts.csv"];
    let (shown, _) = show(&workspace, &arguments);
    assert_mentions(
        &shown,
        &[
            "Spam: Is it spam? Yes or No.\nTone: the one of",
            "Text: \"see now\"<",
            "\nSpam: Yes\nTone: It\n",
        ],
    );
    assert_mentions(
        &shown,
        &["a: \" is very, very\"", "b: \" is very polite\"", "c: \" begs\"", "d: \" sells (d)\""],
    );
    // A text that is nothing but a mention is shown as it is.
    assert_mentions(
        &show(&workspace, &[&arguments[..], &["--item", "2"]].concat()).0,
        &["\"@ana\""],
    );
    let (rotated, _) = show(&workspace, &[&arguments[..], &["--set", "rotate=true"]].concat());
    assert_mentions(&rotated, &["fits best.\n- It is very, very", "fits best.\n- It begs"]);
}

#[test]
fn examples_show_every_answer_and_the_labels_that_they_lack_are_named() {
    let workspace = Workspace::new();
    let all = posts(21, None);
    workspace.write_posts("posts.json", &all[..1]);
    workspace.write_posts("train.json", &[all[6].clone(), all[7].clone()]);
    let data = ["--data", "posts.json", "--train", "train.json"];
    let settings = ["--set", "shots=2", "--set", "panel=true", "--set", "personas=true"];
    let (shown, notes) = show(&workspace, &[&data[..], &settings].concat());
    let sexist = "Sexism: Yes\nIntention: It is itself sexist or incites sexism.\nAntifeminism: No\n\
        Stereotypes: No\nObjectification: Yes\nHarassment: No\nHatred: No\n\nTweet";
    assert_mentions(
        &shown,
        &[
            sexist,
            "\"\nSexism: No\n\nTweet",
            "would:\n- woman, 18-22, Asian",
            "this person would: man",
        ],
    );
    assert_mentions(
        &notes,
        &["labels: REPORTED, JUDGEMENTAL, IDEOLOGICAL-INEQUALITY, STEREOTYPING-DOMINANCE, SEXUAL"],
    );
}

#[test]
fn every_question_has_a_field_a_premise_and_answers_of_its_own() {
    let workspace = Workspace::new();
    workspace.write(
        "t.toml",
        r#"name = "t"
        [[subtasks]]
        name = "topic"
        labels = [{ name = "sport" }, { name = "sport news" }]
        [[subtasks]]
        name = "about"
        under = "topic"
        kind = "any"
        question = "Who is in it?"
        labels = [
            { name = "a", parent = "sport", word = "Other" },
            { name = "b", parent = "sport news", word = "Other" },
        ]"#,
    );
    workspace.write("posts.csv", "text\nhola tod@s@ana\n");
    assert_mentions(
        &show(&workspace, &["--task", "t.toml", "--data", "posts.csv"]).0,
        &[
            "About, sport, Other: Who is in it? Yes if the answer includes \"Other\"; otherwise No.",
            "\nTopic: It is sport news.\nAbout, sport news, Other:\n",
            "sport: \" is sport.\"",
            "\"hola tod@s\"",
        ],
    );
}

#[test]
fn contrast_applies_only_where_calibration_then_sets_the_level() {
    let workspace = Workspace::new();
    let mut all = posts(50, Some("DEV_EN"));
    all.iter_mut().for_each(|post| post["lang"] = "en".into());
    workspace.write_posts("posts.json", &all);
    workspace
        .write("tasks/exist.toml", include_str!("../../tasks/exist.toml").replace("489", "50"));
    // The first item's log-odds of each category given YES, from the model and as predicted.
    let odds = |more: &[&str]| {
        let arguments = [&["--data", "posts.json", "--set", "views=[\"original\"]"], more].concat();
        let (run, slots) = workspace.ask(&tiny("qwen2"), &arguments);
        let own = slots.iter().filter(|slot| slot.item == "p0").skip(2);
        let own: Vec<f64> = own.map(|slot| slot.logprobs()[0] - slot.logprobs()[1]).collect();
        let items = workspace.items(&run);
        let soft = |subtask: usize, at: usize| {
            items["predictions"][subtask][0]["soft"][at].as_f64().unwrap()
        };
        let predicted: Vec<f64> = (0..5).map(|at| soft(2, at) / soft(0, 0)).collect();
        (run, own, predicted)
    };
    let (_, own, raw) = odds(&["--raw"]);
    let (run, _, calibrated) = odds(&["--set", "contrast=0.5"]);
    for at in 0..5 {
        assert!((raw[at] - softmax(&[own[at], 0.0])[0]).abs() < 1e-6);
        let rule = &run["decoding"]["rules"]["en"][2 + at];
        let [scale, yes, no] =
            [&rule["scale"], &rule["bias"][0], &rule["bias"][1]].map(|n| n.as_f64().unwrap());
        let contrasted = own[at] - 0.5 * own.iter().sum::<f64>() / 5.0;
        assert!((calibrated[at] - softmax(&[scale * contrasted + yes, no])[0]).abs() < 1e-6);
    }
}

#[test]
fn each_annotator_is_shown_their_own_votes_and_a_newcomer_the_gold() {
    let workspace = Workspace::new();
    let header = "id,question1,question2,annotator,paraphrase\n";
    let train =
        "1,rain,storm,A,5\n1,rain,storm,B,-3\n1,rain,storm,C,1\n2,bus,tram,B,-4\n9,cat,dog,A,-5\n";
    workspace.write("train.csv", format!("{header}{train}"));
    workspace.write("dev.csv", format!("{header}7,cat,dog,B,2\n7,cat,dog,A,3\n7,cat,dog,N,4\n"));
    let call = "--task paraphrase --data dev.csv --train train.csv --set personas=true --set shots=2 --set history=true";
    let (shown, notes) = show(&workspace, &words(call));
    let ratings = |prompt: &str| {
        let mut all = Vec::from_iter(
            prompt.lines().filter_map(|line| line.split("5): ").nth(1)?.parse::<i32>().ok()),
        );
        all.sort_unstable();
        all
    };
    let prompts = Vec::from_iter(shown.split("=== ").skip(1).map(ratings));
    assert_eq!(prompts, [vec![-4, -3], vec![5], vec![-4, 1]], "{shown}");
    assert_mentions(&notes, &["1 of 3 annotators have no history"]);
    let alone = format!(
        "run --model {} {}",
        tiny("qwen2"),
        call.replace("personas=true", "personas=false")
    );
    workspace.fails(&words(&alone), 1, &["`history` needs `personas`"]);
}
