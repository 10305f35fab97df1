"""Turning the text of arguments into values."""

import ast
import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rung.core.errors import RungError, no_such
from rung.core.files import check_writable
from rung.tables.reading import read_table


def as_list(text: str) -> list[str]:
    """The items of one CSV line."""
    try:
        return [item.strip() for item in next(csv.reader([text], skipinitialspace=True), [])]
    except csv.Error:
        raise RungError(f'Cannot read {text!r} as a list. Write it as a,b,"c, d".') from None


def model_options(settings: Iterable[str], known: Iterable[str]) -> dict[str, Any]:
    options, known = {}, list(known)
    for setting in settings:
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not equals:
            raise RungError(f"--set {setting} has no value. Write --set {name}=VALUE.")
        if name not in known:
            raise no_such("option", name, known)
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
    if "=" not in text or Path(text[:255]).is_file():
        if not Path(text).is_file():
            raise RungError(
                f"--costs {text} is not a file. Give a=1,b=5, absolute, squared, or a CSV file."
            )
        matrix = read_table(text)
        return matrix.set_index(matrix.columns[0])
    prices = {}
    for item in as_list(text):
        label, _, price = item.rpartition("=")
        try:
            prices[label.strip()] = float(price)
        except ValueError:
            raise RungError(f"--costs has {item!r}. Write each as LABEL=PRICE.") from None
    return prices


def check_output(out: Path, *others: Path | None) -> None:
    """Refuses, before any long work, a path that cannot be written or that is another file's."""
    check_writable(out)
    for other in filter(None, others):
        if out.resolve() == other.resolve():
            raise RungError(f"Writing {out} would overwrite {other}. Choose another name.")
