"""From a formula's tree to its terms, as R and lme4 read them.

A term is a product of factors. A factor is one column, with any transforms, as a number, a curve or
a set of levels. The functions that a formula names become data, and nothing in its text is run.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from rung.errors import RungError, no_such
from rung.formulas.syntax import (
    POWER,
    Bracketed,
    Call,
    Constant,
    Expression,
    FormulaText,
    Keyword,
    Name,
    Operation,
    Signed,
    check_spelling,
    name_of,
    parse,
    text_of,
)
from rung.models.regression.design import OPERATIONS, Step
from rung.tables.spellings import as_text

# --------------------------------------------------------------------------------------------------
# Factors: what the functions of a formula mean.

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
Shape = Literal["plain", "levels", "powers", "natural", "bspline", "missing", "offset", "ordered"]
# Each curve's shape, the name of its size, and the least, default and greatest of that.
_CURVES: dict[str, tuple[Shape, str, int, int, int]] = {
    "poly": ("powers", "degree", 1, 1, 6),
    "ns": ("natural", "df", 1, 3, 20),
    "bs": ("bspline", "df", 3, 3, 20),
}
_CATEGORICAL = ("C", "factor")
# These are terms of their own, and are never in a product or a transform.
_ALONE: dict[str, Shape] = {"offset": "offset", "mo": "ordered"}
_MOST_KNOTS = 19
# Each comparison as a step, and whether that is then negated.
_COMPARISONS = {
    ">": ("above", False), "<=": ("above", True), "<": ("below", False), ">=": ("below", True),
    "==": ("equal", False), "!=": ("equal", True),
}  # fmt: skip
_MIRRORED = str.maketrans("<>", "><")


@dataclass(frozen=True)
class FormulaFactor:
    """One column as a formula asks for it. A "plain" one is as the table has it.

    `size` is a curve's number of columns, and `reference` the level that others are set against.
    A spline may have chosen inner `knots` and a `boundary`. If the first step compares the column
    with some text, that is `compared_with`.
    """

    name: str
    column: str
    steps: tuple[Step, ...] = ()
    shape: Shape = "plain"
    size: int = 1
    reference: str | None = None
    knots: tuple[float, ...] = ()
    boundary: tuple[float, ...] = ()
    compared_with: str | None = None

    @property
    def needs_numbers(self) -> bool:
        return bool(self.steps) or self.shape not in ("plain", "levels", "missing")

    @property
    def stands_alone(self) -> bool:
        return self.shape in _ALONE.values()


def _factor_of(source: FormulaText, node: Expression) -> FormulaFactor:
    """`node` is a column's name or a call."""
    match node:
        case Call(Name(function), arguments) if function in _CATEGORICAL:
            column = name_of(arguments[0]) if arguments else None
            reference = _option(source, node, "ref")
            if column is None:
                raise source.error(f'{text_of(node)} needs a column, as in C(arm, ref="placebo").')
            level = None if reference is None else _level(source, reference)
            return FormulaFactor(column, column, shape="levels", reference=level)
        case Call(Name(function), (_, *_)) if function in _CURVES:
            return _curve_of(source, node, function)
        case Call(Name(function), (argument,)) if function in _ALONE:
            if function == "mo" and not isinstance(argument, Name):
                raise source.error(f"{text_of(node)} needs a column alone, as in mo(stage).")
            return replace(
                _transformed(source, argument), name=text_of(node), shape=_ALONE[function]
            )
    return replace(_transformed(source, node), name=text_of(node))


