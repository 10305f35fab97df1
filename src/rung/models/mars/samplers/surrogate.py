"""The sampler for large tables: jumps that a Gaussian surrogate guides, singly or in batches."""

import numpy as np
from numpy.random import Generator

from rung.models.mars.algebra import invert
from rung.models.mars.blocks import scores_of
from rung.models.mars.guide import Guide
from rung.models.mars.laws import draw_precision, fixed_precision
from rung.models.mars.likelihood import evaluate, set_up_block
from rung.models.mars.moves.batches import Batch, close_batch, open_batch, schedule, usable_share
from rung.models.mars.moves.chores import do_chores
from rung.models.mars.moves.coefficients import Motion, hamiltonian, rescale
from rung.models.mars.moves.jumps import Jumps, jump
from rung.models.mars.moves.link import Link
from rung.models.mars.moves.room import Room
from rung.models.mars.moves.undo import Undo
from rung.models.mars.problem import Problem
from rung.models.mars.recording import end_sweep, has_room
from rung.models.mars.samplers.base import GuidedSampler
from rung.models.mars.sketch import Means, Sketch, add_to_means, gather
from rung.models.mars.state import SWEEPS, Point, Prior, Record, Rows, Setup, State
from rung.runtime.compiled import compiled, inner

_JUMPS_PER_TERM, _FEWEST_JUMPS = 4, 20
# The sketch has this many rows, and this share of all rows.
_SKETCH_ROWS, _SKETCH_SHARE = 1024, 0.02


class SurrogateSampler(GuidedSampler):
    name = "surrogate"

    def __init__(self, problem: Problem, slots: int) -> None:
        super().__init__(problem, slots)
        n_sampled = _SKETCH_ROWS + int(_SKETCH_SHARE * len(problem.rows.weight))
        self.link, self.means = Link.of(problem), Means.of(problem)
        self.sketch, self.guide = Sketch.of(problem, slots, n_sampled), Guide.of(problem, slots)
        self.motion, self.room = Motion.of(problem, slots), Room.of(problem, slots)
        self.jumps, self.batch = Jumps.of(problem.n_blocks), Batch.of(problem, slots)
        self.undo = Undo.of(problem, slots)

    def adapt(self, rng: Generator) -> None:
        self.sketch.redraw(rng, self.means)
        self.guide.rebuild(self.space.state, self.means, self.sketch)
        self.jumps.number[:] = np.maximum(_FEWEST_JUMPS, _JUMPS_PER_TERM * self.space.state.size)

    def run(self, rng: Generator, record: Record, until: int, stop: np.ndarray) -> None:
        given = (rng, self.problem.rows, self.problem.prior, *self.space, self.link, self.tally)
        guides = (self.means, self.sketch, self.guide)
        moves = (self.motion, self.room, self.jumps, self.batch, self.undo)
        _run(*(*given, *guides, *moves), self.growth(), record, until, stop)

    def growth(self) -> np.ndarray:
        return 2 * self.jumps.number

    def work_per_sweep(self) -> float:
        """The constants stand for the costs of calls, and of a row's likelihood."""
        n_rows, total = len(self.problem.rows.weight), 0.0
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
    link: Link,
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
    record: Record,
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
