"""Times harness beside its peers on the same queries, and checks that the answers agree.

Loading a model is timed on neither side. `llama-bench` and `llama-server` must be on the PATH for
their pairs, and --gguf must be the checkpoint as llama.cpp converts it, in F16 or BF16.
"""

import argparse
import csv
import functools
import itertools
import json
import re
import statistics
import sys
import tempfile
from pathlib import Path

import peers
import sacrebleu
import workload

# BF16 keeps fewer digits than F16.
BF16_TOLERANCE = 0.1


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder, self.agreed = options, folder, True
        self.ids = workload.sample(options.data, options.items, folder / "data.json")
        self.data = ["--threads", peers.THREADS, "--data", "data.json", "--task", options.task]
        if options.translations:
            self.data += ["--translations", options.translations]

    @functools.cached_property
    def ours(self) -> dict[str, workload.Run]:
        """By precision, the runs that the auto-regressive peers are set against."""
        runs = {}
        for precision in self.options.precisions:
            run = self.run("--model", self.options.checkpoint, "--precision", precision)
            computed, requested = run.stats["tokens_computed"], run.stats["tokens_requested"]
            print(
                f"harness, {precision}: {run.seconds / len(self.ids):.4f} s an item; {len(self.ids)} items, {requested} tokens requested, {computed} computed, {run.tree_size()} in the tree"
            )
            runs[precision] = run
        return runs

    @property
    def whole(self) -> workload.Run:
        """The run whose queries the peers get, and whose answers theirs must agree with."""
        return self.ours[self.options.precisions[0]]

    def run(self, *arguments: str | Path) -> workload.Run:
        return workload.run(self.options.harness, self.folder, self.ids, *self.data, *arguments)

    def report(
        self,
        peer: str,
        checked: workload.Run,
        theirs: peers.Timed,
        ours: dict[str, workload.Run],
        tolerance: float = workload.TOLERANCE,
    ) -> None:
        seconds, gap = theirs[0], checked.gap(theirs[1])
        self.agreed &= gap < tolerance
        ratios = ", ".join(f"{seconds / run.seconds:.2f}x {name}" for name, run in ours.items())
        print(f"{peer}: {seconds / len(self.ids):.4f} s an item, {ratios}; within {gap:.4f}")

    def lm_eval(self) -> None:
        """It shares nothing between items, so its time on the first few scales by tokens."""
        some = self.whole.first(self.options.lm_eval_items)
        whole, part = (sum(map(len, run.passes())) for run in (self.whole, some))
        for dtype, batch in itertools.product(self.options.dtypes, self.options.batch):
            seconds, answers = peers.lm_eval(self.options.checkpoint, some.slots, dtype, batch)
            name = f"lm-evaluation-harness, {dtype}, {batch} at once"
            tolerance = workload.TOLERANCE if dtype == "float32" else BF16_TOLERANCE
            self.report(name, some, (seconds * whole / part, answers), self.ours, tolerance)

    def llama_bench(self) -> None:
        """The sides take turns, since a shared machine's speed drifts."""
        theirs, ours = [peers.llama_bench(self.options.gguf)], []
        for _ in range(self.options.rounds):
            run = self.run("--model", self.options.gguf)
            ours.append(run.stats["tokens_computed"] / run.seconds)
            theirs.append(peers.llama_bench(self.options.gguf))
        print(
            f"llama-bench -p 512: {[round(speed) for speed in theirs]} tokens/s, harness {[round(speed) for speed in ours]}, {statistics.mean(ours) / statistics.mean(theirs):.1%}"
        )

    def llama_server(self) -> None:
        """Its time on the first few items scales by the tokens that follow the shared prefix."""
        some = self.whole.first(self.options.server_items)
        whole, part = (
            run.tree_size() - workload.shared(run.passes()) for run in (self.whole, some)
        )
        for clients in self.options.clients:
            seconds, answers = peers.llama_server(self.options.gguf, some.slots, clients)
            theirs = (seconds * whole / part, answers)
            self.report(f"llama-server, {clients} at once", some, theirs, self.ours, BF16_TOLERANCE)

    def sheet(self) -> None:
        """The checkpoint is run bidirectionally, as Dream is, with token 0 for a mask."""
        entry = f'[masked]\nrepo = "{self.options.checkpoint}"\ndiffusion = {{ mask = 0, shift = true }}\n'
        (self.folder / "models.toml").write_text(entry)
        masked: list[str | Path] = ["--model", "masked", "--prompt", workload.REFERENCE]
        apart, sheet = self.run(*masked), self.run(*masked, "--set", "sheet=true")
        loop = peers.bidirectional(self.options.checkpoint, apart.slots)
        self.report("PyTorch, a pass per question", apart, loop, {"the same passes": apart})
        # The first sheet is enough to check the answers.
        first = workload.Run(sheet.stats, sheet.slots[:7])
        checked = peers.bidirectional(self.options.checkpoint, first.slots)[1]
        self.report("PyTorch, a pass per question", first, (loop[0], checked), {"a sheet": sheet})

    def translation(self) -> None:
        """A batch of 23 tokens leaves room for one text at a time."""
        seconds, rows = [], []
        for name, batch in (("batched", []), ("single", ["--batch", "23"])):
            table = self.folder / f"{name}.csv"
            arguments = [
                "--model",
                self.options.checkpoint,
                "--data",
                self.options.data,
                "--limit",
                str(self.options.texts),
            ]
            said = workload.harness(
                self.options.harness,
                self.folder,
                "translate",
                *arguments,
                *batch,
                "--out",
                table,
            )
            seconds.append(float(re.findall(r"in ([\d.]+) s", said)[0]))
            with table.open(newline="", encoding="utf-8") as file:
                rows.append({tuple(row) for row in list(csv.reader(file))[1:]})
            print(f"{name}: {said.splitlines()[0]} {seconds[-1]} s; {self.chrf(table)}")
        same = len(rows[0] & rows[1]) / len(rows[0])
        # Rounding now and then tips a close choice of word.
        self.agreed &= same >= 0.8
        print(f"batched translation is {seconds[1] / seconds[0]:.2f}x as fast; {same:.0%} the same")

    def chrf(self, table: Path) -> str:
        """Mentions and links are left out, since the references replace them."""

        def read(path: Path) -> dict[str, str]:
            with path.open(newline="", encoding="utf-8") as rows:
                return {
                    row["id"]: re.sub(r"'?@\w+|https?://\S+|HTTPURL", "", row["text"])
                    for row in csv.DictReader(rows)
                }

        made, references = read(table), read(self.options.translations)
        records = json.loads(self.options.data.read_text(encoding="utf-8"))
        scores = []
        for languages in (("es", "en"), ("es",), ("en",)):
            ids = [key for key, text in made.items() if text and records[key]["lang"] in languages]
            if ids:
                score = sacrebleu.corpus_chrf(
                    [made[key] for key in ids], [[references[key] for key in ids]]
                ).score
                scores.append(f"{score:.1f} on {len(ids)} from {'/'.join(languages)}")
        return "chrF " + ", ".join(scores)


