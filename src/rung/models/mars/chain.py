"""One chain: its warm-up and its draws."""

import json
from dataclasses import asdict

import numpy as np

from rung.core.data import blocks
from rung.models.mars import start
from rung.models.mars import state as s
from rung.models.mars.columns import restore_columns
from rung.models.mars.draws import Draws, concatenate
from rung.models.mars.holmes import run_steps
from rung.models.mars.jumps import RIDGE
from rung.models.mars.problem import Problem
from rung.models.mars.recording import store_draw
from rung.models.mars.sweep import run_sweeps
from rung.models.mars.workspace import Workspace, allocate, empty_record
from rung.runtime.checkpoints import Arrays, generator_state, nested, restored_generator, under

_JUMPS_PER_TERM = 1.5
_MOST_DRAWS_A_CALL = 256
# How much of the running sums of curvature outlives each rebuilding of the surrogate.
_MEMORY = 0.3
_PLAIN_FIELDS = ("holmes", "warming", "next_rebuild", "summed_to", "n_summed")


class Chain:
    """`holmes` picks the sampler; `step_size` is that of Holmes's, or None to tune it.

    The draws depend on the sweep counts at which `set_thinning` and `end_warmup` are called, but
    not on how `advance` is called in between.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        problem: Problem,
        holmes: bool = False,
        step_size: float | None = None,
        space: Workspace | None = None,
    ) -> None:
        self.rng, self.problem, self.holmes = rng, problem, holmes
        self.cursor = np.array([0, 0, 0, 0, 0, 1, 1])
        self.warming = True
        self.next_rebuild, self.summed_to, self.n_summed = 1, 0, 1.0
        self.space = space or start.without_terms(problem)
        self.tuning = start.first_tuning(problem, self.space, holmes, step_size)
        self.parts = [Draws(*empty_record(problem, self.cursor, 0, 0)[1:])]
        if not holmes:
            self.rebuild_guide()

    def on_more_rows(self, problem: Problem) -> "Chain":
        """A chain that begins its warm-up where this one is."""
        chain = Chain(self.rng, problem, space=start.carried_over(problem, self.space))
        # The moves that change every score must shrink with the posterior.
        shrunk = np.sqrt(self.problem.rows.class_weight.sum() / problem.rows.class_weight.sum())
        chain.tuning.step[:] = self.tuning.step
        chain.tuning.step[[s.STRETCH, s.CUTS]] *= shrunk
        return chain

    def snapshot(self) -> Arrays:
        """Views of all that `restored` needs. Columns are left out: the terms give them again."""
        space = self.space.arrays()
        del space["state.columns"]
        return {
            "rng": generator_state(self.rng),
            "cursor": self.cursor,
            "plain": np.array(json.dumps({name: getattr(self, name) for name in _PLAIN_FIELDS})),
            **nested("space", space),
            **nested("tuning", self.tuning._asdict()),
            **nested("draws", asdict(self.draws)),
        }

    @classmethod
    def restored(cls, problem: Problem, snapshot: Arrays) -> "Chain":
        chain = cls.__new__(cls)
        vars(chain).update(json.loads(str(snapshot["plain"])))
        chain.problem, chain.rng = problem, restored_generator(snapshot["rng"])
        chain.cursor, chain.tuning = snapshot["cursor"], s.Tuning(**under("tuning", snapshot))
        chain.parts = [Draws(**under("draws", snapshot))]
        space = under("space", snapshot)
        chain.space = allocate(problem, space["state.factors"].shape[1], space)
        restore_columns(problem.rows.x, chain.state)
        return chain

    @property
    def state(self) -> s.State:
        return self.space.state

    @property
    def sweeps(self) -> int:
        return int(self.cursor[s.SWEEPS])

    @property
    def draws(self) -> Draws:
        self.parts = [concatenate(self.parts)]
        return self.parts[0]

    def advance(self, until: int, stop: np.ndarray) -> None:
        """Runs to `until` sweeps in all, or until `stop[0]` is set."""
        while True:
            rebuilding = self.warming and not self.holmes
            self._run(min(until, self.next_rebuild) if rebuilding else until, stop)
            if rebuilding and self.sweeps == self.next_rebuild:
                self.rebuild_guide()
                self.next_rebuild += 1 + self.next_rebuild // 2
            if self.sweeps >= until or stop[0]:
                return

    def end_warmup(self) -> None:
        """Freezes all that adapts, and forgets the draws so far."""
        if not self.holmes:
            self.rebuild_guide()
        self.warming = False
        self.tuning.gain[:] = self.tuning.outcomes[:] = 0
        self.keep(slice(0))

    def set_thinning(self, thin: int) -> None:
        self.cursor[s.THIN], self.cursor[s.NEXT_DRAW] = thin, self.sweeps + thin

    def keep(self, which: slice) -> None:
        """Forgets all other draws, and the terms that only they held."""
        draws = self.draws.take(which)
        used = draws.used_terms()
        ids = self.state.term_id
        live = (np.arange(ids.shape[1]) < self.state.size[:, None]) & (ids >= 0)
        used[ids[live]] = True
        ids[live] = (np.cumsum(used) - 1)[ids[live]]
        self.parts = [draws.renumbered(used)]
        self.cursor[s.FIRST_ID] = used.sum()

    def keep_only_present(self) -> None:
        """Makes the present state the only draw, for a run that stopped before it had any."""
        self.keep(slice(0))
        self.set_thinning(0)
        record = empty_record(self.problem, self.cursor, 1, int(self.state.size.sum()))
        store_draw(self.state, self.space.point.coef, np.nan, record)
        self._collect(record)

    def work_per_sweep(self) -> float:
        """An estimate in multiply-adds. The constants stand for the costs of calls."""
        n_rows, k = len(self.problem.rows.weight), self.state.size
        width = self.problem.n_scores // self.problem.n_blocks
        if self.holmes:
            return 8000.0 + n_rows * (12 * width + 10 * self.problem.n_scores)
        per_jump = 15_000 + 10 * n_rows + width * (n_rows * (k + 5) + 3 * k**2 + 5000)
        return float(np.sum((self.tuning.n_jumps + 10) * per_jump))

    def rebuild_guide(self) -> None:
        """Makes the surrogate from the recent mean curvature, and sizes the sweep to the terms."""
        sums, guide = self.tuning.row_sums, self.space.guide
        self.n_summed += self.sweeps - self.summed_to
        guide.curvature[:], guide.response[:] = sums / np.float32(self.n_summed)
        sums *= _MEMORY
        self.summed_to, self.n_summed = self.sweeps, self.n_summed * _MEMORY
        for score, gram in enumerate(guide.gram):
            block = score * self.problem.n_blocks // self.problem.n_scores
            k = self.state.size[block]
            gram[:k, :k] = guide.pull[score, :k] = 0
            for part in blocks(sums.shape[2], 1, cells=4096):
                columns = self.state.columns[block, :k, part]
                weighted = columns * np.sqrt(guide.curvature[score, part])
                gram[:k, :k] += weighted @ weighted.T
                guide.pull[score, :k] += columns @ guide.response[score, part]
            gram[range(k), range(k)] *= RIDGE
        self.tuning.n_jumps[:] = np.maximum(start.MIN_JUMPS, _JUMPS_PER_TERM * self.state.size)

    def _run(self, until: int, stop: np.ndarray) -> None:
        problem, needed = self.problem, self.state.size + self.tuning.n_jumps
        if needed.max() >= self.space.slots:
            self.space = allocate(problem, int(1.25 * needed.max()) + 8, self.space.arrays())
        n_draws = min(_MOST_DRAWS_A_CALL, 1 + (until - self.sweeps) // self.cursor[s.THIN])
        n_entries = int(n_draws * self.state.size.sum() + needed.sum())
        record = empty_record(problem, self.cursor, n_draws, n_entries)
        state, point, trial, guide, scratch = self.space
        shared = (self.rng, problem.rows, problem.prior, state, point, trial)
        if self.holmes:
            run_steps(*shared, scratch, self.tuning, record, until, stop)
        else:
            run_sweeps(*shared, guide, scratch, self.tuning, record, until, stop)
        self._collect(record)

    def _collect(self, record: s.Record) -> None:
        draws, entries, terms = self.cursor[[s.N_DRAWS, s.N_ENTRIES, s.N_NEW_TERMS]]
        sizes = (terms, entries, entries, draws, draws, draws, draws)
        self.parts.append(Draws(*(a[:n].copy() for a, n in zip(record[1:], sizes, strict=True))))
        self.cursor[s.FIRST_ID] += terms
        self.cursor[[s.N_DRAWS, s.N_ENTRIES, s.N_NEW_TERMS]] = 0
