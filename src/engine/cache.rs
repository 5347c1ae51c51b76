//! Answers on disk, in SQLite. A run resumes by finding its answers here.

use std::cell::OnceCell;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use rusqlite::{Connection, OpenFlags, OptionalExtension, Transaction, TransactionBehavior};

use crate::error::{Error, typed};

/// A hash of everything that decides an answer.
pub type Key = [u8; 16];

/// A stored answer and the seconds that it took.
pub type Entry = (Vec<u8>, f64);

const ANSWERS: &str = "answers";

const REMEMBER: &str = "INSERT OR REPLACE INTO facts VALUES (?, ?)";

const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS answers (key BLOB PRIMARY KEY, value BLOB NOT NULL, seconds REAL NOT NULL) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS facts (stamp TEXT PRIMARY KEY, fact TEXT NOT NULL) WITHOUT ROWID;";

/// The cache of answers and imported weights.
pub struct Cache {
    folder: PathBuf,
    database: Connection,
    /// Without locks, `database` is temporary, and what is new is also written here.
    journal: Option<OnceCell<Connection>>,
}

impl Cache {
    /// `HARNESS_CACHE`, or else `harness` in the user's cache folder.
    pub fn default_folder() -> crate::Result<PathBuf> {
        typed(Error::Output, || {
            let named = std::env::var_os("HARNESS_CACHE").filter(|folder| !folder.is_empty());
            let folder =
                named.map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("harness")));
            folder.context("no home folder; set HARNESS_CACHE")
        })
    }

    /// Opens the cache in `folder`, which processes on one machine may share.
    pub fn open(folder: &Path) -> crate::Result<Self> {
        typed(Error::Output, || Self::start(folder, true))
    }

    /// Opens it without taking any file lock, so the folder may be on a network. This process then
    /// writes a database of its own, whose answers every later one takes over.
    pub(crate) fn open_without_locks(folder: &Path) -> Result<Self> {
        Self::start(folder, false)
    }

    fn start(folder: &Path, locks: bool) -> Result<Self> {
        let answers = folder.join(ANSWERS);
        // SQLite takes an empty path for a temporary database.
        let path = if locks { answers.join("shared.sqlite") } else { PathBuf::new() };
        let open = || {
            fs::create_dir_all(&answers)?;
            let database = prepare(Connection::open(&path)?)?;
            let journal = (!locks).then(OnceCell::new);
            let cache = Self { folder: folder.to_owned(), database, journal };
            let mut others: Vec<_> =
                fs::read_dir(&answers)?.flatten().map(|file| file.path()).collect();
            others.retain(|other| *other != path && other.extension() == Some("sqlite".as_ref()));
            // The latest word on a server's weights must win.
            others.sort_by_cached_key(|other| other.metadata().and_then(|f| f.modified()).ok());
            for other in others {
                // A database that cannot be read just now only costs its answers' reuse.
                cache.absorb(&other).ok();
            }
            anyhow::Ok(cache)
        };
        open().with_context(|| trouble(folder, "open"))
    }

    /// Writes to the database, and to the journal if there is to be one.
    fn write(&self, write: impl Fn(&Connection) -> rusqlite::Result<()>) -> Result<()> {
        let both = || {
            if let Some(journal) = &self.journal {
                if journal.get().is_none() {
                    let mut unique = crate::disk::staging(0o666);
                    unique.prefix("shard-").suffix(".sqlite");
                    let (_, path) = unique.tempfile_in(self.folder.join(ANSWERS))?.keep()?;
                    let lockless = if cfg!(windows) { "win32-none" } else { "unix-none" };
                    let own =
                        Connection::open_with_flags_and_vfs(path, OpenFlags::default(), lockless)?;
                    own.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
                    journal.set(prepare(own)?).ok();
                }
                journal.get().map_or(Ok(()), &write)?;
            }
            anyhow::Ok(write(&self.database)?)
        };
        both().with_context(|| trouble(&self.folder, "write"))
    }

    /// Where the cache lives.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A damaged answer counts as absent, so that it is computed again.
    pub(super) fn get(&self, keys: &[Key]) -> Result<Vec<Option<Entry>>> {
        let _snapshot = self.database.unchecked_transaction()?;
        let mut select =
            self.database.prepare_cached("SELECT value, seconds FROM answers WHERE key = ?")?;
        let get = |key| {
            let entry = select.query_row([key], |row| Ok((row.get(0)?, row.get(1)?))).optional()?;
            Ok(entry.and_then(|(value, seconds): Entry| {
                let (numbers, sum) = value.split_last_chunk()?;
                (checksum(numbers) == *sum).then(|| (numbers.to_vec(), seconds))
            }))
        };
        let entries: rusqlite::Result<_> = keys.iter().map(get).collect();
        entries.with_context(|| trouble(&self.folder, "read"))
    }

    pub(super) fn put(&self, entries: &[(Key, &[u8])], seconds: f64) -> Result<()> {
        self.write(|database| {
            let batch = Transaction::new_unchecked(database, TransactionBehavior::Immediate)?;
            let mut insert =
                database.prepare_cached("INSERT OR REPLACE INTO answers VALUES (?, ?, ?)")?;
            for (key, value) in entries {
                insert.execute((key, [value, &checksum(value)[..]].concat(), seconds))?;
            }
            batch.commit()
        })
    }

    /// The hash of a file's content, computed again whenever the file may have changed.
    pub(crate) fn hash_file(&self, path: &Path) -> Result<String> {
        self.inspect_file(path, "", || crate::hash::file(path))
    }

    /// The result of `inspect`, which is stored under `kind` until the file at `path` changes.
    pub(crate) fn inspect_file(
        &self,
        path: &Path,
        kind: &str,
        inspect: impl FnOnce() -> Result<String>,
    ) -> Result<String> {
        let stamp = stamp(path).with_context(|| format!("cannot read {}", path.display()))? + kind;
        if let Some(result) = self.remembered(&stamp)? {
            return Ok(result);
        }
        // A second write within the clock's resolution would leave the stamp as it is.
        let age = SystemTime::now().duration_since(fs::metadata(path)?.modified()?);
        let settled = age.is_ok_and(|age| age > Duration::from_secs(2));
        let result = inspect()?;
        if settled {
            self.remember(&stamp, &result)?;
        }
        Ok(result)
    }

    /// A small fact that was stored under `stamp`.
    pub(super) fn remembered(&self, stamp: &str) -> Result<Option<String>> {
        let select = "SELECT fact FROM facts WHERE stamp = ?";
        let fact = self.database.query_row(select, [stamp], |row| row.get(0));
        fact.optional().with_context(|| trouble(&self.folder, "read"))
    }

    pub(super) fn remember(&self, stamp: &str, fact: &str) -> Result<()> {
        self.write(|database| database.execute(REMEMBER, [stamp, fact]).map(drop))
    }

    /// Takes over another database's answers through a private copy, which needs no lock.
    fn absorb(&self, other: &Path) -> Result<()> {
        let log = other.with_extension("sqlite-wal");
        let before = stamp(other)?;
        let version = format!("{before} {}", stamp(&log).unwrap_or_default());
        if self.remembered(&version)?.is_some() {
            return Ok(());
        }
        let scratch = tempfile::tempdir()?;
        let copy = scratch.path().join("copy.sqlite");
        fs::copy(other, &copy)?;
        if log.exists() {
            fs::copy(&log, copy.with_extension("sqlite-wal"))?;
        }
        // The log has checksums, but the database is only sound if nobody wrote it meanwhile.
        anyhow::ensure!(stamp(other)? == before, "it changed");
        self.database.execute("ATTACH ? AS other", [copy.to_string_lossy()])?;
        let merged = self.database.execute_batch(
            "INSERT OR IGNORE INTO answers SELECT * FROM other.answers;
             INSERT OR REPLACE INTO facts SELECT * FROM other.facts WHERE fact != ''",
        );
        self.database.execute_batch("DETACH other")?;
        merged?;
        self.database.execute(REMEMBER, [&version, ""])?;
        Ok(())
    }
}

