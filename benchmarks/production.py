"""The suites for a model in use: how fast it scores, and how well it is watched and adjusted."""

import math
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import rung
from benchmarks import datasets, large
from benchmarks.runner import Job, Result
from benchmarks.setup import Setup, show
from rung.fitted import as_fitted
from rung.models.stack import model as stack
from simulations import loans
from simulations.watching import BOOKS, resampled

N_ROWS = 2000
N_ROUNDS = 15
N_INPUTS = (3, 4, 6, 7, 20, 100)
N_TABLES = 400
N_FITS = 20
MODELS = {
    "stack": rung.OrdinalStack,
    "unordered": rung.StackClassifier,
    "linear": rung.OrdinalLinear,
    "mars": rung.OrdinalMARS,
    "hme": rung.OrdinalHME,
    "regression": rung.OrdinalRegression,
    "gp": rung.OrdinalGP,
}
RAW = {"diamonds": "cut", "winequality-white": "quality"}
# The labels' cut points, and their shares in training and in use.
RATES = {
    "2 labels, 50% to 3%": ((4.0,), (0.5, 0.5), (0.97, 0.03)),
    "2 labels, 3% to 30%": ((4.0,), (0.97, 0.03), (0.7, 0.3)),
    "3 levels": ((0.0, 2.0), (0.6, 0.3, 0.1), (0.2, 0.3, 0.5)),
    "5 levels": ((-1.5, -0.5, 0.5, 1.5), (0.2,) * 5, (0.6, 0.2, 0.1, 0.07, 0.03)),
}


def _milliseconds(calls: dict[str, Callable[[], object]]) -> Result:
    """Medians. The calls take turns, and each is timed straight after a run of itself."""
    found: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(N_ROUNDS):
        for name, call in calls.items():
            call()
            start = time.perf_counter()
            call()
            found[name].append(1000 * (time.perf_counter() - start))
    return {name: float(np.median(each)) for name, each in found.items()}


def _table(data: Path, job: Job) -> tuple[pd.DataFrame, np.ndarray]:
    rng = np.random.default_rng(job.partition)
    if job.set == "loans":
        x = loans.loans(rng, N_ROWS)
        return x, loans.drawn(rng, loans.true_proba(x))
    x = pd.read_csv(data / "raw" / f"{job.set}.csv", sep=None, engine="python")
    x = x.sample(min(N_ROWS, len(x)), random_state=job.partition, ignore_index=True)
    y = x.pop(RAW[job.set])
    return x, rung.to_ranks(y, large.CUTS) if job.set == "diamonds" else y.to_numpy()


def score_beside_lightgbm(data: Path, job: Job) -> Result:
    """LightGBM gets its frame ready-made, with categoricals, and ONNX Runtime gets its arrays."""
    import lightgbm
    import onnxruntime

    warnings.simplefilter("ignore")
    x, y = _table(data, job)
    model = MODELS[job.model](random_state=0, n_jobs=1).fit(x, y)
    numbers = x.assign(**{n: x[n].astype("int64") / 864e8 for n in x.select_dtypes("datetime")})
    texts = [name for name, kind in x.dtypes.items() if kind.kind == "O"]
    frame = numbers.astype(dict.fromkeys(texts, "category"))
    peer = lightgbm.LGBMClassifier(n_estimators=200, n_jobs=1, verbose=-1).fit(frame, y)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        model.to_onnx(path := Path(folder, "model.onnx"))
        session = onnxruntime.InferenceSession(path.read_bytes(), options)
    feed = {n: numbers[[n]][:1].to_numpy(object if n in texts else float) for n in x}
    row, its_row, as_dict = x[:1], frame[:1], x.iloc[0].to_dict()
    found = _milliseconds(
        {
            "lightgbm_row": lambda: peer.predict_proba(its_row),
            "row": lambda: model.predict_proba(row),
            "dict": lambda: model.predict_proba(as_dict),
            "intervals": lambda: model.predict_table(row),
            "reasons": lambda: rung.reasons(model, row),
            "onnx": lambda: session.run(None, feed),
            "lightgbm_batch": lambda: peer.predict_proba(frame),
            "batch": lambda: model.predict_proba(x),
        }
    )
    with mock.patch.object(stack, "_NUMBERS_A_ROW", math.inf):
        whole = MODELS[job.model](random_state=0, n_jobs=1).fit(x, y)
    gaps = 100 * np.abs(whole.predict_proba(x) - model.predict_proba(x)).max(axis=1)
    found |= {"mean_gap": float(gaps.mean()), "most_gap": float(gaps.max())}
    return found | {"members": " ".join(name for name, w in model.weights_.items() if w)}


