"""The labels of the target, and their order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rung.core.soundness import require
from rung.errors import RungError, cure, listed
from rung.tables import no_answers
from rung.tables.frames import as_series, holds_numbers
from rung.tables.spellings import as_known, as_text, spelt_as

MAX_LEVELS = 100
# Half-star ratings are labels; more fractional values than this are a measurement.
_MAX_FRACTIONAL_LEVELS = 21

Order = Sequence[Any] | str | None


@dataclass(frozen=True)
class Labels:
    """`values` are in the order of their codes: by rank if `ordered`, else sorted.

    Those of a `continuous` outcome are bands, each named by its upper end. The last has no limit.
    """

    values: tuple[Any, ...]
    seen: tuple[bool, ...]
    ordered: bool
    continuous: bool = False

    @property
    def levels(self) -> np.ndarray:
        return np.array(self.values, dtype=object if isinstance(self.values[0], str) else None)

    @property
    def class_codes(self) -> np.ndarray:
        """The codes of the labels seen in training, in the sorted order of those labels."""
        return np.array(sorted(np.flatnonzero(self.seen), key=lambda code: self.values[code]))

    @property
    def classes(self) -> np.ndarray:
        """The labels seen in training, sorted."""
        return self.levels[self.class_codes]

    def encode(self, y: pd.Series) -> np.ndarray:
        return self.band_of(as_measurements(y)) if self.continuous else _codes(y, self.values)

    def band_of(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(np.searchsorted(self.values[:-1], values))

    def as_own(self, y: pd.Series) -> pd.Series:
        """With each label that is one of these, however it is written, as this has it."""
        if self.continuous:
            return pd.Series(self.levels[self.encode(y)], y.index, name=y.name).where(y.notna())
        rows, distinct = pd.factorize(y)
        own = {as_text(label): label for label in self.values}
        texts = as_known(map(as_text, distinct), list(own), not holds_numbers(y), "The target")
        labels = np.array([*map(own.get, texts, distinct), None], dtype=object)
        return pd.Series(labels[rows], y.index, object, y.name)

    def code_of(self, label: Any, option: str) -> int:
        """Of a label that the user gave to `option`, in any spelling that fits only one."""
        texts = [as_text(value) for value in self.values]
        if (text := spelt_as(label, texts, option)) is None:
            raise RungError(
                f"{option} names {listed([label])}, which is not a label of the target. "
                f"The labels are {listed(self.values, 30)}."
            )
        return texts.index(text)

    def check(self) -> None:
        texts = [value for value in self.values if isinstance(value, str)]
        numbers = [value for value in self.values if not isinstance(value, str)]
        require(not (texts and numbers), "the labels mix text and numbers")
        require(np.isfinite(np.array(numbers, dtype=float)).all(), "a label is not finite")
        is_rising = not texts and sorted(numbers) == numbers
        require(is_rising or not self.continuous, "the bands are out of order")
        require(len(set(self.values)) == len(self.values), "a label is repeated")
        require(
            len(self.seen) == len(self.values), "the labels do not match the list of those seen"
        )
        require(sum(self.seen) >= 2, "fewer than two labels were seen")


def learn_labels(
    y: pd.Series, order: Order, ordered: bool, fewest: int = 2, n_rows: int = 0
) -> Labels:
    """`n_rows` is the size of the table, where `y` holds only its distinct labels."""
    present = _distinct(y)
    if ordered and order is None and getattr(y.dtype, "ordered", False):
        order = _declared_order(y, present)
    if ordered and not (order is None or isinstance(order, str)):
        values = _checked_order(order)
        codes = _codes(y, values)
        seen = np.isin(np.arange(len(values)), codes)
        # One label can be written in several ways, as 1 and 1.0 are; predictions use that of y.
        for label, code in zip(present, _codes(pd.Series(present), values), strict=True):
            values[code] = (
                label if isinstance(label, str) == isinstance(values[0], str) else values[code]
            )
    else:
        _check_not_continuous(present, n_rows or len(y))
        values = sorted(present)
        seen = np.ones(len(present), bool)
        if ordered and order != "sorted" and (order is not None or isinstance(values[0], str)):
            raise _needs_order(values, order)
    if seen.sum() < fewest:
        raise RungError(
            f"The target has only one class, {listed(present)}. Give rows of at least two classes."
        )
    return Labels(tuple(values), tuple(seen.tolist()), ordered)


def _declared_order(y: pd.Series, present: list[Any]) -> list[Any]:
    """That of an ordered categorical, in which a label for no answer is no step."""
    gaps = no_answers.at_the_ends(y.cat.categories)
    if used := [label for label in gaps if label in present]:
        raise RungError(
            f"The target has {listed(used)} at an end of its scale, but no answer is no step of a "
            "scale. Remove those rows. If it is a true level, list all the levels in order=."
        )
    return [label for label in y.cat.categories if label not in gaps]


def to_ranks(y: Any, order: Sequence[Any]) -> np.ndarray:
    """Each label's position in `order`, from 1.

    Use it before scikit-learn tools that replace labels by alphabetical codes, such as
    `cross_val_predict`, voting, stacking and bagging, and then leave `order` out of the model.

    Parameters
    ----------
    y : array-like of shape (n_rows,)
        The labels.
    order : list
        Every label, from low to high.

    Returns
    -------
    ndarray of shape (n_rows,)
        The ranks.

    Examples
    --------
    >>> import rung
    >>> rung.to_ranks(["high", "low", "mid"], ["low", "mid", "high"])
    array([3, 1, 2])
    """
    labels = as_series(y, "y")
    _distinct(labels)
    return _codes(labels, _checked_order(order)) + 1


def plain(value: Any) -> Any:
    """A NumPy scalar as the Python value that JSON can hold."""
    return value.item() if isinstance(value, np.generic) else value


def check_present(y: pd.Series, kept: np.ndarray | bool = True) -> None:
    missing = y.isna().to_numpy() & kept
    if missing.any():
        raise RungError(
            f"The target is missing (NaN) in {missing.sum():,} rows, first in row "
            f"{missing.argmax() + 1}. Remove those rows, or give them a label."
        )


def _distinct(y: pd.Series) -> list[Any]:
    check_present(y)
    labels = [plain(label) for label in pd.unique(y)]
    _check_types(labels, "The target")
    return labels


def _check_types(labels: list[Any], where: str) -> None:
    if all(isinstance(label, str) for label in labels):
        return
    if not all(isinstance(label, int | float) for label in labels):
        raise RungError(
            f"Unknown label type: {where.lower()} holds {listed(labels)}. "
            "Make the labels all text or all numbers, for instance with y.astype(str)."
        )
    if not np.isfinite(np.array(labels, dtype=float)).all():
        raise RungError(f"{where} holds infinity or NaN. Give each level a finite label.")


def as_measurements(y: pd.Series) -> np.ndarray:
    """The values of a continuous outcome, with NaN for gaps."""
    values = pd.to_numeric(y.astype(object) if y.dtype == "category" else y, errors="coerce")
    numbers = values.to_numpy(dtype=float, na_value=np.nan)
    if (bad := ~np.isfinite(numbers) & y.notna().to_numpy()).any():
        raise RungError(
            f"The outcome is continuous, but has {listed(y[bad].unique(), 3)}. Give finite "
            "numbers. For one that is only known to lie in a range, use "
            f"{cure('y_upper', '--upper')}."
        )
    return np.asarray(numbers)


def looks_continuous(y: pd.Series, n_rows: int) -> bool:
    """Whether it has too many values to be labels."""
    labels = y.unique()
    fractional = any(isinstance(v, float | np.floating) and not v.is_integer() for v in labels)
    limit = min(_MAX_FRACTIONAL_LEVELS, max(2, n_rows // 2)) if fractional else MAX_LEVELS
    return len(labels) > limit


def _check_not_continuous(labels: list[Any], n_rows: int) -> None:
    if not looks_continuous(pd.Series(labels, dtype=object), n_rows):
        return
    if isinstance(labels[0], str):
        raise RungError(
            f"The target has {len(labels):,} different labels; the limit is {MAX_LEVELS}. "
            "Check that it is the right column, or merge rare labels."
        )
    raise RungError(
        f"The target looks continuous: it has {len(labels):,} different values, and this needs "
        f"categories. Only {cure('OrdinalRegression.fit', '`rung fit --model regression`')}, "
        "without an order, takes it as it is. Bin it into a few ordered levels for anything else"
        f"{cure(', for instance with pandas.qcut(y, 5, labels=False)', '')}."
    )


def _checked_order(order: Any) -> list[Any]:
    if isinstance(order, str | set | frozenset | dict) or not np.iterable(order):
        raise RungError(f"order must list the labels from low to high, not be {order!r}.")
    values = [plain(label) for label in order]
    _check_types(values, "order")
    if len(set(values)) < len(values):
        repeated = {label for label in values if values.count(label) > 1}
        raise RungError(f"order names {listed(repeated)} more than once. List each label once.")
    if len(values) > MAX_LEVELS:
        raise RungError(f"order has {len(values):,} levels; the limit is {MAX_LEVELS}. Merge some.")
    return values


def _needs_order(values: list[Any], order: Order) -> RungError:
    given = "" if order is None else f" order={order!r} is not a list."
    return RungError(
        f"The labels have no order of their own: {listed(values, 30)}.{given} List them yourself, "
        'as in order=[<lowest>, ..., <highest>]. Pass order="sorted" only if their alphabetical '
        "order is the true one. For labels that have no order, use a Classifier, or give compare "
        "unordered=True."
    )


def _codes(y: pd.Series, values: Sequence[Any]) -> np.ndarray:
    rows, distinct = pd.factorize(y, use_na_sentinel=False)
    code_of = {as_text(label): code for code, label in enumerate(values)}
    texts = as_known(map(as_text, distinct), list(code_of), not holds_numbers(y), "The target")
    outside = [plain(label) for label, t in zip(distinct, texts, strict=True) if t not in code_of]
    if outside:
        message = f"The labels {listed(outside)} are not among the levels {listed(values, 30)}."
        if all(isinstance(label, int | float) for label in outside):
            raise RungError(
                f"{message} cross_val_predict, voting, stacking and bagging replace labels by "
                "alphabetical codes: with those, fit on rung.to_ranks(y, order) and leave order "
                "out. Otherwise add these labels to order."
            )
        raise RungError(
            f"{message} Add them to the order, or correct their spelling. If they stand for no "
            f"answer, {cure('remove their rows', 'give them to --missing')}."
        )
    return np.array([code_of[text] for text in texts], dtype=int)[rows]
