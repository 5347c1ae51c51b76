//! The template engine, set up as transformers sets up Jinja.

use std::error::Error as _;

use anyhow::Result;
use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, Error, ErrorKind};
use regex::{Captures, Regex};

/// Steps for one item. At 64 bytes a step it also caps memory, so a runaway loop stops at once.
const FUEL: u64 = 2_000_000;

/// An environment in which nothing is escaped and no template can run away.
pub fn environment() -> Result<Environment<'static>> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.set_fuel(Some(FUEL));
    environment.set_recursion_limit(100);
    environment.set_debug(true);
    environment.add_function("raise_exception", |message: String| -> Result<(), Error> {
        Err(Error::new(ErrorKind::InvalidOperation, message))
    });
    // Spanish writes `tod@s` for both genders, which is no mention.
    let links = Regex::new(&format!(r"(\p{{L}}@[sS]\b)|{}", crate::data::LINKS))?;
    environment.add_filter("without_links", move |text: &str| {
        let kept = |found: &Captures<'_>| found.get(1).map_or(" ", |word| word.as_str()).to_owned();
        Vec::from_iter(links.replace_all(text, kept).split_whitespace()).join(" ")
    });
    Ok(environment)
}

/// The innermost cause, with its file and line.
pub fn located(error: Error) -> anyhow::Error {
    let mut inner = &error;
    while let Some(cause) = inner.source().and_then(|cause| cause.downcast_ref::<Error>()) {
        inner = cause;
    }
    let what = match inner.kind() {
        ErrorKind::OutOfFuel => format!("the template takes more than {FUEL} steps for one item"),
        kind => inner.detail().map_or(kind.to_string(), |detail| format!("{kind}: {detail}")),
    };
    let (name, line) = (inner.name().unwrap_or("template"), inner.line().unwrap_or(1));
    let source =
        inner.template_source().and_then(|source| source.lines().nth(line.saturating_sub(1)));
    let source: String = source.unwrap_or_default().trim().chars().take(200).collect();
    anyhow::anyhow!("{name}:{line}: {what}\n    {source}")
}
