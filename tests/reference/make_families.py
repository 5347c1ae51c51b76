"""Makes tests/fixtures/llm/families: a tiny checkpoint of each family and two LoRA adapters, with
what transformers and PEFT answer in float32. All of them use the tokenizer of the tiny Qwen2.

Usage: make_families.py LLAMA_CPP_SOURCE_FOLDER
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import make_llm
import peft
import tiny_models
import torch
import transformers as tf

OUT = make_llm.OUT / "families"
SHAPE = tiny_models.SHAPE | {"pad_token_id": 0}
GEMMA = SHAPE | {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 32}

# Some of the reference prompts are shorter than this, some longer, and none crosses it.
ORIGINAL_LENGTH = 430


def rope(**parameters: Any) -> dict[str, Any]:
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 1000.0} | parameters}


def configs() -> dict[str, Any]:
    longrope = rope(
        rope_type="longrope",
        partial_rotary_factor=0.75,
        short_factor=[1.0, 1.1, 1.3, 1.6, 2.0, 2.5],
        long_factor=[1.5, 2.0, 3.0, 5.0, 8.0, 9.0],
        original_max_position_embeddings=ORIGINAL_LENGTH,
    )
    layered = {
        "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
        "full_attention": {"rope_type": "linear", "rope_theta": 5000.0, "factor": 8.0},
    }
    kinds = ["sliding_attention", "sliding_attention", "full_attention"]
    eyes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "image_size": 32}
    return {
        "mistral": tf.MistralConfig(**SHAPE, **rope(), head_dim=32, sliding_window=1024),
        "smollm3": tf.SmolLM3Config(**SHAPE | {"num_hidden_layers": 4}, **rope()),
        "granite": tf.GraniteConfig(
            **SHAPE,
            **rope(),
            attention_multiplier=0.1,
            embedding_multiplier=3.0,
            residual_multiplier=0.3,
            logits_scaling=0.7,
        ),
        "olmo2": tf.Olmo2Config(**SHAPE, **rope()),
        "gemma2": tf.Gemma2Config(
            **GEMMA, **rope(), attn_logit_softcapping=2.0, final_logit_softcapping=4.0
        ),
        "gemma3-images": tf.Gemma3Config(
            text_config=GEMMA
            | {"num_hidden_layers": 3, "layer_types": kinds, "rope_parameters": layered},
            vision_config=eyes | {"num_attention_heads": 1},
            mm_tokens_per_image=4,
        ),
        "phi3": tf.Phi3Config(**SHAPE, **rope()),
        "phi4-longrope": tf.Phi3Config(
            **SHAPE,
            **longrope,
            original_max_position_embeddings=ORIGINAL_LENGTH,
            tie_word_embeddings=True,
        ),
        "qwen3-moe": tf.Qwen3MoeConfig(
            **SHAPE,
            **rope(),
            head_dim=32,
            moe_intermediate_size=32,
            num_experts=4,
            num_experts_per_tok=2,
            norm_topk_prob=True,
        ),
    }


def adapted(base: Path, **settings: Any) -> Any:
    model = tf.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    config = peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", **settings)
    model = peft.get_peft_model(model, config).eval()
    torch.manual_seed(0)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "lora_" in name:
                weight.normal_(std=0.1)
    return model


def main() -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    cases = {}

    def record(name: str, model: Any, tokenizer: Path | str) -> None:
        codec = tf.AutoTokenizer.from_pretrained(tokenizer)
        cases[name] = list(make_llm.separately(name, model, codec, "Answer:", " ", True))

    for name, config in configs().items():
        model = tiny_models.randomised(config)
        record(name, model, make_llm.OUT / "qwen2")
        model.bfloat16().save_pretrained(OUT / name)
        (OUT / name / "generation_config.json").unlink()
    spans = [
        (slot["position"], slot["position"] + max(map(len, slot["answers"])))
        for slot in cases["phi4-longrope"]
    ]
    assert {(a > ORIGINAL_LENGTH, b > ORIGINAL_LENGTH) for a, b in spans} == {
        (False, False),
        (True, True),
    }, sorted(spans)

    llama = make_llm.OUT / "llama3"
    adapters: dict[str, dict[str, Any]] = {
        "lora": {"r": 4, "lora_alpha": 12, "rank_pattern": {"k_proj": 2}},
        "rslora": {"r": 4, "lora_alpha": 4, "use_rslora": True},
    }
    for name, settings in adapters.items():
        model = adapted(llama, **settings)
        record(name, model, llama)
        model.peft_config["default"].base_model_name_or_path = "llama3"
        model.save_pretrained(OUT / name, save_embedding_layers=False)
        (OUT / name / "README.md").unlink()
    converter = Path(sys.argv[1]) / "convert_lora_to_gguf.py"
    files: list[str | Path] = ["--base", llama, "--outfile", OUT / "lora.gguf", OUT / "lora"]
    subprocess.run([sys.executable, converter, "--outtype", "f16", *files], check=True)

    lines = [f"{json.dumps(name)}: {json.dumps(rows)}" for name, rows in cases.items()]
    (OUT / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
