"""The functions that a formula may name. Each becomes data, and nothing in the text is run."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from formulae import expr

from rung.errors import no_such
from rung.formulas.syntax import Source, column_of, text_of
from rung.models.regression.design import OPERATIONS, Step
from rung.tables.text import as_text

# "center" and "scale" get their constants from the training rows.
_TRANSFORMS = {
    "I": (),
    "log": (Step("log"),),
    "log2": (Step("log", math.log(2)),),
    "log10": (Step("log", math.log(10)),),
    "log1p": (Step("add"), Step("log")),
    "sqrt": (Step("power", 0.5),),
    "exp": (Step("exp"),),
    "abs": (Step("abs"),),
    "center": (Step("center"),),
    "scale": (Step("center"), Step("scale")),
}
Shape = Literal["plain", "levels", "powers", "natural", "bspline", "missing"]
# Each curve's shape, the name of its size, and the least, default and greatest of that.
_CURVES: dict[str, tuple[Shape, str, int, int, int]] = {
    "poly": ("powers", "degree", 1, 1, 6),
    "ns": ("natural", "df", 1, 3, 20),
    "bs": ("bspline", "df", 3, 3, 20),
}
_CATEGORICAL = ("C", "factor")


@dataclass(frozen=True)
class Factor:
    """One column as a formula asks for it. A "plain" one is as the table has it.

    `size` is a curve's number of columns, and `reference` the level that others are set against.
    """

    name: str
    column: str
    steps: tuple[Step, ...] = ()
    shape: Shape = "plain"
    size: int = 1
    reference: str | None = None

    @property
    def needs_numbers(self) -> bool:
        return bool(self.steps) or self.shape in ("powers", "natural", "bspline")


def factor_of(source: Source, node: Any) -> Factor:
    """`node` is a column's name or a call."""
    function = column_of(node.callee) if isinstance(node, expr.Call) else None
    if function in _CATEGORICAL:
        column, reference = (
            column_of(node.args[0]) if node.args else None,
            _option(source, node, "ref"),
        )
        if column is None:
            raise source.error(f'{text_of(node)} needs a column, as in C(arm, ref="placebo").')
        level = None if reference is None else _level(source, reference)
        return Factor(column, column, shape="levels", reference=level)
    if function in _CURVES and node.args:
        shape, option, least, default, most = _CURVES[function]
        given = _option(source, node, option)
        size = default if given is None else _number(given)
        if size not in range(least, most + 1):
            raise source.error(f"{text_of(node)} needs a {option} from {least} to {most}.")
        inner = _transformed(source, node.args[0])
        return replace(inner, name=text_of(node), shape=shape, size=int(size or 0))
    return replace(_transformed(source, node), name=text_of(node))


def _option(source: Source, call: Any, name: str) -> Any:
    """The one argument after the column, given by name or by place."""
    option, *others = call.args[1:] or [None]
    named = isinstance(option, expr.Assign)
    if others or (named and column_of(option.name) not in (name, name.replace("ref", "reference"))):
        raise source.error(f"{text_of(call)} takes only a column and {name}=.")
    return option.value if named else option


def _level(source: Source, node: Any) -> str:
    if (
        isinstance(node, expr.Call)
        and column_of(node.callee) == "Treatment"
        and len(node.args) == 1
    ):
        (node,) = node.args
        node = node.value if isinstance(node, expr.Assign) else node
    value = node.value if isinstance(node, expr.Literal) else column_of(node) or _number(node)
    if value is None:
        raise source.error(f'{text_of(node)} is no level. Quote it, as in C(arm, ref="placebo").')
    return as_text(value)


def _number(node: Any) -> float | None:
    match node:
        case expr.Grouping():
            return _number(node.expression)
        case expr.Unary() if (value := _number(node.right)) is not None:
            return -value if node.operator.kind == "MINUS" else value
        case expr.Binary() if (left := _number(node.left)) is not None:
            right = _number(node.right)
            if right is not None and (step := _with_constant(node.operator.kind, right)):
                with np.errstate(all="ignore"):
                    result = float(OPERATIONS[step.operation](np.array(left), step.constant))
                return result if math.isfinite(result) else None
        case expr.Literal() if type(node.value) in (int, float) and abs(node.value) < 1e300:
            return float(node.value)
    return None


def _transformed(source: Source, node: Any) -> Factor:
    """Arithmetic on one column."""
    if (column := column_of(node)) is not None:
        return Factor(column, column)
    if isinstance(node, expr.Grouping):
        return _transformed(source, node.expression)
    argument, steps = _outer_steps(source, node)
    inner = _transformed(source, argument)
    return replace(inner, steps=inner.steps + steps)


def _outer_steps(source: Source, node: Any) -> tuple[Any, tuple[Step, ...]]:
    """The argument of the node's last operation, and that operation."""
    if isinstance(node, expr.Call):
        name, known = text_of(node.callee), [*_TRANSFORMS, *_CURVES, *_CATEGORICAL]
        if name not in known:
            raise source.error(str(no_such("function", name, known)))
        if name in _TRANSFORMS and len(node.args) == 1:
            return node.args[0], _TRANSFORMS[name]
    elif isinstance(node, expr.Unary):
        sign = Step("multiply", -1.0 if node.operator.kind == "MINUS" else 1.0)
        return node.right, (sign,)
    elif isinstance(node, expr.Binary):
        kind, left, right = node.operator.kind, _number(node.left), _number(node.right)
        if right is not None and (step := _with_constant(kind, right)):
            return node.left, (step,)
        if left is not None and kind in ("PLUS", "MINUS", "STAR", "SLASH"):
            first = {"MINUS": (Step("multiply", -1.0),), "SLASH": (Step("power", -1.0),)}
            last = Step("add" if kind in ("PLUS", "MINUS") else "multiply", left)
            return node.right, (*first.get(kind, ()), last)
    raise source.error(
        f"{text_of(node)} cannot be worked out. A transform takes one column and numbers, as in "
        "log(dose + 1). Make anything else a column of the table."
    )


def _with_constant(kind: str, constant: float) -> Step | None:
    return {
        "PLUS": Step("add", constant),
        "MINUS": Step("add", -constant),
        "STAR": Step("multiply", constant),
        "SLASH": Step("multiply", 1 / constant) if abs(constant) > 1e-300 else None,
        "STAR_STAR": Step("power", constant),
    }.get(kind)
