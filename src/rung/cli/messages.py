"""Results go to standard output, and everything else to standard error."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import pandas as pd

from rung.core.parts import MemberScore
from rung.tables.spellings import printable

if TYPE_CHECKING:
    from rung.report.parts import Finding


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


def show_findings(findings: Sequence["Finding"], page: Path) -> None:
    """The opening of a report that has been written."""
    show("")
    for finding in findings:
        show(f"{finding.question} {finding.answer}")
    show(f"Wrote {page}.")


def _write(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    print(
        printable(text).encode(encoding, "backslashreplace").decode(encoding),
        file=stream,
        flush=True,
    )
