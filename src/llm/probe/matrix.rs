//! The training items' features. They are mapped from a temporary file, so that the system can page
//! them out however many there are.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use memmap2::Mmap;
use rayon::prelude::*;

/// The rows of a product that one thread computes at a time.
const CHUNK: usize = 256;

const TROUBLE: &str = "cannot write the probe's features; free some space, or move HARNESS_CACHE";

/// A matrix whose rows are still arriving.
pub struct Rows {
    file: BufWriter<File>,
    count: usize,
}

impl Rows {
    pub fn new(folder: &Path) -> Result<Self> {
        let file = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
        Ok(Self { file: BufWriter::new(file.context(TROUBLE)?), count: 0 })
    }

    /// Every row must have the same length.
    pub fn push(&mut self, row: &[f32]) -> Result<()> {
        self.count += 1;
        self.file.write_all(bytemuck::cast_slice(row)).context(TROUBLE)
    }

    /// There must be at least one row.
    pub fn finish(self) -> Result<Matrix> {
        let file = self.file.into_inner().context(TROUBLE)?;
        // SAFETY: the file has no name, so nothing else can change it.
        let bytes = unsafe { Mmap::map(&file) }.context(TROUBLE)?;
        Ok(Matrix { width: bytes.len() / size_of::<f32>() / self.count, height: self.count, bytes })
    }
}

/// A row of features for each item.
pub struct Matrix {
    bytes: Mmap,
    pub height: usize,
    pub width: usize,
}

impl Matrix {
    fn values(&self) -> &[f32] {
        bytemuck::cast_slice(&self.bytes)
    }

    pub fn rows(&self) -> impl Iterator<Item = &[f32]> {
        self.values().chunks(self.width)
    }

    pub fn hash(&self) -> String {
        blake3::Hasher::new().update_rayon(&self.bytes).finalize().to_string()
    }

    /// Its product with each vector of `width` numbers.
    pub fn times(&self, vectors: &[Vec<f64>]) -> Vec<Vec<f64>> {
        self.product([self.height, self.width], [self.width, 1], vectors)
    }

    /// Its transpose's product with each vector of `height` numbers.
    pub fn transposed_times(&self, vectors: &[Vec<f64>]) -> Vec<Vec<f64>> {
        self.product([self.width, self.height], [1, self.width], vectors)
    }

    /// Threads share the result's rows and never a sum, so their number does not change it.
    fn product(
        &self,
        [m, k]: [usize; 2],
        strides: [usize; 2],
        vectors: &[Vec<f64>],
    ) -> Vec<Vec<f64>> {
        let right: Vec<f32> = vectors.iter().flatten().map(|&value| value as f32).collect();
        let n = vectors.len();
        assert!(n > 0 && right.len() == k * n);
        let mut product = vec![0f32; m * n];
        product.par_chunks_mut(CHUNK * n).enumerate().for_each(|(chunk, part)| {
            let (a, b) = (self.values()[chunk * CHUNK * strides[0]..].as_ptr(), right.as_ptr());
            let ([down, across], c) = (strides.map(|stride| stride as isize), part.as_mut_ptr());
            let (rows, [b_column, c_row]) = (part.len() / n, [k as isize, n as isize]);
            // SAFETY: with these strides, the slices hold rows × k, k × n and rows × n entries.
            unsafe {
                matrixmultiply::sgemm(
                    rows, k, n, 1.0, a, down, across, b, 1, b_column, 0.0, c, c_row, 1,
                );
            }
        });
        let column = |at| product[at..].iter().step_by(n).map(|&value| f64::from(value)).collect();
        (0..n).into_par_iter().map(column).collect()
    }
}
