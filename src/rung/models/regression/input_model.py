"""The distribution of an input that has gaps, given the other inputs.

An input takes one of a few values: its categories, or for a number one value from each of up to
twenty bands. Their log probabilities are a constant each, plus `features` of the value times a
linear function of the other inputs. For categories that is a multinomial regression. For a number
it tilts the observed distribution, whatever its shape, and includes the normal linear model (Chen,
Xie and Qian, 2011).

Newton's method gives this model's mode and curvature. Kernels then sample its parameters, and draw
candidates for the missing values from it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import log_softmax, ndtri

from rung.core.vector_math import exp_negative, larger, log_positive
from rung.inference.hamiltonian import LEAPFROG, acceptance_probability, integrate
from rung.inference.newton import Expansion, cholesky, find_mode
from rung.models.regression.density import add_multiple, copy_to, dot
from rung.models.regression.design import Variable
from rung.models.regression.problem import INPUT_CONSTANT_SD, INPUT_SLOPE_SD, padded_copy
from rung.runtime.compiled import compiled, inner
from rung.runtime.parallel import blocks

MOST_BANDS = 20
# The outer bands of a number have about so many cases, or more where cases are plenty.
_CASES_IN_A_TAIL = 5
_LEAST_TAIL = 0.004
# A combination of features is left out if its SD is below this.
_LEAST_SD = 0.12
_MOST_PREDICTORS = 40
_MOST_SLOPES = 400
_CASES_A_BLOCK = 256
_MOST_STEPS = 8

inner(integrate)
inner(acceptance_probability)


def columns_at(variables: Sequence[Variable], values: np.ndarray) -> np.ndarray:
    """(value, column), for variables of one input."""
    return np.hstack([replace(each, source=0)(values[:, None]) for each in variables])


def model_of(
    known: np.ndarray, weight: np.ndarray, variables: Sequence[Variable]
) -> tuple["InputModel", np.ndarray]:
    """Also gives each `known` value's index in the model. `variables` are the formula's uses."""
    values, code = np.unique(known, return_inverse=True)
    if any(each.basis in ("levels", "ordered") for each in variables):
        return InputModel(values, np.eye(len(values))), code
    share = np.bincount(code, weight) / weight.sum()
    score = ndtri(np.clip(np.cumsum(share) - share / 2, 1e-9, 1 - 1e-9))
    features = np.column_stack([score, columns_at(variables, values)])
    features /= np.maximum(np.abs(features).max(axis=0), 1e-300)
    features -= share @ features
    features /= np.maximum(np.sqrt(share @ features**2), 1e-14)
    if len(values) > MOST_BANDS:
        outermost = -ndtri(max(_CASES_IN_A_TAIL / len(known), _LEAST_TAIL))
        edges = np.linspace(
            -outermost, outermost, min(len(known) // _CASES_IN_A_TAIL, MOST_BANDS) - 1
        )
        band = np.unique(np.digitize(score, edges), return_inverse=True)[1]
        total = np.bincount(band, share)
        # A band is represented by the value whose columns are nearest to their mean there.
        means = np.column_stack(
            [np.bincount(band, share * each) / total for each in features.T[1:]]
        )
        order = np.lexsort([np.sum((features[:, 1:] - means[band]) ** 2, axis=1), band])
        chosen = order[np.searchsorted(band[order], np.arange(len(total)))]
        values = values[chosen]
        features = features[chosen]
        share = total
        code = band[code]
    variances, axes = np.linalg.eigh((features.T * share) @ features)
    return InputModel(
        values, features @ axes[:, variances >= min(_LEAST_SD**2, variances[-1])]
    ), code


class InputCases(NamedTuple):
    """`predictors` is (predictor, case), and `code` is the index of each case's value."""

    predictors: np.ndarray
    code: np.ndarray
    weight: np.ndarray

    def take(self, which: np.ndarray | slice) -> "InputCases":
        return InputCases(*(each[..., which] for each in self))


