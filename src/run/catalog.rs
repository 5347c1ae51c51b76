//! `models.toml`: what each name stands for.

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use serde::Deserialize;

use crate::model::catalog::LlmSpec;
use crate::prompt::Prompt;
use crate::{Usage, assets, baseline};

/// The catalogue's name in the working folder.
pub const FILE: &str = "models.toml";

pub const DEFAULT_PROMPT: &str = "default";

/// A named system.
#[derive(Clone, Debug)]
pub struct Entry {
    /// What tables call it.
    pub name: String,
    /// A line for `harness models`.
    pub about: String,
    /// What it is.
    pub spec: Spec,
}

/// The kinds of system, by the `kind` key of an entry.
#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Spec {
    /// A language model. This is the default.
    Llm(Box<LlmSpec>),
    /// A linear head on a language model's hidden states, which learns from `--train`.
    Probe(Box<ProbeSpec>),
    /// Always the most common label.
    Majority,
    /// Always the least common label.
    Minority,
    /// A baseline that learns from `--train`.
    Trained(Box<baseline::Spec>),
}

impl Spec {
    /// The prompt as this kind of system uses it.
    pub(super) fn adapt(&self, prompt: &Prompt) -> Result<Prompt> {
        if matches!(self, Self::Probe(_)) { prompt.probed() } else { Ok(prompt.clone()) }
    }
}

/// What a probe reads.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProbeSpec {
    pub model: LlmSpec,
    /// The prompt, unless `--prompt` names another.
    pub prompt: Option<String>,
    /// How many of the model's layers are computed. The default is half.
    pub layer: Option<usize>,
}

impl Entry {
    /// Its probe, if it is one.
    pub fn probe(&self) -> Option<&ProbeSpec> {
        if let Spec::Probe(spec) = &self.spec { Some(spec) } else { None }
    }

    /// The prompt that a language model reads unless `--prompt` names another.
    pub fn prompt(&self) -> &str {
        self.probe().and_then(|probe| probe.prompt.as_deref()).unwrap_or(DEFAULT_PROMPT)
    }

    /// The language model that it names or probes.
    pub fn llm(&self) -> Result<&LlmSpec> {
        match &self.spec {
            Spec::Llm(spec) => Ok(spec),
            Spec::Probe(probe) => Ok(&probe.model),
            _ => bail!(Usage(format!("{} is no language model", self.name))),
        }
    }
}

/// The built-in entries, with those of the working folder's `models.toml` laid over them.
pub fn entries() -> Result<IndexMap<String, Entry>> {
    let built_in = assets::BUILT_IN.iter().filter(|(path, _)| *path == FILE);
    let built_in = built_in.map(|(_, text)| (*text).to_owned());
    let mut tables = IndexMap::new();
    for text in built_in.chain(assets::read(FILE)?.map(|asset| asset.text)) {
        tables.extend(toml::from_str::<IndexMap<String, toml::Table>>(&text).context(FILE)?);
    }
    let mut entries = IndexMap::new();
    for (name, mut table) in tables.clone() {
        let about =
            table.remove("about").and_then(|about| about.try_into().ok()).unwrap_or_default();
        table.entry("kind").or_insert("llm".into());
        inline_members(&mut table, &tables)
            .and_then(|()| inline_model(&mut table, &tables))
            .with_context(|| format!("in the entry `{name}` of {FILE}"))?;
        let spec = table.try_into().with_context(|| {
            format!("in the entry `{name}` of {FILE} (a name with a dot needs quotes: [\"a.b\"])")
        })?;
        entries.insert(name.clone(), Entry { name, about, spec });
    }
    Ok(entries)
}

/// Replaces each name among a vote's `members` with the settings of that entry.
fn inline_members(table: &mut toml::Table, all: &IndexMap<String, toml::Table>) -> Result<()> {
    let members = table.get_mut("members").and_then(toml::Value::as_array_mut);
    for member in members.into_iter().flatten() {
        let Some(name) = member.as_str() else { continue };
        let usable =
            |entry: &&toml::Table| entry.contains_key("learner") && !entry.contains_key("members");
        let mut entry = all.get(name).filter(usable).cloned().with_context(|| {
            format!("the member `{name}` must be a trained entry, and not a vote itself")
        })?;
        entry.retain(|key, _| key != "kind" && key != "about");
        *member = entry.into();
    }
    Ok(())
}

/// Replaces the name of a probe's `model` with the settings of that entry.
fn inline_model(table: &mut toml::Table, all: &IndexMap<String, toml::Table>) -> Result<()> {
    let Some(toml::Value::String(name)) = table.get("model") else { return Ok(()) };
    let is_llm =
        |entry: &&toml::Table| entry.get("kind").is_none_or(|kind| kind.as_str() == Some("llm"));
    let mut entry = all.get(name).filter(is_llm).cloned().with_context(|| {
        format!("the model `{name}` must be a language model's entry, or a table such as {{ path = \"model.gguf\" }}")
    })?;
    entry.retain(|key, _| key != "kind" && key != "about");
    table.insert("model".into(), entry.into());
    Ok(())
}

/// Resolves `--model`: an entry, or the place of a language model.
pub fn resolve(wanted: &str) -> Result<Entry> {
    let mut entries = entries()?;
    if let Some(entry) = entries.shift_remove(wanted) {
        return Ok(entry);
    }
    let Some(spec) = LlmSpec::at(wanted) else {
        bail!(Usage(format!(
            "--model `{wanted}` is not a file, a folder, a hub id, ollama:NAME or one of: {}",
            entries.into_keys().collect::<Vec<_>>().join(", ")
        )));
    };
    let name = short_name(spec.ollama.as_deref().unwrap_or(wanted))?;
    Ok(Entry { name, about: String::new(), spec: Spec::Llm(Box::new(spec)) })
}

/// What tables call the model or adapter at this place.
pub fn short_name(place: &str) -> Result<String> {
    let whole = std::path::absolute(place)?;
    let name = whole.file_name().map_or(place.into(), |name| name.to_string_lossy());
    Ok(name.strip_suffix(".gguf").unwrap_or(&name).to_owned())
}
