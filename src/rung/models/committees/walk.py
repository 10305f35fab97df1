"""The kernel that takes rows down decision trees."""

import numpy as np

from rung.runtime.compiled import compiled


@compiled
def add_leaves(
    phi: np.ndarray,
    roots: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    right: np.ndarray,
    first: np.ndarray,
    label: np.ndarray,
    value: np.ndarray,
    work: np.ndarray,
    out: np.ndarray,
) -> None:
    """Adds to (row, class) the values of the leaves that the rows reach. See `Trees`.

    A block of rows takes each step together and without branches, which a processor could not
    predict. `work` is (2, rows in a block). Indices are unsigned, so that none is tested for sign.
    """
    at = work[0]
    moving = work[1]
    for start in range(0, len(phi), len(at)):
        rows = phi[start : start + len(at)]
        sums = out[start : start + len(at)]
        for root in roots:
            for row in range(len(rows)):
                at[row] = root
                moving[row] = row
            n_moving = len(rows) if feature[root] >= 0 else 0
            while n_moving:
                n_still = np.uint64(0)
                for place in range(n_moving):
                    own = moving[np.uint64(place)]
                    node = at[own]
                    high = rows[own, np.uint32(feature[node])] > threshold[node]
                    node = np.uint32(node + 1 + high * (right[node] - node - 1))
                    at[own] = node
                    moving[n_still] = own
                    n_still += np.uint64(feature[node] >= 0)
                n_moving = np.int64(n_still)  # type: ignore[assignment]
            for row in range(len(rows)):
                for entry in range(first[at[row]], first[at[row] + 1]):
                    sums[row, np.uint32(label[entry])] += value[entry]
