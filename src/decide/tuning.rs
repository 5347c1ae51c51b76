//! Moves fitted rules toward a better value of one metric.

use super::hierarchy::predict;
use super::{Labelled, Rule};
use crate::metrics::Scorer;
use crate::task::{Judged, Metric, Task, Verdict};

/// The sizes of the moves that are tried, in log-odds, and how often each may be made.
const STEPS: [f64; 4] = [1.0, 0.5, 0.25, 0.125];
const REPEATS: usize = 2;

/// A number in a rule.
#[derive(Clone, Copy)]
enum Knob {
    Scale,
    Bias(usize),
    Preference(usize),
}

impl Knob {
    fn turn(self, rule: &mut Rule, step: f64) {
        match self {
            Self::Scale => rule.scale *= (step / 2.0).exp(),
            Self::Bias(option) => rule.bias[option] += step,
            Self::Preference(option) => rule.preference[option] += step,
        }
    }
}

/// A pattern search, parents first. A metric of hard labels moves the thresholds, and one of soft
/// labels the scale and the biases.
pub fn tune(task: &Task, items: &[Labelled<'_>], metric: &Metric, rules: &mut [Rule]) {
    for (index, subtask) in task.subtasks.iter().enumerate() {
        let scorer = Scorer::new(subtask, items.iter().map(|item| &item.gold[index]).collect());
        let merit = |rules: &[Rule]| {
            let verdict = |Labelled { member, beliefs, .. }: &Labelled<'_>| {
                predict(task, member.lang, beliefs, Some(rules), None).swap_remove(index)
            };
            let verdicts: Vec<Verdict> = items.iter().map(verdict).collect();
            Some(metric.sign() * scorer.value(metric, &Vec::from_iter(&verdicts))?)
        };
        let Some(mut best) = merit(rules) else { continue };
        let mut knobs = Vec::new();
        for (at, question) in task.questions.iter().enumerate().filter(|(_, q)| q.subtask == index)
        {
            // Of two options, one number settles both.
            let options = 0..if question.options() == 2 { 1 } else { question.options() };
            if metric.judges() == Judged::Soft {
                knobs.extend(options.map(Knob::Bias).chain([Knob::Scale]).map(|knob| (at, knob)));
            } else {
                knobs.extend(options.map(|option| (at, Knob::Preference(option))));
            }
        }
        for size in STEPS {
            for (&(at, knob), step) in knobs.iter().flat_map(|own| [(own, size), (own, -size)]) {
                for _ in 0..REPEATS {
                    let before = rules[at].clone();
                    knob.turn(&mut rules[at], step);
                    let Some(better) = merit(rules).filter(|tried| *tried > best + 1e-9) else {
                        rules[at] = before;
                        break;
                    };
                    best = better;
                }
            }
        }
    }
}
