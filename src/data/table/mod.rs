//! Every supported file as a stream of rows with named cells.

mod cell;
mod contained;
mod delimited;
mod grid;
mod json;
mod literal;
mod parquet;
mod workbook;
mod write;

use std::fmt;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;

pub use cell::{Cell, is_missing};
pub use contained::quiet_decoders;
pub use write::Writer;

use super::faults::quoted;
use super::source::{Format, Source};
use super::{ReadOptions, limits};

/// How many non-blank cells are sampled from a column that is not read.
const SAMPLE: usize = 200;

/// Every column's name, with its first non-blank cells if it was not read. Consecutive equal cells
/// are kept once.
pub type Seen = IndexMap<String, Vec<Cell>>;

/// Consumes a table's rows, whatever the file's format.
pub trait Reader {
    /// How many of these names the reader understands, or 0 if they cannot be its header.
    fn fit(&self, names: &[String]) -> usize;
    /// What the header must have, as a phrase that completes "found no ...".
    fn wanted(&self) -> String;
    /// The names of the columns in a file without a header, if it takes such files.
    fn positional(&self) -> &'static [&'static str] {
        &[]
    }
    /// Whether to undo the escaping of formulas, since `harness` may have written the table.
    fn restores(&self) -> bool {
        false
    }
    /// Names the cells of the rows that follow, and returns the indices of those that it reads.
    /// JSON may change the names from row to row.
    fn header(&mut self, names: &[String]) -> Result<Vec<usize>>;
    /// Takes one row, which has a cell for every name. `key` is its key in a JSON object.
    fn row(&mut self, key: Option<&str>, cells: Vec<Cell>) -> Result<()>;
}

/// Where a row stands in its file: a line, row or record, counted from 1.
#[derive(Clone, Copy, Debug)]
struct Place(&'static str, u64);

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.0, self.1)
    }
}

/// Feeds the rows of `source` to `reader`.
pub fn read(source: Source, options: &ReadOptions, reader: &mut dyn Reader) -> Result<Seen> {
    let mut sink =
        Sink { reader, names: None, seen: Seen::new(), unread: Vec::new(), rows: 0, bytes: 0 };
    match source.format() {
        Format::Zip => workbook::read(&source, options.sheet.as_deref(), &mut sink)?,
        Format::Parquet => parquet::read(source.bytes, &mut sink)?,
        Format::Json => json::read(&source.text(None)?, &mut sink)?,
        Format::Text => match source.text(options.encoding)? {
            text if json::begins(&text) => json::read(&text, &mut sink)?,
            text => delimited::read(&text, &mut sink)?,
        },
    }
    ensure!(sink.rows > 0, "it holds no items");
    Ok(sink.seen)
}

/// A row's id: that in its id column, or else its key.
pub fn id(column: &Cell, key: Option<&str>) -> Result<Option<String>> {
    ensure!(
        !column.is_rounded(),
        "a spreadsheet has rounded the id to {}; save that column as text",
        quoted(&column.name()?)
    );
    match (column.present()?, key) {
        (None, Some(key)) => Cell::Text(key.to_owned()).present(),
        (id, _) => Ok(id),
    }
}

/// Stands between the formats and the reader, so that every format meets the same limits.
struct Sink<'a> {
    reader: &'a mut dyn Reader,
    names: Option<Vec<String>>,
    seen: Seen,
    /// The index of each column that is not read, in the row and in `seen`.
    unread: Vec<(usize, usize)>,
    rows: usize,
    bytes: u64,
}

impl Sink<'_> {
    fn header(&mut self, names: Vec<String>) -> Result<()> {
        if self.names.as_ref() != Some(&names) {
            names.iter().for_each(|name| _ = self.seen.entry(name.clone()).or_default());
            let width = names.len().max(self.seen.len());
            ensure!(width <= limits::COLUMNS, "it has over {} columns", limits::COLUMNS);
            let mut places: Vec<_> =
                names.iter().map(|name| self.seen.get_index_of(name)).collect();
            self.reader.header(&names)?.into_iter().for_each(|read| places[read] = None);
            self.unread = (0..).zip(places).filter_map(|(at, place)| Some((at, place?))).collect();
            self.names = Some(names);
        }
        Ok(())
    }

    fn row(&mut self, place: Place, key: Option<&str>, cells: Vec<Cell>) -> Result<()> {
        for cell in &cells {
            let (size, limit) = (cell.size() as u64, limits::CELL_BYTES as u64);
            limits::check(size, limit, format_args!("{place}: a cell is larger"))?;
            self.bytes += size;
        }
        limits::check(self.bytes, limits::FILE_BYTES, "its cells hold more")?;
        if key.is_none() && cells.iter().all(Cell::is_blank) {
            return Ok(());
        }
        self.rows += 1;
        ensure!(self.rows <= limits::ROWS, "it has more than the limit of {} rows", limits::ROWS);
        for &(at, place) in &self.unread {
            let (sample, cell) = (&mut self.seen[place], &cells[at]);
            if sample.len() < SAMPLE && !cell.is_blank() && sample.last() != Some(cell) {
                sample.push(cell.clone());
            }
        }
        self.reader.row(key, cells).with_context(|| match key {
            Some(key) => format!("record {}", quoted(key)),
            None => place.to_string(),
        })
    }
}
