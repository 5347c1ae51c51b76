//! Layers that several networks use.

use anyhow::Result;
use candle_core::Tensor;
use rand::Rng;

use super::attention::Attention;
use super::lengths::Batch;
use super::params::Params;
use crate::baseline::Random;

/// The random generator for dropout in one forward pass, or `None` outside training.
pub struct Noise(pub Option<Random>);

impl Noise {
    /// While training, applies dropout with `rate` rounded down to a multiple of 1/256.
    pub fn dropout(&mut self, rows: Tensor, rate: f64) -> Result<Tensor> {
        let cut = (rate * 256.0) as u8;
        let Some(noise) = self.0.as_mut().filter(|_| cut > 0) else { return Ok(rows) };
        let mut draws = vec![0; rows.elem_count()];
        noise.fill_bytes(&mut draws);
        let boost = 256.0 / (256.0 - f32::from(cut));
        let mask = draws.iter().map(|&draw| if draw < cut { 0.0 } else { boost }).collect();
        Ok(rows.mul(&Tensor::from_vec(mask, rows.shape(), rows.device())?)?)
    }
}

/// A fully connected layer.
pub struct Dense {
    /// (outputs, inputs).
    pub weight: Tensor,
    pub bias: Tensor,
}

impl Dense {
    pub fn new(params: &mut Params, name: &str, inputs: usize, outputs: usize) -> Result<Self> {
        Self::drawn(params, name, (outputs, inputs), 1.0)
    }

    /// The output layer. Its initial weights are small, so that its first noisy gradients do not
    /// disturb the pretrained layers.
    pub fn head(params: &mut Params, inputs: usize, outputs: usize) -> Result<Self> {
        Self::drawn(params, "head", (outputs, inputs), 0.2)
    }

    fn drawn(params: &mut Params, name: &str, shape: (usize, usize), gain: f32) -> Result<Self> {
        let weight = params.drawn(&format!("{name}.weight"), shape, gain)?;
        Ok(Self { weight, bias: params.vector(&format!("{name}.bias"), &vec![0.0; shape.0])? })
    }

    pub fn forward(&self, rows: &Tensor) -> Result<Tensor> {
        Ok(rows.matmul(&self.weight.t()?)?.broadcast_add(&self.bias)?)
    }
}

/// Multi-head attention with its four projections.
pub struct MultiHead {
    pub query: Dense,
    pub key: Dense,
    pub value: Dense,
    pub output: Dense,
    pub heads: usize,
}

impl MultiHead {
    /// Takes queries from `asking`, and keys and values from the same sequence of `asked`.
    pub fn forward(&self, asking: Batch<'_>, asked: Batch<'_>) -> Result<Tensor> {
        let ((asking, queries), (asked, keys)) = (asking, asked);
        let scale = ((asked.dim(1)? / self.heads) as f64).sqrt().recip();
        let attention = Attention { queries, keys, heads: self.heads, scale };
        let inputs =
            [&self.query.forward(asking)?, &self.key.forward(asked)?, &self.value.forward(asked)?];
        self.output.forward(&attention.forward(inputs)?)
    }
}
