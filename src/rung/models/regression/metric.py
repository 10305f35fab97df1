"""The sampler's start and its metric, from the posterior's mode and curvature.

The few shared parameters get dense directions, along which the groups follow them. The many groups
get a sparse Cholesky factor. Nothing here need be exact: it decides how quickly the chains mix, and
not what they sample.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from rung.models.regression.density import evaluate
from rung.models.regression.problem import DensityWorkspace, RegressionProblem, padded_zeros
from rung.runtime.compiled import compiled, inner

# The step of a finite difference.
_NUDGE = 1e-6
_FIRST_SD = 0.7
_MOST_NEWTON_STEPS = 50
# The groups' information is measured again before each of so many first steps.
_MEASURING_STEPS = 3
# No prior is much flatter than this.
_LEAST_CURVATURE = 1e-3
# Dropping entries can make a pivot negative. It is kept at this share of the diagonal or more.
_LEAST_PIVOT = 1e-9


class SparseCholesky(NamedTuple):
    """A lower triangle by columns. The diagonal is apart from the entries, and inverted."""

    column_start: np.ndarray
    row: np.ndarray
    entry: np.ndarray
    inverse_diagonal: np.ndarray


class Metric(NamedTuple):
    """How the momenta move a position. A good metric makes a unit of each one standard deviation.

    There is a momentum for each of the (direction, coordinate) `directions`, and one for each
    group's coordinate, which acts through the inverse of the `factor`'s transpose. Any metric gives
    the same posterior, even one with more momenta than coordinates.
    """

    directions: np.ndarray
    factor: SparseCholesky


class _Curvature(NamedTuple):
    """Minus the Hessian: as `directions` like a metric's, and as a matrix `of_groups` alone."""

    directions: np.ndarray
    of_groups: sparse.csc_array
    factor: SparseCholesky


def find_start(
    problem: RegressionProblem, rngs: list[np.random.Generator]
) -> tuple[list[np.ndarray], Metric]:
    """A position near the mode for each of the `rngs`. Also sets the problem's `information`.

    The coordinates' Jacobian stands in for the integral over the groups' effects, so that is about
    the mode of the Laplace approximation.
    """
    work = DensityWorkspace.of(problem)
    position = _first_position(problem)
    for done in range(_MOST_NEWTON_STEPS):
        if measuring := done < _MEASURING_STEPS and len(problem.start):
            _measure_information(problem, work, position)
        curvature = _curvature_at(problem, work, position[None])
        log_density = evaluate(problem, work, position)
        gradient = work.gradient.copy()
        step = (curvature.directions @ gradient) @ curvature.directions
        of_groups = gradient[None, problem.n_shared :]
        step[problem.n_shared :] += _solve(curvature.of_groups, curvature.factor, of_groups)[0]
        if gradient @ step < 0.5 and not measuring:
            break
        step /= max(1.0, np.abs(step[: problem.n_shared]).max() / 2)
        for _ in range(30):
            if evaluate(problem, work, position + step) > log_density:
                position = position + step
                break
            step /= 2
    starts = [padded_zeros(problem.size) for _ in rngs]
    for start, rng in zip(starts, rngs, strict=True):
        # With every group at its mode, a step's errors would all have one sign, and add up.
        _scatter(curvature.factor, rng.standard_normal(out=start[problem.n_shared :]))
        start += position
    return starts, _metric_of(problem, curvature)


def learn_metric(
    problem: RegressionProblem, old: Metric, positions: np.ndarray, few: np.ndarray
) -> Metric:
    """From the mean curvature at a `few` of these (draw, coordinate) `positions`.

    Its directions are then chosen to give the positions and their gradients the same covariance.
    Where the posterior is far from normal, that does better than the curvature alone.
    """
    work = DensityWorkspace.of(problem)
    n_shared = problem.n_shared
    curvature = _curvature_at(problem, work, few, old.directions[:n_shared, :n_shared])
    directions = curvature.directions
    slopes = np.empty((len(positions), n_shared))
    for slope, position in zip(slopes, positions, strict=True):
        evaluate(problem, work, position)
        slope[:] = directions @ work.gradient
    shared = positions[:, :n_shared] - positions[:, :n_shared].mean(axis=0)
    whitened = np.linalg.solve(directions[:, :n_shared].T, shared.T).T
    # Each direction is scaled alone first. Few draws can then add little but noise, and count less.
    scale = ((whitened.var(axis=0) + 1e-6) / (np.mean(slopes**2, axis=0) + 1e-6)) ** 0.25
    of_draws, of_slopes = (
        values.T @ values + 4 * n_shared * np.eye(n_shared)
        for values in (whitened / scale, slopes * scale)
    )
    root = np.linalg.cholesky(of_draws)
    values, vectors = np.linalg.eigh(root.T @ of_slopes @ root)
    directions = ((root @ vectors) * values**-0.25).T * scale @ directions
    return _metric_of(problem, curvature._replace(directions=directions))


