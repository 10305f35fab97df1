"""From encoded inputs to the columns of a formula. These records hold data, and never code."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from rung.core.features import UNBOUNDED
from rung.core.soundness import FINITE, check_array, check_range, check_shape, require
from rung.errors import RungError

# Each takes the values and one constant.
OPERATIONS: Mapping[str, Callable[[np.ndarray, float], Any]] = {
    "add": np.add,
    "multiply": np.multiply,
    "power": np.power,
    "log": lambda values, unit: np.log(values) / unit,
    "exp": lambda values, _: np.exp(values),
    "abs": lambda values, _: np.abs(values),
    # A comparison gives 1 or 0, and keeps a gap.
    "above": lambda values, limit: (values > limit) + 0 * values,
    "below": lambda values, limit: (values < limit) + 0 * values,
    "equal": lambda values, limit: (values == limit) + 0 * values,
}

Basis = Literal["powers", "natural", "bspline", "levels", "missing", "offset", "ordered"]


@dataclass(frozen=True)
class Step:
    operation: str
    constant: float = 1.0


@dataclass(frozen=True)
class Variable:
    """The input numbered `source`, after some `steps`, as one column or several.

    `points` are the exponents of "powers", a spline's knots, or the values that "levels" mark,
    where NaN marks a missing one. "ordered" marks each but the first of its rising `points`, and
    runs straight between them. An "offset" is a first power whose effect is fixed. `fill` is each
    column's value for any other missing input, and for a level not in `points`. `name` is for
    messages.
    """

    name: str
    source: int
    steps: tuple[Step, ...]
    basis: Basis
    points: np.ndarray
    fill: np.ndarray

    def values(self, x: np.ndarray) -> np.ndarray:
        given = values = x[:, self.source]
        with np.errstate(all="ignore"):
            for step in self.steps:
                values = OPERATIONS[step.operation](values, step.constant)
        if self.steps and (bad := ~np.isfinite(values) & ~np.isnan(given)).any():
            raise RungError(
                f"{self.name} is not defined where its column is {given[bad][0]:g}. Correct that "
                "value or mark it as missing, or use another transform, such as log(x + 1)."
            )
        return values

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(row, column)."""
        values = self.values(x)[:, None]
        unknown = np.isnan(values)
        if self.basis == "missing":
            return 1.0 * unknown
        if self.basis == "levels":
            columns = (values == self.points) | (unknown & np.isnan(self.points))
            return np.where(columns.any(axis=1, keepdims=True), columns, self.fill)
        if self.basis in ("powers", "offset"):
            with np.errstate(over="ignore"):
                columns = values**self.points
        elif self.basis == "ordered":
            passed = np.clip((values - self.points[:-1]) / np.diff(self.points), 0, 1)
            columns = -np.diff(passed, append=0)
        else:
            columns = self._spline(np.nan_to_num(values[:, 0]))
        return np.where(unknown, self.fill, columns)

    @cached_property
    def spline(self) -> tuple[np.ndarray, Any]:
        """The knots, scaled to run from 0 to 1, and SciPy's spline of all the columns on those.

        Every column is 0 at the first knot. A natural spline's coefficients are its heights at the
        other knots.
        """
        from scipy.interpolate import BSpline, CubicSpline  # Only now, since they are slow to load.

        knots = (self.points - self.points[0]) / np.ptp(self.points)
        if self.basis == "natural":
            return knots, CubicSpline(knots, np.eye(len(knots))[:, 1:], bc_type="natural")
        return knots, BSpline(np.pad(knots, 3, "edge"), np.eye(len(knots) + 2)[:, 1:], 3)

    def _spline(self, values: np.ndarray) -> np.ndarray:
        """Cubic, and straight beyond the outer knots."""
        _, spline = self.spline
        values = (values - self.points[0]) / np.ptp(self.points)
        inside = np.clip(values, 0, 1)
        return spline(inside) + np.clip(values - inside, -1e30, 1e30)[:, None] * spline(inside, 1)

    def check(self, n_inputs: int) -> None:
        require(self.source < n_inputs, "a term is of an input that there is not")
        check_range(
            "a transform's constant", np.array([s.constant for s in self.steps]), -FINITE, FINITE
        )
        more = {"natural": -1, "ordered": -1, "bspline": 1}.get(self.basis, 0)
        width = 1 if self.basis == "missing" else len(self.points) + more
        check_array("a term's typical value", self.fill, (width,), -FINITE, FINITE)
        if self.basis in ("powers", "offset"):
            require(np.isin(self.points, np.arange(1, 11)).all(), "a power is out of range")
        elif self.basis in ("natural", "bspline", "ordered"):
            check_range("a knot", self.points, -FINITE / 2, FINITE / 2)
            gaps = np.diff(self.points)
            require(len(gaps) > 0 and gaps.min() > 1e-12 * gaps.sum(), "knots are out of order")


@dataclass(frozen=True)
class Design:
    """Each column is a product of columns of the `variables`, and has one of the `names`.

    `factors` is (column, factor), and counts all the variables' columns from 1. 0 stands for 1.
    The priors are on the standardised columns, which are (raw - `centre`) @ `transform`.
    """

    variables: tuple[Variable, ...]
    factors: np.ndarray
    names: tuple[str, ...]
    centre: np.ndarray
    transform: np.ndarray

    def __len__(self) -> int:
        return len(self.names)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(row, column), standardised."""
        with np.errstate(over="ignore", invalid="ignore"):
            standard = (products(self.variables, self.factors, x) - self.centre) @ self.transform
        return np.clip(np.nan_to_num(standard), -UNBOUNDED, UNBOUNDED)

    @property
    def sources(self) -> set[int]:
        return {variable.source for variable in self.variables}

    def columns_of(self, basis: Basis) -> list[np.ndarray]:
        """The columns of each variable of this basis, which must be in no interaction."""
        sizes = [1, *(len(each.fill) for each in self.variables)]
        owner = np.repeat(np.arange(-1, len(self.variables)), sizes)[self.factors[:, 0]]
        own = [k for k in np.unique(owner) if k >= 0 and self.variables[k].basis == basis]
        return [np.flatnonzero(owner == k) for k in own]

    def check(self, n_inputs: int) -> None:
        for variable in self.variables:
            variable.check(n_inputs)
        n_factors = sum(len(variable.fill) for variable in self.variables)
        check_shape("the terms' factors", self.factors[:, :1], (len(self), 1))
        check_range("a term's factor", self.factors, 0, n_factors)
        check_array("the terms' centres", self.centre, (len(self),), -FINITE, FINITE)
        check_array("the terms' scales", self.transform, (len(self), len(self)), -FINITE, FINITE)


def products(variables: tuple[Variable, ...], factors: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The raw (row, column) of a `Design`."""
    columns = np.hstack([np.ones((len(x), 1)), *(variable(x) for variable in variables)])
    out = columns[:, factors[:, 0]]
    for factor in factors.T[1:]:
        out *= columns[:, factor]
    return out
