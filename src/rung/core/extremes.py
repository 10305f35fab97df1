"""Finding the few values that lie so far from the rest that they would set a column's scale."""

import numpy as np

from rung.core.data import weighted_moments, weighted_quantiles

# The most of a column's weight that can be extreme.
_MOST_SHARE = 0.1
# In distance from the median, a value is extreme if it is `_GAP` times as far as the next one, or
# `_FAR` times as far as all but `_MOST_SHARE` of the values.
_GAP = 4.0
_FAR = 50.0
# They are left alone unless they multiply the standard deviation by this much.
_INFLATION = 1.2


def usual_range(values: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """The least and the greatest of the values that are not extreme. None may be missing."""
    whole = float(values.min()), float(values.max())
    mean, spread = weighted_moments(values, weight)
    if not spread:
        return whole
    # Most columns have too little of their variance in the tails, and so need no sorting.
    squares = (values / spread - mean / spread) ** 2
    if np.average(squares * (squares > 2.2**2), weights=weight) < 0.25:
        return whole
    median = weighted_quantiles(values, weight, np.array([0.5]))[0]
    distance = np.abs(values / 2 - median / 2)  # Halved, so that it cannot overflow.
    usual = distance <= _fence(distance[distance > 0], weight[distance > 0])
    if spread / _INFLATION < weighted_moments(values[usual], weight[usual])[1]:
        return whole
    return float(values[usual].min()), float(values[usual].max())


def _fence(distance: np.ndarray, weight: np.ndarray) -> float:
    """The greatest usual distance, among those above 0: a column may be mostly zeros."""
    ordinary = weighted_quantiles(distance, weight, np.array([1 - _MOST_SHARE]))[0]
    tail = np.log(outer := np.unique(distance[distance >= ordinary]))
    # A long tail, such as that of incomes, has wider gaps the further out it has come.
    gap = np.diff(tail) > np.maximum(np.log(_GAP), tail[:-1] - tail[0])
    beyond = gap | (tail[1:] - tail[0] > np.log(_FAR))
    return float(outer[beyond.argmax()] if beyond.any() else outer[-1])
