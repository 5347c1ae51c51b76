//! Imported weights in the cache. Each file ends in a checksum, which llama.cpp ignores.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::engine::Cache;

/// The path of the file `name` among the imported weights, which `write` creates if it is missing
/// or damaged. The checksum is verified again only if the file has changed.
pub fn cached_file(
    cache: &Cache,
    name: &str,
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<PathBuf> {
    let path = cache.folder().join("weights").join(name);
    // A cache that cannot store the result is no reason to import again.
    let mut is_verified = false;
    let verify = || verify_checksum(&path).inspect(|_| is_verified = true);
    if cache.inspect_file(&path, " checksum", verify).is_err() && !is_verified {
        let outcome = crate::disk::stream(&path, |file| {
            let mut writer = HashingWriter { file, hasher: blake3::Hasher::new() };
            write(&mut writer)?;
            Ok(writer.file.write_all(writer.hasher.finalize().as_bytes())?)
        });
        outcome.map_err(|error| match error.is::<io::Error>() {
            true => error.context("the import failed; HARNESS_CACHE moves it to another disk"),
            false => error,
        })?;
    }
    Ok(path)
}

/// Returns the checksum of the file at `path`, or fails if its content does not match it.
fn verify_checksum(path: &Path) -> Result<String> {
    // SAFETY: files in the cache are replaced, never written in place.
    let bytes = unsafe { memmap2::Mmap::map(&File::open(path)?) }?;
    let (body, stored) = bytes.split_at(bytes.len().saturating_sub(blake3::OUT_LEN));
    let checksum = blake3::Hasher::new().update_rayon(body).finalize();
    ensure!(checksum == *stored, "{} does not match its checksum", path.display());
    Ok(checksum.to_string())
}

/// Hashes each buffer while it is being written, which saves reading the file back.
struct HashingWriter<'a> {
    file: &'a mut File,
    hasher: blake3::Hasher,
}

impl Write for HashingWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Self { file, hasher } = self;
        let (outcome, _) =
            rayon::join(|| file.write_all(bytes), || hasher.update_rayon(bytes).count());
        outcome.map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
