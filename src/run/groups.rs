//! Whose judgement a run matches: its predictions against single votes, by group of annotators.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Run;
use crate::metrics::Tally;
use crate::task::Verdict;

/// The agreement with one group's votes in the task's first subtask.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Group {
    /// Such as `gender`.
    pub field: String,
    /// Such as `F`.
    pub value: String,
    /// How many votes its members gave.
    pub votes: usize,
    /// The share of them that went to the subtask's first label.
    pub voted: f64,
    /// The mean probability that the run gave that label, over the same votes.
    pub predicted: f64,
    /// Hard predictions against those votes.
    pub macro_f1: Option<f64>,
}

/// Where the model spoke as each annotator, that annotator's vote meets that answer.
pub(super) fn score(run: &Run) -> Vec<Group> {
    let mut groups: BTreeMap<_, (usize, f64, f64, Tally)> = BTreeMap::new();
    let items = run.keys.iter().zip(run.members()).zip(run.gold[0].iter().zip(&run.predictions[0]));
    for (item, ((key, member), (gold, overall))) in
        items.enumerate().filter(|_| run.record.shard.is_none())
    {
        // A cross-fitted run has not kept the rules that would decode its personas.
        let personas = match run.record.uses_own_labels() {
            true => BTreeMap::new(),
            false => run.personas(item, &member, &run.record.decoding),
        };
        for (at, (annotator, vote)) in run.panels[key.panel].iter().zip(&gold.each).enumerate() {
            let Some(vote) = vote else { continue };
            let Verdict { hard: Some(hard), soft: Some(soft), .. } =
                personas.get(&at).map_or(overall, |own| &own[0])
            else {
                continue;
            };
            for (order, (field, value)) in annotator.attributes().enumerate() {
                let Some(value) = value else { continue };
                let empty = || (0, 0.0, 0.0, Tally::new(soft.len()));
                let (votes, voted, predicted, tally) =
                    groups.entry((order, field, value)).or_insert_with(empty);
                *votes += 1;
                *voted += f64::from(vote.contains(&0));
                *predicted += soft[0];
                tally.add(vote, hard);
            }
        }
    }
    let groups =
        groups.into_iter().map(|((_, field, value), (votes, voted, predicted, tally))| Group {
            field: field.to_owned(),
            value: value.to_owned(),
            votes,
            voted: voted / votes as f64,
            predicted: predicted / votes as f64,
            macro_f1: tally.macro_f1(),
        });
    groups.collect()
}
