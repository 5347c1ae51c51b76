//! Seeded mutations of valid inputs. Each must give a result or an error, and never a panic.

use std::fs;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::workspace::{Workspace, fixture};
use crate::assets::{Asset, BUILT_IN};
use crate::data::{self, ReadOptions};
use crate::prompt::Prompt;
use crate::task::Task;

const PIECES: [&str; 16] = [
    "\"",
    "'",
    ",",
    "[",
    "]",
    "{",
    "}",
    "\n",
    "-1",
    "0",
    "1e999",
    "99999999999",
    "null",
    "é",
    "{%",
    "\0",
];

/// `HARNESS_FUZZ_ROUNDS` asks for a longer search.
fn mutants(original: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let rounds = std::env::var("HARNESS_FUZZ_ROUNDS").map_or(100, |rounds| rounds.parse().unwrap());
    (0..rounds).map(|seed| {
        let (random, mut bytes) = (&mut ChaCha8Rng::seed_from_u64(seed), original.to_vec());
        for _ in 0..random.random_range(1..4) {
            let at = random.random_range(0..=bytes.len());
            let end = bytes.len().min(at + [0, 1, 1, 8, 200].choose(random).unwrap());
            let new = match random.random_range(0..4) {
                0 => Vec::new(),
                1 => bytes[at..end].repeat(2),
                2 => vec![random.random(); end - at],
                _ => PIECES.choose(random).unwrap().as_bytes().to_vec(),
            };
            bytes.splice(at..end, new);
        }
        bytes
    })
}

/// A search that only ever met one outcome has tested little.
fn assert_both_outcomes(outcomes: &[bool]) {
    assert!(outcomes.contains(&true) && outcomes.contains(&false));
}

#[test]
fn mutated_datasets_are_read_or_refused() {
    let (task, mut outcomes) = (Task::load("exist").unwrap(), Vec::new());
    for file in
        fs::read_dir(fixture("forms")).unwrap().flatten().filter(|file| file.path().is_file())
    {
        let (name, bytes) = (file.file_name(), fs::read(file.path()).unwrap());
        outcomes.extend(mutants(&bytes).map(|bytes| {
            data::parse(name.to_str().unwrap(), &bytes, &task, &ReadOptions::default()).is_ok()
        }));
    }
    assert_both_outcomes(&outcomes);
}

#[test]
fn mutated_tasks_and_prompts_are_used_or_refused() {
    let (task, prompt, mut outcomes) =
        (Task::load("exist").unwrap(), Prompt::load("default", &[]).unwrap(), Vec::new());
    let items = [data::Item { text: "A post".to_owned(), ..data::Item::default() }];
    for (path, text) in
        BUILT_IN.iter().filter(|(path, _)| path.starts_with("tasks") || path.starts_with("prompts"))
    {
        outcomes.extend(mutants(text.as_bytes()).map(|bytes| {
            let text = String::from_utf8_lossy(&bytes).into_owned();
            match path.starts_with("tasks") {
                true => Task::parse(&text).and_then(|task| prompt.check(&task, &items)).is_ok(),
                false => Prompt::compile(Asset { name: String::new(), path: String::new(), text })
                    .and_then(|prompt| prompt.check(&task, &items))
                    .is_ok(),
            }
        }));
    }
    assert_both_outcomes(&outcomes);
}

#[test]
fn mutated_runs_are_compared_or_refused() {
    let (workspace, mut outcomes) = (Workspace::new(), Vec::new());
    let read = |name: &str| fs::read(fixture(&format!("runs/format-1/{name}"))).unwrap();
    for name in ["items.json", "run.json", "task.toml"] {
        for bytes in mutants(&read(name)) {
            for other in ["items.json", "run.json", "task.toml", "prompt.j2"] {
                workspace.write(
                    &format!("run/{other}"),
                    if other == name { bytes.clone() } else { read(other) },
                );
            }
            let compared =
                crate::run::Run::open(workspace.path("run")).map_err(Into::into).and_then(|run| {
                    let mut again = run.clone();
                    again.decide();
                    crate::rank::compare(
                        &run,
                        &again,
                        &[],
                        crate::rank::Testing { resamples: 32, ..Default::default() },
                    )
                });
            outcomes.push(compared.is_ok());
        }
    }
    assert_both_outcomes(&outcomes);
}
