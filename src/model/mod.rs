//! Language models: their names, downloads, vocabularies and imports.

pub mod catalog;
#[cfg(feature = "mistralrs")]
mod fallback;
pub(crate) mod files;
mod hub;
mod import;
mod ollama;
mod precision;
mod published;
mod tokenizer;
mod vocabulary;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};

pub use crate::engine::Precision;
pub(crate) use precision::PrecisionPolicy;
pub(crate) use tokenizer::CacheFile;
pub(crate) use vocabulary::Vocabulary;

use catalog::LlmSpec;
use files::Files;
use import::adapter::{self, Adapted};
use import::{Checkpoint, Config, Family};
use published::Published;

use crate::disk::read_json;
use crate::engine::llama::gguf::Value;
use crate::engine::llama::{Attention, Device, Hardware, Llama, Weights};
use crate::engine::server::Server;
use crate::engine::{Engine, Token};
use crate::error::{Error, typed};
use crate::progress::Progress;
use crate::{Usage, hash};

/// How a diffusion model is asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Diffusion {
    /// The token that stands in an answer's place.
    pub mask: Token,
    /// Whether position i is read from row i - 1.
    pub shift: bool,
    /// A token to put after the answer.
    pub end: Option<Token>,
}

/// All that it takes to turn text into a model's queries. It holds no weights.
pub(crate) struct Format {
    pub vocabulary: Vocabulary,
    /// The most tokens that it can read.
    pub context: usize,
    /// How many layers it has, if its files say.
    pub layers: Option<usize>,
    pub diffusion: Option<Diffusion>,
}

impl Format {
    /// A hash of all but the chat template that decides a prompt's tokens.
    pub fn tokenizer_hash(&self) -> Result<String> {
        let Vocabulary { hash, markers, bos_and_eos, .. } = &self.vocabulary;
        let start = self.vocabulary.find_start_token()?;
        Ok(hash::short(&(hash, markers, start, bos_and_eos, self.context, self.diffusion)))
    }

    pub fn chat_template_hash(&self) -> Option<String> {
        self.vocabulary.chat_template.as_ref().map(hash::short_of_bytes)
    }
}

/// A language model whose weights load on first use.
pub struct Llm {
    pub(crate) format: Format,
    /// Whether an adapter is applied, which someone has trained.
    pub(crate) adapted: bool,
    /// What answers.
    #[doc(hidden)]
    pub engine: Box<dyn Engine>,
}

impl Llm {
    /// Reads the model's configuration and vocabulary, downloading them if need be. An option
    /// that its engine would ignore is refused.
    pub fn open(
        spec: &LlmSpec,
        hardware: Hardware,
        progress: &dyn Progress,
    ) -> crate::Result<Self> {
        Self::open_with_policy(spec, hardware, PrecisionPolicy::FitDevice, progress)
    }

