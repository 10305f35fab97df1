"""Prediction sets, calibrated on left-out scores (Sadinle, Lei and Wasserman, 2019).

A set holds each label whose probability reaches a threshold. That is as high as it can be while the
true labels of enough left-out cases would have reached it.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from rung.core.data import Data, effective_size, mean_and_error
from rung.core.scoring import HeldOutScores
from rung.core.soundness import POSITIVE, check_array, check_range, check_rising, require

# Scores are kept to so many steps for each unit of log odds.
_STEPS = 32
_MOST_LOG_ODDS = 15


@dataclass(frozen=True)
class ConformalScores:
    """Rising probabilities of left-out true labels, and the share of the weight `below` each.

    `n_units` is how many independent cases or groups they are worth. `by_label` is their mean for
    each true label, or NaN. Only a fit's own profile needs that, so it is not saved.
    """

    proba: np.ndarray
    below: np.ndarray
    n_units: float
    by_label: np.ndarray | None = None

    @classmethod
    def of(cls, rows: Data, log_score: np.ndarray) -> "ConformalScores":
        own = np.minimum(np.exp(log_score), 1)
        proba, which = np.unique(_rounded_down(own), return_inverse=True)
        mass = np.bincount(which, rows.weight) / rows.weight.sum()
        below = np.append(0, np.cumsum(mass)[:-1])
        totals = np.bincount(rows.y, rows.weight * own, rows.n_classes)
        by_label = totals / np.where(rows.class_weight > 0, rows.class_weight, np.nan)
        return cls(proba, below, effective_size(rows.weight, rows.clusters), by_label)

    def rounded(self) -> "ConformalScores":
        """As `of` leaves them. Those of formats 7 and 8 were exact."""
        proba, first = np.unique(_rounded_down(self.proba), return_index=True)
        return replace(self, proba=proba, below=self.below[first])

    def or_lower(self, other: "ConformalScores") -> "ConformalScores":
        """Scores whose thresholds are low enough for both."""
        proba = np.union1d(self.proba, other.proba)
        below = [np.append(s.below, 1)[np.searchsorted(s.proba, proba)] for s in (self, other)]
        return ConformalScores(proba, np.maximum(*below), min(self.n_units, other.n_units))

    def threshold(self, coverage: float) -> float:
        """The new case counts as one more unit, which may be missed. So few units give 0."""
        allowed = ((1 - coverage) * (self.n_units + 1) - 1) / self.n_units
        return float(np.append(0, self.proba)[np.searchsorted(self.below, allowed + 1e-12)])

    def log_loss(self) -> HeldOutScores:
        """Each probability is taken from the middle of its step."""
        losses = -np.log(expit(logit(self.proba) + 0.5 / _STEPS).clip(1e-15))
        mean, error = mean_and_error(losses, np.diff(self.below, append=1).clip(0) * self.n_units)
        return HeldOutScores({"log_loss": mean, "log_loss_se": error}, self.n_units, self.n_units)

    def check(self) -> None:
        require(len(self.proba) > 0, "there are no left-out scores")
        check_rising("the left-out scores", self.proba, self.below.shape)
        check_rising("the shares below the left-out scores", self.below, self.proba.shape)
        check_array("the left-out scores", self.proba, self.below.shape, 0, 1)
        check_range("the share below a left-out score", self.below, 0, 1.001)
        check_range("the number of left-out cases", self.n_units, POSITIVE)


def _rounded_down(p: np.ndarray) -> np.ndarray:
    """A guessed row's score can be worked out from the model, so an exact one would confirm it."""
    steps = np.floor(np.minimum(logit(p), _MOST_LOG_ODDS) * _STEPS + 1e-6)
    return np.asarray(expit(steps / _STEPS))


def label_sets(p: np.ndarray, threshold: float, ordered: bool) -> np.ndarray:
    """(row, label). The most probable is always in, and so is any rank between two that are."""
    inside = p >= np.minimum(threshold, p.max(axis=1, keepdims=True))
    if ordered:
        from_top = np.logical_or.accumulate(inside[:, ::-1], axis=1)[:, ::-1]
        return np.logical_or.accumulate(inside, axis=1) & from_top
    return inside
