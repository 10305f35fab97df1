"""Kinds of truth, of any number of rows, and how well a model's intervals hold them.

Each kind gives the true probabilities of rows whose inputs lie between 0 and 1. Defaults are chosen
on the `TUNING` kinds. The `FINAL` ones serve only final runs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, softmax

from simulations import Figures

# Nearer to 0 or 1 than this, a probability is not judged: such intervals are all narrow.
_LEAST_JUDGED = 0.02


class Truth(NamedTuple):
    """In a `rule_like` table, the first input is a flag and the third is nearly the second."""

    proba: Callable[[np.ndarray], np.ndarray]
    n_inputs: int
    ordered: bool = False
    rule_like: bool = False

    def rows(self, rng: np.random.Generator, n_rows: int) -> tuple[pd.DataFrame, np.ndarray]:
        """Inputs, and their true probabilities."""
        x = rng.random((n_rows, self.n_inputs))
        if self.rule_like:
            x[:, 0] = x[:, 0] < 0.4
            x[:, 2] = x[:, 1] + 0.01 * rng.normal(size=n_rows)
        return pd.DataFrame(x).add_prefix("x"), self.proba(x)

    def table(self, rng: np.random.Generator, n_rows: int) -> tuple[pd.DataFrame, np.ndarray]:
        """Inputs and labels."""
        x, proba = self.rows(rng, n_rows)
        return x, rng.multinomial(1, proba).argmax(axis=1)


def judged(model: Any, new: pd.DataFrame, truth: np.ndarray) -> Figures:
    """The coverage of 90% intervals, their interval score, and the log loss above the truth's.

    The interval score is the width plus 20 times any miss (Gneiting and Raftery, 2007).
    """
    table = model.predict_table(new, interval=0.9)
    low, high, p = (table.filter(regex=f"^{part}_").to_numpy() for part in ("low", "high", "p"))
    miss = np.maximum(low - truth, 0) + np.maximum(truth - high, 0)
    counted = np.minimum(truth, 1 - truth) >= _LEAST_JUDGED
    figures = {"excess loss": float(np.sum(truth * np.log(truth.clip(1e-300) / p)) / len(p))}
    if counted.any():
        figures["coverage"] = float(np.mean(miss[counted] == 0))
        figures["interval score"] = float(np.mean((high - low + 20 * miss)[counted]))
    return figures


def friedman_score(x: np.ndarray) -> np.ndarray:
    """Friedman's (1991) test function of the first five inputs, centred and scaled."""
    f = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2
    return (f + 10 * x[:, 3] + 5 * x[:, 4] - 14.4) / 4


def _binary(p: np.ndarray) -> np.ndarray:
    return np.column_stack([1 - p, p])


def _ranks(score: np.ndarray, cuts: Any, spread: Any = 1.0) -> np.ndarray:
    return np.diff(expit((np.array(cuts) - score[:, None]) / spread), prepend=0, append=1)


def _steps(x: np.ndarray) -> np.ndarray:
    score = 2 * (x[:, 0] > 0.4) - 2.5 * (x[:, 1] > 0.7) + 1.5 * (x[:, 2] > 0.5) * (x[:, 3] < 0.6)
    return _ranks(score, [-1, 0.7, 2.4])


def _three_classes(x: np.ndarray) -> np.ndarray:
    scores = [4 * x[:, 0] - 2, 2 * np.sin(5 * x[:, 1]), 6 * x[:, 0] * x[:, 2] - 1.5]
    return softmax(np.column_stack(scores), axis=1)


def _nine_ranks(x: np.ndarray) -> np.ndarray:
    score = 6 * x[:, 0] * x[:, 1] + 4 * np.abs(x[:, 2] - 0.4) - 2 * (x[:, 3] > 0.6) + 2 * x[:, 4]
    return _ranks(1.5 * (score - 2.7), np.linspace(-5, 5, 8))


def _by_rules(conditions: list[np.ndarray], labels: list[int], otherwise: np.ndarray) -> np.ndarray:
    """The first rule that holds sets the label, but for one row in 200."""
    n_classes = otherwise.shape[1]
    sure = 0.995 * np.eye(n_classes) + 0.005 / n_classes
    return np.select([each[:, None] for each in conditions], list(sure[labels]), otherwise)