def reasons_by_inputs(data: Path, job: Job) -> Result:
    """With the error of giving each background row only a portion of the draws."""
    warnings.simplefilter("ignore")
    n_inputs = int(job.set)
    split = datasets.friedman(N_ROWS // 2, 5, max(n_inputs, 5), 7)
    x, new = (each.iloc[:, :n_inputs] for each in (split.x_train, split.x_test))
    model = MODELS[job.model](random_state=0, n_jobs=1).fit(x, split.y_train)
    row = new[:1]
    calls = {"table": lambda: model.predict_table(row), "reasons": lambda: rung.reasons(model, row)}
    found = _milliseconds(calls)
    kind = type(as_fitted(model).posterior)
    with mock.patch.object(
        kind, "in_portions", lambda self, _: lambda xs: list(map(self.proba, xs))
    ):
        background = pd.DataFrame(as_fitted(model).reference.background, columns=x.columns)
        exact = rung.reasons(model, new, background)
    return found | {"error": float((rung.reasons(model, new) - exact).abs().max(axis=None))}


def serving(setup: Setup) -> None:
    """One row, a batch, reasons and ONNX beside LightGBM, on one thread."""
    jobs = [Job("loans", seed, "stack") for seed in range(1 if setup.quick else 3)]
    jobs += [Job("loans", 0, "unordered")]
    jobs += [Job(n, 0, "stack") for n in RAW if (setup.data / "raw" / f"{n}.csv").exists()]
    found = setup.run(jobs, score_beside_lightgbm, "serving.jsonl", workers=1)
    found = found.set_index(["set", "model", "members"])
    ratios = found[["row", "dict", "intervals", "onnx"]].div(found["lightgbm_row"], axis=0)
    ratios["batch"] = found["batch"] / found["lightgbm_batch"]
    ratios["reasons"] = found["reasons"] / found["intervals"]
    show("Milliseconds", found.drop(columns=["partition", "status", "mean_gap", "most_gap"]), 2)
    show("Times LightGBM's, and reasons over intervals", ratios, 2)
    show("What thinning the draws moves, in points", found[["mean_gap", "most_gap"]], 2)
    names = [name for name in MODELS if name != "unordered"][: 2 if setup.quick else None]
    jobs = [Job(str(n), 0, name) for name in names for n in N_INPUTS]
    found = setup.run(jobs, reasons_by_inputs, "serving-reasons.jsonl", workers=1)
    found = found.assign(inputs=found["set"].astype(int), ratio=found["reasons"] / found["table"])
    for title, name, digits in (("over intervals", "ratio", 1), ("error", "error", 4)):
        table = found.pivot(index="model", columns="inputs", values=name)
        show(f"One row's reasons by the number of inputs: {title}", table, digits)


def marks(data: Path, job: Job) -> Result:
    """The % of tables with a mark, if all is well and if the largest segment is off."""
    warnings.simplefilter("ignore")
    book, rng = BOOKS[job.set], np.random.default_rng(0)
    false = [rung.performance(book, **book.draw(rng)) for _ in range(N_TABLES)]
    off = [rung.performance(book, **book.draw(rng, in_first=1)) for _ in range(N_TABLES // 4)]
    decayed = {0.0: [], 1.0: []}
    fitted = []
    for _ in range(N_FITS):
        given = book.draw(rng)
        model = rung.OrdinalLinear(n_jobs=1).fit(**{k: given[k] for k in given if k != "by"})
        for shift, found in decayed.items():
            for _ in range(max(N_TABLES // N_FITS // (1 + 3 * bool(shift)), 1)):
                new = book.draw(rng, shift, 1 - shift / 2)
                table = rung.performance(model, **new)
                found.append(table["decayed"][0])
                fitted += [] if shift else [table["miscalibrated"].any()]
    return {
        "false_marks": 100 * float(np.mean([each["miscalibrated"].any() for each in false])),
        "false_marks_if_fitted": 100 * float(np.mean(fitted)),
        "found": 100 * float(np.mean([each["miscalibrated"][1] for each in off])),
        "false_decay": 100 * float(np.mean(decayed[0.0])),
        "decay_found": 100 * float(np.mean(decayed[1.0])),
    }


def _scores(model: rung.OrdinalLinear, x: pd.DataFrame, y: np.ndarray) -> tuple[float, float]:
    """The log loss, and the % that 90% sets cover."""
    own = (np.arange(len(y)), y)
    return -np.log(model.predict_proba(x)[own]).mean(), 100 * model.predict_set(x)[own].mean()


def adjusted(data: Path, job: Job) -> Result:
    """Beside the model as it was, and one that is fitted again on the new population."""
    warnings.simplefilter("ignore")
    rng, rows = np.random.default_rng(0), []
    unfitted = rung.OrdinalLinear(n_jobs=1, monotone={"a": 1} if job.model == "monotone" else None)
    for _ in range(N_FITS):
        coverage = np.nan
        if job.set in RATES:
            cuts, then, now = RATES[job.set]
            pool = replace(BOOKS["plain"], n_rows=50 * N_ROWS, cuts=cuts).draw(rng)
            old, new, test = (resampled(rng, pool, rates, N_ROWS) for rates in (then, now, now))
            model = rung.recalibrate(unfitted.fit(*old), rates=dict(enumerate(now)))
        else:
            name, size = job.set.split("/")
            book = BOOKS[name]
            old, test = (
                book.draw(rng),
                replace(book, group_size=1 * bool(book.group_size)).draw(rng, 1, 0.6),
            )
            recent = replace(book, n_rows=int(size)).draw(rng, 1, 0.6)
            del old["by"], recent["by"]
            model = rung.recalibrate(unfitted.fit(**old), **recent)
            new, test = (recent["X"], recent["y"]), (test["X"], test["y"])
            table, truth = (
                model.predict_table(test[0][:100]),
                book.predict_proba(test[0][:100], 1, 0.6),
            )
            inside = (table.filter(like="low_") <= truth).to_numpy() & (
                table.filter(like="high_") >= truth
            ).to_numpy()
            coverage = 100 * inside.mean()
        before = _scores(unfitted, *test)
        again = (
            _scores(unfitted.fit(*new), *test)
            if len(set(new[1])) == len(model.classes_)
            else (np.nan,)
        )
        rows.append([*before, *_scores(model, *test), again[0], coverage])
    names = ["loss_before", "sets_before", "loss", "sets", "loss_if_refitted", "intervals"]
    return pd.DataFrame(rows, columns=names).mean().to_dict()


def watching(setup: Setup) -> None:
    """How often segments and decay are marked, and what recalibration gains and covers."""
    books = list(BOOKS)[: 3 if setup.quick else None]
    found = setup.run([Job(name, 0, "truth") for name in books], marks, "watching.jsonl")
    show("Tables marked, %", found.set_index("set").filter(regex="false|found"), 1)
    recent = ["plain/60", "plain/400", "plain/3000", "weights/400", "groups of 10/400"]
    jobs = [Job(name, 0, "linear") for name in (*recent, *RATES)]
    jobs += [Job(name, 0, "monotone") for name in list(RATES)[2:]]
    found = setup.run(jobs, adjusted, "recalibration.jsonl").set_index(["set", "model"])
    show("Recalibration", found.filter(regex="loss|sets|intervals"))


ALL = (serving, watching)
