//! The table of architectures: how each one's settings and tensors are named in a GGUF.

use std::sync::LazyLock;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::model::Diffusion;

/// An entry of `families.toml`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Family {
    /// llama.cpp's name for the graph that runs it.
    pub graph: String,
    /// Whether that graph rotates neighbouring pairs, where transformers rotates a head's halves.
    pub rotates_pairs: bool,
    /// Whether that graph can rotate only the start of each head.
    pub rotates_part: bool,
    /// The kind of RoPE scaling whose factors the graph can read from tensors.
    pub rope_tensors: Option<RopeTensors>,
    /// Whether the graph ignores the sliding window that a GGUF states, so that prompts must fit in
    /// the window.
    pub ignores_window: bool,
    /// What the model adds to the stored weights of its norms.
    pub norm_offset: f32,
    /// At this number of layers, the graph scales attention by the hidden size divided by the
    /// number of heads, and not by the head size.
    pub scales_by_width_at: Option<u32>,
    /// The conventions of the released models, if they are diffusion models.
    pub diffusion: Option<Diffusion>,
    /// What transformers assumes where `config.json` is silent.
    pub defaults: Map<String, Value>,
    /// Settings of `config.json` for which the graph supports only one value, with that value.
    pub requires: Map<String, Value>,
    /// Further integer settings of `config.json`, with their GGUF keys. `reals` has the floats.
    pub numbers: IndexMap<String, String>,
    pub reals: IndexMap<String, String>,
    /// A layer's modules that are not named as Llama's, with their names in a GGUF.
    tensors: IndexMap<String, String>,
}

/// A `rope_type` of transformers that gives each frequency a factor of its own.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RopeTensors {
    Llama3,
    Longrope,
}

static FAMILIES: LazyLock<IndexMap<String, Family>> = LazyLock::new(|| {
    toml::from_str(include_str!("families.toml")).expect("every import test reads this table")
});

/// The modules of a checkpoint that process images, which text never passes through.
const IMAGE_MODULES: [&str; 2] = ["vision_tower.", "multi_modal_projector."];

impl Family {
    pub fn names() -> String {
        FAMILIES.keys().map(String::as_str).collect::<Vec<_>>().join(", ")
    }

    /// The family with this `model_type` or GGUF architecture.
    pub fn named(name: &str) -> Option<&'static Self> {
        let by_graph = || FAMILIES.values().find(|family| family.graph == name);
        FAMILIES.get(&name.to_lowercase()).or_else(by_graph)
    }

    /// Whether the graph applies a sliding window. If not, prompts must fit in the window.
    pub fn slides(&self) -> bool {
        self.numbers.contains_key("sliding_window")
    }

    /// Whether a tensor can be skipped because it has no effect on a text's logits.
    pub fn passes_over(name: &str) -> bool {
        name.ends_with("rotary_emb.inv_freq")
            || IMAGE_MODULES.iter().any(|part| name.contains(part))
    }

    /// llama.cpp's name for a module and, for an expert, its index in the stacked tensor.
    pub fn module(&self, mut module: &str) -> Option<(String, Option<usize>)> {
        while let Some(("model" | "language_model" | "transformer", rest)) = module.split_once('.')
        {
            module = rest;
        }
        let Some(("layers" | "blocks", layered)) = module.split_once('.') else {
            let name = match module {
                "embed_tokens" | "wte" => "token_embd",
                "norm" | "ln_f" => "output_norm",
                "lm_head" | "ff_out" => "output",
                _ => return None,
            };
            return Some((name.to_owned(), None));
        };
        let (layer, module) = layered.split_once('.')?;
        let layer: u16 = layer.parse().ok()?;
        if let Some((expert, part)) =
            module.strip_prefix("mlp.experts.").and_then(|rest| rest.split_once('.'))
        {
            let name = format!("blk.{layer}.ffn_{}_exps", part.strip_suffix("_proj")?);
            return Some((name, Some(expert.parse().ok()?)));
        }
        let name = match module {
            _ if self.tensors.contains_key(module) => &self.tensors[module],
            "input_layernorm" => "attn_norm",
            "self_attn.q_proj" => "attn_q",
            "self_attn.k_proj" => "attn_k",
            "self_attn.v_proj" => "attn_v",
            "self_attn.o_proj" => "attn_output",
            "self_attn.q_norm" => "attn_q_norm",
            "self_attn.k_norm" => "attn_k_norm",
            "post_attention_layernorm" => "ffn_norm",
            "mlp.gate_proj" => "ffn_gate",
            "mlp.up_proj" => "ffn_up",
            "mlp.down_proj" => "ffn_down",
            _ => return None,
        };
        Some((format!("blk.{layer}.{name}"), None))
    }

    /// Whether the outputs of the module with this GGUF name must be reordered from rotary halves
    /// into rotary pairs.
    pub fn reorders(&self, module: &str) -> bool {
        self.rotates_pairs && (module.ends_with(".attn_q") || module.ends_with(".attn_k"))
    }
}
