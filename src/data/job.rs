//! The items that a system is given, and what it must do with them.

use std::path::Path;

use super::Item;
use crate::Result;
use crate::evidence::Assessment;
use crate::progress::Progress;
use crate::task::Task;

/// Anything that `harness run` can run.
pub trait System {
    /// Answers the task's questions about every item of the job.
    fn assess(&mut self, job: &Job<'_>) -> Result<Assessment>;
}

/// What a system works on.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    /// The task, whose questions are to be answered.
    pub task: &'a Task,
    /// The indices of the subtasks that are wanted. Answers in others are dropped.
    pub subtasks: &'a [usize],
    /// The items to label. A system never reads their votes or gold.
    pub items: &'a [Item],
    /// Labelled items to learn from, none of which has the text of an evaluation item.
    pub train: &'a [Item],
    /// The seed for every random choice.
    pub seed: u64,
    /// Whether calibration is off, whatever a prompt says.
    pub raw: bool,
    /// Whether the data came with translations, even if these items did not.
    pub has_translations: bool,
    /// The folder for reusable work.
    pub cache: &'a Path,
    /// Where notes and progress go.
    pub progress: &'a dyn Progress,
}

impl Job<'_> {
    /// Whether the task's question with this index is wanted.
    pub fn asks(&self, question: usize) -> bool {
        self.subtasks.contains(&self.task.questions[question].subtask)
    }

    /// Tells the user which of these questions are wanted, but have no training labels.
    pub(crate) fn note_untaught(&self, questions: impl Iterator<Item = usize>) {
        let wanted = questions.filter(|&at| self.asks(at));
        let names =
            Vec::from_iter(wanted.map(|at| self.task.questions[at].name.as_str())).join(", ");
        if !names.is_empty() {
            self.progress.note(&format!("No training labels, and so no answers, for: {names}."));
        }
    }
}
