//! Packs predictions into a submission to EXIST, by the rules of the organisers' validator.

use std::collections::HashSet;
use std::io::{Cursor, Write};
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use zip::write::{SimpleFileOptions, ZipWriter};

use super::faults::Faults;
use super::labels::Form;
use super::official::{self, Rows};
use super::vote::exceeds_one;
use crate::Usage;
use crate::task::{Kind, Labelling, Subtask, Task};

/// Runs that a team may submit.
pub const MAX_RUNS: usize = 3;

/// The ids of the Spanish and of the English test tweets.
const TEST_IDS: [RangeInclusive<u32>; 2] = [500_001..=501_098, 600_001..=600_978];

/// The labels of the three subtasks.
const LABELS: [&[&str]; 3] = [
    &["YES", "NO"],
    &["DIRECT", "REPORTED", "JUDGEMENTAL", "NO"],
    &[
        "IDEOLOGICAL-INEQUALITY",
        "STEREOTYPING-DOMINANCE",
        "OBJECTIFICATION",
        "SEXUAL-VIOLENCE",
        "MISOGYNY-NON-SEXUAL-VIOLENCE",
        "NO",
    ],
];

/// A year of the shared task. Each has its own file names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Edition {
    /// Hard and soft labels in one object by id.
    #[cfg_attr(feature = "cli", value(name = "2023"))]
    Of2023 = 2023,
    /// Lists of records, in files named task1 to task3.
    #[cfg_attr(feature = "cli", value(name = "2024"))]
    Of2024 = 2024,
    /// Lists of records, in files named task1_1 to task1_3.
    #[cfg_attr(feature = "cli", value(name = "2025"))]
    Of2025 = 2025,
    /// The same for memes, in files named task2_1 to task2_3.
    #[cfg_attr(feature = "cli", value(name = "2026"))]
    Of2026 = 2026,
}

/// A submission that runs are added to.
#[derive(Clone, Debug)]
pub struct Submission {
    edition: Edition,
    team: String,
    forms: Vec<Form>,
    runs: usize,
    files: Vec<(String, Vec<u8>)>,
}

impl Submission {
    /// An empty submission with hard and soft labels, or with `only` one of the two.
    pub fn new(edition: Edition, team: &str, only: Option<Form>) -> Result<Self> {
        if team.is_empty() || !team.chars().all(|c| c.is_alphanumeric() || c == '-') {
            let rule = "the organisers split file names at underscores";
            return Err(Usage(format!("--team takes letters, digits and hyphens; {rule}")).into());
        }
        ensure!(only != Some(Form::Each), Usage("EXIST takes no labels per annotator".into()));
        let forms = only.map_or(Form::BOTH.to_vec(), |form| vec![form]);
        Ok(Self { edition, team: team.to_owned(), forms, runs: 0, files: Vec::new() })
    }

    /// The name of the folder in the zip, and of the zip itself.
    pub fn name(&self) -> String {
        format!("exist{}_{}", self.edition as u32, self.team)
    }

    /// The path and content of each file in the zip.
    pub fn files(self) -> Vec<(String, Vec<u8>)> {
        let folder = self.name();
        self.files
            .into_iter()
            .map(|(name, content)| (format!("{folder}/{name}"), content))
            .collect()
    }

    /// Adds the next run's predictions for the given subtasks.
    pub fn add(
        &mut self,
        task: &Task,
        subtasks: &[usize],
        ids: &[&str],
        predicted: &Labelling,
    ) -> Result<()> {
        self.runs += 1;
        for &at in subtasks {
            let subtask = &task.subtasks[at];
            let number = self.number(subtask).with_context(|| {
                let (name, year) = (&subtask.name, self.edition as u32);
                format!("the subtask {name} of the task {} is none of EXIST's in {year}", task.name)
            })?;
            let verdicts = predicted.get(at).filter(|verdicts| verdicts.len() == ids.len());
            let verdicts = verdicts.with_context(|| format!("it has no {}", subtask.title()))?;
            let rows: Vec<_> = ids.iter().zip(verdicts).map(|(id, v)| (*id, v, None)).collect();
            self.check(subtask, &rows).with_context(|| format!("in {}", subtask.title()))?;
            let (team, run, year) = (&self.team, self.runs, self.edition as u32);
            if self.edition == Edition::Of2023 {
                let content = official::by_id(subtask, &self.forms, &rows);
                self.files.push((format!("task{number}_{team}_{run}.json"), content));
                continue;
            }
            // Participants' files of 2026 have no extension, and still name the test case of 2025.
            let (medium, extension, year) = match self.edition {
                Edition::Of2026 => ("2_", "", 2025),
                Edition::Of2025 => ("1_", ".json", year),
                _ => ("", ".json", year),
            };
            for &form in &self.forms {
                let name = format!("task{medium}{number}_{}_{team}_{run}{extension}", form.name());
                self.files
                    .push((name, official::records(&format!("EXIST{year}"), subtask, form, &rows)));
            }
        }
        Ok(())
    }

    /// Which of the edition's subtasks has exactly these labels, counted from 1.
    fn number(&self, subtask: &Subtask) -> Option<usize> {
        let same = |names: &&[&str]| {
            let names =
                names.iter().filter(|name| self.edition != Edition::Of2026 || **name != "REPORTED");
            let own = subtask.labels.iter().map(|label| label.name.as_str());
            own.collect::<HashSet<_>>() == names.copied().collect()
        };
        LABELS.iter().position(same).map(|at| at + 1)
    }

    fn check(&self, subtask: &Subtask, rows: &Rows<'_>) -> Result<()> {
        let labels = subtask.labels.len();
        let most = if subtask.kind == Kind::One { 1 } else { labels };
        let mut faults = Faults::default();
        for (id, verdict, _) in rows {
            let hard = verdict.hard.as_deref().unwrap_or_default();
            let soft = verdict.soft.as_deref().unwrap_or_default();
            let hard = (1..=most).contains(&hard.len()) && hard.iter().all(|at| *at < labels);
            let soft = soft.len() == labels
                && soft.iter().all(|weight| *weight >= 0.0 && weight.is_finite())
                && !exceeds_one(subtask, verdict);
            let is_valid = |form: Form| if form == Form::Hard { hard } else { soft };
            for form in self.forms.iter().filter(|form| !is_valid(**form)) {
                faults.add(&format!("no valid {} label", form.name()), id);
            }
        }
        faults.check()
    }
}

/// Fails unless `ids` are exactly those of the test set of tweets.
pub fn check_test_ids(ids: &[&str]) -> Result<()> {
    let expected: Vec<String> = TEST_IDS.into_iter().flatten().map(|id| id.to_string()).collect();
    let mut unseen: HashSet<&str> = expected.iter().map(String::as_str).collect();
    let mut faults = Faults::default();
    for id in ids.iter().filter(|id| !unseen.remove(**id)) {
        faults.add("an id that is repeated or not in the test set", id);
    }
    for id in expected.iter().filter(|id| unseen.contains(id.as_str())) {
        faults.add("a test id but no prediction", id);
    }
    faults.check()
}

/// A zip whose bytes depend on nothing but the files' paths and contents.
pub fn zip(files: &[(String, Vec<u8>)]) -> Result<Vec<u8>> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().last_modified_time(zip::DateTime::default());
    for (path, content) in files {
        zip.start_file(path, options)?;
        zip.write_all(content)?;
    }
    Ok(zip.finish()?.into_inner())
}
