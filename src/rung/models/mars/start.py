"""Where a chain begins."""

import numpy as np
from scipy.special import logit, ndtri

from rung.models.mars import state as s
from rung.models.mars.columns import build_columns
from rung.models.mars.problem import Problem
from rung.models.mars.workspace import Workspace

_RATE, _NOISE = 10.0, 1e-3


def without_terms(problem: Problem, space: Workspace) -> None:
    """Gives a new workspace the intercepts or cut points that match the class frequencies."""
    rows, prior, state = problem.rows, problem.prior, space.state
    state.rate[0] = _RATE
    state.linear_precision[0] = prior.linear_shape / prior.linear_rate
    state.noise[0] = _NOISE if prior.noise_weight else 0
    sizes = (len(problem.inputs), problem.max_interaction, len(prior.degrees))
    state.choices[:] = np.concatenate([np.arange(1, size + 1) / max(size, 1) for size in sizes])
    shares = prior.noise_shares
    if rows.family == s.SOFTMAX:
        scores = np.log(shares) - (np.log(shares[0]) if rows.reference else np.log(shares).mean())
        space.point.coef[:, 0] = scores[rows.reference :]
    else:
        quantile = logit if rows.family == s.ORDINAL_LOGIT else ndtri
        state.cuts[:] = quantile(np.cumsum(shares)[:-1])
    linear = state.factors[:, 1 : prior.n_fixed]
    linear["degree"] = s.STRAIGHT
    linear["kind"][:, :, 0], linear["input"][:, :, 0] = s.ABOVE, problem.linear
    fill_in(problem, space)


def fill_in(problem: Problem, space: Workspace) -> bool:
    """Computes the columns and scores of a workspace's terms. False if the prior excludes one."""
    state = space.state
    allowed = build_columns(problem.rows, problem.prior, state)
    for score, coef in enumerate(space.point.coef.astype(np.float32)):
        block = score * problem.n_blocks // problem.n_scores
        k, fixed = state.size[block], coef[: problem.prior.n_fixed]
        fixed[fixed * problem.prior.fixed_signs < 0] = 0
        space.point.eta[score] = space.trial.eta[score] = coef[:k] @ state.columns[block, :k]
    return allowed
