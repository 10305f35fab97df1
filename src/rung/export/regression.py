"""A regression's `proba` as ONNX operators. It follows `models/regression/posterior.py`.

The one row becomes several where it has gaps, so arrays here have a first axis of those.
"""

from functools import reduce
from math import factorial
from operator import add, mul

import ndonnx as ndx
import numpy as np
import spox.opset.ai.onnx.v21 as op

from rung.core.features import UNBOUNDED
from rung.export.arrays import (
    Array,
    averaged_cdf,
    cdf,
    clip,
    constant,
    count,
    dot,
    either,
    floats,
    level_proba,
    pick,
    run,
    softmax,
    take,
    where,
    whole,
)
from rung.models.regression import posterior as regression
from rung.models.regression.design import Design, Variable
from rung.models.regression.posterior import Filler, Grouping, RegressionPosterior

_OPERATIONS = {
    "add": add,
    "multiply": mul,
    "power": pow,
    "log": lambda values, unit: ndx.log(values) / unit,
    "exp": lambda values, _: ndx.exp(values),
    "abs": lambda values, _: ndx.abs(values),
    "above": lambda values, limit: where(ndx.isnan(values), values, floats(values > limit)),
    "below": lambda values, limit: where(ndx.isnan(values), values, floats(values < limit)),
    "equal": lambda values, limit: where(ndx.isnan(values), values, floats(values == limit)),
}


def proba(model: RegressionPosterior, x: Array) -> Array:
    designs = [each for each in model.terms.designs if len(each)]
    rows, share = _completed(model, x)
    columns = ndx.concat([*(_design(each, rows) for each in designs), _ones(rows)], axis=1)
    if len(slopes := model.mean_slopes) and model.fillers:
        columns, share = _condensed(columns, dot(columns[:, : len(slopes)], slopes), share)
    below = _below(model, x, columns)
    n_draws = np.prod(model.shape)
    mean = dot(share, dot(below, np.full(n_draws, 1 / n_draws)))
    return dot(level_proba(mean, int(model.seen.sum())), np.eye(len(model.seen))[model.seen])


def values_of(variable: Variable, rows: Array) -> Array:
    """(row, 1)."""
    values = take(rows, [variable.source], axis=1)
    for step in variable.steps:
        values = _OPERATIONS[step.operation](values, float(step.constant))  # type: ignore[operator]
    return values


def _ones(rows: Array) -> Array:
    return where(ndx.isnan(rows[:, :1]), constant(1.0), 1.0)


def _variable(variable: Variable, rows: Array) -> Array:
    values = values_of(variable, rows)
    unknown = ndx.isnan(values)
    if variable.basis == "missing":
        return floats(unknown)
    if variable.basis == "levels":
        marks = (values == constant(variable.points)) | (
            unknown & constant(np.isnan(variable.points))
        )
        return where(count(marks, axis=1)[:, None] > 0, floats(marks), variable.fill)
    values = where(unknown, 0.0, values)
    points = variable.points
    if variable.basis == "ordered":
        passed = clip((values - constant(points[:-1])) / constant(np.diff(points)), 0.0, 1.0)
        columns = dot(passed, np.eye(len(points) - 1) - np.eye(len(points) - 1, k=-1))
    elif variable.basis in ("powers", "offset"):
        columns = values ** constant(points)
    else:
        columns = _spline(variable, values)
    return where(unknown, variable.fill, columns)


def _spline(variable: Variable, values: Array) -> Array:
    """From its Taylor series at each knot. Beyond the outer ones, that ends with the slope."""
    knots, spline = variable.spline
    starts = np.append(0, knots)
    series = [spline(starts, order) / factorial(order) for order in range(4)]
    for higher in series[2:]:
        higher[[0, -1]] = 0
    values = (values - float(variable.points[0])) / float(np.ptp(variable.points))
    piece = count(values >= constant(knots), axis=1)
    step = clip(values - take(starts, piece)[:, None], -1e30, 1e30)
    return reduce(
        lambda total, own: total * step + own, (take(each, piece) for each in series[::-1])
    )


def _design(design: Design, rows: Array) -> Array:
    columns = ndx.concat(
        [_ones(rows), *(_variable(each, rows) for each in design.variables)], axis=1
    )
    raw = reduce(mul, (take(columns, factor, axis=1) for factor in design.factors.T))
    standard = dot(raw - design.centre, design.transform)
    return clip(where(ndx.isnan(standard), 0.0, standard), -UNBOUNDED, UNBOUNDED)


def _find(grouping: Grouping, x: Array) -> tuple[Array, Array]:
    """Whether the row's group is known, and if so its number."""
    marks = count(pick(x, grouping.sources) == constant(grouping.keys), axis=1) == len(
        grouping.sources
    )
    return count(marks) > 0, ndx.sum(whole(marks) * np.arange(len(grouping.keys)))


