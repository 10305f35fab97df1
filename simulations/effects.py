"""Designs that easily mislead a regression: many levels, rare events, missing values, weights."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import rung

_CUTS = np.array([-1.5, 0.0, 1.5])


class Sample(NamedTuple):
    """`truth` maps terms to their effects. `whole` is the table before values went missing."""

    formula: str
    x: pd.DataFrame
    y: np.ndarray
    truth: dict[str, float]
    whole: pd.DataFrame | None = None
    weight: np.ndarray | None = None


def levels(n_levels: int, rng: np.random.Generator) -> Sample:
    """150 rows whose outcome is cut into `n_levels` levels."""
    x = pd.DataFrame({"arm": np.arange(150) % 2, "x": rng.normal(size=150)})
    cuts = np.linspace(-3, 3.7, n_levels + 1)[1:-1]
    y = np.digitize(0.7 * x["arm"] + x["x"] + rng.logistic(size=150), cuts)
    return Sample("arm + x", x, y, {"arm": 0.7, "x": 1.0})


def rare(slope: float, rng: np.random.Generator) -> Sample:
    """400 rows with about 20 events, which `x` drives."""
    x = pd.DataFrame({"arm": np.arange(40_000) % 2, "x": rng.normal(size=40_000)})
    score = 0.7 * x["arm"] + slope * x["x"] + rng.logistic(size=40_000)
    y = 1 * (score > score.quantile(0.95)).to_numpy()
    return Sample("arm + x", x[:400], y[:400], {"arm": 0.7, "x": slope})


def _gaps(rng: np.random.Generator, arm: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Which values are missing: about 40%, and more in one arm and at high outcomes."""
    return rng.random(len(y)) < expit(-0.5 + (arm - arm.mean()) + 0.7 * (y - y.mean()) / y.std())


def confounded(kind: str, rng: np.random.Generator, n_rows: int = 600) -> Sample:
    """`x` drives both the treatment and the outcome, and is missing at random."""
    z, formula, truth = rng.normal(size=n_rows), "arm + x", {"arm": 0.7}
    x, score = z, 1.2 * z
    if kind == "skewed":
        x = np.exp(0.8 * z)
        score, truth["x"] = 0.8 * x - 1, 0.8
    elif kind == "category":
        code = np.digitize(z, [-0.8, 0, 0.8])
        x, score = np.take(list("cadb"), code), 1.0 * code - 1.5
        truth["x[b]"] = 2.0
    elif kind == "spline":
        score, formula = 2 * np.tanh(z) + 0.5 * z**2 - 0.5, "arm + ns(x, 4)"
    else:
        truth["x"] = 1.2
    arm = 1 * (score + rng.logistic(size=n_rows) > 0)
    whole = pd.DataFrame({"arm": arm, "x": x})
    if kind == "three inputs":
        whole["u"], whole["v"] = (
            0.6 * z + 0.8 * rng.normal(size=n_rows),
            1 * (z > rng.normal(size=n_rows)),
        )
        score, formula, truth["u"] = score + 0.5 * whole["u"].to_numpy(), ".", 0.5
    if kind == "interaction":
        score, formula, truth["arm:x"] = score - 0.8 * arm * z, "arm * x", -0.8
    y = np.digitize(0.7 * arm + score + rng.logistic(size=n_rows), _CUTS)
    given = whole.assign(
        **{name: whole[name].mask(_gaps(rng, arm, y)) for name in whole.columns[1:]}
    )
    return Sample(formula, given, y, truth, whole)


def of_groups(own: bool, rng: np.random.Generator) -> Sample:
    """150 patients with 4 visits. The confounder is each one's `own`, or varies by visit."""
    patient, z = np.repeat(np.arange(150), 4), rng.normal(size=150)
    arm = 1 * (1.2 * z + rng.logistic(size=150) > 0)
    x = z[patient] if own else 0.85 * z[patient] + 0.5 * rng.normal(size=600)
    score = 0.7 * arm[patient] + 1.2 * x + rng.normal(size=150)[patient]
    y = np.digitize(score + rng.logistic(size=600), _CUTS)
    whole = pd.DataFrame({"arm": arm[patient], "x": x, "patient": patient})
    gaps = _gaps(rng, arm, y[::4])[patient] if own else _gaps(rng, arm[patient], y)
    given = whole.assign(x=whole["x"].mask(gaps))
    return Sample("arm + x + (1 | patient)", given, y, {"arm": 0.7, "x": 1.2}, whole)


def surveyed(gaps: bool, rng: np.random.Generator) -> Sample:
    """About 600 of 30,000, sampled by their outcome, with weights rounded to whole numbers."""
    study = confounded("normal", rng, 30_000)
    assert study.whole is not None
    chance = np.exp(0.35 * study.y * study.x["arm"] + 0.4 * rng.normal(size=30_000)).to_numpy()
    chance = chance * 600 / chance.sum()
    rows = rng.random(30_000) < chance
    x, whole = (study.x[rows], study.whole[rows]) if gaps else (study.whole[rows], None)
    return Sample(study.formula, x, study.y[rows], study.truth, whole, np.round(1 / chance[rows]))


_KINDS = ("normal", "skewed", "category", "spline", "interaction", "three inputs")
STUDIES: dict[str, Callable[[np.random.Generator], Sample]] = {
    **{f"{n} levels": partial(levels, n) for n in (2, 5, 20, 100)},
    **{f"20 events, a slope of {slope}": partial(rare, slope) for slope in (1, 3.5)},
    **{f"gaps: {kind}": partial(confounded, kind) for kind in _KINDS},
    "gaps: a patient's input": partial(of_groups, True),
    "gaps: a visit's input": partial(of_groups, False),
    "gaps: a survey": partial(surveyed, True),
    "whole-number survey weights": partial(surveyed, False),
}


def excludes_zero(events: tuple[int, int], link: str = "logit", n_a_side: int = 100) -> bool:
    """Whether the effect's 95% interval excludes 0, for two arms with these numbers of events."""
    weight = [events[0], n_a_side - events[0], events[1], n_a_side - events[1]]
    model = rung.OrdinalRegression("arm", link=link, weighting="counts", random_state=0, n_jobs=1)
    row = model.fit(pd.DataFrame({"arm": [0, 0, 1, 1]}), [1, 0, 1, 0], weight).summary().iloc[0]
    return not row["low"] < 0 < row["high"]
