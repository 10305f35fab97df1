"""Fitting an ordinal Gaussian process."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dtrtri

from rung.core.data import Data
from rung.core.diagnostics import optimised
from rung.core.features import learn_features, n_features
from rung.core.folds import subsample
from rung.core.loo import Loo
from rung.core.model import Fit, Model
from rung.core.points import stand_ins
from rung.models.gp.hyper import Inference, Search
from rung.models.gp.inference import laplace
from rung.models.gp.loo import with_hyperparameters_fixed, without_their_say
from rung.models.gp.posterior import (
    ROWS_A_DIRECTION,
    GPPosterior,
    UnsureCutsPosterior,
    blurred_root,
)
from rung.runtime import progress
from rung.runtime.parallel import one_blas_thread

MOST_EXACT_ROWS = 1500
N_INDUCING = 400
_MOST_SEARCH_ROWS = 8000
# With fewer rows than this for each length scale, a row has so much say in them that only a refit
# can leave it out. With more than the second figure for each hyperparameter, its say is too small
# to matter.
_ROWS_PER_LENGTH_SCALE = 15
_ROWS_TO_IGNORE_A_HYPERPARAMETER = 200


@dataclass(frozen=True)
class GPModel(Model):
    """With `per_input`, each input has its own length scale. `n_inducing` of None is by size.

    Inducing points are made up. If it `may_be_exact`, no more rows than points are used themselves.
    """

    inference: Inference = laplace
    per_input: bool = False
    n_inducing: int | None = None
    may_be_exact: bool = True

    def fit(self, rng: np.random.Generator, data: Data) -> Fit:
        with one_blas_thread(), progress.task("Fitting the Gaussian process") as update:
            return self._fit(rng, data, update)

    def memory(self, data: Data) -> float:
        n_rows = len(data.y)
        rank = self._rank(n_rows)
        search = 5 * min(n_rows, _MOST_SEARCH_ROWS) * rank + 8 * rank**2
        return 8.0 * (n_rows * (rank + 2 * n_features(data) + 35) + search)

    def _rank(self, n_rows: int) -> int:
        """How many points span the covariance."""
        most = n_rows if self.may_be_exact else 2 * n_rows
        return min(most, self.n_inducing or (N_INDUCING if n_rows > MOST_EXACT_ROWS else n_rows))

    def _fit(self, rng: np.random.Generator, data: Data, update: progress.Update) -> Fit:
        features = learn_features(data)
        few = subsample(rng, data, _MOST_SEARCH_ROWS)
        x = features(few.x)
        rank = self._rank(len(x))
        inducing = (
            stand_ins(rng, x, few.group, rank) if rank < len(x) or not self.may_be_exact else None
        )
        groups = features.source if self.per_input else None
        search = Search(x, few.y, few.weight, data.n_classes, inducing, groups)

        # Laplace's method comes first, as a quick start for any other.
        for stage, method in enumerate(dict.fromkeys([laplace, self.inference])):
            converged = search.climb(method)
            update(0.4 * (stage + 1))
        hyper = search.unpack(search.point)
        solver = hyper.solver(x if few is data else features(data.x), inducing)
        start = search.sites if few is data else None
        evidence = self.inference(solver, data.y, data.weight, hyper.cuts, start)

        basis = solver.low_rank()
        basis.condition(data.weight * evidence.sites.precision)
        root = dtrtri(basis.factor, lower=True)[0].T
        if inducing is not None and ROWS_A_DIRECTION * rank > len(data.y):
            root = blurred_root(np.eye(rank) - root @ root.T, len(data.y))
        posterior = GPPosterior(
            features,
            hyper.scale,
            hyper.amplitude,
            hyper.cuts,
            basis.inducing,
            basis.whiten,
            basis.mean(data.weight * evidence.sites.shift),
            root,
            evidence.value,
            int(rng.integers(2**32)),
            at_rows=inducing is None,
        )
        notes = []
        if inducing is not None and self.n_inducing is None:
            notes.append(
                f"The table is large, so {len(inducing)} inducing points stand for its rows."
            )
        if data.n_classes > 2:
            score = basis.times(basis.weights(data.weight * evidence.sites.shift))
            posterior = UnsureCutsPosterior.of(posterior, data, score)
        converged = converged and evidence.converged
        verdict = optimised(converged, "the length scale, noise and cut points", tuple(notes))
        fixed = with_hyperparameters_fixed(basis, data, hyper.cuts, evidence.sites)

        def loo() -> Loo:
            n_cases = data.weight.sum()
            if search.n_own * _ROWS_PER_LENGTH_SCALE > n_cases:
                return fixed._replace(reliable=np.zeros_like(fixed.reliable))
            if few is not data or len(search.point) * _ROWS_TO_IGNORE_A_HYPERPARAMETER < n_cases:
                return fixed
            with one_blas_thread():
                return without_their_say(fixed, search, self.inference, data)

        return Fit(posterior, verdict, loo)
