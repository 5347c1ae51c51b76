//! Keeps text from turning into a formula in a spreadsheet.

use std::borrow::Cow;

/// Leading apostrophes are ignored, so that `'=1` is escaped too and stays distinct from `=1`.
fn is_formula(text: &str) -> bool {
    text.trim_start_matches('\'').starts_with(['=', '+', '-', '@', '\t', '\r'])
}

/// Escapes the text with an apostrophe if a spreadsheet would evaluate it as a formula.
pub fn inert(text: &str) -> Cow<'_, str> {
    if is_formula(text) { format!("'{text}").into() } else { text.into() }
}

/// Undoes [`inert`].
pub fn restored(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|text| is_formula(text)).unwrap_or(cell)
}