def shared_curvature(
    problem: RegressionProblem, work: DensityWorkspace, position: np.ndarray
) -> np.ndarray:
    """(shared parameter, coordinate): minus the Hessian, by differences of the gradient."""
    columns = np.zeros((problem.n_shared, problem.size))
    evaluate(problem, work, position)
    gradient = work.gradient.copy()
    for k in range(problem.n_shared):
        if evaluate(problem, work, _nudged(position, k)) > -np.inf:
            columns[k] = (gradient - work.gradient) / _NUDGE
    return columns


def _curvature_at(
    problem: RegressionProblem,
    work: DensityWorkspace,
    positions: np.ndarray,
    root: np.ndarray | None = None,
) -> _Curvature:
    """The mean over the `positions`.

    `root` gives the shared parameters' part of the directions, if that is known already.
    """
    n_shared = problem.n_shared
    columns = np.zeros((n_shared, problem.size))
    of_rows = np.zeros(len(problem.weight))
    for position in positions:
        of_rows += _row_curvature(problem, work, position) / len(positions)
        columns += shared_curvature(problem, work, position) / len(positions)
    of_groups = _group_curvature(problem, work, positions.mean(axis=0), of_rows)
    factor = _factor_of(of_groups)
    following = -_solve(of_groups, factor, columns[:, n_shared:])
    if root is None:
        marginal = columns[:, :n_shared] + following @ columns[:, n_shared:].T
        values, vectors = np.linalg.eigh((marginal + marginal.T) / 2)
        root = (vectors / np.sqrt(np.maximum(np.abs(values), _LEAST_CURVATURE))).T
    return _Curvature(np.hstack([root, root @ following]), of_groups, factor)


def _metric_of(problem: RegressionProblem, curvature: _Curvature) -> Metric:
    """Adds the directions that the factor misses: one grouping rises as another falls."""
    directions, of_groups, factor = curvature
    if len(set(problem.term_start)) > 1:
        shifts = np.zeros((len(problem.start), len(problem.information)))
        for shift, start, n_groups in zip(shifts, problem.start, problem.n_groups, strict=True):
            shift[start : start + n_groups] = 1
        shifts = _solve(of_groups, factor, shifts)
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


def _first_position(problem: RegressionProblem) -> np.ndarray:
    position = np.zeros(problem.size)
    anchor = problem.anchor
    cuts = problem.first_cuts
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


def _row_curvature(
    problem: RegressionProblem, work: DensityWorkspace, position: np.ndarray
) -> np.ndarray:
    """In each row's score. Raising the anchor is lowering every score."""
    evaluate(problem, work, position)
    slope = work.row_slope.copy()
    evaluate(problem, work, _nudged(position, problem.anchor))
    return np.maximum(work.row_slope - slope, 0) / _NUDGE


def _measure_information(
    problem: RegressionProblem, work: DensityWorkspace, position: np.ndarray
) -> None:
    """Each group's, with smaller groups integrated out. `position` keeps its meaning, nearly."""
    of_rows = _row_curvature(problem, work, position)
    # With correlations, a component would be credited with what the rows say of another.
    uncorrelated = position.copy()
    uncorrelated[len(problem.precision) + len(problem.start) : problem.n_shared] = 0
    curvature = _group_curvature(problem, work, uncorrelated, of_rows)
    pivots = _factor_of(curvature).inverse_diagonal ** -2.0
    own = np.empty(len(pivots))
    for component, start in enumerate(problem.start):
        own[start : start + problem.n_groups[component]] = work.root[component, component]
    growth = np.maximum(pivots / work.shrinkage**2, 1)
    problem.information[:] = (growth - 1) / np.maximum(own**2, 1e-12)
    position[problem.n_shared :] *= work.shrinkage * np.sqrt(growth)


