"""Compares a probe's `--dump-queries` with transformers' hidden states in float32.

Usage: check_states.py CHECKPOINT DUMP...
"""

import functools
import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers as tf


def pooled(states: Any, span: list[int]) -> Any:
    """The mean over a span of states that are each scaled to a root mean square of 1."""
    own = states[span[0] : span[1]]
    return (own / own.square().mean(-1, keepdim=True).sqrt()).mean(0)


@torch.no_grad()
def main() -> None:
    dumps = {
        name: list(map(json.loads, Path(name).read_text().splitlines())) for name in sys.argv[2:]
    }
    layer = dumps[sys.argv[2]][0]["layer"]
    model = tf.AutoModel.from_pretrained(sys.argv[1], dtype=torch.float32).eval()
    # transformers normalises the last layer's states, so one more layer stays.
    model.layers = model.layers[: layer + 1]

    @functools.cache
    def states(tokens: tuple[int, ...]) -> Any:
        return model(torch.tensor([tokens]), output_hidden_states=True).hidden_states[layer][0]

    for name, lines in dumps.items():
        errors = []
        for line in lines:
            theirs = pooled(states(tuple(line["tokens"])), line["span"])
            errors.append(float((theirs - torch.tensor(line["state"])).norm() / theirs.norm()))
        print(f"{name}: {len(lines)} states, largest relative error {max(errors):.4f}")


if __name__ == "__main__":
    main()
