"""The sampler for tables of modest size: paths that renew weak terms, and tweaks of strong ones."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from rung.inference.metropolis import decide, dials
from rung.models.mars.algebra import add_scaled, combine, copy, dot, fill, project, row_dot
from rung.models.mars.curvature import Means, Sketch, add_to_means, gather
from rung.models.mars.likelihood import (
    adopt,
    counts,
    draw_sign,
    draw_with_sign,
    evaluate,
    fixed_precision,
    log_likelihood,
    scale_of,
    set_up_block,
)
from rung.models.mars.problem import Problem
from rung.models.mars.sampler import GuidedSampler, end_sweep, has_room
from rung.models.mars.shared_moves import ScoreMoves, do_chores
from rung.models.mars.state import LAPLACE, SWEEPS, DrawBuffer, Point, Prior, Rows, Setup, State
from rung.models.mars.terms import (
    BIRTH,
    CHANGES,
    DEATH,
    NUDGE_TARGET,
    Undo,
    below,
    draw_term,
    move_term,
    pick,
    propose,
    remember,
    restore,
    total_terms,
)
from rung.models.mars.workspace import aligned
from rung.runtime.compiled import compiled, inlined, inner

# --------------------------------------------------------------------------------------------------
# A Hamiltonian path on which a term is replaced whenever its coefficient crosses zero.
# The scores do not jump at a crossing, and the reversed path would meet the same terms in the
# opposite order, so the path is accepted as any other. docs/mars.md gives the coordinates.

_LENGTH = 1.7
_MOST_LEAPS = 60
_TARGET = 0.7


class Path(NamedTuple):
    dials: np.ndarray  # (block,)
    place: np.ndarray  # (slot,)
    speed: np.ndarray  # (slot,)
    force: np.ndarray  # (slot,)
    overlap: np.ndarray  # (slot,), between the terms and the fixed slots.
    aside: np.ndarray  # (fixed slot,)
    on_sketch: np.ndarray  # (sampled row,)
    projector: np.ndarray  # (block, fixed slot, sampled row): regresses on the fixed slots.
    spread: np.ndarray  # (block, fixed slot, fixed slot): R, where R'R is their covariance.

    @classmethod
    def of(cls, problem: Problem, slots: int, n_sampled: int) -> "Path":
        n_blocks, n_fixed = problem.n_blocks, problem.prior.n_fixed
        return cls(
            dials(*["crossing"] * n_blocks),
            place=np.zeros(slots),
            speed=np.zeros(slots),
            force=np.zeros(slots),
            overlap=np.zeros(slots),
            aside=np.zeros(n_fixed),
            on_sketch=aligned(n_sampled),
            projector=aligned(n_blocks, n_fixed, n_sampled),
            spread=np.zeros((n_blocks, n_fixed, n_fixed)),
        )

    def adapt(self, prior: Prior, state: State, means: Means, sketch: Sketch) -> None:
        ridge = np.diag([fixed_precision(prior, state, slot) for slot in range(prior.n_fixed)])
        for block, curvature in enumerate(means.curvature):
            fixed = state.columns[block, : prior.n_fixed]
            sampled = fixed[:, sketch.row[block]] * sketch.root[block].astype(float)
            self.projector[block] = np.linalg.solve(sampled @ sampled.T + ridge, sampled)
            whole = fixed * np.sqrt(curvature, dtype=float)
            self.spread[block] = np.linalg.inv(np.linalg.cholesky(whole @ whole.T + ridge))


@inlined
def n_leaps(step: float) -> int:
    return min(int(_LENGTH / step) + 1, _MOST_LEAPS)


@inner
def cross(
    rng: Generator,
    rows: Rows,
    prior: Prior,
    state: State,
    point: Point,
    trial: Point,
    setup: Setup,
    sketch: Sketch,
    path: Path,
    undo: Undo,
    block: int,
    stop: np.ndarray,
) -> float:
    """One path in a block of one score. Returns the log likelihood, and leaves fresh slopes."""
    k = state.size[block]
    n_fixed = prior.n_fixed
    dial = path.dials[block]
    columns = state.columns[block]
    place = path.place
    speed = path.speed
    moved = trial.coef[block]
    scale = scale_of(prior.law, state.rate[0])
    dial["step"] = min(dial["step"], 0.7)
    last = n_leaps(dial["step"])
    step = dial["step"] * (0.6 + 0.6 * rng.random())
    here = there = _evaluate(rows, prior, setup, columns, k, point, block, path.aside)
    remember(state, undo, block)
    for j in range(k):
        moved[j], trial.gradient[block, j] = point.coef[block, j], point.gradient[block, j]
        speed[j] = rng.standard_normal()
        place[j] = moved[j] / scale
        if j >= n_fixed:
            gather(sketch, block, j, columns[j])
    _find_overlap(sketch, path, moved, block, k)
    for j in range(n_fixed):
        place[j] = moved[j] + path.overlap[j]
    log_accept = _energy(prior, state, path, moved, k) - here

    for leap in range(last + 1):
        _find_force(prior, state, trial, sketch, path, block, scale)
        add_scaled(step if 0 < leap < last else step / 2, path.force, speed, k)
        if leap == last:
            break
        for j in range(n_fixed, k):
            before = place[j]
            place[j] = place[j] + step * speed[j]
            moved[j] = scale * place[j]
            if before * place[j] < 0:
                undo.changed[j] = True
                if not draw_term(rng, rows, prior, state, block, j, place[j]):
                    log_accept = -np.inf
                gather(sketch, block, j, columns[j])
        for j in range(n_fixed):
            add_scaled(step * speed[j], path.spread[block, j], place, j + 1)
        _find_overlap(sketch, path, moved, block, k)
        for j in range(n_fixed):
            moved[j] = place[j] - path.overlap[j]
        there = _evaluate(rows, prior, setup, columns, k, trial, block, path.aside)
        if stop[0]:
            log_accept = -np.inf
            break

    if decide(rng, dial, log_accept + there - _energy(prior, state, path, moved, k), _TARGET):
        adopt(trial, point, k, block, block + 1)
        return there
    restore(rows, prior, state, undo, block)
    return here


@inner
def _evaluate(
    rows: Rows,
    prior: Prior,
    setup: Setup,
    columns: np.ndarray,
    k: int,
    point: Point,
    block: int,
    aside: np.ndarray,
) -> float:
    """`evaluate`, with the slopes that do not count set `aside`."""
    coef = point.coef[block]
    for j in range(prior.n_fixed):
        aside[j] = coef[j]
        coef[j] *= counts(prior, j, coef[j])
    total = evaluate(rows, setup, columns, k, point, block, block + 1)
    for j in range(prior.n_fixed):
        coef[j] = aside[j]
        point.gradient[block, j] *= counts(prior, j, coef[j])
    return total


@inner
def _find_overlap(sketch: Sketch, path: Path, coef: np.ndarray, block: int, k: int) -> None:
    """The coefficients with which the fixed slots would best imitate the sum of the terms."""
    n_fixed = path.projector.shape[1]
    combine(sketch.columns[block, n_fixed:], coef[n_fixed:], k - n_fixed, 0, path.on_sketch)
    fill(path.overlap, 0.0, n_fixed)
    project(path.projector[block], n_fixed, 0, path.on_sketch, path.overlap)


@inner
def _find_force(
    prior: Prior, state: State, trial: Point, sketch: Sketch, path: Path, block: int, scale: float
) -> None:
    """The slope of the log posterior along each speed."""
    k = state.size[block]
    n_fixed = prior.n_fixed
    gradient = trial.gradient[block]
    force, overlap = path.force, path.overlap
    for j in range(n_fixed):
        overlap[j] = gradient[j] - fixed_precision(prior, state, j) * trial.coef[block, j]
        force[j] = dot(path.spread[block, j], overlap, j + 1)
    combine(path.projector[block], overlap, n_fixed, 0, path.on_sketch)
    fill(overlap, 0.0, k)
    project(sketch.columns[block, n_fixed:], k - n_fixed, 0, path.on_sketch, overlap[n_fixed:])
    for j in range(n_fixed, k):
        place = path.place[j]
        spring = (1.0 if place > 0 else -1.0) if prior.law == LAPLACE else place
        force[j] = scale * (gradient[j] - overlap[j]) - spring


@inner
def _energy(prior: Prior, state: State, path: Path, coef: np.ndarray, k: int) -> float:
    """Of the speeds and the prior."""
    total = dot(path.speed, path.speed, k) / 2
    for j in range(prior.n_fixed):
        total += fixed_precision(prior, state, j) * coef[j] ** 2 / 2
    for j in range(prior.n_fixed, k):
        total += abs(path.place[j]) if prior.law == LAPLACE else path.place[j] ** 2 / 2
    return total


# --------------------------------------------------------------------------------------------------
# Changes of one term that leave the other terms alone, and so cost no pass over the columns.
# Crossing renews the weak terms. These move the knots and inputs of the strong ones, whose
# coefficients never come near zero, and change the number of terms.

# The share of each of the `CHANGES` among those that keep the number of terms.
_SHARES = (0, 0, 0, 0.4, 0.4, 0.1, 0.1)
# One tweak in so many is a birth or a death.
RESIZE_EVERY = 5


class Tweaks(NamedTuple):
    dials: np.ndarray  # For each of the `CHANGES`. Only the nudge has a use for its step.
    kinds: np.ndarray  # Their cumulative probabilities.
    number: np.ndarray  # (block,), after each path.
    share: np.ndarray  # (block, row), of the curvature.
    sizes: np.ndarray  # (slot,): the cumulative probabilities of altering each term.

    @classmethod
    def of(cls, problem: Problem, slots: int) -> "Tweaks":
        share = aligned(problem.n_blocks, len(problem.rows.weight))
        number = np.zeros(problem.n_blocks, int)
        return cls(dials(*CHANGES, step=0.5), np.cumsum(_SHARES), number, share, np.zeros(slots))

    def adapt(self, means: Means) -> None:
        self.share[:] = means.curvature / (means.curvature.sum(axis=1, keepdims=True) + 1e-3)


@inner
def tweak_terms(
    rng: Generator,
    rows: Rows,
    prior: Prior,
    state: State,
    point: Point,
    trial: Point,
    setup: Setup,
    tweaks: Tweaks,
    block: int,
    here: float,
    stop: np.ndarray,
) -> None:
    """In a block of one score, whose log likelihood is `here`. Leaves its slopes stale."""
    coef = point.coef[block]
    columns = state.columns[block]
    n_fixed = prior.n_fixed
    # An alteration changes no term's coefficient, so terms may be picked by their sizes.
    sizes = tweaks.sizes[: state.size[block] - n_fixed]
    total = 0.0
    for j in range(len(sizes)):
        sizes[j] = total = total + abs(coef[n_fixed + j]) + 1e-100
    for j in range(len(sizes)):
        sizes[j] /= total
    for left in range(tweaks.number[block], 0, -1):
        k = state.size[block]
        resizing = left <= tweaks.number[block] // RESIZE_EVERY
        move = BIRTH + below(rng, 2) if resizing else pick(rng, tweaks.kinds)
        dial = tweaks.dials[move]
        if stop[0] or (move != BIRTH and k == n_fixed):
            continue
        old = n_fixed + (below(rng, k - n_fixed) if resizing else pick(rng, sizes))
        sign = draw_sign(rng, prior) if move == BIRTH else coef[old]
        log_ratio = propose(rng, rows, prior, state, block, old, move, dial["step"], sign)
        if log_ratio == -np.inf:
            continue
        if move == BIRTH:
            coef[k] = draw_with_sign(rng, prior.law, state.rate[0], sign)
        leaving = 0.0 if move == BIRTH else coef[old]
        entering = 0.0 if move == DEATH else coef[old]
        if move == BIRTH:
            old = k
            entering = coef[k]
        new = old if move == DEATH else k
        shift = _exchange(
            leaving, columns[old], entering, columns[new], tweaks.share[block], point, trial, block
        )
        log_ratio += prior.intercept_precision * (coef[0] ** 2 - (coef[0] - shift) ** 2) / 2
        there = log_likelihood(rows, setup, trial, block, block + 1, 0, len(rows.weight))
        if decide(rng, dial, there - here + log_ratio, NUDGE_TARGET):
            here = there
            coef[0] = coef[0] - shift
            copy(trial.eta[block], point.eta[block], len(rows.weight))
            state.size[block] += (move == BIRTH) - (move == DEATH)
            if move != BIRTH:
                move_term(state, block, k - 1 if move == DEATH else k, old)
                coef[old] = coef[k - 1] if move == DEATH else coef[old]


@inner
def _exchange(
    leaving: float,
    old: np.ndarray,
    entering: float,
    new: np.ndarray,
    share: np.ndarray,
    point: Point,
    trial: Point,
    score: int,
) -> float:
    """Fills in the trial scores, less their mean change, which the intercept must give up."""
    before, after = point.eta[score], trial.eta[score]
    for i in range(len(after)):
        after[i] = np.float32(entering) * new[i] - np.float32(leaving) * old[i]
    shift = row_dot(after, share)
    for i in range(len(after)):
        after[i] += before[i] - np.float32(shift)
    return shift


# --------------------------------------------------------------------------------------------------
# The sampler for tables of modest size: paths that renew weak terms, and tweaks of strong ones.

_ROUNDS = 2
_SAMPLED_ROWS_PER_FIXED_SLOT = 6
# A path visits each column twice in each leap. There is one tweak for so many columns and leaps.
_VISITS_PER_TWEAK = 25
_FEWEST_TWEAKS = 10


class CrossingSampler(GuidedSampler):
    name = "crossing"

    def __init__(self, problem: Problem, slots: int) -> None:
        super().__init__(problem, slots)
        n_sampled = 32 + _SAMPLED_ROWS_PER_FIXED_SLOT * problem.prior.n_fixed
        self.link, self.means = ScoreMoves.of(problem), Means.of(problem)
        self.sketch = Sketch.of(problem, slots, n_sampled)
        self.path = Path.of(problem, slots, self.sketch.row.shape[1])
        self.undo, self.tweaks = Undo.of(problem, slots), Tweaks.of(problem, slots)

    def adapt(self, rng: Generator) -> None:
        self.sketch.redraw(rng, self.means)
        self.path.adapt(self.problem.prior, self.space.state, self.means, self.sketch)
        self.tweaks.adapt(self.means)
        n_terms = np.maximum(self.space.state.size, self.problem.usual_terms)
        self.tweaks.number[:] = _FEWEST_TWEAKS + self._leaps() * n_terms // _VISITS_PER_TWEAK

    def run(self, rng: Generator, record: DrawBuffer, until: int, stop: np.ndarray) -> None:
        problem = self.problem
        moves = (self.means, self.sketch, self.path, self.undo, self.tweaks)
        given = (rng, problem.rows, problem.prior, *self.space, self.link, self.tally, *moves)
        _run(*given, problem.usual_terms, self.growth(), record, until, stop)

    def growth(self) -> np.ndarray:
        return _ROUNDS * (self.tweaks.number // RESIZE_EVERY) + self.problem.usual_terms

    def work_per_sweep(self) -> float:
        """The constants stand for the costs of calls, and of a row's likelihood."""
        n_rows = len(self.problem.rows.weight)
        k = self.space.state.size
        leap = (n_rows + self.sketch.row.shape[1]) * (k + 12) + 200 * k
        term = 8 * n_rows + 4000
        block = (self._leaps() + 1) * leap + k * term + self.tweaks.number * (term + 16 * n_rows)
        return float(_ROUNDS * np.sum(block + n_rows * (50 + 8 * len(k))))

    def _leaps(self) -> np.ndarray:
        return np.array([n_leaps(step) for step in self.path.dials["step"]])


