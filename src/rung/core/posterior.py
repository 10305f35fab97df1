"""What a model returns."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from rung.core.data import Data
from rung.core.diagnostics import Diagnostics, likeliest, watched_rows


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
    posterior: Posterior
    diagnostics: Diagnostics


def with_watched_draws(
    verdict: Diagnostics, posterior: Posterior, rng: np.random.Generator, data: Data
) -> Diagnostics:
    """Gives a fit that did not sample a few rows' independent draws, as its trace."""
    draws = posterior.draws(watched_rows(rng, data.x, n_rows=8))
    return replace(verdict, traces={"probability": likeliest(draws)})
