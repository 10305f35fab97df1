"""The surrogate sampler, for large tables: reversible jumps that a quadratic surrogate guides.

The *surrogate* expands the log likelihood about each row's mean score in warm-up. Its slope is
summed over all rows, and its curvature over a subsample. It shapes three moves:

- A *jump* removes a term, adds one, or both, while the other coefficients make up for it. It is
  screened on the surrogate, and only then tried on the true likelihood (delayed acceptance:
  Christen and Fox, 2005).
- A *batch* is many jumps on the surrogate alone, which the true likelihood then accepts or rejects
  together, in one pass over the columns (surrogate transitions: Liu, 2001).
- With the terms held, all coefficients move by Hamiltonian Monte Carlo, and with their scale.

docs/mars.md derives the formulas, and the comments below give the symbols that it uses.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from rung.inference.hamiltonian import LEAPFROG, integrate
from rung.inference.metropolis import accept_and_adapt, is_accepted, new_tuning, record_attempt
from rung.models.mars.algebra import (
    CHUNK,
    add_scaled,
    combine,
    copy,
    dot,
    factorise,
    fill,
    invert,
    multiply,
    project,
    row_dot,
    solve_lower,
    solve_upper,
)
from rung.models.mars.curvature import RowMoments, Subsample, sample_column, update_moments
from rung.models.mars.likelihood import (
    add_offset,
    copy_point,
    evaluate,
    log_likelihood,
    set_up_block,
    whole_log_likelihood,
)
from rung.models.mars.priors import (
    draw_coefficient,
    draw_precision,
    fixed_precision,
    log_rate_prior,
    stretched_rate,
)
from rung.models.mars.problem import Problem
from rung.models.mars.sampler import GradientSampler, end_sweep, may_sweep
from rung.models.mars.shared_moves import SharedMoves, make_shared_moves
from rung.models.mars.state import (
    Point,
    Prior,
    RowConstants,
    Rows,
    Segment,
    State,
    Workspace,
    aligned,
)
from rung.models.mars.terms import (
    BIRTH,
    DEATH,
    REPLACE,
    SavedTerms,
    TermChange,
    apply_change,
    block_of,
    change_tuning,
    propose_change,
    restore_terms,
    save_terms,
    scores_of,
    uniform_index,
    weighted_index,
)
from rung.runtime.compiled import compiled, inlined, inner

# Inflates the surrogate's diagonal, so that single precision cannot make it indefinite.
RIDGE = 1 + 1e-5
# The subsample has this many rows, plus this share of all rows.
_SUBSAMPLE_ROWS = 1024
_SUBSAMPLE_SHARE = 0.02
# A quarter turn of a Gaussian's orbit gives an independent draw.
_TRAJECTORY_LENGTH = 1.5
_LONGEST_STEP = 0.8
_MOST_STEPS = 12
_JUMPS_PER_TERM = 4
_FEWEST_JUMPS = 20
# The share of each of the `CHANGES` among the jumps. A change and its reverse need equal shares.
_JUMP_SHARES = (0.2, 0.2, 0.16, 0.12, 0.16, 0.08, 0.08)
_LEAST_LOG_SCREEN = -4.0
# Shorter batches gain nothing over exact jumps, whose screen knows the true gradient.
_SHORTEST_BATCH = 8
# So many of the jumps are exact anyway, for the terms that the surrogate describes badly.
_EXACT_SHARE = 0.02
# Where all are exact, each costs more, so a sweep has fewer.
_ALL_EXACT_SHARE = 0.375
_JUMP_SCALARS = np.dtype(
    [
        ("new_curvature", "f8"),  # d: the posterior precision of the entering coefficient.
        ("new_mean", "f8"),  # m: its posterior mean.
        ("old_curvature", "f8"),  # d0: the posterior precision of the leaving coefficient.
        ("coupling", "f8"),  # c: the curvature between the two.
    ]
)

inner(integrate)


class Quadratic(NamedTuple):
    """The surrogate `projection'coef - coef'gram coef / 2`, with the coefficients' normal prior."""

    gram: np.ndarray  # (score, slot, slot): B'WB, for columns B and curvatures W.
    projection: np.ndarray  # (score, slot): B' response.
    precision: np.ndarray  # (score, slot), of each coefficient's prior.
    covariance: np.ndarray  # (score, slot, slot): S, the inverse of gram + diag(precision).


