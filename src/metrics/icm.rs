//! The Information Contrast Model (Amigó and Delgado, ACL 2022).
//!
//! Hard labels are weights of 0 and 1, so ICM and ICM-Soft differ only in how much information
//! a weight on one label carries.

use std::f64::consts::SQRT_2;

use super::tree::Tree;
use crate::task::Subtask;

/// A standard deviation below this is rounding noise around a constant weight.
const NO_DEVIATION: f64 = 1e-12;

/// Gives the information content of any weighted set of labels, from the gold's statistics.
#[derive(Clone, Debug)]
pub(super) struct Scale {
    tree: Tree,
    nodes: Vec<Node>,
    /// The information content of an event that occurs in just one gold item. Events that never
    /// occur get this value in place of infinity.
    rarest: f64,
}

#[derive(Clone, Copy, Debug)]
enum Node {
    Hard { bits: f64 },
    Soft { mean: f64, deviation: f64 },
}

impl Scale {
    /// The scale of hard gold, given as weights of 0 and 1.
    pub fn hard(subtask: &Subtask, gold: impl Iterator<Item = Vec<f64>>) -> Self {
        let tree = Tree::new(subtask);
        let (shares, items) = means(&tree, gold, |_, weight| weight);
        let rarest = items.log2();
        let node =
            |share: f64| Node::Hard { bits: if share > 0.0 { -share.log2() } else { rarest } };
        Self { nodes: shares.into_iter().map(node).collect(), tree, rarest }
    }

    /// The scale of soft gold. Like PyEvALL, it takes the mean absolute deviation as sigma.
    pub fn soft<'a>(subtask: &Subtask, gold: impl Iterator<Item = &'a [f64]> + Clone) -> Self {
        let tree = Tree::new(subtask);
        let (centres, items) = means(&tree, gold.clone(), |_, weight| weight);
        let (deviations, _) = means(&tree, gold, |node, weight| (weight - centres[node]).abs());
        let nodes = centres.into_iter().zip(deviations);
        let nodes = nodes.map(|(mean, deviation)| Node::Soft { mean, deviation }).collect();
        Self { nodes, tree, rarest: items.log2() }
    }

    /// One item's ICM.
    pub fn contrast(&self, gold: &[f64], predicted: &[f64]) -> f64 {
        let union: Vec<f64> = gold.iter().zip(predicted).map(|(a, b)| a.max(*b)).collect();
        2.0 * self.information(predicted) + 2.0 * self.information(gold)
            - 3.0 * self.information(&union)
    }

    /// The labels' information content, less what they share through common ancestors. This equals
    /// the paper's recursion over deepest common ancestors, in one pass over the tree.
    pub fn information(&self, weights: &[f64]) -> f64 {
        let mut total = weights.iter().enumerate().map(|(at, w)| self.bits(at, *w)).sum();
        self.tree.lift(weights, |node, weight| total -= self.bits(node, weight));
        total
    }

    fn bits(&self, node: usize, weight: f64) -> f64 {
        let tail = match self.nodes[node] {
            _ if weight == 0.0 => return 0.0,
            Node::Hard { bits } => return bits,
            Node::Soft { mean, deviation } if deviation < NO_DEVIATION => {
                f64::from(weight <= mean + NO_DEVIATION)
            }
            // `erfc` would be more exact in the tail, but published scores have `erf`'s rounding.
            Node::Soft { mean, deviation } => {
                1.0 - 0.5 * (1.0 + libm::erf((weight - mean) / (deviation * SQRT_2)))
            }
        };
        if tail > 0.0 { -tail.log2() } else { self.rarest }
    }
}

/// Each node's mean of `value(node, weight)` over the gold, and the number of items.
fn means(
    tree: &Tree,
    gold: impl Iterator<Item = impl AsRef<[f64]>>,
    value: impl Fn(usize, f64) -> f64,
) -> (Vec<f64>, f64) {
    let mut sums = vec![0.0; tree.nodes];
    let mut items = 0.0_f64;
    for weights in gold {
        for (node, weight) in tree.lift(weights.as_ref(), |_, _| ()).into_iter().enumerate() {
            sums[node] += value(node, weight);
        }
        items += 1.0;
    }
    let items = items.max(1.0);
    (sums.into_iter().map(|sum| sum / items).collect(), items)
}
