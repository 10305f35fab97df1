"""Fitting any model with many categories pooled, and unseen levels given a share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from rung.core.data import Data
from rung.core.features import MAX_LEVELS, Summary, learn_features
from rung.core.folds import deal_folds
from rung.core.loo import Loo
from rung.core.model import Fit, Model, Partitioned
from rung.core.newton import Expansion
from rung.core.refits import scores_by_importance, scores_for_sets
from rung.models.prepared.level_effects import LevelEffects
from rung.models.prepared.pooled import (
    MonotonePooledPosterior,
    PooledInput,
    PooledPosterior,
    codes_of,
    levels_with_effects,
    with_effects,
)
from rung.models.prepared.unseen import UnseenLevels
from rung.runtime.parallel import one_blas_thread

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
        fit = self._fit_pooled(rng, data) if _pooled_sources(data) else self._fit(rng, data)
        return self._with_unseen_levels(fit, data)

    def fit_partitions(self, rng: np.random.Generator, table: Partitioned) -> Fit:
        fit = self.model.fit_partitions(rng, _Directed(table, self.directions))
        left_out = partial(scores_by_importance, fit.posterior, table.sample)
        return self._with_unseen_levels(replace(fit, left_out=left_out), table.sample)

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

    def _fit(self, rng: np.random.Generator, data: Data) -> Fit:
        fit = self.model.fit(rng, data)
        return replace(fit, left_out=partial(scores_for_sets, data, fit, self.model))

    def _with_unseen_levels(self, fit: Fit, data: Data) -> Fit:
        return with_unseen_levels(fit, data) if self.ordered else fit

    def _n_scores(self, data: Data) -> int:
        return 1 if self.ordered or data.n_classes == 2 else data.n_classes

    def _fit_pooled(self, rng: np.random.Generator, data: Data) -> Fit:
        """Each case gets its category's effect as the other folds have it, without its own label.

        So the model learns how far to trust an effect on new rows.
        """
        sources, n_scores = _pooled_sources(data), self._n_scores(data)
        held = deal_folds(rng, data, _N_FOLDS)
        fold, row = np.nonzero(held)
        with one_blas_thread():
            inputs, effects = _pooled_inputs(data, sources, n_scores, held)
        pieces = replace(
            data.take(row),
            x=with_effects(data.x[row], sources, effects),
            weight=held[fold, row],
            n_levels=levels_with_effects(data.n_levels, sources, n_scores),
        )
        fit = self._fit(rng, pieces.merged())
        kind = MonotonePooledPosterior if data.directions else PooledPosterior
        posterior = kind(fit.posterior, inputs, len(data.n_levels), data.n_classes)
        loo = None if fit.loo is None else partial(_loo_of_rows, fit, pieces, row)
        return replace(fit, posterior=posterior, loo=loo)


class _Directed:
    """A partitioned table whose sample has `directions`."""

    def __init__(self, table: Partitioned, directions: Mapping[int, int]) -> None:
        self.sample = replace(table.sample, directions=directions)
        self.sample_is_whole = table.sample_is_whole
        self.summaries: list[Summary] = table.summaries
        self.summed: Callable[[Callable[[Data], list[Expansion]]], list[Expansion]] = table.summed


def with_unseen_levels(fit: Fit, data: Data) -> Fit:
    """For ordered labels."""
    if data.class_weight.all():
        return fit
    return replace(fit, posterior=UnseenLevels(fit.posterior, data.class_weight))


def _pooled_sources(data: Data) -> list[int]:
    return np.flatnonzero(data.n_levels > MAX_LEVELS).tolist()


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


def _loo_of_rows(fit: Fit, pieces: Data, row: np.ndarray) -> Loo:
    """`fit` was to the `pieces`, merged, and each of those is a part of a `row`."""
    assert fit.loo is not None
    loo, places = fit.loo(), pieces.places_when_merged()
    total = np.bincount(row, pieces.weight * loo.log_score[places])
    reliable = np.bincount(row, ~loo.reliable[places]) == 0
    return Loo(total / np.bincount(row, pieces.weight), reliable, loo.method)
