"""Hamiltonian Monte Carlo (Neal, 2011): the integrator, the acceptance step and the adaptation.

Samplers are composed of `integrate`, `acceptance_probability` and `adapted_step`. Those three are
plain functions. A kernel can call them too, once its own file has passed them to the `inner`
decorator; this module does not import Numba.

`propose` and `accept` apply them to chains that run in step, as the rows of NumPy arrays.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

System = TypeVar("System")

# The schemes of `integrate`. McLachlan's (1995) has the least error of those with two stages,
# which pays off in many dimensions.
LEAPFROG = 0.5
MCLACHLAN = 2 * 0.1931833
_SHORTEST_STEP = 1e-6


def integrate(
    system: System,
    kick: Callable[[System, Any], None],
    drift: Callable[[System, Any, bool], bool],
    step: Any,
    n_steps: int,
    scheme: float,
) -> bool:
    """Follows one trajectory of `system` in place, and says whether it got to its end.

    `kick(system, time)` moves the momentum along the gradient, which at first must be that of the
    starting position. `drift(system, time, is_last)` moves the position along the momentum and
    updates the gradient. It gives False to abandon the trajectory, which must then be rejected.

    Steps go in pairs. A pair has a kick of `scheme` steps at either end, and the rest of its two
    steps' worth in the middle. So only `LEAPFROG` is reversible with an odd `n_steps`.
    """
    kick(system, step * scheme)
    for done in range(1, n_steps + 1):
        if not drift(system, step, done == n_steps):
            return False
        between = 2 - 2 * scheme if done % 2 else 2 * scheme
        kick(system, step * (scheme if done == n_steps else between))
    return True


def acceptance_probability(log_ratio: Any) -> Any:
    """min(1, exp(log_ratio)), of a number or an array. It is 0 for NaN, as after a divergence."""
    return np.fmax(np.exp(np.minimum(log_ratio, 0.0)), 0.0)


def adapted_step(step: Any, surplus: Any, gain: float, n_tries: int, longest: Any) -> Any:
    """A step size after one update of its log by stochastic approximation.

    `surplus` is the probability of acceptance less its target. The update is `gain` times that,
    and shrinks with the root of `n_tries`. Pass 0 for those to keep the gain constant.
    """
    change = gain * surplus / np.sqrt(n_tries + 1.0)
    return np.minimum(np.maximum(step * np.exp(change), _SHORTEST_STEP), longest)


# From (chain, coordinate) positions to each chain's log density, and its gradient.
LogDensity = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class ChainStates(NamedTuple):
    """(chain, coordinate) positions, with the log density of each and its gradient."""

    position: np.ndarray
    log_density: np.ndarray
    gradient: np.ndarray

    @classmethod
    def at(cls, target: LogDensity, position: np.ndarray) -> "ChainStates":
        return cls(position, *target(position))

    def updated(self, accepted: np.ndarray, proposed: "ChainStates") -> "ChainStates":
        """With the `proposed` state for each chain that `accepted` it."""
        return ChainStates(
            np.where(accepted[:, None], proposed.position, self.position),
            np.where(accepted, proposed.log_density, self.log_density),
            np.where(accepted[:, None], proposed.gradient, self.gradient),
        )


@dataclass
class _ArraySystem:
    target: LogDensity
    states: ChainStates
    momentum: np.ndarray
    root: np.ndarray | None

    @property
    def energy(self) -> np.ndarray:
        return np.sum(self.momentum**2, axis=1) / 2 - self.states.log_density

    def kick(self, time: np.ndarray) -> None:
        force = self.states.gradient if self.root is None else self.states.gradient @ self.root
        self.momentum = self.momentum + time * force

    def drift(self, time: np.ndarray, is_last: bool) -> bool:
        velocity = self.momentum if self.root is None else self.momentum @ self.root.T
        self.states = ChainStates.at(self.target, self.states.position + time * velocity)
        return True


def propose(
    target: LogDensity,
    start: ChainStates,
    momentum: np.ndarray,
    step: np.ndarray,
    n_steps: int,
    root: np.ndarray | None = None,
) -> tuple[ChainStates, np.ndarray]:
    """The end of each chain's leapfrog trajectory, and the log of its Metropolis ratio.

    `momentum` is standard normal. `root @ root.T` is the inverse of the mass matrix, and should be
    near the posterior's covariance. `step` is (chain, 1), or (chain, coordinate) without a `root`.
    """
    system = _ArraySystem(target, start, momentum, root)
    energy = system.energy
    # A trajectory that diverges ends in infinity or NaN, and is rejected.
    with np.errstate(all="ignore"):
        integrate(system, _ArraySystem.kick, _ArraySystem.drift, step, n_steps, LEAPFROG)
        return system.states, energy - system.energy


def accept(rng: np.random.Generator, log_ratio: np.ndarray) -> tuple[np.ndarray, float]:
    """Whether each chain accepts its proposal, and the mean probability that it would."""
    probability = acceptance_probability(log_ratio)
    return rng.random(len(probability)) < probability, float(probability.mean())
