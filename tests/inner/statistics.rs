//! The bootstrap in simulation, where the truth is known.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::metrics::Scorer;
use crate::metrics::bootstrap::{self, ALPHA, Estimate, Estimates, Resampling};
use crate::task::{Metric, Subtask, Task, Verdict};

const ITEMS: usize = 300;
const TRIALS: u64 = 1000;
const METRICS: [Metric; 6] =
    [Metric::Icm, Metric::MacroF1, Metric::IcmSoft, Metric::CrossEntropy, Metric::Auc, Metric::Mcc];

/// Six votes on each item.
fn gold(items: usize, random: &mut ChaCha8Rng) -> Vec<Verdict> {
    let verdict = |yes: f64| {
        Verdict::new((yes != 0.5).then(|| vec![usize::from(yes < 0.5)]), Some(vec![yes, 1.0 - yes]))
    };
    (0..items).map(|_| verdict(f64::from(random.random_range(0..=6)) / 6.0)).collect()
}

fn guess(gold: &Verdict, error: f64) -> Verdict {
    let yes = (gold.soft.as_ref().unwrap()[0] + error).clamp(0.05, 0.95);
    Verdict::new(Some(vec![usize::from(yes < 0.5)]), Some(vec![yes, 1.0 - yes]))
}

/// New gold, and the estimates for systems that miss it by up to each of the `noises`.
fn trial(subtask: &Subtask, noises: &[f64], seed: u64) -> (Vec<Verdict>, Vec<Estimates>) {
    let random = &mut ChaCha8Rng::seed_from_u64(seed);
    let gold = gold(ITEMS, random);
    let mut system = |noise: f64| {
        gold.iter().map(|gold| guess(gold, random.random_range(-noise..noise))).collect()
    };
    let systems: Vec<Vec<Verdict>> = noises.iter().map(|&noise| system(noise)).collect();
    let systems: Vec<Vec<_>> = systems.iter().map(|own| gold.iter().zip(own).collect()).collect();
    let resampling = Resampling { count: 1000, seed, clusters: None };
    let estimates = bootstrap::estimate(subtask, &systems, &METRICS, resampling);
    (gold, estimates)
}

/// A system's metrics over all possible items, on the scale of
/// this gold, which the bootstrap holds fixed too.
fn truth(subtask: &Subtask, gold: &[Verdict], noise: f64) -> [f64; 6] {
    let scorer = Scorer::new(subtask, gold.iter().collect());
    let mut all = Vec::new();
    for votes in 0..=6 {
        let has = |gold: &Verdict| gold.soft.as_ref().unwrap()[0] == f64::from(votes) / 6.0;
        let item = gold.iter().position(has).unwrap();
        let error = |step: i32| noise * ((f64::from(step) + 0.5) / 126.0 - 1.0);
        all.extend((0..252).map(|step| (item, guess(&gold[item], error(step)))));
    }
    let whole = Scorer::new(subtask, all.iter().map(|(item, _)| &gold[*item]).collect());
    let predicted: Vec<&Verdict> = all.iter().map(|(_, own)| own).collect();
    METRICS.map(|metric| {
        let terms: Vec<f64> =
            all.iter().filter_map(|(at, own)| scorer.term(&metric, *at, own)).collect();
        match terms.len() {
            0 => whole.value(&metric, &predicted).unwrap(),
            count => terms.iter().sum::<f64>() / count as f64,
        }
    })
}

fn of<'a>(estimates: &'a Estimates, metric: &Metric) -> &'a Estimate {
    &estimates[metric]
}

#[test]
fn intervals_cover_the_truth_and_equal_systems_differ_one_time_in_twenty() {
    let subtask = &Task::load("exist").unwrap().subtasks[0];
    let trials: Vec<_> = (0..TRIALS)
        .map(|seed| {
            let (gold, estimates) = trial(subtask, &[0.7, 0.7, 0.6], seed);
            (estimates, [0.7, 0.6].map(|noise| truth(subtask, &gold, noise)))
        })
        .collect();
    for (at, metric) in METRICS.iter().enumerate() {
        let covers = |estimate: &Estimate, truth: f64| {
            (estimate.interval().0..=estimate.interval().1).contains(&truth)
        };
        let mut counts = [0; 3];
        for (estimates, [noisy, sharp]) in &trials {
            let [first, twin, better] = [0, 1, 2].map(|system| of(&estimates[system], metric));
            let outcomes = [
                covers(first, noisy[at]),
                covers(&better.minus(first), sharp[at] - noisy[at]),
                twin.minus(first).p_value() < ALPHA,
            ];
            counts
                .iter_mut()
                .zip(outcomes)
                .for_each(|(count, outcome)| *count += i32::from(outcome));
        }
        let [score, difference, alarms] = counts.map(|count| f64::from(count) / TRIALS as f64);
        println!(
            "{metric:?}: scores covered {score}, differences {difference}, false alarms {alarms}"
        );
        assert!(
            [score, difference].iter().all(|covered| (0.93..=0.97).contains(covered))
                && (0.03..=0.07).contains(&alarms)
        );
    }
}

#[test]
fn among_ten_equal_systems_one_is_called_behind_one_time_in_twenty() {
    let subtask = &Task::load("exist").unwrap().subtasks[0];
    let behind = |noises: &[f64], seed| {
        let (_, estimates) = trial(subtask, noises, seed);
        let column: Vec<&Estimate> = estimates.iter().map(|all| of(all, &Metric::Icm)).collect();
        bootstrap::behind(
            &column,
            (0..column.len()).max_by(|&a, &b| column[a].value.total_cmp(&column[b].value)).unwrap(),
        )
    };
    let alarms = (0..TRIALS).filter(|&seed| behind(&[0.7; 10], seed).contains(&true)).count();
    println!("false alarms in {alarms} of {TRIALS} tables");
    assert!((25..=70).contains(&alarms));
    assert_eq!(behind(&[0.3, 5.0, 0.3], 0), [false, true, false]);
}
