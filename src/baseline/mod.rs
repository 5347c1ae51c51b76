//! Baselines: constants, and systems that learn from labelled items. `docs/baselines.md` describes their settings.

mod classical;
mod combine;
mod constant;
mod examples;
mod neural;
mod recipe;
mod text;
mod thresholds;
mod ties;
mod vector;

#[cfg(test)]
mod fixtures;

use anyhow::{Context, Result, bail, ensure};
use rand::SeedableRng;
use serde::{Deserialize, Serialize};

pub use constant::Constant;
pub use neural::keep_freed_memory;

use self::classical::{BernoulliNb, Boosting, Classical, Logistic, Mlp, MultinomialNb, Svc};
use self::combine::{ByLanguage, Repeated, Vote};
use self::neural::{Lstm, Transformer};
use crate::data::{Item, Job, System};
use crate::engine::llama::Device;
use crate::error::{Error, typed};
use crate::evidence::{Assessment, Supervision};
use crate::{Usage, hash, store};

/// A learner and its settings, as an entry of `models.toml` gives them.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(tag = "learner", rename_all = "kebab-case")]
pub enum Spec {
    Logistic(Classical<Logistic>),
    MultinomialNb(Classical<MultinomialNb>),
    BernoulliNb(Classical<BernoulliNb>),
    LinearSvc(Classical<Svc>),
    Mlp(Classical<Mlp>),
    BoostedTrees(Classical<Boosting>),
    Lstm(Lstm),
    Transformer(Transformer),
    Vote(Vote),
    Repeated(Repeated),
    ByLanguage(ByLanguage),
}

impl Spec {
    /// Only transformers use the `device`. The other learners run on the CPU.
    fn assess(&self, job: &Job<'_>, device: &candle_core::Device) -> Result<Assessment> {
        match self {
            Self::Logistic(learner) => learner.assess(job),
            Self::MultinomialNb(learner) => learner.assess(job),
            Self::BernoulliNb(learner) => learner.assess(job),
            Self::LinearSvc(learner) => learner.assess(job),
            Self::Mlp(learner) => learner.assess(job),
            Self::BoostedTrees(learner) => learner.assess(job),
            Self::Lstm(learner) => learner.assess(job),
            Self::Transformer(learner) => learner.assess(job, device),
            Self::Vote(vote) => vote.assess(job, device),
            Self::Repeated(learner) => learner.assess(job, device),
            Self::ByLanguage(learners) => learners.assess(job, device),
        }
    }

    /// The learners that it combines, however deeply, or else itself.
    fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::Vote(vote) => vote.members.iter().flat_map(Self::leaves).collect(),
            Self::Repeated(repeated) => repeated.each.leaves(),
            Self::ByLanguage(ByLanguage { each, languages }) => {
                languages.values().chain(each.as_deref()).flat_map(Self::leaves).collect()
            }
            _ => vec![self],
        }
    }
}

/// A system that trains on the job's training items, or finds that training in the cache.
#[derive(Clone, Debug)]
pub struct Trained {
    spec: Spec,
    device: Device,
}

impl Trained {
    /// The system that `spec` describes. Nothing is checked or loaded until it runs.
    pub fn new(spec: Spec) -> Self {
        Self { spec, device: Device::Auto }
    }

    /// The same system on `device`, or a usage error if it cannot run there.
    pub fn on(self, device: Device) -> Result<Self> {
        let moved = Self { device, ..self };
        moved.open_device()?;
        Ok(moved)
    }

    /// Whether the items' translations can change its answers.
    pub fn reads_translations(&self) -> bool {
        let reads =
            |leaf: &Spec| matches!(leaf, Spec::Transformer(one) if one.reads_translations());
        self.spec.leaves().into_iter().any(reads)
    }

    fn open_device(&self) -> Result<candle_core::Device> {
        use candle_core::Device as Opened;
        let fine_tunes = self.spec.leaves().iter().any(|leaf| matches!(leaf, Spec::Transformer(_)));
        let refuse = |cause: &str| Usage(format!("{cause}; pass --device cpu"));
        let unusable = |name: &str, why| refuse(&format!("{name} cannot be used: {why}"));
        Ok(match self.device {
            Device::Auto if fine_tunes => {
                Opened::new_cuda(0).or_else(|_| Opened::new_metal(0)).unwrap_or(Opened::Cpu)
            }
            Device::Auto | Device::Cpu => Opened::Cpu,
            _ if !fine_tunes => bail!(refuse("this model runs only on the CPU")),
            Device::Vulkan => bail!(refuse("a transformer cannot be trained with Vulkan")),
            Device::Cuda => Opened::new_cuda(0).map_err(|why| unusable("CUDA", why))?,
            Device::Metal => Opened::new_metal(0).map_err(|why| unusable("Metal", why))?,
        })
    }

