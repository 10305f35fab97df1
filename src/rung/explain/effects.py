"""How the probabilities follow one input. Any model that gives probabilities will do."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from rung.estimators import options
from rung.estimators.pipelines import Explainable
from rung.explain.averaging import Pool, with_value
from rung.explain.scene import MISSING, ROWS_FOR_GRID, Scene, bounds, decoded, grid, typical
from rung.helptext import documented
from rung.runtime import parallel
from rung.tables.frames import summary_like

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
    pool = Pool.of(scene)
    return (_effect_table(scene, pool, rows[:, index], index, interval) for index in inputs)


def _effect_table(
    scene: Scene, pool: Pool, seen: np.ndarray, index: int, interval: float
) -> pd.DataFrame:
    """`seen` is a sample of the input's values."""
    fitted = scene.fitted
    column, levels = fitted.schema.columns[index], fitted.labels.levels
    values = grid(column, seen)
    if np.isnan(seen).any():
        values = np.append(values, np.nan)
    pool = pool.sorted_by_prediction(fitted, index, typical(column, seen))
    average = partial(_average, scene, pool, index, interval)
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
    return pd.DataFrame(table)


def _average(scene: Scene, pool: Pool, index: int, interval: float, value: float) -> np.ndarray:
    """(3, level): the mean probability with one input set to `value`, and the ends of its band."""
    fitted = scene.fitted
    rows, share = pool.some(_ROWS_FOR_DRAWS)
    draws = share @ scene.draws(with_value(rows, index, value))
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
