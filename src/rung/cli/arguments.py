"""Turning the text of arguments into values."""

import ast
from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args

from rung.cli.lists import as_list
from rung.errors import RungError, no_such
from rung.reading.options import ReadOptions
from rung.reading.reader import Reader
from rung.runtime.files import check_writable
from rung.tables.text import as_text, clean
from rung.tables.weights import Weighting


def model_options(settings: Iterable[str], known: Iterable[str]) -> dict[str, Any]:
    options, known = {}, list(known)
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
    if "=" not in text or Path(text[:255]).is_file():
        if not Path(text).is_file():
            raise RungError(
                f"--costs {text} is not a file. Give a=1,b=5, absolute, squared, or a CSV file."
            )
        reader = Reader(text, ReadOptions(header_row=1))
        raw = reader.whole()
        matrix = reader.typed(raw.iloc[:, 1:]).set_axis([clean(as_text(c)) for c in raw.iloc[:, 0]])
        return matrix.iloc[:, 0] if matrix.shape[1] == 1 else matrix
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
    if out.suffix.lower() in (".xlsx", ".xls", ".parquet"):
        raise RungError(f"Rung does not write {out.suffix} files. Tables are written as .csv.")
    for other in filter(None, others):
        if out.resolve() == other.resolve():
            raise RungError(f"Writing {out} would overwrite {other}. Choose another name.")


def check_interval(interval: float) -> None:
    if not 0 < interval < 1:
        raise RungError(f"--interval cannot be {interval}. Give a share below 1, such as 0.9.")


def check_weighting(weighting: str | None, weight: str | None) -> None:
    """`weight` is the name of the column of weights."""
    if weighting not in (None, *get_args(Weighting)):
        raise no_such("--weighting", weighting, get_args(Weighting))
    if weighting not in (None, "auto") and weight is None:
        raise RungError("--weighting says what weights mean. Name their column with --weight.")
