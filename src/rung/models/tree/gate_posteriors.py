"""Fitted gates. Each gives the probability that a row goes right."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, log_expit

from rung.core.data import Data
from rung.core.loo import Loo, by_importance, cavity
from rung.core.parts import Terms
from rung.core.posterior import Drawer, Posterior, spread_drawer
from rung.core.soundness import check_array, require


class GatePosterior(ABC):
    """`phi` is the rows in the tree's basis."""

    @abstractmethod
    def right(self, phi: np.ndarray) -> np.ndarray:
        """Each row's mean probability of going right."""

    @abstractmethod
    def drawer(self, which: np.ndarray) -> Drawer:
        """From `phi` to (draw, row), for the tree's draws `which`, counting through all chains."""

    @abstractmethod
    def check(self, n_levels: np.ndarray, width: int | None, n_draws: int) -> None:
        """Raises `Unsound` unless it fits a tree of `n_draws`. `width` is from `Basis.check`."""

    @property
    def holds_rows(self) -> bool:
        return False

    def off_rows(self, rng: np.random.Generator, data: Data, size: int) -> "GatePosterior":
        """As `Posterior.off_rows`."""
        return self

    def lightened(self, most_numbers: float, fewest_draws: float) -> "GatePosterior":
        """As `Posterior.lightened`."""
        return self

    def portion(self, index: int, n_portions: int) -> "GatePosterior":
        """As `Posterior.portion`."""
        return self

    def describe_terms(self) -> list[Terms]:
        return []


@dataclass(frozen=True)
class GaussianWeights(GatePosterior):
    """A logistic gate whose weights are `mean + root @ z`, for standard normal z."""

    mean: np.ndarray
    root: np.ndarray
    seed: int

    def right(self, phi: np.ndarray) -> np.ndarray:
        return expit(_moderated(*self._moments(phi)))

    def drawer(self, which: np.ndarray) -> Drawer:
        noise = np.random.default_rng(self.seed).standard_normal((len(which), len(self.mean)))
        weights = self.mean + noise @ self.root.T
        return lambda phi: expit(weights @ phi.T)

    def check(self, n_levels: np.ndarray, width: int | None, n_draws: int) -> None:
        require(len(self.mean) == width, "a gate's weights do not match the tree's features")
        size = len(self.mean)
        check_array("a gate's weights", self.mean, (size,))
        check_array("the root of a gate's covariance", self.root, (size, size))

    def loo(self, phi: np.ndarray, n_left: int, unit: np.ndarray) -> Loo:
        """For the rows that it was fitted on, of which the first `n_left` go left."""
        mean, variance = self._moments(phi)
        sign = np.where(np.arange(len(phi)) < n_left, -1, 1)
        curvature = expit(mean) * expit(-mean)
        shift = curvature * mean + sign * expit(-sign * mean)
        mean, variance, reliable = cavity(mean, variance, curvature, shift, unit)
        return Loo(log_expit(sign * _moderated(mean, variance)), reliable, "analytic")

    def _moments(self, phi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each row's score."""
        spread = phi @ self.root
        return phi @ self.mean, np.einsum("ij,ij->i", spread, spread)


def _moderated(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The log odds of a normal score's mean probability, by MacKay's approximation."""
    return mean / np.sqrt(1 + np.pi * variance / 8)


@dataclass(frozen=True)
class SampledWeights(GatePosterior):
    """A logistic gate whose `weights` are (draw, feature), chain after chain."""

    weights: np.ndarray

    def right(self, phi: np.ndarray) -> np.ndarray:
        n_draws = len(self.weights)
        parts = np.array_split(self.weights, -(-n_draws // 128))
        return np.sum([expit(part @ phi.T).sum(axis=0) for part in parts], axis=0) / n_draws

    def drawer(self, which: np.ndarray) -> Drawer:
        weights = self.weights[which]
        return lambda phi: expit(weights @ phi.T)

    def check(self, n_levels: np.ndarray, width: int | None, n_draws: int) -> None:
        size = self.weights.shape[1]
        require(size == width, "a gate's weights do not match the tree's features")
        check_array("a gate's weights", self.weights, (n_draws, size))

    def loo(self, phi: np.ndarray, n_left: int, unit: np.ndarray) -> Loo:
        """For the rows that it was fitted on, of which the first `n_left` go left."""
        signed = phi * np.where(np.arange(len(phi)) < n_left, -1, 1)[:, None]
        return by_importance(
            lambda part: expit(self.weights @ signed[part].T), unit, len(self.weights)
        )


@dataclass(frozen=True)
class BlindGate(GatePosterior):
    """One that ignores the inputs. Its probability is Beta, with these `sides`: left and right."""

    sides: np.ndarray
    seed: int

    def right(self, phi: np.ndarray) -> np.ndarray:
        return np.full(len(phi), self.sides[1] / self.sides.sum())

    def drawer(self, which: np.ndarray) -> Drawer:
        drawn = np.random.default_rng(self.seed).beta(self.sides[1], self.sides[0], len(which))
        return lambda phi: np.repeat(drawn[:, None], len(phi), axis=1)

    def check(self, n_levels: np.ndarray, width: int | None, n_draws: int) -> None:
        check_array("the sides of a gate", self.sides, (2,), 1)

    def loo(self, goes_right: np.ndarray, unit: np.ndarray) -> Loo:
        """For the rows that it was fitted on."""
        own = (self.sides[goes_right.astype(int)] - unit) / (self.sides.sum() - unit)
        return Loo(np.log(own), np.ones(len(own), dtype=bool), "exact")


@dataclass(frozen=True)
class BinaryPosterior(GatePosterior):
    """Any posterior of two classes. The tree's draws are spread evenly over each of its chains."""

    posterior: Posterior
    n_tree_draws: int

    def right(self, phi: np.ndarray) -> np.ndarray:
        return self.posterior.proba(phi)[:, 1]

    def drawer(self, which: np.ndarray) -> Drawer:
        draw = spread_drawer(self.posterior, which, self.n_tree_draws)
        return lambda phi: draw(phi)[..., 1]

    def check(self, n_levels: np.ndarray, width: int | None, n_draws: int) -> None:
        require(width is None, "a gate does not match the tree's features")
        require(self.n_tree_draws == n_draws, "a gate's draws do not match the tree's")
        self.posterior.check(n_levels, 2)

    @property
    def holds_rows(self) -> bool:
        return self.posterior.holds_rows

    def off_rows(self, rng: np.random.Generator, data: Data, size: int) -> GatePosterior:
        return replace(self, posterior=self.posterior.off_rows(rng, data, size))

    def lightened(self, most_numbers: float, fewest_draws: float) -> GatePosterior:
        return replace(self, posterior=self.posterior.lightened(most_numbers, fewest_draws))

    def portion(self, index: int, n_portions: int) -> GatePosterior:
        return replace(self, posterior=self.posterior.portion(index, n_portions))

    def describe_terms(self) -> list[Terms]:
        return self.posterior.describe_terms()
