//! The table for a paper: systems down, and subtasks and their metrics across.

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

use super::board::{columns, heading, label};
use super::table::{latex, markdown};
use crate::rank::{Board, Ranking};
use crate::run::Run;
use crate::task::Metric;

/// The most metrics shown for one subtask and for the whole table, unless the user chose them.
const METRICS: usize = 3;
const FIGURES: usize = 9;

/// Widths in ems of the table's font: one column and the full page of a two-column paper, the mean
/// character, and the least space that is left for the systems' names.
const COLUMN: f64 = 23.0;
const PAGE: f64 = 48.0;
const CHARACTER: f64 = 0.56;
const NAMES: f64 = 8.0;

#[derive(Serialize)]
pub struct Paper {
    pub caption: String,
    /// What the marks mean.
    key: String,
    /// Each subtask's title, with its metrics' titles.
    subtasks: Vec<(String, Vec<String>)>,
    rows: Vec<Line>,
    /// By metric, how many items it covers.
    items: Vec<usize>,
}

#[derive(Serialize)]
struct Line {
    name: String,
    labels: String,
    scores: Vec<Option<Score>>,
}

#[derive(Serialize)]
struct Score {
    text: String,
    best: bool,
    /// Whether the score is not the best, but not significantly behind the best either.
    close: bool,
}

impl Paper {
    /// The board's table. If the user `chose` the metrics, none is dropped to save width.
    pub fn new(board: &Board<'_>, chose: bool) -> Self {
        let mut runs = board.runs.clone();
        let order = board.rankings.first().map_or(&[][..], |ranking| &ranking.rows);
        runs.sort_by_key(|run| {
            order.iter().position(|row| row.run == run.name).unwrap_or(usize::MAX)
        });
        let line = |run: &&Run| Line {
            name: label(&name(run, &board.runs)),
            labels: run.record.labels_used(),
            scores: Vec::new(),
        };
        let mut rows: Vec<Line> = runs.iter().map(line).collect();
        let (mut subtasks, mut items, mut lower) = (Vec::new(), Vec::new(), IndexSet::new());
        for ranking in &board.rankings {
            let mut metrics = columns(ranking);
            // The last shown metric is agreement, which is dropped: no annotator's row is here.
            let chosen = &ranking.shown[..ranking.shown.len() - 1];
            metrics.retain(|metric, _| **metric == ranking.metric || chosen.contains(metric));
            let most = (FIGURES / board.rankings.len()).clamp(1, METRICS);
            metrics.truncate(if chose { usize::MAX } else { most });
            for (metric, count) in &metrics {
                for (line, run) in rows.iter_mut().zip(&runs) {
                    line.scores.push(score(ranking, metric, run));
                }
                items.push(*count);
                lower.extend((metric.sign() < 0.0).then(|| metric.title()));
            }
            subtasks.push((ranking.title.clone(), metrics.keys().map(|own| own.title()).collect()));
        }
        let mut key = "The best score is in bold. A star marks those that are not significantly behind it (paired bootstrap at 5%, allowing for all pairs).".to_owned();
        if !lower.is_empty() {
            key += &format!(" Lower is better for {}.", Vec::from_iter(lower).join(" and "));
        }
        Self { caption: format!("Results on {}.", heading(board)), key, subtasks, rows, items }
    }

    /// As a pipe table below its caption.
    pub fn markdown(&self) -> String {
        let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let titles = self.subtasks.iter().flat_map(|(subtask, metrics)| {
            let prefix =
                if self.subtasks.len() > 1 { format!("{subtask}: ") } else { String::new() };
            metrics.iter().map(move |metric| markdown(&format!("{prefix}{metric}")))
        });
        let header =
            line(["System".into(), "Labels used".into()].into_iter().chain(titles).collect());
        let score = |score: &Score| match score {
            Score { text, best: true, .. } => format!("**{text}**"),
            Score { text, close: true, .. } => format!("{text}\\*"),
            Score { text, .. } => text.clone(),
        };
        let cells =
            |row: &Line| [vec![markdown(&row.name), row.labels.clone()], row.cells(score)].concat();
        let items = ["Items".to_owned(), String::new()].into_iter();
        let items = items.chain(self.items.iter().map(usize::to_string)).collect();
        let rows: String = self.rows.iter().map(cells).chain([items]).map(line).collect();
        let (caption, key) = (markdown(&self.caption), markdown(&self.key));
        format!("{caption} {key}\n\n{header}|---|---|{}\n{rows}", "--:|".repeat(self.items.len()))
    }

