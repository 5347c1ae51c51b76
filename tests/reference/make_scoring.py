"""Writes tests/fixtures/scoring: random votes and predictions, and PyEvALL's scores for them.

Needs PyEvALL 0.2.11. The gold rules are written out here from the organisers' description.
"""

import json
import random
from collections import Counter
from pathlib import Path
from typing import Any

from pyevall_reference import (
    CATEGORIES,
    EXIST,
    INTENTIONS,
    Subtask,
    Values,
    by_language,
)

FIXTURES = Path(__file__).parent.parent / "fixtures" / "scoring"
ITEMS = 60

DISHES = {"soup": ["broth", "stew"], "cake": ["tart", "sponge", "flan"]}
KINDS = [*DISHES["soup"], *DISHES["cake"]]
MENU = [
    Subtask("food", ["yes", "no"], None, "yes"),
    Subtask("dish", [*DISHES, "no"], {"yes": list(DISHES), "no": []}, "cake"),
    Subtask("kind", [*KINDS, "no"], {"yes": DISHES, "no": []}, "flan", True),
]


def exist_vote(rng: random.Random, leaning: float) -> list[Any]:
    """One annotator's three answers."""
    if rng.random() > leaning:
        return ["NO", "-", ["-"]]
    if rng.random() < 0.05:
        return ["YES", "UNKNOWN", ["UNKNOWN"]]
    return [
        "YES",
        rng.choices(INTENTIONS, [3, 2, 1])[0],
        rng.sample(CATEGORIES, rng.randint(1, 2)),
    ]


def menu_vote(rng: random.Random, leaning: float) -> list[Any]:
    """One annotator's path through a hierarchy of three levels."""
    if rng.random() > leaning:
        return ["no", "-", ["-"]]
    dish = rng.choice(list(DISHES))
    return ["yes", dish, rng.sample(DISHES[dish], rng.randint(1, 2))]


def gold(subtasks: list[Subtask], votes: list[list[Any]]) -> list[tuple[Any, Values]]:
    """The hard (or None) and soft gold of each subtask, from six annotators' answers."""
    no = subtasks[0].labels[1]
    result: list[tuple[Any, Values]] = []
    for level, (subtask, needed) in enumerate(zip(subtasks, (4, 3, 2), strict=True)):
        answers = [vote[level] if subtask.several else [vote[level]] for vote in votes]
        answers = [[no] if answer == ["-"] else answer for answer in answers]
        answers = [answer for answer in answers if answer != ["UNKNOWN"]]
        counts = Counter(label for answer in answers for label in answer)
        passed = [label for label, count in counts.most_common() if count >= needed]
        if level > 0:
            above = result[level - 1 if subtasks is MENU else 0][0]
            below = [name for name in passed if name in DISHES.get(above, passed) and name != no]
            passed = [] if above is None else [no] if above == no else below
        hard = (passed if subtask.several else passed[0]) if passed else None
        result.append((hard, {label: counts[label] / len(answers) for label in subtask.labels}))
    return result


def write(path: Path, values: Values) -> None:
    """An object with one entry a line."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in values.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def make(name: str, subtasks: list[Subtask]) -> None:
    """Writes one task's votes, gold, predictions and expected scores."""
    rng = random.Random(name)
    vote = exist_vote if subtasks is EXIST else menu_vote
    languages = {str(number): rng.choice(["en", "es"]) for number in range(1, ITEMS + 1)}
    records, golds = {}, {}
    for key, language in languages.items():
        leaning = rng.choice([0.1, 0.5, 0.9, 1.0])
        votes = [vote(rng, leaning) for _ in range(6)]
        columns = {task.name: [v[level] for v in votes] for level, task in enumerate(subtasks)}
        records[key] = {"lang": language, "text": f"Item {key}", **columns}
        golds[key] = gold(subtasks, votes)
    write(FIXTURES / name / "votes.json", records)

    expected = {}
    for level, subtask in enumerate(subtasks):
        hard = {key: item[level][0] for key, item in golds.items() if item[level][0]}
        soft = {key: item[level][1] for key, item in golds.items()}
        predicted = {key: subtask.random_prediction(rng) for key in languages}
        for form, values in (("hard", hard), ("soft", soft)):
            wrapped = {key: {f"{form}_label": value} for key, value in values.items()}
            write(FIXTURES / name / "gold" / f"task{level + 1}_gold_{form}.json", wrapped)
        write(FIXTURES / name / "pred" / f"task{level + 1}.json", predicted)
        expected[subtask.name] = by_language(subtask, [hard, soft, predicted], languages, True)
    write(FIXTURES / name / "expected.json", expected)


if __name__ == "__main__":
    make("exist", EXIST)
    make("menu", MENU)
