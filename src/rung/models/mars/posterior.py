"""The posterior of a MARS model: its stored draws, their predictions, and their main terms."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rung.core.groups import MOST_GROUP_SD, normal_nodes
from rung.core.links import LOGIT, PROBIT, Link
from rung.core.parts import Factor, MarsTerms, TermKind
from rung.core.posterior import Drawer, Posterior, portion_of
from rung.core.soundness import check_array, check_range, check_rising, check_shape, require
from rung.models.mars import state
from rung.models.mars.inputs import Category, Input, Number, Transform
from rung.models.mars.state import DrawArrays, aligned
from rung.runtime.parallel import blocks

if TYPE_CHECKING:
    from rung.models.mars.flat import FlatDraws
    from rung.models.mars.predict import Places

# An automatic run keeps at most so many draws of each chain.
MOST_DRAWS = 500
# Rows are predicted in tiles, which are padded so that every row takes the same vector
# instructions. So other rows never change a row's result.
_TILE_ROWS = 256
_ROW_MULTIPLE = 64
_COPIES_OF_ONE_ROW = 8
_MOST_KINDS = 100
# A slope of the linear part is described only if this share of the draws agree on its sign.
_CLEAR_SIGN = 0.95
# Ranks are standardised. Without ties, one unit of them is this many percentage points.
_PERCENTILES_A_UNIT = 100 / 12**0.5


@dataclass(frozen=True)
class Draws:
    """Sampled terms and coefficients. A term is stored once, however many draws hold it.

    An *entry* is one term in one draw. Entries run draw by draw, and within a draw block by block.
    """

    factors: np.ndarray  # (term, factor)
    term: np.ndarray  # (entry,): its index in `factors`.
    coef: np.ndarray  # (entry, score of the block), for the term before centring and scaling.
    count: np.ndarray  # (draw, block), of entries.
    intercept: np.ndarray  # (draw, score)
    cuts: np.ndarray  # (draw, cut)
    trace: np.ndarray  # (draw, 2): log likelihood and rate.
    # (draw,): the share of noisy labels. Files of formats 1 to 4 leave it empty.
    noise: np.ndarray = field(default_factory=lambda: np.empty(0))
    # (draw,): that of the groups' intercepts, or 0. Files of formats 1 to 10 leave it empty.
    group_sd: np.ndarray = field(default_factory=lambda: np.empty(0))

    def __len__(self) -> int:
        return len(self.count)

    def take(self, which: slice | np.ndarray) -> "Draws":
        """Some draws, with all the terms."""
        kept = np.zeros(len(self), dtype=bool)
        kept[which] = True
        entries = np.repeat(kept, self.count.sum(axis=1))
        per_draw = (self.count, self.intercept, self.cuts, self.trace, self.noise, self.group_sd)
        taken = (array[kept[: len(array)]] for array in per_draw)
        return Draws(self.factors, self.term[entries], self.coef[entries], *taken)

    def used_terms(self) -> np.ndarray:
        used = np.zeros(len(self.factors), dtype=bool)
        used[self.term] = True
        return used

    def renumbered(self, used: np.ndarray, first: int = 0) -> "Draws":
        """With only the `used` terms, numbered from `first`."""
        numbers = np.cumsum(used, dtype=np.int32) + np.int32(first - 1)
        return replace(self, factors=self.factors[used], term=numbers[self.term])


@dataclass(frozen=True)
class MarsPosterior(Posterior):
    """`stored` holds the chains one after another. A noisy label is drawn by `noise_shares`."""

    inputs: tuple[Input, ...]
    stored: Draws
    family: int  # SOFTMAX, or the code of the link.
    n_classes: int
    n_chains: int
    noise_shares: np.ndarray = field(default_factory=lambda: np.empty(0))

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_chains, len(self.stored) // self.n_chains

    def proba(self, x: np.ndarray) -> np.ndarray:
        return self._probabilities(x, 1)[0]

    def drawer(self) -> Drawer:
        shape = (*self.shape, -1, self.n_classes)
        return lambda x: self._probabilities(x, len(self.stored)).reshape(shape)

    def portion(self, index: int, n_portions: int) -> "MarsPosterior":
        some = self.stored.take(portion_of(len(self.stored), index, n_portions))
        return replace(self, stored=pool([some]), n_chains=1)

    def lightened(self, most_numbers: float, fewest_draws: float) -> "MarsPosterior":
        """It thins every chain alike, and rounds the coefficients to half precision."""
        stored = self.stored
        n_chains, length = self.shape
        share = max(most_numbers / max(stored.coef.size, 1), fewest_draws / len(stored))
        if share < 1:
            places = np.linspace(0, length - 1, int(np.ceil(share * length))).astype(int)
            stored = pool([stored.take(np.add.outer(length * np.arange(n_chains), places))])
        if np.abs(stored.coef).max(initial=0) < np.finfo(np.float16).max:
            stored = replace(stored, coef=stored.coef.astype(np.float16).astype(np.float32))
        return replace(self, stored=stored)

    def latent_link(self) -> Link:
        return PROBIT if self.family == PROBIT.code else LOGIT

    def describe_terms(self) -> list[MarsTerms]:
        return [MarsTerms(partial(term_kinds, self.stored, self.inputs, self.n_classes))]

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
        if len(d.group_sd):
            check_array("the spread between groups", d.group_sd, (n_draws,), 0, MOST_GROUP_SD)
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

    @cached_property
    def arrays(self) -> DrawArrays:
        """With 0 for any noise or spread between groups that an older file lacks."""
        d = self.stored
        noise, group_sd = (a if len(a) else np.zeros(len(d)) for a in (d.noise, d.group_sd))
        return DrawArrays(
            d.factors, d.term, d.coef, d.count, d.intercept, d.cuts, d.trace, noise, group_sd
        )

    @cached_property
    def flat(self) -> "FlatDraws":
        from rung.models.mars.flat import FlatDraws  # Only now, since it imports sparse arrays.

        return FlatDraws.of(self.arrays, self.inputs)

    @cached_property
    def transform(self) -> Transform:
        return Transform(self.inputs)

    @cached_property
    def _places(self) -> "Places":
        from rung.models.mars.predict import places_of  # Only now, since it imports Numba.

        return places_of(self.stored.term, self.stored.count)

    def _probabilities(self, x: np.ndarray, n_out: int) -> np.ndarray:
        """(n_out, row, class): those of each draw, or their one mean."""
        from rung.models.mars.predict import Tile, add_probabilities  # As above.

        draws, places = self.arrays, self._places
        values = self.transform(x, _ROW_MULTIPLE if len(x) > 1 else _COPIES_OF_ONE_ROW)
        if len(x) == 1:  # The kernel gets the finished scores as intercepts, and no terms.
            scores = draws.intercept + self.flat.sums(values[:, 0]).reshape(draws.intercept.shape)
            draws = draws._replace(intercept=scores, n_entries=np.zeros_like(draws.n_entries))
        n_places = 0 if len(x) == 1 else int(places.place.max(initial=0)) + 1
        shares = self.noise_shares if len(self.noise_shares) else np.zeros(self.n_classes)
        of_noise = np.outer(draws.noise.reshape(n_out, -1).sum(axis=1), shares)[:, :, None]
        nodes = normal_nodes(draws.intercept.shape[1] if draws.group_sd.any() else 1)
        out = np.empty((n_out, len(x), self.n_classes))
        for part in blocks(len(x), 1, cells=_TILE_ROWS):
            inputs = np.ascontiguousarray(values[:, part.start : part.start + _TILE_ROWS])
            size = inputs.shape[1]
            work = aligned(2 * self.n_classes + 2, size)
            tile = Tile(inputs, aligned(n_places, size), work, aligned(2 * size).view(float))
            sums = np.repeat(of_noise, part.stop - part.start, axis=2)
            add_probabilities(draws, self.family, places, nodes, tile, sums)
            out[:, part] = (sums / np.cumsum(sums, axis=1)[:, -1:]).transpose(0, 2, 1)
        return out


def concatenate(parts: Sequence[Draws]) -> Draws:
    """Joins parts that already share one numbering of terms."""
    if len(parts) == 1:
        return parts[0]
    return Draws(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(Draws)))


def pool(chains: Sequence[Draws]) -> Draws:
    """Joins chains, one after another, and drops the terms that no draw holds."""
    parts = []
    first = 0
    for chain in chains:
        parts.append(chain.renumbered(chain.used_terms(), first))
        first += len(parts[-1].factors)
    return concatenate(parts)


def with_unknown_categories(draws: Draws, inputs: tuple[Input, ...]) -> Draws:
    """Gives each categorical factor its training mean, as its value where no level is known."""
    factors = draws.factors.copy()
    for index, each in enumerate(inputs):
        if isinstance(each, Category):
            mine = factors["input"] == index
            single = mine & (factors["kind"] == state.LEVEL)
            several = mine & (factors["kind"] == state.SUBSET)
            factors["if_missing"][single] = each.shares[factors["knot"][single].astype(int)]
            bits = np.bincount(
                np.minimum(np.arange(len(each.shares)), state.SUBSET_BITS - 1), each.shares
            )
            members = (factors["subset"][several][:, None] >> np.arange(len(bits))) & 1
            factors["if_missing"][several] = members @ bits
    return replace(draws, factors=factors)


@np.errstate(all="ignore")  # A power of an input of extreme size may be 0 or infinite.
def term_kinds(draws: Draws, inputs: tuple[Input, ...], n_classes: int) -> list[TermKind]:
    """Groups the terms that differ only in their knots, and gives the largest groups first."""
    if not len(draws.term):
        return []
    factors = _canonical(draws.factors)
    width = draws.coef.shape[1]
    knotless = factors.copy()
    knotless["knot"][np.isin(knotless["kind"], (state.ABOVE, state.BELOW))] = 0
    as_bytes = knotless.view(f"V{knotless.itemsize * knotless.shape[1]}").ravel()
    kind_of_term = np.unique(as_bytes, return_inverse=True)[1]
    draw, block = np.divmod(
        np.repeat(np.arange(draws.count.size), draws.count.ravel()), draws.count.shape[1]
    )
    entries = pd.DataFrame(
        {"kind": kind_of_term[draws.term], "block": block, "draw": draw, "term": draws.term}
    )
    entries[list(range(width))] = draws.coef.astype(float)
    groups = entries.groupby(["kind", "block"])
    n_holding = groups["draw"].nunique()
    totals = groups[list(range(width))].sum()
    sizes = totals.abs().mul(n_holding / len(draws) ** 2, axis=0).stack()
    sizes = sizes.drop(_unclear_slopes(entries, factors, len(draws))).nlargest(_MOST_KINDS)
    first_class = n_classes - draws.intercept.shape[1]

    kinds = []
    for (kind, in_block, member), size in sizes.items():
        alike = factors[groups.get_group((kind, in_block))["term"]]
        typical = alike[0].copy()
        typical["knot"] = np.quantile(alike["knot"], 0.5, axis=0, method="lower")
        n_draws = n_holding[kind, in_block]
        coefficient = totals.loc[(kind, in_block), member] / n_draws
        described = []
        for stored in typical[typical["kind"] != state.UNUSED]:
            factor, unit = _described(stored, inputs[stored["input"]])
            described.append(factor)
            coefficient /= unit
        score = first_class + in_block * width + member
        kinds.append(TermKind(score, tuple(described), coefficient, n_draws / len(draws), size))
    return kinds


def _unclear_slopes(entries: pd.DataFrame, factors: np.ndarray, n_draws: int) -> pd.Index:
    """The (kind, block, member) of the linear part's terms whose sign is in doubt.

    Every draw holds them, so a useless input would look certain to matter.
    """
    alone = (factors["kind"] != state.UNUSED).sum(axis=1) == 1
    linear = alone & (factors["degree"] == state.STRAIGHT).any(axis=1)
    slopes = entries[linear[entries["term"]]].drop(columns="term")
    rising = (slopes.groupby(["kind", "block", "draw"]).sum() > 0).groupby(["kind", "block"])
    shares = rising.mean()[rising.size() == n_draws].stack()
    return shares.index[shares.between(1 - _CLEAR_SIGN, _CLEAR_SIGN, "neither")]


def _canonical(factors: np.ndarray) -> np.ndarray:
    """With the fields that make no difference cleared, and each term's factors in one order."""
    factors = factors.copy()
    hinge = np.isin(factors["kind"], (state.ABOVE, state.BELOW))
    factors["position"] = 0
    factors["if_missing"][factors["kind"] >= state.LEVEL] = 0
    single = (factors["kind"] == state.LEVEL) & (factors["knot"] < state.SUBSET_BITS - 1)
    factors["kind"][single] = state.SUBSET
    factors["subset"][single] = 1 << factors["knot"][single].astype(np.int64)
    factors["kind"][hinge & (factors["degree"] == state.STRAIGHT)] = state.ABOVE
    factors["knot"][factors["kind"] == state.SUBSET] = 0
    factors["degree"][~hinge] = 0
    factors[factors["kind"] == state.UNUSED] = np.zeros((), state.FACTOR)
    return np.sort(factors, axis=1, order=["input", "kind", "subset", "knot"])


