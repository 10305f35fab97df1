"""What all samplers share: the contract with their chain, and storing a draw."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from rung.inference.metropolis import DIAL
from rung.models.mars.curvature import Means
from rung.models.mars.likelihood import counts, whole_log_likelihood
from rung.models.mars.problem import Problem
from rung.models.mars.state import (
    FIRST_ID,
    N_DRAWS,
    N_ENTRIES,
    N_NEW_TERMS,
    NEXT_DRAW,
    SWEEPS,
    THIN,
    DrawBuffer,
    Point,
    Prior,
    Rows,
    Setup,
    State,
)
from rung.models.mars.terms import scores_of
from rung.models.mars.workspace import Workspace
from rung.runtime.checkpoints import Arrays
from rung.runtime.compiled import inner

# --------------------------------------------------------------------------------------------------
# Storing the state as a draw.


@inner
def has_room(state: State, growth: np.ndarray, record: DrawBuffer) -> bool:
    """Whether a sweep that adds `growth` terms to each block would fit, and then its draw."""
    needed = 0
    for block in range(len(state.size)):
        if state.size[block] + growth[block] >= state.factors.shape[1]:
            return False
        needed += state.size[block] + growth[block]
    cursor = record.cursor
    return cursor[N_DRAWS] < len(record.n_entries) and cursor[N_ENTRIES] + needed <= len(
        record.term
    )


@inner
def end_sweep(
    rows: Rows, prior: Prior, state: State, point: Point, setup: Setup, record: DrawBuffer
) -> None:
    """Counts a sweep, and stores a draw if one is due."""
    cursor = record.cursor
    cursor[SWEEPS] += 1
    if cursor[SWEEPS] >= cursor[NEXT_DRAW]:
        cursor[NEXT_DRAW] = cursor[SWEEPS] + cursor[THIN]
        log_likelihood = whole_log_likelihood(rows, prior, setup, point, state.cuts, state.noise[0])
        store_draw(prior, state, point.coef, log_likelihood, record)


@inner
def store_draw(
    prior: Prior, state: State, coefs: np.ndarray, log_likelihood: float, record: DrawBuffer
) -> None:
    """Appends the state to `record`. A term is stored the first time that a draw holds it."""
    cursor = record.cursor
    draw = cursor[N_DRAWS]
    cursor[N_DRAWS] += 1
    record.trace[draw, 0] = log_likelihood
    record.trace[draw, 1] = state.rate[0]
    record.noise[draw] = state.noise[0]
    for cut in range(len(state.cuts)):
        record.cuts[draw, cut] = state.cuts[cut]
    for score in range(len(coefs)):
        record.intercept[draw, score] = coefs[score, 0]
    for block in range(len(state.size)):
        first, last = scores_of(state.size, coefs, block)
        record.n_entries[draw, block] = state.size[block] - 1
        for slot in range(1, state.size[block]):
            if state.term_id[block, slot] < 0:
                state.term_id[block, slot] = cursor[FIRST_ID] + cursor[N_NEW_TERMS]
                for index in range(state.factors.shape[2]):
                    record.factors[cursor[N_NEW_TERMS], index] = state.factors[block, slot, index]
                cursor[N_NEW_TERMS] += 1
            record.term[cursor[N_ENTRIES]] = state.term_id[block, slot]
            for score in range(first, last):
                coef = coefs[score, slot] * state.shift_scale[block, slot, 1]
                coef *= counts(prior, slot, coef)
                record.coef[cursor[N_ENTRIES], score - first] = coef
                record.intercept[draw, score] -= coef * state.shift_scale[block, slot, 0]
            cursor[N_ENTRIES] += 1


# --------------------------------------------------------------------------------------------------
# What a chain asks of its sampler.


class Sampler(ABC):
    """The memory of one chain, and the moves that are made in it.

    A subclass's attributes are the records of its moves. Its kernel makes the moves in turn.
    """

    name: ClassVar[str]
    # How many of its sweeps do about as much as one of a guided sampler.
    unit: ClassVar[int] = 1

    def __init__(self, problem: Problem, slots: int) -> None:
        self.problem = problem
        self.space = Workspace.of(problem, slots)
        self.tally = np.zeros(len(problem.prior.concentration))

    @abstractmethod
    def begin(self, rng: np.random.Generator, step_size: float | None) -> None:
        """Gets ready for the first sweep, once the workspace holds a starting point."""

    @abstractmethod
    def adapt(self, rng: np.random.Generator) -> None:
        """Learns from the sweeps so far. It is called less and less often, and only in warm-up."""

    @abstractmethod
    def run(
        self, rng: np.random.Generator, record: DrawBuffer, until: int, stop: np.ndarray
    ) -> None:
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
