//! A network's trainable tensors. They are initialised here, since candle's CPU generator takes no
//! seed.

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor, Var};
use rand::RngExt;

use crate::baseline::{Random, random};

/// The entries of each tensor, in the order in which the network made them.
pub type Weights = Vec<Vec<f32>>;

pub struct Param {
    pub name: String,
    pub var: Var,
    pub pretrained: bool,
}

pub struct Params {
    pub device: Device,
    pub all: Vec<Param>,
    random: Random,
}

impl Params {
    pub fn new(device: &Device, seed: u64) -> Self {
        Self { device: device.clone(), all: Vec::new(), random: random(seed, "weights") }
    }

    /// A trainable copy of a pretrained tensor.
    pub fn adopt(&mut self, name: &str, start: &Tensor) -> Result<Tensor> {
        self.add(name, start, true)
    }

    /// A new vector with these entries.
    pub fn vector(&mut self, name: &str, entries: &[f32]) -> Result<Tensor> {
        self.add(name, &Tensor::new(entries, &self.device)?, false)
    }

    /// A new matrix, drawn from Glorot's uniform distribution times `gain`.
    pub fn drawn(&mut self, name: &str, shape: (usize, usize), gain: f32) -> Result<Tensor> {
        let bound = gain * (6.0 / (shape.0 + shape.1) as f32).sqrt();
        let entries = (0..shape.0 * shape.1).map(|_| self.random.random_range(-bound..bound));
        let start = Tensor::from_vec(entries.collect(), shape, &self.device)?;
        self.add(name, &start, false)
    }

    fn add(&mut self, name: &str, start: &Tensor, pretrained: bool) -> Result<Tensor> {
        let var = Var::from_tensor(start)?;
        let tensor = var.as_tensor().clone();
        self.all.push(Param { name: name.to_owned(), var, pretrained });
        Ok(tensor)
    }

    pub fn vars(&self) -> impl Iterator<Item = &Var> {
        self.all.iter().map(|param| &param.var)
    }
}

pub fn snapshot<'a>(vars: impl Iterator<Item = &'a Var>) -> Result<Weights> {
    vars.map(|var| Ok(var.flatten_all()?.to_vec1()?)).collect()
}

pub fn restore<'a>(vars: impl Iterator<Item = &'a Var>, weights: Weights) -> Result<()> {
    let vars: Vec<&Var> = vars.collect();
    ensure!(vars.len() == weights.len(), "the cached weights are of another network");
    for (var, entries) in vars.into_iter().zip(weights) {
        var.set(&Tensor::from_vec(entries, var.shape(), var.device())?)?;
    }
    Ok(())
}
