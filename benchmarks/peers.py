"""The other libraries, each set up as its documentation advises, on one thread."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

INNER_FOLDS = KFold(3, shuffle=True, random_state=0)


def numeric_only(model: Any) -> Any:
    """`model` behind the imputing, scaling and one-hot coding that it needs."""
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    text = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")), remainder=text
    )
    return make_pipeline(columns, model)


class Statsmodels(ClassifierMixin, BaseEstimator):
    """`OrderedModel` with BFGS. It refuses collinear inputs, so it gets their full-rank basis."""

    def fit(self, x: np.ndarray, y: np.ndarray) -> "Statsmodels":
        from statsmodels.miscmodels.ordinal_model import OrderedModel

        self.classes_ = np.unique(y)
        self.mean_ = x.mean(axis=0)
        _, sizes, directions = np.linalg.svd(x - self.mean_, full_matrices=False)
        self.basis_ = directions[sizes > 1e-6 * sizes[0]].T
        model = OrderedModel(y, (x - self.mean_) @ self.basis_, distr="logit", hasconst=False)
        self.result_ = model.fit(method="bfgs", maxiter=500, disp=False, skip_hessian=True)
        return self

    def predict_proba(self, x: np.ndarray) -> np.ndarray:
        return self.result_.predict((x - self.mean_) @ self.basis_)


class TunedLightGBM(ClassifierMixin, BaseEstimator):
    """Leaves, leaf size and the number of trees chosen by log loss on some of five folds."""

    def __init__(self, n_folds: int = 5, n_threads: int = 1, monotone: Any = None) -> None:
        self.n_folds, self.n_threads, self.monotone = n_folds, n_threads, monotone

    def fit(self, x: Any, y: np.ndarray, groups: Any = None) -> "TunedLightGBM":
        import lightgbm as lgb

        self.classes_ = np.unique(y)
        n_classes = len(self.classes_)
        task = {"objective": "multiclass", "num_class": n_classes} if n_classes > 2 else {}
        base = {"objective": "binary", "learning_rate": 0.05, "verbose": -1}
        base["num_threads"] = self.n_threads
        if self.monotone:
            base |= {"monotone_constraints": self.monotone}
            base |= {"monotone_constraints_method": "intermediate"}
        splitter = KFold(5, shuffle=True, random_state=0) if groups is None else GroupKFold(5)
        folds = list(splitter.split(x, groups=groups))[: self.n_folds]
        trials = []
        for leaves, leaf_rows, share in ((4, 5, 0.5), (4, 20, 1), (16, 5, 0.5), (31, 20, 1)):
            options = base | task | {"num_leaves": leaves, "min_data_in_leaf": leaf_rows}
            options["feature_fraction"] = share
            stop = [lgb.early_stopping(30, verbose=False)]
            history = lgb.cv(options, lgb.Dataset(x, y), 1500, folds=folds, callbacks=stop)
            losses = next(values for name, values in history.items() if name.endswith("mean"))
            trials.append((losses[-1], len(losses), options))
        _, n_trees, options = min(trials, key=lambda trial: trial[0])
        self.booster_ = lgb.train(options, lgb.Dataset(x, y), n_trees)
        return self

    def predict_proba(self, x: Any) -> np.ndarray:
        p = self.booster_.predict(x)
        return p if p.ndim == 2 else np.column_stack([1 - p, p])

    def predict(self, x: Any) -> np.ndarray:
        return self.classes_[self.predict_proba(x).argmax(axis=1)]


class CatBoost(ClassifierMixin, BaseEstimator):
    """Its defaults, with text columns declared as categories."""

    def fit(self, x: Any, y: np.ndarray) -> "CatBoost":
        from catboost import CatBoostClassifier

        self.text_ = list(x.select_dtypes(exclude="number"))
        self.booster_ = CatBoostClassifier(thread_count=1, verbose=False, allow_writing_files=False)
        self.booster_.fit(self._plain(x), y, cat_features=self.text_)
        return self

    def predict_proba(self, x: Any) -> np.ndarray:
        return self.booster_.predict_proba(self._plain(x), thread_count=1)

    def _plain(self, x: Any) -> Any:
        return x.assign(**{name: x[name].cat.codes for name in self.text_})


def lightgbm(n_jobs: int = 1) -> Any:
    from lightgbm import LGBMClassifier

    return LGBMClassifier(verbose=-1, n_jobs=n_jobs, random_state=0)


def ebm() -> Any:
    from interpret.glassbox import ExplainableBoostingClassifier

    return ExplainableBoostingClassifier(n_jobs=1, random_state=0)


def forest() -> Any:
    from sklearn.ensemble import RandomForestClassifier

    return numeric_only(RandomForestClassifier(500, random_state=0))


def logistic() -> Any:
    from sklearn.linear_model import LogisticRegression

    return numeric_only(LogisticRegression(max_iter=2000))


def ogboost() -> Any:
    from ogboost import GradientBoostingOrdinal

    return numeric_only(GradientBoostingOrdinal(random_state=0))


def skordinal_logistic() -> Any:
    from skordinal.classifiers import LogisticAT

    return numeric_only(LogisticAT())


def skordinal_svm() -> Any:
    from skordinal.classifiers import SVOR

    grid = {"C": [0.1, 1, 10, 100], "gamma": [0.003, 0.03, 0.3]}
    search = GridSearchCV(SVOR(), grid, scoring="neg_mean_absolute_error", cv=INNER_FOLDS)
    return numeric_only(search)


UNORDERED: dict[str, Callable[[], Any]] = {
    "logistic": logistic,
    "forest": forest,
    "lightgbm": lightgbm,
    "lightgbm-tuned": TunedLightGBM,
    "catboost": CatBoost,
    "ebm": ebm,
}
ORDERED: dict[str, Callable[[], Any]] = {
    "statsmodels": lambda: numeric_only(Statsmodels()),
    "ogboost": ogboost,
    "skordinal-logistic": skordinal_logistic,
    "skordinal-svm": skordinal_svm,
} | UNORDERED
