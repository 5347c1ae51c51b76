//! Stacks that are fitted to their members' out-of-fold predictions for training items.

use std::fs;

use serde_json::Value;

use crate::llm::tiny;
use crate::partial::words;
use crate::workspace::{Workspace, assert_mentions};

const STACK: &str = "ensemble probe logistic llm --by stack --fit-on llm-train --fit-on probe-train --fit-on logistic-train";

/// Each member's run on the posts, under its own name, and its run on the training data.
fn run_members(workspace: &Workspace) {
    fs::remove_dir_all(workspace.path("results")).ok();
    let llm = format!("{} --prompt cue", tiny("qwen2"));
    for (name, model) in [("probe", "probe"), ("logistic", "logistic"), ("llm", &llm)] {
        let run = format!("run --model {model} --threads 1 --subtask sexism --out results/{name}");
        let [train, folds] =
            if name == "llm" { ["", ""] } else { [" --train train.csv", " --folds 3"] };
        workspace.stdout(&words(&format!("{run} --data posts.csv{train}")));
        workspace.stdout(&words(&format!("{run}-train --data train.csv{folds}")));
    }
}

fn score(run: &Value, metric: &str) -> f64 {
    run["metrics"]["sexism"]["all"][metric].as_f64().unwrap()
}

#[test]
fn no_evaluation_label_reaches_a_stack_and_it_needs_none() {
    let workspace = Workspace::with_cues();
    let stacks = || {
        run_members(&workspace);
        ["raw", "fitted"].map(|how| workspace.json(&words(&format!("{STACK} --decoding {how}"))))
    };
    let predictions =
        |runs: &[Value; 2]| runs.each_ref().map(|run| workspace.items(run)["predictions"].take());
    let runs = stacks();
    let expected = predictions(&runs);
    let (mean, stack) = (workspace.json(&words("ensemble probe logistic llm")), &runs[1]);
    assert!(score(stack, "accuracy") > 0.85, "{stack}");
    assert!(
        score(stack, "cross_entropy") < score(&mean, "cross_entropy"),
        "a random member counts less"
    );
    assert!(stack["fitted_on"] == "train.csv (200 items)" && stack["evidence_is_fitted"] == false);

    workspace.flip("posts.csv");
    let flipped = stacks();
    assert!(predictions(&flipped) == expected && score(&flipped[1], "accuracy") < 0.15);
    let table = fs::read_to_string(workspace.path("posts.csv")).unwrap();
    workspace.write("posts.csv", table.replace("YES\n", "\n").replace("NO\n", "\n"));
    assert_eq!(predictions(&stacks()), expected);
}

#[test]
fn a_stack_takes_only_its_members_own_runs_on_data_without_the_evaluation_items() {
    let workspace = Workspace::with_cues();
    run_members(&workspace);
    let fitted = workspace.stdout(&words("decide logistic --fit-on logistic-train"));
    assert_mentions(&fitted, &["fitted on train.csv (200 items)"]);
    workspace.fails(&words(&STACK.replace(" --fit-on llm-train", "")), 2, &["3 runs", "not 2"]);
    workspace.fails(&words(&STACK.replace("stack", "mean")), 2, &["only --by stack"]);

    workspace.fails(&words("decide logistic-train --fit-on logistic"), 1, &["belongs in --fit-on"]);

    let run = "run --subtask sexism --model";
    let leaky = format!("{run} logistic --data train.csv --train posts.csv --folds 3 --out leaky");
    workspace.stdout(&words(&leaky));
    workspace.fails(
        &words(&STACK.replace("logistic-train", "leaky")),
        1,
        &["leaky differs in training data"],
    );

    let [train, posts] =
        ["train.csv", "posts.csv"].map(|name| fs::read_to_string(workspace.path(name)).unwrap());
    workspace.write("all.csv", train + posts.split_once('\n').unwrap().1);
    // Other ids must not hide that these are the evaluation items.
    workspace.write("renamed.csv", posts.replace("\np", "\nq"));
    for (member, folds) in [
        ("--train all.csv", "--data all.csv"),
        ("--train train.csv --train renamed.csv", "--data train.csv --train renamed.csv"),
    ] {
        fs::remove_dir_all(workspace.path("results")).unwrap();
        for model in ["logistic", "linear-svc"] {
            let run = format!("{run} {model} --out results/{model}");
            workspace.stdout(&words(&format!("{run} --data posts.csv {member}")));
            workspace.stdout(&words(&format!("{run}-all {folds} --folds 3")));
        }
        let stack =
            "ensemble logistic linear-svc --by stack --fit-on logistic-all --fit-on linear-svc-all";
        for call in [stack, "decide logistic --fit-on logistic-all"] {
            workspace.fails(&words(call), 1, &["has learnt from", "rows that are also in"]);
        }
    }
}
