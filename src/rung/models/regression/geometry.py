"""The posterior's mode and curvature, from which the sampler takes its start and its directions.

Nothing here need be exact: it decides how quickly the chains mix, and not what they sample.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from rung.core.cumulative import first_cuts
from rung.core.links import Link
from rung.models.regression.density import evaluate
from rung.models.regression.hamiltonian import Metric
from rung.models.regression.problem import RegressionProblem, Work
from rung.models.regression.sparse import SparseCholesky, factor_of, solve

_NUDGE = 1e-6
_FIRST_SD = 0.7
_MOST_NEWTON_STEPS = 50
# The groups' information is measured again before each of so many first steps.
_MEASURING_STEPS = 3
# No prior is much flatter than this.
_LEAST_CURVATURE = 1e-3


class Curvature(NamedTuple):
    """Minus the Hessian. Along each of the `directions`, a shared parameter moves by a standard
    deviation and the groups follow it. `of_groups` is for the groups' coordinates alone.
    """

    directions: np.ndarray
    of_groups: sparse.csc_array
    factor: SparseCholesky


def find_mode(problem: RegressionProblem, work: Work, link: Link) -> tuple[np.ndarray, Curvature]:
    """Also sets the problem's `information`. The result is near enough to start chains from.

    The coordinates' Jacobian stands in for the integral over the groups' effects, so this is about
    the mode of the Laplace approximation.
    """
    position = _first_position(problem, link)
    for done in range(_MOST_NEWTON_STEPS):
        if measuring := done < _MEASURING_STEPS and len(problem.start):
            _measure_information(problem, work, position)
        curvature = curvature_at(problem, work, position[None])
        height = evaluate(problem, work, position)
        gradient = work.gradient.copy()
        step = (curvature.directions @ gradient) @ curvature.directions
        of_groups = gradient[None, problem.n_shared :]
        step[problem.n_shared :] += solve(curvature.of_groups, curvature.factor, of_groups)[0]
        if gradient @ step < 0.5 and not measuring:
            break
        step /= max(1.0, np.abs(step[: problem.n_shared]).max() / 2)
        for _ in range(30):
            if evaluate(problem, work, position + step) > height:
                position = position + step
                break
            step /= 2
    return position, curvature


def curvature_at(
    problem: RegressionProblem, work: Work, positions: np.ndarray, root: np.ndarray | None = None
) -> Curvature:
    """The mean over the `positions`, by differences of the gradient.

    `root` gives the shared parameters' part of the directions, if that is known already.
    """
    n_shared = problem.n_shared
    columns = np.zeros((n_shared, problem.size))
    of_rows = np.zeros(len(problem.weight))
    for position in positions:
        of_rows += _row_curvature(problem, work, position) / len(positions)
        evaluate(problem, work, position)
        gradient = work.gradient.copy()
        for k in range(n_shared):
            if evaluate(problem, work, _nudged(position, k)) > -np.inf:
                columns[k] += (gradient - work.gradient) / (_NUDGE * len(positions))
    of_groups = _group_curvature(problem, work, positions.mean(axis=0), of_rows)
    factor = factor_of(of_groups)
    following = -solve(of_groups, factor, columns[:, n_shared:])
    if root is None:
        marginal = columns[:, :n_shared] + following @ columns[:, n_shared:].T
        values, vectors = np.linalg.eigh((marginal + marginal.T) / 2)
        root = (vectors / np.sqrt(np.maximum(np.abs(values), _LEAST_CURVATURE))).T
    return Curvature(np.hstack([root, root @ following]), of_groups, factor)


def balanced(
    problem: RegressionProblem, work: Work, curvature: Curvature, positions: np.ndarray
) -> Curvature:
    """With directions along which these draws and their gradients have the same covariance.

    Where the posterior is far from normal, that does better than the curvature alone.
    """
    directions, n_shared = curvature.directions, problem.n_shared
    slopes = np.empty((len(positions), n_shared))
    for slope, position in zip(slopes, positions, strict=True):
        evaluate(problem, work, position)
        slope[:] = directions @ work.gradient
    shared = positions[:, :n_shared] - positions[:, :n_shared].mean(axis=0)
    places = np.linalg.solve(directions[:, :n_shared].T, shared.T).T
    # Each direction is scaled alone first. Few draws can then add little but noise, and count less.
    scale = ((places.var(axis=0) + 1e-6) / (np.mean(slopes**2, axis=0) + 1e-6)) ** 0.25
    of_places, of_slopes = (
        values.T @ values + 4 * n_shared * np.eye(n_shared)
        for values in (places / scale, slopes * scale)
    )
    root = np.linalg.cholesky(of_places)
    values, vectors = np.linalg.eigh(root.T @ of_slopes @ root)
    return curvature._replace(directions=((root @ vectors) * values**-0.25).T * scale @ directions)


def metric_of(problem: RegressionProblem, curvature: Curvature) -> Metric:
    """Adds the directions that the factor misses: one grouping rises as another falls."""
    directions, of_groups, factor = curvature
    if len(set(problem.leader)) > 1:
        shifts = np.zeros((len(problem.start), len(problem.information)))
        for shift, start, n_groups in zip(shifts, problem.start, problem.n_groups, strict=True):
            shift[start : start + n_groups] = 1
        shifts = solve(of_groups, factor, shifts)
        values, vectors = np.linalg.eigh(shifts @ (of_groups @ shifts.T))
        kept = values > 1e-9 * values.max()
        shifts = (vectors[:, kept] / np.sqrt(values[kept])).T @ shifts
        # Each gets only the share of its variance that the factor lacks.
        upper = sparse.csr_array((factor.entry, factor.row, factor.column_start), of_groups.shape)
        seen = upper @ shifts.T + shifts.T / factor.inverse_diagonal[:, None]
        values, vectors = np.linalg.eigh(seen.T @ seen)
        slow = values > 1.2
        shifts = (vectors[:, slow] * np.sqrt(1 - 1 / values[slow])).T @ shifts
        directions = np.vstack([directions, np.pad(shifts, ((0, 0), (problem.n_shared, 0)))])
    return Metric(np.ascontiguousarray(directions), factor)


def _first_position(problem: RegressionProblem, link: Link) -> np.ndarray:
    position = np.zeros(problem.size)
    anchor = problem.anchor
    cuts = first_cuts(link, np.add.reduceat(problem.weight, problem.rank_start[:-1]))
    position[: len(cuts)] = np.insert(np.log(np.diff(cuts)), anchor, cuts[anchor])
    # About the least SD that the rows could show, at a typical curvature of a quarter for each.
    for component, member in enumerate(problem.member):
        information = np.bincount(member, problem.weight * problem.loading[component] ** 2) / 4
        softness = problem.softness[component] = max(float(information @ information), 1) ** -0.25
        raw = _FIRST_SD + softness * np.log(-np.expm1(-_FIRST_SD / softness))
        position[len(problem.precision) + component] = raw
    return position


def _nudged(position: np.ndarray, coordinate: int) -> np.ndarray:
    moved = position.copy()
    moved[coordinate] += _NUDGE
    return moved


def _row_curvature(problem: RegressionProblem, work: Work, position: np.ndarray) -> np.ndarray:
    """In each row's score. Raising the anchor is lowering every score."""
    evaluate(problem, work, position)
    slope = work.row_slope.copy()
    evaluate(problem, work, _nudged(position, problem.anchor))
    return np.maximum(work.row_slope - slope, 0) / _NUDGE