/// Follows an answer's numbers.
fn checksum(numbers: &[u8]) -> [u8; 3] {
    let [a, b, c, ..] = *blake3::hash(numbers).as_bytes();
    [a, b, c]
}

fn trouble(folder: &Path, verb: &str) -> String {
    let advice = "free some space, move it with HARNESS_CACHE, or run `harness cache clear`";
    format!("cannot {verb} the cache in {}; {advice}", folder.display())
}

fn prepare(database: Connection) -> rusqlite::Result<Connection> {
    database.busy_timeout(Duration::from_secs(60))?;
    // SQLite does not wait for a lock when two processes both switch a new file to WAL.
    for _ in 0..100 {
        match database.execute_batch(SCHEMA) {
            Err(error) if error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy) => {
                std::thread::sleep(Duration::from_millis(20));
            }
            _ => break,
        }
    }
    database.execute_batch(SCHEMA)?;
    Ok(database)
}

/// Changes whenever the file does, even if its modification time is put back.
fn stamp(path: &Path) -> std::io::Result<String> {
    let file = fs::metadata(path)?;
    #[cfg(unix)]
    let changed = {
        use std::os::unix::fs::MetadataExt;
        (file.ino(), file.ctime(), file.ctime_nsec())
    };
    #[cfg(not(unix))]
    let changed = file.created()?;
    Ok(format!("{:?} {} {:?} {changed:?}", fs::canonicalize(path)?, file.len(), file.modified()?))
}
