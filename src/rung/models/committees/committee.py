"""What all committees share: their mean probabilities and spread, and their use of folds."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import log_softmax, softmax

from rung.core.data import Data
from rung.core.diagnostics import optimised
from rung.core.features import Features
from rung.core.model import Fit
from rung.core.posterior import Drawer, Posterior, with_mean
from rung.inference.importance import Loo
from rung.validation.folds import deal_folds

# --------------------------------------------------------------------------------------------------
# A committee's probabilities, and their spread.

N_DRAWS = 1000


@dataclass(frozen=True)
class Committee(Posterior):
    """It has no posterior. Its draws vary the logits with the jackknife's covariance.

    That is how much the fit would vary between samples (Tukey, 1958). It does not hold its bias.
    """

    features: Features
    seed: int

    @property
    def shape(self) -> tuple[int, int]:
        return 1, N_DRAWS

    @abstractmethod
    def votes(self, phi: np.ndarray) -> np.ndarray:
        """(fold, row, class): what each fold's fit says, on the scale where they are averaged."""

    def logits(self, votes: np.ndarray) -> np.ndarray:
        return votes

    def proba(self, x: np.ndarray) -> np.ndarray:
        return self._proba(self.votes(self.features(x)))

    def drawer(self) -> Drawer:
        def draws(x: np.ndarray) -> np.ndarray:
            votes = self.votes(self.features(x))
            logits = self.logits(votes)
            centre = logits.mean(axis=0)
            shifts = np.tensordot(self._noise(len(votes)), logits - centre, 1)
            drawn = softmax(centre + shifts, axis=-1)[None]
            return with_mean(drawn, self._proba(votes), n_rounds=20)

        return draws

    def _noise(self, n_folds: int) -> np.ndarray:
        """(draw, fold): Student's t, since so few folds give only a rough covariance."""
        rng = np.random.default_rng(self.seed)
        freedom = max(n_folds - 1, 1)
        normal = rng.standard_normal((N_DRAWS, n_folds)) * np.sqrt(freedom / n_folds)
        return normal / np.sqrt(rng.chisquare(freedom, (N_DRAWS, 1)) / freedom)

    def _proba(self, votes: np.ndarray) -> np.ndarray:
        return softmax(self.logits(votes.mean(axis=0)), axis=-1)


# --------------------------------------------------------------------------------------------------
# What every committee does with its folds: score the rows held out, and choose a setting.

# Of fewer cases, a fit without a fifth is clearly worse than the whole. Of more, a third is spare.
_FEW_CASES = 75
_MANY_ROWS = 10_000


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
        overall = totals.sum(axis=0) + log_prior
        by_row = np.zeros(len(self.data.y))
        for scores, own, held in zip(log_scores, totals, self.held, strict=True):
            by_row[held > 0] += held[held > 0] * scores[np.argmax(overall - own)]
        return int(np.argmax(overall)), by_row / self.data.weight

    def fit_of(self, posterior: Posterior, log_score: np.ndarray, setting: str) -> Fit:
        method = f"{len(self.held)}-fold" + ("" if self.data.group is None else ", in whole groups")
        loo = partial(Loo, log_score, np.ones(len(log_score), dtype=bool), method)
        return Fit(posterior, optimised(True, setting), loo, leaves_groups_out=True)
