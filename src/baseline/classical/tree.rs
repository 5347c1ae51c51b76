//! One regression tree, grown a level at a time by exact greedy search over sparse columns.
//!
//! Features are never negative, so the zeros of a column are always on the low side of a split.
//! Their gradient sums are the node's total minus those of the non-zero entries, so a level costs
//! one pass over the non-zero entries.

use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

use super::Problem;
use super::boosting::Boosting;
use super::tfidf::Row;

/// A split must beat the best so far by this gain, so that rounding does not decide a tie.
const MIN_GAIN: f64 = 1e-6;

/// The gradient and the Hessian of the loss, for one row or summed over several.
#[derive(Clone, Copy, Default)]
pub struct Slopes {
    pub first: f64,
    pub second: f64,
}

impl Add for Slopes {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self { first: self.first + other.first, second: self.second + other.second }
    }
}

impl Sub for Slopes {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self { first: self.first - other.first, second: self.second - other.second }
    }
}

/// For each column, the rows that have it and their values, largest first.
pub struct Columns(Vec<Vec<(u32, f32)>>);

impl Columns {
    pub fn new(problem: &Problem<'_>) -> Self {
        let mut columns = vec![Vec::new(); problem.columns];
        for ((row, _), at) in problem.rows.iter().zip(0..) {
            row.iter().for_each(|&(column, value)| columns[column as usize].push((at, value)));
        }
        columns.iter_mut().for_each(|column| column.sort_by(|a, b| b.1.total_cmp(&a.1)));
        Self(columns)
    }
}

/// At a split, values below the threshold go to the node `low`, and the others to `low + 1`.
#[derive(Clone, Copy, Deserialize, Serialize)]
enum Node {
    Leaf(f64),
    Split { column: u32, threshold: f32, low: usize },
}

#[derive(Deserialize, Serialize)]
pub struct Tree(Vec<Node>);

/// The search for one node's best split.
#[derive(Clone, Copy, Default)]
struct Search {
    total: Slopes,
    /// The sums over the current column's entries so far. `least` is the smallest of their values,
    /// or 0 before the first.
    high: Slopes,
    least: f32,
    /// The score to beat. `best` has the column, threshold and high side's sums that reached it.
    score: f64,
    best: Option<(u32, f32, Slopes)>,
}

impl Search {
    fn new(settings: &Boosting, total: Slopes) -> Self {
        Self { total, score: score(settings, total), ..Self::default() }
    }

    /// Tries a split between the entries so far and `next`, the value that follows them.
    #[inline]
    fn consider(&mut self, settings: &Boosting, column: u32, next: f32) {
        let low = self.total - self.high;
        if self.high.second.min(low.second) >= settings.min_child_weight && next < self.least {
            let score = score(settings, self.high) + score(settings, low);
            if score > self.score + MIN_GAIN {
                let threshold = next.midpoint(self.least).max(next.next_up());
                (self.score, self.best) = (score, Some((column, threshold, self.high)));
            }
        }
    }
}

/// XGBoost's structure score, G² / (H + λ): twice the loss reduction from a leaf's best value.
fn score(settings: &Boosting, slopes: Slopes) -> f64 {
    slopes.first * slopes.first / (slopes.second + settings.lambda)
}

impl Tree {
    /// Returns the tree, and its value for each training row.
    pub fn grow(settings: &Boosting, columns: &Columns, slopes: &[Slopes]) -> (Self, Vec<f64>) {
        let total = slopes.iter().fold(Slopes::default(), |sum, row| sum + *row);
        let mut searches = vec![Search::new(settings, total)];
        let mut splits = Vec::new();
        let mut node_of = vec![0; slopes.len()];
        // A column whose rows' Hessians sum to less than `min_child_weight` can split no node.
        let usable = (0..).zip(&columns.0).filter(|(_, entries)| {
            let weight: f64 = entries.iter().map(|(row, _)| slopes[*row as usize].second).sum();
            weight >= settings.min_child_weight
        });
        let usable: Vec<(u32, &Vec<_>)> = usable.collect();
        let mut level = 0..1;
        for _ in 0..settings.max_depth {
            let mut touched = Vec::new();
            for &(column, entries) in &usable {
                for &(row, value) in entries {
                    let node = node_of[row as usize];
                    if node >= level.start {
                        let search = &mut searches[node];
                        if search.least == 0.0 {
                            touched.push(node);
                        }
                        search.consider(settings, column, value);
                        (search.high, search.least) = (search.high + slopes[row as usize], value);
                    }
                }
                for node in touched.drain(..) {
                    searches[node].consider(settings, column, 0.0);
                    (searches[node].high, searches[node].least) = (Slopes::default(), 0.0);
                }
            }
            for node in level.clone() {
                let Search { total, best, .. } = searches[node];
                let Some((column, threshold, high)) = best else { continue };
                let low = searches.len();
                searches.extend([total - high, high].map(|side| Search::new(settings, side)));
                splits.push((node, Node::Split { column, threshold, low }));
                node_of.iter_mut().for_each(|at| *at = if *at == node { low } else { *at });
                let entries = columns.0[column as usize].iter();
                for (row, _) in entries.take_while(|(_, value)| *value >= threshold) {
                    node_of[*row as usize] += usize::from(node_of[*row as usize] == low);
                }
            }
            level = level.end..searches.len();
            if level.is_empty() {
                break;
            }
        }
        let step = |Search { total, .. }: &Search| {
            -settings.learning_rate * total.first / (total.second + settings.lambda)
        };
        let mut nodes: Vec<Node> = searches.iter().map(|node| Node::Leaf(step(node))).collect();
        splits.into_iter().for_each(|(node, split)| nodes[node] = split);
        (Self(nodes), node_of.into_iter().map(|node| step(&searches[node])).collect())
    }

    pub fn value(&self, row: &Row) -> f64 {
        let mut node = 0;
        loop {
            match self.0[node] {
                Node::Leaf(value) => return value,
                Node::Split { column, threshold, low } => {
                    let found = row.binary_search_by_key(&column, |(column, _)| *column);
                    node = low + usize::from(found.is_ok_and(|at| row[at].1 >= threshold));
                }
            }
        }
    }
}
