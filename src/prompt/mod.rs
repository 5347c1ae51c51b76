//! From a template and an item to the queries that a model is asked.

mod chat;
mod constants;
mod encode;
mod jinja;
mod queries;
mod record;
mod script;
mod settings;
mod thoughts;
mod values;

use anyhow::{Context, Result, bail, ensure};
use minijinja::{Environment, ErrorKind, State, UndefinedBehavior, Value};
use regex::Regex;

pub(crate) use chat::{Frame, Text};
pub(crate) use encode::{Choice, Encoder, Tokenizer};
pub(crate) use queries::{Plan, Slot};
pub(crate) use script::{Asking, Example, Script, Wording};
pub(crate) use settings::Settings;
pub(crate) use thoughts::Thoughts;

use crate::assets::{self, Asset};
use crate::data::Item;
use crate::error::{Error, typed};
use crate::task::Task;
use crate::{Usage, disk};

/// Far above any prompt that fits a context.
const MAX_BYTES: usize = 1 << 20;

/// The macros that are called from outside the template.
const MACROS: [&str; 5] = ["system", "context", "question", "reply", "answer"];

/// A prompt file, compiled.
#[derive(Clone)]
pub struct Prompt {
    /// The file's name, with any values that were set.
    pub name: String,
    /// The template, with those values written in.
    pub source: String,
    pub(crate) settings: Settings,
    /// The variables whose values came from `--set`, not from the file.
    pub(crate) given: Vec<String>,
    /// Whether a probe reads the model's hidden states, in place of its answers.
    pub(crate) probed: bool,
    /// Whether the file may use a `namespace`, through which macros can share mutable state.
    has_mutable_state: bool,
    path: String,
    macros: Vec<String>,
    environment: Environment<'static>,
}

impl Prompt {
    /// Loads a prompt by name or from a file, and sets its variables to the given values.
    pub fn load(wanted: &str, values: &[(String, serde_json::Value)]) -> crate::Result<Self> {
        typed(Error::Input, || {
            let mut asset = assets::find("prompts", "j2", wanted)?;
            // A run keeps its prompt under a fixed file name, and the prompt's own name in its record.
            if let Some(folder) = asset.path.strip_suffix("prompt.j2")
                && let Ok(record) =
                    disk::read_json::<serde_json::Value>(format!("{folder}run.json").as_ref())
                && let Some(name) = record["prompt"].as_str()
            {
                asset.name = name.to_owned();
            }
            for (at, (name, value)) in values.iter().enumerate() {
                let repeated = values[..at].iter().any(|(earlier, _)| earlier == name);
                ensure!(!repeated, Usage(format!("--set gives `{name}` twice")));
                // Comments are matched only to be passed over.
                let statement = Regex::new(&format!(
                    r"(?s)\{{#.*?#\}}|\{{%[-+]?\s*(set\s+{}\s*=.*?)[-+]?%\}}",
                    regex::escape(name)
                ))?;
                let found = statement.captures_iter(&asset.text).find_map(|found| found.get(1));
                let assignment = format!("set {name} = {} ", literal(value));
                asset.text = if let Some(place) = found {
                    [&asset.text[..place.start()], &assignment, &asset.text[place.end()..]].concat()
                } else if Settings::names().contains(name) {
                    // On the first line, which keeps the line numbers of errors.
                    format!("{{% {assignment}%}}{}", asset.text)
                } else {
                    bail!(Usage(format!("{} sets no variable `{name}`", asset.path)));
                };
                let shown =
                    value.as_str().map_or(value.to_string().replace('"', ""), str::to_owned);
                asset.name = format!("{} {name}={shown}", asset.name);
            }
            let given = values.iter().map(|(name, _)| name.clone()).collect();
            let prompt = Self { given, ..Self::compile(asset)? };
            let idle =
                prompt.settings.shots == 0 && values.contains(&("nearest".into(), true.into()));
            ensure!(!idle, Usage("--set nearest=true would change nothing without `shots`".into()));
            Ok(prompt)
        })
    }

    /// The same prompt for a probe, which learns from labels what these settings would guess.
    pub(crate) fn probed(&self) -> Result<Self> {
        let advice =
            "a probe learns from --train, so its prompt shows no examples; pass --set shots=0";
        ensure!(self.settings.shots == 0, Usage(advice.into()));
        let idle = ["calibrate", "contrast", "ask_from", "fusion", "samples"];
        if let Some(name) = self.given.iter().find(|name| idle.contains(&name.as_str())) {
            bail!(Usage(format!("a probe reads no answers, so --set {name} would change nothing")));
        }
        let settings = Settings {
            calibrate: false,
            contrast: 0.0,
            fusion: Default::default(),
            ..self.settings.clone()
        };
        Ok(Self { settings, probed: true, ..self.clone() })
    }

    /// The file that `load` reads for `wanted`.
    pub(crate) fn path(&self) -> &str {
        &self.path
    }

