//! Tells a translation from the other things that a model writes when asked for one.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;

use super::entities;

/// Why an item has no translation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Problem {
    Refusal,
    Empty,
    /// It repeated itself, or did not stop.
    Runaway,
    /// It gave the text back.
    Copy,
    /// The text is nothing but mentions, links, hashtags and symbols.
    Wordless,
    /// The text and its translation would not fit in the context.
    Long,
    /// The item is not marked as English or Spanish.
    Language,
}

impl Problem {
    /// Its name in counts and tables.
    pub fn name(self) -> &'static str {
        match self {
            Self::Refusal => "refused",
            Self::Empty => "empty",
            Self::Runaway => "runaway",
            Self::Copy => "untranslated",
            Self::Wordless => "without words",
            Self::Long => "too long",
            Self::Language => "not marked as English or Spanish",
        }
    }
}

/// People say "I can't" too, so a refusal must also name the work that it declines.
static REFUSAL: LazyLock<Regex> = LazyLock::new(|| {
    let declines = r"i (?:can ?not|can['’]t|won['’]t|will not|am unable|am not able)|i['’]m (?:unable|not able)|no (?:puedo|voy a)";
    let work = r"translat|tradu|(?:assist|help)(?: you)? with|fulfill?|comply|(?:provide|create|generate) .{0,30}content|ayudar(?:te|le)? con|cumplir con|(?:proporcionar|crear|generar) .{0,30}contenido";
    let pattern = format!(
        r"(?i)^.{{0,60}}\b(?:(?:{declines})\b.{{0,30}}(?:{work})|as an ai\b|como (?:una )?ia\b|como modelo de lenguaje)"
    );
    Regex::new(&pattern).expect("the pattern is valid")
});

/// The translation in what the model `wrote`, which `ended` by itself or ran into the limit.
pub fn accept<'a>(source: &str, wrote: &'a str, ended: bool) -> Result<&'a str, Problem> {
    let mut text = wrote.trim();
    // What follows a blank line that the source lacks is the model's commentary.
    let parts = text.split_once("\n\n");
    let commentary = parts.filter(|(first, _)| !source.contains('\n') && !first.ends_with(':'));
    text = commentary.map_or(text, |(first, _)| first.trim());
    if !source.starts_with(['"', '“', '«']) {
        let quoted = text.strip_prefix('"').and_then(|text| text.strip_suffix('"'));
        text = quoted.filter(|inner| !inner.contains('"')).unwrap_or(text);
    }
    let (before, after) = (words(source), words(text));
    let known: HashSet<&String> = before.iter().collect();
    let copied = after.iter().filter(|word| known.contains(word)).count();
    let cut_off = !ended && commentary.is_none();
    match () {
        () if after.is_empty() => Err(Problem::Empty),
        () if REFUSAL.is_match(text) && !REFUSAL.is_match(source) => Err(Problem::Refusal),
        () if cut_off || repeats(&after) > 2 * repeats(&before) + 1 => Err(Problem::Runaway),
        () if copied * 5 >= after.len() * 4 => Err(Problem::Copy),
        () => Ok(text),
    }
}

fn words(text: &str) -> Vec<String> {
    let text = entities::without(text);
    let words = text.split(|letter: char| !letter.is_alphabetic());
    words.filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

/// How often the most frequent run of three words occurs.
fn repeats(words: &[String]) -> usize {
    let mut counts: HashMap<&[String], usize> = HashMap::new();
    words.windows(3).for_each(|run| *counts.entry(run).or_default() += 1);
    counts.into_values().max().unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_failure_is_told_from_a_translation() {
        let source = "Lo siento, no puedo ir a la fiesta de Ana";
        let good = "I'm sorry, I can't go to Ana's party";
        for (wrote, ended, expected) in [
            (good, true, Ok(good)),
            (&format!(" \"{good}\"\n\nNote: this is informal and"), false, Ok(good)),
            (" \n", true, Err(Problem::Empty)),
            ("I'm sorry, but I can't assist with that.", true, Err(Problem::Refusal)),
            ("Lo siento, pero no puedo traducir ese texto.", true, Err(Problem::Refusal)),
            (good, false, Err(Problem::Runaway)),
            (&"to the party ".repeat(5), true, Err(Problem::Runaway)),
            ("lo siento, no puedo ir a la party de Ana.", true, Err(Problem::Copy)),
        ] {
            assert_eq!(accept(source, wrote, ended), expected, "{wrote}");
        }
    }
}
