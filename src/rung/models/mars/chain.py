"""One MARS chain: its choice of sampler, its starting point, its warm-up and its draws."""

import json
from dataclasses import asdict

import numpy as np

from rung.models.mars.crossing import CrossingSampler
from rung.models.mars.holmes import HolmesSampler
from rung.models.mars.posterior import Draws, concatenate
from rung.models.mars.problem import Problem
from rung.models.mars.sampler import Sampler, store_draw
from rung.models.mars.state import (
    ABOVE,
    COUNTERS,
    FACTOR,
    STRAIGHT,
    DrawArrays,
    Library,
    Segment,
    State,
    Workspace,
)
from rung.models.mars.surrogate import SurrogateSampler
from rung.models.mars.terms import block_of, build_columns, restore_columns
from rung.runtime.checkpoints import Arrays, generator_state, nested, restored_generator, under

SAMPLERS: dict[str, type[Sampler]] = {
    kind.name: kind for kind in (CrossingSampler, SurrogateSampler, HolmesSampler)
}
# With more rows, trajectories need more steps, while the surrogate comes nearer to the truth.
_MOST_ROWS_FOR_CROSSING = 6000
_MANY_FIXED_SLOTS = 30
_FIRST_RATE = 10.0
_FIRST_NOISE = 1e-3
_FIRST_GROUP_SD = 1.0
_MOST_DRAWS_A_SEGMENT = 256
_SPARE_SLOTS = 8


def choose_sampler(name: str, problem: Problem) -> type[Sampler]:
    if name != "auto":
        return SAMPLERS[name]
    if problem.prior.monotone:  # The surrogate's Gaussian moves would change coefficients' signs.
        return CrossingSampler
    size = max(problem.rows.class_weight.sum(), len(problem.rows.weight))
    # Crossing gains where the columns are many: with several scores, or a long linear part.
    wide = problem.n_scores > 1 or problem.prior.n_fixed > _MANY_FIXED_SLOTS
    shared = problem.n_blocks < problem.n_scores
    # Where a limit leaves only strong terms, no coefficient comes near enough to zero to cross it.
    limited = 0 < problem.prior.max_terms < (problem.usual_terms + 1) * problem.n_blocks
    suits = size <= _MOST_ROWS_FOR_CROSSING and wide and not shared and not limited
    return CrossingSampler if suits else SurrogateSampler


