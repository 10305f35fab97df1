"""Choosing the entries of the library of terms, from the chains' draws in warm-up."""

import numpy as np
from numpy.random import Generator

from rung.models.mars.library import MOST_FACTORS, write_keys
from rung.models.mars.posterior import Draws
from rung.models.mars.state import (
    BELOW,
    KNOWN,
    LEVEL,
    STRAIGHT,
    SUBSET,
    UNUSED,
    Library,
    Prior,
)

# The shares of entries that another block found, and that join the factors of two terms.
_BORROWED = 0.2
_CROSSED = 0.25
# A window reaches each way over a share of the knots that lies between these, evenly in its log.
_LEAST_REACH = 0.003
_MOST_REACH = 0.12


def stocked(rng: Generator, prior: Prior, draws: Draws, shape: tuple[int, int]) -> Library | None:
    """(block, entry) entries from the terms that `draws` hold, or None if no term will do."""
    counts = draws.count.ravel()
    block = np.repeat(np.arange(len(counts)) % shape[0], counts)
    slot = 1 + np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    n_used = np.sum(draws.factors["kind"] != UNUSED, axis=1)
    usable = (slot >= prior.n_fixed) & (n_used[draws.term] <= MOST_FACTORS)
    # Under those two priors, a term's factors are not independent.
    if prior.monotone or prior.strict_terms or not usable.any():
        return None
    everyone = draws.term[usable]
    own = [everyone[block[usable] == each] for each in range(shape[0])]

    def picked() -> np.ndarray:
        found = [rng.choice(each if len(each) else everyone, shape[1]) for each in own]
        return np.where(rng.random(shape) < _BORROWED, rng.choice(everyone, shape), found).ravel()

    first, second = picked(), picked()
    factors = draws.factors[first]
    crossed = np.flatnonzero(rng.random(len(first)) < _CROSSED)
    place = np.minimum(
        rng.integers(n_used[first[crossed]] + 1), min(factors.shape[1], MOST_FACTORS) - 1
    )
    factors[crossed, place] = draws.factors[second[crossed], rng.integers(n_used[second[crossed]])]
    factors[factors["kind"] == UNUSED] = np.zeros((), factors.dtype)
    factors["degree"] = draws.factors["degree"][first, :1]
    keys = np.empty(len(factors), int)
    write_keys(factors, keys)
    windows = _windows(rng, prior, factors).reshape(*shape, -1, 2)
    return Library(factors.reshape(*shape, -1), windows, keys.reshape(shape), np.ones(1, bool))


def _windows(rng: Generator, prior: Prior, factors: np.ndarray) -> np.ndarray:
    """(term, factor, 2): the first position, and one past the last. Equal knots stay together."""
    size = prior.knots.shape[1]
    reach = size * _LEAST_REACH * (_MOST_REACH / _LEAST_REACH) ** rng.random((len(factors), 1))
    reach = np.where(factors["kind"] == LEVEL, 0, reach.astype(int))
    knotless = (factors["kind"] == KNOWN) | (factors["kind"] == SUBSET)
    reach[knotless | (factors["degree"] == STRAIGHT) & (factors["kind"] <= BELOW)] = size
    ends = np.clip([factors["position"] - reach, factors["position"] + reach], 0, size - 1)
    for source in np.unique(factors["input"]):
        knots, mine = prior.knots[source], factors["input"] == source
        ends[0][mine] = np.searchsorted(knots, knots[ends[0][mine]], "left")
        ends[1][mine] = np.searchsorted(knots, knots[ends[1][mine]], "right")
    return np.moveaxis(ends, 0, -1)
