//! Input beyond the documented limits is refused with a message, in bounded time and memory.

use std::io::{Cursor, Read, Write};

use zip::write::{SimpleFileOptions, ZipWriter};

use crate::workspace::{Workspace, fixture};

/// The processor time in which a refusal must come.
pub const SECONDS: u32 = 10;

#[track_caller]
fn refused(content: impl AsRef<[u8]>, cause: &str) {
    let folder = Workspace::capped(SECONDS);
    folder.write("data", content);
    folder.fails(&["inspect", "--data", "data"], 1, &[cause]);
}

/// The fixture workbook, with the XML of its sheet of posts replaced.
fn workbook(sheet: &[u8]) -> Vec<u8> {
    let file = std::fs::File::open(fixture("forms/titled.xlsx")).unwrap();
    let mut original = zip::ZipArchive::new(file).unwrap();
    let mut copy = ZipWriter::new(Cursor::new(Vec::new()));
    let names: Vec<String> = original.file_names().map(|name| name.unwrap().into()).collect();
    for name in names {
        let mut content = Vec::new();
        original.by_name(&name).unwrap().read_to_end(&mut content).unwrap();
        copy.start_file(&name, SimpleFileOptions::default()).unwrap();
        copy.write_all(if name.ends_with("sheet2.xml") { sheet } else { &content }).unwrap();
    }
    copy.finish().unwrap().into_inner()
}

#[test]
fn a_huge_cell_is_refused() {
    refused(format!("id,text\n1,{}\n", "a".repeat(2 << 20)), "line 2: a cell is larger");
}

#[test]
fn deep_nesting_is_refused() {
    let deep = "[".repeat(100_000);
    refused(format!(r#"[{{"text": "a", "sexism": {deep}"#), "nested more than 16 deep");
    refused(format!("text,sexism\na,{deep}\n"), "nested over 16 deep");
}

#[test]
fn too_many_columns_are_refused() {
    refused(format!("text,id\na,1{}\n", ",x".repeat(20_000)), "over 16384 cells");
}

#[test]
fn a_file_over_the_limit_is_refused_unread() {
    let folder = Workspace::capped(SECONDS);
    std::fs::File::create(folder.path("data")).unwrap().set_len(2 << 30).unwrap();
    folder.fails(&["inspect", "--data", "data"], 1, &["larger than the limit of 1024 MiB"]);
}

#[test]
fn a_workbook_or_zip_that_expands_enormously_is_refused() {
    let huge = vec![b' '; 70 << 20];
    refused(workbook(&huge), "expands to more than the limit");

    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file("task1.json", SimpleFileOptions::default()).unwrap();
    zip.write_all(&huge).unwrap();
    let folder = Workspace::capped(SECONDS);
    folder.write("pred.zip", zip.finish().unwrap().into_inner());
    let call = ["score", "--gold", &fixture("scoring/exist/gold"), "--pred", "pred.zip"];
    folder.fails(&call, 1, &["expands to more than the limit"]);
}

#[test]
fn a_sheet_with_two_far_corners_costs_no_more_than_its_cells() {
    let row = |number: u32, text: &str| {
        format!(
            r#"<row r="{number}"><c r="XFD{number}" t="inlineStr"><is><t>{text}</t></is></c></row>"#
        )
    };
    let rows = row(1, "text") + &row(1_048_576, "far away");
    let folder = Workspace::capped(SECONDS);
    folder.write(
        "data",
        workbook(format!("<worksheet><sheetData>{rows}</sheetData></worksheet>").as_bytes()),
    );
    assert_eq!(folder.json(&["inspect", "--data", "data"])["characters"], 8);
}
