//! A table of text, for the terminal, Markdown or LaTeX. Whatever a cell holds stays text.

use std::fmt::Display;

use comfy_table::CellAlignment;
use serde::Serialize;

/// The columns of a usual terminal.
const WIDTH: usize = 80;

#[derive(Clone, Debug, Serialize)]
pub struct Table {
    pub title: String,
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// How many columns hold names. The rest hold numbers.
    pub names: usize,
}

impl Table {
    /// As aligned columns for the terminal. Only this format keeps the title's line breaks.
    pub fn terminal(&self) -> String {
        self.title.lines().map(|line| one_line(line) + "\n").collect::<String>() + &self.untitled()
    }

    pub(super) fn untitled(&self) -> String {
        let rows = self.rows.iter().map(|row| row.iter().map(|cell| one_line(cell)).collect());
        let header: Vec<String> = self.header.iter().map(|name| one_line(name)).collect();
        grid(&Vec::from_iter(header.iter().map(String::as_str)), rows, self.names)
    }

    /// As a pipe table under a heading.
    pub fn markdown(&self) -> String {
        let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let (header, rows) = self.lines(markdown, str::to_owned, line);
        let rule = "---|".repeat(self.names) + &"--:|".repeat(self.header.len() - self.names);
        format!("## {}\n\n{header}|{rule}\n{rows}", markdown(&self.title))
    }

    /// As a float that needs only the booktabs package. `note` ends its caption.
    pub fn latex(&self, note: &str) -> String {
        let figure = |cell: &str| match cell.replace('-', "$-$").split_once(" [") {
            Some((value, interval)) => format!(
                "\\begin{{tabular}}[t]{{@{{}}r@{{}}}}{value}\\\\{{\\tiny[{interval}}}\\end{{tabular}}"
            ),
            None if cell == "-" => "--".to_owned(),
            None => cell.replace('-', "$-$"),
        };
        let (header, rows) = self.lines(latex, figure, |cells| cells.join(" & ") + " \\\\\n");
        let caption = latex(format!("{}. {note}", self.title).trim_end());
        let columns = "l".repeat(self.names) + &"r".repeat(self.header.len() - self.names);
        format!(
            "\\begin{{table*}}\n\\centering\\scriptsize\\setlength{{\\tabcolsep}}{{3pt}}\n\\caption{{{caption}}}\n\\begin{{tabular}}{{{columns}}}\n\\toprule\n{header}\\midrule\n{rows}\\bottomrule\n\\end{{tabular}}\n\\end{{table*}}\n"
        )
    }

    /// The header's line and the rows' lines, with each cell escaped as a `name` or a `figure`.
    fn lines(
        &self,
        name: fn(&str) -> String,
        figure: fn(&str) -> String,
        line: fn(Vec<String>) -> String,
    ) -> (String, String) {
        let cell =
            |(at, cell): (usize, &String)| if at < self.names { name(cell) } else { figure(cell) };
        let rows = self.rows.iter().map(|row| line(row.iter().enumerate().map(cell).collect()));
        (line(self.header.iter().map(|cell| name(cell)).collect()), rows.collect())
    }
}

/// A row's cells: its names, then its figures.
pub fn row(names: &[&str], figures: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    let figures = figures.into_iter().map(|figure| figure.to_string());
    names.iter().map(|&name| name.to_owned()).chain(figures).collect()
}

/// A plain table whose first `names` columns are aligned left, and the rest right.
pub fn grid(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>, names: usize) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    table.set_header(header).add_rows(rows);
    let widths = table.column_max_content_widths().into_iter().map(usize::from);
    let gap = if widths.sum::<usize>() + 2 * header.len() - 2 > WIDTH { 1 } else { 2 };
    for (at, column) in table.column_iter_mut().enumerate() {
        // A column `N` gets less padding, to stand close to the metrics whose items it counts.
        column.set_padding((0, if header.get(at) == Some(&"N") { 1 } else { gap }));
        if at >= names {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// `text` in lines that fit a terminal. The first starts with `lead`, and the others with as many
/// spaces. Control characters become spaces, so that a text cannot send escape sequences.
pub fn wrapped(lead: &str, text: &str) -> String {
    let lead = one_line(lead);
    let spaces = " ".repeat(textwrap::core::display_width(&lead));
    let options = textwrap::Options::new(WIDTH).initial_indent(&lead).subsequent_indent(&spaces);
    let options = options.word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&one_line(text), options).replace('\u{a0}', " ")
}

/// Names with their probabilities, as a list.
pub fn weighted(entries: impl IntoIterator<Item = (impl Display, f64)>) -> String {
    // A non-breaking space keeps each name on the same line as its probability.
    let entries = entries.into_iter().map(|(name, weight)| format!("{name}\u{a0}{weight:.2}"));
    entries.collect::<Vec<_>>().join(", ")
}

fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub(super) fn markdown(text: &str) -> String {
    let escape = |letter: char| match letter {
        '<' => "&lt;".to_owned(),
        '>' => "&gt;".to_owned(),
        '&' => "&amp;".to_owned(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '#' => format!("\\{letter}"),
        _ => letter.into(),
    };
    one_line(text).chars().map(escape).collect()
}

pub(super) fn latex(text: &str) -> String {
    let escape = |letter: char| match letter {
        '&' | '%' | '$' | '#' | '_' | '{' | '}' => format!("\\{letter}"),
        '\\' => "\\textbackslash{}".to_owned(),
        '~' => "\\textasciitilde{}".to_owned(),
        '^' => "\\textasciicircum{}".to_owned(),
        '<' => "\\textless{}".to_owned(),
        '>' => "\\textgreater{}".to_owned(),
        '|' => "\\textbar{}".to_owned(),
        // After a row's closing `\\`, LaTeX would read these as its arguments.
        '[' | '*' => format!("{{{letter}}}"),
        ' '..='~' | 'À'..='Ï' | 'Ñ'..='Ý' | 'ß'..='ï' | 'ñ'..='ý' | '¡' | '¿' => {
            letter.into()
        }
        // pdfLaTeX stops at a character that its default fonts lack.
        _ => format!("U+{:04X}", u32::from(letter)),
    };
    one_line(text).chars().map(escape).collect()
}
