"""Fitting an ordinal Gaussian process: its hyperparameters, posterior and left-out scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dtrtri
from scipy.optimize import minimize
from scipy.special import ndtr, ndtri, softmax

from rung.core.cumulative import interval, level_proba
from rung.core.data import Data, subsample
from rung.core.diagnostics import optimised
from rung.core.features import learn_features, n_features
from rung.core.groups import Groups, with_groups
from rung.core.links import PROBIT
from rung.core.model import Fit, Model
from rung.core.points import synthetic_points
from rung.inference.importance import MOST_LEVERAGE, Loo, cavity
from rung.models.gp.inference import (
    Exact,
    GroupedLowRank,
    LowRank,
    MarginalLikelihood,
    Sites,
    Solver,
    laplace,
)
from rung.models.gp.posterior import (
    ROWS_A_DIRECTION,
    GPPosterior,
    UnsureCutsPosterior,
    blurred_root,
)
from rung.runtime import progress
from rung.runtime.parallel import one_blas_thread
from rung.validation.held_out import common_folds

# --------------------------------------------------------------------------------------------------
# Learning the amplitude, length scales and cut points from the evidence, under weak priors.

# Normal priors, as mean and standard deviation. Without the first, noise runs to 0 on small sets.
_LOG_AMPLITUDE = (0.5, 0.8)
_LOG_PRECISION = (-1.0, 1.2)
_INPUT_SPREAD = 1.3
_LOG_GROUP_SD = (-0.9, 1.0)
# Each level's share under the prior counts this many rows, so an unseen one keeps a little.
_PSEUDO_COUNT = 0.5
_MAX_STEPS = 150
_TOLERANCES = {"ftol": 1e-5, "gtol": 0.03, "maxcor": 30}
# A slope of this much, for a step of a standard error, leaves about 0.1 of log evidence to gain.
_FLAT = 0.5
_NEARLY_FLAT = 2.0

Inference = Callable[[Solver, np.ndarray, np.ndarray, np.ndarray, Sites | None], MarginalLikelihood]


class Hyper(NamedTuple):
    """In units of the noise. `scale` multiplies each column: it is 1 over the length scale."""

    amplitude: float
    scale: np.ndarray
    cuts: np.ndarray
    group_sd: float = 0.0

    @property
    def noise(self) -> float:
        """That of a row of a new group."""
        return float(np.hypot(1, self.group_sd))

    def solver(
        self, x: np.ndarray, inducing: np.ndarray | None, groups: Groups | None = None
    ) -> Solver:
        """`groups` need inducing points."""
        if inducing is None:
            return Exact(x * self.scale, self.amplitude)
        parts = x * self.scale, self.amplitude, inducing * self.scale
        return GroupedLowRank(*parts, groups, self.group_sd) if groups else LowRank(*parts)


class Search:
    """The log posterior of the hyperparameters, as a function of one unconstrained vector.

    The vector holds the log amplitude, the log precision, each input's departure from that (if
    `sources` gives each column's input), the log SD of any `groups`, and the log of each level's
    share under the prior. Cut points made from shares keep their order, and follow the amplitude
    without being told to. The amplitude is in units of the noise of a new group's row.
    """

    def __init__(
        self,
        x: np.ndarray,
        y: np.ndarray,
        weight: np.ndarray,
        n_classes: int,
        inducing: np.ndarray | None,
        sources: np.ndarray | None,
        groups: Groups | None = None,
    ) -> None:
        self.x = x
        self.y = y
        self.weight = weight
        self.inducing = inducing
        self.sources = sources
        self.groups = groups
        self.n_own = 0 if sources is None else int(sources.max(initial=-1)) + 1
        self.total_variance = max(float(np.average(x**2, axis=0, weights=weight).sum()), 1e-9)
        priors = [_LOG_AMPLITUDE, _LOG_PRECISION, *[(0, _INPUT_SPREAD)] * self.n_own]
        self.means, self.spreads = np.transpose(priors + [_LOG_GROUP_SD] * bool(groups))
        of_sd = [2 / np.sqrt(4 + len(groups.weight))] if groups else []
        counts = np.bincount(y, weight, n_classes) + _PSEUDO_COUNT
        self.point = np.concatenate([self.means, np.log(counts / counts.sum())])
        # Dividing by rough standard errors evens out the scales, which halves the search's steps.
        self.units = np.concatenate(
            [[0.3, 0.5], np.ones(self.n_own), of_sd, np.minimum(2 / counts**0.5, 1)]
        )
        self.sites: Sites | None = None

    def unpack(self, point: np.ndarray) -> Hyper:
        sd = float(np.exp(point[len(self.means) - 1])) if self.groups else 0.0
        amplitude = np.exp(point[0]) * np.hypot(1, sd)
        log_precision = np.full(self.x.shape[1], point[1])
        if self.sources is not None:
            log_precision += point[2:][self.sources]
        scale = np.sqrt(np.exp(log_precision) / self.total_variance)
        shares = softmax(point[len(self.means) :]) + 1e-13
        below = np.cumsum(shares)[:-1] / shares.sum()
        return Hyper(
            float(amplitude), scale, np.hypot(np.hypot(1, sd), amplitude) * ndtri(below), sd
        )

    def log_posterior(self, point: np.ndarray, infer: Inference) -> tuple[float, np.ndarray]:
        """The log posterior and its gradient."""
        hyper = self.unpack(point)
        solver = hyper.solver(self.x, self.inducing, self.groups)
        evidence = infer(solver, self.y, self.weight, hyper.cuts, self.sites)
        self.sites = evidence.sites
        by_kernel, by_sd = np.split(evidence.kernel_slope(), [1 + self.x.shape[1]])
        total = np.hypot(hyper.noise, hyper.amplitude)
        by_stretch = evidence.cut_slope @ hyper.cuts / total**2
        by_amplitude = by_kernel[0] + by_stretch * hyper.amplitude**2
        by_sd += (by_stretch + by_amplitude / hyper.noise**2) * hyper.group_sd**2
        by_input: Any = (
            [] if self.sources is None else np.bincount(self.sources, by_kernel[1:], self.n_own)
        )
        z = hyper.cuts / total
        shares = softmax(point[len(self.means) :])
        by_below = evidence.cut_slope * total * np.sqrt(2 * np.pi) * np.exp(z**2 / 2)
        by_share = shares * (np.append(np.cumsum(by_below[::-1])[::-1], 0) - by_below @ ndtr(z))
        away = (point[: len(self.means)] - self.means) / self.spreads
        log_prior = _PSEUDO_COUNT * np.log(shares).sum() - away @ away / 2
        gradient = np.concatenate(
            [
                np.array([by_amplitude, by_kernel[1:].sum(), *by_input, *by_sd])
                - away / self.spreads,
                by_share + _PSEUDO_COUNT * (1 - len(shares) * shares),
            ]
        )
        return evidence.value + log_prior, gradient

    def climb(self, infer: Inference) -> bool:
        """Moves `point` to the posterior's mode, and says whether the search converged."""

        def depth(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.log_posterior(scaled * self.units, infer)
            return -value, -gradient * self.units

        n_free = len(self.point) - 2
        low, high = np.array([[-4, -10, *[-25] * n_free], [5, 8, *[12] * n_free]]) / self.units
        # A line search may fail for want of steps, so a second try starts afresh with more.
        for line_steps in (8, 30):
            found = minimize(
                depth,
                self.point / self.units,
                jac=True,
                method="L-BFGS-B",
                bounds=list(zip(low, high, strict=True)),
                options={**_TOLERANCES, "maxiter": _MAX_STEPS, "maxls": line_steps},
            )
            self.point = found.x * self.units
            # The optimiser may stall on a slope and report success. It may also fail at the very
            # top, since the gradient is not exact.
            slope = found.jac if found.success else depth(found.x)[1]
            downhill = np.clip(found.x - slope, low, high) - found.x
            if np.abs(downhill).max() < (_NEARLY_FLAT if found.success else _FLAT):
                return True
        return False


# --------------------------------------------------------------------------------------------------
# A Gaussian process's leave-one-out scores, without refitting.

_STEP = 0.1
# No prior of a hyperparameter is flatter than this, in the search's units.
_LEAST_CURVATURE = 0.1


def with_hyperparameters_fixed(solver: LowRank, data: Data, cuts: np.ndarray, sites: Sites) -> Loo:
    """Divides each case's site out of its score. `solver` must be conditioned on `sites`."""
    mean = solver.times(solver.weights(data.weight * sites.shift))
    mean, variance, reliable = cavity(mean, solver.variance(), *sites, data.unit)
    variance += np.maximum(solver.amplitude**2 - np.einsum("ij,ij->i", solver.phi, solver.phi), 0)
    spread = np.sqrt(1 + variance)
    log_score = interval(PROBIT, cuts, data.y, mean, spread).log_mass
    others = level_proba(PROBIT.cdf((cuts - mean[:, None]) / spread[:, None]))
    return Loo(log_score, reliable, "analytic", others)


def with_groups_left_out(solver: LowRank, data: Data, hyper: Hyper, sites: Sites) -> Loo:
    """Each fold is predicted from the sites of the others. These `sites` are for whole rows."""
    folds = common_folds(data)
    mean, variance = np.empty((2, len(data.y)))
    for held in folds.held > 0:
        solver.condition(~held * sites.precision)
        phi = solver.phi[held]
        mean[held] = phi @ solver.mean(~held * sites.shift)
        learnt = phi**2 - solve_triangular(solver.factor, phi.T, lower=True).T ** 2
        variance[held] = np.maximum(solver.amplitude**2 - learnt.sum(axis=1), 0)
    spread = np.sqrt(hyper.noise**2 + variance)
    log_score = interval(PROBIT, hyper.cuts, data.y, mean, spread).log_mass
    others = level_proba(PROBIT.cdf((hyper.cuts - mean[:, None]) / spread[:, None]))
    return Loo(log_score, np.ones(len(mean), bool), f"{folds.method}, analytic", others)


def with_hyperparameters_left_out(loo: Loo, search: Search, infer: Inference, data: Data) -> Loo:
    """Also takes each case out of the hyperparameters, which `search` has learnt from `data`.

    A case's part in the gradient of the evidence is the gradient g of its own left-out score. With
    H the evidence's curvature, its leverage is h = g' H^-1 g, and its score falls by -log(1 - h).
    That is exact where the inputs say nothing, and the cut points only count the labels.
    """

    def at(point: np.ndarray) -> np.ndarray:
        gradient = search.log_posterior(point, infer)[1] * search.units
        hyper = search.unpack(point)
        sites = search.sites
        assert sites is not None
        solver = hyper.solver(search.x, search.inducing).low_rank()
        solver.condition(data.weight * sites.precision)
        scores = with_hyperparameters_fixed(solver, data, hyper.cuts, sites).log_score
        return np.append(gradient, scores)

    here, size = at(search.point), len(search.point)
    slopes = np.array([at(search.point + step) - here for step in _STEP * np.diag(search.units)])
    curvature = -slopes[:, :size] / _STEP
    by_case = slopes[:, size:] / _STEP
    values, axes = np.linalg.eigh((curvature + curvature.T) / 2)
    leverage = data.unit * ((1 / np.maximum(values, _LEAST_CURVATURE)) @ (axes.T @ by_case) ** 2)
    log_score = loo.log_score + np.log1p(-np.minimum(leverage, MOST_LEVERAGE))
    return loo._replace(log_score=log_score, reliable=loo.reliable & (leverage < MOST_LEVERAGE))


@dataclass(frozen=True)
class _GPFit(Fit):
    """`fixed` has the scores with the hyperparameters as they are.

    Their `search` is kept if they rest on so few rows that each one influences them.
    """

    fixed: Loo
    search: Search | None
    inference: Inference
    grouped: bool = False

    @property
    def leaves_groups_out(self) -> bool:
        return self.grouped

    def leave_one_out(self, data: Data) -> Loo:
        if self.search is None:
            return self.fixed
        with one_blas_thread():
            return with_hyperparameters_left_out(self.fixed, self.search, self.inference, data)


# --------------------------------------------------------------------------------------------------
# Fitting an ordinal Gaussian process.

MOST_EXACT_ROWS = 1500
N_INDUCING = 400
_MOST_SEARCH_ROWS = 8000
_PILOT_POINTS = 120
_FEWEST_PILOTED_ROWS = 700
# With fewer rows than this for each length scale, a row has so much say in them that only a refit
# can leave it out. With more than the second figure for each hyperparameter, its say is too small
# to matter.
_ROWS_PER_LENGTH_SCALE = 15
_ROWS_TO_IGNORE_A_HYPERPARAMETER = 200


@dataclass(frozen=True)
class GPModel(Model):
    """With `per_input`, each input has its own length scale. `n_inducing` of None is by size.

    Inducing points are made up. If it `may_be_exact`, no more rows than points are used themselves,
    unless they come in groups.
    """

    inference: Inference = laplace
    per_input: bool = False
    n_inducing: int | None = None
    may_be_exact: bool = True

    def fit(self, rng: np.random.Generator, data: Data) -> Fit:
        with one_blas_thread(), progress.task("Fitting the Gaussian process") as update:
            return self._fit(rng, data, update)

    def piloted(self, data: Data) -> Self:
        if len(data.y) < _FEWEST_PILOTED_ROWS or self.may_be_exact:
            return self
        return replace(self, inference=laplace, n_inducing=min(self._rank(data)[0], _PILOT_POINTS))

    def memory(self, data: Data) -> float:
        n_rows = len(data.y)
        rank, _ = self._rank(data)
        search = 5 * min(n_rows, _MOST_SEARCH_ROWS) * rank + 8 * rank**2
        return 8.0 * (n_rows * (rank + 2 * n_features(data) + 35) + search)

    def _rank(self, data: Data) -> tuple[int, bool]:
        """How many points span the covariance, and whether they are the rows."""
        n_rows = len(data.y)
        may_be_exact = self.may_be_exact and data.group is None
        usual = n_rows if may_be_exact and n_rows <= MOST_EXACT_ROWS else N_INDUCING
        rank = min(n_rows if may_be_exact else 2 * n_rows, self.n_inducing or usual)
        return rank, may_be_exact and rank == n_rows

    def _fit(self, rng: np.random.Generator, data: Data, update: progress.Update) -> Fit:
        data, groups = with_groups(data)
        features = learn_features(data)
        few = subsample(rng, data, _MOST_SEARCH_ROWS)
        x = features(few.x)
        rank, is_exact = self._rank(few)
        inducing = None if is_exact else synthetic_points(rng, x, few.group, rank)
        sources = features.source if self.per_input else None
        searched = groups and Groups.of(few)
        weight = searched.row_weight if searched else few.weight
        search = Search(x, few.y, weight, data.n_classes, inducing, sources, searched)

        # Laplace's method comes first, as a quick start for any other.
        for stage, method in enumerate(dict.fromkeys([laplace, self.inference])):
            converged = search.climb(method)
            update(0.4 * (stage + 1))
        hyper = search.unpack(search.point)
        groups = searched and groups
        weight = groups.row_weight if groups else data.weight
        solver = hyper.solver(x if few is data else features(data.x), inducing, groups)
        start = search.sites if few is data else None
        evidence = self.inference(solver, data.y, weight, hyper.cuts, start)

        basis = solver.low_rank()
        sites = Sites(*(weight * each for each in evidence.sites))
        basis.condition(sites.precision)
        root = dtrtri(basis.factor, lower=True)[0].T
        if inducing is not None and ROWS_A_DIRECTION * rank > len(data.y):
            root = blurred_root(np.eye(rank) - root @ root.T, len(data.y))
        # A new group's intercept only adds to the noise, in whose units the posterior is.
        posterior = GPPosterior(
            features,
            hyper.scale,
            hyper.amplitude / hyper.noise,
            hyper.cuts / hyper.noise,
            basis.inducing,
            basis.whiten * hyper.noise,
            basis.mean(sites.shift),
            root,
            evidence.value,
            int(rng.integers(2**32)),
            at_rows=inducing is None,
        )
        notes = []
        if len(data.y) > MOST_EXACT_ROWS and self.n_inducing is None:
            notes.append(f"The table is large, so {rank} inducing points stand for its rows.")
        if data.n_classes > 2:
            score = basis.phi @ posterior.mean / hyper.noise
            # Rows of one group repeat each other's labels, the more so the more the groups differ.
            alike = (1 - hyper.noise**-2) ** 2
            sizes = np.bincount(groups.group, groups.within)[groups.group] if groups else 1
            cases = replace(data, weight=data.weight / (1 + alike * np.maximum(sizes - 1, 0)))
            posterior = UnsureCutsPosterior.of(posterior, cases, score)
        converged = converged and evidence.converged
        verdict = optimised(converged, "the length scale, noise and cut points", tuple(notes))
        if Groups.of(data):
            return _GPFit(
                posterior,
                verdict,
                with_groups_left_out(basis, data, hyper, sites),
                None,
                self.inference,
                True,
            )
        fixed = with_hyperparameters_fixed(basis, data, hyper.cuts, evidence.sites)
        n_cases = data.weight.sum()
        influences = few is data and len(search.point) * _ROWS_TO_IGNORE_A_HYPERPARAMETER >= n_cases
        if search.n_own * _ROWS_PER_LENGTH_SCALE > n_cases:
            fixed = fixed._replace(reliable=np.zeros_like(fixed.reliable))
            influences = False
        return _GPFit(posterior, verdict, fixed, search if influences else None, self.inference)
