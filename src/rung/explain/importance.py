"""How much the inputs matter, alone and in pairs. Any model that gives probabilities will do."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from rung.core.data import mean_and_error
from rung.estimators.pipelines import Explainable
from rung.explain.association import NEAR_COPY, association
from rung.explain.grouping import groups_to_judge
from rung.explain.scene import Scene
from rung.explain.swaps import Figure, Group, Sizes, Swaps
from rung.fitted import Fitted
from rung.helptext import documented
from rung.tables.frames import summary_like

_MOST_PAIRED = 6
# Beyond this, rounding has lost a probability's place on the link's scale.
_TINY = 1e-10
# Short of that, rounding can still move a score by this much.
_ROUNDING = 1e-4


@documented
def importance(model: Explainable, X: Any, sample_weight: Any = None, interval: float = 0.9) -> Any:
    """Which inputs matter, most first.

    Inputs that go together, such as a quantity and its price, share their credit. So near copies
    are judged as one group, and so are related inputs that are clear only together.

    Parameters
    ----------
    $model
    $X
    $later_weight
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

        These figures are those of the input's `group`, whose members all take their values from
        the same other row. A group is named after its first member, and most have no other.
        `alone` is how much probability moves when only this input changes.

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
    >>> twins = X.assign(cents=100 * X["debt"])
    >>> table = rung.importance(model.fit(twins, y), twins)
    >>> sorted(table["input"][table["group"] == table["group"][0]])
    ['cents', 'debt']
    """
    return summary_like(X, importance_table(Scene.of(model, X, sample_weight), interval))


@documented
def interactions(
    model: Explainable, X: Any, sample_weight: Any = None, interval: float = 0.9
) -> Any:
    """The pairs among the six most important inputs, strongest interaction first.

    A group of `importance` counts as one input, under its name. Near copies are never paired.

    Parameters
    ----------
    $model
    $X
    $later_weight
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
    swaps = Swaps(scene, interval)
    names = scene.fitted.schema.names
    groups = sorted(groups_to_judge(swaps), key=lambda group: (-swaps.figure(group).size, group))
    members = [(index, group) for group in groups for index in group]
    table = _frame(scene.fitted, [swaps.figure(group) for _, group in members])
    table = table.rename(columns={"size": "importance", "error": "se"})
    table.insert(0, "input", [names[index] for index, _ in members])
    return table.assign(
        group=[names[group[0]] for _, group in members],
        alone=[swaps.alone[index] for index, _ in members],
    )


def members_of(importances: pd.DataFrame) -> dict[str, list[str]]:
    """The inputs of each group in a table of `importance`, in its order."""
    return {
        str(name): list(rows) for name, rows in importances.groupby("group", sort=False)["input"]
    }


def interaction_table(
    scene: Scene, importances: pd.DataFrame, interval: float = 0.9
) -> pd.DataFrame:
    swaps = Swaps(scene, interval)
    names = scene.fitted.schema.names
    leading = list(members_of(importances).values())[:_MOST_PAIRED]
    top = [tuple(map(names.index, members)) for members in leading]
    size = swaps.n_for_draws

    def scores(group: Group) -> tuple[np.ndarray, np.ndarray]:
        return _scores(scene.fitted, scene.own_draws(swaps.swapped(group, size)))

    neither = scores(())
    alone = {group: scores(group) for group in top}
    strength = association(scene, [group[0] for group in top])
    pairs = [
        (top[a], top[b])
        for a, b in combinations(range(len(top)), 2)
        if max(strength[a, b], strength[b, a]) < NEAR_COPY
    ]
    figures = []
    for first, second in pairs:
        both = scores(first + second)
        values, slopes = zip(neither, both, alone[first], alone[second], strict=True)
        excess = np.nan_to_num(values[0] + values[1] - values[2] - values[3])
        excess[np.abs(excess) < _ROUNDING] = 0
        excess *= np.mean(slopes, axis=0) / excess.shape[2]
        sizes = Sizes.of(excess, swaps.steps((first[0], second[0]), size))
        _, error = mean_and_error(np.abs(excess.mean(axis=0)).sum(axis=1), np.ones(size))
        figures.append(swaps.judged(sizes.along.mean(), error, sizes, len(pairs)))
    table = _frame(scene.fitted, figures).drop(columns="error").rename(columns={"size": "strength"})
    named = pd.DataFrame(
        [(names[a[0]], names[b[0]]) for a, b in pairs], columns=["first", "second"]
    )
    return named.join(table).sort_values(
        "strength", ascending=False, kind="stable", ignore_index=True
    )


def _frame(fitted: Fitted, figures: list[Figure]) -> pd.DataFrame:
    table = pd.DataFrame(figures, columns=Figure._fields, dtype=float).astype({"clear": bool})
    return table.drop(columns=["most"] if fitted.posterior.has_draws else ["most", "low", "high"])


def _scores(fitted: Fitted, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each draw's score at each cut, or its log odds of each class against the average class.

    Also gives how fast the probability changes with them, on average over the draws.
    """
    if not fitted.labels.ordered:
        log_p = np.log(np.where(draws > _TINY, draws, np.nan))
        mean = draws.mean(axis=0)
        return log_p - log_p.mean(axis=2, keepdims=True), 2 * mean * (1 - mean)
    link = fitted.posterior.latent_link()
    below = np.cumsum(draws[:, :, :-1], axis=2)
    scores = link.quantile(np.where((below > _TINY) & (below < 1 - _TINY), below, np.nan))
    typical = link.quantile(np.clip(below.mean(axis=0), _TINY, 1 - _TINY))
    return scores, np.exp(link.log_density(typical)[0])
