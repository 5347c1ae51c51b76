//! What a prompt file declares with `{% set %}`, beside its text.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::data::Item;
use crate::decide::{Decoding, Fusion};
use crate::evidence::View;

/// How a prompt is asked, and how its answers are combined.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub struct Settings {
    /// Whether the model's chat template is applied.
    pub chat: bool,
    /// The texts to ask about, each on its own.
    pub views: Vec<View>,
    /// Whether translations are made when none were given. If not, the original stands alone.
    pub translate: bool,
    /// How the views are combined.
    pub fusion: Fusion,
    /// Whether items of the task's corpus are shifted to its base rates.
    pub calibrate: bool,
    /// A question is asked only where its parent label has at least this probability.
    pub ask_from: f64,
    /// The share of their mean log-odds that is taken from sibling labels of kind "any".
    pub contrast: f64,
    /// Whether each question is asked once per annotator, as that person.
    pub personas: bool,
    /// Whether each question is asked once per rotation of its options.
    pub rotate: bool,
    /// The most tokens that the model may write before its answer is read.
    pub think: usize,
    /// Whether a diffusion model fills in all answers in one pass.
    pub sheet: bool,
    /// Random maskings per longer answer of a diffusion model, or 0 for a left-to-right chain.
    pub samples: usize,
    /// How many training examples the template is given.
    pub shots: usize,
    /// Whether those are the most similar ones, or one fixed set with balanced labels.
    pub nearest: bool,
    /// Whether each persona is shown that annotator's own labels of training items.
    pub history: bool,
    /// Whether texts are cut until the prompt fits the context. If not, a longer one is an error.
    pub truncate: bool,
    /// Fields that every item must have.
    pub needs: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            chat: true,
            views: vec![View::Original, View::Translation],
            translate: false,
            fusion: Fusion::default(),
            calibrate: true,
            ask_from: 0.0,
            contrast: 0.0,
            personas: false,
            rotate: false,
            think: 0,
            sheet: false,
            samples: 0,
            shots: 0,
            nearest: false,
            history: false,
            truncate: false,
            needs: Vec::new(),
        }
    }
}

impl Settings {
    pub(super) fn names() -> Vec<String> {
        let defaults = json!(Self::default());
        defaults.as_object().into_iter().flat_map(Map::keys).cloned().collect()
    }

    /// The settings among the top-level variables of the template `source`. A variable that is
    /// neither a setting nor used is most likely a misspelt setting.
    pub(super) fn read(variables: Map<String, Value>, source: &str) -> Result<Self> {
        let names = Self::names();
        for (name, value) in &variables {
            let known = names.contains(name) || !super::is_unused(name, source);
            ensure!(known, "`{name}` is never used, and is none of: {}", names.join(", "));
            Self::deserialize(json!({ name: value })).with_context(|| format!("`{name}`"))?;
        }
        let mut settings = Self::deserialize(Value::from(variables))?;
        settings.check()?;
        Ok(settings)
    }

    fn check(&mut self) -> Result<()> {
        self.views.sort();
        self.views.dedup();
        ensure!(!self.views.is_empty(), "`views` is empty");
        ensure!((0.0..=1.0).contains(&self.ask_from), "`ask_from` must be from 0 to 1");
        ensure!((0.0..=1.0).contains(&self.contrast), "`contrast` must be from 0 to 1");
        let gated_sheet = self.sheet && self.ask_from != 0.0;
        ensure!(!gated_sheet, "a `sheet` asks everything at once, so it has no `ask_from`");
        let has_history = self.personas && self.shots > 0 && !self.nearest;
        ensure!(
            !self.history || has_history,
            "`history` needs `personas` and `shots`, and no `nearest`"
        );
        let within_limits = self.samples <= 10_000 && self.shots <= 1000 && self.think <= 32_768;
        ensure!(
            within_limits,
            "the limits are 10000 `samples`, 1000 `shots` and 32768 tokens to `think`"
        );
        Ok(())
    }

    /// The uncalibrated decoding of its answers.
    pub(crate) fn decoding(&self) -> Decoding {
        Decoding::raw(self.fusion, self.contrast)
    }

    /// Whether any view shows a translation.
    pub(crate) fn uses_translations(&self) -> bool {
        self.views != [View::Original]
    }

    /// Whether translations are made when none were given.
    pub(crate) fn needs_translations(&self) -> bool {
        self.uses_translations() && (self.translate || !self.views.contains(&View::Original))
    }

    /// Refuses items that lack a field in `needs`.
    pub(crate) fn check_needs(&self, items: &[Item]) -> Result<()> {
        for field in &self.needs {
            let mut lacking = items.iter().filter(|item| !has(item, field));
            if let Some(Item { id, .. }) = lacking.next() {
                let (count, all) = (1 + lacking.count(), items.len());
                bail!(
                    "the prompt needs `{field}`, which {count} of {all} items lack (such as {id}); --prompt default adapts to the data"
                );
            }
        }
        Ok(())
    }
}

/// Whether the item has a language, or each of its annotators an attribute.
fn has(item: &Item, field: &str) -> bool {
    let mut panel = item.annotators.iter();
    if field == "lang" {
        item.lang.is_some()
    } else {
        panel.len() > 0 && panel.all(|who| who.get(field).is_some())
    }
}