class Surrogate(NamedTuple):
    """The quadratic, and what is needed to extend it to a new term."""

    quadratic: Quadratic
    subsample: Subsample
    response: np.ndarray  # (score, row): the mean slope, plus on the subsample W times eta.


class CoefficientMoves(NamedTuple):
    """The arrays of the two moves that hold the terms fixed."""

    hamiltonian_tuning: np.ndarray  # (block,)
    rescale_tuning: np.ndarray  # (1,)
    momentum: np.ndarray  # (score, slot)
    velocity: np.ndarray  # (score, slot)
    factor: np.ndarray  # (score, slot, slot): the Cholesky factor of gram + diag(precision).
    new_factor: np.ndarray  # (score, slot, slot): that at a proposed scale, or scratch space.


class Compensation(NamedTuple):
    """How the other coefficients make up for a jump, by the surrogate."""

    per_new: np.ndarray  # (score, slot): u, their fall for each unit of the entering coefficient.
    per_old: np.ndarray  # (score, slot): delta, the same for the leaving one.
    gradient: np.ndarray  # (score, slot): G, that of the log posterior.
    scalars: np.ndarray  # (score,) of `_JUMP_SCALARS`.


class Jumps(NamedTuple):
    tuning: np.ndarray  # For each of the `CHANGES`.
    kinds: np.ndarray  # Their cumulative probabilities.
    number: np.ndarray  # (block,): how many a sweep has.
    compensation: Compensation
    saved: SavedTerms  # From before the present batch.


class Batch(NamedTuple):
    """The tuning of batches, and what else is put back when one is rejected."""

    tuning: np.ndarray  # (block,). Its step size is a batch's share of a sweep's jumps.
    size: np.ndarray  # (1,)
    value: np.ndarray  # (1,), of the surrogate.
    coef: np.ndarray  # (score of the block, slot)
    quadratic: Quadratic  # For the scores of one block.


class SurrogateMoves(NamedTuple):
    shared: SharedMoves
    moments: RowMoments
    surrogate: Surrogate
    coefficients: CoefficientMoves
    jumps: Jumps
    batch: Batch


class _SurrogateSystem(NamedTuple):
    """What the integrator hands to `_kick` and `_drift`."""

    rows: Rows
    constants: RowConstants
    point: Point
    quadratic: Quadratic
    moves: CoefficientMoves
    scores: range
    columns: np.ndarray  # (slot, row), of the slots in use.


@compiled
def _sweep(rng: Generator, space: Workspace, moves: SurrogateMoves, segment: Segment) -> None:
    rows, prior, state, current, _, constants = space
    shared, moments, surrogate, coefficients, jumps, batch = moves
    quadratic = surrogate.quadratic
    stop = segment.stop
    while may_sweep(state, segment):
        make_shared_moves(rng, space, shared)
        _draw_precisions(rng, prior, state, current.coef, quadratic.precision)
        _rescale(rng, space, quadratic, coefficients)
        for block in range(len(state.size)):
            scores = scores_of(state.size, current.coef, block)
            columns = state.columns[block, : state.size[block]]
            set_up_block(space, block)
            _refresh_surrogate(surrogate, coefficients, scores, columns)
            evaluate(rows, constants, current, scores, columns, len(columns))
            _move_coefficients(rng, space, quadratic, coefficients, block)
            for score in scores:
                update_moments(space, moments, score)
            batch.tuning[block]["step"] = _batch_share(batch.tuning[block], jumps.number[block])
            n_exact, n_batches, length = _divide_jumps(batch.tuning[block], jumps.number[block])
            # The exact jumps take the first turn, while the true gradient is at hand.
            for turn in range(1 + n_batches):
                if turn:
                    save_terms(state, jumps.saved, block)
                    _open_batch(current, quadratic, batch, scores, state.size[block])
                for _n in range(length if turn else n_exact):
                    if not stop[0]:
                        _jump(rng, space, surrogate, jumps, block, turn == 0)
                if turn:
                    _close_batch(rng, space, surrogate, batch, jumps.saved, block)
                if stop[0]:
                    return
        end_sweep(space, segment)