    /// As a float that needs only the booktabs package. Systems are grouped under headings by the
    /// labels that they used, which saves a column.
    pub fn latex(&self, label: &str) -> String {
        let line = |cells: Vec<String>| cells.join(" & ") + " \\\\\n";
        let (mut spans, mut header) = (vec![String::new()], vec!["System".to_owned()]);
        let mut rules = String::new();
        for (title, metrics) in &self.subtasks {
            spans.push(format!("\\multicolumn{{{}}}{{c}}{{{}}}", metrics.len(), latex(title)));
            rules +=
                &format!("\\cmidrule(lr){{{}-{}}}", header.len() + 1, header.len() + metrics.len());
            header.extend(metrics.iter().map(|title| {
                let parts = Vec::from_iter(lines(title).map(|part| latex(part.trim_end())));
                format!("\\shortstack[r]{{{}}}", parts.join("\\\\"))
            }));
        }
        let score = |Score { text, best, close }: &Score| match text.replace('-', "$-$") {
            text if *best => format!("{{\\boldmath\\textbf{{{text}}}}}"),
            text if *close => format!("{text}\\rlap{{$^*$}}"),
            text => text,
        };
        let (float, names) = self.layout();
        let mut groups: IndexMap<&str, String> = IndexMap::new();
        for row in &self.rows {
            let name = latex(&row.name).replace("\\_", "\\_\\allowbreak{}");
            let name = if names == "l" { name } else { format!("\\raggedright {name}") };
            *groups.entry(&row.labels).or_default() +=
                &line([vec![name], row.cells(score)].concat());
        }
        let (count, items) = (self.items.len(), self.items.iter().map(usize::to_string));
        let groups = groups.into_iter().map(|(labels, rows)| {
            format!(
                "\\midrule\n\\multicolumn{{{}}}{{@{{}}l}}{{\\emph{{With {labels}}}}} \\\\\n{rows}",
                count + 1
            )
        });
        [
            format!(
                "\\begin{{{float}}}\n\\centering\\footnotesize\\setlength{{\\tabcolsep}}{{3pt}}\n"
            ),
            format!("\\begin{{tabular}}{{@{{}}{names}{}}}\n\\toprule\n", "r".repeat(count)),
            format!("{}{rules}\n{}{}", line(spans), line(header), groups.collect::<String>()),
            format!("\\midrule\n{}", line(std::iter::once("Items".into()).chain(items).collect())),
            format!(
                "\\bottomrule\n\\end{{tabular}}\n\\caption{{{} {}}}\n",
                latex(&self.caption),
                latex(&self.key)
            ),
            format!("\\label{{{label}}}\n\\end{{{float}}}\n"),
        ]
        .concat()
    }

    /// The float environment that the table fits in, and the type of its first column. Names that
    /// do not fit are wrapped, so that the font can keep its size.
    fn layout(&self) -> (&'static str, String) {
        let (mut at, mut characters) = (0, 0);
        for (subtask, metrics) in &self.subtasks {
            let widths = (at..).zip(metrics).map(|(at, title)| {
                let scores =
                    self.rows.iter().filter_map(|row| Some(&*row.scores[at].as_ref()?.text));
                scores.chain(lines(title)).map(|text| text.len() + 1).max().unwrap_or(0)
            });
            characters += widths.sum::<usize>().max(subtask.len());
            at += metrics.len();
        }
        let figures = CHARACTER * characters as f64;
        let names = self.rows.iter().map(|row| row.name.chars().count()).max().unwrap_or(0);
        match figures + CHARACTER * names as f64 {
            ..=COLUMN => ("table", "l".into()),
            ..=PAGE => ("table*", "l".into()),
            _ => ("table*", format!("p{{{:.0}em}}", (PAGE - figures).max(NAMES))),
        }
    }
}

impl Line {
    fn cells(&self, score: fn(&Score) -> String) -> Vec<String> {
        self.scores.iter().map(|own| own.as_ref().map_or("--".into(), score)).collect()
    }
}

/// A metric's title, broken into the lines of a narrow heading.
fn lines(title: &str) -> impl Iterator<Item = &str> {
    title.split_inclusive([' ', '-'])
}

fn score(ranking: &Ranking<'_>, metric: &Metric, run: &Run) -> Option<Score> {
    let row = ranking.rows.iter().find(|row| row.run == run.name)?;
    let value = row.metrics.get(metric)?.value;
    let mut others = ranking.rows.iter().filter_map(|other| other.metrics.get(metric));
    let best = others.all(|other| metric.sign() * (value - other.value) >= 0.0);
    Some(Score { text: format!("{value:.3}"), best, close: !best && row.contends.contains(metric) })
}

/// The name that the user gave the run. An unnamed run goes by its model and prompt, if those
/// distinguish it from the `others`.
fn name(run: &Run, others: &[&Run]) -> String {
    let system = |run: &Run| match run.record.prompt.as_deref() {
        None | Some("default") => run.record.model.clone(),
        Some(prompt) => format!("{}, {prompt}", run.record.model),
    };
    let unnamed = |run: &Run| run.name == run.record.default_name();
    let shown = |run: &Run| if unnamed(run) { system(run) } else { run.name.clone() };
    let alike = others.iter().filter(|other| shown(other) == shown(run)).count();
    if alike == 1 { shown(run) } else { run.name.clone() }
}
