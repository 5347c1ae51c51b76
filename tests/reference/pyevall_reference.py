"""Scores as PyEvALL 0.2.11 computes them, laid out like `harness score --json`."""

import copy
import json
import random
import tempfile
from pathlib import Path
from typing import Any

from pyevall.evaluation import PyEvALLEvaluation  # type: ignore

Values = dict[str, Any]
"""A hard or soft value by id."""

CATEGORIES = [
    "IDEOLOGICAL-INEQUALITY",
    "STEREOTYPING-DOMINANCE",
    "OBJECTIFICATION",
    "SEXUAL-VIOLENCE",
    "MISOGYNY-NON-SEXUAL-VIOLENCE",
]
INTENTIONS = ["DIRECT", "REPORTED", "JUDGEMENTAL"]


class Subtask:
    """What PyEvALL needs to know about one subtask."""

    def __init__(
        self,
        name: str,
        labels: list[str],
        hierarchy: Any,
        minority: str,
        several: bool = False,
    ) -> None:
        self.name, self.labels, self.hierarchy = name, labels, hierarchy
        self.minority, self.several = minority, several

    def weights(self, hard: str | list[str]) -> dict[str, float]:
        """A hard value as a soft one."""
        chosen = hard if isinstance(hard, list) else [hard]
        return {label: float(label in chosen) for label in self.labels}

    def random_prediction(self, rng: random.Random) -> Values:
        """A 2023 record, with exact zeros and tiny weights among the ordinary ones."""
        weights = [rng.choice([0.0, 1e-9, rng.random(), rng.random()]) for _ in self.labels]
        if self.several:
            hard: str | list[str] = rng.sample(self.labels, rng.randint(1, 3))
        else:
            hard = rng.choice(self.labels)
            weights = [weight / (sum(weights) or 1) for weight in weights]
        return {
            "hard_label": hard,
            "soft_label": dict(zip(self.labels, weights, strict=True)),
        }


EXIST = [
    Subtask("sexism", ["YES", "NO"], None, "YES"),
    Subtask("intention", [*INTENTIONS, "NO"], {"YES": INTENTIONS, "NO": []}, "REPORTED"),
    Subtask(
        "category",
        [*CATEGORIES, "NO"],
        {"YES": CATEGORIES, "NO": []},
        "SEXUAL-VIOLENCE",
        True,
    ),
]


def evaluate(subtask: Subtask, gold: Values, predicted: Values, metrics: list[str]) -> Values:
    """PyEvALL's result for each metric, through its public interface."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, "pred.json"), Path(folder, "gold.json")]
        for path, values in zip(paths, (predicted, gold), strict=True):
            records = [{"test_case": "T", "id": key, "value": v} for key, v in values.items()]
            path.write_text(json.dumps(records))
        options: Values = {"log_level": "none"}
        if subtask.hierarchy:
            options["hierarchy"] = copy.deepcopy(subtask.hierarchy)
        report = PyEvALLEvaluation().evaluate(*map(str, paths), metrics, **options).report
    return {name: report["metrics"][name]["results"]["test_cases"][0] for name in metrics}


def scores(subtask: Subtask, hard: Values, soft: Values, predicted: Values, norms: bool) -> Values:
    """Every metric of 2023-format predictions. `norms` adds the hard-soft and 2023 norms."""
    chosen = {key: record["hard_label"] for key, record in predicted.items()}
    weights = {key: record["soft_label"] for key, record in predicted.items()}
    names = {"ICM": "icm", "ICMNorm": "icm_norm", "FMeasure": "macro_f1_pyevall"}
    found = evaluate(subtask, hard, chosen, list(names))
    result = {names[name]: value["average"] for name, value in found.items()}
    result["f1_pyevall"] = found["FMeasure"]["classes"]
    # PyEvALL counts a prediction for a tied item as a false positive, unless it is removed.
    untied = evaluate(subtask, hard, {key: chosen[key] for key in hard}, ["FMeasure"])["FMeasure"]
    result |= {"macro_f1": untied["average"], "f1": untied["classes"]}

    names = {"ICMSoft": "icm_soft", "ICMSoftNorm": "icm_soft_norm"}
    names |= {} if subtask.several else {"CrossEntropy": "cross_entropy"}
    found = evaluate(subtask, soft, weights, list(names))
    result |= {names[name]: value["average"] for name, value in found.items()}

    def one(metric: str, gold: Values, values: Values) -> float:
        return float(evaluate(subtask, gold, values, [metric])[metric]["average"])

    hardened = {key: subtask.weights(value) for key, value in chosen.items()}
    result["icm_hard_soft"] = one("ICMSoft", soft, hardened)
    if norms:
        result["icm_hard_soft_norm"] = one("ICMSoftNorm", soft, hardened)
        minority = [subtask.minority] if subtask.several else subtask.minority
        for metric, gold, floor, keys in (
            ("ICM", hard, minority, ["icm"]),
            ("ICMSoft", soft, subtask.weights(minority), ["icm_soft", "icm_hard_soft"]),
        ):
            top, bottom = (
                one(metric, gold, gold),
                one(metric, gold, dict.fromkeys(gold, floor)),
            )
            result |= {f"{key}_norm_2023": (result[key] - bottom) / (top - bottom) for key in keys}
    return result


def by_language(
    subtask: Subtask, sides: list[Values], languages: dict[str, str], norms: bool
) -> Values:
    """Scores overall and per language. `sides` is hard gold, soft gold and predictions."""
    result = {}
    for code in ["all", *sorted(set(languages.values()))]:
        hard, soft, predicted = (
            {key: value for key, value in side.items() if code in ("all", languages[key])}
            for side in sides
        )
        result[code] = scores(subtask, hard, soft, predicted, norms)
    return result
