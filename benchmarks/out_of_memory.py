"""Tables larger than the memory that is allowed for them."""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import rung
from benchmarks import datasets, memory
from benchmarks.runner import Job, Result

N_WORKERS, WORKER_MB, N_INPUTS, PARTITION_ROWS = 2, 600, 20, 100_000
MODELS = {"linear": rung.OrdinalLinear(), "hme-balanced": rung.OrdinalHME(tree="balanced")}
_PREDICT = """import atexit, rung.cli, benchmarks.memory as m
atexit.register(lambda: print(m.megabytes()))
rung.cli.main()"""


def jobs(quick: bool) -> list[Job]:
    """A set's name is its number of partitions. The largest is twice the workers' memory."""
    twice = -(-2 * N_WORKERS * WORKER_MB * 10**6 // (8 * PARTITION_ROWS * N_INPUTS))
    fits = [Job(str(size), 0, name) for size in (4, twice)[: 2 - quick] for name in MODELS]
    return fits + [Job(str(size), 0, "rung predict") for size in (2, 30)[: 2 - quick]]


def _partition(seed: int) -> pd.DataFrame:
    split = datasets.friedman(PARTITION_ROWS, 0, N_INPUTS, 5, seed)
    return split.x_train.assign(y=split.y_train)


def work(data: Path, job: Job) -> Result:
    warnings.simplefilter("ignore")
    size = int(job.set)
    with tempfile.TemporaryDirectory() as folder:
        result = _predict(folder, size) if job.model == "rung predict" else _fit(folder, size, job)
    return {"rows": size * PARTITION_ROWS} | result


def _fit(folder: str, size: int, job: Job) -> Result:
    import dask.dataframe as dd
    from distributed import Client

    for seed in range(size):
        _partition(seed).to_parquet(f"{folder}/{seed:04}.parquet", use_dictionary=False)
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=N_WORKERS, memory_limit=f"{WORKER_MB} MB", **options) as client:
        frame, pids, start = dd.read_parquet(folder), client.run(os.getpid), time.perf_counter()
        model = MODELS[job.model].fit(frame.drop(columns="y"), frame["y"])
        result = {
            "data_mb": size * PARTITION_ROWS * (N_INPUTS + 1) * 8 / 1e6,
            "seconds": time.perf_counter() - start,
            "peak_mb": max(client.run(memory.megabytes).values()),
            "restarts": len(set(pids.values()) - set(client.run(os.getpid).values())),
        }
    if size < 10:
        whole = pd.read_parquet(folder)
        found = model.predict_proba(whole)
        expected = model.fit(whole.drop(columns="y"), whole["y"]).predict_proba(whole)
        result["difference"] = f"{np.abs(found - expected).max():.0e}"
    return result


def _predict(folder: str, size: int) -> Result:
    """The peak memory of the command, on a CSV file of `size` partitions."""
    rows, file = _partition(0), Path(folder) / "new.csv"
    rung.OrdinalSVM(C=1, gamma=0.05, n_folds=0).fit(rows.iloc[:300, :-1], rows["y"][:300]).save(
        f"{folder}/m.rung", keep_rows=True
    )
    header, text = rows.to_csv(index=False).split("\n", 1)
    with file.open("w") as out:
        out.writelines([f"{header}\n", *[text] * size])
    command = [sys.executable, "-c", _PREDICT, "predict", f"{folder}/m.rung", file]
    start = time.perf_counter()
    done = subprocess.run([*command, "--out", f"{folder}/out.csv"], check=True, capture_output=True)
    seconds = time.perf_counter() - start
    return {"data_mb": file.stat().st_size / 1e6, "seconds": seconds, "peak_mb": float(done.stdout)}
