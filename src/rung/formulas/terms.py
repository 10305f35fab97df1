"""From a formula's text to its terms. The text is parsed, and never run."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from formulae import expr
from formulae.parser import ParseError, Parser
from formulae.scanner import ScanError, Scanner

from rung.errors import RungError, listed, no_such
from rung.models.regression.design import OPERATIONS, Step
from rung.tables.spellings import as_text

# --------------------------------------------------------------------------------------------------
# A formula's text as a tree, by the parser of the formulae library.
# Only that library's scanner and parser are used. Its evaluator, which would call any function that
# the text names, is not.

MOST_CHARACTERS = 20_000
_SCIENTIFIC = re.compile(r"(\d+\.?\d*|\.\d+)[eE][-+]?\d+")
_QUOTED_OR_CALLED = re.compile(r"`[^`]*`|(?<![\w.])[\w.]+\([^()]*\)")
_WITH_OPERATOR = re.compile(r"\w\s*[-+*/:^|]+\s*\w")
_BACKTICKS = "Put a column name with spaces or signs in backticks, as in `pain score`."


@dataclass(frozen=True)
class Source:
    """The `text` given as the `option` formula, nominal or scale."""

    option: str
    text: str

    def error(self, fault: str) -> RungError:
        return RungError(f"In {self.option}={listed([self.text])}: {fault}")


class _Scanner(Scanner):  # type: ignore[misc]
    """Adds R's `^`, `||`, `.` and 1e-6, and records where each token starts."""

    def __init__(self, code: str) -> None:
        super().__init__(code)
        self.current = 0
        self.places: list[int] = []

    def add_token(self, kind: str, literal: Any = None) -> None:
        self.places.append(self.start)
        super().add_token("IDENTIFIER" if kind == "PERIOD" else kind, literal)

    def scan_token(self) -> None:
        if self.match("^"):
            self.add_token("STAR_STAR")
        elif self.match("|"):
            self.match("|")
            self.add_token("PIPE")
        elif number := _SCIENTIFIC.match(self.code, self.current):
            self.current = number.end()
            self.add_token("NUMBER", float(number[0]))
        elif self.match("_"):
            self.identifier()
        elif self.peek() in "'\"" and (end := self.code.find(self.peek(), self.current + 1)) > 0:
            # The library would end "Don't know" at the apostrophe.
            self.current = end + 1
            self.add_token("STRING", self.code[self.start + 1 : end])
        else:
            super().scan_token()


class _Parser(Parser):  # type: ignore[misc]
    """Reads -x ** 2 and x ** 2 ** 3 from the right, as R and Python do."""

    def multiple_interaction(self) -> Any:
        if self.match(["PLUS", "MINUS"]):
            return expr.Unary(self.previous(), self.multiple_interaction())
        base = self.call()
        if self.match("STAR_STAR"):
            return expr.Binary(base, self.previous(), self.multiple_interaction())
        return base


def tree_of(source: Source) -> Any:
    text = source.text
    if len(text) > MOST_CHARACTERS:
        raise source.error(f"it is over {MOST_CHARACTERS:,} characters long. A . is all columns.")
    if not text.strip():
        raise source.error("it is empty. Name some columns, or give None.")
    scanner = _Scanner(text)
    try:
        tokens = scanner.scan(add_intercept=False)
    except (ScanError, IndexError, ValueError):
        if text[scanner.start] in "`'\"":
            raise source.error(f"{_at(text, scanner.start)} is never closed. Close it.") from None
        raise source.error(f"{_at(text, scanner.start)} cannot be read. {_BACKTICKS}") from None
    parser = _Parser(tokens)
    parser.match("TILDE")
    try:
        tree = parser.parse()
        if isinstance(tree, expr.Binary) and tree.operator.kind == "TILDE":
            right = listed([text.partition("~")[2].strip()])
            raise source.error(
                f"the labels are given apart. Give only what follows the ~: {right}."
            )
        if parser.at_end():
            return tree
    except ParseError:
        pass
    if parser.at_end():
        cure = "Close the bracket." if text.count("(") > text.count(")") else "Add the last term."
        raise source.error(f"it ends too soon. {cure}")
    place = _at(text, scanner.places[parser.current])
    raise source.error(f"{place} is out of place. Join terms with +, * or :. {_BACKTICKS}")


def check_spelling(source: Source, columns: Iterable[str]) -> None:
    """Refuses a column's name, such as pre-post, that would be read as terms and an operator."""
    text = source.text
    n_found = 1
    while n_found:
        text, n_found = _QUOTED_OR_CALLED.subn("?", text)
    for name in filter(_WITH_OPERATOR.search, columns):
        # Spaces make other operators plain, but do not make a term that is taken away present.
        spelling = r"\s*-\s*".join(re.escape(part.strip()) for part in name.split("-"))
        if re.search(rf"(?<![\w.]){spelling}(?![\w.])", text):
            raise source.error(
                f"{name!r} is a column, but would be read as terms with an operator between them. "
                f"For the column, write `{name}`. For the terms, put each in backticks."
            )


