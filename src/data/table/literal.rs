//! Lists and dicts as Python and NumPy print them, which is how pandas saves them in a table.

use anyhow::{Context, Result, anyhow};

use super::cell::{Cell, from_json};
use crate::data::faults::quoted;
use crate::data::limits;

pub(super) fn parse(text: &str) -> Result<Cell> {
    if let Ok(cell) = from_json(text) {
        return Ok(cell);
    }
    let mut parser = Parser(text.trim());
    let cell = parser.value(0).filter(|_| parser.0.trim().is_empty());
    cell.ok_or_else(|| anyhow!("it is cut off, malformed or nested over {} deep", limits::DEPTH))
        .with_context(|| format!("cannot read the list {}", quoted(text)))
}

/// The text that is still to be read.
struct Parser<'a>(&'a str);

impl Parser<'_> {
    fn value(&mut self, depth: usize) -> Option<Cell> {
        self.0 = self.0.trim_start();
        if depth > limits::DEPTH {
            return None;
        }
        if self.eat('[') {
            self.sequence(']', |parser| parser.value(depth + 1)).map(Cell::List)
        } else if self.eat('(') {
            self.sequence(')', |parser| parser.value(depth + 1)).map(Cell::List)
        } else if self.eat('{') {
            let entry = |parser: &mut Self| {
                let key = parser.value(depth + 1)?.name().ok()?;
                parser.eat(':').then_some(())?;
                Some((key, parser.value(depth + 1)?))
            };
            self.sequence('}', entry).map(Cell::Map)
        } else if let Some(quote) = ['\'', '"'].into_iter().find(|&quote| self.eat(quote)) {
            self.string(quote).map(Cell::Text)
        } else {
            self.bare(depth)
        }
    }

    /// Reads entries up to `end`. Commas are optional, since NumPy leaves them out.
    fn sequence<T>(&mut self, end: char, one: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut entries = Vec::new();
        while !self.eat(end) {
            entries.push(one(self)?);
            self.eat(',');
        }
        Some(entries)
    }

    /// A number, `None`, an unquoted label, or a call such as `np.float64(0.5)`, which stands for
    /// its first argument.
    fn bare(&mut self, depth: usize) -> Option<Cell> {
        let end = self.0.find([',', ':', '[', ']', '(', ')', '{', '}', '\'', '"'])?;
        let (word, rest) = self.0.split_at(end);
        self.0 = rest;
        if word.is_empty() {
            None
        } else if self.eat('(') {
            self.sequence(')', |parser| parser.value(depth + 1))?.into_iter().next()
        } else {
            Some(Cell::Text(word.trim().to_owned()))
        }
    }

    fn string(&mut self, quote: char) -> Option<String> {
        let mut text = String::new();
        loop {
            text.push(match self.next()? {
                found if found == quote => return Some(text),
                '\\' => match self.next()? {
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    'x' => self.code(2)?,
                    'u' => self.code(4)?,
                    'U' => self.code(8)?,
                    other => other,
                },
                other => other,
            });
        }
    }

    fn code(&mut self, digits: usize) -> Option<char> {
        let (code, rest) = self.0.split_at_checked(digits)?;
        self.0 = rest;
        char::from_u32(u32::from_str_radix(code, 16).ok()?)
    }

    fn next(&mut self) -> Option<char> {
        let next = self.0.chars().next()?;
        self.0 = &self.0[next.len_utf8()..];
        Some(next)
    }

    fn eat(&mut self, wanted: char) -> bool {
        self.0.trim_start().strip_prefix(wanted).map(|rest| self.0 = rest).is_some()
    }
}
