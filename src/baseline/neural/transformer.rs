//! The system of the NYCU paper (cited in `docs/baselines.md`): a fine-tuned encoder whose first
//! token's output is concatenated with a vector for the annotators.

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::encoder::{Layer, Loader};
use super::frozen::Frozen;
use super::heads::Heads;
use super::layers::{Dense, Noise};
use super::lengths::Lengths;
use super::panel::{Panel, PanelEncoder};
use super::params::Params;
use super::pretrained::{Config, Pretrained, Tokens};
use super::training::Schedule;
use super::{Network, Plan, Views};
use crate::baseline::examples::examples;
use crate::baseline::note_texts;
use crate::baseline::ties::Ties;
use crate::data::{Item, Job, without_links};
use crate::evidence::{Assessment, View};
use crate::task::Labels;

/// What is done with an item's translation, where it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Fusion {
    None,
    /// The translation follows the original, in one sequence.
    Early,
    /// The translation is read on its own, and `decide` averages the two readings.
    Late,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Transformer {
    /// A hub id or a folder. It is not serialised, since files are identified by their content.
    #[serde(skip_serializing)]
    encoder: String,
    /// How many layers are trained, from the top. By default all on a GPU, and half on a CPU.
    trained_layers: Option<usize>,
    annotators: bool,
    fusion: Fusion,
    max_tokens: usize,
    dropout: f64,
    /// Ignored. The key `bf16` is accepted so that entries which set it still load.
    #[serde(skip_serializing, rename = "bf16")]
    _bf16: bool,
    labels: Labels,
    ties: Ties,
    epochs: usize,
    batch: usize,
    learning_rate: f64,
    held_out: f64,
    patience: usize,
}

impl Default for Transformer {
    fn default() -> Self {
        Self {
            encoder: "FacebookAI/xlm-roberta-base".to_owned(),
            trained_layers: None,
            annotators: true,
            fusion: Fusion::Late,
            max_tokens: 256,
            dropout: 0.1,
            _bf16: false,
            labels: Labels::Shares,
            ties: Ties::default(),
            epochs: 4,
            batch: 32,
            learning_rate: 5e-5,
            held_out: 0.05,
            patience: 2,
        }
    }
}

impl Transformer {
    pub(in crate::baseline) fn assess(&self, job: &Job<'_>, device: &Device) -> Result<Assessment> {
        let Self { epochs, batch, learning_rate, held_out, patience, .. } = *self;
        let schedule = Schedule {
            epochs,
            batch,
            learning_rate,
            held_out,
            patience,
            anneal: true,
            new_layer_boost: 10.0,
            sorted_batches: 1,
            checkpoint_every: Schedule::CHECKPOINT_EVERY,
        };
        schedule.check()?;
        ensure!((0.0..1.0).contains(&self.dropout), "`dropout` must be from 0 to below 1");
        let examples = &examples(job, self.labels, self.ties)?;
        let training: Vec<&Item> = examples.iter().map(|example| example.item).collect();
        let pretrained = Pretrained::open(&self.encoder, job.progress)?;
        let mut settled = self.settle(&pretrained.config, device)?;
        if self.reads_translations() && training.iter().all(|item| item.translation.is_none()) {
            job.progress.note("No training item has a translation, so only originals are read. --translations adds them.");
            settled.fusion = Fusion::None;
        }
        let visible = |item: &Item| {
            let translation = item.translation.as_ref().filter(|_| settled.reads_translations());
            let panel =
                item.annotators.iter().filter(|_| settled.annotators).map(|one| one.demographics());
            json!([item.content(), translation, panel.collect::<Vec<_>>()])
        };
        let mut settings = json!(settled);
        settings["encoder"] = json!(pretrained.identity);
        let plan = Plan { settings, visible: &visible, examples, schedule, device };
        plan.assess(job, |params| FineTuned::new(&settled, &pretrained, params, &training, job))
    }

    /// A hash of the encoder's files.
    pub(in crate::baseline) fn weights(&self, job: &Job<'_>) -> Result<String> {
        Ok(Pretrained::open(&self.encoder, job.progress)?.identity)
    }

    pub(in crate::baseline) fn reads_translations(&self) -> bool {
        self.fusion != Fusion::None
    }

    /// These settings with `trained_layers` and `max_tokens` resolved for this checkpoint and
    /// device.
    fn settle(&self, config: &Config, device: &Device) -> Result<Self> {
        let depth = config.num_hidden_layers;
        let usual = if device.is_cpu() { depth.div_ceil(2) } else { depth };
        let layers = self.trained_layers.unwrap_or(usual);
        let possible = (1..=depth).contains(&layers);
        ensure!(possible, "`trained_layers` must be from 1 to this encoder's {depth}");
        ensure!(self.max_tokens >= 8, "`max_tokens` must be at least 8");
        let max_tokens = self.max_tokens.min(config.max_tokens());
        Ok(Self { trained_layers: Some(layers), max_tokens, ..self.clone() })
    }
}

pub(super) struct Input {
    tokens: Vec<u32>,
    panel: Panel,
}

