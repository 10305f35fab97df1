"""Rung's models by name, and the fit that scores any contestant on a partition."""

import time
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import rung
from benchmarks import datasets
from benchmarks.runner import Job, Result
from benchmarks.scoring import scores

ORDERED: dict[str, Callable[..., Any]] = {
    "paquet-linear": partial(rung.OrdinalHME.paquet, gate="linear"),
    "paquet-rbf": partial(rung.OrdinalHME.paquet, gate="rbf"),
    "hme-linear": rung.OrdinalHME,
    "hme-rbf": partial(rung.OrdinalHME, gate="rbf"),
    "hme-linear-mcmc": partial(rung.OrdinalHME, inference="mcmc"),
    "hme-gp": partial(rung.OrdinalHME, gate="gp"),
    "hme-mars": partial(rung.OrdinalHME, gate="mars"),
    "gp-laplace": rung.OrdinalGP,
    "gp-ep": partial(rung.OrdinalGP, inference="ep"),
    "svm": rung.OrdinalSVM,
    "linear": rung.OrdinalLinear,
    "stack": rung.OrdinalStack,
    "ordinal-mars": rung.OrdinalMARS,
}
UNORDERED = {"mars": rung.MARSClassifier, "unordered-stack": rung.StackClassifier}


def build(name: str, n_classes: int, seed: int) -> Any:
    if name in UNORDERED:
        return UNORDERED[name](random_state=seed, n_jobs=1)
    return ORDERED[name](order=list(range(n_classes)), random_state=seed, n_jobs=1)


@cache
def load_kernels(name: str) -> None:
    """Keeps compilation and imports out of the times."""
    x = np.linspace(0, 1, 30)[:, None]
    build(name, 2, 0).fit(x, np.arange(30) % 2).predict(x)


def score_ours(data: Path, job: Job) -> Result:
    warnings.simplefilter("ignore")
    split = datasets.load(data, job.set, job.partition)
    if job.model == "bayes_mars_class":
        train = np.column_stack([split.y_train, split.x_train])
        test = np.column_stack([split.y_test, split.x_test])
        return scores(split.y_test, rung.bayes_mars_class(train, test, random_state=job.partition))
    load_kernels(job.model)
    model = build(job.model, split.n_classes, job.partition)
    start = time.process_time()
    model.fit(split.x_train, split.y_train)
    result = {"seconds": time.process_time() - start, "converged": model.diagnostics_.converged}
    table = model.predict_table(split.x_test)
    p = table.reindex(columns=[f"p_{c}" for c in range(split.n_classes)], fill_value=0).to_numpy()
    result |= scores(split.y_test, p) | {"weights": getattr(model, "weights_", None)}
    result["error"] = float(100 * np.mean(table["prediction"].to_numpy() != split.y_test))
    return result
