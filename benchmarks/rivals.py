"""Single fits beside the other libraries that do the same job, each on one thread."""

import json
import os
import subprocess
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.gaussian_process import GaussianProcessClassifier, kernels

import rung
from benchmarks import datasets, memory, peers
from benchmarks.runner import Job, Result
from benchmarks.scoring import scores

COST, GAMMA = 10.0, 0.2
# A log loss within this factor of ours counts as similar.
SIMILAR = 1.05
MOST_REPEATS = 9
JOBS = [
    *(Job("stocks5", 0, name) for name in ("gp", "gpflow", "sklearn-gp")),
    *(
        Job("stocks5", 0, f"{who} {method}")
        for method in ("explicit", "implicit")
        for who in ("svm", "skordinal")
    ),
    *(Job("100000 rows", 0, name) for name in ("hme-balanced", "statsmodels")),
    Job("50000 rows", 0, "gp"),
    *(Job("1000 rows", 0, name) for name in ("stack", "ebm")),
]


def _model(name: str) -> Any:
    who, _, method = name.partition(" ")
    if who == "skordinal":
        from skordinal.classifiers import SVOR

        return SVOR(C=COST, gamma=GAMMA, constraints=method)
    if who == "ebm":
        return peers.ebm()
    return {
        "stack": rung.OrdinalStack(n_jobs=1, random_state=0),
        "gp": rung.OrdinalGP(n_jobs=1, random_state=0),
        "sklearn-gp": GaussianProcessClassifier(1.0 * kernels.RBF(3.0)),
        "svm": rung.OrdinalSVM(method=method, C=COST, gamma=GAMMA, n_folds=0, n_jobs=1),
        "hme-balanced": rung.OrdinalHME(tree="balanced", n_jobs=1),
        "statsmodels": peers.Statsmodels(),
    }[who]


def _arrays(data: Path, name: str) -> dict[str, np.ndarray]:
    if name == "stocks5":
        split = datasets.load(data, "chu/stocks5", 0)
    else:
        split = datasets.friedman(int(name.split()[0]), n_classes=5)
    mean, spread = split.x_train.mean(), split.x_train.std(ddof=0)
    x_train, x_test = (np.array((x - mean) / spread) for x in (split.x_train, split.x_test))
    return {"x_train": x_train, "y_train": split.y_train, "x_test": x_test, "y_test": split.y_test}


def work(data: Path, job: Job) -> Result:
    if job.model != "gpflow":
        return _fit(data, job)
    goal = SIMILAR * _fit(data, Job(job.set, 0, "gp"))["log_loss"]
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/split.npz", **_arrays(data, job.set))
        script = Path(__file__).with_name("gpflow_fit.py")
        command = [os.environ["GPFLOW_PYTHON"], "-P", script, f"{folder}/split.npz", str(goal)]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def _fit(data: Path, job: Job) -> Result:
    warnings.simplefilter("ignore")
    x_train, y_train, x_test, y_test = _arrays(data, job.set).values()
    model, times = _model(job.model), []
    model.fit(x_train[::7][:300], y_train[::7][:300])
    while sum(times) < 3 and len(times) < MOST_REPEATS:
        start = time.process_time()
        model.fit(x_train, y_train)
        times.append(time.process_time() - start)
    result = {"seconds": float(np.median(times)), "peak_mb": memory.megabytes()}
    if hasattr(model, "predict_proba"):
        return result | scores(y_test, model.predict_proba(x_test))
    return result | {"error": float(100 * np.mean(model.predict(x_test) != y_test))}
