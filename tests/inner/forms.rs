//! One dataset, saved in many ways, is one dataset. `tests/reference/make_forms.py` wrote them.

use std::fs;
use std::path::Path;

use super::workspace::{Workspace, fixture, read_json};
use crate::data::{self, Item, ReadOptions};
use crate::task::Task;

const TEXT_FORMS: [&str; 4] =
    ["pandas.csv", "numpy.csv", "row-per-annotator.tsv", "column-per-annotator.csv"];

fn items(path: impl AsRef<Path>) -> Vec<Item> {
    let task = Task::load("exist").unwrap();
    let items = data::load(path.as_ref(), &task, &ReadOptions::default()).unwrap().items;
    // The forms differ in their other columns, such as an index.
    items.into_iter().map(|item| Item { fields: Default::default(), ..item }).collect()
}

fn official() -> Vec<Item> {
    items(fixture("forms/official.json"))
}

/// Checks that each text form still gives the same items after `change`.
fn survives(change: impl Fn(&str) -> Vec<u8>) {
    let folder = Workspace::new();
    for name in TEXT_FORMS {
        let text = fs::read_to_string(fixture(&format!("forms/{name}"))).unwrap();
        assert_eq!(items(folder.write(name, change(&text))), official(), "{name}");
    }
}

/// Changes the line ends between rows, and not those inside quotes.
fn ending_rows_with(text: &str, end: &str) -> Vec<u8> {
    let parts = text.split('"').enumerate();
    let parts = parts.map(|(at, part)| part.replace('\n', if at % 2 == 0 { end } else { "\n" }));
    parts.collect::<Vec<_>>().join("\"").into_bytes()
}

#[test]
fn the_official_json_arrives_unchanged() {
    let records = read_json(fixture("forms/official.json"));
    let items = official();
    assert_eq!(items.len(), 8);
    for item in items {
        let record = &records[&item.id];
        assert_eq!(record["tweet"], item.text);
        assert_eq!(record["lang"], item.lang.unwrap());
        assert_eq!(record["annotators"].as_array().unwrap().len(), item.annotators.len());
        for (at, who) in item.annotators.iter().enumerate() {
            assert_eq!(record["study_levels_annotators"][at].as_str(), who.education.as_deref());
            assert_eq!(record["countries_annotators"][at].as_str(), who.country.as_deref());
            let said_no = record["labels_task1_1"][at] == "NO";
            assert_eq!(item.votes[0][at], Some(vec![usize::from(said_no)]));
        }
    }
}

#[test]
fn every_form_gives_the_same_items() {
    for name in
        TEXT_FORMS.iter().chain(&["records.jsonl", "columns.json", "lists.parquet", "titled.xlsx"])
    {
        assert_eq!(items(fixture(&format!("forms/{name}"))), official(), "{name}");
    }
}

#[test]
fn the_names_of_2023_give_the_same_items() {
    let text = fs::read_to_string(fixture("forms/official.json")).unwrap();
    let folder = Workspace::new();
    assert_eq!(items(folder.write("2023.json", text.replace("_task1_", "_task"))), official());
}

#[test]
fn a_byte_order_mark_changes_nothing() {
    survives(|text| format!("\u{feff}{text}").into_bytes());
    survives(|text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect());
}

#[test]
fn windows_line_ends_and_empty_rows_change_nothing() {
    survives(|text| ending_rows_with(text, "\r\n"));
    survives(|text| ending_rows_with(text, "\n\n \n"));
}

#[test]
fn title_rows_change_nothing() {
    survives(|text| format!("[Draft] Round 1, all posts\n\ntext\n{text}").into_bytes());
}

#[test]
fn the_letter_case_of_labels_and_columns_changes_nothing() {
    survives(|text| {
        let text = text.replace("YES", "Yes").replace("SEXUAL-VIOLENCE", "sexual violence");
        text.replace("tweet", "Tweet").replace("labels_task", "LABELS TASK").into_bytes()
    });
}

#[test]
fn a_damaged_file_is_read_or_refused_but_never_crashes() {
    use rand::{RngExt, SeedableRng};
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
    let (task, folder) = (Task::load("exist").unwrap(), Workspace::new());
    for entry in fs::read_dir(fixture("forms")).unwrap() {
        let original = fs::read(entry.unwrap().path()).unwrap();
        for _ in 0..150 {
            let mut bytes = original.clone();
            let at = rng.random_range(0..bytes.len());
            match rng.random_range(0..3) {
                0 => bytes.truncate(at),
                1 => bytes[at] = b"\"'[]{},;\t\n\\-0"[rng.random_range(0..13)],
                _ => bytes[at] = rng.random(),
            }
            match data::load(&folder.write("damaged", bytes), &task, &ReadOptions::default()) {
                Ok(dataset) => assert!(dataset.items.iter().all(|item| item.gold.len() == 3)),
                Err(error) => assert!(error.to_string().contains("damaged")),
            }
        }
    }
}
