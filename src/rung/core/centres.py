"""Distances between rows, and rows that stand for many."""

import numpy as np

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
    # scikit-learn's KMeans sums on OpenMP threads, whose number changes the last bits.
    from sklearn.cluster import kmeans_plusplus

    centres, _ = kmeans_plusplus(x, k, sample_weight=weight, random_state=int(rng.integers(2**31)))
    nearest = np.full(len(x), -1)
    for _ in range(30):
        before, nearest = nearest, squared_distances(x, centres).argmin(axis=1)
        if np.array_equal(before, nearest):
            break
        sums, mass = np.zeros_like(centres), np.bincount(nearest, weight, k)
        np.add.at(sums, nearest, x * weight[:, None])
        centres[mass > 0] = sums[mass > 0] / mass[mass > 0, None]
    return centres
