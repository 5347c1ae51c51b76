//! `harness run --watch`: runs again whenever a file that the run reads is saved.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::console::{self, Console};
use super::saving::Saving;
use crate::disk::{self, Stamp};
use crate::error::is_usage;
use crate::progress::Progress;
use crate::rank::{self, Testing};
use crate::report::table::wrapped;
use crate::run::{Options, RESULTS, Run, Runner, Study};
use crate::{Usage, report};

/// Looking at a few files this often works with every editor and file system.
const POLL: Duration = Duration::from_millis(150);

/// The folder in `results/` for its runs. A leaderboard passes over hidden ones.
const FOLDER: &str = ".watch";

/// The console, and the files that the current run reads as they were when it began.
#[derive(Default)]
struct Watcher(Console, Mutex<(Vec<PathBuf>, Stamp)>);

impl Progress for Watcher {
    fn note(&self, message: &str) {
        self.0.note(message);
    }

    fn begin(&self, stage: &str, total: u64) {
        self.0.begin(stage, total);
    }

    fn advance(&self, steps: u64) {
        self.0.advance(steps);
    }

    fn end(&self) {
        self.0.end();
    }

    fn cancelled(&self) -> bool {
        self.1.lock().is_ok_and(|read| disk::stamp(&read.0) != read.1)
    }
}

/// Makes a run for each version of the files, until the process is stopped.
pub fn watch(options: &Options, saving: &Saving) -> Result<()> {
    let editable = options.editable_files().into_iter().filter(|path| path.is_file());
    let editable: Vec<String> = editable.map(|path| path.display().to_string()).collect();
    let watcher = Watcher::default();
    let (mut runner, mut previous) = (Runner::new(&watcher), None);
    for round in 0_u64.. {
        let files = options.files();
        let version = disk::stamp(&files);
        *watcher.1.lock().expect("no thread panics with the lock") =
            (files.clone(), version.clone());
        let labelled = options.clone().resolve().map_err(Into::into).and_then(|request| {
            let request = request.prompted()?;
            let advice = "the prompt and the task are built in; `harness init` writes them out";
            ensure!(!editable.is_empty(), Usage(advice.to_owned()));
            let (study, mut run) = runner.label(&request)?;
            run.save(Some(&Path::new(RESULTS).join(FOLDER).join(&run.name)))?;
            Ok((study, run))
        });
        watcher.end();
        match labelled {
            // Only the command line can mend a wrong call.
            Err(error) if round == 0 && is_usage(&error) => return Err(error),
            Err(_) if watcher.cancelled() => {
                console::warn("A file was saved, so this run is abandoned. Its answers are kept.")
            }
            Err(error) => console::warn(&format!("error: {error:#}")),
            Ok((study, new)) => {
                saving.print(&new)?;
                if let Some(old) = previous.as_ref().filter(|_| !saving.json) {
                    console::print(&format!("\n{}", changes(old, &new, &study)))?;
                }
                previous = Some(new);
            }
        }
        let editable = editable.join(", ");
        let waiting = format!("Watching {editable} and the run's other files. Ctrl-C stops.");
        console::warn(&format!("\n{}", wrapped("", &waiting)));
        // An editor may empty or remove a file on its way to saving it, so they must hold still.
        let mut seen = version.clone();
        loop {
            std::thread::sleep(POLL);
            let before = std::mem::replace(&mut seen, disk::stamp(&files));
            if seen != version && seen == before {
                break;
            }
        }
    }
    Ok(())
}

fn changes(old: &Run, new: &Run, study: &Study) -> String {
    match rank::compare(old, new, &new.record.by, Testing::default()) {
        Ok(found) => report::comparison::describe(&found, old, new, &new.find(&study.dataset)),
        Err(_) => "The items or labels changed, so there is no comparison.".into(),
    }
}