def _at(text: str, place: int) -> str:
    around = text[max(place - 8, 0) : place + 12]
    return f"the {text[place]!r} at character {place + 1}, in {around!r},"


def column_of(node: Any) -> str | None:
    """The name, if the node is one."""
    if isinstance(node, expr.QuotedName):
        return str(node.expression.lexeme[1:-1])
    return node.name.lexeme if isinstance(node, expr.Variable) and node.level is None else None


def text_of(node: Any) -> str:
    """In one spelling, without backticks."""
    match node:
        case expr.Binary():
            return f"{text_of(node.left)} {node.operator.lexeme} {text_of(node.right)}"
        case expr.Unary():
            return f"{node.operator.lexeme}{text_of(node.right)}"
        case expr.Grouping():
            return f"({text_of(node.expression)})"
        case expr.Call():
            return f"{text_of(node.callee)}({', '.join(map(text_of, node.args))})"
        case expr.Assign():
            return f"{text_of(node.name)}={text_of(node.value)}"
        case expr.Literal():
            return repr(node.value)
    name = column_of(node)
    return f"{node.name.lexeme}[...]" if name is None else name


# --------------------------------------------------------------------------------------------------
# The functions that a formula may name. Each becomes data, and nothing in the text is run.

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
class FormulaFactor:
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


def factor_of(source: Source, node: Any) -> FormulaFactor:
    """`node` is a column's name or a call."""
    function = column_of(node.callee) if isinstance(node, expr.Call) else None
    if function in _CATEGORICAL:
        column = column_of(node.args[0]) if node.args else None
        reference = _option(source, node, "ref")
        if column is None:
            raise source.error(f'{text_of(node)} needs a column, as in C(arm, ref="placebo").')
        level = None if reference is None else _level(source, reference)
        return FormulaFactor(column, column, shape="levels", reference=level)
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


def _transformed(source: Source, node: Any) -> FormulaFactor:
    """Arithmetic on one column."""
    if (column := column_of(node)) is not None:
        return FormulaFactor(column, column)
    if isinstance(node, expr.Grouping):
        return _transformed(source, node.expression)
    argument, steps = _outer_steps(source, node)
    inner = _transformed(source, argument)
    return replace(inner, steps=inner.steps + steps)


def _outer_steps(source: Source, node: Any) -> tuple[Any, tuple[Step, ...]]:
    """The argument of the node's last operation, and that operation."""
    if isinstance(node, expr.Call):
        name = text_of(node.callee)
        known = [*_TRANSFORMS, *_CURVES, *_CATEGORICAL]
        if name not in known:
            raise source.error(str(no_such("function", name, known)))
        if name in _TRANSFORMS and len(node.args) == 1:
            return node.args[0], _TRANSFORMS[name]
    elif isinstance(node, expr.Unary):
        sign = Step("multiply", -1.0 if node.operator.kind == "MINUS" else 1.0)
        return node.right, (sign,)
    elif isinstance(node, expr.Binary):
        kind = node.operator.kind
        left = _number(node.left)
        right = _number(node.right)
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


# --------------------------------------------------------------------------------------------------
# What the operators of a formula mean (Wilkinson and Rogers, 1973; Bates and others, 2015).

MOST_TERMS = 2000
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
            _Reading(Source(option, "1" if text is None else text), columns, columns, whole)
            for option, text in (("nominal", self.nominal), ("scale", self.scale))
        )
        others = Formulas((), nominal.fixed_only(), scale.fixed_only())
        source = Source("formula", "." if self.formula is None else self.formula)
        # A first reading finds the columns that have a part of their own, and so are not in a `.`.
        named = _Reading(source, columns, (), whole).added_to(others)
        own = {each.column for term in named.effects for each in term if each.shape != "plain"}
        own |= named.grouping_columns | {term[0].column for term in named.nominal if len(term) == 1}
        reading = _Reading(source, columns, [name for name in columns if name not in own], whole)
        found = reading.added_to(others)
        removed = frozenset(reading.removed | nominal.removed | scale.removed)
        return replace(found, implied=frozenset(found.columns - named.columns), removed=removed)