class MarsChain:
    """A chain for the driver of inference/chains.py.

    `step_size` is that of Holmes's sampler, or None to tune it. The chain starts where an `earlier`
    sampler on fewer rows stands, if one is given. The draws depend on the sweep counts at which
    `set_thinning`, `stock` and `end_warmup` are called, but not on how `advance` is called between.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        problem: Problem,
        kind: type[Sampler],
        step_size: float | None = None,
        earlier: Sampler | None = None,
    ) -> None:
        self.rng = rng
        self.problem = problem
        self.counters = np.zeros(1, COUNTERS)
        self.set_thinning(1)
        self.warming = True
        self.next_adaptation = 1
        carried = None if earlier is None else _carried_over(earlier, problem)
        self.sampler = carried or kind(problem, problem.prior.n_fixed + _SPARE_SLOTS)
        if carried is None:
            _start_without_terms(problem, self.sampler.space)
        self.sampler.begin(rng, step_size)
        self.parts = [Draws(*self._empty_draws(0, 0))]

    def on_more_rows(self, problem: Problem) -> "MarsChain":
        """A chain that begins its warm-up where this one is."""
        return MarsChain(self.rng, problem, type(self.sampler), earlier=self.sampler)

    def snapshot(self) -> Arrays:
        """Views of all that `restored` needs."""
        plain = [self.sampler.name, self.warming, self.next_adaptation]
        return {
            "rng": generator_state(self.rng),
            "counters": self.counters,
            "plain": np.array(json.dumps(plain)),
            **nested("sampler", self.sampler.arrays()),
            **nested("draws", asdict(self.draws)),
        }

    @classmethod
    def restored(cls, problem: Problem, snapshot: Arrays) -> "MarsChain":
        chain = cls.__new__(cls)
        name, chain.warming, chain.next_adaptation = json.loads(str(snapshot["plain"]))
        chain.problem = problem
        chain.rng = restored_generator(snapshot["rng"])
        chain.counters = snapshot["counters"]
        chain.parts = [Draws(**under("draws", snapshot))]
        arrays = under("sampler", snapshot)
        chain.sampler = SAMPLERS[name](problem, under("state", arrays)["factors"].shape[1])
        chain.sampler.fill(arrays)
        restore_columns(problem.rows, chain.state)
        return chain

    @property
    def state(self) -> State:
        return self.sampler.space.state

    @property
    def sweeps(self) -> int:
        return int(self.counters["sweeps"][0])

    @property
    def draws(self) -> Draws:
        self.parts = [concatenate(self.parts)]
        return self.parts[0]

    def advance(self, until: int, stop: np.ndarray) -> None:
        """Runs to `until` sweeps in all, or until `stop[0]` is set."""
        while True:
            self._run_segment(min(until, self.next_adaptation) if self.warming else until, stop)
            if self.warming and self.sweeps == self.next_adaptation:
                self.sampler.adapt(self.rng)
                self.next_adaptation += 1 + self.next_adaptation // 2
            if self.sweeps >= until or stop[0]:
                return

    def stock(self, library: Library) -> None:
        """Proposes terms from `library` from now on."""
        for own, given in zip(self.state.library, library, strict=True):
            own[:] = given

    def end_warmup(self) -> None:
        """Freezes all that adapts, and forgets the draws so far."""
        self.sampler.adapt(self.rng)
        self.sampler.freeze()
        self.warming = False
        self.keep(slice(0))

    def set_thinning(self, thin: int) -> None:
        self.counters["thin"] = thin
        self.counters["next_draw"] = self.sweeps + thin

    def keep(self, which: slice) -> None:
        """Forgets all other draws, and the terms that only they held."""
        draws = self.draws.take(which)
        used = draws.used_terms()
        ids = self.state.term_id
        live = (np.arange(ids.shape[1]) < self.state.size[:, None]) & (ids >= 0)
        used[ids[live]] = True
        ids[live] = (np.cumsum(used) - 1)[ids[live]]
        self.parts = [draws.renumbered(used)]
        self.counters["earlier_terms"] = used.sum()

    def keep_only_present(self) -> None:
        """Makes the present state the only draw, for a run that stopped before it had any."""
        self.keep(slice(0))
        draws = self._empty_draws(1, self.state.size.sum())
        store_draw(self.sampler.space, draws, self.counters[0], np.nan)
        self._collect(draws)

    def _run_segment(self, until: int, stop: np.ndarray) -> None:
        growth = self.sampler.growth()
        needed = self.state.size + growth
        if needed.max() >= self.sampler.slots:
            old = self.sampler
            k = self.state.size.max()
            new = type(old)(self.problem, int(1.25 * needed.max()) + _SPARE_SLOTS)
            new.fill(old.arrays(), int(k) + 1)
            new.space.state.columns[:, :k] = old.space.state.columns[:, :k]
            self.sampler = new  # Only now, since another thread reads it to show progress.
        n_draws = min(_MOST_DRAWS_A_SEGMENT, 1 + (until - self.sweeps) // self.counters["thin"][0])
        draws = self._empty_draws(n_draws, n_draws * self.state.size.sum() + needed.sum())
        segment = Segment(self.counters, draws, growth, until, stop)
        self.sampler.kernel(self.rng, self.sampler.space, self.sampler.moves, segment)
        self._collect(draws)

    def _empty_draws(self, n_draws: int, n_entries: int) -> DrawArrays:
        problem = self.problem
        return DrawArrays(
            factors=np.empty((n_entries, problem.max_interaction), FACTOR),
            term=np.empty(n_entries, np.int32),
            coef=np.empty((n_entries, problem.n_scores // problem.n_blocks), np.float32),
            n_entries=np.empty((n_draws, problem.n_blocks), np.int32),
            intercept=np.empty((n_draws, problem.n_scores)),
            cuts=np.empty((n_draws, problem.n_cuts)),
            trace=np.empty((n_draws, 2)),
            noise=np.empty(n_draws),
            group_sd=np.empty(n_draws),
        )

    def _collect(self, draws: DrawArrays) -> None:
        """Keeps the parts of the arrays that a segment has filled."""
        counters = self.counters[0]
        sizes = (counters["terms"], *[counters["entries"]] * 2, *[counters["draws"]] * 6)
        self.parts.append(Draws(*(a[:n].copy() for a, n in zip(draws, sizes, strict=True))))
        counters["earlier_terms"] += counters["terms"]
        counters["terms"] = counters["entries"] = counters["draws"] = 0


def _start_without_terms(problem: Problem, space: Workspace) -> None:
    """Gives a new workspace the intercepts or cut points that match the class frequencies."""
    prior = space.prior
    state = space.state
    state.rate[0] = _FIRST_RATE
    state.linear_precision[0] = prior.linear_shape / prior.linear_rate
    state.noise[0] = _FIRST_NOISE if prior.noise_weight else 0
    space.constants.group_sd[0] = _FIRST_GROUP_SD if space.rows.n_groups else 0
    sizes = (len(problem.inputs), problem.max_interaction, len(prior.degrees))
    state.choices[:] = np.concatenate([np.arange(1, size + 1) / max(size, 1) for size in sizes])
    if problem.link is None:
        logs = np.log(prior.noise_shares)
        space.current.coef[:, 0] = (
            logs[1:] - logs[0] if space.rows.reference else logs - logs.mean()
        )
    else:
        state.cuts[:] = problem.link.quantile(np.cumsum(prior.noise_shares)[:-1])
    linear = state.factors[:, 1 : prior.n_fixed]
    linear["degree"] = STRAIGHT
    linear["kind"][:, :, 0] = ABOVE
    linear["input"][:, :, 0] = problem.linear
    _compute_scores(space)


def _carried_over(old: Sampler, problem: Problem) -> Sampler | None:
    """A sampler with the terms, coefficients and step sizes of `old`, if the prior allows them."""
    new = type(old)(problem, old.slots)
    state = under("state", old.arrays())
    del state["mean_share"]  # The groups' intercepts start again from 0.
    new.fill(nested("state", state))
    new.space.constants.group_sd[:] = old.space.constants.group_sd
    new.space.current.coef[:] = old.space.current.coef
    # The steps of the moves that change every score must shrink with the posterior.
    shrunk = np.sqrt(old.problem.rows.class_weight.sum() / problem.rows.class_weight.sum())
    for mine, theirs in zip(new.tuning(), old.tuning(), strict=True):
        shrinks = np.isin(mine["name"], (b"cut_points", b"stretch", b"crossing"))
        mine["step"] = theirs["step"] * np.where(shrinks, shrunk, 1)
    return new if _compute_scores(new.space) else None


def _compute_scores(space: Workspace) -> bool:
    """Computes the terms' columns, and then the scores. False if the prior excludes a term."""
    rows, prior, state, current, proposed, _ = space
    allowed = build_columns(rows, prior, state)
    for score, coef in enumerate(current.coef.astype(np.float32)):
        block = block_of(state.size, current.coef, score)
        k = state.size[block]
        fixed = coef[: prior.n_fixed]
        fixed[fixed * prior.fixed_signs < 0] = 0
        current.eta[score] = proposed.eta[score] = coef[:k] @ state.columns[block, :k]
    return allowed