    /// Like `open`, with `policy` deciding the precision if `spec` names none.
    pub(crate) fn open_with_policy(
        spec: &LlmSpec,
        hardware: Hardware,
        policy: PrecisionPolicy,
        progress: &dyn Progress,
    ) -> crate::Result<Self> {
        typed(Error::System, || {
            let (mut format, weights) = match spec.locate()? {
                (files, Some(name)) => {
                    refuse(spec.precision.and(Some("--precision")), "a GGUF, which runs as it is")?;
                    open_gguf(files, &name, spec, progress)?
                }
                (files, None) => {
                    let choose =
                        |config: &Config| policy.choose_precision(config, hardware, progress);
                    open_checkpoint(files, spec, choose, progress)?
                }
            };
            format.diffusion = spec.diffusion.or(format.diffusion);
            let adapter = spec.locate_adapter()?;
            let adapted = adapter.as_ref().and(Some("--adapter"));
            let weights = match (weights, adapter) {
                (Ok(base), Some((files, file))) => {
                    let both = Adapted::new(base, files, file, progress);
                    Ok(Box::new(both.context("cannot apply the adapter")?) as _)
                }
                (weights, _) => weights,
            };
            let Hardware { device, threads, batch, lanes, gpu_layers } = hardware;
            let tuning = [
                ("--threads", threads),
                ("--batch", batch),
                ("--lanes", lanes),
                ("--gpu-layers", gpu_layers),
            ];
            let tuning = tuning.into_iter().find_map(|(flag, value)| value.and(Some(flag)));
            let mistralrs = spec.mistralrs.then_some("`mistralrs`");
            let engine: Box<dyn Engine> = match (&spec.server, format.diffusion, weights) {
                (Some(_), Some(_), _) => bail!("a server cannot run a diffusion model"),
                (Some(server), None, _) => {
                    let device = (device != Device::Auto).then_some("--device");
                    let precision = spec.precision.and(Some("--precision"));
                    refuse(tuning.or(device).or(precision).or(mistralrs).or(adapted), "a server")?;
                    let letter = format.vocabulary.encode("a", false)?.pop();
                    Box::new(Server::new(server.clone(), letter.context("no token spells `a`")?))
                }
                (None, Some(Diffusion { shift, .. }), weights) => {
                    refuse(mistralrs, "a diffusion model")?;
                    Box::new(Llama::new(weights?, Attention::Bidirectional { shift }, hardware))
                }
                (None, None, Ok(weights)) if !spec.mistralrs => {
                    Box::new(Llama::new(weights, Attention::Causal, hardware))
                }
                #[cfg(feature = "mistralrs")]
                (None, None, _) => {
                    refuse(tuning.or(adapted), "mistral.rs")?;
                    fallback::engine(spec, device, &mut format)?
                }
                #[cfg(not(feature = "mistralrs"))]
                (None, None, Ok(_)) => bail!("its entry asks for mistral.rs; {REBUILD}"),
                #[cfg(not(feature = "mistralrs"))]
                (None, None, Err(cause)) => {
                    let advice = format!("{cause:#}. {}\nOr {REBUILD}.", spec.how_to_convert());
                    Box::new(Llama::new(
                        Box::new(Unimportable(advice)),
                        Attention::Causal,
                        hardware,
                    ))
                }
            };
            Ok(Self { format, adapted: adapted.is_some(), engine })
        })
    }
}

#[cfg(not(feature = "mistralrs"))]
const REBUILD: &str = "rebuild with `make install FEATURES=mistralrs`";

/// Weights that fail with this message once they are needed. Showing a prompt does not need them.
#[cfg(not(feature = "mistralrs"))]
struct Unimportable(String);

#[cfg(not(feature = "mistralrs"))]
impl Weights for Unimportable {
    fn identify(&mut self, _: &crate::engine::Cache, _: &dyn Progress) -> Result<(String, String)> {
        bail!("{}", self.0)
    }

    fn gguf(
        &mut self,
        _: &crate::engine::Cache,
        _: &dyn Progress,
    ) -> Result<crate::engine::llama::Gguf> {
        bail!("{}", self.0)
    }
}

fn refuse(ignored: Option<&str>, by: &str) -> Result<()> {
    ignored.map_or(Ok(()), |option| bail!(Usage(format!("{option} has no effect on {by}"))))
}

const AN_ADAPTER: &str =
    "is an adapter; pass it to --adapter, and the model that it was trained on to --model";

/// A model's format, and its weights for llama.cpp or the reason why there are none.
type Opened = (Format, Result<Box<dyn Weights>>);

