"""Checking an ONNX file against its model, on rows that are made up to find differences."""

from collections import defaultdict
from contextlib import suppress

import numpy as np
import onnxruntime
import pandas as pd

from rung.errors import RungError
from rung.export.arrays import parts_of
from rung.export.graph import OUTPUTS, takes_text
from rung.fitted import Fitted
from rung.models.committees.trees import BoostedPosterior
from rung.models.mars.inputs import Number
from rung.models.mars.posterior import MarsPosterior
from rung.models.regression.design import Variable
from rung.models.regression.posterior import Grouping
from rung.tables.schema import Column

_N_ROWS = 400
_N_THRESHOLDS = 100


def largest_gap(fitted: Fitted, content: bytes) -> float:
    """In any probability, or in the expected cost of a decision as a share of the dearest price."""
    feed = made_up_rows(fitted)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    p, predicted = onnxruntime.InferenceSession(content, options).run(OUTPUTS, feed)
    columns = [
        _as_rung_encodes(column, feed[column.name][:, 0]) for column in fitted.schema.columns
    ]
    wanted = fitted.proba(np.column_stack(columns))
    prices = 1 - np.eye(p.shape[1]) if fitted.prices is None else fitted.prices
    costs = wanted @ prices / (np.abs(prices).max() or 1)
    chosen = [fitted.labels.encode(pd.Series(predicted)), fitted.decide(wanted)]
    regret = np.diff(np.take_along_axis(costs, np.column_stack(chosen), axis=1)) / 2
    return float(np.abs(np.hstack([p - wanted, regret])).max())


def _as_rung_encodes(column: Column, values: np.ndarray) -> np.ndarray:
    if takes_text(column) and "" not in column.categories:
        values = np.where(values == "", None, values)  # type: ignore[call-overload]
    return values if column.kind == "date" else column.encode(pd.Series(values))[0]


def made_up_rows(fitted: Fitted) -> dict[str, np.ndarray]:
    """The file's inputs. From the first row to the last, ever more of the values are awkward."""
    rng = np.random.default_rng(0)
    thresholds = _thresholds(rng, fitted)
    feed = {}
    for source, column in enumerate(fitted.schema.columns):
        if takes_text(column):
            usual = np.array(column.categories or [""], object)
            kinds = [usual, np.array(["", "a new category", *column.written.missing], object)]
        else:
            low, high = column.span
            usual = low + (high / 2 - low / 2) * 2 * rng.random(_N_ROWS)
            if fitted.reference is not None:
                usual[::2] = np.resize(fitted.reference.background[:, source], _N_ROWS // 2)
            edges = [low, high, 0, 2 * low - high, 2 * high - low, *column.written.missing_numbers]
            on = np.array(thresholds[source] or [low])
            kinds = [
                usual,
                np.array(edges, float),
                np.full(1, np.nan),
                on,
                np.nextafter(on, np.inf),
            ]
            kinds = [_if_defined(fitted, source, each) for each in kinds]
        awkward = np.stack([rng.choice(each, _N_ROWS) for each in kinds[1:]])
        awkward = awkward[rng.integers(len(awkward), size=_N_ROWS), np.arange(_N_ROWS)]
        is_awkward = rng.random(_N_ROWS) < np.linspace(0, 1, _N_ROWS) ** 2
        feed[column.name] = np.where(is_awkward, awkward, rng.choice(kinds[0], _N_ROWS))[:, None]
    return feed


def _thresholds(rng: np.random.Generator, fitted: Fitted) -> dict[int, list[float]]:
    """For each input, some of the values at which the model jumps or bends."""
    found: dict[int, list[float]] = defaultdict(list)

    def some(values: np.ndarray) -> np.ndarray:
        return rng.permutation(values)[:_N_THRESHOLDS]

    for mars in parts_of(fitted.posterior, MarsPosterior):
        ramps = mars.flat.ramps
        for index, each in enumerate(mars.inputs):
            if isinstance(each, Number):
                found[each.source] += map(each.original, some(ramps.knot[ramps.input == index]))
    for committee in parts_of(fitted.posterior, BoostedPosterior):
        own, trees = committee.features, committee.trees[0]
        for index, source in enumerate(own.source.tolist()):
            at = some(trees.threshold[trees.feature == index]).astype(float)
            found[source] += (at * own.scale[index] + own.centre[index]).tolist()
    for variable in parts_of(fitted.posterior, Variable):
        found[variable.source] += [step.constant for step in variable.steps[:1]]
    for grouping in parts_of(fitted.posterior, Grouping):
        for source, keys in zip(grouping.sources, grouping.keys.T, strict=True):
            found[source] += some(keys).tolist()
    return found


def _if_defined(fitted: Fitted, source: int, values: np.ndarray) -> np.ndarray:
    """With a gap for each that is infinite, or that a formula's transform is not defined for."""
    values = np.where(np.isinf(values), np.nan, values)
    variables = [v for v in parts_of(fitted.posterior, Variable) if v.source == source and v.steps]
    if not variables:
        return values
    kept = np.full(len(values), np.nan)
    for place, value in enumerate(values):
        with suppress(RungError):
            for each in variables:
                each.values(np.full((1, source + 1), value))
            kept[place] = value
    return kept
