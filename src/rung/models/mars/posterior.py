"""The sampled posterior of a MARS model."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rung.core.data import blocks
from rung.core.links import LOGIT, PROBIT, Link
from rung.core.parts import Terms
from rung.core.posterior import Drawer, Posterior, portion_of
from rung.core.soundness import check_array, check_range, check_rising, check_shape, require
from rung.models.mars import state
from rung.models.mars.draws import Draws, pool
from rung.models.mars.inputs import Category, Input, transform
from rung.models.mars.summary import term_kinds
from rung.models.mars.workspace import aligned

# Every row takes the same vector path through a tile, so other rows never change its result.
_TILE = 256
_ROW_MULTIPLE = 64


class Places(NamedTuple):
    """Where each entry's column lies during prediction, and whether it must first be computed."""

    place: np.ndarray
    fresh: np.ndarray


@dataclass(frozen=True)
class MarsPosterior(Posterior):
    """`stored` holds the chains one after another. A noisy label is drawn by `noise_shares`."""

    inputs: tuple[Input, ...]
    stored: Draws
    family: int
    n_classes: int
    n_chains: int
    noise_shares: np.ndarray = field(default_factory=lambda: np.empty(0))

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_chains, len(self.stored) // self.n_chains

    def proba(self, x: np.ndarray) -> np.ndarray:
        return self._replay(x, places_of(self.stored), 1)[0]

    def drawer(self) -> Drawer:
        places = places_of(self.stored)

        def draws(x: np.ndarray) -> np.ndarray:
            flat = self._replay(x, places, len(self.stored))
            return flat.reshape(*self.shape, len(x), self.n_classes)

        return draws

    def portion(self, index: int, n_portions: int) -> "MarsPosterior":
        some = self.stored.take(portion_of(len(self.stored), index, n_portions))
        return replace(self, stored=pool([some]), n_chains=1)

    def lightened(self, most_numbers: float, fewest_draws: float) -> "MarsPosterior":
        """It thins every chain alike, and rounds the coefficients to half precision."""
        stored, (n_chains, length) = self.stored, self.shape
        share = max(most_numbers / max(stored.coef.size, 1), fewest_draws / len(stored))
        if share < 1:
            places = np.linspace(0, length - 1, int(np.ceil(share * length))).astype(int)
            stored = pool([stored.take(np.add.outer(length * np.arange(n_chains), places))])
        if np.abs(stored.coef).max(initial=0) < np.finfo(np.float16).max:
            stored = replace(stored, coef=stored.coef.astype(np.float16).astype(np.float32))
        return replace(self, stored=stored)

    def latent_link(self) -> Link:
        return PROBIT if self.family == state.ORDINAL_PROBIT else LOGIT

    def describe_terms(self) -> list[Terms]:
        return [Terms(partial(term_kinds, self.stored, self.inputs, self.n_classes))]

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        """The kernels do not check indices, so a file that is wrong must be stopped here."""
        require(self.n_classes == n_classes, "the classes do not match the labels")
        for each in self.inputs:
            check_range("an input's column", each.source, 0, len(n_levels) - 1)
            each.check(int(n_levels[each.source]))
        self._check_factors()
        d = self.stored
        n_draws, n_blocks = d.count.shape
        n_scores = d.intercept.shape[1]
        unordered = self.family == state.SOFTMAX
        scores_fit = n_scores in ((n_classes - 1, n_classes) if unordered else (1,))
        require(scores_fit and n_blocks in (1, n_scores), "the scores do not match the labels")
        check_range("the number of chains", self.n_chains, 1, n_draws)
        require(n_draws % self.n_chains == 0, "the chains are not equally long")
        check_range("a draw's number of terms", d.count, 0)
        check_array("the terms' numbers", d.term, (int(d.count.sum()),), 0, len(d.factors) - 1)
        check_array("the coefficients", d.coef, (len(d.term), n_scores // n_blocks))
        check_array("the intercepts", d.intercept, (n_draws, n_scores))
        check_rising("the cut points", d.cuts, (n_draws, 0 if unordered else n_classes - 1))
        check_shape("the trace", d.trace, (n_draws, 2))
        if len(d.noise) or len(self.noise_shares):
            check_array("the shares of noisy labels", d.noise, (n_draws,), 0, 1)
            check_array("the classes of noisy labels", self.noise_shares, (n_classes,), 1e-300, 1)

    def _check_factors(self) -> None:
        factors = self.stored.factors
        in_use = factors["kind"] != state.UNUSED
        require(factors.shape[1] > 0 and in_use[:, 0].all(), "a term has no factor")
        require((in_use[:, 1:] <= in_use[:, :-1]).all(), "a term has a gap among its factors")
        used = factors[in_use]
        check_range("a factor's input", used["input"], 0, len(self.inputs) - 1)
        check_range("a factor's degree", used["degree"], state.STRAIGHT, state.MAX_DEGREE)
        check_range("a factor's knot", used["knot"])
        check_range("a factor's value for a missing input", used["if_missing"], 0, 1.001)
        n_levels = np.array([each.n_levels for each in self.inputs], int)[used["input"]]
        categorical = np.isin(used["kind"], (state.LEVEL, state.SUBSET))
        require((categorical == (n_levels > 0)).all(), "a factor is not of its input's kind")
        single = used["kind"] == state.LEVEL
        level = used["knot"][single]
        require(((level >= 0) & (level < n_levels[single])).all(), "a factor has no such category")

    def _replay(self, x: np.ndarray, places: Places, n_out: int) -> np.ndarray:
        """(n_out, row, class): each draw's probabilities, or with `n_out` 1 their mean."""
        from rung.models.mars.predict import replay  # Only now, since it imports Numba.

        d = self.stored
        out = np.empty((n_out, len(x), self.n_classes))
        values = transform(self.inputs, x, _ROW_MULTIPLE)
        n_places = int(places.place.max(initial=0)) + 1
        stored = (d.factors, d.term, np.ascontiguousarray(d.coef.T), d.count, d.intercept, d.cuts)
        noise = d.noise if len(d.noise) else np.zeros(len(d))
        shares = self.noise_shares if len(d.noise) else np.zeros(self.n_classes)
        floors = np.outer(noise.reshape(n_out, -1).sum(axis=1), shares)[:, :, None]
        trust = (1 - noise).astype(np.float32)
        for part in blocks(len(x), 1, cells=_TILE):
            tile = np.ascontiguousarray(values[:, part.start : part.start + _TILE])
            size = tile.shape[1]
            columns = aligned(n_places, size)
            work = aligned(self.n_classes + 2, size)
            sums = np.repeat(floors, size, axis=2)
            replay(tile, *stored, trust, self.family, *places, columns, work, sums)
            sums = sums[:, :, : part.stop - part.start]
            sums /= sums.sum(axis=1, keepdims=True)
            out[:, part] = sums.transpose(0, 2, 1)
        return out


def places_of(draws: Draws) -> Places:
    from rung.models.mars.predict import place_terms  # Only now, since it imports Numba.

    term, n_terms = draws.term, len(draws.factors)
    last = np.zeros(n_terms, int)
    last[term] = np.arange(len(term))
    places = Places(np.empty(len(term), np.uint32), np.empty(len(term), bool))
    ends, free = np.cumsum(draws.count.sum(axis=1)), np.arange(n_terms)[::-1].copy()
    place_terms(term, ends, last, np.full(n_terms, -1), free, *places)
    return places


def with_unknown_categories(draws: Draws, inputs: tuple[Input, ...]) -> Draws:
    """Gives each categorical factor its training mean, as its value where no level is known."""
    factors = draws.factors.copy()
    for index, each in enumerate(inputs):
        if isinstance(each, Category):
            mine = factors["input"] == index
            single, several = (
                mine & (factors["kind"] == state.LEVEL),
                mine & (factors["kind"] == state.SUBSET),
            )
            factors["if_missing"][single] = each.shares[factors["knot"][single].astype(int)]
            bits = np.bincount(
                np.minimum(np.arange(len(each.shares)), state.SUBSET_BITS - 1), each.shares
            )
            members = (factors["subset"][several][:, None] >> np.arange(len(bits))) & 1
            factors["if_missing"][several] = members @ bits
    return replace(draws, factors=factors)