@dataclass(frozen=True)
class InputModel:
    """The input takes one of the `values`, and `features` is (value, feature).

    A point is the values' constants, and then the (feature, predictor) slopes.
    """

    values: np.ndarray
    features: np.ndarray

    def best_predictors(self, code: np.ndarray, offered: np.ndarray) -> np.ndarray:
        """Which of those `offered`, as (predictor, case), best predict the cases' values."""
        most = min(_MOST_PREDICTORS, max(_MOST_SLOPES // self.features.shape[1], 4))
        own = self.features[code] - self.features[code].mean(axis=0)
        offered = offered - offered.mean(axis=1, keepdims=True)
        squares = np.maximum(np.sum(offered**2, axis=1), 1e-9)
        explained = np.sum((offered @ own) ** 2, axis=1) / squares
        return np.sort(np.argsort(-explained, kind="stable")[:most])

    def split(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each value's constant, and the (value, predictor) slopes."""
        n_values, n_features = self.features.shape
        return point[:n_values], self.features @ point[n_values:].reshape(n_features, -1)

    def scores(self, point: np.ndarray, predictors: np.ndarray) -> np.ndarray:
        """(value, case): log probabilities, but for a constant in each case."""
        constants, slopes = self.split(point)
        return np.asarray(constants[:, None] + slopes @ predictors)

    def precisions(self, cases: InputCases) -> np.ndarray:
        sizes = [len(self.features), self.features.shape[1] * len(cases.predictors)]
        return np.repeat([INPUT_CONSTANT_SD, INPUT_SLOPE_SD], sizes) ** -2.0

    def mode(self, cases: InputCases) -> np.ndarray:
        precisions = self.precisions(cases)
        start = np.zeros(len(precisions))
        counts = np.bincount(cases.code, cases.weight, len(self.features))
        start[: len(counts)] = np.log(counts / counts.mean() + 1e-6)
        return find_mode(partial(self.expansion, cases), precisions, start).point

    def expansion(self, cases: InputCases, point: np.ndarray) -> Expansion:
        parts = blocks(len(cases.code), len(point), cells=2**19)
        return reduce(Expansion.plus, (self._sums(cases.take(part), point) for part in parts))

    def _sums(self, cases: InputCases, point: np.ndarray) -> Expansion:
        features = self.features
        z = cases.predictors.astype(float)
        weight = cases.weight
        width = len(point) - len(features)
        own = (cases.code, np.arange(len(weight)))
        log_p = log_softmax(self.scores(point, z), axis=0)
        p = np.exp(np.maximum(log_p, -100))
        residual = -p * weight
        residual[own] += weight
        gradient = np.append(residual.sum(axis=1), features.T @ residual @ z.T)
        # The curvature is the covariance, over the values, of the scores' slopes in the point.
        across = (features[:, :, None] * ((p * weight) @ z.T)[:, None]).reshape(
            len(features), width
        )
        within = np.zeros((features.shape[1], len(z)) * 2)
        for a, b in zip(*np.nonzero(np.abs(features).T @ np.abs(features)), strict=True):
            within[a, :, b] = (z * (weight * ((features[:, a] * features[:, b]) @ p))) @ z.T
        squares = np.block(
            [[np.diag(p @ weight), across], [across.T, within.reshape(width, width)]]
        )
        means = np.vstack([p, ((features.T @ p)[:, None] * z).reshape(width, len(weight))])
        means *= np.sqrt(weight)
        return Expansion(log_p[own] @ weight, gradient, squares - means @ means.T)


class InputSampler(NamedTuple):
    """One chain's `point` of an `InputModel`, with a (direction, parameter) covariance `root`."""

    features: np.ndarray
    precisions: np.ndarray
    point: np.ndarray
    root: np.ndarray
    # The rest is scratch: first for a trajectory, and then for one block of cases.
    proposal: np.ndarray
    gradient: np.ndarray
    log_density: np.ndarray  # One number.
    shares: np.ndarray  # (value, case)
    tilts: np.ndarray  # (feature, case): the linear functions of the predictors.
    top: np.ndarray
    total: np.ndarray

    @classmethod
    def of(cls, model: InputModel, cases: InputCases, point: np.ndarray) -> "InputSampler":
        """Only a `copy` is ready for the kernels."""
        precisions = model.precisions(cases)
        factor = cholesky(model.expansion(cases, point).curvature + np.diag(precisions))
        shapes = [(size, _CASES_A_BLOCK) for size in model.features.shape] + [_CASES_A_BLOCK] * 2
        return cls(
            model.features.astype(np.float32),
            precisions,
            point,
            solve_triangular(factor, np.eye(len(point)), lower=True),
            *(np.zeros(size) for size in (len(point), len(point), 1)),
            *(np.zeros(shape, np.float32) for shape in shapes),
        )

    def copy(self) -> "InputSampler":
        return InputSampler(*map(padded_copy, self))


class GapCandidates(NamedTuple):
    """Values to try for the units that lack an input. Each array is (candidate, unit)."""

    codes: np.ndarray
    log_weights: np.ndarray
    uniforms: np.ndarray


@compiled
def move(
    sampler: InputSampler, cases: InputCases, angle: float, momentum: np.ndarray, uniform: float
) -> float:
    """One Hamiltonian move with standard normal `momentum`. Gives its probability of acceptance.

    Kicks and drifts are scaled so that, if the posterior is normal with the sampler's `root`, each
    step turns by just `angle`. A quarter turn is then an independent draw.
    """
    copy_to(sampler.proposal, sampler.point)
    _evaluate(sampler, cases)
    energy = dot(momentum, momentum) / 2 - sampler.log_density[0]
    n_steps = min(int(np.pi / 2 / angle + 0.5), _MOST_STEPS)
    integrate((sampler, cases, momentum, angle), _kick, _drift, 1.0, n_steps, LEAPFROG)
    log_ratio = energy - (dot(momentum, momentum) / 2 - sampler.log_density[0])
    probability = acceptance_probability(log_ratio)
    if uniform < probability:
        copy_to(sampler.point, sampler.proposal)
    return float(probability)


@inner
def _kick(moving: tuple[InputSampler, InputCases, np.ndarray, float], time: float) -> None:
    sampler, _, momentum, angle = moving
    time *= 2 * np.tan(angle / 2)
    for k in range(len(momentum)):
        momentum[k] += time * dot(sampler.root[k], sampler.gradient)


@inner
def _drift(
    moving: tuple[InputSampler, InputCases, np.ndarray, float], time: float, _: bool
) -> bool:
    sampler, cases, momentum, angle = moving
    time *= np.sin(angle)
    for k in range(len(momentum)):
        add_multiple(sampler.proposal, time * momentum[k], sampler.root[k])
    _evaluate(sampler, cases)
    return True


@compiled
def propose(sampler: InputSampler, predictors: np.ndarray, candidates: GapCandidates) -> None:
    """Fills in the `candidates` after the first, for units with these (predictor, unit) values.

    With room for every value, they are all the others, and are weighted by their probabilities.
    Otherwise they are drawn from the model, by the `uniforms`, and have equal weights.
    """
    codes, log_weights, uniforms = candidates
    shares = sampler.shares
    total = sampler.total
    n_candidates, n_cases = codes.shape
    for start in range(0, n_cases, _CASES_A_BLOCK):
        stop = min(start + _CASES_A_BLOCK, n_cases)
        size = stop - start
        _set_scores(sampler, sampler.point, predictors, start, stop)
        if n_candidates == len(shares):
            for c in range(n_candidates):
                for i in range(start, stop):
                    codes[c, i] = (codes[0, i] + c) % n_candidates
                    log_weights[c, i] = shares[codes[c, i], i - start]
            continue
        _set_shares(sampler, size)
        for k in range(1, len(shares)):
            add_multiple(shares[k], np.float32(1), shares[k - 1][:size])
        log_weights[:, start:stop] = 0.0
        for c in range(1, n_candidates):
            drawn = codes[c][start:stop]
            uniform = uniforms[c][start:stop]
            drawn[:] = 0
            for k in range(len(shares) - 1):
                below = shares[k]
                for i in range(size):
                    drawn[i] += below[i] <= uniform[i] * total[i]


@inner
def _set_scores(
    sampler: InputSampler, point: np.ndarray, predictors: np.ndarray, start: int, stop: int
) -> None:
    """Puts the values' log probabilities, less each case's `top` one, in `shares`."""
    n_values, n_features = sampler.features.shape
    size = stop - start
    top = sampler.top
    for t in range(n_features):
        tilt = sampler.tilts[t]
        first = n_values + t * len(predictors)
        tilt[:] = 0
        for j in range(len(predictors)):
            add_multiple(tilt, np.float32(point[first + j]), predictors[j][start:stop])
    top[:] = -np.inf
    for k in range(n_values):
        score = sampler.shares[k]
        score[:size] = point[k]
        for t in range(n_features):
            if sampler.features[k, t]:
                add_multiple(score, sampler.features[k, t], sampler.tilts[t][:size])
        for i in range(size):
            top[i] = larger(top[i], score[i])
    for k in range(n_values):
        add_multiple(sampler.shares[k], np.float32(-1), top[:size])


@inner
def _set_shares(sampler: InputSampler, size: int) -> None:
    """From `_set_scores` to probabilities, times each case's `total`."""
    total = sampler.total
    total[:] = 0
    for k in range(len(sampler.shares)):
        share = sampler.shares[k]
        for i in range(size):
            share[i] = exp_negative(share[i])
            total[i] += share[i]


@inner
def _evaluate(sampler: InputSampler, cases: InputCases) -> None:
    """Sets the `log_density` of the `proposal`, and its `gradient`."""
    n_values, n_features = sampler.features.shape
    point = sampler.proposal
    gradient = sampler.gradient
    shares = sampler.shares
    total = sampler.total
    value = 0.0
    for k in range(len(point)):
        gradient[k] = -sampler.precisions[k] * point[k]
        value += gradient[k] * point[k] / 2
    for start in range(0, len(cases.code), _CASES_A_BLOCK):
        stop = min(start + _CASES_A_BLOCK, len(cases.code))
        size = stop - start
        code = cases.code[start:stop]
        weight = cases.weight[start:stop]
        _set_scores(sampler, point, cases.predictors, start, stop)
        for i in range(size):
            value += weight[i] * shares[code[i], i]
        _set_shares(sampler, size)
        for i in range(size):
            value -= weight[i] * log_positive(total[i])
        # The shares become each case's slopes in its scores, over this new `total`.
        for i in range(size):
            shares[code[i], i] -= total[i]
            total[i] = -weight[i] / total[i]
        for k in range(n_values):
            gradient[k] += dot(shares[k][:size], total)
        for t in range(n_features):
            slope = sampler.tilts[t]
            first = n_values + t * len(cases.predictors)
            slope[:] = 0
            for k in range(n_values):
                if sampler.features[k, t]:
                    add_multiple(slope, sampler.features[k, t], shares[k][:size])
            for i in range(size):
                slope[i] *= total[i]
            for j in range(len(cases.predictors)):
                gradient[first + j] += dot(cases.predictors[j][start:stop], slope)
    sampler.log_density[0] = value
