"""The other tools' ways of answering a run's queries. Each returns its seconds and its answers."""

import http.client
import json
import socket
import subprocess
import time
from collections import ChainMap
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import transformers
from lm_eval.models.huggingface import HFLM
from workload import shared

Slots = list[dict[str, Any]]
Timed = tuple[float, list[list[float]]]
# One for each physical core, on both sides.
THREADS = str(torch.get_num_threads())


def lm_eval(checkpoint: str, slots: Slots, dtype: str, batch: int) -> Timed:
    """Given tokens, it skips tokenizing, and it makes one pass for all one-token labels."""
    model = HFLM(pretrained=checkpoint, dtype=dtype, batch_size=batch, device="cpu")
    requests = [
        (None, slot["tokens"], label["tokens"])
        for slot in slots
        for label in slot["labels"].values()
    ]
    model._loglikelihood_tokens(requests[:2], disable_tqdm=True)
    start = time.perf_counter()
    scores = iter(model._loglikelihood_tokens(requests, disable_tqdm=True))
    seconds = time.perf_counter() - start
    return seconds, [[next(scores)[0] for _ in slot["labels"]] for slot in slots]


def llama_bench(gguf: Path) -> float:
    """Tokens per second on a prompt of 512, with flash attention."""
    options = f"-p 512 -n 0 -fa 1 -t {THREADS} -r 3 -o json".split()
    done = subprocess.run(["llama-bench", "-m", gguf, *options], capture_output=True, check=True)
    return float(json.loads(done.stdout)[0]["avg_ts"])


def llama_server(gguf: Path, slots: Slots, clients: int) -> Timed:
    """Each client sends its own stretch of the sorted prompts to its own slot, with the prompt
    cache on and what all prompts share already in it.

    They ask for the top 100 tokens. A prompt with a label beyond those is asked again, untimed.
    """
    wanted: dict[tuple[int, ...], set[int]] = {}
    for slot in slots:
        for label in slot["labels"].values():
            for prompt, token in steps(slot, label):
                wanted.setdefault(prompt, set()).add(token)
    order = sorted(wanted)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    options = f"--port {port} -np {clients} -c {1024 * clients} -fa on -t {THREADS}".split()
    connections = [http.client.HTTPConnection("127.0.0.1", port) for _ in range(clients)]

    def top(client: int, tokens: Sequence[int], count: int) -> dict[int, float]:
        body = {"prompt": tokens, "n_predict": 1, "n_probs": count, "temperature": 0}
        body |= {"cache_prompt": True} | ({"id_slot": client} if clients > 1 else {})
        connections[client].request("POST", "/completion", json.dumps(body))
        reply = json.load(connections[client].getresponse())
        entries = reply["completion_probabilities"][0]["top_logprobs"]
        return {entry["id"]: entry["logprob"] for entry in entries}

    def stretch(client: int) -> dict[tuple[int, ...], dict[int, float]]:
        start, end = (len(order) * at // clients for at in (client, client + 1))
        return {prompt: top(client, prompt, 100) for prompt in order[start:end]}

    command: list[str | Path] = ["llama-server", "-m", gguf, *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                try:
                    top(0, [100, 101], 1)
                    break
                except (OSError, KeyError):
                    connections[0].close()
                    time.sleep(0.2)
            for client in range(clients):
                top(client, order[0][: shared(order)], 1)
            # The server drops a connection that has been idle for a few seconds.
            for connection in connections:
                connection.close()
            start = time.perf_counter()
            with ThreadPoolExecutor(clients) as pool:
                tops = ChainMap(*pool.map(stretch, range(clients)))
            seconds = time.perf_counter() - start
            connections[0].close()
            for prompt in order:
                count = 500
                while not tops[prompt].keys() >= wanted[prompt] and count < 1_000_000:
                    tops[prompt], count = top(0, prompt, count), count * 5
        finally:
            server.terminate()
    return seconds, [
        [
            sum(tops[prompt][token] for prompt, token in steps(slot, label))
            for label in slot["labels"].values()
        ]
        for slot in slots
    ]


def steps(slot: dict[str, Any], label: dict[str, Any]) -> Iterator[tuple[tuple[int, ...], int]]:
    """Each token of a label, after all that comes before it."""
    for at, token in enumerate(label["tokens"]):
        yield tuple(slot["tokens"] + label["tokens"][:at]), token


@torch.inference_mode()
def bidirectional(checkpoint: str, slots: Slots) -> Timed:
    """One pass per question with no causal mask, computing only the logits that are read."""
    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)

    def answer(slot: dict[str, Any]) -> list[float]:
        tokens = torch.tensor([slot["tokens"]])
        everything = torch.zeros(1, 1, tokens.shape[1], tokens.shape[1])
        row = torch.tensor([slot["position"] - 1])
        logs = (
            model(tokens, attention_mask=everything, logits_to_keep=row, use_cache=False)
            .logits[0, 0]
            .log_softmax(-1)
        )
        return [float(logs[label["tokens"][0]]) for label in slot["labels"].values()]

    answer(slots[0])
    start = time.perf_counter()
    answers = [answer(slot) for slot in slots]
    return time.perf_counter() - start, answers
