//! The recurrent part of an LSTM, as one operation with a custom backward pass.
//!
//! Composing it from candle's operations makes training more than twice as slow. It is too small
//! and too sequential to gain from a GPU.

use std::f32::consts::{LN_2, LOG2_E};
use std::sync::OnceLock;

use candle_core::{CpuStorage, CustomOp2, Device, Layout, Result, Shape, Tensor};
use rayon::prelude::*;

use super::lengths::{Lengths, select};
use crate::baseline::vector::add_scaled;

/// The sequences that one thread steps through together.
const GROUP: usize = 16;

/// The hidden state after each token.
///
/// `gates` is (tokens, 4 × units): the input's contribution to the input, forget, cell and output
/// gates. `weight` is (4 × units, units), and gives the previous hidden state's contribution.
pub fn lstm(gates: &Tensor, weight: &Tensor, lengths: &Lengths) -> Result<Tensor> {
    let units = weight.dim(1)?;
    let recurrence = Recurrence { lengths: lengths.clone(), units, trace: OnceLock::new() };
    // Every time step multiplies by the weights, which is fastest when they are stored transposed.
    gates.contiguous()?.apply_op2(&weight.t()?.contiguous()?, recurrence)
}

struct Recurrence {
    lengths: Lengths,
    units: usize,
    /// What the forward pass leaves for the backward pass.
    trace: OnceLock<Trace>,
}

/// For each token, the gates' activations and the cell state.
struct Trace {
    gates: Vec<f32>,
    cells: Vec<f32>,
}

/// `eˣ` to a few parts in a million, without branches or library calls, so that loops over it
/// vectorise. `x` is clamped to ±40, which keeps products of the results clear of subnormal
/// numbers.
#[inline(always)]
fn exp(x: f32) -> f32 {
    // Adding this leaves the nearest integer in the low bits of the mantissa.
    const ROUNDER: f32 = 12_582_912.0;
    let x = x.clamp(-40.0, 40.0);
    let shifted = x * LOG2_E + ROUNDER;
    let rest = x - (shifted - ROUNDER) * LN_2;
    let taylor = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let small = taylor.into_iter().fold(1.0 / 720.0, |sum: f32, term| sum * rest + term);
    small * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23)
}

#[inline(always)]
fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

#[inline(always)]
fn tanh(x: f32) -> f32 {
    2.0 * sigmoid(2.0 * x) - 1.0
}

/// `product = left · right` on this thread, for row-major matrices. `left` has `rows` rows.
fn multiply(product: &mut [f32], left: &[f32], right: &[f32], rows: usize) {
    let (m, k, n) = (rows, left.len() / rows, product.len() / rows);
    assert_eq!(right.len(), k * n);
    let (a, b, c) = (left.as_ptr(), right.as_ptr(), product.as_mut_ptr());
    let [a_row, b_row] = [k as isize, n as isize];
    // SAFETY: the three slices hold at least m × k, k × n and m × n entries.
    unsafe { matrixmultiply::sgemm(m, k, n, 1.0, a, a_row, 1, b, b_row, 1, 0.0, c, b_row, 1) };
}

fn quarters(gates: &[f32], units: usize) -> [&[f32]; 4] {
    [0, 1, 2, 3].map(|at| &gates[at * units..][..units])
}

/// One time step of one sequence. `gates` holds pre-activations on entry and activations on return.
fn step(gates: &mut [f32], cell: &mut [f32], state: &mut [f32]) {
    let units = cell.len();
    // tanh(x) is 2σ(2x) − 1, so one long loop serves all four gates.
    gates[2 * units..3 * units].iter_mut().for_each(|gate| *gate *= 2.0);
    gates.iter_mut().for_each(|gate| *gate = sigmoid(*gate));
    gates[2 * units..3 * units].iter_mut().for_each(|gate| *gate = 2.0 * *gate - 1.0);
    let ([input, forget, content, output], state) = (quarters(gates, units), &mut state[..units]);
    for at in 0..units {
        cell[at] = forget[at] * cell[at] + input[at] * content[at];
        state[at] = output[at] * tanh(cell[at]);
    }
}

/// The backward pass of [`step`]. From the gradients of the hidden state and the cell, it computes
/// those of the gates' pre-activations and of the previous cell, `before`.
fn step_back(
    gates: &[f32],
    [before, cell]: [&[f32]; 2],
    of_state: &[f32],
    of_cell: &mut [f32],
    of_gates: &mut [f32],
) {
    let units = of_cell.len();
    let [input, forget, content, output] = quarters(gates, units);
    let [before, cell, of_state] = [before, cell, of_state].map(|values| &values[..units]);
    let (of_input, rest) = of_gates.split_at_mut(units);
    let (of_forget, rest) = rest.split_at_mut(units);
    let (of_content, of_output) = rest[..2 * units].split_at_mut(units);
    for at in 0..units {
        let squashed = tanh(cell[at]);
        let total = of_cell[at] + of_state[at] * output[at] * (1.0 - squashed * squashed);
        of_input[at] = total * content[at] * input[at] * (1.0 - input[at]);
        of_forget[at] = total * before[at] * forget[at] * (1.0 - forget[at]);
        of_content[at] = total * input[at] * (1.0 - content[at] * content[at]);
        of_output[at] = of_state[at] * squashed * output[at] * (1.0 - output[at]);
        of_cell[at] = total * forget[at];
    }
}

