"""Studies whose protocols ask for stated priors, strata, measurements, ranges and special terms."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit

import rung
from rung.core.cumulative import cumulative_sums
from rung.core.links import LOGIT
from rung.inference.newton import find_mode
from simulations import Figures

EFFECT = 0.7
CUTS = np.array([-1.0, 0.3, 1.2, 2.5])
STEPS = np.array([0, 0.5, 0.7, 1.2, 1.5])
LIMIT = 1.6


class Protocol(NamedTuple):
    """A table, the `options` of its model, what else `fit` is `given`, and the true values.

    Those are of the summary's `terms`, and of the quantities in the `contrast` of the arm.
    """

    x: pd.DataFrame
    y: np.ndarray
    options: dict[str, Any]
    given: dict[str, Any]
    terms: dict[str, float]
    contrast: dict[str, float]


def _patients(rng: np.random.Generator, n: int) -> tuple[pd.DataFrame, np.ndarray]:
    """With each one's score if untreated."""
    x = pd.DataFrame({"arm": np.arange(n) % 2, "age": rng.normal(size=n)})
    return x, 0.8 * x["age"].to_numpy()


def _chances(untreated: np.ndarray, name: str, cut: float) -> dict[str, float]:
    """The contrasts of the chance of passing a cut point."""
    before, after = (expit(untreated + effect - cut).mean() for effect in (0, EFFECT))
    return {name: after - before, f"ratio_{name.removeprefix('p_')}": after / before}


def plain(rng: np.random.Generator, n: int = 400) -> Protocol:
    x, score = _patients(rng, n)
    y = np.digitize(score + EFFECT * x["arm"] + rng.logistic(size=n), CUTS)
    truths = _chances(score, "at_least_1", CUTS[0]) | _chances(score, "at_least_4", CUTS[3])
    return Protocol(x, y, {"formula": "arm + age"}, {}, {"arm": EFFECT}, truths)


def stated_prior(rng: np.random.Generator) -> Protocol:
    """The effect is drawn from its prior, which says as much as the rows do."""
    x, score = _patients(rng, 100)
    effect = rng.normal(EFFECT, 0.35)
    x["age"] = 50 + 10 * x["age"]
    y = np.digitize(score + effect * x["arm"] + rng.logistic(size=100), CUTS)
    options = {"formula": "arm * I(age - 45)", "priors": {"arm": (EFFECT, 0.35)}}
    return Protocol(x, y, options, {}, {"arm": effect}, {})


def ranges(rng: np.random.Generator) -> Protocol:
    """One rater says only "at least 2", and another only "at most 1". Their shares vary by arm."""
    study = plain(rng)
    y = study.y
    rater = rng.random(len(y)) + 0.4 * study.x["arm"].to_numpy()
    at_least, at_most = (rater > 0.8) & (y >= 2), (rater < 0.3) & (y <= 1)
    low = np.select([at_least, at_most], [2, 0], y)
    return study._replace(y=low, given={"y_upper": np.select([at_least, at_most], [4, 1], y)})


def measured(rng: np.random.Generator, n: int = 400) -> Protocol:
    """The outcome is the exponential of a quarter of the latent value."""
    x, score = _patients(rng, n)
    y = np.exp((score + EFFECT * x["arm"].to_numpy() + rng.logistic(size=n)) / 4)
    rise = np.exp(EFFECT / 4) - 1
    truths = {"mean": rise * np.exp(score / 4).mean() * (np.pi / 4) / np.sin(np.pi / 4)}
    for name, share in (("median", 0.5), ("q90", 0.9)):
        at = brentq(lambda z, share=share: expit(z - score).mean() - share, -20, 20)
        truths[name] = rise * np.exp(at / 4)
    truths |= _chances(score, f"p_above_{LIMIT}", 4 * np.log(LIMIT))
    options = {"formula": "arm + age", "above": [LIMIT]}
    return Protocol(x, y, options, {}, {"arm": EFFECT, "age": 0.8}, truths)


def detection_limit(rng: np.random.Generator) -> Protocol:
    """Two laboratories cannot measure about the lowest fifth, and the lowest two fifths."""
    study = measured(rng)
    limit = rng.choice([0.75, 1.0], len(study.y))
    low = np.where(study.y < limit, -np.inf, study.y)
    truths = {name: value for name, value in study.contrast.items() if "above" in name}
    return study._replace(y=low, given={"y_upper": np.maximum(study.y, limit)}, contrast=truths)


def brackets(rng: np.random.Generator) -> Protocol:
    """Half of the rows give only a bracket of their own choosing."""
    study = measured(rng)
    width = rng.uniform(0.1, 0.6, len(study.y)) * (rng.random(len(study.y)) < 0.5)
    low = study.y - rng.random(len(width)) * width
    return study._replace(y=low, given={"y_upper": low + width})