def _curve_of(source: FormulaText, call: Call, function: str) -> FormulaFactor:
    shape, option, least, default, most = _CURVES[function]
    name = text_of(call)
    lists: dict[str, tuple[float, ...]] = {}
    others = []
    for each in call.arguments:
        key = text_of(each.name).casefold().replace("_", ".") if isinstance(each, Keyword) else ""
        if isinstance(each, Keyword) and key in ("knots", "boundary.knots") and shape != "powers":
            lists[key] = _numbers(source, each)
        else:
            others.append(each)
    knots, boundary = lists.get("knots", ()), lists.get("boundary.knots", ())
    given = _option(source, Call(call.function, tuple(others)), option)
    if not others or (knots and given is not None):
        raise source.error(f"{name} needs a column, and either df= or knots=.")
    if boundary and (len(boundary) != 2 or not all(boundary[0] < k < boundary[1] for k in knots)):
        raise source.error(f"{name} needs two Boundary.knots, with the other knots between them.")
    size = len(knots) + least if knots else default if given is None else _number(given)
    if not knots and size not in range(least, most + 1):
        raise source.error(f"{name} needs a {option} from {least} to {most}.")
    inner = _transformed(source, others[0])
    return replace(
        inner, name=name, shape=shape, size=int(size or 0), knots=knots, boundary=boundary
    )


def _numbers(source: FormulaText, given: Keyword) -> tuple[float, ...]:
    """One number or a list of them, sorted."""
    is_list = isinstance(given.value, Call) and name_of(given.value.function) == "c"
    items = given.value.arguments if isinstance(given.value, Call) and is_list else [given.value]
    numbers = sorted({number for number in map(_number, items) if number is not None})
    if not 0 < len(items) == len(numbers) <= _MOST_KNOTS:
        raise source.error(
            f"{text_of(given)} needs from 1 to {_MOST_KNOTS} different numbers, as in "
            "knots=c(40, 60)."
        )
    return tuple(numbers)


def _option(source: FormulaText, call: Call, name: str) -> Expression | None:
    """The one argument after the column, given by name or by place."""
    match call.arguments[1:]:
        case ():
            return None
        case (Keyword(Name(given), value),) if given in (name, name.replace("ref", "reference")):
            return value
        case (value,) if not isinstance(value, Keyword):
            return value
    or_knots = ", or knots=" * (name == "df")
    raise source.error(f"{text_of(call)} takes only a column and {name}={or_knots}.")


def _level(source: FormulaText, node: Expression) -> str:
    """A reference level, which may be written in patsy's way: Treatment(reference="a")."""
    match node:
        case Call(Name("Treatment"), (Keyword(_, argument) | argument,)):
            node = argument
    value = node.value if isinstance(node, Constant) else name_of(node) or _number(node)
    if value is None:
        raise source.error(f'{text_of(node)} is no level. Quote it, as in C(arm, ref="placebo").')
    return as_text(value)


def _number(node: Expression) -> float | None:
    """The value of arithmetic on numbers alone."""
    match node:
        case Bracketed(inside):
            return _number(inside)
        case Signed(sign, operand) if (value := _number(operand)) is not None:
            return -value if sign == "-" else value
        case Operation() if (left := _number(node.left)) is not None:
            right = _number(node.right)
            if right is not None and (step := _with_constant(node.operator, right)):
                with np.errstate(all="ignore"):
                    result = float(OPERATIONS[step.operation](np.array(left), step.constant))
                return result if math.isfinite(result) else None
        case Constant(int() | float() as given) if not isinstance(given, bool) and given < 1e300:
            return float(given)
    return None


def _transformed(source: FormulaText, node: Expression) -> FormulaFactor:
    """Arithmetic on one column."""
    if isinstance(node, Name):
        return FormulaFactor(node.name, node.name)
    if isinstance(node, Bracketed):
        return _transformed(source, node.inside)
    if isinstance(node, Operation) and node.operator in _COMPARISONS:
        return _compared(source, node)
    argument, steps = _outer_steps(source, node)
    inner = _transformed(source, argument)
    return replace(inner, steps=inner.steps + steps)


