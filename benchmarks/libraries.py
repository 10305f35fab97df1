"""What would be lost if a library took the place of one of Rung's own routines."""

import io
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy.signal import lfilter
from scipy.special import expit, logsumexp

from benchmarks.runner import Job, Result
from rung.inference.importance import by_importance
from rung.inference.mixing import rhat_and_ess
from rung.io.writing import to_csv

N_ROUNDS = 5
N_LEFT_OUT = 5000
N_WRITTEN = 50_000
# Our routine and the library's, and what turns the result of either into numbers to compare.
Pair = tuple[Callable[[], Any], Callable[[], Any], Callable[[Any], np.ndarray]]


def _rhat(rng: np.random.Generator) -> Pair:
    """One check of the stopping rule: four chains on the 96 watched rows."""
    draws = lfilter([1], [1, -0.8], rng.normal(size=(4, 1000, 96)), axis=1)

    def theirs() -> tuple[np.ndarray, np.ndarray]:
        axes = {"chain_axis": 0, "draw_axis": 1}
        return array_stats.rhat(draws, **axes), array_stats.ess(draws, **axes)

    return lambda: rhat_and_ess(draws), theirs, lambda figures: figures[0]


def _importance(rng: np.random.Generator) -> Pair:
    """Leave-one-out scores from 1,000 draws."""
    p = expit(rng.normal(size=N_LEFT_OUT) + rng.normal(size=(1000, N_LEFT_OUT)) / 2)

    def ours() -> np.ndarray:
        return by_importance(lambda part: p[:, part], np.ones(N_LEFT_OUT), len(p)).log_score

    def theirs() -> np.ndarray:
        log_p = np.log(p.T)
        log_weights, _ = array_stats.psislw(log_p, r_eff=1.0, axis=-1)
        return logsumexp(log_weights + log_p, axis=1)

    return ours, theirs, np.asarray


def _writer(rng: np.random.Generator) -> Pair:
    """The output of `rung predict` for five levels."""
    table = pd.DataFrame(rng.random((N_WRITTEN, 16))).add_prefix("p_")
    table.insert(0, "prediction", rng.choice(["low", "mid", "high"], len(table)))
    return (
        lambda: to_csv(table),
        lambda: table.to_csv(index=False, float_format="%.8g").encode(),
        lambda text: pd.read_csv(io.BytesIO(text)).iloc[:, 1:].to_numpy(),
    )


TIMED = {"R-hat, ArviZ": _rhat, "importance sampling, ArviZ": _importance, "CSV, pandas": _writer}


def work(data: Path, job: Job) -> Result:
    *routines, numbers = TIMED[job.model](np.random.default_rng(0))
    first, second = (numbers(routine()) for routine in routines)
    times = [[_seconds(routine) for routine in routines] for _ in range(N_ROUNDS)]
    ours, theirs = np.median(times, axis=0).tolist()
    difference = f"{np.abs(first - second).max():.0e}"
    return {"ours_s": ours, "theirs_s": theirs, "ratio": theirs / ours, "difference": difference}


def _seconds(routine: Callable[[], Any]) -> float:
    start = time.process_time()
    routine()
    return time.process_time() - start
