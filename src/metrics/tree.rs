//! A subtask's labels and their ancestors, as the tree that ICM needs.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::task::Subtask;

/// Nodes `0..labels` are the subtask's labels, and the rest their ancestors.
#[derive(Clone, Debug)]
pub(super) struct Tree {
    pub nodes: usize,
    /// Child and parent, deepest first, so that a node is complete before it is passed up.
    edges: Vec<(usize, usize)>,
}

impl Tree {
    pub fn new(subtask: &Subtask) -> Self {
        let mut nodes = subtask.labels.len();
        let mut known: HashMap<&[String], usize> = HashMap::new();
        let mut edges = Vec::new();
        for (leaf, label) in subtask.labels.iter().enumerate() {
            let mut child = leaf;
            for depth in (1..=label.ancestors.len()).rev() {
                let parent = *known.entry(&label.ancestors[..depth]).or_insert(nodes);
                edges.push((depth, child, parent));
                if parent < nodes {
                    break;
                }
                nodes += 1;
                child = parent;
            }
        }
        edges.sort_by_key(|(depth, ..)| Reverse(*depth));
        Self { nodes, edges: edges.into_iter().map(|(_, child, parent)| (child, parent)).collect() }
    }

    /// Extends the labels' weights to every node: a parent gets the largest of its children's. For
    /// each child, `shared` gets the parent and the smaller of the child's weight and the parent's
    /// so far, which is the weight that the child shares with its earlier siblings.
    pub fn lift(&self, labels: &[f64], mut shared: impl FnMut(usize, f64)) -> Vec<f64> {
        let mut weights = vec![0.0; self.nodes];
        weights[..labels.len()].copy_from_slice(labels);
        for &(child, parent) in &self.edges {
            shared(parent, f64::min(weights[child], weights[parent]));
            weights[parent] = f64::max(weights[child], weights[parent]);
        }
        weights
    }
}
