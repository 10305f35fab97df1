"""`rung.reasons` beside the permutation explainer of `shap`, and beside a known truth."""

import time
import tracemalloc
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import rung
from benchmarks import datasets
from benchmarks.runner import Job, Result
from rung.fitted import as_fitted

N_TRAINING, N_ROWS, N_INPUTS = 2000, 1000, 20
# Errors are measured on the first rows, against so many orders for each background row.
N_CHECKED, N_ORDERS = 12, 12
PERMUTATIONS = (1, 2, 4, 8, 16, 32)
CLASSIFIERS = {"linear": rung.LinearClassifier, "mars": rung.MARSClassifier}


def work(data: Path, job: Job) -> Result:
    """`shap` explains one row at a time, so its time for the checked rows is scaled to all."""
    import shap

    warnings.simplefilter("ignore")
    split = datasets.friedman(N_TRAINING, N_ROWS, N_INPUTS, 5, job.partition)
    model = rung.OrdinalStack(random_state=0, n_jobs=1).fit(split.x_train.to_numpy(), split.y_train)
    x, background = split.x_test.to_numpy(), as_fitted(model).reference.background

    def rank(rows: np.ndarray) -> np.ndarray:
        return model.predict_proba(rows) @ (model.classes_ + 1)

    halves = [_by_many_orders(rank, x[:N_CHECKED], background, seed) for seed in (1, 2)]

    def error(found: np.ndarray) -> float:
        """The halves' errors are independent, so they drop out of this product."""
        return float(np.sqrt(max(np.mean((found - halves[0]) * (found - halves[1])), 0)))

    peaks = [_peak_mb(lambda n=n: rung.reasons(model, x[:n])) for n in (len(x) // 4, len(x))]
    start = time.process_time()
    ours = rung.reasons(model, x).to_numpy()[:N_CHECKED, 1:]
    result = {"seconds": time.process_time() - start, "error": error(ours)}
    result |= {"quarter_mb": peaks[0], "whole_mb": peaks[1], "size": float(ours.std())}
    explainer = shap.explainers.Permutation(rank, background, seed=0)
    explainer(x[:1], max_evals=2 * N_INPUTS + 1, silent=True)  # It compiles at first.
    for n in PERMUTATIONS:
        start = time.process_time()
        budget = {"max_evals": n * (2 * N_INPUTS + 1), "batch_size": 1000}
        theirs = explainer(x[:N_CHECKED], **budget, silent=True).values
        seconds = (time.process_time() - start) * len(x) / N_CHECKED
        result |= {"shap_permutations": n, "shap_seconds": seconds, "shap_error": error(theirs)}
        if result["shap_error"] <= result["error"]:
            break
    # Its squared error falls in proportion to its time.
    equal = result["shap_seconds"] * (result["shap_error"] / max(result["error"], 1e-9)) ** 2
    return result | {"times_faster": equal / result["seconds"]}


def signs(data: Path, job: Job) -> Result:
    """Arrears always raise the risk. The % of their rows whose contribution is against "good"."""
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(job.partition)
    x = pd.DataFrame({"arrears": rng.random(600) < 0.3, "debt": rng.normal(size=600)})
    risk = 1.5 * x["arrears"] + 2 * x["debt"] + rng.logistic(size=len(x))
    model = CLASSIFIERS[job.model](random_state=0, n_jobs=1)
    model.fit(x, np.where(risk > 0.5, "bad", "good"))
    found = rung.reasons(model, x[x["arrears"]])["arrears"]
    return {"adverse": float(100 * np.mean(found < 0))}


def _by_many_orders(
    predict: Callable[[np.ndarray], np.ndarray], x: np.ndarray, background: np.ndarray, seed: int
) -> np.ndarray:
    """(row, input), from random orders and their reverses."""
    rng, n_inputs, out = np.random.default_rng(seed), x.shape[1], np.zeros(x.shape)
    others = np.tile(background, (N_ORDERS, 1))
    for row, values in enumerate(x):
        half = rng.permuted(np.tile(np.arange(n_inputs), (len(others) // 2, 1)), axis=1)
        places = np.vstack([half, n_inputs - 1 - half])
        inside = places[:, None] < np.arange(n_inputs + 1)[:, None]
        mixed = np.where(inside, values, others[:, None]).reshape(-1, n_inputs)
        gains = np.diff(predict(mixed).reshape(len(others), -1))
        out[row] = np.take_along_axis(gains, places, axis=1).mean(axis=0)
    return out


def _peak_mb(run: Callable[[], object]) -> float:
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20
