"""The time of a whole `rung predict`, from a new process, on a file too small to count."""

import subprocess
import sys
import sysconfig
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

from benchmarks import contestants, datasets
from benchmarks.runner import Job, Result

# A column that is not used decides whether the file has one possible separator, or two.
_NOTES = {"plain": "none", "semicolons": "red; blue"}
JOBS = [
    Job("plain", 0, "linear"),
    Job("semicolons", 0, "linear"),
    Job("plain", 0, "hme-linear"),
    Job("plain", 0, "ordinal-mars"),
]
N_ROUNDS = 15


def work(data: Path, job: Job) -> Result:
    """The two commands take turns, so that a change in the machine's load touches both."""
    warnings.simplefilter("ignore")
    split = datasets.friedman(300, 100, n_classes=3)
    script = Path(sysconfig.get_path("scripts"), "rung")
    commands = ([script, "predict", "m.rung", "new.csv"], [sys.executable, "-c", "import pandas"])
    with tempfile.TemporaryDirectory() as folder:
        model = contestants.build(job.model, 3, 0).fit(split.x_train, split.y_train)
        model.save(f"{folder}/m.rung")
        split.x_test.assign(note=_NOTES[job.set]).to_csv(f"{folder}/new.csv", index=False)
        times = [[_seconds(command, folder) for command in commands] for _ in range(1 + N_ROUNDS)]
    # The first round only fills the caches of compiled code.
    predict, pandas = np.median(times[1:], axis=0).tolist()
    return {"predict_s": predict, "pandas_s": pandas, "ratio": predict / pandas}


def _seconds(command: list[str | Path], folder: str) -> float:
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start
