"""Anyone's scikit-learn classifier or pipeline, scored and refitted as Rung's own models are."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rung.core.data import Data
from rung.core.diagnostics import optimised
from rung.core.model import Fit, Model
from rung.core.posterior import Drawer, Posterior
from rung.errors import RungError, listed
from rung.fitted import is_ours, steps_of
from rung.tables.frames import as_table, frame_like
from rung.tables.labels import Labels
from rung.tables.spellings import as_text
from rung.tables.steps import blaming, table_like


def check_classifier(name: str, model: Any) -> None:
    if isinstance(model, type):
        raise RungError(f"{model.__name__} is a class. Give a model of it: {model.__name__}().")
    if not hasattr(model, "predict_proba"):
        raise RungError(
            f"The model {name!r}, a {type(model).__name__}, has no predict_proba, and the scores "
            "need probabilities. Give a classifier, in CalibratedClassifierCV if it has none."
        )


def own_columns(model: Any, X: Any, by: Any) -> Any:
    """`X` without the columns that only other models take, or that only name segments."""
    table = as_table(X)
    names = table.names
    if names is None or hasattr(model, "__rung_fitted__") and hasattr(model, "feature_names_in_"):
        return X
    # LightGBM writes a space in a name as "_", and makes up names for an array's columns.
    spellings = {name.replace(" ", "_"): name for name in names} | dict(
        zip(names, names, strict=True)
    )
    own = list(getattr(model, "feature_names_in_", ()))
    if own == [f"Column_{place}" for place in range(len(own))] and not set(own) & set(names):
        is_extra = np.isscalar(by) and len(names) == getattr(model, "n_features_in_", 0) + 1
        wanted = [name for name in names if not (is_extra and name == as_text(by))]
    elif absent := [name for name in own if name not in spellings]:
        raise RungError(
            f"The {type(model).__name__} was fitted with the columns {listed(absent)}, which X "
            "lacks. Give X the columns of every model, under the names that they had."
        )
    else:
        wanted = [spellings[name] for name in own]
    if wanted == names:
        return X
    places = [names.index(name) for name in wanted]
    if isinstance(X, pd.DataFrame):
        return X.iloc[:, places]
    return frame_like(X, {names[at]: table.columns[at].to_numpy() for at in places})


def foreign_proba(name: str, model: Any, X: Any, labels: Labels) -> np.ndarray:
    """(row, level). A label that the model does not know gets 0."""
    check_classifier(name, model)
    with blaming(f"The model {name!r}", "on these rows", "Mend that, or leave it out."):
        p = np.asarray(model.predict_proba(X), float)
        classes = labels.as_own(pd.Series(model.classes_, dtype=object))
    if not classes.isin(labels.values).all():
        raise RungError(
            f"The model {name!r} has the classes {listed(classes)}, but the labels are "
            f"{listed(labels.values)}. Fit it on the labels themselves, and not on codes."
        )
    if (
        p.shape[1:] != (len(classes),)
        or not (p >= 0).all()
        or not np.allclose(p.sum(1), 1, 0, 0.01)
    ):
        raise RungError(
            f"The predict_proba of {name!r} does not give probabilities of its classes_."
        )
    out = np.zeros((len(p), len(labels.values)))
    out[:, labels.encode(classes)] = p / p.sum(axis=1, keepdims=True)
    return out


@dataclass(frozen=True)
class ForeignModel(Model):
    """Its `Data` has only numbers of rows of `X`, so that it gets those rows as they were given."""

    name: str
    estimator: Any
    X: Any
    labels: Labels

    def rows(self, numbers: np.ndarray) -> Any:
        chosen = numbers[:, 0].astype(int)
        if hasattr(self.X, "tocsr"):
            return self.X.tocsr()[chosen]
        table = as_table(self.X)
        return table_like(self.X, table, [column.iloc[chosen] for column in table.columns])

    def memory(self, data: Data) -> float:
        return 0.0

    def fit(self, rng: np.random.Generator, data: Data) -> Fit:
        from sklearn.base import clone  # Only now, since `rung predict` does without it.
        from sklearn.utils.validation import has_fit_parameter

        estimator = clone(self.estimator)
        options = estimator.get_params().items()
        unseeded = [k for k, value in options if k.endswith("random_state") and value is None]
        estimator.set_params(**dict.fromkeys(unseeded, int(rng.integers(2**31))))
        prefix, last = steps_of(estimator)[-1]
        more: dict[str, np.ndarray] = {}
        if (
            not data.sampling
            and not (data.weight % 1).any()
            and not has_fit_parameter(last, "sample_weight")
        ):
            data = data.take(np.repeat(np.arange(len(data.y)), data.weight.astype(int)))
        elif (data.weight != 1).any():
            if not has_fit_parameter(last, "sample_weight"):
                raise RungError(
                    f"The model {self.name!r} takes no sample_weight, so it would be fitted to "
                    "another population than the others. Leave it out, or leave the weights out."
                )
            more["sample_weight"] = data.weight
        if is_ours(last):
            last.set_params(weighting="sampling" if data.sampling else "counts")
            if self.labels.ordered and last.get_params().get("order", "") is None:
                last.set_params(order=list(self.labels.values))
            more |= {} if data.group is None else {"groups": data.group}
        with blaming(
            f"The model {self.name!r}", "on a fold of the rows", "Mend that, or leave it out."
        ):
            y = self.labels.levels[data.y]
            estimator.fit(self.rows(data.x), y, **{prefix + key: more[key] for key in more})
        # A label that the fold lacks gets half a case, as it does from the baseline.
        unseen = (data.class_weight == 0) * 0.5 / data.weight.sum()
        return Fit(_Refitted(self, estimator, unseen), optimised(True, "the model"))


@dataclass(frozen=True)
class _Refitted(Posterior):
    model: ForeignModel
    estimator: Any
    unseen: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return 1, 1

    def proba(self, x: np.ndarray) -> np.ndarray:
        model = self.model
        p = foreign_proba(model.name, self.estimator, model.rows(x), model.labels)
        return (p + self.unseen) / (1 + self.unseen.sum())

    def drawer(self) -> Drawer:
        return lambda x: self.proba(x)[None, None]

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        """It is never saved."""
