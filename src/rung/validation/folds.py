"""Folds of a table, and the predictions for the rows that each holds out."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from rung.core import cluster, parallel, scoring
from rung.core.data import Data, mean_and_error, merged
from rung.core.errors import RungError
from rung.core.folds import group_folds, unit_folds
from rung.core.summaries import mean_proba
from rung.estimators.sizing import check_memory
from rung.tables.frames import as_series
from rung.tables.labels import Labels
from rung.tables.training import Training, check_length, unmerged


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

    def splits(self) -> Iterator[tuple[Data, np.ndarray]]:
        for held in self.held:
            rest = self.data.reweighted(self.data.weight - held)
            yield merged(rest.x, rest.y, rest.weight, rest.n_levels, rest.n_classes), held > 0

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


def make_folds(
    rng: np.random.Generator, training: Training, n_folds: int, given: tuple[Any, ...]
) -> Folds:
    """`given` is the user's X, y, weights and groups."""
    data, group = training.data, None
    if given[3] is None:
        held = unit_folds(rng, data.y, data.weight, n_folds)
    else:
        data, kept = unmerged(training.schema, training.labels, *given[:3])
        names = as_series(given[3], "groups")
        check_length(len(kept), len(names), "groups")
        if names[kept].isna().any():
            raise RungError("Some rows have no group. Give each a group, if only one of its own.")
        group = pd.factorize(names[kept].astype(str), sort=True)[0]
        held = group_folds(rng, data.y, data.weight, group, n_folds)
    held = held[held.any(axis=1)]
    if len(held) < 2:
        raise RungError("All rows are in one group, so none can be held out. Check the groups.")
    return Folds(data, held, group)


def cross_predict(
    rng: np.random.Generator,
    model: Any,
    labels: Labels,
    folds: Folds,
    n_jobs: int | None,
    name: str,
) -> tuple[Cases, bool]:
    """Every fold's held-out probabilities, and whether every fit converged."""
    model = clone(model).set_params(n_jobs=1 if len(folds.held) > 1 else n_jobs)
    seeds = rng.spawn(len(folds.held))
    tasks = [
        (folds._replace(held=held[None]), seed)
        for held, seed in zip(folds.held, seeds, strict=True)
    ]
    check_memory(model, folds.data, labels, min(parallel.n_threads(n_jobs), len(tasks)))
    results = cluster.spread(
        partial(_one_fold, model, labels), tasks, n_jobs, f"Cross-validating {name}"
    )
    return folds.cases([p for p, _ in results]), all(converged for _, converged in results)


def _one_fold(
    model: Any, labels: Labels, task: tuple[Folds, np.random.Generator]
) -> tuple[np.ndarray, bool]:
    ((train, test),) = task[0].splits()
    fit = model._fit(task[1], train, labels)
    if fit.diagnostics.interrupted:
        raise KeyboardInterrupt
    return mean_proba(fit.posterior, task[0].data.x[test], model.n_jobs), fit.diagnostics.converged
