"""The distribution of an input that has gaps, given the other inputs.

An input takes one of a few values: its categories, or for a number one value from each of up to
twenty bands. Their log probabilities are a constant each, plus `traits` of the value times a linear
function of the other inputs. For categories that is a multinomial regression. For a number it tilts
the observed distribution, whatever its shape, and includes the normal linear model (Chen, Xie and
Qian, 2011).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import log_softmax, ndtri

from rung.inference.newton import Expansion, cholesky, find_mode
from rung.models.regression.design import Variable
from rung.models.regression.problem import INPUT_CONSTANT_SD, INPUT_SLOPE_SD
from rung.runtime.parallel import blocks

MOST_BANDS = 20
# The outer bands of a number have about so many cases, or more where cases are plenty.
_CASES_IN_A_TAIL = 5
_LEAST_TAIL = 0.004
# A combination of traits is left out if its SD is below this.
_FAINT = 0.12
_MOST_PREDICTORS = 40
_MOST_SLOPES = 400


class Support(NamedTuple):
    """The `values` that an input can take. `traits` is (value, trait)."""

    values: np.ndarray
    traits: np.ndarray


def columns_at(variables: Sequence[Variable], values: np.ndarray) -> np.ndarray:
    """(value, column), for variables of one input."""
    return np.hstack([replace(each, source=0)(values[:, None]) for each in variables])


def support_of(
    known: np.ndarray, weight: np.ndarray, variables: Sequence[Variable]
) -> tuple[Support, np.ndarray]:
    """Also gives the place in it of each `known` value. `variables` are the formula's uses."""
    values, place = np.unique(known, return_inverse=True)
    if any(each.basis == "levels" for each in variables):
        return Support(values, np.eye(len(values))), place
    share = np.bincount(place, weight) / weight.sum()
    score = ndtri(np.clip(np.cumsum(share) - share / 2, 1e-9, 1 - 1e-9))
    traits = np.column_stack([score, columns_at(variables, values)])
    traits /= np.maximum(np.abs(traits).max(axis=0), 1e-300)
    traits -= share @ traits
    traits /= np.maximum(np.sqrt(share @ traits**2), 1e-14)
    if len(values) > MOST_BANDS:
        reach = -ndtri(max(_CASES_IN_A_TAIL / len(known), _LEAST_TAIL))
        edges = np.linspace(-reach, reach, min(len(known) // _CASES_IN_A_TAIL, MOST_BANDS) - 1)
        band = np.unique(np.digitize(score, edges), return_inverse=True)[1]
        total = np.bincount(band, share)
        # A band is represented by the value whose columns are nearest to their mean there.
        means = np.column_stack([np.bincount(band, share * each) / total for each in traits.T[1:]])
        order = np.lexsort([np.sum((traits[:, 1:] - means[band]) ** 2, axis=1), band])
        chosen = order[np.searchsorted(band[order], np.arange(len(total)))]
        values = values[chosen]
        traits = traits[chosen]
        share = total
        place = band[place]
    variances, axes = np.linalg.eigh((traits.T * share) @ traits)
    return Support(values, traits @ axes[:, variances >= min(_FAINT**2, variances[-1])]), place


def most_telling(traits: np.ndarray, place: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Those of the (predictor, case) `candidates` that go most closely with the cases' values."""
    most = min(_MOST_PREDICTORS, max(_MOST_SLOPES // traits.shape[1], 4))
    own = traits[place] - traits[place].mean(axis=0)
    others = candidates - candidates.mean(axis=1, keepdims=True)
    explained = np.sum((others @ own) ** 2, axis=1) / np.maximum(np.sum(others**2, axis=1), 1e-9)
    return np.sort(np.argsort(-explained, kind="stable")[:most])


class Cases(NamedTuple):
    """`predictors` is (predictor, case), and `place` is each case's among the values."""

    predictors: np.ndarray
    place: np.ndarray
    weight: np.ndarray


@dataclass(frozen=True)
class InputModel:
    """A point is the values' constants, and then the (trait, predictor) slopes."""

    traits: np.ndarray

    def split(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each value's constant, and the (value, predictor) slopes."""
        n_values, n_traits = self.traits.shape
        return point[:n_values], self.traits @ point[n_values:].reshape(n_traits, -1)

    def scores(self, point: np.ndarray, predictors: np.ndarray) -> np.ndarray:
        """(value, case): log probabilities, but for a constant in each case."""
        constants, slopes = self.split(point)
        return np.asarray(constants[:, None] + slopes @ predictors)

    def precisions(self, cases: Cases) -> np.ndarray:
        sizes = [len(self.traits), self.traits.shape[1] * len(cases.predictors)]
        return np.repeat([INPUT_CONSTANT_SD, INPUT_SLOPE_SD], sizes) ** -2.0

    def mode(self, cases: Cases) -> np.ndarray:
        precisions = self.precisions(cases)
        start = np.zeros(len(precisions))
        counts = np.bincount(cases.place, cases.weight, len(self.traits))
        start[: len(counts)] = np.log(counts / counts.mean() + 1e-6)
        return find_mode(partial(self._expansion, cases), precisions, start).point

    def root(self, cases: Cases, point: np.ndarray) -> np.ndarray:
        """Of the covariance that the curvature at `point` gives."""
        curvature = self._expansion(cases, point).curvature + np.diag(self.precisions(cases))
        return np.asarray(solve_triangular(cholesky(curvature), np.eye(len(point)), lower=True).T)

    def _expansion(self, cases: Cases, point: np.ndarray) -> Expansion:
        parts = blocks(len(cases.place), len(point), cells=2**19)
        sums = (self._sums(Cases(*(each[..., part] for each in cases)), point) for part in parts)
        return reduce(Expansion.plus, sums)

    def _sums(self, cases: Cases, point: np.ndarray) -> Expansion:
        traits = self.traits
        z = cases.predictors.astype(float)
        weight = cases.weight
        width = len(point) - len(traits)
        own = (cases.place, np.arange(len(weight)))
        log_p = log_softmax(self.scores(point, z), axis=0)
        p = np.exp(np.maximum(log_p, -100))
        residual = -p * weight
        residual[own] += weight
        gradient = np.append(residual.sum(axis=1), traits.T @ residual @ z.T)
        # The curvature is the covariance, over the values, of the scores' slopes in the point.
        across = (traits[:, :, None] * ((p * weight) @ z.T)[:, None]).reshape(len(traits), width)
        within = np.zeros((traits.shape[1], len(z)) * 2)
        for a, b in zip(*np.nonzero(np.abs(traits).T @ np.abs(traits)), strict=True):
            within[a, :, b] = (z * (weight * ((traits[:, a] * traits[:, b]) @ p))) @ z.T
        squares = np.block(
            [[np.diag(p @ weight), across], [across.T, within.reshape(width, width)]]
        )
        means = np.vstack([p, ((traits.T @ p)[:, None] * z).reshape(width, len(weight))])
        means *= np.sqrt(weight)
        return Expansion(log_p[own] @ weight, gradient, squares - means @ means.T)
