"""What a user waits for, by the clock and with every core: whole default fits, and the commands.

A fit is the public `fit` from start to end, with its left-out scores. Compiling is timed apart.
The suite prints the tables under "Times" in docs/benchmarks.md.
"""

import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import rung
from benchmarks import datasets, memory, runner
from benchmarks.runner import Job, Result
from benchmarks.scoring import scores
from benchmarks.setup import Setup, show

_LARGE = ("OrdinalStack", "StackClassifier", "OrdinalLinear")
_OTHERS = ("OrdinalRegression", "OrdinalHME", "OrdinalMARS", "OrdinalGP", "OrdinalSVM")
# The estimators that are fitted to each number of rows.
FITS = {1000: _LARGE + _OTHERS, 100_000: _LARGE, 1_000_000: _LARGE}
N_INPUTS = 20
N_LEVELS = 5
N_SCORED = 10_000
N_WARM_UP_ROWS = 150
# A short job is repeated until it has taken this long, or this many times, and gives its median.
REPEAT_SECONDS = 3
MOST_REPEATS = 5

FIT = "fit train.csv --target y"


def timing(setup: Setup) -> None:
    """Whole default fits and commands. --quick fits only 1,000 rows, and compiles nothing."""
    alone = {"store": "timing.jsonl", "workers": 1, "fresh": True}
    sizes = list(FITS)[: 1 if setup.quick else None]
    fits = setup.run([Job(str(n), 0, name) for n in sizes for name in FITS[n]], fit, **alone)
    fits["Rows"] = [f"{int(n):,}" for n in fits["set"]]
    fits["Model"] = "`" + fits["model"] + "`"
    figures = ["Fit, s", "Scoring, s", "Peak, MB", "Log loss"]
    show("Whole fits", fits.set_index(["Rows", "Model"])[figures])
    jobs = [Job(str(sizes[0]), 0, "commands")]
    found = setup.run(jobs, commands, **alone).filter(like="rung")
    if not setup.quick:
        found = found.join(setup.run([Job("100", 0, "compiling")], compiling, **alone)["Compiling"])
    show("Commands", found.iloc[0].rename("Seconds").rename_axis("Command").to_frame(), 1)


def fit(data: Path, job: Job) -> Result:
    """The peak is that of the whole process, with the table."""
    warnings.simplefilter("ignore")
    split = datasets.friedman(int(job.set), N_SCORED, N_INPUTS, N_LEVELS)
    x, y = split.x_train, split.y_train
    model = getattr(rung, job.model)(random_state=0)
    _load_kernels(job.model, x[:N_WARM_UP_ROWS], y[:N_WARM_UP_ROWS])
    result = {"Fit, s": _median_seconds(model.fit, x, y), "Peak, MB": round(memory.megabytes())}
    start = time.perf_counter()
    proba = model.predict_proba(split.x_test)
    result["Scoring, s"] = time.perf_counter() - start
    return result | {"Log loss": scores(split.y_test, proba)["log_loss"]}


def commands(data: Path, job: Job) -> Result:
    """Each command starts a new process, and `rung predict` scores 100 rows."""
    with tempfile.TemporaryDirectory() as folder:
        _write_tables(folder, int(job.set))

        def seconds(line: str) -> float:
            return _median_seconds(runner.command, line, folder)

        runner.command(f"{FIT} --model linear --out linear.rung", folder)
        return {
            "`rung fit`": seconds(FIT),
            "`rung fit --report`": seconds(f"{FIT} --report report.html"),
            "`rung predict`": seconds("predict train.rung new.csv"),
            "`rung predict`, of a linear model": seconds("predict linear.rung new.csv"),
        }


def compiling(data: Path, job: Job) -> Result:
    """How much longer the first `rung fit` after installing takes than the second."""
    with tempfile.TemporaryDirectory() as folder:
        _write_tables(folder, int(job.set))
        env = runner.with_kernel_cache(folder)
        first, second = (_seconds(runner.command, FIT, folder, env) for _ in range(2))
    return {"Compiling": first - second}


def _load_kernels(name: str, x: pd.DataFrame, y: np.ndarray) -> None:
    """Keeps imports and compiling out of the times, with fits that are as short as can be."""
    if "Stack" in name or "MARS" in name:
        kind = rung.MARSClassifier if name == "StackClassifier" else rung.OrdinalMARS
        for sampler in ("crossing", "surrogate"):
            kind(sampler=sampler, n_warmup=2, n_draws=8).fit(x, y).predict_proba(x)
    if "MARS" not in name:
        options = {"max_seconds": 1e-9} if "Stack" in name else {}
        getattr(rung, name)(**options).fit(x, y).predict_proba(x)


def _write_tables(folder: str, n_rows: int) -> None:
    split = datasets.friedman(n_rows, 100, N_INPUTS, N_LEVELS)
    split.x_train.assign(y=split.y_train).to_csv(f"{folder}/train.csv", index=False)
    split.x_test.to_csv(f"{folder}/new.csv", index=False)


def _seconds(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def _median_seconds(function: Callable[..., object], *arguments: object) -> float:
    times: list[float] = []
    while sum(times) < REPEAT_SECONDS and len(times) < MOST_REPEATS:
        times.append(_seconds(function, *arguments))
    return float(np.median(times))
