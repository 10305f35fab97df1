"""Folds of a table, and the predictions for the rows that each holds out."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rung.core.data import Data, effective_size, mean_and_error
from rung.core.model import Model
from rung.core.posterior import mean_proba
from rung.errors import RungError, warn
from rung.fitting import options
from rung.fitting.memory import check_memory
from rung.runtime import cluster, parallel
from rung.tables.frames import check_in_step
from rung.tables.labels import Labels, Order
from rung.tables.periods import Periods, Timeline
from rung.tables.personal import Asked
from rung.tables.schema import Schema
from rung.tables.training import GivenRows, learn_rows
from rung.validation import scoring
from rung.validation.folds import deal_folds

_FEWEST_EARLIER = 10
_FEWEST_LATEST = 30


@dataclass(frozen=True)
class Predictions:
    """True labels and predicted probabilities. Rows of one `group` are not independent.

    With `sampling` weights, each row is one case, and one that is in no group is a group itself.
    """

    y: np.ndarray
    weight: np.ndarray
    proba: np.ndarray
    group: np.ndarray | None = None
    sampling: bool = False

    @classmethod
    def of(cls, rows: Data, proba: np.ndarray) -> "Predictions":
        return cls(rows.y, rows.weight, proba, rows.clusters, rows.sampling)

    def take(self, rows: np.ndarray) -> "Predictions":
        group = None if self.group is None else self.group[rows]
        return Predictions(self.y[rows], self.weight[rows], self.proba[rows], group, self.sampling)

    @property
    def n_cases(self) -> float:
        return len(self.y) if self.sampling else float(self.weight.sum())

    @property
    def n_effective(self) -> float:
        """How many cases of equal weight these are worth, were they independent."""
        return effective_size(self.weight, np.arange(len(self.y)) if self.sampling else None)

    @property
    def n_independent(self) -> float:
        """How many independent cases or groups, of equal weight, these are worth."""
        return effective_size(self.weight, self.group)

    def worth(self, happened: np.ndarray) -> float:
        """How many independent cases would give a rate as surely, but no fewer than the groups."""
        if self.group is None:
            return self.n_effective
        rate, error = mean_and_error(1.0 * happened, self.weight, self.group)
        size = rate * (1 - rate) / error**2 if error > 1e-9 else 0.0
        return min(self.n_effective, max(size, self.n_independent))

    def scores(self, ordered: bool, costs: np.ndarray | None) -> dict[str, float]:
        """The mean of each loss, and under `<name>_se` its standard error."""
        out = {}
        for name, losses in scoring.row_scores(self.y, self.proba, ordered, costs).items():
            out[name], out[f"{name}_se"] = mean_and_error(losses, self.weight, self.group)
        return out


class Later(NamedTuple):
    """The cases that folds in time hold out, with equal rows apart since their times can differ.

    Each has its `place` among all that the folds hold out, and its `weight`.
    """

    place: np.ndarray
    weight: np.ndarray
    periods: Periods


class Folds(NamedTuple):
    """`held` is (fold, row): how much of each row of `data` each fold holds out.

    A fold is fitted on all the rest, unless `earlier` gives the weights to fit it on.
    """

    data: Data
    held: np.ndarray
    earlier: np.ndarray | None = None
    later: Later | None = None

    @property
    def periods(self) -> Periods | None:
        """Those of `cases`, for folds in time."""
        return None if self.later is None else self.later.periods

    def training(self, fold: int) -> Data:
        rest = self.data.weight - self.held[fold] if self.earlier is None else self.earlier[fold]
        return self.data.reweighted(rest)

    def cases(self, probas: list[np.ndarray]) -> Predictions:
        fold, row = np.nonzero(self.held)
        data, clusters = self.data, self.data.clusters
        group = None if clusters is None else clusters[row]
        proba = np.concatenate(probas)
        cases = Predictions(data.y[row], self.held[fold, row], proba, group, data.sampling)
        if self.later is None:
            return cases
        return replace(cases.take(self.later.place), weight=self.later.weight)

    def baseline(self) -> Predictions:
        """The training rows' class frequencies, which make it predict the majority class."""
        counts = [self.training(fold).class_weight + 0.5 for fold in range(len(self.held))]
        sizes = np.count_nonzero(self.held, axis=1)
        return self.cases(
            [np.tile(c / c.sum(), (n, 1)) for c, n in zip(counts, sizes, strict=True)]
        )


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
    asked: Asked,
) -> tuple[Schema, Labels, GivenRows]:
    """`learn_rows`, with the warnings that bear on held-out scores."""
    check_in_step(X, y=y, sample_weight=weight, groups=groups)
    kind = options.weighting(weighting)
    schema, labels, given = learn_rows(X, y, weight, order, ordered, groups, kind, asked)
    for notice in given.doubts:
        warn(notice)
    return schema, labels, given


def make_folds(rng: np.random.Generator, rows: GivenRows, n_folds: int) -> Folds:
    """Stratified folds, which keep any groups whole."""
    data = rows.data.merged()
    return Folds(data, deal_folds(rng, data, n_folds))


def forward_folds(rows: GivenRows, time: Any, n_folds: int) -> Folds:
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
    place = np.unique(np.ravel_multi_index(places, by_period.shape)[scored], return_inverse=True)[1]
    later = Later(place, rows.data.weight[scored], timeline.periods(moment[scored]))
    return Folds(data, by_period[1:], np.cumsum(by_period, axis=0)[:-1], later)


def cross_predict(
    rng: np.random.Generator,
    name: str,
    model: Model,
    folds: Folds,
    ordered: bool,
    n_jobs: int | None,
) -> tuple[Predictions, bool]:
    """Every fold's held-out probabilities, and whether every fit converged."""
    n_folds = len(folds.held)
    check_memory(name, model, folds.data, ordered, min(parallel.n_threads(n_jobs), n_folds))
    threads_each = 1 if n_folds > 1 else n_jobs
    one_fold = partial(_one_fold, model.with_threads(threads_each), folds, threads_each)
    tasks = list(enumerate(rng.spawn(n_folds)))
    results = cluster.spread(one_fold, tasks, n_jobs, f"Cross-validating {name}")
    return folds.cases([p for p, _ in results]), all(converged for _, converged in results)


def _one_fold(
    model: Model, folds: Folds, n_jobs: int | None, task: tuple[int, np.random.Generator]
) -> tuple[np.ndarray, bool]:
    fold, rng = task
    fit = model.fit(rng, folds.training(fold).merged())
    if fit.diagnostics.interrupted:
        raise KeyboardInterrupt
    x = folds.data.x[folds.held[fold] > 0]
    return mean_proba(fit.posterior, x, n_jobs), fit.diagnostics.converged
