"""Writes tests/fixtures/prevalence.json: seeded predictions, and ppi-python's estimates."""

import json
from pathlib import Path

import numpy as np
from ppi_py import ppi_mean_ci, ppi_mean_pointestimate

OUT = Path(__file__).parents[1] / "fixtures/prevalence.json"

# A good classifier, a timid one, a useless one, one that is always wrong, and shares of six votes.
CASES = [(3.0, 1), (0.8, 1), (0.0, 1), (-2.0, 1), (3.0, 6)]


def main() -> None:
    random, cases = np.random.default_rng(0), []
    for skill, votes in CASES:
        gold = random.binomial(votes, random.beta(1, 2, 400)) / votes
        noise = random.normal(0, 0.3 + abs(skill) / 4, 400)
        predicted = (1 / (1 + np.exp(-(skill * (gold - 0.5) + noise)))).round(2)
        parts = (gold[:150], predicted[:150], predicted[150:])
        ends = ppi_mean_ci(*parts, alpha=0.05)
        expected = [value.item() for value in (ppi_mean_pointestimate(*parts), *ends)]
        labelled = list(zip(gold[:150], predicted[:150], strict=True))
        cases.append([labelled, list(predicted[150:]), expected])
    OUT.write_text("[\n" + ",\n".join(json.dumps(case) for case in cases) + "\n]\n")


if __name__ == "__main__":
    main()
