"""Each suite lists its jobs, and prints its results as Markdown."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import contestants, datasets, runner
from benchmarks.runner import Job, Result


@dataclass(frozen=True)
class Setup:
    data: Path
    store: Path
    workers: int
    cap: float
    quick: bool

    def jobs(self, sets: Iterable[str], models: Sequence[str], partitions: int) -> list[Job]:
        """Early partitions first, so that a run cut short still covers every set."""
        most = 1 if self.quick else partitions
        sizes = {name: len(datasets.partitions(self.data, name)) for name in sets}
        return [
            Job(name, partition, model)
            for partition in range(most)
            for name, size in sizes.items()
            for model in models
            if partition < size
        ]

    def run(
        self,
        jobs: Sequence[Job],
        work: Callable[[Path, Job], Result] = contestants.score_ours,
        store: str | Path = "scores.jsonl",
        workers: int | None = None,
    ) -> pd.DataFrame:
        """The results of the jobs that finished. The others are listed."""
        work_here = partial(work, self.data)
        results = runner.run(work_here, jobs, self.store / store, workers or self.workers, self.cap)
        unfinished = results[results["status"] != "ok"]
        if len(unfinished):
            counts = unfinished.groupby(["model", "set", "status"]).size()
            show("Fits that did not finish", counts.rename("fits").to_frame())
        return results[results["status"] == "ok"]


def show(title: str, table: pd.DataFrame, digits: int = 3) -> None:
    table = table.reset_index()
    rows = [list(map(str, table.columns)), ["---"] * table.shape[1]]
    for values in table.itertuples(index=False):
        rows.append([_cell(value, digits) for value in values])
    print(f"\n### {title}\n", *(f"| {' | '.join(row)} |" for row in rows), sep="\n")


def _cell(value: object, digits: int) -> str:
    if not isinstance(value, float):
        return str(value)
    return "" if np.isnan(value) else f"{value:.{digits if abs(value) < 10 else 1}f}"


def core(setup: Setup) -> None:
    """The two core methods against their published forms."""
    models = ["paquet-linear", "hme-linear", "paquet-rbf", "hme-rbf"]
    results = setup.run(setup.jobs(datasets.PAPER_SETS, models, 20))
    means = results.groupby("model")[["error", "log_loss", "seconds"]].mean()
    show("The paper's 12 sets", means.loc[models])
    jobs = [Job("nominal/synth", 0, "bayes_mars_class"), Job("nominal/synth", 0, "mars")]
    results = setup.run([*jobs, Job("nominal/vowel", 0, "mars")])
    show("Bayesian MARS", results.set_index(["set", "model"])[["error", "log_loss"]])


def convergence(setup: Setup) -> None:
    """Whether default MARS fits converge, and whether they warn when they do not."""
    jobs = []
    for folder, model in (("nominal", "mars"), ("ordinal", "ordinal-mars")):
        sets = [name for name in datasets.names(setup.data, folder) if _n_rows(setup, name) <= 5000]
        jobs += setup.jobs(sets, [model], 1)
    results = setup.run(jobs).set_index("set")
    results = results.assign(
        role=results.index.map(datasets.role), warned=results["converged"].eq(False)
    )
    show("R-hat of test probabilities", results[["role", "rhat", "warned", "seconds"]])
    late = results["rhat"] > 1.05
    print(f"\nAt most 1.05 on {(~late).sum()} of {len(late)} sets.", end=" ")
    print(f"Warned on {results['warned'][late].sum()} of the other {late.sum()}.")


def _n_rows(setup: Setup, name: str) -> int:
    return len((setup.data / f"{name}.csv").read_text().splitlines()) - 1


def speed(setup: Setup) -> None:
    """Effective draws per CPU second, against bartz, stochtree and Holmes's sampler."""
    from benchmarks import speed

    results = setup.run(speed.jobs(setup.quick), speed.work, "speed.jsonl", workers=1)
    figures = ["ess_per_s", "rhat", "log_loss", "cpu_s", "compile_s"]
    means = results.groupby(["set", "model"], sort=False)[figures].mean()
    show("Sampling efficiency", means)
    rates = means["ess_per_s"].unstack()
    ratios = rates["rung"] / rates[["bartz", "stochtree"]].max(axis=1)
    ratios["geometric mean"] = np.exp(np.log(ratios).mean())
    holmes = means.loc["friedman"].filter(like="holmes", axis=0).query("rhat <= 1.05")
    ratios["friedman, over Holmes"] = rates.loc["friedman", "rung"] / holmes["ess_per_s"].max()
    show("Rung over the best peer", ratios.rename("ratio").to_frame(), 1)


def timing(setup: Setup) -> None:
    """Wall-clock times of default Friedman fits, and of the first fit after installing."""
    from benchmarks import timing

    results = setup.run(timing.JOBS, timing.work, "timing.jsonl", workers=1)
    show("Median wall-clock seconds", results.groupby("model", sort=False)[["seconds"]].median(), 2)


def coverage(setup: Setup) -> None:
    """How often 90% intervals hold the true probability, on generated problems."""
    from benchmarks import coverage

    seeds = range(1 if setup.quick else 5)
    jobs = [Job(name, seed, "mars") for name in coverage.PROBLEMS for seed in seeds]
    results = setup.run(jobs, coverage.work, "coverage.jsonl")
    show("Coverage, %", results.groupby("set", sort=False)[["coverage"]].mean())


SUITES = {suite.__name__: suite for suite in (core, convergence, speed, timing, coverage)}
