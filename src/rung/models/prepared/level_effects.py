"""The effects of many categories, partially pooled: random intercepts in a cumulative logit model.

The other inputs enter linearly, so that a category is not credited with what they explain. The fit
is by penalised quasi-likelihood (Breslow and Clayton, 1993).
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from rung.core.cumulative import first_cuts, interval, sums_with_offset, with_unseen_levels
from rung.core.links import LOGIT
from rung.core.newton import find_mode

_N_ROUNDS = 8
_N_FOLD_STEPS = 5
_LONGEST_STEP = 2.0
_VARIANCES = np.append(0, np.geomspace(0.002, 25, 80))


@dataclass
class LevelEffects:
    """`codes` has each pooled input's category for every row, and `sizes` how many there are."""

    phi: np.ndarray
    y: np.ndarray
    n_classes: int
    codes: list[np.ndarray]
    sizes: list[int]

    def fit(self, weight: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each input's effects, and their standard deviations."""
        n_cuts = self.n_classes - 1
        point = np.append(
            first_cuts(LOGIT, np.bincount(self.y, weight, self.n_classes)),
            np.zeros(self.phi.shape[1]),
        )
        precisions = np.where(np.arange(len(point)) < n_cuts, 1e-3, 1 + self.phi.shape[1] / 4)
        effects = [np.zeros(size) for size in self.sizes]
        deviations, self.variances = list(effects), [0.0] * len(effects)
        for _ in range(_N_ROUNDS):
            with_offset = np.column_stack([self.phi, self._total(effects)])
            rows = with_unseen_levels(with_offset, self.y, weight, self.n_classes)
            point = find_mode(partial(sums_with_offset, LOGIT, *rows), precisions, point).point
            self.cuts, self.score = point[:n_cuts], self.phi @ point[n_cuts:]
            for index in range(len(effects)):
                shift, precision = self._sites(effects, index, weight)
                self.variances[index] = variance = _likeliest_variance(shift, precision)
                effects[index] = _stepped(effects[index], shift, precision, variance)
                deviations[index] = np.sqrt(variance / (1 + variance * precision))
        return list(zip(effects, deviations, strict=True))

    def refit(self, weight: np.ndarray) -> list[np.ndarray]:
        """After `fit`, the effects alone for other weights. They start from 0, to forget it."""
        effects = [np.zeros(size) for size in self.sizes]
        for _ in range(_N_FOLD_STEPS):
            for index, variance in enumerate(self.variances):
                if variance:
                    sites = self._sites(effects, index, weight)
                    effects[index] = _stepped(effects[index], *sites, variance)
        return effects

    def _total(self, effects: list[np.ndarray]) -> np.ndarray:
        return np.sum(
            [each[codes] for each, codes in zip(effects, self.codes, strict=True)], axis=0
        )

    def _sites(
        self, effects: list[np.ndarray], index: int, weight: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each category's likelihood of its effect u, as exp(shift u - precision u^2 / 2)."""
        rows = interval(LOGIT, self.cuts, self.y, self.score + self._total(effects))
        slope = rows.at_lower - rows.at_upper
        curvature = slope**2 - rows.at_upper * rows.upper_bend + rows.at_lower * rows.lower_bend
        gradient, precision = (
            np.bincount(self.codes[index], weight * each, self.sizes[index])
            for each in (slope, np.maximum(curvature, 0))
        )
        return gradient + precision * effects[index], precision


def _likeliest_variance(shift: np.ndarray, precision: np.ndarray) -> float:
    evidence = [
        np.sum(variance * shift**2 / (1 + variance * precision) - np.log1p(variance * precision))
        for variance in _VARIANCES
    ]
    return float(_VARIANCES[np.argmax(evidence)])


def _stepped(
    effect: np.ndarray, shift: np.ndarray, precision: np.ndarray, variance: float
) -> np.ndarray:
    wanted = variance * shift / (1 + variance * precision)
    return effect + np.clip(wanted - effect, -_LONGEST_STEP, _LONGEST_STEP)
