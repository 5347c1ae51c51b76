//! Trained models on disk, each under a hash of everything that decided it.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{disk, hash};

/// Raise this when a change to the code alters what the same settings and data train.
pub const REVISION: u32 = 2;

/// A result, and how long it took when it was computed.
#[derive(Deserialize, Serialize)]
pub struct Timed<T> {
    pub value: T,
    pub seconds: f64,
    /// The part of that time that this process spent.
    #[serde(skip)]
    pub seconds_now: f64,
}

impl<T> Timed<T> {
    pub fn run(work: impl FnOnce() -> Result<T>) -> Result<Self> {
        let started = Instant::now();
        let value = work()?;
        let seconds = started.elapsed().as_secs_f64();
        Ok(Self { value, seconds, seconds_now: seconds })
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Timed<U> {
        Timed { value: change(self.value), seconds: self.seconds, seconds_now: self.seconds_now }
    }
}

/// One file of the cache.
pub struct Entry {
    pub path: PathBuf,
}

impl Entry {
    /// The entry of this `kind` for `recipe`, which must hold all that decides its content.
    pub fn new(cache: &Path, kind: &str, recipe: &impl Serialize) -> Self {
        Self { path: cache.join(format!("trained/{}.{kind}", hash::long(&(REVISION, recipe)))) }
    }

    /// Its content. A damaged file counts as absent, so that the work is done again.
    pub fn read<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.with_context(|| format!("cannot read {}", self.path.display()))?,
        };
        let intact = bytes.split_last_chunk().filter(|(body, hash)| blake3::hash(body) == **hash);
        Ok(intact.and_then(|(body, _)| postcard::from_bytes(body).ok()))
    }

    /// Replaces its content in one step.
    pub fn write(&self, value: &impl Serialize) -> Result<()> {
        let body = postcard::to_vec(value)?;
        disk::stream(&self.path, |file| {
            file.write_all(&body)?;
            Ok(file.write_all(blake3::hash(&body).as_bytes())?)
        })
    }

    /// Frees its space. A file that stays behind does no harm.
    pub fn remove(&self) {
        fs::remove_file(&self.path).ok();
    }

    /// Its content, computed and stored first if need be.
    pub fn get_or<T: Serialize + DeserializeOwned>(
        &self,
        compute: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if let Some(value) = self.read()? {
            return Ok(value);
        }
        let value = compute()?;
        self.write(&value)?;
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_computed_once_and_again_after_damage() {
        let cache = tempfile::tempdir().unwrap();
        let entry = Entry::new(cache.path(), "model", &"recipe");
        assert_eq!(entry.get_or(|| Ok(vec![1.0f32; 8])).unwrap(), [1.0; 8]);
        assert_eq!(entry.get_or(|| Ok(vec![2.0f32; 8])).unwrap(), [1.0; 8]);
        let mut bytes = fs::read(&entry.path).unwrap();
        bytes[5] ^= 1;
        fs::write(&entry.path, bytes).unwrap();
        assert_eq!(entry.get_or(|| Ok(vec![3.0f32; 8])).unwrap(), [3.0; 8]);
    }
}