class SurrogateSampler(GradientSampler):
    name = "surrogate"
    kernel = staticmethod(_sweep)
    moves: SurrogateMoves

    def __init__(self, problem: Problem, slots: int) -> None:
        super().__init__(problem, slots)
        space = self.space
        n_rows = len(problem.rows.weight)
        n_scores = problem.n_scores
        n_blocks = problem.n_blocks
        width = n_scores // n_blocks
        subsample = Subsample.of(space, _SUBSAMPLE_ROWS + int(_SUBSAMPLE_SHARE * n_rows))
        surrogate = Surrogate(_new_quadratic(n_scores, slots), subsample, aligned(n_scores, n_rows))
        coefficients = CoefficientMoves(
            new_tuning(*["coefficients"] * n_blocks, step=0.4, target=0.8),
            new_tuning("rescale"),
            *np.zeros((2, n_scores, slots)),
            *np.zeros((2, n_scores, slots, slots)),
        )
        per_new, per_old, gradient = np.zeros((3, n_scores, slots))
        jumps = Jumps(
            change_tuning(),
            np.cumsum(_JUMP_SHARES),
            np.zeros(n_blocks, int),
            Compensation(per_new, per_old, gradient, np.zeros(n_scores, _JUMP_SCALARS)),
            SavedTerms.of(space.state),
        )
        batch = Batch(
            new_tuning(*["batch"] * n_blocks, target=0.65, gain=2.5),
            size=np.zeros(1, int),
            value=np.zeros(1),
            coef=np.zeros((width, slots)),
            quadratic=_new_quadratic(width, slots),
        )
        self.moves = SurrogateMoves(
            SharedMoves.of(space), RowMoments.of(space), surrogate, coefficients, jumps, batch
        )

    def adapt(self, rng: Generator) -> None:
        super().adapt(rng)
        state = self.space.state
        moments = self.moves.moments
        quadratic, subsample, responses = self.moves.surrogate
        subsample.redraw(rng, moments)
        for score, response in enumerate(responses):
            block = block_of(state.size, responses, score)
            k = state.size[block]
            row = subsample.row[score]
            root = subsample.root[score]
            response[:] = moments.slope[score]
            np.add.at(response, row, root**2 * moments.eta[score, row])
            columns = state.columns[block, :k]
            sampled = (columns[:, row] * root).astype(float)
            quadratic.gram[score, :k, :k] = sampled @ sampled.T * np.where(np.eye(k), RIDGE, 1)
            quadratic.projection[score, :k] = [np.sum(c * response, dtype=float) for c in columns]
        self.moves.jumps.number[:] = np.maximum(_FEWEST_JUMPS, _JUMPS_PER_TERM * state.size)

    def growth(self) -> np.ndarray:
        return 2 * self.moves.jumps.number

    def work_per_sweep(self) -> float:
        """The constants stand for the costs of calls, and of a row's likelihood."""
        moves = self.moves
        n_rows = len(self.space.rows.weight)
        n_sampled = moves.surrogate.subsample.row.shape[1]
        width = len(moves.batch.coef)
        total = 0.0
        for block, k in enumerate(self.space.state.size):
            n_jumps = moves.jumps.number[block]
            n_exact, n_batches, length = _divide_jumps(moves.batch.tuning[block], n_jumps)
            screen = 15_000 + 10 * n_rows + width * (n_sampled * k + 3 * k**2)
            passes = 10 + n_exact + n_batches
            total += (n_exact + n_batches * length) * screen + passes * width * n_rows * (k + 12)
        return total


def _new_quadratic(n_scores: int, slots: int) -> Quadratic:
    gram, covariance = np.zeros((2, n_scores, slots, slots))
    projection, precision = np.zeros((2, n_scores, slots))
    return Quadratic(gram, projection, precision, covariance)


