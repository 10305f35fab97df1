"""Tuning a ranking SVM by cross-validation, and calibrating its scores."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from rung.core import parallel
from rung.core.cumulative import cumulative_sums, first_cuts, level_proba, with_unseen_levels
from rung.core.data import Data
from rung.core.diagnostics import optimised
from rung.core.features import Features, learn_features, n_features
from rung.core.folds import subsample, unit_folds
from rung.core.newton import find_mode
from rung.core.posterior import Fit
from rung.svm.machine import CACHE_BYTES, Machine, scores

COSTS = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0)
# Times 1 over the total variance of the columns.
GAMMAS = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
_MOST_TUNING_ROWS = 2000
_MOST_TUNING_SCANS = 3000


@dataclass(frozen=True)
class SVMSettings:
    method: str
    cost: float | None
    gamma: float | None
    n_folds: int
    n_jobs: int | None


@dataclass(frozen=True)
class SVMPredictor:
    """P(y <= r) is the logistic function of `cuts[r] - slope * (score - mean threshold)`."""

    features: Features
    support: np.ndarray
    coef: np.ndarray
    gamma: float
    cost: float
    thresholds: np.ndarray
    cuts: np.ndarray
    slope: float

    @property
    def shape(self) -> tuple[int, int]:
        return 1, 1

    def proba(self, x: np.ndarray) -> np.ndarray:
        score = (
            scores(self.features(x), self.support, self.coef, self.gamma) - self.thresholds.mean()
        )
        return level_proba(expit(self.cuts - self.slope * score[:, None]))

    def draws(self, x: np.ndarray) -> np.ndarray:
        """There is no posterior: this is the one estimate, in the shape of a draw."""
        return self.proba(x)[None, None]


class Trial(NamedTuple):
    """A setting, and the calibration of its held-out scores: cut points, then the slope."""

    loss: float
    cost: float
    gamma: float
    calibration: np.ndarray


def fit_svm(rng: np.random.Generator, data: Data, settings: SVMSettings) -> Fit:
    features = learn_features(data)
    x, best = features(data.x), None
    cost, gamma = settings.cost or 1.0, settings.gamma or 1 / _total_variance(x, data.weight)
    if settings.n_folds:
        few = subsample(rng, data, _MOST_TUNING_ROWS)
        best = _tune(rng, features(few.x), few, settings)
        cost, gamma = (best.cost, best.gamma) if best else (cost, gamma)
    with parallel.one_blas_thread():
        machine = Machine(x, data.y, data.weight, settings.method, gamma)
        converged, coef, thresholds = machine.solve(cost), machine.coef, machine.thresholds
        own = machine.dual.score - thresholds.mean()
        calibration = (
            best.calibration if best else _calibrate(own, data.y, data.weight, data.n_classes)[1]
        )
    notes = (
        [] if best else ["Its probabilities are calibrated on training rows, so they are too sure."]
    )
    used = coef != 0
    predictor = SVMPredictor(
        features, x[used], coef[used], gamma, cost, thresholds, calibration[:-1], calibration[-1]
    )
    return Fit(predictor, optimised(converged, "the widest margins", tuple(notes)))


def svm_bytes(data: Data, settings: SVMSettings) -> float:
    def machine(n_rows: int) -> float:
        variables = n_rows * (data.n_classes if settings.method == "implicit" else 2)
        return min(CACHE_BYTES, 4 * n_rows**2) + 24.0 * n_rows * n_features(data) + 80 * variables

    at_once = settings.n_folds * min(parallel.n_threads(settings.n_jobs), len(GAMMAS))
    return max(machine(len(data.y)), at_once * machine(min(len(data.y), _MOST_TUNING_ROWS)))


def _total_variance(x: np.ndarray, weight: np.ndarray) -> float:
    return float(weight @ np.einsum("ij,ij->i", x, x) / weight.sum()) or 1.0


def _tune(
    rng: np.random.Generator, x: np.ndarray, data: Data, settings: SVMSettings
) -> Trial | None:
    """The setting of least held-out log loss. None if no fold leaves two ranks to fit."""
    held = unit_folds(rng, data.y, data.weight, settings.n_folds)
    folds = [h for h in held if h.any() and len(set(data.y[data.weight > h])) > 1]
    if not folds:
        return None
    gammas = (
        [settings.gamma] if settings.gamma else np.divide(GAMMAS, _total_variance(x, data.weight))
    )
    work = partial(_try_costs, x, data, folds, settings)
    trials = parallel.each(work, list(gammas), settings.n_jobs, "Tuning the SVM")
    return min(trials, key=lambda trial: trial.loss)


def _try_costs(
    x: np.ndarray, data: Data, folds: list[np.ndarray], settings: SVMSettings, gamma: float
) -> Trial:
    """Raises C, which makes solving slower, until the held-out loss has stopped falling."""
    machines = []
    for held in folds:
        kept = data.weight > held
        weight = (data.weight - held)[kept]
        machines.append(Machine(x[kept], data.y[kept], weight, settings.method, gamma))
    y = np.concatenate([data.y[held > 0] for held in folds])
    weight = np.concatenate([held[held > 0] for held in folds])
    trials: list[Trial] = []
    for cost in [settings.cost] if settings.cost else COSTS:
        solved = [machine.solve(cost, _MOST_TUNING_SCANS) for machine in machines]
        parts = [m.centred_scores(x[held > 0]) for m, held in zip(machines, folds, strict=True)]
        loss, calibration = _calibrate(np.concatenate(parts), y, weight, data.n_classes)
        trials.append(Trial(loss, cost, float(gamma), calibration))
        best = min(trials, key=lambda trial: trial.loss)
        if not all(solved) or (cost >= 10 and cost > 5 * best.cost):
            break
    return best


def _calibrate(
    score: np.ndarray, y: np.ndarray, weight: np.ndarray, n_classes: int
) -> tuple[float, np.ndarray]:
    """A proportional-odds fit to the score: its loss, and its cut points followed by its slope."""
    rows = with_unseen_levels(score[:, None], y, weight, n_classes)
    start = np.append(first_cuts("logit", np.bincount(y, weight, n_classes)), 0)
    precisions = np.append(np.full(n_classes - 1, 1e-3), 0.05)
    mode = find_mode(partial(cumulative_sums, "logit", *rows), precisions, start)
    if mode.point[-1] < 0:  # A score that ranks backwards is noise, whatever it seems to gain.
        precisions[-1] = 1e12
        mode = find_mode(partial(cumulative_sums, "logit", *rows), precisions, start)
    return -mode.likelihood.value, mode.point
