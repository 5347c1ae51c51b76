//! Keeps mentions, links and hashtags as they are, whatever the model does to them.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// An @ inside a word is an address, or Spanish for both genders.
const ENTITY: &str = r"(?:https?://[!-~]*[0-9A-Za-z/=]|\B@\w+|#\w+)";

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

static ANY: LazyLock<Regex> = LazyLock::new(|| pattern(ENTITY));
static LEADING: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r"^\s*(?:{ENTITY}(?:\s+|$))*")));
static TRAILING: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"(?:\s*{ENTITY})*\s*$")));

/// A text split into what the model need not see, at both ends, and the rest.
pub struct Framed<'a> {
    head: &'a str,
    pub core: &'a str,
    tail: &'a str,
}

impl<'a> Framed<'a> {
    pub fn new(text: &'a str) -> Self {
        let (head, rest) = text.split_at(LEADING.find(text).map_or(0, |found| found.end()));
        let (core, tail) =
            rest.split_at(TRAILING.find(rest).map_or(rest.len(), |found| found.start()));
        Self { head, core, tail }
    }

    /// Puts the ends back around the core's translation. An entity that the model changed gives
    /// way to the next lost one of its kind, and any still lost is added at the end.
    pub fn restore(&self, translation: &str) -> String {
        let originals: Vec<&str> = ANY.find_iter(self.core).map(|found| found.as_str()).collect();
        let kept: Vec<&str> = ANY.find_iter(translation).map(|found| found.as_str()).collect();
        let mut lost: Vec<&str> =
            originals.iter().copied().filter(|entity| !kept.contains(entity)).collect();
        let mended = ANY.replace_all(translation, |found: &Captures<'_>| {
            if originals.contains(&&found[0]) {
                return found[0].to_owned();
            }
            let same_kind = lost.iter().position(|entity| entity[..1] == found[0][..1]);
            same_kind.map_or("", |at| lost.remove(at)).to_owned()
        });
        let rest: String = lost.iter().flat_map(|entity| [" ", entity]).collect();
        let gap =
            if self.tail.starts_with(|first: char| !first.is_whitespace()) { " " } else { "" };
        format!("{}{}{rest}{gap}{}", self.head, mended.trim(), self.tail)
    }
}

/// The text without its entities.
pub fn without(text: &str) -> std::borrow::Cow<'_, str> {
    ANY.replace_all(text, " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entities_survive_being_translated_dropped_or_invented() {
        let framed = Framed::new(
            "@ana @luis_2 Hoy es #DíaDeLluvia, dice @eva en https://t.co/Ab1. Vaya #otoño https://t.co/Zz9",
        );
        assert_eq!(framed.core, "Hoy es #DíaDeLluvia, dice @eva en https://t.co/Ab1. Vaya");
        assert_eq!(
            framed.restore("Today is #RainyDay, she says at https://t.co/Ab1. Wow #wow"),
            "@ana @luis_2 Today is #DíaDeLluvia, she says at https://t.co/Ab1. Wow @eva #otoño https://t.co/Zz9"
        );
    }

    #[test]
    fn the_core_is_all_but_the_entities_at_the_ends() {
        assert_eq!(Framed::new("@ana #hoy").core, "");
        assert_eq!(Framed::new("@ana hola a tod@s").core, "hola a tod@s");
    }
}
