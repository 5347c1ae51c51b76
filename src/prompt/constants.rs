//! Finds the macros whose output is the same for every item, so that they are rendered once.
//!
//! A macro is called with each variable of the item replaced by a value that fails when read. If
//! the call succeeds, it has read none of them.

use std::collections::HashMap;

use minijinja::{Error, ErrorKind, Value};

use super::Prompt;

/// A macro's name, and the indices of the question and the option that it is called with.
pub(super) type Call = (&'static str, Option<usize>, Option<usize>);

/// A value that makes rendering fail as soon as it is read.
pub(super) fn make_error_value() -> Value {
    Error::from(ErrorKind::UndefinedError).into()
}

/// The output of each of the `calls` that succeeds with `values` in scope. A macro is not tried
/// again once it has failed.
pub(super) fn render_constants(
    prompt: &Prompt,
    values: Value,
    calls: impl Iterator<Item = (Call, Vec<Value>)>,
) -> HashMap<Call, Option<String>> {
    let (mut constants, mut failed_names) = (HashMap::new(), Vec::new());
    if !prompt.has_mutable_state {
        let outcome = prompt.with(values, |macros| {
            for (call @ (name, ..), arguments) in calls {
                match (!failed_names.contains(&name)).then(|| macros.call(name, &arguments)) {
                    Some(Ok(text)) => drop(constants.insert(call, text)),
                    Some(Err(_)) => failed_names.push(name),
                    None => {}
                }
            }
            Ok(())
        });
        // If the top level reads the item, nothing is constant.
        outcome.ok();
    }
    constants
}
