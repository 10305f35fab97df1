"""What a chain asks of its sampler."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from rung.models.mars.dials import DIAL
from rung.models.mars.problem import Problem
from rung.models.mars.sketch import Means
from rung.models.mars.state import Record
from rung.models.mars.workspace import Workspace
from rung.runtime.checkpoints import Arrays


class Sampler(ABC):
    """The memory of one chain, and the moves that are made in it.

    A subclass's attributes are the records of its moves. Its kernel makes the moves in turn.
    """

    name: ClassVar[str]
    # How many of its sweeps do about as much as one of a guided sampler.
    unit: ClassVar[int] = 1

    def __init__(self, problem: Problem, slots: int) -> None:
        self.problem, self.space = problem, Workspace.of(problem, slots)
        self.tally = np.zeros(len(problem.prior.concentration))

    @abstractmethod
    def begin(self, rng: np.random.Generator, step_size: float | None) -> None:
        """Gets ready for the first sweep, once the workspace holds a starting point."""

    @abstractmethod
    def adapt(self, rng: np.random.Generator) -> None:
        """Learns from the sweeps so far. It is called less and less often, and only in warm-up."""

    @abstractmethod
    def run(self, rng: np.random.Generator, record: Record, until: int, stop: np.ndarray) -> None:
        """Sweeps until the count is `until`, room runs out, or another thread sets `stop[0]`."""

    @abstractmethod
    def growth(self) -> np.ndarray:
        """The most terms that a sweep can add to each block."""

    @abstractmethod
    def work_per_sweep(self) -> float:
        """An estimate in multiply-adds. It changes nothing, since it is asked during a run."""

    def freeze(self) -> None:
        """Ends all adaptation, and starts the counts of moves again."""
        for each in self.dials():
            each["gain"] = each["tried"] = each["accepted"] = 0

    def dials(self) -> Iterator[np.ndarray]:
        return (array for array in self.arrays().values() if array.dtype == DIAL)

    def arrays(self) -> Arrays:
        """Views by name of all but the columns, which the terms give again."""
        records: dict[str, Any] = self.space._asdict() | vars(self)
        return {
            f"{name}.{field}": array
            for name, record in records.items()
            if isinstance(record, tuple) and record is not self.space
            for field, array in record._asdict().items()  # type: ignore[attr-defined]
            if field != "columns"
        }

    def fill(self, content: Arrays) -> None:
        """Copies in what `arrays` gave, perhaps with fewer slots."""
        own = self.arrays()
        for name, source in content.items():
            own[name][tuple(map(slice, source.shape))] = source


class GuidedSampler(Sampler):
    """Its moves are guided by the rows' `means`, which are learnt in warm-up."""

    means: Means

    def begin(self, rng: np.random.Generator, step_size: float | None) -> None:
        self.means.guess(self.problem, self.space.point.eta)
        self.adapt(rng)

    def freeze(self) -> None:
        super().freeze()
        self.means.n_seen[:] = -1
