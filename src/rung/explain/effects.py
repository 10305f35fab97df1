"""How the probabilities follow one input. Any model that gives probabilities will do."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from rung.estimators import options
from rung.estimators.pipelines import Explainable
from rung.explain.association import followers, value_with
from rung.explain.averaging import Pool, with_value
from rung.explain.importance import importance_table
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
    scene = Scene.of(model, X, sample_weight)
    chosen = range(scene.x.shape[1]) if column is None else [scene.position(column)]
    table = pd.concat(effect_tables(scene, chosen, interval), ignore_index=True)
    if not isinstance(X, pd.DataFrame | np.ndarray) and table["value"].dtype == object:
        # Only pandas can hold numbers and text in one column.
        table["value"] = [MISSING if pd.isna(value) else str(value) for value in table["value"]]
    return summary_like(X, table)


def effect_tables(
    scene: Scene, inputs: Iterable[int], interval: float, importances: pd.DataFrame | None = None
) -> Iterator[pd.DataFrame]:
    """The table of `effects` for each of the `inputs`. Give the `importances` if they are known."""
    options.share("interval", interval)
    rows, _ = scene.samples(ROWS_FOR_GRID)
    pool = Pool.of(scene)
    copies = _copies(scene, list(inputs), importances)
    return (_effect_table(scene, pool, rows, index, copies[index], interval) for index in copies)


def _copies(
    scene: Scene, inputs: list[int], importances: pd.DataFrame | None
) -> dict[int, list[int]]:
    """For each of the `inputs`, those that move with it."""
    copies = followers(scene, inputs) if inputs else {}
    if not any(copies.values()):
        return copies
    table = importance_table(scene) if importances is None else importances
    table = table.set_index("input").reindex(scene.fitted.schema.names)
    group, clear = table["group"].to_numpy(), table["clear"].to_numpy()
    return {
        a: [b for b in others if group[b] == group[a] or not clear[b]]
        for a, others in copies.items()
    }


def _effect_table(
    scene: Scene, pool: Pool, sample: np.ndarray, index: int, copies: list[int], interval: float
) -> pd.DataFrame:
    """The values to try come from the `sample` of rows."""
    fitted = scene.fitted
    seen = sample[:, index]
    columns, levels = fitted.schema.columns, fitted.labels.levels
    column = columns[index]
    values = grid(column, seen)
    if np.isnan(seen).any():
        values = np.append(values, np.nan)

    def with_copies(pool: Pool, value: float) -> Pool:
        if not copies:
            return pool
        x = pool.x.copy()
        x[:, copies] = [value_with(columns[c], sample[:, c], column, seen, value) for c in copies]
        return replace(pool, x=x)

    usual = typical(column, seen)
    pool = with_copies(pool, usual).sorted_by_prediction(fitted, index, usual)

    def average(value: float) -> np.ndarray:
        return _average(scene, with_copies(pool, value), index, interval, value)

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
