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
from rung.models.mars.posterior import MOST_DRAWS, MarsPosterior, pool, with_unknown_categories
from rung.models.mars.problem import Problem
from rung.runtime import deadline, progress
from rung.runtime.checkpoints import Checkpoint

# Work is counted in multiply-adds, all chains together. A core does about 1e10 of them a second.
_WORK_LIMIT = 6e11
_WARMUP_SHARE = 0.3
# Numbers of sweeps: before the chains are first compared in warm-up and after it, and the limits.
_FIRST_WARMUP = 60
_FIRST_SWEEPS = 300
_FEWEST_SWEEPS = 16
_MOST_SWEEPS = 20_000
_GOAL_RHAT = 1.022
_GOAL_ESS = 150
# A run that would have to be at most this many times longer may go on to twice the limit.
_WITHIN_REACH = 3
# On a large table, chains first find their terms in pilot runs on a part of the rows. These are
# the strides between those rows, each with its number of sweeps.
_PILOTS = {512: 160, 64: 120, 8: 120}
_FEWEST_PILOT_ROWS = 4000


@dataclass
class RunPlan:
    """Where a run stands. With the chains, it is all that a checkpoint holds."""

    stride: int  # Between the rows that are in use. It is over 1 only in a pilot run.
    until: int = 0  # The count of sweeps at which the next decision is made.
    warming: bool = True
    n_warmup: int = 0
    thin: int = 1
    most: int = 0  # The limit on the sweeps after warm-up.
    overtime: int = 0  # That limit for a run that has nearly converged.


class Schedule:
    """Runs the chains until they agree. Its decisions rest on draws and work, never on the clock.

    `watched` holds the rows on which the chains' predictions are compared.
    """

    def __init__(
        self, rng: np.random.Generator, problem: Problem, watched: np.ndarray, run: RunSettings
    ) -> None:
        self.problem = problem
        self.watched = watched
        self.run = run
        kind = choose_sampler(run.sampler, problem)
        self.unit = kind.unit
        self.checked: Fit | None = None
        self.checkpoint = Checkpoint.of_run(rng)
        enough = len(problem.rows.weight) / _FEWEST_PILOT_ROWS
        piloted = run.n_warmup is None and run.sampler != "holmes"
        self.plan = RunPlan(max((s for s in _PILOTS if piloted and s <= enough), default=1))
        if saved := self.checkpoint.read():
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
                if self.plan.warming:
                    self._extend_warmup()
                elif not self._extend_sampling():
                    break
        except (KeyboardInterrupt, deadline.OutOfTime) as reason:
            deadline.note_cut()
            return self._cut_short(isinstance(reason, KeyboardInterrupt))
        self.driver.save()
        return self.checked or self._check()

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

        self.checked = None
        self.driver.advance(plan.until, report)

    def _set_thinning(self, thin: int) -> None:
        self.plan.thin = thin
        for chain in self.driver.chains:
            chain.set_thinning(thin)

    def _begin_warmup(self) -> None:
        given = self.run.n_warmup
        self._set_thinning(max(self.unit, (given or 0) // MOST_DRAWS))
        first = _PILOTS.get(self.plan.stride, _FEWEST_SWEEPS * self.unit)
        self.plan.until = first if given is None else given

    def _extend_warmup(self) -> None:
        """Moves on to more rows, or lengthens the warm-up, or begins to keep draws."""
        plan = self.plan
        sweeps = self.driver.sweeps
        if plan.stride > 1:
            plan.stride = max((s for s in _PILOTS if s < plan.stride), default=1)
            present = self._present_problem()
            chains = self.driver.chains
            for i in range(len(chains)):  # Each old chain is freed before the next one is made.
                chains[i] = chains[i].on_more_rows(present)
            self.driver = self._driver_of(chains)
            self._begin_warmup()
            return
        most = int(_WARMUP_SHARE * self._allowed())
        most = min(most, max(self.run.n_draws or most, _FIRST_WARMUP * self.unit))
        if self.run.n_warmup is None and sweeps < most and not self._settled():
            plan.until = min(int(1.6 * sweeps), most)
        else:
            self._begin_sampling()

    def _settled(self) -> bool:
        """Whether the chains' log likelihoods agree, over their later halves."""
        if self.driver.sweeps < _FIRST_WARMUP * self.unit:
            return False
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
        plan.overtime = 2 * plan.most + plan.n_warmup
        self._set_thinning(run.thin or self.unit)
        self._aim_at(max(_FIRST_SWEEPS * self.unit, 3 * plan.n_warmup))

    def _extend_sampling(self) -> bool:
        """Lengthens the run and returns True, unless the chains agree or the limit is reached."""
        plan = self.plan
        if self.run.n_draws is not None:
            return False
        self.checked = self._check()
        length = plan.until - plan.n_warmup
        shortfall = _shortfall(self.checked.diagnostics)
        if length >= plan.most and shortfall <= _WITHIN_REACH:
            plan.most = plan.overtime
        if shortfall <= 1 or length >= plan.most:
            return False
        self._aim_at(int(length * np.clip(1.2 * shortfall, 1.4, 2.5)))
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
        n_draws = min(len(chain.draws) for chain in chains)
        warming = chains[-1].warming
        for chain in chains:
            if n_draws:
                chain.keep(slice(n_draws // 2 if warming else 0, n_draws))
            else:
                chain.keep_only_present()
        fit = self._check()
        cause = "was interrupted" if by_user else "reached max_seconds"
        note = f"Sampling {cause}{' during warm-up' if warming else ''}; the draws so far are kept."
        verdict = replace(fit.diagnostics, notes=(note,), interrupted=by_user)
        if warming and verdict.converged:
            verdict = replace(verdict, converged=False, verdict="Not converged: let it run longer.")
        return Fit(fit.posterior, verdict)

    def _check(self) -> Fit:
        problem = self.problem
        chains = self.driver.chains
        n_chains = len(chains)
        draws = with_unknown_categories(pool([chain.draws for chain in chains]), problem.inputs)
        n_classes = len(problem.rows.class_weight)
        form = (problem.rows.family, n_classes, n_chains, problem.prior.noise_shares)
        posterior = MarsPosterior(problem.inputs, draws, *form)
        watched = posterior.draws(self.watched)
        traces = {
            "probability": diagnostics.likeliest(watched),
            "log_likelihood": draws.trace[:, 0].reshape(n_chains, -1),
            "n_terms": draws.count.sum(axis=1).reshape(n_chains, -1),
        }
        tuning = np.concatenate([each for chain in chains for each in chain.sampler.tuning()])
        verdict = replace(
            diagnostics.sampled(traces, self._cure(), watched),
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


def _shortfall(verdict: Diagnostics) -> float:
    """About how many times longer the run must be."""
    rhat = verdict.rhat["probability"]
    ess = verdict.ess["probability"]
    return max((rhat - 1) / (_GOAL_RHAT - 1), _GOAL_ESS / max(ess, 1))
