//! Reductions over a row of logits, written so that the compiler vectorises them.

use pulp::Arch;

use super::Token;

/// Independent maxima, so that no comparison waits for the one before it.
const LANE_COUNT: usize = 32;

/// Logits that are reduced together, in 32 bits. They stay in the L1 cache between the two passes.
const BLOCK_LENGTH: usize = 2048;

/// The natural logarithm of the sum of the exponentials of `logits`. A NaN propagates.
pub(crate) fn log_sum_exp(logits: &[f32]) -> f32 {
    Arch::new().dispatch(
        #[inline(always)]
        || {
            // `total` is the sum so far, divided by the exponential of the finite `maximum`.
            let (mut maximum, mut total) = (f32::MIN, 0.0);
            for block in logits.chunks(BLOCK_LENGTH) {
                let block_maximum = find_maximum(block);
                if block_maximum > maximum {
                    total *= (f64::from(maximum) - f64::from(block_maximum)).exp();
                    maximum = block_maximum;
                }
                let mut sum = 0f32;
                for logit in block {
                    sum = sum.algebraic_add(exp_non_positive(logit - maximum));
                }
                total += f64::from(sum);
            }
            maximum + total.ln() as f32
        },
    )
}

/// The first token with the largest of the `logits`.
pub(crate) fn argmax(logits: &[f32]) -> Token {
    let maximum = Arch::new().dispatch(
        #[inline(always)]
        || find_maximum(logits),
    );
    logits.iter().position(|&logit| logit == maximum).unwrap_or(0) as Token
}

/// The largest of the `logits`, ignoring NaNs.
#[inline(always)]
fn find_maximum(logits: &[f32]) -> f32 {
    let (vectors, remainder) = logits.as_chunks::<LANE_COUNT>();
    let mut maxima = [f32::NEG_INFINITY; LANE_COUNT];
    for vector in vectors {
        for (maximum, &logit) in maxima.iter_mut().zip(vector) {
            *maximum = if logit > *maximum { logit } else { *maximum };
        }
    }
    maxima.iter().chain(remainder).copied().fold(f32::NEG_INFINITY, f32::max)
}

/// `exp(x)` for `x <= 0`, with a relative error under 1e-6 near 0. `f32::exp` is a scalar call.
#[inline(always)]
fn exp_non_positive(x: f32) -> f32 {
    /// Adding this rounds to an integer, and leaves it in the low bits with the exponent's bias.
    const ROUNDING_BIAS: f32 = (3 << 22) as f32 + 127.0;
    let exponent = x * std::f32::consts::LOG2_E;
    // The bound keeps the result a normal number. Unlike `f32::max`, it keeps a NaN.
    let exponent = if exponent < -120.0 { -120.0 } else { exponent };
    let rounded = exponent + ROUNDING_BIAS;
    let r = (exponent - (rounded - ROUNDING_BIAS)) * std::f32::consts::LN_2;
    let mut series = 1f32 / 720.0;
    for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = series.algebraic_mul(r).algebraic_add(coefficient);
    }
    series.algebraic_mul(f32::from_bits(rounded.to_bits() << 23))
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn reductions_match_double_precision_for_any_length_and_spread() {
        let random = &mut ChaCha8Rng::seed_from_u64(0);
        for length in [1, 15, 16, 33, 2047, 2049, 128_256] {
            for spread in [0.01, 1.0, 30.0, 1e4] {
                let logits: Vec<f32> =
                    (0..length).map(|_| random.random_range(-spread..spread)).collect();
                let maximum = logits[argmax(&logits) as usize];
                assert!(logits.iter().all(|&logit| logit <= maximum));
                let terms =
                    logits.iter().map(|&logit| (f64::from(logit) - f64::from(maximum)).exp());
                let expected = f64::from(maximum) + terms.sum::<f64>().ln();
                let error = (f64::from(log_sum_exp(&logits)) - expected).abs();
                assert!(error <= 2e-7 * expected.abs().max(5.0), "{length}, {spread}: {error}");
            }
        }
    }

    #[test]
    fn a_nan_or_an_overflow_propagates_and_a_masked_logit_adds_nothing() {
        for index in [0, 20, 39] {
            let reduce_with = |value| {
                let mut logits = [0.0; 40];
                logits[index] = value;
                log_sum_exp(&logits)
            };
            assert!(reduce_with(f32::NAN).is_nan() && reduce_with(f32::INFINITY).is_nan());
            assert!((reduce_with(f32::NEG_INFINITY) - 39f32.ln()).abs() < 1e-6);
        }
    }
}
