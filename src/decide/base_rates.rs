//! Calibration without labels: make the predictions add up to the corpus's known rates and agreement.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::coordinate::{shifts, strongest, together};
use super::hierarchy::{condition, predict};
use super::{Beliefs, Rule};
use crate::task::Task;

/// Below this, a sample's own rates stray too far from the corpus's: 7 points at 50 items.
pub const MIN_ITEMS: usize = 50;

const ROUNDS: usize = 100;

/// Enough to find a scale to four decimals.
const BISECTIONS: usize = 14;

/// Rules for each language that has enough items, and rates in the task. The items are of whole
/// splits, each with its language.
pub fn fit(task: &Task, items: &[(&str, Cow<'_, Beliefs>)]) -> BTreeMap<String, Vec<Rule>> {
    let mut groups: BTreeMap<&str, Vec<&Beliefs>> = BTreeMap::new();
    items.iter().for_each(|(lang, beliefs)| groups.entry(lang).or_default().push(beliefs));
    let large = groups.into_iter().filter(|(_, items)| items.len() >= MIN_ITEMS);
    large
        .filter_map(|(lang, items)| Some((lang.to_owned(), fit_language(task, lang, &items)?)))
        .collect()
}

/// Parents go first, since a conditional rate is a rate among the items that have the parent.
fn fit_language(task: &Task, lang: &str, items: &[&Beliefs]) -> Option<Vec<Rule>> {
    let neutral: Vec<Rule> =
        task.questions.iter().map(|question| Rule::neutral(question.options())).collect();
    let mut rules = neutral.clone();
    for (index, subtask) in task.subtasks.iter().enumerate() {
        let verdicts: Vec<_> = items
            .iter()
            .map(|beliefs| predict(task, Some(lang), beliefs, Some(&rules), None))
            .collect();
        for (at, question) in task.questions.iter().enumerate().filter(|(_, q)| q.subtask == index)
        {
            let asked = items.iter().zip(&verdicts).filter(|(beliefs, _)| !beliefs[at].is_empty());
            let asked: Vec<_> = asked
                .map(|(beliefs, verdicts)| (&beliefs[at][..], condition(task, question, verdicts)))
                .collect();
            let rule = &mut rules[at];
            if let Some(shares) = question.rates(subtask, |label| label.vote_share.of(Some(lang))) {
                let weighted: Vec<_> =
                    asked.iter().map(|&(belief, (weight, _))| (belief, weight)).collect();
                match_means(rule, &weighted, &shares);
                if let Some(kappa) = subtask.agreement {
                    match_agreement(rule, &weighted, &shares, kappa);
                }
            }
            let hard_shares = question.rates(subtask, |label| label.hard_share.of(Some(lang)));
            if let Some(shares) = hard_shares.filter(|_| !subtask.ordered) {
                let chosen = asked
                    .iter()
                    .filter(|(_, (_, chosen))| *chosen)
                    .map(|(belief, _)| rule.adjust(belief));
                rule.preference = match_counts(&chosen.collect::<Vec<_>>(), &shares);
            }
        }
    }
    (rules != neutral).then_some(rules)
}

/// Shifts until each option's weighted mean probability is its share: one option at a
/// time, until none moves.
fn match_means(rule: &mut Rule, items: &[(&[f64], f64)], shares: &[f64]) {
    let total: f64 = items.iter().map(|(_, weight)| weight).sum();
    if total <= 0.0 || shares.len() < 2 {
        return;
    }
    for _ in 0..ROUNDS {
        let rows: Vec<Vec<f64>> = items.iter().map(|(belief, _)| rule.adjust(belief)).collect();
        let moves = shifts(&rows, shares.len(), together, |option, standings| {
            let odds = standings.iter().zip(items);
            let odds = odds.map(|((own, (rest, _)), (_, weight))| (own - rest, weight / total));
            solve_shift(&odds.collect::<Vec<_>>(), shares[option])
        });
        rule.bias.iter_mut().zip(&moves).for_each(|(bias, shift)| *bias += shift);
        if moves.iter().all(|shift| shift.abs() < 1e-7) {
            break;
        }
    }
}

/// Lowers the scale until annotators who voted by these probabilities would have this `kappa`,
/// keeping the means. It never sharpens: a model that is unsure of every item may be right to be.
fn match_agreement(rule: &mut Rule, items: &[(&[f64], f64)], shares: &[f64], kappa: f64) {
    let chance: f64 = shares.iter().map(|share| share * share).sum();
    let wanted = chance + kappa * (1.0 - chance);
    let too_sure = |rule: &Rule| {
        let agreement =
            |belief| rule.adjust(belief).iter().map(|log| (2.0 * log).exp()).sum::<f64>();
        items.iter().map(|(belief, weight)| weight * (agreement(belief) - wanted)).sum::<f64>()
            > 0.0
    };
    if shares.len() < 2 || !too_sure(rule) {
        return;
    }
    let (mut low, mut high) = (0.0, 1.0);
    for _ in 0..BISECTIONS {
        rule.scale = f64::midpoint(low, high);
        match_means(rule, items, shares);
        *(if too_sure(rule) { &mut high } else { &mut low }) = rule.scale;
    }
}

/// The shift of weighted log-odds that gives them this mean probability. Newton's method would
/// overshoot where the probabilities are all near 0 or 1, so it is kept inside a bracket.
fn solve_shift(odds: &[(f64, f64)], share: f64) -> f64 {
    let reach = odds.iter().map(|(odds, _)| odds.abs()).fold(0.0, f64::max) + 40.0;
    let (mut low, mut high, mut shift) = (-reach, reach, 0.0);
    for _ in 0..ROUNDS {
        let (mut excess, mut slope) = (-share, 0.0);
        for (odds, weight) in odds {
            let probability = 1.0 / (1.0 + (-odds - shift).exp());
            excess += weight * probability;
            slope += weight * probability * (1.0 - probability);
        }
        if excess.abs() < 1e-10 {
            break;
        }
        *(if excess > 0.0 { &mut high } else { &mut low }) = shift;
        let newton = shift - excess / slope;
        shift = if low < newton && newton < high { newton } else { (low + high) / 2.0 };
    }
    shift
}

/// Preferences under which each option wins its share of the items.
fn match_counts(items: &[Vec<f64>], shares: &[f64]) -> Vec<f64> {
    let mut preference = vec![0.0; shares.len()];
    if items.len() < 2 || shares.len() < 2 {
        return preference;
    }
    // Of two options, one threshold settles both.
    let (rounds, count) = if shares.len() == 2 { (1, 1) } else { (ROUNDS / 4, shares.len()) };
    for _ in 0..rounds {
        let tilt = |logs: &Vec<f64>| logs.iter().zip(&preference).map(|(a, b)| a + b).collect();
        let rows: Vec<Vec<f64>> = items.iter().map(tilt).collect();
        let moves = shifts(&rows, count, strongest, |option, standings| {
            let mut leads: Vec<f64> = standings.iter().map(|(own, rival)| own - rival.0).collect();
            leads.sort_by(|a, b| b.total_cmp(a));
            let winners = (shares[option] * items.len() as f64).round() as usize;
            let winners = winners.clamp(1, items.len() - 1);
            -(leads[winners - 1] + leads[winners]) / 2.0
        });
        preference.iter_mut().zip(moves).for_each(|(preference, shift)| *preference += shift);
    }
    preference
}
