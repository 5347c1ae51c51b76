//! What the tests of several learners share.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::examples::Example;
use crate::data::{Item, Job};
use crate::progress::Silent;
use crate::task::{Target, Task};

/// A file that a script in `tests/reference/` made.
pub fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/trained").join(name)
}

/// Examples that differ in their wording, for a task of one question.
pub fn examples(targets: impl IntoIterator<Item = Target>) -> Vec<Example<'static>> {
    let item = &*Box::leak(Box::default());
    let example = |(at, target)| Example { item, wording: format!("{at}"), targets: vec![target] };
    targets.into_iter().map(Some).enumerate().map(example).collect()
}

/// The EXIST task and an empty cache.
pub struct Bench {
    pub task: Task,
    pub cache: TempDir,
}

impl Bench {
    pub fn new() -> Self {
        Self { task: Task::load("exist").unwrap(), cache: tempfile::tempdir().unwrap() }
    }

    pub fn job<'a>(&'a self, train: &'a [Item], items: &'a [Item]) -> Job<'a> {
        Job {
            task: &self.task,
            subtasks: &[0, 1, 2],
            items,
            train,
            seed: 1,
            raw: false,
            has_translations: false,
            cache: self.cache.path(),
            progress: &Silent,
        }
    }
}
