"""A table's input columns, and matching another table to them."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rung.core.data import Data
from rung.core.soundness import require
from rung.errors import Doubt, RungError, listed, together, warn
from rung.tables import no_answers
from rung.tables.column import Column, learn_column
from rung.tables.frames import MAX_COLUMNS, Table
from rung.tables.written import Written


@dataclass(frozen=True)
class Schema:
    """`named` says whether the training table had column names, to match new tables by.

    It is `screened` if its columns have been rid of what belongs to one person.
    """

    columns: tuple[Column, ...]
    named: bool
    screened: bool = False

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def n_levels(self) -> np.ndarray:
        """As in `Data`, to which ordered categories are numbers."""
        return np.array([0 if c.ordered else len(c.categories) for c in self.columns])

    @property
    def rare(self) -> np.ndarray:
        return np.array([column.rare for column in self.columns])

    def data(self, x: np.ndarray, y: np.ndarray, weight: np.ndarray, n_classes: int) -> Data:
        """Independent rows `x` from `encode`, with the codes of their labels, and counts."""
        n_bands = {i: len(c.categories) for i, c in enumerate(self.columns) if c.ordered}
        return Data(x, y, weight, self.n_levels, n_classes, n_bands=n_bands)

    def check(self) -> None:
        require(bool(self.columns), "there are no columns")
        require(len(set(self.names)) == len(self.columns), "two columns have one name")
        for column in self.columns:
            column.check()

    def encode(self, table: Table, model: str = "the model", quiet: bool = False) -> np.ndarray:
        """(row, input). A category not seen in training counts as missing, or as rare.

        Unless `quiet`, it warns about that, and about other signs that the table is not as the
        training table was. `model` is the name that messages use.
        """
        x = np.empty((table.n_rows, len(self.columns)), order="F")
        matched = self.matched(table, model)
        if not quiet:
            self._warn_if_matched_by_place(table, model)
        doubts: list[Doubt] = []
        codes: dict[str, list[float]] = {}
        for i, (column, values) in enumerate(zip(self.columns, matched, strict=True)):
            x[:, i], new = column.encode(values)
            if quiet or column.grouping:
                continue
            doubts += column.doubts(values, x[:, i], new)
            if column.kind == "number" and (found := no_answers.likely_codes(x[:, i], column.span)):
                codes |= {} if column.is_far(x[:, i]) else {column.name: found}
        for message in (*together(doubts), *no_answers.notices(codes)):
            warn(message)
        return x

    def new_categories(self, table: Table, x: np.ndarray) -> np.ndarray:
        """(row, input): which values are missing in `x`, the encoded `table`, for being new."""
        new = np.isnan(x) & [column.kind == "category" for column in self.columns]
        matched = self.matched(table, "the model")
        for source in np.flatnonzero(new.any(axis=0)):
            new[new[:, source], source] = self.columns[source].is_new(
                matched[source][new[:, source]]
            )
        return new

    def _warn_if_matched_by_place(self, table: Table, model: str) -> None:
        """Each message opens with scikit-learn's words, which users' filters may match."""
        if self.named and table.names is None:
            warn(
                f"X does not have valid feature names, but {model} was fitted with feature names. "
                f"Its columns are taken to be {listed(self.names)}, in that order."
            )
        elif self.named and not self._matches_by_name(table):
            warn(
                f"The columns of X are numbered otherwise than those that {model} was fitted on. "
                f"They are taken to be {listed(self.names)}, in that order."
            )
        elif not self.named and table.names not in (None, self.names):
            warn(
                f"X has feature names, but {model} was fitted without feature names. "
                "Its columns are taken in their order."
            )

    def _matches_by_name(self, table: Table) -> bool:
        """Columns that are merely numbered go by position, unless the numbers are the model's."""
        if not self.named or table.names is None:
            return False
        return not table.numbered or set(self.names) <= set(table.names)

    def matched(self, table: Table, model: str) -> list[pd.Series]:
        """The table's columns in training order: by name if both have names, else by position."""
        if table.names is not None and self._matches_by_name(table):
            by_name = dict(zip(table.names, table.columns, strict=True))
            absent = [c.name for c in self.columns if c.name not in by_name and not c.left_out]
            if absent:
                raise RungError(
                    f"The table lacks columns that the model was fitted on: {listed(absent)}. "
                    f"It has {listed(table.names)}. Add or rename them; they may be empty."
                )
            gaps = pd.Series(np.full(table.n_rows, np.nan))
            return [by_name.get(name, gaps) for name in self.names]
        if len(table.columns) != len(self.columns):
            raise RungError(
                f"X has {len(table.columns)} features, but {model} is expecting "
                f"{len(self.columns)} features as input. Give the columns it was fitted on."
            )
        return table.columns


def learn_schema(
    table: Table, kept: np.ndarray, as_labels: Collection[str] = (), whole: bool = True
) -> Schema:
    """The schema of the rows where `kept` is true. The options are those of `learn_column`."""
    if len(table.columns) > MAX_COLUMNS:
        raise RungError(
            f"The table has {len(table.columns):,} columns; the "
            f"limit is {MAX_COLUMNS:,}. Drop some."
        )
    columns = []
    for name, given in zip(table.names_or_places, table.columns, strict=True):
        values = given if kept.all() else given[kept]
        written = table.written.get(name, Written())
        columns.append(learn_column(name, values, written, name in as_labels, whole))
    return Schema(tuple(columns), table.names is not None)
