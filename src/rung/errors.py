"""What Rung raises and warns."""

import inspect
import json
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any, NamedTuple

_commands_running = 0


class RungError(ValueError):
    """A mistake in the data, an option or a file. The message gives the cause and the cure.

    Examples
    --------
    >>> import rung
    >>> try:
    ...     rung.OrdinalLinear(link="log").fit([[1], [2]], [0, 1])
    ... except rung.RungError as error:
    ...     print(error)
    link cannot be 'log'. Choose from 'logit', 'probit', 'cloglog'.
    """


class RungTypeError(RungError, TypeError):
    """A value of a type that a table cannot hold."""


class RungWarning(UserWarning):
    """Something about the data or the fit that the user should know.

    Examples
    --------
    >>> import warnings
    >>> import rung
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     model = rung.OrdinalLinear().fit([[1, 7], [2, 7], [3, 7]], [0, 1, 1])
    >>> print(caught[0].category.__name__, caught[0].message)
    RungWarning Columns with a single value are ignored: 'x1'.
    """


class ConvergenceWarning(RungWarning):
    """The fit stopped before its result was settled. The message says what to change.

    Examples
    --------
    To make such a fit an error:

    >>> import warnings
    >>> import rung
    >>> with warnings.catch_warnings(action="error", category=rung.ConvergenceWarning):
    ...     rung.MARSClassifier(n_draws=10).fit([[1], [2], [3]], [0, 1, 1])
    Traceback (most recent call last):
    rung.errors.ConvergenceWarning: Not converged: ...
    """


def warn(message: str, category: type[RungWarning] = RungWarning) -> None:
    """Warns from the line outside Rung that led here."""
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith("rung."):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)


def joined(names: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def listed(values: Iterable[object], most: int = 12) -> str:
    """Values quoted for a message, cut short if they are many or long."""
    values = list(values)
    texts = [repr(_plain(value)) for value in values[:most]]
    shown = ", ".join(text if len(text) <= 60 else text[:57] + "..." for text in texts)
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def _plain(value: Any) -> object:
    """NumPy's scalars as Python's."""
    return value.item() if getattr(value, "shape", None) == () else value


def no_such(kind: str, name: object, known: Iterable[object]) -> RungError:
    """The error for a mistyped name, with the nearest known one."""
    names = [str(each) for each in known]
    folded = {each.casefold(): each for each in names}
    near = get_close_matches(str(name).casefold(), folded, n=1)
    hint = f" Did you mean {folded[near[0]]!r}?" if near else ""
    return RungError(f"There is no {kind} {name!r}.{hint} Choose from: {listed(names, 30)}.")


@contextmanager
def on_command_line() -> Iterator[None]:
    """Within this, cures name the command's flags, and not Python's arguments."""
    global _commands_running
    _commands_running += 1
    try:
        yield
    finally:
        _commands_running -= 1


def cure(in_python: str, in_command: str) -> str:
    """The wording for the interface in use."""
    return in_command if _commands_running else in_python


def option(name: str, value: object = None) -> str:
    """As the user would type it: header_row=3 in Python, and --header-row 3 in a command."""
    flag = f"--{name.replace('_', '-')}"
    if value is None or value is True:
        return cure(f"{name}={value or ''}", flag)
    typed = listed(value) if isinstance(value, list) else value
    return cure(f"{name}={json.dumps(value, ensure_ascii=False)}", f"{flag} {typed}")


class Doubt(NamedTuple):
    """A `message` about one `column`. Those of one `kind` differ only in their details."""

    kind: str
    column: str
    message: str


def together(doubts: Iterable[Doubt]) -> tuple[str, ...]:
    """One message of each kind, which names any other columns that it holds for."""
    by_kind: dict[str, list[Doubt]] = {}
    for doubt in doubts:
        by_kind.setdefault(doubt.kind, []).append(doubt)
    return tuple(
        first.message + f" Likewise {listed((d.column for d in others), 50)}." * bool(others)
        for first, *others in by_kind.values()
    )
