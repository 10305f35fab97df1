"""Posterior predictive checks: the table as it is, beside tables that the model simulates."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rung.analysis.explainer import LabelledTable
from rung.analysis.foreign import own_columns
from rung.analysis.segments import ALL, Segments, correlation_in_groups, implied_error
from rung.core.data import Data
from rung.core.ranges import within
from rung.core.scoring import Predictions
from rung.errors import RungError, cure, warn
from rung.fitted import Explainable, as_fitted
from rung.fitting import options
from rung.helptext import documented
from rung.runtime import progress
from rung.runtime.parallel import blocks
from rung.tables.frames import summary_like
from rung.tables.origin import SURE
from rung.tables.studies import StudyColumns

# So often does a simulated table have any share that would be marked. Training rows lie nearer to
# the fit than simulated ones do. New rows may lie further, if it had few to learn from.
_FALSE_ALARMS = {"training": 0.04, "new": 0.01}


@documented
def predictive_check(
    model: Explainable,
    X: Any,
    y: Any,
    by: Any = None,
    interval: float = 0.95,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    strata: Any = None,
    y_upper: Any = None,
) -> Any:
    """Each level's observed share, beside its share in tables that the model simulates.

    Each posterior draw gives every row a new label. A model that is right simulates tables like
    the real one. Overall shares of training rows nearly always agree, so check `by` a column.

    A label that is a range is shared out among its levels as the model expects, and so can show no
    fault within the range. A continuous outcome is checked in its bands.

    Parameters
    ----------
    $model
    $X
    $y
    $by
    interval : float, default=0.95
        The share of the simulated tables that lie from `low` to `high`.
    $later_weight
    groups : array-like of shape (n_rows,), default=None
        Rows that share a value are related, so their simulated shares vary more. A formula's groups
        need not be given.
    $strata
    $y_upper

    Returns
    -------
    DataFrame
        The same kind of frame as `X`, with a row for each `segment` and `level`; the first segment
        is "(all)". It has the segment's `cases`, the `observed` share, and the mean `expected` of
        the simulated ones, with `low` and `high`. Among many shares some fall outside by chance.
        Those that are `marked` are too far out for that: a model that is right has any in under 5%
        of tables.

    References
    ----------
    Gelman, Meng and Stern (1996). Posterior predictive assessment of model fitness via realized
    discrepancies.

    Examples
    --------
    $trial
    >>> table = rung.predictive_check(model, X, y, by="arm")
    >>> table["segment"].unique().tolist(), bool(table["marked"].any())
    (['(all)', 'drug', 'placebo'], False)
    """
    study = StudyColumns(strata, y_upper)
    return summary_like(X, checked(model, X, y, by, interval, sample_weight, groups, study))


def checked(
    model: Explainable,
    X: Any,
    y: Any,
    by: Any,
    interval: float,
    weight: Any,
    groups: Any,
    study: StudyColumns,
) -> pd.DataFrame:
    """`predictive_check`, always as pandas."""
    fitted = as_fitted(model)
    options.share("interval", interval)
    if not fitted.posterior.has_draws:
        raise RungError(f"{fitted.name} has no posterior to simulate from. Use rung.calibration.")
    segments = None if by is None else Segments.of(by, X, y, fitted)
    groups = fitted.groups_of(X, groups)
    if fitted.steps is not None or not fitted.schema.named:
        X = own_columns(model, X, by)
    return check_table(LabelledTable.of(fitted, X, y, weight, groups, study), segments, interval)


def check_table(table: LabelledTable, segments: Segments | None, interval: float) -> pd.DataFrame:
    """`segments` are of all the user's rows."""
    fitted = table.fitted
    given = fitted.in_its_groups(table.X, table.given)
    rows = replace(given.data, x=table.explainer.x[given.kept])
    if fitted.origin.n_groups and rows.group is None and fitted.name == "OrdinalRegression":
        warn(
            "The model was fitted with groups, but the check was given none. It takes rows as "
            f"independent, and so may mark a sound model. Give {cure('groups', '--group')}."
        )
    by_name = {ALL: np.arange(len(rows.y))} | (segments.take(given.kept).rows() if segments else {})
    rng = np.random.default_rng(0)
    p = np.empty((len(rows.y), rows.n_classes))
    totals = []
    with progress.task("Simulating tables") as update:
        parts = list(by_name.values())[len(by_name) > 1 :]
        for own in parts:
            p[own], both = _simulated(rng, table, rows.take(own))
            totals.append(both)
            update(len(totals) / len(parts))
    totals = [np.sum(totals, axis=0)] * (len(by_name) > 1) + totals

    # What each row is known to be, and how alike the errors are within groups.
    known = within(p, np.column_stack([rows.y, rows.y]) if rows.ranges is None else rows.ranges)
    cases = replace(Predictions.of(rows, p), y=drawn_labels(rng, known))
    correlation = 0.0 if rows.group is None else correlation_in_groups(cases)
    observed, simulated, sizes = [], [], []
    for own, both in zip(by_name.values(), totals, strict=True):
        part = cases.take(own)
        expected, shares = both / part.weight.sum()
        if correlation:
            shares = np.clip(expected + _widening(part, correlation) * (shares - expected), 0, 1)
        observed.append(np.average(known[own], axis=0, weights=part.weight))
        simulated.append(shares)
        sizes.append((part.n_cases, part.n_effective))

    n_cases, n_effective = np.transpose(sizes)
    real, made = np.array(observed), np.stack(simulated, axis=1)
    low, high = np.quantile(made, [(1 - interval) / 2, (1 + interval) / 2], axis=0)
    rate = _FALSE_ALARMS["training" if fitted.origin.is_among(given.data, SURE) else "new"]
    columns = {
        "segment": np.repeat(list(by_name), rows.n_classes).astype(object),
        "level": np.tile(fitted.labels.levels, len(by_name)),
        "cases": np.repeat(n_cases, rows.n_classes),
        "observed": real,
        "expected": made.mean(axis=0),
        "low": low,
        "high": high,
        "marked": _too_far(real, made, n_effective[:, None], fitted.labels.ordered, rate),
    }
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()})


