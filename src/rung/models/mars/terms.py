"""Terms: their values on rows, draws from their prior, and proposals to change them.

A sampler describes a change of one term as a `TermChange`. `propose_change` puts the new term in
the block's free slot, and `apply_change` makes an accepted change part of the state. Under a
monotone prior a term depends on the `sign` of its coefficient, as `_orient` explains.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from rung.core.vector_math import ONE, ZERO, larger
from rung.inference.metropolis import new_tuning
from rung.models.mars.algebra import copy, fill, row_dot
from rung.models.mars.library import (
    LIBRARY_SHARE,
    choice_probability,
    draw_from_library,
    is_straight,
    proposal_over_prior,
)
from rung.models.mars.state import (
    ABOVE,
    BELOW,
    KNOWN,
    LEVEL,
    MISSINGNESS_SHARE,
    STRAIGHT,
    SUBSET,
    SUBSET_BITS,
    UNUSED,
    Prior,
    Rows,
    State,
    Workspace,
)
from rung.runtime.compiled import compiled, inlined, inner

# The kinds of change. Those after REPLACE alter one factor of a term.
CHANGES = ("birth", "death", "replace", "nudge", "redraw_factor", "add_factor", "drop_factor")
BIRTH, DEATH, REPLACE, NUDGE, REDRAW, ADD_FACTOR, DROP_FACTOR = range(len(CHANGES))
_MAX_REDRAWS = 1000
# A nudge moves a knot by at most this share of all positions.
_LONGEST_NUDGE = 0.7
# Its reach is spread evenly over so much of its log: for a hinge, and for a step, which is sharper.
_NUDGE_RANGES = (2.5, 6.0)


class TermChange(NamedTuple):
    """A term leaves a block, or enters it, or both."""

    kind: int  # Its index in `CHANGES`.
    block: int
    size: int  # The block's size beforehand, which is also the slot of a term that enters.
    old: int  # The slot of the term that leaves, or 0 if none does.
    adds: bool  # Whether a term enters.


class SavedTerms(NamedTuple):
    """A block's terms from before a move that changes many, in case that it is rejected."""

    factors: np.ndarray  # (slot, factor)
    term_id: np.ndarray  # (slot,)
    changed: np.ndarray  # (slot,), which the move must mark.

    @classmethod
    def of(cls, state: State) -> "SavedTerms":
        slots = state.factors.shape[1]
        return cls(np.zeros_like(state.factors[0]), np.zeros(slots, int), np.zeros(slots, bool))


def change_tuning() -> np.ndarray:
    """A tuning record for each of the `CHANGES`. Only the nudge has a use for its step size."""
    return new_tuning(*CHANGES, step=0.5, target=0.5)


@inlined
def scores_of(sizes: np.ndarray, coef: np.ndarray, block: int) -> range:
    """The scores that `block` feeds. `sizes` is (block,), and `coef` is (score, slot)."""
    width = len(coef) // len(sizes)
    return range(block * width, (block + 1) * width)


@inlined
def block_of(sizes: np.ndarray, coef: np.ndarray, score: int) -> int:
    """The block that feeds `score`."""
    return score * len(sizes) // len(coef)


@inlined
def total_terms(sizes: np.ndarray, n_fixed: int) -> int:
    """The number of terms in all blocks, without the fixed slots."""
    total = 0
    for block in range(len(sizes)):
        total += sizes[block] - n_fixed
    return total


@inner
def n_factors(term: np.ndarray) -> int:
    size = 0
    while size < len(term) and term[size]["kind"] != UNUSED:
        size += 1
    return size


