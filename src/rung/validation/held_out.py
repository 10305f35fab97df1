"""Held-out scores of any model: from its own fit where that is reliable, and else by refits."""

from dataclasses import replace

import numpy as np

from rung.core.data import Data, effective_size, representative
from rung.core.model import Fit, HeldOut, Model
from rung.core.posterior import Posterior, sampled_loo
from rung.inference.importance import Loo
from rung.runtime import deadline
from rung.validation.folds import Folds

N_FOLDS = 5
# Of fewer cases, a fit without a fifth is clearly worse than the whole, so there are more folds.
_FEW_CASES = 75
# Refits give only mean probabilities, which need far less sampling than intervals do.
REFIT_EFFORT = 0.1
# While no more of the weight than this is unreliable, the mean score is not worth five refits.
_TOLERATED = 0.1
# Of a table with more rows than the first, importance sampling scores as many cases as the second.
_MOST_ROWS_ALL_SCORED = 5000
_SAMPLED_CASES = 2000
# Folds are refitted until they have held out so many independent cases or groups.
_REFITTED_UNITS = 600


def held_out_scores(model: Model, fit: Fit, data: Data) -> HeldOut:
    """The last step of the `fit` of `model` to `data`. It scores enough rows, not always all."""
    if (own := fit.held_out(data)) is not None:
        return own
    if len(data.y) > _MOST_ROWS_ALL_SCORED and data.group is None and fit.posterior.has_draws:
        sampled, reliable = _of_sample(fit.posterior, data)
        if reliable:
            return sampled
    elif _is_reliable(loo := own_loo(data, fit), data):
        return HeldOut.of(data, loo)
    rng = np.random.default_rng(0)
    folds = Folds.deal(rng, data, N_FOLDS, stratified=False)
    share = _REFITTED_UNITS / effective_size(data.weight, data.clusters)
    folds = folds.first(int(np.ceil(len(folds) * share)))
    log_score, proba = _refitted(rng, model.quicker(REFIT_EFFORT), folds)
    held = folds.held.sum(axis=0)
    loo = Loo(log_score[held > 0], held[held > 0] > 0, folds.method, proba[held > 0])
    return HeldOut.of(data.reweighted(held), loo)


def common_folds(data: Data, usual: int = N_FOLDS) -> Folds:
    """They depend on the table alone, so that chance does not favour one of a stack's members."""
    n_folds = usual if data.cases.sum() >= _FEW_CASES else 2 * N_FOLDS
    return Folds.deal(np.random.default_rng(0), data, n_folds, stratified=False)


def checked_loo(rng: np.random.Generator, data: Data, fit: Fit, model: Model) -> Loo:
    """Every row's score. If many of the fit's own are unreliable, refits replace those."""
    own = own_loo(data, fit)
    if _is_reliable(own, data):
        return own
    folds = common_folds(data)
    needed = folds.held[:, ~own.reliable].any(axis=1)
    log_score, proba = _refitted(rng, model, replace(folds, held=folds.held[needed]))
    return own.or_else(Loo(log_score, np.ones(len(data.y), dtype=bool), folds.method, proba))


def by_importance_sampling(posterior: Posterior, data: Data) -> HeldOut:
    """Of all the rows if they are few, and otherwise of a sample of the cases.

    It has no predictions if it is of a sample, or many scores are unreliable.
    """
    return _of_sample(posterior, data)[0]


def _of_sample(posterior: Posterior, data: Data) -> tuple[HeldOut, bool]:
    """With whether the scores are reliable."""
    rows = representative(data, _SAMPLED_CASES)
    loo = sampled_loo(posterior, rows)
    found = HeldOut.of(rows, loo)
    n_units = min(found.conformal.n_units, effective_size(data.weight, data.clusters))
    conformal = replace(found.conformal, n_units=n_units)
    reliable = _is_reliable(loo, rows)
    found = replace(found, conformal=conformal)
    return found if reliable and rows is data else found.as_rough(), reliable


def own_loo(data: Data, fit: Fit) -> Loo:
    """None of it is reliable where a row's score would rest on the rest of its group."""
    if (data.group is None or fit.leaves_groups_out) and (loo := fit.leave_one_out(data)):
        return loo
    return Loo(np.zeros(len(data.y)), np.zeros(len(data.y), dtype=bool), "")


def _is_reliable(loo: Loo, data: Data) -> bool:
    return bool(np.average(~loo.reliable, weights=data.weight) <= _TOLERATED)


def _refitted(
    rng: np.random.Generator, model: Model, folds: Folds
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's log score and (row, class) probabilities, by refits that share the time left."""
    log_scores = []
    probas = []
    for fold, held in enumerate(folds.held):
        deadline.check()
        with deadline.share(1 / (len(folds) - fold + 1)):
            proba, _ = folds.refit(rng, model, fold)
        own = proba[np.arange(len(proba)), folds.data.y[held > 0]]
        log_scores.append(np.log(np.maximum(own, 1e-300)))
        probas.append(proba)
    return folds.by_row(log_scores), folds.by_row(probas)
