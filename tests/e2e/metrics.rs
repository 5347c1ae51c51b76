//! The metrics against scikit-learn, SciPy, `krippendorff`, LeWiDi's definitions and the
//! alternative annotator test's own code, by way of `tests/reference/make_metrics.py`.

use harness::progress::Silent;
use harness::run::{Run, Sources, Study};
use harness::system::{Assessment, Reading};
use harness::task::{Kind, Task};
use serde_json::{Value, json};

use crate::workspace::{Workspace, assert_mentions, fixture, read_json};

const SEASONS: &str = "name = 'seasons'
texts = ['title', 'body']
submission = { format = 'lewidi-2025', names = ['Seasons'] }
[[subtasks]]
name = 'season'
labels = [{ name = 'spring' }, { name = 'summer' }, { name = 'autumn' }, { name = 'winter' }]";

/// Each set of fixtures, with its task and subtask.
const SETS: [(&str, &str, &str); 4] = [
    ("MP", "multipico", "irony"),
    ("Paraphrase", "paraphrase", "paraphrase"),
    ("VariErrNLI", "varierr", "relation"),
    ("Seasons", "seasons.toml", "season"),
];

fn data(set: &str) -> String {
    fixture(&format!("metrics/{set}_test.json"))
}

fn workspace() -> Workspace {
    let workspace = Workspace::new();
    workspace.write("seasons.toml", SEASONS);
    workspace
}

/// Checks every number in `expected`, and returns how many there are.
#[track_caller]
fn assert_close(found: &Value, expected: &Value, path: &str) -> usize {
    let Some(entries) = expected.as_object() else {
        let gap = found.as_f64().unwrap_or(f64::NAN) - expected.as_f64().unwrap();
        assert!(gap.abs() < 1e-9, "{path}: {found}, not {expected}");
        return 1;
    };
    entries.iter().map(|(key, own)| assert_close(&found[key], own, &format!("{path} {key}"))).sum()
}

#[test]
fn every_metric_agrees_with_its_reference_overall_and_in_groups() {
    let (workspace, expected) = (workspace(), read_json(fixture("metrics/expected.json")));
    let (people, mut figures) = (fixture("metrics/annotators.csv"), 0);
    for (set, task, subtask) in SETS {
        let (data, predictions) = (data(set), fixture(&format!("metrics/{set}")));
        let files = ["score", "--task", task, "--gold", &data, "--pred", &predictions];
        let groups = ["--annotators", &people, "--by", "source", "--by", "gender"];
        let scored = workspace.json(&[&files[..], &groups].concat());
        figures += assert_close(&scored["metrics"][subtask], &expected[set]["metrics"], set);
        let summary = workspace.json(&["inspect", "--task", task, "--data", &data]);
        assert_close(&summary["subtasks"][subtask]["alpha"], &expected[set]["alpha"], set);
    }
    assert!(figures > 200, "only {figures} figures were compared");
}

/// A run that is certain of the fixture's hard labels.
fn certain_run(workspace: &Workspace, set: &str, task: &str) -> Run {
    let path = workspace.path(task);
    let task = Task::load(if path.exists() { path.to_str().unwrap() } else { task }).unwrap();
    let sources = Sources { data: Some(data(set).into()), ..Sources::default() };
    let study = Study::load(task.clone(), &sources, &Silent).unwrap();
    let table = std::fs::read_to_string(fixture(&format!("metrics/{set}/hard.tsv"))).unwrap();
    let reading = |line: &str| {
        let names: Vec<&str> = line.split_once('\t').unwrap().1.split(',').collect();
        let subtask = &task.subtasks[0];
        let marks = subtask.labels.iter().map(|label| f64::from(names.contains(&&label.name[..])));
        vec![match subtask.kind {
            Kind::One => Reading::from_probabilities([marks.collect()]),
            Kind::Any => Reading::from_probabilities(marks.map(|yes| vec![yes, 1.0 - yes])),
        }]
    };
    let evidence = table.lines().skip(1).map(reading).collect();
    Run::conclude(&study, "certain", None, Assessment { evidence, ..Assessment::default() })
        .unwrap()
}

#[test]
fn the_alternative_annotator_test_agrees_with_its_authors_code() {
    let (workspace, expected) = (workspace(), read_json(fixture("metrics/expected.json")));
    for (set, task, subtask) in SETS {
        let run = certain_run(&workspace, set, task);
        assert_close(&json!(run.record.alt_test[subtask]), &expected[set]["alt_test"], set);
    }
}

