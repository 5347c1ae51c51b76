"""The GPU benchmark's inputs: random weights in published shapes, and posts like EXIST's dev set."""

import csv
import json
import random
import re
import string
from pathlib import Path
from typing import Any

import torch
import transformers

ROOT = Path(__file__).resolve().parent.parent
SIZE_KEYS = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "vocab_size",
)
SIZES = {
    "llama": (4096, 14336, 32, 32, 8, 128256),
    "dream": (3584, 18944, 28, 28, 4, 152064),
    "tiny": (64, 128, 2, 4, 2, 152064),
}
PANEL_COUNT = 19
MARKERS = ("<|start|>", "<|end|>")
CHAT_TEMPLATE = (
    "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content }}<|end|>\n"
    "{% endfor %}<|start|>assistant\n"
)


def write_posts(item_count: int, data: Path, translations: Path) -> None:
    """Writes posts of random words from the built-in sample, and a table of their translations."""
    sample = list(json.loads((ROOT / "sample/invented.json").read_text(encoding="utf-8")).values())
    words = [word for post in sample for word in post["tweet"].split()]
    generator = random.Random(0)

    def draw_text() -> str:
        return " ".join(generator.choices(words, k=generator.randint(10, 62)))

    def draw_panel() -> dict[str, list[str]]:
        keys = [key for key in sample[0] if key.endswith("_annotators")]
        return {key: [generator.choice(sample)[key][index] for index in range(6)] for key in keys}

    panels = [draw_panel() for _ in range(PANEL_COUNT)]
    posts = [
        {"id": str(index), "lang": "en", "text": draw_text(), **panels[index % PANEL_COUNT]}
        for index in range(item_count)
    ]
    data.write_text(json.dumps(posts), encoding="utf-8")
    with translations.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("id", "text"), *((post["id"], draw_text()) for post in posts)])


def write_tokenizer(data: Path, directory: Path) -> None:
    """Writes a byte-level tokenizer with a token for each word of the data, prompts and task."""
    files = [ROOT / "sample/invented.json", ROOT / "tasks/exist.toml", *ROOT.glob("prompts/*")]
    corpus = " ".join(file.read_text(encoding="utf-8") for file in [*files, data])
    words = set(re.findall(r"[^\W\d_]+|\d+|[^\s\w]+", corpus))
    words |= {word.capitalize() for word in words} | set(string.ascii_uppercase)
    # GPT-2's spelling of bytes: the unprintable ones are numbered from 256.
    unprintable = [*range(33), *range(127, 161), 173]
    symbols = [chr(256 + unprintable.index(b) if b in unprintable else b) for b in range(256)]
    pieces = {prefix + word for word in words for prefix in ("", " ")}
    spellings = sorted("".join(symbols[byte] for byte in piece.encode()) for piece in pieces)
    tokens = dict.fromkeys([*MARKERS, *symbols, *spellings])
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": index, "content": marker, "special": True, **flags}
            for index, marker in enumerate(MARKERS)
        ],
        "pre_tokenizer": byte_level | {"use_regex": True},
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "ignore_merges": True,
            "vocab": {token: index for index, token in enumerate(tokens)},
            "merges": [],
        },
    }
    (directory / "tokenizer.json").write_text(json.dumps(tokenizer))
    (directory / "tokenizer_config.json").write_text(json.dumps({"chat_template": CHAT_TEMPLATE}))


def write_random_model(family: str, tiny: bool, device: str, directory: Path) -> Any:
    """Saves a checkpoint of `family` in bfloat16, as published ones are, and returns its model."""
    sizes: dict[str, Any] = dict(zip(SIZE_KEYS, SIZES["tiny" if tiny else family], strict=True))
    # Dream has Qwen2's architecture.
    make_config = transformers.LlamaConfig if family == "llama" else transformers.Qwen2Config
    torch.manual_seed(0)
    with torch.device(device):
        config = make_config(**sizes, max_position_embeddings=8192)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(directory, max_shard_size="4GB")
    if family == "dream":
        settings = json.loads((directory / "config.json").read_text()) | {"model_type": "Dream"}
        (directory / "config.json").write_text(json.dumps(settings))
    return model.eval()
