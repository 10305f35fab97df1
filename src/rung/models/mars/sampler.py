"""What the three samplers have in common: their memory, their contract, and storing a draw."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from rung.inference.metropolis import TUNING
from rung.models.mars.algebra import copy
from rung.models.mars.groups import recentre
from rung.models.mars.likelihood import whole_log_likelihood
from rung.models.mars.priors import is_active
from rung.models.mars.problem import Problem
from rung.models.mars.state import (
    FACTOR,
    DrawArrays,
    Library,
    Point,
    RowConstants,
    Segment,
    State,
    Workspace,
    aligned,
)
from rung.models.mars.terms import scores_of
from rung.runtime.checkpoints import Arrays, nested
from rung.runtime.compiled import inner


class Sampler(ABC):
    """The memory of one chain, with `slots` places for the terms of each block, and its moves."""

    name: ClassVar[str]
    # How many of its sweeps do about as much as one of the crossing sampler.
    unit: ClassVar[int] = 1
    # `kernel(rng, space, moves, segment)` makes the sweeps of a segment.
    kernel: ClassVar[Any]
    # A record of the moves' own arrays, perhaps nested. Snapshots find all the arrays in it.
    moves: Any

    def __init__(self, problem: Problem, slots: int) -> None:
        self.problem = problem
        self.space = _new_workspace(problem, slots)

    @property
    def slots(self) -> int:
        return int(self.space.state.factors.shape[1])

    @abstractmethod
    def adapt(self, rng: Generator) -> None:
        """Learns from the sweeps so far. It is called less and less often, and only in warm-up."""

    @abstractmethod
    def growth(self) -> np.ndarray:
        """The most terms that a sweep can add to each block."""

    @abstractmethod
    def work_per_sweep(self) -> float:
        """An estimate in multiply-adds. It changes nothing, since it is asked during a run."""

    @abstractmethod
    def begin(self, rng: Generator, step_size: float | None) -> None:
        """Gets ready for the first sweep, once the workspace holds a starting point."""

    def freeze(self) -> None:
        """Ends all adaptation, and starts the counts of attempts again."""
        for tuning in self.tuning():
            tuning["gain"] = tuning["tried"] = tuning["accepted"] = 0

    def tuning(self) -> list[np.ndarray]:
        return [array for array in self.arrays().values() if array.dtype == TUNING]

    def arrays(self) -> Arrays:
        """Views by name of all that changes in a run."""
        return _arrays_in(self.space) | _arrays_in(self.moves)

    def fill(self, content: Arrays, n_used: int | None = None) -> None:
        """Copies in what `arrays` gave, perhaps with fewer slots, of which `n_used` then do."""
        own = self.arrays()
        for name, source in content.items():
            sizes = zip(source.shape, own[name].shape, strict=True)
            part = tuple(
                slice(old if old == new else min(n_used or old, old)) for old, new in sizes
            )
            own[name][part] = source[part]


class GradientSampler(Sampler):
    """A sampler whose proposals use the gradient, and the `RowMoments` in `moves.moments`."""

    def begin(self, rng: Generator, step_size: float | None) -> None:
        self.moves.moments.guess(self.space)
        self.adapt(rng)

    def adapt(self, rng: Generator) -> None:
        recentre(self.space, self.moves.moments, self.moves.shared.groups)

    def freeze(self) -> None:
        super().freeze()
        self.moves.moments.n_seen[:] = -1


def _new_workspace(problem: Problem, slots: int) -> Workspace:
    """Slots that no term reaches are never touched, and so take no real memory."""
    n_rows = len(problem.rows.weight)
    by_term = (problem.n_blocks, slots)
    grouped = bool(problem.rows.n_groups)
    state = State(
        size=np.full(problem.n_blocks, problem.prior.n_fixed),
        factors=np.zeros((*by_term, problem.max_interaction), FACTOR),
        columns=aligned(*by_term, n_rows),
        shift_scale=np.zeros((*by_term, 2)),
        term_id=np.full(by_term, -1),
        rate=np.zeros(1),
        linear_precision=np.zeros(1),
        noise=np.zeros(1),
        cuts=np.zeros(problem.n_cuts),
        choices=np.zeros(len(problem.prior.concentration)),
        mean_share=aligned(problem.n_blocks, grouped * problem.rows.class_start[-1]),
        library=Library.empty(problem.n_blocks, problem.max_interaction),
    )

    def point() -> Point:
        coef, gradient = np.zeros((2, problem.n_scores, slots))
        eta, slope = aligned(2, problem.n_scores, n_rows)
        return Point(coef, eta, slope, gradient, np.zeros(1))

    lower, upper, floor, by_row = aligned(4, n_rows)
    constants = RowConstants(
        lower, upper, floor, by_row, aligned(problem.n_scores, grouped * n_rows), np.zeros(1)
    )
    return Workspace(problem.rows, problem.prior, state, point(), point(), constants)


def _arrays_in(record: Any) -> Arrays:
    """All but the problem's own arrays, and the columns, which the terms give again."""
    arrays: Arrays = {}
    for name, value in record._asdict().items():
        if isinstance(value, tuple) and name not in ("rows", "prior"):
            arrays |= nested(name, _arrays_in(value))
        elif isinstance(value, np.ndarray) and name != "columns":
            arrays[name] = value
    return arrays


