//! Where an answer is read in templates that reason, and the `think` setting.

use crate::llm::{computed, largest_gap, tiny};
use crate::workspace::{Workspace, assert_mentions};

const PROMPT: &str = "{% macro question(q) %}{{ text }}{% endmacro %}\
    {% macro reply(q) %}Field {{ q.number }}:{% endmacro %}";

/// Each layout gives its generation prompt, what precedes a direct answer, and what goes around
/// reasoning if its template writes that.
#[test]
fn the_answer_is_read_where_each_layout_has_it() {
    let channels = ["<|turn|>", "<|turn|><|final|>", "<|turn|><|analysis|>", "<|end|><|final|>"];
    let inside = ["<|turn|><|THINK|>", "<|turn|><|TEXT|>", "<|turn|><|THINK|>", "<|STOP|><|TEXT|>"];
    let unopened = ["<|turn|><|THINK|><|STOP|>", "<|turn|><|RESPONSE|>", "", ""];
    let never = ["<|turn|>", "<|turn|><think></think>", "", ""];
    let spaced = ["[/INST]", "[/INST] ", "", ""];
    for ([generation, direct, open, close], without, with) in [
        (channels, "<|turn|><|final|>", "<|turn|><|analysis|><|end|><|final|>"),
        (inside, "<|turn|><|THINK|><|STOP|><|TEXT|>", "<|turn|><|THINK|><|STOP|><|TEXT|>"),
        (unopened, "<|turn|><|THINK|><|STOP|><|RESPONSE|>", ""),
        (never, "<|turn|>", ""),
        (spaced, "[/INST]", "[/INST]<think>\n\n</think>\n\n"),
    ] {
        let workspace = Workspace::new();
        workspace.checkpoint("qwen3", |_| ());
        workspace.write("mine.j2", PROMPT);
        let template = format!(
            "{{{{ messages[0].content }}}}#{{% if add_generation_prompt %}}{generation}\
             {{% elif messages[1].thinking and '{open}' %}}{open}{{{{ messages[1].thinking }}}}{close}\
             {{% else %}}{direct}{{% endif %}}{{{{ messages[1].content if messages[1] }}}}"
        );
        workspace.write("qwen3/chat_template.jinja", template);
        for (think, expected) in [("think=0", without), ("think=5", with)] {
            let shown = workspace
                .stdout(&["prompt", "show", "mine.j2", "--model", "./qwen3", "--set", think]);
            assert!(
                expected.is_empty() || shown.contains(&format!("#{expected}Field 1:")),
                "{shown}"
            );
        }
    }
}

#[test]
fn a_thought_is_written_once_for_an_item_s_questions_and_is_cached() {
    let (workspace, model) = (Workspace::new(), tiny("qwen3"));
    workspace.write("mine.j2", PROMPT);
    let ask =
        |think| workspace.ask(&model, &["--prompt", "mine.j2", "--limit", "3", "--set", think]);
    let ((_, direct), (first, thought), (second, again)) =
        (ask("think=0"), ask("think=12"), ask("think=12"));
    assert!(computed(&first) > 0 && computed(&second) == 0 && largest_gap(&thought, &again) == 0.0);
    assert!(largest_gap(&thought, &direct) > 0.05);
    for (with, without) in thought.iter().zip(&direct) {
        assert!(with.position > without.position && with.item == without.item);
        // Only the field's number sets an item's questions apart.
        let first = thought
            .iter()
            .find(|slot| (&slot.item, &slot.view) == (&with.item, &with.view))
            .unwrap();
        assert_eq!(with.tokens[..with.position - 3], first.tokens[..with.position - 3]);
    }
}

#[test]
fn thinking_needs_room_in_the_context_and_a_model_that_writes() {
    let workspace = Workspace::new();
    workspace.fails(
        &["run", "--model", &tiny("qwen3"), "--set", "think=2040"],
        1,
        &["at most 2048"],
    );
    workspace.fails(
        &["run", "--model", &tiny("dream"), "--set", "think=4"],
        2,
        &["auto-regressive"],
    );
    let (model, cut) = (tiny("qwen3"), ["--set", "think=8", "--set", "truncate=true"]);
    let run = workspace.stdout(&[&["run", "--model", &model, "--limit", "1"], &cut[..]].concat());
    assert_mentions(&run, &["think=8"]);
}
