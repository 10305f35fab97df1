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
    "OrdinalLinear": "estimators.linear",
    "OrdinalMARS": "estimators.mars",
    "OrdinalSVM": "estimators.svm",
    "OrdinalStack": "estimators.stack",
    "RungError": "core.errors",
    "RungWarning": "core.errors",
    "bayes_mars_class": "estimators.matlab",
    "compare": "validation.compare",
    "leave_one_out": "validation.loo",
    "load": "estimators.saving",
    "to_ranks": "tables.labels",
    "importance": "explain.inputs",
    "effects": "explain.inputs",
    "interactions": "explain.inputs",
    "mars_terms": "explain.structure",
    "gate_tree": "explain.structure",
    "calibration": "explain.checks",
    "confusion": "explain.checks",
    "read_table": "tables.reading",
    "write_report": "report.page",
}
__all__ = sorted(_HOMES)

if TYPE_CHECKING:
    from rung.core.errors import ConvergenceWarning as ConvergenceWarning
    from rung.core.errors import RungError as RungError
    from rung.core.errors import RungWarning as RungWarning
    from rung.estimators.gp import OrdinalGP as OrdinalGP
    from rung.estimators.hme import OrdinalHME as OrdinalHME
    from rung.estimators.linear import OrdinalLinear as OrdinalLinear
    from rung.estimators.mars import MARSClassifier as MARSClassifier
    from rung.estimators.mars import OrdinalMARS as OrdinalMARS
    from rung.estimators.matlab import bayes_mars_class as bayes_mars_class
    from rung.estimators.saving import load as load
    from rung.estimators.stack import OrdinalStack as OrdinalStack
    from rung.estimators.svm import OrdinalSVM as OrdinalSVM
    from rung.explain.checks import calibration as calibration
    from rung.explain.checks import confusion as confusion
    from rung.explain.inputs import effects as effects
    from rung.explain.inputs import importance as importance
    from rung.explain.inputs import interactions as interactions
    from rung.explain.structure import gate_tree as gate_tree
    from rung.explain.structure import mars_terms as mars_terms
    from rung.report.page import write_report as write_report
    from rung.tables.labels import to_ranks as to_ranks
    from rung.tables.reading import read_table as read_table
    from rung.validation.compare import compare as compare
    from rung.validation.loo import leave_one_out as leave_one_out


def __getattr__(name: str) -> Any:
    if name in ("metrics", "plots"):
        return import_module(f"rung.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'rung' has no attribute {name!r}")
    return getattr(import_module(f"rung.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
