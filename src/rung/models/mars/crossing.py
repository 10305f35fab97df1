"""The crossing sampler, for tables of modest size.

Its main move is Hamiltonian Monte Carlo on a block's coefficients, during which a term is replaced
by one from the prior whenever its coefficient crosses zero. The scores do not jump at a crossing,
and the reversed trajectory would meet the same terms in the opposite order, so the trajectory is
accepted as any other. docs/mars.md gives the coordinates.

That renews the weak terms. The coefficients of strong ones never come near zero, so *local moves*
follow, which change one term's knots or inputs, or the number of terms. They leave the other terms
alone, and so need no pass over the columns.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from rung.inference.hamiltonian import LEAPFROG, integrate
from rung.inference.metropolis import accept_and_adapt, new_tuning
from rung.models.mars.algebra import add_scaled, combine, copy, dot, fill, project, row_dot
from rung.models.mars.curvature import RowMoments, Subsample, sample_column, update_moments
from rung.models.mars.likelihood import copy_point, evaluate, log_likelihood, set_up_block
from rung.models.mars.priors import (
    coef_penalty,
    draw_coefficient,
    draw_sign,
    fixed_precision,
    is_active,
    scale_of,
)
from rung.models.mars.problem import Problem
from rung.models.mars.sampler import GradientSampler, end_sweep, may_sweep
from rung.models.mars.shared_moves import SharedMoves, make_shared_moves
from rung.models.mars.state import LAPLACE, Point, Prior, Segment, State, Workspace, aligned
from rung.models.mars.terms import (
    BIRTH,
    DEATH,
    SavedTerms,
    TermChange,
    apply_change,
    change_tuning,
    draw_term,
    propose_change,
    restore_terms,
    save_terms,
    total_terms,
    uniform_index,
    weighted_index,
)
from rung.runtime.compiled import compiled, inlined, inner

# A sweep makes all its moves this many times.
_ROUNDS = 2
_SAMPLED_ROWS_PER_FIXED_SLOT = 6
_TRAJECTORY_LENGTH = 1.7
_LONGEST_STEP = 0.7
_MOST_STEPS = 60
# The share of each of the `CHANGES` among the local moves that keep the number of terms.
_LOCAL_SHARES = (0, 0, 0, 0.4, 0.4, 0.1, 0.1)
# One local move in so many is a birth or a death.
_RESIZE_EVERY = 5
# Local moves keep pace with the cost of a trajectory: there is one for so many terms times steps.
_COST_PER_LOCAL_MOVE = 25
_FEWEST_LOCAL_MOVES = 10

inner(integrate)


class Trajectory(NamedTuple):
    """The arrays of the Hamiltonian move.

    A term's position is its coefficient over the prior's scale. A fixed slot's position is its
    coefficient plus its `overlap`, which leaves it nearly independent of the terms.
    """

    tuning: np.ndarray  # (block,)
    position: np.ndarray  # (slot,)
    momentum: np.ndarray  # (slot,)
    force: np.ndarray  # (slot,): the rate at which the momentum changes.
    overlap: np.ndarray  # (slot,): the fixed slots' coefficients that best imitate the terms' sum.
    fixed_coef: np.ndarray  # (fixed slot,), as scratch space.
    sampled: np.ndarray  # (sampled row,), as scratch space.
    projector: np.ndarray  # (block, fixed slot, sampled row): regresses on the fixed slots.
    covariance_root: np.ndarray  # (block, fixed slot, fixed slot): R'R is their covariance.
    subsample: Subsample
    saved: SavedTerms


class LocalMoves(NamedTuple):
    tuning: np.ndarray  # For each of the `CHANGES`.
    kinds: np.ndarray  # Their cumulative probabilities.
    number: np.ndarray  # (block,): how many follow each trajectory.
    row_share: np.ndarray  # (block, row): regresses on the intercept's column, by curvature.
    term_chances: np.ndarray  # (slot,): the cumulative probabilities of altering each term.


class CrossingMoves(NamedTuple):
    shared: SharedMoves
    moments: RowMoments
    trajectory: Trajectory
    local: LocalMoves
    n_first_terms: int  # How many a block starts with.


class _CrossingSystem(NamedTuple):
    """What the integrator hands to `_kick` and `_drift`."""

    rng: Generator
    space: Workspace
    trajectory: Trajectory
    block: int
    stop: np.ndarray


@compiled
def _sweep(rng: Generator, space: Workspace, moves: CrossingMoves, segment: Segment) -> None:
    state = space.state
    stop = segment.stop
    while may_sweep(state, segment):
        is_first = segment.counters[0]["sweeps"] == 0
        is_empty = is_first and total_terms(state.size, space.prior.n_fixed) == 0
        for turn in range(_ROUNDS):
            if turn or not is_empty:
                make_shared_moves(rng, space, moves.shared)
            else:
                _draw_first_terms(rng, space, moves.n_first_terms)
            for block in range(len(state.size)):
                set_up_block(space, block)
                _move_along_trajectory(rng, space, moves.trajectory, block, stop)
                update_moments(space, moves.moments, block)
                _make_local_moves(rng, space, moves.local, block, stop)
                if stop[0]:
                    return
        end_sweep(space, segment)


class CrossingSampler(GradientSampler):
    """It needs a block for each score, so that a term has a single coefficient."""

    name = "crossing"
    kernel = staticmethod(_sweep)
    moves: CrossingMoves

    def __init__(self, problem: Problem, slots: int) -> None:
        super().__init__(problem, slots)
        state = self.space.state
        n_blocks = problem.n_blocks
        n_fixed = problem.prior.n_fixed
        subsample = Subsample.of(self.space, 32 + _SAMPLED_ROWS_PER_FIXED_SLOT * n_fixed)
        n_sampled = subsample.row.shape[1]
        trajectory = Trajectory(
            tuning=new_tuning(*["crossing"] * n_blocks, target=0.7),
            position=np.zeros(slots),
            momentum=np.zeros(slots),
            force=np.zeros(slots),
            overlap=np.zeros(slots),
            fixed_coef=np.zeros(n_fixed),
            sampled=aligned(n_sampled),
            projector=aligned(n_blocks, n_fixed, n_sampled),
            covariance_root=np.zeros((n_blocks, n_fixed, n_fixed)),
            subsample=subsample,
            saved=SavedTerms.of(state),
        )
        local = LocalMoves(
            tuning=change_tuning(),
            kinds=np.cumsum(_LOCAL_SHARES),
            number=np.zeros(n_blocks, int),
            row_share=aligned(n_blocks, len(problem.rows.weight)),
            term_chances=np.zeros(slots),
        )
        self.moves = CrossingMoves(
            SharedMoves.of(self.space),
            RowMoments.of(self.space),
            trajectory,
            local,
            problem.usual_terms,
        )

    def adapt(self, rng: Generator) -> None:
        super().adapt(rng)
        _, moments, trajectory, local, _ = self.moves
        prior = self.space.prior
        state = self.space.state
        subsample = trajectory.subsample
        subsample.redraw(rng, moments)
        ridge = np.diag([fixed_precision(prior, state, slot) for slot in range(prior.n_fixed)])
        for block, curvature in enumerate(moments.curvature):
            fixed = state.columns[block, : prior.n_fixed]
            sampled = fixed[:, subsample.row[block]] * subsample.root[block].astype(float)
            trajectory.projector[block] = np.linalg.solve(sampled @ sampled.T + ridge, sampled)
            whole = fixed * np.sqrt(curvature, dtype=float)
            precision_root = np.linalg.cholesky(whole @ whole.T + ridge)
            trajectory.covariance_root[block] = np.linalg.inv(precision_root)
            local.row_share[block] = curvature * fixed[0] / (curvature @ fixed[0] ** 2 + 1e-3)
        n_terms = np.maximum(state.size, self.problem.usual_terms)
        local.number[:] = _FEWEST_LOCAL_MOVES + self._n_steps() * n_terms // _COST_PER_LOCAL_MOVE

    def growth(self) -> np.ndarray:
        return _ROUNDS * (self.moves.local.number // _RESIZE_EVERY) + self.problem.usual_terms

    def work_per_sweep(self) -> float:
        """The constants stand for the costs of calls, and of a row's likelihood."""
        n_rows = len(self.space.rows.weight)
        k = self.space.state.size
        step = (n_rows + len(self.moves.trajectory.sampled)) * (k + 12) + 200 * k
        term = 8 * n_rows + 4000
        local = self.moves.local.number * (term + 16 * n_rows)
        block = (self._n_steps() + 1) * step + k * term + local
        return float(_ROUNDS * np.sum(block + n_rows * (50 + 8 * len(k))))

    def _n_steps(self) -> np.ndarray:
        return np.array([_n_steps(step) for step in self.moves.trajectory.tuning["step"]])


