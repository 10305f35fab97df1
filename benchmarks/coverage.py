"""Generated problems whose true probabilities are known."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, softmax

import rung
from benchmarks.datasets import friedman_score
from benchmarks.runner import Job, Result


def _binary(p: np.ndarray) -> np.ndarray:
    return np.column_stack([1 - p, p])


def _ranks(score: np.ndarray) -> np.ndarray:
    return np.diff(expit(np.array([-3, -1, 1, 3]) - score[:, None]), prepend=0, append=1)


def _three_classes(x: np.ndarray) -> np.ndarray:
    scores = [4 * x[:, 0] - 2, 2 * np.sin(5 * x[:, 1]), 6 * x[:, 0] * x[:, 2] - 1.5]
    return softmax(np.column_stack(scores), axis=1)


# Training rows, inputs, and the true probabilities.
PROBLEMS = {
    "linear": (300, 5, lambda x: _binary(expit((x - 0.5) @ [5, -3, 2, 0, 0]))),
    "friedman": (1000, 10, lambda x: _binary(ndtr(friedman_score(x)))),
    "steps": (
        600,
        4,
        lambda x: _binary(expit(2 * (x[:, 0] > 0.4) - 3 * (x[:, 1] > 0.7) * x[:, 2])),
    ),
    "rings": (800, 3, lambda x: _binary(expit(2 * np.cos(9 * np.hypot(*(x[:, :2] - 0.5).T))))),
    "three classes": (600, 5, _three_classes),
    "five ranks": (800, 10, lambda x: _ranks(1.7 * friedman_score(x))),
}

# For unordered labels, and for ranks.
KINDS = {
    "mars": (rung.MARSClassifier, rung.OrdinalMARS),
    "stack": (rung.StackClassifier, rung.OrdinalStack),
}


def work(data: Path, job: Job) -> Result:
    warnings.simplefilter("ignore")
    n_rows, n_inputs, truth = PROBLEMS[job.set]
    rng = np.random.default_rng(job.partition)
    x, new = rng.random((n_rows, n_inputs)), rng.random((500, n_inputs))
    kind = KINDS[job.model]["ranks" in job.set]
    model = kind(random_state=0, n_jobs=1).fit(x, rng.multinomial(1, truth(x)).argmax(axis=1))
    return {"coverage": covered(model, new, truth(new))}


def covered(model: Any, new: np.ndarray | pd.DataFrame, truth: np.ndarray) -> float:
    """The % of the true probabilities of new rows that lie in their 90% intervals."""
    table: pd.DataFrame = model.predict_table(new, interval=0.9)
    low, high = (table.filter(like=end).to_numpy() for end in ("low_", "high_"))
    return float(100 * np.mean((low <= truth) & (truth <= high)))
