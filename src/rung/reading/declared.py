"""What a typed file says of its columns. It is believed."""

from dataclasses import dataclass, field
from typing import Any

from rung.errors import RungError
from rung.tables.frames import MAX_COLUMNS
from rung.tables.no_answers import among_codes, at_the_ends

MAX_CELLS = 200_000_000


@dataclass
class Declared:
    """
    Attributes
    ----------
    typed
        Whether text in the file is known to be text.
    hides_formats
        Whether it is a workbook in which a percentage cannot be told from a fraction.
    survey
        Whether it is the export of a survey tool.
    orders
        The labels of a column from low to high.
    nominal
        The columns with labelled codes that are said to have no order.
    labels
        The label of each code of a column, in the order of the codes.
    missing
        The codes of a column that stand for a missing value.
    index
        The columns that name the rows, and are no inputs.
    arrow_types
        The types of a Parquet file's plain columns.
    """

    typed: bool = False
    hides_formats: bool = False
    survey: bool = False
    orders: dict[str, list[str]] = field(default_factory=dict)
    nominal: set[str] = field(default_factory=set)
    labels: dict[str, dict[str, str]] = field(default_factory=dict)
    missing: dict[str, list[str]] = field(default_factory=dict)
    index: list[str] = field(default_factory=list)
    arrow_types: dict[str, Any] = field(default_factory=dict)

    def no_answers(self) -> dict[str, dict[str, str]]:
        """Each column's codes, with their labels, that are no steps of its scale."""
        found = {name: {t: t for t in at_the_ends(order)} for name, order in self.orders.items()}
        found |= {name: among_codes(labels) for name, labels in self.labels.items()}
        return {name: pairs for name, pairs in found.items() if pairs}


def check_size(name: str, n_rows: int, n_columns: int) -> None:
    if n_columns > MAX_COLUMNS or n_rows * n_columns > MAX_CELLS:
        rows = f"{n_rows:,} rows by " if n_rows else ""
        raise RungError(
            f"{name} has {rows}{n_columns:,} columns; the limits are {MAX_COLUMNS:,} columns and "
            f"{MAX_CELLS:,} cells. Fit on a sample."
        )


def no_rows(name: str) -> RungError:
    return RungError(f"{name} has no rows. Give a file with cases.")
