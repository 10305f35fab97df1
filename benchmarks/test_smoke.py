"""Every suite runs to its end, on small generated tables: `make smoke`."""

import json
import os
import re
import shlex
from contextlib import chdir
from dataclasses import asdict
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import rung
from benchmarks import (
    contestants,
    datasets,
    drift,
    intervals,
    large,
    libraries,
    monotone,
    numba_public,
    out_of_memory,
    peers,
    privacy,
    production,
    protocols,
    reading,
    reasons,
    rivals,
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
from rung.cli import main
from simulations.grouped import Clinics

N_ROWS = 80
# The tests check the models. Here they need only run, so these options override a suite's own.
QUICKEST = {
    rung.OrdinalStack: {"models": ["linear"]},
    rung.StackClassifier: {"models": ["linear"]},
    rung.OrdinalMARS: {"effort": 1e-4},
    rung.MARSClassifier: {"effort": 1e-4},
    rung.OrdinalHME: {"n_warmup": 8, "n_draws": 16},
    rung.OrdinalRegression: {"effort": 0.1},
    rung.OrdinalSVM: {"C": 1.0, "gamma": 0.1},
}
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


def with_options(fit, options):
    return lambda model, *given, **named: fit(model.set_params(**options), *given, **named)


def command_in_this_process(line, folder, env=None):
    with chdir(folder), pytest.raises(SystemExit, match="^0$"):
        main(shlex.split(line))


@pytest.fixture
def small(monkeypatch):
    friedman = datasets.friedman

    def few_rows(n_train=N_ROWS, n_test=N_ROWS, *more, **options):
        return friedman(min(n_train, N_ROWS), min(n_test, N_ROWS), *more, **options)

    quick_ebm = partial(clone, peers.ebm().set_params(outer_bags=1, max_rounds=10))
    few_groups = {"few": Clinics(20, 4, cuts=(0.0,))}
    replacements = {
        datasets: {"friedman": few_rows},
        drift: {"N_FITS": 1, "N_FILES": 1, "CHANGE_ROWS": (300,)},
        large: {"BUDGETS": (), "WARM_UPS": (), "FIT": f"{large.FIT} --model linear"},
        libraries: {"N_ROUNDS": 1, "N_LEFT_OUT": N_ROWS, "N_WRITTEN": N_ROWS},
        intervals: {"SIZES": {N_ROWS: 1}, "RULE_LIKE_ROWS": N_ROWS, "DESIGNS": few_groups},
        monotone: {"SIZES": (N_ROWS,)},
        numba_public: {"WAYS": {"internals": "pass"}, "N_DRAWS": 8},
        out_of_memory: {"N_WORKERS": 1, "MODELS": {"linear": rung.OrdinalLinear()}},
        peers: {"ebm": quick_ebm, "ORDERED": peers.ORDERED | {"ebm": quick_ebm}},
        privacy: {"N_TRIALS": 3},
        production: {"N_ROWS": 200, "N_ROUNDS": 1, "N_INPUTS": (3,), "N_TABLES": 4, "N_FITS": 1},
        protocols: {"N_ROUNDS": 1, "N_VALUES": (300,)},
        reading: {
            "N_ROUNDS": 1,
            "SHAPES": {"mixed": (N_ROWS, 5, reading.mixed)},
            "STREAMED_ROWS": (N_ROWS,),
        },
        reasons: {"N_ROWS": 8, "N_INPUTS": 7, "N_CHECKED": 2, "N_ORDERS": 2},
        rivals: {"MOST_REPEATS": 1},
        # A new process takes seconds to start, and compiling afresh would take minutes.
        runner: {"command": command_in_this_process, "with_kernel_cache": lambda _: os.environ},
        sets: {"FEWEST_ROWS": 0},
        speed: {
            "HOLMES_STEPS": (0.1,),
            "HOLMES_LENGTHS": [1000],
            "BARTZ_RUN": {"num_trees": 5, "n_burn": 4, "n_save": 8},
            "STOCHTREE_RUN": {"num_gfr": 4, "num_burnin": 4, "num_mcmc": 8},
        },
        startup: {"N_ROUNDS": 1, "JOBS": startup.JOBS[:1]},
        studies: {"N_ROUNDS": 1, "N_SWEEPS": 20, "CROSSED_ROWS": (1500,), "N_A_SIDE": 6},
        timing: {
            "FITS": {N_ROWS: ("OrdinalStack", "OrdinalMARS")},
            "MOST_REPEATS": 1,
            "FIT": f"{timing.FIT} --model linear",
        },
    }
    for module, values in replacements.items():
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)
    for kind, options in QUICKEST.items():
        monkeypatch.setattr(kind, "fit", with_options(kind.fit, options))
    # Nearly all of bartz's time here is JAX compiling it.
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")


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