def measured_in_groups(rng: np.random.Generator) -> Protocol:
    """100 patients with four visits. A fifth of the ages are missing."""
    patient = np.repeat(np.arange(100), 4)
    x = pd.DataFrame({"arm": patient % 2, "age": rng.normal(size=400), "patient": patient})
    own = rng.normal(size=100)[patient]
    y = np.exp((EFFECT * x["arm"] + 0.8 * x["age"] + own + rng.logistic(size=400)) / 4).to_numpy()
    x["age"] = x["age"].mask(rng.random(400) < 0.1 + 0.2 * (y > 1))
    terms = {"arm": EFFECT, "age": 0.8, "patient": 1.0}
    return Protocol(x, y, {"formula": "arm + age + (1 | patient)"}, {}, terms, {})


def special_terms(rng: np.random.Generator, n: int = 800) -> Protocol:
    x, _ = _patients(rng, n)
    x["stage"] = rng.integers(len(STEPS), size=n)
    x["days"] = np.exp(rng.normal(size=n) + x["arm"])
    x["dose"] = rng.normal(size=n)
    score = EFFECT * x["arm"] + STEPS[x["stage"]] + np.log(x["days"]) + 0.8 * (x["dose"] > 0)
    y = np.digitize(score + np.tanh(x["age"]) + rng.logistic(size=n), CUTS + 2)
    curve = "ns(age, knots=c(-0.6, 0.6), Boundary.knots=c(-1.5, 1.5))"
    terms = {"arm": EFFECT, "I(dose > 0)": 0.8, "mo(stage)[2]": STEPS[2], "mo(stage)[4]": STEPS[4]}
    terms[f"{curve}[1.5 vs -1.5]"] = 2 * np.tanh(1.5)
    formula = f"arm + mo(stage) + offset(log(days)) + I(dose > 0) + {curve}"
    return Protocol(x, y, {"formula": formula}, {}, terms, {})


