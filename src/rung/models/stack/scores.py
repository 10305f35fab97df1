"""Leave-one-out scores of any model: cheap where that is reliable, by refitting where not."""

import numpy as np

from rung.core.data import Data
from rung.core.folds import unit_folds
from rung.core.loo import Loo
from rung.core.model import Fit, Model
from rung.core.summaries import mean_proba

N_FOLDS = 5
# While no more of the weight than this is unreliable, the mean score is not worth five refits.
TOLERATED = 0.1


def checked_loo(rng: np.random.Generator, data: Data, fit: Fit, model: Model) -> Loo:
    """`fit`'s own scores. If many are unreliable, K-fold refits of `model` replace those."""
    n_rows = len(data.y)
    own = fit.loo() if fit.loo else Loo(np.zeros(n_rows), np.zeros(n_rows, dtype=bool), "")
    if np.average(~own.reliable, weights=data.weight) <= TOLERATED:
        return own
    total = np.zeros(n_rows)
    for held in unit_folds(rng, data.y, data.weight, N_FOLDS):
        rows = np.flatnonzero((held > 0) & ~own.reliable)
        if len(rows):
            p = mean_proba(
                model.fit(rng, data.reweighted(data.weight - held)).posterior, data.x[rows], 1
            )
            total[rows] += held[rows] * np.log(
                np.maximum(p[np.arange(len(rows)), data.y[rows]], 1e-300)
            )
    method = f"{own.method} and {N_FOLDS}-fold" if own.reliable.any() else f"{N_FOLDS}-fold"
    log_score = np.where(own.reliable, own.log_score, total / data.weight)
    return Loo(log_score, np.ones(n_rows, dtype=bool), method)
