//! A checkpoint's `config.json`, and what llama.cpp calls the same things.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};

use super::Family;
use super::rope::{Rope, Rotary};
use crate::engine::llama::gguf::{Header, Value};

/// The settings of a checkpoint that can be imported.
pub struct Config {
    pub family: &'static Family,
    pub sizes: Sizes,
    pub rotary: Rotary,
    /// All keys of `config.json`, with the family's defaults filled in.
    settings: Map<String, Json>,
}

/// The model's dimensions. The aliases are LLaDA's names for them.
#[derive(Clone, Debug, Deserialize)]
pub struct Sizes {
    #[serde(alias = "d_model")]
    hidden_size: u32,
    #[serde(alias = "mlp_hidden_size")]
    intermediate_size: u32,
    #[serde(alias = "n_layers")]
    num_hidden_layers: u32,
    #[serde(alias = "n_heads")]
    num_attention_heads: u32,
    #[serde(alias = "n_kv_heads")]
    num_key_value_heads: Option<u32>,
    head_dim: Option<u32>,
    #[serde(alias = "max_sequence_length")]
    pub max_position_embeddings: u32,
    rms_norm_eps: f32,
    #[serde(default, alias = "weight_tying")]
    pub tie_word_embeddings: bool,
}

impl Sizes {
    pub fn head(&self) -> usize {
        self.head_dim.unwrap_or(self.hidden_size / self.num_attention_heads) as usize
    }

    fn key_value_heads(&self) -> u32 {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    fn check(&self) -> Result<()> {
        let (heads, shared) = (self.num_attention_heads, self.key_value_heads());
        let grouped = shared > 0 && heads > 0 && heads % shared == 0;
        ensure!(grouped, "{heads} attention heads for {shared} key-value heads");
        let size = self.head();
        ensure!((2..=1024).contains(&size) && size.is_multiple_of(2), "heads of size {size}");
        ensure!((1..=512).contains(&self.num_hidden_layers), "{} layers", self.num_hidden_layers);
        Ok(())
    }
}

/// The language model's settings. A model that also reads images nests them.
pub fn text_settings(config: &Json) -> Map<String, Json> {
    let levels = [config, &config["text_config"]].into_iter().filter_map(Json::as_object);
    levels.flatten().map(|(key, value)| (key.clone(), value.clone())).collect()
}

impl Config {
    /// Reads the settings. An error names the setting that llama.cpp would compute wrongly.
    pub fn new(mut settings: Map<String, Json>) -> Result<Self> {
        let kind = settings.get("model_type").and_then(Json::as_str).unwrap_or("none");
        let family = Family::named(kind).with_context(|| format!("the architecture `{kind}`"))?;
        for (key, value) in &family.defaults {
            let unset = settings.entry(key).or_insert_with(|| value.clone()).is_null();
            ensure!(!unset, "`{key}` of null");
        }
        settings.retain(|_, value| !value.is_null());
        let rope = rope(&mut settings)?;
        let sizes = Sizes::deserialize(&settings)?;
        sizes.check()?;
        let rotary = rope.rotary(family, sizes.head(), sizes.max_position_embeddings)?;
        let mut config = Self { family, sizes, rotary, settings };
        config.read_layer_types()?;
        config.check()?;
        Ok(config)
    }

