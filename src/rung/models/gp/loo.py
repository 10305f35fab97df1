"""A Gaussian process's leave-one-out scores, without refitting."""

import numpy as np

from rung.core.cumulative import interval
from rung.core.data import Data
from rung.core.links import PROBIT
from rung.core.loo import MOST_LEVERAGE, Loo, cavity
from rung.models.gp.hyper import Inference, Search
from rung.models.gp.inference import Sites
from rung.models.gp.solvers import LowRank

_STEP = 0.1
# No prior of a hyperparameter is flatter than this, in the search's units.
_LEAST_CURVATURE = 0.1


def with_hyperparameters_fixed(solver: LowRank, data: Data, cuts: np.ndarray, sites: Sites) -> Loo:
    """Divides each case's site out of its score. `solver` must be conditioned on `sites`."""
    mean = solver.times(solver.weights(data.weight * sites.shift))
    mean, variance, reliable = cavity(mean, solver.variance(), *sites, data.unit)
    variance += np.maximum(solver.amplitude**2 - np.einsum("ij,ij->i", solver.phi, solver.phi), 0)
    log_score = interval(PROBIT, cuts, data.y, mean, np.sqrt(1 + variance)).log_mass
    return Loo(log_score, reliable, "analytic")


def without_their_say(loo: Loo, search: Search, infer: Inference, data: Data) -> Loo:
    """Also takes each case out of the hyperparameters, which `search` has learnt from `data`.

    A case's part in the gradient of the evidence is the gradient g of its own left-out score. With
    H the evidence's curvature, its leverage is h = g' H^-1 g, and its score falls by -log(1 - h).
    That is exact where the inputs say nothing, and the cut points only count the labels.
    """

    def at(point: np.ndarray) -> np.ndarray:
        gradient = search.height(point, infer)[1] * search.units
        hyper, sites = search.unpack(point), search.sites
        assert sites is not None
        solver = hyper.solver(search.x, search.inducing).low_rank()
        solver.condition(data.weight * sites.precision)
        scores = with_hyperparameters_fixed(solver, data, hyper.cuts, sites).log_score
        return np.append(gradient, scores)

    here, size = at(search.point), len(search.point)
    slopes = np.array([at(search.point + step) - here for step in _STEP * np.diag(search.units)])
    curvature, by_case = -slopes[:, :size] / _STEP, slopes[:, size:] / _STEP
    values, axes = np.linalg.eigh((curvature + curvature.T) / 2)
    leverage = data.unit * ((1 / np.maximum(values, _LEAST_CURVATURE)) @ (axes.T @ by_case) ** 2)
    log_score = loo.log_score + np.log1p(-np.minimum(leverage, MOST_LEVERAGE))
    return Loo(log_score, loo.reliable & (leverage < MOST_LEVERAGE), loo.method)
