"""Times two builds of harness in turn, such as a native one and the wheel's, on the same queries."""

import argparse
import statistics
import tempfile
from pathlib import Path

import workload


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=lambda text: str(Path(text).absolute()), nargs=2)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--items", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=4)
    options = parser.parse_args()
    arguments = ["--model", "smollm2-135m", "--data", "data.json"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        ids = workload.sample(options.data, options.items, folder / "data.json")
        rounds = [
            [workload.run(program, folder, ids, *arguments) for program in options.programs]
            for _ in range(options.rounds)
        ]
    for program, runs in zip(options.programs, zip(*rounds, strict=True), strict=True):
        speeds = [round(run.stats["tokens_computed"] / run.seconds) for run in runs]
        print(f"{program}: {statistics.median(speeds)} tokens/s, the median of {speeds}")
    first, second = rounds[0]
    print(f"Their probabilities are within {first.gap(second.answers()):.4f}.")


if __name__ == "__main__":
    main()
