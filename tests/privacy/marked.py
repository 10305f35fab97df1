"""A table whose rows can be known again, and a search for them in all that a file stores."""

import json

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from rung.tables.origin import case_hashes
from tests.modelfile.edits import HEADER, members_of
from tests.support import ORDER

NUMBERS = ["income", "debt", "age"]


def people(n=120, seed=0):
    """All text that belongs to one or two people has "secret" in it."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal([5e4, 9e3, 45], [1e4, 2e3, 9], (n, 3)), columns=NUMBERS)
    x["town"] = [f"secret hamlet {i // 2}" if i < 8 else f"town {i % 9}" for i in range(n)]
    x["name"] = [f"secret {seed}-{i}" for i in range(n)]
    x["note"] = [f"rang about the secret invoice {seed}-{i}" for i in range(n)]
    x["patient_id"] = 7_000_000 + 1009 * rng.permutation(n) + seed
    score = (x["income"] - 5e4) / 6e3 + rng.logistic(size=n)
    return x, pd.Series(np.array(ORDER)[np.digitize(score, [-1, 1])], name="grade")


def stored(path):
    """The header as text, and every array, with the header's numbers as the last."""
    members, numbers = members_of(path), []
    text = json.dumps(members.pop(HEADER))
    json.loads(text, parse_float=numbers.append, parse_int=numbers.append)
    return text, [*members.values(), np.array(numbers, float)]


def rows_in(arrays, x, n_columns=3):
    """How many of the rows `x` stand in some matrix, whatever its columns' centres and scales.

    Rung standardises a number and may then scale it, so both are tried: the second by direction.
    """
    raw = x.to_numpy(float)
    standard = (raw - raw.mean(axis=0)) / raw.std(axis=0)
    found = np.zeros(len(raw), bool)
    for array in arrays:
        if array.ndim == 2 and array.dtype.kind == "f":
            columns = np.nan_to_num(array[:, :n_columns].astype(float))
            if columns.shape[1] == n_columns and len(columns):
                found |= cdist(raw, columns).min(axis=1) < 1e-2
                found |= (np.nan_to_num(cdist(standard, columns, "cosine"), nan=1) < 1e-12).any(1)
    return int(found.sum())


def values_in(arrays, values):
    """How many of the `values` are in some array, as they are."""
    every = np.concatenate([array.ravel().astype(float) for array in arrays])
    return int(np.isin(np.float32(values), np.float32(every.clip(-1e30, 1e30))).sum())


def hashes_in(arrays, fitted, x, y):
    rows = fitted.schema.data(fitted.encode(x), fitted.labels.encode(y), np.ones(len(y)), 3)
    whole = [array.ravel().astype(np.int64) for array in arrays if array.dtype.kind in "iu"]
    return int(np.isin(case_hashes(rows), np.concatenate(whole)).sum())