pub(super) struct FineTuned<'a> {
    settings: &'a Transformer,
    tokenizer: Tokens,
    frozen: Frozen<'a>,
    layers: Vec<Layer>,
    panel: Option<PanelEncoder>,
    head: Dense,
}

impl<'a> FineTuned<'a> {
    pub(super) fn new(
        settings: &'a Transformer,
        pretrained: &'a Pretrained,
        params: &mut Params,
        training: &[&Item],
        job: &Job<'_>,
    ) -> Result<Self> {
        let (depth, device) = (pretrained.config.num_hidden_layers, params.device.clone());
        let lower = depth - settings.trained_layers.unwrap_or(depth);
        let mut loader = Loader { pretrained, device: device.clone(), params: Some(params) };
        let layer = |at| loader.layer(at, settings.dropout);
        let layers = (lower..depth).map(layer).collect::<Result<_>>()?;
        let panel = settings.annotators.then(|| PanelEncoder::new(params, training)).transpose()?;
        let width =
            pretrained.config.hidden_size + panel.as_ref().map_or(0, |_| PanelEncoder::WIDTH);
        Ok(Self {
            settings,
            tokenizer: pretrained.tokenizer()?,
            frozen: Frozen::open(pretrained, lower, device, job)?,
            layers,
            panel,
            head: Dense::head(params, width, Heads::new(job.task).width())?,
        })
    }

    /// The tokens of each view, and whether they were truncated.
    fn encode(&self, item: &Item) -> Result<Views<(Vec<u32>, bool)>> {
        let (text, limit) = (without_links(&item.text), self.settings.max_tokens);
        let alone = |view, text: &str| anyhow::Ok((view, self.tokenizer.encode(text, limit)?));
        // Of several texts, the last is the one to classify. It is encoded as the second of a pair,
        // so that truncation cannot remove it whole.
        let original = || match item.breaks.last() {
            None => alone(View::Original, &text),
            Some(&at) => {
                let [before, last] = [&item.text[..at], &item.text[at..]].map(without_links);
                Ok((View::Original, self.tokenizer.encode((&before, &last), limit)?))
            }
        };
        Ok(match (self.settings.fusion, item.translation.as_deref().map(without_links)) {
            (Fusion::Early, Some(other)) => {
                vec![(View::Both, self.tokenizer.encode((&text, &other), limit)?)]
            }
            (Fusion::Late, Some(other)) => {
                vec![original()?, alone(View::Translation, &other)?]
            }
            _ => vec![original()?],
        })
    }
}

impl Network for FineTuned<'_> {
    const NAME: &'static str = "transformer";
    type Input = Input;

    fn read(&self, items: &[&Item], job: &Job<'_>) -> Result<Vec<Views<Input>>> {
        let (mut inputs, mut cuts) = (Vec::<Views<Input>>::new(), 0);
        for item in items {
            let panel = self.panel.as_ref().map(|encoder| encoder.read(item)).unwrap_or_default();
            let input = |(view, (tokens, cut))| {
                cuts += usize::from(cut);
                (view, Input { tokens, panel: panel.clone() })
            };
            inputs.push(self.encode(item)?.into_iter().map(input).collect());
        }
        let texts = inputs.iter().map(Vec::len).sum();
        note_texts(job, cuts, texts, "are longer than `max_tokens`, and lose their ends");
        if self.settings.reads_translations() {
            let alone = items.iter().filter(|item| item.translation.is_none()).count();
            note_texts(job, alone, items.len(), "have no translation, and are read without");
        }
        self.frozen.fill(inputs.iter().flatten().map(|(_, input)| &input.tokens[..]), job)?;
        Ok(inputs)
    }

    fn length(input: &Input) -> usize {
        input.tokens.len()
    }

    fn scores(&self, batch: &[&Input], noise: &mut Noise) -> Result<Tensor> {
        let lengths = Lengths(batch.iter().map(|input| input.tokens.len()).collect());
        let stored: Vec<_> =
            batch.iter().map(|input| self.frozen.rows(&input.tokens)).collect::<Result<_>>()?;
        let (entries, tokens) = (stored.concat(), lengths.0.iter().sum::<usize>());
        let mut rows = Tensor::from_vec(entries, (tokens, ()), self.head.weight.device())?;
        let (last, others) = self.layers.split_last().expect("at least one layer is trained");
        for layer in others {
            rows = layer.forward((&rows, &lengths), (&rows, &lengths), noise)?;
        }
        // The last layer computes only the first token's output, which saves five sixths of its
        // work.
        let first = (&lengths.first(&rows)?, &Lengths(vec![1; batch.len()]));
        let mut summary = last.forward(first, (&rows, &lengths), noise)?;
        if let Some(encoder) = &self.panel {
            let panels: Vec<&Panel> = batch.iter().map(|input| &input.panel).collect();
            summary = Tensor::cat(&[summary, encoder.forward(&panels)?], 1)?;
        }
        self.head.forward(&noise.dropout(summary, self.settings.dropout)?)
    }
}
