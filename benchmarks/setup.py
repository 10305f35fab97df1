"""What every suite needs: its jobs listed and run, and its results printed as Markdown."""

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
    partitions: int | None = None
    stored_only: bool = False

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
        fresh: bool = False,
    ) -> pd.DataFrame:
        """The results of the jobs that finished. The others are listed."""
        if self.stored_only:
            done = {
                Job(*(row[key] for key in runner.KEY)) for row in runner.read(self.store / store)
            }
            jobs = [job for job in jobs if job in done]
            if not jobs:
                raise SystemExit(f"{self.store / store} has no more results. Leave --stored out.")
        work_here = partial(work, self.data)
        results = runner.run(
            work_here, jobs, self.store / store, workers or self.workers, self.cap, fresh
        )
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
