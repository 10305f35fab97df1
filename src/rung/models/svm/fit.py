"""Tuning a ranking SVM by cross-validation, and calibrating its scores."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rung.core.cumulative import cumulative_sums, first_cuts, interval, with_unseen_levels
from rung.core.data import Data, subsample
from rung.core.diagnostics import optimised
from rung.core.features import learn_features
from rung.core.links import LOGIT
from rung.core.model import Fit, HeldOut
from rung.core.sets import ConformalScores
from rung.errors import RungError
from rung.inference.newton import find_mode
from rung.models.svm.posterior import (
    CACHE_BYTES,
    COSTS,
    GAMMAS,
    MOST_TUNING_ROWS,
    SVMPredictor,
    SVMSettings,
    scores,
)
from rung.models.svm.smo import Dual, KernelCache, SolverMemory, optimise
from rung.runtime import deadline, parallel
from rung.validation.folds import Folds

# Scans of all the variables, after which a solution is given up: the last one, and one in tuning.
_MOST_SCANS = 200_000
_MOST_TUNING_SCANS = 3000


class _Tuned(NamedTuple):
    """A setting, and the calibration of its held-out scores: cut points, then the slope.

    `conformal` has the probabilities that those give.
    """

    loss: float
    cost: float
    gamma: float
    calibration: np.ndarray
    conformal: ConformalScores


def fit_svm(rng: np.random.Generator, data: Data, settings: SVMSettings) -> Fit:
    features = learn_features(data)
    x = features(data.x)
    best = None
    cost = settings.cost or 1.0
    gamma = settings.gamma or 1 / _total_variance(x, data.weight)
    if settings.n_folds:
        few = subsample(rng, data, MOST_TUNING_ROWS)
        best = _tune(rng, features(few.x), few, settings)
    if best:
        cost = best.cost
        gamma = best.gamma
    with parallel.one_blas_thread():
        machine = Machine(x, data.y, data.weight, settings.method, gamma)
        converged = machine.solve(cost)
        coef = machine.coef
        thresholds = machine.thresholds
        own = machine.dual.score - thresholds.mean()
        notes: tuple[str, ...] = ()
        if best:
            calibration = best.calibration
        else:
            calibration = _calibrate(own, data.y, data.weight, data.n_classes)[1]
            notes = ("Its probabilities are calibrated on training rows, so they are too sure.",)
    used = coef != 0
    predictor = SVMPredictor(
        features, x[used], coef[used], gamma, cost, thresholds, calibration[:-1], calibration[-1]
    )
    verdict = optimised(converged, "the widest margins", notes)
    return _SVMFit(predictor, verdict, None if best is None else best.conformal)


@dataclass(frozen=True)
class _SVMFit(Fit):
    """Its folds also tuned and calibrated it, so their scores serve only for sets."""

    conformal: ConformalScores | None

    def held_out(self, data: Data) -> HeldOut:
        if self.conformal is None:
            raise RungError("Without folds, an SVM has no left-out scores.")
        return HeldOut(self.conformal)


def _total_variance(x: np.ndarray, weight: np.ndarray) -> float:
    return float(weight @ np.einsum("ij,ij->i", x, x) / weight.sum()) or 1.0


def _tune(
    rng: np.random.Generator, x: np.ndarray, data: Data, settings: SVMSettings
) -> _Tuned | None:
    """The setting of least held-out log loss. None if no fold leaves two ranks to fit."""
    held = Folds.deal(rng, data, settings.n_folds).held
    folds = [h for h in held if len(set(data.y[data.weight > h])) > 1]
    if not folds:
        return None
    scaled = np.divide(GAMMAS, _total_variance(x, data.weight))
    gammas = [settings.gamma] if settings.gamma else list(scaled)
    work = partial(_try_costs, x, data, folds, settings)
    trials = parallel.each(work, gammas, settings.n_jobs, "Tuning the SVM")
    return min(trials, key=lambda trial: trial.loss)


def _try_costs(
    x: np.ndarray, data: Data, folds: list[np.ndarray], settings: SVMSettings, gamma: float
) -> _Tuned:
    """Raises C, which makes solving slower, until the held-out loss has stopped falling."""
    machines = []
    for held in folds:
        kept = data.weight > held
        weight = (data.weight - held)[kept]
        machines.append(Machine(x[kept], data.y[kept], weight, settings.method, gamma))
    fold, row = np.nonzero(folds)
    pieces = replace(data.take(row), weight=np.array(folds)[fold, row])
    trials: list[_Tuned] = []
    for cost in [settings.cost] if settings.cost else COSTS:
        deadline.check()
        solved = [machine.solve(cost, _MOST_TUNING_SCANS) for machine in machines]
        parts = [m.centred_scores(x[held > 0]) for m, held in zip(machines, folds, strict=True)]
        score = np.concatenate(parts)
        loss, calibration = _calibrate(score, pieces.y, pieces.weight, data.n_classes)
        own = interval(LOGIT, calibration[:-1], pieces.y, calibration[-1] * score).log_mass
        trials.append(
            _Tuned(loss, cost, float(gamma), calibration, ConformalScores.of(pieces, own))
        )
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


class Machine:
    """One SVM, which can be solved again for a larger C. Its thresholds part the ranks in `y`."""

    def __init__(
        self, x: np.ndarray, y: np.ndarray, weight: np.ndarray, method: str, gamma: float
    ) -> None:
        self.x = x
        self.gamma = gamma
        self.cost = 1.0
        ranks = np.unique(y, return_inverse=True)[1]
        n_rows = len(y)
        n_thresholds = int(ranks.max())
        above = ranks - np.arange(n_thresholds)[:, None]
        threshold, row = np.nonzero((above == 0) | (above == 1) | (method == "implicit"))
        side = np.where(above[threshold, row] > 0, 1.0, -1.0)
        self.dual = Dual(
            row.copy(),
            side,
            np.minimum(side, 0) * weight[row],
            np.maximum(side, 0) * weight[row],
            np.searchsorted(threshold, np.arange(n_thresholds + 1)),
            method == "explicit",
            np.zeros(len(row)),
            np.zeros(n_thresholds),
            np.zeros(n_rows),
        )
        slots = int(np.clip(CACHE_BYTES // (4 * n_rows), 2, n_rows + 1))
        self.cache = KernelCache(
            np.ascontiguousarray(x.T) * np.sqrt(gamma),
            np.empty((slots, n_rows), np.float32),
            np.full(n_rows, -1),
            np.full(slots, -1),
            np.zeros(1, int),
            np.empty(n_rows),
        )
        bounds = np.zeros((2, n_thresholds))
        ends = np.zeros((2, n_thresholds), int)
        self.work = SolverMemory(np.empty(len(row), int), self.dual.start.copy(), bounds, ends)

    def solve(self, cost: float, most_scans: int = _MOST_SCANS) -> bool:
        """Starts from the last solution, scaled to the new cost. False if steps ran out."""
        dual = self.dual
        for array in (dual.low, dual.high, dual.value, dual.multiplier, dual.score):
            array *= cost / self.cost
        self.cost = cost
        batch = max(1, 100_000 // len(dual.row))  # Ctrl-C waits for a call to end.
        return any(
            optimise(dual, self.cache, self.work, batch) for _ in range(0, most_scans, batch)
        )

    @property
    def coef(self) -> np.ndarray:
        return np.bincount(self.dual.row, self.dual.value, len(self.x))

    @property
    def thresholds(self) -> np.ndarray:
        return self.work.bounds.mean(axis=0)

    def centred_scores(self, x: np.ndarray) -> np.ndarray:
        """Scores less the mean threshold, which makes those of different machines comparable."""
        coef = self.coef
        return scores(x, self.x[coef != 0], coef[coef != 0], self.gamma) - self.thresholds.mean()