def _sampled(rng: np.random.Generator, n_units: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """So many units of 20 people from each stratum, with their latent values.

    Strata differ much, and half are urban. People with high values are sampled more often.
    """
    fixed = np.random.default_rng(0)
    own, size = fixed.normal(size=len(n_units)), fixed.uniform(1, 2, len(n_units))
    of_unit = np.repeat(np.arange(len(n_units)), n_units)
    unit = np.repeat(np.arange(len(of_unit)), 30)
    stratum = of_unit[unit]
    x, score = _patients(rng, len(unit))
    x["urban"] = stratum % 2
    score = score + EFFECT * x["arm"] + x["urban"] + own[stratum] + rng.logistic(size=len(unit))
    score = (score + 0.3 * rng.normal(size=len(of_unit))[unit]).to_numpy()
    chance = np.where(score > 1, 0.9, 0.45)
    x["stratum"], x["psu"] = stratum, unit - (np.cumsum(n_units) - n_units)[stratum]
    x["weight"] = size[stratum] / n_units[stratum] / chance
    taken = rng.random(len(unit)) < chance
    return x[taken].reset_index(drop=True), score[taken]


@cache
def _census(n_strata: int, n_levels: int) -> dict[str, float]:
    """The effects that a fit to the whole population would find."""
    x, score = _sampled(np.random.default_rng(1), np.full(n_strata, 20_000 // n_strata))
    cuts = CUTS if n_levels == 5 else np.linspace(-3, 5, n_levels - 1)
    names = ["arm", "urban", "age"]
    weight = (x["weight"] / x["weight"].mean()).to_numpy()
    sums = partial(cumulative_sums, LOGIT, x[names].to_numpy(), np.digitize(score, cuts), weight)
    point = find_mode(sums, np.zeros(len(cuts) + 3), np.append(cuts, np.zeros(3))).point
    return dict(zip(names, point[-3:].tolist(), strict=True))


def survey(
    rng: np.random.Generator, n_strata: int = 40, n_lonely: int = 0, is_measured: bool = False
) -> Protocol:
    x, score = _sampled(rng, np.where(np.arange(n_strata) < n_lonely, 1, 2))
    given = {"sample_weight": x["weight"], "strata": x["stratum"], "groups": x["psu"]}
    y = score if is_measured else np.digitize(score, CUTS)
    truths = _census(n_strata, 40 if is_measured else 5)
    return Protocol(x, y, {"formula": "arm + urban + age"}, given, truths, {})


def survey_with_prior(rng: np.random.Generator) -> Protocol:
    """The prior's mean is off by a draw from that prior."""
    study = survey(rng)
    priors = {"urban": (rng.normal(study.terms["urban"], 0.1), 0.1)}
    return study._replace(options=study.options | {"priors": priors})


Maker = Callable[[np.random.Generator], Protocol]
STUDIES: dict[str, Maker] = {
    "chances of a level or higher": plain,
    "a stated prior": stated_prior,
    "40 strata of two units": survey,
    "12 strata of two units": partial(survey, n_strata=12),
    "40 strata, 3 with one unit": partial(survey, n_lonely=3),
    "40 strata, a stated prior": survey_with_prior,
    "40 strata, continuous": partial(survey, is_measured=True),
    "continuous": measured,
    "continuous, 60 rows": partial(measured, n=60),
    "continuous, groups and gaps": measured_in_groups,
    "ranges of labels": ranges,
    "detection limits": detection_limit,
    "brackets": brackets,
    "offset, knots, comparison, mo": special_terms,
}


def fitted(study: Protocol, rng: np.random.Generator, **options: Any) -> rung.OrdinalRegression:
    model = rung.OrdinalRegression(**study.options | options, random_state=rng, n_jobs=1)
    return model.fit(study.x, study.y, **study.given)


def errors(make: Maker, rng: np.random.Generator, **options: Any) -> Figures:
    """For each true value: it, its estimate, and whether its 95% interval holds it."""
    study = make(rng)
    model = fitted(study, rng, **options)
    table = model.summary().set_index("term")
    if study.contrast:
        table = pd.concat([table, rung.contrast(model, study.x, "arm").set_index("quantity")])
    found = {"converged": float(model.diagnostics_.converged)}
    for name, truth in (study.terms | study.contrast).items():
        row = table.loc[name]
        found |= {f"truth: {name}": truth, f"estimate: {name}": row["estimate"]}
        found[f"covered: {name}"] = float(row["low"] <= truth <= row["high"])
    return found


# --------------------------------------------------------------------------------------------------
# Tables for predictive checks, each with a column `by`.


def _by_site(make: Maker, rng: np.random.Generator) -> Protocol:
    study = make(rng)
    return study._replace(x=study.x.assign(by=rng.integers(6, size=len(study.y))))


def _clinics(rng: np.random.Generator, formula: str, given: bool) -> Protocol:
    """The segments are made of whole clinics, which differ much."""
    x, score = _patients(rng, 600)
    x["clinic"] = np.arange(600) // 20
    own = 1.2 * rng.normal(size=30)[x["clinic"]]
    y = np.digitize(score + EFFECT * x["arm"] + own + rng.logistic(size=600), CUTS)
    groups = {"groups": x["clinic"]} if given else {}
    return Protocol(x.assign(by=x["clinic"] % 6), y, {"formula": formula}, groups, {}, {})


def _counted(rng: np.random.Generator) -> Protocol:
    x = pd.DataFrame({"arm": np.arange(3000) % 2, "by": rng.integers(6, size=3000)})
    x["y"] = np.digitize(EFFECT * x["arm"] + rng.logistic(size=3000), CUTS)
    counts = x.value_counts().reset_index()
    given = {"sample_weight": counts["count"]}
    return Protocol(counts, counts["y"].to_numpy(), {"formula": "arm"}, given, {}, {})


def _weighted(rng: np.random.Generator) -> Protocol:
    study = _by_site(partial(plain, n=1200), rng)
    chance = np.where(study.y > 2, 0.9, 0.3) * rng.uniform(0.3, 1, 1200)
    taken = rng.random(1200) < chance
    given = {"sample_weight": 1 / chance[taken]}
    return study._replace(x=study.x[taken], y=study.y[taken], given=given)


def _wrong(rng: np.random.Generator, fault: str) -> Protocol:
    x, score = _patients(rng, 600)
    noise = rng.logistic(size=600) * np.exp(0.6 * x["arm"] * (fault == "scale"))
    y = np.digitize(score + 0.6 * (x["age"] ** 2 - 1) * (fault == "curve") + noise, CUTS)
    by = x["age" if fault == "curve" else "arm"]
    return Protocol(x.assign(by=by), y, {"formula": "arm + age"}, {}, {}, {})


RIGHT_MODELS: dict[str, Maker] = {
    "400 rows": partial(_by_site, plain),
    "60 rows": partial(_by_site, partial(plain, n=60)),
    "counts": _counted,
    "sampling weights": _weighted,
    "groups in the formula": partial(_clinics, formula="arm + age + (1 | clinic)", given=False),
    "groups given apart": partial(_clinics, formula="arm + age", given=True),
    "ranges": partial(_by_site, ranges),
    "continuous, groups and gaps": partial(_by_site, measured_in_groups),
}
WRONG_MODELS: dict[str, Maker] = {
    "wrong: a curve taken as straight": partial(_wrong, fault="curve"),
    "wrong: one arm spreads more": partial(_wrong, fault="scale"),
}


def marks(make: Maker, rng: np.random.Generator, **options: Any) -> Figures:
    """Whether the predictive check marks any share, of the training rows and of new ones."""
    study, new = make(rng), make(rng)
    model = fitted(study, rng, **options)
    for name in {"clinic", "patient"} & {*new.x}:
        new.x[name] += 1000
    return {
        name: float(rung.predictive_check(model, each.x, each.y, "by", **each.given).marked.any())
        for name, each in (("training rows", study), ("new rows", new))
    }