def _rules(x: np.ndarray) -> np.ndarray:
    """Two classes. Rules decide four rows in five, and a steep score the others."""
    flag, p = x[:, 0] > 0.5, expit(12 * x[:, 4] - 8 * x[:, 5] - 2)
    conditions = [flag & (x[:, 1] < 0.55), x[:, 3] > 0.7, (x[:, 6] < 0.3) & (x[:, 1] > 0.4)]
    return _by_rules([*conditions, x[:, 7] < 0.5], [1, 0, 1, 0], _binary(p))


def _tiers(x: np.ndarray) -> np.ndarray:
    """Four ranks, of which rules decide three rows in four."""
    flag = x[:, 0] > 0.5
    conditions = [flag & (x[:, 1] < 0.55), x[:, 3] > 0.7, ~flag & (x[:, 1] > 0.6), x[:, 6] < 0.3]
    return _by_rules(conditions, [3, 0, 1, 2], _ranks(10 * x[:, 4] - 5, [-4, 0, 4]))


def _routes(x: np.ndarray) -> np.ndarray:
    """Three unordered classes, which rules decide for every row."""
    flag = x[:, 0] > 0.5
    conditions = [flag & (x[:, 1] < 0.55), (x[:, 3] > 0.6) & (x[:, 4] > 0.3), x[:, 1] > 0.8]
    last = [x[:, 5] + x[:, 6] < 0.7, np.ones(len(x), bool)]
    return _by_rules(conditions + last, [2, 1, 2, 1, 0], np.zeros((len(x), 3)))


def _spreading(x: np.ndarray) -> np.ndarray:
    """One input sets how far the ranks scatter."""
    score = 4 * x[:, 0] + 2 * np.sin(4 * x[:, 1]) - 3
    return _ranks(score, [-2, -0.6, 0.6, 2], np.exp(x[:, [2]] - 0.5))


def _network(x: np.ndarray) -> np.ndarray:
    """Four classes, from a small neural network with fixed weights."""
    rng = np.random.default_rng(0)
    hidden = np.tanh((x[:, :6] - 0.5) @ rng.normal(0, 1.5, (6, 8)) + rng.normal(0, 0.5, 8))
    return softmax(hidden @ rng.normal(0, 0.8, (8, 4)), axis=1)


def _branches(x: np.ndarray) -> np.ndarray:
    """A decision tree of six leaves."""
    left = np.where(x[:, 1] < 0.3, 0.1, np.where(x[:, 2] < 0.6, 0.35, 0.7))
    right = np.where(x[:, 3] > 0.75, 0.2, np.where(x[:, 1] < 0.5, 0.9, 0.6))
    return _binary(np.where(x[:, 0] < 0.55, left, right))


def _rare(x: np.ndarray) -> np.ndarray:
    """One row in twelve has the label. Three of the twenty inputs matter."""
    return _binary(expit(3 * x[:, 0] ** 2 + 2 * np.sqrt(x[:, 1]) * (x[:, 2] > 0.3) - 4.9))


TUNING = {
    "linear": Truth(lambda x: _ranks((x[:, :3] - 0.5) @ [5, -3, 2], [-1.5, 0, 1.5]), 5, True),
    "friedman": Truth(lambda x: _binary(ndtr(friedman_score(x))), 10),
    "five ranks": Truth(lambda x: _ranks(1.7 * friedman_score(x), [-3, -1, 1, 3]), 10, True),
    "nine ranks": Truth(_nine_ranks, 8, True),
    "steps": Truth(_steps, 6, True),
    "rings": Truth(lambda x: _binary(expit(2 * np.cos(9 * np.hypot(*(x[:, :2] - 0.5).T)))), 3),
    "three classes": Truth(_three_classes, 5),
    "rules": Truth(_rules, 8, rule_like=True),
    "tiers": Truth(_tiers, 8, ordered=True, rule_like=True),
    "routes": Truth(_routes, 8, rule_like=True),
}
FINAL = {
    "spreading": Truth(_spreading, 6, True),
    "network": Truth(_network, 8),
    "branches": Truth(_branches, 7),
    "rare": Truth(_rare, 20),
}
TRUTHS = TUNING | FINAL