def _measure_information(problem: RegressionProblem, work: Work, position: np.ndarray) -> None:
    """Each group's, with smaller groups integrated out. `position` keeps its meaning, nearly."""
    of_rows = _row_curvature(problem, work, position)
    # With correlations, a component would be credited with what the rows say of another.
    uncorrelated = position.copy()
    uncorrelated[len(problem.precision) + len(problem.start) : problem.n_shared] = 0
    curvature = _group_curvature(problem, work, uncorrelated, of_rows)
    pivots = factor_of(curvature).inverse_diagonal ** -2.0
    own = np.empty(len(pivots))
    for component, start in enumerate(problem.start):
        own[start : start + problem.n_groups[component]] = work.root[component, component]
    growth = np.maximum(pivots / work.shrinkage**2, 1)
    problem.information[:] = (growth - 1) / np.maximum(own**2, 1e-12)
    position[problem.n_shared :] *= work.shrinkage * np.sqrt(growth)


def _group_curvature(
    problem: RegressionProblem, work: Work, position: np.ndarray, of_rows: np.ndarray
) -> sparse.csc_array:
    """Scores and innovations are linear in the groups' coordinates. A row for each of them holds
    its slopes, and the curvature is their weighted cross product.
    """
    n_components, n_rows = problem.member.shape
    n_effects = len(problem.information)
    if not n_components:
        return sparse.csc_array((0, 0))
    scores = np.zeros((n_components, n_rows))
    innovations = []
    for component, start in enumerate(problem.start):
        own = start + np.arange(problem.n_groups[component])
        unit = np.append(position[: problem.n_shared], np.zeros(n_effects))
        unit[problem.n_shared + own] = 1
        evaluate(problem, work, unit)
        scores[component] = np.sum(problem.loading * work.effect[problem.member], axis=0)
        # A group's coordinate moves only the innovations of itself and of groups within it.
        source = np.empty(n_effects, int)
        source[problem.member] = problem.member[component]
        moved = np.flatnonzero(work.innovation)
        innovations.append((work.innovation[moved], n_rows + moved, source[moved]))
    of_scores = (
        scores * np.sqrt(of_rows),
        np.tile(np.arange(n_rows), n_components),
        problem.member,
    )
    values, rows, columns = (
        np.concatenate([np.ravel(part) for part in parts])
        for parts in zip(of_scores, *innovations, strict=True)
    )
    slopes = sparse.csc_array((values, (rows, columns)), (n_rows + n_effects, n_effects))
    return sparse.csc_array(slopes.T @ slopes)
