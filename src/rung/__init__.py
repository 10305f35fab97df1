"""Bayesian prediction of categories, above all ordered ones, from tables."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that `import rung` and `rung --help` stay quick.
_HOMES = {
    "ConvergenceWarning": "core.errors",
    "MARSClassifier": "estimators.mars",
    "OrdinalGP": "estimators.gp",
    "OrdinalHME": "estimators.hme",
    "OrdinalMARS": "estimators.mars",
    "OrdinalSVM": "estimators.svm",
    "RungError": "core.errors",
    "RungWarning": "core.errors",
    "bayes_mars_class": "estimators.matlab",
    "load": "estimators.saving",
    "to_ranks": "tables.labels",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from rung.core.errors import ConvergenceWarning as ConvergenceWarning
    from rung.core.errors import RungError as RungError
    from rung.core.errors import RungWarning as RungWarning
    from rung.estimators.gp import OrdinalGP as OrdinalGP
    from rung.estimators.hme import OrdinalHME as OrdinalHME
    from rung.estimators.mars import MARSClassifier as MARSClassifier
    from rung.estimators.mars import OrdinalMARS as OrdinalMARS
    from rung.estimators.matlab import bayes_mars_class as bayes_mars_class
    from rung.estimators.saving import load as load
    from rung.estimators.svm import OrdinalSVM as OrdinalSVM
    from rung.tables.labels import to_ranks as to_ranks


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rung' has no attribute {name!r}")
    return getattr(import_module(f"rung.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
