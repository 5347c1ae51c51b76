//! Sizes beyond which input is refused, all far above any real dataset.

use std::fmt::Display;

/// Bytes in a file, in an archive once expanded, and in all the cells of a table.
pub const FILE_BYTES: u64 = 1 << 30;
/// Bytes of text in one cell.
pub const CELL_BYTES: usize = 1 << 20;
/// Rows in a table.
pub const ROWS: usize = 10_000_000;
/// Columns in a table, which is Excel's own limit.
pub const COLUMNS: usize = 16_384;
/// Lists and objects inside one another in a cell.
pub const DEPTH: usize = 16;
/// Files in a folder or an archive.
pub const FILES: usize = 1000;
/// Distinct languages in a dataset, each of which is scored on its own.
pub const LANGUAGES: usize = 200;
/// Groups that one column of `--by` may make.
pub const GROUPS: usize = 1000;
/// Rows with content that may stand above the header.
pub const TITLE_ROWS: usize = 30;

/// The bytes that a compressed file of this size may expand to. Constant predictions, the most
/// repetitive real files, shrink about a hundredfold.
pub fn expanded(compressed: usize) -> u64 {
    (compressed as u64).saturating_mul(200).clamp(64 << 20, FILE_BYTES)
}

/// Fails if `bytes` exceeds `limit`. `what` starts the message "... than the limit of 64 MiB".
pub fn check(bytes: u64, limit: u64, what: impl Display) -> anyhow::Result<()> {
    anyhow::ensure!(bytes <= limit, "{what} than the limit of {} MiB", limit >> 20);
    Ok(())
}
