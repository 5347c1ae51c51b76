"""Times `harness score` against PyEvALL 0.2.11, and on up to a million items.

Both score a dataset's six gold files, dealt to other ids, against that gold, each as one process.
PyEvALL computes ICM, ICM-Soft, their norms, F1 and cross-entropy over all items;
harness adds hard-soft, the 2023 norms and each language.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
from pathlib import Path

from workload import BINARY, largest, measure

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "reference"))

KEYS = {
    "hard": {"ICM": "icm", "ICMNorm": "icm_norm", "FMeasure": "macro_f1_pyevall"},
    "soft": {
        "ICMSoft": "icm_soft",
        "ICMSoftNorm": "icm_soft_norm",
        "CrossEntropy": "cross_entropy",
    },
}


def run_pyevall(folder: Path) -> None:
    """What a participant's script does. It prints the scores under harness's names."""
    from pyevall.evaluation import PyEvALLEvaluation  # type: ignore
    from pyevall_reference import EXIST  # type: ignore

    scores = []
    for number, subtask in enumerate(EXIST, 1):
        options = {"hierarchy": subtask.hierarchy} if subtask.hierarchy else {}
        for form, keys in KEYS.items():
            metrics = [name for name in keys if name != "CrossEntropy" or not subtask.several]
            files = [
                f"{folder}/{side}/task1_{number}_gold_{form}.json" for side in ("pred", "gold")
            ]
            found = PyEvALLEvaluation().evaluate(*files, metrics, log_level="none", **options)
            for name in metrics:
                value = found.report["metrics"][name]["results"]["test_cases"][0]["average"]
                scores.append((subtask.name, keys[name], value))
    print(json.dumps(scores))


def side_by_side(harness: str, data: Path, scratch: Path) -> None:
    """Prints both times, and fails if the scores differ."""
    gold, pred, rng = scratch / "gold", scratch / "pred", random.Random(0)
    measure(harness, "gold", "--data", data, "--out", gold)
    pred.mkdir()
    for file in sorted(gold.iterdir()):
        records = json.loads(file.read_text())
        dealt = [record | {"value": rng.choice(records)["value"]} for record in records]
        (pred / file.name).write_text(json.dumps(dealt))
    runs = [measure(harness, "score", "--gold", gold, "--pred", pred, "--json") for _ in range(11)]
    ours, metrics = statistics.median(run[0] for run in runs), json.loads(runs[0][2])["metrics"]
    theirs, _, printed = measure(sys.executable, __file__, "--pyevall", scratch)
    scores = json.loads(printed.splitlines()[-1])
    gap = largest(metrics[subtask]["all"][key] - value for subtask, key, value in scores)
    print(f"PyEvALL: {theirs:.2f} s, harness {ours:.4f} s, {theirs / ours:.0f}x; within {gap:.0e}")
    if gap > 1e-9:
        sys.exit("the scores differ")


def scaling(harness: str, scratch: Path) -> None:
    """Prints the time for growing numbers of random hard and soft intentions."""
    rng = random.Random(0)
    labels = ["DIRECT", "REPORTED", "JUDGEMENTAL", "NO"]
    values = []
    for _ in range(1000):
        votes = rng.choices(labels, k=6)
        soft = {label: votes.count(label) / 6 for label in labels}
        values.append(json.dumps({"hard_label": votes[0], "soft_label": soft}))
    gold, pred = scratch / "gold.json", scratch / "pred.json"
    for items in (10_000, 100_000, 1_000_000):
        for path in (gold, pred):
            with path.open("w") as file:
                file.writelines(
                    f'{"," if key else "{"}"{key}": {rng.choice(values)}\n' for key in range(items)
                )
                file.write("}")
        seconds, megabytes, _ = measure(harness, "score", "--gold", gold, "--pred", pred, "--json")
        print(f"{items:>9,} items: {seconds:.2f} s, {megabytes:.0f} MB")


def main() -> None:
    """Runs the benchmarks."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="EXIST's dev set; without it, the scaling is timed"
    )
    parser.add_argument("--harness", default=BINARY)
    parser.add_argument("--pyevall", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.pyevall:
        run_pyevall(args.pyevall)
        return
    with tempfile.TemporaryDirectory() as scratch:
        if args.data:
            side_by_side(args.harness, args.data, Path(scratch))
        else:
            scaling(args.harness, Path(scratch))


if __name__ == "__main__":
    main()
