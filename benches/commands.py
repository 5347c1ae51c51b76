"""Times each command, as a whole process, on EXIST's dev set and on multiples of it.

The language model is a tiny random checkpoint, so that the times are the tool's own.
"""

import argparse
import itertools
import json
import os
import shlex
import tempfile
from pathlib import Path

import workload

TINY = Path(__file__).resolve().parents[1] / "tests/fixtures/llm/qwen2"
MODEL = f"--model {shlex.quote(str(TINY))}"
LLM = f"{MODEL} --data data.json"
COMMANDS = {
    "inspect": "inspect --data data.json",
    "gold": "gold --data data.json --out gold",
    "prompt show": f"prompt show {LLM}",
    "run, majority": "run --model majority --data data.json --out results/majority",
    "run, logistic": "run --model logistic --data data.json --train train.json --out results/a",
    "run, tiny LLM": f"run {LLM} --prompt short.j2 --out results/b",
    "the same, cached": f"run {LLM} --prompt short.j2 --out results/b",
    "run, tiny probe": "run --model probe --data data.json --train train.json --out results/probe",
    "run, logistic in 5 folds": "run --model logistic --data train.json --folds 5 --out folds/a",
    "run, tiny LLM on those items": f"run {MODEL} --data train.json --prompt short.j2 --out folds/b",
    "ask": f"ask 'A new post' {MODEL} --prompt short.j2",
    "sweep of 2, cached": f"sweep {LLM} --prompt short.j2 --grid calibrate=true,false",
    "run, shard 1 of 2": "run --model majority --data data.json --shard 1/2 --out shards/1",
    "run, shard 2 of 2": "run --model majority --data data.json --shard 2/2 --out shards/2",
    "merge": "merge shards/1 shards/2 --out merged",
    "translate, tiny LLM": f"translate {LLM} --prompt copy.j2 --out translations.csv",
    "score": "score --gold gold --pred results/a",
    "decide": "decide a --out results/fitted",
    "ensemble, stack": "ensemble a b --by stack --out results/stack",
    "the same, with --fit-on": "ensemble a b --by stack --fit-on folds/a --fit-on folds/b --out stack",
    "compare": "compare a b",
    "items, errors": "items a --data data.json --errors",
    "items, to CSV": "items a --data data.json --out items.csv",
    "items, to xlsx": "items a --data data.json --out items.xlsx",
    "items, to Parquet": "items a --data data.json --out items.parquet",
    "prevalence": "prevalence a --data data.json --by lang",
    "leaderboard of 8": "leaderboard",
    "report, with errors": "report --data data.json",
    "export": "export a --team Lab --edition 2025 --any-items",
}
SHORT = """{% set chat = false %}{% set calibrate = true %}
{% macro context() %}{{ text[-40:] }}{% endmacro %}
{% macro question(q) %}{{ q.number }}{% endmacro %}
{% macro answer(q, option) %}{{ option.letter }}{% endmacro %}"""
PROBE = f"[probe]\nkind = 'probe'\nprompt = 'short.j2'\nmodel.path = {json.dumps(str(TINY))}"
COPY = "{% set chat = false %}{% macro context() %}{{ text[-40:] }}{% endmacro %}"


def write(data: Path, copies: range, out: Path) -> None:
    """Each copy of a tweet has its own id and ending."""
    records = json.loads(data.read_text(encoding="utf-8"))
    # A record at a time, since a command's peak memory starts from this script's.
    with out.open("w", encoding="utf-8") as file:
        for at, (copy, (key, record)) in enumerate(itertools.product(copies, records.items())):
            changes = {"id_EXIST": f"{key}-{copy}", "tweet": f"{record['tweet']} {copy}"}
            file.write(("," if at else "[") + json.dumps(record | changes))
        file.write("]")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--harness", default=workload.BINARY)
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10])
    parser.add_argument(
        "--only", nargs="+", choices=COMMANDS, default=list(COMMANDS), help="some need earlier ones"
    )
    options = parser.parse_args()
    rows: dict[str, list[str]] = {name: [] for name in options.only}
    for times in options.times:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            os.environ["HARNESS_CACHE"] = str(folder / "cache")
            write(options.data, range(times), folder / "data.json")
            write(options.data, range(-times, 0), folder / "train.json")
            (folder / "short.j2").write_text(SHORT)
            (folder / "models.toml").write_text(PROBE)
            (folder / "copy.j2").write_text(COPY)
            for name, cells in rows.items():
                command = [options.harness, *shlex.split(COMMANDS[name])]
                seconds, megabytes, _ = workload.measure(*command, folder=folder)
                cells.append(f"{seconds:.2f} s, {megabytes:.0f} MB")
    print(f"| Command | {' | '.join(f'{times}x' for times in options.times)} |")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
