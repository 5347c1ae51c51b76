//! What CSV files and spreadsheets share: a header somewhere near the top, and rows below it.

use anyhow::{Result, anyhow, ensure};

use super::{Cell, Place, Reader, Sink};
use crate::data::faults::examples;

/// A row that has content.
pub(super) type Row = (Place, Vec<Cell>);

/// The row of column names.
pub(super) struct Header {
    /// How many rows to skip: titles, and the header itself if the file has one.
    pub skip: usize,
    pub names: Vec<String>,
    /// How many of the names the reader understands.
    pub fit: usize,
}

impl Header {
    /// The row that the reader understands best as a header. A tie goes to the first.
    pub fn find(top: &[Row], reader: &dyn Reader) -> Option<Self> {
        let headers = top.iter().enumerate().map(|(at, (_, cells))| {
            let names = names(cells);
            Self { skip: at + 1, fit: reader.fit(&names), names }
        });
        headers.filter(|header| header.fit > 0).min_by_key(|header| std::cmp::Reverse(header.fit))
    }

    /// A header for a file without one: the reader's positional names, if the first row has exactly
    /// that many cells.
    pub fn positional(top: &[Row], reader: &dyn Reader) -> Option<Self> {
        let names: Vec<String> = reader.positional().iter().map(|&name| name.to_owned()).collect();
        (top.first()?.1.len() == names.len()).then_some(Self { skip: 0, names, fit: 0 })
    }

    /// The error for a table in which no row fits.
    pub fn missing(top: &[Row], reader: &dyn Reader) -> anyhow::Error {
        match top.iter().min_by_key(|(_, cells)| std::cmp::Reverse(cells.len())) {
            None => anyhow!("it is empty"),
            Some((place, cells)) => {
                anyhow!("{place} has {}, but no {}", examples(names(cells), 12), reader.wanted())
            }
        }
    }

    /// Passes on the rows below the header.
    pub fn feed(self, rows: impl Iterator<Item = Result<Row>>, sink: &mut Sink<'_>) -> Result<()> {
        let width = self.names.len();
        sink.header(self.names.clone())?;
        for row in rows.skip(self.skip) {
            let (place, mut cells) = row?;
            ensure!(
                cells.iter().skip(width).all(Cell::is_blank),
                "{place} has {} cells, but the header has {width}; a text that holds the separator needs quotes",
                cells.len()
            );
            cells.resize(width, Cell::Empty);
            // Files that were joined end to end repeat their header.
            let repeats = |(at, cell): (usize, &Cell)| name(at, cell) == self.names[at];
            if width == 1 || !cells.iter().enumerate().all(repeats) {
                if sink.reader.restores() {
                    cells.iter_mut().for_each(Cell::restore);
                }
                sink.row(place, None, cells)?;
            }
        }
        Ok(())
    }
}

fn names(cells: &[Cell]) -> Vec<String> {
    cells.iter().enumerate().map(|(at, cell)| name(at, cell)).collect()
}

/// A blank name becomes what pandas would call it, so that `--column` can refer to it.
fn name(at: usize, cell: &Cell) -> String {
    cell.name().ok().filter(|name| !name.is_empty()).unwrap_or_else(|| format!("Unnamed: {at}"))
}