@inner
def _evaluate_surrogate(quadratic: Quadratic, point: Point, scores: range, k: int) -> float:
    """The surrogate's value at `point`, whose gradient it overwrites with its own."""
    total = 0.0
    for score in scores:
        coef = point.coef[score]
        gradient = point.gradient[score]
        projection = quadratic.projection[score]
        multiply(quadratic.gram[score], coef, k, gradient)
        for j in range(k):
            gradient[j] = projection[j] - gradient[j]
        total += (dot(projection, coef, k) + dot(gradient, coef, k)) / 2
    return total


@inner
def _extend_surrogate(surrogate: Surrogate, score: int, slot: int, column: np.ndarray) -> None:
    """Fills in the projection of the new term in `slot`, and its row of the Gram matrix."""
    quadratic, subsample, response = surrogate
    products = quadratic.gram[score, slot]
    sampled = subsample.columns[score]
    sample_column(subsample, score, slot, column)
    fill(products, 0.0, slot + 1)
    project(sampled, slot + 1, 0, sampled[slot], products)
    products[slot] *= RIDGE
    quadratic.projection[score, slot] = row_dot(column, response[score])


@inner
def _refresh_surrogate(
    surrogate: Surrogate, moves: CoefficientMoves, scores: range, columns: np.ndarray
) -> None:
    """Computes a block's covariance from its Cholesky factor, and subsamples its `columns`."""
    covariance = surrogate.quadratic.covariance
    for score in scores:
        invert(moves.factor[score], len(columns), moves.new_factor[score], covariance[score])
        for slot in range(len(columns)):
            sample_column(surrogate.subsample, score, slot, columns[slot])


@inner
def _draw_precisions(
    rng: Generator, prior: Prior, state: State, coef: np.ndarray, precision: np.ndarray
) -> None:
    """It must come straight after the shared moves, which integrate the precisions out."""
    rate = state.rate[0]
    for score in range(len(coef)):
        for j in range(prior.n_fixed):
            precision[score, j] = fixed_precision(prior, state, j)
        for j in range(prior.n_fixed, state.size[block_of(state.size, coef, score)]):
            precision[score, j] = draw_precision(rng, prior.coef_prior, rate, coef[score, j])


@inner
def _rescale(
    rng: Generator, space: Workspace, quadratic: Quadratic, moves: CoefficientMoves
) -> None:
    """Changes the terms' scale, while the coefficients keep their place in the surrogate.

    That is, their standardised distance from the surrogate posterior's mean stays the same. It
    leaves the Cholesky factors up to date.
    """
    _, prior, state, current, proposed, constants = space
    tuning = moves.rescale_tuning[0]
    n_fixed = prior.n_fixed
    log_scale = tuning["step"] * rng.standard_normal()
    boost = math.exp(-2 * log_scale)  # The factor by which the terms' precisions grow.
    new_rate = stretched_rate(prior.coef_prior, state.rate[0], math.exp(log_scale))
    log_ratio = log_rate_prior(prior, new_rate) - log_rate_prior(prior, state.rate[0])
    for score in range(len(current.coef)):
        block = block_of(state.size, current.coef, score)
        k = state.size[block]
        precision = quadratic.precision[score]
        coef = current.coef[score]
        moved = proposed.coef[score]
        before = moves.factor[score]
        after = moves.new_factor[score]
        # The map's Jacobian is the ratio of the two factors' determinants.
        log_ratio += factorise(quadratic.gram[score], precision, n_fixed, 1.0, k, before)
        log_ratio -= factorise(quadratic.gram[score], precision, n_fixed, boost, k, after)
        centre = moves.momentum[0]
        copy(quadratic.projection[score], centre, k)
        copy(centre, moved, k)
        solve_lower(before, k, centre)
        solve_lower(after, k, moved)
        add_scaled(-1.0, centre, moved, k)
        for j in range(k):
            add_scaled(coef[j], before[j], moved, j + 1)
        solve_upper(after, k, moved)
        log_ratio -= (k - n_fixed) * log_scale
        for j in range(k):
            new_square = moved[j] ** 2 * (boost if j >= n_fixed else 1.0)
            log_ratio += precision[j] * (coef[j] ** 2 - new_square) / 2
        combine(state.columns[block], moved, k, 0, proposed.eta[score])
        add_offset(constants, score, 0, proposed.eta[score])
    log_ratio += whole_log_likelihood(space, proposed, state.cuts, state.noise[0])
    log_ratio -= whole_log_likelihood(space, current, state.cuts, state.noise[0])
    if not accept_and_adapt(rng, tuning, log_ratio):
        return
    state.rate[0] = new_rate
    for score in range(len(current.coef)):
        k = state.size[block_of(state.size, current.coef, score)]
        copy_point(proposed, current, range(score, score + 1), k)
        for j in range(k):
            quadratic.precision[score, j] *= boost if j >= n_fixed else 1.0
            copy(moves.new_factor[score, j], moves.factor[score, j], j + 1)


