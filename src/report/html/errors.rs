//! The items that runs got wrong, for the page's script to list and filter.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::data::Dataset;
use crate::run::Run;

#[derive(Serialize)]
pub struct Errors<'a> {
    /// Each subtask's name and labels.
    subtasks: Vec<(&'a str, Vec<&'a str>)>,
    /// The items, keyed by id and text hash. Each appears once, however many runs got it wrong.
    items: BTreeMap<String, Shown<'a>>,
    runs: Vec<(&'a str, Vec<Miss<'a>>)>,
}

#[derive(Serialize)]
struct Shown<'a> {
    id: &'a str,
    text: &'a str,
    lang: Option<&'a str>,
    /// By subtask: the hard gold, and each label's share of the votes.
    gold: Vec<(Option<&'a [usize]>, Vec<f64>)>,
}

/// An item, a subtask, the predicted labels and each label's weight.
type Miss<'a> = (String, usize, &'a [usize], Vec<f64>);

impl<'a> Errors<'a> {
    /// `None` if the dataset holds none of the runs' items.
    pub fn new(runs: &[&'a Run], dataset: &'a Dataset) -> Option<Self> {
        let rounded = |soft: &Option<Vec<f64>>| {
            soft.iter().flatten().map(|weight| (weight * 100.0).round() / 100.0).collect()
        };
        let subtasks = runs[0].task.subtasks.iter().map(|subtask| {
            (&subtask.name[..], subtask.labels.iter().map(|label| &label.name[..]).collect())
        });
        let (mut items, mut listed, mut found) = (BTreeMap::new(), Vec::new(), false);
        for run in runs {
            let mut misses = Vec::new();
            for (at, (key, item)) in run.keys.iter().zip(run.find(dataset)).enumerate() {
                let Some(item) = item else { continue };
                found = true;
                let gold = || run.gold.iter().map(|gold| &gold[at]);
                for (subtask, (wanted, given)) in gold().zip(&run.predictions).enumerate() {
                    let Some(hard) = &given[at].hard else { continue };
                    if wanted.differing(&given[at]).is_some_and(|labels| !labels.is_empty()) {
                        // The id alone is not unique, since row numbers depend on file order.
                        let name = format!("{} {}", key.id, key.digest);
                        misses.push((name.clone(), subtask, &hard[..], rounded(&given[at].soft)));
                        let gold = gold().map(|gold| (gold.hard.as_deref(), rounded(&gold.soft)));
                        let (id, text, lang) = (&key.id, &item.text, key.lang.as_deref());
                        let shown = || Shown { id, text, lang, gold: gold.collect() };
                        items.entry(name).or_insert_with(shown);
                    }
                }
            }
            listed.push((&run.name[..], misses));
        }
        found.then(|| Self { subtasks: subtasks.collect(), items, runs: listed })
    }
}
