"""Runs every pair that has a speed target, and fails if any two sides' answers disagree."""

import argparse
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other options go to inference.py, which needs --gguf."
    )
    parser.add_argument("--data", required=True, help="EXIST's dev set")
    parser.add_argument("--train", required=True, help="a CSV file with the columns id and tweet")
    parser.add_argument("--train-gold", required=True, help="their hard gold for 1.1, as in 2023")
    parser.add_argument("--pyevall", default=sys.executable, help="a Python that has PyEvALL")
    parser.add_argument("--harness", default=HERE.parent / "target/release/harness")
    options, others = parser.parse_known_args()
    commands = [
        [sys.executable, "inference.py", "--data", options.data, *others],
        [options.pyevall, "scoring.py", "--data", options.data],
        [sys.executable, "training.py", options.train, options.train_gold, "--only", "classical"],
    ]
    failed = [
        script
        for python, script, *rest in commands
        if subprocess.call([python, HERE / script, *rest, "--harness", options.harness])
    ]
    sys.exit(f"failed: {', '.join(failed)}" if failed else None)


if __name__ == "__main__":
    main()
