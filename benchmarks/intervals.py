"""Whether the defaults' intervals hold the truth, with and without groups, and stay put."""

import re
import time
import warnings
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import rung
from benchmarks import datasets
from benchmarks.runner import Job, Result
from benchmarks.setup import Setup, show
from simulations.grouped import DESIGNS, new_groups
from simulations.truths import FINAL, TRUTHS, judged

# Numbers of rows, each with its number of tables.
SIZES = {200: 3, 1000: 2, 5000: 1, 20_000: 1, 100_000: 1}
RULE_LIKE_ROWS = 1000
N_NEW = 1000
_MOST_ROWS = 5000
# For unordered labels, and for ranks.
_MODELS: dict[str, tuple[Any, Any]] = {
    "stack": (rung.StackClassifier, rung.OrdinalStack),
    "mars": (rung.MARSClassifier, rung.OrdinalMARS),
    "linear": (rung.LinearClassifier, rung.OrdinalLinear),
    "gp": (rung.OrdinalGP,) * 2,
    "hme": (rung.OrdinalHME,) * 2,
    "regression": (rung.OrdinalRegression,) * 2,
}
# The numbers of grouped studies. Each is also fitted without its groups, this often.
_STUDIES = {"stack": 20, "mars": 8, "linear": 60, "gp": 8, "hme": 40, "regression": 20}
_TIMED_STUDIES = 3
_SAID = re.compile(r"worst hundredth by (?:about|under) (\d+(?:\.\d)?)")


def coverage(setup: Setup) -> None:
    """How often 90% intervals hold the true probability, by the kind of truth and the rows."""
    jobs = [
        Job(f"{kind}, {n_rows}", table, model)
        for n_rows, n_tables in list(SIZES.items())[: 2 if setup.quick else None]
        for table in range(1 if setup.quick else n_tables)
        for kind in TRUTHS
        for model in ("stack", "mars")
        if kind != "routes"  # None of its probabilities is far enough from 0 and 1.
    ]
    results = setup.run(jobs, _coverage, "coverage.jsonl")
    results[["kind", "rows"]] = results["set"].str.split(", ", expand=True)
    results["kind"] += np.where(results["kind"].isin(FINAL), " (final)", "")
    figures = ["coverage", "interval score", "excess loss", "warned", "cpu_s"]
    cells = results.groupby(["model", "kind", "rows"], sort=False)[figures].mean()
    for by in (["model"], ["model", "rows"], ["model", "kind"]):
        show(
            f"By {by[-1]}", cells.groupby(by, sort=False).mean().sort_index(level=0, kind="stable")
        )


def _coverage(data: Path, job: Job) -> Result:
    kind, n_rows = job.set.split(", ")
    truth = TRUTHS[kind]
    rng = np.random.default_rng([job.partition, int(n_rows), zlib.crc32(kind.encode())])
    x, y = truth.table(rng, int(n_rows))
    model = _MODELS[job.model][truth.ordered](random_state=0, n_jobs=1)
    return _timed_fit(model, x, y) | judged(model, *truth.rows(rng, 500))


def convergence(setup: Setup) -> None:
    """How often default fits warn, and how far two seeds differ, beside what the verdict says."""
    shared = datasets.names(setup.data, "nominal", "ordinal")
    sets = [name for name in shared if datasets.n_rows(setup.data, name) <= _MOST_ROWS]
    ruled = [name for name, truth in TRUTHS.items() if truth.rule_like]
    jobs = [
        Job(name, seed, model)
        for model, step in (("stack", 1), ("mars", 3))  # MARS alone has every third set.
        for name in sets[:: step * (4 if setup.quick else 1)] + ruled
        for seed in (0, 1)
    ]
    fits = setup.run(jobs, _convergence, "convergence.jsonl").groupby(["model", "set"], sort=False)
    table = fits[["warned", "said", "log_loss", "cpu_s"]].mean()
    # The most that any probability or end of a row differs, at a percentile of the rows.
    gaps = fits["table"].apply(lambda pair: 100 * np.ptp(list(pair), axis=0).max(axis=2))
    table.insert(2, "gap, 99th", [np.quantile(each[0], 0.99) for each in gaps])
    table.insert(3, "ends, 95th", [np.quantile(each[1:].max(axis=0), 0.95) for each in gaps])
    show("Gaps between two seeds, in points", table)
    show("Means over the sets", table.groupby("model").mean())


