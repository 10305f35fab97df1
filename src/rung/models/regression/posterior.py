"""Draws of a regression's parameters, and the probabilities that they give.

A row of a group that is not known is averaged over that group's effect. A row with gaps is a
mixture over the values that its other inputs make likely. `parameters` gives the draws in the
inputs' own units, for summaries. Nothing here needs Numba.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from math import prod
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import softmax

from rung.core.cumulative import level_proba
from rung.core.data import row_hashes
from rung.core.groups import averaged_cdf
from rung.core.links import Link
from rung.core.posterior import Drawer, Posterior, portion_of
from rung.core.soundness import FINITE, POSITIVE, check_array, check_range, check_rising, require
from rung.models.regression.continuous import Continuum
from rung.models.regression.design import Design, Variable
from rung.runtime.parallel import blocks

# A row with several gaps gets so many completions, each after so many rounds over its gaps.
_N_COMPLETIONS = 32
_N_ROUNDS = 3
NEGLIGIBLE = 1e-4
# A row's completions are averaged within bands of so many log odds. That moves a probability by
# about 0.001.
BAND = 0.5
MOST_LOG_SCALE = 30.0
_ENOUGH_GROUPS = 10

Kind = Literal["effect", "cut", "nominal", "scale", "group_sd", "group_correlation"]
INTERCEPT = "1"


@dataclass(frozen=True)
class Filler:
    """The input numbered `source` takes one of the `values`, overall with these `shares`.

    Their log probabilities in one row are, but for a constant, the (value, column) `weights` times
    1 and the columns of the `predictors`. An input that belongs to the groups of the grouping
    numbered `grouping` has `of_groups`, with a value for each known group that had a gap and NaN
    for the others. That is otherwise empty.
    """

    source: int
    values: np.ndarray
    shares: np.ndarray
    predictors: tuple[Variable, ...]
    weights: np.ndarray
    grouping: int
    of_groups: np.ndarray

    def proba(self, x: np.ndarray) -> np.ndarray:
        """(row, value)."""
        columns = np.hstack([np.ones((len(x), 1)), *(each(x) for each in self.predictors)])
        with np.errstate(over="ignore", invalid="ignore"):
            scores = np.clip(np.nan_to_num(columns @ self.weights.T), -1e300, 1e300)
        return np.asarray(softmax(scores, axis=1))

    def check(self, n_inputs: int, n_groups: Sequence[int]) -> None:
        require(self.source < n_inputs, "a gap is filled in an input that there is not")
        for each in self.predictors:
            each.check(n_inputs)
        n_values = len(self.values)
        width = 1 + sum(len(each.fill) for each in self.predictors)
        require(n_values > 0, "a gap has no values to be filled with")
        kept = self.of_groups[~np.isnan(self.of_groups)]
        check_range("a value for a gap", np.append(self.values, kept), -FINITE, FINITE)
        check_array("the shares of values for a gap", self.shares, (n_values,), 0, 1)
        check_array("the weights for a gap", self.weights, (n_values, width), -FINITE, FINITE)
        if len(self.of_groups):
            matches = list(n_groups[self.grouping :][:1]) == [len(self.of_groups)]
            require(matches, "the values for gaps do not match the groups")


class Completed(NamedTuple):
    """Rows `x` without gaps, in order of the `row` that each stands for, with this `share`."""

    x: np.ndarray
    row: np.ndarray
    share: np.ndarray


@dataclass(frozen=True)
class Grouping:
    """Groups of rows that share their values of the inputs `sources`.

    `keys` is (group, source), for the groups seen in training. Each group has its own effect of
    each column of `design`. Without `sources`, no group is known, and every row is of a new one.
    """

    name: str
    sources: tuple[int, ...]
    keys: np.ndarray
    design: Design

    def find(self, x: np.ndarray) -> np.ndarray:
        """Each row's group, or -1 for one that is new or missing."""
        if not self.sources:
            return np.full(len(x), -1)
        hashes, order = self._index
        wanted = row_hashes(x[:, self.sources])
        at = np.minimum(np.searchsorted(hashes, wanted), len(hashes) - 1)
        return np.where(hashes[at] == wanted, order[at], -1)

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        hashes = row_hashes(self.keys)
        return np.sort(hashes), np.argsort(hashes)


