"""The memory of one chain."""

from typing import NamedTuple

import numpy as np

from rung.models.mars import state as s
from rung.models.mars.problem import Problem
from rung.runtime.checkpoints import Arrays, nested


class Workspace(NamedTuple):
    state: s.State
    point: s.Point
    trial: s.Point
    guide: s.Guide
    scratch: s.Scratch

    @property
    def slots(self) -> int:
        return int(self.state.factors.shape[1])

    def arrays(self) -> Arrays:
        """Every array by name, with only the columns that are in use."""
        found: Arrays = {}
        for name, record in self._asdict().items():
            found |= nested(name, record._asdict())
        return found | {"state.columns": self.state.columns[:, : self.state.size.max()]}


def allocate(problem: Problem, slots: int, content: Arrays) -> Workspace:
    """Zeros, but for `content`, which may be of fewer slots.

    Slots that no term reaches are never touched, and so take no real memory.
    """
    rows = problem.rows
    n_blocks, n_scores, n_rows = problem.n_blocks, problem.n_scores, len(rows.weight)
    n_choices = len(problem.prior.concentration)
    by_slot, by_row, square = (n_scores, slots), (n_scores, n_rows), (n_scores, slots, slots)
    state = s.State(
        np.ones(n_blocks, int),
        np.zeros((n_blocks, slots, problem.max_interaction), s.FACTOR),
        aligned(n_blocks, slots, n_rows),
        np.zeros((n_blocks, slots, 2)),
        np.full((n_blocks, slots), -1),
        np.zeros(by_slot),
        np.zeros(1),
        np.zeros(0 if rows.family == s.SOFTMAX else len(rows.class_weight) - 1),
        np.zeros(n_choices),
    )
    point, trial = (
        s.Point(np.zeros(by_slot), aligned(*by_row), aligned(*by_row), np.zeros(by_slot))
        for _ in range(2)
    )
    guide = s.Guide(
        aligned(*by_row),
        aligned(*by_row),
        np.zeros(square),
        np.zeros(by_slot),
        np.zeros(square),
        np.zeros((2, *square)),
    )
    scratch = s.Scratch(
        aligned(3, n_rows), np.zeros((3, *by_slot)), np.zeros((n_scores, 4)), np.zeros(n_choices)
    )
    space = Workspace(state, point, trial, guide, scratch)
    for name, source in content.items():
        record, field = name.split(".")
        getattr(getattr(space, record), field)[tuple(map(slice, source.shape))] = source
    state.columns[:, 0] = 1
    return space


def empty_record(problem: Problem, cursor: np.ndarray, n_draws: int, n_entries: int) -> s.Record:
    n_cuts = 0 if problem.rows.family == s.SOFTMAX else len(problem.rows.class_weight) - 1
    return s.Record(
        cursor,
        np.empty((n_entries, problem.max_interaction), s.FACTOR),
        np.empty(n_entries, np.int32),
        np.empty((n_entries, problem.n_scores // problem.n_blocks), np.float32),
        np.empty((n_draws, problem.n_blocks), np.int32),
        np.empty((n_draws, problem.n_scores)),
        np.empty((n_draws, n_cuts)),
        np.empty((n_draws, 2)),
    )


def aligned(*shape: int) -> np.ndarray:
    """Single-precision zeros that start on a cache line, so that no vector load spans two."""
    size = int(np.prod(shape))
    memory = np.zeros(size + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + size].reshape(shape)
