"""Whether the report names inputs that go together, failed periods and a true calibration."""

import warnings
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import rung
from benchmarks.runner import KEY, Job, Result
from benchmarks.setup import Setup, show
from benchmarks.worlds import SLOPES, World
from rung.analysis.cross_validation import Cases
from rung.estimators.base import Classifier
from rung.estimators.pipelines import Subject
from rung.report.calibration import calibration
from rung.report.evidence import held_out
from rung.report.periods import spells
from rung.report.quality import quality
from rung.tables.labels import Labels

N_TRIALS, N_QUICK_TRIALS = 200, 10
Figures = dict[str, float]


class Twins(NamedTuple):
    """The input `a` has `n_copies` of it, with this `correlation`, or else bands of it."""

    correlation: float = 1.0
    n_copies: int = 1
    bands: bool = False
    world: World = World(300)


class History(NamedTuple):
    """Rows in `n_times` equal steps. The inputs say nothing in the share of time that is `dead`."""

    world: World
    n_times: int = 6
    dead: tuple[float, float] = (0, 0)


TWINS = {
    "an exact copy": Twins(),
    "three copies": Twins(n_copies=3),
    "a copy in bands": Twins(bands=True),
    "r = 0.99": Twins(0.99),
    "r = 0.95": Twins(0.95),
    "r = 0.95, 3,000 rows": Twins(0.95, world=World(3000)),
    "r = 0.85, four copies": Twins(0.85, 4),
    "r = 0.7, 100 rows": Twins(0.7, world=World(100)),
    "two labels": Twins(0.99, world=World(300, (0.0,))),
    "sampling weights": Twins(0.99, world=World(400, weights="sampling")),
    "counts": Twins(0.99, world=World(100, weights="counts")),
}
_STABLE = {
    "6 years of 500": History(World(3000)),
    "6 years of 50": History(World(300)),
    "24 months of 40": History(World(960), 24),
    "a time for each row": History(World(3000), 3000),
    "a 3% label": History(World(6000, (4.2,))),
    "sampling weights": History(World(1800, weights="sampling")),
    "groups of 10": History(World(1800, group_size=10)),
}
HISTORIES = {f"stable, {name}": history for name, history in _STABLE.items()}
HISTORIES |= {f"last sixth dead, {n}": h._replace(dead=(5 / 6, 1)) for n, h in _STABLE.items()}
HISTORIES |= {
    "last 3% dead": History(World(3000), 3000, (0.97, 1)),
    "fourth year dead": History(World(3000), dead=(3 / 6, 4 / 6)),
}
_MODELS = {"linear": rung.OrdinalLinear, "mars": rung.OrdinalMARS}


def verdicts(setup: Setup) -> None:
    """Simulates twin inputs, periods in which a model fails, and a label of very few cases."""
    n_trials = N_QUICK_TRIALS if setup.quick else N_TRIALS
    for title, designs, kind, share in (
        ("Inputs that go together", TWINS, "twins linear", 0.5),
        ("The same for MARS", ["an exact copy", "r = 0.95"], "twins mars", 0.1),
        ("Periods", HISTORIES, "periods linear", 1),
        ("A label of about two cases", ["5000"], "tiny_label", 1),
    ):
        seeds = range(max(2, int(share * n_trials)))
        jobs = [Job(design, seed, kind) for seed in seeds for design in designs]
        results = setup.run(jobs, work, "verdicts.jsonl")
        figures = [name for name in results if name not in (*KEY, "status")]
        shares = results.groupby("set", sort=False)[figures].mean()
        show(f"{title}, in % of trials", 100 * shares, 1)


def work(data: Path, job: Job) -> Result:
    """`job.model` names a trial, and then any model that it takes."""
    warnings.simplefilter("ignore", rung.RungWarning)
    trial, _, name = job.model.partition(" ")
    rng = np.random.default_rng([job.partition, zlib.crc32(f"{trial} {job.set}".encode())])
    if trial == "tiny_label":
        return tiny_label(int(job.set), rng)
    model = _MODELS[name](random_state=0, n_jobs=1)
    if trial == "twins":
        return twins(model, TWINS[job.set], rng)
    return periods(model, HISTORIES[job.set], rng)


def twins(model: Classifier, design: Twins, rng: np.random.Generator) -> Figures:
    """`a` matters most and `d` not at all. Both have copies, which add nothing."""
    x, y, weight, *_ = design.world.study(rng)
    rows = pd.factorize(x["a"])[0]  # Rows of one count's table share their inputs.
    for name in "ad":
        for number in range(design.n_copies):
            noise = np.sqrt(1 - design.correlation**2) * rng.normal(size=len(x))[rows]
            copy = design.correlation * x[name] + noise
            x[f"{name}{number}"] = pd.qcut(copy, 5).astype(str) if design.bands else copy
    model.set_params(order=list(range(len(design.world.cuts) + 1))).fit(x, y, weight)
    table = rung.importance(model, x, weight).set_index("input")
    clear = table.index[table["clear"]]
    curve = rung.effects(model, x, "a", sample_weight=weight).query("level == 0")
    truth = np.array(
        [
            np.average(design.world.proba(x[SLOPES.index].assign(a=value))[:, 0], weights=weight)
            for value in curve["value"]
        ]
    )
    return {
        "the strongest is clear": float("a" in clear),
        "its copy is too": float("a0" in clear),
        "a useless input is clear": float(clear.str.match("[de]").any()),
        "an interaction is clear": float(rung.interactions(model, x, weight)["clear"].any()),
        "its effect, of the true one": float(np.ptp(curve["probability"]) / np.ptp(truth)),
    }


def periods(model: Classifier, history: History, rng: np.random.Generator) -> Figures:
    """The verdict on quality, from refits in time."""
    x, y, weight, groups, _ = history.world.study(rng)
    share = (np.arange(len(y)) + 0.5) / len(y)
    dead = (history.dead[0] < share) & (share < history.dead[1])
    y = np.where(dead, history.world.study(rng).y, y)
    model.set_params(order=list(range(len(history.world.cuts) + 1))).fit(x, y, weight, groups)
    subject = Subject.of(model)
    given = subject.labelled(x, subject.encode(x), y, weight, groups)
    evidence = held_out(subject, x, given, (share * history.n_times).astype(int))
    found = spells(evidence)
    return {
        "a plain yes": float(bool(quality(evidence, subject.fitted.labels, found).good)),
        "a late failure": float(any(spell.is_late for spell in found)),
        "an earlier one": float(any(not spell.is_late for spell in found)),
    }


def tiny_label(n_rows: int, rng: np.random.Generator) -> Figures:
    """The verdict on true probabilities, where the top label has about two cases."""
    score = rng.normal(size=(n_rows, 1))
    below = expit(np.array([-0.8, 0.8, np.log(n_rows / 2) + 0.5]) - score)
    y = np.sum(rng.random((n_rows, 1)) > below, axis=1)
    cases = Cases(y, np.ones(n_rows), np.diff(below, prepend=0, append=1))
    good = calibration(cases, Labels((0, 1, 2, 3), (True,) * 4, ordered=True)).good
    return {"true is calibrated": float(good is True), "is miscalibrated": float(good is False)}
