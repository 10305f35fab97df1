"""What two passes learn of a table that is not in memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rung.core.centres import MOST_ROWS
from rung.core.data import Data, merged
from rung.core.features import Summary, summarise
from rung.core.newton import Expansion
from rung.errors import RungError
from rung.runtime import progress
from rung.tables.labels import MAX_LEVELS, Labels, Order, check_present, learn_labels
from rung.tables.origin import Marks, origin_of
from rung.tables.partitions import Part, Partitions
from rung.tables.schema import Column, Schema, learn_schema
from rung.tables.suspects import suspects
from rung.tables.training import Training, check_weights

_SAMPLE_CELLS = 2_000_000
_FEWEST_SAMPLE_ROWS = 50


@dataclass(frozen=True)
class Scanned:
    """`training.data` is a sample of each class, weighted to stand for all of it.

    It places centres and starts searches. The `summaries` and every sum are of all the rows.
    """

    partitions: Partitions
    training: Training
    summaries: list[Summary]

    @property
    def sample(self) -> Data:
        return self.training.data

    def summed(self, sums: Callable[[Data], list[Expansion]]) -> list[Expansion]:
        """One pass. `sums` gets each partition's rows, sorted by class."""
        schema, labels = self.training.schema, self.training.labels
        total = self.partitions.reduced(
            lambda part: sums(_encoded(schema, labels, part)),
            lambda a, b: list(map(Expansion.plus, a, b)),
        )
        return _found(total)


class _Outline(NamedTuple):
    schema: Schema
    labels: pd.Series
    n_rows: int
    largest_weight: float

    @classmethod
    def of(cls, part: Part) -> "_Outline":
        check_present(part.y)
        schema = learn_schema(part.table, np.ones(len(part.y), dtype=bool))
        return cls(schema, _distinct(part.y), len(part.y), part.weight.max())

    def joined(self, other: "_Outline") -> "_Outline":
        columns = tuple(map(Column.joined, self.schema.columns, other.schema.columns))
        return _Outline(
            replace(self.schema, columns=columns),
            _distinct(pd.concat([self.labels, other.labels])),
            self.n_rows + other.n_rows,
            max(self.largest_weight, other.largest_weight),
        )


class _Contents(NamedTuple):
    summaries: list[Summary]
    class_weight: np.ndarray
    marks: Marks
    sample: Data

    @classmethod
    def of(cls, schema: Schema, labels: Labels, part: Part) -> "_Contents":
        data = _encoded(schema, labels, part)
        return cls(summarise(data), data.class_weight, Marks.of(data), _sample(data))

    def joined(self, other: "_Contents") -> "_Contents":
        return _Contents(
            list(map(Summary.joined, self.summaries, other.summaries)),
            self.class_weight + other.class_weight,
            self.marks.joined(other.marks),
            _sample(self.sample, other.sample),
        )


def scan(x: Any, y: Any, weight: Any, order: Order) -> Scanned:
    partitions = Partitions.of(x, y, weight)
    with progress.task("Reading the partitions") as update:
        outline = _found(partitions.reduced(_Outline.of, _Outline.joined))
        check_weights(outline.largest_weight, outline.n_rows)
        schema, labels = (
            outline.schema,
            learn_labels(outline.labels, order, True, n_rows=outline.n_rows),
        )
        update(0.3)
        contents = _found(
            partitions.reduced(partial(_Contents.of, schema, labels), _Contents.joined)
        )
    sample, totals = contents.sample, contents.class_weight
    origin = origin_of(contents.marks, totals, y, weight, suspects(schema, sample))
    sample = sample.reweighted(sample.weight * (totals[sample.y] / sample.class_weight[sample.y]))
    return Scanned(partitions, Training(schema, labels, sample, origin), contents.summaries)


def _found(result: Any) -> Any:
    if result is None:
        raise RungError("The table has 0 rows of any weight. Give rows of at least two classes.")
    return result


def _distinct(y: pd.Series) -> pd.Series:
    """The distinct labels, cut short once there are more than a target may have."""
    return y.drop_duplicates().iloc[: 10 * MAX_LEVELS]


def _encoded(schema: Schema, labels: Labels, part: Part) -> Data:
    y = labels.encode(part.y)
    order = np.argsort(y.astype(np.uint8), kind="stable")
    x = schema.encode(part.table, quiet=True)[order]
    return Data(x, y[order], part.weight[order], schema.n_levels, len(labels.values))


def _sample(*parts: Data) -> Data:
    """Each class's rows of lowest hash, which are the same however the table is partitioned."""
    arrays = (np.concatenate([getattr(p, name) for p in parts]) for name in ("x", "y", "weight"))
    x, y, weight = arrays
    data = merged(x, y, weight, parts[0].n_levels, parts[0].n_classes)
    most = np.clip(_SAMPLE_CELLS // (x.shape[1] * data.n_classes), _FEWEST_SAMPLE_ROWS, MOST_ROWS)
    return data.reweighted(data.weight * (np.arange(len(data.y)) - data.class_start[data.y] < most))
