"""Left-out scores of any model: cheap where that is reliable, by refitting where not."""

from dataclasses import replace

import numpy as np

from rung.core.data import Data, effective_size, representative
from rung.core.model import Fit, Model
from rung.core.posterior import Posterior, mean_proba, sampled_loo
from rung.core.sets import ConformalScores
from rung.inference.importance import Loo
from rung.runtime import deadline
from rung.validation.folds import deal_folds

N_FOLDS = 5
# Of fewer cases, a fit without a fifth is clearly worse than the whole, so there are more folds.
_FEW_CASES = 75
# While no more of the weight than this is unreliable, the mean score is not worth five refits.
TOLERATED = 0.1
# Refits give only mean probabilities, which need far less sampling than intervals do.
REFIT_EFFORT = 0.1
# Sets need the scores of only so many rows, and are worth more refits only below so many units.
_ROWS_FOR_SETS = 2000
_UNITS_FOR_SETS = 600
_MOST_ROWS_ALL_SCORED = 5000


def checked_loo(rng: np.random.Generator, data: Data, fit: Fit, model: Model) -> Loo:
    """`fit`'s own scores. If many are unreliable, K-fold refits of `model` replace those."""
    own = _own_loo(data, fit)
    if _is_reliable(own, data):
        return own
    n_folds = N_FOLDS if data.cases.sum() >= _FEW_CASES else 2 * N_FOLDS
    folds = deal_folds(rng, data, n_folds, stratified=False)
    total = _refitted(rng, data, model, folds, ~own.reliable)
    method = f"{len(folds)}-fold" + ("" if data.group is None else ", in whole groups")
    method = f"{own.method} and {method}" if own.reliable.any() else method
    log_score = np.where(own.reliable, own.log_score, total / data.weight)
    return Loo(log_score, np.ones(len(data.y), dtype=bool), method)


def scores_for_sets(data: Data, fit: Fit, model: Model) -> ConformalScores:
    """As `checked_loo`, but of no more rows than a threshold needs."""
    if fit.left_out:
        return fit.left_out()
    rows = data
    if len(data.y) > _MOST_ROWS_ALL_SCORED and data.group is None and fit.posterior.has_draws:
        rows = representative(data, _ROWS_FOR_SETS)
        own = sampled_loo(fit.posterior, rows)
    else:
        own = _own_loo(data, fit)
    if _is_reliable(own, rows):
        return _worth_no_more_than(data, ConformalScores.of(rows, own.log_score))
    rng = np.random.default_rng(0)
    folds = deal_folds(rng, data, N_FOLDS, stratified=False)
    share = _UNITS_FOR_SETS / effective_size(data.weight, data.clusters)
    folds = folds[: int(np.ceil(len(folds) * share))]
    held = folds.sum(axis=0)
    total = _refitted(rng, data, model.quicker(REFIT_EFFORT), folds, held > 0)
    return ConformalScores.of(data.reweighted(held), total[held > 0] / held[held > 0])


def scores_by_importance(posterior: Posterior, data: Data) -> ConformalScores:
    """For a model of few parameters, which no one row moves much."""
    rows = representative(data, _ROWS_FOR_SETS)
    return _worth_no_more_than(
        data, ConformalScores.of(rows, sampled_loo(posterior, rows).log_score)
    )


def _worth_no_more_than(data: Data, scores: ConformalScores) -> ConformalScores:
    return replace(scores, n_units=min(scores.n_units, effective_size(data.weight, data.clusters)))


def _own_loo(data: Data, fit: Fit) -> Loo:
    """Where rows come in groups, a row's own score rests on the rest of its group."""
    if fit.loo and (data.group is None or fit.leaves_groups_out):
        return fit.loo()
    return Loo(np.zeros(len(data.y)), np.zeros(len(data.y), dtype=bool), "")


def _is_reliable(loo: Loo, data: Data) -> bool:
    return bool(np.average(~loo.reliable, weights=data.weight) <= TOLERATED)


def _refitted(
    rng: np.random.Generator, data: Data, model: Model, folds: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """Each `wanted` row's log scores in the folds that hold it, times the weight that they hold."""
    total = np.zeros(len(data.y))
    for index, held in enumerate(folds):
        rows = np.flatnonzero((held > 0) & wanted)
        if len(rows):
            deadline.check()
            with deadline.share(1 / (len(folds) - index + 1)):
                refit = model.fit(rng, data.reweighted(data.weight - held))
            if refit.diagnostics.interrupted:
                raise KeyboardInterrupt
            p = mean_proba(refit.posterior, data.x[rows], 1)[np.arange(len(rows)), data.y[rows]]
            total[rows] += held[rows] * np.log(np.maximum(p, 1e-300))
    return total
