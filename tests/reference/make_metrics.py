"""Writes tests/fixtures/metrics: invented files in LeWiDi's shape, random predictions, and scores.

Needs scikit-learn, SciPy and krippendorff. LeWiDi's metrics are written out here from the
organisers' definitions. The argument is alt_test_example.ipynb of github.com/nitaytech/AltTest,
whose functions give the alternative annotator test.
"""

import json
import random
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import krippendorff
import numpy as np
from scipy.stats import wasserstein_distance
from sklearn import metrics

FIXTURES = Path(__file__).parent.parent / "fixtures" / "metrics"
ITEMS = 60
GENDERS = {"Ann1": "F", "Ann2": "F", "Ann3": "M", "Ann4": "M", "Ann5": "F"}
# One mark of 1 or 0 for each label.
Marks = list[int]


@dataclass
class Task:
    name: str
    texts: list[str]
    labels: list[str]
    kind: str


@dataclass
class Item:
    source: str
    votes: dict[str, Marks]
    hard: Marks
    soft: list[float]
    each: dict[str, Marks]


TASKS = [
    Task("MP", ["post", "reply"], ["0", "1"], "one"),
    Task("Paraphrase", ["Question1", "Question2"], [str(n) for n in range(-5, 6)], "scale"),
    Task("VariErrNLI", ["context", "statement"], ["contradiction", "entailment", "neutral"], "any"),
    Task("Seasons", ["title", "body"], ["spring", "summer", "autumn", "winter"], "one"),
]


def invent(task: Task, rng: random.Random) -> Item:
    count, centre = len(task.labels), rng.randrange(len(task.labels))

    def marks(faithful: float) -> Marks:
        chosen = {centre if rng.random() < faithful else rng.randrange(count)}
        if task.kind == "any" and rng.random() < 0.2:
            chosen.add(rng.randrange(count))
        return [int(at in chosen) for at in range(count)]

    panel = rng.sample(list(GENDERS), rng.choice([1, 3, 4, 4, 5, 5]))
    # Whole twentieths make ties for AUC, and exact zeros for cross-entropy.
    draws = [marks(0.3) for _ in range(20)]
    soft = [sum(column) / 20 for column in zip(*draws, strict=True)]
    votes, each = ({who: marks(faithful) for who in panel} for faithful in (0.6, 0.5))
    return Item(rng.choice(["blog", "forum"]), votes, marks(0.65), soft, each)


def hard_gold(task: Task, votes: list[Marks]) -> Marks | None:
    if task.kind == "scale":
        median = statistics.median_low(vote.index(1) for vote in votes)
        return [int(at == median) for at in range(len(task.labels))]
    passed = [int(share > 0.5) for share in np.mean(votes, axis=0)]
    return passed if any(passed) else None


def similarity(task: Task, a: Marks, b: Marks) -> float:
    if task.kind == "scale":
        return 1 - abs(a.index(1) - b.index(1)) / (len(a) - 1)
    return float(metrics.jaccard_score(a, b))


def scores(task: Task, items: list[Item]) -> dict[str, Any]:
    golds = [(hard_gold(task, list(item.votes.values())), item) for item in items]
    gold = np.array([own for own, _ in golds if own])
    hard = np.array([item.hard for own, item in golds if own])
    soft = np.array([item.soft for own, item in golds if own])
    varying = [at for at in range(len(task.labels)) if 0 < gold[:, at].mean() < 1]
    true, predicted = (gold, hard) if task.kind == "any" else (gold.argmax(1), hard.argmax(1))
    shares = np.array([np.mean(list(item.votes.values()), axis=0) for item in items])
    weights = np.array([item.soft for item in items])

    def by_label(metric: Callable[..., float], other: Any) -> float:
        return float(np.mean([metric(gold[:, at], other[:, at]) for at in varying]))

    def by_annotator(loss: Callable[[Marks, Marks], float]) -> float:
        each = [[loss(v, item.each[who]) for who, v in item.votes.items()] for item in items]
        return float(np.mean([np.mean(losses) for losses in each]))

    def against_others(label: Callable[[Item, str], Marks]) -> float:
        def one(item: Item, who: str) -> float:
            others = [vote for other, vote in item.votes.items() if other != who]
            return statistics.mean(similarity(task, label(item, who), vote) for vote in others)

        panels = [item for item in items if len(item.votes) > 1]
        return float(np.mean([np.mean([one(item, who) for who in item.votes]) for item in panels]))

    result: dict[str, Any] = {
        "accuracy": metrics.accuracy_score(true, predicted),
        "micro_f1": metrics.f1_score(true, predicted, average="micro"),
        "auc": by_label(metrics.roc_auc_score, soft),
        "agreement": against_others(lambda item, _: item.hard),
        "human_agreement": against_others(lambda item, who: item.votes[who]),
    }
    for key, metric in {
        "precision": metrics.precision_score,
        "recall": metrics.recall_score,
    }.items():
        values = metric(gold, hard, average=None, zero_division=0)
        result[key] = {task.labels[at]: values[at] for at in varying}
    for key, metric in {
        "mcc": metrics.matthews_corrcoef,
        "kappa": metrics.cohen_kappa_score,
    }.items():
        result[key] = by_label(metric, hard) if task.kind == "any" else metric(true, predicted)
    if task.kind == "any":
        both = np.abs(shares - weights) + np.abs((1 - shares) - (1 - weights))
        result["manhattan"] = both.mean()
        result["annotator_error"] = by_annotator(metrics.hamming_loss)
        return result
    logs = np.log(np.clip(weights, 1e-12, 1 - 1e-12) + 1e-9)
    result["cross_entropy_nats"] = -(shares * logs).sum() / len(items)
    result["manhattan"] = np.abs(shares - weights).sum(1).mean()
    result["annotator_error"] = by_annotator(lambda a, b: a != b)
    if task.kind == "scale":
        points = [int(label) for label in task.labels]
        pairs = zip(shares, weights, strict=True)
        result["wasserstein"] = np.mean([wasserstein_distance(points, points, *p) for p in pairs])
        result["mae"] = metrics.mean_absolute_error(true, predicted)
        result["annotator_distance"] = by_annotator(lambda a, b: abs(a.index(1) - b.index(1)) / 11)
    return result


