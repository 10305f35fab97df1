"""Running chains on threads, so that Ctrl-C and a deadline stop them at once."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from rung.runtime.deadline import OutOfTime
from rung.runtime.parallel import n_threads

_BATCH_SECONDS = 0.1


@dataclass(frozen=True)
class RunSettings:
    """How long chains run, and on how many threads.

    A length of None is chosen by the stopping rule, whose limit of work `effort` multiplies.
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


class Runnable(Protocol):
    @property
    def sweeps(self) -> int: ...

    def advance(self, until: int, stop: np.ndarray) -> None:
        """Runs to `until` sweeps in all, or until `stop[0]` is set."""


def run_chains(
    chains: Sequence[Runnable],
    until: int,
    n_jobs: int | None,
    report: Callable[[], None],
    deadline: float = math.inf,
    pause: float = math.inf,
) -> None:
    """Advances every chain to `until` sweeps, calling `report` now and then.

    At the time `pause` it returns early, with every chain between two sweeps. The chains take
    turns, so that they are about equally long if the run is cut short. When KeyboardInterrupt or
    OutOfTime leaves this function, all of them have stopped.
    """
    stop = np.zeros(1, dtype=np.uint8)
    waiting = deque((chain, 1) for chain in chains)
    lock = threading.Lock()

    def work() -> None:
        while not stop[0]:
            with lock:
                if not waiting:
                    return
                chain, batch = waiting.popleft()
            start = time.monotonic()
            chain.advance(min(until, chain.sweeps + batch), stop)
            growth = min(_BATCH_SECONDS / max(time.monotonic() - start, 1e-6), 50)
            if chain.sweeps < until and time.monotonic() < pause:
                waiting.append((chain, max(1, int(batch * growth))))

    def work_holding(own: threading.Lock) -> None:
        with own:
            work()

    busy = [threading.Lock() for _ in range(min(n_threads(n_jobs), len(chains)))]
    with ThreadPoolExecutor(len(busy)) as pool:
        try:
            running = {pool.submit(work_holding, own) for own in busy}
            while running:
                done, running = wait(running, _BATCH_SECONDS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                report()
                if running and time.monotonic() > deadline:
                    raise OutOfTime
        finally:
            stop[0] = 1
            # The pool does not wait for a thread that it was still starting at Ctrl-C.
            for own in busy:
                own.acquire()
                own.release()
