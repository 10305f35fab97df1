"""Results go to standard output, and everything else to standard error."""

import sys
from typing import Any, TextIO

import pandas as pd

from rung.tables.writing import printable


def tell(message: str) -> None:
    _write(message, sys.stderr)


def show(result: str) -> None:
    _write(result, sys.stdout)


def show_frame(frame: pd.DataFrame) -> None:
    show(frame.to_string(index=False, float_format="{:.3f}".format, na_rep=""))


def show_members(model: Any) -> None:
    if hasattr(model, "members_"):
        names = {"name": "member", "log_loss": "left-out log loss", "log_loss_se": "se"}
        show_frame(
            model.members_[["name", "weight", "log_loss", "log_loss_se"]].rename(columns=names)
        )


def _write(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    print(
        printable(text).encode(encoding, "backslashreplace").decode(encoding),
        file=stream,
        flush=True,
    )
