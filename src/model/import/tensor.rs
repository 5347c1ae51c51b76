//! A checkpoint's tensors on their way into a GGUF.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::ptr::null;
use std::sync::mpsc;

use anyhow::{Context, Result, bail, ensure};
use bytemuck::Pod;
use half::f16;
use half::slice::HalfFloatSliceExt;
use llama_cpp_sys_2 as sys;
use rayon::prelude::*;
use safetensors::{Dtype, SafeTensors};

use crate::engine::Precision;
use crate::engine::llama::gguf::Header;
use crate::progress::Progress;

/// GGUF's default alignment of tensors.
const ALIGNMENT: usize = 32;

/// Values that one thread converts at a time. They stay in its cache between the steps.
const CHUNK: usize = 1 << 16;

/// Chunks that are converted in parallel and then written, which bounds the importer's memory.
const CHUNKS_PER_WRITE: usize = 128;

/// Where a tensor lies in a safetensors file.
pub struct Tensor {
    pub name: String,
    pub rows: usize,
    pub width: usize,
    file: PathBuf,
    offset: u64,
    dtype: Dtype,
}

/// The tensors of one file.
pub fn list(path: &Path) -> Result<Vec<Tensor>> {
    let damaged = || {
        format!(
            "{} is not a whole safetensors file; {}",
            path.display(),
            crate::disk::fetch_again(path)
        )
    };
    // SAFETY: the map is only read, for the moment that it takes to parse the header.
    let map = unsafe { memmap2::Mmap::map(&File::open(path)?) }.with_context(damaged)?;
    let (header, metadata) = SafeTensors::read_metadata(&map).with_context(damaged)?;
    let tensors = metadata.tensors().into_iter().map(|(name, info)| Tensor {
        name,
        rows: info.shape.iter().rev().skip(1).product(),
        width: info.shape.last().copied().unwrap_or(1),
        file: path.to_owned(),
        offset: (8 + header + info.data_offsets.0) as u64,
        dtype: info.dtype,
    });
    Ok(tensors.collect())
}

/// How a tensor's values are transformed during the import.
#[derive(Clone, Copy)]
pub struct Change {
    /// The size of an attention head, if each head's outputs must be reordered from the
    /// checkpoint's two rotary halves to llama.cpp's rotary pairs.
    pub head: Option<usize>,
    pub scale: f32,
    pub offset: f32,
}

impl Default for Change {
    fn default() -> Self {
        Self { head: None, scale: 1.0, offset: 0.0 }
    }
}

/// One tensor of a GGUF: one of the checkpoint's, or one from each expert.
pub struct Stack {
    pub parts: BTreeMap<usize, Tensor>,
    pub change: Change,
}

impl Stack {
    pub fn new(tensor: Tensor, change: Change) -> Self {
        Self { parts: [(0, tensor)].into(), change }
    }

    /// The row width, the rows in each part, and the number of parts.
    pub fn shape(&self) -> Result<[usize; 3]> {
        let first = self.parts.values().next().context("a tensor is missing")?;
        let fits = |(at, (&expert, part)): (usize, (_, &Tensor))| {
            at == expert && (part.width, part.rows) == (first.width, first.rows)
        };
        ensure!(
            self.parts.iter().enumerate().all(fits),
            "the experts beside {} are incomplete",
            first.name
        );
        ensure!(first.width * first.rows > 0, "the tensor {} is empty", first.name);
        Ok([first.width, first.rows, self.parts.len()])
    }
}

/// The type to store a tensor in. Vectors stay in F32, as llama.cpp requires, and so do the routers
/// of a mixture of experts, whose rounding would change which experts are chosen.
fn kind(name: &str, [width, rows, _]: [usize; 3], precision: Precision) -> sys::ggml_type {
    match precision {
        _ if rows == 1 || name.contains("ffn_gate_inp") => sys::GGML_TYPE_F32,
        Precision::F32 => sys::GGML_TYPE_F32,
        Precision::BF16 => sys::GGML_TYPE_BF16,
        Precision::Q8_0 if width.is_multiple_of(32) => sys::GGML_TYPE_Q8_0,
        Precision::F16 | Precision::Q8_0 => sys::GGML_TYPE_F16,
    }
}

