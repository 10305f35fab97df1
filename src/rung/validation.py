"""How models do on rows that they did not see."""

import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from rung.core import cluster, parallel, scoring
from rung.core.data import Data, mean_and_error, merged, row_hashes
from rung.core.errors import ConvergenceWarning, RungError
from rung.core.folds import group_folds, unit_folds
from rung.core.progress import shown
from rung.core.summaries import mean_proba
from rung.estimators import catalogue, options
from rung.estimators.sizing import check_memory
from rung.stack.scores import checked_loo
from rung.tables.costs import cost_matrix
from rung.tables.frames import as_series, as_table, frame_like
from rung.tables.labels import Labels, Order
from rung.tables.schema import Schema
from rung.tables.training import Training, as_weights, check_length, encode_training

BASELINE = "baseline"
_MOST_SVM_ROWS = 10_000


@dataclass(frozen=True)
class Cases:
    """True labels and predicted probabilities. Rows of one `group` are not independent."""

    y: np.ndarray
    weight: np.ndarray
    proba: np.ndarray
    group: np.ndarray | None = None

    def scores(self, ordered: bool, costs: np.ndarray | None) -> dict[str, float]:
        """The mean of each loss, and under `<name>_se` its standard error."""
        out = {}
        for name, losses in scoring.row_scores(self.y, self.proba, ordered, costs).items():
            out[name], out[f"{name}_se"] = mean_and_error(losses, self.weight, self.group)
        return out


class Folds(NamedTuple):
    """`held` is (fold, row): how much of each row of `data` each fold holds out."""

    data: Data
    held: np.ndarray
    group: np.ndarray | None

    def splits(self) -> Iterator[tuple[Data, np.ndarray]]:
        for held in self.held:
            rest = self.data.reweighted(self.data.weight - held)
            yield merged(rest.x, rest.y, rest.weight, rest.n_levels, rest.n_classes), held > 0

    def cases(self, probas: list[np.ndarray]) -> Cases:
        fold, row = np.nonzero(self.held)
        group = None if self.group is None else self.group[row]
        return Cases(self.data.y[row], self.held[fold, row], np.concatenate(probas), group)

    def baseline(self) -> Cases:
        """The training rows' class frequencies, which make it predict the majority class."""
        counts = [
            np.bincount(self.data.y, self.data.weight - h, self.data.n_classes) + 0.5
            for h in self.held
        ]
        sizes = np.count_nonzero(self.held, axis=1)
        return self.cases(
            [np.tile(c / c.sum(), (n, 1)) for c, n in zip(counts, sizes, strict=True)]
        )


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


def make_folds(
    rng: np.random.Generator, training: Training, n_folds: int, given: tuple[Any, ...]
) -> Folds:
    """`given` is the user's X, y, weights and groups."""
    data, group = training.data, None
    if given[3] is None:
        held = unit_folds(rng, data.y, data.weight, n_folds)
    else:
        data, kept = unmerged(training.schema, training.labels, *given[:3])
        names = as_series(given[3], "groups")
        check_length(len(kept), len(names), "groups")
        if names[kept].isna().any():
            raise RungError("Some rows have no group. Give each a group, if only one of its own.")
        group = pd.factorize(names[kept].astype(str), sort=True)[0]
        held = group_folds(rng, data.y, data.weight, group, n_folds)
    held = held[held.any(axis=1)]
    if len(held) < 2:
        raise RungError("All rows are in one group, so none can be held out. Check the groups.")
    return Folds(data, held, group)


def unmerged(
    schema: Schema, labels: Labels, X: Any, y: Any, sample_weight: Any
) -> tuple[Data, np.ndarray]:
    """The rows of positive weight in the user's own order, and which those are."""
    x, target = schema.encode(as_table(X), warn=False), as_series(y, "y")
    check_length(len(x), len(target), "y")
    weight = as_weights(sample_weight, len(x))
    kept = weight > 0
    return Data(
        x[kept], labels.encode(target[kept]), weight[kept], schema.n_levels, len(labels.values)
    ), kept


def cross_predict(
    rng: np.random.Generator,
    model: Any,
    labels: Labels,
    folds: Folds,
    n_jobs: int | None,
    name: str,
) -> tuple[Cases, bool]:
    """Every fold's held-out probabilities, and whether every fit converged."""
    model = clone(model).set_params(n_jobs=1 if len(folds.held) > 1 else n_jobs)
    seeds = rng.spawn(len(folds.held))
    tasks = [
        (folds._replace(held=held[None]), seed)
        for held, seed in zip(folds.held, seeds, strict=True)
    ]
    check_memory(model, folds.data, labels, min(parallel.n_threads(n_jobs), len(tasks)))
    results = cluster.spread(
        partial(_one_fold, model, labels), tasks, n_jobs, f"Cross-validating {name}"
    )
    return folds.cases([p for p, _ in results]), all(converged for _, converged in results)


def _one_fold(
    model: Any, labels: Labels, task: tuple[Folds, np.random.Generator]
) -> tuple[np.ndarray, bool]:
    ((train, test),) = task[0].splits()
    fit = model._fit(task[1], train, labels)
    if fit.diagnostics.interrupted:
        raise KeyboardInterrupt
    return mean_proba(fit.posterior, task[0].data.x[test], model.n_jobs), fit.diagnostics.converged


@dataclass(frozen=True)
class LeaveOneOut:
    """`log_scores` has the log probability of each row's label; NaN for a row of weight 0.

    `unreliable` is the share of the weight whose approximate scores were kept though in doubt.
    """

    log_loss: float
    log_loss_se: float
    method: str
    unreliable: float
    log_scores: np.ndarray


def leave_one_out(model: Any, X: Any, y: Any, sample_weight: Any = None) -> LeaveOneOut:
    """Fits a copy of `model`, and scores each row as if one unit of its weight had been left out.

    Sampled models use importance sampling and the others a closed form. Where more than a tenth
    of those scores are unreliable, five-fold refits replace them. A stack's weights are chosen on
    these same scores, which flatters it a little; `compare` does not.
    """
    model = clone(model)
    training = encode_training(X, y, sample_weight, getattr(model, "order", None), model._ordered)
    rng, data = options.generator(model.random_state), training.data
    check_memory(model, data, training.labels)
    fitter = partial(model._fit, labels=training.labels)
    with shown(model.progress), parallel.one_blas_thread():
        fit = fitter(rng, data)
        loo = checked_loo(rng, data, fit, fitter)
    if not fit.diagnostics.converged:
        warnings.warn(str(fit.diagnostics), ConvergenceWarning, stacklevel=2)
    rows, kept = unmerged(training.schema, training.labels, X, y, sample_weight)
    own, merged_rows = (pd.MultiIndex.from_arrays([d.y, row_hashes(d.x)]) for d in (rows, data))
    log_scores = np.full(len(kept), np.nan)
    log_scores[kept] = loo.log_score[merged_rows.get_indexer(own)]
    unreliable = float(np.average(~loo.reliable, weights=data.weight))
    return LeaveOneOut(
        *mean_and_error(-loo.log_score, data.weight), loo.method, unreliable, log_scores
    )
