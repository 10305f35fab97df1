"""The memory that every chain has, whatever its sampler."""

from typing import NamedTuple

import numpy as np

from rung.models.mars import state as s
from rung.models.mars.problem import Problem


class Workspace(NamedTuple):
    state: s.State
    point: s.Point
    trial: s.Point
    setup: s.Setup

    @classmethod
    def of(cls, problem: Problem, slots: int) -> "Workspace":
        """Slots that no term reaches are never touched, and so take no real memory."""
        n_blocks = problem.n_blocks
        n_rows = len(problem.rows.weight)
        by_slot, by_row = (problem.n_scores, slots), (problem.n_scores, n_rows)
        state = s.State(
            size=np.full(n_blocks, problem.prior.n_fixed),
            factors=np.zeros((n_blocks, slots, problem.max_interaction), s.FACTOR),
            columns=aligned(n_blocks, slots, n_rows),
            shift_scale=np.zeros((n_blocks, slots, 2)),
            term_id=np.full((n_blocks, slots), -1),
            rate=np.zeros(1),
            linear_precision=np.zeros(1),
            noise=np.zeros(1),
            cuts=np.zeros(problem.n_cuts),
            choices=np.zeros(len(problem.prior.concentration)),
        )
        state.columns[:, 0] = 1
        point, trial = (
            s.Point(np.zeros(by_slot), aligned(*by_row), aligned(*by_row), np.zeros(by_slot))
            for _ in range(2)
        )
        return cls(state, point, trial, s.Setup(*aligned(3, n_rows)))

    @property
    def slots(self) -> int:
        return int(self.state.factors.shape[1])


def empty_record(
    problem: Problem, cursor: np.ndarray, n_draws: int, n_entries: int
) -> s.DrawBuffer:
    return s.DrawBuffer(
        cursor,
        np.empty((n_entries, problem.max_interaction), s.FACTOR),
        np.empty(n_entries, np.int32),
        np.empty((n_entries, problem.n_scores // problem.n_blocks), np.float32),
        np.empty((n_draws, problem.n_blocks), np.int32),
        np.empty((n_draws, problem.n_scores)),
        np.empty((n_draws, problem.n_cuts)),
        np.empty((n_draws, 2)),
        np.empty(n_draws),
    )


def aligned(*shape: int) -> np.ndarray:
    """Single-precision zeros that start on a cache line, so that no vector load spans two."""
    size = int(np.prod(shape))
    memory = np.zeros(size + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + size].reshape(shape)
