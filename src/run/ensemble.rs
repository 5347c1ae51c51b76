//! Several runs on the same data, as one system.

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::identity::{Identity, SystemIdentity};
use super::{Record, Run};
use crate::data::Annotator;
use crate::decide::{self, Beliefs, Decoding, Method, Opinion};
use crate::evidence::{Makeup, Provenance, Reading, Stats, Supervision};
use crate::hash;
use crate::task::Verdict;

/// How to combine runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Combination {
    /// Count their hard labels, as if they were annotators
    Vote,
    /// Average their soft labels, each with its own thresholds
    #[default]
    Mean,
    /// Weigh their log-probabilities by a regression, cross-fitted unless there is --fit-on
    #[cfg_attr(feature = "cli", value(alias = "stacking"))]
    Stack,
}

impl Run {
    /// Combines the runs' predictions.
    pub(crate) fn ensemble(runs: Vec<Self>, combination: Combination) -> Result<Self> {
        Self::check_members(&runs)?;
        if combination == Combination::Stack {
            return Self::cross_fitted_stack(runs);
        }
        let opinions = opinions(&runs, combination);
        let means = opinions.par_iter().map(|members| decide::mean(&runs[0].task, members));
        let (beliefs, verdicts) = means.unzip();
        let thresholds = combination == Combination::Mean
            && runs.iter().any(|run| run.record.decoding.method != Method::Raw);
        let method = if thresholds { Method::Members } else { Method::Raw };
        let (record, decoding) = (record(&runs, combination), Decoding::default().by(method));
        Ok(Self::combined(runs, record, beliefs, decoding, verdicts))
    }

    pub(super) fn check_members(runs: &[Self]) -> Result<()> {
        ensure!(runs.len() > 1, crate::Usage("an ensemble needs at least two runs".to_owned()));
        runs.iter().try_for_each(|run| runs[0].check_same_data(run))
    }

    /// The run with these `beliefs` and `verdicts` about the first member's items.
    pub(super) fn combined(
        mut members: Vec<Self>,
        record: Record,
        beliefs: Vec<Beliefs>,
        decoding: Decoding,
        verdicts: Vec<Vec<Verdict>>,
    ) -> Self {
        let annotators = by_annotator(&members);
        let mut run = Self { record, prompt: None, ..members.swap_remove(0) };
        let mut predictions = decide::by_subtask(&run.task, verdicts.into_iter());
        for (item, panel) in annotators.into_iter().enumerate() {
            for (at, all) in predictions.iter_mut().enumerate() {
                all[item].each = panel.iter().map(|own| own[at].hard.clone()).collect();
            }
        }
        let reading = |answers| vec![Reading { answers, ..Reading::default() }];
        run.evidence = beliefs.into_iter().map(reading).collect();
        run.settle(decoding, predictions, None);
        run.name = run.record.default_name();
        run
    }
}

/// By item, in the first run's order, and then by run.
pub(super) fn opinions(runs: &[Run], combination: Combination) -> Vec<Vec<Opinion>> {
    let (places, voting) = (runs[0].by_id(), combination == Combination::Vote);
    let mut opinions: Vec<Vec<Opinion>> = places.iter().map(|_| Vec::new()).collect();
    for run in runs {
        let (beliefs, members) = (run.beliefs(), run.members());
        for (&place, at) in places.iter().zip(run.by_id()) {
            let mut verdicts: Vec<_> = run.predictions.iter().map(|all| all[at].clone()).collect();
            verdicts.iter_mut().filter(|_| voting).for_each(|verdict| verdict.soft = None);
            let rules = run.record.decoding.rules_for(&members[at]).filter(|_| !voting);
            opinions[place].push(Opinion::new(&run.task, &verdicts, &beliefs[at], rules));
        }
    }
    opinions
}

/// By item, annotator and subtask, the vote among the runs that predict each annotator.
fn by_annotator(runs: &[Run]) -> Vec<Vec<Vec<Verdict>>> {
    let (first, places) = (&runs[0], runs[0].by_id());
    let panel = |run: &Run, at: usize| run.panels[run.keys[at].panel].clone();
    let mut opinions: Vec<Vec<Vec<Opinion>>> = places.iter().map(|_| Vec::new()).collect();
    for run in runs.iter().filter(|run| run.predictions[0].iter().any(|own| !own.each.is_empty())) {
        let (beliefs, items) = (run.beliefs(), places.iter().zip(run.by_id()));
        for (&place, at) in items.filter(|(_, at)| !run.predictions[0][*at].each.is_empty()) {
            let (wanted, own) = (panel(first, place), panel(run, at));
            opinions[place].resize_with(wanted.len(), Vec::new);
            for (opinions, seat) in opinions[place].iter_mut().zip(Annotator::seats(&wanted, &own))
            {
                let label = |own: &Verdict| {
                    seat.map_or(own.hard.as_ref(), |seat| own.of_annotator(seat)).cloned()
                };
                let verdicts: Vec<_> =
                    run.predictions.iter().map(|all| Verdict::new(label(&all[at]), None)).collect();
                opinions.push(Opinion::new(&run.task, &verdicts, &beliefs[at], None));
            }
        }
    }
    let vote = |members: &Vec<Opinion>| decide::mean(&first.task, members).1;
    opinions.iter().map(|panel| panel.iter().map(vote).collect()).collect()
}

pub(super) fn record(runs: &[Run], combination: Combination) -> Record {
    let (first, records) = (&runs[0].record, || runs.iter().map(|run| &run.record));
    let stacked = combination == Combination::Stack;
    let used = records().flat_map(|record| [record.system.supervision, record.decoded_with()]);
    let supervision = used.chain(stacked.then_some(Supervision::FittedLabels)).max();
    let name = |record: &Record| match &record.prompt {
        Some(prompt) => format!("{} {prompt}", record.model),
        None => record.model.clone(),
    };
    let how = format!("{combination:?}").to_lowercase();
    let model = format!("{how} of {}", records().map(name).collect::<Vec<_>>().join(" + "));
    let members = records().map(|record| (&record.identity.system, record.decoding.method));
    let learner = Some(hash::short(&members.collect::<Vec<_>>()));
    let wholes: Vec<&Identity> = records().map(|record| &record.identity).collect();
    let total_seconds = records().map(|record| record.stats.total_seconds).sum();
    Record {
        identity: Identity {
            system: SystemIdentity {
                task: runs[0].task.hash.clone(),
                model: model.clone(),
                makeup: Makeup { learner, ..Makeup::default() },
                ..SystemIdentity::default()
            },
            data: first.data.fingerprint.clone(),
            translations_and_metadata: hash::short(&wholes),
            seed: first.seed,
            ..Identity::default()
        },
        model,
        system: Provenance {
            supervision: supervision.unwrap_or_default(),
            ..Provenance::default()
        },
        evidence_is_fitted: records().any(Record::uses_own_labels),
        prompt: None,
        calibrate: false,
        fitted_on: None,
        train_excluded: 0,
        stats: Stats { items: runs[0].keys.len(), total_seconds, ..Stats::default() },
        ..first.clone()
    }
}