    pub(crate) fn compile(Asset { name, path, text }: Asset) -> Result<Self> {
        ensure!(text.len() <= MAX_BYTES, "{path} is larger than the limit of {MAX_BYTES} bytes");
        let mut environment = jinja::environment()?;
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        record::guard_comparisons(&mut environment);
        environment.set_formatter(|out, state, value| match value.is_none() {
            true => Err(minijinja::Error::new(
                ErrorKind::InvalidOperation,
                "the data lacks a field that is printed here; guard it with `if`",
            )),
            false => minijinja::escape_formatter(out, state, value),
        });
        environment.add_template_owned(path.clone(), text.clone()).map_err(jinja::located)?;

        // The top level runs here without an item, so it can hold settings and macros only.
        let top = environment.get_template(&path)?.render_captured(()).map_err(jinja::located);
        let top =
            top.context("the prompt's text belongs inside its macros, as in prompts/default.j2")?;
        let silent = top.output().trim().is_empty();
        ensure!(silent, "{path} has text outside its macros, which no model would see");
        let (mut values, mut macros) = (serde_json::Map::new(), Vec::new());
        for name in top.state().exports() {
            let value = top.state().lookup(name).unwrap_or_default();
            if value.get_attr("arguments").is_ok_and(|arguments| !arguments.is_undefined()) {
                macros.push(name.to_owned());
            } else if let Ok(value) = serde_json::to_value(&value) {
                values.insert(name.to_owned(), value);
            }
        }
        drop(top);
        let stray = |name: &&String| !MACROS.contains(&name.as_str()) && is_unused(name, &text);
        if let Some(name) = macros.iter().find(stray) {
            let definition = format!("macro {name}");
            let line = text.lines().position(|line| line.contains(&definition)).unwrap_or(0) + 1;
            let known = MACROS.join(", ");
            bail!("{path}:{line}: the macro `{name}` is never called, and is none of: {known}");
        }
        let settings =
            Settings::read(values, &text).with_context(|| format!("in the settings of {path}"))?;
        Ok(Self {
            name,
            has_mutable_state: text.contains("namespace"),
            source: text,
            settings,
            given: Vec::new(),
            probed: false,
            path,
            macros,
            environment,
        })
    }

    /// Finds what would stop the prompt on these items, as far as that takes no model.
    pub(crate) fn check(&self, task: &Task, items: &[Item]) -> Result<()> {
        self.settings.check_needs(items)?;
        let script = Script::new(self, task)?;
        // Examples are picked later, and a template may count on having some.
        for item in items.iter().take(usize::from(self.settings.shots == 0)) {
            for asking in script.askings(item) {
                script.word(item, asking, &[], usize::MAX, &|_| true)?;
            }
        }
        Ok(())
    }

    pub(crate) fn defines(&self, name: &str) -> bool {
        self.macros.iter().any(|known| known == name)
    }

    /// Whether the template uses this variable of the item or the task.
    pub(crate) fn reads(&self, variable: &str) -> bool {
        let template = self.environment.get_template(&self.path);
        template.is_ok_and(|template| template.undeclared_variables(false).contains(variable))
    }

    /// Whether it may use the other columns of an item or of an example.
    pub(crate) fn reads_fields(&self) -> bool {
        self.source.contains("fields")
    }

    /// Runs the top level with `values`, then lets `body` call the macros.
    pub(crate) fn with<T>(
        &self,
        values: Value,
        body: impl FnOnce(&mut Macros<'_, '_, '_>) -> Result<T>,
    ) -> Result<T> {
        let template = self.environment.get_template(&self.path)?;
        let mut top = template.render_captured(values).map_err(jinja::located)?;
        top.with_state_mut(|state| body(&mut Macros { prompt: self, state }))
    }

    /// The chat template's frame, or a bare one if the prompt wants none.
    pub(crate) fn frame(&self, vocabulary: &crate::model::Vocabulary) -> Result<Frame> {
        let (system, think) = (self.defines("system"), self.settings.think > 0);
        match self.settings.chat {
            true => Frame::of(vocabulary, system, think),
            false => {
                Ok(Frame::bare(system, self.defines("reply") || !self.defines("answer"), think))
            }
        }
    }
}

/// The macros of a prompt, with one item's values in scope.
pub(crate) struct Macros<'a, 'template, 'environment> {
    prompt: &'a Prompt,
    state: &'a mut State<'template, 'environment>,
}

impl Macros<'_, '_, '_> {
    /// What the macro writes, less the line break before its `endmacro`; or `None` if there is none.
    pub fn call(&mut self, name: &str, arguments: &[Value]) -> Result<Option<String>> {
        if !self.prompt.defines(name) {
            return Ok(None);
        }
        let text = self.state.call_macro(name, arguments).map_err(jinja::located);
        let mut text = text.with_context(|| format!("in the macro `{name}`"))?;
        text.truncate(text.strip_suffix('\n').unwrap_or(&text).len());
        Ok(Some(text))
    }
}

/// JSON is Jinja, but for its null.
fn literal(value: &serde_json::Value) -> String {
    if value.is_null() { "none".to_owned() } else { value.to_string() }
}

/// Whether the name stands nowhere but in its definition.
fn is_unused(name: &str, source: &str) -> bool {
    let words = source.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    words.filter(|word| *word == name).count() < 2
}
