"""Runs jobs in worker processes, with a cap on each, and stores every result as it arrives."""

import json
import multiprocessing
import os
import queue
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

Result = dict[str, Any]
KEY = ["set", "partition", "model"]


@dataclass(frozen=True)
class Job:
    set: str
    partition: int
    model: str


def read(store: Path) -> list[Result]:
    """The stored results. A line cut short by an interruption is run again."""
    lines = store.read_text().splitlines() if store.exists() else []
    return [json.loads(line) for line in lines if line.endswith("}")]


def limit_to_one_thread() -> None:
    """For the worker processes that start from now on."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


def with_kernel_cache(folder: str) -> dict[str, str]:
    """The environment for a process that keeps its compiled kernels in `folder`."""
    return os.environ | {"NUMBA_CACHE_DIR": folder}


def command(line: str, folder: str, env: dict[str, str] | None = None) -> None:
    """Runs `rung` in a new process, with the arguments in `line`."""
    arguments = [sys.executable, "-m", "rung", *shlex.split(line)]
    subprocess.run(arguments, cwd=folder, env=env, check=True, capture_output=True)


def run(
    work: Callable[[Job], Result],
    jobs: Sequence[Job],
    store: Path,
    workers: int,
    cap: float,
    fresh: bool = False,
) -> pd.DataFrame:
    """One row per job. Jobs already in `store` are not run again; `cap` is in CPU seconds.

    With `fresh`, each job has a new process, which may use every core if it is the only one.
    """
    if workers > 1 or not fresh:
        limit_to_one_thread()
    done = {Job(*(row[key] for key in KEY)): row for row in read(store)}
    waiting: queue.SimpleQueue[Job] = queue.SimpleQueue()
    for job in jobs:
        if job not in done:
            waiting.put(job)
    store.parent.mkdir(parents=True, exist_ok=True)
    lock = threading.Lock()
    stop = threading.Event()

    def serve() -> None:
        pool = _new_worker(fresh)
        while not stop.is_set():
            with lock:
                if waiting.empty():
                    break
                job = waiting.get()
            try:
                result = pool.submit(_capped, work, job, cap).result()
            except BrokenProcessPool:
                result, pool = {"status": f"time-out at {cap:g} s"}, _new_worker(fresh)
            if stop.is_set():
                break
            with lock, store.open("a") as file:
                done[job] = asdict(job) | result
                file.write(json.dumps(done[job]) + "\n")
                print(*asdict(job).values(), result["status"], file=sys.stderr)
        pool.shutdown()

    with ThreadPoolExecutor(workers) as threads:
        try:
            for future in [threads.submit(serve) for _ in range(workers)]:
                future.result()
        finally:
            stop.set()
    return pd.DataFrame([done[job] for job in jobs])


def _new_worker(fresh: bool) -> ProcessPoolExecutor:
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, context, max_tasks_per_child=1 if fresh else None)


def _capped(work: Callable[[Job], Result], job: Job, cap: float) -> Result:
    # SIGPROF ends the process even inside compiled code, and ignores the machine's load.
    signal.setitimer(signal.ITIMER_PROF, cap)
    try:
        scores = work(job)
        return {"status": "ok"} | {
            name: round(value, 5) if isinstance(value, float) else value
            for name, value in scores.items()
        }
    except Exception as error:
        return {"status": f"failed: {type(error).__name__}"}
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
