"""Sampling a regression by Hamiltonian Monte Carlo: warm-up, the stopping rule, and the kernel.

Chains start around the mode and share one metric, which warm-up estimates again from their early
draws. They then run until every shared parameter has enough effective draws. Costs are counted in
gradients of one row, so that the length of a run does not depend on the clock.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from rung.inference.chains import Driver, RunSettings
from rung.inference.hamiltonian import MCLACHLAN, acceptance_probability, adapted_step, integrate
from rung.inference.mixing import rhat_and_ess
from rung.models.regression.density import add_multiple, copy_to, dot, log_density
from rung.models.regression.imputation import Imputation
from rung.models.regression.metric import Metric, find_start, learn_metric, solve_lower, solve_upper
from rung.models.regression.problem import (
    DensityWorkspace,
    RegressionProblem,
    padded_copy,
    padded_zeros,
)
from rung.runtime import progress
from rung.runtime.compiled import compiled, inner
from rung.runtime.parallel import blocks

# Every parameter must meet both of these.
RHAT_LIMIT = 1.03
ESS_LIMIT = 100
# Effective draws that are sought for every shared parameter. Each costs more on a table of over
# _MANY_ROWS, and more still on one with missing values.
_WANTED_ESS = 800
_WANTED_OF_MANY = 300
_WANTED_WITH_GAPS = 200
_MANY_ROWS = 20_000
# More draws than are needed are taken while they cost less than this, up to so many.
_NEGLIGIBLE_COST = 2e7
_MOST_FIRST_DRAWS = 6000
# No more are added beyond so many in a chain, or this cost, which is a few minutes of one core.
_MOST_DRAWS = 8000
_MOST_COST = 1e10
# Whole positions are kept for so many draws, or for fewer if they would take more numbers.
_KEPT_DRAWS = 1000
_KEPT_NUMBERS = 10**7
_FEWEST_KEPT = 200
# Draws are made in blocks of about this cost. Ctrl-C waits for the end of a block.
_BLOCK_COST = 5e7
# After a quarter turn, a normal posterior is forgotten. A little more makes up for rejections.
_DURATION = 1.65
_MOST_STEPS = 256
_TARGET_ACCEPTANCE = 0.8
# Missing values are drawn anew after so many trajectories.
_DRAWS_AN_IMPUTATION = 2

inner(integrate)
inner(acceptance_probability)
inner(adapted_step)


class RegressionDraws(NamedTuple):
    """Every draw of the `shared` parameters, and the whole `positions` of those numbered `kept`.

    Both are (chain, draw, coordinate). `imputations` has each chain's last missing values.
    """

    shared: np.ndarray
    positions: np.ndarray
    kept: np.ndarray
    metric: Metric
    acceptance: float
    n_warmup: int = 0
    imputations: tuple[Imputation, ...] = ()

    def followed_by(self, later: "RegressionDraws") -> "RegressionDraws":
        sizes = [self.shared.shape[1], later.shared.shape[1]]
        return later._replace(
            shared=np.hstack([self.shared, later.shared]),
            positions=np.hstack([self.positions, later.positions]),
            kept=np.append(self.kept, sizes[0] + later.kept),
            acceptance=float(np.average([self.acceptance, later.acceptance], weights=sizes)),
        )

    def keeping(self, most: int) -> "RegressionDraws":
        """With at most so many whole positions in each chain, evenly spread."""
        evenly = np.linspace(0, self.kept[-1], most).round()
        chosen = np.unique(np.searchsorted(self.kept, evenly))
        return self._replace(positions=self.positions[:, chosen], kept=self.kept[chosen])

    def spread_positions(self, number: int) -> np.ndarray:
        """(draw, coordinate): so many of the whole positions, evenly spread over all chains."""
        flat = self.positions.reshape(-1, self.positions.shape[2])
        return flat[np.linspace(0, len(flat) - 1, number).astype(int)]


def sample(
    rng: np.random.Generator,
    problem: RegressionProblem,
    run: RunSettings,
    imputation: Imputation | None = None,
) -> RegressionDraws:
    """A table with missing values comes with a first `imputation`, whose `problem` this is."""
    many = len(problem.weight) > _MANY_ROWS
    n_warmup = (40 if many else 100) if run.n_warmup is None else run.n_warmup
    chains = _RegressionChains(rng, problem, run)
    chains.warm_up(n_warmup)
    sought = _WANTED_OF_MANY if many else _WANTED_ESS
    if imputation is not None:
        chains.start_imputing(imputation)
        sought = _WANTED_WITH_GAPS
    wanted = max(sought * run.effort, 200)
    cheap = min(_NEGLIGIBLE_COST / chains.cost_a_draw, _MOST_FIRST_DRAWS) * min(run.effort, 1)
    at_first = max(min((2 if many else 2.5) * wanted, _MOST_FIRST_DRAWS), cheap)
    n_draws = run.n_draws or int(np.ceil(at_first / run.n_chains))
    n_kept = np.clip(_KEPT_NUMBERS // problem.size, _FEWEST_KEPT, _KEPT_DRAWS)
    n_kept = -(-int(n_kept) // run.n_chains)
    found = chains.run(n_draws, run.thin or max(n_draws // n_kept, 1))
    while run.n_draws is None and (short := _shortfall(found.shared, wanted)) > 1:
        n_done = found.shared.shape[1]
        n_more = int(n_done * np.clip(1.1 * short - 1, 0.25, 1))
        cost = (n_done + n_more) * run.n_chains * chains.cost_a_draw
        if n_done >= _MOST_DRAWS * run.effort or cost > _MOST_COST * run.effort:
            break
        if short > 2 and imputation is None:
            chains.tune(found, n_warmup // 3)
        more = chains.run(n_more, run.thin or max((n_done + n_more) // n_kept, 1))
        found = found.followed_by(more)
    found = found if run.thin else found.keeping(n_kept)
    return found._replace(n_warmup=n_warmup, imputations=chains.imputations)


def _shortfall(shared: np.ndarray, wanted: float) -> float:
    """About how many times as many draws are needed."""
    rhat, ess = rhat_and_ess(shared)
    return max(wanted / max(ess.min(), 1), (rhat.max() - 1) / (0.7 * (RHAT_LIMIT - 1)))


class _ChainSystem(NamedTuple):
    """All that the kernel needs of one chain. A trajectory lasts `duration` on average."""

    problem: RegressionProblem
    work: DensityWorkspace
    metric: Metric
    duration: float
    step: np.ndarray  # One number, which the kernel tunes.
    position: np.ndarray
    fine: np.ndarray  # The coordinates of the problem's `FineLevels`.
    gradient: np.ndarray  # At the position. From here on, the arrays are scratch.
    fine_gradient: np.ndarray
    proposal: np.ndarray
    proposal_log_density: np.ndarray  # One number.
    of_groups: np.ndarray  # A number for each group's coordinate.


class _RegressionChains:
    """Chains that share one metric. With `imputations`, each has a problem of its own."""

    def __init__(
        self, rng: np.random.Generator, problem: RegressionProblem, run: RunSettings
    ) -> None:
        self.problem = problem
        self.n_jobs = run.n_jobs
        self.rngs = rng.spawn(run.n_chains)
        self.imputations: tuple[Imputation, ...] = ()
        self.systems = []
        starts, metric = find_start(problem, self.rngs)
        fine = problem.fine
        shape = fine.exact + fine.concentration
        sizes = [problem.size, len(shape), problem.size, 1, len(problem.information)]
        for start, own in zip(starts, self.rngs, strict=True):
            step = np.array([min(1.2 * problem.size**-0.25, 0.5)])
            scattered = padded_copy(fine.typical + np.log(own.gamma(shape) / shape))
            arrays = (step, start, scattered, *map(padded_zeros, sizes))
            work = DensityWorkspace.of(problem)
            self.systems.append(_ChainSystem(problem, work, metric, _DURATION, *arrays))

    @property
    def cost_a_draw(self) -> float:
        system = self.systems[0]
        problem = self.problem
        n_steps = min(system.duration / system.step[0], _MOST_STEPS) + 1
        width = len(problem.effects) + len(problem.nominal) + len(problem.member)
        of_rows = len(problem.weight) * (1 + width / 20) + len(system.fine)
        of_gaps = self.imputations[0].cost / _DRAWS_AN_IMPUTATION if self.imputations else 0
        return n_steps * (of_rows + system.metric.directions.size / 20 + 100) + of_gaps

    def warm_up(self, n_draws: int) -> None:
        if n_draws < 10:
            self.run(n_draws, 1, gain=0.5)
            return
        n_first = n_draws // 5
        n_second = 2 * n_draws // 5
        self.run(n_first, n_first, gain=0.5)
        found = self.run(n_second, max(n_second // 40, 1), gain=0.3)
        self.tune(found, n_draws - n_first - n_second)

    def tune(self, found: RegressionDraws, n_draws: int) -> None:
        """Takes the metric and the duration from the draws `found`, and then tunes the step."""
        n_shared = self.problem.n_shared
        flat = found.shared.reshape(-1, n_shared)
        positions = found.positions.reshape(-1, self.problem.size)
        few = found.spread_positions(int(np.clip(len(flat) // 16, 4, 40)))
        metric = learn_metric(self.problem, found.metric, positions, few)
        # A trajectory must cross the widest direction of the draws. By chance alone, few draws of
        # many parameters have one as wide as the divisor here.
        root = metric.directions[:n_shared, :n_shared]
        spread = np.linalg.norm(np.linalg.solve(root.T, (flat - flat.mean(axis=0)).T), 2)
        widest = spread / (np.sqrt(len(flat)) + np.sqrt(n_shared))
        duration = float(np.clip(widest * np.pi / 2, _DURATION, 15))
        self.systems = [each._replace(metric=metric, duration=duration) for each in self.systems]
        self.run(n_draws // 2, n_draws + 1, gain=0.4)
        self.run(n_draws - n_draws // 2, n_draws + 1, gain=0.15)

    def start_imputing(self, first: Imputation) -> None:
        """Chains that were tuned on the `first` completed table go on, each with its own.

        They run until that has forgotten its start, which takes longer the more is missing.
        """
        self.imputations = tuple(first.copy() for _ in self.systems)
        for index, imputation in enumerate(self.imputations):
            self.systems[index] = self.systems[index]._replace(problem=imputation.problem)
        n_draws = _DRAWS_AN_IMPUTATION * int(np.clip(6 / (1 - first.largest_share), 8, 40))
        self.run(n_draws, n_draws, gain=0.2)
        self.run(n_draws, n_draws, gain=0.1)

    def run(self, n_draws: int, thin: int, gain: float = 0.0) -> RegressionDraws:
        """With a `gain`, the step adapts at that rate, and at the end all chains take the mean."""
        problem = self.problem
        metric = self.systems[0].metric
        n_chains = len(self.systems)
        n_momenta = len(metric.directions) + len(problem.information) + len(problem.fine.pace)
        shared = np.empty((n_chains, n_draws, problem.n_shared))
        positions = np.empty((n_chains, -(-n_draws // thin), problem.size))
        accepted = np.zeros(n_chains)
        block_size = max(1, int(min(_BLOCK_COST / self.cost_a_draw, 2**20 / n_momenta)))

        def draw_block(chain: int, block: int) -> None:
            system = self.systems[chain]
            rng = self.rngs[chain]
            draws = np.arange(block * block_size, min((block + 1) * block_size, n_draws))
            momenta = rng.standard_normal(out=padded_zeros((len(draws), n_momenta)))
            uniforms = rng.random((len(draws), 3))
            out = padded_zeros((len(draws), problem.size))
            for part in blocks(len(out), 1, _DRAWS_AN_IMPUTATION if self.imputations else len(out)):
                if self.imputations:
                    self.imputations[chain].update(rng, system.position, system.fine, gain > 0)
                accepted[chain] += _draw(system, momenta[part], uniforms[part], gain, out[part])
            shared[chain, draws] = out[:, : problem.n_shared]
            positions[chain, draws[draws % thin == 0] // thin] = out[draws % thin == 0]

        n_blocks = -(-n_draws // block_size)
        driver = Driver([_InBlocks(partial(draw_block, i)) for i in range(n_chains)], self.n_jobs)
        with progress.task("Tuning" if gain else "Sampling") as update:
            driver.advance(n_blocks, lambda done: update(done / max(n_blocks, 1)))
        if gain:
            step = np.exp(np.mean([np.log(system.step[0]) for system in self.systems]))
            for system in self.systems:
                system.step[0] = step
        acceptance = float(accepted.sum()) / max(n_chains * n_draws, 1)
        return RegressionDraws(shared, positions, np.arange(0, n_draws, thin), metric, acceptance)


@dataclass
class _InBlocks:
    """A chain as the driver sees it. A sweep is a block, whose random numbers are made at once."""

    draw_block: Callable[[int], None]
    sweeps: int = 0

    def advance(self, until: int, stop: np.ndarray) -> None:
        while self.sweeps < until and not stop[0]:
            self.draw_block(self.sweeps)
            self.sweeps += 1


@compiled
def _draw(
    system: _ChainSystem, momenta: np.ndarray, uniforms: np.ndarray, gain: float, out: np.ndarray
) -> float:
    """Writes a position to each row of `out`, and gives the sum of the probabilities of acceptance.

    Each draw takes a row of standard normal `momenta`, and a row of three `uniforms`.
    """
    work = system.work
    copy_to(work.fine, system.fine)
    here = log_density(system.problem, work, system.position, len(system.position) > 0)
    copy_to(system.gradient, work.gradient)
    copy_to(system.fine_gradient, work.fine_gradient)
    accepted = 0.0
    for draw in range(len(out)):
        momentum = momenta[draw]
        time = min(system.duration * (0.6 + 0.8 * uniforms[draw, 1]), _MOST_STEPS * system.step[0])
        n_steps = 2 * int(time / (2 * system.step[0]) + 1)
        # Some steps are much shorter, to get in and out of narrow places.
        step = time / n_steps * min(0.05 + 10 * uniforms[draw, 0], 1.0)
        energy = dot(momentum, momentum) / 2 - here
        copy_to(system.proposal, system.position)
        copy_to(work.fine, system.fine)
        copy_to(work.gradient, system.gradient)
        copy_to(work.fine_gradient, system.fine_gradient)
        integrate((system, momentum), _kick, _drift, step, n_steps, MCLACHLAN)
        there = system.proposal_log_density[0]
        probability = acceptance_probability(energy - (dot(momentum, momentum) / 2 - there))
        if uniforms[draw, 2] < probability:
            here = there
            copy_to(system.position, system.proposal)
            copy_to(system.fine, work.fine)
            copy_to(system.gradient, work.gradient)
            copy_to(system.fine_gradient, work.fine_gradient)
        surplus = probability - _TARGET_ACCEPTANCE
        system.step[0] = adapted_step(system.step[0], surplus, gain, 0, 1.0)
        accepted += probability
        copy_to(out[draw], system.position)
    return accepted


@inner
def _kick(moving: tuple[_ChainSystem, np.ndarray], time: float) -> None:
    system, momentum = moving
    directions = system.metric.directions
    gradient = system.work.gradient
    for k in range(len(directions)):
        momentum[k] += time * dot(directions[k], gradient)
    system.of_groups[:] = 0.0
    add_multiple(system.of_groups, time, gradient[system.problem.n_shared :])
    solve_lower(system.metric.factor, system.of_groups)
    add_multiple(momentum[len(directions) :], 1.0, system.of_groups)
    pace = system.problem.fine.pace
    _add_product(momentum[len(momentum) - len(pace) :], time, pace, system.work.fine_gradient)


@inner
def _add_product(out: np.ndarray, factor: float, first: np.ndarray, second: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] += factor * first[i] * second[i]


@inner
def _drift(moving: tuple[_ChainSystem, np.ndarray], time: float, is_last: bool) -> bool:
    system, momentum = moving
    directions = system.metric.directions
    for k in range(len(directions)):
        add_multiple(system.proposal, time * momentum[k], directions[k])
    system.of_groups[:] = 0.0
    pace = system.problem.fine.pace
    first_fine = len(momentum) - len(pace)
    _add_product(system.work.fine, time, pace, momentum[first_fine:])
    add_multiple(system.of_groups, time, momentum[len(directions) : first_fine])
    solve_upper(system.metric.factor, system.of_groups)
    add_multiple(system.proposal[system.problem.n_shared :], 1.0, system.of_groups)
    there = log_density(system.problem, system.work, system.proposal, is_last)
    system.proposal_log_density[0] = there
    return there > -np.inf