@inner
def _draw_first_terms(rng: Generator, space: Workspace, n_terms: int) -> None:
    """Starts each block with terms from the prior, since births alone would take long."""
    _, prior, state, current, _, _ = space
    for block in range(len(state.size)):
        for _n in range(n_terms):
            slot = state.size[block]
            sign = draw_sign(rng, prior.monotone)
            if draw_term(rng, space, block, slot, sign):
                coef = draw_coefficient(rng, prior.coef_prior, state.rate[0], sign)
                current.coef[block, slot] = coef
                state.size[block] += 1


@inlined
def _n_steps(step: float) -> int:
    return min(int(_TRAJECTORY_LENGTH / step) + 1, _MOST_STEPS)


@inner
def _move_along_trajectory(
    rng: Generator, space: Workspace, trajectory: Trajectory, block: int, stop: np.ndarray
) -> None:
    """One Hamiltonian move. It leaves all of the current point up to date."""
    rows, prior, state, current, proposed, _ = space
    k = state.size[block]
    tuning = trajectory.tuning[block]
    coef = proposed.coef[block]
    scale = scale_of(prior.coef_prior, state.rate[0])
    tuning["step"] = min(tuning["step"], _LONGEST_STEP)
    step = tuning["step"] * (0.6 + 0.6 * rng.random())
    _evaluate_active(space, current, block, trajectory.fixed_coef)
    save_terms(state, trajectory.saved, block)
    for j in range(k):
        coef[j] = current.coef[block, j]
        proposed.gradient[block, j] = current.gradient[block, j]
        trajectory.momentum[j] = rng.standard_normal()
        trajectory.position[j] = coef[j] / scale
        if j >= prior.n_fixed:
            sample_column(trajectory.subsample, block, j, state.columns[block, j])
    _find_overlap(trajectory, coef, block, k)
    for j in range(prior.n_fixed):
        trajectory.position[j] = coef[j] + trajectory.overlap[j]

    log_ratio = _energy(prior, state, trajectory, current, block)
    system = _CrossingSystem(rng, space, trajectory, block, stop)
    if not integrate(system, _kick, _drift, step, _n_steps(tuning["step"]), LEAPFROG):
        log_ratio = -np.inf
    log_ratio -= _energy(prior, state, trajectory, proposed, block)
    if accept_and_adapt(rng, tuning, log_ratio):
        copy_point(proposed, current, range(block, block + 1), k)
    else:
        restore_terms(rows, prior, state, trajectory.saved, block)


