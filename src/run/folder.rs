//! A run on disk. A folder appears whole or not at all.

use std::borrow::Cow;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{FORMAT, Identity, Key, Record, Run, migrate, tables};
use crate::data::{Annotator, Categories};
use crate::decide::Decoding;
use crate::disk;
use crate::error::{Error, typed};
use crate::evidence::ItemEvidence;
use crate::task::{Subtask, Task, Verdict};

/// Where runs go unless told otherwise.
pub const RESULTS: &str = "results";

const RECORD: &str = "run.json";

/// `items.json`. Labels are indices into the task's lists, which `labels` spells out.
#[derive(Deserialize, Serialize)]
struct Items<'a> {
    labels: Vec<Vec<String>>,
    questions: Vec<String>,
    panels: Cow<'a, [Vec<Annotator>]>,
    keys: Cow<'a, [Key]>,
    #[serde(default)]
    categories: Cow<'a, Categories>,
    evidence: Cow<'a, [ItemEvidence]>,
    predictions: Cow<'a, [Vec<Verdict>]>,
    gold: Cow<'a, [Vec<Verdict>]>,
}

/// The record in `folder`, and the same as it is stored.
fn read_record(folder: &Path) -> Result<(Record, Value)> {
    let path = folder.join(RECORD);
    let stored: Value = disk::read_json(&path)?;
    if let Some(format) = stored["format"].as_u64().filter(|&format| format > FORMAT.into()) {
        bail!("{} has format {format}, which needs a newer harness", folder.display());
    }
    let record = Record::deserialize(&stored);
    Ok((record.with_context(|| format!("cannot read {}", path.display()))?, stored))
}

/// Refuses `folder` if it holds anything but a run for which `same` is true.
pub(super) fn check_target(folder: &Path, same: impl FnOnce(&Identity) -> bool) -> Result<()> {
    let name = folder.display();
    if folder.join(RECORD).exists() {
        let same = same(&read_record(folder)?.0.identity);
        ensure!(same, "{name} holds a different run; choose another --out, or delete it");
    } else if folder.exists() && !fs::read_dir(folder).is_ok_and(|mut all| all.next().is_none()) {
        bail!("{name} is neither a run nor an empty folder; choose another --out");
    }
    Ok(())
}

impl Run {
    /// Opens a run by its folder, or by its name under `results/`.
    pub fn open(wanted: impl AsRef<Path>) -> crate::Result<Self> {
        typed(Error::Input, || {
            let wanted = wanted.as_ref();
            let folder = [wanted.to_owned(), Path::new(RESULTS).join(wanted)]
                .into_iter()
                .find(|folder| folder.join(RECORD).is_file());
            let folder = folder.with_context(|| {
                format!("there is no finished run {}, here or in {RESULTS}/", wanted.display())
            })?;
            let (record, stored) = read_record(&folder)?;
            let text = |name: &str| {
                fs::read_to_string(folder.join(name))
                    .with_context(|| format!("cannot read {}", folder.join(name).display()))
            };
            let items: Items<'_> = disk::read_json(&folder.join("items.json"))?;
            let mut run = Self {
                folder: Some(folder.clone()),
                name: name_of(&folder)?,
                task: Task::parse(&text("task.toml")?)?,
                prompt: record.prompt.as_ref().map(|_| text("prompt.j2")).transpose()?,
                record,
                keys: items.keys.into_owned(),
                panels: items.panels.into_owned(),
                categories: items.categories.into_owned(),
                evidence: items.evidence.into_owned(),
                predictions: items.predictions.into_owned(),
                gold: items.gold.into_owned(),
            };
            if run.record.format == 1 {
                migrate::add_votes(&mut run, disk::read_json(&folder.join("items.json"))?);
            }
            let name = folder.display();
            ensure!(run.is_sound(), "{name} is damaged: its files do not fit together");
            if run.record.format == 1 {
                migrate::from_format_1(&mut run, &stored);
            }
            Ok(run)
        })
    }

