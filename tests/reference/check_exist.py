"""Checks `harness gold` and `harness score` on the real EXIST dev set, which is not in this repo.

Needs PyEvALL 0.2.11, and the organisers' dev gold and baselines in the format of 2023.
"""

import argparse
import json
import random
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pyevall_reference import EXIST, Values, by_language

TOLERANCE = 1e-9


def read(folder: Path, pattern: str) -> Any:
    """The only file that matches."""
    (path,) = folder.glob(pattern)
    return json.loads(path.read_text())


def gaps(expected: Any, actual: Any) -> Iterator[float]:
    """The difference at each number of `expected`."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            yield from gaps(value, actual[key])
    else:
        yield abs(expected - actual)


def unordered(values: Values) -> Values:
    """Lists of labels as sets."""
    return {key: set(value) if isinstance(value, list) else value for key, value in values.items()}


def main() -> None:
    """Prints the largest difference per subtask and system, and fails above the tolerance."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--data", "--gold", "--baselines"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--harness", default="target/release/harness")
    args = parser.parse_args()
    languages = {key: item["lang"] for key, item in json.loads(args.data.read_text()).items()}

    def harness(*arguments: str | Path) -> bytes:
        return subprocess.check_output([args.harness, *arguments])

    with tempfile.TemporaryDirectory() as scratch:
        ours, pred = Path(scratch, "gold"), Path(scratch, "pred")
        pred.mkdir()
        harness("gold", "--data", args.data, "--out", ours)
        for number, subtask in enumerate(EXIST, 1):
            golds = []
            for form in ("hard", "soft"):
                theirs = read(args.gold, f"*dev_task{number}_gold_{form}.json")
                golds.append({key: record[f"{form}_label"] for key, record in theirs.items()})
                mine = {r["id"]: r["value"] for r in read(ours, f"task1_{number}_gold_{form}.json")}
                assert unordered(mine) == unordered(golds[-1]), (subtask.name, form)
                print(f"{subtask.name}: {form} gold equal, {len(mine)} items")

            rng = random.Random(number)
            systems = {"random": {key: subtask.random_prediction(rng) for key in languages}}
            for name in ("baseline_1", "baseline_2"):
                systems[name] = read(args.baselines, f"*dev_task{number}_{name}.json")
            for name, predicted in systems.items():
                file = pred / "pred.json"
                file.write_text(json.dumps(predicted))
                output = json.loads(harness("score", "--gold", args.gold, "--pred", file, "--json"))
                expected = by_language(subtask, [*golds, predicted], languages, False)
                found = list(gaps(expected, output["metrics"][subtask.name]))
                print(f"{subtask.name}, {name}: {len(found)} figures within {max(found):.1e}")
                assert max(found) <= TOLERANCE


if __name__ == "__main__":
    main()
