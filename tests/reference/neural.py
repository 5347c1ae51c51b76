"""Writes the outputs and gradients that PyTorch gives for small random networks.

It makes tests/fixtures/trained/encoder/, a tiny XLM-RoBERTa, and one safetensors file for each
network. Those hold `weight/NAME`, `gradient/NAME`, `scores`, and `slopes`, the gradient of the
scores; `stepped/NAME` is the weight after three steps of AdamW.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch import Tensor, nn
from transformers import XLMRobertaConfig, XLMRobertaModel

OUT = Path(__file__).parents[1] / "fixtures/trained"
WORDS = "<s> <pad> </s> <unk> rain sun wind fog snow lluvia sol viento cold warm the day"
TEXTS = ["rain sun the day wind", "fog", "sol viento cold"]
# By text and annotator, the row of each demographic's table. Row 0 is "unknown".
PANELS = [
    [[1, 2, 0, 0, 1], [2, 1, 0, 0, 0], [1, 0, 0, 0, 2]],
    [[0] * 5],
    [[2, 2, 0, 0, 1]],
]
TABLES = {
    "gender": (3, 4),
    "age": (3, 4),
    "ethnicity": (1, 8),
    "education": (1, 4),
    "country": (3, 8),
}
# More sequences than the recurrence steps through together.
LENGTHS = [3, 1, 7, 2, 5, 4, 1, 6, 2, 3, 9, 1, 2, 4, 3, 5, 8, 2]
# EXIST's options: 2 + 3 + 5 * 2.
OUTPUTS = 15


def record(name: str, network: nn.Module, run: Callable[[], Tensor], **extra: Tensor) -> None:
    trained = {key: weight for key, weight in network.named_parameters() if weight.requires_grad}
    scores = run()
    slopes = torch.randn_like(scores)
    torch.autograd.backward(scores, slopes)
    tensors = {"scores": scores, "slopes": slopes, **extra}
    for key, weight in trained.items():
        assert weight.grad is not None
        tensors |= {
            f"weight/{key}": weight.clone(),
            f"gradient/{key}": weight.grad.clone(),
        }
    if name == "plain":
        optimiser = torch.optim.AdamW(trained.values(), lr=0.01, weight_decay=0)
        for _ in range(3):
            optimiser.zero_grad()
            torch.autograd.backward(run(), slopes)
            nn.utils.clip_grad_norm_(trained.values(), 1.0)
            optimiser.step()
        tensors |= {f"stepped/{key}": weight for key, weight in trained.items()}
    save_file(
        {rename(k): v.detach() for k, v in split_qkv(tensors).items()},
        OUT / f"{name}.safetensors",
    )


def split_qkv(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """nn.MultiheadAttention keeps its three input projections in one tensor."""
    result = {}
    for key, tensor in tensors.items():
        if "attention.in_proj_" not in key:
            result[key] = tensor
            continue
        for part, chunk in zip(["query", "key", "value"], tensor.chunk(3), strict=True):
            result[key.replace("attention.in_proj_", f"{part}.")] = chunk.clone()
    return result


def rename(key: str) -> str:
    return key.replace("attention.out_proj", "output").replace("/roberta.", "/")


def path(projection: bool) -> nn.ModuleDict:
    lstm = nn.LSTM(4 if projection else 6, 5)
    # One bias is enough, as in Keras.
    lstm.get_parameter("bias_hh_l0").requires_grad_(False).zero_()
    return nn.ModuleDict({"lstm": lstm} | ({"projection": nn.Linear(6, 4)} if projection else {}))


def recurrent(architecture: str) -> None:
    plain, parallel = architecture == "plain", architecture == "parallel"
    network: Any = nn.ModuleDict({"first": path(projection=not plain)})
    if parallel:
        network["second"] = path(projection=True)
    if plain:
        network["dense"] = nn.Linear(5, 7)
    network["head"] = nn.Linear(7 if plain else 10 if parallel else 5, OUTPUTS)
    words = 3 * torch.randn(sum(LENGTHS), 6)

    def one(text: Tensor) -> Tensor:
        if plain:
            return torch.relu(network.dense(network.first.lstm(text)[0][-1]))
        states = network.first.lstm(network.first.projection(text))[0]
        rows = torch.softmax(states @ states.T, dim=1) @ states
        if parallel:
            rows = torch.cat([rows, network.second.lstm(network.second.projection(text))[0]], 1)
        return torch.mean(rows, dim=0)

    def run() -> Tensor:
        scores: Tensor = network.head(torch.stack([one(t) for t in torch.split(words, LENGTHS)]))
        return scores

    record(architecture, network, run, words=words)


def tiny_encoder() -> tuple[Any, Any]:
    words = WORDS.split()
    tokenizer = Tokenizer(models.WordLevel({w: at for at, w in enumerate(words)}, "<unk>"))
    tokenizer.add_special_tokens(words[:4])
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> </s> $B </s>", [("<s>", 0), ("</s>", 2)]
    )
    sizes: dict[str, Any] = {
        "vocab_size": len(words),
        "hidden_size": 12,
        "intermediate_size": 20,
        "num_attention_heads": 3,
        "num_hidden_layers": 3,
        "max_position_embeddings": 34,
        "type_vocab_size": 1,
    }
    build: Any = XLMRobertaModel
    encoder = build(XLMRobertaConfig(**sizes), add_pooling_layer=False).eval()
    for weight in encoder.parameters():
        weight.data += 0.25 * torch.randn_like(weight)
    encoder.save_pretrained(OUT / "encoder")
    tokenizer.save(str(OUT / "encoder/tokenizer.json"), pretty=False)
    return tokenizer, encoder


def transformer() -> None:
    tokenizer, encoder = tiny_encoder()
    # The lowest layer is frozen, and its output is kept as float16.
    encoder.embeddings.requires_grad_(False)
    encoder.encoder.layer[0].requires_grad_(False)
    encoder.encoder.layer[0].register_forward_hook(lambda _, __, rows: rows.half().float())
    panel: Any = nn.ModuleDict({name: nn.Embedding(*size) for name, size in TABLES.items()})
    panel["mix"] = nn.Linear(28, 32)
    panel["attention"] = nn.MultiheadAttention(32, 4)
    head = nn.Linear(12 + 32, OUTPUTS)

    def one(text: str, rows: list[list[int]]) -> Tensor:
        first = encoder(torch.tensor([tokenizer.encode(text).ids])).last_hidden_state[0, 0]
        fields = zip(TABLES, torch.tensor(rows).T, strict=True)
        people = torch.relu(panel.mix(torch.cat([panel[name](at) for name, at in fields], 1)))
        scores: Tensor = head(
            torch.cat([first, panel.attention(people, people, people)[0].mean(0)])
        )
        return scores

    network = nn.ModuleDict({"roberta": encoder, "panel": panel, "head": head})
    record("transformer", network, lambda: torch.stack(list(map(one, TEXTS, PANELS))))


def main() -> None:
    torch.manual_seed(0)
    for architecture in ["plain", "attention", "parallel"]:
        recurrent(architecture)
    transformer()


if __name__ == "__main__":
    main()
