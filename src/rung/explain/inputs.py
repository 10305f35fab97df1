"""How predictions respond to the inputs. These ask only for probabilities, so any model will do."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from rung.core.data import mean_and_error, row_hashes
from rung.core.errors import RungError, no_such
from rung.core.summaries import posterior_draws
from rung.estimators import options
from rung.tables.frames import frame_like
from rung.tables.schema import Column
from rung.tables.training import as_weights

N_FOR_GRID, _N_CASES, _N_BACKGROUND = 2000, 400, 64
_MOST_VALUES = 12
_MOST_PAIRED = 6
MISSING = "(missing)"


def importance(model: Any, X: Any, sample_weight: Any = None) -> Any:
    """Which inputs matter, most first.

    `importance` is how much probability moves between levels, on average over the rows of `X`,
    when the input takes its value from another row. `se` is the error of that average.
    """
    rows, donors = cases(model, X, sample_weight, _N_CASES)
    means, errors = _importance(model, rows, donors)
    order = np.argsort(-means, kind="stable")
    names = np.array(model._schema.names, dtype=object)
    return frame_like(
        X, {"input": names[order], "importance": means[order], "se": errors[order]}, by_row=False
    )


def effects(
    model: Any, X: Any, column: Any = None, interval: float = 0.9, sample_weight: Any = None
) -> Any:
    """Each level's mean probability when `column` is set to each of its values in turn.

    The other inputs keep the values of rows of `X` (partial dependence), so this describes the
    model and not cause and effect. `effect` is the probability less its mean over the values; it
    adds to 0 over the levels. `low` and `high` bound the probability, for a model with a posterior.
    Without `column`, all inputs are covered.
    """
    rows, _ = cases(model, X, sample_weight, N_FOR_GRID)
    chosen = range(len(rows.T)) if column is None else [position(model, column)]
    table = pd.concat(
        [effects_of(model, rows, index, interval) for index in chosen], ignore_index=True
    )
    if not isinstance(X, pd.DataFrame | np.ndarray) and table["value"].dtype == object:
        table["value"] = [MISSING if pd.isna(v) else str(v) for v in table["value"]]
    return frame_like(X, {name: table[name].to_numpy() for name in table}, by_row=False)


def interactions(model: Any, X: Any, sample_weight: Any = None) -> Any:
    """The pairs among the six most important inputs, strongest interaction first.

    `strength` is how much changing both differs from the sum of changing each. It is measured on
    the log odds, where a linear model has none, and then scaled back to a probability.
    """
    rows, donors = cases(model, X, sample_weight, _N_CASES)
    top = np.argsort(-_importance(model, rows, donors)[0], kind="stable")[:_MOST_PAIRED].tolist()
    pairs, names = list(combinations(top, 2)), np.array(model._schema.names, dtype=object)
    changes = [(), *((index,) for index in top), *pairs]
    odds = {change: _log_odds(model, _swapped(rows, donors, change)) for change in changes}
    strengths = np.zeros(len(pairs))
    for index, (a, b) in enumerate(pairs):
        values, slopes = zip(*(odds[change] for change in ((), (a, b), (a,), (b,))), strict=True)
        excess = values[0] + values[1] - values[2] - values[3]
        strengths[index] = np.mean(np.abs(excess) * np.mean(slopes, axis=0))
    order = np.argsort(-strengths, kind="stable")
    first, second = names[np.array(pairs, dtype=int).reshape(-1, 2)[order].T]
    return frame_like(
        X, {"first": first, "second": second, "strength": strengths[order]}, by_row=False
    )


def position(model: Any, column: Any) -> int:
    """Where an input is, given by its name or its place."""
    names = model._schema.names
    if isinstance(column, int | np.integer) and 0 <= column < len(names):
        return int(column)
    if column not in names:
        raise no_such("input", column, names)
    return int(names.index(column))


def cases(model: Any, X: Any, sample_weight: Any, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Two samples of the encoded rows, the same whatever their order in `X`."""
    x = model._encode(X)
    if not len(x):
        raise RungError("X has no rows. Give the rows to explain the model on.")
    order = np.argsort(row_hashes(x))
    total, rng = np.cumsum(as_weights(sample_weight, len(x))[order]), np.random.default_rng(0)
    rows = x[order[np.searchsorted(total, (np.arange(size) + 0.5) / size * total[-1])]]
    return rng.permutation(rows), rng.permutation(rows)


