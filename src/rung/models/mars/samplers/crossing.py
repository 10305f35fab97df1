"""The sampler for tables of modest size: paths that renew weak terms, and tweaks of strong ones."""

import numpy as np
from numpy.random import Generator

from rung.models.mars.blocks import total_terms
from rung.models.mars.laws import draw_sign, draw_with_sign
from rung.models.mars.likelihood import set_up_block
from rung.models.mars.moves.chores import do_chores
from rung.models.mars.moves.crossing import Path, cross, n_leaps
from rung.models.mars.moves.link import Link
from rung.models.mars.moves.tweaks import RESIZE_EVERY, Tweaks, tweak_terms
from rung.models.mars.moves.undo import Undo
from rung.models.mars.problem import Problem
from rung.models.mars.recording import end_sweep, has_room
from rung.models.mars.samplers.base import GuidedSampler
from rung.models.mars.sketch import Means, Sketch, add_to_means
from rung.models.mars.state import SWEEPS, Point, Prior, Record, Rows, Setup, State
from rung.models.mars.terms import draw_term
from rung.runtime.compiled import compiled, inner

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
        self.link, self.means = Link.of(problem), Means.of(problem)
        self.sketch = Sketch.of(problem, slots, n_sampled)
        self.path = Path.of(problem, slots, self.sketch.row.shape[1])
        self.undo, self.tweaks = Undo.of(problem, slots), Tweaks.of(problem, slots)

    def adapt(self, rng: Generator) -> None:
        self.sketch.redraw(rng, self.means)
        self.path.adapt(self.problem.prior, self.space.state, self.means, self.sketch)
        self.tweaks.adapt(self.means)
        n_terms = np.maximum(self.space.state.size, self.problem.usual_terms)
        self.tweaks.number[:] = _FEWEST_TWEAKS + self._leaps() * n_terms // _VISITS_PER_TWEAK

    def run(self, rng: Generator, record: Record, until: int, stop: np.ndarray) -> None:
        problem, moves = self.problem, (self.means, self.sketch, self.path, self.undo, self.tweaks)
        given = (rng, problem.rows, problem.prior, *self.space, self.link, self.tally, *moves)
        _run(*given, problem.usual_terms, self.growth(), record, until, stop)

    def growth(self) -> np.ndarray:
        return _ROUNDS * (self.tweaks.number // RESIZE_EVERY) + self.problem.usual_terms

    def work_per_sweep(self) -> float:
        """The constants stand for the costs of calls, and of a row's likelihood."""
        n_rows, k = len(self.problem.rows.weight), self.space.state.size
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
    link: Link,
    tally: np.ndarray,
    means: Means,
    sketch: Sketch,
    path: Path,
    undo: Undo,
    tweaks: Tweaks,
    usual_terms: int,
    growth: np.ndarray,
    record: Record,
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
            slot, sign = state.size[block], draw_sign(rng, prior)
            if draw_term(rng, rows, prior, state, block, slot, sign):
                coef[block, slot] = draw_with_sign(rng, prior.law, state.rate[0], sign)
                state.size[block] += 1
