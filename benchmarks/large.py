"""The stacks on large tables. Times are by the clock, and everyone has every core."""

import os
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import rung
from benchmarks import datasets, memory, peers, runner
from benchmarks.runner import Job, Result
from benchmarks.scoring import scores
from benchmarks.setup import Setup, show

STACKS = {"stack": rung.OrdinalStack, "unordered-stack": rung.StackClassifier}
# Seconds, beside five times LightGBM's.
BUDGETS = (10, 30)
CUTS = ["Fair", "Good", "Very Good", "Premium", "Ideal"]
FIT = f"fit train.csv --target cut --order '{','.join(CUTS)}'"
# These compile all that the fit will need.
_SHORT_MARS = "--model mars --set n_warmup=2 --set n_draws=8"
WARM_UPS = (_SHORT_MARS, f"{_SHORT_MARS} --weight few")


def budgets(setup: Setup) -> None:
    """Both stacks on 100,000 rows within a budget, beside tuned LightGBM."""
    name = "20000 x 5" if setup.quick else "100000 x 5"
    peer = _run(setup, [Job(name, 0, "lightgbm-tuned")])
    allowed = [*BUDGETS, round(5 * peer["seconds"].item()) + 1]
    ours = _run(setup, [Job(name, seconds, stack) for stack in STACKS for seconds in allowed])
    table = pd.concat([peer, ours]).rename(columns={"partition": "budget"})
    columns = ["seconds", "log_loss", "peak_mb", "notes"]
    show("Within a budget", table.set_index(["model", "budget"])[columns], 4)


def millions(setup: Setup) -> None:
    """Both stacks on 1,000,000 rows, with no budget."""
    n_rows = 50_000 if setup.quick else 1_000_000
    results = _run(setup, [Job(f"{n_rows} x 5", 0, stack) for stack in STACKS])
    columns = ["seconds", "log_loss", "peak_mb", "converged", "weights"]
    show("Without a budget", results.set_index(["set", "model"])[columns], 4)


def _run(setup: Setup, jobs: list[Job]) -> pd.DataFrame:
    return setup.run(jobs, work, "large.jsonl", workers=1, fresh=True)


def work(data: Path, job: Job) -> Result:
    """A job's partition is its budget in seconds, or 0 for none. The peak is the process's."""
    warnings.simplefilter("ignore")
    n_rows, n_classes = map(int, job.set.split(" x "))
    split = datasets.friedman(n_rows, 50_000, 20, n_classes)
    if job.model in STACKS:
        _compile()
        model = STACKS[job.model](max_seconds=job.partition or None, random_state=0, progress=True)
    else:
        model = peers.TunedLightGBM(n_folds=1, n_threads=os.cpu_count() or 1)
    start = time.perf_counter()
    model.fit(split.x_train, split.y_train)
    result = {"seconds": time.perf_counter() - start, "peak_mb": memory.megabytes()}
    if job.model in STACKS:
        verdict, weights = model.diagnostics_, model.weights_.items()
        result |= {"converged": verdict.converged, "notes": " ".join(verdict.notes)}
        result["weights"] = ", ".join(f"{name} {share:.2f}" for name, share in weights if share)
    return result | scores(split.y_test, model.predict_proba(split.x_test))


def _compile() -> None:
    x, y = np.linspace(0, 1, 30)[:, None], np.arange(30) % 2
    rung.StackClassifier(max_seconds=1e-9).fit(x, y)
    for sampler in ("crossing", "surrogate"):
        rung.MARSClassifier(sampler=sampler, n_warmup=2, n_draws=8).fit(x, y)


def command(setup: Setup) -> None:
    """`rung fit --report` and `rung predict` on diamonds."""
    jobs = [Job("raw/diamonds", 0, "stack")]
    results = setup.run(jobs, command_work, "command.jsonl", workers=1, fresh=True)
    show("Diamonds", results.set_index("model")[["seconds", "scoring_s", "log_loss", "error"]])


def command_work(data: Path, job: Job) -> Result:
    """A tenth of the rows are held out."""
    table = pd.read_csv(data / f"{job.set}.csv").sample(frac=1, random_state=0)
    test, train = table[: len(table) // 10], table[len(table) // 10 :]
    with tempfile.TemporaryDirectory() as folder:

        def timed(line: str) -> float:
            start = time.perf_counter()
            runner.command(line, folder)
            return time.perf_counter() - start

        train.assign(few=1 * (np.arange(len(train)) < 300)).to_csv(
            f"{folder}/train.csv", index=False
        )
        for arguments in WARM_UPS:
            timed(f"{FIT} {arguments}")
        train.to_csv(f"{folder}/train.csv", index=False)
        test.to_csv(f"{folder}/test.csv", index=False)
        result = {"seconds": timed(f"{FIT} --report report.html")}
        result["scoring_s"] = timed("predict train.rung test.csv --out p.csv")
        p = pd.read_csv(f"{folder}/p.csv")[[f"p_{cut}" for cut in CUTS]].to_numpy()
    return result | scores(test["cut"].map(CUTS.index).to_numpy(), p)


ALL = (budgets, millions, command)
