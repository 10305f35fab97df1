"""A formula's text as a tree, by the parser of the formulae library.

Only that library's scanner and parser are used. Its evaluator, which would call any function that
the text names, is not.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from formulae import expr
from formulae.parser import ParseError, Parser
from formulae.scanner import ScanError, Scanner

from rung.errors import RungError, listed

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
    text, n_found = source.text, 1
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