@dataclass(frozen=True)
class RegressionTerms:
    """What a regression makes of the inputs.

    Where terms were left out as repeats of others, each column of the `ties` is such a term less
    what it repeats, and so is 0 in every training row.
    """

    effects: Design
    nominal: Design
    scale: Design
    groupings: tuple[Grouping, ...]
    ties: tuple[Design, ...] = ()

    @property
    def designs(self) -> tuple[Design, ...]:
        return self.effects, self.nominal, self.scale, *(each.design for each in self.groupings)

    @property
    def sources(self) -> set[int]:
        """The inputs that have an effect of some kind."""
        return {source for design in self.designs for source in design.sources}

    def columns(self, x: np.ndarray) -> np.ndarray:
        """(row, column), of all the `designs` side by side."""
        return np.hstack([design(x) for design in self.designs])

    def sampling_groups(self, x: np.ndarray) -> np.ndarray | None:
        """Each row's group in the coarsest grouping that has enough of them to hold some out."""
        if not (named := [each for each in self.groupings if each.sources]):
            return None
        enough = [each for each in named if len(each.keys) >= _ENOUGH_GROUPS]
        values = x[:, (enough or named[-1:])[0].sources]
        known = ~np.isnan(values).any(axis=1)
        group = len(x) + np.arange(len(x))
        group[known] = np.unique(row_hashes(values[known]), return_inverse=True)[1]
        return np.unique(group, return_inverse=True)[1]


@dataclass(frozen=True)
class StatedPrior:
    """A normal prior for a `term` of the summary, in its own units."""

    term: str
    mean: float
    sd: float


@dataclass(frozen=True)
class SurveyDesign:
    """Of a sample in strata. `n_lonely` of them have only one of the sampling units."""

    n_strata: int
    n_units: int
    n_lonely: int

    @property
    def freedom(self) -> int:
        """The degrees of freedom of its variances."""
        return max(self.n_units - self.n_strata + self.n_lonely, 1)


@dataclass(frozen=True)
class GroupDraws:
    """Of one grouping, for its standardised columns.

    `root` is (chain, draw, column, column): the lower root of the effects' covariance. `effects`
    is (kept draw, column, group), with the chains one after another.
    """

    root: np.ndarray
    effects: np.ndarray


