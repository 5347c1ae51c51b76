//! Prediction-powered intervals against ppi-python, and their coverage.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::workspace::{fixture, read_json};
use crate::rank::Share;

#[test]
fn estimates_agree_with_ppi_python() {
    type Case = (Vec<(f64, f64)>, Vec<f64>, [f64; 3]);
    let cases: Vec<Case> = serde_json::from_value(read_json(fixture("prevalence.json"))).unwrap();
    assert_eq!(cases.len(), 5);
    for (labelled, unlabelled, expected) in cases {
        let Share { estimate, low, high, .. } = Share::new(&labelled, &unlabelled);
        for (own, theirs) in [estimate, low, high].into_iter().zip(expected) {
            assert!((own - theirs).abs() < 1e-12, "{own} against {theirs}");
        }
    }
}

/// How often intervals from so many `labels` among ten times the items cover the true share, and
/// their width as a share of that from the labels alone. `right` is how often the classifier is right
/// about an item without the label and about one with it.
fn simulate(truth: f64, right: [f64; 2], labels: usize) -> (f64, f64) {
    let (mut random, rounds) = (ChaCha8Rng::seed_from_u64(1), 10_000);
    let (mut covered, mut width) = (0.0, 0.0);
    for _ in 0..rounds {
        let mut draw = |_| {
            let gold = random.random_bool(truth);
            let predicted = gold == random.random_bool(right[usize::from(gold)]);
            (f64::from(gold), 0.9 * f64::from(predicted) + random.random_range(0.0..0.1))
        };
        let labelled: Vec<_> = (0..labels).map(&mut draw).collect();
        let share = Share::new(&labelled, &Vec::from_iter((0..9 * labels).map(|at| draw(at).1)));
        covered += f64::from((share.low..=share.high).contains(&truth));
        width += (share.high - share.low) / (share.labels_alone[1] - share.labels_alone[0]);
    }
    let (covered, width) = (covered / f64::from(rounds), width / f64::from(rounds));
    println!(
        "share {truth}, right {right:?}, {labels} labels: {covered} covered, width {width:.3}"
    );
    (covered, width)
}

#[test]
fn intervals_cover_the_truth_and_narrow_with_a_good_classifier() {
    for (truth, right, widest) in
        [(0.39, 0.9, 0.8), (0.39, 0.5, 1.0), (0.1, 0.9, 0.9), (0.1, 0.5, 1.0)]
    {
        let (covered, width) = simulate(truth, [right; 2], 300);
        assert!((0.93..=0.97).contains(&covered) && width <= widest, "{covered}, {width}");
    }
    // With only some 20 labelled cases, a normal interval falls a little short, as ppi-python's does.
    assert!(simulate(0.1, [0.5; 2], 200).0 >= 0.92);
}

#[test]
fn few_labels_that_show_no_mistake_do_not_make_an_interval_too_narrow() {
    for (truth, labels) in [(0.39, 30), (0.39, 50), (0.2, 100)] {
        assert!(simulate(truth, [1.0, 0.9], labels).0 >= 0.93);
    }
}

#[test]
fn a_label_that_the_sample_lacks_is_not_ruled_out() {
    let share = Share::new(&[(0.0, 0.1); 50], &[0.1; 500]);
    // SciPy's binomtest(0, 50).proportion_ci(method="wilson").
    assert!(share.low == 0.0 && (share.high - 0.07134759913335872).abs() < 1e-12, "{share:?}");
}
