"""Tuning a ranking SVM by cross-validation, and calibrating its scores."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rung.core.cumulative import cumulative_sums, first_cuts, interval, with_unseen_levels
from rung.core.data import Data
from rung.core.diagnostics import optimised
from rung.core.features import learn_features
from rung.core.folds import deal_folds, subsample
from rung.core.links import LOGIT
from rung.core.model import Fit
from rung.core.newton import find_mode
from rung.core.sets import LeftOutScores
from rung.errors import RungError
from rung.models.svm.machine import Machine
from rung.models.svm.posterior import SVMPredictor
from rung.models.svm.settings import COSTS, GAMMAS, MOST_TUNING_ROWS, SVMSettings
from rung.runtime import deadline, parallel

_MOST_TUNING_SCANS = 3000


class Trial(NamedTuple):
    """A setting, and the calibration of its held-out scores: cut points, then the slope.

    `left_out` has the probabilities that those give.
    """

    loss: float
    cost: float
    gamma: float
    calibration: np.ndarray
    left_out: LeftOutScores


def fit_svm(rng: np.random.Generator, data: Data, settings: SVMSettings) -> Fit:
    features = learn_features(data)
    x, best = features(data.x), None
    cost, gamma = settings.cost or 1.0, settings.gamma or 1 / _total_variance(x, data.weight)
    if settings.n_folds:
        few = subsample(rng, data, MOST_TUNING_ROWS)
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
    verdict = optimised(converged, "the widest margins", tuple(notes))
    return Fit(predictor, verdict, left_out=partial(_left_out, best))


def _left_out(best: Trial | None) -> LeftOutScores:
    if best is None:
        raise RungError("Without folds, an SVM has no left-out scores.")
    return best.left_out


def _total_variance(x: np.ndarray, weight: np.ndarray) -> float:
    return float(weight @ np.einsum("ij,ij->i", x, x) / weight.sum()) or 1.0


def _tune(
    rng: np.random.Generator, x: np.ndarray, data: Data, settings: SVMSettings
) -> Trial | None:
    """The setting of least held-out log loss. None if no fold leaves two ranks to fit."""
    held = deal_folds(rng, data, settings.n_folds)
    folds = [h for h in held if len(set(data.y[data.weight > h])) > 1]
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
    fold, row = np.nonzero(folds)
    pieces = replace(data.take(row), weight=np.array(folds)[fold, row])
    trials: list[Trial] = []
    for cost in [settings.cost] if settings.cost else COSTS:
        deadline.check()
        solved = [machine.solve(cost, _MOST_TUNING_SCANS) for machine in machines]
        parts = [m.centred_scores(x[held > 0]) for m, held in zip(machines, folds, strict=True)]
        score = np.concatenate(parts)
        loss, calibration = _calibrate(score, pieces.y, pieces.weight, data.n_classes)
        own = interval(LOGIT, calibration[:-1], pieces.y, calibration[-1] * score).log_mass
        trials.append(Trial(loss, cost, float(gamma), calibration, LeftOutScores.of(pieces, own)))
        best = min(trials, key=lambda trial: trial.loss)
        if not all(solved) or (cost >= 10 and cost > 5 * best.cost):
            break
    return best


def _calibrate(
    score: np.ndarray, y: np.ndarray, weight: np.ndarray, n_classes: int
) -> tuple[float, np.ndarray]:
    """A proportional-odds fit to the score: its loss, and its cut points followed by its slope."""
    rows = with_unseen_levels(score[:, None], y, weight, n_classes)
    start = np.append(first_cuts(LOGIT, np.bincount(y, weight, n_classes)), 0)
    precisions = np.append(np.full(n_classes - 1, 1e-3), 0.05)
    mode = find_mode(partial(cumulative_sums, LOGIT, *rows), precisions, start)
    if mode.point[-1] < 0:  # A score that ranks backwards is noise, whatever it seems to gain.
        precisions[-1] = 1e12
        mode = find_mode(partial(cumulative_sums, LOGIT, *rows), precisions, start)
    return -mode.likelihood.value, mode.point
