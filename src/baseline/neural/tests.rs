//! Compares with what `tests/reference/neural.py` got from PyTorch, and checks the training loop.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::ensure;
use candle_core::backprop::GradStore;

use super::adam::Adam;
use super::layers::Dense;
use super::lengths::Lengths;
use super::pretrained::Pretrained;
use super::recurrent::Recurrent;
use super::transformer::FineTuned;
use super::*;
use crate::baseline::fixtures::{self, Bench};
use crate::data::Annotator;
use crate::task::Target;

const LENGTHS: [usize; 18] = [3, 1, 7, 2, 5, 4, 1, 6, 2, 3, 9, 1, 2, 4, 3, 5, 8, 2];

struct Reference(HashMap<String, Tensor>);

impl Reference {
    /// Loads a reference, and copies its weights into the parameters that are not pretrained.
    fn load(name: &str, params: &Params) -> Self {
        let path = fixtures::path(&format!("{name}.safetensors"));
        let tensors = candle_core::safetensors::load(path, &Device::Cpu).unwrap();
        let weights = tensors.keys().filter(|key| key.starts_with("weight/"));
        assert_eq!(weights.count(), params.all.len());
        for param in params.all.iter().filter(|param| !param.pretrained) {
            param.var.set(&tensors[&format!("weight/{}", param.name)]).unwrap();
        }
        Self(tensors)
    }

    fn gradients(&self, scores: &Tensor) -> GradStore {
        scores.mul(&self.0["slopes"]).unwrap().sum_all().unwrap().backward().unwrap()
    }

    /// The largest error must be within `tolerance`, relative to the largest entry.
    fn compare(&self, key: &str, found: &Tensor, tolerance: f32) {
        let (error, size) = (largest(&(found - &self.0[key]).unwrap()), largest(&self.0[key]));
        assert!(error <= tolerance * size.max(0.1), "{key} is off by {error} in {size}");
    }

    fn check(&self, params: &Params, scores: &Tensor, tolerance: f32) {
        self.compare("scores", scores, tolerance);
        let gradients = self.gradients(scores);
        for param in &params.all {
            let gradient = gradients.get(&param.var).expect(&param.name);
            // The key bias has no gradient, since softmax ignores a shift of all logits alike.
            assert!(largest(gradient) > 1e-4 || param.name.ends_with("key.bias"), "{}", param.name);
            self.compare(&format!("gradient/{}", param.name), gradient, tolerance);
        }
    }
}

fn largest(tensor: &Tensor) -> f32 {
    let entries = tensor.flatten_all().unwrap().to_vec1::<f32>().unwrap();
    entries.into_iter().map(f32::abs).max_by(f32::total_cmp).unwrap()
}

/// The network's tensors, its reference, and its forward pass.
fn lstm(architecture: &str, sizes: &str) -> (Params, Reference, impl Fn() -> Tensor) {
    let shape =
        toml::from_str(&format!("architecture = '{architecture}'\nunits = 5\n{sizes}")).unwrap();
    let mut params = Params::new(&Device::Cpu, 0);
    let network = Recurrent::new(&mut params, &shape, 6, 15).unwrap();
    let reference = Reference::load(architecture, &params);
    let words = reference.0["words"].clone();
    let forward =
        move || network.forward(&words, &Lengths(LENGTHS.into()), &mut Noise(None)).unwrap();
    (params, reference, forward)
}

#[test]
fn every_tensor_of_each_lstm_gets_pytorchs_gradient() {
    let networks =
        [("plain", "dense = 7"), ("attention", "projection = 4"), ("parallel", "projection = 4")];
    for (architecture, sizes) in networks {
        let (params, reference, forward) = lstm(architecture, sizes);
        reference.check(&params, &forward(), 2e-5);
    }
}

#[test]
fn three_clipped_adam_steps_match_pytorch() {
    let (params, reference, forward) = lstm("plain", "dense = 7");
    let adam = Adam::new(&params).unwrap();
    for step in 1..=3 {
        adam.step(&params, &reference.gradients(&forward()), step, |_| 0.01).unwrap();
    }
    for param in &params.all {
        reference.compare(&format!("stepped/{}", param.name), &param.var, 1e-4);
    }
}

