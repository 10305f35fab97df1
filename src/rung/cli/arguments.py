"""Turning the text of arguments into values."""

import ast
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args

from rung.cli.flags import as_list
from rung.errors import RungError, listed, no_such
from rung.io.conventions import ReadOptions
from rung.io.packing import STANDARD_INPUT, name_of
from rung.io.reader import ColumnNames, Reader
from rung.io.writing import BINARY, check_table_name
from rung.runtime.files import check_writable, is_stream
from rung.tables.spellings import as_text, clean
from rung.tables.weights import Weighting

_SIGNS = {"+": 1, "+1": 1, "1": 1, "-": -1, "-1": -1, "\N{MINUS SIGN}": -1}


def model_options(settings: Iterable[str], known: Iterable[str]) -> dict[str, Any]:
    options = {}
    known = list(known)
    for setting in settings:
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not equals:
            raise RungError(f"--set {setting} has no value. Write --set {name}=VALUE.")
        if name not in known:
            raise no_such("option", name, known)
        if name == "order":
            raise RungError("--set cannot change the order. Use --order.")
        options[name] = _value(text)
    return options


def _value(text: str) -> Any:
    words = {"true": True, "false": False, "none": None}
    if text.lower() in words:
        return words[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return as_list(text) if "," in text else text


def parse_costs(text: str | None) -> Any:
    if text is None or text in ("absolute", "squared"):
        return text
    if costs_file(text):
        reader = Reader(text, ReadOptions(header_row=1))
        raw = reader.whole()
        reader.names.check_distinct(raw.columns)
        first, *rest = raw
        matrix = reader.typed(raw.only(rest)).set_axis(
            [clean(as_text(c)) for c in raw.cells(first)]
        )
        return matrix.iloc[:, 0] if matrix.shape[1] == 1 else matrix
    if "=" not in text:
        raise RungError(
            f"--costs {text} is not a file. Give a=1,b=5, absolute, squared, or a CSV file."
        )
    return dict(_by_label(as_list(text), "--costs", "PRICE"))


def parse_rates(items: list[str]) -> dict[str, float]:
    """Each is a share, or a percentage with its sign."""
    pairs = _by_label([re.sub(r"\s*%$", "e-2", item) for item in items], "--rates", "SHARE")
    if len(rates := dict(pairs)) < len(pairs):
        raise RungError("--rates names a label twice. Give each label one share.")
    return rates


def _by_label(items: list[str], flag: str, what: str) -> list[tuple[str, float]]:
    pairs = []
    for item in items:
        label, _, number = item.rpartition("=")
        try:
            pairs.append((label.strip(), float(number)))
        except ValueError:
            raise RungError(f"{flag} has {item!r}. Write each as LABEL={what}.") from None
    return pairs


def parse_numbers(text: str | None, flag: str) -> list[float]:
    try:
        return [float(item.replace("\N{MINUS SIGN}", "-")) for item in as_list(text or "")]
    except ValueError:
        raise RungError(f"--{flag} has {text!r}. Give numbers, with commas between.") from None


def parse_priors(texts: Iterable[str]) -> dict[str, tuple[float, ...]]:
    """Each is TERM=MEAN,SD. A term may have an = of its own."""
    priors: dict[str, tuple[float, ...]] = {}
    for text in texts:
        term, _, numbers = (part.strip() for part in text.rpartition("="))
        pair = tuple(parse_numbers(numbers.strip("()"), "prior")) if term else ()
        if len(pair) != 2:
            raise RungError(f"--prior has {text!r}. Write TERM=MEAN,SD, as in 'arm[drug]=0,0.35'.")
        if priors.setdefault(term, pair) != pair:
            raise RungError(f"--prior gives {term!r} two priors. Choose one.")
    return priors


def check_continuous(options: Iterable[str], is_continuous: bool) -> None:
    """`options` are those of a saved model that flags would change."""
    if (given := list(options)) and not is_continuous:
        raise RungError(f"--{given[0]} is for a model of a continuous outcome. Leave it out.")


def parse_contrast(text: str | None, inputs: list[str]) -> dict[str, list[str] | None] | None:
    """COLUMN or COLUMN=A,B, as `write_report` takes it."""
    if text is None:
        return None
    names = ColumnNames(inputs, {})
    name, equals, values = (text, "", "") if names.find(text) else text.partition("=")
    if (found := names.find(name.strip())) is None:
        raise no_such("input for --contrast called", name, inputs)
    return {found: as_list(values) if equals else None}


def parse_orders(texts: Iterable[str], names: ColumnNames, target: str) -> dict[str, list[str]]:
    """Each is COLUMN=A,B,C, or A,B,C for the `target`."""
    orders: dict[str, list[str]] = {}
    for text in texts:
        splits = ((names.find(text[:at]), text[at + 1 :]) for at, c in enumerate(text) if c == "=")
        name, labels = next(((n, rest) for n, rest in splits if n is not None), (target, text))
        if labels == text and (typed := re.fullmatch(r"([^\W\d][^,=<>]*)=[^=]*,[^=]*", text)):
            raise no_such("column for --order called", typed[1], names)
        order = as_list(labels)
        if not (order and all(order)):
            raise RungError(
                "--order has an empty label. List the labels with one comma between each two."
            )
        if name != target and len(set(order)) < len(order):
            raise RungError(f"--order names a label of {name!r} more than once. List each once.")
        if orders.setdefault(name, order) != order:
            raise RungError(
                f"--order is given twice for {name!r}. For an input, write --order COLUMN=A,B,C "
                f"with one of these columns: {listed(names, 30)}."
            )
    return orders


def parse_monotone(items: Iterable[str], inputs: list[str]) -> dict[str, int]:
    """Each is COLUMN=+ or COLUMN=-."""
    names = ColumnNames(inputs, {})
    directions = dict[str, int]()
    for item in items:
        name, _, sign = (part.strip() for part in item.rpartition("="))
        if not name or sign not in _SIGNS:
            raise RungError(f"--monotone has {item!r}. Write each as COLUMN=+ or COLUMN=-.")
        if (found := names.find(name)) is None:
            raise no_such("input for --monotone called", name, inputs)
        if directions.setdefault(found, _SIGNS[sign]) != _SIGNS[sign]:
            raise RungError(f"--monotone gives {found!r} both directions. Choose one.")
    return directions


def costs_file(text: str | None) -> Path | None:
    return Path(text) if text and os.path.isfile(text) else None  # noqa: PTH113  Prices may be too long for a path.


def check_output(out: Path, *others: Path | None, table: bool = False) -> None:
    """Refuses, before any long work, a path that cannot be written or that is another file's."""
    check_writable(out)
    for other in filter(None, others):
        if _is_same(out, other):
            raise RungError(f"Writing {out} would overwrite {name_of(other)}. Choose another name.")
    if table:
        check_table_name(out)
    elif out.suffix.lower() in (*BINARY, ".xls"):
        raise RungError(f"{out} would not hold a table, so it must not end in {out.suffix}.")


def _is_same(out: Path, other: Path) -> bool:
    """A link, another letter case and a redirection can each give a file a second name."""
    if is_stream(out):
        return False
    try:
        theirs = os.fstat(0) if other == STANDARD_INPUT else other.stat()
        return os.path.samestat(out.stat(), theirs)
    except OSError:
        return other != STANDARD_INPUT and out.resolve() == other.resolve()


def check_share(share: float, flag: str = "--interval") -> None:
    if not 0 < share < 1:
        raise RungError(f"{flag} cannot be {share}. Give a share below 1, such as 0.9.")


def check_weighting(weighting: str | None, weight: str | None) -> None:
    """`weight` is the name of the column of weights."""
    if weighting not in (None, *get_args(Weighting)):
        raise no_such("--weighting", weighting, get_args(Weighting))
    if weighting not in (None, "auto") and weight is None:
        raise RungError("--weighting says what weights mean. Name their column with --weight.")
