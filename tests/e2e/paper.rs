//! The table for a paper.

use crate::llm::posts;
use crate::partial::words;
use crate::ranking::biased;
use crate::workspace::{Workspace, assert_mentions};

#[test]
fn the_best_is_bold_and_only_a_close_second_has_a_star() {
    let (workspace, all) = (Workspace::new(), posts(210, None));
    workspace.invent("best", "m", &all, |_, share| share - 0.5);
    workspace.invent("close", "m", &all, |at, share| if at == 0 { 0.1 } else { share - 0.5 });
    workspace.invent("poor_0123abcd", "n", &all, biased(1, 2.0, 0.0));
    let call = "leaderboard --format md --show accuracy --metric accuracy --name best=Ours&co --caption Mine.";
    let table = workspace.stdout(&words(call));
    let rows = table.lines().skip(4).map(|row| Vec::from_iter(row.split(" | ").take(3)).join(" "));
    let rows: Vec<String> = rows.collect();
    assert_eq!(
        rows[..2],
        ["| Ours&amp;co no labels **1.000**", "| close no labels 0.994\\*"],
        "{table}"
    );
    assert!(
        rows[2].starts_with("| poor\\_0123abcd no labels 0.") && !rows[2].contains('*'),
        "{table}"
    );
    assert_eq!(rows[3], "| Items  180");
    assert!(table.starts_with("Mine. The best score is in bold."));

    workspace.stdout(&words("run --model minority --data posts.json"));
    assert_mentions(
        &workspace.stdout(&words("leaderboard --format md")),
        &["| minority | base rates |"],
    );
    let latex = workspace.stdout(&words("leaderboard --format latex --label tab:ours"));
    assert_mentions(
        &latex,
        &["\\multicolumn{3}{c}{1.2 intention}", "\\label{tab:ours}", "With no labels"],
    );
    assert_eq!(latex.matches("\\begin{table").count(), 1);
    for (flags, cause) in [
        ("--name nothing=x", "RUN=NAME"),
        ("--name best=close", "two runs"),
        ("--caption x", "--format latex"),
        ("--format latex --label }", "letters"),
    ] {
        workspace.fails(&words(&format!("leaderboard {flags}")), 2, &[cause]);
    }
}
