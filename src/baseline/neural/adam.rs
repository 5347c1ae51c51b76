//! AdamW with gradient clipping. Unlike candle's, its state can be saved.

use anyhow::{Context, Result, ensure};
use candle_core::backprop::GradStore;
use candle_core::{Tensor, Var};

use super::params::{Param, Params};
use crate::baseline::vector::AdamStep;

/// The global L2 norm to which the gradient is clipped.
const MAX_NORM: f32 = 1.0;
/// Applied to pretrained matrices, as in BERT's fine-tuning.
const WEIGHT_DECAY: f32 = 0.01;

pub struct Adam {
    /// For each tensor, Adam's first moment and then its second.
    pub moments: Vec<Var>,
}

impl Adam {
    pub fn new(params: &Params) -> Result<Self> {
        let zeros = |var: &Var| Var::zeros(var.shape(), var.dtype(), var.device());
        let moments = params.vars().flat_map(|var| [zeros(var), zeros(var)]);
        Ok(Self { moments: moments.collect::<Result<_, _>>()? })
    }

    /// Takes the step with this `number`, counted from 1. `rate` gives each tensor's learning rate.
    pub fn step(
        &self,
        params: &Params,
        gradients: &GradStore,
        number: usize,
        rate: impl Fn(&Param) -> f32,
    ) -> Result<()> {
        let gradient = |param: &Param| {
            gradients.get(&param.var).with_context(|| format!("{} got no gradient", param.name))
        };
        let gradients: Vec<&Tensor> = params.all.iter().map(gradient).collect::<Result<_>>()?;
        let squares = gradients.iter().map(|one| one.sqr()?.sum_all()?.to_scalar::<f32>());
        let norm = squares.sum::<Result<f32, _>>()?.sqrt();
        ensure!(norm.is_finite(), "training diverged; lower `learning_rate`");
        // Detached tensors build no graph, so each intermediate result is freed at once.
        let times = |tensor: &Tensor, factor: f32| tensor.detach() * f64::from(factor);
        let blend = |moment: &Var, decay: f32, new: &Tensor| {
            moment.set(&(times(moment, decay)? + times(new, 1.0 - decay)?)?)
        };
        let tensors = params.all.iter().zip(gradients).zip(self.moments.as_chunks().0);
        for ((param, gradient), [mean, square]) in tensors {
            let gradient = times(gradient, (MAX_NORM / norm).min(1.0))?;
            blend(mean, AdamStep::MEAN_DECAY, &gradient)?;
            blend(square, AdamStep::SQUARE_DECAY, &gradient.sqr()?)?;
            let step = AdamStep::new(rate(param), number);
            let spread = (times(square, step.correction)?.sqrt()? + f64::from(AdamStep::EPSILON))?;
            let change = (times(mean, step.rate)? / spread)?;
            let decay = f32::from(param.pretrained && param.var.rank() == 2) * WEIGHT_DECAY;
            param.var.set(&(times(&param.var, 1.0 - decay * rate(param))? - change)?)?;
        }
        Ok(())
    }
}
