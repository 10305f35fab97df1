"""Terms: drawing them from the prior, and altering them.

Under a monotone prior, a term depends on the `sign` of its coefficient: see `_orient`.
"""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from rung.models.mars.blocks import total_terms
from rung.models.mars.columns import build_column, size_of
from rung.models.mars.state import (
    ABOVE,
    BELOW,
    KNOWN,
    LEVEL,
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
# The ways to change a block's terms. Those after REPLACE alter one factor.
CHANGES = ("birth", "death", "replace", "nudge", "redraw_factor", "add_factor", "drop_factor")
BIRTH, DEATH, REPLACE, NUDGE, REDRAW, GROW, SHRINK = range(len(CHANGES))
NUDGE_TARGET = 0.5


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
def _nudge(rng: Generator, prior: Prior, factor: Any, reach: float) -> None:
    """A small change that is as likely as its reverse, between factors of equal prior.

    A knot moves by at most the share `reach` of the positions.
    """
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
        distance = 1 + below(rng, int(n_positions * reach * math.exp(-3 * rng.random())))
        position = factor["position"] + (distance if rng.random() < 0.5 else -distance)
        # A step past either end is reflected back, which keeps the walk symmetric.
        position = -1 - position if position < 0 else min(position, 2 * n_positions - 1 - position)
        factor["position"], factor["knot"] = position, prior.knots[source, position]


@inner
def _redraw(
    rng: Generator, prior: Prior, choices: np.ndarray, term: np.ndarray, index: int
) -> None:
    """Draws a factor's test from the prior, or its input, or both."""
    factor, uniform = term[index], rng.random()
    if uniform < 0.25:
        _draw_test(rng, prior, factor)
    elif uniform < 0.6 or prior.strict_terms:
        _draw_factor(rng, prior, choices, term, index)
    else:
        # The knot keeps its percentile, so that a rule can pass between nearly equal inputs.
        old, new = factor["input"], pick(rng, choices[: len(prior.knots)])
        numbers = prior.n_levels[old] + prior.n_levels[new] == 0 and factor["kind"] != KNOWN
        both_free_or_not = abs(prior.directions[old]) == abs(prior.directions[new])
        if numbers and both_free_or_not and prior.has_missing[old] == prior.has_missing[new]:
            factor["input"], factor["knot"] = new, prior.knots[new, factor["position"]]


@inner
def _orient(prior: Prior, term: np.ndarray, sign: float) -> None:
    """Turns each factor on a monotone input so that, times `sign`, it goes the declared way.

    No factor is negative, so the whole term then does, whatever the other inputs are.
    """
    for index in range(size_of(term) if prior.monotone else 0):
        factor = term[index]
        if _is_oriented(prior, factor):
            factor["kind"] = ABOVE if sign * prior.directions[factor["input"]] > 0 else BELOW


@inlined
def _is_oriented(prior: Prior, factor: Any) -> bool:
    return factor["kind"] <= BELOW and prior.directions[factor["input"]] != 0


@inner
def holds_its_sign(prior: Prior, term: np.ndarray) -> bool:
    """Whether the prior allows this term only with a coefficient of its present sign."""
    holds = False
    for index in range(size_of(term) if prior.monotone else 0):
        holds |= _is_oriented(prior, term[index])
    return holds


@inner
def draw_term(
    rng: Generator, rows: Rows, prior: Prior, state: State, block: int, slot: int, sign: float
) -> bool:
    """Draws a term from the prior into `slot`. False if the prior excluded every try."""
    term, n_inputs = state.factors[block, slot], len(prior.knots)
    for _ in range(_MAX_REDRAWS):
        size = 1 + pick(rng, state.choices[n_inputs : n_inputs + len(term)])
        degree = prior.degrees[pick(rng, state.choices[n_inputs + len(term) :])]
        for index in range(len(term)):
            term[index]["kind"], term[index]["degree"] = UNUSED, degree
        for index in range(size):
            _draw_factor(rng, prior, state.choices, term, index)
        _orient(prior, term, sign)
        if build_column(rows, prior, state, block, slot):
            return True
    return False


@inner
def propose(
    rng: Generator,
    rows: Rows,
    prior: Prior,
    state: State,
    block: int,
    old: int,
    move: int,
    reach: float,
    sign: float,
) -> float:
    """Fills the free slot for one of the `CHANGES`, in which term `old` would leave.

    Returns the log prior and proposal ratio of the terms alone, or -inf for an impossible move.
    Births must be tried as often as deaths, and a death must take any term with equal chance.
    """
    n_terms, n_here = total_terms(state.size, prior.n_fixed), state.size[block] - prior.n_fixed
    if move == DEATH:
        return -_log_birth_ratio(prior, n_terms - 1, n_here - 1, len(state.size))
    if move > REPLACE:
        return _alter(rng, rows, prior, state, block, old, move, min(reach, 0.7), sign)
    full = move == BIRTH and n_terms >= prior.max_terms
    if full or not draw_term(rng, rows, prior, state, block, state.size[block], sign):
        return -np.inf
    return _log_birth_ratio(prior, n_terms, n_here, len(state.size)) if move == BIRTH else 0.0


@inlined
def _log_birth_ratio(prior: Prior, n_terms: int, n_here: int, n_blocks: int) -> float:
    return math.log((prior.count_base + prior.count_slope * n_terms) / (n_blocks * (n_here + 1)))


@inner
def _alter(
    rng: Generator,
    rows: Rows,
    prior: Prior,
    state: State,
    block: int,
    old: int,
    move: int,
    reach: float,
    sign: float,
) -> float:
    term = state.factors[block, state.size[block]]
    copy_factors(state.factors[block, old], term)
    size = new_size = size_of(term)
    index = below(rng, size)
    if move == NUDGE:
        _nudge(rng, prior, term[index], reach)
    elif move == REDRAW:
        _redraw(rng, prior, state.choices, term, index)
    else:
        new_size = size + 1 if move == GROW else size - 1
        if not 1 <= new_size <= len(term):
            return -np.inf
        if move == GROW:
            _draw_factor(rng, prior, state.choices, term, size)
        else:
            term[index] = term[new_size]
            term[new_size]["kind"] = UNUSED
    _orient(prior, term, sign)
    if not build_column(rows, prior, state, block, state.size[block]):
        return -np.inf
    sizes = state.choices[len(prior.knots) :]
    return math.log(_probability(sizes, new_size - 1) / _probability(sizes, size - 1))


@inlined
def _probability(cumulative: np.ndarray, index: int) -> float:
    return cumulative[index] - (cumulative[index - 1] if index else 0.0)


@inner
def copy_factors(source: np.ndarray, target: np.ndarray) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@inner
def move_term(state: State, block: int, source: int, target: int) -> None:
    copy_factors(state.factors[block, source], state.factors[block, target])
    old, new = state.columns[block, source], state.columns[block, target]
    for i in range(len(new)):
        new[i] = old[i]
    for i in range(2):
        state.shift_scale[block, target, i] = state.shift_scale[block, source, i]
    state.term_id[block, target] = state.term_id[block, source]
