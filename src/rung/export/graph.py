"""The whole ONNX file: raw columns in, probabilities and the decision out."""

import json
from functools import reduce
from operator import add

import ndonnx as ndx
import numpy as np
import onnx
import pandas as pd
import spox.opset.ai.onnx.ml.v3 as ml
import spox.opset.ai.onnx.v21 as op

from rung.errors import RungError, listed
from rung.export import models, regression
from rung.export.arrays import Array, constant, count, dot, floats, parts_of, run, take, where
from rung.fitted import Fitted
from rung.models.regression.design import Variable
from rung.tables.labels import plain
from rung.tables.schema import Column
from rung.tables.spellings import TRUTHS, codes_as_doubles, value_key
from rung.version import __version__

OUTPUTS = ("probabilities", "prediction")
# ONNX cannot raise an error, but a runtime names the node that fails.
_FAILURE = "A value is infinite, or a transform of the formula is not defined for it"


def takes_text(column: Column) -> bool:
    return column.kind == "category" or column.left_out


def build(fitted: Fitted) -> onnx.ModelProto:
    """Rows are scored one after another, so that memory does not grow with their number."""
    columns, labels = fitted.schema.columns, fitted.labels
    if clash := [name for name in fitted.schema.names if name in ("", *OUTPUTS)]:
        raise RungError(
            f"An ONNX input cannot be called {listed(clash)}. Rename it, and fit again."
        )
    inputs = {
        column.name: ndx.argument(
            shape=("rows", 1), dtype=ndx.utf8 if takes_text(column) else ndx.float64
        )
        for column in columns
    }
    x = ndx.concat([_encoded(column, inputs[column.name]) for column in columns], axis=1)
    # No runtime need scan an empty table, so a row of gaps stands in for it.
    is_empty = x.dynamic_shape[:1] == 0
    padded = ndx.concat([x, run(op.compress, np.full((1, len(columns)), np.nan), is_empty, axis=0)])
    (scanned,) = op.scan(
        [run(op.reshape, padded, [-1, len(columns)]).unwrap_spox()],
        body=lambda row: [models.proba(fitted.posterior, ndx.asarray(row)).unwrap_spox()],
        num_scan_inputs=1,
    )
    n_faults = count(ndx.isinf(x), axis=1)
    undefined = [
        count(
            ~ndx.isfinite(regression.values_of(each, x)) & ~ndx.isnan(take(x, [each.source], 1)), 1
        )
        for each in parts_of(fitted.posterior, Variable)
        if each.steps
    ]
    row = ndx.cumulative_sum(n_faults * 0 + 1) - 1 + 2**40 * reduce(add, undefined, n_faults)
    p = run(op.reshape, take(ndx.asarray(scanned), row), [-1, len(labels.values)])
    codes, prices = labels.class_codes, fitted.prices
    losses = -np.eye(len(labels.values)) if prices is None else prices
    best = run(op.arg_min, dot(p, losses[:, codes]), axis=1, keepdims=0)
    classes = np.array([labels.values[code] for code in codes])
    model = ndx.build(inputs, dict(zip(OUTPUTS, (p, take(constant(classes), best)), strict=True)))
    return _described(model, fitted)


def _encoded(column: Column, given: Array) -> Array:
    if column.kind == "empty":
        return where(given == given, constant(np.nan), np.nan)
    if column.kind == "category":
        codes = _codes(column)
        unknown = len(column.categories) - 1.0 if column.rare else np.nan
        keys = {"keys_strings": list(codes), "values_floats": list(codes.values())}
        return floats(run(ml.label_encoder, given, default_float=unknown, **keys))
    if column.kind == "number" and (marks := column.written.missing_numbers):
        return where(
            count(given == constant(codes_as_doubles(marks)), 1)[:, None] > 0, np.nan, given
        )
    return given


def _codes(column: Column) -> dict[str, float]:
    """Of each category and each mark for a gap, in the spellings that programs often use."""
    if "" in column.categories and not column.complete:
        raise RungError(
            f"Column {column.name!r} had both empty text and missing values in training, which an "
            "ONNX input cannot tell apart. Make them one, and fit again."
        )
    marks = column.written.missing
    spellings = {
        *marks,
        *(way(mark) for mark in marks for way in (str.upper, str.title, str.capitalize)),
    }
    for value in filter(None, map(value_key, (*column.categories, *marks))):
        truths = [word for word, number in TRUTHS.items() if str(number) == value]
        spellings |= {
            value,
            f"{value}.0",
            *truths,
            *map(str.title, truths),
            *map(str.upper, truths),
        }
    codes = {"": np.nan} | {text: float(code) for code, text in enumerate(column.categories)}
    others = sorted(spellings - set(codes))
    try:
        return codes | dict(
            zip(others, column.encode(pd.Series(others, dtype=object))[0].tolist(), strict=True)
        )
    except RungError:  # Training kept some spellings apart, so only its own will do.
        return codes


def _described(model: onnx.ModelProto, fitted: Fitted) -> onnx.ModelProto:
    model.producer_name, model.producer_version = "rung", __version__
    kinds = {c.name: "ignored" if c.kind == "empty" else c.kind for c in fitted.schema.columns}
    metadata = {
        "labels": list(map(plain, fitted.labels.values)),
        "ordered": fitted.labels.ordered,
        "columns": kinds,
    }
    onnx.helper.set_model_props(
        model, {k: json.dumps(v, ensure_ascii=False) for k, v in metadata.items()}
    )
    for output in model.graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = "rows"
    (scan,) = (node for node in model.graph.node if node.op_type == "Scan")
    (check,) = (node for node in model.graph.node if scan.output[0] in node.input)
    check.name = _FAILURE
    return model
