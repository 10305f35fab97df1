"""Cross-validated scores of several models."""

import time
import warnings
from typing import Any

import pandas as pd

from rung.core.errors import ConvergenceWarning
from rung.core.progress import shown
from rung.estimators import catalogue, options
from rung.tables.costs import cost_matrix
from rung.tables.frames import frame_like
from rung.tables.labels import Order
from rung.tables.training import encode_training
from rung.validation.folds import cross_predict, make_folds

BASELINE = "baseline"
_MOST_SVM_ROWS = 10_000


def compare(
    X: Any,
    y: Any,
    *,
    order: Order = None,
    models: Any = "auto",
    cv: int = 5,
    groups: Any = None,
    sample_weight: Any = None,
    costs: Any = None,
    unordered: bool = False,
    random_state: Any = 0,
    n_jobs: int | None = None,
    progress: bool | str = "auto",
) -> Any:
    """Cross-validated scores with standard errors, best first, beside the majority-class baseline.

    Text labels need `order`, or `unordered=True`. `models` takes what `OrdinalStack` does. Folds
    are shuffled and stratified, and split a row of weight 2 as they would two rows. With `groups`,
    all rows of a group stay in one fold, as repeated measures must. The result is a frame with
    `log_loss`, `error` and, for ordered labels, `mae` (of the median) and `rps`; with `costs`
    also `cost`.
    """
    rng, ordered = options.generator(random_state), not unordered
    training = encode_training(X, y, sample_weight, order, ordered)
    prices = None if costs is None else cost_matrix(costs, training.labels)
    folds = make_folds(
        rng, training, options.whole("cv", cv, 2, 1000), (X, y, sample_weight, groups)
    )
    if options.is_auto(models):
        svm = ["svm"] if len(training.data.y) <= _MOST_SVM_ROWS else []
        models = ["stack", "mars", "gp", *svm, "hme", "linear"] if ordered else ["mars"]
    rows = [{"model": BASELINE, **folds.baseline().scores(ordered, prices), "seconds": 0.0}]
    for name, model in catalogue.resolve(models, ordered).items():
        start = time.monotonic()
        with shown(progress):
            cases, converged = cross_predict(rng, model, training.labels, folds, n_jobs, name)
        if not converged:
            message = f"{name} did not converge on every fold; a longer run might score better."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        rows.append(
            {"model": name, **cases.scores(ordered, prices), "seconds": time.monotonic() - start}
        )
    table = pd.DataFrame(rows).sort_values("log_loss", kind="stable", ignore_index=True)
    return frame_like(X, {name: table[name].to_numpy() for name in table}, by_row=False)
