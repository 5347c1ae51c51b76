//! A large job stays within a cap on memory, and its work grows with its size.

use crate::llm::{computed, posts, tiny};
use crate::workspace::Workspace;

/// Shared instructions and short questions, so that most of the time is not the model's.
const PROMPT: &str = "{% set chat = false %}
    {% macro context() %}{{ 'the same words ' * 10 }}{{ text }}{% endmacro %}
    {% macro question(q) %}{{ q.number }}{% endmacro %}
    {% macro answer(q, option) %}{{ option.letter }}{% endmacro %}";

#[test]
#[ignore = "takes a few minutes"]
fn a_hundred_thousand_items_with_thirty_more_columns_fit_in_a_gigabyte_and_cost_no_more_each() {
    let tokens_each = |count: usize| {
        let workspace = Workspace::capped(3600);
        workspace.write("prompts/default.j2", PROMPT);
        let mut posts = posts(count, Some("DEV_EN"));
        for (at, post) in posts.iter_mut().enumerate() {
            for column in 1..=30 {
                post[format!("column {column}")] =
                    format!("value {}", at % (column * column * 9)).into();
            }
        }
        workspace.write_posts("posts.json", &posts);
        drop(posts);
        let run = workspace.json(&["run", "--model", &tiny("qwen2"), "--data", "posts.json"]);
        assert_eq!(run["metrics"]["sexism"]["all"]["soft_items"], count);
        computed(&run) as f64 / count as f64
    };
    let (small, large) = (tokens_each(2_000), tokens_each(100_000));
    assert!(large < 1.1 * small, "{large} tokens for each item, against {small}");
}
