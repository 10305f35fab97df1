"""Each posterior's `proba` as ONNX operators, from one encoded row to a vector of probabilities.

A function here follows the method of the same posterior step by step. Thresholds are compared
after the same roundings, so that a value that lies on one goes the same way.
"""

from functools import reduce, singledispatch
from operator import add, mul
from typing import Any

import ndonnx as ndx
import numpy as np
import spox.opset.ai.onnx.ml.v3 as ml

from rung.core.groups import normal_nodes
from rung.core.links import LOGIT, PROBIT
from rung.errors import RungError
from rung.export import regression
from rung.export.arrays import (
    Array,
    averaged_cdf,
    cdf,
    clip,
    constant,
    count,
    dot,
    features,
    floats,
    level_proba,
    mean_cdf,
    pick,
    run,
    softmax,
    squared_distances,
    take,
    times,
    where,
    whole,
)
from rung.models import recalibration
from rung.models.committees.kernel import KernelPosterior
from rung.models.committees.trees import BoostedPosterior, ForestPosterior, Trees
from rung.models.gp.posterior import GPPosterior
from rung.models.linear import posterior as linear
from rung.models.linear.multinomial import MultinomialPosterior, class_axes
from rung.models.mars import state
from rung.models.mars.inputs import Transform
from rung.models.mars.posterior import MarsPosterior
from rung.models.prepared.posterior import PooledPosterior, UnseenLevels
from rung.models.regression.posterior import RegressionPosterior
from rung.models.stack.posterior import StackPosterior
from rung.models.tree import posterior as tree


@singledispatch
def proba(posterior: Any, x: Array) -> Array:
    raise RungError(
        f"This model holds a {type(posterior).__name__}, which cannot be exported to ONNX. Fit it "
        "again without that member."
    )


proba.register(RegressionPosterior, regression.proba)


@proba.register
def _stack(stack: StackPosterior, x: Array) -> Array:
    pairs = zip(stack.weights, stack.members, strict=True)
    return reduce(add, (weight * proba(member, x) for weight, member in pairs))


@proba.register
def _unseen_levels(wrapper: UnseenLevels, x: Array) -> Array:
    return dot(proba(wrapper.inner, x), wrapper.shared(np.eye(len(wrapper.class_weight))))


@proba.register
def _pooled(wrapper: PooledPosterior, x: Array) -> Array:
    codes = where(ndx.isnan(x), -1.0, x)
    effects = [take(each.effect, whole(codes[each.source])) for each in wrapper.inputs]
    # The places of `with_effects` among the inputs and then each one's effects.
    own = wrapper.n_inputs + np.arange(len(effects) * wrapper.n_scores).reshape(len(effects), -1)
    places = np.append(np.arange(wrapper.n_inputs), own[:, 1:])
    places[[each.source for each in wrapper.inputs]] = own[:, 0]
    return proba(wrapper.inner, pick(ndx.concat([x, *effects]), places))


@proba.register
def _recalibrated(wrapper: recalibration.RecalibratedPosterior, x: Array) -> Array:
    adjust, p = wrapper.adjustment, proba(wrapper.inner, x) + recalibration.FLOOR
    slope, n_levels = float(np.exp(adjust.mean[-1])), len(adjust.rates)
    if not len(adjust.cuts):
        return softmax(slope * ndx.log(p) + adjust.mean[:-1])
    lower = np.tri(n_levels - 1, n_levels)
    own = ndx.log(dot(lower, p) / dot(1 - lower, p)) - adjust.cuts
    moved, below, share = adjust.moved_cuts(adjust.mean)
    between = pick(own, below) * (1 - share) + pick(own, below + 1) * share
    return level_proba(cdf(LOGIT, slope * between + moved), n_levels)


# --------------------------------------------------------------------------------------------------
# The linear models, and the stacks' Gaussian process.


