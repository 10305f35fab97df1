"""Large tables beside LightGBM and bartz. Times are by the clock, and everyone has every core."""

import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import rung
from benchmarks import datasets, memory, peers, speed
from benchmarks.datasets import Split
from benchmarks.runner import Job, Result
from benchmarks.scoring import as_categories, scores

_MODELS = {
    "hme-balanced": partial(rung.OrdinalHME, tree="balanced"),
    "mars": partial(rung.MARSClassifier, random_state=0),
    "ordinal-mars": partial(rung.OrdinalMARS, random_state=0),
    "lightgbm": partial(peers.lightgbm, -1),
}
N_INPUTS, N_SCORED = 20, 1_000_000


def jobs(quick: bool) -> list[Job]:
    """A set's name gives its training rows and classes."""
    large = 100_000 if quick else 1_000_000
    pairs = {
        f"{large} x 5": ("lightgbm", "hme-balanced", "ordinal-mars"),
        f"{large} x 2": ("lightgbm", "mars"),
        "1000 x 2": ("lightgbm", "mars"),
    }
    if not quick:
        pairs["nominal/adult"] = ("lightgbm", "mars", "bartz")
    return [Job(name, 0, model) for name, models in pairs.items() for model in models]


def sweep_jobs(quick: bool) -> list[Job]:
    """Each three times over, since a difference of two times is noisy."""
    sizes = (10_000, 100_000) if quick else (100_000, 1_000_000)
    models = (("mars", 2), ("ordinal-mars", 5))
    return [Job(f"{n} x {q}", again, m) for again in range(3) for m, q in models for n in sizes]


def _split(data: Path, name: str, n_test: int) -> Split:
    if " x " not in name:
        return datasets.load(data, name, 0)
    n_rows, n_classes = map(int, name.split(" x "))
    return datasets.friedman(n_rows, n_test, N_INPUTS, n_classes)


def work(data: Path, job: Job) -> Result:
    """`peak_mb` is of the whole process, less the test rows. `scoring_mb` is beyond the output."""
    warnings.simplefilter("ignore")
    split = _split(data, job.set, N_SCORED)
    if job.model == "bartz":
        return _bartz(split)
    x_train, x_test = (split.x_train, split.x_test) if " x " in job.set else as_categories(split)
    model, some = _MODELS[job.model](), slice(60)
    model.fit(x_train[some], split.y_train[some]).predict_proba(x_test[some])
    memory.restart_peak()
    seconds = _timed(model.fit, x_train, split.y_train)[0]
    result = {"seconds": seconds, "peak_mb": memory.megabytes() - x_test.memory_usage().sum() / 1e6}
    before = memory.restart_peak()
    result["scoring_s"], p = _timed(model.predict_proba, x_test)
    result["scoring_mb"] = max(memory.megabytes() - before - p.nbytes / 1e6, 0.0)
    if hasattr(model, "diagnostics_"):
        result["converged"] = model.diagnostics_.converged
    return result | scores(split.y_test, p)


def _bartz(split: Split) -> Result:
    """Its time includes compilation, which the `speed` suite measures."""
    coder = peers.numeric_only("passthrough").fit(split.x_train)
    seconds, draws_of = _timed(speed.bartz, coder.transform(split.x_train), split.y_train, 0)
    parts = np.array_split(coder.transform(split.x_test), 8)
    p = np.concatenate([np.asarray(draws_of(part)).mean(axis=(0, 1)) for part in parts])
    return {"seconds": seconds} | scores(split.y_test, np.column_stack([1 - p, p]))


def sweep_work(data: Path, job: Job) -> Result:
    """Two runs of one chain differ only by 30 sweeps, with the same limit on terms."""
    warnings.simplefilter("ignore")
    split, times = _split(data, job.set, 1), []
    for rows, n_draws in ((100, 1), (None, 1), (None, 31)):
        model = _MODELS[job.model](n_chains=1, n_warmup=10, n_draws=n_draws, max_terms=40)
        times.append(_timed(model.fit, split.x_train[:rows], split.y_train[:rows])[0])
    n_terms = float(model.diagnostics_.traces["n_terms"].mean())
    return {"terms": n_terms, "ms": 1000 * (times[2] - times[1]) / 30 / n_terms}


def _timed(function: Any, *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result
