"""One answer in the report's opening."""

from collections.abc import Sequence
from typing import NamedTuple

TOO_FEW = "Too few cases to tell."


class Finding(NamedTuple):
    """One box of the verdict. `good` is None where the answer is neither good nor bad."""

    question: str
    answer: str
    detail: str
    good: bool | None


def in_a_row(names: Sequence[str], most: int = 4) -> str:
    """As in "a, b and c", cut short if they are many."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
