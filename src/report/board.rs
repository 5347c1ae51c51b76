//! The leaderboard as tables of text, and as CSV.

use std::iter::repeat;

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};

use super::scores::{CROSS_ENTROPY, coverage, number};
use super::table::{Table, row};
use crate::data::faults::counted;
use crate::data::formula::inert;
use crate::rank::{Board, Figure, Ranking, Row, Testing};
use crate::task::Metric;

/// How many characters of a system's name a table shows.
const NAME: usize = 60;

/// The data's name and size.
pub fn heading(board: &Board<'_>) -> String {
    let data = board.data;
    let split = data.split.as_ref().map(|split| format!(", split {split}")).unwrap_or_default();
    let invented = if data.invented { ", invented and model-labelled" } else { "" };
    let size = if data.common { in_common(data.items) } else { size(data.items, data.available) };
    format!("{}{split} ({size}{invented})", data.name)
}

pub(super) fn in_common(items: usize) -> String {
    format!("the {} that the runs have in common", counted(items, "item"))
}

/// As in `200 items of 1038`.
pub(super) fn size(items: usize, available: usize) -> String {
    let of = if available > items { format!(" of {available}") } else { String::new() };
    counted(items, "item") + &of
}

/// What the marks and brackets mean.
pub fn key(boards: &[Board<'_>], testing: Testing) -> String {
    let shown =
        boards.iter().flat_map(|board| &board.rankings).flat_map(|one| columns(one).into_keys());
    let remark = |metric: &Metric| match metric {
        Metric::CrossEntropy => format!(" {CROSS_ENTROPY}"),
        Metric::Agreement => {
            " Agreement is with the other annotators, leaving out each in turn.".to_owned()
        }
        _ if metric.sign() < 0.0 => format!(" For {}, lower is better.", metric.title()),
        _ => String::new(),
    };
    let remarks: String = shown.collect::<IndexSet<_>>().into_iter().map(remark).collect();
    let unit = if testing.panels { "panels of annotators" } else { "items" };
    format!(
        "Brackets are 95% intervals from {} resamples of the {unit}. A star marks the rows that are not significantly behind the best, allowing for all pairs.{remarks}",
        testing.resamples
    )
}

/// A table for each subtask's ranking, then one of the published figures. A `narrow` table has
/// intervals only for the metric that it is ranked by.
pub fn tables(board: &Board<'_>, narrow: bool) -> Vec<Table> {
    let title = |one: &Ranking<'_>| {
        format!("{} on {}, by {}", one.title, heading(board), one.metric.title())
    };
    let rankings = board.rankings.iter().map(|one| ranked(board, one, &title(one), narrow));
    rankings.chain(published(board)).collect()
}

/// Other people's figures, if there are any for the corpus.
pub fn published(board: &Board<'_>) -> Option<Table> {
    let titles = board.rankings.iter().map(|ranking| &ranking.title[..]);
    let rows = board.published.iter().map(|entry| {
        let score = |one: &Ranking<'_>| number(entry.scores.get(one.subtask).copied());
        let names = [&*entry.system, &entry.source, &entry.split, &entry.metric];
        row(&names, board.rankings.iter().map(score))
    });
    (!board.published.is_empty()).then(|| Table {
        title: "Published figures: not run here, and not ranked".to_owned(),
        header: row(&["System", "Source", "Split", "Metric"], titles),
        rows: rows.collect(),
        names: 4,
    })
}

/// The metrics that a ranking's table shows, with how many items each covers.
pub(super) fn columns<'a>(ranking: &'a Ranking<'_>) -> IndexMap<&'a Metric, usize> {
    let items =
        |metric| Some((metric, ranking.rows.iter().find_map(|row| row.metrics.get(metric))?.items));
    std::iter::once(&ranking.metric).chain(&ranking.shown).filter_map(items).collect()
}

