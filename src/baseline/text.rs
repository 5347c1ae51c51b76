//! Cleans text and splits it into words.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::note_texts;
use crate::data::{Item, Job, without_links};

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"[\p{L}\p{N}_]{2,}"));

static WORD_IN_ANY_SCRIPT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\p{Han}|[\p{L}\p{N}_--\p{Han}][\p{L}\p{M}\p{N}_--\p{Han}]+"));

/// Steps 3 to 6 of the SMS paper. Its step 7 removes `@mention`, which step 6 leaves none of.
static SMS_REMOVALS: LazyLock<[Regex; 4]> = LazyLock::new(|| {
    [r"https?://\S+", r"www\.[a-z]?\.?(com)+|[a-z]+\.(com)", r"&[a-z]+;", r"[^a-z\s(\-:)\\/\];='#]"]
        .map(pattern)
});

/// How text is prepared before it is split.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cleaning {
    /// As in the SMS paper: no stop words or links, and no letters but `a` to `z`. A text that
    /// would lose most of its letters so gets the light cleaning, whatever the other texts get.
    #[default]
    Sms,
    /// Lower case, without links and mentions. It suits any script.
    Light,
}

impl Cleaning {
    /// The item's texts as one.
    pub fn apply(self, item: &Item) -> String {
        self.each(item).join(" ")
    }

    pub fn each(self, item: &Item) -> Vec<String> {
        item.texts().map(|text| self.clean(text, item.lang.as_deref())).collect()
    }

    fn clean(self, text: &str, lang: Option<&str>) -> String {
        if self == Self::Light || is_in_another_script(text) {
            return without_links(text).to_lowercase();
        }
        let stop_words = lang.and_then(stop_words::lookup).unwrap_or_default();
        let words = text.split_whitespace().filter(|word| !stop_words.contains(word));
        let remove = |text: String, found: &Regex| found.replace_all(&text, "").into_owned();
        SMS_REMOVALS.iter().fold(words.collect::<Vec<_>>().join(" ").to_lowercase(), remove)
    }

    /// Tells the user how many of the job's texts get another cleaning than this one.
    pub fn note_exceptions(self, job: &Job<'_>) {
        let all = job.train.iter().chain(job.items);
        let spared = all.filter(|item| self == Self::Sms && item.texts().any(is_in_another_script));
        let what = "get `cleaning = \"light\"`, since `sms` would delete most of their letters";
        note_texts(job, spared.count(), job.train.len() + job.items.len(), what);
    }
}

/// Whether most of the letters outside links and mentions are not `a` to `z`.
fn is_in_another_script(text: &str) -> bool {
    let others = text.chars().filter(|c| !c.is_ascii() && c.is_alphabetic()).count();
    others > 0 && others > without_links(text).bytes().filter(u8::is_ascii_alphabetic).count()
}

/// Runs of two or more letters or digits, as scikit-learn finds them. That loses much of a text in
/// another script, so there combining marks, such as Hindi's vowel signs, stay in their word, and
/// each Chinese character is a word.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    let word = if is_in_another_script(text) { &WORD_IN_ANY_SCRIPT } else { &WORD };
    word.find_iter(text).map(|found| found.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clean(cleaning: Cleaning, lang: &str, text: &str) -> String {
        cleaning.apply(&Item { text: text.into(), lang: Some(lang.into()), ..Item::default() })
    }

    #[test]
    fn sms_cleaning_follows_the_papers_steps_in_order() {
        let text = "The cat and @Ann_1 saw https://t.co/x on shop.com &amp; #Left :) 42!";
        assert_eq!(clean(Cleaning::Sms, "en", text), "the cat ann saw    #left :) ");
        assert_eq!(clean(Cleaning::Sms, "es", "el niño and la canción"), "nio and cancin");
    }

    #[test]
    fn light_cleaning_keeps_every_script() {
        assert_eq!(clean(Cleaning::Light, "ru", "@ann Привет,\nÑU http://a.b/c"), "привет, ñu");
    }
}
