//! Tables of translated texts, and which item each belongs to.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::columns::{Columns, Field, slug};
use super::faults::quoted;
use super::formula::inert;
use super::item::digest;
use super::source::Source;
use super::table::{self, Cell, Reader};
use super::{Item, ReadOptions};
use crate::{Usage, disk};

/// The columns that `harness translate` writes. A table may lack `source_text`.
const HEADER: [&str; 4] = ["id", "text", "problem", "source_text"];

const NO_IDS: &str =
    "the data has no ids, so the table needs a `source_text` column to match its rows to items";

/// Gives items their translations. A later table wins.
pub fn attach_translations(
    tables: &[PathBuf],
    options: &ReadOptions,
    items: &mut [Item],
    train: &mut [Item],
) -> Result<()> {
    // If a training file uses one of the data's ids for another text, the data's item owns it.
    let (mut owners, mut contested) = (HashMap::new(), HashSet::new());
    let all = (0..).zip(items.iter().chain(&*train)).take_while(|_| !tables.is_empty());
    for (at, item) in all.filter(|(_, item)| !item.numbered) {
        let (_, text) = owners.entry(item.id.clone()).or_insert((at, item.digest()));
        contested.extend((*text != item.digest()).then(|| item.id.clone()));
    }
    let (data, mut claimed) = (items.len(), HashMap::new());
    for path in tables {
        let rows = Rows::read(path, options.encoding)?;
        let ids =
            || rows.texts.keys().filter(|(source, _)| source.is_none()).flat_map(|key| &key.1);
        let owner = |id: &String| owners.get(id).filter(|_| !contested.contains(id));
        let has_own = |in_data| ids().filter_map(owner).any(|(at, _)| (*at < data) == in_data);
        let for_training = has_own(false) && !has_own(true);
        for id in ids().filter(|id| contested.contains(*id)) {
            let text = &rows.texts[&(None, Some(id.clone()))];
            let agrees = claimed.insert(id.clone(), text.clone()).is_none_or(|old| old == *text);
            ensure!(
                agrees && !for_training,
                "in {}: two texts have the id {}; add a column `source_text` that says which was translated",
                path.display(),
                quoted(id)
            );
        }
        let mut used = false;
        for item in items.iter_mut().chain(&mut *train) {
            let owns_id = owners.get(&item.id).is_some_and(|(_, text)| *text == item.digest());
            if let Some(text) = rows.find(item, owns_id).filter(|text| !text.trim().is_empty()) {
                (item.translation, used) = (Some(text.clone()), true);
            }
        }
        let cause = if items.iter().any(|item| item.numbered) {
            NO_IDS
        } else {
            "its ids or source texts are of other items, or its texts are empty"
        };
        ensure!(used, "--translations {} has no text for any item: {cause}", path.display());
    }
    let any = tables.is_empty() || items.iter().any(|item| item.translation.is_some());
    ensure!(any, "--translations has texts only for the training data");
    Ok(())
}

/// A table's translations.
#[derive(Default)]
struct Rows {
    /// The columns of the id, the source and the translation.
    columns: [Option<usize>; 3],
    /// Translations keyed by the source text's hash and the id. A row that has both is also stored
    /// under the hash alone.
    texts: HashMap<(Option<String>, Option<String>), String>,
}

impl Rows {
    fn read(path: &Path, encoding: Option<&'static encoding_rs::Encoding>) -> Result<Self> {
        let options = ReadOptions { encoding, ..ReadOptions::default() };
        let mut rows = Self::default();
        table::read(Source::open(path)?, &options, &mut rows)
            .with_context(|| format!("in {}", path.display()))?;
        Ok(rows)
    }

    /// The item's translation. It is matched by id alone only if the item `owns_id`.
    fn find(&self, item: &Item, owns_id: bool) -> Option<&String> {
        let (source, id) = (Some(item.digest()), Some(item.id.clone()));
        let by_id = (owns_id && !item.numbered).then(|| (None, id.clone()));
        let keys = [(source.clone(), id), (source, None)];
        keys.into_iter().chain(by_id).find_map(|key| self.texts.get(&key))
    }
}

impl Reader for Rows {
    fn fit(&self, names: &[String]) -> usize {
        let fields =
            Columns::new(None, &[], false).map(|all| all.fields(names)).unwrap_or_default();
        let sources = names.iter().filter(|name| slug(name) == HEADER[3]).count();
        let useful =
            [Field::Id, Field::Text, Field::Translation].iter().filter(|f| fields.contains(f));
        if useful.count() + sources > 1 { fields.len() + sources } else { 0 }
    }

