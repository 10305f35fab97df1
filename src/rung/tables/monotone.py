"""The `monotone` option: which inputs may move the label only one way, and whether rows agree.

Agreement is tested in an additive model with no constraint, where each number's effect may bend. So
the bend of one input is seldom blamed on another that goes with it.
"""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import combinations
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from rung.core.cumulative import cumulative_sums, first_cuts, interval
from rung.core.data import Data, effective_size, weighted_quantiles
from rung.core.features import NUMBER, STEP, learn_features
from rung.core.links import LOGIT
from rung.errors import RungError, cure, listed, no_such
from rung.inference.newton import find_mode
from rung.runtime.parallel import one_blas_thread
from rung.tables.labels import Labels
from rung.tables.schema import Schema
from rung.tables.spellings import as_text
from rung.tables.training import Training
from rung.tables.weights import as_sampling_weights

_MOST_CELLS = 200_000
_MOST_COLUMNS = 400
_FEWEST_ROWS = 5000
_MOST_PIECES = 4
_CASES_A_PIECE = 75
# The chance of any false alarm where the effects are flat, and the least fall in log odds.
_LEVEL = 0.01
_LEAST_FALL = 0.2

Monotone = Mapping[Any, int] | None


class Contradiction(NamedTuple):
    """From `low` to `high` in one input, the log odds move the wrong way by `size`."""

    source: int
    low: float
    high: float
    size: float


