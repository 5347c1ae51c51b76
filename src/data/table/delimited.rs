//! Reads CSV, TSV and other delimited text, and detects the separator.

use std::borrow::Cow;
use std::cmp::Reverse;

use anyhow::{Result, bail, ensure};
use regex::Regex;

use super::grid::{Header, Row};
use super::{Cell, Place, Sink};
use crate::data::limits;

const SEPARATORS: [u8; 4] = *b",\t;|";

/// The separator used for a file with one column. Text that contains NUL has already been refused.
const NO_SEPARATOR: u8 = 0;

pub(super) fn read(text: &str, sink: &mut Sink<'_>) -> Result<()> {
    let tops = SEPARATORS.map(|separator| {
        let top = rows(text, separator, true).take(limits::TITLE_ROWS + 1).map_while(Result::ok);
        (separator, top.collect::<Vec<_>>())
    });
    let named = tops.iter().filter_map(|(by, top)| Some((*by, Header::find(top, sink.reader)?)));
    let found = named.min_by_key(|(_, header)| Reverse((header.fit, header.names.len())));
    let found = found.or_else(|| {
        tops.iter().find_map(|(by, top)| Some((*by, Header::positional(top, sink.reader)?)))
    });
    let Some((mut separator, header)) = found else {
        let width = |top: &[Row]| top.first().map(|(_, cells)| cells.len());
        let (_, top) = tops.iter().min_by_key(|(_, top)| Reverse(width(top))).unwrap_or(&tops[0]);
        return Err(Header::missing(top, sink.reader));
    };
    if header.names.len() == 1 {
        separator = NO_SEPARATOR;
    }
    let spaced = tops.iter().find(|(by, _)| *by == separator).is_some_and(|(_, top)| {
        let spaced = |cell: &Cell| matches!(cell, Cell::Text(name) if name.starts_with(' '));
        top[header.skip.saturating_sub(1)].1.iter().skip(1).all(spaced)
    });
    let text = &if spaced { without_spaces(text, separator) } else { text.into() };
    // Tab-separated files are often written with no quoting, and their texts may open with a quote.
    let quoting = match stray_quote(text, separator) {
        None => separator != b'\t' || !quotes_join_rows(text, header.skip, header.names.len()),
        Some(_) if matches!(separator, b'\t' | NO_SEPARATOR) && !text.contains("\"\"") => false,
        Some(line) => bail!(
            "line {line}: a quoted cell is not closed properly; a quote inside one is written twice (\"\")"
        ),
    };
    header.feed(rows(text, separator, quoting), sink)
}

/// Whether every line below the header is a complete row, yet parsing quotes would merge some,
/// because one text opens with a quote and a later one ends with one.
fn quotes_join_rows(text: &str, skip: usize, width: usize) -> bool {
    let lines = || text.lines().filter(|line| !line.trim().is_empty());
    lines().skip(skip).all(|line| line.split('\t').count() == width)
        && rows(text, b'\t', true).count() < lines().count()
}

/// Removes the space after each separator, for a file whose header has one after every separator.
fn without_spaces(text: &str, separator: u8) -> Cow<'_, str> {
    let cell = format!(r#"(?m)(?:(\x{separator:02x}) ?|^)("(?:[^"]|"")*")?"#);
    Regex::new(&cell).expect("the pattern is valid").replace_all(text, "$1$2")
}

fn rows(text: &str, separator: u8, quoting: bool) -> impl Iterator<Item = Result<Row>> {
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(separator).quoting(quoting);
    let records = builder.from_reader(text.as_bytes()).into_records();
    let records = records.filter(|record| {
        !record.as_ref().is_ok_and(|record| record.iter().all(|cell| cell.trim().is_empty()))
    });
    records.map(move |record| {
        let record = record?;
        // The parser's position is before any line ends that it skipped.
        let line = record.position().map_or(0, |start| {
            let skipped = text.as_bytes()[start.byte() as usize..].iter();
            let skipped = skipped.take_while(|byte| matches!(byte, b'\r' | b'\n'));
            start.line() + skipped.filter(|&&byte| byte == b'\n').count() as u64
        });
        ensure!(record.len() <= limits::COLUMNS, "line {line} has over {} cells", limits::COLUMNS);
        Ok((Place("line", line), record.iter().map(|cell| Cell::Text(cell.to_owned())).collect()))
    })
}

/// The line of the first cell that opens with a quote and does not end with one. The parser would
/// drop its quotes or swallow the rows after it, without complaint.
fn stray_quote(text: &str, separator: u8) -> Option<usize> {
    let bytes = text.as_bytes();
    let boundary = |byte: Option<&u8>| byte.is_none_or(|b| [separator, b'\n', b'\r'].contains(b));
    let mut quotes = text.match_indices('"').map(|(at, _)| at);
    while let Some(open) = quotes.next() {
        if !boundary(bytes[..open].last()) {
            continue;
        }
        let closed = loop {
            match quotes.next().map(|at| bytes.get(at + 1)) {
                Some(Some(b'"')) => quotes.next(),
                Some(after) => break boundary(after),
                None => break false,
            };
        };
        if !closed {
            return Some(1 + text[..open].matches('\n').count());
        }
    }
    None
}
