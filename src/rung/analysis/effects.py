"""Partial dependence: how the probabilities follow one input, on average over the user's rows.

Predicting every row at every value would be slow. So the rows are sorted by their prediction, and
sampled at even steps. Rows with like predictions respond alike to a change of one input, so a few
hundred stand for very many.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from rung.analysis.association import followers, value_with
from rung.analysis.coefficients import regression_of
from rung.analysis.explainer import (
    MISSING,
    ROWS_FOR_GRID,
    Explainer,
    bounds,
    decoded,
    grid,
    typical,
)
from rung.analysis.importance import importance_table
from rung.core.data import evenly, row_hashes
from rung.fitted import Explainable, Fitted
from rung.fitting import options
from rung.helptext import documented
from rung.runtime import parallel
from rung.runtime.parallel import blocks
from rung.tables.frames import summary_like

# With this many rows for each training case, their sampling error is small beside the posterior's.
_ROWS_PER_CASE = 10
_POOL_SIZES = (5000, 200_000)
# A row with gaps stands as this many completions over the number of rows, and at least one.
_COMPLETIONS = 5000


@dataclass(frozen=True)
class AveragedRows:
    """Distinct rows with shares of the weight. `n_sampled` is 0 if they are all of the user's."""

    x: np.ndarray
    share: np.ndarray
    n_sampled: int

    @classmethod
    def of(cls, explainer: Explainer) -> "AveragedRows":
        size = int(np.clip(_ROWS_PER_CASE * explainer.fitted.origin.n_cases, *_POOL_SIZES))
        rows = explainer.order[explainer.weight[explainer.order] > 0]
        hashes = row_hashes(explainer.x)[rows]
        starts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1]))
        weight = np.add.reduceat(explainer.weight[rows] / explainer.weight.max(), starts)
        kept, share = _thinned(weight, size)
        x, share = without_gaps(explainer.fitted, explainer.x[rows[starts[kept]]], share)
        return cls(x, share, size if len(starts) > size else 0)

    def sorted_by_prediction(self, fitted: Fitted, index: int, value: float) -> "AveragedRows":
        """The prediction is that with the input numbered `index` set to `value`."""
        p = fitted.proba(with_value(self.x, index, value))
        key = p @ np.arange(p.shape[1]) if fitted.labels.ordered else p.argmax(1) + p.max(1) / 2
        order = np.argsort(key, kind="stable")
        return AveragedRows(self.x[order], self.share[order], self.n_sampled)

    def some(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """At most `size` rows in their order, and shares with which they stand for the pool."""
        kept, share = _thinned(self.share, size)
        return self.x[kept], share

    def mean_and_error(
        self, fitted: Fitted, index: int, value: float, size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each level's mean probability with one input set, and the error of sampling the rows."""
        rows, share = self.some(size)
        p = fitted.proba(with_value(rows, index, value))
        mean = share @ p
        variance = share @ (p - mean) ** 2 / self.n_sampled if self.n_sampled else 0 * mean
        if len(self.x) > size:
            # In a sorted sample, only the differences between neighbours are left to chance.
            variance += np.sum(np.diff(p, axis=0) ** 2, axis=0) / (2 * size**2)
        return mean, np.sqrt(variance)


def without_gaps(
    fitted: Fitted, x: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Weighted rows that stand for these, with the values that a regression would impute.

    That must come before an input is set, or the imputed ones would follow it as a confounder does.
    """
    posterior = regression_of(fitted)
    if posterior is None or not posterior.fillers:
        return x, weight
    parts = []
    for part in blocks(len(x), x.shape[1], cells=2**16):
        filled = posterior.completed(x[part])
        own = weight[part][filled.row] * filled.share
        mixed = np.flatnonzero(filled.share < 1)
        if len(mixed) and own[mixed].any():
            n_rows = len(np.unique(filled.row[mixed]))
            size = n_rows * max(_COMPLETIONS // len(x), 1)
            # At random, since even steps would take the same quantile of every row.
            if len(mixed) > size:
                steps = (np.arange(size) + np.random.default_rng(0).random(size)) / size
                total = np.cumsum(own[mixed])
                counts = np.bincount(np.searchsorted(total, steps * total[-1]), None, len(mixed))
                own[mixed] = counts * total[-1] / size
        parts.append((filled.x[own > 0], own[own > 0]))
    rows, weights = map(np.concatenate, zip(*parts, strict=True))
    return rows, weights


def with_value(x: np.ndarray, index: int, value: float) -> np.ndarray:
    changed = x.copy()
    changed[:, index] = value
    return changed


def _thinned(weight: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    if len(weight) <= size:
        return np.arange(len(weight)), weight / weight.sum()
    kept, counts = np.unique(evenly(weight, size), return_counts=True)
    return kept, counts / size


# --------------------------------------------------------------------------------------------------
# How the probabilities follow one input. Any model that gives probabilities will do.

_ROWS_FOR_DRAWS = 256
# Each is tried in turn, until averaging errs by no more than this share of the posterior's spread.
_ROWS_FOR_MEAN = (256, 1024, 4096)
_HARMLESS_SHARE = 0.2


@documented
def effects(
    model: Explainable,
    X: Any,
    column: str | int | None = None,
    interval: float = 0.9,
    sample_weight: Any = None,
) -> Any:
    """Each level's mean probability when an input is set to each of its values in turn.

    The other inputs keep the values that they have in rows of `X`. This is partial dependence: it
    describes the model, and not cause and effect. Of many rows, a stratified sample is averaged,
    and the band includes the small error of that.

    Near copies of the input move with it, to their usual values at each of its own. Held still,
    they would hide their share of the effect. One stays if `importance` finds it clear by itself.

    Parameters
    ----------
    $model
    $X
    column : str or int, default=None
        The input's name or place: for a pipeline, among the columns of `X`. None covers them all.
    $interval
    $later_weight

    Returns
    -------
    DataFrame
        The same kind of frame as `X`, with a row for each `input`, `value` and `level`. `effect`
        is the `probability` less its mean over the values, and adds up to 0 over the levels. `low`
        and `high` bound the probability, for a model with a posterior. `moved_with` names any
        near copies that moved too.

    References
    ----------
    Friedman (2001). Greedy function approximation: a gradient boosting machine.

    Examples
    --------
    $fitted
    >>> table = rung.effects(model, X, "debt")
    >>> table[table["level"] == "high"]["probability"].is_monotonic_increasing
    True
    """
    explainer = Explainer.of(model, X, sample_weight)
    chosen = range(explainer.x.shape[1]) if column is None else [explainer.position(column)]
    table = pd.concat(effect_tables(explainer, chosen, interval), ignore_index=True)
    if not isinstance(X, pd.DataFrame | np.ndarray) and table["value"].dtype == object:
        # Only pandas can hold numbers and text in one column.
        table["value"] = [MISSING if pd.isna(value) else str(value) for value in table["value"]]
    return summary_like(X, table)


def effect_tables(
    explainer: Explainer,
    inputs: Iterable[int],
    interval: float,
    importances: pd.DataFrame | None = None,
) -> Iterator[pd.DataFrame]:
    """The table of `effects` for each of the `inputs`. Give the `importances` if they are known."""
    options.share("interval", interval)
    rows, _ = explainer.samples(ROWS_FOR_GRID)
    pool = AveragedRows.of(explainer)
    copies = _copies(explainer, list(inputs), importances)
    return (
        _effect_table(explainer, pool, rows, index, copies[index], interval) for index in copies
    )


def _copies(
    explainer: Explainer, inputs: list[int], importances: pd.DataFrame | None
) -> dict[int, list[int]]:
    """For each of the `inputs`, those that move with it."""
    copies = followers(explainer, inputs) if inputs else {}
    if not any(copies.values()):
        return copies
    table = importance_table(explainer) if importances is None else importances
    table = table.set_index("input").reindex(explainer.fitted.schema.names)
    group, clear = table["group"].to_numpy(), table["clear"].to_numpy()
    return {
        a: [b for b in others if group[b] == group[a] or not clear[b]]
        for a, others in copies.items()
    }


def _effect_table(
    explainer: Explainer,
    pool: AveragedRows,
    sample: np.ndarray,
    index: int,
    copies: list[int],
    interval: float,
) -> pd.DataFrame:
    """The values to try come from the `sample` of rows."""
    fitted = explainer.fitted
    seen = sample[:, index]
    columns, levels = fitted.schema.columns, fitted.labels.levels
    column = columns[index]
    values = grid(column, seen)
    if np.isnan(seen).any():
        values = np.append(values, np.nan)

    def with_copies(pool: AveragedRows, value: float) -> AveragedRows:
        if not copies:
            return pool
        x = pool.x.copy()
        x[:, copies] = [value_with(columns[c], sample[:, c], column, seen, value) for c in copies]
        return replace(pool, x=x)

    usual = typical(column, seen)
    pool = with_copies(pool, usual).sorted_by_prediction(fitted, index, usual)

    def average(value: float) -> np.ndarray:
        return _average(explainer, with_copies(pool, value), index, interval, value)

    p, low, high = np.stack(parallel.each(average, list(values), fitted.n_jobs), axis=1)
    table = {
        "input": column.name,
        "value": np.repeat(decoded(column, values), len(levels)),
        "level": np.tile(levels, len(values)),
        "probability": p.ravel(),
        "effect": (p - p.mean(axis=0)).ravel(),
    }
    if fitted.posterior.has_draws:
        table |= {"low": low.ravel(), "high": high.ravel()}
    return pd.DataFrame(table).assign(moved_with=", ".join(columns[c].name for c in copies))


def _average(
    explainer: Explainer, pool: AveragedRows, index: int, interval: float, value: float
) -> np.ndarray:
    """(3, level): the mean probability with one input set to `value`, and the ends of its band."""
    fitted = explainer.fitted
    rows, share = pool.some(_ROWS_FOR_DRAWS)
    draws = share @ explainer.draws(with_value(rows, index, value))
    rough = draws.mean(axis=0)
    # A model without a posterior is taken to be as sure as a share of its training cases.
    least = np.sqrt(np.abs(rough * (1 - rough)) / fitted.origin.n_cases)
    spread = draws.std(axis=0) if fitted.posterior.has_draws else least
    for size in _ROWS_FOR_MEAN:
        mean, error = pool.mean_and_error(fitted, index, value, size)
        if size >= len(pool.x) or (error <= _HARMLESS_SHARE * spread + 1e-5).all():
            break
    centred = expit(_log_odds(draws) + _log_odds(mean) - _log_odds(rough))
    return np.clip([mean, *bounds(mean, centred, error, interval)], 0, 1)


def _log_odds(p: np.ndarray) -> np.ndarray:
    return logit(np.clip(p, 1e-15, 1 - 1e-15))
