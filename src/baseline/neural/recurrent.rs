//! The three LSTM networks of the SMS paper, which `docs/baselines.md` cites.

use anyhow::{Result, ensure};
use candle_core::Tensor;
use serde::{Deserialize, Serialize};

use super::attention::Attention;
use super::layers::{Dense, Noise};
use super::lengths::Lengths;
use super::params::Params;
use super::recurrence::lstm;

/// How the LSTM's states are pooled into one vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Architecture {
    /// The last state.
    Plain,
    /// The mean of the states after self-attention (the paper's Figure 1).
    Attention,
    /// The `Attention` vector, concatenated with the mean state of a second LSTM (Figure 2).
    Parallel,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Shape {
    architecture: Architecture,
    /// The size of a dense layer before the LSTM, if there is one.
    projection: Option<usize>,
    units: usize,
    /// The size of a dense ReLU layer before the output, if there is one.
    dense: Option<usize>,
    /// The dropout rate on the LSTM's input.
    input_dropout: f64,
    /// The dropout rate after the LSTM and after `dense`.
    dropout: f64,
}

impl Default for Shape {
    fn default() -> Self {
        Self {
            architecture: Architecture::Plain,
            projection: None,
            units: 150,
            dense: None,
            input_dropout: 0.0,
            dropout: 0.2,
        }
    }
}

impl Shape {
    pub fn check(&self) -> Result<()> {
        let mut sizes = [self.projection, Some(self.units), self.dense].into_iter().flatten();
        let sizes_fit = sizes.all(|size| (1..=4096).contains(&size));
        ensure!(sizes_fit, "`projection`, `units` and `dense` must be from 1 to 4096");
        let rates_fit = [self.input_dropout, self.dropout].iter().all(|r| (0.0..1.0).contains(r));
        ensure!(rates_fit, "a dropout must be from 0 to below 1");
        Ok(())
    }
}

/// From word vectors to the LSTM's states.
struct Path {
    projection: Option<Dense>,
    input: Dense,
    recurrent: Tensor,
    dropout: f64,
}

impl Path {
    fn new(params: &mut Params, name: &str, shape: &Shape, width: usize) -> Result<Self> {
        let (units, inputs) = (shape.units, shape.projection.unwrap_or(width));
        let project = |size| Dense::new(params, &format!("{name}.projection"), width, size);
        let projection = shape.projection.map(project).transpose()?;
        let named = |tensor: &str| format!("{name}.lstm.{tensor}_l0");
        let weight = params.drawn(&named("weight_ih"), (4 * units, inputs), 1.0)?;
        // As in Keras, the forget gate's bias starts at 1.
        let bias: Vec<f32> = (0..4 * units).map(|at| f32::from(at / units == 1)).collect();
        let input = Dense { weight, bias: params.vector(&named("bias_ih"), &bias)? };
        let recurrent = params.drawn(&named("weight_hh"), (4 * units, units), 1.0)?;
        Ok(Self { projection, input, recurrent, dropout: shape.input_dropout })
    }

    fn forward(&self, words: &Tensor, lengths: &Lengths, noise: &mut Noise) -> Result<Tensor> {
        let rows =
            self.projection.as_ref().map_or(Ok(words.clone()), |dense| dense.forward(words))?;
        let gates = self.input.forward(&noise.dropout(rows, self.dropout)?)?;
        Ok(lstm(&gates, &self.recurrent, lengths)?)
    }
}

pub struct Recurrent {
    shape: Shape,
    first: Path,
    second: Option<Path>,
    dense: Option<Dense>,
    head: Dense,
}

impl Recurrent {
    /// A network from word vectors of this `width` to `outputs` scores.
    pub fn new(params: &mut Params, shape: &Shape, width: usize, outputs: usize) -> Result<Self> {
        let parallel = shape.architecture == Architecture::Parallel;
        let summary = shape.units * (1 + usize::from(parallel));
        Ok(Self {
            shape: shape.clone(),
            first: Path::new(params, "first", shape, width)?,
            second: parallel.then(|| Path::new(params, "second", shape, width)).transpose()?,
            dense: shape.dense.map(|n| Dense::new(params, "dense", summary, n)).transpose()?,
            head: Dense::head(params, shape.dense.unwrap_or(summary), outputs)?,
        })
    }

    /// Takes a row for each word, and gives a row of logits for each text.
    pub fn forward(&self, words: &Tensor, lengths: &Lengths, noise: &mut Noise) -> Result<Tensor> {
        let (shape, rate) = (&self.shape, self.shape.dropout);
        let states = self.first.forward(words, lengths, noise)?;
        let mut summary = if shape.architecture == Architecture::Plain {
            noise.dropout(lengths.last(&states)?, rate)?
        } else {
            // Keras's attention layer: one head, no weights and no scaling.
            let attention = Attention { queries: lengths, keys: lengths, heads: 1, scale: 1.0 };
            let states = noise.dropout(states, rate)?;
            lengths.mean(&attention.forward([&states; 3])?)?
        };
        if let Some(path) = &self.second {
            let states = path.forward(words, lengths, noise)?;
            summary = Tensor::cat(&[summary, lengths.mean(&noise.dropout(states, rate)?)?], 1)?;
        }
        if let Some(dense) = &self.dense {
            summary = noise.dropout(dense.forward(&summary)?.relu()?, rate)?;
        }
        self.head.forward(&summary)
    }
}