def _described(factor: Any, each: Input) -> tuple[Factor, float]:
    """The factor in its input's own units, and how many of those make one of the sampler's."""
    if isinstance(each, Category):
        return _of_categories(factor, each), 1.0
    if factor["kind"] == state.KNOWN:
        return Factor(each.source, "known" if factor["knot"] else "missing"), 1.0
    return _of_numbers(factor, each)


def _of_categories(factor: Any, each: Category) -> Factor:
    codes = np.nan_to_num(each.recode, nan=-1).astype(int)
    if factor["kind"] == state.LEVEL:
        inside = codes == factor["knot"]
    else:
        bits = factor["subset"] >> np.clip(codes, 0, state.SUBSET_BITS - 1) & 1
        inside = (bits == 1) & (codes >= 0)
    return Factor(each.source, "levels", levels=tuple(np.flatnonzero(inside).tolist()))


def _of_numbers(factor: Any, each: Number) -> tuple[Factor, float]:
    degree = int(factor["degree"])
    straight = degree == state.STRAIGHT
    on_percentiles = bool(each.ranks.size)
    unit = np.float64(_PERCENTILES_A_UNIT if on_percentiles else each.scale) ** abs(degree)
    described = Factor(
        each.source,
        "straight" if straight else "hinge" if degree else "step",
        knot=each.original(0.0 if straight else factor["knot"]),
        above=bool(factor["kind"] == state.ABOVE),
        degree=abs(degree),
        on_percentiles=on_percentiles,
        if_missing=float(unit) if factor["if_missing"] else 0.0,
    )
    return described, float(unit)
