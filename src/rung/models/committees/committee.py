"""What all committees share: their mean probabilities and spread, and their use of folds."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import log_softmax, softmax

from rung.core.data import Data
from rung.core.diagnostics import optimised
from rung.core.features import Features
from rung.core.model import Fit
from rung.core.posterior import Drawer, Posterior, with_mean
from rung.inference.importance import Loo
from rung.validation.folds import Folds
from rung.validation.held_out import N_FOLDS, common_folds

N_DRAWS = 1000
# Of so many rows, a third is spare, and so three folds do.
_MANY_ROWS = 10_000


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
        noise = cache(self._noise)

        def draws(x: np.ndarray) -> np.ndarray:
            votes = self.votes(self.features(x))
            logits = self.logits(votes)
            centre = logits.mean(axis=0)
            shifts = np.tensordot(noise(len(votes)), logits - centre, 1)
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


@dataclass(frozen=True)
class CommitteeFit(Fit):
    """`log_score` is each row's, from the fits of the `folds` that held it out."""

    posterior: Committee
    folds: Folds
    log_score: np.ndarray

    @classmethod
    def of(
        cls, posterior: Committee, folds: Folds, log_score: np.ndarray, setting: str
    ) -> "CommitteeFit":
        """`setting` names what the folds chose."""
        return cls(posterior, optimised(True, setting), folds, log_score)

    @property
    def leaves_groups_out(self) -> bool:
        return True

    def leave_one_out(self, data: Data) -> Loo:
        loo = Loo(self.log_score, np.ones(len(data.y), dtype=bool), self.folds.method)
        if data.n_classes == 2:
            return loo
        committee = self.posterior
        by_fold = softmax(committee.logits(committee.votes(committee.features(data.x))), axis=-1)
        return loo._replace(others=np.einsum("fr,frc->rc", self.folds.held, by_fold))


def committee_folds(data: Data) -> Folds:
    """A committee has one fit for each of these."""
    return common_folds(data, N_FOLDS if len(data.y) < _MANY_ROWS else 3)


def label_scores(folds: Folds, fold: int, logits: np.ndarray) -> np.ndarray:
    """From (..., piece, class) logits of one fold, the log probability of each piece's label."""
    y = folds.data.y[folds.held[fold] > 0]
    return log_softmax(logits, axis=-1)[..., np.arange(len(y)), y]


def choose_setting(
    folds: Folds, log_scores: list[np.ndarray], log_prior: np.ndarray | float = 0.0
) -> tuple[int, np.ndarray]:
    """The best setting, from each fold's (setting, piece) scores, and each row's score.

    A fold is scored at the setting that the other folds choose, so choosing does not flatter.
    """
    totals = np.array([s @ h[h > 0] for s, h in zip(log_scores, folds.held, strict=True)])
    overall = totals.sum(axis=0) + log_prior
    chosen = [s[np.argmax(overall - own)] for s, own in zip(log_scores, totals, strict=True)]
    return int(np.argmax(overall)), folds.by_row(chosen)
