//! `sweep` and `--watch`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;

use crate::llm::{computed, posts, tiny};
use crate::workspace::{Workspace, assert_mentions};

#[test]
fn eight_prompts_that_differ_in_one_question_cost_less_than_two_and_a_half_runs() {
    let (workspace, single) = (Workspace::new(), Workspace::new());
    let prompt = include_str!("../../prompts/nycu.j2")
        .replace("Does this contain misogyny?", "{{ start }} this contain misogyny?");
    for workspace in [&workspace, &single] {
        workspace.write("prompts/mine.j2", format!("{{% set start = \"Does\" %}}\n{prompt}"));
        workspace.write_posts("posts.json", &posts(20, None));
    }
    let run = ["--data", "posts.json", "--prompt", "mine"];
    let grid = [
        "sweep",
        "--model",
        &tiny("qwen2"),
        "--threads",
        "1",
        "--grid",
        "start=Does,Can,May,Will,Could,Might,Would,Should",
    ];
    let sweep = workspace.json(&[&grid[..], &run].concat());
    assert!(
        sweep["tokens_computed"].as_f64().unwrap()
            <= 2.5 * computed(&single.ask(&tiny("qwen2"), &run).0) as f64
    );

    let standings = sweep["standings"].as_array().unwrap();
    let score = |standing: &serde_json::Value| standing["score"]["value"].as_f64().unwrap();
    assert!(
        standings.len() == 8
            && standings.iter().all(|s| s["items"] == 10
                && score(s) <= score(&standings[sweep["winner"].as_u64().unwrap() as usize]))
    );
    // Each variant is an ordinary run, and can be made again from its own folder.
    let again = workspace
        .ask(
            &tiny("qwen2"),
            &[
                "--data",
                "posts.json",
                "--prompt",
                &format!("results/{}/prompt.j2", standings[3]["run"].as_str().unwrap()),
            ],
        )
        .0;
    assert_eq!(
        (
            computed(&again),
            &workspace.ask(&tiny("qwen2"), &[&run[..], &["--set", "start=Will"]].concat()).0["name"]
        ),
        (0, &standings[3]["run"])
    );
}

#[test]
fn a_race_finds_the_same_winner_at_half_the_tokens() {
    let prompt = "{% set way = 0 %}{% macro question(q) %}{{ way }} {{ text }}{% endmacro %}{% macro answer(q, o) %}{{ o.letter }}{% endmacro %}";
    let task = "name = \"t\"\n[[subtasks]]\nname = \"label\"\nlabels = [{ name = \"a\" }, { name = \"b\" }]\n";
    let prepared = |posts: &[serde_json::Value]| {
        let workspace = Workspace::new();
        workspace.write("prompts/default.j2", prompt);
        workspace.write("tasks/t.toml", task);
        workspace.write_posts("posts.json", posts);
        workspace
    };
    // The labels are whatever one variant says, which makes it clearly the best.
    let mut posts: Vec<_> = posts(600, None)
        .iter()
        .map(|post| json!({"id": post["id"], "text": post["text"]}))
        .collect();
    let data = ["--data", "posts.json", "--task", "t"];
    for slot in prepared(&posts).ask(&tiny("qwen2"), &[&data[..], &["--set", "way=5"]].concat()).1 {
        posts[slot.item[1..].parse::<usize>().unwrap()]["label"] =
            json!(if slot.logprobs()[0] > slot.logprobs()[1] { "a" } else { "b" });
    }
    let sweep =
        ["sweep", "--model", &tiny("qwen2"), "--threads", "1", "--grid", "way=0,1,2,3,4,5,6,7"];
    let [full, race] = [&[][..], &["--race"]]
        .map(|more| prepared(&posts).json(&[&sweep[..], &data, more].concat()));
    println!(
        "{} tokens in the race, and {} without",
        race["tokens_computed"], full["tokens_computed"]
    );
    assert_eq!(
        (&full["winner"], &race["winner"], &race["held_out_items"]),
        (&5.into(), &5.into(), &300.into())
    );
    assert!(
        2 * race["tokens_computed"].as_u64().unwrap() <= full["tokens_computed"].as_u64().unwrap()
    );
}

#[test]
fn a_watch_survives_an_error_and_prints_what_an_edit_changed() {
    let workspace = Workspace::new();
    workspace.fails(&["run", "--model", &tiny("qwen2"), "--watch"], 2, &["harness init"]);
    let prompt = include_str!("../../prompts/nycu.j2");
    let task = include_str!("../../tasks/exist.toml");
    workspace.write("mine.j2", prompt);
    workspace.write_posts("posts.json", &posts(6, None));
    let (reader, writer) = std::io::pipe().unwrap();
    let mut command = workspace.command(&[
        "run",
        "--model",
        &tiny("qwen2"),
        "--prompt",
        "mine.j2",
        "--threads",
        "1",
        "--data",
        "posts.json",
        "--watch",
    ]);
    let mut child = command
        .stdin(Stdio::null())
        .stdout(writer.try_clone().unwrap())
        .stderr(writer)
        .spawn()
        .unwrap();
    drop(command);
    let mut lines = BufReader::new(reader).lines().map(Result::unwrap);
    let mut shown = || {
        lines
            .by_ref()
            .take_while(|line| !line.starts_with("Watching"))
            .collect::<Vec<_>>()
            .join("\n")
    };
    let first = shown();
    let mut round = |file: &str, text: &str| {
        workspace.write(file, text);
        shown()
    };
    let broken = round("mine.j2", &prompt.replace("{{ text }}", "{{ txet }}"));
    let edited = round("mine.j2", &prompt.replace("misogyny?", "sexism?"));
    let renamed = round("tasks/exist.toml", &task.replace("\"category\"", "\"kind\""));
    let grown = round("posts.json", &json!(posts(7, None)).to_string());
    child.kill().unwrap();
    child.wait().unwrap();
    assert_mentions(&first, &["Loading the weights", "1.3 category"]);
    assert_mentions(&broken, &["mine.j2:", "txet"]);
    assert_mentions(&edited, &["B - A", "Changed most"]);
    assert_mentions(&renamed, &["1.3 kind"]);
    assert_mentions(&grown, &["7 items", "no comparison"]);
    assert!(![edited, renamed, grown].concat().contains("Loading the weights"));
}
