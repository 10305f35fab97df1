"""Independent pieces of work on threads, with results that do not depend on how many."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from rung.runtime import progress

Item = TypeVar("Item")
Result = TypeVar("Result")

_limit_lock = threading.Lock()
_limiters: list[Any] = []


def configured_jobs(n_jobs: int | None) -> int | None:
    """`n_jobs`, or in place of None what `joblib.parallel_config` has set for this thread."""
    if n_jobs is None and "joblib" in sys.modules:
        from joblib.parallel import get_active_backend

        n_jobs = get_active_backend()[1]
    return n_jobs


def n_threads(n_jobs: int | None) -> int:
    """None is every core; negative numbers count back from that, as in scikit-learn."""
    n_jobs = -1 if n_jobs is None else n_jobs
    return n_jobs if n_jobs > 0 else max(1, _n_cores() + 1 + n_jobs)


@cache
def _n_cores() -> int:
    import joblib

    return int(joblib.cpu_count())


@cache
def _controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  SciPy's own BLAS must be loaded to be found.

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS threads slow ours tenfold, and their number would change the last bits of a result."""
    with _limit_lock:
        _limiters.append(None if _limiters else _controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _limit_lock:
            limiter = _limiters.pop()
            if limiter is not None:
                limiter.restore_original_limits()


def one_openmp_thread() -> AbstractContextManager[object]:
    """Limits scikit-learn's compiled loops, in the calling thread only."""
    return _openmp_controller().limit(limits=1)


@cache
def _openmp_controller() -> ThreadpoolController:
    import sklearn.cluster  # noqa: F401  Its OpenMP library must be loaded to be found.

    return ThreadpoolController().select(user_api="openmp")


def each(
    function: Callable[[Item], Result], items: Sequence[Item], n_jobs: int | None, title: str = ""
) -> list[Result]:
    """`function` of every item, in order. With a `title`, progress is shown."""
    threads = min(n_threads(n_jobs), len(items)) if len(items) > 1 else 1
    with one_blas_thread(), progress.parts(title, len(items)) as part:

        def work(index: int) -> Result:
            with part(index):
                return function(items[index])

        if threads == 1:
            return [work(index) for index in range(len(items))]
        pool = ThreadPoolExecutor(threads)
        try:
            futures = [pool.submit(copy_context().run, work, i) for i in range(len(items))]
            return [future.result() for future in futures]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def blocks(n_rows: int, width: int, cells: int = 2**21) -> Iterator[slice]:
    """Slices of rows that each need about `cells` numbers, at `width` numbers a row."""
    step = max(1, cells // max(width, 1))
    for start in range(0, n_rows, step):
        yield slice(start, min(start + step, n_rows))