    fn wanted(&self) -> String {
        "columns `id` and `text`".to_owned()
    }

    fn restores(&self) -> bool {
        true
    }

    fn header(&mut self, names: &[String]) -> Result<Vec<usize>> {
        let layout = Columns::new(None, &[], false)?.layout(names, false)?;
        let named = |wanted: &str| names.iter().position(|name| slug(name) == wanted);
        let [id, text, translation] =
            [Field::Id, Field::Text, Field::Translation].map(|f| layout.column(f));
        // Beside a column of translations, `text` is the source.
        let source = named(HEADER[3]).or(translation.and(text));
        let text = translation.or(text).or(named("value"));
        self.columns =
            [id, source, Some(text.with_context(|| format!("found no {}", self.wanted()))?)];
        Ok((0..names.len()).collect())
    }

    fn row(&mut self, key: Option<&str>, cells: Vec<Cell>) -> Result<()> {
        let [id, source, text] = self.columns.map(|at| at.map_or(&Cell::Empty, |at| &cells[at]));
        let source = (!source.is_blank()).then_some(digest(&source.text()?));
        let (id, text) = (table::id(id, key)?, text.text()?.into_owned());
        ensure!(id.is_some() || source.is_some(), "it has no id");
        let keys =
            [source.is_some().then(|| (source.clone(), None)), id.map(|id| (source, Some(id)))];
        for key in keys.into_iter().flatten() {
            let by_id = key.0.is_none();
            match self.texts.entry(key).or_default() {
                old if old.trim().is_empty() => old.clone_from(&text),
                old => ensure!(
                    !by_id || text.trim().is_empty() || *old == text,
                    "its id has two different translations"
                ),
            }
        }
        Ok(())
    }
}

/// The table that `harness translate` writes. It only ever grows, so edits to it are safe.
pub struct TranslationTable {
    path: PathBuf,
    separator: u8,
    bytes: Vec<u8>,
    width: usize,
    rows: Rows,
}

impl TranslationTable {
    /// Opens the table at `path` for `items`. It is TSV or CSV, according to its extension.
    pub fn open(path: &Path, options: &ReadOptions, items: &[Item]) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let is_table = extension == "csv" || extension == "tsv";
        ensure!(is_table, Usage("--out must end in .csv or .tsv".to_owned()));
        let separator = if extension == "tsv" { b'\t' } else { b',' };
        let bytes = if path.exists() { fs::read(path)? } else { Vec::new() };
        let mut table =
            Self { path: path.to_owned(), separator, bytes, width: 4, rows: Rows::default() };
        if table.bytes.is_empty() {
            // The byte-order mark lets this UTF-8 file be read even with the data's `--encoding`.
            let mark = if options.encoding.is_some() { "\u{feff}" } else { "" };
            let header = HEADER.join(&char::from(separator).to_string());
            table.bytes = format!("{mark}{header}\n").into_bytes();
        }
        let context = || format!("cannot add to {}; choose another --out", path.display());
        table.read(items).with_context(context)?;
        Ok(table)
    }

    fn read(&mut self, items: &[Item]) -> Result<()> {
        let mut reader =
            csv::ReaderBuilder::new().delimiter(self.separator).from_reader(&self.bytes[..]);
        let header = reader.headers()?;
        self.width = header.len().clamp(3, 4);
        ensure!(*header == HEADER[..self.width], "its columns are not {}", HEADER.join(", "));
        ensure!(self.width == 4 || items.iter().all(|item| !item.numbered), NO_IDS);
        if reader.records().next().is_some() {
            self.rows = Rows::read(&self.path, None)?;
        }
        Ok(())
    }

    /// Whether the item has a row.
    pub fn has(&self, item: &Item) -> bool {
        self.rows.find(item, true).is_some()
    }

    /// Adds a row for each item, with its translation or else its problem, and saves the table.
    pub fn save<'a>(
        mut self,
        rows: impl Iterator<Item = (&'a Item, Result<&'a str, &'a str>)>,
    ) -> Result<()> {
        if !self.bytes.ends_with(b"\n") {
            self.bytes.push(b'\n');
        }
        let mut writer =
            csv::WriterBuilder::new().delimiter(self.separator).from_writer(self.bytes);
        for (item, made) in rows {
            let cells =
                [&item.id, made.unwrap_or_default(), made.err().unwrap_or_default(), &item.text];
            writer.write_record(cells[..self.width].iter().map(|cell| inert(cell).into_owned()))?;
        }
        disk::write(&self.path, &writer.into_inner()?)
    }
}
