//! Writes a table as CSV, xlsx or Parquet. Text stays text in each.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexSet;
use parquet::basic::{LogicalType, Type as Physical};
use parquet::data_type::{ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;

use super::Cell;
use crate::Usage;
use crate::data::formula::inert;

/// A format to write.
#[derive(Clone, Copy, PartialEq)]
pub enum Writer {
    Delimited(u8),
    Workbook,
    Parquet,
}

impl Writer {
    /// The format that the path's extension asks for.
    pub fn of(path: &Path) -> Result<Self> {
        Ok(match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("csv") => Self::Delimited(b','),
            Some("tsv") => Self::Delimited(b'\t'),
            Some("xlsx") => Self::Workbook,
            Some("parquet") => Self::Parquet,
            _ => bail!(Usage("--out must end in .csv, .tsv, .xlsx or .parquet".into())),
        })
    }

    /// The file's bytes.
    pub fn write(self, header: &[String], rows: &[Vec<Cell>]) -> Result<Vec<u8>> {
        match self {
            Self::Delimited(separator) => delimited(header, rows, separator),
            Self::Workbook => workbook(header, rows).context("cannot write xlsx; try Parquet"),
            Self::Parquet => parquet(header, rows),
        }
    }
}

/// The cell as text, with a list or an object written as JSON.
fn text(cell: &Cell) -> Cow<'_, str> {
    match cell {
        Cell::List(_) | Cell::Map(_) => serde_json::to_string(cell).unwrap_or_default().into(),
        _ => cell.text().unwrap_or_default(),
    }
}

/// The cell as a number, if no digit would change: `007`, `1.10` and a 19-digit id are text.
fn number(cell: &Cell) -> Option<f64> {
    let number = match cell {
        Cell::Number(number) => *number,
        Cell::Text(text) => text.parse().ok().filter(|number: &f64| number.to_string() == *text)?,
        _ => return None,
    };
    (number.abs() < 1e15).then_some(number)
}

fn integer(cell: &Cell) -> Option<i64> {
    text(cell).parse().ok().filter(|number: &i64| number.to_string() == text(cell))
}

/// A column's cells as parsed by `number`, if every cell that is not empty can be parsed.
fn numbers<T>(
    rows: &[Vec<Cell>],
    column: usize,
    number: fn(&Cell) -> Option<T>,
) -> Option<Vec<Option<T>>> {
    let value =
        |cell: &Cell| if text(cell).is_empty() { Some(None) } else { number(cell).map(Some) };
    rows.iter().map(|row| value(&row[column])).collect()
}

fn delimited(header: &[String], rows: &[Vec<Cell>], separator: u8) -> Result<Vec<u8>> {
    let mut table = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
    table.write_record(header.iter().map(|name| inert(name).into_owned()))?;
    for row in rows {
        let safe = |cell| match text(cell) {
            text if text.starts_with('\'') || text.parse().is_ok_and(f64::is_finite) => {
                text.into_owned()
            }
            text => inert(&text).into_owned(),
        };
        table.write_record(row.iter().map(safe))?;
    }
    Ok(table.into_inner()?)
}

fn workbook(header: &[String], rows: &[Vec<Cell>]) -> Result<Vec<u8>> {
    let mut book = rust_xlsxwriter::Workbook::new();
    let sheet = book.add_worksheet();
    for (column, name) in header.iter().enumerate() {
        let (place, numbers) = (u16::try_from(column)?, numbers(rows, column, number));
        sheet.write_string(0, place, name)?;
        for (at, row) in rows.iter().enumerate() {
            let line = u32::try_from(at + 1)?;
            let stored = number(&row[column]).filter(|_| matches!(row[column], Cell::Number(_)));
            match numbers.as_ref().map_or(stored, |all| all[at]) {
                Some(number) => sheet.write_number(line, place, number)?,
                None => sheet.write_string(line, place, text(&row[column]))?,
            };
        }
    }
    Ok(book.save_to_buffer()?)
}

fn parquet(header: &[String], rows: &[Vec<Cell>]) -> Result<Vec<u8>> {
    let distinct = IndexSet::<_>::from_iter(header).len() == header.len();
    ensure!(distinct, "two columns have one name, which Parquet does not allow; try CSV or xlsx");
    let typed = |column| (numbers(rows, column, integer), numbers(rows, column, number));
    let columns: Vec<_> = (0..header.len()).map(typed).collect();
    let fields = header.iter().zip(&columns).map(|(name, numbers)| {
        let of = |physical| Type::primitive_type_builder(name, physical);
        let field = match numbers {
            (Some(_), _) => of(Physical::INT64),
            (_, Some(_)) => of(Physical::DOUBLE),
            _ => of(Physical::BYTE_ARRAY).with_logical_type(Some(LogicalType::String)),
        };
        field.build().map(Arc::new)
    });
    let schema = Type::group_type_builder("items").with_fields(fields.collect::<Result<_, _>>()?);
    let mut file = SerializedFileWriter::new(Vec::new(), schema.build()?.into(), Arc::default())?;
    let mut group = file.next_row_group()?;
    for (column, numbers) in columns.into_iter().enumerate() {
        let out = group.next_column()?.context("the schema lacks a column")?;
        let bytes = |row: &Vec<Cell>| {
            Some(text(&row[column])).filter(|own| !own.is_empty()).map(|own| ByteArray::from(&*own))
        };
        match numbers {
            (Some(all), _) => fill::<Int64Type>(out, all),
            (_, Some(all)) => fill::<DoubleType>(out, all),
            _ => fill::<ByteArrayType>(out, rows.iter().map(bytes).collect()),
        }?;
    }
    group.close()?;
    Ok(file.into_inner()?)
}

fn fill<T: DataType>(mut out: SerializedColumnWriter<'_>, cells: Vec<Option<T::T>>) -> Result<()> {
    let levels: Vec<i16> = cells.iter().map(|cell| cell.is_some().into()).collect();
    let values: Vec<T::T> = cells.into_iter().flatten().collect();
    out.typed::<T>().write_batch(&values, Some(&levels), None)?;
    Ok(out.close()?)
}
