//! Properties that the metrics have for any gold.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::metrics::{self, Scorer, Scores};
use crate::task::{Labelling, Metric, Slice, Task, Verdict};

/// Gold from random votes by panels of one to six.
fn random_gold(task: &Task, items: usize, rng: &mut ChaCha8Rng) -> Labelling {
    let mut gold = vec![Vec::new(); task.subtasks.len()];
    for _ in 0..items {
        let panel = rng.random_range(1..=6);
        let mut vote = |labels: usize| Some(vec![rng.random_range(0..labels)]);
        let votes =
            task.subtasks.iter().map(|s| (0..panel).map(|_| vote(s.labels.len())).collect());
        let votes: Vec<_> = votes.collect();
        let verdicts = task.gold(&votes, &[]).into_iter().zip(votes);
        gold.iter_mut()
            .zip(verdicts)
            .for_each(|(all, (own, each))| all.push(Verdict { each, ..own }));
    }
    gold
}

fn random_predictions(task: &Task, items: usize, rng: &mut ChaCha8Rng) -> Labelling {
    let mut verdict = |labels: usize| Verdict {
        hard: Some(vec![rng.random_range(0..labels)]),
        soft: Some((0..labels).map(|_| [0.0, 1e-300, 0.5, 1.0][rng.random_range(0..4)]).collect()),
        each: Vec::new(),
    };
    task.subtasks.iter().map(|s| (0..items).map(|_| verdict(s.labels.len())).collect()).collect()
}

/// Calls `check` with gold and predictions of 1 to 40 items, for a flat and a deep task.
fn for_random_data(check: impl Fn(&Task, Labelling, Labelling)) {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    for task in ["exist", "edos"].map(|name| Task::load(name).unwrap()) {
        for items in 1..=40 {
            let gold = random_gold(&task, items, &mut rng);
            check(&task, gold, random_predictions(&task, items, &mut rng));
        }
    }
}

fn overall(task: &Task, gold: &Labelling, predicted: &Labelling) -> Vec<Scores> {
    let metrics = metrics::score(task, &[Slice::all(gold[0].len())], gold, predicted);
    metrics.0.into_values().map(|languages| languages["all"].clone()).collect()
}

#[test]
fn small_golds_and_unvoted_labels_give_no_nan() {
    for_random_data(|task, gold, predicted| {
        let scores = overall(task, &gold, &predicted);
        assert_eq!(scores.len(), 3);
        let printed = format!("{scores:?}");
        assert!(!printed.contains("NaN") && !printed.contains("inf)"), "{printed}");
    });
}

#[test]
fn the_gold_itself_has_a_norm_and_an_f1_of_one() {
    for_random_data(|task, gold, _| {
        for scores in overall(task, &gold, &gold) {
            for value in
                [scores.icm_norm, scores.icm_soft_norm, scores.macro_f1].into_iter().flatten()
            {
                assert!((value - 1.0).abs() < 1e-9, "{scores:?}");
            }
        }
    });
}

#[test]
fn the_order_of_items_does_not_matter() {
    for_random_data(|task, mut gold, mut predicted| {
        let forward = overall(task, &gold, &predicted);
        gold.iter_mut().chain(&mut predicted).for_each(|verdicts| verdicts.reverse());
        for (a, b) in forward.iter().zip(overall(task, &gold, &predicted)) {
            assert_eq!((a.icm.is_some(), &a.f1), (b.icm.is_some(), &b.f1));
            assert!((a.icm.unwrap_or(0.0) - b.icm.unwrap_or(0.0)).abs() < 1e-9);
        }
    });
}

#[test]
fn a_score_is_the_mean_of_its_items_contributions() {
    for_random_data(|task, gold, predicted| {
        let scorer = Scorer::new(&task.subtasks[2], gold[2].iter().collect());
        let terms =
            predicted[2].iter().enumerate().map(|(at, one)| scorer.term(&Metric::IcmSoft, at, one));
        let mean = terms.map(Option::unwrap).sum::<f64>() / gold[2].len() as f64;
        assert!((mean - overall(task, &gold, &predicted)[2].icm_soft.unwrap()).abs() < 1e-9);
    });
}

#[test]
fn a_missing_prediction_gives_no_score_instead_of_a_better_one() {
    for_random_data(|task, gold, mut predicted| {
        predicted[0][0].soft = None;
        let scores = &overall(task, &gold, &predicted)[0];
        assert_eq!((scores.icm_soft, scores.cross_entropy), (None, None));
    });
}
