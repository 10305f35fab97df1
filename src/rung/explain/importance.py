"""How much the inputs matter, alone and in pairs. Any model that gives probabilities will do."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from rung.core.data import mean_and_error
from rung.estimators.pipelines import Explainable
from rung.explain.scene import Scene
from rung.fitted import Fitted
from rung.helptext import documented
from rung.tables.frames import summary_like

_N_ROWS = 400
_MOST_PAIRED = 6


@documented
def importance(model: Explainable, X: Any, sample_weight: Any = None) -> Any:
    """Which inputs matter, most first.

    Parameters
    ----------
    $model
    $X
    $sample_weight

    Returns
    -------
    DataFrame
        The same kind of frame as `X`, with a row for each `input`: for a pipeline, each column of
        `X`. `importance` is how much probability moves between levels when the input takes its
        value from another row, on average over 400 rows. `se` is the error of that average.

    References
    ----------
    Breiman (2001). Random forests.

    Examples
    --------
    $fitted
    >>> rung.importance(model, X)["input"].tolist()
    ['debt', 'age']
    """
    return summary_like(X, importance_table(Scene.of(model, X, sample_weight)))


@documented
def interactions(model: Explainable, X: Any, sample_weight: Any = None) -> Any:
    """The pairs among the six most important inputs, strongest interaction first.

    Parameters
    ----------
    $model
    $X
    $sample_weight

    Returns
    -------
    DataFrame
        The same kind of frame as `X`, with the inputs `first` and `second`. `strength` is how much
        changing both differs from the sum of changing each. It is measured on the log odds, where
        a linear model has none, and then scaled back to a probability.

    Examples
    --------
    $fitted
    >>> rung.interactions(model, X).round(2)
      first second  strength
    0  debt    age       0.0
    """
    scene = Scene.of(model, X, sample_weight)
    return summary_like(X, interaction_table(scene, importance_table(scene)))


def importance_table(scene: Scene) -> pd.DataFrame:
    rows, donors = scene.samples(_N_ROWS)
    before = scene.fitted.proba(rows)
    figures = []
    for index, name in enumerate(scene.fitted.schema.names):
        after = scene.fitted.proba(_swapped(rows, donors, (index,)))
        moved = np.abs(after - before).sum(axis=1) / 2
        figures.append((name, *mean_and_error(moved, np.ones(len(rows)))))
    return _largest_first(figures, ["input", "importance", "se"], "importance")


def interaction_table(scene: Scene, importances: pd.DataFrame) -> pd.DataFrame:
    rows, donors = scene.samples(_N_ROWS)
    names = scene.fitted.schema.names
    top = [names.index(name) for name in importances["input"][:_MOST_PAIRED]]
    pairs = list(combinations(top, 2))
    changes = [(), *((index,) for index in top), *pairs]
    odds = {each: _log_odds(scene.fitted, _swapped(rows, donors, each)) for each in changes}
    figures = []
    for a, b in pairs:
        values, slopes = zip(*(odds[change] for change in ((), (a, b), (a,), (b,))), strict=True)
        excess = values[0] + values[1] - values[2] - values[3]
        figures.append((names[a], names[b], np.mean(np.abs(excess) * np.mean(slopes, axis=0))))
    return _largest_first(figures, ["first", "second", "strength"], "strength")


def _largest_first(rows: list[Any], columns: list[str], by: str) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=columns).astype({by: float})
    return table.sort_values(by, ascending=False, kind="stable", ignore_index=True)


def _swapped(rows: np.ndarray, donors: np.ndarray, inputs: tuple[int, ...]) -> np.ndarray:
    """`rows`, with the values of these `inputs` taken from `donors`."""
    return np.where(np.isin(np.arange(rows.shape[1]), inputs), donors, rows)


def _log_odds(fitted: Fitted, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log odds of each cut, or of each class against the average class.

    Also gives how fast the probability changes with them.
    """
    p = np.maximum(fitted.proba(rows), 1e-12)
    if not fitted.labels.ordered:
        return np.log(p) - np.log(p).mean(axis=1, keepdims=True), 2 * p * (1 - p)
    below = np.cumsum(p, axis=1)[:, :-1]
    above = np.cumsum(p[:, ::-1], axis=1)[:, -2::-1]
    return np.log(below / above), below * above