@inner
def may_sweep(state: State, segment: Segment) -> bool:
    """Whether another sweep is wanted, and there is room for its new terms and for its draw."""
    counters = segment.counters[0]
    if counters["sweeps"] >= segment.until or segment.stop[0]:
        return False
    n_entries = counters["entries"]
    for block in range(len(state.size)):
        size = state.size[block] + segment.growth[block]
        if size >= state.factors.shape[1]:
            return False
        n_entries += size
    return counters["draws"] < len(segment.draws.noise) and n_entries <= len(segment.draws.term)


@inner
def end_sweep(space: Workspace, segment: Segment) -> None:
    """Counts a sweep, and stores a draw if one is due."""
    counters = segment.counters[0]
    counters["sweeps"] += 1
    if counters["sweeps"] >= counters["next_draw"]:
        counters["next_draw"] = counters["sweeps"] + counters["thin"]
        state = space.state
        log_likelihood = whole_log_likelihood(space, space.current, state.cuts, state.noise[0])
        for row in range(space.rows.class_start[-1], len(space.rows.weight)):
            log_likelihood -= space.constants.by_row[row]  # These rows hold a prior.
        store_draw(space, segment.draws, counters, log_likelihood)


@inner
def store_draw(space: Workspace, draws: DrawArrays, counters: Any, log_likelihood: float) -> None:
    """Appends the state to `draws`, with coefficients for the unscaled terms.

    A term is stored the first time that a draw holds it.
    """
    prior = space.prior
    state = space.state
    coefs = space.current.coef
    draw = counters["draws"]
    counters["draws"] += 1
    draws.trace[draw, 0] = log_likelihood
    draws.trace[draw, 1] = state.rate[0]
    draws.noise[draw] = state.noise[0]
    draws.group_sd[draw] = space.constants.group_sd[0]
    copy(state.cuts, draws.cuts[draw], len(state.cuts))
    for score in range(len(coefs)):
        draws.intercept[draw, score] = coefs[score, 0]
    for block in range(len(state.size)):
        scores = scores_of(state.size, coefs, block)
        draws.n_entries[draw, block] = state.size[block] - 1
        for slot in range(1, state.size[block]):
            if state.term_id[block, slot] < 0:
                state.term_id[block, slot] = counters["earlier_terms"] + counters["terms"]
                term = state.factors[block, slot]
                copy(term, draws.factors[counters["terms"]], len(term))
                counters["terms"] += 1
            draws.term[counters["entries"]] = state.term_id[block, slot]
            for score in scores:
                coef = coefs[score, slot] * state.shift_scale[block, slot, 1]
                coef *= is_active(prior, slot, coef)
                draws.coef[counters["entries"], score - scores.start] = coef
                draws.intercept[draw, score] -= coef * state.shift_scale[block, slot, 0]
            counters["entries"] += 1
