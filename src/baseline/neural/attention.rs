//! Multi-head dot-product attention within each sequence.

use std::iter::repeat;
use std::ops::Range;

use candle_core::{D, Result, Tensor};
use candle_nn::ops::softmax;

use super::lengths::{Lengths, select};

/// Which rows attend to which. A sequence may have fewer queries than keys.
pub struct Attention<'a> {
    pub queries: &'a Lengths,
    pub keys: &'a Lengths,
    pub heads: usize,
    /// What the dot products are multiplied by.
    pub scale: f64,
}

impl Attention<'_> {
    /// Takes queries, keys and values of equal width, and returns a row for each query.
    /// The sequences are padded to one length, and the padding is masked.
    pub fn forward(&self, [queries, keys, values]: [&Tensor; 3]) -> Result<Tensor> {
        let (count, width) = (self.keys.0.len(), queries.dim(1)?);
        let pad = |rows: &Tensor, lengths: &Lengths| {
            let longest = lengths.longest();
            let fill = |span: Range<usize>| span.clone().chain(repeat(span.end - 1)).take(longest);
            let rows = select(rows, lengths.spans().flat_map(fill))?;
            let rows = rows.reshape((count, longest, self.heads, width / self.heads))?;
            rows.transpose(1, 2)?.contiguous()
        };
        let scores = pad(queries, self.queries)?.matmul(&pad(keys, self.keys)?.t()?)?;
        let longest = self.keys.longest();
        let hide =
            |&length: &usize| (0..longest).map(move |at| if at < length { 0.0 } else { -1e30f32 });
        let mask = Tensor::from_iter(self.keys.0.iter().flat_map(hide), keys.device())?;
        let mask = mask.reshape((count, 1, 1, longest))?;
        // candle's faster `softmax_last_dim` has no gradient.
        let shares = softmax(&(scores * self.scale)?.broadcast_add(&mask)?, D::Minus1)?;
        let mixed = shares.matmul(&pad(values, self.keys)?)?;
        let longest = self.queries.longest();
        let real =
            self.queries.0.iter().enumerate().flat_map(|(at, n)| at * longest..at * longest + n);
        select(&mixed.transpose(1, 2)?.reshape((count * longest, width))?, real)
    }
}
