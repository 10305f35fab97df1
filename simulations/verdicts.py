"""Whether the report's verdicts are true: on quality, calibration, correlated inputs and periods.

These call the report's own functions, since drawing a whole page for each study would be slow.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtr

import rung
from rung.analysis.evaluation import Evaluation
from rung.core.scoring import Predictions
from rung.fitted import as_fitted
from rung.report.calibration import calibration
from rung.report.quality import failed_periods, quality
from rung.report.verdict import evaluate
from rung.tables.labels import Labels
from simulations import Figures
from simulations.worlds import SLOPES, Study, World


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


class Signal(NamedTuple):
    """`strength` multiplies the slopes. With `n_categories`, `a` is cut into so many, unordered."""

    world: World
    strength: float = 1.0
    n_categories: int = 0


SIGNALS = {
    "noise": Signal(World(300), 0),
    "a weak signal": Signal(World(300), 0.3),
    "80 rows": Signal(World(80)),
    "300 rows": Signal(World(300)),
    "five ranks": Signal(World(300, (-2, -0.6, 0.6, 2))),
    "counts": Signal(World(100, weights="counts")),
    "sampling weights": Signal(World(400, weights="sampling")),
    "40 groups": Signal(World(400, group_size=10)),
    "100 categories": Signal(World(500), 1, 100),
    "300 categories": Signal(World(1200), 1, 300),
    "300 useless categories": Signal(World(1200), 0, 300),
    "3,000 rows": Signal(World(3000)),
}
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


def noise(model: Any, world: World, rng: np.random.Generator) -> Figures:
    """The report's verdict on labels that are noise, from new rows and from training rows."""
    study = world.study(rng, signal=0)
    labels = as_fitted(study.fit(model)).labels
    return {
        f"noise is better, {name}": float(bool(quality(_evidence(model, rows), labels).good))
        for name, rows in (("new rows", world.study(rng, signal=0)), ("training rows", study))
    }


def known_errors(world: World, rng: np.random.Generator) -> Figures:
    """The verdict on the true probabilities, and on some that are off by a known amount."""
    study = world.study(rng)
    n_rows, size = study.proba.shape
    labels = Labels(tuple(range(size)), (True,) * size, ordered=True)
    weight = np.ones(n_rows) if study.weight is None else study.weight
    sampling = world.weights == "sampling"

    def verdict(proba: np.ndarray) -> bool | None:
        group = np.arange(n_rows) if sampling else study.groups
        return calibration(Predictions(study.y, weight, proba, group, sampling), labels).good

    rate = study.proba[:, -1].mean()
    scores = logit(study.proba.cumsum(axis=1)[:, :-1])

    def bent(shift: float, stretch: float) -> np.ndarray:
        return np.diff(expit(stretch * scores + shift), prepend=0, append=1)

    def gap(proba: np.ndarray) -> float:
        """The largest mean error in any cumulative probability."""
        return np.abs((proba - study.proba).cumsum(axis=1)).mean(axis=0).max()

    size_of_error = min(0.08, rate / 2)
    wrong = [bent(brentq(lambda s: gap(bent(s, 1)) - size_of_error, 0, 9), 1)]
    wrong.append(bent(0, brentq(lambda s: gap(bent(0, s)) - size_of_error, 1, 9)))
    right, off = verdict(study.proba), [verdict(proba) for proba in wrong]
    return {
        "shifted is calibrated": float(off[0] is True),
        "too sure is calibrated": float(off[1] is True),
        "shifted is caught": float(off[0] is False),
        "true is miscalibrated": float(right is False),
        "true is calibrated": float(right is True),
    }


def right_model(model: Any, world: World, rng: np.random.Generator) -> Figures:
    """The report's verdicts, from its training rows, on a model of the right form."""
    study = world.study(rng)
    labels = as_fitted(study.fit(model)).labels
    evidence = _evidence(model, study)
    return {
        "fitted is better": float(bool(quality(evidence, labels).good)),
        "fitted is miscalibrated": float(calibration(evidence.cases, labels).good is False),
    }


def flattery(model: Any, design: Signal, rng: np.random.Generator) -> Figures:
    """The scores that the report gives the training table, less the model's true ones on new rows.

    Below 0 flatters. Each is taken against that of the true probabilities, which removes most of
    the luck.
    """
    world, strength, n_categories = design
    study = world.study(rng, strength)
    new = World(3000, world.cuts).study(rng, strength)
    if n_categories:
        names = rng.permutation(n_categories)
        for each in (study, new):
            band = (ndtr(each.x["a"]) * n_categories).astype(int)
            each.x["a"] = pd.Categorical(names[band], range(n_categories))
    fitted = as_fitted(study.fit(model))
    evaluation = _evidence(model, study)
    claimed = evaluation.cases.scores(True, None)
    weight = np.ones(len(study.y)) if study.weight is None else study.weight
    ideal = Predictions(study.y, weight, study.proba).scores(True, None)

    def expected(proba: np.ndarray) -> dict[str, float]:
        row, label = np.indices(proba.shape).reshape(2, -1)
        return Predictions(label, new.proba.ravel(), proba[row]).scores(True, None)

    true = expected(fitted.proba(fitted.encode(new.x)))
    best = expected(new.proba)
    figures = {n: claimed[n] - ideal[n] - true[n] + best[n] for n in ("log_loss", "rps", "error")}
    calibrated = calibration(evaluation.cases, fitted.labels).good
    return figures | {
        "from the fit": float("the fit itself" in evaluation.source),
        "better": float(bool(quality(evaluation, fitted.labels).good)),
        "calibrated": float(calibrated is True),
        "miscalibrated": float(calibrated is False),
    }


def twins(model: Any, design: Twins, rng: np.random.Generator) -> Figures:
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


def periods(model: Any, history: History, rng: np.random.Generator) -> Figures:
    """The verdict on quality, from refits in time."""
    study = history.world.study(rng)
    share = (np.arange(len(study.y)) + 0.5) / len(study.y)
    dead = (history.dead[0] < share) & (share < history.dead[1])
    study = study._replace(y=np.where(dead, history.world.study(rng).y, study.y))
    labels = as_fitted(study.fit(model)).labels
    evidence = _evidence(model, study, (share * history.n_times).astype(int))
    found = failed_periods(evidence)
    return {
        "a plain yes": float(bool(quality(evidence, labels, found).good)),
        "a late failure": float(any(spell.is_late for spell in found)),
        "an earlier one": float(any(not spell.is_late for spell in found)),
    }


def tiny_label(n_rows: int, rng: np.random.Generator) -> Figures:
    """The verdict on true probabilities, where the top label has about two cases."""
    score = rng.normal(size=(n_rows, 1))
    below = expit(np.array([-0.8, 0.8, np.log(n_rows / 2) + 0.5]) - score)
    y = np.sum(rng.random((n_rows, 1)) > below, axis=1)
    cases = Predictions(y, np.ones(n_rows), np.diff(below, prepend=0, append=1))
    good = calibration(cases, Labels((0, 1, 2, 3), (True,) * 4, ordered=True)).good
    return {"true is calibrated": float(good is True), "is miscalibrated": float(good is False)}


def _evidence(model: Any, study: Study, time: np.ndarray | None = None) -> Evaluation:
    """The held-out predictions by which the report would judge `model` on this table."""
    fitted = as_fitted(model)
    given = fitted.labelled(study.x, fitted.encode(study.x), study.y, study.weight, study.groups)
    return evaluate(fitted, study.x, given, time)
