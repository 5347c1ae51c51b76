//! How long jobs tell their caller what is going on. The library itself never prints.

/// Receives notes and progress. Every method does nothing by default.
pub trait Progress: Sync {
    /// Something the user should know, as a full sentence.
    fn note(&self, _message: &str) {}
    /// A stage of `total` steps begins, and any earlier one is over.
    fn begin(&self, _stage: &str, _total: u64) {}
    /// `steps` more steps of the current stage are done.
    fn advance(&self, _steps: u64) {}
    /// The current stage is over.
    fn end(&self) {}
    /// Whether a language model should stop after its next answers. Those so far stay cached.
    fn cancelled(&self) -> bool {
        false
    }
}

/// Discards all progress.
pub struct Silent;

impl Progress for Silent {}