def _compared(source: FormulaText, node: Operation) -> FormulaFactor:
    """With a number, or a column alone with a category or a date in quotes."""
    left, operator, right = node.left, node.operator, node.right
    if isinstance(left, Constant) or _number(left) is not None:
        left, operator, right = right, operator.translate(_MIRRORED), left
    inner = _transformed(source, left)
    limit = _number(right)
    if isinstance(right, Constant) and isinstance(right.value, str | bool) and not inner.steps:
        inner, limit = replace(inner, compared_with=as_text(right.value)), 0.0
    if limit is None:
        raise source.error(
            f"{text_of(node)} cannot be worked out. Compare one column with a number or with text "
            'in quotes, as in I(dose > 0) or I(arm == "drug").'
        )
    operation, is_negated = _COMPARISONS[operator]
    negation = (Step("multiply", -1.0), Step("add")) * is_negated
    return replace(inner, steps=(*inner.steps, Step(operation, limit), *negation))


def _outer_steps(source: FormulaText, node: Expression) -> tuple[Expression, tuple[Step, ...]]:
    """The argument of the node's last operation, and that operation."""
    if isinstance(node, Call):
        name = text_of(node.function)
        known = [*_TRANSFORMS, *_CURVES, *_CATEGORICAL, *_ALONE]
        if name not in known:
            raise source.error(str(no_such("function", name, known)))
        if name in _TRANSFORMS and len(node.arguments) == 1:
            return node.arguments[0], _TRANSFORMS[name]
    elif isinstance(node, Signed):
        return node.operand, (Step("multiply", -1.0 if node.sign == "-" else 1.0),)
    elif isinstance(node, Operation):
        left = _number(node.left)
        right = _number(node.right)
        if right is not None and (step := _with_constant(node.operator, right)):
            return node.left, (step,)
        if left is not None and node.operator in ("+", "-", "*", "/"):
            # 2 - x is -x + 2, and 2 / x is x ** -1 * 2.
            first = {"-": (Step("multiply", -1.0),), "/": (Step("power", -1.0),)}
            last = Step("add" if node.operator in ("+", "-") else "multiply", left)
            return node.right, (*first.get(node.operator, ()), last)
    raise source.error(
        f"{text_of(node)} cannot be worked out. A transform takes one column and numbers, as in "
        "log(dose + 1). Make anything else a column of the table."
    )


def _with_constant(operator: str, constant: float) -> Step | None:
    """The step from x to `x operator constant`."""
    return {
        "+": Step("add", constant),
        "-": Step("add", -constant),
        "*": Step("multiply", constant),
        "/": Step("multiply", 1 / constant) if abs(constant) > 1e-300 else None,
        **dict.fromkeys(POWER, Step("power", constant)),
    }.get(operator)


# --------------------------------------------------------------------------------------------------
# Terms: what its operators mean (Wilkinson and Rogers, 1973; Bates and others, 2015).

_MOST_TERMS = 2000
_BARS = ("|", "||")
# A product of factors. The empty one is the intercept.
Term = tuple[FormulaFactor, ...]


class Varying(NamedTuple):
    """`terms` whose effects differ, in a correlated way, between the groups of some `columns`."""

    terms: tuple[Term, ...]
    columns: tuple[str, ...]


@dataclass(frozen=True)
class Formulas:
    """`implied` are the columns that only a `.` brought in, and `removed` those after a `-`."""

    effects: tuple[Term, ...]
    nominal: tuple[Term, ...]
    scale: tuple[Term, ...]
    varying: tuple[Varying, ...] = ()
    implied: frozenset[str] = frozenset()
    removed: frozenset[str] = frozenset()

    @property
    def factors(self) -> list[FormulaFactor]:
        varying = [term for each in self.varying for term in each.terms]
        terms = (*self.effects, *self.nominal, *self.scale, *varying)
        return list(dict.fromkeys(factor for term in terms for factor in term))

    @property
    def grouping_columns(self) -> set[str]:
        return {column for each in self.varying for column in each.columns}

    @property
    def columns(self) -> set[str]:
        return self.grouping_columns | {factor.column for factor in self.factors}

    @property
    def label_columns(self) -> set[str]:
        """Those whose values are only ever names, of groups or of levels."""
        return self.columns - {each.column for each in self.factors if each.shape != "levels"}


