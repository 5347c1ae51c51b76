"""Runs the systems of results/LEADERBOARD.md, and rewrites that file's tables.

EXIST's runs are left in results/leaderboard/. A stopped call resumes from the cache.
"""

import argparse
import csv
import json
import random
import re
import shutil
import subprocess
import tempfile
import tomllib
from pathlib import Path

from workload import BINARY

RESULTS = Path(__file__).resolve().parents[1] / "results"
TRAINED = ["logistic", "xgboost", "linear-svc", "lstm-attention"]
LLM = "smollm3-3b"
# By task: how its files' names start, then its official metrics, with their titles.
OF_2023 = {"cross_entropy_nats": "Cross-entropy ↓", "micro_f1": "Micro-F1 ↑"}
LEWIDI = {
    "hs-brexit": ("HS-Brexit", OF_2023),
    "md-agreement": ("MD-Agreement", OF_2023),
    "armis": ("ArMIS", OF_2023),
    "convabuse": ("ConvAbuse", OF_2023),
    "paraphrase": (
        "Paraphrase",
        {"wasserstein": "Wasserstein ↓", "annotator_distance": "Annotator distance ↓"},
    ),
    "varierr": ("VariErrNLI", {"manhattan": "Manhattan ↓", "annotator_error": "Annotator error ↓"}),
}


def harness(*arguments: str | Path) -> str:
    done = subprocess.run([BINARY, *arguments], check=True, stdout=subprocess.PIPE, text=True)
    return done.stdout


def sample(table: Path, size: int, out: Path) -> Path:
    """A larger sample contains every smaller one, so their hidden states are reused."""
    with table.open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    random.Random(0).shuffle(rows)
    with out.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows[:size]])
    return out


def exist(options: argparse.Namespace, scratch: Path) -> dict[str, str]:
    folder, runs = RESULTS / "leaderboard", []
    # A run is never replaced by a different one, and these may have had other options.
    shutil.rmtree(folder, ignore_errors=True)

    def make(name: str, *arguments: str | Path) -> Path:
        runs.append(folder / name)
        harness(*arguments, "--out", runs[-1])
        return runs[-1]

    run = ["run", "--data", options.data, "--model"]
    gold = ["--train-gold", options.train_gold]
    make("majority", *run, "majority")
    trained = {name: make(name, *run, name, "--train", options.train, *gold) for name in TRAINED}
    zero_shot = make(LLM, *run, LLM)
    make(f"{LLM}-raw", "decide", zero_shot, "--decoding", "raw")
    size = options.probe_labels
    few = ["--train", sample(options.train, size, scratch / "sample.csv"), *gold]
    probe = make(f"{LLM}-probe-{size}", *run, f"{LLM}-probe", *few)
    make(f"logistic-{size}", *run, "logistic", *few)
    members = [zero_shot, probe, trained["lstm-attention"], trained["logistic"]]
    for how in ("mean", "stack"):
        make(f"ensemble-{how}", "ensemble", *members, "--by", how)
    board: list[str | Path] = ["leaderboard", *runs, "--no-time", "--format", "markdown"]
    # The detailed tables go under a heading of the page.
    detailed = harness(*board, "--detailed").split("\n", 1)[1].replace("\n## ", "\n### ")
    return {"exist": harness(*board), "detailed": detailed}


def lewidi(folder: Path, scratch: Path) -> str:
    figures = tomllib.loads((RESULTS / "published.toml").read_text(encoding="utf-8"))["figures"]
    lines = ["| Test set | Metric | `majority` | `logistic` | Published |", "|---|---|--:|--:|---|"]
    for task, (name, metrics) in LEWIDI.items():
        train, test = (next(folder.rglob(f"{name}_{split}.json")) for split in ("train", "test"))
        scores = []
        for model in ("majority", "logistic"):
            run: list[str | Path] = ["run", "--task", task, "--model", model, "--json"]
            run += ["--data", test, "--train", train, "--out", scratch / f"{task}-{model}"]
            [subtask] = json.loads(harness(*run))["metrics"].values()
            scores.append(subtask["all"])
        for key, title in metrics.items():
            ours = " | ".join(f"{own[key]:.3f}" for own in scores)
            theirs = "; ".join(
                f"{figure['system']}: {value:.3f}"
                for figure in figures
                if figure["task"] == task and title.startswith(figure["metric"])
                for value in figure["scores"].values()
            )
            lines.append(f"| {name} | {title} | {ours} | {theirs} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="EXIST's dev set")
    parser.add_argument("--train", type=Path, required=True, help="its training tweets, as CSV")
    parser.add_argument("--train-gold", type=Path, required=True, help="their gold files")
    parser.add_argument("--lewidi", type=Path, required=True, help="LeWiDi's repository")
    parser.add_argument("--probe-labels", type=int, default=200, help="training tweets to sample")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        tables = {"lewidi": lewidi(options.lewidi, Path(folder))} | exist(options, Path(folder))
    page = RESULTS / "LEADERBOARD.md"
    text = re.sub(
        r"<!-- (\w+) -->.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n\n{tables[found[1]].strip()}\n\n<!-- end -->",
        page.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