def _convergence(data: Path, job: Job) -> Result:
    """A job's partition is the seed of its fit."""
    if truth := TRUTHS.get(job.set):
        rng = np.random.default_rng(0)
        (x, y), (new, new_y) = (truth.table(rng, size) for size in (RULE_LIKE_ROWS, N_NEW))
    else:
        split = datasets.load(data, job.set, 0)
        x, y, new, new_y = split.x_train, split.y_train, split.x_test, split.y_test
    ordered = truth.ordered if truth else job.set.startswith("ordinal")
    model = _MODELS[job.model][ordered](random_state=job.partition, n_jobs=1)
    result = _timed_fit(model, x, y)
    own = np.sum(model.predict_proba(new) * (new_y[:, None] == model.classes_), axis=1)
    table = model.predict_table(new[:N_NEW])
    said = _SAID.search(model.diagnostics_.verdict)
    return result | {
        "said": float(said[1]) if said else 0.0,
        "log_loss": float(-np.log(np.maximum(own, 1e-4)).mean()),
        "table": [
            table.filter(regex=f"^{part}_").round(4).values.tolist()
            for part in ("p", "low", "high")
        ],
    }


def groups(setup: Setup) -> None:
    """Intervals and importance for new groups, beside the true model's and GPBoost's."""
    jobs = [
        Job(name, study, model)
        for model, n_studies in (_STUDIES | {"gpboost": _STUDIES["stack"]}).items()
        for name, design in DESIGNS.items()
        for study in range(2 if setup.quick else n_studies)
        if design.cuts or model in ("stack", "mars", "linear")
        if len(design.cuts) == 1 or model != "gpboost"
    ]
    results = setup.run(jobs, _groups, "groups.jsonl").set_index(["model", "set", "partition"])
    true = results["interval score"]["regression"]
    results["true model's score"] = true.reindex(results.index.droplevel("model")).to_numpy()
    timed = results.dropna(subset="plain_s")
    for by in (["model", "set"], ["model"]):
        table = results.drop(columns=["status", "plain_s"]).groupby(by, sort=False).mean()
        seconds = timed.groupby(by)[["cpu_s", "plain_s"]].sum()
        show(f"By {by[-1]}", table.assign(times_as_long=seconds["cpu_s"] / seconds["plain_s"]))


def _groups(data: Path, job: Job) -> Result:
    design = DESIGNS[job.set]
    rng = np.random.default_rng([job.partition, zlib.crc32(job.set.encode())])
    x, y, more = design.draw(rng)
    new = design.new_rows(rng)
    if job.model == "gpboost":
        return _gpboost(x, y, more["groups"], new, design.proba(new))
    model = _MODELS[job.model][design.ordered](random_state=0, n_jobs=1)
    result = {}
    if job.partition < _TIMED_STUDIES:
        result["plain_s"] = _timed_fit(model, x, y, sample_weight=more.get("sample_weight"))[
            "cpu_s"
        ]
    result |= _timed_fit(model, x, y, **more)
    return result | new_groups(model, design, x, more, new)


def _gpboost(
    x: pd.DataFrame, y: np.ndarray, group: np.ndarray, new: pd.DataFrame, truth: np.ndarray
) -> Result:
    """Its linear mixed model, which is the true one, and its trees, stopped on held-out groups."""
    import gpboost

    def mixed() -> Any:
        return gpboost.GPModel(group_data=group, likelihood="bernoulli_logit")

    def excess(p: np.ndarray) -> float:
        return float(np.sum(truth * np.log(truth / np.column_stack([1 - p, p]))) / len(p))

    strangers = {"group_data_pred": group.max() + 1 + np.arange(len(new))}
    linear = mixed().fit(y=y, X=x.assign(one=1.0))
    predicted = linear.predict(X_pred=new.assign(one=1.0), predict_response=True, **strangers)
    options = {"learning_rate": 0.05, "max_depth": 2, "min_data_in_leaf": 20, "verbose": -1}
    folds = [(np.flatnonzero(group % 4 != k), np.flatnonzero(group % 4 == k)) for k in range(4)]
    search = {"folds": folds, "early_stopping_rounds": 10, "verbose_eval": False}
    losses = gpboost.cv(options, gpboost.Dataset(x, y), mixed(), num_boost_round=500, **search)
    n_trees = len(next(iter(losses.values())))
    trees = gpboost.train(options, gpboost.Dataset(x, y), gp_model=mixed(), num_boost_round=n_trees)
    return {
        "excess loss": excess(predicted["mu"]),
        "excess loss of trees": excess(trees.predict(new, **strangers)["response_mean"]),
    }


_warm: set[type] = set()


def _timed_fit(model: Any, x: pd.DataFrame, y: np.ndarray, **more: Any) -> Result:
    warnings.simplefilter("ignore")
    if type(model) not in _warm:  # Loads the kernels, for one score and for several.
        _warm.add(type(model))
        few, labels = TRUTHS["linear"].table(np.random.default_rng(0), 60)
        for each in (labels, labels > 1):
            type(model)().fit(few, each)
    start = time.process_time()
    model.fit(x, y, **more)
    return {"cpu_s": time.process_time() - start, "warned": float(not model.diagnostics_.converged)}


ALL = (coverage, convergence, groups)