class Texts(NamedTuple):
    """The options as the user gave them."""

    formula: str | None = None
    nominal: str | None = None
    scale: str | None = None

    def read(self, columns: Sequence[str], whole: bool = True) -> Formulas:
        """`columns` are those of the `whole` table, or else only those that the formulas use."""
        for option, text in self._asdict().items():
            if not isinstance(text, str | None):
                raise RungError(f'{option} cannot be {text!r}. Give text, such as "arm + age".')
        nominal, scale = (
            _Expansion(FormulaText(option, "1" if text is None else text), columns, columns, whole)
            for option, text in (("nominal", self.nominal), ("scale", self.scale))
        )
        others = Formulas((), nominal.fixed_only(), scale.fixed_only())
        source = FormulaText("formula", "." if self.formula is None else self.formula)
        # A first reading finds the columns that have a part of their own, and so are not in a `.`.
        named = _Expansion(source, columns, (), whole).added_to(others)
        own = {each.column for term in named.effects for each in term if each.shape != "plain"}
        own |= named.grouping_columns | {term[0].column for term in named.nominal if len(term) == 1}
        reading = _Expansion(source, columns, [name for name in columns if name not in own], whole)
        found = reading.added_to(others)
        removed = frozenset(reading.removed | nominal.removed | scale.removed)
        return replace(found, implied=frozenset(found.columns - named.columns), removed=removed)


