//! Results go to standard output, and notes and progress to standard error.

use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{HumanDuration, ProgressBar, ProgressState, ProgressStyle};
use serde::Serialize;

use crate::progress::Progress;

/// How often a log file, as opposed to a terminal, gets a line of progress.
const LOG_INTERVAL: Duration = Duration::from_secs(30);

/// The reader of standard output has gone, as `head` does. Results are saved before they are
/// printed, so this is the one failed write that loses nothing.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct Closed;

/// Prints a result.
pub fn print(text: &str) -> Result<()> {
    match writeln!(io::stdout().lock(), "{}", text.trim_end_matches('\n')) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        written => Ok(written?),
    }
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(&serde_json::to_string_pretty(value)?)
}

pub fn warn(text: &str) {
    // A closed standard error is no reason to stop the work.
    let _ = writeln!(io::stderr().lock(), "{text}");
}

/// A progress bar on a terminal, and an occasional line elsewhere.
#[derive(Default)]
pub struct Console(Mutex<Option<Stage>>);

struct Stage {
    bar: ProgressBar,
    logged: Instant,
}

impl Console {
    fn stage(&self) -> MutexGuard<'_, Option<Stage>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Progress for Console {
    fn note(&self, message: &str) {
        match &*self.stage() {
            Some(stage) => stage.bar.suspend(|| warn(message)),
            None => warn(message),
        }
    }

    fn begin(&self, stage: &str, total: u64) {
        self.end();
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%{left}")
            .expect("the template is valid")
            .with_key("left", |state: &ProgressState, out: &mut dyn std::fmt::Write| {
                out.write_str(&left(state.elapsed(), state.fraction().into())).ok();
            });
        let bar = ProgressBar::new(total).with_style(style).with_message(stage.to_owned());
        bar.tick();
        *self.stage() = Some(Stage { bar, logged: Instant::now() });
    }

    fn advance(&self, steps: u64) {
        let Some(Stage { bar, logged }) = &mut *self.stage() else { return };
        bar.inc(steps);
        if !io::stderr().is_terminal() && logged.elapsed() >= LOG_INTERVAL {
            *logged = Instant::now();
            let done = (bar.position() as f64 / bar.length().unwrap_or(1).max(1) as f64).min(1.0);
            warn(&format!("{}: {:.0}%{}", bar.message(), 100.0 * done, left(bar.elapsed(), done)));
        }
    }

    fn end(&self) {
        if let Some(stage) = self.stage().take() {
            stage.bar.finish_and_clear();
        }
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.end();
    }
}

/// Steps come in bursts, seconds apart, so the mean rate so far is a better guide than the latest.
fn left(elapsed: Duration, done: f64) -> String {
    let seconds = Duration::try_from_secs_f64(elapsed.as_secs_f64() * (1.0 - done) / done);
    seconds.map_or(String::new(), |seconds| format!(", {} left", HumanDuration(seconds)))
}
