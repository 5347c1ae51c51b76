//! `harness init`.

use std::fs;

use crate::workspace::{Workspace, assert_mentions};

#[test]
fn init_writes_every_built_in_file() {
    let folder = Workspace::new();
    folder.stdout(&["init", "mine"]);
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let files =
        ["prompts", "tasks"].into_iter().flat_map(|name| fs::read_dir(root.join(name)).unwrap());
    let others = ["models.toml", "results/published.toml"].map(|name| root.join(name));
    for path in files.map(|file| file.unwrap().path()).chain(others) {
        let written = folder.path("mine").join(path.strip_prefix(root).unwrap());
        assert_eq!(fs::read(written).unwrap(), fs::read(path).unwrap());
    }
}

#[test]
fn an_edited_file_is_used_and_kept_until_force_replaces_it() {
    let folder = Workspace::new();
    folder.stdout(&["init"]);
    let task = fs::read_to_string(folder.path("tasks/exist.toml")).unwrap();
    folder.write("tasks/exist.toml", task.replace("\"non-sexist\"", "\"harmless\""));
    folder.write("data.csv", "text,label\na,harmless\n");
    assert_mentions(&folder.stdout(&["init"]), &["kept", "exist.toml (edited"]);
    let call = ["inspect", "--data", "data.csv"];
    assert_eq!(folder.json(&call)["subtasks"]["sexism"]["labels"]["NO"]["hard"], 1);
    folder.stdout(&["init", "--force"]);
    folder.fails(&call, 1, &["`harmless` is no label"]);
}

#[test]
fn the_task_in_the_manual_works() {
    let manual = include_str!("../../docs/tasks.md");
    let task = manual.split("```toml").nth(1).and_then(|rest| rest.split("```").next());
    let folder = Workspace::new();
    folder.write("tasks/reviews.toml", task.unwrap());
    folder.write(
        "data.csv",
        "review_body,complaint,about\nLate and dear,yes,price|delivery\nFine,no,\n",
    );
    let summary = folder.json(&["inspect", "--task", "reviews", "--data", "data.csv"]);
    for label in ["price", "delivery", "no"] {
        assert_eq!(summary["subtasks"]["about"]["labels"][label]["hard"], 1);
    }
}
