"""Refusing, before it starts, a fit that memory cannot hold."""

from typing import Any

from sklearn.base import clone

import rung
from rung.core import memory
from rung.core.data import Data
from rung.core.errors import RungError
from rung.tables.labels import Labels

# Each with its name on the command line, the more accurate first.
_ORDERED = (("OrdinalMARS", "mars"), ("OrdinalHME", "hme"), ("OrdinalLinear", "linear"))


def check_memory(model: Any, data: Data, labels: Labels, at_once: int = 1) -> None:
    needed = at_once * model._bytes(data, labels)
    if memory.lacks(needed):
        what = type(model).__name__ + (f", on {at_once} folds at once," if at_once > 1 else "")
        shortage = memory.shortage(f"{what} on {len(data.y):,} distinct rows", needed)
        raise RungError(f"{shortage} {_cure(model, data, labels, at_once, needed)}")


def _cure(model: Any, data: Data, labels: Labels, at_once: int, needed: float) -> str:
    if at_once > 1 and not memory.lacks(needed / at_once):
        return "Pass n_jobs=1, to fit one fold at a time."
    if labels.ordered:
        others = [(f"{kind} (--model {flag})", getattr(rung, kind)()) for kind, flag in _ORDERED]
    else:
        text = "MARSClassifier(n_chains=1, shared_terms=True)"
        others = [(text, rung.MARSClassifier(n_chains=1, shared_terms=True))]
    if getattr(model, "thin", "auto") != "auto":
        others.insert(0, ('The same with thin="auto"', clone(model).set_params(thin="auto")))
    for name, other in others:
        if not memory.lacks(n_bytes := at_once * other._bytes(data, labels)):
            return f"{name} would fit, in about {memory.size(n_bytes)}."
    if labels.ordered:
        return "Give fewer rows or columns, or give OrdinalLinear or OrdinalHME a Dask DataFrame."
    return "Give fewer rows, or merge rare classes."