def contradictions(data: Data) -> list[Contradiction]:
    """The clearest for each input that has one."""
    n_wanted = max(_MOST_CELLS // (_MOST_PIECES * data.x.shape[1]), _FEWEST_ROWS)
    data = data.take(slice(None, None, 1 + len(data.y) // (n_wanted + 1)))
    knots, phi = _columns(data)
    y = np.unique(data.y, return_inverse=True)[1]
    stretches = list(_stretches(data, knots, phi.shape[1]))
    n_units = effective_size(data.weight, data.clusters)
    if not stretches or not y.any() or n_units < 3:
        return []
    slopes, covariance = _fit(data, phi, y)
    limit = -stdtrit(n_units - 1, _LEVEL / len(stretches))
    found = []
    for source, low, high, rise in stretches:
        fall = -rise @ slopes
        z = fall / np.sqrt(rise @ covariance @ rise)
        if z > limit and fall > _LEAST_FALL:
            found.append((z, Contradiction(source, low, high, float(fall))))
    return sorted({each.source: each for _, each in sorted(found)}.values())


def _columns(data: Data) -> tuple[dict[int, np.ndarray], np.ndarray]:
    """Each number's knots, and (row, column): a ramp between each two, and then the other inputs.

    Of a very wide table, it takes the declared inputs and then as many others as there is room for.
    """
    n_pieces = int(np.clip(data.weight.sum() / _CASES_A_PIECE, 1, _MOST_PIECES))
    numbers = np.flatnonzero(data.n_levels == 0).tolist()
    knots: dict[int, np.ndarray] = {}
    ramps = [np.empty((len(data.y), 0))]
    for source in sorted(numbers, key=lambda each: each not in data.directions):
        values = data.x[:, source]
        known = ~np.isnan(values)
        if not known.any() or len(knots) * n_pieces >= _MOST_COLUMNS:
            continue
        shares = np.linspace(0.02, 0.98, n_pieces + 1)
        own = np.unique(weighted_quantiles(values[known], data.weight[known], shares))
        knots[source] = own = own if len(own) > 1 else np.unique(values[known])[:_MOST_PIECES]
        rise = np.clip(values[:, None], own[:-1], own[1:]) / 2 - own[:-1] / 2
        ramps.append(np.nan_to_num(rise / np.diff(own / 2)))
    features = learn_features(data)
    others = np.flatnonzero(~np.isin(features.level, (NUMBER, STEP)))[:_MOST_COLUMNS]
    return knots, np.hstack([*ramps, features(data.x)[:, others]])


def _stretches(
    data: Data, knots: dict[int, np.ndarray], width: int
) -> Iterator[tuple[int, float, float, np.ndarray]]:
    """An input, two of its knots, and the slopes' weights in its rise the declared way."""
    first = 0
    for source, own in knots.items():
        for low, high in combinations(range(len(own)) if source in data.directions else (), 2):
            rise = np.zeros(width)
            rise[first + low : first + high] = data.directions[source]
            yield source, float(own[low]), float(own[high]), rise
        first += len(own) - 1


def _fit(data: Data, phi: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slopes and their covariance, with the sandwich's added where rows are clustered."""
    n_cuts = int(y.max())
    phi = phi - np.average(phi, axis=0, weights=data.weight)
    start = np.append(first_cuts(LOGIT, np.bincount(y, data.weight)), np.zeros(phi.shape[1]))
    precisions = np.where(np.arange(len(start)) < n_cuts, 1e-3, 0.1)
    mode = find_mode(partial(cumulative_sums, LOGIT, phi, y, data.weight), precisions, start)
    cuts, slopes = np.split(mode.point, [n_cuts])
    covariance = np.linalg.inv(mode.factor @ mode.factor.T)[n_cuts:]
    if data.clusters is None:
        return slopes, covariance[:, n_cuts:]
    rows = interval(LOGIT, cuts, y, phi @ slopes)
    ranks = np.arange(n_cuts)
    upper = rows.at_upper[:, None]
    lower = rows.at_lower[:, None]
    of_cuts = upper * (y[:, None] == ranks) - lower * (y[:, None] == ranks + 1)
    pulls = np.zeros((data.clusters.max() + 1, len(start)))
    np.add.at(
        pulls, data.clusters, np.hstack([of_cuts, (lower - upper) * phi]) * data.weight[:, None]
    )
    moves = pulls @ covariance.T
    # With few clusters for each slope, the sandwich alone is too small.
    return slopes, covariance[:, n_cuts:] + moves.T @ moves


def directions_of(monotone: Any, schema: Schema, labels: Labels) -> dict[int, int]:
    """As in `Data`. An input is given by its name or its place, and 0 leaves it free."""
    if monotone is None:
        return {}
    if not isinstance(monotone, Mapping):
        raise RungError(
            f"monotone cannot be {listed([monotone])}. Give a dictionary of inputs and "
            'directions, such as {"debt": 1, "income": -1}.'
        )
    given: dict[int, int] = {}
    for key, sign in monotone.items():
        place = _place(key, schema)
        column = schema.columns[place]
        if isinstance(sign, bool) or not isinstance(sign, Real) or sign not in (-1, 0, 1):
            raise RungError(
                f"monotone gives {column.name!r} the direction {listed([sign])}. Give 1 if more of "
                "it may only raise the label, or -1 if it may only lower it."
            )
        if place in given:
            raise RungError(f"monotone names {column.name!r} twice. Name it once.")
        if sign and column.kind == "category" and not column.ordered:
            example = shlex.quote(f"{column.name}=LOWEST,...,HIGHEST")
            raise RungError(
                f"monotone names {column.name!r}, whose categories have no order. "
                + cure(
                    "Give it as numbers, or as an ordered categorical from low to high.",
                    f"List them from low to high, as in --order {example}.",
                )
            )
        given[place] = int(float(sign))
    directions = {place: sign for place, sign in sorted(given.items()) if sign}
    if directions and not labels.ordered and len(labels.values) > 2:
        raise RungError(
            f"monotone needs ordered labels, or only two, but these {len(labels.values)} have no "
            f"order. Rank them with {cure('an Ordinal model', '--order')}, or leave monotone out."
        )
    return directions


def _place(key: Any, schema: Schema) -> int:
    """A frame's own name for a column comes before a place."""
    if as_text(key) in schema.names:
        return schema.names.index(as_text(key))
    if isinstance(key, Integral) and 0 <= int(key) < len(schema.columns):
        return int(key)
    raise no_such("input for monotone called", key, schema.names)


def against_directions(monotone: Any, training: Training) -> tuple[str, ...]:
    """A notice for each declared direction that the rows plainly contradict."""
    schema = training.schema
    labels = training.labels
    data = training.data
    if not (directions := directions_of(monotone, schema, labels)):
        return ()
    rows = replace(data, directions=directions)
    if training.is_sample:
        rows = replace(rows, weight=as_sampling_weights(rows.weight), sampling=True)
    with one_blas_thread():
        found = contradictions(rows)
    return tuple(_in_words(each, directions[each.source], schema, labels) for each in found)


def _in_words(found: Contradiction, sign: int, schema: Schema, labels: Labels) -> str:
    column = schema.columns[found.source]
    low, high = (column.in_words(value) for value in (found.low, found.high))
    declared, seen = (listed([labels.values[end]]) for end in (-1, 0)[::sign])
    return (
        f"The data contradict monotone for {column.name!r}. More of it may only move the label "
        f"towards {declared}, but from {low} to {high} it plainly moves it towards {seen}, by "
        f"{found.size:.1f} in log odds with the other inputs held. The model keeps to the declared "
        "direction. Check the sign, and the labels' order."
    )
