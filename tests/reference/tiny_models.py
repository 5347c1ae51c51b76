"""Tiny random-weight models in the layouts that people publish, for make_llm.py.

The weights are large and the rotary frequencies low, so that a wrong import moves the answers.
"""

import importlib
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from safetensors.torch import save_file
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

ROOT = Path(__file__).parents[2]
VOCABULARY = 448
SPECIAL = ["<|endoftext|>", "<|begin_of_text|>", "<|im_start|>", "<|im_end|>", "<|mask|>"]
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TURNS = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + (m.content TRIM) + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
CHAT = {
    "llama": "{{ bos_token }}" + TURNS.replace("TRIM", "| trim"),
    "qwen": TURNS.replace("TRIM", ""),
    "thinking": TURNS.replace("TRIM", "")
    + "{% if enable_thinking is false %}{{ '<think>\\n\\n</think>\\n\\n' }}{% endif %}",
}
SHAPE: dict[str, Any] = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "bos_token_id": 1,
    "eos_token_id": 0,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
LLADA_NAMES = {
    "model.embed_tokens": "model.transformer.wte",
    "model.norm": "model.transformer.ln_f",
    "lm_head": "model.transformer.ff_out",
    "model.layers": "model.transformer.blocks",
    "self_attn.o_proj": "attn_out",
    "self_attn.": "",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ff_norm",
    "mlp.gate_proj": "ff_proj",
    "mlp.up_proj": "up_proj",
    "mlp.down_proj": "ff_out",
}


def corpus() -> list[str]:
    posts = json.loads((ROOT / "sample/invented.json").read_text()).values()
    answers = ["Answer: A B C yes no Direct", "Answer: yes Answer: no Answer:\n"]
    return [post["tweet"] for post in posts] + answers * 40


def byte_tokenizer(chat: str) -> Any:
    llama = chat == "llama"
    core = Tokenizer(models.BPE(ignore_merges=llama))
    if not llama:
        core.normalizer = normalizers.NFC()
    words = pre.Split(Regex(WORDS.replace("DIGITS", "{1,3}" if llama else "")), "isolated")
    core.pre_tokenizer = pre.Sequence([words, pre.ByteLevel(False, use_regex=False)])
    core.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY - 2, special_tokens=SPECIAL, initial_alphabet=pre.ByteLevel.alphabet()
    )
    core.train_from_iterator(corpus(), trainer)
    core.add_tokens(["<think>", "</think>"])
    if llama:
        core.post_processor = processors.TemplateProcessing(
            single=f"{SPECIAL[1]} $A", special_tokens=[(SPECIAL[1], 1)]
        )
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=core,
        bos_token=SPECIAL[1] if llama else None,
        eos_token=SPECIAL[0],
        chat_template=CHAT[chat],
    )


def piece_tokenizer() -> Any:
    """As Llama 2's: a space goes before the text, so it cannot be tokenized in parts."""
    core = Tokenizer(models.BPE(unk_token="<unk>"))
    core.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    alphabet = [chr(code) for code in range(33, 127)] + ["\n", "Í"]
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=["</s>", "<s>", "<unk>"], initial_alphabet=alphabet
    )
    core.train_from_iterator(corpus()[:24], trainer)
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return tf.PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>")


def randomised(config: Any) -> Any:
    model = tf.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    torch.manual_seed(0)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "norm" in name:
                weight += 0.2 * torch.randn_like(weight)
            elif not any(part in name for part in ("A_log", "dt_proj", "mixer.D")):
                weight.normal_(std=0.2)
            weight.copy_(weight.bfloat16())
    return model


