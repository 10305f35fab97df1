"""The sampler for large tables: jumps that a Gaussian surrogate guides, singly or in batches."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from rung.inference.metropolis import RANDOM_WALK_TARGET, decide, dials
from rung.models.mars.algebra import (
    add_scaled,
    combine,
    copy,
    dot,
    factorise,
    invert,
    multiply,
    solve_lower,
    solve_upper,
)
from rung.models.mars.curvature import Guide, Means, Sketch, add_to_means, gather
from rung.models.mars.jumps import (
    Batch,
    Jumps,
    Room,
    close_batch,
    jump,
    open_batch,
    schedule,
    usable_share,
)
from rung.models.mars.likelihood import (
    adopt,
    draw_precision,
    evaluate,
    fixed_precision,
    log_rate_prior,
    set_up_block,
    stretched_rate,
    whole_log_likelihood,
)
from rung.models.mars.problem import Problem
from rung.models.mars.sampler import GuidedSampler, end_sweep, has_room
from rung.models.mars.shared_moves import ScoreMoves, do_chores
from rung.models.mars.state import SWEEPS, DrawBuffer, Point, Prior, Rows, Setup, State
from rung.models.mars.terms import Undo, scores_of
from rung.runtime.compiled import compiled, inner

# --------------------------------------------------------------------------------------------------
# Moves of all coefficients at once, with the terms held and the surrogate as their guide.

# A quarter turn of a Gaussian's orbit gives an independent draw.
_PATH_LENGTH = 1.5
_MAX_LEAPS = 12
_HAMILTONIAN_TARGET = 0.8


class Motion(NamedTuple):
    dials: np.ndarray  # (block,)
    rescale_dial: np.ndarray
    momentum: np.ndarray  # (score, slot)
    velocity: np.ndarray  # (score, slot)

    @classmethod
    def of(cls, problem: Problem, slots: int) -> "Motion":
        own = dials(*["coefficients"] * problem.n_blocks, step=0.4)
        return cls(own, dials("rescale"), *np.zeros((2, problem.n_scores, slots)))


@inner
def hamiltonian(
    rng: Generator,
    rows: Rows,
    state: State,
    point: Point,
    trial: Point,
    setup: Setup,
    guide: Guide,
    motion: Motion,
    block: int,
    log_likelihood: float,
) -> float:
    """Hamiltonian Monte Carlo with the surrogate as mass. Takes and returns the log likelihood."""
    k = state.size[block]
    first, last = scores_of(state.size, point.coef, block)
    dial = motion.dials[block]
    step = dial["step"] = min(dial["step"], 0.8)
    n_leaps = min(int(_PATH_LENGTH / step) + 1, _MAX_LEAPS)
    step *= 0.7 + 0.4 * rng.random()
    log_accept = -log_likelihood
    for score in range(first, last):
        momentum, noise = motion.momentum[score], motion.velocity[score]
        for j in range(k):
            noise[j] = rng.standard_normal()
            momentum[j] = dot(guide.factor[score, j], noise, j + 1)
            coef = trial.coef[score, j] = point.coef[score, j]
            trial.gradient[score, j] = point.gradient[score, j]
            log_accept += (noise[j] ** 2 + guide.precision[score, j] * coef**2) / 2
    new_log_likelihood = log_likelihood
    for leap in range(n_leaps + 1):
        kick = step if 0 < leap < n_leaps else step / 2
        for score in range(first, last):
            momentum, velocity = motion.momentum[score], motion.velocity[score]
            moved, precision = trial.coef[score], guide.precision[score]
            for j in range(k):
                momentum[j] += kick * (trial.gradient[score, j] - precision[j] * moved[j])
            multiply(guide.covariance[score], momentum, k, velocity)
            if leap < n_leaps:
                add_scaled(step, velocity, moved, k)
            else:
                for j in range(k):
                    log_accept -= (momentum[j] * velocity[j] + precision[j] * moved[j] ** 2) / 2
        if leap < n_leaps:
            columns = state.columns[block]
            new_log_likelihood = evaluate(rows, setup, columns, k, trial, first, last)
    log_accept += new_log_likelihood
    if not decide(rng, dial, log_accept, _HAMILTONIAN_TARGET):
        return log_likelihood
    adopt(trial, point, k, first, last)
    return new_log_likelihood


@inner
def rescale(
    rng: Generator,
    rows: Rows,
    prior: Prior,
    state: State,
    point: Point,
    trial: Point,
    setup: Setup,
    guide: Guide,
    motion: Motion,
) -> None:
    """Changes the terms' scale, while the coefficients keep their place in the surrogate.

    It leaves the Cholesky factors up to date.
    """
    dial = motion.rescale_dial[0]
    n_fixed = prior.n_fixed
    noise = state.noise[0]
    log_scale = dial["step"] * rng.standard_normal()
    boost = math.exp(-2 * log_scale)
    rate = state.rate[0]
    new_rate = stretched_rate(prior.law, rate, math.exp(log_scale))
    log_ratio = log_rate_prior(prior, new_rate) - log_rate_prior(prior, rate)
    for score in range(len(point.coef)):
        block = score * len(state.size) // len(point.coef)
        k, precision = state.size[block], guide.precision[score]
        coef, moved = point.coef[score], trial.coef[score]
        log_ratio += _transport(guide, score, n_fixed, boost, k, coef, moved, motion.momentum[0])
        log_ratio -= (k - n_fixed) * log_scale
        for j in range(k):
            after = moved[j] ** 2 * (boost if j >= n_fixed else 1.0)
            log_ratio += precision[j] * (coef[j] ** 2 - after) / 2
        combine(state.columns[block], moved, k, 0, trial.eta[score])
    log_ratio += whole_log_likelihood(rows, prior, setup, trial, state.cuts, noise)
    log_ratio -= whole_log_likelihood(rows, prior, setup, point, state.cuts, noise)
    if not decide(rng, dial, log_ratio, RANDOM_WALK_TARGET):
        return
    state.rate[0] = new_rate
    for score in range(len(point.coef)):
        k = state.size[score * len(state.size) // len(point.coef)]
        adopt(trial, point, k, score, score + 1)
        for j in range(k):
            guide.precision[score, j] *= boost if j >= n_fixed else 1.0
            copy(guide.spare[score, j], guide.factor[score, j], j + 1)


@inner
def _transport(
    guide: Guide,
    score: int,
    n_fixed: int,
    boost: float,
    k: int,
    coef: np.ndarray,
    moved: np.ndarray,
    centre: np.ndarray,
) -> float:
    """Maps one surrogate posterior onto the other. Returns the log Jacobian."""
    before = guide.factor[score]
    after = guide.spare[score]
    precision = guide.precision[score]
    log_jacobian = factorise(guide.gram[score], precision, n_fixed, 1.0, k, before)
    log_jacobian -= factorise(guide.gram[score], precision, n_fixed, boost, k, after)
    copy(guide.pull[score], centre, k)
    copy(guide.pull[score], moved, k)
    solve_lower(before, k, centre)
    solve_lower(after, k, moved)
    add_scaled(-1.0, centre, moved, k)
    for j in range(k):
        add_scaled(coef[j], before[j], moved, j + 1)
    solve_upper(after, k, moved)
    return log_jacobian


# --------------------------------------------------------------------------------------------------
# The sampler for large tables: jumps that a Gaussian surrogate guides, singly or in batches.

_JUMPS_PER_TERM = 4
_FEWEST_JUMPS = 20
# The sketch has this many rows, and this share of all rows.
_SKETCH_ROWS = 1024
_SKETCH_SHARE = 0.02


class SurrogateSampler(GuidedSampler):
    name = "surrogate"

    def __init__(self, problem: Problem, slots: int) -> None:
        super().__init__(problem, slots)
        n_sampled = _SKETCH_ROWS + int(_SKETCH_SHARE * len(problem.rows.weight))
        self.link, self.means = ScoreMoves.of(problem), Means.of(problem)
        self.sketch = Sketch.of(problem, slots, n_sampled)
        self.guide = Guide.of(problem, slots)
        self.motion, self.room = Motion.of(problem, slots), Room.of(problem, slots)
        self.jumps = Jumps.of(problem.n_blocks)
        self.batch = Batch.of(problem, slots)
        self.undo = Undo.of(problem, slots)

    def adapt(self, rng: Generator) -> None:
        self.sketch.redraw(rng, self.means)
        self.guide.rebuild(self.space.state, self.means, self.sketch)
        self.jumps.number[:] = np.maximum(_FEWEST_JUMPS, _JUMPS_PER_TERM * self.space.state.size)

    def run(self, rng: Generator, record: DrawBuffer, until: int, stop: np.ndarray) -> None:
        given = (rng, self.problem.rows, self.problem.prior, *self.space, self.link, self.tally)
        guides = (self.means, self.sketch, self.guide)
        moves = (self.motion, self.room, self.jumps, self.batch, self.undo)
        _run(*(*given, *guides, *moves), self.growth(), record, until, stop)

    def growth(self) -> np.ndarray:
        return 2 * self.jumps.number

    def work_per_sweep(self) -> float:
        """The constants stand for the costs of calls, and of a row's likelihood."""
        n_rows = len(self.problem.rows.weight)
        total = 0.0
        width = self.problem.n_scores // self.problem.n_blocks
        for block, k in enumerate(self.space.state.size):
            n_exact, n_batches, length = schedule(self.batch, block, self.jumps.number[block])
            screen = 15_000 + 10 * n_rows + width * (self.sketch.row.shape[1] * k + 3 * k**2)
            passes = 10 + n_exact + n_batches
            total += (n_exact + n_batches * length) * screen + passes * width * n_rows * (k + 12)
        return total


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
    guide: Guide,
    motion: Motion,
    room: Room,
    jumps: Jumps,
    batch: Batch,
    undo: Undo,
    growth: np.ndarray,
    record: DrawBuffer,
    until: int,
    stop: np.ndarray,
) -> None:
    while record.cursor[SWEEPS] < until and has_room(state, growth, record):
        do_chores(rng, rows, prior, state, point, trial, setup, link, tally)
        _draw_precisions(rng, prior, state, point.coef, guide)
        rescale(rng, rows, prior, state, point, trial, setup, guide, motion)
        for block in range(len(state.size)):
            first, last = scores_of(state.size, point.coef, block)
            set_up_block(rows, prior, state, setup, point, block)
            _prepare(state, sketch, guide, block, first, last)
            columns, k = state.columns[block], state.size[block]
            here = evaluate(rows, setup, columns, k, point, first, last)
            here = hamiltonian(rng, rows, state, point, trial, setup, guide, motion, block, here)
            for score in range(first, last):
                add_to_means(rows, setup, point, trial, means, score)
            batch.dials[block]["step"] = usable_share(batch, block, jumps.number[block])
            n_exact, n_batches, length = schedule(batch, block, jumps.number[block])
            # The exact jumps come first, while the true gradient is at hand.
            for turn in range(1 + n_batches):
                guessed = open_batch(state, point, guide, batch, undo, block) if turn else 0.0
                for _ in range(length if turn else n_exact):
                    if stop[0]:
                        break
                    here = jump(
                        rng,
                        rows,
                        prior,
                        state,
                        point,
                        trial,
                        setup,
                        sketch,
                        guide,
                        room,
                        jumps,
                        undo.changed,
                        block,
                        turn == 0,
                        here,
                    )
                if turn:
                    here = close_batch(
                        rng,
                        rows,
                        prior,
                        state,
                        point,
                        trial,
                        setup,
                        sketch,
                        guide,
                        batch,
                        undo,
                        block,
                        guessed,
                        here,
                    )
                if stop[0]:
                    return
        end_sweep(rows, prior, state, point, setup, record)


@inner
def _draw_precisions(
    rng: Generator, prior: Prior, state: State, coef: np.ndarray, guide: Guide
) -> None:
    """Must come straight after the chores, which integrate the precisions out."""
    for score in range(len(coef)):
        precision = guide.precision[score]
        for j in range(prior.n_fixed):
            precision[j] = fixed_precision(prior, state, j)
        for j in range(prior.n_fixed, state.size[score * len(state.size) // len(coef)]):
            precision[j] = draw_precision(rng, prior.law, state.rate[0], coef[score, j])


@inner
def _prepare(state: State, sketch: Sketch, guide: Guide, block: int, first: int, last: int) -> None:
    """Brings a block's covariance and sketched columns up to date."""
    k = state.size[block]
    for score in range(first, last):
        invert(guide.factor[score], k, guide.spare[score], guide.covariance[score])
        for slot in range(k):
            gather(sketch, score, slot, state.columns[block, slot])
