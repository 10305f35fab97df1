"""Running the chains: tuning them in warm-up, and sampling until they agree."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rung.core.diagnostics import RHAT_LIMIT
from rung.core.links import Link
from rung.inference.chains import RunSettings
from rung.inference.mixing import rhat_and_ess
from rung.models.regression.geometry import balanced, curvature_at, find_mode, metric_of
from rung.models.regression.hamiltonian import MOST_STEPS, Chain, Metric, advance
from rung.models.regression.imputation import Completion
from rung.models.regression.problem import RegressionProblem, Work, spaced, work_for
from rung.models.regression.sparse import scatter
from rung.runtime import parallel, progress
from rung.runtime.parallel import blocks

# Effective draws that are sought for every shared parameter. Of a table with more than
# _MANY_ROWS each draw is dear, and with gaps it is dearer still.
_WANTED_ESS = 800
_WANTED_OF_MANY = 300
_WANTED_WITH_GAPS = 200
_MANY_ROWS = 20_000
_MOST_DRAWS = 8000
_FREE_WORK = 2e7
_MOST_FREE = 6000
# Draws are added until they would pass this many rows' gradients, a few minutes of one core.
_MOST_WORK = 1e10
# Whole positions are kept for so many draws, or for fewer if they would take more numbers.
_KEPT_DRAWS = 1000
_KEPT_NUMBERS = 10**7
_FEWEST_KEPT = 200
# One call of the kernel, which Ctrl-C cannot stop, takes about so many rows' gradients.
_WORK_A_CALL = 5e7
# After a quarter turn, a normal posterior is forgotten. A little more makes up for rejections.
_DURATION = 1.65
# Missing values are drawn anew after so many trajectories.
_DRAWS_A_COMPLETION = 2


class Samples(NamedTuple):
    """(chain, draw, coordinate): every draw of the `shared` parameters, and the whole
    `positions` of those numbered `kept`.
    """

    shared: np.ndarray
    positions: np.ndarray
    kept: np.ndarray
    metric: Metric
    acceptance: float
    n_warmup: int = 0
    completions: tuple[Completion, ...] = ()

    def followed_by(self, later: "Samples") -> "Samples":
        sizes = [self.shared.shape[1], later.shared.shape[1]]
        return Samples(
            np.hstack([self.shared, later.shared]),
            np.hstack([self.positions, later.positions]),
            np.append(self.kept, sizes[0] + later.kept),
            later.metric,
            float(np.average([self.acceptance, later.acceptance], weights=sizes)),
        )

    def keeping(self, most: int) -> "Samples":
        """With at most so many whole positions in each chain, evenly spread."""
        evenly = np.linspace(0, self.kept[-1], most).round()
        chosen = np.unique(np.searchsorted(self.kept, evenly))
        return self._replace(positions=self.positions[:, chosen], kept=self.kept[chosen])


@dataclass(frozen=True)
class Team:
    """Chains that share one metric and one duration of a trajectory.

    With `completions`, each has its own values for the table's gaps, and so its own problem.
    """

    problem: RegressionProblem
    metric: Metric
    members: list[tuple[Chain, Work, np.random.Generator]]
    n_jobs: int | None
    duration: float = _DURATION
    completions: tuple[Completion, ...] = ()

    @property
    def work_a_draw(self) -> float:
        n_steps = min(self.duration / self.members[0][0].step[0], MOST_STEPS) + 1
        width = len(self.problem.effects) + len(self.problem.nominal) + len(self.problem.member)
        of_rows = len(self.problem.weight) * (1 + width / 20)
        of_gaps = self.completions[0].work / _DRAWS_A_COMPLETION if self.completions else 0
        return n_steps * (of_rows + self.metric.directions.size / 20 + 100) + of_gaps

    def run(self, n_draws: int, thin: int, tuning: float = 0.0) -> Samples:
        problem, metric = self.problem, self.metric
        n_momenta = len(metric.directions) + len(problem.information)
        n_chains = len(self.members)
        accepted = 0.0
        shared = np.empty((n_chains, n_draws, problem.n_shared))
        positions = np.empty((n_chains, -(-n_draws // thin), problem.size))
        a_call = max(1, int(min(_WORK_A_CALL / self.work_a_draw, 2**20 / n_momenta)))

        def go(task: tuple[int, np.ndarray]) -> float:
            index, draws = task
            chain, work, rng = self.members[index]
            momenta = rng.standard_normal(out=spaced((len(draws), n_momenta)))
            uniforms = rng.random((len(draws), 3))
            out = spaced((len(draws), problem.size))
            own = problem
            total = 0.0
            for part in blocks(len(draws), 1, _DRAWS_A_COMPLETION if self.completions else a_call):
                if self.completions:
                    self.completions[index].update(rng, chain.position, tuning > 0)
                    own = self.completions[index].problem
                randoms = (momenta[part], uniforms[part])
                total += advance(
                    own, work, metric, chain, *randoms, self.duration, tuning, out[part]
                )
            shared[index, draws] = out[:, : problem.n_shared]
            positions[index, draws[draws % thin == 0] // thin] = out[draws % thin == 0]
            return total

        with progress.task("Tuning" if tuning else "Sampling") as update:
            for start in range(0, n_draws, a_call):
                draws = np.arange(start, min(start + a_call, n_draws))
                accepted += sum(
                    parallel.each(go, [(i, draws) for i in range(n_chains)], self.n_jobs)
                )
                update((draws[-1] + 1) / n_draws)
        if tuning:
            step = np.exp(np.mean([np.log(chain.step[0]) for chain, _, _ in self.members]))
            for chain, _, _ in self.members:
                chain.step[0] = step
        acceptance = accepted / max(n_chains * n_draws, 1)
        return Samples(shared, positions, np.arange(0, n_draws, thin), metric, acceptance)

    def lasting_for(self, shared: np.ndarray) -> "Team":
        """With trajectories long enough to cross the widest direction of these draws."""
        flat = shared.reshape(-1, shared.shape[-1])
        root = self.metric.directions[: flat.shape[1], : flat.shape[1]]
        spread = np.linalg.norm(np.linalg.solve(root.T, (flat - flat.mean(axis=0)).T), 2)
        # By chance alone, few draws of many parameters have some direction that is this wide.
        widest = spread / (np.sqrt(len(flat)) + np.sqrt(flat.shape[1]))
        return replace(self, duration=float(np.clip(widest * np.pi / 2, _DURATION, 15)))


def sample(
    rng: np.random.Generator,
    problem: RegressionProblem,
    link: Link,
    run: RunSettings,
    completion: Completion | None = None,
) -> Samples:
    """A table with gaps comes with a `completion`, whose `problem` this is."""
    many = len(problem.weight) > _MANY_ROWS
    n_warmup = (40 if many else 100) if run.n_warmup is None else run.n_warmup
    team = _warmed_up(_started(rng, problem, link, run), n_warmup)
    sought = _WANTED_OF_MANY if many else _WANTED_ESS
    if completion is not None:
        team = _imputing(team, completion)
        sought = _WANTED_WITH_GAPS
    wanted = max(sought * run.effort, 200)
    # Where draws cost next to nothing, more are taken than are needed.
    free = min(_FREE_WORK / team.work_a_draw, _MOST_FREE) * min(run.effort, 1)
    at_first = max(min((2 if many else 2.5) * wanted, _MOST_FREE), free)
    n_draws = run.n_draws or int(np.ceil(at_first / run.n_chains))
    n_kept = np.clip(_KEPT_NUMBERS // problem.size, _FEWEST_KEPT, _KEPT_DRAWS)
    n_kept = -(-int(n_kept) // run.n_chains)
    found = team.run(n_draws, run.thin or max(n_draws // n_kept, 1))
    while run.n_draws is None and (short := _shortfall(found.shared, wanted)) > 1:
        n_done = found.shared.shape[1]
        n_more = int(n_done * np.clip(1.1 * short - 1, 0.25, 1))
        work = (n_done + n_more) * run.n_chains * team.work_a_draw
        if n_done >= _MOST_DRAWS * run.effort or work > _MOST_WORK * run.effort:
            break
        if short > 2 and completion is None:
            team = _tuned(team, found, n_warmup // 3)
        more = team.run(n_more, run.thin or max((n_done + n_more) // n_kept, 1))
        found = found.followed_by(more)
    found = found if run.thin else found.keeping(n_kept)
    return found._replace(n_warmup=n_warmup, completions=team.completions)


def _started(
    rng: np.random.Generator, problem: RegressionProblem, link: Link, run: RunSettings
) -> Team:
    mode, curvature = find_mode(problem, work_for(problem), link)
    members = []
    for own in rng.spawn(run.n_chains):
        step = np.array([min(1.2 * problem.size**-0.25, 0.5)])
        position, *scratch = map(spaced, [len(mode)] * 3 + [len(problem.information)])
        # With every group at its mode, the errors of a step all have one sign, and it must be tiny.
        scatter(curvature.factor, own.standard_normal(out=position[problem.n_shared :]))
        position += mode
        members.append((Chain(position, step, *scratch), work_for(problem), own))
    return Team(problem, metric_of(problem, curvature), members, run.n_jobs)


def _warmed_up(team: Team, n_warmup: int) -> Team:
    if n_warmup < 10:
        team.run(n_warmup, 1, tuning=0.5)
        return team
    n_first = n_warmup // 5
    n_second = 2 * n_warmup // 5
    team.run(n_first, n_first, tuning=0.5)
    found = team.run(n_second, max(n_second // 40, 1), tuning=0.3)
    return _tuned(team, found, n_warmup - n_first - n_second)


def _imputing(team: Team, completion: Completion) -> Team:
    """Chains that were tuned on one completed table go on, each with missing values of its own.

    They first run until those have forgotten their start, which takes longer the more they are.
    """
    team = replace(team, completions=tuple(completion.copy() for _ in team.members))
    n_draws = _DRAWS_A_COMPLETION * int(np.clip(6 / (1 - completion.largest_share), 8, 40))
    team.run(n_draws, n_draws, tuning=0.2)
    team.run(n_draws, n_draws, tuning=0.1)
    return team


def _tuned(team: Team, found: Samples, n_draws: int) -> Team:
    """Takes the metric from the mean curvature of some draws, and then tunes the step to it."""
    problem = team.problem
    work = team.members[0][1]
    positions = found.positions.reshape(-1, problem.size)
    n_chosen = int(np.clip(found.shared[..., 0].size // 16, 4, 40))
    chosen = positions[np.linspace(0, len(positions) - 1, n_chosen).astype(int)]
    root = team.metric.directions[: problem.n_shared, : problem.n_shared]
    curvature = balanced(problem, work, curvature_at(problem, work, chosen, root), positions)
    team = replace(team, metric=metric_of(problem, curvature)).lasting_for(found.shared)
    team.run(n_draws // 2, n_draws + 1, tuning=0.4)
    team.run(n_draws - n_draws // 2, n_draws + 1, tuning=0.15)
    return team


def _shortfall(shared: np.ndarray, wanted: float) -> float:
    """About how many times as many draws are needed."""
    rhat, ess = rhat_and_ess(shared)
    return max(wanted / max(ess.min(), 1), (rhat.max() - 1) / (0.7 * (RHAT_LIMIT - 1)))
