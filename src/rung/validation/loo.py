"""Leave-one-out scores for the rows as the user gave them."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from rung.core import parallel
from rung.core.data import mean_and_error, row_hashes
from rung.core.errors import ConvergenceWarning
from rung.core.progress import shown
from rung.estimators import options
from rung.estimators.sizing import check_memory
from rung.stack.scores import checked_loo
from rung.tables.training import encode_training, unmerged


@dataclass(frozen=True)
class LeaveOneOut:
    """`log_scores` has the log probability of each row's label; NaN for a row of weight 0.

    `unreliable` is the share of the weight whose approximate scores were kept though in doubt.
    """

    log_loss: float
    log_loss_se: float
    method: str
    unreliable: float
    log_scores: np.ndarray


def leave_one_out(model: Any, X: Any, y: Any, sample_weight: Any = None) -> LeaveOneOut:
    """Fits a copy of `model`, and scores each row as if one unit of its weight had been left out.

    Sampled models use importance sampling and the others a closed form. Where more than a tenth
    of those scores are unreliable, five-fold refits replace them. A stack's weights are chosen on
    these same scores, which flatters it a little; `compare` does not.
    """
    model = clone(model)
    training = encode_training(X, y, sample_weight, getattr(model, "order", None), model._ordered)
    rng, data = options.generator(model.random_state), training.data
    check_memory(model, data, training.labels)
    fitter = partial(model._fit, labels=training.labels)
    with shown(model.progress), parallel.one_blas_thread():
        fit = fitter(rng, data)
        loo = checked_loo(rng, data, fit, fitter)
    if not fit.diagnostics.converged:
        warnings.warn(str(fit.diagnostics), ConvergenceWarning, stacklevel=2)
    rows, kept = unmerged(training.schema, training.labels, X, y, sample_weight)
    own, merged_rows = (pd.MultiIndex.from_arrays([d.y, row_hashes(d.x)]) for d in (rows, data))
    log_scores = np.full(len(kept), np.nan)
    log_scores[kept] = loo.log_score[merged_rows.get_indexer(own)]
    unreliable = float(np.average(~loo.reliable, weights=data.weight))
    return LeaveOneOut(
        *mean_and_error(-loo.log_score, data.weight), loo.method, unreliable, log_scores
    )
