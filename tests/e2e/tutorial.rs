//! The commands of docs/tutorial.md, as they stand there.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::llm::{posts, tiny};
use crate::workspace::{Workspace, assert_mentions};

#[test]
fn the_tutorial_goes_from_a_first_run_to_a_paper() {
    let workspace = Workspace::new();
    workspace.write("models.toml", format!("[\"smollm2-1.7b\"]\npath = {:?}\n", tiny("qwen2")));
    let all = posts(240, Some("DEV_EN"));
    workspace.write_posts("EXIST2025_training.json", &all[..120]);
    workspace.write_posts("EXIST2025_dev.json", &all[120..]);
    workspace.write("posts.csv", crate::partial::forums(260, 130));
    let ids = (500_001..=501_098).chain(600_001..=600_978);
    let test = ids.map(|id| json!({"id": id, "lang": "en", "split": "TEST_EN", "text": format!("post {}", id % 9), "translation": "entrada"}));
    workspace.write_posts("EXIST2025_test_clean.json", &test.collect::<Vec<_>>());

    let blocks = include_str!("../../docs/tutorial.md").split("```sh\n").skip(1);
    let script: String = blocks.map(|block| block.split("```").next().unwrap()).collect();
    let binary = Path::new(env!("CARGO_BIN_EXE_harness")).parent().unwrap().display();
    let mut shell = Command::new("sh");
    shell
        .args(["-ec", &script])
        .current_dir(workspace.path(""))
        .env("HARNESS_CACHE", workspace.path(".cache"));
    let output = shell
        .env("PATH", format!("{binary}:{}", std::env::var("PATH").unwrap()))
        .env("OMP_THREAD_LIMIT", "1")
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_mentions(
        &String::from_utf8_lossy(&output.stdout),
        &[
            "Reports of sexism count too",
            "95% interval",
            "held-out",
            "fitted on EXIST2025_dev.json",
            "Mistakes among",
            "forum=cats",
        ],
    );
    assert!(
        ["table.tex", "errors.html", "labelled.xlsx", "exist2025_OurLab.zip"]
            .iter()
            .all(|name| workspace.path(name).exists())
    );
}