@inner
def _move_coefficients(
    rng: Generator, space: Workspace, quadratic: Quadratic, moves: CoefficientMoves, block: int
) -> None:
    """Hamiltonian Monte Carlo, whose mass matrix is the surrogate posterior's precision."""
    rows, _, state, current, proposed, constants = space
    k = state.size[block]
    scores = scores_of(state.size, current.coef, block)
    tuning = moves.hamiltonian_tuning[block]
    step = tuning["step"] = min(tuning["step"], _LONGEST_STEP)
    n_steps = min(int(_TRAJECTORY_LENGTH / step) + 1, _MOST_STEPS)
    step *= 0.7 + 0.4 * rng.random()
    log_ratio = -current.log_likelihood[0]
    for score in scores:
        noise = moves.velocity[score]
        for j in range(k):
            noise[j] = rng.standard_normal()
            moves.momentum[score, j] = dot(moves.factor[score, j], noise, j + 1)
            coef = proposed.coef[score, j] = current.coef[score, j]
            proposed.gradient[score, j] = current.gradient[score, j]
            log_ratio += (noise[j] ** 2 + quadratic.precision[score, j] * coef**2) / 2
    columns = state.columns[block, :k]
    system = _SurrogateSystem(rows, constants, proposed, quadratic, moves, scores, columns)
    integrate(system, _kick, _drift, step, n_steps, LEAPFROG)
    for score in scores:
        log_ratio -= dot(moves.momentum[score], moves.velocity[score], k) / 2
        for j in range(k):
            log_ratio -= quadratic.precision[score, j] * proposed.coef[score, j] ** 2 / 2
    if accept_and_adapt(rng, tuning, log_ratio + proposed.log_likelihood[0]):
        copy_point(proposed, current, scores, k)


@inner
def _kick(system: _SurrogateSystem, time: float) -> None:
    """Moves the momentum along the gradient of the log posterior, and updates the velocity."""
    _, _, point, quadratic, moves, scores, columns = system
    for score in scores:
        momentum = moves.momentum[score]
        coef = point.coef[score]
        precision = quadratic.precision[score]
        for j in range(len(columns)):
            momentum[j] += time * (point.gradient[score, j] - precision[j] * coef[j])
        multiply(quadratic.covariance[score], momentum, len(columns), moves.velocity[score])


@inner
def _drift(system: _SurrogateSystem, time: float, is_last: bool) -> bool:
    rows, constants, point, _, moves, scores, columns = system
    for score in scores:
        add_scaled(time, moves.velocity[score], point.coef[score], len(columns))
    evaluate(rows, constants, point, scores, columns, len(columns))
    return True


