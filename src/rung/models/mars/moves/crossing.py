"""A Hamiltonian path on which a term is replaced whenever its coefficient crosses zero.

The scores do not jump at a crossing, and the reversed path would meet the same terms in the
opposite order, so the path is accepted as any other. docs/mars.md gives the coordinates.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from rung.models.mars.algebra import add_scaled, combine, dot, fill, project
from rung.models.mars.dials import decide, dials
from rung.models.mars.laws import counts, fixed_precision, scale_of
from rung.models.mars.likelihood import adopt, evaluate
from rung.models.mars.moves.undo import Undo, remember, restore
from rung.models.mars.problem import Problem
from rung.models.mars.sketch import Means, Sketch, gather
from rung.models.mars.state import LAPLACE, Point, Prior, Rows, Setup, State
from rung.models.mars.terms import draw_term
from rung.models.mars.workspace import aligned
from rung.runtime.compiled import inlined, inner

_LENGTH, _MOST_LEAPS, _TARGET = 1.7, 60, 0.7


class Path(NamedTuple):
    dials: np.ndarray  # (block,)
    place: np.ndarray  # (slot,)
    speed: np.ndarray  # (slot,)
    force: np.ndarray  # (slot,)
    overlap: np.ndarray  # (slot,), between the terms and the fixed slots.
    aside: np.ndarray  # (fixed slot,)
    on_sketch: np.ndarray  # (sampled row,)
    projector: np.ndarray  # (block, fixed slot, sampled row): regresses on the fixed slots.
    spread: np.ndarray  # (block, fixed slot, fixed slot): R, where R'R is their covariance.

    @classmethod
    def of(cls, problem: Problem, slots: int, n_sampled: int) -> "Path":
        n_blocks, n_fixed = problem.n_blocks, problem.prior.n_fixed
        return cls(
            dials(*["crossing"] * n_blocks),
            place=np.zeros(slots),
            speed=np.zeros(slots),
            force=np.zeros(slots),
            overlap=np.zeros(slots),
            aside=np.zeros(n_fixed),
            on_sketch=aligned(n_sampled),
            projector=aligned(n_blocks, n_fixed, n_sampled),
            spread=np.zeros((n_blocks, n_fixed, n_fixed)),
        )

    def adapt(self, prior: Prior, state: State, means: Means, sketch: Sketch) -> None:
        ridge = np.diag([fixed_precision(prior, state, slot) for slot in range(prior.n_fixed)])
        for block, curvature in enumerate(means.curvature):
            fixed = state.columns[block, : prior.n_fixed]
            sampled = fixed[:, sketch.row[block]] * sketch.root[block].astype(float)
            self.projector[block] = np.linalg.solve(sampled @ sampled.T + ridge, sampled)
            whole = fixed * np.sqrt(curvature, dtype=float)
            self.spread[block] = np.linalg.inv(np.linalg.cholesky(whole @ whole.T + ridge))


@inlined
def n_leaps(step: float) -> int:
    return min(int(_LENGTH / step) + 1, _MOST_LEAPS)


@inner
def cross(
    rng: Generator,
    rows: Rows,
    prior: Prior,
    state: State,
    point: Point,
    trial: Point,
    setup: Setup,
    sketch: Sketch,
    path: Path,
    undo: Undo,
    block: int,
    stop: np.ndarray,
) -> float:
    """One path in a block of one score. Returns the log likelihood, and leaves fresh slopes."""
    k, n_fixed, dial = state.size[block], prior.n_fixed, path.dials[block]
    columns, place, speed, moved = state.columns[block], path.place, path.speed, trial.coef[block]
    scale = scale_of(prior.law, state.rate[0])
    dial["step"] = min(dial["step"], 0.7)
    last, step = n_leaps(dial["step"]), dial["step"] * (0.6 + 0.6 * rng.random())
    here = there = _evaluate(rows, prior, setup, columns, k, point, block, path.aside)
    remember(state, undo, block)
    for j in range(k):
        moved[j], trial.gradient[block, j] = point.coef[block, j], point.gradient[block, j]
        speed[j], place[j] = rng.standard_normal(), moved[j] / scale
        if j >= n_fixed:
            gather(sketch, block, j, columns[j])
    _find_overlap(sketch, path, moved, block, k)
    for j in range(n_fixed):
        place[j] = moved[j] + path.overlap[j]
    log_accept = _energy(prior, state, path, moved, k) - here

    for leap in range(last + 1):
        _find_force(prior, state, trial, sketch, path, block, scale)
        add_scaled(step if 0 < leap < last else step / 2, path.force, speed, k)
        if leap == last:
            break
        for j in range(n_fixed, k):
            before, place[j] = place[j], place[j] + step * speed[j]
            moved[j] = scale * place[j]
            if before * place[j] < 0:
                undo.changed[j] = True
                if not draw_term(rng, rows, prior, state, block, j, place[j]):
                    log_accept = -np.inf
                gather(sketch, block, j, columns[j])
        for j in range(n_fixed):
            add_scaled(step * speed[j], path.spread[block, j], place, j + 1)
        _find_overlap(sketch, path, moved, block, k)
        for j in range(n_fixed):
            moved[j] = place[j] - path.overlap[j]
        there = _evaluate(rows, prior, setup, columns, k, trial, block, path.aside)
        if stop[0]:
            log_accept = -np.inf
            break

    if decide(rng, dial, log_accept + there - _energy(prior, state, path, moved, k), _TARGET):
        adopt(trial, point, k, block, block + 1)
        return there
    restore(rows, prior, state, undo, block)
    return here


@inner
def _evaluate(
    rows: Rows,
    prior: Prior,
    setup: Setup,
    columns: np.ndarray,
    k: int,
    point: Point,
    block: int,
    aside: np.ndarray,
) -> float:
    """`evaluate`, with the slopes that do not count set `aside`."""
    coef = point.coef[block]
    for j in range(prior.n_fixed):
        aside[j] = coef[j]
        coef[j] *= counts(prior, j, coef[j])
    total = evaluate(rows, setup, columns, k, point, block, block + 1)
    for j in range(prior.n_fixed):
        coef[j] = aside[j]
        point.gradient[block, j] *= counts(prior, j, coef[j])
    return total


@inner
def _find_overlap(sketch: Sketch, path: Path, coef: np.ndarray, block: int, k: int) -> None:
    """The coefficients with which the fixed slots would best imitate the sum of the terms."""
    n_fixed = path.projector.shape[1]
    combine(sketch.columns[block, n_fixed:], coef[n_fixed:], k - n_fixed, 0, path.on_sketch)
    fill(path.overlap, 0.0, n_fixed)
    project(path.projector[block], n_fixed, 0, path.on_sketch, path.overlap)


@inner
def _find_force(
    prior: Prior, state: State, trial: Point, sketch: Sketch, path: Path, block: int, scale: float
) -> None:
    """The slope of the log posterior along each speed."""
    k, n_fixed, gradient = state.size[block], prior.n_fixed, trial.gradient[block]
    force, overlap = path.force, path.overlap
    for j in range(n_fixed):
        overlap[j] = gradient[j] - fixed_precision(prior, state, j) * trial.coef[block, j]
        force[j] = dot(path.spread[block, j], overlap, j + 1)
    combine(path.projector[block], overlap, n_fixed, 0, path.on_sketch)
    fill(overlap, 0.0, k)
    project(sketch.columns[block, n_fixed:], k - n_fixed, 0, path.on_sketch, overlap[n_fixed:])
    for j in range(n_fixed, k):
        place = path.place[j]
        spring = (1.0 if place > 0 else -1.0) if prior.law == LAPLACE else place
        force[j] = scale * (gradient[j] - overlap[j]) - spring


@inner
def _energy(prior: Prior, state: State, path: Path, coef: np.ndarray, k: int) -> float:
    """Of the speeds and the prior."""
    total = dot(path.speed, path.speed, k) / 2
    for j in range(prior.n_fixed):
        total += fixed_precision(prior, state, j) * coef[j] ** 2 / 2
    for j in range(prior.n_fixed, k):
        total += abs(path.place[j]) if prior.law == LAPLACE else path.place[j] ** 2 / 2
    return total