class _Reading:
    """One formula, in which a `.` stands for the columns in `rest`."""

    def __init__(
        self, source: Source, columns: Sequence[str], rest: Sequence[str], whole: bool
    ) -> None:
        self.source = source
        self.columns = dict.fromkeys(columns)
        self.rest = rest
        self.whole = whole
        self.varying: list[Varying] = []
        self.removed: set[str] = set()

    def fixed(self) -> tuple[Term, ...]:
        try:
            tree = tree_of(self.source)
            check_spelling(self.source, self.columns if self.whole else ())
            terms, intercept = self._sum(tree, outermost=True)
        except RecursionError:
            raise self.source.error("it is too long or too deep. A . is all columns.") from None
        if not intercept:
            raise self.source.error("the cut points are the intercept. Leave out the 0 or - 1.")
        return tuple(sorted(terms, key=len))

    def fixed_only(self) -> tuple[Term, ...]:
        terms = self.fixed()
        if self.varying:
            raise self.source.error("groups belong in formula. Move the term with | there.")
        return terms

    def added_to(self, others: Formulas) -> Formulas:
        effects = self.fixed()
        return replace(others, effects=effects, varying=tuple(dict.fromkeys(self.varying)))

    def _sum(self, node: Any, outermost: bool = False) -> tuple[list[Term], bool]:
        """The terms, and whether there is an intercept."""
        terms: list[Term] = []
        intercept = True
        for adds, part in _addends(node):
            inside = part.expression if isinstance(part, expr.Grouping) else part
            if isinstance(part, expr.Literal) and part.value in (0, 1):
                intercept = bool(part.value) == adds
            elif outermost and adds and inside is not part and _operator(inside) == "PIPE":
                self.varying += self._varying(inside)
            elif adds:
                terms = self._distinct([*terms, *self._terms(part)])
            else:
                removed = set(map(frozenset, self._terms(part)))
                self.removed |= {factor.column for term in removed for factor in term}
                terms = [term for term in terms if frozenset(term) not in removed]
        return terms, intercept

    def _terms(self, node: Any) -> list[Term]:
        operator = _operator(node)
        if isinstance(node, expr.Grouping):
            return self._sum(node.expression)[0]
        if operator == "PIPE":
            raise self.source.error(
                "a term with | needs brackets of its own, and is added, as in arm + (1 | patient)."
            )
        if operator == "STAR_STAR":
            return self._power(node)
        if operator in ("STAR", "COLON", "SLASH"):
            left, right = self._terms(node.left), self._terms(node.right)
            if operator == "SLASH":
                return self._distinct([*left, *self._products([sum(left, ())], right)])
            both = self._products(left, right)
            return both if operator == "COLON" else self._distinct([*left, *right, *both])
        if isinstance(node, expr.Variable) and column_of(node) == ".":
            return [(FormulaFactor(column, column),) for column in self.rest]
        if column_of(node) is None and not isinstance(node, expr.Call):
            raise self.source.error(
                f"{text_of(node)} is no term. Name columns, in backticks if they have spaces or "
                "start with a digit, and put arithmetic in I(), as in I(age / 10)."
            )
        factor = factor_of(self.source, node)
        if self.whole and factor.column not in self.columns:
            raise self.source.error(str(no_such("input column", factor.column, self.columns)))
        return [(factor,)]

    def _power(self, node: Any) -> list[Term]:
        """(a + b + c) ** 2 is the terms and their pairs."""
        order = node.right.value if isinstance(node.right, expr.Literal) else None
        several = isinstance(node.left, expr.Grouping) or column_of(node.left) == "."
        if not several or order not in range(1, 10):
            raise self.source.error(
                f"{text_of(node)} is no term. Write I(x ** 2) for a square, and (a + b + c) ** 2 "
                "for all pairs."
            )
        terms = base = self._terms(node.left)
        for _ in range(int(order or 1) - 1):
            terms = self._distinct([*terms, *self._products(terms, base)])
        return terms

    def _varying(self, node: Any) -> Iterator[Varying]:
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
            for part in [(term,) for term in terms] if node.operator.lexeme == "||" else [terms]:
                yield Varying(part, columns)

    def _products(self, left: list[Term], right: list[Term]) -> list[Term]:
        self._check_count(len(left) * len(right) // 20)
        return self._distinct(tuple(dict.fromkeys(a + b)) for a in left for b in right)

    def _distinct(self, terms: Iterable[Term]) -> list[Term]:
        found = distinct(terms)
        self._check_count(len(found))
        return found

    def _check_count(self, n_terms: int) -> None:
        if n_terms > MOST_TERMS:
            raise self.source.error(f"it has over {MOST_TERMS:,} terms. Name fewer.")


def distinct(terms: Iterable[Term]) -> list[Term]:
    """Whatever the order of their factors."""
    first: dict[frozenset[FormulaFactor], Term] = {}
    for term in terms:
        first.setdefault(frozenset(term), term)
    return list(first.values())


def _operator(node: Any) -> str | None:
    return node.operator.kind if isinstance(node, expr.Binary) else None


def _addends(node: Any) -> list[tuple[bool, Any]]:
    """The parts of a sum from left to right, each with whether it is added."""
    parts = []
    while (operator := _operator(node)) in ("PLUS", "MINUS"):
        parts.append((operator == "PLUS", node.right))
        node = node.left
    signed = isinstance(node, expr.Unary)
    parts.append((node.operator.kind == "PLUS", node.right) if signed else (True, node))
    return parts[::-1]
