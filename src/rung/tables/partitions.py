"""Learning the schema and summaries of a Dask DataFrame, in a few passes over its partitions."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from rung.core.data import FEWEST_HOLDERS, Data
from rung.core.features import MOST_CATEGORIES, NO_LIMITS, Limits, Summary, learn_limits, summarise
from rung.core.points import MOST_ROWS
from rung.errors import RungError, listed
from rung.inference.newton import Expansion
from rung.runtime import progress
from rung.runtime.parallel import one_blas_thread
from rung.tables.frames import Table, as_series, as_table, check_length, is_categorical, is_dask
from rung.tables.labels import MAX_LEVELS, Labels, Order, check_present, learn_labels
from rung.tables.origin import RowHashes, origin_of
from rung.tables.personal import NO_FORMULA, ValueCounts, screened
from rung.tables.schema import Column, Schema, column_of_texts, learn_schema
from rung.tables.suspects import extreme_values, suspects, unanswered_labels, unseen_levels
from rung.tables.training import Training
from rung.tables.weights import (
    Weighting,
    WeightTotals,
    lists_frequencies,
    read_weights,
    taken_as_sampling,
)

Result = TypeVar("Result")
_GROUPS_IGNORED = (
    "A fit to a Dask DataFrame takes the rows of a group as independent, so its intervals can be "
    "too narrow. To allow for the groups, collect the rows first with X.compute()."
)
_JOINED_AT_ONCE = 8

_SAMPLE_CELLS = 2_000_000
_FEWEST_SAMPLE_ROWS = 50


class Partition(NamedTuple):
    """A partition, less its rows of weight 0."""

    table: Table
    y: pd.Series
    weight: np.ndarray


@dataclass(frozen=True)
class Partitions:
    """Lazy inputs, labels and weights. Each pass reads them again, so none need stay in memory."""

    parts: list[tuple[Any, Any, Any]]

    @classmethod
    def of(cls, x: Any, y: Any, weight: Any, name_of_y: str = "y") -> "Partitions":
        if x.ndim != 2:
            raise RungError("X is a Dask Series. Give a DataFrame: X.to_frame().")
        given = {name_of_y: y} | ({} if weight is None else {"sample_weight": weight})
        for name, series in given.items():
            if not is_dask(series) or series.ndim != 1 or series.npartitions != x.npartitions:
                raise RungError(
                    f"X is a Dask DataFrame, so {name} must be a Dask Series with the same "
                    "partitions. Take both from one frame."
                )
        # Were Dask to optimise X, y and the weights apart, their partitions could differ.
        x_parts, y_parts, *weights = (
            each.to_delayed(optimize_graph=False) for each in (x, *given.values())
        )
        return cls(list(zip(x_parts, y_parts, *weights or [[None] * len(x_parts)], strict=True)))

    def reduced(
        self, function: Callable[[Partition], Result], join: Callable[[Result, Result], Result]
    ) -> Result | None:
        """None if there are no rows. The order of joining is fixed, and so is the result."""
        from dask import delayed

        results = [
            delayed(partial(_apply, function, number))(*part)
            for number, part in enumerate(self.parts)
        ]
        while len(results) > 1:
            starts = range(0, len(results), _JOINED_AT_ONCE)
            results = [
                delayed(partial(_join, join))(*results[i : i + _JOINED_AT_ONCE]) for i in starts
            ]
        result: Result | None = results[0].compute()
        return result


def _apply(function: Callable[[Partition], Any], number: int, x: Any, y: Any, weight: Any) -> Any:
    try:
        check_length(len(x), len(y), "y")
        if not all(s is None or s.index.equals(x.index) for s in (y, weight)):
            raise RungError("X and its labels or weights have other rows. Take all from one frame.")
        weights = read_weights(weight, len(x))
        if not (kept := weights > 0).all():
            x = x[kept]
            y = y[kept]
            weights = weights[kept]
        with one_blas_thread():
            return function(Partition(as_table(x), as_series(y, "y"), weights)) if len(x) else None
    except RungError as error:
        raise RungError(f"In partition {number}: {error}") from None


def _join(join: Callable[[Any, Any], Any], *results: Any) -> Any:
    present = [result for result in results if result is not None]
    return reduce(join, present) if present else None


@dataclass(frozen=True)
class Scanned:
    """`training.data` is a sample of each class, weighted to stand for all of it.

    It places centres and starts searches. The `summaries` and every sum are of all the rows.
    """

    partitions: Partitions
    encode: "_Encoder"
    training: Training
    summaries: list[Summary]
    sample_is_whole: bool

    @property
    def sample(self) -> Data:
        return self.training.data

    def summed(self, sums: Callable[[Data], list[Expansion]]) -> list[Expansion]:
        """One pass. `sums` gets each partition's rows, sorted by class."""
        encode = self.encode
        total = self.partitions.reduced(
            lambda part: sums(encode(part)),
            lambda a, b: list(map(Expansion.plus, a, b)),
        )
        return _found(total)