def grid(
    column: Column, values: np.ndarray, size: int = _MOST_VALUES, tails: float = 0.01
) -> np.ndarray:
    """Encoded values that cover an input: its commonest categories, or its bulk."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if column.kind == "category":
        return np.sort(distinct[np.argsort(-counts, kind="stable")[:size]])
    if len(distinct) <= size:
        return distinct
    low, high = np.nanquantile(values, [tails, 1 - tails])
    low, high = (low, high) if low < high else (distinct[0], distinct[-1])
    return np.linspace(low, high, size)


def typical(column: Column, values: np.ndarray) -> float:
    if np.isnan(values).all():
        return np.nan
    return float(grid(column, values, 1)[0] if column.kind == "category" else np.nanmedian(values))


def decoded(column: Column, values: np.ndarray) -> np.ndarray:
    if column.kind == "category":
        return np.array(
            [MISSING if np.isnan(v) else column.categories[int(v)] for v in values], object
        )
    return (
        np.asarray(pd.to_datetime(values, unit="D").round("s")) if column.kind == "date" else values
    )


def _swapped(rows: np.ndarray, donors: np.ndarray, inputs: tuple[int, ...]) -> np.ndarray:
    return np.where(np.isin(np.arange(rows.shape[1]), inputs), donors, rows)


def _importance(model: Any, rows: np.ndarray, donors: np.ndarray) -> np.ndarray:
    before, figures = model._proba(rows), []
    for index in range(rows.shape[1]):
        moved = np.abs(model._proba(_swapped(rows, donors, (index,))) - before).sum(axis=1) / 2
        figures.append(mean_and_error(moved, np.ones(len(rows))))
    return np.transpose(figures)


def _log_odds(model: Any, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each cut, or each class against the average; and the probability's slope in them."""
    p = np.maximum(model._proba(rows), 1e-12)
    if not model._ordered:
        return np.log(p) - np.log(p).mean(axis=1, keepdims=True), 2 * p * (1 - p)
    below, above = np.cumsum(p, axis=1)[:, :-1], np.cumsum(p[:, ::-1], axis=1)[:, -2::-1]
    return np.log(below / above), below * above


def effects_of(model: Any, rows: np.ndarray, index: int, interval: float) -> pd.DataFrame:
    options.share("interval", interval)
    column, levels = model._schema.columns[index], model._labels.levels
    values = grid(column, rows[:, index])
    if np.isnan(rows[:, index]).any():
        values = np.append(values, np.nan)
    background, means, bands = rows[:_N_BACKGROUND].copy(), [], []
    for value in values:
        background[:, index] = value
        means.append(model._proba(background).mean(axis=0))
        if model._has_draws:
            draws = posterior_draws(model._posterior, background, len(levels)).mean(axis=2)
            bands.append(np.quantile(draws, [(1 - interval) / 2, (1 + interval) / 2], axis=(0, 1)))
    p = np.array(means)
    table = {
        "input": column.name,
        "value": np.repeat(decoded(column, values), len(levels)),
        "level": np.tile(levels, len(values)),
        "probability": p.ravel(),
        "effect": (p - p.mean(axis=0)).ravel(),
    }
    if bands:
        low, high = np.swapaxes(bands, 0, 1)
        table |= {"low": np.minimum(low, p).ravel(), "high": np.maximum(high, p).ravel()}
    return pd.DataFrame(table)