    /// Converts `layer_types` to the period of full-attention layers among sliding-window ones,
    /// which is what llama.cpp takes.
    fn read_layer_types(&mut self) -> Result<()> {
        let types = self.settings.get("layer_types").and_then(Json::as_array);
        if let Some(types) = types.filter(|_| self.family.slides()) {
            let full = |kind: &Json| kind == "full_attention";
            let period = 1 + types.iter().position(full).unwrap_or(types.len());
            let regular = (1..).zip(types).all(|(layer, kind)| full(kind) == (layer % period == 0));
            ensure!(regular, "irregular `layer_types`");
            self.settings.insert("sliding_window_pattern".to_owned(), period.into());
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        let Self { family, sizes, settings, .. } = self;
        ensure!(!settings.contains_key("quantization_config"), "quantised weights");
        let mut required = family.requires.clone();
        required.insert("use_sliding_window".to_owned(), false.into());
        if !required.contains_key("hidden_activation") {
            required
                .extend(["hidden_act", "activation_type"].map(|key| (key.into(), "silu".into())));
        }
        let wide = family.scales_by_width_at == Some(sizes.num_hidden_layers);
        let scalar = if wide {
            (sizes.hidden_size / sizes.num_attention_heads) as usize
        } else {
            sizes.head()
        };
        required.insert("query_pre_attn_scalar".to_owned(), scalar.into());
        if let Some(interval) = required.get("no_rope_layer_interval").and_then(Json::as_u64) {
            let layers = 1..=u64::from(sizes.num_hidden_layers);
            required.insert(
                "no_rope_layers".to_owned(),
                layers.map(|layer| u8::from(layer % interval != 0)).collect(),
            );
        }
        for (key, wanted) in &required {
            if let Some(value) = settings.get(key).filter(|&value| value != wanted) {
                bail!("`{key}` of {value}, where llama.cpp needs {wanted}");
            }
        }
        Ok(())
    }

    /// The most tokens for which llama.cpp computes what transformers does.
    pub fn context(&self) -> usize {
        let ignored = !self.family.slides() && !self.settings.contains_key("use_sliding_window");
        let window = self.settings.get("sliding_window").and_then(Json::as_u64).filter(|_| ignored);
        window.unwrap_or(u64::MAX).min(self.sizes.max_position_embeddings.into()) as usize
    }

    /// A header that lists the matrices of an import in F16, with each layer's as one tensor. It
    /// gives the model's size without its weights.
    pub fn estimate_f16_header(&self) -> Result<Header> {
        let Self { sizes, settings, .. } = self;
        let get_count = |key: &str| u32::try_from(settings.get(key)?.as_u64()?).ok().map(u64::from);
        // The default is that of transformers' Llama.
        let vocabulary_size = get_count("vocab_size").unwrap_or(32_000);
        let expert_count = get_count("num_experts").or(get_count("num_local_experts"));
        let inner_size = match (expert_count, get_count("moe_intermediate_size")) {
            (Some(count), Some(size)) => count * size,
            _ => sizes.intermediate_size.into(),
        };
        let head_count = u64::from(sizes.num_attention_heads) + u64::from(sizes.key_value_heads());
        let layer_rows =
            inner_size.saturating_mul(3).saturating_add(2 * head_count * sizes.head() as u64);
        let layers =
            (0..sizes.num_hidden_layers).map(|index| (format!("blk.{index}.all"), layer_rows));
        let tables = ["token_embd", "output"].map(|name| (name.to_owned(), vocabulary_size));
        let tables = tables.into_iter().take(if sizes.tie_word_embeddings { 1 } else { 2 });
        let (mut header, width) =
            (self.header(vocabulary_size as u32)?, sizes.hidden_size as usize);
        for (name, row_count) in tables.chain(layers) {
            let is_in_range = (1..1 << 40).contains(&row_count.saturating_mul(width as u64));
            ensure!(is_in_range, "config.json gives {name} {row_count} rows of {width} values");
            let shape = [width, row_count as usize, 1];
            header.add_tensor(&format!("{name}.weight"), llama_cpp_sys_2::GGML_TYPE_F16, shape)?;
        }
        Ok(header)
    }

    /// A header without a vocabulary: the checkpoint's own tokenizer is used instead.
    pub fn header(&self, vocabulary: u32) -> Result<Header> {
        let (mut header, Self { family, sizes, .. }) = (Header::empty()?, self);
        let (graph, head) = (&family.graph, Value::Number(sizes.head() as u32));
        header.set("general.architecture", Value::Text(graph.clone()))?;
        header.set("tokenizer.ggml.model", Value::Text("none".to_owned()))?;
        let mut keys = vec![
            ("vocab_size", Value::Number(vocabulary)),
            ("context_length", Value::Number(sizes.max_position_embeddings)),
            ("embedding_length", Value::Number(sizes.hidden_size)),
            ("feed_forward_length", Value::Number(sizes.intermediate_size)),
            ("block_count", Value::Number(sizes.num_hidden_layers)),
            ("attention.head_count", Value::Number(sizes.num_attention_heads)),
            ("attention.head_count_kv", Value::Number(sizes.key_value_heads())),
            ("attention.key_length", head.clone()),
            ("attention.value_length", head),
            ("attention.layer_norm_rms_epsilon", Value::Real(sizes.rms_norm_eps)),
        ];
        keys.extend(self.rotary.0.iter().cloned());
        for (name, key) in family.numbers.iter().chain(&family.reals) {
            let Some(setting) = self.settings.get(name) else { continue };
            let value = match family.numbers.contains_key(name) {
                true => u32::deserialize(setting).map(Value::Number),
                false => f32::deserialize(setting).map(Value::Real),
            };
            keys.push((key, value.with_context(|| format!("`{name}` in config.json"))?));
        }
        for (key, value) in keys {
            header.set(&format!("{graph}.{key}"), value)?;
        }
        Ok(header)
    }
}

/// Gathers the rotary settings from the places where versions of transformers keep them.
fn rope(settings: &mut Map<String, Json>) -> Result<Rope> {
    let nested = settings.get("rope_scaling").or(settings.get("rope_parameters"));
    let nested = nested.cloned().unwrap_or(json!({}));
    if let Some(sliding) = nested.get("sliding_attention") {
        let unscaled = sliding.get("rope_type").is_none_or(|kind| kind == "default");
        ensure!(unscaled, "rope scaling in sliding layers");
        settings.extend(
            sliding.get("rope_theta").map(|theta| ("rope_local_base_freq".into(), theta.clone())),
        );
    }
    let own = nested.get("full_attention").unwrap_or(&nested).as_object().cloned();
    let mut own = own.context("malformed rotary settings")?;
    for key in ["rope_theta", "partial_rotary_factor", "original_max_position_embeddings"] {
        if let Some(value) = settings.get(key) {
            own.entry(key).or_insert_with(|| value.clone());
        }
    }
    Ok(Rope::deserialize(own)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The parameter counts are those on the models' cards, in hundreds of millions.
    #[test]
    fn the_estimate_from_a_config_has_the_published_parameter_count() {
        let llama = json!({"model_type": "llama", "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256});
        let mixture = json!({"model_type": "qwen3_moe", "hidden_size": 2048, "intermediate_size": 6144, "moe_intermediate_size": 768, "num_experts": 128, "norm_topk_prob": true, "num_hidden_layers": 48, "num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128, "vocab_size": 151936});
        let gemma = json!({"text_config": {"model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34}});
        for (config, expected) in [(llama, 80), (mixture, 305), (gemma, 39)] {
            let mut settings = text_settings(&config);
            let common =
                json!({"max_position_embeddings": 8192, "rms_norm_eps": 1e-6, "rope_theta": 1e6});
            settings.extend(text_settings(&common));
            let header = Config::new(settings).unwrap().estimate_f16_header().unwrap();
            let count: u64 = header.tensors().iter().map(|tensor| tensor.numbers).sum();
            assert_eq!((count + 50_000_000) / 100_000_000, expected);
        }
    }
}