class _Outline(NamedTuple):
    """`tallies` has each column's categories, with their numbers of rows and their weights."""

    schema: Schema
    labels: pd.Series
    weights: WeightTotals
    tallies: list[pd.DataFrame | None]

    @classmethod
    def of(cls, as_labels: Collection[str], part: Partition) -> "_Outline":
        check_present(part.y)
        schema = learn_schema(part.table, np.ones(len(part.y), dtype=bool), as_labels, whole=False)
        pairs = zip(schema.columns, part.table.columns, strict=True)
        tallies = [_tally(column, values, part.weight) for column, values in pairs]
        return cls(schema, _distinct(part.y), WeightTotals.of(part.weight), tallies)

    def joined(self, other: "_Outline") -> "_Outline":
        columns = tuple(map(_joined_columns, self.schema.columns, other.schema.columns))
        return _Outline(
            replace(self.schema, columns=columns),
            _distinct(pd.concat([self.labels, other.labels])),
            self.weights.joined(other.weights),
            list(map(_joined_tallies, self.tallies, other.tallies)),
        )


class _Encoder(NamedTuple):
    """`sampling` has the totals of the table's weights, if they are sampling weights."""

    schema: Schema
    labels: Labels
    sampling: WeightTotals | None

    def __call__(self, part: Partition) -> Data:
        y = self.labels.encode(part.y)
        weight = self.sampling.scaled(part.weight) if self.sampling else part.weight
        x = self.schema.encode(part.table, quiet=True)
        data = self.schema.data(x, y, weight, len(self.labels.values))
        data = replace(data, sampling=self.sampling is not None)
        return data.take(np.argsort(y.astype(np.uint8), kind="stable"))


class _Contents(NamedTuple):
    """`unweighted` is a sample like `sample`, but one that counts each row once."""

    summaries: list[Summary]
    class_weight: np.ndarray
    hashes: RowHashes
    sample: Data
    unweighted: Data

    @classmethod
    def of(cls, encode: _Encoder, part: Partition) -> "_Contents":
        data = encode(part)
        summaries = summarise(data, [NO_LIMITS] * data.x.shape[1])
        sample = unweighted = _sample(data)
        if (data.weight != 1).any():
            unweighted = _sample(replace(data, weight=np.ones(len(data.y))))
        return cls(summaries, data.class_weight, RowHashes.of(data), sample, unweighted)

    def joined(self, other: "_Contents") -> "_Contents":
        return _Contents(
            _joined_summaries(self.summaries, other.summaries),
            self.class_weight + other.class_weight,
            self.hashes.joined(other.hashes),
            _sample(self.sample, other.sample),
            _sample(self.unweighted, other.unweighted),
        )


