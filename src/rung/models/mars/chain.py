"""One chain: its warm-up and its draws."""

import json
from dataclasses import asdict

import numpy as np
from scipy.special import logit, ndtri

from rung.models.mars import state as s
from rung.models.mars.crossing import CrossingSampler
from rung.models.mars.holmes import HolmesSampler
from rung.models.mars.posterior import Draws, concatenate
from rung.models.mars.problem import Problem
from rung.models.mars.sampler import Sampler, store_draw
from rung.models.mars.surrogate import SurrogateSampler
from rung.models.mars.terms import build_columns, restore_columns
from rung.models.mars.workspace import Workspace, empty_record
from rung.runtime.checkpoints import Arrays, generator_state, nested, restored_generator, under

# --------------------------------------------------------------------------------------------------
# Where a chain begins.

_RATE = 10.0
_NOISE = 1e-3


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
        k = state.size[block]
        fixed = coef[: problem.prior.n_fixed]
        fixed[fixed * problem.prior.fixed_signs < 0] = 0
        space.point.eta[score] = space.trial.eta[score] = coef[:k] @ state.columns[block, :k]
    return allowed


# --------------------------------------------------------------------------------------------------
# Which sampler a fit uses.

SAMPLERS: dict[str, type[Sampler]] = {
    kind.name: kind for kind in (CrossingSampler, SurrogateSampler, HolmesSampler)
}
# Paths take more leaps as rows grow in number, while the surrogate comes nearer to the truth.
_MOST_ROWS_FOR_CROSSING = 6000


def choose_sampler(name: str, problem: Problem) -> type[Sampler]:
    if name != "auto":
        return SAMPLERS[name]
    if problem.prior.monotone:  # The surrogate's Gaussian moves would change coefficients' signs.
        return CrossingSampler
    size = max(problem.rows.class_weight.sum(), len(problem.rows.weight))
    shared = problem.n_blocks < problem.n_scores
    # Where a limit leaves only strong terms, none comes near zero.
    limited = 0 < problem.prior.max_terms < (problem.usual_terms + 1) * problem.n_blocks
    suits = size <= _MOST_ROWS_FOR_CROSSING and not shared and not limited
    return CrossingSampler if suits else SurrogateSampler


# --------------------------------------------------------------------------------------------------
# One chain: its warm-up and its draws.

_MOST_DRAWS_A_CALL = 256
_SPARE_SLOTS = 8


class Chain:
    """`step_size` is that of Holmes's sampler, or None to tune it.

    The draws depend on the sweep counts at which `set_thinning` and `end_warmup` are called, but
    not on how `advance` is called in between.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        problem: Problem,
        kind: type[Sampler],
        step_size: float | None = None,
        earlier: Sampler | None = None,
    ) -> None:
        self.rng, self.problem = rng, problem
        self.cursor = np.array([0, 0, 0, 0, 0, 1, 1])
        self.warming, self.next_adaptation = True, 1
        carried = None if earlier is None else _carried_over(earlier, problem)
        self.sampler = carried or kind(problem, problem.prior.n_fixed + _SPARE_SLOTS)
        if carried is None:
            without_terms(problem, self.sampler.space)
        self.sampler.begin(rng, step_size)
        self.parts = [Draws(*empty_record(problem, self.cursor, 0, 0)[1:])]

    def on_more_rows(self, problem: Problem) -> "Chain":
        """A chain that begins its warm-up where this one is."""
        return Chain(self.rng, problem, type(self.sampler), earlier=self.sampler)

    def snapshot(self) -> Arrays:
        """Views of all that `restored` needs."""
        plain = [self.sampler.name, self.warming, self.next_adaptation]
        return {
            "rng": generator_state(self.rng),
            "cursor": self.cursor,
            "plain": np.array(json.dumps(plain)),
            **nested("sampler", self.sampler.arrays()),
            **nested("draws", asdict(self.draws)),
        }

    @classmethod
    def restored(cls, problem: Problem, snapshot: Arrays) -> "Chain":
        chain = cls.__new__(cls)
        name, chain.warming, chain.next_adaptation = json.loads(str(snapshot["plain"]))
        chain.problem = problem
        chain.rng = restored_generator(snapshot["rng"])
        chain.cursor = snapshot["cursor"]
        chain.parts = [Draws(**under("draws", snapshot))]
        arrays = under("sampler", snapshot)
        chain.sampler = SAMPLERS[name](problem, arrays["state.factors"].shape[1])
        chain.sampler.fill(arrays)
        restore_columns(problem.rows.x, chain.state)
        return chain

    @property
    def state(self) -> s.State:
        return self.sampler.space.state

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
            self._run(min(until, self.next_adaptation) if self.warming else until, stop)
            if self.warming and self.sweeps == self.next_adaptation:
                self.sampler.adapt(self.rng)
                self.next_adaptation += 1 + self.next_adaptation // 2
            if self.sweeps >= until or stop[0]:
                return

    def end_warmup(self) -> None:
        """Freezes all that adapts, and forgets the draws so far."""
        self.sampler.adapt(self.rng)
        self.sampler.freeze()
        self.warming = False
        self.keep(slice(0))

    def set_thinning(self, thin: int) -> None:
        self.cursor[s.THIN] = thin
        self.cursor[s.NEXT_DRAW] = self.sweeps + thin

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
        store_draw(self.problem.prior, self.state, self.sampler.space.point.coef, np.nan, record)
        self._collect(record)

    def _run(self, until: int, stop: np.ndarray) -> None:
        needed = self.state.size + self.sampler.growth()
        if needed.max() >= self.sampler.space.slots:
            old = self.sampler
            k = self.state.size.max()
            new = type(old)(self.problem, int(1.25 * needed.max()) + _SPARE_SLOTS)
            new.fill(old.arrays())
            new.space.state.columns[:, :k] = old.space.state.columns[:, :k]
            self.sampler = new  # Only now, since another thread reads it to show progress.
        n_draws = min(_MOST_DRAWS_A_CALL, 1 + (until - self.sweeps) // self.cursor[s.THIN])
        n_entries = int(n_draws * self.state.size.sum() + needed.sum())
        record = empty_record(self.problem, self.cursor, n_draws, n_entries)
        self.sampler.run(self.rng, record, until, stop)
        self._collect(record)

    def _collect(self, record: s.DrawBuffer) -> None:
        draws, entries, terms = self.cursor[[s.N_DRAWS, s.N_ENTRIES, s.N_NEW_TERMS]]
        sizes = (terms, entries, entries, *[draws] * 5)
        self.parts.append(Draws(*(a[:n].copy() for a, n in zip(record[1:], sizes, strict=True))))
        self.cursor[s.FIRST_ID] += terms
        self.cursor[[s.N_DRAWS, s.N_ENTRIES, s.N_NEW_TERMS]] = 0


def _carried_over(old: Sampler, problem: Problem) -> Sampler | None:
    """With the terms, coefficients and step sizes reached on fewer rows, if the prior allows."""
    new = type(old)(problem, old.space.slots)
    arrays = old.arrays()
    new.fill({name: a for name, a in arrays.items() if name.startswith(("state.", "point.coef"))})
    # The moves that change every score must shrink with the posterior.
    shrunk = np.sqrt(old.problem.rows.class_weight.sum() / problem.rows.class_weight.sum())
    for mine, theirs in zip(new.dials(), old.dials(), strict=True):
        shrinks = np.isin(mine["name"], (b"cut_points", b"stretch", b"crossing"))
        mine["step"] = theirs["step"] * np.where(shrinks, shrunk, 1)
    return new if fill_in(problem, new.space) else None
