"""Cross-validation of a user's table: folds in time, and refits side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from rung.core.model import Model
from rung.core.scoring import Predictions
from rung.errors import RungError, warn
from rung.fitting import options
from rung.fitting.memory import check_memory
from rung.runtime import cluster, parallel
from rung.tables.frames import check_in_step
from rung.tables.labels import Labels, Order
from rung.tables.periods import Periods, Timeline
from rung.tables.personal import FormulaColumns
from rung.tables.schema import Schema
from rung.tables.studies import StudyColumns
from rung.tables.training import GivenRows, learn_rows
from rung.validation.folds import Folds

_FEWEST_EARLIER = 10
_FEWEST_LATEST = 30


@dataclass(frozen=True)
class ForwardFolds(Folds):
    """Folds in time. `earlier` is (fold, row): the weights that each fold's model is fitted on.

    Equal rows are one piece, but can have different times. So the cases that are held out are
    listed too: each has its `piece`, its `weight` and its place in the `periods`. They are the
    user's rows that are marked as `scored`.
    """

    earlier: np.ndarray
    piece: np.ndarray
    weight: np.ndarray
    periods: Periods
    scored: np.ndarray

    def kept(self, fold: int) -> np.ndarray:
        return np.asarray(self.earlier[fold])

    def predictions(self, by_fold: Sequence[np.ndarray]) -> Predictions:
        return replace(super().predictions(by_fold).take(self.piece), weight=self.weight)


def latest(cases: Predictions, periods: Periods) -> tuple[int, int]:
    """The span of the last period, with earlier ones if it has too few cases."""
    *starts, end = periods.edges.tolist()
    enough = (
        start
        for start in reversed(starts)
        if cases.take(periods.within(start, end)).n_effective >= _FEWEST_LATEST
    )
    return next(enough, 0), end


def rows_to_score(
    X: Any,
    y: Any,
    weight: Any,
    order: Order,
    ordered: bool,
    groups: Any,
    weighting: Any,
    asked: FormulaColumns,
    study: StudyColumns | None = None,
) -> tuple[Schema, Labels, GivenRows]:
    """`learn_rows`, with the warnings that bear on held-out scores."""
    check_in_step(X, y=y, sample_weight=weight, groups=groups)
    kind = options.weighting(weighting)
    schema, labels, given = learn_rows(X, y, weight, order, ordered, groups, kind, asked, study)
    for notice in given.doubts:
        warn(notice)
    return schema, labels, given


def forward_folds(rows: GivenRows, time: Any, n_folds: int) -> ForwardFolds:
    """Periods of about equal weight, in which equal times stay together. The first is not scored.

    There are fewer folds if there are too few distinct times.
    """
    timeline = Timeline.of(time, rows.kept)
    moment = timeline.moment
    ends = np.cumsum(np.bincount(moment, rows.data.weight))[:-1] / rows.data.weight.sum()
    cuts = np.flatnonzero(np.cumsum(np.bincount(moment, rows.data.cases))[:-1] >= _FEWEST_EARLIER)
    if not len(cuts):
        raise RungError(
            f"Fewer than {_FEWEST_EARLIER} cases come before the last time, so there is nothing to "
            "fit on. Check the time column, or leave it out."
        )
    if len(cuts) > n_folds:
        wanted = np.arange(1, n_folds + 1) / (n_folds + 1)
        cuts = np.unique([cuts[np.abs(ends[cuts] - share).argmin()] for share in wanted])
    if rows.data.group is not None and np.ptp(rows.data.group[moment > cuts[0]]) == 0:
        raise RungError(
            "The later rows are all of one group, so scores would have no error bars. "
            "Check the groups, or leave them out."
        )
    data = rows.data.merged()
    by_period = np.zeros((len(cuts) + 1, len(data.y)))
    places = (np.searchsorted(cuts, moment), rows.data.places_when_merged())
    np.add.at(by_period, places, rows.data.weight)
    scored = moment > cuts[0]
    piece = np.unique(np.ravel_multi_index(places, by_period.shape)[scored], return_inverse=True)[1]
    earlier = np.cumsum(by_period, axis=0)[:-1]
    periods = timeline.periods(moment[scored])
    weight = rows.data.weight[scored]
    return ForwardFolds(data, by_period[1:], earlier, piece, weight, periods, scored)


def cross_predict(
    rng: np.random.Generator,
    name: str,
    model: Model,
    folds: Folds,
    ordered: bool,
    n_jobs: int | None,
) -> tuple[Predictions, bool]:
    """Every fold's held-out probabilities, and whether every fit converged."""
    n_folds = len(folds)
    check_memory(name, model, folds.data, ordered, min(parallel.n_threads(n_jobs), n_folds))
    threads_each = 1 if n_folds > 1 else n_jobs
    one_fold = partial(_one_fold, model.with_threads(threads_each), folds, threads_each)
    tasks = list(enumerate(rng.spawn(n_folds)))
    results = cluster.spread(one_fold, tasks, n_jobs, f"Cross-validating {name}")
    probas, converged = zip(*results, strict=True)
    return folds.predictions(probas), all(converged)


def _one_fold(
    model: Model, folds: Folds, n_jobs: int | None, task: tuple[int, np.random.Generator]
) -> tuple[np.ndarray, bool]:
    fold, rng = task
    return folds.refit(rng, model, fold, n_jobs)
