//! Arithmetic on slices, written so that the compiler vectorises it.

/// Independent partial sums. A single one would force the additions into sequence.
const LANES: usize = 16;

#[inline]
pub fn dot(left: &[f32], right: &[f32]) -> f32 {
    let (left, left_rest) = left.as_chunks::<LANES>();
    let (right, right_rest) = right.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    for (left, right) in left.iter().zip(right) {
        for lane in 0..LANES {
            sums[lane] += left[lane] * right[lane];
        }
    }
    let rest = left_rest.iter().zip(right_rest).map(|(&left, &right)| left * right);
    sums.into_iter().chain(rest).sum()
}

/// `sum += scale * term`.
#[inline]
pub fn add_scaled(sum: &mut [f32], scale: f32, term: &[f32]) {
    sum.iter_mut().zip(term).for_each(|(sum, term)| *sum += scale * term);
}

/// Turns scores into probabilities, in place.
pub fn softmax(scores: &mut [f64]) {
    let top = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    scores.iter_mut().for_each(|score| *score = (*score - top).exp());
    let total: f64 = scores.iter().sum();
    scores.iter_mut().for_each(|score| *score /= total);
}

/// One step of Adam (Kingma and Ba, 2015), with its usual constants.
#[derive(Clone, Copy)]
pub struct AdamStep {
    pub rate: f32,
    pub correction: f32,
}

impl AdamStep {
    pub const MEAN_DECAY: f32 = 0.9;
    pub const SQUARE_DECAY: f32 = 0.999;
    pub const EPSILON: f32 = 1e-8;

    /// The step with this `number`, counted from 1.
    pub fn new(rate: f32, number: usize) -> Self {
        let warmed = |decay: f32| 1.0 - decay.powf(number as f32);
        let correction = warmed(Self::SQUARE_DECAY).recip();
        Self { rate: rate / warmed(Self::MEAN_DECAY), correction }
    }

    /// Updates the running moments of one gradient, and returns what to take from its weight.
    #[inline]
    pub fn apply(self, gradient: f32, mean: &mut f32, square: &mut f32) -> f32 {
        // Moments that decay into subnormal numbers slow some processors a hundredfold.
        let flush = |value: f32| if value.abs() < 1e-30 { 0.0 } else { value };
        *mean = flush(*mean + (1.0 - Self::MEAN_DECAY) * (gradient - *mean));
        *square = flush(*square + (1.0 - Self::SQUARE_DECAY) * (gradient * gradient - *square));
        self.rate * *mean / ((*square * self.correction).sqrt() + Self::EPSILON)
    }
}
