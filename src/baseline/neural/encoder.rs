//! The embeddings and layers of a BERT-style encoder.

use anyhow::Result;
use candle_core::{Device, Tensor};

use super::layers::{Dense, MultiHead, Noise};
use super::lengths::Batch;
use super::params::Params;
use super::pretrained::Pretrained;

/// Reads a checkpoint's tensors, as constants or to be trained.
pub struct Loader<'a> {
    pub pretrained: &'a Pretrained,
    pub device: Device,
    /// The parameters that loaded tensors are added to for training, or `None` to keep them frozen.
    pub params: Option<&'a mut Params>,
}

impl Loader<'_> {
    fn tensor(&mut self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let tensor = self.pretrained.tensor(name, shape, &self.device)?;
        match &mut self.params {
            Some(params) => params.adopt(name, &tensor),
            None => Ok(tensor),
        }
    }

    fn dense(&mut self, name: &str, inputs: usize, outputs: usize) -> Result<Dense> {
        let weight = self.tensor(&format!("{name}.weight"), &[outputs, inputs])?;
        Ok(Dense { weight, bias: self.tensor(&format!("{name}.bias"), &[outputs])? })
    }

    fn norm(&mut self, name: &str) -> Result<Norm> {
        let config = &self.pretrained.config;
        Ok(Norm {
            gain: self.tensor(&format!("{name}.LayerNorm.weight"), &[config.hidden_size])?,
            bias: self.tensor(&format!("{name}.LayerNorm.bias"), &[config.hidden_size])?,
            epsilon: config.layer_norm_eps,
        })
    }

    /// The layer at `index`, counted from 0.
    pub fn layer(&mut self, index: usize, dropout: f64) -> Result<Layer> {
        let config = &self.pretrained.config;
        let (width, inner) = (config.hidden_size, config.intermediate_size);
        let name = |part: &str| format!("encoder.layer.{index}.{part}");
        Ok(Layer {
            attention: MultiHead {
                query: self.dense(&name("attention.self.query"), width, width)?,
                key: self.dense(&name("attention.self.key"), width, width)?,
                value: self.dense(&name("attention.self.value"), width, width)?,
                output: self.dense(&name("attention.output.dense"), width, width)?,
                heads: config.num_attention_heads,
            },
            attention_norm: self.norm(&name("attention.output"))?,
            widen: self.dense(&name("intermediate.dense"), width, inner)?,
            narrow: self.dense(&name("output.dense"), inner, width)?,
            output_norm: self.norm(&name("output"))?,
            dropout,
        })
    }

    /// The embeddings of these texts, as input to the first layer. Every token type is 0.
    pub fn embed(&mut self, texts: &[&[u32]]) -> Result<Tensor> {
        let first = self.pretrained.config.first_position();
        let rows = |table: &str, rows: Vec<usize>| {
            let name = format!("embeddings.{table}_embeddings.weight");
            self.pretrained.rows(&name, rows, &self.device)
        };
        let words = rows("word", texts.concat().iter().map(|&id| id as usize).collect())?;
        let positions = texts.iter().flat_map(|ids| first..first + ids.len()).collect();
        let sum = (words + rows("position", positions)?)?;
        let sum = sum.broadcast_add(&rows("token_type", vec![0])?)?;
        self.norm("embeddings")?.forward(&sum)
    }
}

struct Norm {
    gain: Tensor,
    bias: Tensor,
    epsilon: f32,
}

impl Norm {
    fn forward(&self, rows: &Tensor) -> Result<Tensor> {
        // candle's faster `LayerNorm` has no gradient.
        Ok(candle_nn::ops::layer_norm_slow(rows, &self.gain, &self.bias, self.epsilon)?)
    }
}

/// Self-attention, then a feed-forward block, each added to its input and normalised.
pub struct Layer {
    attention: MultiHead,
    attention_norm: Norm,
    widen: Dense,
    narrow: Dense,
    output_norm: Norm,
    dropout: f64,
}

impl Layer {
    /// The output for the rows `wanted`, which attend to `all`. They may be the whole input, or
    /// only some rows of each sequence.
    pub fn forward(&self, wanted: Batch<'_>, all: Batch<'_>, noise: &mut Noise) -> Result<Tensor> {
        let mixed = noise.dropout(self.attention.forward(wanted, all)?, self.dropout)?;
        let rows = self.attention_norm.forward(&(mixed + wanted.0)?)?;
        let wide = self.widen.forward(&rows)?.gelu_erf()?;
        let change = self.narrow.forward(&wide)?;
        self.output_norm.forward(&(noise.dropout(change, self.dropout)? + rows)?)
    }
}
