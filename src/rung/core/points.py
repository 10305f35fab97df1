"""Synthetic points on which a kernel can rest, so that a model need keep no one's row."""

from collections.abc import Callable

import numpy as np
from scipy.linalg.lapack import dpstrf, dtrtri

from rung.core.data import FEWEST_HOLDERS, row_hashes
from rung.runtime.parallel import blocks, one_openmp_thread

MOST_ROWS = 5000

ROWS_A_MEAN = 5
# A random point lies between these multiples of a typical row's distance from its mean.
_SPREADS = (0.5, 2.0)
# A mean takes at most so many rows from one group, and so draws on at least three groups.
_MOST_OF_A_GROUP = 2
_MOST_ROWS = 15_000
_MOST_K_MEANS = 400


def squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The squared Euclidean distances, as (row of a, row of b)."""
    out = a @ (-2 * b.T)
    out += np.einsum("ij,ij->i", a, a)[:, None]
    out += np.einsum("ij,ij->i", b, b)
    return np.maximum(out, 0, out=out)


def k_means(rng: np.random.Generator, x: np.ndarray, weight: np.ndarray, k: int) -> np.ndarray:
    """At most `k` centres: the distinct rows themselves where there are no more than that."""
    if len(x) > MOST_ROWS:
        counts = rng.multinomial(MOST_ROWS, weight / weight.sum())
        x = x[counts > 0]
        weight = counts[counts > 0]
    if x.shape[1] == 0:
        return x[:1]
    x, copy_of = np.unique(x, axis=0, return_inverse=True)
    weight = np.bincount(copy_of.ravel(), weight)
    if len(x) <= k:
        return x
    from sklearn.cluster import KMeans

    search = KMeans(k, n_init=1, max_iter=30, tol=0, random_state=int(rng.integers(2**31)))
    # The number of OpenMP threads would change the last bits of the centres.
    with one_openmp_thread():
        return search.fit(x, sample_weight=weight).cluster_centers_


def means_of_rows(
    rng: np.random.Generator, x: np.ndarray, group: np.ndarray | None, most: int
) -> np.ndarray:
    """At most `most` means, each of five distinct rows that lie close together.

    No row is in two, so the rows cannot be solved for. The five get slightly unequal weights, or
    on a grid their mean would often be the middle one. Fewer than five rows give no point.
    """
    rows = rng.permutation(np.unique(row_hashes(x), return_index=True)[1])[:_MOST_ROWS]
    x = x[rows]
    size = min(most, len(rows) // ROWS_A_MEAN)
    group = rows if group is None or len(np.unique(group)) < FEWEST_HOLDERS else group[rows]
    if not size:
        return x[:0]
    seeds = k_means(rng, x, np.ones(len(x)), size) if size <= _MOST_K_MEANS else x[:size]
    taken = np.zeros(len(x), bool)
    means = []
    for part in blocks(len(seeds), len(x)):
        for distances in squared_distances(seeds[part], x):
            distances[taken] = np.inf
            if (five := _nearest_five(distances, group)) is not None:
                taken[five] = True
                means.append(np.average(x[five], axis=0, weights=rng.uniform(3, 4, len(five))))
    return np.array(means).reshape(len(means), x.shape[1])


def _nearest_five(distances: np.ndarray, group: np.ndarray) -> list[int] | None:
    """Rows that may not be taken are infinitely far. `distances` is written over."""
    five: list[int] = []
    while len(five) < ROWS_A_MEAN:
        row = int(distances.argmin())
        if np.isinf(distances[row]):
            return None
        five.append(row)
        distances[row] = np.inf
        if np.count_nonzero(group[five] == group[row]) == _MOST_OF_A_GROUP:
            distances[group == group[row]] = np.inf
    return five


def are_means(centres: np.ndarray, x: np.ndarray, group: np.ndarray | None) -> bool:
    """Whether each of these k-means centres is as far from being a row as `means_of_rows` are."""
    distances = squared_distances(x, centres)
    nearest = distances.argmin(axis=1)

    def fewest(kinds: np.ndarray) -> int:
        codes = np.unique(kinds, return_inverse=True)[1]
        return int(np.bincount(np.unique([nearest, codes], axis=1)[0], None, len(centres)).min())

    in_groups = group is None or fewest(group) >= FEWEST_HOLDERS
    return bool(in_groups and fewest(row_hashes(x)) >= ROWS_A_MEAN and distances.min() > 1e-9)


def synthetic_points(
    rng: np.random.Generator, x: np.ndarray, group: np.ndarray | None, size: int
) -> np.ndarray:
    """`size` points: `means_of_rows`, and then random ones, spread around those as the rows are."""
    found = means_of_rows(rng, x, group, size)
    if len(found) == size:
        return found
    means = found if len(found) else x.mean(axis=0, keepdims=True)
    some = x[:: 1 + len(x) // 2000]
    gaps = some - means[squared_distances(some, means).argmin(axis=1)]
    variances, axes = np.linalg.eigh(gaps.T @ gaps / len(gaps))
    # With more columns than rows, the span of the points would give away that of the rows.
    if lesser := max(len(variances) - len(means), 0):
        variances[:lesser] = variances[:lesser].mean()
    around = means[np.resize(np.arange(len(means)), size - len(found))]
    noise = rng.standard_normal(around.shape) * rng.uniform(*_SPREADS, (len(around), 1))
    return np.concatenate([found, around + noise @ (axes * np.sqrt(variances.clip(0)) @ axes.T)])


def spanning(
    points: np.ndarray, kernel: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """As few of the `points` as span the kernel at all of them, and a whitening matrix.

    The functions `kernel(x, those) @ whitening` are orthonormal in the kernel's space.
    """
    gram = kernel(points, points)
    chosen, factor = pivoted_cholesky(gram, 1e-7 * gram[0, 0])
    inverse = dtrtri(factor, lower=True)[0]
    return points[chosen], np.ascontiguousarray(inverse.T)


def pivoted_cholesky(gram: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows that leave no other a variance above `tolerance`, and their block's lower factor."""
    factor, pivots, rank, _ = dpstrf(gram, tol=tolerance, lower=True)
    return pivots[:rank] - 1, np.tril(factor[:rank, :rank])
