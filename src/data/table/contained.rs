//! Turns panics into errors in the decoders of binary formats, which can panic on a damaged file.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

use anyhow::{Result, bail};

thread_local!(static DECODING: Cell<bool> = const { Cell::new(false) });

/// Sets the process's panic hook to print nothing for a panic that `contained` catches.
pub fn quiet_decoders() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if !DECODING.get() {
            report(panic);
        }
    }));
}

/// Runs `decode`, and turns a panic in it into an error.
pub(super) fn contained(format: &str, decode: impl FnOnce() -> Result<()>) -> Result<()> {
    DECODING.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(decode));
    DECODING.set(false);
    outcome.unwrap_or_else(|_| bail!("the {format} file is damaged"))
}