def alpha(task: Task, items: list[Item]) -> float:
    counts = np.array([np.sum(list(item.votes.values()), axis=0) for item in items])
    if task.kind != "any":
        level = "ordinal" if task.kind == "scale" else "nominal"
        return float(krippendorff.alpha(value_counts=counts, level_of_measurement=level))
    sizes = np.array([len(item.votes) for item in items])
    sides = [np.stack([own, sizes - own], axis=1) for own in counts.T]
    each = [krippendorff.alpha(value_counts=own, level_of_measurement="nominal") for own in sides]
    return float(np.mean(each))


def alt_test(task: Task, items: list[Item], theirs: Callable[..., Any]) -> dict[str, Any]:
    def form(marks: Marks) -> Any:
        return marks if task.kind == "any" else marks.index(1)

    def jaccard(own: Marks, others: list[Marks]) -> float:
        return round(statistics.mean(similarity(task, own, other) for other in others), 9)

    system = {at: form(item.hard) for at, item in enumerate(items)}
    people = {
        who: {at: form(item.votes[who]) for at, item in enumerate(items) if who in item.votes}
        for who in GENDERS
    }
    scoring = {"one": "accuracy", "scale": "neg_rmse", "any": jaccard}[task.kind]
    results = {str(e): theirs(system, people, scoring, epsilon=e) for e in (0.1, 0.15, 0.2)}
    rates = {epsilon: rate for epsilon, (rate, _) in results.items()}
    return {"advantage": results["0.1"][1], "winning_rate": rates}


def write(task: Task, items: list[Item]) -> None:
    def names(marks: Marks) -> str:
        return ",".join(label for label, mark in zip(task.labels, marks, strict=True) if mark)

    records, soft, each, hard = [], "", "", "id\tprediction\n"
    for key, item in enumerate(items, 1):
        record = {
            "text": {name: f"{name} number {key}" for name in task.texts},
            # VariErrNLI names an annotator once for each of their labels.
            "annotators": ",".join(who for who, v in item.votes.items() for _ in range(sum(v))),
            "annotations": {who: names(vote) for who, vote in item.votes.items()},
            "split": "test",
            "other_info": {"source": item.source},
        }
        records.append(f'"{key}": {json.dumps(record)}')
        hard += f"{key}\t{names(item.hard)}\n"
        if task.kind == "any":
            soft += f"{key}\t{[[round(1 - yes, 2), yes] for yes in item.soft]}\n"
            each += f"{key}\t{[list(own) for own in zip(*item.each.values(), strict=True)]}\n"
        else:
            soft += f"{key}\t{item.soft}\n"
            each += f"{key}\t[{', '.join(names(own) for own in item.each.values())}]\n"
    folder = FIXTURES / task.name
    folder.mkdir(parents=True, exist_ok=True)
    (FIXTURES / f"{task.name}_test.json").write_text("{\n" + ",\n".join(records) + "\n}\n")
    (folder / f"{task.name}_test_soft.tsv").write_text(soft)
    (folder / f"{task.name}_test_pe.tsv").write_text(each)
    (folder / "hard.tsv").write_text(hard)


def only_women(item: Item) -> Item:
    votes = {who: vote for who, vote in item.votes.items() if GENDERS[who] == "F"}
    return Item(item.source, votes, item.hard, item.soft, item.each)


def main() -> None:
    cells = json.loads(Path(sys.argv[1]).read_text())["cells"]
    theirs: dict[str, Any] = {}
    for cell in [cell for cell in cells if cell["cell_type"] == "code"][:2]:
        exec("".join(cell["source"]), theirs)  # noqa: S102
    expected = {}
    for task in TASKS:
        rng = random.Random(task.name)
        items = [invent(task, rng) for _ in range(ITEMS)]
        write(task, items)
        groups = {
            "all": items,
            "source=blog": [item for item in items if item.source == "blog"],
            "gender=F": [item for item in map(only_women, items) if item.votes],
        }
        expected[task.name] = {
            "metrics": {name: scores(task, own) for name, own in groups.items()},
            "alpha": alpha(task, items),
            "alt_test": alt_test(task, items, theirs["alt_test"]),
        }
    (FIXTURES / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    rows = "".join(f"{who},{gender}\n" for who, gender in GENDERS.items())
    (FIXTURES / "annotators.csv").write_text("annotator,gender\n" + rows)


if __name__ == "__main__":
    main()
