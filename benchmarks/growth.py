"""How each model's time and memory grow with rows, inputs and classes, on Friedman data.

A default run's length is set by its work limit, which would hide the growth. So samplers make their
shortest run, and MARS models have one chain.
"""

import time
import warnings
from pathlib import Path

import rung
from benchmarks import contestants, datasets, memory
from benchmarks.runner import Job, Result
from benchmarks.scoring import scores
from rung.estimators.base import recipe_of
from rung.fitting.fit import model_for
from rung.tables.training import encode_training

MODELS = ("linear", "hme-linear", "hme-rbf", "gp-laplace", "svm", "ordinal-mars", "mars", "stack")
# Rows, inputs and classes.
SHAPES = (
    (10_000, 20, 5),
    (100_000, 20, 5),
    (1_000_000, 20, 5),
    (10_000, 200, 5),
    (10_000, 20, 50),
)


def jobs(quick: bool) -> list[Job]:
    shapes = SHAPES[:1] if quick else SHAPES
    return [Job(" x ".join(map(str, shape)), 0, model) for shape in shapes for model in MODELS]


def work(data: Path, job: Job) -> Result:
    warnings.simplefilter("ignore")
    n_rows, n_inputs, n_classes = map(int, job.set.split(" x "))
    split = datasets.friedman(n_rows, 10_000, n_inputs, n_classes)
    contestants.load_kernels(job.model)
    model = contestants.build(job.model, n_classes, 0)
    if "mars" in job.model:
        model.set_params(effort=1e-4, n_chains=1)
    elif job.model == "stack":
        model.set_params(effort=1e-4)
    before, start = memory.restart_peak(), time.process_time()
    try:
        model.fit(split.x_train, split.y_train)
    except rung.RungError:
        return {"status": "refused"}
    result = {"seconds": time.process_time() - start, "mb": memory.megabytes() - before}
    # The estimate by which a fit that is too large is refused.
    training = encode_training(split.x_train, split.y_train, None, None, True)
    expected = (
        model_for(recipe_of(model), training.labels, training.schema).memory(training.data)
        + training.data.x.nbytes
    )
    return (
        result
        | scores(split.y_test, model.predict_proba(split.x_test))
        | {"expected_mb": expected / 1e6}
    )
