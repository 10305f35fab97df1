"""What Rung raises and warns."""

from collections.abc import Iterable
from difflib import get_close_matches


class RungError(ValueError):
    """A mistake in the data, an option or a file. The message gives the cause and the cure."""


class RungTypeError(RungError, TypeError):
    """A value of a type that a table cannot hold."""


class RungWarning(UserWarning):
    """Something about the data or the fit that the user should know."""


class ConvergenceWarning(RungWarning):
    """The fit stopped before its result was settled."""


def listed(values: Iterable[object], most: int = 12) -> str:
    """Values quoted for a message, cut short if they are many or long."""
    values = list(values)
    texts = [repr(value.item() if hasattr(value, "item") else value) for value in values[:most]]
    shown = ", ".join(text if len(text) <= 60 else text[:57] + "..." for text in texts)
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def no_such(kind: str, name: object, known: Iterable[object]) -> RungError:
    """The error for a mistyped name, with the nearest known one."""
    names = [str(each) for each in known]
    folded = {each.casefold(): each for each in names}
    near = get_close_matches(str(name).casefold(), folded, n=1)
    hint = f" Did you mean {folded[near[0]]!r}?" if near else ""
    return RungError(f"There is no {kind} {name!r}.{hint} Choose from: {listed(names, 30)}.")