    /// The folders of the finished runs in `results`, sorted.
    pub fn list(results: &Path) -> Vec<PathBuf> {
        let entries = fs::read_dir(results).into_iter().flatten().flatten();
        let visible = entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
        let mut folders: Vec<PathBuf> =
            visible.map(|entry| entry.path()).filter(|path| path.join(RECORD).is_file()).collect();
        folders.sort();
        folders
    }

    /// Saves it in `out`, or under `results/`, and takes that folder's name. Only a repeat of the
    /// same run is ever replaced.
    pub fn save(&mut self, out: Option<&Path>) -> crate::Result<PathBuf> {
        typed(Error::Output, || {
            let folder = out.map_or_else(|| Path::new(RESULTS).join(&self.name), Path::to_owned);
            let same = |old: &Identity| *old == self.record.identity;
            check_target(&folder, same)?;
            if folder.exists() {
                self.write(&folder)?;
            } else {
                let staged = disk::staging(0o777).tempdir_in(disk::folder_of(&folder)?)?;
                self.write(staged.path())?;
                // Another process may have saved the same run meanwhile.
                if let Err(error) = fs::rename(staged.path(), &folder) {
                    ensure!(
                        read_record(&folder).is_ok_and(|(old, _)| same(&old.identity)),
                        "cannot make {}: {error}",
                        folder.display()
                    );
                }
            }
            (self.name, self.folder) = (name_of(&folder)?, Some(folder.clone()));
            Ok(folder)
        })
    }

    /// The record goes last, as the sign that the run is finished.
    fn write(&self, folder: &Path) -> Result<()> {
        let names = |subtask: &Subtask| subtask.labels.iter().map(|l| l.name.clone()).collect();
        let items = Items {
            labels: self.task.subtasks.iter().map(names).collect(),
            questions: self.task.questions.iter().map(|question| question.name.clone()).collect(),
            panels: (&self.panels).into(),
            keys: (&self.keys).into(),
            categories: Cow::Borrowed(&self.categories),
            evidence: (&self.evidence).into(),
            predictions: (&self.predictions).into(),
            gold: (&self.gold).into(),
        };
        // A corpus's gold and demographics may not be redistributed, so git must never see them.
        disk::write(&folder.join(".gitignore"), b"*\n")?;
        disk::write_json(&folder.join("items.json"), &items)?;
        disk::write(&folder.join("predictions.csv"), &tables::predictions(self)?)?;
        disk::write(&folder.join("task.toml"), self.task.source.as_bytes())?;
        if let Some(prompt) = &self.prompt {
            disk::write(&folder.join("prompt.j2"), prompt.as_bytes())?;
        }
        disk::write(&folder.join(RECORD), &serde_json::to_vec_pretty(&self.record)?)
    }

    /// Whether every index and length fits, which the rest of the program relies on.
    fn is_sound(&self) -> bool {
        let (task, items) = (&self.task, self.keys.len());
        let within = |labels: &Option<Vec<usize>>, count: usize| {
            labels.iter().flatten().all(|&label| label < count)
        };
        let fits = |labelling: &[Vec<Verdict>]| {
            labelling.len() == task.subtasks.len()
                && labelling.iter().zip(&task.subtasks).all(|(verdicts, subtask)| {
                    let count = subtask.labels.len();
                    let fits = |(v, key): (&Verdict, &Key)| {
                        within(&v.hard, count)
                            && v.each.iter().all(|vote| within(vote, count))
                            && self
                                .panels
                                .get(key.panel)
                                .is_some_and(|all| v.each.len() <= all.len())
                            && v.soft.as_ref().is_none_or(|soft| soft.len() == count)
                    };
                    verdicts.len() == items && verdicts.iter().zip(&self.keys).all(fits)
                })
        };
        fits(&self.predictions)
            && fits(&self.gold)
            && self.categories.is_sound()
            && self.evidence.len() == items
            && super::fits(&self.evidence, task)
            && self.record.decoding.fits(task)
            && (self.record.system.thresholds.iter()).all(|own| Decoding::held_out(own).fits(task))
    }
}

fn name_of(folder: &Path) -> Result<String> {
    Ok(fs::canonicalize(folder)?.file_name().unwrap_or_default().to_string_lossy().into_owned())
}
