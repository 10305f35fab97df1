"""A fitted model's draws in ArviZ's layout.

The tree is built directly, since ArviZ's own converters differ between its versions 0 and 1.
"""

from importlib import metadata
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
import xarray

from rung.analysis.coefficients import by_class, change_in_words, named_parameters, regression_of
from rung.analysis.predictive import drawn_labels
from rung.core.data import Data
from rung.core.parts import Coefficients
from rung.errors import RungError
from rung.fitted import Fitted
from rung.inference.mixing import rhat_and_ess
from rung.runtime.parallel import blocks
from rung.tables.spellings import as_text
from rung.tables.studies import StudyColumns

# ArviZ gives each row a plot of its own, and refuses to draw more than about forty.
_MOST_WATCHED_ROWS = 8
_DRAWS = ("chain", "draw")
# A regression's variables and their axes, where they are named as those of the linear model.
_AS_LINEAR = {"effect": ("coefficient", "term"), "cut": ("cut_point", "cut")}


def data_tree(fitted: Fitted, X: Any, y: Any, upper: Any) -> Any:
    if X is None and y is not None:
        raise RungError("y was given without its rows. Give both: to_arviz(X, y).")
    groups = {"posterior": _traces(fitted) | _coefficients(fitted) | _parameters(fitted)}
    if X is not None:
        x = fitted.encode(X)
        draws = fitted.draws(x)
        probability = xarray.DataArray(
            fitted.by_class(draws),
            dims=(*_DRAWS, "row", "class"),
            coords={"class": fitted.labels.classes},
        )
        if y is None:
            groups["posterior"]["probability"] = probability
        else:
            rows = fitted.in_study(X, x, y, 1, None, StudyColumns(upper=upper)).data
            groups |= {"predictions": {"probability": probability}} | _outcomes(fitted, rows, draws)
    tree = xarray.DataTree.from_dict({name: _dataset(group) for name, group in groups.items()})
    if not any(each.version.startswith("0.") for each in metadata.distributions(name="arviz")):
        return tree
    import arviz  # Python 3.11 gets version 0, which takes only a class of its own.

    return arviz.from_datatree(tree)


def _outcomes(
    fitted: Fitted, rows: Data, draws: np.ndarray
) -> dict[str, dict[str, xarray.DataArray]]:
    """A range is observed as its lower end. A continuous outcome's likelihood is its band's."""
    rng = np.random.default_rng(0)
    levels = np.arange(rows.n_classes)
    highest = rows.y if rows.ranges is None else rows.ranges[:, 1]
    inside = (rows.y[:, None] <= levels) & (levels <= highest[:, None])
    likelihood = np.maximum(np.einsum("cdrl,rl->cdr", draws, inside), 1e-300)
    if rows.bounds is None:
        codes = drawn_labels(rng, draws)
        observed, simulated = fitted.labels.levels[rows.y], fitted.labels.levels[codes]
    else:
        own = fitted.regression
        assert own.continuum is not None
        parts = blocks(len(rows.y), prod(own.shape) * own.continuum.n_stretches)
        stretch = np.dstack([drawn_labels(rng, own.in_stretches.draws(rows.x[p])) for p in parts])
        simulated = own.continuum.value_at(stretch + rng.random(stretch.shape))
        observed, codes = rows.bounds[:, 0], fitted.labels.band_of(simulated)

    def named(dims: tuple[str, ...], **arrays: np.ndarray) -> dict[str, xarray.DataArray]:
        return {name: xarray.DataArray(each, dims=dims) for name, each in arrays.items()}

    return {
        "log_likelihood": named((*_DRAWS, "row"), y=np.log(likelihood)),
        "observed_data": named(("row",), y=observed, code=rows.y),
        "posterior_predictive": named((*_DRAWS, "row"), y=simulated, code=codes),
    }


def _dataset(variables: dict[str, xarray.DataArray]) -> xarray.Dataset:
    dataset = xarray.Dataset(variables, attrs={"inference_library": "rung"})
    unnamed = {axis: size for axis, size in dataset.sizes.items() if axis not in dataset.coords}
    return dataset.assign_coords({axis: np.arange(size) for axis, size in unnamed.items()})


def _traces(fitted: Fitted) -> dict[str, xarray.DataArray]:
    found = {}
    for name, trace in fitted.diagnostics.traces.items():
        if trace.ndim == 2:
            found[name] = xarray.DataArray(trace, dims=_DRAWS)
        else:
            worst = np.sort(np.argsort(-rhat_and_ess(trace)[0], kind="stable")[:_MOST_WATCHED_ROWS])
            found[name] = xarray.DataArray(
                trace[:, :, worst], dims=(*_DRAWS, "row"), coords={"row": worst}
            )
    return found


def _coefficients(fitted: Fitted) -> dict[str, xarray.DataArray]:
    coefficients = fitted.posterior.describe_coefficients()
    if coefficients is None:
        return _class_coefficients(fitted)
    terms = _terms(fitted, coefficients)
    between = ["|".join(map(as_text, pair)) for pair in pairwise(fitted.labels.values)]
    slopes, cuts = coefficients.draws()
    found = {"cut_point": xarray.DataArray(cuts[None], {"cut": between}, (*_DRAWS, "cut"))}
    if terms:
        found["coefficient"] = xarray.DataArray(slopes[None], {"term": terms}, (*_DRAWS, "term"))
    return found


def _class_coefficients(fitted: Fitted) -> dict[str, xarray.DataArray]:
    """Those of each label against the first."""
    if not (found := by_class(fitted)):
        return {}
    labels = {"label": [as_text(label) for label, _ in found]}
    terms = _terms(fitted, found[0][1])
    slopes, cuts = np.split(
        np.stack([np.hstack(each.draws()) for _, each in found], axis=1)[None], [len(terms)], axis=3
    )
    out = {"intercept": xarray.DataArray(-cuts[..., 0], labels, (*_DRAWS, "label"))}
    if terms:
        axes = (*_DRAWS, "label", "term")
        out["coefficient"] = xarray.DataArray(slopes, labels | {"term": terms}, axes)
    return out


def _terms(fitted: Fitted, coefficients: Coefficients) -> list[str]:
    terms = []
    for change in coefficients.changes:
        name, words = change_in_words(fitted.schema, change)
        terms.append(name if change.kind == "unit" else f"{name}: {words}")
    return terms


def _parameters(fitted: Fitted) -> dict[str, xarray.DataArray]:
    """A regression's, for the draws that give its probabilities."""
    if (posterior := regression_of(fitted)) is None:
        return {}
    parameters = named_parameters(fitted)
    found = {}
    for kind in dict.fromkeys(each.kind for each in parameters):
        name, axis = _AS_LINEAR.get(kind, (kind, f"{kind}_term"))
        own = [each for each in parameters if each.kind == kind]
        draws = np.stack([each.draws[:, posterior.kept] for each in own], axis=-1)
        found[name] = xarray.DataArray(draws, {axis: [each.term for each in own]}, (*_DRAWS, axis))
    return found
