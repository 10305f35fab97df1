"""Moving the parameters of an `InputModel`, and drawing candidates for missing values from it."""

from typing import NamedTuple

import numpy as np

from rung.core.vector_math import exp_negative, larger, log_positive
from rung.models.regression.input_model import Cases, InputModel
from rung.models.regression.problem import spaced
from rung.models.regression.rows import add_multiple, dot
from rung.runtime.compiled import compiled, inlined, inner

_BLOCK = 256
_MOST_STEPS = 8


class Walker(NamedTuple):
    """One chain's `point` of a model with these `traits` and prior `precisions`.

    `root` is (direction, parameter), and gives about its posterior's covariance. The rest is
    scratch: for a trajectory, and then for one block of cases.
    """

    traits: np.ndarray
    precisions: np.ndarray
    point: np.ndarray
    root: np.ndarray
    trial: np.ndarray
    gradient: np.ndarray
    shares: np.ndarray
    tilts: np.ndarray
    top: np.ndarray
    total: np.ndarray

    @classmethod
    def of(cls, model: InputModel, cases: Cases, point: np.ndarray) -> "Walker":
        (n_values, n_traits), size = model.traits.shape, len(point)
        shapes = [(n_values, _BLOCK), (n_traits, _BLOCK), (_BLOCK,), (_BLOCK,)]
        return cls(
            model.traits.astype(np.float32),
            model.precisions(cases),
            point,
            model.root(cases, point).T,
            *np.zeros((2, size)),
            *(np.zeros(shape, np.float32) for shape in shapes),
        )

    def copy(self) -> "Walker":
        """With arrays of its own, which are laid out as the kernels need."""
        arrays = [spaced(each.shape, each.dtype) for each in self]
        for own, given in zip(arrays, self, strict=True):
            own[:] = given
        return Walker(*arrays)


@inlined
def _single_dot(first: np.ndarray, second: np.ndarray) -> float:
    total = np.float32(0)
    for i in range(len(first)):
        total += first[i] * second[i]
    return float(total)


@inner
def _set_scores(
    walker: Walker, point: np.ndarray, predictors: np.ndarray, start: int, stop: int
) -> None:
    """Puts the values' log probabilities, less each case's `top` one, in `shares`."""
    (n_values, n_traits), size, top = walker.traits.shape, stop - start, walker.top
    for t in range(n_traits):
        tilt, first = walker.tilts[t], n_values + t * len(predictors)
        tilt[:] = 0
        for j in range(len(predictors)):
            add_multiple(tilt, np.float32(point[first + j]), predictors[j][start:stop])
    top[:] = -np.inf
    for k in range(n_values):
        score = walker.shares[k]
        score[:size] = point[k]
        for t in range(n_traits):
            if walker.traits[k, t]:
                add_multiple(score, walker.traits[k, t], walker.tilts[t][:size])
        for i in range(size):
            top[i] = larger(top[i], score[i])
    for k in range(n_values):
        add_multiple(walker.shares[k], np.float32(-1), top[:size])


@inner
def _set_shares(walker: Walker, size: int) -> None:
    """From `_set_scores` to probabilities, times each case's `total`."""
    total = walker.total
    total[:] = 0
    for k in range(len(walker.shares)):
        share = walker.shares[k]
        for i in range(size):
            share[i] = exp_negative(share[i])
            total[i] += share[i]


@inner
def _log_posterior(walker: Walker, cases: Cases, point: np.ndarray) -> float:
    """Sets the `gradient` too."""
    (n_values, n_traits), gradient, height = walker.traits.shape, walker.gradient, 0.0
    shares, total, predictors = walker.shares, walker.total, cases.predictors
    for k in range(len(point)):
        gradient[k] = -walker.precisions[k] * point[k]
        height += gradient[k] * point[k] / 2
    for start in range(0, len(cases.place), _BLOCK):
        stop = min(start + _BLOCK, len(cases.place))
        size, place, weight = stop - start, cases.place[start:stop], cases.weight[start:stop]
        _set_scores(walker, point, predictors, start, stop)
        for i in range(size):
            height += weight[i] * shares[place[i], i]
        _set_shares(walker, size)
        for i in range(size):
            height -= weight[i] * log_positive(total[i])
        # The shares become each case's slopes in its scores, over this new `total`.
        for i in range(size):
            shares[place[i], i] -= total[i]
            total[i] = -weight[i] / total[i]
        for k in range(n_values):
            gradient[k] += _single_dot(shares[k][:size], total)
        for t in range(n_traits):
            slope, first = walker.tilts[t], n_values + t * len(predictors)
            slope[:] = 0
            for k in range(n_values):
                if walker.traits[k, t]:
                    add_multiple(slope, walker.traits[k, t], shares[k][:size])
            for i in range(size):
                slope[i] *= total[i]
            for j in range(len(predictors)):
                gradient[first + j] += _single_dot(predictors[j][start:stop], slope)
    return height


@compiled
def move(walker: Walker, cases: Cases, angle: float, momentum: np.ndarray, uniform: float) -> float:
    """One Hamiltonian move with standard normal `momentum`. Gives its chance of acceptance.

    If the posterior is normal with the walker's `root`, each step turns by just `angle`, and a
    quarter turn is an independent draw.
    """
    trial, root, kick = walker.trial, walker.root, np.tan(angle / 2)
    n_steps, gain = min(int(np.pi / 2 / angle + 0.5), _MOST_STEPS), dot(momentum, momentum) / 2
    for k in range(len(trial)):
        trial[k] = walker.point[k]
    for done in range(n_steps + 1):
        height = _log_posterior(walker, cases, trial)
        gain += height * ((done == n_steps) - (done == 0))
        for k in range(len(trial)):
            momentum[k] += kick * (2 if 0 < done < n_steps else 1) * dot(root[k], walker.gradient)
        for k in range(len(trial) if done < n_steps else 0):
            add_multiple(trial, np.sin(angle) * momentum[k], root[k])
    gain -= dot(momentum, momentum) / 2
    chance = np.exp(min(gain, 0.0)) if gain > -np.inf else 0.0
    for k in range(len(trial) if uniform < chance else 0):
        walker.point[k] = trial[k]
    return float(chance)


@compiled
def propose(
    walker: Walker,
    predictors: np.ndarray,
    uniforms: np.ndarray,
    candidates: np.ndarray,
    heights: np.ndarray,
) -> None:
    """Fills in the (candidate, case) arrays, after the first of the `candidates`.

    With room for every value, they are all the others, and `heights` has their log probabilities.
    Otherwise they are drawn, by the `uniforms`, and `heights` is 0.
    """
    shares, total, (n_candidates, n_cases) = walker.shares, walker.total, candidates.shape
    for start in range(0, n_cases, _BLOCK):
        stop = min(start + _BLOCK, n_cases)
        size = stop - start
        _set_scores(walker, walker.point, predictors, start, stop)
        if n_candidates == len(shares):
            for c in range(n_candidates):
                for i in range(start, stop):
                    candidates[c, i] = (candidates[0, i] + c) % n_candidates
                    heights[c, i] = shares[candidates[c, i], i - start]
            continue
        _set_shares(walker, size)
        for k in range(1, len(shares)):
            add_multiple(shares[k], np.float32(1), shares[k - 1][:size])
        heights[:, start:stop] = 0.0
        for c in range(1, n_candidates):
            drawn, uniform = candidates[c][start:stop], uniforms[c][start:stop]
            drawn[:] = 0
            for k in range(len(shares) - 1):
                below = shares[k]
                for i in range(size):
                    drawn[i] += below[i] <= uniform[i] * total[i]
