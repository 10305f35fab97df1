"""Folds of a table, and the predictions for the rows that each holds out."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from rung.core import scoring
from rung.core.data import Data, mean_and_error
from rung.core.folds import group_folds, unit_folds
from rung.core.model import Model
from rung.core.summaries import mean_proba
from rung.errors import RungError
from rung.estimators.sizing import check_memory
from rung.runtime import cluster, parallel
from rung.tables.training import GivenRows


@dataclass(frozen=True)
class Cases:
    """True labels and predicted probabilities. Rows of one `group` are not independent."""

    y: np.ndarray
    weight: np.ndarray
    proba: np.ndarray
    group: np.ndarray | None = None

    def scores(self, ordered: bool, costs: np.ndarray | None) -> dict[str, float]:
        """The mean of each loss, and under `<name>_se` its standard error."""
        out = {}
        for name, losses in scoring.row_scores(self.y, self.proba, ordered, costs).items():
            out[name], out[f"{name}_se"] = mean_and_error(losses, self.weight, self.group)
        return out


class Folds(NamedTuple):
    """`held` is (fold, row): how much of each row of `data` each fold holds out."""

    data: Data
    held: np.ndarray
    group: np.ndarray | None

    def cases(self, probas: list[np.ndarray]) -> Cases:
        fold, row = np.nonzero(self.held)
        group = None if self.group is None else self.group[row]
        return Cases(self.data.y[row], self.held[fold, row], np.concatenate(probas), group)

    def baseline(self) -> Cases:
        """The training rows' class frequencies, which make it predict the majority class."""
        counts = [
            np.bincount(self.data.y, self.data.weight - h, self.data.n_classes) + 0.5
            for h in self.held
        ]
        sizes = np.count_nonzero(self.held, axis=1)
        return self.cases(
            [np.tile(c / c.sum(), (n, 1)) for c, n in zip(counts, sizes, strict=True)]
        )


def make_folds(rng: np.random.Generator, rows: GivenRows, n_folds: int) -> Folds:
    """Stratified folds, which keep any groups whole."""
    if rows.group is None:
        data = rows.data.merged()
        held = unit_folds(rng, data.y, data.weight, n_folds)
    else:
        data = rows.data
        held = group_folds(rng, data.y, data.weight, rows.group, n_folds)
    held = held[held.any(axis=1)]
    if len(held) < 2:
        raise RungError("All rows are in one group, so none can be held out. Check the groups.")
    return Folds(data, held, rows.group)


def cross_predict(
    rng: np.random.Generator,
    name: str,
    model: Model,
    folds: Folds,
    ordered: bool,
    n_jobs: int | None,
) -> tuple[Cases, bool]:
    """Every fold's held-out probabilities, and whether every fit converged."""
    n_folds = len(folds.held)
    check_memory(name, model, folds.data, ordered, min(parallel.n_threads(n_jobs), n_folds))
    threads_each = 1 if n_folds > 1 else n_jobs
    one_fold = partial(_one_fold, model.with_threads(threads_each), folds.data, threads_each)
    tasks = list(zip(folds.held, rng.spawn(n_folds), strict=True))
    results = cluster.spread(one_fold, tasks, n_jobs, f"Cross-validating {name}")
    return folds.cases([p for p, _ in results]), all(converged for _, converged in results)


def _one_fold(
    model: Model, data: Data, n_jobs: int | None, task: tuple[np.ndarray, np.random.Generator]
) -> tuple[np.ndarray, bool]:
    held, rng = task
    fit = model.fit(rng, data.reweighted(data.weight - held).merged())
    if fit.diagnostics.interrupted:
        raise KeyboardInterrupt
    return mean_proba(fit.posterior, data.x[held > 0], n_jobs), fit.diagnostics.converged
