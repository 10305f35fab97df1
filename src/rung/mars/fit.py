"""Running the chains until they agree, and turning their draws into a posterior."""

import math
import time
from dataclasses import replace
from functools import partial

import numpy as np

from rung.core import diagnostics, progress
from rung.core.chains import OutOfTime, RunSettings, run_chains
from rung.core.data import Data
from rung.core.diagnostics import Diagnostics
from rung.core.mixing import rhat_and_ess
from rung.core.parallel import one_blas_thread
from rung.core.posterior import Fit, sampled_loo
from rung.mars.chain import Chain
from rung.mars.draws import pool
from rung.mars.model import Model, ModelSettings, build_model
from rung.mars.posterior import MarsPosterior, with_unknown_categories
from rung.mars.state import MOVES

# Work is counted in multiply-adds, all chains together. A core does about 1e10 of them a second.
WORK_LIMIT = 6e11
_WARMUP_SHARE = 0.3
_FIRST_WARMUP, _FIRST_SWEEPS, _FEWEST_SWEEPS, _MOST_SWEEPS = 60, 300, 16, 20_000
_MOST_DRAWS = 500
_GOAL_RHAT, _GOAL_ESS = 1.022, 150
# A run that would have to be at most this many times longer may go on to twice the limit.
_WITHIN_REACH = 3
# A step of Holmes's sampler is one move, where a sweep of the default sampler is about this many.
_STEPS_PER_SWEEP = 100


def fit_mars(
    rng: np.random.Generator, data: Data, settings: ModelSettings, run: RunSettings
) -> Fit:
    with one_blas_thread():
        model = build_model(data, settings)
        sampling = Sampling(rng, model, diagnostics.watched_rows(rng, data.x), run)
        with progress.task("Sampling") as update:
            fit = sampling.finish(update)
    return replace(fit, loo=partial(sampled_loo, fit.posterior, data))


