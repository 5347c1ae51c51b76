"""Compares a device's answers and hidden states with the test suite's references from transformers."""

import csv
import json
import os
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import workload

ROOT = Path(__file__).resolve().parent.parent
FIXTURES = ROOT / "tests/fixtures/llm"
REFERENCE_INPUT = ["--data", str(FIXTURES / "posts.json"), "--prompt", str(FIXTURES / "prompt.j2")]
STATE_TOLERANCE = 0.02
Q8_0_TOLERANCE = 0.2
# Greedy text diverges where two tokens nearly tie. A faulty device diverges at the first token.
TRANSLATION_TOLERANCE = 0.5


@dataclass
class Check:
    """One row of the report: the largest error in a group of cases, and the case that had it."""

    name: str
    worst_case: str
    error: float
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.error < self.tolerance


@dataclass
class Conformance:
    binary: str
    device: str
    directory: Path

    def run_harness(self, *arguments: str, output: str, device: str = "", entry: str = "") -> str:
        """Runs a command with an empty cache, and returns the content of its file `output`."""
        directory = Path(tempfile.mkdtemp(dir=self.directory))
        (directory / "models.toml").write_text(entry, encoding="utf-8")
        process = subprocess.run(
            [self.binary, *arguments, "--threads", "2", "--device", device or self.device],
            cwd=directory,
            env=os.environ | {"HARNESS_CACHE": str(directory / "cache")},
            capture_output=True,
            check=False,
            text=True,
        )
        if process.returncode != 0:
            raise RuntimeError(f"harness {' '.join(arguments)} failed:\n{process.stderr}")
        return (directory / output).read_text(encoding="utf-8")

    def dump_queries(self, *arguments: str, entry: str = "") -> list[dict[str, Any]]:
        flags = [*REFERENCE_INPUT, "--dump-queries", "dump.jsonl"]
        dump = self.run_harness("run", *arguments, *flags, output="dump.jsonl", entry=entry)
        return [json.loads(line) for line in dump.split("\n") if line]

    def locate_model(self, name: str) -> str:
        """The path of a tiny model. Those in families/ share the tiny Qwen2's tokenizer."""
        if not (FIXTURES / "families" / name).is_dir():
            return str(FIXTURES / name)
        checkpoint = tempfile.mkdtemp(dir=self.directory)
        for source in (FIXTURES / "qwen2", FIXTURES / "families" / name):
            shutil.copytree(source, checkpoint, dirs_exist_ok=True)
        return checkpoint

    def measure_answer_error(self, model: str, expected: list[Any], *flags: str) -> float:
        slots = self.dump_queries("--model", self.locate_model(model), *flags)
        by_key = {(slot["item"], slot["question"]): slot for slot in slots}
        run = workload.Run({}, [by_key[case["item"], case["question"]] for case in expected])
        return run.gap([case["logprobs"] for case in expected])

    def measure_state_error(self, model: str, expected: dict[str, Any]) -> float:
        path = json.dumps(self.locate_model(model))
        entry = f"[probe]\nkind = 'probe'\nlayer = {expected['layer']}\nmodel.path = {path}"
        flags = ["--train", str(ROOT / "sample/invented.json"), "--subtask", "intention"]
        lines = self.dump_queries("--model", "probe", *flags, entry=entry)
        states = {(line["item"], line["place"]): line["state"] for line in lines}
        return workload.largest(
            reference - actual
            for case in expected["states"]
            # The reference has only the first values of each state.
            for reference, actual in zip(
                case["state"], states[case["item"], case["place"]], strict=False
            )
        )

    def measure_translation_error(self, model: str) -> float:
        """The mean share of the CPU's translation that follows the device's first difference."""
        command = ["translate", "--model", self.locate_model(model), "--out", "table.csv"]
        command += ["--data", str(ROOT / "sample/invented.json")]
        tables = [self.run_harness(*command, output="table.csv", device=d) for d in ("cpu", "")]
        expected, actual = (
            {row["id"]: row["text"] for row in csv.DictReader(table.splitlines(keepends=True))}
            for table in tables
        )
        return statistics.mean(
            1 - len(os.path.commonprefix([text, actual[key]])) / len(text)
            for key, text in expected.items()
            if text
        )

    def list_groups(self) -> Iterator[tuple[str, float, dict[str, Callable[[], float]]]]:
        """Yields each group's name, its tolerance, and a function that measures each case."""
        families = json.loads((FIXTURES / "families/expected.json").read_text())
        answers = json.loads((FIXTURES / "expected.json").read_text()) | families
        states = json.loads((FIXTURES / "states.json").read_text())

        def make_case(model: str, case: str = "", *flags: str) -> Callable[[], float]:
            expected = answers[case or model.removesuffix(".gguf")]
            return partial(self.measure_answer_error, model, expected, *flags)

        adapters = ["lora", "rslora"]
        models = ["llama3", "qwen2", "qwen3", "gemma3", "llama3.gguf", "gemma3.gguf", "mamba.gguf"]
        models += [name for name in families if name not in adapters]
        cases = {model: make_case(model) for model in models}
        for name in adapters:
            cases[name] = make_case("llama3", name, "--adapter", str(FIXTURES / "families" / name))
        yield "Tiny models of every family", workload.TOLERANCE, cases

        # The two batch sizes use different kernels.
        cases = {
            f"{model}, batch {size}": make_case(model, "", "--precision", "q8_0", "--batch", size)
            for model in ("llama3", "qwen3-moe")
            for size in ("32", "2048")
        }
        yield "Tiny models in Q8_0", Q8_0_TOLERANCE, cases

        sheet = ["--set", "sheet=true", "--set", "letters=true"]
        cases = {}
        for name in ("dream", "llada"):
            cases |= {model: make_case(model) for model in (name, f"{name}.gguf")}
            cases[f"{name} sheet"] = make_case(name, f"{name}-sheet", *sheet)
        yield "Tiny diffusion models", workload.TOLERANCE, cases

        models = [name for name in states if name not in ("mamba", "lora", "smollm2")]
        cases = {name: partial(self.measure_state_error, name, states[name]) for name in models}
        yield "Probes' hidden states", STATE_TOLERANCE, cases

        cases = {"llama3": partial(self.measure_translation_error, "llama3")}
        yield "Translation, against the CPU's", TRANSLATION_TOLERANCE, cases

    def run_checks(self) -> Iterator[Check]:
        with ThreadPoolExecutor(max(1, min(6, (os.cpu_count() or 1) // 2))) as pool:
            groups = [
                (name, tolerance, {case: pool.submit(measure) for case, measure in cases.items()})
                for name, tolerance, cases in self.list_groups()
            ]
            for name, tolerance, futures in groups:
                error, worst_case = max((future.result(), case) for case, future in futures.items())
                yield Check(name, f"{worst_case}, of {len(futures)}", error, tolerance)