def scan(x: Any, y: Any, weight: Any, groups: Any, order: Order, weighting: Weighting) -> Scanned:
    """As `encode_training`, for Dask. The `groups` serve only to tell which categories are rare."""
    partitions = Partitions.of(x, y, weight)
    with progress.task("Reading the partitions") as update:
        schema, distinct, weights, tallies = _outline(partitions, list(x.dtypes))
        kind = None if weight is None else weights.kind(weighting, getattr(weight, "name", None))
        labels = learn_labels(distinct, order, True, n_rows=weights.n_rows)
        doubted = False
        if weight is not None and kind is None:
            counted = partial(_Contents.of, _Encoder(schema, labels, None))
            rows = _found(partitions.reduced(counted, _Contents.joined)).unweighted
            doubted = not lists_frequencies(rows)
            kind = "sampling" if doubted else "counts"
        by = "weight" if kind == "counts" else "rows"
        counts = list(map(partial(_counts, by), schema.columns, tallies))
        if grouped := groups is not None and any(counts):
            counts = _by_groups(Partitions.of(x, groups, weight, "groups"), schema, counts)
        schema, left_out = screened(schema, counts, NO_FORMULA, grouped)
        encode = _Encoder(schema, labels, weights if kind == "sampling" else None)
        update(0.3)
        contents = _found(partitions.reduced(partial(_Contents.of, encode), _Contents.joined))
        sample = contents.sample
        totals = contents.class_weight
        summaries = contents.summaries
        whole = np.allclose(sample.class_weight, totals, rtol=1e-9, atol=0)
        sample = sample.reweighted(
            sample.weight * (totals[sample.y] / sample.class_weight[sample.y])
        )
        ranged = _with_ends(sample, summaries)
        limits = learn_limits(ranged)
        if set(limits) != {NO_LIMITS}:
            update(0.7)
            summaries = _found(
                partitions.reduced(lambda part: summarise(encode(part), limits), _joined_summaries)
            )
    notices = (
        *[taken_as_sampling()] * doubted,
        *left_out,
        *unseen_levels(labels),
        *unanswered_labels(labels, getattr(y, "name", None)),
        *_unpooled(schema),
        *[_GROUPS_IGNORED] * (groups is not None),
        *extreme_values(schema, ranged.x, limits),
        *suspects(schema, contents.unweighted),
    )
    origin = origin_of(contents.hashes, totals, y, weight, notices, kind, weights.n_rows)
    origin = origin.with_repeats_of(contents.unweighted)
    sample = replace(sample, sampling=kind == "sampling")
    training = Training(schema, labels, sample, origin, is_sample=not whole)
    return Scanned(partitions, encode, training, summaries, whole)


def _outline(partitions: Partitions, dtypes: list[Any]) -> _Outline:
    """Whether text is numbers is settled on all the rows, as it is for a table in memory."""
    found: _Outline = _found(partitions.reduced(partial(_Outline.of, ()), _Outline.joined))
    if mixed := {column.name for column in found.schema.columns if column.is_undecided}:
        found = _found(partitions.reduced(partial(_Outline.of, mixed), _Outline.joined))
    columns = list(found.schema.columns)
    tallies = list(found.tallies)
    for place, (column, tally) in enumerate(zip(columns, tallies, strict=True)):
        if column.is_undecided:
            raise RungError(
                f"Column {column.name!r} holds values of different kinds in different partitions. "
                "Give it one type with astype."
            )
        is_text = dtypes[place].kind in "OU" and not is_categorical(dtypes[place])
        if is_text and column.kind == "category" and tally is not None:
            columns[place] = column_of_texts(column, list(tally.index), tally["rows"].to_numpy())
        tallies[place] = tally if columns[place].kind == "category" else None
    return found._replace(schema=replace(found.schema, columns=tuple(columns)), tallies=tallies)


def _joined_columns(a: Column, b: Column) -> Column:
    """A few texts follow the many numbers or dates of other partitions, if they can."""
    few, many = (a, b) if a.kind == "category" else (b, a)
    if few.categories and many.kind in ("number", "date"):
        with suppress(RungError):
            texts = list(few.categories)
            few = column_of_texts(replace(few, written=many.written), texts, np.ones(len(texts)))
    return few.joined(many) if many.kind != "category" else a.joined(b)


