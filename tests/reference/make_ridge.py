"""Makes tests/fixtures/ridge.json: scikit-learn's weighted ridge regression on standardised
features, with more features than rows and with fewer."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

PENALTIES = [3.0, 30.0, 3000.0]


def case(rows: int, width: int) -> dict[str, Any]:
    random = np.random.default_rng(rows)
    # Like hidden states, they are correlated, and differ in mean and spread. One is constant.
    features = random.normal(size=(rows, 3)) @ random.normal(size=(3, width))
    features += random.normal(size=(rows, width))
    features = features * random.uniform(0.1, 3, width) + random.normal(0, 10, width)
    features[:, 0] = 7.3
    features = features.round(2)
    standardised = StandardScaler().fit_transform(features)
    problems = []
    for weights in [np.ones(rows), random.integers(0, 4, rows) / 4]:
        targets = (1 / (1 + np.exp(standardised[:, 1] + random.normal(size=rows)))).round(2)
        fits = [Ridge(alpha).fit(standardised, targets, weights) for alpha in PENALTIES]
        predictions = [fit.predict(standardised).round(5).tolist() for fit in fits]
        lists = {"weights": weights.tolist(), "targets": targets.tolist()}
        problems.append(lists | {"predictions": predictions})
    return {"features": features.tolist(), "penalties": PENALTIES, "problems": problems}


if __name__ == "__main__":
    out = Path(__file__).parent.parent / "fixtures/ridge.json"
    out.write_text(json.dumps([case(12, 270), case(270, 8)], separators=(",", ":")) + "\n")
