"""Times the trained baselines against scikit-learn, XGBoost and PyTorch at equal settings.

Both sides learn subtask 1.1 from the same cleaned tweets, on all cores. The classical times include
the TF-IDF features, and for harness no start-up or file reading, as for the peers. The LSTM reads
random 300-dimensional vectors; PyTorch gets the same length-sorted batches, padded, which is its
fastest way on a CPU.
"""

import argparse
import csv
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.naive_bayes import BernoulliNB, MultinomialNB
from sklearn.neural_network import MLPClassifier
from sklearn.svm import LinearSVC
from torch import Tensor, nn
from xgboost import XGBClassifier

Rows = list[tuple[str, int]]

TASK = 'name = "bench"\n[[subtasks]]\nname = "label"\nlabels = [{ name = "1" }, { name = "0" }]\n'
UNSEEN, WIDTH, BATCH, EPOCHS = 500, 300, 32, 3
FEATURES = 'features = [{ cleaning = "light" }]'
PEERS = {
    "multinomial-nb": (MultinomialNB(), ""),
    "bernoulli-nb": (BernoulliNB(), ""),
    "linear-svc": (LinearSVC(), ""),
    "mlp": (MLPClassifier(max_iter=10), "settings = [{ epochs = 10, held_out = 0 }]"),
    "boosted-trees": (XGBClassifier(), ""),
}
NETWORKS = {
    "plain": "units = 150, dense = 32",
    "attention": "projection = 120, units = 120",
}


def read(tweets: Path, gold: Path) -> Rows:
    labels = json.loads(gold.read_text())
    with tweets.open(newline="", encoding="utf-8") as file:
        labelled = [row for row in csv.DictReader(file) if row["id"] in labels]
    rows = {}
    for row in labelled:
        words = re.findall(r"\w\w+", re.sub(r"https?://\S+|@\w+", " ", row["tweet"]).lower())
        rows[" ".join(words)] = int(labels[row["id"]]["hard_label"] == "YES")
    return random.Random(0).sample(
        [row for row in rows.items() if row[0]], len(rows) - ("" in rows)
    )


def harness(binary: Path, folder: Path, keys: str) -> tuple[float, list[float]]:
    """The seconds of training from an empty cache, and each unseen text's probability of 1."""
    (folder / "models.toml").write_text(f'[bench]\nkind = "trained"\n{keys}\n')
    with tempfile.TemporaryDirectory() as scratch:
        command = (
            "run --model bench --task task.toml --train train.csv --data data.csv --raw --json"
        )
        printed = subprocess.check_output(
            [binary, *command.split(), "--out", f"{scratch}/run"],
            cwd=folder,
            env=os.environ | {"HARNESS_CACHE": scratch},
            stderr=subprocess.DEVNULL,
        )
        with open(f"{scratch}/run/predictions.csv", newline="") as file:
            answers = [float(row["label:1"]) for row in csv.DictReader(file)]
    return json.loads(printed)["stats"]["training_seconds"], answers


def peer(model: Any, train: Rows, unseen: Rows) -> tuple[float, Any]:
    start, vectorizer = time.perf_counter(), TfidfVectorizer()
    model.fit(
        vectorizer.fit_transform([text for text, _ in train]),
        [label for _, label in train],
    )
    seconds = time.perf_counter() - start
    rows = vectorizer.transform([text for text, _ in unseen])
    if isinstance(model, LinearSVC):
        return seconds, 1 / (1 + np.exp(-model.decision_function(rows)))
    return seconds, model.predict_proba(rows)[:, 1]


class Network(nn.Module):
    def __init__(self, attention: bool) -> None:
        super().__init__()
        self.attention = attention
        self.projection = nn.Linear(WIDTH, 120) if attention else nn.Identity()
        self.lstm = nn.LSTM(*((120, 120) if attention else (WIDTH, 150)), batch_first=True)
        dense = [nn.Linear(150, 32), nn.ReLU(), nn.Dropout(0.2), nn.Linear(32, 2)]
        self.head = nn.Linear(120, 2) if attention else nn.Sequential(*dense)
        self.dropout = nn.Dropout(0.2)

    def forward(self, words: Tensor, lengths: Tensor) -> Any:
        states = self.lstm(self.projection(words))[0]
        if not self.attention:
            return self.head(self.dropout(states[torch.arange(len(words)), lengths - 1]))
        real, states = (
            torch.arange(words.shape[1]) < lengths[:, None],
            self.dropout(states),
        )
        scores = (states @ states.mT).masked_fill(~real[:, None], -1e30)
        mixed = scores.softmax(2) @ states * real[..., None]
        return self.head(mixed.sum(1) / lengths[:, None])


