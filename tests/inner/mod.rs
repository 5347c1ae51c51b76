//! Tests of the library's private parts against references and fixtures. `lib.rs` includes them.

mod forms;
mod fuzz;
mod metrics;
mod prevalence;
mod reading;
mod statistics;
#[expect(dead_code, reason = "these tests do not run the binary")]
#[path = "../e2e/workspace.rs"]
mod workspace;
