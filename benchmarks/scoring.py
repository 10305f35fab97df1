"""Fits one contestant on one partition and scores it, the same way for all."""

import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import datasets, peers
from benchmarks.datasets import Split
from benchmarks.runner import Job, Result

# A forest says "impossible" now and then; one such row should not decide a mean log loss.
FLOOR = 1e-6


def scores(y: np.ndarray, p: np.ndarray) -> Result:
    """Error, absolute error of the median, log loss and ranked probability score."""
    below = np.cumsum(p, axis=1)[:, :-1]
    truly_below = y[:, None] <= np.arange(p.shape[1] - 1)
    return {
        "error": float(100 * np.mean(p.argmax(axis=1) != y)),
        "mae": float(np.mean(np.abs((below < 0.5).sum(axis=1) - y))),
        "log_loss": float(-np.mean(np.log(np.maximum(p[np.arange(len(y)), y], FLOOR)))),
        "rps": float(np.mean((below - truly_below) ** 2)),
    }


def with_unseen(p: np.ndarray, split: Split) -> np.ndarray:
    """Gives each class absent from training the probability of half a row."""
    full = np.full((len(p), split.n_classes), 0.5 / len(split.y_train))
    full[:, np.unique(split.y_train)] = p
    return full / full.sum(axis=1, keepdims=True)


def as_categories(split: Split) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The inputs with plain names and text as categories, which the boosters need."""
    both = pd.concat([split.x_train, split.x_test])
    both.columns = [f"x{i}" for i in range(both.shape[1])]
    both = both.astype(dict.fromkeys(both.select_dtypes(exclude="number"), "category"))
    return both[: len(split.y_train)], both[len(split.y_train) :]


def score_peer(data: Path, job: Job) -> Result:
    warnings.simplefilter("ignore")
    split = datasets.load(data, job.set, job.partition)
    x_train, x_test = as_categories(split)
    seen, codes = np.unique(split.y_train, return_inverse=True)
    model = peers.ORDERED[job.model]()
    start = time.process_time()
    model.fit(x_train, codes)
    timing = {"seconds": time.process_time() - start}
    if hasattr(model, "predict_proba"):
        return scores(split.y_test, with_unseen(model.predict_proba(x_test), split)) | timing
    labels = scores(split.y_test, np.eye(split.n_classes)[seen[model.predict(x_test).astype(int)]])
    return {"error": labels["error"], "mae": labels["mae"]} | timing