@dataclass(frozen=True)
class RegressionPosterior(Posterior):
    """`cuts` and `slopes` are (chain, draw, parameter), for the standardised columns.

    The slopes are the effects, the nominal effects of each cut point in turn, and the scale
    effects. The cut points lie between the ranks that were `seen`. All draws serve summaries, and
    those numbered `kept` in each chain give the probabilities. Each input that was imputed in
    training has one of the `fillers`. The cut points' prior was worth `prior_cases`; a model from a
    file before format 8 has none, and had normal priors with SD 10.

    A continuous outcome has a `continuum`. Its ranks are then a few wide bands of values.
    """

    link: Link
    terms: RegressionTerms
    seen: np.ndarray
    cuts: np.ndarray
    slopes: np.ndarray
    groups: tuple[GroupDraws, ...]
    kept: np.ndarray
    prior_scale: float
    fillers: tuple[Filler, ...] = ()
    prior_cases: float | None = None
    priors: tuple[StatedPrior, ...] = ()
    continuum: Continuum | None = None
    survey: SurveyDesign | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.cuts), len(self.kept)

    def latent_link(self) -> Link:
        return self.link

    def portion(self, index: int, n_portions: int) -> "RegressionPosterior":
        """A share of the chains and, if the portions are more than those, of their draws."""
        n_chains, n_kept = self.shape
        step = min(n_chains, n_portions)
        chains = portion_of(n_chains, index, step)
        draws = portion_of(n_kept, index // step, max(n_portions // step, 1))
        which = np.arange(n_chains * n_kept).reshape(self.shape)[chains, draws].ravel()
        groups = tuple(GroupDraws(each.root[chains], each.effects[which]) for each in self.groups)
        cuts = self.cuts[chains]
        slopes = self.slopes[chains]
        kept = self.kept[draws]
        return replace(self, cuts=cuts, slopes=slopes, groups=groups, kept=kept, continuum=None)

    @cached_property
    def in_stretches(self) -> "RegressionPosterior":
        """Of a continuous outcome: with the stretches between its knots as the ranks."""
        assert self.continuum is not None
        return replace(
            self,
            seen=np.ones(self.continuum.n_stretches, bool),
            cuts=self.continuum.knots,
            slopes=self.slopes[:, self.kept],
            groups=tuple(replace(each, root=each.root[:, self.kept]) for each in self.groups),
            kept=np.arange(len(self.kept)),
        )

    def forgetting(self, source: int) -> "RegressionPosterior":
        """Without the groups that the input numbered `source` names, but with their spread."""
        groupings, groups, fillers = list(self.terms.groupings), list(self.groups), self.fillers
        for index, each in enumerate(groupings):
            if each.sources == (source,):
                groupings[index] = replace(each, sources=(), keys=np.empty((0, 0)))
                groups[index] = replace(
                    groups[index], effects=groups[index].effects[..., :0].copy()
                )
                fillers = tuple(
                    replace(own, of_groups=np.empty(0)) if own.grouping == index else own
                    for own in fillers
                )
        terms = replace(self.terms, groupings=tuple(groupings))
        return replace(self, terms=terms, groups=tuple(groups), fillers=fillers)

    def split(self, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Along the last axis: effects, (cut, column) nominal effects, and scale effects."""
        first = len(self.terms.effects)
        shape = (self.cuts.shape[2], len(self.terms.nominal))
        effects, nominal, scale = np.split(slopes, [first, first + prod(shape)], axis=-1)
        return effects, nominal.reshape(*slopes.shape[:-1], *shape), scale

    def proba(self, x: np.ndarray) -> np.ndarray:
        below = np.zeros((len(x), self.cuts.shape[2]))
        for rows, own in self._parts(x):
            below[rows] += own.mean(axis=2).T
        return self._by_level(below)

    def drawer(self) -> Drawer:
        def draws(x: np.ndarray) -> np.ndarray:
            below = np.zeros((prod(self.shape), len(x), self.cuts.shape[2]))
            for rows, own in self._parts(x):
                below[:, rows] += own.T
            return self._by_level(below).reshape(*self.shape, len(x), len(self.seen))

        return draws

    def completed(self, x: np.ndarray) -> Completed:
        """The rows, with each imputed input filled in wherever it is missing."""
        x = x.copy()
        for filler in self.fillers:
            if len(filler.of_groups):
                group = self.terms.groupings[filler.grouping].find(x)
                rows = np.isnan(x[:, filler.source]) & (group >= 0)
                x[rows, filler.source] = filler.of_groups[group[rows]]
        return _completed(self.fillers, x)

    def _parts(self, x: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Some rows, and a part of their `_below`. The parts of a row add up to all of it."""
        terms = self.terms
        if not self.fillers:
            for part in self._blocks(len(x)):
                yield part, self._below(x[part], terms.columns(x[part]))
            return
        slopes = self.mean_slopes
        for given in blocks(len(x), x.shape[1] + len(slopes), cells=2**16):
            whole = self.completed(x[given])
            columns = terms.columns(whole.x)
            few = _condensed(whole, columns, columns[:, : len(slopes)] @ slopes)
            for part in self._blocks(len(few.x)):
                row = given.start + few.row[part]
                rows = slice(row[0], row[-1] + 1)
                shares = (row == np.arange(rows.start, rows.stop)[:, None]) * few.share[part]
                yield rows, shares @ self._below(x[row], few.x[part])

    def _blocks(self, n_rows: int) -> list[slice]:
        return list(blocks(n_rows, prod(self.shape) * self.cuts.shape[2], cells=2**17))

    def _by_level(self, below: np.ndarray) -> np.ndarray:
        if self.seen.all():
            return level_proba(below)
        p = np.zeros((*below.shape[:-1], len(self.seen)))
        p[..., self.seen] = level_proba(below)
        return p

    @cached_property
    def kept_draws(self) -> list[np.ndarray]:
        """The cut points, the slopes and each root, for all kept draws along one first axis."""
        arrays = (self.cuts, self.slopes, *(group.root for group in self.groups))
        return [each[:, self.kept].reshape(prod(self.shape), *each.shape[2:]) for each in arrays]

    @cached_property
    def mean_slopes(self) -> np.ndarray:
        """In log odds, by which a row's completions are put in bands."""
        effects, nominal, scale = self.split(self.kept_draws[1].mean(axis=0))
        slopes = np.concatenate([effects, -nominal.mean(axis=0), scale])
        return slopes * self.link.log_odds_slope(0.5)

    def _below(self, x: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """(cut, row, draw): cumulative probabilities. `x` gives only the groups."""
        terms = self.terms
        cuts, slopes, *roots = self.kept_draws
        effects, nominal, scale = self.split(slopes)
        ends = np.cumsum([len(each) for each in terms.designs])[:-1]
        of_effects, of_nominal, of_scale, *of_groups = np.split(columns, ends, axis=1)
        score = of_effects @ effects.T
        variance = np.zeros(score.shape)
        for grouping, drawn, root, loadings in zip(
            terms.groupings, self.groups, roots, of_groups, strict=True
        ):
            group = grouping.find(x)
            known = group >= 0
            for k in range(len(grouping.design)):
                score[known] += loadings[known, k, None] * drawn.effects[:, k, group[known]].T
                variance[~known] += (loadings[~known] @ root[:, :, k].T) ** 2
        z = cuts.T[:, None] - score
        if len(terms.nominal):
            # Training rows keep the cut points in order, but a row unlike them all may not.
            z = np.sort(z + of_nominal @ nominal.transpose(1, 2, 0), axis=0)
        sd = np.sqrt(variance)
        if len(terms.scale):
            noise = np.exp(np.clip(of_scale @ scale.T, -MOST_LOG_SCALE, MOST_LOG_SCALE))
            z /= noise
            sd /= noise
        new = variance.any(axis=1)
        z[:, new] = averaged_cdf(self.link, z[:, new], sd[new]) if new.any() else 0
        z[:, ~new] = self.link.cdf(z[:, ~new])
        return z

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        terms = self.terms
        draws = self.cuts.shape[:2]
        n_cuts = int(self.seen.sum()) - 1
        require(len(self.seen) == n_classes and n_cuts > 0, "the levels seen do not match")
        check_rising("the cut points", self.cuts, (*draws, n_cuts))
        for design in (terms.effects, terms.nominal, terms.scale, *terms.ties):
            design.check(len(n_levels))
        for filler in self.fillers:
            filler.check(len(n_levels), [len(each.keys) for each in terms.groupings])
        n_slopes = len(terms.effects) + n_cuts * len(terms.nominal) + len(terms.scale)
        check_array("the effects", self.slopes, (*draws, n_slopes))
        require(prod(self.shape) > 0, "there are no draws")
        check_range("the number of a kept draw", self.kept, 0, draws[1] - 1)
        check_range("the prior's scale", self.prior_scale, POSITIVE)
        for prior in self.priors:
            check_range("a prior's mean", prior.mean, -FINITE, FINITE)
            check_range("a prior's SD", prior.sd, POSITIVE, FINITE)
        if self.continuum is not None:
            require(not len(terms.nominal), "a continuous outcome has nominal effects")
            self.continuum.check(self.shape)
        require(len(terms.groupings) == len(self.groups), "the groupings do not match their draws")
        for grouping, drawn in zip(terms.groupings, self.groups, strict=True):
            grouping.design.check(len(n_levels))
            width = len(grouping.design)
            n_groups, n_sources = grouping.keys.shape
            has_keys = n_sources == len(grouping.sources) and bool(n_groups) == bool(n_sources)
            require(has_keys, "groups lack keys")
            check_range("a grouping's input", np.array(grouping.sources), 0, len(n_levels) - 1)
            require(np.isfinite(grouping.keys).all(), "a group's key is not finite")
            check_array("the groups' covariance", drawn.root, (*draws, width, width))
            check_array("the groups' effects", drawn.effects, (prod(self.shape), width, n_groups))


class Parameter(NamedTuple):
    """`draws` is (chain, draw). A cut point or a nominal effect lies `between` two ranks.

    `spread` is the change of the term's raw column that the prior counts as a standard deviation.
    """

    kind: Kind
    term: str
    draws: np.ndarray
    between: tuple[int, ...] = ()
    spread: float = 0.5


def parameters(posterior: RegressionPosterior) -> list[Parameter]:
    terms = posterior.terms
    unit = noise_unit(posterior)[..., None]
    effects, nominal, scale = posterior.split(posterior.slopes)
    effects = effects @ terms.effects.transform.T
    nominal = nominal @ terms.nominal.transform.T
    shift = (effects @ terms.effects.centre)[..., None] - nominal @ terms.nominal.centre
    cuts = (posterior.cuts + shift) * unit
    ranks = np.flatnonzero(posterior.seen).tolist()
    pairs = list(zip(ranks[:-1], ranks[1:], strict=True))
    offsets = [own[0] for own in terms.effects.columns_of("offset")]
    found = _named("effect", terms.effects, effects * unit)
    found = [each for k, each in enumerate(found) if k not in offsets]
    found += [Parameter("cut", "", cuts[..., r], pair) for r, pair in enumerate(pairs)]
    for grouping, drawn in zip(terms.groupings, posterior.groups, strict=True):
        found += _spreads(grouping, grouping.design.transform @ drawn.root * unit[..., None])
    by_cut = [
        _named("nominal", terms.nominal, nominal[:, :, r] * unit, pair)
        for r, pair in enumerate(pairs)
    ]
    found += [each for column in zip(*by_cut, strict=True) for each in column]
    return found + _named("scale", terms.scale, scale @ terms.scale.transform.T)


def own_effects(posterior: RegressionPosterior, index: int, groups: slice) -> np.ndarray:
    """(draw, column, group), for some groups of the grouping numbered `index`."""
    transform = posterior.terms.groupings[index].design.transform
    unit = noise_unit(posterior)[:, posterior.kept].reshape(-1, 1, 1)
    return transform @ posterior.groups[index].effects[:, :, groups] * unit


def noise_unit(posterior: RegressionPosterior) -> np.ndarray:
    """(chain, draw): the noise of a typical row, over that where the scale's columns are 0."""
    design = posterior.terms.scale
    scale = posterior.split(posterior.slopes)[2]
    return np.exp(np.clip(scale @ design.transform.T @ design.centre, -100, 100))


def _named(
    kind: Kind, design: Design, draws: np.ndarray, between: tuple[int, ...] = ()
) -> list[Parameter]:
    return [
        Parameter(kind, name, draws[..., k], between, 1 / max(abs(design.transform[k, k]), 1e-300))
        for k, name in enumerate(design.names)
    ]


def sd_name(grouping: Grouping, column: int) -> str:
    name = grouping.design.names[column]
    return f"{name} | " * (name != INTERCEPT) + grouping.name


def _spreads(grouping: Grouping, root: np.ndarray) -> list[Parameter]:
    names = grouping.design.names
    sd = np.linalg.norm(root, axis=-1)
    found = [Parameter("group_sd", sd_name(grouping, k), sd[..., k]) for k in range(len(names))]
    unit = root / np.maximum(sd[..., None], 1e-300)
    for a, b in combinations(range(len(names)), 2):
        correlation = np.sum(unit[..., a, :] * unit[..., b, :], axis=-1)
        term = f"{names[a]}, {names[b]} | {grouping.name}"
        found.append(Parameter("group_correlation", term, correlation))
    return found


# --------------------------------------------------------------------------------------------------
# The mixtures that rows with gaps need.


def _completed(fillers: Sequence[Filler], x: np.ndarray) -> Completed:
    """A row's completions do not depend on the other rows."""
    gaps = np.isnan(x[:, [each.source for each in fillers]])
    n_gaps = gaps.sum(axis=1)
    whole = np.flatnonzero(n_gaps == 0)
    several = np.flatnonzero(n_gaps > 1)
    parts = [Completed(x[whole], whole, np.ones(len(whole)))]
    for filler, missing in zip(fillers, gaps.T, strict=True):
        if len(rows := np.flatnonzero(missing & (n_gaps == 1))):
            parts.append(_with_each_value(filler, x, rows))
    if len(several):
        parts.append(_with_drawn_values(fillers, x, several))
    found = Completed(*map(np.concatenate, zip(*parts, strict=True)))
    order = np.argsort(found.row, kind="stable")
    return Completed(*(each[order] for each in found))


def _condensed(found: Completed, columns: np.ndarray, score: np.ndarray) -> Completed:
    """A few rows of `columns` for each row: the means of its completions of like `score`."""
    order = np.lexsort([score, found.row])
    row = found.row
    share = found.share[order]
    band = np.round((score[order] - np.bincount(row, found.share * score)[row]) / BAND)
    starts = np.flatnonzero(np.diff([row, band], prepend=-1).any(axis=0))
    total = np.add.reduceat(share, starts)
    means = np.add.reduceat(share[:, None] * columns[order], starts) / total[:, None]
    return Completed(means, row[starts], total)


def _with_each_value(filler: Filler, x: np.ndarray, rows: np.ndarray) -> Completed:
    p = filler.proba(x[rows])
    which, value = np.nonzero(p > NEGLIGIBLE)
    filled = x[rows[which]]
    share = p[which, value]
    filled[:, filler.source] = filler.values[value]
    return Completed(filled, rows[which], share / np.bincount(which, share)[which])


def gibbs_uniforms(n_fillers: int) -> np.ndarray:
    """(round, filler, completion)."""
    rng = np.random.default_rng(0)
    orders = [rng.permutation(_N_COMPLETIONS) for _ in range(_N_ROUNDS * n_fillers)]
    return (np.reshape(orders, (_N_ROUNDS, n_fillers, -1)) + 0.5) / _N_COMPLETIONS


def _with_drawn_values(fillers: Sequence[Filler], x: np.ndarray, rows: np.ndarray) -> Completed:
    """By Gibbs sampling, with the same evenly spread random numbers for every row."""
    row = np.repeat(rows, _N_COMPLETIONS)
    filled = x[row]
    gaps = np.isnan(filled)
    for done, of_round in enumerate(gibbs_uniforms(len(fillers))):
        for filler, uniforms in zip(fillers, of_round, strict=True):
            if len(own := np.flatnonzero(gaps[:, filler.source])):
                p = filler.proba(filled[own]) if done else filler.shares[None]
                above = np.cumsum(p, axis=1)[:, :-1] < uniforms[own % _N_COMPLETIONS, None]
                filled[own, filler.source] = filler.values[above.sum(axis=1)]
    return Completed(filled, row, np.full(len(row), 1 / _N_COMPLETIONS))
