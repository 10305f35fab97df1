"""Terms: drawing them from the prior, and altering them."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from rung.models.mars.columns import build_column, size_of
from rung.models.mars.state import (
    ABOVE,
    BELOW,
    GROW,
    KNOWN,
    LEVEL,
    NUDGE,
    REDRAW,
    SUBSET,
    SUBSET_BITS,
    UNUSED,
    Prior,
    Rows,
    State,
)
from rung.runtime.compiled import inlined, inner

MISSINGNESS_SHARE = 0.2
_MAX_REDRAWS = 1000


@inlined
def below(rng: Generator, limit: int) -> int:
    """A uniform whole number from 0 up to `limit`."""
    return int(rng.random() * limit)


@inner
def pick(rng: Generator, cumulative: np.ndarray) -> int:
    target, low, high = rng.random(), 0, len(cumulative) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if target < cumulative[middle] else (middle + 1, high)
    return low


@inner
def _draw_test(rng: Generator, prior: Prior, factor: Any) -> None:
    """Draws everything about a factor but its input and degree."""
    source = factor["input"]
    factor["position"] = below(rng, prior.knots.shape[1])
    factor["knot"] = prior.knots[source, factor["position"]]
    factor["subset"], factor["if_missing"] = 0, 0.0
    heads = rng.random() < 0.5
    if prior.n_levels[source]:
        factor["kind"] = LEVEL if heads else SUBSET
        if not heads:
            factor["subset"] = 1 + below(rng, (1 << min(prior.n_levels[source], SUBSET_BITS)) - 2)
        return
    factor["kind"] = ABOVE if heads else BELOW
    if prior.has_missing[source]:
        factor["if_missing"] = below(rng, 2)
        if rng.random() < MISSINGNESS_SHARE:
            factor["kind"], factor["knot"] = KNOWN, 1 - factor["if_missing"]


@inner
def _draw_factor(
    rng: Generator, prior: Prior, choices: np.ndarray, term: np.ndarray, index: int
) -> None:
    clash = True
    while clash:
        source, clash = pick(rng, choices[: len(prior.knots)]), False
        for other in range(size_of(term) if prior.strict_terms else 0):
            clash |= other != index and term[other]["input"] == source
    term[index]["input"] = source
    _draw_test(rng, prior, term[index])


@inner
def _nudge(rng: Generator, prior: Prior, factor: Any) -> None:
    """A small change that is as likely as its reverse, between factors of equal prior."""
    source, kind, uniform = factor["input"], factor["kind"], rng.random()
    n_positions = prior.knots.shape[1]
    if kind == SUBSET:
        n_bits = min(prior.n_levels[source], SUBSET_BITS)
        subset = factor["subset"] ^ (1 << below(rng, n_bits))
        if 0 < subset < (1 << n_bits) - 1:
            factor["subset"] = subset
    elif kind == KNOWN:
        factor["knot"], factor["if_missing"] = factor["if_missing"], factor["knot"]
    elif kind != LEVEL and uniform < 0.15:
        factor["kind"] = ABOVE + BELOW - kind
    elif prior.has_missing[source] and uniform < 0.3:
        factor["if_missing"] = 1 - factor["if_missing"]
    else:
        distance = 1 + below(rng, int(n_positions * 0.5 * math.exp(-2.5 * rng.random())))
        position = factor["position"] + (distance if rng.random() < 0.5 else -distance)
        # A step past either end is reflected back, which keeps the walk symmetric.
        position = -1 - position if position < 0 else min(position, 2 * n_positions - 1 - position)
        factor["position"], factor["knot"] = position, prior.knots[source, position]


@inner
def propose_new(rng: Generator, rows: Rows, prior: Prior, state: State, block: int) -> bool:
    """Draws a term from the prior into the block's free slot."""
    slot, n_inputs = state.size[block], len(prior.knots)
    term = state.factors[block, slot]
    for _ in range(_MAX_REDRAWS):
        size = 1 + pick(rng, state.choices[n_inputs : n_inputs + len(term)])
        degree = prior.degrees[pick(rng, state.choices[n_inputs + len(term) :])]
        for index in range(len(term)):
            term[index]["kind"], term[index]["degree"] = UNUSED, degree
        for index in range(size):
            _draw_factor(rng, prior, state.choices, term, index)
        if build_column(rows, prior, state, block, slot):
            return True
    return False


@inner
def propose_altered(
    rng: Generator, rows: Rows, prior: Prior, state: State, block: int, old: int, move: int
) -> float:
    """Puts an altered copy of term `old` in the free slot.

    Returns the log of its prior and proposal ratio, which is -inf for an impossible move.
    """
    term = state.factors[block, state.size[block]]
    for index in range(len(term)):
        term[index] = state.factors[block, old, index]
    size = new_size = size_of(term)
    index = below(rng, size)
    if move == NUDGE:
        _nudge(rng, prior, term[index])
    elif move == REDRAW and rng.random() < 0.3:
        _draw_test(rng, prior, term[index])
    elif move == REDRAW:
        _draw_factor(rng, prior, state.choices, term, index)
    else:
        new_size = size + 1 if move == GROW else size - 1
        if not 1 <= new_size <= len(term):
            return -np.inf
        if move == GROW:
            _draw_factor(rng, prior, state.choices, term, size)
        else:
            term[index] = term[new_size]
            term[new_size]["kind"] = UNUSED
    if not build_column(rows, prior, state, block, state.size[block]):
        return -np.inf
    sizes = state.choices[len(prior.knots) :]
    return math.log(_probability(sizes, new_size - 1) / _probability(sizes, size - 1))


@inlined
def _probability(cumulative: np.ndarray, index: int) -> float:
    return cumulative[index] - (cumulative[index - 1] if index else 0.0)


@inner
def move_term(state: State, block: int, source: int, target: int) -> None:
    for index in range(state.factors.shape[2]):
        state.factors[block, target, index] = state.factors[block, source, index]
    old, new = state.columns[block, source], state.columns[block, target]
    for i in range(len(new)):
        new[i] = old[i]
    for i in range(2):
        state.shift_scale[block, target, i] = state.shift_scale[block, source, i]
    state.term_id[block, target] = state.term_id[block, source]