@compiled
def _run(
    rng: Generator,
    rows: Rows,
    prior: Prior,
    state: State,
    point: Point,
    trial: Point,
    setup: Setup,
    link: ScoreMoves,
    tally: np.ndarray,
    means: Means,
    sketch: Sketch,
    path: Path,
    undo: Undo,
    tweaks: Tweaks,
    usual_terms: int,
    growth: np.ndarray,
    record: DrawBuffer,
    until: int,
    stop: np.ndarray,
) -> None:
    while record.cursor[SWEEPS] < until and has_room(state, growth, record):
        first = record.cursor[SWEEPS] == 0 and total_terms(state.size, prior.n_fixed) == 0
        for turn in range(_ROUNDS):
            if turn or not first:
                do_chores(rng, rows, prior, state, point, trial, setup, link, tally)
            else:
                _populate(rng, rows, prior, state, point.coef, usual_terms)
            for block in range(len(state.size)):
                set_up_block(rows, prior, state, setup, point, block)
                here = cross(
                    rng, rows, prior, state, point, trial, setup, sketch, path, undo, block, stop
                )
                add_to_means(rows, setup, point, trial, means, block)
                tweak_terms(rng, rows, prior, state, point, trial, setup, tweaks, block, here, stop)
                if stop[0]:
                    return
        end_sweep(rows, prior, state, point, setup, record)


@inner
def _populate(
    rng: Generator, rows: Rows, prior: Prior, state: State, coef: np.ndarray, n_terms: int
) -> None:
    """Starts each block with terms from the prior, since births alone would take long."""
    for block in range(len(state.size)):
        for _ in range(n_terms):
            slot = state.size[block]
            sign = draw_sign(rng, prior)
            if draw_term(rng, rows, prior, state, block, slot, sign):
                coef[block, slot] = draw_with_sign(rng, prior.law, state.rate[0], sign)
                state.size[block] += 1
