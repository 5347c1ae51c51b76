//! One self-contained page about a set of runs.

mod analysis;
mod errors;
mod plot;

use anyhow::{Result, ensure};
use minijinja::value::Serde;
use minijinja::{Environment, context};
use serde::Serialize;

use super::board;
use super::paper::Paper;
use super::table::Table;
use crate::data::Dataset;
use crate::rank::{Board, Ranking, Testing};
use analysis::Analysis;
use errors::Errors;
use plot::Plot;

#[derive(Serialize)]
struct Section<'a> {
    heading: String,
    paper: &'a Paper,
    rankings: Vec<(Table, Plot)>,
    published: Option<Table>,
    runs: Vec<Analysis<'a>>,
    errors: Option<Errors<'a>>,
}

/// The page, in which each board opens with its table from `papers`. With a `dataset` the page
/// lists errors with their texts; otherwise it holds no item text.
pub fn page(
    boards: &[Board<'_>],
    papers: &[Paper],
    dataset: Option<&Dataset>,
    testing: Testing,
) -> Result<String> {
    let sections: Vec<Section<'_>> =
        boards.iter().zip(papers).map(|(board, paper)| section(board, paper, dataset)).collect();
    ensure!(
        dataset.is_none() || sections.iter().any(|section| section.errors.is_some()),
        "no run was made on the items in --data"
    );
    let mut environment = Environment::new();
    // The `.html` ending of the name turns on escaping.
    environment.add_template("page.html", include_str!("page.html"))?;
    let values = context! {
        sections => Serde(sections),
        key => board::key(boards, testing),
        style => include_str!("page.css"),
        script => include_str!("page.js"),
    };
    Ok(environment.get_template("page.html")?.render(values)?)
}

fn section<'a>(
    board: &'a Board<'a>,
    paper: &'a Paper,
    dataset: Option<&'a Dataset>,
) -> Section<'a> {
    let mut runs = board.runs.clone();
    let order = board.rankings.first().map_or(&[][..], |ranking| &ranking.rows);
    runs.sort_by_key(|run| order.iter().position(|row| row.run == run.name));
    let reference = runs.iter().copied().find(|run| run.prompt.is_some());
    let ranking =
        |one: &Ranking<'_>| (board::ranked(board, one, &one.title, false), Plot::new(one));
    Section {
        heading: board::heading(board),
        paper,
        rankings: board.rankings.iter().map(ranking).collect(),
        published: board::published(board),
        runs: runs.iter().map(|run| Analysis::new(run, reference)).collect(),
        errors: dataset.and_then(|dataset| Errors::new(&runs, dataset)),
    }
}
