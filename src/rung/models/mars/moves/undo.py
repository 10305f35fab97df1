"""Putting a block's terms back as they were, when a move that changed many is rejected.

Columns are computed again, which is cheaper than keeping copies.
"""

from typing import NamedTuple

import numpy as np

from rung.models.mars.columns import build_column
from rung.models.mars.problem import Problem
from rung.models.mars.state import FACTOR, Prior, Rows, State
from rung.models.mars.terms import copy_factors
from rung.runtime.compiled import inner


class Undo(NamedTuple):
    factors: np.ndarray  # (slot, factor)
    term_id: np.ndarray  # (slot,)
    changed: np.ndarray  # (slot,), which the move must mark.

    @classmethod
    def of(cls, problem: Problem, slots: int) -> "Undo":
        factors = np.zeros((slots, problem.max_interaction), FACTOR)
        return cls(factors, np.zeros(slots, int), np.zeros(slots, bool))


@inner
def remember(state: State, undo: Undo, block: int) -> None:
    for slot in range(state.size[block]):
        copy_factors(state.factors[block, slot], undo.factors[slot])
        undo.term_id[slot], undo.changed[slot] = state.term_id[block, slot], False


@inner
def restore(rows: Rows, prior: Prior, state: State, undo: Undo, block: int) -> None:
    """The block must have its old size again."""
    for slot in range(state.size[block]):
        if undo.changed[slot]:
            copy_factors(undo.factors[slot], state.factors[block, slot])
            build_column(rows, prior, state, block, slot)
            state.term_id[block, slot] = undo.term_id[slot]
