//! Tables with parts missing, renamed or wrong.

use std::collections::HashSet;

use super::workspace::{Workspace, assert_mentions, fixture};
use crate::data::{self, Dataset, Item, ReadOptions};
use crate::task::Task;

fn load(content: &str, options: &ReadOptions) -> anyhow::Result<Vec<Item>> {
    Ok(data::parse("data", content.as_bytes(), &Task::load("exist")?, options)?.items)
}

fn items(content: &str) -> Vec<Item> {
    load(content, &ReadOptions::default()).unwrap()
}

#[track_caller]
fn refused(content: &str, parts: &[&str]) {
    assert_mentions(&format!("{:#}", load(content, &ReadOptions::default()).unwrap_err()), parts);
}

fn texts(items: &[Item]) -> Vec<(&str, &str)> {
    items.iter().map(|item| (&*item.id, &*item.text)).collect()
}

#[test]
fn bare_texts_are_numbered_and_keep_their_commas() {
    let items = items("Text\nOne, two; three\n\"Two\nlines\"\n");
    assert_eq!(texts(&items), [("1", "One, two; three"), ("2", "Two\nlines")]);
    assert!(items.iter().all(|item| item.gold == vec![Default::default(); 3]));
}

#[test]
fn a_position_never_collides_with_a_real_id() {
    let items = items(r#"[{"text": "a"}, {"id": 1, "text": "b"}]"#);
    assert_eq!(texts(&items), [("item-1", "a"), ("1", "b")]);
}

#[test]
fn a_single_label_column_is_hard_gold_only() {
    let items = items("id|text|label|lang\n7.0|a|sexist|English\n8|b|0|es-MX\n|c||\n");
    assert_eq!(texts(&items), [("7", "a"), ("8", "b"), ("item-3", "c")]);
    let gold: Vec<_> = items.iter().map(|item| item.gold[0].hard.clone()).collect();
    assert_eq!(gold, [Some(vec![0]), Some(vec![1]), None]);
    assert!(items.iter().all(|item| item.gold[0].soft.is_none() && item.gold[1].hard.is_none()));
    let languages: Vec<_> = items.iter().map(|item| item.lang.as_deref()).collect();
    assert_eq!(languages, [Some("en"), Some("es"), None]);
}

#[test]
fn several_categories_in_one_cell_are_one_set() {
    let items = items("text,category\na,SEXUAL-VIOLENCE; objectification\nb,\"['NO']\"\n");
    assert_eq!(items[0].gold[2].hard, Some(vec![2, 3]));
    assert_eq!(items[1].gold[2].hard, Some(vec![5]));
}

#[test]
fn a_list_with_one_real_label_is_still_a_list() {
    let items = items("text,intention\na,\"['-', '-', 'DIRECT', '-']\"\n");
    assert_eq!(items[0].gold[1].soft, Some(vec![0.25, 0.0, 0.0, 0.75]));
    assert_eq!(items[0].gold[1].hard, Some(vec![3]));
}

#[test]
fn annotators_rows_find_their_item_without_an_id() {
    let items = |table| {
        Vec::from_iter(items(table).into_iter().map(|item| Item { numbered: false, ..item }))
    };
    let expected = items("id,text,rater,label\n1,a,x,YES\n1,a,y,NO\n2,b,x,NO\n2,b,y,NO\n");
    assert_eq!(expected[0].gold[0].soft, Some(vec![0.5, 0.5]));
    for form in [
        "text,rater,label\na,x,YES\nb,x,NO\na,y,NO\nb,y,NO\n",
        "id,text,rater,label\n1,a,x,YES\n,,y,NO\n2,b,x,NO\n,,y,NO\n",
        "id,text,rater,label\nNaN,a,x,YES\n1,a,y,NO\n2,b,x,NO\n,b,y,NO\n",
    ] {
        assert_eq!(items(form), expected, "{form}");
    }
}

#[test]
fn unquoted_tab_separated_texts_keep_their_quotes() {
    let items = items("id\ttext\n1\t\"No\" she said\n2\t\"open\n3\tplain\n");
    assert_eq!(texts(&items), [("1", "\"No\" she said"), ("2", "\"open"), ("3", "plain")]);
}

#[test]
fn a_space_after_each_separator_is_not_text() {
    assert_eq!(texts(&items("id, text\n1, a\n2, \"b, c\"\n")), [("1", "a"), ("2", "b, c")]);
}

#[test]
fn a_split_is_chosen_by_its_name_or_first_word() {
    let table = "id,text,split\n1,a,TRAIN_EN\n1,b,DEV_ES\n2,c,dev\n3,d,develop\n";
    let split =
        |name: &str| load(table, &ReadOptions { split: Some(name.into()), ..Default::default() });
    assert_eq!(texts(&split("dev").unwrap()), [("1", "b"), ("2", "c")]);
    assert_eq!(texts(&split("training").unwrap()), [("1", "a")]);
    assert_mentions(&format!("{:#}", split("test").unwrap_err()), &["no split `test`", "`DEV_ES`"]);
}

#[test]
fn ambiguous_or_broken_tables_are_refused_with_the_cause() {
    refused("id,text,tweet\n1,a,b\n", &["`text`", "`tweet`", "--column text="]);
    refused("id,words\n1,a\n", &["`words`", "--column text="]);
    refused("id,text\r\n1,a\r\n\r\n2,b, c\r\n", &["line 4", "needs quotes"]);
    refused("id,text\n1,\"a\n2,b\n", &["line 2", "not closed"]);
    refused("id,text,label\n1,a,MAYBE\n", &["line 2", "`MAYBE`"]);
    refused("id,text\n1,a\n1,a\n", &["1 item with a repeated id"]);
    refused(r#"{"1": {"text": "a"}, "1": {"text": "b"}}"#, &["a repeated id"]);
    refused("id,text,rater\n1,a,x\n1,b,y\n", &["different texts"]);
    refused("id,text,rater\n1,a,x\n1,a,x\n", &["same annotator"]);
    refused(r#"[{"text": "a", "gender": ["F"], "sexism": ["NO", "NO"]}]"#, &["lists 1", "lists 2"]);
}

#[test]
fn gold_files_are_joined_by_id() {
    let options =
        ReadOptions { gold: vec![fixture("scoring/exist/gold").into()], ..Default::default() };
    let voted = items(&std::fs::read_to_string(fixture("scoring/exist/votes.json")).unwrap());
    let rows: String = voted.iter().map(|item| format!("{},words\n", item.id)).collect();
    let joined = load(&format!("id,text\n{rows}"), &options).unwrap();
    assert!(joined.iter().map(|item| &item.gold).eq(voted.iter().map(|item| &item.gold)));
    for (table, cause) in [("id,text\nx,a\n", "none of these ids"), ("text\na\n", "paired by text")]
    {
        assert_mentions(&format!("{:#}", load(table, &options).unwrap_err()), &[cause]);
    }
}

#[test]
fn translations_come_from_a_column_or_a_table() {
    assert_eq!(items("text,translation\nhola,hello\n")[0].translation.as_deref(), Some("hello"));
    let folder = Workspace::new();
    for table in
        ["id;text\n1;hello\n2;\n", r#"{"1": "hello"}"#, "id,text,translation\n1,hola,hello"]
    {
        let mut found = items("id,text\n1,hola\n2,adios\n");
        let tables = [folder.write("t", table)];
        data::attach_translations(&tables, &ReadOptions::default(), &mut found, &mut []).unwrap();
        assert_eq!([0, 1].map(|at| found[at].translation.as_deref()), [Some("hello"), None]);
    }
}

#[test]
fn samples_are_balanced_nested_and_independent_of_file_order() {
    let rows = (0..100).map(|id| format!("{id},t,{}\n", if id < 80 { "es" } else { "en" }));
    let forward = items(&format!("id,text,lang\n{}", rows.collect::<String>()));
    let backward: Vec<_> = forward.iter().rev().cloned().collect();
    let sample = |items: &[Item], limit, seed| {
        let dataset =
            Dataset { items: items.to_vec(), ..Dataset::default() }.sample(limit, seed, false);
        dataset.items.iter().map(|item| item.id.parse().unwrap()).collect::<Vec<u32>>()
    };
    let set = |ids: Vec<u32>| ids.into_iter().collect::<HashSet<_>>();
    for limit in [1, 10, 31, 60] {
        let chosen = sample(&forward, limit, 7);
        assert!(chosen.len() == limit && chosen.is_sorted());
        let english = chosen.iter().filter(|id| **id >= 80).count();
        assert!(english.abs_diff(limit - english) <= 1 || english == 20);
        assert_eq!(set(chosen.clone()), set(sample(&backward, limit, 7)));
        assert!(set(chosen).is_subset(&set(sample(&forward, limit + 5, 7))));
    }
    assert_ne!(sample(&forward, 10, 7), sample(&forward, 10, 8));
    assert_eq!(sample(&forward, 500, 7).len(), 100);
}
