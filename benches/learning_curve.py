"""Scores trained systems on EXIST's dev set after learning from seeded samples of the training set.

Usage: learning_curve.py DEV TRAINING_CSV TRAINING_GOLD

A probe's hidden states are computed once, whatever the samples.
"""

import csv
import json
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

SYSTEMS = [["smollm3-3b-probe", "--precision", "bf16"], ["logistic"]]
SIZES = [50, 100, 200, 500, 2000]
SEEDS = 3


def icms(system: list[str], rows: list[list[str]], seed: int) -> list[float]:
    dev, _, gold = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        sample = Path(folder, "sample.csv")
        with sample.open("w", newline="") as file:
            csv.writer(file).writerows(rows)
        call = ["harness", "run", "--model", *system, "--data", dev, "--train", str(sample)]
        call += ["--train-gold", gold, "--seed", str(seed), "--out", f"{folder}/run", "--json"]
        run = json.loads(subprocess.run(call, check=True, stdout=subprocess.PIPE).stdout)
    return [scores["all"]["icm"] for scores in run["metrics"].values()]


def main() -> None:
    with open(sys.argv[2], newline="") as file:
        header, *rows = csv.reader(file)
    for size in [*SIZES, len(rows)]:
        cells = []
        for system in SYSTEMS:
            samples = [random.Random(seed).sample(rows, size) for seed in range(SEEDS)]
            runs = [icms(system, [header, *own], seed) for seed, own in enumerate(samples)]
            for scores in zip(*runs, strict=True):
                cells.append(f"{statistics.mean(scores):.2f} ± {statistics.stdev(scores):.2f}")
        print(f"| {size:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
