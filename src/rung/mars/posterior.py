"""The sampled posterior of a MARS model."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rung.core.data import blocks
from rung.mars.draws import Draws
from rung.mars.inputs import Category, Input, transform
from rung.mars.predict import place_terms, replay
from rung.mars.state import FACTOR, LEVEL, SOFTMAX, SUBSET, SUBSET_BITS, UNUSED
from rung.mars.workspace import aligned

# Every row takes the same vector path through a tile, so its result is the same in any company.
_TILE = 256
_ROW_MULTIPLE = 64


@dataclass(frozen=True)
class MarsPosterior:
    """`stored` holds the chains one after another."""

    inputs: tuple[Input, ...]
    stored: Draws
    family: int
    n_classes: int
    n_chains: int

    def __post_init__(self) -> None:
        """The kernels do not check indices, so a file that is wrong must be stopped here."""
        d = self.stored
        (n_draws, n_blocks), n_scores = d.count.shape, d.intercept.shape[1]
        used = d.factors["input"][d.factors["kind"] != UNUSED]
        sound = (
            d.factors.dtype == FACTOR
            and _within(d.term, len(d.factors))
            and _within(used, len(self.inputs))
            and _within(d.factors["degree"] + 1, 10)
            and _within(d.count, len(d.term) + 1)
            and d.term.shape == (d.count.sum(),)
            and d.coef.shape == (len(d.term), n_scores / n_blocks)
            and len(d.intercept) == n_draws
            and d.cuts.shape == (n_draws, 0 if self.family == SOFTMAX else self.n_classes - 1)
            and (0 <= self.n_classes - n_scores <= 1 if self.family == SOFTMAX else n_scores == 1)
            and self.n_classes >= 2
            and n_draws % self.n_chains == 0
        )
        if not sound:
            raise ValueError("the draws do not fit together")

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_chains, len(self.stored) // self.n_chains

    def proba(self, x: np.ndarray) -> np.ndarray:
        return self._replay(x, 1)[0]

    def draws(self, x: np.ndarray) -> np.ndarray:
        return self._replay(x, len(self.stored)).reshape(*self.shape, len(x), self.n_classes)

    @cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray, int]:
        term, n_terms = self.stored.term, len(self.stored.factors)
        last = np.zeros(n_terms, int)
        last[term] = np.arange(len(term))
        place, fresh = np.empty(len(term), np.uint32), np.empty(len(term), bool)
        ends, free = np.cumsum(self.stored.count.sum(axis=1)), np.arange(n_terms)[::-1].copy()
        place_terms(term, ends, last, np.full(n_terms, -1), free, place, fresh)
        return place, fresh, int(place.max(initial=0)) + 1

    def _replay(self, x: np.ndarray, n_out: int) -> np.ndarray:
        d = self.stored
        out = np.empty((n_out, len(x), self.n_classes))
        values = transform(self.inputs, x, _ROW_MULTIPLE)
        place, fresh, n_places = self._places
        stored = (d.factors, d.term, np.ascontiguousarray(d.coef.T), d.count, d.intercept, d.cuts)
        for part in blocks(len(x), 1, cells=_TILE):
            tile = np.ascontiguousarray(values[:, part.start : part.start + _TILE])
            size = tile.shape[1]
            columns = aligned(n_places, size)
            work = aligned(self.n_classes + 2, size)
            sums = np.zeros((n_out, self.n_classes, size))
            replay(tile, *stored, self.family, place, fresh, columns, work, sums)
            sums = sums[:, :, : part.stop - part.start]
            sums /= sums.sum(axis=1, keepdims=True)
            out[:, part] = sums.transpose(0, 2, 1)
        return out


def with_unknown_categories(draws: Draws, inputs: tuple[Input, ...]) -> Draws:
    """Gives each categorical factor its training mean, as its value where no level is known."""
    factors = draws.factors.copy()
    for index, each in enumerate(inputs):
        if isinstance(each, Category):
            mine = factors["input"] == index
            single, several = mine & (factors["kind"] == LEVEL), mine & (factors["kind"] == SUBSET)
            factors["if_missing"][single] = each.shares[factors["knot"][single].astype(int)]
            bits = np.bincount(
                np.minimum(np.arange(len(each.shares)), SUBSET_BITS - 1), each.shares
            )
            members = (factors["subset"][several][:, None] >> np.arange(len(bits))) & 1
            factors["if_missing"][several] = members @ bits
    return replace(draws, factors=factors)


def _within(values: np.ndarray, limit: int) -> bool:
    return values.dtype == np.int32 and (
        not values.size or 0 <= values.min() <= values.max() < limit
    )
