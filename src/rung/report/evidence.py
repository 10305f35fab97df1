"""Finding predictions for rows that a model did not see, whatever rows the user gives."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from rung.core.data import Data, merged
from rung.tables.origin import Overlap
from rung.tables.training import Training, unmerged
from rung.validation.folds import Cases, cross_predict, make_folds

N_FOLDS = 5
# From this many rows on, one fold holds enough of them, and saves four fits.
_ONE_FOLD_FROM = 2500
# Folds give only mean probabilities, which need far less sampling than intervals do.
_FOLD_EFFORT = 0.2
_FEWEST_NEW_CASES = 30
_FEW_REPEATS = 0.05


@dataclass(frozen=True)
class Evidence:
    """`source` says in a sentence where the held-out predictions come from."""

    cases: Cases
    baseline: Cases
    source: str


def held_out(model: Any, X: Any, y: Any, weight: Any, groups: Any) -> Evidence:
    rows, _ = unmerged(model._schema, model._labels, X, y, weight)
    overlap = Overlap(model._origin)
    matches = overlap.add(rows)
    if not overlap.holds_training_rows:
        return _direct(
            model, rows, f"{_count(rows.weight)} new cases that the model was not fitted on"
        )
    if model._origin.repeats < _FEW_REPEATS and rows.weight[~matches].sum() >= _FEWEST_NEW_CASES:
        source = (
            f"the {_count(rows.weight[~matches])} new cases in this table; its other "
            f"{_count(rows.weight[matches])} are training rows, and were not scored"
        )
        return _direct(model, rows.reweighted(rows.weight * ~matches), source)
    rng = np.random.default_rng(0)
    data = merged(rows.x, rows.y, rows.weight, rows.n_levels, rows.n_classes)
    training = Training(model._schema, model._labels, data, model._origin)
    folds = make_folds(rng, training, N_FOLDS, (X, y, weight, groups))
    how = f"{len(folds.held)}-fold cross-validation"
    if len(data.y) >= _ONE_FOLD_FROM:
        folds, how = (
            folds._replace(held=folds.held[:1]),
            "a refit that left out a fifth of the rows",
        )
    quick = clone(model)
    if hasattr(quick, "effort"):
        quick.effort *= _FOLD_EFFORT
    cases, _ = cross_predict(rng, quick, model._labels, folds, model.n_jobs, "for the report")
    whole = ", in whole groups" if groups is not None else ""
    source = (
        f"{_count(cases.weight)} cases held out by {how}{whole}, "
        "since this table holds training rows"
    )
    return Evidence(cases, folds.baseline(), source)


def _direct(model: Any, rows: Data, source: str) -> Evidence:
    cases, counts = (
        Cases(rows.y, rows.weight, model._proba(rows.x)),
        model._origin.class_weight + 0.5,
    )
    return Evidence(
        cases, replace(cases, proba=np.tile(counts / counts.sum(), (len(rows.y), 1))), source
    )


def _count(weight: np.ndarray) -> str:
    return f"{weight.sum():,.0f}"
