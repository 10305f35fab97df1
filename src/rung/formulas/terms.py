"""What the operators of a formula mean (Wilkinson and Rogers, 1973; Bates and others, 2015)."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from formulae import expr

from rung.errors import RungError, no_such
from rung.formulas.factors import Factor, factor_of
from rung.formulas.syntax import Source, check_spelling, column_of, text_of, tree_of

MOST_TERMS = 2000
# A product of factors. The empty one is the intercept.
Term = tuple[Factor, ...]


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
    def factors(self) -> list[Factor]:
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
        self.source, self.columns, self.rest = source, dict.fromkeys(columns), rest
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
            return [(Factor(column, column),) for column in self.rest]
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
    first: dict[frozenset[Factor], Term] = {}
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
