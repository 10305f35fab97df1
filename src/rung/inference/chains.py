"""The one driver of Markov chains.

A model gives a `Driver` its chains, and keeps only its own schedule of warm-up and its rule for
stopping:

    driver = Driver(chains, run.n_jobs)
    driver.advance(n_warmup)
    ...  # Tune the chains, which are now all at rest.
    driver.advance(n_warmup + n_draws, lambda sweeps: update(sweeps / (n_warmup + n_draws)))

The driver runs the chains in turns of about a tenth of a second, so that they stay about equally
long. Meanwhile it reports progress and answers Ctrl-C and the deadline. A `ResumableDriver` also
writes checkpoints and uses a cluster, for chains that can be stored as arrays.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, Protocol, TypeVar

import numpy as np

from rung.runtime import cluster, deadline
from rung.runtime.checkpoints import Arrays, Checkpoint, nested, under
from rung.runtime.parallel import n_threads, one_blas_thread

_TURN_SECONDS = 0.1
# Chains return from a cluster this often, so Ctrl-C or a lost worker loses no more work than this.
_CLUSTER_SECONDS = 5.0

# It is given the number of sweeps that every chain has made, always on the caller's thread.
Report = Callable[[int], None]


@dataclass(frozen=True)
class RunSettings:
    """How long chains run, and on how many threads.

    A length of None is chosen by the stopping rule, whose limit of work `effort` multiplies. The
    rule allows for the run's `share` of a mixture: its errors count for only that much. A `pilot`
    ends with its warm-up, and keeps the later draws of that.
    """

    sampler: str = "auto"
    step_size: float | None = None
    n_chains: int = 4
    n_warmup: int | None = None
    n_draws: int | None = None
    thin: int | None = None
    effort: float = 1.0
    max_seconds: float | None = None
    n_jobs: int | None = None
    share: float = 1.0
    pilot: bool = False

    def piloted(self) -> "RunSettings":
        """A run whose length was given has no pilot."""
        return replace(self, pilot=self.n_warmup is None and self.n_draws is None)


class Chain(Protocol):
    """A Markov chain, or a batch of chains that move in step. It keeps its own draws.

    The clock decides how a run is cut into calls of `advance`, so the draws must not depend on
    that. A chain that makes its random numbers for a block of draws at once can count each block
    as one sweep.
    """

    @property
    def sweeps(self) -> int:
        """How many it has made, warm-up included."""

    def advance(self, until: int, stop: np.ndarray) -> None:
        """Runs to `until` sweeps in all. It may return after any sweep once `stop[0]` is set."""


class ResumableChain(Chain, Protocol):
    def snapshot(self) -> Arrays:
        """All that is needed to go on with the same draws, except the model's data."""


AnyChain = TypeVar("AnyChain", bound=Chain)
AnyResumableChain = TypeVar("AnyResumableChain", bound=ResumableChain)


def _no_report(sweeps: int) -> None:
    pass


class Driver(Generic[AnyChain]):
    """Advances `chains` on `n_jobs` threads. Where that is one thread, it is the caller's.

    A model that `stops_early` uses the draws so far when a run is cut short. Its run ends with
    OutOfTime at any deadline, and its chains never use the caller's thread, where Ctrl-C could
    strike in the middle of a sweep. Any other run is given up only if it is `deadline.optional`.
    """

    def __init__(
        self, chains: Sequence[AnyChain], n_jobs: int | None = 1, *, stops_early: bool = False
    ) -> None:
        self.chains = list(chains)
        self._n_threads = min(n_threads(n_jobs), len(chains)) if len(chains) > 1 else 1
        self._stops_early = stops_early

    @property
    def sweeps(self) -> int:
        return min(chain.sweeps for chain in self.chains)

    def advance(self, until: int, report: Report = _no_report) -> None:
        """Brings every chain to `until` sweeps in all. However it ends, all have stopped."""
        self.take_turns(until, report, math.inf)

    def _check_deadline(self) -> None:
        if self._stops_early and deadline.passed():
            raise deadline.OutOfTime
        deadline.check()

    def take_turns(self, until: int, report: Report, pause: float) -> None:
        """As `advance`, but from the time `pause` on, no chain is given a further turn."""
        stop = np.zeros(1, dtype=np.uint8)
        # Each chain with the number of sweeps in its next turn. Threads can share a deque safely.
        waiting = deque((chain, 1) for chain in self.chains)

        def take_turn() -> None:
            try:
                chain, n_sweeps = waiting.popleft()
            except IndexError:  # Another thread took the last one.
                return
            start = time.monotonic()
            chain.advance(min(until, chain.sweeps + n_sweeps), stop)
            growth = min(_TURN_SECONDS / max(time.monotonic() - start, 1e-6), 50)
            if chain.sweeps < until and time.monotonic() < pause:
                waiting.append((chain, max(1, int(n_sweeps * growth))))

        def work(busy: threading.Lock) -> None:
            with busy:
                while waiting and not stop[0]:
                    take_turn()

        if self._n_threads == 1 and not self._stops_early:
            with one_blas_thread():
                while waiting:
                    self._check_deadline()
                    take_turn()
                    report(self.sweeps)
            return
        locks = [threading.Lock() for _ in range(self._n_threads)]
        with one_blas_thread(), ThreadPoolExecutor(self._n_threads) as pool:
            try:
                running = {pool.submit(copy_context().run, work, lock) for lock in locks}
                while running:
                    done, running = wait(running, _TURN_SECONDS, FIRST_EXCEPTION)
                    for future in done:
                        future.result()
                    report(self.sweeps)
                    if running:
                        self._check_deadline()
            finally:
                stop[0] = 1
                # The pool does not wait for a thread that it was still starting at Ctrl-C.
                for lock in locks:
                    lock.acquire()
                    lock.release()