pub fn ranked(board: &Board<'_>, ranking: &Ranking<'_>, title: &str, narrow: bool) -> Table {
    let metrics = columns(ranking);
    let figures = |of: &dyn Fn(&Metric) -> Option<Figure>, time: String| {
        let figures = metrics.keys().map(|&metric| match of(metric) {
            None => "-".to_owned(),
            Some(figure) if narrow && *metric != ranking.metric => format!("{:.3}", figure.value),
            Some(figure) => interval(&figure),
        });
        Vec::from_iter(figures.chain(board.timed.then_some(time)))
    };
    let cells = |one: &Row<'_>| {
        let rank = format!("{}{}", one.rank, if one.top { "*" } else { "" });
        let names =
            [&*rank, &label(one.run), one.decoding, &one.labels, one.precision.unwrap_or("-")];
        row(&names, figures(&|metric| one.metrics.get(metric).copied(), duration(one.seconds)))
    };
    let people = ranking.human_agreement.map(|figure| {
        let figures =
            figures(&|metric| (*metric == Metric::Agreement).then_some(figure), "-".into());
        row(&["-", "(an annotator)", "-", "-", "-"], figures)
    });
    let titles =
        metrics.keys().map(|metric| metric.title()).chain(board.timed.then(|| "Time".into()));
    Table {
        title: format!("{title}\n({})", coverage(metrics.clone())),
        header: row(&["Rank", "Run", "Decoding", "Labels used", "Precision"], titles),
        rows: ranking.rows.iter().map(cells).chain(people).collect(),
        names: 5,
    }
}

/// A run's name, with its middle cut if it is very long.
pub fn label(name: &str) -> String {
    let mut letters: Vec<char> = name.chars().collect();
    if letters.len() > NAME {
        letters.splice(NAME - 12..letters.len() - 9, "...".chars());
    }
    String::from_iter(letters)
}

/// A score and its interval, to three places.
pub fn interval(Figure { value, low, high, .. }: &Figure) -> String {
    format!("{value:.3} [{low:.3}, {high:.3}]")
}

fn duration(seconds: f64) -> String {
    if seconds < 120.0 { format!("{seconds:.1} s") } else { format!("{:.0} min", seconds / 60.0) }
}

/// A row per run and subtask, at full precision.
pub fn csv(boards: &[Board<'_>]) -> Result<String> {
    let mut table = csv::Writer::from_writer(Vec::new());
    let rankings = boards.iter().flat_map(|board| repeat(board.data).zip(&board.rankings));
    let rows = rankings.flat_map(|(data, one)| repeat((data, one)).zip(&one.rows));
    let of_labels = rows.clone().flat_map(|(_, row)| row.metrics.keys().cloned());
    let metrics: IndexSet<Metric> =
        Metric::overall().chain(of_labels).chain([Metric::HumanAgreement]).collect();
    for (at, ((data, ranking), row)) in rows.enumerate() {
        let text = |text: &str| inert(text).into_owned();
        let cells = [
            ("data", text(&data.name)),
            ("fingerprint", text(&data.fingerprint)),
            ("items", data.items.to_string()),
            ("subtask", text(ranking.subtask)),
            ("rank", row.rank.to_string()),
            ("top", row.top.to_string()),
            ("run", text(row.run)),
            ("model", text(row.model)),
            ("prompt", text(row.prompt.unwrap_or_default())),
            ("decoding", text(row.decoding)),
            ("labels", text(&row.labels)),
            ("precision", text(row.precision.unwrap_or_default())),
            ("seconds", row.seconds.to_string()),
        ];
        let (mut cells, mut counts) =
            (cells.map(|(name, cell)| (name.to_owned(), cell)).to_vec(), Vec::new());
        for metric in &metrics {
            let people =
                ranking.human_agreement.as_ref().filter(|_| *metric == Metric::HumanAgreement);
            let figure = row
                .metrics
                .get(metric)
                .or(people)
                .map(|f| [f.value, f.low, f.high, f.items as f64]);
            let figure = figure.map(|numbers| numbers.map(|number| number.to_string()));
            let names = ["", "_low", "_high", "_items"].map(|suffix| format!("{metric}{suffix}"));
            cells.extend(names.into_iter().zip(figure.unwrap_or_default()));
            counts.extend(cells.pop());
        }
        let (names, cells): (Vec<_>, Vec<_>) = cells.into_iter().chain(counts).unzip();
        if at == 0 {
            table.write_record(names)?;
        }
        table.write_record(cells)?;
    }
    Ok(String::from_utf8(table.into_inner()?)?)
}
