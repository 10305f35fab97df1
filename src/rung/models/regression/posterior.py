"""Draws of a regression's parameters, and the probabilities that they give."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from rung.core.cumulative import level_proba
from rung.core.data import blocks, row_hashes
from rung.core.links import Link
from rung.core.posterior import Drawer, Posterior, portion_of
from rung.core.soundness import POSITIVE, check_array, check_range, check_rising, require
from rung.models.regression.design import Design
from rung.models.regression.filling import Completed, Filler, completed, condensed
from rung.models.regression.new_groups import averaged_cdf

_MOST_LOG_SCALE = 30.0


@dataclass(frozen=True)
class Grouping:
    """Groups of rows that share their values of the inputs `sources`.

    `keys` is (group, source), for the groups seen in training. Each group has its own effect of
    each column of `design`.
    """

    name: str
    sources: tuple[int, ...]
    keys: np.ndarray
    design: Design

    def find(self, x: np.ndarray) -> np.ndarray:
        """Each row's group, or -1 for one that is new or missing."""
        hashes, order = self._index
        wanted = row_hashes(x[:, self.sources])
        at = np.minimum(np.searchsorted(hashes, wanted), len(hashes) - 1)
        return np.where(hashes[at] == wanted, order[at], -1)

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        hashes = row_hashes(self.keys)
        return np.sort(hashes), np.argsort(hashes)


@dataclass(frozen=True)
class Terms:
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
    """

    link: Link
    terms: Terms
    seen: np.ndarray
    cuts: np.ndarray
    slopes: np.ndarray
    groups: tuple[GroupDraws, ...]
    kept: np.ndarray
    prior_scale: float
    fillers: tuple[Filler, ...] = ()
    prior_cases: float | None = None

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
        cuts, slopes = self.cuts[chains], self.slopes[chains]
        return replace(self, cuts=cuts, slopes=slopes, groups=groups, kept=self.kept[draws])

    def split(self, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Along the last axis: effects, (cut, column) nominal effects, and scale effects."""
        first, shape = len(self.terms.effects), (self.cuts.shape[2], len(self.terms.nominal))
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
        return completed(self.fillers, x)

    def _parts(self, x: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Some rows, and a part of their `_below`. The parts of a row add up to all of it."""
        terms = self.terms
        if not self.fillers:
            for part in self._blocks(len(x)):
                yield part, self._below(x[part], terms.columns(x[part]))
            return
        effects, nominal, scale = self.split(self._kept[1].mean(axis=0))
        slopes = np.concatenate([effects, -nominal.mean(axis=0), scale])
        slopes *= self.link.log_odds_slope(0.5)
        for given in blocks(len(x), x.shape[1] + len(slopes), cells=2**16):
            whole = self.completed(x[given])
            columns = terms.columns(whole.x)
            few = condensed(whole, columns, columns[:, : len(slopes)] @ slopes)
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
    def _kept(self) -> list[np.ndarray]:
        """The cut points, the slopes and each root, for all kept draws along one first axis."""
        arrays = (self.cuts, self.slopes, *(group.root for group in self.groups))
        return [each[:, self.kept].reshape(prod(self.shape), *each.shape[2:]) for each in arrays]

    def _below(self, x: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """(cut, row, draw): cumulative probabilities. `x` gives only the groups."""
        terms, (cuts, slopes, *roots) = self.terms, self._kept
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
            noise = np.exp(np.clip(of_scale @ scale.T, -_MOST_LOG_SCALE, _MOST_LOG_SCALE))
            z, sd = z / noise, sd / noise
        new = variance.any(axis=1)
        z[:, new] = averaged_cdf(self.link, z[:, new], sd[new]) if new.any() else 0
        z[:, ~new] = self.link.cdf(z[:, ~new])
        return z

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        terms, draws, n_cuts = self.terms, self.cuts.shape[:2], int(self.seen.sum()) - 1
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
        require(len(terms.groupings) == len(self.groups), "the groupings do not match their draws")
        for grouping, drawn in zip(terms.groupings, self.groups, strict=True):
            grouping.design.check(len(n_levels))
            width, (n_groups, n_sources) = len(grouping.design), grouping.keys.shape
            require(n_groups > 0 and n_sources == len(grouping.sources) > 0, "groups lack keys")
            check_range("a grouping's input", np.array(grouping.sources), 0, len(n_levels) - 1)
            require(np.isfinite(grouping.keys).all(), "a group's key is not finite")
            check_array("the groups' covariance", drawn.root, (*draws, width, width))
            check_array("the groups' effects", drawn.effects, (prod(self.shape), width, n_groups))