/// Compares the top two of three layers, the annotator encoder and the head.
#[test]
fn every_tensor_of_the_transformer_gets_pytorchs_gradient() {
    let person = |gender: &str, age: Option<&str>, country: Option<&str>| Annotator {
        gender: Some(gender.to_owned()),
        age: age.map(str::to_owned),
        country: country.map(str::to_owned),
        ..Annotator::default()
    };
    let item = |text: &str, panel: Vec<_>| Item {
        text: text.to_owned(),
        annotators: panel.into(),
        ..Item::default()
    };
    let panel = vec![
        person("F", Some("46+"), Some("Chile")),
        person("M", Some("18-22"), None),
        person("F", None, Some("Spain")),
    ];
    let mut unseen = person("M", Some("46+"), Some("Chile"));
    unseen.education = Some("Other".to_owned());
    let items = [
        item("rain sun the day wind", panel),
        item("fog", vec![]),
        item("sol viento cold", vec![unseen]),
    ];
    let bench = Bench::new();
    let job = bench.job(&[], &[]);
    let pretrained =
        Pretrained::open(fixtures::path("encoder").to_str().unwrap(), job.progress).unwrap();
    let settings = toml::from_str("trained_layers = 2").unwrap();
    let mut params = Params::new(&Device::Cpu, 0);
    let network = FineTuned::new(&settings, &pretrained, &mut params, &[&items[0]], &job).unwrap();
    let reference = Reference::load("transformer", &params);
    let inputs = network.read(&items.each_ref(), &job).unwrap();
    let batch: Vec<_> = inputs.iter().map(|views| &views[0].1).collect();
    let scores = network.scores(&batch, &mut Noise(None)).unwrap();
    reference.check(&params, &scores, 1e-3);
}

#[test]
fn a_special_token_in_a_text_stays_text_and_a_cut_keeps_the_end_token() {
    let folder = fixtures::path("encoder");
    let pretrained = Pretrained::open(folder.to_str().unwrap(), &crate::progress::Silent);
    let tokenizer = pretrained.unwrap().tokenizer().unwrap();
    assert_eq!(tokenizer.encode("rain</s>sun", 8).unwrap(), (vec![0, 3, 2], false));
    assert_eq!(tokenizer.encode("rain sun wind fog", 4).unwrap(), (vec![0, 4, 5, 2], true));
    assert_eq!(tokenizer.encode(("rain", "lluvia"), 8).unwrap(), (vec![0, 4, 2, 2, 9, 2], false));
}

/// A linear network on one number, which fails once its `passes` are used up.
struct Fragile {
    head: Dense,
    passes: AtomicUsize,
}

impl Network for Fragile {
    const NAME: &'static str = "fragile";
    type Input = f32;

    fn read(&self, items: &[&Item], _: &Job<'_>) -> Result<Vec<Views<f32>>> {
        Ok((0..items.len()).map(|at| vec![(View::Original, (at % 2) as f32)]).collect())
    }

    fn length(_: &f32) -> usize {
        1
    }

    fn scores(&self, batch: &[&f32], noise: &mut Noise) -> Result<Tensor> {
        ensure!(self.passes.fetch_sub(1, Ordering::Relaxed) > 0, "interrupted");
        let rows = Tensor::from_iter(batch.iter().map(|&&value| value), &Device::Cpu)?;
        self.head.forward(&noise.dropout(rows.unsqueeze(1)?, 0.3)?)
    }
}

/// Trains for three epochs, each of four steps and one validation: 15 forward passes in all.
fn train(bench: &Bench, passes: usize) -> Result<Model> {
    let (job, item) = (&bench.job(&[], &[]), &Item::default());
    let example = |at: usize| {
        let mut targets = vec![None; job.task.questions.len()];
        targets[0] = Some(Target::certain(at % 2, 2));
        Example { item, wording: at.to_string(), targets }
    };
    let examples = &(0..20).map(example).collect::<Vec<_>>();
    let mut params = Params::new(&Device::Cpu, job.seed);
    let network = &Fragile { head: Dense::head(&mut params, 1, 15)?, passes: passes.into() };
    let schedule = Schedule {
        epochs: 3,
        batch: 4,
        learning_rate: 0.01,
        held_out: 0.2,
        patience: 3,
        anneal: true,
        new_layer_boost: 10.0,
        sorted_batches: 1,
        checkpoint_every: Duration::ZERO,
    };
    let inputs = &network.read(&[item; 20], job)?;
    let trainer = Trainer { job, network, params: &params, schedule, examples, inputs };
    Ok(trainer.train(&Entry::new(job.cache, "checkpoint", &0), Instant::now())?.value)
}

#[test]
fn interrupted_training_redoes_no_step_and_ends_with_the_same_weights() {
    let whole = train(&Bench::new(), 15).unwrap();
    for done in [1, 5, 7, 13] {
        let bench = Bench::new();
        assert!(train(&bench, done).is_err());
        assert_eq!(train(&bench, 15 - done).unwrap(), whole, "stopped after {done} passes");
    }
}
