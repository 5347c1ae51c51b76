"""Compares a run's `--dump-queries` with transformers in float32, on the same tokens.

Usage: check_dump.py CHECKPOINT DUMP...
"""

import copy
import json
import os.path
import sys
from pathlib import Path
from typing import Any

import torch
import transformers as tf


@torch.no_grad()
def main() -> None:
    model = tf.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32).eval()
    dumps = {
        name: list(map(json.loads, Path(name).read_text().splitlines())) for name in sys.argv[2:]
    }
    prompts = [slot["tokens"][: slot["position"]] for slots in dumps.values() for slot in slots]
    shared = len(os.path.commonprefix(prompts)) - 1
    start = torch.tensor([prompts[0][:shared]])
    prefix = model(start, use_cache=True, logits_to_keep=1).past_key_values
    known: dict[tuple[int, ...], Any] = {}

    def after(tokens: list[int]) -> Any:
        if tuple(tokens) not in known:
            rest, cache = torch.tensor([tokens[shared:]]), copy.deepcopy(prefix)
            logits = model(rest, past_key_values=cache, use_cache=True, logits_to_keep=1).logits
            known[tuple(tokens)] = logits[0, -1].log_softmax(-1)
        return known[tuple(tokens)]

    for name, slots in dumps.items():
        largest = 0.0
        for slot in slots:
            prompt, labels = slot["tokens"][: slot["position"]], slot["labels"].values()
            answers = [label["tokens"] for label in labels]
            theirs = [
                sum(after(prompt + answer[:at])[token] for at, token in enumerate(answer))
                for answer in answers
            ]
            ours = torch.tensor([label["logprob"] for label in labels])
            gap = torch.tensor(theirs).softmax(0) - ours.softmax(0)
            largest = max(largest, float(gap.abs().max()))
        print(f"{name}: {len(slots)} questions, largest difference {largest:.4f}")


if __name__ == "__main__":
    main()
