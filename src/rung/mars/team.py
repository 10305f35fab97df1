"""The chains of one fit, advanced together on threads or on a cluster."""

import math
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from rung.core import cluster
from rung.core.chains import OutOfTime, RunSettings, run_chains
from rung.core.checkpoints import Arrays, nested, under
from rung.mars.chain import Chain
from rung.mars.model import Model

# Chains come back from a cluster this often, which is all that Ctrl-C or a lost worker can cost.
LEG_SECONDS = 5.0


class Team:
    def __init__(self, rng: np.random.Generator, model: Model, run: RunSettings) -> None:
        self.model, self.n_jobs = model, run.n_jobs
        self.chains = [
            Chain(each, model, run.holmes, run.step_size) for each in rng.spawn(run.n_chains)
        ]
        self.client = cluster.active_client()
        self.remote: cluster.Remote | None = None
        if self.client is None:
            # Compiling here, not in a worker thread, leaves Ctrl-C free to abort it.
            self.chains[0].advance(0, np.zeros(1, dtype=np.uint8))
        self.deadline = time.monotonic() + (run.max_seconds or math.inf)

    @property
    def sweeps(self) -> int:
        return min(chain.sweeps for chain in self.chains)

    def advance(self, until: int, pause: float, report: Callable[[], None]) -> None:
        """Towards `until` sweeps. It may return sooner, with every chain between two sweeps."""
        if self.client is None:
            run_chains(self.chains, until, self.n_jobs, report, self.deadline, pause)
            return
        self.remote = self.remote or cluster.Remote(self.client, partial(_leg, self.model))
        seconds = min(LEG_SECONDS, self.deadline - time.monotonic())
        behind = [i for i, chain in enumerate(self.chains) if chain.sweeps < until]
        tasks = [(self.chains[i].snapshot(), until, seconds) for i in behind]
        for i, snapshot in zip(behind, self.remote.each(tasks, lambda _: report()), strict=True):
            self.chains[i] = Chain.restored(self.model, snapshot)
        if time.monotonic() > self.deadline:
            raise OutOfTime

    def move_to(self, model: Model) -> None:
        """Goes on with more of the rows."""
        self.model, self.remote = model, None
        self.chains = [chain.on_more_rows(model) for chain in self.chains]

    def snapshot(self) -> Arrays:
        parts = (nested(i, chain.snapshot()) for i, chain in enumerate(self.chains))
        return {name: array for part in parts for name, array in part.items()}

    def restore(self, model: Model, snapshot: Arrays) -> None:
        self.model, self.remote = model, None
        self.chains = [Chain.restored(model, under(i, snapshot)) for i in range(len(self.chains))]


def _leg(model: Model, task: tuple[Arrays, int, float]) -> Arrays:
    snapshot, until, seconds = task
    chain = Chain.restored(model, snapshot)
    run_chains([chain], until, 1, lambda: None, pause=time.monotonic() + seconds)
    return chain.snapshot()
