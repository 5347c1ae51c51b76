"""Makes tests/fixtures/llm: tiny models, and what transformers in float32 answers with them.

Usage: make_llm.py LLAMA_CPP_SOURCE_FOLDER
"""

import json
import os.path
import shutil
import sys
from pathlib import Path
from typing import Any

import tiny_models
import torch
import transformers as tf

OUT = Path(__file__).parents[1] / "fixtures/llm"
SYSTEM = "".join(f"Rule {n}: read the whole post before you answer. " for n in range(12))
CATEGORIES = [
    "IDEOLOGICAL-INEQUALITY",
    "STEREOTYPING-DOMINANCE",
    "OBJECTIFICATION",
    "SEXUAL-VIOLENCE",
    "MISOGYNY-NON-SEXUAL-VIOLENCE",
]
QUESTIONS = {
    "sexism": ["SÍ", "NO"],
    "intention": ["Direct", "Direct report", "JUDGEMENTAL"],
    **{f"category:{name}": ["yes", "no"] for name in CATEGORIES},
}
MASK, END = 4, 0


def encode(tokenizer: Any, user: str, reply: str, chat: bool) -> list[int]:
    """The post is tokenized as plain text, even where it spells a special token."""
    if not chat:
        return list(tokenizer(f"{SYSTEM}\n{user}\n{reply}", split_special_tokens=True).input_ids)
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": user}]
    text = tokenizer.apply_chat_template(
        messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
    )
    before, after = text.split(f"user\n{user}")
    parts = [(before, False), (f"user\n{user}", True), (after + reply, False)]
    return [
        token
        for part, plain in parts
        for token in tokenizer(part, add_special_tokens=False, split_special_tokens=plain).input_ids
    ]


@torch.no_grad()
def log_probabilities(model: Any, tokens: list[int], causal: bool) -> Any:
    mask = None if causal else torch.zeros(1, 1, len(tokens), len(tokens))
    return model(torch.tensor([tokens]), attention_mask=mask).logits[0].log_softmax(-1)


def likelihood(name: str, model: Any, prompt: list[int], answer: list[int]) -> float:
    if name not in ("dream", "llada"):
        rows = log_probabilities(model, prompt + answer, True)[len(prompt) - 1 :]
        return sum(float(rows[at, token]) for at, token in enumerate(answer))
    shift, end = (1, [END]) if name == "dream" else (0, [])
    total = 0.0
    for at, token in enumerate(answer):
        tokens = prompt + answer[:at] + [MASK] * (len(answer) - at) + end
        total += float(log_probabilities(model, tokens, False)[len(prompt) + at - shift, token])
    return total


def slot(item: str, question: str, prompt: list[int], answers: Any, logprobs: Any) -> Any:
    return {
        "item": item,
        "question": question,
        "position": len(prompt),
        "checksum": sum(at * token for at, token in enumerate(prompt, 1)),
        "answers": answers,
        "logprobs": [round(value, 4) for value in logprobs],
    }


def separately(name: str, model: Any, tokenizer: Any, ending: str, gap: str, chat: bool) -> Any:
    for post in json.loads((OUT / "posts.json").read_text()):
        for question, words in list(QUESTIONS.items())[:3]:
            user = f"Post: {post['text']}\nWhat about {question}?"
            alone = encode(tokenizer, user, ending, chat)
            joint = [encode(tokenizer, user, ending + gap + word, chat) for word in words]
            prompt = list(os.path.commonprefix([alone, *joint]))
            answers = [tokens[len(prompt) :] for tokens in joint]
            values = [likelihood(name, model, prompt, answer) for answer in answers]
            yield slot(post["id"], question, prompt, answers, values)


def on_one_sheet(name: str, model: Any, tokenizer: Any) -> Any:
    for post in json.loads((OUT / "posts.json").read_text()):
        user = "\n".join([f"Post: {post['text']}", *(f"What about {q}?" for q in QUESTIONS)])
        lines = ["Answer: A"] * len(QUESTIONS)
        tokens = encode(tokenizer, user, "\n".join(lines), True) + [END] * (name == "dream")
        places = [
            len(encode(tokenizer, user, "\n".join(lines[: n + 1]), True)) - 1 for n in range(7)
        ]
        for place in places:
            tokens[place] = MASK
        rows = log_probabilities(model, tokens, False)
        for (question, words), place in zip(QUESTIONS.items(), places, strict=True):
            answers = [
                tokenizer(f" {c}", add_special_tokens=False).input_ids for c in "ABC"[: len(words)]
            ]
            values = [float(rows[place - (name == "dream"), token]) for [token] in answers]
            yield slot(post["id"], question, tokens[:place], answers, values)


def continuations(model: Any) -> Any:
    for length in range(1, 41):
        prompt = [1, 50, 60, 70, *(10 + (length * at * 7) % 400 for at in range(length))]
        limit = 1 + length % 9
        written = model.generate(torch.tensor([prompt]), max_new_tokens=limit, do_sample=False)
        rows = log_probabilities(model, written[0].tolist(), True)[len(prompt) - 1 : -1]
        yield {
            "prompt": prompt,
            "limit": limit,
            "written": written[0, len(prompt) :].tolist(),
            "leads": [round(float(first - second), 3) for first, second in rows.topk(2).values],
        }


def main() -> None:
    models = tiny_models.build()
    for name, (model, tokenizer) in models.items():
        shutil.rmtree(OUT / name, ignore_errors=True)
        tiny_models.save(name, model, tokenizer, OUT / name)
        if name in ("llama3", "dream", "llada", "gemma3", "mamba"):
            tiny_models.convert(OUT / name, OUT / f"{name}.gguf", Path(sys.argv[1]))
        if name == "mamba":
            shutil.rmtree(OUT / name)
    tiny_models.split_tokenizer(OUT / "dream")

    gemma, tokenizer = models["gemma3"]
    wide = tf.Gemma3TextConfig.from_dict(gemma.config.to_dict() | {"sliding_window": 2048})
    models["gemma3-wide"] = (tiny_models.randomised(wide), tokenizer)
    hub = "HuggingFaceTB/SmolLM2-135M-Instruct"
    models["smollm2"] = (
        tf.AutoModelForCausalLM.from_pretrained(hub, dtype=torch.float32).eval(),
        tf.AutoTokenizer.from_pretrained(hub),
    )
    cases = {}
    for name, (model, tokenizer) in models.items():
        cases[name] = list(separately(name, model, tokenizer, "Answer:", " ", name != "llama2"))
    for name in ("llama3", "smollm2"):
        for case, ending in (("space", "Answer: "), ("newline", "Answer:\n")):
            cases[f"{name}-{case}"] = list(separately(name, *models[name], ending, "", False))
    for name in ("dream", "llada"):
        cases[f"{name}-sheet"] = list(on_one_sheet(name, *models[name]))
    cases["greedy"] = list(continuations(models["llama3"][0]))
    lines = [f"{json.dumps(name)}: {json.dumps(rows)}" for name, rows in cases.items()]
    (OUT / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
