"""Makes tests/fixtures/llm/states.json: transformers' hidden states in float32, halfway up each
model, at the places where a probe reads the reference prompt. Each keeps its first few numbers."""

import json
import os.path
from typing import Any

import make_llm
import peft
import tiny_models
import torch
import transformers as tf
from check_states import pooled
from make_llm import END, MASK, OUT

KEPT = 10


def models() -> dict[str, tuple[Any, Any]]:
    def load(place: Any) -> Any:
        return tf.AutoModelForCausalLM.from_pretrained(place, dtype=torch.float32).eval()

    built = tiny_models.build()
    found = {name: built[name] for name in ("llama3", "qwen3", "gemma3", "dream", "llada", "mamba")}
    for name in ("smollm3", "granite", "olmo2", "gemma2", "phi3", "qwen3-moe"):
        found[name] = (load(OUT / "families" / name), built["qwen2"][1])
    adapted = peft.PeftModel.from_pretrained(load(OUT / "llama3"), OUT / "families/lora")
    hub = "HuggingFaceTB/SmolLM2-135M-Instruct"
    found["lora"] = (adapted.merge_and_unload(), built["llama3"][1])
    return found | {"smollm2": (load(hub), tf.AutoTokenizer.from_pretrained(hub))}


def tokenize(tokenizer: Any, text: str, question: str) -> tuple[list[int], int]:
    """A question's prompt, and how many tokens its longest answer has."""
    endings = ["Answer:", *(f"Answer: {word}" for word in make_llm.QUESTIONS[question])]
    user = f"Post: {text}\nWhat about {question}?"
    inputs = [make_llm.encode(tokenizer, user, ending, True) for ending in endings]
    prompt = list(os.path.commonprefix(inputs))
    return prompt, max(map(len, inputs)) - len(prompt)


@torch.no_grad()
def hidden(name: str, model: Any, layer: int, tokens: list[int], longest: int) -> Any:
    mask = None
    if name in ("dream", "llada"):
        tokens = tokens + [MASK] * longest + [END] * (name == "dream")
        mask = torch.zeros(1, 1, len(tokens), len(tokens))
    outputs = model(torch.tensor([tokens]), attention_mask=mask, output_hidden_states=True)
    # Mamba's list does not begin with the embeddings.
    return outputs.hidden_states[layer - (name == "mamba")][0]


def case(name: str, model: Any, tokenizer: Any) -> dict[str, Any]:
    layer, found = model.config.num_hidden_layers // 2, []
    blank, _ = tokenize(tokenizer, "", "sexism")
    for post in json.loads((OUT / "posts.json").read_text()):
        for question in ("sexism", "intention"):
            prompt, longest = tokenize(tokenizer, post["text"], question)
            row = len(prompt) - (name != "llada")
            spans = {question: [row, row + 1]}
            if question == "sexism":
                start = len(os.path.commonprefix([prompt, blank]))
                ends = [tokens[start:][::-1] for tokens in (prompt, blank)]
                end = len(prompt) - len(os.path.commonprefix(ends))
                spans |= {"text": [start, end], "tail": [end, len(prompt)]}
            states = hidden(name, model, layer, prompt, longest)
            for place, span in spans.items():
                state = [round(value, 3) for value in pooled(states, span)[:KEPT].tolist()]
                found.append({"item": post["id"], "place": place, "state": state})
    return {"layer": layer, "states": found}


if __name__ == "__main__":
    lines = [f'"{name}": {json.dumps(case(name, *pair))}' for name, pair in models().items()]
    (OUT / "states.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
