"""Checks that a record's shapes and values are ones that a fit could have given.

Prediction trusts its arrays, and compiled kernels do not check indices. So a model file that is
wrong must be stopped by these checks, when it is opened.
"""

import sys

import numpy as np

# Far above any fitted weight, yet low enough that a product of several cannot overflow.
LARGE = 1e30
FINITE = sys.float_info.max
# The least number above 0.
POSITIVE = 5e-324


class Unsound(Exception):
    """A record that no fit could have given. The message says which part, and why."""


def require(holds: bool | np.bool_, fault: str) -> None:
    if not holds:
        raise Unsound(fault)


def check_shape(name: str, values: np.ndarray, shape: tuple[int, ...]) -> None:
    require(values.shape == shape, f"{name} should have shape {shape}, not {values.shape}")


def check_range(
    name: str, values: np.ndarray | float, low: float = -LARGE, high: float = LARGE
) -> None:
    """Refuses NaN too."""
    array = np.asarray(values)
    if array.size and not low <= float(array.min()) <= float(array.max()) <= high:
        worst = array.max() if low <= float(array.min()) else array.min()
        raise Unsound(f"{name} cannot be {worst}")


def check_array(
    name: str, values: np.ndarray, shape: tuple[int, ...], low: float = -LARGE, high: float = LARGE
) -> None:
    check_shape(name, values, shape)
    check_range(name, values, low, high)


def check_rising(name: str, values: np.ndarray, shape: tuple[int, ...]) -> None:
    """Along the last axis, where neighbours may be equal."""
    check_array(name, values, shape)
    require((np.diff(values) >= 0).all(), f"{name} are out of order")


def check_standardising(centre: np.ndarray | float, scale: np.ndarray | float) -> None:
    """An input's own units may be of any size, so only the ratio of the two is bounded."""
    check_range("an input's centre", centre, -FINITE, FINITE)
    check_range("an input's scale", scale, POSITIVE, FINITE)
    with np.errstate(over="ignore"):
        check_range("an input's centre over its scale", np.divide(centre, scale), -FINITE, FINITE)
