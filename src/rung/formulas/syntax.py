"""A formula's text as a tree. The text is only ever parsed, and never run.

A regular expression cuts the text into tokens, and precedence climbing joins those into a tree. The
grammar is R's, with Python's `**` and `{x + 1}` for `I(x + 1)`. R's list `c(1, 2)` may be
written `[1, 2]` or `(1, 2)`. It admits some things that mean nothing in a formula, such as `x[1]`,
so that their errors can quote them whole.

The formula libraries do not serve, since their public interfaces evaluate a call as Python.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from rung.errors import RungError, listed

_MOST_CHARACTERS = 20_000
_TOKEN = re.compile(
    r"""(?P<space>[ \t\r\n]+)
    | (?P<number>(\d+\.?\d*|\.\d+)[eE][-+]?\d+|\d*\.\d+|\d+)
    | (?P<name>[^\W\d][\w.]*|\.)
    | (?P<backticked>`[^`]*`)
    | (?P<string>"[^"]*"|'[^']*'|["'][^"']*["'])
    | (?P<sign>\*\*|//|\|\||[=!<>]=|[-+*/^:|~=<>!%,()\[\]{}])""",
    re.VERBOSE,
)
_CONSTANTS = {"True": True, "False": False, "None": None}
# The operators that group from the left, from the loosest to the tightest.
_LEVELS = (("|", "||"), ("==", "!=", "<", "<=", ">", ">="), ("+", "-"), ("*", "/"), (":",))
_PRECEDENCE = {operator: level for level, own in enumerate(_LEVELS) for operator in own}
POWER = ("**", "^")

_QUOTED_OR_CALLED = re.compile(r"`[^`]*`|(?<![\w.])[\w.]+\([^()]*\)")
_WITH_OPERATOR = re.compile(r"\w\s*[-+*/:^|]+\s*\w")
_BACKTICKS = "Put a column name with spaces or signs in backticks, as in `pain score`."


class FormulaText(NamedTuple):
    """The `text` given as the `option` formula, nominal or scale."""

    option: str
    text: str

    def error(self, fault: str) -> RungError:
        return RungError(f"In {self.option}={listed([self.text])}: {fault}")


@dataclass(frozen=True)
class Name:
    """Of a column or a function. A bare `.` is all other columns, unless it is `backticked`."""

    name: str
    backticked: bool = False


@dataclass(frozen=True)
class Subscripted:
    """As in arm[placebo]."""

    name: str


@dataclass(frozen=True)
class Constant:
    value: str | float | None


@dataclass(frozen=True)
class Bracketed:
    inside: "Expression"


@dataclass(frozen=True)
class Signed:
    sign: str
    operand: "Expression"


@dataclass(frozen=True)
class Operation:
    left: "Expression"
    operator: str
    right: "Expression"


@dataclass(frozen=True)
class Call:
    function: "Expression"
    arguments: tuple["Expression", ...]


@dataclass(frozen=True)
class Keyword:
    """An argument given by name, as in df=3."""

    name: "Expression"
    value: "Expression"


Expression = Name | Subscripted | Constant | Bracketed | Signed | Operation | Call | Keyword


def parse(source: FormulaText) -> Expression:
    text = source.text
    if len(text) > _MOST_CHARACTERS:
        raise source.error(f"it is over {_MOST_CHARACTERS:,} characters long. A . is all columns.")
    if not text.strip():
        raise source.error("it is empty. Name some columns, or give None.")
    return _Parser(source).formula()


def name_of(node: Expression) -> str | None:
    return node.name if isinstance(node, Name) else None


def text_of(node: Expression) -> str:
    """With regular spacing, and without backticks. The names of a model's effects hold this."""
    match node:
        case Name(name):
            return name
        case Subscripted(name):
            return f"{name}[...]"
        case Constant(value):
            return repr(value)
        case Bracketed(inside):
            return f"({text_of(inside)})"
        case Signed(sign, operand):
            return f"{sign}{text_of(operand)}"
        case Operation(left, operator, right):
            return f"{text_of(left)} {operator} {text_of(right)}"
        case Call(function, arguments):
            return f"{text_of(function)}({', '.join(map(text_of, arguments))})"
        case Keyword(keyword, argument):
            return f"{text_of(keyword)}={text_of(argument)}"


def check_spelling(source: FormulaText, columns: Iterable[str]) -> None:
    """Refuses a column's name, such as pre-post, that would be read as terms and an operator."""
    text = source.text
    n_found = 1
    while n_found:
        text, n_found = _QUOTED_OR_CALLED.subn("?", text)
    for name in filter(_WITH_OPERATOR.search, columns):
        # Spaces show that an operator is meant, but "pre - post" could only remove an absent term.
        spelling = r"\s*-\s*".join(re.escape(part.strip()) for part in name.split("-"))
        if re.search(rf"(?<![\w.]){spelling}(?![\w.])", text):
            raise source.error(
                f"{name!r} is a column, but would be read as terms with an operator between them. "
                f"For the column, write `{name}`. For the terms, put each in backticks."
            )


class _Token(NamedTuple):
    """`kind` is a group of `_TOKEN`, or "end". `place` is where it starts in the formula."""

    kind: str
    text: str
    place: int


def _tokens(source: FormulaText) -> Iterator[_Token]:
    text = source.text
    place = 0
    while place < len(text):
        found = _TOKEN.match(text, place)
        if found is None and text[place] in "`'\"":
            raise source.error(f"{_at(text, place)} is never closed. Close it.")
        # A regular expression takes ½ and ² for letters.
        if found is None or (found["name"] and not (text[place].isalpha() or text[place] in "._")):
            raise source.error(f"{_at(text, place)} cannot be read. {_BACKTICKS}")
        if found.lastgroup != "space":
            yield _Token(str(found.lastgroup), found[0], place)
        place = found.end()
    yield _Token("end", "", place)


def _at(text: str, place: int) -> str:
    around = text[max(place - 8, 0) : place + 12]
    return f"the {text[place]!r} at character {place + 1}, in {around!r},"


class _Parser:
    """Each method reads one part of the grammar from the tokens that are still `unread`."""

    def __init__(self, source: FormulaText) -> None:
        self.source = source
        self.unread = list(_tokens(source))[::-1]

    def formula(self) -> Expression:
        self._take("~")
        tree = self._expression()
        if isinstance(tree, Operation) and tree.operator == "~":
            right = listed([self.source.text.partition("~")[2].strip()])
            raise self.source.error(
                f"the labels are given apart. Give only what follows the ~: {right}."
            )
        if self.unread[-1].kind != "end":
            raise self._unexpected()
        return tree

    def _expression(self) -> Expression:
        node = self._operations()
        if self._take("~"):
            node = Operation(node, "~", self._operations(_PRECEDENCE["+"]))
        if self._take("="):
            value = self._operations(_PRECEDENCE["+"])
            if not isinstance(node, Name | Subscripted) or node == Name(node.name, backticked=True):
                raise self._unexpected()
            return Keyword(node, value)
        return node

    def _operations(self, loosest: int = 0) -> Expression:
        """Operands, joined by any operators whose precedence is at least `loosest`."""
        node = self._power()
        while (level := _PRECEDENCE.get(self.unread[-1].text, -1)) >= loosest:
            operator = self.unread.pop().text
            node = Operation(node, operator, self._operations(level + 1))
        return node

    def _power(self) -> Expression:
        """Reads -x ** 2 and x ** 2 ** 3 from the right, as R and Python do."""
        if sign := self._take("+", "-"):
            return Signed(sign, self._power())
        node = self._atom()
        while self._take("("):
            node = Call(node, self._arguments(")"))
        if operator := self._take(*POWER):
            return Operation(node, operator, self._power())
        return node

    def _arguments(self, closing: str) -> tuple[Expression, ...]:
        if self._take(closing):
            return ()
        arguments = [self._expression()]
        while self._take(","):
            arguments.append(self._expression())
        self._expect(closing)
        return tuple(arguments)

    def _atom(self) -> Expression:
        if self._take("["):
            return Call(Name("c"), self._arguments("]"))
        if bracket := self._take("(", "{"):
            inside = self._expression()
            if bracket == "(" and self._take(","):
                return Call(Name("c"), (inside, *self._arguments(")")))
            self._expect(")" if bracket == "(" else "}")
            return Bracketed(inside) if bracket == "(" else Call(Name("I"), (inside,))
        if self.unread[-1].kind in ("sign", "end"):
            raise self._unexpected()
        kind, text, place = self.unread.pop()
        if kind == "number":
            try:
                return Constant(int(text) if text.isdigit() else float(text))
            except ValueError:  # Python refuses a whole number of thousands of digits.
                at = _at(self.source.text, place)
                raise self.source.error(f"{at} cannot be read. {_BACKTICKS}") from None
        if kind == "string":
            return Constant(text[1:-1])
        if kind == "backticked":
            return Name(text[1:-1], backticked=True)
        if text in _CONSTANTS:
            return Constant(_CONSTANTS[text])
        if self._take("["):
            self._atom()
            self._expect("]")
            return Subscripted(text)
        return Name(text)

    def _take(self, *signs: str) -> str | None:
        """Reads the next token if it is one of these."""
        return self.unread.pop().text if self.unread[-1].text in signs else None

    def _expect(self, sign: str) -> None:
        if not self._take(sign):
            raise self._unexpected()

    def _unexpected(self) -> RungError:
        text = self.source.text
        token = self.unread[-1]
        if token.kind == "end":
            unclosed = text.count("(") > text.count(")")
            cure = "Close the bracket." if unclosed else "Add the last term."
            return self.source.error(f"it ends too soon. {cure}")
        return self.source.error(
            f"{_at(text, token.place)} is out of place. Join terms with +, * or :. {_BACKTICKS}"
        )
