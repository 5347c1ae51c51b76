//! Help, completions, and what reaches a log or a terminal without colour.

use crate::llm::tiny;
use crate::workspace::{Workspace, assert_mentions};

#[test]
fn every_verb_has_an_example_and_a_completion() {
    let workspace = Workspace::new();
    let (help, script) =
        (workspace.stdout(&["--help"]), workspace.stdout(&["completions", "bash"]));
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let verbs: Vec<&str> = listed
        .take_while(|line| !line.is_empty())
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|verb| !["", "help"].contains(verb))
        .collect();
    assert!(verbs.contains(&"run") && verbs.contains(&"completions"), "{verbs:?}");
    for verb in verbs {
        let help = |columns: &str| {
            let output = workspace.command(&[verb, "--help"]).env("COLUMNS", columns).output();
            let help = String::from_utf8(output.unwrap().stdout).unwrap();
            help.split_once("\nExample").unwrap().1.to_owned()
        };
        assert_mentions(&help("80"), &[&format!("\n  harness {verb} ")]);
        assert_eq!(help("80"), help("200"), "a wrapped example cannot be pasted");
        assert_mentions(&script, &[&format!("harness,{verb})")]);
    }
}

#[test]
fn no_color_turns_colour_off() {
    let coloured = |no_color: &str| {
        let workspace = Workspace::new();
        let mut command = workspace.command(&["--help"]);
        command.env("CLICOLOR_FORCE", "1").env("NO_COLOR", no_color);
        command.output().unwrap().stdout.contains(&0x1b)
    };
    assert!(coloured("") && !coloured("1"));
}

#[test]
fn a_log_gets_a_few_plain_lines() {
    let output = Workspace::new().run(&["run", "--model", &tiny("qwen2"), "--threads", "1"]);
    assert!(output.status.success());
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(log.lines().count() < 8 && !log.contains(['\r', '\x1b']), "{log}");
    assert!(!output.stdout.contains(&0x1b));
}