def drawn_labels(rng: np.random.Generator, p: np.ndarray) -> np.ndarray:
    """A code for each of the (..., level) probabilities."""
    passed = np.cumsum(p[..., :-1], axis=-1) < rng.random((*p.shape[:-1], 1))
    return np.asarray(passed.sum(axis=-1))


def _simulated(
    rng: np.random.Generator, table: LabelledTable, rows: Data
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's mean probabilities, and (2, draw, level): expected and simulated total weights."""
    n_cases = np.maximum(np.round(rows.cases), 1).astype(int)
    means = []
    totals: Any = 0.0
    for part in blocks(len(rows.y), rows.n_classes, cells=2048):
        p = table.explainer.draws(rows.x[part])
        p = p / p.sum(axis=-1, keepdims=True)
        if n_cases[part].max() > 1:
            shares = rng.multinomial(n_cases[part], p) / n_cases[part, None]
        else:
            shares = 1.0 * (drawn_labels(rng, p)[..., None] == np.arange(rows.n_classes))
        means.append(p.mean(axis=0))
        totals = totals + np.array([rows.weight[part] @ p, rows.weight[part] @ shares])
    return np.concatenate(means), totals


def _widening(cases: Predictions, correlation: float) -> np.ndarray:
    """For each level, how much more its share varies than if the cases were independent."""
    variances = (cases.proba * (1 - cases.proba)).T + 1e-12
    return np.array(
        [implied_error(cases, v, correlation) / implied_error(cases, v, 0) for v in variances]
    )


def _too_far(
    observed: np.ndarray, simulated: np.ndarray, n_cases: np.ndarray, ordered: bool, rate: float
) -> np.ndarray:
    """Which (segment, level) shares lie further out than any in all but `rate` of simulations.

    Distances are in SDs of the arcsine of the root, which treats rare and common levels alike. Of
    ordered levels, the shares up to each count too, and mark the segment's furthest level.
    """
    n_levels = observed.shape[1]
    shares = np.concatenate([observed[None], simulated])
    if ordered:
        shares = np.dstack([shares, np.cumsum(shares, axis=2)[..., 1:-2].clip(0, 1)])
    angles = np.arcsin(np.sqrt((shares * n_cases + 3 / 8) / (n_cases + 3 / 4)))
    spread = np.maximum(angles[1:].std(axis=0), 0.2 / np.sqrt(n_cases + 0.5))
    distance = np.abs(angles - angles[1:].mean(axis=0)) / spread
    limit = np.quantile(distance[1:].max(axis=(1, 2)), 1 - rate, method="higher")
    is_far = distance[0] > limit + 1e-9
    is_furthest = distance[0, :, :n_levels].argmax(axis=1)[:, None] == np.arange(n_levels)
    return np.asarray(is_far[:, :n_levels] | (is_furthest & is_far.any(axis=1, keepdims=True)))
