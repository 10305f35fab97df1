"""How the probabilities follow one input. Any model that gives probabilities will do."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from rung.estimators import options
from rung.estimators.pipelines import Explainable
from rung.explain.scene import MISSING, ROWS_FOR_GRID, Scene, decoded, grid
from rung.fitted import Fitted
from rung.helptext import documented
from rung.tables.frames import summary_like

_ROWS_AVERAGED = 64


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
    describes the model, and not cause and effect.

    Parameters
    ----------
    $model
    $X
    column : str or int, default=None
        The input's name or place: for a pipeline, among the columns of `X`. None covers them all.
    $interval
    $sample_weight

    Returns
    -------
    DataFrame
        The same kind of frame as `X`, with a row for each `input`, `value` and `level`. `effect`
        is the `probability` less its mean over the values, and adds up to 0 over the levels. `low`
        and `high` bound the probability, for a model with a posterior.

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
    scene = Scene.of(model, X, sample_weight)
    chosen = range(scene.x.shape[1]) if column is None else [scene.position(column)]
    table = pd.concat(effect_tables(scene, chosen, interval), ignore_index=True)
    if not isinstance(X, pd.DataFrame | np.ndarray) and table["value"].dtype == object:
        # Only pandas can hold numbers and text in one column.
        table["value"] = [MISSING if pd.isna(value) else str(value) for value in table["value"]]
    return summary_like(X, table)


def effect_tables(scene: Scene, inputs: Iterable[int], interval: float) -> Iterator[pd.DataFrame]:
    """The table of `effects` for each of the `inputs`."""
    options.share("interval", interval)
    rows, _ = scene.samples(ROWS_FOR_GRID)
    return (_effect_table(scene.fitted, rows, index, interval) for index in inputs)


def _effect_table(fitted: Fitted, rows: np.ndarray, index: int, interval: float) -> pd.DataFrame:
    column = fitted.schema.columns[index]
    levels = fitted.labels.levels
    values = grid(column, rows[:, index])
    if np.isnan(rows[:, index]).any():
        values = np.append(values, np.nan)
    background = rows[:_ROWS_AVERAGED].copy()
    means, bands = [], []
    for value in values:
        background[:, index] = value
        means.append(fitted.proba(background).mean(axis=0))
        if fitted.posterior.has_draws:
            draws = fitted.draws(background).mean(axis=2)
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
