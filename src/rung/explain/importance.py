"""How much the inputs matter, alone and in pairs. Any model that gives probabilities will do.

The size of a change is above 0 in every draw, even for an input that does nothing. So each draw's
change is measured along the posterior mean's, which makes it negative where the draw disagrees.
That direction comes from the same data, which favours an input with many parameters. So to be
clear, the mean change must also be larger than the draws' departures from it, or have a trend with
the input's value, which is a direction that the data did not choose.
"""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from rung.core.data import mean_and_error
from rung.estimators import options
from rung.estimators.pipelines import Explainable
from rung.explain.scene import Scene, bounds
from rung.fitted import Fitted
from rung.helptext import documented
from rung.tables.frames import summary_like

_N_ROWS = 400
# Draws are made for so many of those rows: for the leading inputs, and for the others.
_ROWS_FOR_DRAWS = (200, 40)
_N_LEADING = 30
_MOST_PAIRED = 6
# Less than both of these is nothing, however surely it is measured: so much probability, and such
# a share of the rate of all labels but the commonest.
_NEGLIGIBLE = 0.005
_NEGLIGIBLE_SHARE = 0.02
# The chance that anything in a table is called clear when nothing matters.
_FALSE_ALARMS = 0.05
# Beyond this, rounding has lost a probability's place on the link's scale.
_TINY = 1e-10
# Short of that, rounding can still move a score by this much.
_ROUNDING = 1e-4


class _Sizes(NamedTuple):
    """For each draw, the size of a change along the mean one, and of its departure from that.

    `trend_chance` is the chance of so steady a rise or fall with the inputs, if there is none.
    """

    along: np.ndarray
    departure: np.ndarray
    trend_chance: float

    @classmethod
    def of(cls, changes: np.ndarray, steps: np.ndarray) -> "_Sizes":
        """`changes` is (draw, row, part), and `steps` is how each row's inputs moved."""
        mean = changes.mean(axis=0)
        along, departure = changes * np.sign(mean), np.abs(changes - mean)
        trend = np.sign(np.nan_to_num(steps)).prod(axis=1) @ changes
        z = np.abs(trend.mean(axis=0)) / np.maximum(trend.std(axis=0), _TINY)
        along, departure = (each.sum(axis=(1, 2)) / len(mean) for each in (along, departure))
        return cls(along, departure, 2 * len(z) * ndtr(-z.max()))


@documented
def importance(model: Explainable, X: Any, sample_weight: Any = None, interval: float = 0.9) -> Any:
    """Which inputs matter, most first.

    Parameters
    ----------
    $model
    $X
    $sample_weight
    $interval

    Returns
    -------
    DataFrame
        The same kind of frame as `X`, with a row for each `input`: for a pipeline, each column of
        `X`. `importance` is how much probability moves between levels when the input takes its
        value from another row, on average over 400 rows. `se` is the error of that average alone,
        and `low` and `high` add the posterior's. `clear` says whether it can be told from nothing,
        allowing for the number of inputs. The SVM has no posterior, so it lacks `low` and `high`,
        and its `clear` says only that the importance is not tiny.

    References
    ----------
    Breiman (2001). Random forests.

    Examples
    --------
    $fitted
    >>> rung.importance(model, X)[["input", "clear"]]
      input  clear
    0  debt   True
    1   age  False
    """
    return summary_like(X, importance_table(Scene.of(model, X, sample_weight), interval))


@documented
def interactions(
    model: Explainable, X: Any, sample_weight: Any = None, interval: float = 0.9
) -> Any:
    """The pairs among the six most important inputs, strongest interaction first.

    Parameters
    ----------
    $model
    $X
    $sample_weight
    $interval

    Returns
    -------
    DataFrame
        The same kind of frame as `X`, with the inputs `first` and `second`. `strength` is how much
        changing both differs from the sum of changing each. It is measured on the scale of the
        model's link, where a linear model has none, and then scaled back to a probability. `low`,
        `high` and `clear` are as in `importance`.

    Examples
    --------
    $fitted
    >>> rung.interactions(model, X)
      first second  strength  low  high  clear
    0  debt    age       0.0  0.0   0.0  False
    """
    scene = Scene.of(model, X, sample_weight)
    return summary_like(X, interaction_table(scene, importance_table(scene), interval))


def importance_table(scene: Scene, interval: float = 0.9) -> pd.DataFrame:
    options.share("interval", interval)
    rows, donors = scene.samples(_N_ROWS)
    before = scene.fitted.proba(rows)
    figures = []
    for index, name in enumerate(scene.fitted.schema.names):
        after = scene.fitted.proba(_swapped(rows, donors, (index,)))
        moved = np.abs(after - before).sum(axis=1) / 2
        figures.append((name, *mean_and_error(moved, np.ones(len(rows)))))
    table = pd.DataFrame(figures, columns=["input", "importance", "se"])
    table = table.sort_values("importance", ascending=False, kind="stable")
    found = _importance_sizes(scene, rows, donors, table.index.tolist())
    sizes, errors = table["importance"].to_numpy(), table["se"].to_numpy()
    judged = _judged(scene.fitted, sizes, errors, found, interval)
    return table.assign(**judged).reset_index(drop=True)