def build() -> dict[str, tuple[Any, Any]]:
    """By name, a float32 model whose weights bfloat16 holds exactly, and its tokenizer."""
    llama, qwen = byte_tokenizer("llama"), byte_tokenizer("qwen")
    scaled = tf.LlamaConfig(**SHAPE, rope_parameters={**LLAMA3_ROPE, "rope_theta": 1000.0})
    window = {"sliding_window": 32, "head_dim": 16, "query_pre_attn_scalar": 16}
    state = {"state_size": 8, "pad_token_id": 0, "time_step_rank": 4}
    small = {key: SHAPE[key] for key in ("vocab_size", "hidden_size", "num_hidden_layers")}
    configs = {
        "llama3": (scaled, llama),
        "llama2": (tf.LlamaConfig(**SHAPE, tie_word_embeddings=True), piece_tokenizer()),
        "qwen2": (tf.Qwen2Config(**SHAPE), qwen),
        "qwen3": (
            tf.Qwen3Config(**SHAPE, head_dim=32, tie_word_embeddings=True),
            byte_tokenizer("thinking"),
        ),
        "dream": (tf.Qwen2Config(**SHAPE), qwen),
        "llada": (tf.LlamaConfig(**SHAPE), llama),
        "gemma3": (tf.Gemma3TextConfig(**SHAPE, **window), qwen),
        "mamba": (tf.MambaConfig(**small, **state), qwen),
    }
    return {name: (randomised(config), tokenizer) for name, (config, tokenizer) in configs.items()}


def save(name: str, model: Any, tokenizer: Any, folder: Path) -> None:
    weights = {key: value.bfloat16() for key, value in model.state_dict().items()}
    model.save_pretrained(
        folder, state_dict=dict(weights), max_shard_size="120KB" if name == "llama3" else "1GB"
    )
    tokenizer.save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    config = json.loads((folder / "config.json").read_text())
    if name in ("llama3", "dream"):
        # As checkpoints from before transformers 5 have it.
        rope = config.pop("rope_parameters")
        config["rope_theta"] = rope.pop("rope_theta")
        config["rope_scaling"] = rope if name == "llama3" else None
    if name == "dream":
        config |= {"model_type": "Dream", "architectures": ["DreamModel"], "mask_token_id": 4}
    if name == "llada":
        config = {
            "model_type": "llada",
            "architectures": ["LLaDAModelLM"],
            "activation_type": "silu",
            "d_model": 64,
            "mlp_hidden_size": 64,
            "n_layers": 2,
            "n_heads": 4,
            "n_kv_heads": 2,
            "max_sequence_length": 2048,
            "rms_norm_eps": config["rms_norm_eps"],
            "rope_theta": 10000.0,
            "vocab_size": VOCABULARY,
            "embedding_size": VOCABULARY,
            "weight_tying": False,
            "eos_token_id": 0,
            "mask_token_id": 4,
        }
        for old, new in LLADA_NAMES.items():
            weights = {key.replace(old, new): value for key, value in weights.items()}
        save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config, indent=1))


def split_tokenizer(folder: Path) -> None:
    """Dream publishes no tokenizer.json."""
    whole = json.loads((folder / "tokenizer.json").read_text())
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.json").write_text(json.dumps(whole["model"]["vocab"]))
    merges = ["#version: 0.2", *(" ".join(pair) for pair in whole["model"]["merges"])]
    (folder / "merges.txt").write_text("\n".join(merges) + "\n")
    config = {
        "tokenizer_class": "DreamTokenizer",
        "added_tokens_decoder": {str(token.pop("id")): token for token in whole["added_tokens"]},
        "eos_token": SPECIAL[0],
        "chat_template": CHAT["qwen"],
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=1))
    (folder / "chat_template.jinja").unlink()


def convert(folder: Path, gguf: Path, llama_cpp: Path) -> None:
    """Runs llama.cpp's own converter, telling it which word splitter a new vocabulary has."""
    sys.path[:0] = [str(llama_cpp), str(llama_cpp / "gguf-py")]
    splitter = "llama-bpe" if folder.name in ("llama3", "llada") else "qwen2"
    importlib.import_module("conversion.base").TextModel.get_vocab_base_pre = lambda *_: splitter
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder, Path(scratch) / folder.name)
        if folder.name == "llada":
            # The real mask's id is beyond this vocabulary, so the file must name its own.
            config = json.loads((copy / "tokenizer_config.json").read_text())
            (copy / "tokenizer_config.json").write_text(
                json.dumps(config | {"mask_token": SPECIAL[4]})
            )
        sys.argv = ["convert", str(copy), "--outtype", "f16", "--outfile", str(gguf)]
        importlib.import_module("convert_hf_to_gguf").main()
