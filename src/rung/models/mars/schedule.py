"""How long the MARS chains warm up and sample, and the posterior that their draws give."""

import json
import math
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np

from rung.core import diagnostics
from rung.core.diagnostics import Diagnostics
from rung.core.model import Fit
from rung.inference.chains import ResumableDriver, RunSettings
from rung.inference.metropolis import acceptance_rates
from rung.inference.mixing import rhat_and_ess
from rung.models.mars.chain import MarsChain, choose_sampler
from rung.models.mars.posterior import (
    MOST_DRAWS,
    Draws,
    MarsPosterior,
    pool,
    with_unknown_categories,
)
from rung.models.mars.problem import Problem
from rung.models.mars.stocking import stocked
from rung.runtime import deadline, progress
from rung.runtime.checkpoints import Arrays, Checkpoint

# Work is counted in multiply-adds, all chains together. A core does about 1e10 of them a second.
_WORK_LIMIT = 6e11
_WARMUP_SHARE = 0.3
# Numbers of sweeps: before the chains are first compared in warm-up and after it, and the limits.
_FIRST_WARMUP = 60
_FIRST_SWEEPS = 250
_FEWEST_SWEEPS = 16
_MOST_SWEEPS = 20_000
# A pilot's sweeps lie between these, if the work limit allows. Its first third is not kept.
_PILOT_SWEEPS = (120, 300)
# At the limit, a run that has not converged goes on to so many times the work, if that should do.
_OVERTIME = 3
# It then stops when its gap is this share of that at which it has converged.
_MARGIN = 0.85
# On a large table, chains first find their terms on a part of the rows. These are the strides
# between those rows, each with its number of sweeps.
_STRIDES = {512: 160, 64: 120, 8: 120}
_FEWEST_STRIDED_ROWS = 4000


@dataclass
class RunPlan:
    """Where a run stands. With the chains, it is all that a checkpoint holds."""

    stride: int  # Between the rows that are in use. It is over 1 only early in warm-up.
    until: int = 0  # The count of sweeps at which the next decision is made.
    warming: bool = True
    n_warmup: int = 0
    thin: int = 1
    most: int = 0  # The limit on the sweeps after warm-up.
    overtime: int = 0  # That limit for a run that has not yet converged.


