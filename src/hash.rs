//! The hashes that identify data, settings and files.

use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

/// A hash of anything that can be written as JSON, in hexadecimal.
pub fn long(value: &impl Serialize) -> String {
    blake3::hash(&json(value)).to_string()
}

/// The start of that, for names and records that people read.
pub fn short(value: &impl Serialize) -> String {
    short_of_bytes(json(value))
}

/// The same for bytes as they are.
pub fn short_of_bytes(bytes: impl AsRef<[u8]>) -> String {
    blake3::hash(bytes.as_ref()).to_hex()[..16].to_owned()
}

fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("plain data has a JSON form")
}

/// A hash of a file's content, in hexadecimal.
pub fn file(path: &Path) -> Result<String> {
    let mut hasher = blake3::Hasher::new();
    hasher.update_mmap_rayon(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(hasher.finalize().to_string())
}