impl Recurrence {
    /// Takes the weights as (units, 4 × units), and returns the states.
    fn forward(&self, inputs: &[f32], weight: &[f32]) -> Vec<f32> {
        let (units, wide) = (self.units, 4 * self.units);
        let mut trace = Trace { gates: inputs.to_vec(), cells: vec![0.0; inputs.len() / 4] };
        let mut output = trace.cells.clone();
        let sequences = (
            &self.lengths.0,
            self.lengths.split(&mut trace.gates, wide),
            self.lengths.split(&mut trace.cells, units),
            self.lengths.split(&mut output, units),
        );
        sequences.into_par_iter().chunks(GROUP).for_each(|mut group| {
            let [mut states, mut cells] = [(); 2].map(|()| vec![0.0; group.len() * units]);
            let mut sums = vec![0.0; group.len() * wide];
            for time in 0..group.iter().map(|(length, ..)| **length).max().unwrap_or(0) {
                if time > 0 {
                    multiply(&mut sums, &states, weight, group.len());
                }
                let slots =
                    states.chunks_mut(units).zip(cells.chunks_mut(units)).zip(sums.chunks(wide));
                for (((state, cell), sums), (length, gates, kept, output)) in slots.zip(&mut group)
                {
                    if time < **length {
                        let gates = &mut gates[time * wide..][..wide];
                        add_scaled(gates, 1.0, sums);
                        step(gates, cell, state);
                        kept[time * units..][..units].copy_from_slice(cell);
                        output[time * units..][..units].copy_from_slice(state);
                    }
                }
            }
        });
        self.trace.get_or_init(|| trace);
        output
    }

    /// The gradient of the gates' pre-activations, given that of the hidden states. Takes the
    /// weights as (4 × units, units).
    fn backward(&self, gradient: &[f32], weight: &[f32]) -> Vec<f32> {
        let (units, wide) = (self.units, 4 * self.units);
        let Trace { gates, cells } = self.trace.get().expect("the forward pass comes first");
        let mut of_gates = vec![0.0; gates.len()];
        let spans: Vec<_> = self.lengths.spans().collect();
        let sequences = (&spans, self.lengths.split(&mut of_gates, wide));
        let empty = vec![0.0; units];
        sequences.into_par_iter().chunks(GROUP).for_each(|mut group| {
            let [mut of_states, mut of_cells] = [(); 2].map(|()| vec![0.0; group.len() * units]);
            let mut of_sums = vec![0.0; group.len() * wide];
            for time in (0..group.iter().map(|(span, _)| span.len()).max().unwrap_or(0)).rev() {
                let slots = of_states.chunks_mut(units).zip(of_cells.chunks_mut(units));
                let slots = slots.zip(of_sums.chunks_mut(wide)).zip(&mut group);
                for (((of_state, of_cell), of_sums), (span, of_gates)) in slots {
                    if time < span.len() {
                        let row = span.start + time;
                        add_scaled(of_state, 1.0, &gradient[row * units..]);
                        let before = if time == 0 { &empty } else { &cells[(row - 1) * units..] };
                        let cells = [before, &cells[row * units..]];
                        step_back(&gates[row * wide..], cells, of_state, of_cell, of_sums);
                        of_gates[time * wide..][..wide].copy_from_slice(of_sums);
                    }
                }
                if time > 0 {
                    multiply(&mut of_states, &of_sums, weight, group.len());
                }
            }
        });
        of_gates
    }
}

impl CustomOp2 for Recurrence {
    fn name(&self) -> &'static str {
        "lstm"
    }

    fn cpu_fwd(
        &self,
        gates: &CpuStorage,
        gates_at: &Layout,
        weight: &CpuStorage,
        weight_at: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let span = |at: &Layout| at.start_offset()..at.start_offset() + at.shape().elem_count();
        let states =
            self.forward(&gates.as_slice()?[span(gates_at)], &weight.as_slice()?[span(weight_at)]);
        Ok((CpuStorage::F32(states), (gates_at.dim(0)?, self.units).into()))
    }

    fn bwd(
        &self,
        gates: &Tensor,
        weight: &Tensor,
        states: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let entries = |tensor: &Tensor| tensor.flatten_all()?.to_vec1::<f32>();
        let of_gates = self.backward(&entries(gradient)?, &entries(&weight.t()?)?);
        let of_gates = Tensor::from_vec(of_gates, gates.shape(), &Device::Cpu)?;
        // The state before each token is the row above, or zero at the start of a sequence.
        let spans = self.lengths.spans();
        let rows = spans.flat_map(|span| std::iter::once(0).chain(span.start + 1..span.end));
        let before = select(&states.detach().pad_with_zeros(0, 1, 0)?, rows)?;
        let of_weight = before.t()?.matmul(&of_gates)?;
        Ok((Some(of_gates), Some(of_weight)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_approximations_follow_the_library_functions() {
        for x in (-4000..4000).map(|step| step as f32 / 100.0) {
            assert!((exp(x) / x.exp() - 1.0).abs() < 5e-6, "exp {x}");
            assert!((tanh(x) - x.tanh()).abs() < 1e-6, "tanh {x}");
        }
        assert_eq!([tanh(-1e30), tanh(1e30)], [-1.0, 1.0]);
    }
}