def _tally(column: Column, values: pd.Series, weight: np.ndarray) -> pd.DataFrame | None:
    if column.kind != "category":
        return None
    codes = column.encode(values)[0]
    size = len(column.categories)
    known = ~np.isnan(codes)
    totals = {"rows": None, "weight": weight[known]}
    found = {name: np.bincount(codes[known].astype(int), w, size) for name, w in totals.items()}
    return pd.DataFrame(found, pd.Index(column.categories, dtype=object))


def _joined_tallies(a: pd.DataFrame | None, b: pd.DataFrame | None) -> pd.DataFrame | None:
    return b if a is None else a if b is None else a.add(b, fill_value=0)


def _counts(by: str, column: Column, tally: pd.DataFrame | None) -> ValueCounts | None:
    if tally is None:
        return None
    cases = tally[by].loc[list(column.categories)].to_numpy(float)
    return ValueCounts(cases, cases)


def _by_groups(
    partitions: Partitions, schema: Schema, counts: list[ValueCounts | None]
) -> list[ValueCounts | None]:
    """With groups as the holders, counted as far as they matter. They are the partitions' `y`."""

    def a_few(*parts: pd.DataFrame) -> pd.DataFrame:
        pairs = pd.concat(parts).drop_duplicates()
        return pairs.groupby(["source", "code"]).head(FEWEST_HOLDERS + 1)

    def of_part(part: Partition) -> pd.DataFrame:
        x = schema.encode(part.table, quiet=True)
        group = part.y.astype(str).to_numpy()
        sources = (source for source, own in enumerate(counts) if own)
        return a_few(
            *(pd.DataFrame({"source": s, "code": x[:, s], "group": group}) for s in sources)
        )

    sizes = _found(partitions.reduced(of_part, a_few)).groupby(["source", "code"]).size()
    return [
        own
        and own._replace(
            holders=sizes[source].reindex(range(len(own.cases)), fill_value=0).to_numpy()
        )
        for source, own in enumerate(counts)
    ]


def _joined_summaries(a: Sequence[Summary], b: Sequence[Summary]) -> list[Summary]:
    return list(map(Summary.joined, a, b))


def _with_ends(sample: Data, summaries: Sequence[Summary]) -> Data:
    """Adds two light rows for any least and greatest values of the table that the sample lacks."""
    ends: list[Limits] = [(s.low, s.high) if s.spread else (np.nan, np.nan) for s in summaries]
    rows = np.transpose(ends)
    rows[[(sample.x == row).any(axis=0) for row in rows]] = np.nan
    weight = np.append(sample.weight, [min(sample.weight.min(), 1)] * 2)
    return replace(
        sample, x=np.vstack([sample.x, rows]), y=np.append(sample.y, [0, 0]), weight=weight
    )


def _unpooled(schema: Schema) -> tuple[str, ...]:
    names = [
        name for name, n in zip(schema.names, schema.n_levels, strict=True) if n > MOST_CATEGORIES
    ]
    if not names:
        return ()
    return (
        f"In a Dask DataFrame, all but the {MOST_CATEGORIES} commonest categories of "
        f"{listed(names)} share one effect. A table in memory gives each its own.",
    )


def _found(result: Any) -> Any:
    if result is None:
        raise RungError("The table has 0 rows of any weight. Give rows of at least two classes.")
    return result


def _distinct(y: pd.Series) -> pd.Series:
    """The distinct labels, cut short once there are more than a target may have."""
    return y.drop_duplicates().iloc[: 10 * MAX_LEVELS]


def _sample(*parts: Data) -> Data:
    """Each class's rows of lowest hash, which are the same however the table is partitioned."""
    arrays = (np.concatenate([getattr(p, name) for p in parts]) for name in ("x", "y", "weight"))
    x, y, weight = arrays
    data = replace(parts[0], x=x, y=y, weight=weight, sampling=False).merged()
    most = np.clip(_SAMPLE_CELLS // (x.shape[1] * data.n_classes), _FEWEST_SAMPLE_ROWS, MOST_ROWS)
    return data.reweighted(data.weight * (np.arange(len(data.y)) - data.class_start[data.y] < most))
