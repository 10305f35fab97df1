"""One answer in the report's opening."""

from typing import NamedTuple

TOO_FEW = "Too few cases to tell."


class Finding(NamedTuple):
    """One box of the verdict. `good` is None where the answer is neither good nor bad."""

    question: str
    answer: str
    detail: str
    good: bool | None
