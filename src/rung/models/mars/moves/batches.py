"""Many jumps on the surrogate alone, which the true likelihood then accepts or rejects together.

This is Liu's (2001) surrogate transition. It spares all but one of the passes over the columns.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from rung.models.mars.algebra import CHUNK, combine, copy
from rung.models.mars.blocks import scores_of
from rung.models.mars.dials import decide, dials
from rung.models.mars.guide import Guide, surrogate
from rung.models.mars.likelihood import log_likelihood
from rung.models.mars.moves.undo import Undo, remember, restore
from rung.models.mars.problem import Problem
from rung.models.mars.sketch import Sketch, gather
from rung.models.mars.state import Point, Prior, Rows, Setup, State
from rung.runtime.compiled import inlined, inner

_TARGET = 0.65
# Shorter batches gain nothing over exact jumps, whose screen knows the true gradient.
_SHORTEST = 8
# So many of the jumps are exact anyway, for the terms that the surrogate describes badly.
_EXACT_SHARE = 0.02
# Where all are exact, each costs more, so a sweep has fewer.
_ALL_EXACT_SHARE = 0.375


class Batch(NamedTuple):
    """What is put back when a batch is rejected."""

    dials: np.ndarray  # (block,); the step is the batch's share of a sweep's jumps.
    size: np.ndarray  # (1,)
    coef: np.ndarray  # (score, slot)
    precision: np.ndarray  # (score, slot)
    pull: np.ndarray  # (score, slot)
    gram: np.ndarray  # (score, slot, slot)
    covariance: np.ndarray  # (score, slot, slot)

    @classmethod
    def of(cls, problem: Problem, slots: int) -> "Batch":
        by_slot = (problem.n_scores // problem.n_blocks, slots)
        own = dials(*["batch"] * problem.n_blocks, gain=2.5)
        return cls(own, np.zeros(1, int), *np.zeros((3, *by_slot)), *np.zeros((2, *by_slot, slots)))


@inlined
def usable_share(batch: Batch, block: int, n_jumps: int) -> float:
    """A batch's share of a sweep's jumps: its dial's step, within bounds."""
    return min(max(batch.dials[block]["step"], _SHORTEST / 2 / n_jumps), 1.0)


@inner
def schedule(batch: Batch, block: int, n_jumps: int) -> tuple[int, int, int]:
    """A sweep's number of exact jumps, its number of batches, and their length."""
    dial = batch.dials[block]
    length = int(usable_share(batch, block, n_jumps) * n_jumps)
    if length < _SHORTEST:  # In warm-up, one batch goes on finding out whether they would pay.
        return int(_ALL_EXACT_SHARE * n_jumps), 1 if dial["gain"] else 0, length
    return 1 + int(_EXACT_SHARE * n_jumps), (n_jumps + length // 2) // length, length


@inner
def open_batch(
    state: State, point: Point, guide: Guide, batch: Batch, undo: Undo, block: int
) -> float:
    """Returns the surrogate's value, and gives `point` its gradient."""
    first, last = scores_of(state.size, point.coef, block)
    k = batch.size[0] = state.size[block]
    remember(state, undo, block)
    total = 0.0
    for score in range(first, last):
        _exchange(point, guide, batch, score, score - first, k, False)
        total += surrogate(guide, score, k, point.coef[score], point.gradient[score])
    return total


@inner
def close_batch(
    rng: Generator,
    rows: Rows,
    prior: Prior,
    state: State,
    point: Point,
    trial: Point,
    setup: Setup,
    sketch: Sketch,
    guide: Guide,
    batch: Batch,
    undo: Undo,
    block: int,
    guessed: float,
    here: float,
) -> float:
    """Takes the surrogate's value and the log likelihood from before. Returns the latter."""
    first, last = scores_of(state.size, point.coef, block)
    k, n_rows = state.size[block], len(rows.weight)
    for score in range(first, last):
        guessed -= surrogate(guide, score, k, point.coef[score], point.gradient[score])
        for start in range(0, n_rows, 4 * CHUNK):
            part = trial.eta[score, start : start + 4 * CHUNK]
            combine(state.columns[block], point.coef[score], k, start, part)
    there = log_likelihood(rows, setup, trial, first, last, 0, n_rows)
    if decide(rng, batch.dials[block], there - here + guessed, _TARGET):
        for score in range(first, last):
            copy(trial.eta[score], point.eta[score], n_rows)
        return there
    k = state.size[block] = batch.size[0]
    restore(rows, prior, state, undo, block)
    for score in range(first, last):
        _exchange(point, guide, batch, score, score - first, k, True)
        for slot in range(k):
            if undo.changed[slot]:
                gather(sketch, score, slot, state.columns[block, slot])
    return here


@inner
def _exchange(
    point: Point, guide: Guide, batch: Batch, score: int, own: int, k: int, back: bool
) -> None:
    """Copies one score's arrays into the batch, or `back`."""
    _copy(point.coef[score], batch.coef[own], k, back)
    _copy(guide.precision[score], batch.precision[own], k, back)
    _copy(guide.pull[score], batch.pull[own], k, back)
    for j in range(k):
        _copy(guide.gram[score, j], batch.gram[own, j], k, back)
        _copy(guide.covariance[score, j], batch.covariance[own, j], k, back)


@inner
def _copy(live: np.ndarray, kept: np.ndarray, k: int, back: bool) -> None:
    copy(kept if back else live, live if back else kept, k)
