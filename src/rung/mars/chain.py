"""One chain: its memory, its warm-up and its draws."""

import numpy as np
from scipy.special import logit, ndtri

from rung.core.data import blocks
from rung.mars import state as s
from rung.mars.draws import Draws, concatenate
from rung.mars.holmes import run_steps
from rung.mars.jumps import RIDGE
from rung.mars.likelihood import FAR
from rung.mars.model import Model
from rung.mars.recording import store_draw
from rung.mars.sweep import run_sweeps

# The shares of the seven kinds of jump, in the order of state.MOVES. Reverse moves must match.
_JUMP_SHARES = (0.15, 0.15, 0.2, 0.1, 0.2, 0.1, 0.1)
_JUMPS_PER_TERM = 1.5
_MIN_JUMPS = 20
_MOST_DRAWS_A_CALL = 256
# How much of the running sums of curvature outlives each rebuilding of the surrogate.
_MEMORY = 0.3


class Chain:
    """`holmes` picks the sampler; `step_size` is that of Holmes's, or None to tune it.

    The draws depend on the sweep counts at which `set_thinning` and `end_warmup` are called, but
    not on how `advance` is called in between.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        model: Model,
        holmes: bool = False,
        step_size: float | None = None,
    ) -> None:
        self.rng, self.model, self.holmes = rng, model, holmes
        self.cursor = np.array([0, 0, 0, 0, 0, 1, 1])
        self.parts: list[Draws] = []
        self.warming = True
        self.next_rebuild, self.summed_to, self.n_summed = 1, 0, 1.0
        self._allocate(2 * _MIN_JUMPS)
        self.tuning = _first_tuning(model, holmes, step_size)
        self._start()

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
        record = self._record(1, int(self.state.size.sum()))
        store_draw(self.state, self.point.coef, np.nan, record)
        self._collect(record)

    def work_per_sweep(self) -> float:
        """An estimate in multiply-adds. The constants stand for the costs of calls."""
        n_rows, k = len(self.model.rows.weight), self.state.size
        width = self.model.n_scores // self.model.n_blocks
        if self.holmes:
            return 8000.0 + n_rows * (12 * width + 10 * self.model.n_scores)
        per_jump = 15_000 + 10 * n_rows + width * (n_rows * (k + 5) + 3 * k**2 + 5000)
        return float(np.sum((self.tuning.n_jumps + 10) * per_jump))

    def rebuild_guide(self) -> None:
        """Makes the surrogate from the recent mean curvature, and sizes the sweep to the terms."""
        sums, guide = self.tuning.row_sums, self.guide
        self.n_summed += self.sweeps - self.summed_to
        guide.curvature[:], guide.response[:] = sums / np.float32(self.n_summed)
        sums *= _MEMORY
        self.summed_to, self.n_summed = self.sweeps, self.n_summed * _MEMORY
        for score, gram in enumerate(guide.gram):
            block = score * self.model.n_blocks // self.model.n_scores
            k = self.state.size[block]
            gram[:k, :k] = guide.pull[score, :k] = 0
            for part in blocks(sums.shape[2], 1, cells=4096):
                columns = self.state.columns[block, :k, part]
                weighted = columns * np.sqrt(guide.curvature[score, part])
                gram[:k, :k] += weighted @ weighted.T
                guide.pull[score, :k] += columns @ guide.response[score, part]
            gram[range(k), range(k)] *= RIDGE
        self.tuning.n_jumps[:] = np.maximum(_MIN_JUMPS, _JUMPS_PER_TERM * self.state.size)

    def _run(self, until: int, stop: np.ndarray) -> None:
        needed = self.state.size + self.tuning.n_jumps
        if needed.max() >= self.state.factors.shape[1]:
            self._grow(int(1.25 * needed.max()) + 8)
        n_draws = min(_MOST_DRAWS_A_CALL, 1 + (until - self.sweeps) // self.cursor[s.THIN])
        record = self._record(n_draws, int(n_draws * self.state.size.sum() + needed.sum()))
        shared = (self.rng, self.model.rows, self.model.prior, self.state, self.point, self.trial)
        if self.holmes:
            run_steps(*shared, self.scratch, self.tuning, record, until, stop)
        else:
            run_sweeps(*shared, self.guide, self.scratch, self.tuning, record, until, stop)
        self._collect(record)

    def _collect(self, record: s.Record) -> None:
        draws, entries, terms = self.cursor[[s.N_DRAWS, s.N_ENTRIES, s.N_NEW_TERMS]]
        sizes = (terms, entries, entries, draws, draws, draws, draws)
        self.parts.append(Draws(*(a[:n].copy() for a, n in zip(record[1:], sizes, strict=True))))
        self.cursor[s.FIRST_ID] += terms
        self.cursor[[s.N_DRAWS, s.N_ENTRIES, s.N_NEW_TERMS]] = 0

    def _record(self, n_draws: int, n_entries: int) -> s.Record:
        model = self.model
        return s.Record(
            self.cursor,
            np.empty((n_entries, model.max_interaction), s.FACTOR),
            np.empty(n_entries, np.int32),
            np.empty((n_entries, model.n_scores // model.n_blocks), np.float32),
            np.empty((n_draws, model.n_blocks), np.int32),
            np.empty((n_draws, model.n_scores)),
            np.empty((n_draws, len(self.state.cuts))),
            np.empty((n_draws, 2)),
        )

    def _allocate(self, slots: int) -> None:
        """Slots that no term reaches are never touched, and so take no real memory."""
        model, rows = self.model, self.model.rows
        n_blocks, n_scores, n_rows = model.n_blocks, model.n_scores, len(rows.weight)
        n_choices = len(model.prior.concentration)
        by_slot, by_row, square = (n_scores, slots), (n_scores, n_rows), (n_scores, slots, slots)
        self.state = s.State(
            np.ones(n_blocks, int),
            np.zeros((n_blocks, slots, model.max_interaction), s.FACTOR),
            _aligned(n_blocks, slots, n_rows),
            np.zeros((n_blocks, slots, 2)),
            np.full((n_blocks, slots), -1),
            np.zeros(by_slot),
            np.zeros(1),
            np.zeros(0 if rows.family == s.SOFTMAX else len(rows.class_weight) - 1),
            np.zeros(n_choices),
        )
        self.point, self.trial = (
            s.Point(np.zeros(by_slot), _aligned(*by_row), _aligned(*by_row), np.zeros(by_slot))
            for _ in range(2)
        )
        self.guide = s.Guide(
            _aligned(*by_row),
            _aligned(*by_row),
            np.zeros(square),
            np.zeros(by_slot),
            np.zeros(square),
            np.zeros((2, *square)),
        )
        self.scratch = s.Scratch(
            _aligned(3, n_rows),
            np.zeros((3, *by_slot)),
            np.zeros((n_scores, 4)),
            np.zeros(n_choices),
        )

    def _grow(self, slots: int) -> None:
        live = self.state._replace(columns=self.state.columns[:, : self.state.size.max()])
        old = (*live, *self.point, *self.trial, *self.guide, *self.scratch)
        self._allocate(slots)
        new = (*self.state, *self.point, *self.trial, *self.guide, *self.scratch)
        for source, target in zip(old, new, strict=True):
            target[tuple(map(slice, source.shape))] = source

    def _start(self) -> None:
        """No terms, and intercepts or cut points that give the class frequencies."""
        model, rows, state = self.model, self.model.rows, self.state
        shares = (rows.class_weight + 0.5) / (rows.class_weight + 0.5).sum()
        state.columns[:, 0] = 1
        state.precision[:, 0] = model.prior.intercept_precision
        state.rate[0] = model.first_rate
        sizes = (len(model.inputs), model.max_interaction, len(model.prior.degrees))
        state.choices[:] = np.concatenate([np.arange(1, size + 1) / max(size, 1) for size in sizes])
        setup = self.scratch.rows
        if rows.family == s.SOFTMAX:
            scores = np.log(shares) - (
                np.log(shares[0]) if rows.reference else np.log(shares).mean()
            )
            self.point.coef[:, 0] = scores[rows.reference :]
            setup[0] = np.where(rows.label == 1, 1, -1)
            curvature = (shares * (1 - shares))[rows.reference :, None]
        else:
            quantile = logit if rows.family == s.ORDINAL_LOGIT else ndtri
            state.cuts[:] = quantile(np.cumsum(shares)[:-1])
            ends = np.concatenate([[-FAR], state.cuts, [FAR]])
            setup[:2] = np.repeat([ends[:-1], ends[1:]], np.diff(rows.class_start), axis=1)
            curvature = np.array([[0.3 if rows.family == s.ORDINAL_LOGIT else 0.8]])
        self.point.eta[:] = self.trial.eta[:] = self.point.coef[:, :1]
        self.tuning.row_sums[0] = curvature * rows.weight
        self.tuning.row_sums[1] = self.tuning.row_sums[0] * self.point.eta
        if not self.holmes:
            self.rebuild_guide()


def _first_tuning(model: Model, holmes: bool, step_size: float | None) -> s.Tuning:
    step = np.full((len(s.MOVES), max(model.n_blocks, len(model.rows.class_weight))), 0.1)
    step[s.COEFFICIENTS] = (step_size or 0.1) if holmes else 0.4
    return s.Tuning(
        step,
        np.full(model.n_blocks, 1 if holmes else _MIN_JUMPS),
        np.cumsum(_JUMP_SHARES),
        np.array([0.0 if holmes and step_size else 1.0]),
        _aligned(2, model.n_scores, len(model.rows.weight)),
        np.zeros((len(s.MOVES), 2), int),
    )


def _aligned(*shape: int) -> np.ndarray:
    """Single-precision zeros that start on a cache line, so that no vector load spans two."""
    size = int(np.prod(shape))
    memory = np.zeros(size + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + size].reshape(shape)