@inner
def _jump(
    rng: Generator, space: Workspace, surrogate: Surrogate, jumps: Jumps, block: int, exact: bool
) -> None:
    """One attempt to change a term.

    Unless it is `exact`, it samples the surrogate posterior, and leaves the scores out of date. The
    current point must then hold the surrogate's gradient in place of the true one.
    """
    rows, prior, state, current, proposed, constants = space
    k = state.size[block]
    kind = weighted_index(rng, jumps.kinds)
    if kind != BIRTH and k == prior.n_fixed:
        return
    old = 0 if kind == BIRTH else prior.n_fixed + uniform_index(rng, k - prior.n_fixed)
    adds = kind != DEATH
    change = TermChange(kind, block, k, old, adds)
    tuning = jumps.tuning[kind]
    log_term_ratio = propose_change(rng, space, change, tuning["step"], 0.0)
    if log_term_ratio == -np.inf:
        return

    scores = scores_of(state.size, current.coef, block)
    columns = state.columns[block]
    quadratic = surrogate.quadratic
    precision = quadratic.precision
    compensation = jumps.compensation
    log_screen = log_term_ratio
    for score in scores:
        if adds:
            precision[score, k] = precision[score, old]
            if kind <= REPLACE:  # A term that is only altered keeps its precision.
                coef = draw_coefficient(rng, prior.coef_prior, state.rate[0], 0.0)
                precision[score, k] = draw_precision(rng, prior.coef_prior, state.rate[0], coef)
            _extend_surrogate(surrogate, score, k, columns[k])
            if exact:
                current.gradient[score, k] = row_dot(columns[k], current.slope[score])
            else:
                fitted = dot(quadratic.gram[score, k], current.coef[score], k)
                current.gradient[score, k] = quadratic.projection[score, k] - fitted
        log_screen += _plan_jump(current, quadratic, compensation, change, score)
    log_screen = _bounded(log_screen) if exact else log_screen
    if not is_accepted(rng, log_screen):
        record_attempt(tuning, False, 0.0)
        return

    log_ratio = log_term_ratio
    for score in scores:
        moved = proposed.coef[score]
        copy(current.coef[score], moved, k)
        log_ratio += _draw_jump(rng, moved, precision[score], compensation, change, score)
    if exact:
        evaluate(rows, constants, proposed, scores, columns, k + adds)
        log_reverse_screen = -log_term_ratio
        for score in scores:
            leaving = current.coef[score, old]
            parts = _reverse_jump(proposed, precision[score], compensation, change, score, leaving)
            log_reverse_screen += parts[0]
            log_ratio += parts[1]
        log_ratio += proposed.log_likelihood[0] - current.log_likelihood[0]
        if not is_accepted(rng, log_ratio + _bounded(log_reverse_screen) - log_screen):
            record_attempt(tuning, False, 0.0)
            return
        copy_point(proposed, current, scores, k + adds)

    record_attempt(tuning, True, 1.0)
    last = k + adds - 1
    jumps.saved.changed[old] = old > 0
    jumps.saved.changed[last] = True
    for score in scores:
        copy(proposed.coef[score], current.coef[score], k + adds)
        _update_surrogate(surrogate, compensation, change, score)
        if old:
            current.gradient[score, old] = current.gradient[score, last]
    apply_change(state, current.coef, change)
    if not exact:
        _evaluate_surrogate(quadratic, current, scores, state.size[block])


@inlined
def _bounded(log_screen: float) -> float:
    """Without a floor, the screen of a great gain's reverse would cancel the gain."""
    return min(log_screen, 0.0) if log_screen > _LEAST_LOG_SCREEN else _LEAST_LOG_SCREEN


@inlined
def _log_evidence(precision: float, curvature: float, mean: float) -> float:
    """What the surrogate gains from a term, with its coefficient integrated out."""
    return (math.log(precision / curvature) + curvature * mean * mean) / 2


@inlined
def _log_normal(deviation: float, precision: float) -> float:
    return (math.log(precision) - precision * deviation * deviation) / 2


