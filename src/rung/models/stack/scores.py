"""Leave-one-out scores of any model: cheap where that is reliable, by refitting where not."""

import numpy as np

from rung.core.data import Data
from rung.core.folds import deal_folds
from rung.core.loo import Loo
from rung.core.model import Fit, Model
from rung.core.summaries import mean_proba
from rung.runtime import deadline

N_FOLDS = 5
# Of fewer cases, a fit without a fifth is clearly worse than the whole, so there are more folds.
_FEW_CASES = 75
# While no more of the weight than this is unreliable, the mean score is not worth five refits.
TOLERATED = 0.1


def checked_loo(rng: np.random.Generator, data: Data, fit: Fit, model: Model) -> Loo:
    """`fit`'s own scores. If many are unreliable, K-fold refits of `model` replace those.

    Where rows come in groups, a row's own score rests on the rest of its group, so none is used.
    """
    n_rows = len(data.y)
    if fit.loo and (data.group is None or fit.leaves_groups_out):
        own = fit.loo()
    else:
        own = Loo(np.zeros(n_rows), np.zeros(n_rows, dtype=bool), "")
    if np.average(~own.reliable, weights=data.weight) <= TOLERATED:
        return own
    n_folds = N_FOLDS if data.cases.sum() >= _FEW_CASES else 2 * N_FOLDS
    total, folds = np.zeros(n_rows), deal_folds(rng, data, n_folds, stratified=False)
    for index, held in enumerate(folds):
        rows = np.flatnonzero((held > 0) & ~own.reliable)
        if len(rows):
            deadline.check()
            with deadline.share(1 / (len(folds) - index + 1)):
                refit = model.fit(rng, data.reweighted(data.weight - held))
            if refit.diagnostics.interrupted:
                raise KeyboardInterrupt
            p = mean_proba(refit.posterior, data.x[rows], 1)[np.arange(len(rows)), data.y[rows]]
            total[rows] += held[rows] * np.log(np.maximum(p, 1e-300))
    method = f"{len(folds)}-fold" + ("" if data.group is None else ", in whole groups")
    method = f"{own.method} and {method}" if own.reliable.any() else method
    log_score = np.where(own.reliable, own.log_score, total / data.weight)
    return Loo(log_score, np.ones(n_rows, dtype=bool), method)
