"""Distances between rows, and k-means centres."""

import numpy as np

from rung.runtime.parallel import one_openmp_thread

MOST_ROWS = 5000


def squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(row of a, row of b)."""
    out = a @ (-2 * b.T)
    out += np.einsum("ij,ij->i", a, a)[:, None]
    out += np.einsum("ij,ij->i", b, b)
    return np.maximum(out, 0, out=out)


def k_means(rng: np.random.Generator, x: np.ndarray, weight: np.ndarray, k: int) -> np.ndarray:
    """At most `k` centres: the distinct rows themselves where there are no more than that."""
    if len(x) > MOST_ROWS:
        counts = rng.multinomial(MOST_ROWS, weight / weight.sum())
        x, weight = x[counts > 0], counts[counts > 0]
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