@proba.register
def _linear(model: linear.LinearPosterior, x: Array) -> Array:
    phi, n_cuts = features(model.features, x), model.n_cuts
    slopes, cuts = model.drawn
    z = constant(cuts) - times(slopes, phi)[:, None]
    by_draw = (
        averaged_cdf(model.link, z, constant(model.group_sd[:, None]))
        if len(model.group_sd)
        else cdf(model.link, z)
    )
    by_draws = dot(np.full(len(cuts), 1 / len(cuts)), by_draw)
    is_old = isinstance(model, linear.SharedSpreadPosterior)
    if model.needs_draws and not is_old:
        return level_proba(by_draws, n_cuts + 1)
    of_cuts = model.root[
        [linear.surest_cut(model.root[:n_cuts])] * n_cuts if is_old else slice(n_cuts)
    ]
    loadings = times(model.root[n_cuts:].T, phi) - of_cuts
    variance = ndx.sum(loadings * loadings, axis=1)
    below = mean_cdf(
        model.link, constant(model.mean[:n_cuts]) - times(model.mean[None, n_cuts:], phi), variance
    )
    if not is_old:
        is_falling = pick(below, np.arange(-1, n_cuts - 1).clip(0)) - below > linear.ROUNDING
        below = where(count((variance > linear.MOST_VARIANCE) | is_falling) > 0, by_draws, below)
    return level_proba(below, n_cuts + 1)


@proba.register
def _multinomial(model: MultinomialPosterior, x: Array) -> Array:
    points, axes = model.points_for_mean, class_axes(model.n_classes)
    slopes = points.reshape(len(points), -1, len(axes)).transpose(0, 2, 1)
    by_axis = dot(slopes.reshape(-1, slopes.shape[2]), features(model.features, x, with_one=True))
    scores = dot(ndx.reshape(by_axis, (len(points), -1)), axes)
    if not len(model.group_sd):
        p = softmax(scores)
    elif model.n_classes == 2:
        p = averaged_cdf(LOGIT, dot(scores, 2 * np.eye(2) - 1), constant(model.group_sd[:, None]))
    else:
        p = _for_a_new_group(softmax(scores), model.group_sd, normal_nodes(len(axes)) @ axes, 100)
    return dot(np.full(len(points), 1 / len(points)), p)


def _for_a_new_group(p: Array, sd: np.ndarray, nodes: np.ndarray, most: float) -> Array:
    """(draw, class) `p`, averaged over intercepts on the (set, node, class) `nodes`."""
    own = nodes[np.arange(len(sd)) % len(nodes)]
    odds = constant(np.exp(np.clip(sd[:, None, None] * own, -most, most)))
    totals = dot(odds, p[:, :, None])
    return p * ndx.sum(odds / totals, axis=1) / nodes.shape[1]


@proba.register
def _gp(model: GPPosterior, x: Array) -> Array:
    distances = squared_distances(
        features(model.features, x) * (model.scale if len(model.scale) else 1.0), model.points
    )
    phi = dot(ndx.exp(ndx.maximum(-0.5 * distances, -60.0)), model.amplitude**2 * model.whiten)
    unexplained = ndx.maximum(float(model.amplitude**2) - ndx.sum(phi * phi), 0.0)
    loadings = dot(phi, model.root)
    ends = constant(model.cuts) - dot(model.mean[None], phi)
    return level_proba(
        mean_cdf(PROBIT, ends, unexplained + ndx.sum(loadings * loadings)), len(model.cuts) + 1
    )


# --------------------------------------------------------------------------------------------------
# MARS, by the tables of `flat.py`.


