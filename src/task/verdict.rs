//! Labels given to items, by annotators or by a system.

use serde::{Deserialize, Serialize};

/// Indices into a subtask's labels.
pub type LabelSet = Vec<usize>;

/// One subtask's labels by annotator, in the order of the item's panel. `None` is no answer.
pub type Votes = Vec<Option<LabelSet>>;

/// What one item got in one subtask. Any part may be absent: a tie has no hard gold.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Verdict {
    /// The chosen labels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hard: Option<LabelSet>,
    /// A weight for every label of the subtask, in its order.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub soft: Option<Vec<f64>>,
    /// Each annotator's labels: their votes in gold, or the labels predicted for them. If a
    /// prediction has none, `hard` is its prediction for every annotator.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub each: Votes,
}

impl Verdict {
    /// A verdict with no annotators' labels.
    pub fn new(hard: Option<LabelSet>, soft: Option<Vec<f64>>) -> Self {
        Self { hard, soft, each: Vec::new() }
    }

    /// The hard labels that only one of the two has, if both have hard labels.
    pub(crate) fn differing(&self, other: &Self) -> Option<LabelSet> {
        let (own, theirs) = (self.hard.as_ref()?, other.hard.as_ref()?);
        let all = own.iter().chain(theirs).copied();
        Some(all.filter(|label| own.contains(label) != theirs.contains(label)).collect())
    }

    /// The labels predicted for the annotator at this position in the panel.
    pub(crate) fn of_annotator(&self, seat: usize) -> Option<&LabelSet> {
        if self.each.is_empty() { self.hard.as_ref() } else { self.each.get(seat)?.as_ref() }
    }
}

/// The median of a distribution over a scale: the first point at which the cumulative weight
/// reaches half of the total.
pub fn median(weights: &[f64]) -> usize {
    // The margin keeps rounding from moving the median of an even split.
    let half = weights.iter().sum::<f64>() * (0.5 - 1e-9);
    let mut below = 0.0;
    let reaches = |weight: &f64| {
        below += weight;
        below >= half
    };
    weights.iter().position(reaches).unwrap_or(0)
}

/// Gold or predictions, indexed by subtask and then by item.
pub type Labelling = Vec<Vec<Verdict>>;