#[test]
fn every_metric_ranks_with_an_interval_and_has_a_paired_test() {
    for (set, task, subtask) in SETS {
        let (workspace, data) = (workspace(), data(set));
        let mut run = certain_run(&workspace, set, task);
        run.save(Some(&workspace.path("results/certain"))).unwrap();
        workspace
            .write("train.json", std::fs::read_to_string(&data).unwrap().replace("number", "no."));
        let majority = ["run", "--model", "majority", "--task", task, "--data", &data];
        workspace.stdout(
            &[&majority[..], &["--train", "train.json", "--out", "results/usual"]].concat(),
        );
        let scores = json!(run.record.metrics.get(subtask, "all"));
        let compared = workspace.json(&["compare", "usual", "certain"]);
        let differences = compared["differences"][subtask].as_object().unwrap();
        assert!(differences.len() >= 20);
        for (key, difference) in differences {
            let own = key.split_once('.').map_or(&scores[key], |(key, label)| &scores[key][label]);
            assert_close(&difference["b"], own, key);
            let [low, high, p] = ["low", "high", "p"].map(|end| difference[end].as_f64().unwrap());
            assert!(low <= high && (0.0..=1.0).contains(&p), "{key}: {difference}");
        }
        assert!(differences["accuracy"]["p"].as_f64().unwrap() < 0.05);

        let last = &run.task.subtasks[0].labels[0].name;
        for (key, sign) in [("auc", 1.0), ("manhattan", -1.0), (&format!("recall.{last}"), 1.0)] {
            let board = workspace.json(&["leaderboard", "--metric", key]);
            let ranking = &board["boards"][0]["rankings"][0];
            let value =
                |row: usize| ranking["rows"][row]["metrics"][key]["value"].as_f64().unwrap();
            assert!(ranking["metric"] == key && sign * value(0) >= sign * value(1));
            assert_close(&ranking["human_agreement"]["value"], &scores["human_agreement"], set);
        }
        assert_mentions(&workspace.stdout(&["leaderboard"]), &["(an annotator)", "Agreement"]);
        workspace.fails(&["leaderboard", "--metric", "recall.other"], 2, &["a label `other`"]);
        workspace.fails(&["leaderboard", "--metric", "f2"], 2, &["annotator_distance"]);
    }
}

#[test]
fn the_task_file_chooses_what_tables_show_and_what_ranks() {
    let workspace = workspace();
    certain_run(&workspace, "Paraphrase", "paraphrase")
        .save(Some(&workspace.path("results/a")))
        .unwrap();
    for verb in [&["leaderboard"][..], &["compare", "a", "a"], &["decide", "a"]] {
        let shown = workspace.stdout(verb);
        assert_mentions(&shown, &["Wasserstein", "Annotator distance", "MAE"]);
        assert!(!shown.contains("ICM"), "{shown}");
    }
    assert_eq!(
        workspace.json(&["leaderboard"])["boards"][0]["rankings"][0]["metric"],
        "wasserstein"
    );
    workspace.write("seasons.toml", format!("metrics = ['mae']\n{SEASONS}"));
    let inspect = ["inspect", "--task", "seasons.toml", "--data", &data("Seasons")];
    workspace.fails(&inspect, 1, &["`mae` needs a rating scale"]);
}

#[test]
fn a_fit_for_a_metric_does_better_by_it_on_other_items() {
    let (workspace, sources) = (workspace(), Sources::default());
    let rows =
        (0..400).map(|at| format!("{at},text {at},{}\n", u8::from((at * 7) % 10 < 1 + at % 4)));
    let path = workspace.write("data.csv", format!("id,text,label\n{}", rows.collect::<String>()));
    let sources = Sources { data: Some(path), ..sources };
    let study = Study::load(Task::load("md-agreement").unwrap(), &sources, &Silent).unwrap();
    let yes = |at: usize| 0.1 + 0.1 * (at % 4) as f64;
    let evidence =
        (0..400).map(|at| vec![Reading::from_probabilities([vec![1.0 - yes(at), yes(at)]])]);
    let assessment = Assessment { evidence: evidence.collect(), ..Assessment::default() };
    Run::conclude(&study, "own", None, assessment)
        .unwrap()
        .save(Some(&workspace.path("own")))
        .unwrap();
    let scores = |more: &[&str]| {
        workspace.json(&[&["decide", "own"], more].concat())["metrics"]["offensive"]["all"].take()
    };
    let (usual, number) = (scores(&[]), |value: &Value| value.as_f64().unwrap());
    assert!(
        number(&scores(&["--metric", "recall.1"])["recall"]["1"]) > number(&usual["recall"]["1"])
    );
    assert!(number(&scores(&["--metric", "manhattan"])["manhattan"]) < number(&usual["manhattan"]));
    workspace.fails(&["decide", "own", "--decoding", "raw", "--metric", "auc"], 2, &["--metric"]);
    workspace.fails(&["decide", "own", "--metric", "mae"], 2, &["rating scale"]);
}
