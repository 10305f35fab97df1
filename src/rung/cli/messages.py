"""Results go to standard output, and everything else to standard error."""

import sys
from collections.abc import Sequence
from typing import TextIO

import pandas as pd

from rung.core.parts import MemberScore
from rung.tables.spellings import printable


def tell(message: str) -> None:
    _write(message, sys.stderr)


def show(result: str) -> None:
    _write(result, sys.stdout)


def show_frame(frame: pd.DataFrame) -> None:
    show(frame.to_string(index=False, float_format="{:.3f}".format, na_rep=""))


def show_members(scores: Sequence[MemberScore]) -> None:
    if scores:
        rows = [(each.name, each.weight, each.log_loss, each.log_loss_se) for each in scores]
        show_frame(pd.DataFrame(rows, columns=["member", "weight", "left-out log loss", "se"]))


def _write(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    print(
        printable(text).encode(encoding, "backslashreplace").decode(encoding),
        file=stream,
        flush=True,
    )