/// Writes a GGUF of the header's settings, the `stacks` and some `vectors` of weights.
pub fn write(
    mut header: Header,
    stacks: &BTreeMap<String, Stack>,
    vectors: &[(&str, Vec<f32>)],
    precision: Precision,
    out: &mut dyn Write,
    progress: &dyn Progress,
) -> Result<()> {
    let mut parts = Vec::new();
    for (name, stack) in stacks {
        let shape = stack.shape()?;
        header.add_tensor(name, kind(name, shape, precision), shape)?;
        parts.push((stack, kind(name, shape, precision), shape.iter().product::<usize>() as u64));
    }
    for (name, numbers) in vectors {
        header.add_tensor(&format!("{name}.weight"), sys::GGML_TYPE_F32, [numbers.len(), 1, 1])?;
    }
    out.write_all(&header.to_bytes())?;
    progress.begin("Importing the weights", parts.iter().map(|(_, _, numbers)| numbers).sum());
    std::thread::scope(|scope| {
        // The next block is converted while the last one is written.
        let (sender, receiver) = mpsc::sync_channel(1);
        let converter = scope.spawn(move || {
            for (stack, kind, numbers) in parts {
                let mut byte_count = 0;
                for tensor in stack.parts.values() {
                    let outcome = tensor.convert(kind, stack.change, &mut |block| {
                        byte_count += block.len();
                        Ok(sender.send(block)?)
                    });
                    outcome.with_context(|| format!("cannot import {}", tensor.name))?;
                }
                sender.send(make_padding(byte_count))?;
                progress.advance(numbers);
            }
            anyhow::Ok(())
        });
        receiver.into_iter().try_for_each(|block| out.write_all(&block))?;
        converter.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    progress.end();
    for (_, numbers) in vectors {
        out.write_all(bytemuck::cast_slice(numbers))?;
        out.write_all(&make_padding(size_of_val(&numbers[..])))?;
    }
    Ok(())
}

/// The zeros that follow a tensor of `byte_count` bytes.
fn make_padding(byte_count: usize) -> Vec<u8> {
    vec![0; byte_count.next_multiple_of(ALIGNMENT) - byte_count]
}

impl Tensor {
    /// Gives `emit` the tensor's bytes in the ggml type `kind`, block by block.
    fn convert(
        &self,
        kind: sys::ggml_type,
        change: Change,
        emit: &mut dyn FnMut(Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let group = change.head.unwrap_or(1);
        // Reordering moves whole rows of a matrix, but single numbers of a bias.
        let unit = if self.rows == 1 { 1 } else { self.width };
        let divides = (self.rows * self.width).is_multiple_of(group * unit);
        ensure!(divides, "it does not divide into heads");
        // SAFETY: it only computes a size, for a width that is a multiple of the type's block.
        let row_bytes = unsafe { sys::ggml_row_size(kind, self.width as i64) };
        let chunk_rows = (CHUNK / self.width / group).max(1) * group;
        let block_rows =
            (CHUNKS_PER_WRITE * CHUNK / self.width).max(1).next_multiple_of(chunk_rows);
        for first_row in (0..self.rows).step_by(block_rows) {
            let mut block = vec![0u8; block_rows.min(self.rows - first_row) * row_bytes];
            let chunks = block.par_chunks_mut(chunk_rows * row_bytes).enumerate();
            chunks.try_for_each(|(index, target)| {
                let start = first_row + index * chunk_rows;
                let mut values = self.read_rows(start..start + target.len() / row_bytes)?;
                change.apply(&mut values, kind)?;
                if let Some(head) = change.head {
                    values = interleave(&values, head, unit);
                }
                encode_rows(&values, self.width, kind, target);
                anyhow::Ok(())
            })?;
            emit(block)?;
        }
        Ok(())
    }

    fn read_rows(&self, rows: Range<usize>) -> Result<Vec<f32>> {
        fn read<T: Pod>(tensor: &Tensor, rows: Range<usize>) -> Result<Vec<T>> {
            let mut values = vec![T::zeroed(); rows.len() * tensor.width];
            let mut file = File::open(&tensor.file)?;
            let row_offset = rows.start * tensor.width * size_of::<T>();
            file.seek(SeekFrom::Start(tensor.offset + row_offset as u64))?;
            file.read_exact(bytemuck::cast_slice_mut(&mut values))?;
            Ok(values)
        }
        let widen_bf16 = |bits: u16| f32::from_bits(u32::from(bits) << 16);
        Ok(match self.dtype {
            Dtype::F32 => read(self, rows)?,
            Dtype::F16 => read::<f16>(self, rows)?.to_f32_vec(),
            Dtype::BF16 => read(self, rows)?.into_iter().map(widen_bf16).collect(),
            other => bail!("its type {other:?} is not a plain floating-point one"),
        })
    }
}

impl Change {
    /// Scales and offsets `values`, and checks that the ggml type `kind` can hold them.
    fn apply(self, values: &mut [f32], kind: sys::ggml_type) -> Result<()> {
        let limit = if kind == sys::GGML_TYPE_F16 { f16::MAX.to_f32() } else { f32::MAX };
        // The loop has no early exit, so it vectorises.
        let mut in_range = true;
        for value in values {
            *value = *value * self.scale + self.offset;
            in_range &= value.abs() <= limit;
        }
        ensure!(in_range, "it holds a number that is damaged or needs --precision f32");
        Ok(())
    }
}

/// Writes rows of `width` values to `target`, which has their exact size in the ggml type `kind`.
fn encode_rows(values: &[f32], width: usize, kind: sys::ggml_type, target: &mut [u8]) {
    // ggml's own conversion to F16 uses no vector instructions.
    if kind == sys::GGML_TYPE_F16
        && let Ok(target) = bytemuck::try_cast_slice_mut::<u8, f16>(target)
    {
        return target.convert_from_f32_slice(values);
    }
    let (row_count, target) = ((values.len() / width) as i64, target.as_mut_ptr().cast());
    // SAFETY: the source has `row_count` rows, and the target has the size that ggml gives for them.
    unsafe {
        sys::ggml_quantize_chunk(kind, values.as_ptr(), target, 0, row_count, width as i64, null());
    }
}

fn interleave(numbers: &[f32], head: usize, unit: usize) -> Vec<f32> {
    let mut paired = Vec::with_capacity(numbers.len());
    for block in numbers.chunks(head * unit) {
        let (first, second) = block.split_at(block.len() / 2);
        for (a, b) in first.chunks(unit).zip(second.chunks(unit)) {
            paired.extend_from_slice(a);
            paired.extend_from_slice(b);
        }
    }
    paired
}