def _group_curvature(
    problem: RegressionProblem, work: DensityWorkspace, position: np.ndarray, of_rows: np.ndarray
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


# --------------------------------------------------------------------------------------------------
# An incomplete Cholesky factor, which has entries only where the matrix has them. It is exact for
# one grouping and for nested ones. SciPy has only incomplete LU, which is not symmetric.


def _factor_of(matrix: sparse.csc_array) -> SparseCholesky:
    """`matrix` is symmetric and positive definite."""
    column = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    below = matrix.indices > column
    diagonal = matrix.diagonal()
    starts = np.searchsorted(column[below], np.arange(len(diagonal) + 1))
    rows = matrix.indices[below].astype(np.uint32)
    factor = SparseCholesky(starts.astype(np.uint64), rows, matrix.data[below], diagonal.copy())
    _eliminate(factor, diagonal, np.zeros(len(diagonal)))
    return factor


@compiled
def _eliminate(factor: SparseCholesky, diagonal: np.ndarray, column: np.ndarray) -> None:
    start, row, entry, pivots = factor
    for j in range(len(pivots)):
        pivot = pivots[j] if pivots[j] > _LEAST_PIVOT * diagonal[j] else diagonal[j]
        pivots[j] = 1 / np.sqrt(pivot)
        for at in range(start[j], start[j + 1]):
            entry[at] *= pivots[j]
            column[row[at]] = entry[at]
        for at in range(start[j], start[j + 1]):
            later = row[at]
            pivots[later] -= entry[at] ** 2
            for other in range(start[later], start[later + 1]):
                entry[other] -= entry[at] * column[row[other]]
        for at in range(start[j], start[j + 1]):
            column[row[at]] = 0.0


@inner
def solve_lower(factor: SparseCholesky, values: np.ndarray) -> None:
    """In place."""
    start, row, entry, inverse = factor
    for j in range(len(values) if len(entry) else 0):
        value = values[j] * inverse[j]
        for at in range(start[j], start[j + 1]):
            values[row[at]] -= entry[at] * value
    for j in range(len(values)):
        values[j] *= inverse[j]


@inner
def solve_upper(factor: SparseCholesky, values: np.ndarray) -> None:
    """In place, with the transpose."""
    start, row, entry, inverse = factor
    if not len(entry):
        for j in range(len(values)):
            values[j] *= inverse[j]
        return
    for j in range(len(values) - 1, -1, -1):
        value = values[j]
        for at in range(start[j], start[j + 1]):
            value -= entry[at] * values[row[at]]
        values[j] = value * inverse[j]


@compiled
def _solve_each(factor: SparseCholesky, vectors: np.ndarray) -> None:
    for k in range(len(vectors)):
        solve_lower(factor, vectors[k])
        solve_upper(factor, vectors[k])


@compiled
def _scatter(factor: SparseCholesky, normals: np.ndarray) -> None:
    """In place, gives standard normals about the covariance that is the matrix's inverse."""
    solve_upper(factor, normals)


def _solve(matrix: sparse.csc_array, factor: SparseCholesky, vectors: np.ndarray) -> np.ndarray:
    """To about four digits, for all (vector, entry) at once, by conjugate gradients."""
    solution = np.zeros(vectors.shape)
    residual = np.array(vectors, order="C")
    direction = solution
    before = np.ones((len(vectors), 1))
    first = None
    for _ in range(200):
        smoothed = padded_zeros(residual.shape)
        smoothed[:] = residual
        _solve_each(factor, smoothed)
        size = np.sum(residual * smoothed, axis=1, keepdims=True) + 1e-300
        first = size if first is None else first
        if (size <= 1e-8 * first + 1e-200).all():
            break
        direction = smoothed + size / before * direction
        before = size
        image = (matrix @ direction.T).T
        step = size / (np.sum(direction * image, axis=1, keepdims=True) + 1e-300)
        solution = solution + step * direction
        residual -= step * image
    return solution
