//! A checkpoint's rotary embeddings, as the settings and tensors of a GGUF.

use std::f64::consts::TAU;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::family::{Family, RopeTensors};
use crate::engine::llama::gguf::Value;

/// transformers' `rope_parameters`, with what older checkpoints keep beside them.
#[derive(Clone, Debug, Deserialize)]
pub struct Rope {
    rope_type: Option<String>,
    r#type: Option<String>,
    rope_theta: Option<f64>,
    partial_rotary_factor: Option<f64>,
    factor: Option<f64>,
    low_freq_factor: Option<f64>,
    high_freq_factor: Option<f64>,
    attention_factor: Option<f64>,
    original_max_position_embeddings: Option<f64>,
    #[serde(default)]
    long_factor: Vec<f32>,
    #[serde(default)]
    short_factor: Vec<f32>,
}

/// Entries for a GGUF's header, and named tensors with a divisor for each rotary frequency.
pub type Rotary = (Vec<(&'static str, Value)>, Vec<(&'static str, Vec<f32>)>);

impl Rope {
    /// The settings and tensors that the family's graph needs for heads of this size. `context` is
    /// the model's context length.
    pub fn rotary(&self, family: &Family, head: usize, context: u32) -> Result<Rotary> {
        let pairs = (head as f64 * self.partial_rotary_factor.unwrap_or(1.0)) as usize / 2;
        ensure!(2 * pairs == head || family.rotates_part, "partial rotary embeddings");
        let (theta, factor) = (self.rope_theta.unwrap_or(10_000.0), self.factor.unwrap_or(8.0));
        let mut keys = vec![
            ("rope.dimension_count", Value::Number(2 * pairs as u32)),
            ("rope.freq_base", Value::Real(theta as f32)),
        ];
        let (low, high) =
            (self.low_freq_factor.unwrap_or(1.0), self.high_freq_factor.unwrap_or(4.0));
        let llama3 = |pair: usize| {
            let wavelength = TAU * theta.powf(pair as f64 / pairs as f64);
            let turns = self.original_max_position_embeddings.unwrap_or(8192.0) / wavelength;
            let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
            (1.0 / ((1.0 - kept) / factor + kept)) as f32
        };
        let kind = self.rope_type.as_deref().or(self.r#type.as_deref()).unwrap_or("default");
        let tensors = match kind {
            "default" => Vec::new(),
            "linear" => {
                keys.push(("rope.scaling.factor", Value::Real(factor as f32)));
                Vec::new()
            }
            "llama3" if family.rope_tensors == Some(RopeTensors::Llama3) => {
                vec![("rope_freqs", (0..pairs).map(llama3).collect())]
            }
            "longrope" | "su" if family.rope_tensors == Some(RopeTensors::Longrope) => {
                let original = self
                    .original_max_position_embeddings
                    .context("LongRoPE with no original length")?;
                let whole = self.long_factor.len() == pairs && self.short_factor.len() == pairs;
                ensure!(whole, "LongRoPE without {pairs} long and short factors");
                let stretch = self.factor.unwrap_or(f64::from(context) / original).max(1.0);
                let scale =
                    self.attention_factor.unwrap_or((1.0 + stretch.ln() / original.ln()).sqrt());
                keys.push(("rope.scaling.original_context_length", Value::Number(original as u32)));
                keys.push(("rope.scaling.attn_factor", Value::Real(scale as f32)));
                vec![
                    ("rope_factors_long", self.long_factor.clone()),
                    ("rope_factors_short", self.short_factor.clone()),
                ]
            }
            _ => bail!("rope scaling of type `{kind}`"),
        };
        Ok((keys, tensors))
    }
}
