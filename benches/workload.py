"""What the benchmarks share: a sample of items, and timed runs of harness."""

import csv
import itertools
import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TOLERANCE = 0.01
REFERENCE = Path(__file__).with_name("reference.j2")
BINARY = str(Path(__file__).resolve().parent.parent / "target/release/harness")


@dataclass
class Run:
    """A run with no cached answer: its statistics, and its answer slots in file order."""

    stats: dict[str, Any]
    slots: list[dict[str, Any]]

    @property
    def seconds(self) -> float:
        return float(self.stats["inference_seconds"])

    def answers(self) -> list[list[float]]:
        return [[label["logprob"] for label in slot["labels"].values()] for slot in self.slots]

    def gap(self, logprobs: list[list[float]]) -> float:
        """The largest difference from these answers in any label's probability."""
        pairs = zip(self.answers(), logprobs, strict=True)
        return largest(a - b for x, y in pairs for a, b in zip(softmax(x), softmax(y), strict=True))

    def passes(self) -> list[tuple[int, ...]]:
        """Every prompt with each label but for its last token, sorted."""
        labels = ((slot, label) for slot in self.slots for label in slot["labels"].values())
        return sorted({tuple(slot["tokens"] + label["tokens"][:-1]) for slot, label in labels})

    def tree_size(self) -> int:
        """The nodes of the prefix tree over every prompt and label."""
        passes = self.passes()
        return sum(map(len, passes)) - sum(map(shared, itertools.pairwise(passes)))

    def first(self, count: int | None) -> "Run":
        """The slots of only so many items."""
        ids = list(dict.fromkeys(slot["item"] for slot in self.slots))[:count]
        return Run(self.stats, [slot for slot in self.slots if slot["item"] in ids])


def shared(prompts: Sequence[Sequence[int]]) -> int:
    """How many tokens all of these sorted prompts start with."""
    pairs = zip(prompts[0], prompts[-1], strict=False)
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def largest(differences: Iterable[float]) -> float:
    """The largest in size. Unlike `max`, it does not pass over a NaN."""
    return max(math.inf if math.isnan(value) else abs(value) for value in differences)


def softmax(logs: list[float]) -> list[float]:
    return [1 / sum(math.exp(other - log) for other in logs) for log in logs]


def sample(data: Path, items: int, out: Path) -> list[str]:
    """Writes a seeded sample of an EXIST or EDOS file, in random order, and returns its ids."""
    if data.suffix == ".csv":
        with data.open(newline="", encoding="utf-8") as file:
            records = {row["rewire_id"]: row for row in csv.DictReader(file)}
    else:
        records = json.loads(data.read_text(encoding="utf-8"))
    ids = random.Random(0).sample(list(records), min(items, len(records)))
    out.write_text(json.dumps([records[key] for key in ids]), encoding="utf-8")
    return ids


def measure(*command: str | Path, folder: Path | None = None) -> tuple[float, float, str]:
    """A process's seconds, peak megabytes and output. Its peak is never below this process's."""
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status != 0:
            sys.exit(f"failed: {command}")
        output.seek(0)
        return seconds, usage.ru_maxrss / 1024, output.read()


def harness(binary: str, folder: Path, *arguments: str | Path) -> str:
    """Runs it in `folder`, keeping imported weights but no answers."""
    environment = os.environ | {"HARNESS_CACHE": str(folder / "cache")}
    for command in (["cache", "clear", "answers"], list(arguments)):
        done = subprocess.run(
            [binary, *command], cwd=folder, env=environment, stdout=subprocess.PIPE, check=True
        )
    return done.stdout.decode()


def run(binary: str, folder: Path, ids: list[str] | None, *arguments: str | Path) -> Run:
    """Sorts the slots in the order of `ids`, or without them in a seeded random order of items."""
    with tempfile.TemporaryDirectory() as scratch:
        dump = Path(scratch) / "dump.jsonl"
        outputs: list[str | Path] = [
            "--json",
            "--dump-queries",
            dump,
            "--out",
            Path(scratch) / "run",
        ]
        stats = json.loads(harness(binary, folder, "run", *arguments, *outputs))["stats"]
        slots = [json.loads(line) for line in dump.read_text().splitlines()]
    if ids is None:
        ids = sorted({slot["item"] for slot in slots})
        random.Random(0).shuffle(ids)
    ranks = {item: rank for rank, item in enumerate(ids)}
    return Run(stats, sorted(slots, key=lambda slot: ranks[slot["item"]]))