class Schedule:
    """Runs the chains until they agree. Its decisions rest on draws and work, never on the clock.

    `watched` holds the rows on which the chains' predictions are compared. The chains go on from
    `start`, if that gives the snapshot of a pilot.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        problem: Problem,
        watched: np.ndarray,
        run: RunSettings,
        start: Arrays | None = None,
    ) -> None:
        self.problem = problem
        self.watched = watched
        self.run = run
        kind = choose_sampler(run.sampler, problem)
        self.unit = kind.unit
        self.checkpoint = Checkpoint.of_run(rng)
        enough = len(problem.rows.weight) / _FEWEST_STRIDED_ROWS
        strided = run.n_warmup is None and run.sampler != "holmes"
        self.plan = RunPlan(max((s for s in _STRIDES if strided and s <= enough), default=1))
        if saved := self.checkpoint.read() or start:
            self.plan = RunPlan(**json.loads(str(saved["plan"])))
        present = self._present_problem()
        chains = [MarsChain(own, present, kind, run.step_size) for own in rng.spawn(run.n_chains)]
        self.driver = self._driver_of(chains)
        if not self.driver.is_on_cluster:
            # Compiling here, not in a worker thread, leaves Ctrl-C free to abort it.
            chains[0].advance(0, np.zeros(1, dtype=np.uint8))
        if saved:
            self.driver.resume(saved)
        else:
            self._begin_warmup()

    def finish(self, update: progress.Update) -> Fit:
        try:
            while True:
                self._advance(update)
                if not (self._extend_warmup() if self.plan.warming else self._extend_sampling()):
                    break
        except (KeyboardInterrupt, deadline.OutOfTime) as reason:
            deadline.note_cut()
            return self._cut_short(isinstance(reason, KeyboardInterrupt))
        self.driver.save()
        return self._fit(self._kept())

    def _driver_of(self, chains: list[MarsChain]) -> ResumableDriver[MarsChain]:
        plan = self.plan
        return ResumableDriver(
            chains,
            partial(MarsChain.restored, chains[0].problem),
            self.checkpoint,
            self.run.n_jobs,
            stops_early=True,
            schedule=lambda: {"plan": np.array(json.dumps(asdict(plan)))},
        )

    def _present_problem(self) -> Problem:
        return self.problem.on_every(self.plan.stride) if self.plan.stride > 1 else self.problem

    def _allowed(self) -> int:
        """How many sweeps, warm-up included, the work limit buys at the present number of terms."""
        cost = sum(chain.sampler.work_per_sweep() for chain in self.driver.chains)
        most = max(_MOST_SWEEPS * self.run.effort, 2 * _FIRST_SWEEPS) * self.unit
        return int(
            max(min(_WORK_LIMIT * self.run.effort / cost, most), 3 * _FEWEST_SWEEPS * self.unit)
        )

    def _advance(self, update: progress.Update) -> None:
        plan = self.plan
        run = self.run

        def report(sweeps: int) -> None:
            fixed = run.n_draws and (run.n_warmup or plan.n_warmup or plan.until) + run.n_draws
            share = sweeps / (fixed or max(self._allowed(), plan.until))
            update(share if plan.stride == 1 else 0)

        self.driver.advance(plan.until, report)

    def _set_thinning(self, thin: int) -> None:
        self.plan.thin = thin
        for chain in self.driver.chains:
            chain.set_thinning(thin)

    def _begin_warmup(self) -> None:
        given = self.run.n_warmup
        self._set_thinning(max(self.unit, (given or 0) // MOST_DRAWS))
        first = _STRIDES.get(self.plan.stride, _FEWEST_SWEEPS * self.unit)
        self.plan.until = first if given is None else given

    def _extend_warmup(self) -> bool:
        """Moves on to more rows, or lengthens the warm-up, or begins to keep draws.

        Returns False where a pilot ends.
        """
        plan = self.plan
        run = self.run
        sweeps = self.driver.sweeps
        self._share_terms()
        if plan.stride > 1:
            plan.stride = max((s for s in _STRIDES if s < plan.stride), default=1)
            present = self._present_problem()
            chains = self.driver.chains
            for i in range(len(chains)):  # Each old chain is freed before the next one is made.
                chains[i] = chains[i].on_more_rows(present)
            self.driver = self._driver_of(chains)
            self._begin_warmup()
            return True
        least, most = _FIRST_WARMUP * self.unit, int(_WARMUP_SHARE * self._allowed())
        if run.pilot:
            least, longest = (each * self.unit for each in _PILOT_SWEEPS)
            most = int(np.clip(most, min(least, self._allowed()), longest))
        most = min(most, max(run.n_draws or most, least))
        if run.n_warmup is None and sweeps < most and not (sweeps >= least and self._settled()):
            plan.until = min(int(1.6 * sweeps), least if sweeps < least else most, most)
        elif run.pilot:
            return False
        else:
            self._begin_sampling()
        return True

    def _share_terms(self) -> None:
        """Stocks every chain's library with the terms that all have lately held."""
        chains = self.driver.chains
        shape = chains[0].state.library.keys.shape
        if library := stocked(chains[0].rng, self.problem.prior, self._kept(), shape):
            for chain in chains:
                chain.stock(library)

    def _settled(self) -> bool:
        """Whether the chains' log likelihoods agree, over their later halves."""
        traces = np.array([chain.draws.trace[:, :1] for chain in self.driver.chains])
        return bool(rhat_and_ess(traces[:, traces.shape[1] // 2 :])[0].max() < 1.25)

    def _begin_sampling(self) -> None:
        plan = self.plan
        run = self.run
        plan.warming = False
        plan.n_warmup = self.driver.sweeps
        for chain in self.driver.chains:
            chain.end_warmup()
        if run.n_draws is not None:
            thin = run.thin or math.ceil(run.n_draws / (2 * MOST_DRAWS))
            self._set_thinning(min(thin, run.n_draws))
            plan.until = plan.n_warmup + run.n_draws
            return
        plan.most = max(self._allowed() - plan.n_warmup, _FEWEST_SWEEPS * self.unit)
        plan.overtime = _OVERTIME * plan.most
        self._set_thinning(run.thin or self.unit)
        self._aim_at(int(max(_FIRST_SWEEPS * self.unit, plan.n_warmup) * math.sqrt(run.share)))

    def _extend_sampling(self) -> bool:
        """Lengthens the run and returns True, unless the chains agree or the limit is reached."""
        plan = self.plan
        if self.run.n_draws is not None:
            return False
        gap = diagnostics.SeedGap.of(self._posterior(self._kept()).draws(self.watched))
        length = plan.until - plan.n_warmup
        # A gap falls with the root of the length.
        wanted = length * (self.run.share * gap.shortfall) ** 2
        if length >= plan.overtime // _OVERTIME:
            wanted = length * (self.run.share * gap.excess / _MARGIN) ** 2
        if length >= plan.most and wanted <= plan.overtime:
            plan.most = plan.overtime
        if wanted <= length or length >= plan.most:
            return False
        self._aim_at(int(np.clip(1.1 * wanted, 1.3 * length, 2.5 * length)))
        return True

    def _aim_at(self, length: int) -> None:
        """Plans for `length` sweeps after warm-up, and thins the draws if they grow too many."""
        plan = self.plan
        length = min(length, plan.most)
        while self.run.thin is None and length > MOST_DRAWS * plan.thin:
            for chain in self.driver.chains:
                chain.keep(slice((len(chain.draws) + 1) % 2, None, 2))
            self._set_thinning(2 * plan.thin)
        plan.until = plan.n_warmup + max(length, plan.thin)

    def _cut_short(self, by_user: bool) -> Fit:
        chains = self.driver.chains
        warming = chains[-1].warming
        if not min(len(chain.draws) for chain in chains):
            for chain in chains:
                chain.keep_only_present()
        fit = self._fit(self._kept())
        cause = "was interrupted" if by_user else "reached max_seconds"
        note = f"Sampling {cause}{' during warm-up' if warming else ''}; the draws so far are kept."
        verdict = replace(fit.diagnostics, notes=(note,), interrupted=by_user)
        if warming and verdict.converged:
            verdict = replace(verdict, converged=False, verdict="Not converged: let it run longer.")
        return Fit(fit.posterior, verdict)

    def _kept(self) -> Draws:
        """As many draws of each chain. In warm-up, those are the later ones."""
        chains = self.driver.chains
        n_draws = min(len(chain.draws) for chain in chains)
        if chains[-1].warming or any(len(chain.draws) > n_draws for chain in chains):
            kept = slice(n_draws // 3 * chains[-1].warming, n_draws)
            return pool([chain.draws.take(kept) for chain in chains])
        return pool([chain.draws for chain in chains])

    def _posterior(self, draws: Draws) -> MarsPosterior:
        problem = self.problem
        form = (problem.rows.family, len(problem.rows.class_weight), len(self.driver.chains))
        known = with_unknown_categories(draws, problem.inputs)
        return MarsPosterior(problem.inputs, known, *form, problem.prior.noise_shares)

    def _fit(self, draws: Draws) -> Fit:
        chains = self.driver.chains
        posterior = self._posterior(draws)
        if self.run.pilot:
            return Fit(posterior, Diagnostics(False, "Not converged: it made only a pilot run."))
        traces = {"log_likelihood": draws.trace[:, 0], "n_terms": draws.count.sum(axis=1)}
        if self.problem.rows.n_groups:
            traces["group_sd"] = draws.group_sd
        traces = {name: trace.reshape(len(chains), -1) for name, trace in traces.items()}
        tuning = np.concatenate([each for chain in chains for each in chain.sampler.tuning()])
        verdict = replace(
            diagnostics.sampled(posterior.draws(self.watched), self._cure(), traces),
            acceptance=acceptance_rates(tuning),
            n_warmup=self.plan.n_warmup,
            n_sweeps=self.driver.sweeps - self.plan.n_warmup,
        )
        return Fit(posterior, verdict)

    def _cure(self) -> str:
        if deadline.left() == 0:
            return "Raise max_seconds, or leave it out."
        if self.run.n_draws is not None:
            return 'Raise n_draws, or leave it at "auto" to sample until the chains agree.'
        return f"Allow a longer run with effort={4 * self.run.effort:g}."
