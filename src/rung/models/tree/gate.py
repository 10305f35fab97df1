"""What a tree asks of its kind of gate."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from rung.core import diagnostics
from rung.core.data import Data
from rung.core.diagnostics import Diagnostics
from rung.core.loo import Loo
from rung.core.model import Partitioned
from rung.core.parts import Node
from rung.core.posterior import Posterior
from rung.models.tree.basis import Basis
from rung.models.tree.gate_posteriors import GatePosterior
from rung.runtime.chains import RunSettings

# Gives the verdict on a whole tree.
Judge = Callable[[np.random.Generator, Posterior], Diagnostics]


@dataclass(frozen=True)
class FittedGates:
    """The gates of the trees that are kept, with the `shape` of the draws that all can give.

    `loo` gives one gate's leave-one-out scores for the rows under it, if it has a way to.
    """

    basis: Basis
    posteriors: Sequence[GatePosterior]
    shape: tuple[int, int]
    judge: Judge
    loo: Callable[[Node], Loo] | None


@dataclass(frozen=True)
class Candidates:
    """The evidence for every gate that might be in the tree. `finish` fits those chosen."""

    log_evidence: Mapping[Node, float]
    finish: Callable[[np.random.Generator, Sequence[Node]], FittedGates]


class Gate(ABC):
    """A binary model of "left or right?", for the rows whose rank lies under a node."""

    # A gate is finished only if it is in this share of the probable trees.
    least_share: ClassVar[float]
    fits_partitions: ClassVar[bool] = False
    keeps_directions: ClassVar[bool] = False

    @property
    def may_be_blind(self) -> bool:
        """Whether one over very few cases may ignore the inputs."""
        return True

    @property
    def stand_in(self) -> str | None:
        """The name of the gates whose evidence is used, if that is not its own."""
        return None

    @abstractmethod
    def candidates(
        self, rng: np.random.Generator, data: Data, nodes: Sequence[Node], run: RunSettings
    ) -> Candidates:
        """Weighs a gate at each of `nodes`."""

    def candidates_of_partitions(
        self, rng: np.random.Generator, table: Partitioned, nodes: Sequence[Node]
    ) -> Candidates:
        """As `candidates`, for a gate that `fits_partitions`."""
        raise NotImplementedError

    @abstractmethod
    def memory(self, data: Data, n_gates: int, run: RunSettings) -> float:
        """About how many bytes it takes to weigh `n_gates`, and to finish those chosen."""


def judge_of_chains(data: Data, cure: str) -> Judge:
    """Judges sampled gates by the draws of the whole tree's probabilities."""

    def judge(rng: np.random.Generator, tree: Posterior) -> Diagnostics:
        draws = tree.draws(diagnostics.watched_rows(rng, data.x))
        return diagnostics.sampled({"probability": diagnostics.likeliest(draws)}, cure)

    return judge


def judge_of_searches(converged: bool, what: str) -> Judge:
    """Judges gates that searched for `what`."""
    verdict = diagnostics.optimised(converged, what)
    return lambda rng, tree: verdict
