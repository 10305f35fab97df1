"""Fitting an ordinal Gaussian process."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpstrf, dtrtri

from rung.core import progress
from rung.core.centres import k_means
from rung.core.data import Data
from rung.core.diagnostics import optimised
from rung.core.features import learn_features, n_features
from rung.core.folds import subsample
from rung.core.parallel import one_blas_thread
from rung.core.posterior import Fit, with_watched_draws
from rung.gp.hyper import Search
from rung.gp.inference import laplace, leave_one_out, propagate
from rung.gp.posterior import GPPosterior
from rung.gp.solvers import Exact, LowRank

MOST_EXACT_ROWS = 1500
N_INDUCING = 400
_MOST_SEARCH_ROWS = 8000
# With fewer, a row has too much say in the length scales for a score that holds them fixed.
_ROWS_PER_LENGTH_SCALE = 15


@dataclass(frozen=True)
class GPSettings:
    propagate: bool = False
    per_input: bool = False
    n_inducing: int | None = None


def fit_gp(rng: np.random.Generator, data: Data, settings: GPSettings) -> Fit:
    with one_blas_thread(), progress.task("Fitting the Gaussian process") as update:
        features = learn_features(data)
        few = subsample(rng, data, _MOST_SEARCH_ROWS)
        x, notes = features(few.x), []
        n_inducing = settings.n_inducing or (N_INDUCING if len(x) > MOST_EXACT_ROWS else len(x))
        inducing = k_means(rng, x, few.weight, n_inducing) if n_inducing < len(x) else None
        groups = features.source if settings.per_input else None
        search = Search(x, few.y, few.weight, data.n_classes, inducing, groups)

        infer = propagate if settings.propagate else laplace
        for stage, method in enumerate(dict.fromkeys([laplace, infer])):
            converged = search.climb(method)
            update(0.4 * (stage + 1))
        hyper = search.unpack(search.point)
        solver = hyper.solver(x if few is data else features(data.x), inducing)
        evidence = infer(
            solver, data.y, data.weight, hyper.cuts, search.sites if few is data else None
        )
        if inducing is not None and settings.n_inducing is None:
            notes.append(
                f"The table is large, so {len(inducing)} inducing points stand for its rows."
            )

        basis = _spanning_rows(solver) if isinstance(solver, Exact) else solver
        basis.condition(data.weight * evidence.sites.precision)
        posterior = GPPosterior(
            features,
            hyper.scale,
            hyper.amplitude,
            hyper.cuts,
            basis.inducing,
            basis.whiten,
            basis.mean(data.weight * evidence.sites.shift),
            dtrtri(basis.factor, lower=True)[0].T,
            evidence.value,
            int(rng.integers(2**32)),
        )
        converged = converged and evidence.converged
        verdict = optimised(converged, "the length scale, noise and cut points", tuple(notes))
        loo = leave_one_out(basis, data.y, data.weight, hyper.cuts, evidence.sites)
        if search.n_own * _ROWS_PER_LENGTH_SCALE > data.weight.sum():
            loo.reliable[:] = False
        return Fit(posterior, with_watched_draws(verdict, posterior, rng, data), lambda: loo)


def gp_bytes(data: Data, settings: GPSettings) -> float:
    n_rows = len(data.y)
    rank = min(n_rows, settings.n_inducing or (N_INDUCING if n_rows > MOST_EXACT_ROWS else n_rows))
    search = 5 * min(n_rows, _MOST_SEARCH_ROWS) * rank + 8 * rank**2
    return 8.0 * (n_rows * (rank + 2 * n_features(data) + 35) + search)


def _spanning_rows(solver: Exact) -> LowRank:
    """The same prior, to a millionth of its variance, on as few of the rows as that takes."""
    _, pivots, rank, _ = dpstrf(solver.covariance, tol=1e-6 * solver.amplitude**2, lower=True)
    return LowRank(solver.x, solver.amplitude, solver.x[pivots[:rank] - 1])