def main() -> None:
    pairs = ["llama_bench", "lm_eval", "llama_server", "sheet", "translation"]
    parser = argparse.ArgumentParser(description=__doc__)
    for path in ("--data", "--translations", "--gguf"):
        parser.add_argument(path, type=lambda text: Path(text).resolve(), required=path == "--data")
    parser.add_argument("--harness", default=workload.BINARY)
    parser.add_argument("--task", default="exist")
    parser.add_argument("--checkpoint", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--pairs", nargs="+", choices=pairs, default=pairs[:3])
    parser.add_argument("--items", type=int, default=200)
    parser.add_argument("--precisions", nargs="+", default=["f16", "bf16"], help="of harness")
    parser.add_argument("--work", type=Path, help="a folder in which to keep imported weights")
    parser.add_argument("--rounds", type=int, default=1, help="against llama-bench")
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 4], help="of llama-server")
    parser.add_argument("--server-items", type=int, help="time llama-server on only these")
    parser.add_argument("--lm-eval-items", type=int, help="likewise for lm-evaluation-harness")
    parser.add_argument("--batch", type=int, nargs="+", default=[8], help="its batch sizes")
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16"], help="its types")
    parser.add_argument("--texts", type=int, default=100, help="to translate")
    options = parser.parse_args()
    if not options.gguf and any(pair.startswith("llama") for pair in options.pairs):
        parser.error("the llama pairs need --gguf")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options, (options.work or Path(folder)).resolve())
        for pair in options.pairs:
            getattr(bench, pair)()
    sys.exit(None if bench.agreed else "some answers differ too much")


if __name__ == "__main__":
    main()
