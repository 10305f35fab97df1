"""Array functions for ONNX graphs, beside those of ndonnx. They work in double precision."""

from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import ndonnx as ndx
import numpy as np
import spox.opset.ai.onnx.v21 as op
from numpy.polynomial import chebyshev
from scipy.special import erfcx

from rung.core import groups
from rung.core.features import MISSING, Features
from rung.core.links import CLOGLOG, LOGIT, MASSES, NODES, PROBIT, Link

# An ndonnx array. It mixes with NumPy's in more ways than its annotations allow.
Array = Any
Part = TypeVar("Part")

# The normal tail beyond z is exp(-z^2 / 2) t times this polynomial in 2 t - 1, for t = 3 / (3 + z).
# ONNX's own Erf is in single precision, and so rounds small tails away.
_TAIL = chebyshev.cheb2poly(
    chebyshev.chebinterpolate(lambda y: erfcx(3 * (1 - y) / (1 + y) / np.sqrt(2)) / (y + 1), 12)
)


def constant(values: Any, dtype: Any = None) -> Array:
    return ndx.asarray(np.array(values, dtype))


def run(operator: Callable[..., Any], *arrays: Any, **attributes: Any) -> Array:
    """One of spox's operators, on arrays of ndonnx or NumPy."""
    given = (each if isinstance(each, ndx.Array) else constant(each) for each in arrays)
    return ndx.asarray(operator(*(each.unwrap_spox() for each in given), **attributes))


def dot(a: Any, b: Any) -> Array:
    """As `a @ b`, without the test for empty arrays that ndonnx makes on every run."""
    if isinstance(a, np.ndarray) and (a.ndim, b.ndim) == (2, 1):
        a, b = b, a.T  # ONNX Runtime is ten times as quick with the vector first.
    return run(op.matmul, a, b)


def pick(vector: Any, places: Any) -> Array:
    """`vector[places]` for two vectors, by the operator that ONNX Runtime runs quickest."""
    return run(
        op.gather_elements, vector, places if isinstance(places, ndx.Array) else np.int32(places)
    )


def take(table: Any, places: Any, axis: int = 0) -> Array:
    return run(op.gather, table, places, axis=axis)


def where(condition: Any, a: Any, b: Any) -> Array:
    return ndx.where(*(constant(x) if isinstance(x, np.ndarray) else x for x in (condition, a, b)))


def clip(a: Array, low: Any, high: Any) -> Array:
    low, high = (constant(x) if isinstance(x, np.ndarray) else x for x in (low, high))
    return ndx.minimum(ndx.maximum(a, low), high)


def floats(a: Array) -> Array:
    return a.astype(ndx.float64)


def whole(a: Array) -> Array:
    """Rounded towards 0."""
    return a.astype(ndx.int64)


def count(marks: Array, axis: int | None = None) -> Array:
    return ndx.sum(whole(marks), axis=axis)


def softmax(scores: Array) -> Array:
    return run(op.softmax, scores, axis=-1)


def either(
    condition: Array, then: Callable[[], list[Array]], otherwise: Callable[[], list[Array]]
) -> list[Array]:
    """Runs only one of the two, whose results may differ in length."""
    results = op.if_(
        condition.unwrap_spox(),
        then_branch=lambda: [each.unwrap_spox() for each in then()],
        else_branch=lambda: [each.unwrap_spox() for each in otherwise()],
    )
    return [ndx.asarray(each) for each in results]


def parts_of(record: Any, kind: type[Part]) -> Iterator[Part]:
    """Every record of that `kind` within a posterior, however deep."""
    if isinstance(record, kind):
        yield record
    elif is_dataclass(record):
        yield from parts_of(tuple(getattr(record, each.name) for each in fields(record)), kind)
    elif isinstance(record, tuple):
        for each in record:
            yield from parts_of(each, kind)


# --------------------------------------------------------------------------------------------------
# The functions of `core` that the models share, under the same names.


def features(own: Features, x: Array, with_one: bool = False) -> Array:
    """Of one row. Without any, it has a single 0, since a runtime may fail on empty arrays."""
    if not len(own):
        return constant([float(with_one)])
    values = pick(x, own.source)
    missing = ndx.isnan(values)
    values = where(own.level >= 0, floats(values == constant(own.level, float)), values)
    values = where(missing, 0.0, values / own.scale - own.centre / own.scale)
    if (gaps := own.level == MISSING).any():
        values = where(gaps, floats(missing) / own.scale - own.centre / own.scale, values)
    values = clip(values, own.low, own.high)
    return ndx.concat([constant([1.0]), values]) if with_one else values


def times(matrix: np.ndarray, phi: Array) -> Array:
    """`matrix @ phi`, where `phi` is from `features`."""
    return dot(matrix if matrix.shape[-1] else np.zeros((*matrix.shape[:-1], 1)), phi)


def squared_distances(phi: Array, points: np.ndarray) -> Array:
    return ndx.maximum(
        times(-2 * points, phi) + ndx.sum(phi * phi) + np.sum(points**2, axis=1), 0.0
    )


def level_proba(below: Array, n_levels: int) -> Array:
    """Of a vector."""
    steps = np.eye(n_levels, n_levels - 1) - np.eye(n_levels, n_levels - 1, -1)
    return ndx.maximum(dot(steps, below) + np.eye(n_levels)[-1], 1e-16)


def cdf(link: Link, z: Array) -> Array:
    if link == LOGIT:
        return run(op.sigmoid, z)
    if link == CLOGLOG:
        return 1 - ndx.exp(-ndx.exp(ndx.minimum(z, 300.0)))
    t = 3 / (3 + ndx.abs(z))
    y = 2 * t - 1
    tail: Array = float(_TAIL[-1])
    for coefficient in _TAIL[-2::-1].tolist():
        tail = tail * y + coefficient
    tail = tail * t * ndx.exp(-0.5 * z * z)
    return where(z > 0, 1 - tail, tail)


def mean_cdf(link: Link, mean: Array, variance: Array) -> Array:
    if link == PROBIT:
        return cdf(link, mean / ndx.sqrt(1 + variance))
    return dot(cdf(link, mean[:, None] + ndx.sqrt(variance)[:, None] * NODES), MASSES)


def averaged_cdf(link: Link, z: Array, sd: Array) -> Array:
    table = constant(groups.cdf_table(link))
    most, n_places = groups.MOST_Z, groups.N_PLACES
    place = (
        (clip(z / ndx.sqrt(1 + sd * sd), -most, most) + most) / (2 * most) * (n_places - 1.000001)
    )
    spread = sd / (1 + sd) * (groups.N_SPREADS - 1.000001)
    first = whole(place) + whole(spread) * n_places
    share = place - ndx.floor(place)
    below, above = (
        take(table, at) * (1 - share) + take(table, at + 1) * share
        for at in (first, first + n_places)
    )
    return below + (above - below) * (spread - ndx.floor(spread))
