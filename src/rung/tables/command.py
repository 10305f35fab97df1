"""A command line as a model remembers it."""

import re
import shlex

_WITHOUT_VALUE = ("--unordered", "--keep-rows")
_OF_FILES = ("--out", "--report", "--costs")
_OF_PLACES = ("--checkpoint", "--scheduler")


def without_places(command: str) -> str:
    """With files by their names alone, and without folders and addresses, which may be private."""
    try:
        words = iter(shlex.split(command))
    except ValueError:
        return ""
    kept: list[str] = []
    for word in words:
        if not word.startswith("--") or word in ("--", *_WITHOUT_VALUE):
            kept.append(_file_name(word))
            continue
        flag, equals, value = word.partition("=")
        value = value if equals else next(words, "")
        if flag in _OF_PLACES or (flag == "--set" and re.match(r"\s*checkpoint\s*=", value)):
            continue
        lists_prices = flag == "--costs" and re.fullmatch(r".*=[\s\d.eE+-]+", value)
        value = _file_name(value) if flag in _OF_FILES and not lists_prices else value
        kept += [f"{flag}={value}"] if equals else [flag, value]
    return shlex.join(kept)


def _file_name(path: str) -> str:
    return re.split(r"[/\\]", path)[-1]
