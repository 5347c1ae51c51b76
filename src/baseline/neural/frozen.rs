//! The output of an encoder's lower layers, computed once for each text and kept on disk.
//!
//! Texts are stored one by one, so an interrupted pass resumes, and other datasets, seeds and
//! settings reuse it.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device, Tensor};
use half::f16;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};
use rusqlite::Connection;
use rustc_hash::FxHashSet;

use super::device_name;
use super::encoder::{Layer, Loader};
use super::layers::Noise;
use super::lengths::Lengths;
use super::pretrained::Pretrained;
use crate::data::Job;
use crate::disk;
use crate::store::Entry;

/// The number of tokens in a batch. With more, its activations outgrow a CPU's cache.
const BATCH_TOKENS: usize = 1200;

pub struct Frozen<'a> {
    pretrained: &'a Pretrained,
    layers: usize,
    device: Device,
    database: Mutex<Connection>,
}

impl<'a> Frozen<'a> {
    /// The embeddings and the lowest `layers` layers.
    pub fn open(
        pretrained: &'a Pretrained,
        layers: usize,
        device: Device,
        job: &Job<'_>,
    ) -> Result<Self> {
        let recipe = (&pretrained.identity, layers, device_name(&device));
        let path = Entry::new(job.cache, "activations", &recipe).path;
        let open = || {
            disk::folder_of(&path)?;
            let database = Connection::open(&path)?;
            database.busy_timeout(Duration::from_secs(60))?;
            database.execute_batch(
                "PRAGMA page_size = 65536; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
                 CREATE TABLE IF NOT EXISTS texts (tokens BLOB PRIMARY KEY, rows BLOB NOT NULL)",
            )?;
            anyhow::Ok(Mutex::new(database))
        };
        let database = open()
            .with_context(|| format!("cannot open {}; it is safe to delete", path.display()))?;
        Ok(Self { pretrained, layers, device, database })
    }

    fn database(&self) -> MutexGuard<'_, Connection> {
        self.database.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Computes and stores those of `texts` that are not there yet.
    pub fn fill<'t>(&self, texts: impl Iterator<Item = &'t [u32]>, job: &Job<'_>) -> Result<()> {
        let (mut seen, mut missing) = (FxHashSet::default(), Vec::new());
        let query = "SELECT 1 FROM texts WHERE tokens = ?";
        for ids in texts.filter(|ids| seen.insert(*ids)) {
            if !self.database().prepare_cached(query)?.exists([key(ids)])? {
                missing.push(ids);
            }
        }
        if missing.is_empty() {
            return Ok(());
        }
        let mut loader =
            Loader { pretrained: self.pretrained, device: self.device.clone(), params: None };
        let layers = (0..self.layers).map(|at| loader.layer(at, 0.0));
        let layers: Vec<Layer> = layers.collect::<Result<_>>()?;
        let tokens = missing.iter().map(|ids| ids.len() as u64).sum();
        job.progress.begin("Running the frozen layers", tokens);
        // Batches hold texts of one length, since padding would make a text's rounding errors
        // depend on the other texts in its batch.
        missing.sort_by_key(|ids| ids.len());
        let groups = missing.chunk_by(|a, b| a.len() == b.len());
        for batch in groups.flat_map(|group| group.chunks(BATCH_TOKENS.div_ceil(group[0].len()))) {
            let lengths = Lengths(vec![batch[0].len(); batch.len()]);
            let mut rows = loader.embed(batch)?;
            for layer in &layers {
                rows = layer.forward((&rows, &lengths), (&rows, &lengths), &mut Noise(None))?;
            }
            self.store(batch, &rows)?;
            job.progress.advance(rows.dim(0)? as u64);
        }
        job.progress.end();
        Ok(())
    }

    /// Stores the activations of texts of one length.
    fn store(&self, texts: &[&[u32]], rows: &Tensor) -> Result<()> {
        let entries = rows.to_dtype(DType::F16)?.flatten_all()?.to_vec1::<f16>()?;
        let bytes: &[u8] = bytemuck::cast_slice(entries.reinterpret_cast());
        let mut database = self.database();
        let transaction = database.transaction()?;
        let insert = "INSERT OR IGNORE INTO texts VALUES (?, ?)";
        for (ids, bytes) in texts.iter().zip(bytes.chunks(bytes.len() / texts.len())) {
            transaction.prepare_cached(insert)?.execute((key(ids), bytes))?;
        }
        Ok(transaction.commit()?)
    }

    /// The stored activations of one text, a row for each token.
    pub fn rows(&self, ids: &[u32]) -> Result<Vec<f32>> {
        let query = "SELECT rows FROM texts WHERE tokens = ?";
        let bytes: Vec<u8> =
            self.database().prepare_cached(query)?.query_one([key(ids)], |row| row.get(0))?;
        let size = 2 * ids.len() * self.pretrained.config.hidden_size;
        ensure!(bytes.len() == size, "the cached activations are damaged");
        let bits: Vec<u16> =
            bytes.as_chunks().0.iter().map(|&pair| u16::from_ne_bytes(pair)).collect();
        Ok(bits.reinterpret_cast::<f16>().to_f32_vec())
    }
}

fn key(ids: &[u32]) -> [u8; 32] {
    blake3::hash(bytemuck::cast_slice(ids)).into()
}
