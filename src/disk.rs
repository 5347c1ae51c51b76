//! Files, written whole or not at all.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufWriter, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Starts the name of a file that is still being written.
const PARTIAL: &str = ".harness-partial-";

/// The folder that holds `path`, made if need be.
pub fn folder_of(path: &Path) -> Result<&Path> {
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder)
        .with_context(|| format!("cannot make the folder {}", folder.display()))?;
    Ok(folder)
}

/// Makes temporary files and folders with the permissions of ordinary ones.
pub fn staging(
    #[cfg_attr(not(unix), expect(unused))] mode: u32,
) -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(PARTIAL);
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(mode));
    builder
}

/// Replaces `path` with `bytes`.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    stream(path, |file| {
        file.write_all(bytes).with_context(|| format!("cannot write {}", path.display()))
    })
}

/// Replaces `path` with compact JSON, which is never all in memory.
pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    stream(path, |file| {
        let mut out = BufWriter::with_capacity(1 << 16, file);
        let written = serde_json::to_writer(&mut out, value)
            .and_then(|()| out.flush().map_err(serde_json::Error::io));
        written.with_context(|| format!("cannot write {}", path.display()))
    })
}

/// Reads a JSON file.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Lets `write` fill `path`. A file is replaced only if that succeeds; a pipe is written as it is.
pub fn stream<T>(path: &Path, write: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    let failed = || format!("cannot write {}", path.display());
    if fs::symlink_metadata(path).is_ok_and(|file| !file.is_file()) {
        return write(&mut File::create(path).with_context(failed)?);
    }
    let folder = folder_of(path)?;
    remove_abandoned(folder);
    let mut file = staging(0o666).tempfile_in(folder).with_context(failed)?;
    // Only a hint to `remove_abandoned`, which leaves alone what it cannot lock.
    file.as_file().try_lock().ok();
    let value = write(file.as_file_mut())?;
    file.as_file().sync_data().with_context(failed)?;
    file.persist(path).with_context(failed)?;
    Ok(value)
}

/// Whether `path` holds something other than `content`, which writing would destroy.
pub fn differs(path: &Path, content: &[u8]) -> Result<bool> {
    match fs::read(path) {
        Ok(existing) => Ok(existing != content),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error).with_context(|| format!("cannot write {}", path.display())),
    }
}

/// Writes the files. Unless `force` is set, it writes none if any would replace different content.
pub fn write_all(files: &[(PathBuf, Vec<u8>)], force: bool) -> Result<()> {
    for (path, content) in files.iter().filter(|_| !force) {
        ensure!(
            !differs(path, content)?,
            "{} exists with other content; choose another --out, or replace it with --force",
            path.display()
        );
    }
    files.iter().try_for_each(|(path, content)| write(path, content))
}

/// A killed process leaves its partial file, which may be gigabytes of an import.
fn remove_abandoned(folder: &Path) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PARTIAL)) {
        let Ok(file) = File::open(entry.path()) else { continue };
        let idle = file
            .metadata()
            .and_then(|file| file.modified())
            .is_ok_and(|time| time.elapsed().is_ok_and(|age| age.as_secs() > 60));
        if idle && file.try_lock().is_ok() {
            fs::remove_file(entry.path()).ok();
        }
    }
}

/// Refuses to replace a file that does not show `mark` near its start, as an earlier output would.
pub fn check_replaceable(path: &Path, mark: &str, what: &str) -> Result<()> {
    if path.is_file() && !path.starts_with("/dev") {
        let mut start = Vec::new();
        File::open(path)?.take(1024).read_to_end(&mut start)?;
        let ours = start.is_empty() || String::from_utf8_lossy(&start).contains(mark);
        ensure!(ours, "{} exists and is not {what}; choose another name", path.display());
    }
    Ok(())
}

/// Files with their sizes and times. It changes when one of them is saved, made or removed.
pub type Stamp = BTreeSet<(PathBuf, u64, Option<SystemTime>)>;

/// The stamp of these files, and of those in these folders and one level down.
pub fn stamp(paths: &[PathBuf]) -> Stamp {
    let inside = |folder: &PathBuf| {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries.map(|entry| entry.path()).chain([folder.clone()]).collect::<Vec<_>>()
    };
    let files = paths.iter().flat_map(inside).flat_map(|path| inside(&path)).filter_map(|path| {
        let file = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?;
        Some((path, file.len(), file.modified().ok()))
    });
    files.collect()
}

/// What to do about a damaged download. In the hub's cache a file is a link, and deleting only that
/// would bring the same content back.
pub fn fetch_again(path: &Path) -> String {
    let target = fs::canonicalize(path).ok().filter(|_| path.is_symlink());
    let target = target.map_or("it".to_owned(), |target| target.display().to_string());
    format!("delete {target} and fetch it again")
}