fn open_gguf(
    mut files: Files,
    name: &str,
    spec: &LlmSpec,
    progress: &dyn Progress,
) -> Result<Opened> {
    let file = Published::open(&mut files, name, progress)?;
    let header = &file.header;
    ensure!(header.text("adapter.type").is_none(), Usage(format!("{name} {AN_ADAPTER}")));
    let number = |key: &str| header.number(&format!("{}.{key}", file.architecture));
    let unapplied = Family::named(&file.architecture).is_some_and(|family| family.ignores_window);
    let window = number("attention.sliding_window").filter(|&window| window > 0 && unapplied);
    let context = number("context_length").map(|length| length.min(window.unwrap_or(length)));
    let token = |name: &str| header.number(&format!("tokenizer.ggml.{name}_token_id"));
    let mut diffusion = Diffusion::of(&file.architecture, token("mask"), token("eos"));
    if let Some(Value::Flag(shift)) = header.get("diffusion.shift_logits") {
        diffusion = diffusion.map(|usual| Diffusion { shift, ..usual });
    }
    let causal =
        header.get(&format!("{}.attention.causal", file.architecture)) != Some(Value::Flag(false));
    if !causal && diffusion.or(spec.diffusion).is_none() {
        bail!(
            "{name} is not auto-regressive; if it is a diffusion model, give it a `diffusion` key in models.toml"
        );
    }
    let format = Format {
        vocabulary: Vocabulary::from_gguf(&file.parts[0], header)?,
        context: context.with_context(|| format!("{name} states no context length"))? as usize,
        layers: number("block_count").map(|count| count as usize),
        diffusion,
    };
    Ok((format, Ok(Box::new(file))))
}

/// Opens a checkpoint, or the GGUF that its entry names for Q8_0 if that is the precision.
fn open_checkpoint(
    mut files: Files,
    spec: &LlmSpec,
    choose_precision: impl FnOnce(&Config) -> Result<Precision>,
    progress: &dyn Progress,
) -> Result<Opened> {
    let is_imported = spec.server.is_none() && !spec.mistralrs;
    let q8_0_gguf = spec.locate_q8_0_gguf()?.filter(|_| is_imported);
    if let (Some(Precision::Q8_0), Some((files, name))) = (spec.precision, &q8_0_gguf) {
        return open_gguf(files.clone(), name, spec, progress);
    }
    let lone_adapter =
        files.local(adapter::CONFIG).is_some() && files.local("config.json").is_none();
    ensure!(!lone_adapter, Usage(format!("this {AN_ADAPTER}")));
    let config_path = files.get("config.json", progress).map_err(|error| match &q8_0_gguf {
        Some((files, name)) if files.local(name).is_some() => error
            .context("only the model's Q8_0 GGUF is downloaded; pass --precision q8_0 to run that"),
        _ => error,
    })?;
    let settings = import::text_settings(&read_json(&config_path)?);
    let number = |key: &str| u32::try_from(settings.get(key)?.as_u64()?).ok();
    let kind = settings.get("model_type").and_then(|kind| kind.as_str()).unwrap_or("none");
    let keys = ["max_position_embeddings", "max_sequence_length", "n_positions"];
    let stated = keys.into_iter().find_map(number).map_or(usize::MAX, |tokens| tokens as usize);
    let config = Config::new(settings.clone()).map_err(|cause| match Family::named(kind) {
        Some(_) => anyhow!("the importer cannot take a checkpoint with {cause:#}"),
        None => anyhow!("the importer does not know {cause}, only {}", Family::names()),
    });
    let precision = match (spec.precision, &config) {
        (None, Ok(config)) if is_imported => choose_precision(config)?,
        (precision, _) => precision.unwrap_or(Precision::F16),
    };
    if let (Precision::Q8_0, Some((files, name))) = (precision, q8_0_gguf) {
        return open_gguf(files, &name, spec, progress);
    }
    let format = Format {
        vocabulary: Vocabulary::from_checkpoint(&mut files, progress)?,
        context: config
            .as_ref()
            .ok()
            .filter(|_| spec.server.is_none())
            .map_or(stated, Config::context),
        layers: number("num_hidden_layers").or(number("n_layers")).map(|count| count as usize),
        diffusion: Diffusion::of(kind, number("mask_token_id"), number("eos_token_id")),
    };
    Ok((format, config.map(|_| Box::new(Checkpoint { files, precision }) as _)))
}

impl Diffusion {
    /// An architecture's conventions. One that shifts, as Dream does, ends an answer with a token.
    fn of(architecture: &str, mask: Option<Token>, end: Option<Token>) -> Option<Self> {
        let usual = Family::named(architecture)?.diffusion?;
        Some(Self { mask: mask.unwrap_or(usual.mask), end: end.filter(|_| usual.shift), ..usual })
    }
}