@inner
def _kick(system: _CrossingSystem, time: float) -> None:
    """Moves the momentum along the gradient of the log posterior in the positions."""
    _, space, trajectory, block, _ = system
    _, prior, state, _, proposed, _ = space
    k = state.size[block]
    n_fixed = prior.n_fixed
    scale = scale_of(prior.coef_prior, state.rate[0])
    gradient = proposed.gradient[block]
    force = trajectory.force
    scratch = trajectory.overlap
    for j in range(n_fixed):
        scratch[j] = gradient[j] - fixed_precision(prior, state, j) * proposed.coef[block, j]
        force[j] = dot(trajectory.covariance_root[block, j], scratch, j + 1)
    # A term also moves the fixed slots' coefficients through the overlap, and feels their gradient.
    combine(trajectory.projector[block], scratch, n_fixed, 0, trajectory.sampled)
    fill(scratch, 0.0, k)
    terms = trajectory.subsample.columns[block, n_fixed:]
    project(terms, k - n_fixed, 0, trajectory.sampled, scratch[n_fixed:])
    for j in range(n_fixed, k):
        position = trajectory.position[j]
        of_prior = (1.0 if position > 0 else -1.0) if prior.coef_prior == LAPLACE else position
        force[j] = scale * (gradient[j] - scratch[j]) - of_prior
    add_scaled(time, force, trajectory.momentum, k)


@inner
def _drift(system: _CrossingSystem, time: float, is_last: bool) -> bool:
    """Moves the positions, and replaces each term whose coefficient changes its sign."""
    rng, space, trajectory, block, stop = system
    _, prior, state, _, proposed, _ = space
    k = state.size[block]
    scale = scale_of(prior.coef_prior, state.rate[0])
    coef = proposed.coef[block]
    position = trajectory.position
    momentum = trajectory.momentum
    for j in range(prior.n_fixed, k):
        before = position[j]
        position[j] = before + time * momentum[j]
        coef[j] = scale * position[j]
        if before * position[j] < 0:
            trajectory.saved.changed[j] = True
            if not draw_term(rng, space, block, j, position[j]):
                return False
            sample_column(trajectory.subsample, block, j, state.columns[block, j])
    for j in range(prior.n_fixed):
        add_scaled(time * momentum[j], trajectory.covariance_root[block, j], position, j + 1)
    _find_overlap(trajectory, coef, block, k)
    for j in range(prior.n_fixed):
        coef[j] = position[j] - trajectory.overlap[j]
    _evaluate_active(space, proposed, block, trajectory.fixed_coef)
    return not stop[0]


