"""Monotone fits beside unconstrained ones, on generated problems whose truth is monotone."""

import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import rung
from benchmarks import peers
from benchmarks.runner import Job, Result

_RANKS, _TWO = (-3, -1, 1, 3), (0.5,)
_N_INPUTS, _N_NEW = 8, 5000


def _straight(x: np.ndarray) -> np.ndarray:
    return x[:, :6] @ [1.0, -0.8, 0.5, -0.3, 0.15, 0.5]


def _bent(x: np.ndarray) -> np.ndarray:
    """The fifth input is declared, and has no effect."""
    a, b, c, d, _, free = x.T[:6]
    return (
        2 * np.tanh(2 * a) - 1.5 * np.maximum(b, 0) + 1.2 * (c > 0.5) - 0.3 * d + np.cos(2 * free)
    )


def _joint(x: np.ndarray) -> np.ndarray:
    a, b, c, d, e, free = x.T[:6]
    gated = expit(2 * free) * c
    return 4 * expit(2 * a) * expit(-2 * b) + 1.5 * gated + np.minimum(-d, e) - 0.5


TRUTHS = {"straight": _straight, "bent": _bent, "joint": _joint}
DIRECTIONS = {"x0": 1, "x1": -1, "x2": 1, "x3": -1, "x4": 1}
SIZES = (300, 1000, 5000)
# For two labels, and for ranks.
KINDS = {
    "linear": (rung.LinearClassifier, rung.OrdinalLinear),
    "mars": (rung.MARSClassifier, rung.OrdinalMARS),
    "stack": (rung.StackClassifier, rung.OrdinalStack),
}


def jobs(seeds: range, sizes: tuple[int, ...] = SIZES) -> list[Job]:
    sets = [f"{t}/{k}/{n}" for n in sizes for t in TRUTHS for k in ("two", "ranks")]
    return [Job(name, seed, m) for seed in seeds for name in sets for m in (*KINDS, "lightgbm")]


def problem(name: str, seed: int) -> tuple[pd.DataFrame, np.ndarray, pd.DataFrame, np.ndarray]:
    """Training rows and labels, and new rows with their true probabilities."""
    truth, labels, size = name.split("/")
    rng, n_rows = np.random.default_rng(seed), int(size)
    own, shared = (rng.normal(size=(n_rows + _N_NEW, width)) for width in (_N_INPUTS, 1))
    x = np.sqrt(0.7) * own + np.sqrt(0.3) * shared
    cuts = np.array(_RANKS if labels == "ranks" else _TWO)
    p = np.diff(expit(cuts - TRUTHS[truth](x)[:, None]), prepend=0, append=1)
    frame = pd.DataFrame(x, columns=[f"x{i}" for i in range(_N_INPUTS)])
    return frame[:n_rows], rng.multinomial(1, p[:n_rows]).argmax(1), frame[n_rows:], p[n_rows:]


def work(data: Path, job: Job) -> Result:
    """Losses are expected under the true probabilities. Both of Rung's fits are timed in turn."""
    warnings.simplefilter("ignore")
    x, y, new, truth = problem(job.set, job.partition)

    def loss(p: np.ndarray) -> float:
        return float(-np.mean(np.sum(truth * np.log(np.maximum(p, 1e-15)), axis=1)))

    if job.model == "lightgbm":
        return {"monotone": loss(_lightgbm(x, y, new))}
    kind: Any = KINDS[job.model]["ranks" in job.set]
    result: Result = {}
    for name, monotone in (("free", None), ("monotone", DIRECTIONS)):
        model = kind(monotone=monotone, random_state=job.partition, n_jobs=1)
        model.fit(x[:30], y[:30] % 2)  # Keeps imports and loading kernels out of the times.
        start = time.process_time()
        model.fit(x, y)
        result[f"{name}_s"] = time.process_time() - start
        result[name] = loss(model.predict_proba(new))
        result[f"{name}_converged"] = model.diagnostics_.converged
    return result


def _lightgbm(x: pd.DataFrame, y: np.ndarray, new: pd.DataFrame) -> np.ndarray:
    """Its multiclass constraints do not order ranks, so ranks share one binary model of y > r.

    That has r as one more monotone input, which keeps the cumulative probabilities in order.
    """
    cuts = range(y.max())
    signs = [DIRECTIONS.get(name, 0) for name in x] + [-1]
    rows = pd.concat([x.assign(cut=cut) for cut in cuts]).sort_index(kind="stable")
    above = y[rows.index] > rows["cut"].to_numpy()
    model = peers.TunedLightGBM(monotone=signs).fit(rows, above.astype(int), rows.index)
    below = np.column_stack([model.predict_proba(new.assign(cut=cut))[:, 0] for cut in cuts])
    p = np.maximum(np.diff(below, prepend=0, append=1), 1e-3)
    return p / p.sum(axis=1, keepdims=True)