@proba.register
def _mars(model: MarsPosterior, x: Array) -> Array:
    draws, n_classes = model.arrays, model.n_classes
    n_draws, n_scores = draws.intercept.shape
    scores = constant(draws.intercept)
    if len(draws.term):
        sums = _sums(model, _transformed(model.transform, x))
        scores = floats(ndx.reshape(sums, (n_draws, n_scores))) + scores
    trust, sd = (1 - draws.noise) / n_draws, draws.group_sd
    if model.family == state.SOFTMAX and (n_scores > 1 or not sd.any()):
        to_classes = np.eye(n_classes)[n_classes - n_scores :]
        p = softmax(dot(scores, to_classes) if n_scores < n_classes else scores)
        p = dot(
            trust,
            _for_a_new_group(p, sd, normal_nodes(n_scores) @ to_classes, 30) if sd.any() else p,
        )
    else:
        z = constant(draws.cuts if draws.cuts.size else np.zeros((n_draws, 1))) - scores
        if model.family == PROBIT.code:
            below = cdf(PROBIT, z / np.hypot(1, sd)[:, None])
        elif sd.any():
            spreads = np.hypot(np.array(state.NORMAL_SDS)[:, None, None], sd[:, None])
            below = ndx.sum(
                cdf(PROBIT, z / spreads) * np.array(state.NORMAL_SHARES)[:, None, None], axis=0
            )
        else:
            below = cdf(LOGIT, z)
        p = level_proba(dot(trust / trust.sum(), below), n_classes) * float(trust.sum())
    return p + draws.noise.mean() * model.noise_shares if len(model.noise_shares) else p


def _transformed(own: Transform, x: Array) -> Array:
    values = pick(x, own.source)
    values = where(ndx.isnan(values), own.fill[:, 0], values)
    is_missing = ndx.isnan(values)
    values = where(is_missing, 0.0, values) / own.scale[:, 0] - own.offset[:, 0]
    values = clip(values, own.low[:, 0], own.high[:, 0])
    # Ranks and recoded categories follow the plain values, and `places` picks each input's own.
    parts, places = [values], np.arange(len(own.source))
    if own.ranks:
        places[list(own.ranks)] = len(places) + np.arange(len(own.ranks))
        parts.append(_interpolated(pick(values, list(own.ranks)), list(own.ranks.values())))
    if own.recodes:
        places[list(own.recodes)] = len(places) + len(own.ranks) + np.arange(len(own.recodes))
        starts = np.cumsum([0, *map(len, own.recodes.values())])[:-1]
        codes = whole(pick(values, list(own.recodes))) + starts
        parts.append(pick(np.concatenate(list(own.recodes.values())), codes))
    return where(is_missing, np.nan, pick(ndx.concat(parts), places)).astype(ndx.float32)


def _interpolated(values: Array, lines: list[np.ndarray]) -> Array:
    """As `np.interp`, each of the `values` on its own (2, point) line."""
    size = max(line.shape[1] for line in lines)
    across, up = np.stack(
        [np.pad(e, ((0, 0), (0, size - e.shape[1])), "edge") for e in lines], axis=1
    )
    widths = np.diff(across, append=across[:, -1:])
    slopes = np.diff(up, append=up[:, -1:]) / np.where(widths > 0, widths, 1)
    values = clip(values, across[:, 0], across[:, -1])
    at = count(values[:, None] >= constant(across), axis=1) + (size * np.arange(len(lines)) - 1)
    return pick(slopes.ravel(), at) * (values - pick(across.ravel(), at)) + pick(up.ravel(), at)


def _sums(model: MarsPosterior, values: Array) -> Array:
    """As `FlatDraws.sums`. ONNX has no sparse product, so every score gets equally many entries."""
    ramps, lookups, slots, coef = model.flat
    is_missing = ndx.isnan(values)
    parts = []
    if len(ramps.input):
        own = pick(where(is_missing, 0.0, values), ramps.input)
        ramped = clip((own - ramps.knot) * ramps.slope, ramps.low, ramps.high)
        # Arithmetic is far quicker than a choice for each factor.
        gaps = pick(is_missing.astype(ndx.float32), ramps.input)
        parts.append(ramped * (1 - gaps) + gaps * ramps.if_missing)
    if len(lookups.input):
        codes = where(is_missing, -1.0, values).astype(ndx.int32)
        parts.append(pick(lookups.table, pick(codes, lookups.input) + np.int32(lookups.start)))
    factors = ndx.concat([*parts, constant([1], np.float32)])
    terms = reduce(mul, (pick(factors, slot) for slot in slots))
    sizes = np.diff(coef.indptr)
    used = np.arange(sizes.max()) < sizes[:, None]
    term, weight = np.zeros(used.shape, np.int32), np.zeros(used.shape, np.float32)
    term[used], weight[used] = coef.indices, coef.data
    return ndx.sum(ndx.reshape(pick(terms, term.ravel()), used.shape) * weight, axis=1)


