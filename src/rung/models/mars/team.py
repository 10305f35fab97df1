"""The chains of one fit, advanced together on threads or on a cluster."""

import math
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from rung.models.mars.chain import Chain
from rung.models.mars.problem import Problem
from rung.models.mars.samplers.base import Sampler
from rung.runtime import cluster, deadline
from rung.runtime.chains import RunSettings, run_chains
from rung.runtime.checkpoints import Arrays, nested, under

# Chains return from a cluster this often, so Ctrl-C or a lost worker loses no more work than this.
BLOCK_SECONDS = 5.0


class Team:
    def __init__(
        self, rng: np.random.Generator, problem: Problem, kind: type[Sampler], run: RunSettings
    ) -> None:
        self.problem, self.n_jobs = problem, run.n_jobs
        self.chains = [
            Chain(each, problem, kind, run.step_size) for each in rng.spawn(run.n_chains)
        ]
        self.client = cluster.active_client()
        self.remote: cluster.Remote | None = None
        if self.client is None:
            # Compiling here, not in a worker thread, leaves Ctrl-C free to abort it.
            self.chains[0].advance(0, np.zeros(1, dtype=np.uint8))
        self.deadline = time.monotonic() + min(run.max_seconds or math.inf, deadline.left())

    @property
    def sweeps(self) -> int:
        return min(chain.sweeps for chain in self.chains)

    def advance(self, until: int, pause: float, report: Callable[[], None]) -> None:
        """Towards `until` sweeps. It may return sooner, with every chain between two sweeps."""
        if self.client is None:
            run_chains(self.chains, until, self.n_jobs, report, self.deadline, pause)
            return
        self.remote = self.remote or cluster.Remote(self.client, partial(_run_block, self.problem))
        seconds = min(BLOCK_SECONDS, self.deadline - time.monotonic())
        behind = [i for i, chain in enumerate(self.chains) if chain.sweeps < until]
        tasks = [(self.chains[i].snapshot(), until, seconds) for i in behind]
        for i, snapshot in zip(behind, self.remote.each(tasks, lambda _: report()), strict=True):
            self.chains[i] = Chain.restored(self.problem, snapshot)
        if time.monotonic() > self.deadline:
            raise deadline.OutOfTime

    def move_to(self, problem: Problem) -> None:
        """Goes on with more of the rows. Each old chain is freed before the next one is made."""
        self.problem, self.remote = problem, None
        for i in range(len(self.chains)):
            self.chains[i] = self.chains[i].on_more_rows(problem)

    def snapshot(self) -> Arrays:
        parts = (nested(i, chain.snapshot()) for i, chain in enumerate(self.chains))
        return {name: array for part in parts for name, array in part.items()}

    def restore(self, problem: Problem, snapshot: Arrays) -> None:
        self.problem, self.remote = problem, None
        self.chains = [Chain.restored(problem, under(i, snapshot)) for i in range(len(self.chains))]


def _run_block(problem: Problem, task: tuple[Arrays, int, float]) -> Arrays:
    """On a worker: advances one chain towards a number of sweeps, for at most some seconds."""
    snapshot, until, seconds = task
    chain = Chain.restored(problem, snapshot)
    run_chains([chain], until, 1, lambda: None, pause=time.monotonic() + seconds)
    return chain.snapshot()
