//! The bytes of input files, from disk or from inside a zip.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use encoding_rs::{Encoding, UTF_8};
use zip::ZipArchive;

use super::limits;

/// The extensions of files that may hold a table. Submissions often have no extension at all.
const EXTENSIONS: [&str; 8] = ["json", "jsonl", "ndjson", "csv", "tsv", "xlsx", "parquet", "zip"];

pub struct Source {
    /// Its path, for messages.
    pub path: PathBuf,
    pub bytes: Vec<u8>,
}

/// A file's format. `Text` may also turn out to be JSON, in a file with another extension.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Zip,
    Parquet,
    Json,
    Text,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        let context = || format!("cannot read {}", path.display());
        let file = File::open(path).with_context(context)?;
        let size = file.metadata().with_context(context)?.len();
        let mut bytes = Vec::new();
        if size <= limits::FILE_BYTES {
            bytes.reserve(size as usize);
            // A pipe reports no size, so the read itself is limited too.
            file.take(limits::FILE_BYTES + 1).read_to_end(&mut bytes).with_context(context)?;
        }
        let size = size.max(bytes.len() as u64);
        limits::check(size, limits::FILE_BYTES, format_args!("{} is larger", path.display()))?;
        Ok(Self { path: path.to_owned(), bytes })
    }

    /// Visits a file, or each data file in a folder or zip, in order of name.
    pub fn each(path: &Path, visit: &mut dyn FnMut(Self) -> Result<()>) -> Result<()> {
        let mut files = Vec::new();
        if path.is_dir() {
            list(path, 0, &mut files).with_context(|| format!("cannot read {}", path.display()))?;
            files.sort();
        } else {
            files.push(path.to_owned());
        }
        for file in files {
            let source = Self::open(&file)?;
            if source.format() != Format::Zip || source.is_workbook() {
                visit(source)?;
                continue;
            }
            for name in source.members().with_context(|| format!("in {}", file.display()))? {
                if holds_data(Path::new(&name)) && !name.ends_with('/') {
                    let mut bytes = Vec::new();
                    source.archive()?.by_name(&name)?.read_to_end(&mut bytes)?;
                    visit(Self { path: file.join(name.trim_start_matches('/')), bytes })?;
                }
            }
        }
        Ok(())
    }

    pub fn format(&self) -> Format {
        match self.bytes.get(..4) {
            Some(b"PK\x03\x04") => Format::Zip,
            Some(b"PAR1") => Format::Parquet,
            _ if self.path.extension().is_some_and(|e| e == "json" || e == "jsonl") => Format::Json,
            _ => Format::Text,
        }
    }

    /// Its text. A byte-order mark overrules `encoding`, and UTF-8 is the default.
    pub fn text(&self, encoding: Option<&'static Encoding>) -> Result<Cow<'_, str>> {
        let (text, used, malformed) = encoding.unwrap_or(UTF_8).decode(&self.bytes);
        let advice = match self.format() {
            Format::Json => "as JSON must be",
            _ => "or name its encoding, as in --encoding windows-1252",
        };
        let name = used.name();
        ensure!(
            !malformed && !text.contains('\0'),
            "it is not {name} text, xlsx or Parquet; save it as UTF-8, {advice}"
        );
        // `--encoding` applies to all of a command's files, and a single-byte encoding would decode
        // a UTF-8 file without any error.
        ensure!(
            used == UTF_8 || str::from_utf8(&self.bytes).ok().is_none_or(str::is_ascii),
            "it is UTF-8, which --encoding {name} would garble; leave that out, or save this file with a byte-order mark (in Excel: CSV UTF-8)"
        );
        Ok(text)
    }

    pub fn is_workbook(&self) -> bool {
        self.archive().is_ok_and(|zip| zip.index_for_name("xl/workbook.xml").is_some())
    }

    /// The names in a zip, after checking that it expands to no more than the limit.
    pub fn members(&self) -> Result<Vec<String>> {
        let mut zip = self.archive()?;
        ensure!(zip.len() <= limits::FILES, "it holds more than {} files", limits::FILES);
        let limit = limits::expanded(self.bytes.len());
        let check = |size| limits::check(size, limit, "it expands to more");
        check(zip.decompressed_size().unwrap_or(0).try_into().unwrap_or(u64::MAX))?;
        // Declared sizes can be wrong, so the real ones are counted too.
        let mut total = 0;
        for at in 0..zip.len() {
            let mut member = zip.by_index(at)?.take(limit + 1 - total);
            total += io::copy(&mut member, &mut io::sink()).context("the zip is damaged")?;
            check(total)?;
        }
        let names = zip.file_names().map(|name| Ok(name?.into_owned()));
        let mut names = names.collect::<Result<Vec<_>>>()?;
        names.sort();
        Ok(names)
    }

    fn archive(&self) -> Result<ZipArchive<Cursor<&[u8]>>> {
        ZipArchive::new(Cursor::new(&self.bytes[..])).context("the zip is damaged")
    }
}

fn list(folder: &Path, depth: usize, files: &mut Vec<PathBuf>) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if !holds_data(Path::new(&entry.file_name())) {
            continue;
        }
        if !entry.path().is_dir() {
            files.push(entry.path());
            ensure!(files.len() <= limits::FILES, "it holds more than {} files", limits::FILES);
        } else if depth == 0 {
            // An unpacked submission has one folder inside.
            list(&entry.path(), depth + 1, files)?;
        }
    }
    Ok(())
}

/// Leaves out notes, and the files that macOS and Office put beside the real ones.
fn holds_data(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let hidden = [".", "~$", "__macosx", "readme", "license"].iter().any(|s| name.starts_with(s));
    !hidden && name.rsplit_once('.').is_none_or(|(_, extension)| EXTENSIONS.contains(&extension))
}