# --------------------------------------------------------------------------------------------------
# The tree of gates.


@proba.register
def _tree(model: tree.TreePosterior, x: Array) -> Array:
    basis, phi = model.basis, x
    if isinstance(basis, tree.LinearBasis):
        phi = features(basis.features, x, with_one=True)
    elif isinstance(basis, tree.RadialBasis):
        distances = squared_distances(features(basis.features, x), basis.centres)
        bumps = ndx.exp(ndx.maximum(distances / (-2 * basis.width**2), -50.0))
        phi = ndx.concat([constant([1.0]), bumps])
    return ndx.concat(model.masses(_right(gate, phi) for gate in model.gates))


def _right(gate: tree.GatePosterior, phi: Array) -> Array:
    """A vector of one probability."""
    if isinstance(gate, tree.GaussianWeights):
        spread = dot(phi, gate.root if gate.shared is None else np.hstack([gate.root, gate.shared]))
        return cdf(
            LOGIT, dot(gate.mean[None], phi) / ndx.sqrt(1 + np.pi / 8 * ndx.sum(spread * spread))
        )
    if isinstance(gate, tree.SampledWeights):
        n_draws = len(gate.weights)
        return dot(np.full((1, n_draws), 1 / n_draws), cdf(LOGIT, dot(gate.weights, phi)))
    if isinstance(gate, tree.BinaryPosterior):
        return pick(proba(gate.posterior, phi), [1])
    return constant(gate.right(np.empty((1, 0))))


# --------------------------------------------------------------------------------------------------
# The stacks' committees.


@proba.register
def _kernel(model: KernelPosterior, x: Array) -> Array:
    far = squared_distances(features(model.features, x), model.points) / float(model.width)
    near = ndx.exp(-ndx.minimum(far if model.smooth else ndx.sqrt(far), 60.0))
    return softmax(dot(near, model.weights.mean(axis=0)) + model.base.mean(axis=0))


@proba.register
def _trees(model: BoostedPosterior, x: Array) -> Array:
    n_folds, n_classes = model.base.shape
    sums = _leaf_sums(model.trees, n_classes, features(model.features, x).astype(ndx.float32))
    votes, shares = floats(ndx.reshape(sums, (n_folds, n_classes))), np.full(n_folds, 1 / n_folds)
    if not isinstance(model, ForestPosterior):
        return softmax(dot(shares, votes + model.base))
    votes = dot(shares, ndx.maximum(votes, 0.0) + model.base)
    return softmax(float(model.power) * ndx.log(dot(votes, model.blur)))


def _leaf_sums(folds: tuple[Trees, ...], n_classes: int, phi: Array) -> Array:
    """For each fold and class. ONNX numbers each tree's nodes from 0."""
    trees = Trees.joined(folds)
    nodes = np.arange(len(trees.feature))
    which = np.searchsorted(trees.roots, nodes, "right") - 1
    first, splits = trees.roots[which], trees.feature >= 0
    leaf = np.repeat(nodes, np.diff(trees.first))
    fold = np.repeat(np.arange(len(folds)), [len(each.label) for each in folds])
    if not len(leaf):
        return constant(np.zeros(len(folds) * n_classes))
    return run(
        ml.tree_ensemble_regressor,
        phi[None, :],
        n_targets=len(folds) * n_classes,
        nodes_treeids=which.tolist(),
        nodes_nodeids=(nodes - first).tolist(),
        nodes_modes=np.where(splits, "BRANCH_LEQ", "LEAF").tolist(),
        nodes_featureids=(trees.feature * splits).tolist(),
        nodes_values=trees.threshold.tolist(),
        nodes_truenodeids=((nodes + 1 - first) * splits).tolist(),
        nodes_falsenodeids=((trees.right - first) * splits).tolist(),
        target_treeids=which[leaf].tolist(),
        target_nodeids=(leaf - first[leaf]).tolist(),
        target_ids=(fold * n_classes + trees.label).tolist(),
        target_weights=trees.value.tolist(),
    )
