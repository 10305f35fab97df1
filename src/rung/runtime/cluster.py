"""Work on a Dask cluster, whenever joblib's Dask backend is the active one.

Tasks go to the backend's client, and not through `joblib.Parallel`, which scatters large
arguments: the scheduler cannot make those again when the worker that held them is lost.
"""

import pickle
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import joblib

from rung.errors import RungError
from rung.runtime import parallel, progress

_POLL_SECONDS = 0.1
_CONNECT_SECONDS = 10


def active_client() -> Any:
    """The client of joblib's Dask backend, if that is active.

    On a worker this is None, so that work inside a task stays on that worker.
    """
    if "distributed" not in sys.modules:
        return None
    from distributed import get_worker

    try:
        get_worker()
    except ValueError:
        return getattr(joblib.parallel.get_active_backend()[0], "client", None)
    return None


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Makes the cluster at `address` joblib's backend. None changes nothing."""
    if address is None:
        yield
        return
    if find_spec("distributed") is None:
        raise RungError(
            'A scheduler needs Dask. Install Rung with its extra: pip install ".[dask]".'
        )
    from distributed import Client

    try:
        client = Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise RungError(
            f"Cannot reach a Dask scheduler at {address} ({error}). Start one with "
            "`dask scheduler`, and give the address that it prints."
        ) from None
    with client, joblib.parallel_config(backend="dask"):
        if not client.nthreads():
            progress.notice(f"Waiting for a worker. Start one with `dask worker {address}`.")
            client.wait_for_workers(1)
        yield


def spread(
    function: Callable[[parallel.Item], parallel.Result],
    items: Sequence[parallel.Item],
    n_jobs: int | None,
    title: str,
) -> list[parallel.Result]:
    """As `parallel.each`, but on the cluster if there is one."""
    client = active_client()
    if client is None:
        return parallel.each(function, items, n_jobs, title)
    with progress.task(title) as update:
        return Remote(client, function).each(items, update)


class Remote:
    """A function, with all the data that it holds, sent to the cluster once."""

    def __init__(self, client: Any, function: Callable[[Any], Any]) -> None:
        self.client = client
        self.function = self._submit(bytes, _packed(function))

    def each(self, items: Sequence[Any], update: progress.Update) -> list[Any]:
        """The function of every item, in order. Dask runs again what a lost worker had."""
        from distributed import KilledWorker, wait

        futures = [self._submit(_call, self.function, _packed(item)) for item in items]
        try:
            while waiting := [future for future in futures if not future.done()]:
                try:
                    for future in wait(waiting, _POLL_SECONDS, "FIRST_COMPLETED").done:
                        if future.status == "error":
                            future.result()
                except TimeoutError:
                    pass
                update(sum(future.done() for future in futures) / len(futures))
            return [pickle.loads(result) for result in self.client.gather(futures)]
        except KilledWorker:
            raise RungError(
                "Every worker that took one of the tasks died, most likely for lack of memory. "
                "Give each worker more, or fewer threads."
            ) from None
        finally:
            self.client.cancel(futures)

    def _submit(self, *task: Any) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(*task, pure=False)


def _packed(value: Any) -> bytes:
    """As bytes, since Dask would look inside tuples and records for tasks of its own."""
    import cloudpickle

    return bytes(cloudpickle.dumps(value, protocol=4))


def _call(function: bytes, item: bytes) -> bytes:
    with parallel.one_blas_thread():
        return _packed(pickle.loads(function)(pickle.loads(item)))
