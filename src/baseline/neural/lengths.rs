//! How a batch, a matrix with a row for each token and no padding, divides into sequences.

use std::ops::Range;

use candle_core::{Result, Tensor};

/// The length of each sequence, at least 1.
#[derive(Clone, Debug)]
pub struct Lengths(pub Vec<usize>);

/// The rows of a batch, with the sequences that they form.
pub type Batch<'a> = (&'a Tensor, &'a Lengths);

impl Lengths {
    /// The rows of each sequence.
    pub fn spans(&self) -> impl Iterator<Item = Range<usize>> {
        self.0.iter().scan(0, |end, length| {
            *end += length;
            Some(*end - length..*end)
        })
    }

    pub fn longest(&self) -> usize {
        self.0.iter().copied().max().unwrap_or(0)
    }

    /// Cuts `values`, whose rows have `width` entries, into a part for each sequence.
    pub fn split<'a>(&self, mut values: &'a mut [f32], width: usize) -> Vec<&'a mut [f32]> {
        let mut part = |length| values.split_off_mut(..length * width).expect("the rows are there");
        self.0.iter().map(|&length| part(length)).collect()
    }

    /// Each sequence's first row.
    pub fn first(&self, rows: &Tensor) -> Result<Tensor> {
        select(rows, self.spans().map(|span| span.start))
    }

    /// Each sequence's last row.
    pub fn last(&self, rows: &Tensor) -> Result<Tensor> {
        select(rows, self.spans().map(|span| span.end - 1))
    }

    /// The mean of each sequence's rows.
    pub fn mean(&self, rows: &Tensor) -> Result<Tensor> {
        let (count, device) = (self.0.len(), rows.device());
        let owners = (0u32..).zip(&self.0).flat_map(|(at, &n)| std::iter::repeat_n(at, n));
        let sums = Tensor::zeros((count, rows.dim(1)?), rows.dtype(), device)?;
        let sums = sums.index_add(&Tensor::from_iter(owners, device)?, rows, 0)?;
        let shares = self.0.iter().map(|&length| (length as f32).recip()).collect();
        sums.broadcast_mul(&Tensor::from_vec(shares, (count, 1), device)?)
    }
}

/// The rows at `indices`.
pub fn select(rows: &Tensor, indices: impl Iterator<Item = usize>) -> Result<Tensor> {
    rows.index_select(&Tensor::from_iter(indices.map(|at| at as u32), rows.device())?, 0)
}