@inner
def _evaluate_active(space: Workspace, point: Point, block: int, scratch: np.ndarray) -> None:
    """`evaluate`, with any inactive slope of the linear part taken as 0."""
    rows, prior, state, _, _, constants = space
    coef = point.coef[block]
    for j in range(prior.n_fixed):
        scratch[j] = coef[j]
        coef[j] *= is_active(prior, j, coef[j])
    scores = range(block, block + 1)
    evaluate(rows, constants, point, scores, state.columns[block], state.size[block])
    for j in range(prior.n_fixed):
        coef[j] = scratch[j]
        point.gradient[block, j] *= is_active(prior, j, coef[j])


@inner
def _find_overlap(trajectory: Trajectory, coef: np.ndarray, block: int, k: int) -> None:
    n_fixed = len(trajectory.fixed_coef)
    terms = trajectory.subsample.columns[block, n_fixed:]
    combine(terms, coef[n_fixed:], k - n_fixed, 0, trajectory.sampled)
    fill(trajectory.overlap, 0.0, n_fixed)
    project(trajectory.projector[block], n_fixed, 0, trajectory.sampled, trajectory.overlap)


@inner
def _energy(prior: Prior, state: State, trajectory: Trajectory, point: Point, block: int) -> float:
    """The kinetic energy less the log posterior, up to a constant."""
    k = state.size[block]
    total = dot(trajectory.momentum, trajectory.momentum, k) / 2
    for j in range(prior.n_fixed):
        total += fixed_precision(prior, state, j) * point.coef[block, j] ** 2 / 2
    for j in range(prior.n_fixed, k):
        total += coef_penalty(prior.coef_prior, trajectory.position[j])
    return total - point.log_likelihood[0]


@inner
def _make_local_moves(
    rng: Generator, space: Workspace, local: LocalMoves, block: int, stop: np.ndarray
) -> None:
    """First alters terms, and then adds or removes some. It leaves the slopes out of date."""
    rows, prior, state, current, proposed, constants = space
    coef = current.coef[block]
    n_rows = len(rows.weight)
    n_fixed = prior.n_fixed
    # An alteration changes no term's coefficient, so terms may be picked by their sizes.
    chances = local.term_chances[: state.size[block] - n_fixed]
    total = 0.0
    for j in range(len(chances)):
        chances[j] = total = total + abs(coef[n_fixed + j]) + 1e-100
    for j in range(len(chances)):
        chances[j] /= total
    for left in range(local.number[block], 0, -1):
        k = state.size[block]
        resizing = left <= local.number[block] // _RESIZE_EVERY
        kind = BIRTH + uniform_index(rng, 2) if resizing else weighted_index(rng, local.kinds)
        if stop[0] or (kind != BIRTH and k == n_fixed):
            continue
        picked = uniform_index(rng, k - n_fixed) if resizing else weighted_index(rng, chances)
        change = TermChange(kind, block, k, 0 if kind == BIRTH else n_fixed + picked, kind != DEATH)
        sign = draw_sign(rng, prior.monotone) if kind == BIRTH else coef[change.old]
        log_ratio = propose_change(rng, space, change, local.tuning[kind]["step"], sign)
        if log_ratio == -np.inf:
            continue
        coef[k] = coef[change.old]
        if kind == BIRTH:
            coef[k] = draw_coefficient(rng, prior.coef_prior, state.rate[0], sign)
        shift = _propose_score(state.columns[block], current, proposed, change, local.row_share)
        log_ratio += prior.intercept_precision * (coef[0] ** 2 - (coef[0] - shift) ** 2) / 2
        after = log_likelihood(rows, constants, proposed, range(block, block + 1), 0, n_rows)
        if accept_and_adapt(rng, local.tuning[kind], after - current.log_likelihood[0] + log_ratio):
            current.log_likelihood[0] = after
            coef[0] -= shift
            copy(proposed.eta[block], current.eta[block], n_rows)
            apply_change(state, current.coef, change)


@inner
def _propose_score(
    columns: np.ndarray, current: Point, proposed: Point, change: TermChange, share: np.ndarray
) -> float:
    """The score after a local move, in which the intercept keeps the score's mean where it was.

    Returns how far the intercept must fall. The mean weighs rows by their (block, row) `share`.
    """
    _, block, k, old, adds = change
    leaving = np.float32(current.coef[block, old] if old else 0.0)
    entering = np.float32(current.coef[block, k] if adds else 0.0)
    old_column = columns[old]
    new_column = columns[k if adds else old]
    before = current.eta[block]
    after = proposed.eta[block]
    for i in range(len(after)):
        after[i] = entering * new_column[i] - leaving * old_column[i]
    shift = row_dot(after, share[block])
    constant = columns[0]
    for i in range(len(after)):
        after[i] += before[i] - np.float32(shift) * constant[i]
    return shift
