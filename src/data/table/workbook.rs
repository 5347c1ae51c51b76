//! Excel workbooks.

use std::io::Cursor;

use anyhow::{Context, Result, anyhow, ensure};
use calamine::{DataRef, Reader as _, Xlsx};

use super::contained::contained;
use super::grid::{Header, Row};
use super::{Cell, Place, Sink};
use crate::data::faults::{examples, quoted};
use crate::data::limits;
use crate::data::source::Source;

type Workbook<'a> = Xlsx<Cursor<&'a [u8]>>;

pub(super) fn read(source: &Source, sheet: Option<&str>, sink: &mut Sink<'_>) -> Result<()> {
    source.members()?;
    ensure!(
        source.is_workbook(),
        "it is a zip but no xlsx workbook; unpack it, or save it as xlsx"
    );
    contained("xlsx", || {
        let mut book = Xlsx::new(Cursor::new(&source.bytes[..])).context("the xlsx is damaged")?;
        let (name, header) = choose(&mut book, sheet, sink)?;
        header.feed(rows(&mut book, &name)?, sink)
    })
}

/// The one sheet that has a fitting header.
fn choose(book: &mut Workbook, wanted: Option<&str>, sink: &Sink) -> Result<(String, Header)> {
    let sheets = book.sheets_metadata().iter().filter(|s| s.typ == calamine::SheetType::WorkSheet);
    let all: Vec<String> = sheets.map(|sheet| sheet.name.clone()).collect();
    let mut found = Vec::new();
    let mut failure = None;
    for name in all.iter().filter(|name| wanted.is_none_or(|w| w.eq_ignore_ascii_case(name))) {
        let top = rows(book, name)?.take(limits::TITLE_ROWS + 1).collect::<Result<Vec<_>>>()?;
        match Header::find(&top, sink.reader) {
            Some(header) => found.push((name.clone(), header)),
            None => failure = failure.or_else(|| Some(Header::missing(&top, sink.reader))),
        }
    }
    let names = examples(found.iter().map(|(name, _)| name), 12);
    ensure!(found.len() <= 1, "the sheets {names} all hold data; choose one with --sheet");
    let (wanted, all) = (quoted(wanted.unwrap_or("")), examples(&all, 12));
    found.pop().ok_or_else(|| failure.unwrap_or(anyhow!("it has no sheet {wanted}, only {all}")))
}

/// Streams the cells, because just two distant cells make a sheet's range too large for memory.
fn rows(book: &mut Workbook<'_>, name: &str) -> Result<impl Iterator<Item = Result<Row>>> {
    let mut reader = book.worksheet_cells_reader(name)?;
    let cells = std::iter::from_fn(move || reader.next_cell().transpose());
    let cells = cells.map(|cell| cell.map(|cell| (cell.get_position(), convert(cell.get_value()))));
    let mut cells =
        cells.filter(|found| !found.as_ref().is_ok_and(|(_, c)| c.is_blank())).peekable();
    Ok(std::iter::from_fn(move || {
        let number = match cells.peek()? {
            Ok(((row, _), _)) => *row,
            Err(_) => return cells.next()?.err().map(|error| Err(error.into())),
        };
        let place = Place("row", u64::from(number) + 1);
        let (mut row, mut bytes) = (Vec::new(), 0);
        while let Some(Ok(((_, column), cell))) =
            cells.next_if(|next| next.as_ref().is_ok_and(|((row, _), _)| *row == number))
        {
            let column = column as usize;
            // Cells can share one huge string, so a small file can hold an enormous row.
            bytes += cell.size();
            if column >= limits::COLUMNS || bytes > 16 * limits::CELL_BYTES {
                return Some(Err(anyhow!("{place} is larger than the limit")));
            }
            row.resize(row.len().max(column + 1), Cell::Empty);
            row[column] = cell;
        }
        Some(Ok((place, row)))
    }))
}

fn convert(value: &DataRef<'_>) -> Cell {
    match value {
        DataRef::Empty | DataRef::Error(_) => Cell::Empty,
        DataRef::Float(number) => Cell::Number(*number),
        DataRef::DateTime(moment) if moment.is_datetime() && moment.as_f64() >= 1.0 => {
            let (year, month, day, hour, minute, second, _) = moment.to_ymd_hms_milli();
            let text = format!("{year}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}");
            Cell::Text(text.trim_end_matches(" 00:00:00").to_owned())
        }
        other => Cell::Text(calamine::Data::from(other.clone()).to_string()),
    }
}