@inner
def _plan_jump(
    point: Point, quadratic: Quadratic, compensation: Compensation, change: TermChange, score: int
) -> float:
    """Fills in one score's `compensation`, and returns its part of the log screen."""
    _, _, k, old, adds = change
    coef = point.coef[score]
    covariance = quadratic.covariance[score]
    precision = quadratic.precision[score]
    per_new = compensation.per_new[score]
    per_old = compensation.per_old[score]
    gradient = compensation.gradient[score]
    scalars = compensation.scalars[score]
    scalars["old_curvature"] = old_curvature = 1 / covariance[old, old] if old else 0.0
    for j in range(k):
        gradient[j] = point.gradient[score, j] - precision[j] * coef[j]
        per_old[j] = covariance[old, j] * old_curvature
    log_screen = scalars["coupling"] = 0.0
    if old:
        old_mean = coef[old] + dot(per_old, gradient, k) / old_curvature
        log_screen -= _log_evidence(precision[old], old_curvature, old_mean)
    if not adds:
        fill(per_new, 0.0, k)
        return log_screen
    products = quadratic.gram[score, k]
    multiply(covariance, products, k, per_new)
    scalars["coupling"] = per_new[old] * old_curvature
    add_scaled(-per_new[old], per_old, per_new, k)
    curvature = precision[k] + max(products[k] - dot(per_new, products, k), 0.0)
    slope = point.gradient[score, k] - dot(per_new, gradient, k) + coef[old] * scalars["coupling"]
    scalars["new_curvature"] = curvature
    scalars["new_mean"] = slope / curvature
    return log_screen + _log_evidence(precision[k], curvature, slope / curvature)


@inner
def _draw_jump(
    rng: Generator,
    coef: np.ndarray,
    precision: np.ndarray,
    compensation: Compensation,
    change: TermChange,
    score: int,
) -> float:
    """Moves one score's `coef`. Returns their log prior ratio less the log proposal density."""
    _, _, k, old, adds = change
    per_new = compensation.per_new[score]
    per_old = compensation.per_old[score]
    scalars = compensation.scalars[score]
    log_ratio = new = 0.0
    if adds:
        curvature = scalars["new_curvature"]
        deviation = rng.standard_normal() / math.sqrt(curvature)
        coef[k] = new = scalars["new_mean"] + deviation
        log_ratio += _log_normal(new, precision[k]) - _log_normal(deviation, curvature)
    leaving = coef[old]
    for j in range(k):
        before = coef[j]
        coef[j] = before - leaving * per_old[j] - new * per_new[j]
        log_ratio += precision[j] * (before * before - coef[j] * coef[j]) / 2
    if old:
        coef[old] = 0.0
        log_ratio -= math.log(precision[old]) / 2
    return log_ratio


@inner
def _reverse_jump(
    proposed: Point,
    precision: np.ndarray,
    compensation: Compensation,
    change: TermChange,
    score: int,
    leaving: float,
) -> tuple[float, float]:
    """One score's part of the log screen of the jump back, and its log proposal density.

    That jump would have to draw the coefficient `leaving` again.
    """
    _, _, k, old, adds = change
    per_new = compensation.per_new[score]
    per_old = compensation.per_old[score]
    gradient = compensation.gradient[score]
    scalars = compensation.scalars[score]
    coef = proposed.coef[score]
    for j in range(k + adds):
        gradient[j] = proposed.gradient[score, j] - precision[j] * coef[j]
    log_screen = log_proposal = new = 0.0
    if adds:
        new = coef[k]
        curvature = scalars["new_curvature"]
        mean = new + (gradient[k] - dot(per_new, gradient, k)) / curvature
        log_screen -= _log_evidence(precision[k], curvature, mean)
    if old:
        curvature = scalars["old_curvature"]
        mean = (dot(per_old, gradient, k) + new * scalars["coupling"]) / curvature
        log_screen += _log_evidence(precision[old], curvature, mean)
        log_proposal = _log_normal(leaving - mean, curvature)
    return log_screen, log_proposal


@inner
def _update_surrogate(
    surrogate: Surrogate, compensation: Compensation, change: TermChange, score: int
) -> None:
    """Updates one score's covariance by rank two, and moves its slots as `apply_change` does."""
    _, _, k, old, adds = change
    per_new = compensation.per_new[score]
    per_old = compensation.per_old[score]
    scalars = compensation.scalars[score]
    quadratic = surrogate.quadratic
    gram = quadratic.gram[score]
    covariance = quadratic.covariance[score]
    variance = 1 / scalars["new_curvature"] if adds else 0.0
    for i in range(k):
        row = covariance[i]
        gained = variance * per_new[i]
        lost = per_old[i] / scalars["old_curvature"] if old else 0.0
        for j in range(k):
            row[j] += gained * per_new[j] - lost * per_old[j]
        covariance[i, k] = covariance[k, i] = -gained
        gram[i, k] = gram[k, i]
    covariance[k, k] = variance
    if old:
        last = k + adds - 1
        _move_row_and_column(gram, last, old)
        _move_row_and_column(covariance, last, old)
        sampled = surrogate.subsample.columns[score]
        copy(sampled[last], sampled[old], sampled.shape[1])
        quadratic.projection[score, old] = quadratic.projection[score, last]
        quadratic.precision[score, old] = quadratic.precision[score, last]


