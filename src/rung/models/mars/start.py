"""Where a chain begins."""

import numpy as np
from scipy.special import logit, ndtri

from rung.models.mars import state as s
from rung.models.mars.columns import build_columns
from rung.models.mars.likelihood import FAR
from rung.models.mars.problem import Problem
from rung.models.mars.workspace import Workspace, aligned, allocate

MIN_JUMPS = 20
# The shares of the seven kinds of jump, in the order of state.MOVES. Reverse moves must match.
_JUMP_SHARES = (0.15, 0.15, 0.2, 0.1, 0.2, 0.1, 0.1)


def without_terms(problem: Problem) -> Workspace:
    """Intercepts or cut points that give the class frequencies."""
    space, rows = allocate(problem, 2 * MIN_JUMPS, {}), problem.rows
    state, shares = space.state, _class_shares(rows)
    state.precision[:, 0] = problem.prior.intercept_precision
    state.rate[0] = problem.first_rate
    sizes = (len(problem.inputs), problem.max_interaction, len(problem.prior.degrees))
    state.choices[:] = np.concatenate([np.arange(1, size + 1) / max(size, 1) for size in sizes])
    if rows.family == s.SOFTMAX:
        scores = np.log(shares) - (np.log(shares[0]) if rows.reference else np.log(shares).mean())
        space.point.coef[:, 0] = scores[rows.reference :]
    else:
        quantile = logit if rows.family == s.ORDINAL_LOGIT else ndtri
        state.cuts[:] = quantile(np.cumsum(shares)[:-1])
    return _with_scores(problem, space)


def carried_over(problem: Problem, old: Workspace) -> Workspace:
    """The terms and coefficients that a chain has reached on fewer rows."""
    kept = {name: a for name, a in old.arrays().items() if name.startswith("state.")}
    del kept["state.columns"], kept["state.term_id"]
    space = allocate(problem, old.slots, kept | {"point.coef": old.point.coef})
    if not build_columns(problem.rows, problem.prior, space.state):
        return without_terms(problem)
    return _with_scores(problem, space)


def first_tuning(
    problem: Problem, space: Workspace, holmes: bool, step_size: float | None
) -> s.Tuning:
    rows = problem.rows
    step = np.full((len(s.MOVES), max(problem.n_blocks, len(rows.class_weight))), 0.1)
    step[s.COEFFICIENTS] = (step_size or 0.1) if holmes else 0.4
    sums, shares = aligned(2, problem.n_scores, len(rows.weight)), _class_shares(rows)
    if rows.family == s.SOFTMAX:
        sums[0] = (shares * (1 - shares))[rows.reference :, None] * rows.weight
    else:
        sums[0] = (0.3 if rows.family == s.ORDINAL_LOGIT else 0.8) * rows.weight
    sums[1] = sums[0] * space.point.eta
    return s.Tuning(
        step,
        np.full(problem.n_blocks, 1 if holmes else MIN_JUMPS),
        np.cumsum(_JUMP_SHARES),
        np.array([0.0 if holmes and step_size else 1.0]),
        sums,
        np.zeros((len(s.MOVES), 2), int),
    )


def _class_shares(rows: s.Rows) -> np.ndarray:
    return (rows.class_weight + 0.5) / (rows.class_weight + 0.5).sum()


def _with_scores(problem: Problem, space: Workspace) -> Workspace:
    """Fills in each row's scores, and sets the likelihood up."""
    rows, state, setup = problem.rows, space.state, space.scratch.rows
    for score, coef in enumerate(space.point.coef.astype(np.float32)):
        block = score * problem.n_blocks // problem.n_scores
        k = state.size[block]
        space.point.eta[score] = space.trial.eta[score] = coef[:k] @ state.columns[block, :k]
    if rows.family == s.SOFTMAX:
        setup[0] = np.where(rows.label == 1, 1, -1)
    else:
        ends = np.concatenate([[-FAR], state.cuts, [FAR]])
        setup[:2] = np.repeat([ends[:-1], ends[1:]], np.diff(rows.class_start), axis=1)
    return space