def interaction_table(
    scene: Scene, importances: pd.DataFrame, interval: float = 0.9
) -> pd.DataFrame:
    options.share("interval", interval)
    size = _rows_for_draws(scene.fitted, _ROWS_FOR_DRAWS[0])
    rows, donors = (sample[:size] for sample in scene.samples(_N_ROWS))
    names = scene.fitted.schema.names
    top = [names.index(name) for name in importances["input"][:_MOST_PAIRED]]

    def scores(*inputs: int) -> tuple[np.ndarray, np.ndarray]:
        return _scores(scene.fitted, scene.own_draws(_swapped(rows, donors, inputs)))

    neither, alone = scores(), {index: scores(index) for index in top}
    pairs = list(combinations(top, 2))
    found, errors = [], np.empty(len(pairs))
    for place, (a, b) in enumerate(pairs):
        values, slopes = zip(neither, scores(a, b), alone[a], alone[b], strict=True)
        excess = np.nan_to_num(values[0] + values[1] - values[2] - values[3])
        excess[np.abs(excess) < _ROUNDING] = 0
        excess *= np.mean(slopes, axis=0) / excess.shape[2]
        found.append(_Sizes.of(excess, (donors / 2 - rows / 2)[:, [a, b]]))
        errors[place] = mean_and_error(np.abs(excess.mean(axis=0)).sum(axis=1), np.ones(size))[1]
    table = pd.DataFrame([(names[a], names[b]) for a, b in pairs], columns=["first", "second"])
    strength = np.array([each.along.mean() for each in found])
    judged = _judged(scene.fitted, strength, errors, found, interval)
    table = table.assign(strength=strength, **judged)
    return table.sort_values("strength", ascending=False, kind="stable", ignore_index=True)


def _importance_sizes(
    scene: Scene, rows: np.ndarray, donors: np.ndarray, inputs: list[int]
) -> list[_Sizes]:
    sizes = [_rows_for_draws(scene.fitted, most) for most in _ROWS_FOR_DRAWS]
    before, found = scene.own_draws(rows[: sizes[0]]), []
    for place, index in enumerate(inputs):
        size = sizes[place >= _N_LEADING]
        after = scene.own_draws(_swapped(rows[:size], donors[:size], (index,)))
        steps = donors[:size, [index]] / 2 - rows[:size, [index]] / 2
        found.append(_Sizes.of((after - before[:, :size]) / 2, steps))
    return found


def _rows_for_draws(fitted: Fitted, most: int) -> int:
    return min(most, max(20, 2000 // len(fitted.labels.values)))


def _judged(
    fitted: Fitted, sizes: np.ndarray, errors: np.ndarray, found: list[_Sizes], interval: float
) -> dict[str, np.ndarray]:
    """The columns `low`, `high` and `clear`, for estimated `sizes` with `errors` of averaging."""
    counts = fitted.origin.class_weight
    clear = sizes >= min(_NEGLIGIBLE, _NEGLIGIBLE_SHARE * (1 - counts.max() / counts.sum()))
    if not fitted.posterior.has_draws:
        return {"clear": clear}
    if not found:
        return {"low": sizes, "high": sizes, "clear": clear}
    along, departure, trend_chance = map(np.transpose, zip(*found, strict=True))
    mean, z = along.mean(axis=0), -ndtri(_FALSE_ALARMS / 2 / len(sizes))
    clear &= (mean > z * along.std(axis=0)) & (np.quantile(along, 0.05, axis=0) > 0)
    stands_out = mean > departure.mean(axis=0) + z * departure.std(axis=0)
    clear &= stands_out | (trend_chance < _FALSE_ALARMS / len(sizes))
    low, high = bounds(sizes, along - mean + sizes, errors, interval)
    return {"low": np.maximum(low, 0), "high": high, "clear": clear}


def _swapped(rows: np.ndarray, donors: np.ndarray, inputs: tuple[int, ...]) -> np.ndarray:
    """`rows`, with the values of these `inputs` taken from `donors`."""
    return np.where(np.isin(np.arange(rows.shape[1]), inputs), donors, rows)


def _scores(fitted: Fitted, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each draw's score at each cut, or its log odds of each class against the average class.

    Also gives how fast the probability changes with them, on average over the draws.
    """
    if not fitted.labels.ordered:
        log_p = np.log(np.where(draws > _TINY, draws, np.nan))
        mean = draws.mean(axis=0)
        return log_p - log_p.mean(axis=2, keepdims=True), 2 * mean * (1 - mean)
    link, below = fitted.posterior.latent_link(), np.cumsum(draws[:, :, :-1], axis=2)
    scores = link.quantile(np.where((below > _TINY) & (below < 1 - _TINY), below, np.nan))
    typical = link.quantile(np.clip(below.mean(axis=0), _TINY, 1 - _TINY))
    return scores, np.exp(link.log_density(typical)[0])
