"""The prior covariance."""

import numpy as np

from rung.core.centres import squared_distances


def kernel(a: np.ndarray, b: np.ndarray, amplitude: float) -> np.ndarray:
    """Squared exponential, for rows already divided by their length scales."""
    out = squared_distances(a, b)
    out *= -0.5
    np.exp(np.maximum(out, -60, out=out), out=out)
    out *= amplitude**2
    return out
