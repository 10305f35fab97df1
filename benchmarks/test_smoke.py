"""Every suite runs to its end, on small generated tables: `make smoke`."""

import json
import os
import re
from dataclasses import asdict
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from benchmarks import (
    contestants,
    datasets,
    drift,
    large,
    libraries,
    mixing,
    monotone,
    numba_public,
    peers,
    privacy,
    reading,
    reasons,
    runner,
    sets,
    speed,
    startup,
    studies,
    suites,
    timing,
)
from benchmarks.__main__ import SUITES
from benchmarks.runner import Job
from benchmarks.setup import Setup

N_ROWS = 80
_results = {}


class SmokeSetup(Setup):
    """Runs each contestant once, in this process. That result stands in for its other jobs."""

    def run(self, jobs, work=contestants.score_ours, store=None, workers=None, fresh=False):
        jobs = [job for job in jobs if job.model != "gpflow"]  # It has an environment of its own.
        for job in jobs:
            if (work, job.model) not in _results:
                _results[work, job.model] = work(self.data, job) | {"status": "ok"}
        return pd.DataFrame([asdict(job) | _results[work, job.model] for job in jobs])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    classes = dict.fromkeys([*datasets.PAPER_SETS, "ordinal/toy"], 3)
    classes |= dict.fromkeys(["nominal/synth", "nominal/vowel", "nominal/pima"], 2)
    for name, n_classes in classes.items():
        split = datasets.friedman(N_ROWS, 0, 5, n_classes)
        (folder / name).parent.mkdir(exist_ok=True)
        split.x_train.assign(y=split.y_train).to_csv(folder / f"{name}.csv", index=False)
        (folder / f"{name}.splits.json").write_text(json.dumps({"train": [list(range(60))]}))
    names = [name.removeprefix("chu/") for name in datasets.PAPER_SETS]
    cells = pd.MultiIndex.from_product([names, list(suites.TABLE_COLUMNS)], names=["set", "method"])
    (folder / "published").mkdir()
    pd.DataFrame({"error_percent": 50.0}, cells).to_csv(folder / "published/table1.csv")
    study = {"formula": "y ~ x1", "target": "y", "order": list(map(str, np.unique(split.y_train)))}
    study |= {"table": "nominal/pima.csv", "rows": N_ROWS, "link": "logit", "weights": "none"}
    study |= {"fixed_effects": {}, "coefficients": {"x1": 1.0}, "coefficient_se": {"x1": 1.0}}
    (folder / "published/ordinal-reference.json").write_text(json.dumps({"fits": {"one": study}}))
    (folder / "raw").mkdir()
    cuts = np.take(large.CUTS, np.arange(N_ROWS) % 5)
    split.x_train.assign(cut=cuts).to_csv(folder / "raw/diamonds.csv", index=False)
    return folder


@pytest.fixture
def small(monkeypatch):
    friedman = datasets.friedman

    def few_rows(n_train=N_ROWS, n_test=N_ROWS, *more, **options):
        return friedman(min(n_train, N_ROWS), min(n_test, N_ROWS), *more, **options)

    monkeypatch.setattr(datasets, "friedman", few_rows)
    # Compiling afresh, and EBM's own settings, would each take minutes.
    monkeypatch.setattr(runner, "with_kernel_cache", lambda folder: os.environ)
    monkeypatch.delitem(numba_public.WAYS, "public")
    quick_ebm = partial(clone, peers.ebm().set_params(outer_bags=1, max_rounds=10))
    monkeypatch.setattr(peers, "ebm", quick_ebm)
    monkeypatch.setitem(peers.ORDERED, "ebm", quick_ebm)
    for name, (_, *rest) in mixing.GENERATED.items():
        monkeypatch.setitem(mixing.GENERATED, name, (N_ROWS, *rest))
    monkeypatch.setattr(large, "BUDGETS", ())
    monkeypatch.setattr(large, "WARM_UPS", ())
    for name, kind in large.STACKS.items():
        monkeypatch.setitem(large.STACKS, name, partial(kind, models=["linear"]))
    monkeypatch.setattr(large, "FIT", [*large.FIT, "--model", "linear"])
    monkeypatch.setattr(timing, "FITS", {N_ROWS: ("OrdinalLinear", "OrdinalHME")})
    monkeypatch.setattr(timing, "FIT", f"{timing.FIT} --model linear")
    monkeypatch.setattr(timing, "MOST_REPEATS", 1)
    monkeypatch.setattr(monotone, "SIZES", (N_ROWS,))
    monkeypatch.setattr(privacy, "N_TRIALS", 3)
    monkeypatch.setattr(sets, "FEWEST_ROWS", 0)
    monkeypatch.setattr(drift, "N_FITS", 1)
    monkeypatch.setattr(drift, "CHANGE_ROWS", (300,))
    monkeypatch.delitem(reasons.CLASSIFIERS, "mars")
    for name, value in {"N_ROWS": 8, "N_INPUTS": 7, "N_CHECKED": 2, "N_ORDERS": 2}.items():
        monkeypatch.setattr(reasons, name, value)
    monkeypatch.setattr(speed, "HOLMES_LENGTHS", [1000])
    monkeypatch.setattr(startup, "N_ROUNDS", 1)
    monkeypatch.setattr(libraries, "N_ROUNDS", 1)
    monkeypatch.setattr(reading, "N_ROUNDS", 1)
    for name, value in {
        "N_ROUNDS": 1,
        "N_SWEEPS": 20,
        "CROSSED_ROWS": (1500,),
        "N_A_SIDE": 6,
    }.items():
        monkeypatch.setattr(studies, name, value)
    monkeypatch.setattr(reading, "SHAPES", {"mixed": (N_ROWS, 5, reading.mixed)})
    monkeypatch.setattr(reading, "STREAMED_ROWS", (N_ROWS,))


@pytest.mark.parametrize("name", SUITES)
def test_a_suite_prints_its_tables(name, data, small, tmp_path, capsys):
    SUITES[name](SmokeSetup(data, tmp_path, workers=1, cap=600, quick=True))
    tables = capsys.readouterr().out.split("### ")[1:]
    assert tables
    for table in tables:
        assert re.search(r"\| -?\d", table), table


def test_the_runner_stores_results_lists_failures_and_resumes(data, tmp_path, capsys):
    setup = Setup(data, tmp_path, workers=1, cap=600, quick=True)
    jobs = [Job("ordinal/toy", 0, "linear"), Job("ordinal/toy", 0, "no such model")]
    first = setup.run(jobs)
    assert list(first["model"]) == ["linear"] and np.isfinite(first["log_loss"]).all()
    assert "failed: KeyError" in capsys.readouterr().out
    pd.testing.assert_frame_equal(setup.run(jobs), first)
    assert len(runner.read(tmp_path / "scores.jsonl")) == 2