@inner
def raw_column(term: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    """Overwrites `out` with the product of the term's factors on `x`, which is (input, row)."""
    fill(out, 1.0, len(out))
    for index in range(n_factors(term)):
        _multiply_by(term[index], x[term[index]["input"]], out)


@inner
def _multiply_by(factor: Any, x: np.ndarray, out: np.ndarray) -> None:
    """Multiplies `out` by the factor's value on the input's values `x`. NaN is missing."""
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
        same = knot if kind == KNOWN else ONE
        other = knot if kind == KNOWN else ZERO
        for i in range(len(out)):
            out[i] *= (same if x[i] == knot else other) if x[i] == x[i] else if_missing


@inner
def _build_column(rows: Rows, prior: Prior, state: State, block: int, slot: int) -> bool:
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
    _centre_on_groups(rows, state.mean_share[block], column)
    state.shift_scale[block, slot, 0] = shift
    state.shift_scale[block, slot, 1] = scale
    state.term_id[block, slot] = -1
    return True


@compiled
def build_columns(rows: Rows, prior: Prior, state: State) -> bool:
    """Computes the column of every term. False if the prior excludes any."""
    allowed = True
    for block in range(len(state.size)):
        _build_constant(rows, state, block)
        for slot in range(1, state.size[block]):
            allowed &= _build_column(rows, prior, state, block, slot)
    return allowed


@compiled
def restore_columns(rows: Rows, state: State) -> None:
    """Computes every column again, to the last bit, by its stored shift and scale."""
    for block in range(len(state.size)):
        _build_constant(rows, state, block)
        for slot in range(1, state.size[block]):
            column = state.columns[block, slot]
            both = state.shift_scale[block, slot]
            raw_column(state.factors[block, slot], rows.x, column)
            _standardise(column, np.float32(both[0]), np.float32(both[1]))
            _centre_on_groups(rows, state.mean_share[block], column)


@inner
def _build_constant(rows: Rows, state: State, block: int) -> None:
    column = state.columns[block, 0]
    fill(column, 1.0, len(column))
    _centre_on_groups(rows, state.mean_share[block], column)


@inner
def _centre_on_groups(rows: Rows, mean_share: np.ndarray, column: np.ndarray) -> None:
    """Takes each group's share of its mean off its rows, and off 0 in its own row."""
    group = rows.group
    of_groups = column[rows.class_start[-1] :]
    fill(of_groups, 0.0, len(of_groups))
    for i in range(len(mean_share)):
        of_groups[group[i]] -= mean_share[i] * column[i]
    for i in range(len(mean_share)):
        column[i] += of_groups[group[i]]


@inner
def _standardise(column: np.ndarray, shift: Any, scale: Any) -> None:
    for i in range(len(column)):
        column[i] = (column[i] - shift) * scale


@inlined
def uniform_index(rng: Generator, limit: int) -> int:
    """A whole number from 0 to `limit` - 1, each as likely as the others."""
    return int(rng.random() * limit)


@inner
def weighted_index(rng: Generator, cumulative: np.ndarray) -> int:
    """An index drawn by its `cumulative` probabilities."""
    target = rng.random()
    low = 0
    high = len(cumulative) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if target < cumulative[middle] else (middle + 1, high)
    return low


@inner
def draw_term(rng: Generator, space: Workspace, block: int, slot: int, sign: float) -> bool:
    """Draws a term from the prior into `slot`. False if the prior excluded every try."""
    rows = space.rows
    prior = space.prior
    state = space.state
    term = state.factors[block, slot]
    n_inputs = len(prior.knots)
    for _ in range(_MAX_REDRAWS):
        size = 1 + weighted_index(rng, state.choices[n_inputs : n_inputs + len(term)])
        degree = prior.degrees[weighted_index(rng, state.choices[n_inputs + len(term) :])]
        for index in range(len(term)):
            term[index]["kind"] = UNUSED
            term[index]["degree"] = degree
        for index in range(size):
            _draw_factor(rng, prior, state.choices, term, index)
        _orient(prior, term, sign)
        if _build_column(rows, prior, state, block, slot):
            return True
    return False


@inner
def _draw_factor(
    rng: Generator, prior: Prior, choices: np.ndarray, term: np.ndarray, index: int
) -> None:
    clash = True
    while clash:
        source = weighted_index(rng, choices[: len(prior.knots)])
        clash = False
        for other in range(n_factors(term) if prior.strict_terms else 0):
            clash |= other != index and term[other]["input"] == source
    term[index]["input"] = source
    _draw_shape(rng, prior, term[index])


@inner
def _draw_shape(rng: Generator, prior: Prior, factor: Any) -> None:
    """Draws everything about a factor but its input and degree."""
    source = factor["input"]
    factor["position"] = uniform_index(rng, prior.knots.shape[1])
    factor["knot"] = prior.knots[source, factor["position"]]
    factor["subset"] = 0
    factor["if_missing"] = 0.0
    heads = rng.random() < 0.5
    if prior.n_levels[source]:
        factor["kind"] = LEVEL if heads else SUBSET
        if not heads:
            n_subsets = (1 << min(prior.n_levels[source], SUBSET_BITS)) - 2
            factor["subset"] = 1 + uniform_index(rng, n_subsets)
        return
    factor["kind"] = ABOVE if heads else BELOW
    if prior.has_missing[source]:
        factor["if_missing"] = uniform_index(rng, 2)
        if rng.random() < MISSINGNESS_SHARE:
            factor["kind"] = KNOWN
            factor["knot"] = 1 - factor["if_missing"]


@inner
def _orient(prior: Prior, term: np.ndarray, sign: float) -> None:
    """Turns each factor on a monotone input so that, times `sign`, it goes the declared way.

    No factor is negative, so the whole term then does, whatever the other inputs are.
    """
    for index in range(n_factors(term) if prior.monotone else 0):
        factor = term[index]
        if _is_oriented(prior.directions, factor):
            factor["kind"] = ABOVE if sign * prior.directions[factor["input"]] > 0 else BELOW


@inlined
def _is_oriented(directions: np.ndarray, factor: Any) -> bool:
    return factor["kind"] <= BELOW and directions[factor["input"]] != 0


@inner
def holds_its_sign(prior: Prior, term: np.ndarray) -> bool:
    """Whether the prior allows this term only with a coefficient of its present sign."""
    holds = False
    for index in range(n_factors(term) if prior.monotone else 0):
        holds |= _is_oriented(prior.directions, term[index])
    return holds


@inner
def propose_change(
    rng: Generator, space: Workspace, change: TermChange, step: float, sign: float
) -> float:
    """Draws the term that would enter, and computes its column. `step` is that of a nudge.

    Returns the log prior and proposal ratio of the terms alone, or -inf for an impossible change.
    Births must be tried as often as deaths, and a death must take any term with equal chance.
    """
    prior = space.prior
    state = space.state
    kind, block, slot, old, adds = change
    if kind > REPLACE:
        term = state.factors[block, slot]
        copy(state.factors[block, old], term, len(term))
        log_ratio = _alter(rng, prior, state.choices, term, kind, step)
        if log_ratio == -np.inf:
            return log_ratio
        _orient(prior, term, sign)
        return log_ratio if _build_column(space.rows, prior, state, block, slot) else -np.inf
    n_terms = total_terms(state.size, prior.n_fixed)
    if kind == BIRTH and n_terms >= prior.max_terms:
        return -np.inf
    log_ratio = 0.0
    if adds:
        term = state.factors[block, slot]
        if state.library.is_stocked[0] and rng.random() < LIBRARY_SHARE:
            draw_from_library(rng, prior, state.library, block, term)
            if not _build_column(space.rows, prior, state, block, slot):
                return -np.inf
        elif not draw_term(rng, space, block, slot, sign):
            return -np.inf
        log_ratio -= math.log(proposal_over_prior(prior, state, block, term, n_factors(term)))
    if old:
        term = state.factors[block, old]
        log_ratio += math.log(proposal_over_prior(prior, state, block, term, n_factors(term)))
    if kind == REPLACE:
        return log_ratio
    # A death has the inverse ratio of the birth that would undo it.
    dies = kind == DEATH
    weight = prior.count_base + prior.count_slope * (n_terms - dies)
    of_birth = math.log(weight / (len(state.size) * (slot - prior.n_fixed - dies + 1)))
    return log_ratio + (-of_birth if dies else of_birth)


@inner
def _alter(
    rng: Generator, prior: Prior, choices: np.ndarray, term: np.ndarray, kind: int, step: float
) -> float:
    """Changes one factor of `term`. Returns the log ratio, as `propose_change` does."""
    size = new_size = n_factors(term)
    index = uniform_index(rng, size)
    if kind == NUDGE:
        if is_straight(term[index]) and not prior.has_missing[term[index]["input"]]:
            return -np.inf  # It would change nothing.
        _nudge(rng, prior, term[index], min(step, _LONGEST_NUDGE))
    elif kind == REDRAW:
        _redraw(rng, prior, choices, term, index)
    else:
        new_size = size + 1 if kind == ADD_FACTOR else size - 1
        if not 1 <= new_size <= len(term):
            return -np.inf
        if kind == ADD_FACTOR:
            _draw_factor(rng, prior, choices, term, size)
        else:
            term[index] = term[new_size]
            term[new_size]["kind"] = UNUSED
    sizes = choices[len(prior.knots) :]
    return math.log(choice_probability(sizes, new_size - 1) / choice_probability(sizes, size - 1))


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
        subset = factor["subset"] ^ (1 << uniform_index(rng, n_bits))
        if 0 < subset < (1 << n_bits) - 1:
            factor["subset"] = subset
    elif kind == KNOWN:
        factor["knot"], factor["if_missing"] = factor["if_missing"], factor["knot"]
    elif kind != LEVEL and uniform < 0.15:
        factor["kind"] = ABOVE + BELOW - kind
    elif prior.has_missing[source] and uniform < 0.3:
        factor["if_missing"] = 1 - factor["if_missing"]
    else:
        log_range = _NUDGE_RANGES[0 if factor["degree"] else 1]
        distance = 1 + uniform_index(
            rng, int(n_positions * reach * math.exp(-log_range * rng.random()))
        )
        position = factor["position"] + (distance if rng.random() < 0.5 else -distance)
        # A step past either end is reflected back, which keeps the walk symmetric.
        position = -1 - position if position < 0 else min(position, 2 * n_positions - 1 - position)
        factor["position"] = position
        factor["knot"] = prior.knots[source, position]


@inner
def _redraw(
    rng: Generator, prior: Prior, choices: np.ndarray, term: np.ndarray, index: int
) -> None:
    """Draws a factor's shape from the prior, or its input, or both."""
    factor = term[index]
    uniform = rng.random()
    if uniform < 0.25:
        _draw_shape(rng, prior, factor)
    elif uniform < 0.6 or prior.strict_terms:
        _draw_factor(rng, prior, choices, term, index)
    else:
        # The knot keeps its percentile, so that a rule can pass between nearly equal inputs.
        old = factor["input"]
        new = weighted_index(rng, choices[: len(prior.knots)])
        numbers = prior.n_levels[old] + prior.n_levels[new] == 0 and factor["kind"] != KNOWN
        both_free_or_not = abs(prior.directions[old]) == abs(prior.directions[new])
        if numbers and both_free_or_not and prior.has_missing[old] == prior.has_missing[new]:
            factor["input"] = new
            factor["knot"] = prior.knots[new, factor["position"]]


@inner
def apply_change(state: State, coef: np.ndarray, change: TermChange) -> None:
    """Makes an accepted change. The block's last term moves to the slot of the one that leaves.

    `coef` is (score, slot), and must already hold the coefficients of a term that enters.
    """
    _, block, size, old, adds = change
    last = size + adds - 1
    state.size[block] = last if old else last + 1
    if old:
        copy(state.factors[block, last], state.factors[block, old], state.factors.shape[2])
        copy(state.columns[block, last], state.columns[block, old], state.columns.shape[2])
        copy(state.shift_scale[block, last], state.shift_scale[block, old], 2)
        state.term_id[block, old] = state.term_id[block, last]
        for score in scores_of(state.size, coef, block):
            coef[score, old] = coef[score, last]


@inner
def save_terms(state: State, saved: SavedTerms, block: int) -> None:
    for slot in range(state.size[block]):
        copy(state.factors[block, slot], saved.factors[slot], state.factors.shape[2])
        saved.term_id[slot] = state.term_id[block, slot]
        saved.changed[slot] = False


@inner
def restore_terms(rows: Rows, prior: Prior, state: State, saved: SavedTerms, block: int) -> None:
    """Puts back the changed terms of a block, which must have its old size again.

    Their columns are computed afresh, which is cheaper than keeping copies.
    """
    for slot in range(state.size[block]):
        if saved.changed[slot]:
            copy(saved.factors[slot], state.factors[block, slot], state.factors.shape[2])
            _build_column(rows, prior, state, block, slot)
            state.term_id[block, slot] = saved.term_id[slot]
