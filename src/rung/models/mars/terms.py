"""Terms: their values on rows, their prior, and the ways to alter and restore them."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from rung.core.vector_math import ONE, ZERO, larger
from rung.models.mars.algebra import fill, row_dot
from rung.models.mars.problem import Problem
from rung.models.mars.state import (
    ABOVE,
    BELOW,
    FACTOR,
    KNOWN,
    LEVEL,
    STRAIGHT,
    SUBSET,
    SUBSET_BITS,
    UNUSED,
    Prior,
    Rows,
    State,
)
from rung.runtime.compiled import compiled, inlined, inner

# --------------------------------------------------------------------------------------------------
# Where the scores and terms of a block lie.


@inlined
def scores_of(count: np.ndarray, coef: np.ndarray, block: int) -> tuple[int, int]:
    """The first score of `block`, and one past its last."""
    width = len(coef) // len(count)
    return block * width, (block + 1) * width


@inlined
def total_terms(count: np.ndarray, n_fixed: int) -> int:
    """In all blocks, without the fixed slots."""
    total = 0
    for block in range(len(count)):
        total += count[block] - n_fixed
    return total


# --------------------------------------------------------------------------------------------------
# The values of terms on rows.


@inner
def size_of(term: np.ndarray) -> int:
    size = 0
    while size < len(term) and term[size]["kind"] != UNUSED:
        size += 1
    return size


@inner
def multiply_by(factor: Any, x: np.ndarray, out: np.ndarray) -> None:
    """Multiplies `out` by the factor's value on the input's values `x`."""
    kind = factor["kind"]
    knot = factor["knot"]
    if_missing = factor["if_missing"]
    side = ONE if kind == ABOVE else -ONE
    if kind <= BELOW and factor["degree"] == STRAIGHT:
        for i in range(len(out)):
            out[i] *= x[i] if x[i] == x[i] else if_missing
    elif kind <= BELOW and factor["degree"]:
        for _ in range(factor["degree"]):
            for i in range(len(out)):
                out[i] *= larger(side * (x[i] - knot), ZERO) if x[i] == x[i] else if_missing
    elif kind <= BELOW:
        for i in range(len(out)):
            out[i] *= (ONE if side * (x[i] - knot) > ZERO else ZERO) if x[i] == x[i] else if_missing
    elif kind == SUBSET:
        subset = factor["subset"]
        last = np.float32(SUBSET_BITS - 1)
        for i in range(len(out)):
            bit = (subset >> np.int32(x[i] if x[i] < last else last)) & 1
            out[i] *= (ONE if bit else ZERO) if x[i] == x[i] else if_missing
    else:
        same, other = (knot, knot) if kind == KNOWN else (ONE, ZERO)
        for i in range(len(out)):
            out[i] *= (same if x[i] == knot else other) if x[i] == x[i] else if_missing


@inner
def raw_column(term: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    """Overwrites `out` with the product of the term's factors on `x`, which is (input, row)."""
    fill(out, 1.0, len(out))
    for index in range(size_of(term)):
        multiply_by(term[index], x[term[index]["input"]], out)


@inner
def build_column(rows: Rows, prior: Prior, state: State, block: int, slot: int) -> bool:
    """Computes the column of the term in `slot`. False if the prior excludes that term."""
    column = state.columns[block, slot]
    share = rows.share
    raw_column(state.factors[block, slot], rows.x, column)
    mean = np.float32(row_dot(column, share))
    variance = ZERO
    for i in range(len(column)):
        variance += share[i] * (column[i] - mean) * (column[i] - mean)
    if not variance < 1e30 or (prior.strict_terms and variance <= 1e-10 * mean * mean):
        return False
    shift = mean if prior.centred else ZERO
    scale = np.float32((variance + prior.scale_floor) ** -prior.scale_power)
    _standardise(column, shift, scale)
    state.shift_scale[block, slot, 0], state.shift_scale[block, slot, 1] = shift, scale
    state.term_id[block, slot] = -1
    return True


@compiled
def build_columns(rows: Rows, prior: Prior, state: State) -> bool:
    """`build_column` for every term. False if the prior excludes any."""
    allowed = True
    for block in range(len(state.size)):
        for slot in range(1, state.size[block]):
            allowed &= build_column(rows, prior, state, block, slot)
    return allowed


@compiled
def restore_columns(x: np.ndarray, state: State) -> None:
    """Computes every column again, to the last bit, by its stored shift and scale."""
    for block in range(len(state.size)):
        for slot in range(1, state.size[block]):
            column, both = state.columns[block, slot], state.shift_scale[block, slot]
            raw_column(state.factors[block, slot], x, column)
            _standardise(column, np.float32(both[0]), np.float32(both[1]))


@inner
def _standardise(column: np.ndarray, shift: Any, scale: Any) -> None:
    for i in range(len(column)):
        column[i] = (column[i] - shift) * scale


# --------------------------------------------------------------------------------------------------
# Terms: drawing them from the prior, and altering them.
# Under a monotone prior, a term depends on the `sign` of its coefficient: see `_orient`.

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
    target = rng.random()
    low = 0
    high = len(cumulative) - 1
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
        source = pick(rng, choices[: len(prior.knots)])
        clash = False
        for other in range(size_of(term) if prior.strict_terms else 0):
            clash |= other != index and term[other]["input"] == source
    term[index]["input"] = source
    _draw_test(rng, prior, term[index])


@inner
def _nudge(rng: Generator, prior: Prior, factor: Any, reach: float) -> None:
    """A small change that is as likely as its reverse, between factors of equal prior.

    A knot moves by at most the share `reach` of the positions.
    """
    source = factor["input"]
    kind = factor["kind"]
    uniform = rng.random()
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
        factor["position"] = position
        factor["knot"] = prior.knots[source, position]


@inner
def _redraw(
    rng: Generator, prior: Prior, choices: np.ndarray, term: np.ndarray, index: int
) -> None:
    """Draws a factor's test from the prior, or its input, or both."""
    factor = term[index]
    uniform = rng.random()
    if uniform < 0.25:
        _draw_test(rng, prior, factor)
    elif uniform < 0.6 or prior.strict_terms:
        _draw_factor(rng, prior, choices, term, index)
    else:
        # The knot keeps its percentile, so that a rule can pass between nearly equal inputs.
        old = factor["input"]
        new = pick(rng, choices[: len(prior.knots)])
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
    term = state.factors[block, slot]
    n_inputs = len(prior.knots)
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
    n_terms = total_terms(state.size, prior.n_fixed)
    n_here = state.size[block] - prior.n_fixed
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


# --------------------------------------------------------------------------------------------------
# Putting a block's terms back as they were, when a move that changed many is rejected.
# Columns are computed again, which is cheaper than keeping copies.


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
        undo.term_id[slot] = state.term_id[block, slot]
        undo.changed[slot] = False


@inner
def restore(rows: Rows, prior: Prior, state: State, undo: Undo, block: int) -> None:
    """The block must have its old size again."""
    for slot in range(state.size[block]):
        if undo.changed[slot]:
            copy_factors(undo.factors[slot], state.factors[block, slot])
            build_column(rows, prior, state, block, slot)
            state.term_id[block, slot] = undo.term_id[slot]
