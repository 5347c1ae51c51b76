//! Parquet files.

use anyhow::{Context, Result, ensure};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;

use super::contained::contained;
use super::{Cell, Place, Sink};
use crate::data::limits::{self, ROWS};

pub(super) fn read(bytes: Vec<u8>, sink: &mut Sink<'_>) -> Result<()> {
    let limit = limits::expanded(bytes.len());
    contained("Parquet", || {
        let file = SerializedFileReader::new(bytes::Bytes::from(bytes));
        let file = file.context("the Parquet file is damaged")?;
        let about = file.metadata().file_metadata();
        let chunks = file.metadata().row_groups().iter().flat_map(|group| group.columns());
        // Run-length encoding makes equal values take almost no bytes, so their number counts too.
        let sizes = chunks.map(|chunk| chunk.uncompressed_size().max(chunk.num_values()));
        let size = sizes.map(i64::unsigned_abs).fold(0, u64::saturating_add);
        limits::check(size, limit, "it expands to more")?;
        ensure!(about.num_rows() <= ROWS as i64, "it has more than the limit of {ROWS} rows");
        // Parquet's schema uses two levels for each nested list.
        let columns = about.schema_descr().columns();
        let shallow = columns.iter().all(|column| column.path().parts().len() <= 2 * limits::DEPTH);
        ensure!(shallow, "a column is nested more than {} deep", limits::DEPTH);

        sink.header(about.schema().get_fields().iter().map(|f| f.name().to_owned()).collect())?;
        for (number, row) in (1..).zip(file.get_row_iter(None)?) {
            let row = row.context("the Parquet file is damaged")?;
            let cells = row.get_column_iter().map(|(_, field)| convert(field)).collect();
            sink.row(Place("row", number), None, cells)?;
        }
        Ok(())
    })
}

fn convert(field: &Field) -> Cell {
    match field {
        Field::Null => Cell::Empty,
        Field::Str(text) => Cell::Text(text.clone()),
        Field::Float(number) => Cell::Number(f64::from(*number)),
        Field::Double(number) => Cell::Number(*number),
        Field::Bytes(bytes) => bytes.as_utf8().map_or(Cell::Empty, |s| Cell::Text(s.to_owned())),
        Field::ListInternal(list) => Cell::List(list.elements().iter().map(convert).collect()),
        Field::Group(row) => {
            Cell::Map(row.get_column_iter().map(|(name, f)| (name.clone(), convert(f))).collect())
        }
        Field::MapInternal(map) => {
            let key = |field| convert(field).name().unwrap_or_default();
            Cell::Map(map.entries().iter().map(|(k, value)| (key(k), convert(value))).collect())
        }
        other => Cell::Text(other.to_string()),
    }
}
