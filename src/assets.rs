//! Files built into the binary. A file at the same path in the working folder wins.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};

macro_rules! embed {
    ($($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("../", $path)))),*]
    };
}

/// Each editable built-in file: its path and its text.
pub const BUILT_IN: &[(&str, &str)] = embed![
    "models.toml",
    "prompts/answer-sheet.j2",
    "prompts/plain.j2",
    "results/published.toml",
    "tasks/edos.toml",
    "prompts/default.j2",
    "prompts/nycu.j2",
    "prompts/translate.j2",
    "tasks/exist.toml",
    "tasks/armis.toml",
    "tasks/convabuse.toml",
    "tasks/csc.toml",
    "tasks/exist-memes.toml",
    "tasks/hs-brexit.toml",
    "tasks/md-agreement.toml",
    "tasks/multipico.toml",
    "tasks/paraphrase.toml",
    "tasks/varierr.toml",
];

/// A text file that was asked for by name or by path.
#[derive(Clone, Debug)]
pub struct Asset {
    /// The file's name without folder and extension.
    pub name: String,
    /// Where it came from, for messages.
    pub path: String,
    /// Its content.
    pub text: String,
}

/// Reads `path` from the working folder, or else from the built-in files.
pub fn read(path: &str) -> Result<Option<Asset>> {
    let file = Path::new(path);
    let text = if file.is_file() {
        let bytes = fs::read(file).with_context(|| format!("cannot read {path}"))?;
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
        if malformed {
            bail!("{path} is not UTF-8 text; save it as UTF-8");
        }
        text.replace("\r\n", "\n")
    } else if let Some((_, text)) = BUILT_IN.iter().find(|(known, _)| *known == path) {
        (*text).to_owned()
    } else {
        return Ok(None);
    };
    let name = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    Ok(Some(Asset { name, path: path.to_owned(), text }))
}

/// Where `wanted` may be: it is a name in `folder`, or else a path.
pub fn places(folder: &str, extension: &str, wanted: &str) -> [String; 2] {
    [format!("{folder}/{wanted}.{extension}"), wanted.to_owned()]
}

/// Reads the first of those places that exists.
pub fn find(folder: &str, extension: &str, wanted: &str) -> Result<Asset> {
    for path in places(folder, extension, wanted) {
        if let Some(asset) = read(&path)? {
            return Ok(asset);
        }
    }
    bail!(
        "`{wanted}` is neither a file nor one of the {folder}: {}",
        names(folder, extension).join(", ")
    )
}

/// The names in `folder`, built-in or in the working folder, sorted.
pub fn names(folder: &str, extension: &str) -> Vec<String> {
    let local = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut names: Vec<String> = BUILT_IN
        .iter()
        .map(|(path, _)| Path::new(path).to_owned())
        .chain(local)
        .filter(|path| path.parent() == Some(Path::new(folder)))
        .filter(|path| path.extension().is_some_and(|found| found == extension))
        .filter_map(|path| Some(path.file_stem()?.to_string_lossy().into_owned()))
        .collect();
    names.sort();
    names.dedup();
    names
}
