//! An LSTM over fixed word vectors, as a learner.

use std::sync::Arc;

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::heads::Heads;
use super::layers::Noise;
use super::lengths::Lengths;
use super::recurrent::{Recurrent, Shape};
use super::training::Schedule;
use super::word_vectors::{Table, WordVectors};
use super::{Network, Plan, Views};
use crate::baseline::examples::examples;
use crate::baseline::note_texts;
use crate::baseline::text::{Cleaning, words};
use crate::baseline::ties::Ties;
use crate::data::{Item, Job};
use crate::evidence::{Assessment, View};
use crate::hash;
use crate::task::Labels;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Lstm {
    network: Shape,
    vectors: WordVectors,
    cleaning: Cleaning,
    max_words: usize,
    labels: Labels,
    ties: Ties,
    epochs: usize,
    batch: usize,
    learning_rate: f64,
    /// Whether the learning rate falls to zero over the epochs.
    anneal: bool,
    held_out: f64,
    patience: usize,
}

impl Default for Lstm {
    fn default() -> Self {
        Self {
            network: Shape::default(),
            vectors: WordVectors::default(),
            cleaning: Cleaning::default(),
            max_words: 256,
            labels: Labels::default(),
            ties: Ties::default(),
            epochs: 30,
            batch: 32,
            learning_rate: 1e-3,
            anneal: false,
            held_out: 0.1,
            patience: 3,
        }
    }
}

impl Lstm {
    pub(in crate::baseline) fn assess(&self, job: &Job<'_>) -> Result<Assessment> {
        let schedule = Schedule {
            epochs: self.epochs,
            batch: self.batch,
            learning_rate: self.learning_rate,
            held_out: self.held_out,
            patience: self.patience,
            anneal: self.anneal,
            new_layer_boost: 1.0,
            // A batch takes as many time steps as its longest text has words, so batches are sorted
            // by length.
            sorted_batches: 16,
            checkpoint_every: Schedule::CHECKPOINT_EVERY,
        };
        schedule.check()?;
        self.network.check()?;
        ensure!(self.max_words > 0, "`max_words` must be above 0");
        let examples = &examples(job, self.labels, self.ties)?;
        self.cleaning.note_exceptions(job);
        let source = self.vectors.open(job)?;
        let mut settings = json!(self);
        settings["vectors"]["source"] = source.identity()?;
        let visible = &|item: &Item| json!([item.text, item.lang]);
        let plan = Plan { settings, visible, examples, schedule, device: &Device::Cpu };
        plan.assess(job, |params| {
            let items: Vec<&Item> = examples.iter().map(|e| e.item).chain(job.items).collect();
            let texts: Vec<_> = items.par_iter().map(|&item| (item, self.words(item))).collect();
            let (table, outputs) = (source.load(&texts, job)?, Heads::new(job.task).width());
            let network = Recurrent::new(params, &self.network, table.width, outputs)?;
            Ok(Reader { settings: self, table, network })
        })
    }

    /// A hash of the files that its vectors come from.
    pub(in crate::baseline) fn weights(&self, job: &Job<'_>) -> Result<String> {
        Ok(hash::long(&self.vectors.open(job)?.identity()?))
    }

    fn words(&self, item: &Item) -> Vec<String> {
        words(&self.cleaning.apply(item)).map(str::to_owned).collect()
    }
}

struct Reader<'a> {
    settings: &'a Lstm,
    table: Table,
    network: Recurrent,
}

impl Network for Reader<'_> {
    const NAME: &'static str = "lstm";
    /// The vectors of the words that have one, or one vector of zeros if none does.
    type Input = Vec<Arc<[f32]>>;

    fn read(&self, items: &[&Item], job: &Job<'_>) -> Result<Vec<Views<Self::Input>>> {
        let (mut inputs, mut cuts, mut blank) = (Vec::new(), 0, 0);
        let (limit, zeros) = (self.settings.max_words, Arc::from(vec![0.0; self.table.width]));
        for item in items {
            let mut vectors = self.table.of(item, &self.settings.words(item))?;
            cuts += usize::from(vectors.len() > limit);
            blank += usize::from(vectors.is_empty());
            vectors.resize(vectors.len().clamp(1, limit), Arc::clone(&zeros));
            inputs.push(vec![(View::Original, vectors)]);
        }
        note_texts(job, cuts, items.len(), "are longer than `max_words`, and lose their ends");
        note_texts(job, blank, items.len(), "have no word with a vector, and are read as empty");
        Ok(inputs)
    }

    fn length(input: &Self::Input) -> usize {
        input.len()
    }

    fn scores(&self, batch: &[&Self::Input], noise: &mut Noise) -> Result<Tensor> {
        let vectors: Vec<&[f32]> =
            batch.iter().flat_map(|text| text.iter().map(Arc::as_ref)).collect();
        let words =
            Tensor::from_vec(vectors.concat(), (vectors.len(), self.table.width), &Device::Cpu)?;
        self.network.forward(&words, &Lengths(batch.iter().map(|text| text.len()).collect()), noise)
    }
}
