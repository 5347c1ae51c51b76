//! mistral.rs, for checkpoints that the importer does not know.

use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result, bail, ensure};
use mistralrs::{
    IsqType, Model, ModelBuilder, ModelDType, NormalRequest, Request, RequestMessage,
    SamplingParams, Tensor, TokenSource,
};
use tokio::runtime::Runtime;

use super::llama::Device;
use super::logits::log_sum_exp;
use super::{Cache, Engine, Finished, Identity, Precision, Query, Readout, Sink};
use crate::progress::Progress;

/// Changes with anything that changes the numbers.
const VERSION: &str = "mistralrs 0.8.1";

/// Gets a checkpoint onto this machine, and returns its folder and the hash of its files.
pub type Fetch = Box<dyn FnMut(&Cache, &dyn Progress) -> Result<(PathBuf, String)>>;

/// The mistral.rs engine.
pub struct Mistral {
    fetch: Fetch,
    device: mistralrs::Device,
    precision: Precision,
    /// The hash of the checkpoint when it was last identified.
    weights: String,
    /// The model goes first, since it needs the runtime until it is dropped.
    loaded: Option<(Model, Runtime)>,
}

impl Mistral {
    /// An engine that has loaded nothing yet. By default it computes in 32 bits on a CPU, and in
    /// bfloat16 on a GPU: several of the models that come here overflow in F16.
    pub fn new(fetch: Fetch, precision: Option<Precision>, wanted: Device) -> Result<Self> {
        let device = mistralrs::best_device(wanted == Device::Cpu)?;
        let present = match wanted {
            Device::Auto | Device::Cpu => true,
            Device::Cuda => device.is_cuda(),
            Device::Metal => device.is_metal(),
            Device::Vulkan => false,
        };
        ensure!(present, "mistral.rs has no {wanted:?} device; it needs --features cuda or metal");
        let precision =
            precision.unwrap_or(if device.is_cpu() { Precision::F32 } else { Precision::BF16 });
        Ok(Self { fetch, device, precision, weights: String::new(), loaded: None })
    }
}

impl Engine for Mistral {
    fn identify(&mut self, cache: &Cache, progress: &dyn Progress) -> Result<Identity> {
        let weights = (self.fetch)(cache, progress)?.1;
        if std::mem::replace(&mut self.weights, weights.clone()) != weights {
            self.loaded = None;
        }
        let device = match &self.device {
            mistralrs::Device::Cpu => "CPU",
            mistralrs::Device::Cuda(_) => "CUDA",
            mistralrs::Device::Metal(_) => "Metal",
        };
        Ok(Identity {
            engine: format!("{VERSION}, {device}"),
            weights,
            precision: Some(format!("{:?}", self.precision)),
            device: format!("{device}, through mistral.rs"),
        })
    }

    fn prepare(&mut self, cache: &Cache, progress: &dyn Progress) -> Result<()> {
        if self.loaded.is_none() {
            let folder = (self.fetch)(cache, progress)?.0;
            progress.note("Loading the weights into mistral.rs.");
            let builder = ModelBuilder::new(folder.display())
                .with_device(self.device.clone())
                .with_token_source(TokenSource::None);
            let builder = match self.precision {
                Precision::F32 => builder.with_dtype(ModelDType::F32),
                Precision::F16 => builder.with_dtype(ModelDType::F16),
                Precision::BF16 => builder.with_dtype(ModelDType::BF16),
                Precision::Q8_0 => builder.with_isq(IsqType::Q8_0),
            };
            let runtime = Runtime::new()?;
            let model = runtime.block_on(builder.with_prefix_cache_n(Some(1)).build());
            let advice =
                "mistral.rs cannot load this checkpoint either; pass a GGUF of it to --model";
            self.loaded = Some((model.context(advice)?, runtime));
        }
        Ok(())
    }

    /// One query at a time, in the tree's order, so that each starts from the one before it.
    fn answer(
        &mut self,
        queries: &[&Query],
        _: &dyn Progress,
        sink: Sink<'_, Vec<f32>>,
    ) -> Result<()> {
        let (model, runtime) = self.loaded.as_ref().context("the engine was not prepared")?;
        for (at, query) in queries.iter().enumerate() {
            let logits = runtime.block_on(next_logits(model, query))?;
            let partition = log_sum_exp(&logits);
            let read = |readout: &Readout| Some(logits.get(readout.token as usize)? - partition);
            let values: Option<Vec<f32>> = query.readouts.iter().map(read).collect();
            let values = values.context("the tokenizer gave a token that the weights lack")?;
            sink(Finished { results: vec![(at, values)], tokens: query.tokens.len() as u64 })?;
        }
        Ok(())
    }
}

/// A request for raw logits would compute them for every token, so they are taken from the sampler.
async fn next_logits(model: &Model, query: &Query) -> Result<Vec<f32>> {
    let ((reply, mut replies), (keep, kept)) = (tokio::sync::mpsc::channel(1), mpsc::channel());
    let sampling = SamplingParams { max_len: Some(1), ..SamplingParams::deterministic() };
    let mut request = NormalRequest::new_simple(
        RequestMessage::CompletionTokens(query.tokens.clone()),
        sampling,
        reply,
        0,
        None,
        None,
    );
    request.logits_processors = Some(vec![Arc::new(move |logits: &Tensor, _: &[u32]| {
        keep.send(logits.to_vec1::<f32>()?).ok();
        Ok(logits.clone())
    })]);
    if model.inner().get_sender(None)?.send(Request::Normal(Box::new(request))).await.is_err() {
        bail!("mistral.rs has stopped");
    }
    replies.recv().await.context("mistral.rs gave no reply")?.as_result()?;
    kept.try_recv().context("mistral.rs gave no logits")
}
