"""A committee's probabilities, and their spread."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from rung.core.features import Features
from rung.core.posterior import Drawer, Posterior, with_mean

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
        rng, freedom = np.random.default_rng(self.seed), max(n_folds - 1, 1)
        normal = rng.standard_normal((N_DRAWS, n_folds)) * np.sqrt(freedom / n_folds)
        return normal / np.sqrt(rng.chisquare(freedom, (N_DRAWS, 1)) / freedom)

    def _proba(self, votes: np.ndarray) -> np.ndarray:
        return softmax(self.logits(votes.mean(axis=0)), axis=-1)
