"""Fitting any model with many categories pooled, and unseen levels given a share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from rung.core.cumulative import first_cuts, interval, sums_with_offset, with_unseen_levels
from rung.core.data import Data
from rung.core.features import MOST_CATEGORIES, Summary, learn_features
from rung.core.links import LOGIT
from rung.core.model import Fit, HeldOut, Model, Partitioned
from rung.core.posterior import Posterior
from rung.inference.importance import Loo
from rung.inference.newton import Expansion, find_mode
from rung.models.prepared.posterior import (
    MonotonePooledPosterior,
    PooledInput,
    PooledPosterior,
    UnseenLevels,
    codes_of,
    levels_with_effects,
    with_effects,
)
from rung.runtime.parallel import one_blas_thread
from rung.validation.folds import Folds
from rung.validation.held_out import by_importance_sampling, held_out_scores

# --------------------------------------------------------------------------------------------------
# The effects of many categories, partially pooled: random intercepts in a cumulative logit model.
# The other inputs enter linearly, so that a category is not credited with what they explain. The
# fit is by penalised quasi-likelihood (Breslow and Clayton, 1993).

_N_ROUNDS = 8
_N_FOLD_STEPS = 5
_LONGEST_STEP = 2.0
_VARIANCES = np.append(0, np.geomspace(0.002, 25, 80))


@dataclass
class LevelEffects:
    """`codes` has each pooled input's category for every row, and `sizes` how many there are."""

    phi: np.ndarray
    y: np.ndarray
    n_classes: int
    codes: list[np.ndarray]
    sizes: list[int]

    def fit(self, weight: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each input's effects, and their standard deviations."""
        n_cuts = self.n_classes - 1
        point = np.append(
            first_cuts(LOGIT, np.bincount(self.y, weight, self.n_classes)),
            np.zeros(self.phi.shape[1]),
        )
        precisions = np.where(np.arange(len(point)) < n_cuts, 1e-3, 1 + self.phi.shape[1] / 4)
        effects = [np.zeros(size) for size in self.sizes]
        deviations = list(effects)
        self.variances = [0.0] * len(effects)
        for _ in range(_N_ROUNDS):
            with_offset = np.column_stack([self.phi, self._total(effects)])
            rows = with_unseen_levels(with_offset, self.y, weight, self.n_classes)
            point = find_mode(partial(sums_with_offset, LOGIT, *rows), precisions, point).point
            self.cuts = point[:n_cuts]
            self.score = self.phi @ point[n_cuts:]
            for index in range(len(effects)):
                shift, precision = self._sites(effects, index, weight)
                self.variances[index] = variance = _likeliest_variance(shift, precision)
                effects[index] = _stepped(effects[index], shift, precision, variance)
                deviations[index] = np.sqrt(variance / (1 + variance * precision))
        return list(zip(effects, deviations, strict=True))

    def refit(self, weight: np.ndarray) -> list[np.ndarray]:
        """After `fit`, the effects alone for other weights. They start from 0, to forget it."""
        effects = [np.zeros(size) for size in self.sizes]
        for _ in range(_N_FOLD_STEPS):
            for index, variance in enumerate(self.variances):
                if variance:
                    sites = self._sites(effects, index, weight)
                    effects[index] = _stepped(effects[index], *sites, variance)
        return effects

    def _total(self, effects: list[np.ndarray]) -> np.ndarray:
        return np.sum(
            [each[codes] for each, codes in zip(effects, self.codes, strict=True)], axis=0
        )

    def _sites(
        self, effects: list[np.ndarray], index: int, weight: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each category's likelihood of its effect u, as exp(shift u - precision u^2 / 2)."""
        rows = interval(LOGIT, self.cuts, self.y, self.score + self._total(effects))
        slope = rows.at_lower - rows.at_upper
        curvature = slope**2 - rows.at_upper * rows.upper_bend + rows.at_lower * rows.lower_bend
        gradient, precision = (
            np.bincount(self.codes[index], weight * each, self.sizes[index])
            for each in (slope, np.maximum(curvature, 0))
        )
        return gradient + precision * effects[index], precision


def _likeliest_variance(shift: np.ndarray, precision: np.ndarray) -> float:
    evidence = [
        np.sum(variance * shift**2 / (1 + variance * precision) - np.log1p(variance * precision))
        for variance in _VARIANCES
    ]
    return float(_VARIANCES[np.argmax(evidence)])


def _stepped(
    effect: np.ndarray, shift: np.ndarray, precision: np.ndarray, variance: float
) -> np.ndarray:
    wanted = variance * shift / (1 + variance * precision)
    return effect + np.clip(wanted - effect, -_LONGEST_STEP, _LONGEST_STEP)


# --------------------------------------------------------------------------------------------------
# Fitting any model with many categories pooled, and unseen levels given a share.

_N_FOLDS = 10


@dataclass(frozen=True)
class PreparedModel(Model):
    """On a table with neither many categories nor unseen levels, it is just `model`.

    It gives the rows its `directions`, which are as in `Data`.
    """

    model: Model
    ordered: bool
    directions: Mapping[int, int] = field(default_factory=dict)

    def fit(self, rng: np.random.Generator, data: Data) -> Fit:
        data = replace(data, directions=self.directions)
        if _pooled_sources(data):
            fit = self._fit_pooled(rng, data)
        else:
            inner = self.model.fit(rng, data)
            fit = _PreparedFit(inner.posterior, inner.diagnostics, self.model, inner, data)
        return replace(fit, posterior=self._with_unseen_levels(fit.posterior, data))

    def fit_partitions(self, rng: np.random.Generator, table: Partitioned) -> Fit:
        fit = self.model.fit_partitions(rng, _Directed(table, self.directions))
        return _PartitionsFit(
            self._with_unseen_levels(fit.posterior, table.sample), fit.diagnostics
        )

    def memory(self, data: Data) -> float:
        if not (sources := _pooled_sources(data)):
            return self.model.memory(data)
        n_levels = levels_with_effects(data.n_levels, sources, self._n_scores(data))
        own = 8.0 * len(data.y) * (3 * len(n_levels) + 3 * _N_FOLDS)
        return own + self.model.memory(replace(data, n_levels=n_levels[: len(data.n_levels)]))

    def with_threads(self, n_jobs: int | None) -> Self:
        return replace(self, model=self.model.with_threads(n_jobs))

    def with_effort(self, factor: float) -> Self:
        return replace(self, model=self.model.with_effort(factor))

    def quicker(self, factor: float) -> Self:
        return replace(self, model=self.model.quicker(factor))

    def keeping_fewer_draws(self) -> Self:
        return replace(self, model=self.model.keeping_fewer_draws())

    def _with_unseen_levels(self, posterior: Posterior, data: Data) -> Posterior:
        return sharing_with_unseen_levels(posterior, data) if self.ordered else posterior

    def _n_scores(self, data: Data) -> int:
        return 1 if self.ordered or data.n_classes == 2 else data.n_classes

    def _fit_pooled(self, rng: np.random.Generator, data: Data) -> "_PreparedFit":
        """Each case gets its category's effect as the other folds have it, without its own label.

        So the model learns how far to trust an effect on new rows.
        """
        sources = _pooled_sources(data)
        n_scores = self._n_scores(data)
        held = Folds.deal(rng, data, _N_FOLDS).held
        fold, row = np.nonzero(held)
        with one_blas_thread():
            inputs, effects = _pooled_inputs(data, sources, n_scores, held)
        pieces = replace(
            data.take(row),
            x=with_effects(data.x[row], sources, effects),
            weight=held[fold, row],
            n_levels=levels_with_effects(data.n_levels, sources, n_scores),
        )
        rows = pieces.merged()
        inner = self.model.fit(rng, rows)
        kind = MonotonePooledPosterior if data.directions else PooledPosterior
        posterior = kind(inner.posterior, inputs, len(data.n_levels), data.n_classes)
        return _PreparedFit(posterior, inner.diagnostics, self.model, inner, rows, (pieces, row))


@dataclass(frozen=True)
class _PreparedFit(Fit):
    """`inner` is the fit of `model` to `rows`.

    Where categories were pooled, those are the `pieces` that the folds hold, merged. Each piece is
    given with the row of the table that it is a part of.
    """

    model: Model
    inner: Fit
    rows: Data
    pieces: tuple[Data, np.ndarray] | None = None

    @property
    def leaves_groups_out(self) -> bool:
        return self.inner.leaves_groups_out

    def leave_one_out(self, data: Data) -> Loo | None:
        loo = self.inner.leave_one_out(self.rows)
        if loo is None or self.pieces is None:
            return loo
        pieces, row = self.pieces
        places = pieces.places_when_merged()
        total = np.bincount(row, pieces.weight * loo.log_score[places])
        reliable = np.bincount(row, ~loo.reliable[places]) == 0
        others = None if loo.others is None else loo.others[places[np.unique(row, True)[1]]]
        return Loo(total / np.bincount(row, pieces.weight), reliable, loo.method, others)

    def held_out(self, data: Data) -> HeldOut:
        """A row's label is in other rows' pooled effects, so only refits judge a pooled model."""
        inner = held_out_scores(self.model, self.inner, self.rows)
        return inner.as_rough() if self.pieces else as_predicted_by(self.posterior, inner)


class _PartitionsFit(Fit):
    def held_out(self, data: Data) -> HeldOut:
        """`data` is only a sample. The models have few parameters, which no one row moves much."""
        return by_importance_sampling(self.posterior.unwrapped(), data).as_rough()


class _Directed:
    """A partitioned table whose sample has `directions`."""

    def __init__(self, table: Partitioned, directions: Mapping[int, int]) -> None:
        self.sample = replace(table.sample, directions=directions)
        self.sample_is_whole = table.sample_is_whole
        self.summaries: list[Summary] = table.summaries
        self.summed: Callable[[Callable[[Data], list[Expansion]]], list[Expansion]] = table.summed


def sharing_with_unseen_levels(posterior: Posterior, data: Data) -> Posterior:
    """For ordered labels."""
    return posterior if data.class_weight.all() else UnseenLevels(posterior, data.class_weight)


def as_predicted_by(posterior: Posterior, inner: HeldOut) -> HeldOut:
    """With unseen levels given their share, if `posterior` does that to the `inner` predictions."""
    if inner.predictions is None or not isinstance(posterior, UnseenLevels):
        return inner
    proba = posterior.shared(inner.predictions.proba)
    return replace(inner, predictions=replace(inner.predictions, proba=proba))


def _pooled_sources(data: Data) -> list[int]:
    return np.flatnonzero(data.n_levels > MOST_CATEGORIES).tolist()


def _pooled_inputs(
    data: Data, sources: list[int], n_scores: int, held: np.ndarray
) -> tuple[tuple[PooledInput, ...], list[np.ndarray]]:
    """The effects from all rows, and each input's (piece, score) effects from the other folds.

    The pieces are the parts of rows that the folds hold, in the order of `np.nonzero(held)`.
    """
    codes = [codes_of(data.x[:, source], data.n_levels[source]) for source in sources]
    sizes = [data.n_levels[source] + 1 for source in sources]
    others = replace(data, x=data.x.copy())
    others.x[:, sources] = np.nan
    phi = learn_features(others)(others.x)
    whole, crossed = [], []
    for score in range(n_scores):
        y, n_classes = (data.y, data.n_classes) if n_scores == 1 else (1 * (data.y == score), 2)
        model = LevelEffects(phi, y, n_classes, codes, sizes)
        whole.append(model.fit(data.weight))
        by_fold = [
            [e[c[part > 0]] for e, c in zip(model.refit(data.weight - part), codes, strict=True)]
            for part in held
        ]
        crossed.append(np.concatenate(by_fold, axis=1))
    inputs = tuple(
        PooledInput(source, *np.stack([each[index] for each in whole], axis=-1))
        for index, source in enumerate(sources)
    )
    return inputs, list(np.stack(crossed, axis=-1))