class Sampling:
    """The chains of one fit. Every decision rests on their draws and work, never on the clock."""

    def __init__(
        self, rng: np.random.Generator, model: Model, watched: np.ndarray, run: RunSettings
    ) -> None:
        self.model, self.watched, self.run = model, watched, run
        self.chains = [
            Chain(each, model, run.holmes, run.step_size) for each in rng.spawn(run.n_chains)
        ]
        self.unit = _STEPS_PER_SWEEP if run.holmes else 1
        self.n_warmup, self.thin = 0, 1
        self.checked: Fit | None = None
        # Compiling here, not in a worker thread, leaves Ctrl-C free to abort it.
        self.chains[0].advance(0, np.zeros(1, dtype=np.uint8))
        self.deadline = None if run.max_seconds is None else time.monotonic() + run.max_seconds

    def finish(self, update: progress.Update) -> Fit:
        try:
            self._warm_up(update)
            self._sample(update)
        except (KeyboardInterrupt, OutOfTime) as reason:
            return self._cut_short(isinstance(reason, KeyboardInterrupt))
        return self.checked or self._check()

    @property
    def sweeps(self) -> int:
        return min(chain.sweeps for chain in self.chains)

    def _allowed(self) -> int:
        """How many sweeps, warm-up included, the work limit buys at the present number of terms."""
        cost = sum(chain.work_per_sweep() for chain in self.chains)
        most = max(_MOST_SWEEPS * self.run.effort, 2 * _FIRST_SWEEPS) * self.unit
        return int(
            max(min(WORK_LIMIT * self.run.effort / cost, most), 3 * _FEWEST_SWEEPS * self.unit)
        )

    def _advance(self, until: int, update: progress.Update) -> None:
        def report() -> None:
            fixed = (
                self.run.n_draws
                and (self.run.n_warmup or self.n_warmup or until) + self.run.n_draws
            )
            update(self.sweeps / (fixed or max(self._allowed(), until)))

        self.checked = None
        run_chains(self.chains, until, self.run.n_jobs, report, self.deadline)

    def _set_thinning(self, thin: int) -> None:
        self.thin = thin
        for chain in self.chains:
            chain.set_thinning(thin)

    def _warm_up(self, update: progress.Update) -> None:
        if self.run.n_warmup is not None:
            self._set_thinning(max(self.unit, self.run.n_warmup // _MOST_DRAWS))
            self._advance(self.run.n_warmup, update)
        else:
            self._set_thinning(self.unit)
            self._advance(_FEWEST_SWEEPS * self.unit, update)
            while self.sweeps < (most := self._longest_warmup()) and not self._settled():
                self._advance(min(int(1.6 * self.sweeps), most), update)
        self.n_warmup = self.sweeps
        for chain in self.chains:
            chain.end_warmup()

    def _longest_warmup(self) -> int:
        most = int(_WARMUP_SHARE * self._allowed())
        return min(most, max(self.run.n_draws or most, _FIRST_WARMUP * self.unit))

    def _settled(self) -> bool:
        """Whether the chains have reached the same heights, judged on their later halves."""
        if self.sweeps < _FIRST_WARMUP * self.unit:
            return False
        traces = np.array([chain.draws.trace for chain in self.chains])
        return bool(rhat_and_ess(traces[:, traces.shape[1] // 2 :])[0].max() < 1.25)

    def _sample(self, update: progress.Update) -> None:
        run = self.run
        if run.n_draws is not None:
            self._set_thinning(
                min(run.thin or math.ceil(run.n_draws / (2 * _MOST_DRAWS)), run.n_draws)
            )
            self._advance(self.n_warmup + run.n_draws, update)
            return
        most = max(self._allowed() - self.n_warmup, _FEWEST_SWEEPS * self.unit)
        overtime = 2 * most + self.n_warmup
        length = min(most, max(_FIRST_SWEEPS * self.unit, 3 * self.n_warmup))
        self._set_thinning(run.thin or self.unit)
        while True:
            while run.thin is None and length > _MOST_DRAWS * self.thin:
                self._halve_draws()
            self._advance(self.n_warmup + max(length, self.thin), update)
            self.checked = self._check()
            shortfall = _shortfall(self.checked.diagnostics)
            if length >= most and shortfall <= _WITHIN_REACH:
                most = overtime
            if shortfall <= 1 or length >= most:
                return
            length = min(most, int(length * np.clip(1.2 * shortfall, 1.4, 4)))

    def _halve_draws(self) -> None:
        for chain in self.chains:
            chain.keep(slice((len(chain.draws) + 1) % 2, None, 2))
        self._set_thinning(2 * self.thin)

    def _cut_short(self, by_user: bool) -> Fit:
        n_draws = min(len(chain.draws) for chain in self.chains)
        warming = self.chains[-1].warming
        for chain in self.chains:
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
        model, n_chains = self.model, len(self.chains)
        draws = with_unknown_categories(pool([chain.draws for chain in self.chains]), model.inputs)
        n_classes = len(model.rows.class_weight)
        posterior = MarsPosterior(model.inputs, draws, model.rows.family, n_classes, n_chains)
        traces = {
            "probability": diagnostics.likeliest(posterior.draws(self.watched)),
            "log_likelihood": draws.trace[:, 0].reshape(n_chains, -1),
            "n_terms": draws.count.sum(axis=1).reshape(n_chains, -1),
        }
        tried, accepted = np.sum([chain.tuning.outcomes for chain in self.chains], axis=0).T
        verdict = replace(
            diagnostics.sampled(traces, self._cure()),
            acceptance={MOVES[m]: float(accepted[m] / tried[m]) for m in np.flatnonzero(tried)},
            n_warmup=self.n_warmup,
            n_sweeps=self.sweeps - self.n_warmup,
        )
        return Fit(posterior, verdict)

    def _cure(self) -> str:
        if self.deadline is not None and time.monotonic() > self.deadline:
            return "Raise max_seconds, or leave it out."
        if self.run.n_draws is not None:
            return 'Raise n_draws, or leave it at "auto" to sample until the chains agree.'
        return f"Allow a longer run with effort={4 * self.run.effort:g}."


def _shortfall(verdict: Diagnostics) -> float:
    """About how many times longer the run must be."""
    rhat, ess = verdict.rhat["probability"], verdict.ess["probability"]
    return max((rhat - 1) / (_GOAL_RHAT - 1), _GOAL_ESS / max(ess, 1))