class ResumableDriver(Driver[AnyResumableChain]):
    """A driver that writes the `checkpoint` when it is due, and uses the cluster if there is one.

    `restore` makes a chain from its snapshot. It holds the model's data, and is sent to the cluster
    once. Restored chains take the place of those in `chains`, so always look them up there.
    `schedule` gives any arrays of the model's own that belong in the checkpoint. To use it:

        if saved := checkpoint.read():
            driver.resume(saved)
        driver.advance(n_sweeps)
        driver.save()
    """

    def __init__(
        self,
        chains: Sequence[AnyResumableChain],
        restore: Callable[[Arrays], AnyResumableChain],
        checkpoint: Checkpoint,
        n_jobs: int | None = 1,
        *,
        stops_early: bool = False,
        schedule: Callable[[], Arrays] = dict,
    ) -> None:
        super().__init__(chains, n_jobs, stops_early=stops_early)
        self._restore = restore
        self._checkpoint = checkpoint
        self._schedule = schedule
        self._client = cluster.active_client()
        self._remote: cluster.Remote | None = None

    @property
    def is_on_cluster(self) -> bool:
        return self._client is not None

    def advance(self, until: int, report: Report = _no_report) -> None:
        while self.sweeps < until:
            if self.is_on_cluster:
                self._visit_cluster(until, report)
            else:
                self.take_turns(until, report, self._checkpoint.due)
            if time.monotonic() >= self._checkpoint.due:
                self.save()

    def resume(self, saved: Arrays) -> None:
        """Goes on from what the checkpoint held."""
        self.chains = [self._restore(under(i, saved)) for i in range(len(self.chains))]

    def save(self) -> None:
        """Call it at the end too, since a fit of several runs may be killed during a later one."""
        self._checkpoint.write(self.snapshot)

    def snapshot(self) -> Arrays:
        arrays = self._schedule()
        for i, chain in enumerate(self.chains):
            arrays |= nested(i, chain.snapshot())
        return arrays

    def _visit_cluster(self, until: int, report: Report) -> None:
        """Sends each chain that is behind to a worker for a few seconds."""
        if self._remote is None:
            self._remote = cluster.Remote(self._client, partial(_advance_on_worker, self._restore))
        seconds = min(_CLUSTER_SECONDS, deadline.left() if self._stops_early else math.inf)
        behind = [i for i, chain in enumerate(self.chains) if chain.sweeps < until]
        tasks = [(self.chains[i].snapshot(), until, seconds) for i in behind]
        snapshots = self._remote.each(tasks, lambda _: report(self.sweeps))
        for i, snapshot in zip(behind, snapshots, strict=True):
            self.chains[i] = self._restore(snapshot)
        self._check_deadline()


def _advance_on_worker(
    restore: Callable[[Arrays], ResumableChain], task: tuple[Arrays, int, float]
) -> Arrays:
    snapshot, until, seconds = task
    chain = restore(snapshot)
    Driver([chain]).take_turns(until, _no_report, time.monotonic() + seconds)
    return chain.snapshot()