def pytorch_epoch(
    architecture: str, train: Rows, vocabulary: dict[str, int], table: Tensor
) -> float:
    """The seconds of the fastest epoch."""
    network = Network(architecture == "attention")
    optimiser = torch.optim.Adam(network.parameters(), fused=True)
    rows = [(torch.tensor([vocabulary[w] for w in text.split()]), label) for text, label in train]
    times = []
    for _ in range(EPOCHS):
        start = time.perf_counter()
        random.shuffle(rows)
        for window in range(0, len(rows), 16 * BATCH):
            similar = sorted(rows[window : window + 16 * BATCH], key=lambda row: len(row[0]))
            for at in range(0, len(similar), BATCH):
                texts, labels = zip(*similar[at : at + BATCH], strict=True)
                words = table[nn.utils.rnn.pad_sequence(list(texts), batch_first=True)]
                scores = network(words, torch.tensor([len(text) for text in texts]))
                optimiser.zero_grad()
                torch.autograd.backward(nn.functional.cross_entropy(scores, torch.tensor(labels)))
                nn.utils.clip_grad_norm_(network.parameters(), 1.0)
                optimiser.step()
        times.append(time.perf_counter() - start)
    return min(times)


def classical(binary: Path, folder: Path, train: Rows, unseen: Rows) -> None:
    totals = np.zeros(2)
    for name, (model, keys) in PEERS.items():
        ours, answers = harness(binary, folder, f'learner = "{name}"\n{FEATURES}\n{keys}')
        theirs, expected = peer(model, train, unseen)
        same = np.mean((np.array(answers) > 0.5) == (expected > 0.5))
        gap = np.abs(answers - expected).max()
        print(
            f"| {name}, {theirs / ours:.1f}x | {ours:.3f} | {theirs:.3f} | {same:.1%} | {gap:.1e} |"
        )
        totals += [ours, theirs]
        # The last two learners are not the same algorithm on both sides.
        if same < 0.9 or (name not in ("mlp", "boosted-trees") and gap > 1e-4):
            sys.exit(f"the answers of {name} differ")
    print(f"| all five, {totals[1] / totals[0]:.1f}x | {totals[0]:.2f} | {totals[1]:.2f} | | |")


def recurrent(binary: Path, folder: Path, train: Rows) -> None:
    words = sorted({word for text, _ in train for word in text.split()})
    table = 0.3 * torch.randn(len(words), WIDTH)
    lines = np.column_stack([np.array(words, dtype=object), table.numpy()])
    np.savetxt(folder / "words.txt", lines, fmt=["%s"] + ["%.3f"] * WIDTH, encoding="utf-8")
    for name, sizes in NETWORKS.items():
        keys = (
            'learner = "lstm"\ncleaning = "light"\nheld_out = 0\nvectors.files.all = "words.txt"\n'
        )
        keys += f'network = {{ architecture = "{name}", {sizes} }}\n'
        # The difference leaves out reading the vectors.
        short, long = (harness(binary, folder, f"{keys}epochs = {n}")[0] for n in (1, 1 + EPOCHS))
        theirs = pytorch_epoch(name, train, {word: at for at, word in enumerate(words)}, table)
        print(f"| LSTM epoch, {name} | {(long - short) / EPOCHS:.2f} | {theirs:.2f} | | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tweets", type=Path, help="a CSV file with the columns id and tweet")
    parser.add_argument("gold", type=Path, help="their hard gold for 1.1, in the 2023 format")
    parser.add_argument("--harness", type=Path, default=Path("target/release/harness"))
    parser.add_argument("--only", choices=["classical", "lstm"])
    arguments = parser.parse_args()
    rows = read(arguments.tweets, arguments.gold)
    train, unseen = rows[UNSEEN:], rows[:UNSEEN]
    print(f"{len(train)} training tweets\n")
    print("| Learner | harness, s | Peer, s | Same label | Largest gap in probability |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "task.toml").write_text(TASK)
        for name, part in (("train.csv", train), ("data.csv", unseen)):
            with (folder / name).open("w", newline="", encoding="utf-8") as file:
                numbered = ((at, *row) for at, row in enumerate(part))
                csv.writer(file).writerows([("id", "text", "label"), *numbered])
        if arguments.only != "lstm":
            classical(arguments.harness.resolve(), folder, train, unseen)
        if arguments.only != "classical":
            recurrent(arguments.harness.resolve(), folder, train)


if __name__ == "__main__":
    main()