def _below(model: RegressionPosterior, x: Array, columns: Array) -> Array:
    """(row, cut, draw). The last of the `columns` is of ones."""
    terms = model.terms
    cuts, slopes, *roots = model.kept_draws
    effects, nominal, scale = model.split(slopes)
    ends = np.cumsum([0, *map(len, terms.designs)]).tolist()
    of_effects, of_nominal, of_scale, *of_groups = (
        columns[:, a:b] for a, b in zip(ends, ends[1:], strict=False)
    )
    score = dot(of_effects, effects.T) if len(terms.effects) else 0.0 * columns[:, -1:]
    variances = []
    for grouping, drawn, root, loadings in zip(
        terms.groupings, model.groups, roots, of_groups, strict=True
    ):
        variance = reduce(add, (dot(loadings, each) ** 2 for each in root.T))
        if grouping.sources:
            is_known, group = _find(grouping, x)
            score = score + floats(is_known) * dot(
                loadings, take(drawn.effects.T.astype(float), group)
            )
            variance = floats(~is_known) * variance
        variances.append(variance)
    z = constant(cuts.T) - score[:, None, :]
    if len(terms.nominal):
        by_cut = dot(of_nominal, nominal.T.reshape(len(terms.nominal), -1))
        z = ndx.sort(z + ndx.reshape(by_cut, (-1, *cuts.T.shape)), axis=1)
    noise: Array = 1.0
    if len(terms.scale):
        most = regression.MOST_LOG_SCALE
        noise = ndx.exp(clip(dot(of_scale, scale.T), -most, most))[:, None, :]
    z = z / noise
    if not variances:
        return cdf(model.link, z)
    sd = ndx.sqrt(reduce(add, variances))[:, None, :] / noise
    return either(
        count(sd > 0) > 0, lambda: [averaged_cdf(model.link, z, sd)], lambda: [cdf(model.link, z)]
    )[0]


def _completed(model: RegressionPosterior, x: Array) -> list[Array]:
    """Rows without gaps, and the share of each."""
    fillers = model.fillers
    if not fillers:
        return [x[None, :], constant([1.0])]
    inputs = np.arange(x.shape[0])
    for filler in fillers:
        if len(filler.of_groups):
            is_known, group = _find(model.terms.groupings[filler.grouping], x)
            is_filled = is_known & ndx.isnan(x) & constant(inputs == filler.source)
            x = where(is_filled, take(filler.of_groups, group), x)
    n_gaps = count(ndx.isnan(pick(x, [each.source for each in fillers])))
    return either(
        n_gaps == 0,
        lambda: [x[None, :], constant([1.0])],
        lambda: either(
            n_gaps == 1,
            lambda: _with_each_value(fillers, x),
            lambda: _with_drawn_values(fillers, x),
        ),
    )


def _chances(filler: Filler, rows: Array) -> Array:
    columns = ndx.concat(
        [_ones(rows), *(_variable(each, rows) for each in filler.predictors)], axis=1
    )
    scores = dot(columns, filler.weights.T)
    return softmax(clip(where(ndx.isnan(scores), 0.0, scores), -1e300, 1e300))


def _with_each_value(fillers: tuple[Filler, ...], x: Array) -> list[Array]:
    chances = [
        _chances(each, x[None, :])[0, :] * floats(ndx.isnan(x[each.source])) for each in fillers
    ]
    p = ndx.concat(chances)
    kept = p > regression.NEGLIGIBLE
    source = np.concatenate([np.full(len(each.values), each.source) for each in fillers])
    values = np.concatenate([each.values for each in fillers])
    p, source, values = (run(op.compress, each, kept, axis=0) for each in (p, source, values))
    return [
        where(source[:, None] == constant(np.arange(x.shape[0])), values[:, None], x),
        p / ndx.sum(p),
    ]


def _with_drawn_values(fillers: tuple[Filler, ...], x: Array) -> list[Array]:
    uniforms = regression.gibbs_uniforms(len(fillers))
    size = uniforms.shape[2]
    rows = x + np.zeros((size, 1))
    for done, of_round in enumerate(uniforms):
        for filler, own in zip(fillers, of_round, strict=True):
            p = _chances(filler, rows) if done else constant(filler.shares[None])
            at = count(ndx.cumulative_sum(p, axis=1) < constant(own[:, None]), axis=1)
            values = take(np.append(filler.values, filler.values[-1]), at)[:, None]
            rows = where(
                ndx.isnan(x) & constant(np.arange(x.shape[0]) == filler.source), values, rows
            )
    return [rows, constant(np.full(size, 1 / size))]


def _condensed(columns: Array, score: Array, share: Array) -> tuple[Array, Array]:
    band = whole(ndx.round((score - ndx.sum(share * score)) / regression.BAND))
    shares = floats(ndx.unique_values(band)[:, None] == band) * share
    total = ndx.sum(shares, axis=1)
    return dot(shares, columns) / total[:, None], total
