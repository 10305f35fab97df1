"""What a user waits for."""

import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import rung
from benchmarks import datasets, runner, speed
from benchmarks.runner import Job, Result

_FITS = {
    "binary, one core": (rung.MARSClassifier, 2, 1),
    "binary, two cores": (rung.MARSClassifier, 2, 2),
    "five ranks, two cores": (rung.OrdinalMARS, 5, 2),
}
JOBS = [Job("friedman", seed, name) for seed in range(7) for name in _FITS] + [
    Job("friedman", 0, name) for name in ("bartz, compiled", "first fit, extra")
]
_FIRST_FIT = """import numpy, rung
x = numpy.random.default_rng(0).random((99, 2))
rung.MARSClassifier(n_warmup=9, n_draws=9).fit(x, x[:, 0] > 0.5).predict_table(x)
"""


def work(data: Path, job: Job) -> Result:
    warnings.simplefilter("ignore")
    if job.model == "first fit, extra":
        with tempfile.TemporaryDirectory() as cache:
            return {"seconds": _new_process(cache) - _new_process(cache)}
    kind, n_classes, n_jobs = _FITS.get(job.model, (None, 2, None))
    split = datasets.friedman(n_classes=n_classes)
    x, y = split.x_train.to_numpy(), split.y_train
    for _ in range(2):  # The first round compiles.
        start = time.perf_counter()
        if kind is None:
            speed.bartz(x, y, job.partition)
        else:
            kind(random_state=job.partition, n_jobs=n_jobs).fit(x, y)
    return {"seconds": time.perf_counter() - start}


def _new_process(cache: str) -> float:
    start = time.perf_counter()
    command = [sys.executable, "-W", "ignore", "-c", _FIRST_FIT]
    subprocess.run(command, env=runner.with_kernel_cache(cache), check=True)
    return time.perf_counter() - start