    /// A hash of the pretrained files of all its learners, whether or not this job needs them all.
    fn weights(&self, job: &Job<'_>) -> Result<Option<String>> {
        let hashes = self.spec.leaves().into_iter().filter_map(|leaf| match leaf {
            Spec::Lstm(learner) => Some(learner.weights(job)),
            Spec::Transformer(learner) => Some(learner.weights(job)),
            _ => None,
        });
        let hashes: Vec<String> = hashes.collect::<Result<_>>()?;
        Ok((!hashes.is_empty()).then(|| hash::short(&hashes)))
    }
}

impl System for Trained {
    fn assess(&mut self, job: &Job<'_>) -> crate::Result<Assessment> {
        typed(Error::System, || {
            let advice = "this model learns from labelled items and has none: pass --train FILE, \
                      with --train-gold DIR if the labels are not in that file";
            ensure!(!job.train.is_empty(), Usage(advice.to_owned()));
            let (device, train) = (self.open_device()?, in_canonical_order(job.train));
            let job = &Job { train: &train, ..*job };
            let mut assessment = self.spec.assess(job, &device)?;
            // A network has fitted its own, to the items that it held out to stop its training by.
            if job.raw {
                assessment.provenance.thresholds = None;
            } else if !matches!(self.spec, Spec::Lstm(_) | Spec::Transformer(_)) {
                let fitted = thresholds::cross_fit(&self.spec, job, &device, &mut assessment);
                fitted.context("cannot fit thresholds; --raw does without them")?;
            }
            let (provenance, device) = (&mut assessment.provenance, neural::device_name(&device));
            provenance.supervision = Supervision::Trained;
            provenance.precision = Some("F32".to_owned());
            provenance.device = Some(device.to_owned());
            // The device decides how many of a transformer's layers are trained by default.
            provenance.makeup.learner =
                Some(hash::short(&(store::REVISION, &self.spec, device, job.raw)));
            provenance.makeup.weights = self.weights(job)?;
            assessment.stats.items = job.items.len();
            Ok(assessment)
        })
    }
}

/// Sorts by id, the order in which corpora ship, and else by all that a learner can see.
fn in_canonical_order(items: &[Item]) -> Vec<Item> {
    let rest =
        |item: &Item| hash::long(&(&item.translation, &*item.annotators, &item.votes, &item.gold));
    let mut items = items.to_vec();
    items.sort_by(|a, b| {
        let [first, second] = [a, b].map(|item| (item.own_id(), &item.lang, &item.text));
        first.cmp(&second).then_with(|| rest(a).cmp(&rest(b)))
    });
    items
}

type Random = rand_chacha::ChaCha8Rng;

/// A generator of its own for each purpose, so that one's draws never shift another's.
fn random(seed: u64, purpose: &str) -> Random {
    Random::from_seed(blake3::derive_key(purpose, &seed.to_le_bytes()))
}

fn check_rate(rate: f64) -> Result<()> {
    ensure!(0.0 < rate && rate <= 1.0, "`learning_rate` must be above 0 and at most 1, not {rate}");
    Ok(())
}

/// Tells the user of the texts that were not read in the usual way, if there are any.
fn note_texts(job: &Job<'_>, count: usize, of: usize, what: &str) {
    if count > 0 {
        job.progress.note(&format!("{count} of {of} texts {what}."));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vote(members: &str) -> Trained {
        Trained::new(toml::from_str(&format!("learner = 'vote'\nmembers = [{members}]")).unwrap())
    }

    #[test]
    fn only_a_transformer_reads_translations_or_leaves_the_cpu() {
        let lstm = || vote("{ learner = 'lstm' }");
        assert!(vote("{ learner = 'mlp' }, { learner = 'transformer' }").reads_translations());
        assert!(!vote("{ learner = 'transformer', fusion = 'none' }").reads_translations());
        assert!(!lstm().reads_translations());
        assert!(crate::error::is_usage(&lstm().on(Device::Cuda).unwrap_err()));
        let transformer = || vote("{ learner = 'transformer' }");
        assert!(crate::error::is_usage(&transformer().on(Device::Vulkan).unwrap_err()));
        assert!(transformer().on(Device::Cpu).unwrap().open_device().unwrap().is_cpu());
    }
}
