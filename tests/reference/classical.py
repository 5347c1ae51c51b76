"""Writes tests/fixtures/trained/classical.json from scikit-learn and XGBoost, on invented texts."""

import json
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import xgboost
from numpy.typing import NDArray
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB, MultinomialNB
from sklearn.svm import LinearSVC

Array: TypeAlias = NDArray[np.float64]

OUT = Path(__file__).parents[1] / "fixtures/trained/classical.json"
WORDS = [
    "Rain",
    "sun",
    "niño",
    "wind,",
    "a",
    "fog",
    "río",
    "snow!",
    "ice_9",
    "storm",
    "sunny",
]
TRAINING, UNSEEN = 40, 6
FEATURES = {
    "cleaning": "light",
    "words": [1, 2],
    "characters": [4, 5],
    "min_items": 2,
    "sublinear": True,
}


def tf_idf(texts: list[str]) -> Array:
    kinds = [("word", (1, 2)), ("char_wb", (4, 5))]
    vectorizers = [
        TfidfVectorizer(analyzer=kind, ngram_range=lengths, min_df=2, sublinear_tf=True)
        for kind, lengths in kinds
    ]
    return np.hstack([v.fit(texts[:TRAINING]).transform(texts).toarray() for v in vectorizers])


def softmax(margins: Array) -> Array:
    """Of two options there is one margin, and the other's score is zero."""
    if margins.ndim == 1:
        margins = np.stack([np.zeros_like(margins), margins], axis=1)
    powers: Array = np.exp(margins)
    return powers / powers.sum(axis=1, keepdims=True)


def scikit_learn(model: Any, rows: Array, weights: Array, shares: Array) -> Array:
    """Fits to shares by repeating each row under every option that has votes."""
    row, option = np.nonzero(shares)
    model.fit(rows[row], option, sample_weight=weights[row] * shares[row, option])
    if isinstance(model, LinearSVC):
        return softmax(model.decision_function(rows))
    return np.asarray(model.predict_proba(rows))


def boosted(rows: Array, weights: Array, shares: Array) -> Array:
    """Predicts the training rows only: elsewhere, columns of equal gain give different answers."""
    rows, options = rows[:TRAINING], shares.shape[1]
    prior = np.log(weights @ shares)
    settings: dict[str, Any] = {
        "tree_method": "exact",
        "max_depth": 3,
        "min_child_weight": 0.5,
    }
    if options == 2:
        settings["objective"] = "binary:logistic"
        labels, margin = shares[:, 1], np.full(TRAINING, prior[1] - prior[0])
    else:
        settings |= {"objective": "multi:softprob", "num_class": options}
        labels, margin = shares.argmax(axis=1), np.tile(prior, (TRAINING, 1))
    data = xgboost.DMatrix(rows, labels, weight=weights, base_margin=margin)
    margins = xgboost.train(settings, data, 5).predict(data, output_margin=True)
    return softmax(margins.astype(np.float64))


def main() -> None:
    random = np.random.default_rng(0)
    texts = [
        " ".join(random.choice(WORDS, random.integers(1, 8))) for _ in range(TRAINING + UNSEEN)
    ]
    rows = tf_idf(texts)
    split_votes = random.integers(0, 5, TRAINING) / 4
    problems = [
        np.stack([split_votes, 1 - split_votes], axis=1),
        np.eye(3)[random.integers(0, 3, TRAINING)],
    ]
    cases = []
    for shares in problems:
        weights = random.uniform(0.3, 1, TRAINING).round(3)
        models = [
            ("multinomial-nb", {"alpha": 0.5}, MultinomialNB(alpha=0.5)),
            ("bernoulli-nb", {"alpha": 2}, BernoulliNB(alpha=2)),
            ("linear-svc", {"c": 0.7}, LinearSVC(C=0.7, dual=False, tol=1e-10)),
            ("logistic", {"c": 3}, LogisticRegression(C=3, tol=1e-10, max_iter=1000)),
            (
                "boosted-trees",
                {"rounds": 5, "max_depth": 3, "min_child_weight": 0.5},
                None,
            ),
        ]
        for learner, settings, model in models:
            if model is None:
                answers = boosted(rows, weights, shares)
            else:
                answers = scikit_learn(model, rows, weights, shares)
            cases.append(
                {
                    "learner": learner,
                    "settings": settings,
                    "weights": weights.tolist(),
                    "shares": shares.tolist(),
                    "probabilities": answers.round(6).tolist(),
                }
            )
    reference = {
        "texts": texts,
        "training": TRAINING,
        "features": FEATURES,
        "rows": [[[int(at), round(row[at], 6)] for at in np.flatnonzero(row)] for row in rows],
        "cases": cases,
    }
    OUT.write_text(json.dumps(reference, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
