"""What every committee does with its folds: score the rows held out, and choose a setting."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import log_softmax

from rung.core.data import Data
from rung.core.diagnostics import optimised
from rung.core.folds import deal_folds
from rung.core.loo import Loo
from rung.core.model import Fit
from rung.core.posterior import Posterior

# Of fewer cases, a fit without a fifth is clearly worse than the whole. Of more, a third is spare.
_FEW_CASES, _MANY_ROWS = 75, 10_000


@dataclass(frozen=True)
class Folds:
    """`held` is (fold, row). A piece is the part of a row that one fold holds, fold after fold."""

    data: Data
    held: np.ndarray

    @classmethod
    def deal(cls, rng: np.random.Generator, data: Data) -> "Folds":
        n_folds = 10 if data.cases.sum() < _FEW_CASES else 5 if len(data.y) < _MANY_ROWS else 3
        return cls(data, deal_folds(rng, data, n_folds, stratified=False))

    def kept(self, fold: int) -> np.ndarray:
        """Each row's weight in the fit without this fold."""
        return np.maximum(self.data.weight - self.held[fold], 0)

    def class_shares(self, fold: int) -> np.ndarray:
        """In the fit without this fold, with half a case more of each."""
        counts = np.bincount(self.data.y, self.kept(fold), self.data.n_classes) + 0.5
        return counts / counts.sum()

    def log_scores(self, fold: int, logits: np.ndarray) -> np.ndarray:
        """From (..., piece, class) logits of one fold, the log probability of each one's label."""
        y = self.data.y[self.held[fold] > 0]
        return log_softmax(logits, axis=-1)[..., np.arange(len(y)), y]

    def choose(
        self, log_scores: list[np.ndarray], log_prior: np.ndarray | float = 0.0
    ) -> tuple[int, np.ndarray]:
        """The best setting, from each fold's (setting, piece) scores, and each row's score.

        A fold is scored at the setting that the other folds choose, so choosing does not flatter.
        """
        totals = np.array([s @ h[h > 0] for s, h in zip(log_scores, self.held, strict=True)])
        overall, by_row = totals.sum(axis=0) + log_prior, np.zeros(len(self.data.y))
        for scores, own, held in zip(log_scores, totals, self.held, strict=True):
            by_row[held > 0] += held[held > 0] * scores[np.argmax(overall - own)]
        return int(np.argmax(overall)), by_row / self.data.weight

    def fit_of(self, posterior: Posterior, log_score: np.ndarray, setting: str) -> Fit:
        method = f"{len(self.held)}-fold" + ("" if self.data.group is None else ", in whole groups")
        loo = partial(Loo, log_score, np.ones(len(log_score), dtype=bool), method)
        return Fit(posterior, optimised(True, setting), loo, leaves_groups_out=True)