@inner
def _move_row_and_column(matrix: np.ndarray, last: int, target: int) -> None:
    corner = matrix[last, last]
    for j in range(last):
        matrix[target, j] = matrix[j, target] = matrix[last, j]
    matrix[target, target] = corner


@inlined
def _batch_share(tuning: Any, n_jumps: int) -> float:
    """A batch's share of a sweep's jumps, which is its step size within bounds."""
    return min(max(tuning["step"], _SHORTEST_BATCH / 2 / n_jumps), 1.0)


@inner
def _divide_jumps(tuning: Any, n_jumps: int) -> tuple[int, int, int]:
    """A sweep's number of exact jumps, its number of batches, and their length."""
    length = int(_batch_share(tuning, n_jumps) * n_jumps)
    if length < _SHORTEST_BATCH:  # In warm-up, one batch goes on testing whether they would pay.
        return int(_ALL_EXACT_SHARE * n_jumps), 1 if tuning["gain"] else 0, length
    return 1 + int(_EXACT_SHARE * n_jumps), (n_jumps + length // 2) // length, length


@inner
def _open_batch(point: Point, quadratic: Quadratic, batch: Batch, scores: range, k: int) -> None:
    """Saves the block in `batch`, and gives `point` the surrogate's gradient."""
    batch.size[0] = k
    for score in scores:
        copy(point.coef[score], batch.coef[score - scores.start], k)
        _copy_quadratic(quadratic, score, batch.quadratic, score - scores.start, k)
    batch.value[0] = _evaluate_surrogate(quadratic, point, scores, k)


@inner
def _close_batch(
    rng: Generator,
    space: Workspace,
    surrogate: Surrogate,
    batch: Batch,
    saved: SavedTerms,
    block: int,
) -> None:
    """Accepts or rejects by the change in the true log likelihood less that in the surrogate."""
    rows, prior, state, current, proposed, constants = space
    scores = scores_of(state.size, current.coef, block)
    k = state.size[block]
    n_rows = len(rows.weight)
    expected_gain = _evaluate_surrogate(surrogate.quadratic, current, scores, k) - batch.value[0]
    for score in scores:
        for start in range(0, n_rows, 4 * CHUNK):
            part = proposed.eta[score, start : start + 4 * CHUNK]
            combine(state.columns[block], current.coef[score], k, start, part)
            add_offset(constants, score, start, part)
    after = log_likelihood(rows, constants, proposed, scores, 0, n_rows)
    gain = after - current.log_likelihood[0]
    if accept_and_adapt(rng, batch.tuning[block], gain - expected_gain):
        current.log_likelihood[0] = after
        for score in scores:
            copy(proposed.eta[score], current.eta[score], n_rows)
        return
    k = state.size[block] = batch.size[0]
    restore_terms(rows, prior, state, saved, block)
    for score in scores:
        copy(batch.coef[score - scores.start], current.coef[score], k)
        _copy_quadratic(batch.quadratic, score - scores.start, surrogate.quadratic, score, k)
        for slot in range(k):
            if saved.changed[slot]:
                sample_column(surrogate.subsample, score, slot, state.columns[block, slot])


@inner
def _copy_quadratic(source: Quadratic, score: int, target: Quadratic, to: int, k: int) -> None:
    """Copies the first k slots of the source's `score` to the target's score `to`."""
    copy(source.precision[score], target.precision[to], k)
    copy(source.projection[score], target.projection[to], k)
    for j in range(k):
        copy(source.gram[score, j], target.gram[to, j], k)
        copy(source.covariance[score, j], target.covariance[to, j], k)
