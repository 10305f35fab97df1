"""What a model returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Protocol

import numpy as np

from rung.core.data import Data
from rung.core.diagnostics import Diagnostics, likeliest, watched_rows
from rung.core.loo import Loo, by_importance


class Posterior(Protocol):
    """Frozen arrays that predict. They know nothing of training, and are what gets saved."""

    @property
    def shape(self) -> tuple[int, int]:
        """The number of chains, and of draws in each."""

    def proba(self, x: np.ndarray) -> np.ndarray:
        """Mean probabilities, (row, class)."""

    def draws(self, x: np.ndarray) -> np.ndarray:
        """Probabilities, (chain, draw, row, class). A row's draws do not depend on other rows."""


@dataclass(frozen=True)
class Fit:
    """`loo` computes the training rows' leave-one-out scores, where the model has a way to."""

    posterior: Posterior
    diagnostics: Diagnostics
    loo: Callable[[], Loo] | None = None


def spread_draws(posterior: Posterior, x: np.ndarray, which: np.ndarray, n_all: int) -> np.ndarray:
    """(draw, row, class): the draws numbered `which`, of `n_all` spread evenly over the chains."""
    draws = posterior.draws(x)
    n_own = prod(posterior.shape)
    return draws.reshape(n_own, *draws.shape[2:])[which * n_own // n_all]


def sampled_loo(posterior: Posterior, data: Data) -> Loo:
    n_draws = prod(posterior.shape)

    def own_proba(part: slice) -> np.ndarray:
        y = data.y[part]
        return posterior.draws(data.x[part])[:, :, np.arange(len(y)), y].reshape(n_draws, -1)

    return by_importance(own_proba, data.weight, n_draws * data.n_classes)


def with_watched_draws(
    verdict: Diagnostics, posterior: Posterior, rng: np.random.Generator, data: Data
) -> Diagnostics:
    """Gives a fit that did not sample a few rows' independent draws, as its trace."""
    draws = posterior.draws(watched_rows(rng, data.x, n_rows=8))
    return replace(verdict, traces={"probability": likeliest(draws)})