class _Expansion:
    """Expands one formula into terms. In it, a `.` stands for the columns in `rest`."""

    def __init__(
        self, source: FormulaText, columns: Sequence[str], rest: Sequence[str], whole: bool
    ) -> None:
        self.source = source
        self.columns = dict.fromkeys(columns)
        self.rest = rest
        self.whole = whole
        self.varying: list[Varying] = []
        self.removed: set[str] = set()

    def fixed(self) -> tuple[Term, ...]:
        try:
            tree = parse(self.source)
            check_spelling(self.source, self.columns if self.whole else ())
            terms, intercept = self._sum(tree, outermost=True)
        except RecursionError:
            raise self.source.error("it is too long or too deep. A . is all columns.") from None
        if not intercept:
            raise self.source.error("the cut points are the intercept. Leave out the 0 or - 1.")
        in_groups = [term for each in self.varying for term in each.terms]
        for term in (*terms, *in_groups):
            is_main = len(term) == 1 and self.source.option == "formula" and term not in in_groups
            if alone := [each.name for each in term if each.stands_alone and not is_main]:
                raise self.source.error(
                    f"{alone[0]} can only be added to formula, as a term of its own. For an "
                    "interaction, a slope, or a nominal or scale effect, name the column itself."
                )
        return tuple(sorted(terms, key=len))

    def fixed_only(self) -> tuple[Term, ...]:
        terms = self.fixed()
        if self.varying:
            raise self.source.error("groups belong in formula. Move the term with | there.")
        return terms

    def added_to(self, others: Formulas) -> Formulas:
        effects = self.fixed()
        return replace(others, effects=effects, varying=tuple(dict.fromkeys(self.varying)))

    def _sum(self, node: Expression, outermost: bool = False) -> tuple[list[Term], bool]:
        """The terms, and whether there is an intercept."""
        terms: list[Term] = []
        intercept = True
        for adds, part in _addends(node):
            inside = part.inside if isinstance(part, Bracketed) else None
            if isinstance(part, Constant) and part.value in (0, 1):
                intercept = bool(part.value) == adds
            elif outermost and adds and isinstance(inside, Operation) and inside.operator in _BARS:
                self.varying += self._varying(inside)
            elif adds:
                terms = self._distinct([*terms, *self._terms(part)])
            else:
                removed = set(map(frozenset, self._terms(part)))
                self.removed |= {factor.column for term in removed for factor in term}
                terms = [term for term in terms if frozenset(term) not in removed]
        return terms, intercept

    def _terms(self, node: Expression) -> list[Term]:
        match node:
            case Bracketed(inside):
                return self._sum(inside)[0]
            case Operation(operator="|" | "||"):
                raise self.source.error(
                    "a term with | needs brackets of its own, and is added, as in "
                    "arm + (1 | patient)."
                )
            case Operation(operator="**" | "^"):
                return self._power(node)
            case Operation(operator="*" | ":" | "/"):
                left = self._terms(node.left)
                right = self._terms(node.right)
                if node.operator == "/":
                    return self._distinct([*left, *self._products([sum(left, ())], right)])
                both = self._products(left, right)
                return both if node.operator == ":" else self._distinct([*left, *right, *both])
            case Name(".", backticked=False):
                return [(FormulaFactor(column, column),) for column in self.rest]
        if not isinstance(node, Name | Call):
            raise self.source.error(
                f"{text_of(node)} is no term. Name columns, in backticks if they have spaces or "
                "start with a digit, and put arithmetic in I(), as in I(age / 10)."
            )
        factor = _factor_of(self.source, node)
        if self.whole and factor.column not in self.columns:
            raise self.source.error(str(no_such("input column", factor.column, self.columns)))
        return [(factor,)]

    def _power(self, node: Operation) -> list[Term]:
        """(a + b + c) ** 2 is the terms and their pairs."""
        order = node.right.value if isinstance(node.right, Constant) else None
        several = isinstance(node.left, Bracketed) or name_of(node.left) == "."
        if not several or order not in range(1, 10):
            raise self.source.error(
                f"{text_of(node)} is no term. Write I(x ** 2) for a square, and (a + b + c) ** 2 "
                "for all pairs."
            )
        terms = base = self._terms(node.left)
        for _ in range(int(order or 1) - 1):
            terms = self._distinct([*terms, *self._products(terms, base)])
        return terms

    def _varying(self, node: Operation) -> Iterator[Varying]:
        slopes, intercept = self._sum(node.left)
        terms = ((),) * intercept + tuple(sorted(slopes, key=len))
        groupings = self._terms(node.right)
        if not terms or any(each.needs_numbers for term in groupings for each in term):
            raise self.source.error(
                f"({text_of(node)}) needs terms before the | and columns after it, as in "
                "(1 + visit | patient)."
            )
        for grouping in groupings:
            columns = tuple(dict.fromkeys(factor.column for factor in grouping))
            for part in [(term,) for term in terms] if node.operator == "||" else [terms]:
                yield Varying(part, columns)

    def _products(self, left: list[Term], right: list[Term]) -> list[Term]:
        # Refuses a vast product before making it, but allows for many repeats among its terms.
        self._check_count(len(left) * len(right) // 20)
        return self._distinct(tuple(dict.fromkeys(a + b)) for a in left for b in right)

    def _distinct(self, terms: Iterable[Term]) -> list[Term]:
        found = distinct(terms)
        self._check_count(len(found))
        return found

    def _check_count(self, n_terms: int) -> None:
        if n_terms > _MOST_TERMS:
            raise self.source.error(f"it has over {_MOST_TERMS:,} terms. Name fewer.")


def distinct(terms: Iterable[Term]) -> list[Term]:
    """The first of any terms that differ only in the order of their factors."""
    first: dict[frozenset[FormulaFactor], Term] = {}
    for term in terms:
        first.setdefault(frozenset(term), term)
    return list(first.values())


def _addends(node: Expression) -> list[tuple[bool, Expression]]:
    """The parts of a sum from left to right, each with whether it is added."""
    parts = []
    while isinstance(node, Operation) and node.operator in ("+", "-"):
        parts.append((node.operator == "+", node.right))
        node = node.left
    parts.append((node.sign == "+", node.operand) if isinstance(node, Signed) else (True, node))
    return parts[::-1]
