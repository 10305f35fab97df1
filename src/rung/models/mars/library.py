"""Proposals from a library of the terms that the chains found in warm-up.

The prior seldom draws a term that has the right inputs and knots all at once, so a useful term that
dies is long in coming back. An *entry* of the library is a term with a window around each knot. A
new term is drawn from the prior, or from the prior within a random entry. Its proposal density over
its prior one is then a sum over the entries that hold it. The library is frozen after warm-up, so
it changes only how fast the chains mix. stocking.py chooses the entries.
"""

from typing import Any

import numpy as np
from numpy.random import Generator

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
    Library,
    Prior,
    State,
)
from rung.runtime.compiled import compiled, inlined, inner

# The share of new terms that come from the library, once it is stocked.
LIBRARY_SHARE = 0.75
# Turning and reflecting give every order of so many factors.
MOST_FACTORS = 3


@compiled
def write_keys(factors: np.ndarray, keys: np.ndarray) -> None:
    for entry in range(len(keys)):
        keys[entry] = _key(factors[entry])


@inner
def _key(term: np.ndarray) -> int:
    """Equal for terms of one degree on the same inputs, and seldom for others."""
    key = int(term[0]["degree"])
    for index in range(len(term)):
        if term[index]["kind"] != UNUSED:
            key += (int(term[index]["input"]) * 7919 + 104_729) ** 2 % 1_000_003 * 8
    return key


@inner
def draw_from_library(
    rng: Generator, prior: Prior, library: Library, block: int, term: Any
) -> None:
    entry = int(rng.random() * library.keys.shape[1])
    for index in range(len(term)):
        term[index] = library.factors[block, entry, index]
        factor = term[index]
        low, high = library.windows[block, entry, index, 0], library.windows[block, entry, index, 1]
        factor["position"] = low + int(rng.random() * (high - low))
        if factor["kind"] != KNOWN:
            factor["knot"] = prior.knots[factor["input"], factor["position"]]
        if is_straight(factor):
            factor["kind"] = ABOVE if rng.random() < 0.5 else BELOW


@inner
def proposal_over_prior(
    prior: Prior, state: State, block: int, term: np.ndarray, size: int
) -> float:
    """The density with which `term`, of `size` factors, is proposed, over that in the prior."""
    library = state.library
    if not library.is_stocked[0]:
        return 1.0
    key = _key(term)
    keys = library.keys[block]
    total = 0.0
    n_orders = 6 if size == MOST_FACTORS else size
    for entry in range(len(keys) if size <= MOST_FACTORS else 0):
        if keys[entry] != key:
            continue
        factors = library.factors[block, entry]
        windows = library.windows[block, entry]
        if factors[0]["degree"] != term[0]["degree"] or (
            size < len(factors) and factors[size]["kind"] != UNUSED
        ):
            continue
        for order in range(n_orders):
            density = 1.0
            for index in range(size):
                own = term[(order + index if order < size else order + size - index) % size]
                low, high = windows[index, 0], windows[index, 1]
                if not (low <= own["position"] < high and _is_alike(own, factors[index])):
                    density = 0.0
                    break
                density *= prior.knots.shape[1] / (high - low)
            total += density
    if total:
        total /= n_orders * len(keys) * _prior_without_knots(prior, state.choices, term, size)
    return 1 - LIBRARY_SHARE + LIBRARY_SHARE * total


@inlined
def is_straight(factor: Any) -> bool:
    return bool(factor["degree"] == STRAIGHT and ABOVE <= factor["kind"] <= BELOW)


@inlined
def _is_alike(a: Any, b: Any) -> bool:
    """In all but the knot. A straight factor has no side."""
    same_kind = a["kind"] == b["kind"] or (is_straight(a) and is_straight(b))
    same_values = a["subset"] == b["subset"] and a["if_missing"] == b["if_missing"]
    return bool(a["input"] == b["input"] and same_kind and same_values)


@inner
def _prior_without_knots(prior: Prior, choices: np.ndarray, term: np.ndarray, size: int) -> float:
    """The probability of drawing, in their order, factors that are alike to those of `term`."""
    n_inputs = len(prior.knots)
    mass = choice_probability(choices[n_inputs:], size - 1)
    for index in range(len(prior.degrees)):
        if prior.degrees[index] == term[0]["degree"]:
            mass *= choice_probability(choices[n_inputs + len(term) :], index)
    for index in range(size):
        factor = term[index]
        source = factor["input"]
        mass *= choice_probability(choices, source) * (1.0 if is_straight(factor) else 0.5)
        if factor["kind"] == SUBSET:
            mass /= (1 << min(prior.n_levels[source], SUBSET_BITS)) - 2
        elif factor["kind"] == KNOWN:
            mass *= MISSINGNESS_SHARE
        elif factor["kind"] != LEVEL and prior.has_missing[source]:
            mass *= (1 - MISSINGNESS_SHARE) / 2
    return mass


@inlined
def choice_probability(cumulative: np.ndarray, index: int) -> float:
    return cumulative[index] - (cumulative[index - 1] if index else 0.0)
