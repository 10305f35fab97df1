"""Clinical trials and surveys with known effects, and whether `OrdinalRegression` finds them."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import rung
from rung.models.regression.posterior import RegressionPosterior
from simulations import Figures

EFFECT = float(np.log(2))


@dataclass(frozen=True)
class Trial:
    """Every second patient is treated. `group_sd` is that of the patients' intercepts.

    In a `survey`, patients are sampled by their arm and their own effect, and weighted back.
    `departure` is added to the effect at the top cut point alone.
    """

    n_patients: int = 60
    n_visits: int = 4
    n_useless: int = 10
    group_sd: float = 1.5
    cuts: tuple[float, ...] = (-2.0, -0.7, 0.7, 2.0)
    survey: bool = False
    departure: float = 0.0

    def draw(self, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray, dict[str, Any]]:
        """The inputs, the ranks, and under "weight" and "rise" the weights and true contrast."""
        n_all = self.n_patients * (20 if self.survey else 1)
        arm, own = np.arange(n_all) % 2, rng.normal(size=n_all)
        # With one visit, the only noise that the sampling can follow is the row's own.
        noise = rng.logistic(size=(n_all, self.n_visits))
        followed = own if self.group_sd else noise[:, 0] / 2
        chance = np.exp(0.8 * np.tanh(followed) * (2 * arm - 1) + 0.4 * rng.normal(size=n_all))
        chance *= self.n_patients / chance.sum()
        chosen = np.flatnonzero(rng.random(n_all) < chance) if self.survey else np.arange(n_all)
        patient = np.repeat(chosen, self.n_visits)
        x = pd.DataFrame({"arm": arm[patient], "patient": patient})
        for k in range(self.n_useless):  # Half belong to the patient, and half to the visit.
            x[f"u{k}"] = rng.normal(size=n_all)[patient] if k % 2 else rng.normal(size=len(x))
        untreated = self.group_sd * own[patient, None] - np.array(self.cuts)
        effects = EFFECT + self.departure * (np.arange(len(self.cuts)) == len(self.cuts) - 1)
        y = np.sum(untreated + arm[patient, None] * effects + noise[chosen].reshape(-1, 1) > 0, 1)
        weight = 1 / chance[patient] if self.survey else None
        rises = np.sum(expit(untreated + effects) - expit(untreated), axis=1)
        return x, y, {"weight": weight, "rise": np.average(rises, weights=weight)}


TRIALS = {
    "60 patients, 4 visits": Trial(),
    "60 patients, no spread between them": Trial(group_sd=0.0),
    "20 patients": Trial(20, n_useless=2),
    "150 patients, 2 visits, two labels": Trial(150, 2, 2, 2.0, (0.0,)),
    "a rare label": Trial(n_useless=2, cuts=(-1.0, 1.0, 5.5)),
    "a survey of 300": Trial(300, 1, 2, 0.0, survey=True),
    "a survey of 150, with 4 visits": Trial(150, 4, 2, survey=True),
}
DEPARTURES = TRIALS | {"600 rows, 0.8 apart": Trial(600, 1, 2, 0.0, (-1, 0, 1), departure=-0.8)}


def coverage(trial: Trial, rng: np.random.Generator, effort: float = 1.0) -> Figures:
    """Whether each 95% interval holds the truth."""
    x, y, more = trial.draw(rng)
    formula = ". + (1 | patient)" if trial.n_visits > 1 else ". - patient"
    model = rung.OrdinalRegression(formula, effort=effort, random_state=rng, n_jobs=1)
    table = model.fit(x, y, sample_weight=more["weight"]).summary().set_index("term")
    contrast = rung.contrast(model, x, "arm", sample_weight=more["weight"]).set_index("quantity")

    def holds(row: pd.Series, truth: float) -> float:
        return float(row["low"] <= truth <= row["high"])

    found = {
        "treatment": holds(table.loc["arm"], EFFECT),
        "useless inputs": float(np.mean([holds(table.loc[u], 0) for u in x.columns[2:]])),
        "contrast": holds(contrast.loc["expected_rank"], more["rise"]),
        "converged": float(model.diagnostics_.converged),
    }
    spread = {"group SD": holds(table.loc["patient"], trial.group_sd)} if trial.group_sd else {}
    return found | spread


def alarms(trial: Trial, rng: np.random.Generator) -> Figures:
    """What `proportional_odds` says of the treatment, and of any input."""
    x, y, more = trial.draw(rng)
    groups = x.pop("patient")
    table = rung.proportional_odds(x, y, sample_weight=more["weight"], groups=groups)
    return {
        "treatment's p under 0.05": float(table.set_index("input")["p_value"]["arm"] < 0.05),
        "any input fails": float(table["fails"].any()),
    }


def crossed(n_rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Five ranks. At 75,000 rows, there are 3,000 raters and 1,100 items of unequal sizes."""
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(n_rows, 5)), columns=list("abcde"))
    score = x.to_numpy() @ [0.5, -0.3, 0.2, 0, 0] + rng.logistic(size=n_rows)
    for name, n_groups, sd in (("rater", n_rows // 25, 0.5), ("item", n_rows * 11 // 750, 0.9)):
        sizes = rng.lognormal(0, 0.7, n_groups)
        x[name] = rng.choice(n_groups, n_rows, p=sizes / sizes.sum())
        score += sd * rng.normal(size=n_groups)[x[name]]
    return x, np.digitize(score, [-2, -0.7, 0, 1.5])


def small_study(rng: np.random.Generator, n_ranks: int) -> tuple[pd.DataFrame, np.ndarray]:
    """16 patients at 4 sites, each seen 4 times by some of 5 raters."""
    patient, visit = np.divmod(np.arange(64), 4)
    x = pd.DataFrame({"arm": patient % 2, "visit": visit, "patient": patient, "site": patient // 4})
    x["rater"] = rng.integers(5, size=64)
    score = x["arm"] + 0.3 * visit + 1.3 * rng.normal(size=16)[patient] + rng.logistic(size=64)
    return x, pd.qcut(score, n_ranks, labels=False).to_numpy()


def in_plain_terms(posterior: RegressionPosterior) -> np.ndarray:
    """(chain, draw, parameter): cut points, slopes, and each grouping's SDs and correlations."""
    parts = [posterior.cuts, posterior.slopes]
    for group in posterior.groups:
        sd = np.linalg.norm(group.root, axis=-1)
        unit = group.root / sd[..., None]
        pairs = combinations(range(sd.shape[-1]), 2)
        parts += [sd, *(np.sum(unit[..., [a], :] * unit[..., [b], :], axis=-1) for a, b in pairs)]
    return np.concatenate(parts, axis=-1)
