"""Putting the page together."""

from collections.abc import Sequence
from dataclasses import asdict
from importlib.resources import files
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup
from sklearn import config_context

from rung.estimators import options
from rung.estimators.coefficients import coefficient_table
from rung.estimators.pipelines import Explainable, Subject
from rung.explain.importance import importance_table
from rung.explain.scene import Scene
from rung.explain.structure import term_table
from rung.fitted import Fitted
from rung.helptext import documented
from rung.report import pictures
from rung.report.evidence import Evidence, held_out
from rung.report.verdict import Finding, findings
from rung.runtime import progress
from rung.runtime.files import PathLike, atomic_write, check_writable
from rung.tables.text import as_text, printable
from rung.tables.training import given_rows
from rung.version import __version__

_MOST_COEFFICIENTS = 200
_MOST_TERMS = 12
_SCORE_NAMES = {
    "error": "Share of wrong labels",
    "log_loss": "Log loss",
    "mae": "Levels missed by the median",
    "rps": "Ranked probability score",
    "cost": "Cost per case",
}
_MEMBER_HEADINGS = {
    "name": "member",
    "weight": "weight",
    "log_loss": "left-out log loss",
    "log_loss_se": "standard error",
}


@documented
def write_report(
    model: Explainable,
    X: Any,
    y: Any,
    path: PathLike,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    notes: Sequence[str] = (),
) -> list[Finding]:
    """Writes one HTML page about a model, which needs no other file.

    New rows are scored as they are. Training rows are recognised, and the model is then refitted
    on folds of them, with all the steps of a pipeline. Those steps are refitted without weights.

    Parameters
    ----------
    $model
    $X
    $y
    path : path
        Where to write. A file that is there is replaced.
    $sample_weight
    $groups
    notes : list of str, default=()
        Sentences for the page on how the table was read.

    Returns
    -------
    list of Finding
        The page's opening verdict. Each has a `question`, its `answer`, the `detail` behind that,
        and whether the answer is `good`, which is None where it is neither.

    Examples
    --------
    $held_out
    >>> findings = rung.write_report(model, X[100:], y[100:], "risk.html")
    >>> findings[0].question, findings[0].answer
    ('How good is it?', 'Much better than the baseline.')
    """
    subject = Subject.of(model)
    fitted = subject.fitted
    check_writable(path)
    x = subject.encode(X)
    given = given_rows(fitted.schema, fitted.labels, x, y, sample_weight, groups)
    scene = Scene.of_encoded(subject, X, x, sample_weight)
    with progress.shown(options.progress(subject.estimator.progress)):
        evidence = held_out(subject, X, given)
        with progress.task("Drawing the report") as update:
            importance = importance_table(scene)
            drivers = list(pictures.drivers(scene, importance, update))
    verdict = findings(fitted, evidence, importance)
    steps = [] if subject.steps is None else subject.steps.transformers
    page = _template().render(
        name=fitted.name,
        steps=[type(step).__name__ for step in steps],
        origin=fitted.origin,
        levels=(" < " if fitted.labels.ordered else ", ").join(map(as_text, fitted.labels.values)),
        verdict=verdict,
        scores=_scores(fitted, evidence),
        source=evidence.source,
        checks=list(pictures.checks(fitted, evidence.cases)),
        drivers=drivers,
        insides=list(pictures.insides(fitted)),
        tables=_tables(fitted),
        notes=[*notes, *(X.attrs.get("notes", ()) if isinstance(X, pd.DataFrame) else ())],
        columns=fitted.schema.columns,
        settings=_settings(model, subject),
        seeded=subject.estimator.random_state is not None,
        version=__version__,
    )
    with atomic_write(path) as file:
        file.write(page.encode(errors="replace"))
    return verdict


def _template() -> jinja2.Template:
    def plain(value: object) -> str:
        if isinstance(value, Markup):  # From the template's own macros.
            return value
        return f"{value:.3g}" if isinstance(value, float) else printable(str(value))

    environment = jinja2.Environment(
        autoescape=True, finalize=plain, undefined=jinja2.StrictUndefined
    )
    return environment.from_string(files("rung.report").joinpath("page.html").read_text("utf-8"))


def _settings(model: Explainable, subject: Subject) -> str:
    """The call that makes the model, with its defaults, since those may change."""
    with config_context(print_changed_only=False):
        call: str = model.__repr__(10**5)  # The most characters, beyond which it leaves some out.
    return f"rung.{call}" if model is subject.estimator else call


def _scores(fitted: Fitted, evidence: Evidence) -> list[list[str]]:
    """A row for each score: its title, the model's figure and the baseline's."""
    both = [
        cases.scores(fitted.labels.ordered, fitted.prices)
        for cases in (evidence.cases, evidence.baseline)
    ]
    return [
        [title, *(f"{scores[name]:.3f} ± {scores[name + '_se']:.3f}" for scores in both)]
        for name, title in _SCORE_NAMES.items()
        if name in both[0]
    ]


def _tables(fitted: Fitted) -> dict[str, pd.DataFrame]:
    """Whichever parts the posterior can describe, by their titles."""
    tables = {}
    if standings := fitted.posterior.describe_members():
        members = pd.DataFrame(map(asdict, standings))[list(_MEMBER_HEADINGS)]
        tables["The members of the stack"] = members.round(3).rename(columns=_MEMBER_HEADINGS)
    if coefficients := fitted.posterior.describe_coefficients():
        effects = coefficient_table(fitted.schema, coefficients, interval=0.9)
        title = "Effects on a higher level, with 90% intervals"
        shown = ["odds_ratio", "low", "high"]
        if not coefficients.link.on_log_odds:
            shown = ["coefficient", "coefficient_low", "coefficient_high"]
        tables[title] = effects[["input", "change", *shown]][:_MOST_COEFFICIENTS]
    terms = term_table(fitted, _MOST_TERMS)
    if len(terms):
        title = "The main MARS terms. Square brackets are 1 when true and 0 when not"
        headings = {"score": "in the score of", "inclusion": "share of draws"}
        tables[title] = terms.round({"inclusion": 2}).rename(columns=headings)
    return tables
