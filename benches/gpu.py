"""Checks and times the built wheels on a GPU, and prints one table.

It needs this checkout, PyTorch and transformers, 40 GB in TMPDIR and a GPU with 48 GB. With
`--only conformance` any GPU will do. It exits with 1 if a check fails.
"""

import argparse
import gc
import os
import shutil
import subprocess
import sys
import tempfile
import time
import venv
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gpu_inputs
import gpu_peers
import torch
import transformers
import workload
from gpu_conformance import Q8_0_TOLERANCE, Check, Conformance

SECTIONS = ("conformance", "real", "llama", "dream")
# transformers computes every prompt in full, so it is timed on these items and scaled by tokens.
TRANSFORMERS_ITEM_COUNT = 64
TRANSFORMERS_BATCH_SIZES = (32, 128)
REAL_MODEL_ITEM_COUNT = 200


def install_wheels(wheels: list[Path], directory: Path) -> str:
    """Installs the wheels in a new environment that sees this one's cuBLAS. Returns the program."""
    venv.create(directory, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", str(directory / "bin/python3"), "install"]
    subprocess.run([*pip, "--quiet", "--no-index", "--no-deps", *map(str, wheels)], check=True)
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    return str(directory / "bin/harness")


@dataclass
class Benchmark:
    options: argparse.Namespace
    binary: str
    directory: Path
    rows: list[tuple[str, str]] = field(default_factory=list)
    passed: bool = True

    def add_row(self, name: str, result: str) -> None:
        print(f"{name}: {result}", file=sys.stderr, flush=True)
        self.rows.append((name, result))

    def add_check(self, check: Check) -> None:
        self.passed &= check.passed
        verdict = "Pass" if check.passed else "**Fail**"
        result = f"{verdict}: {check.error:.4f} ({check.worst_case}), limit {check.tolerance}"
        self.add_row(check.name, result)

    def list_flags(self, model: Path | str, *flags: str) -> list[str]:
        data, device = str(self.options.data), self.options.device
        return ["--model", str(model), "--data", data, "--device", device, *flags]

    def run_harness(self, model: Path | str, *flags: str) -> workload.Run:
        torch.cuda.empty_cache()
        return workload.run(self.binary, self.directory, None, *self.list_flags(model, *flags))

    def time_command(self, model: Path) -> float:
        """The wall seconds of a whole `harness run` with no cached answers."""
        torch.cuda.empty_cache()
        start = time.perf_counter()
        workload.harness(self.binary, self.directory, "run", *self.list_flags(model))
        return time.perf_counter() - start

    def check_conformance(self) -> None:
        for check in Conformance(self.binary, self.options.device, self.directory).run_checks():
            self.add_check(check)

    def check_real(self) -> None:
        name = self.options.real_model
        try:
            model: Any = transformers.AutoModelForCausalLM.from_pretrained(
                name, dtype=torch.float32
            )
        except OSError:
            return self.add_row("Real weights", f"Not run: {name} cannot be downloaded")
        model.to(self.options.device)
        limit = ["--limit", str(min(REAL_MODEL_ITEM_COUNT, self.options.items))]
        run = self.run_harness(name, *limit)
        expected = gpu_peers.run_transformers(model, run.slots, 32).logprobs
        title = f"{Path(name).name} against float32"
        self.add_check(
            Check(title, f"{len(expected)} answers", run.gap(expected), workload.TOLERANCE)
        )
        error = self.run_harness(name, *limit, "--precision", "q8_0").gap(expected)
        self.add_check(Check("The same in Q8_0", "all answers", error, Q8_0_TOLERANCE))

    def write_model(self, family: str) -> tuple[Any, Path]:
        """Replaces the last random model, since two would not fit the disk."""
        options, checkpoint = self.options, self.directory / "model"
        shutil.rmtree(checkpoint, ignore_errors=True)
        workload.harness(self.binary, self.directory, "cache", "clear", "weights")
        # Compiled code refers to the last model.
        torch.compiler.reset()
        gc.collect()
        tiny = options.device == "cpu"
        model = gpu_inputs.write_random_model(family, tiny, options.device, checkpoint)
        if options.tokenizer:
            tokenizer = transformers.AutoTokenizer.from_pretrained(options.tokenizer)
            tokenizer.save_pretrained(checkpoint)
        else:
            gpu_inputs.write_tokenizer(options.data, checkpoint)
        # `model.half()` would also round the rotary frequencies.
        for parameter in model.parameters():
            parameter.data = parameter.data.half()
        return model, checkpoint

    def time_harness(self, name: str, checkpoint: Path, *flags: str) -> workload.Run:
        run = self.run_harness(checkpoint, *flags)
        token_count = run.stats["tokens_computed"]
        rate = token_count / run.seconds
        self.add_row(name, f"{run.seconds:.2f} s, {token_count:,} tokens, {rate:,.0f} a second")
        return run

    def add_peer(self, name: str, seconds: float, run: workload.Run, error: float) -> None:
        self.passed &= error < 5 * workload.TOLERANCE
        ratio = seconds / run.seconds
        self.add_row(f"- {name}", f"{seconds:.2f} s, {ratio:.2f} times as long, within {error:.4f}")

    def time_transformers(self, model: Any, run: workload.Run, causal: bool = True) -> None:
        sample = run.first(TRANSFORMERS_ITEM_COUNT)
        gpu_peers.run_transformers(model, run.first(4).slots, 32, causal)
        results = {
            size: gpu_peers.run_transformers(model, sample.slots, size, causal)
            for size in TRANSFORMERS_BATCH_SIZES
        }
        size, best = min(results.items(), key=lambda item: item[1].seconds)
        seconds = best.seconds * sum(map(len, run.passes())) / best.token_count
        self.add_peer(f"transformers, batches of {size}", seconds, run, sample.gap(best.logprobs))

    def time_llama(self) -> None:
        model, checkpoint = self.write_model("llama")
        first_seconds = self.time_command(checkpoint)
        tree = gpu_peers.PrefixTree(model, compile_layers=self.options.device == "cuda")
        nycu = ["--prompt", "nycu", "--translations", str(self.options.translations)]
        runs = {}
        for prompt, flags in (("default", []), ("nycu", nycu)):
            run = runs[prompt] = self.time_harness(
                f"Llama-3.1-8B's shape, `{prompt}`", checkpoint, *flags
            )
            self.time_transformers(model, run)
            try:
                # The first of these compiles.
                best = min((tree.run(run.slots) for _ in range(2)), key=lambda r: r.seconds)
                self.add_peer("PyTorch prefix tree", best.seconds, run, run.gap(best.logprobs))
            except torch._dynamo.exc.TorchDynamoException as error:
                # Triton needs a C compiler, which nothing else here does.
                self.add_row("- PyTorch prefix tree", f"Not run: {str(error).splitlines()[0]}")
        result = f"{self.time_command(checkpoint):.1f} s; {first_seconds:.1f} s with the import"
        self.add_row("The whole command, `default`", result)
        run = self.time_harness("`default` in Q8_0", checkpoint, "--precision", "q8_0")
        gap = run.gap(runs["default"].answers())
        self.add_check(Check("- against F16", "all answers", gap, Q8_0_TOLERANCE))

    def time_dream(self) -> None:
        model, checkpoint = self.write_model("dream")
        name = "Dream-7B's shape, `answer-sheet`"
        run = self.time_harness(name, checkpoint, "--prompt", "answer-sheet")
        self.time_transformers(model, run, causal=False)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    wheels = sorted((gpu_inputs.ROOT / "target/wheels").glob("*.whl"))
    parser.add_argument("wheels", type=Path, nargs="*", default=wheels, help="from `make wheel`")
    parser.add_argument("--only", choices=SECTIONS, nargs="+", default=SECTIONS)
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="cpu: tiny shapes"
    )
    parser.add_argument("--data", type=Path, help="EXIST's dev set, in place of random posts")
    parser.add_argument("--translations", type=Path, help="of that data")
    parser.add_argument("--items", type=int, default=1038, help="how many random posts")
    parser.add_argument("--tokenizer", help="a hub id or a directory; by default a token a word")
    parser.add_argument("--real-model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()
    if not options.wheels:
        parser.error("target/wheels is empty; run `make wheel`, or name the wheels")
    if bool(options.data) != bool(options.translations):
        parser.error("--data and --translations go together")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; --device cpu tests the script without one")
    if Path(options.real_model).exists():
        options.real_model = str(Path(options.real_model).resolve())
    return options


def describe_machine(device: str) -> str:
    query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    gpus = (
        subprocess.check_output(query, text=True).splitlines() if device == "cuda" else ["No GPU"]
    )
    versions = f"PyTorch {torch.__version__}, transformers {transformers.__version__}"
    return f"{'; '.join(gpus)}; {os.cpu_count()} CPU threads; {versions}"


def main() -> None:
    options, start = parse_options(), time.perf_counter()
    transformers.logging.disable_progress_bar()
    # One GPU, as the peers have.
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        benchmark = Benchmark(
            options, install_wheels(options.wheels, directory / "venv"), directory
        )
        benchmark.add_row("Machine", describe_machine(options.device))
        benchmark.add_row("Wheels", ", ".join(wheel.name for wheel in options.wheels))
        benchmark.add_row("Data", options.data.name if options.data else f"{options.items} random")
        if options.data:
            options.data, options.translations = (
                options.data.resolve(),
                options.translations.resolve(),
            )
        else:
            options.data, options.translations = directory / "posts.json", directory / "other.csv"
            gpu_inputs.write_posts(options.items, options.data, options.translations)
        sections = (
            benchmark.check_conformance,
            benchmark.check_real,
            benchmark.time_llama,
            benchmark.time_dream,
        )
        for name, run_section in zip(SECTIONS, sections, strict=True):
            try:
                if name in options.only:
                    run_section()
            except (RuntimeError, subprocess.CalledProcessError) as error:
                benchmark.passed = False
                benchmark.add_row(name, f"**Fail**: {' '.join(str(error).split())[-600:]}")
    benchmark.add_row("This script", f"{time.perf_counter() - start:.0f} s")
    print("| Check | Result |\n|---|---|")
    print("\n".join(f"| {name} | {result} |" for name, result in benchmark.rows))
    sys.exit(0 if benchmark.passed else 1)


if __name__ == "__main__":
    main()
