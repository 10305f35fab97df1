"""Putting the page together."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import matplotlib
import pandas as pd
from matplotlib.figure import Figure
from sklearn import config_context
from sklearn.utils.validation import check_is_fitted

import rung
from rung import plots
from rung.core import progress
from rung.core.files import PathLike, atomic_write, check_writable
from rung.explain import checks, drawing, inputs, structure
from rung.report.evidence import Evidence, held_out
from rung.report.verdict import Finding, findings
from rung.tables.costs import cost_matrix
from rung.tables.frames import as_pandas
from rung.tables.schema import as_text
from rung.tables.writing import printable

_MOST_EFFECTS = 6
_SCORE_NAMES = {
    "error": "Share of wrong labels",
    "log_loss": "Log loss",
    "mae": "Levels missed by the median",
    "rps": "Ranked probability score",
    "cost": "Cost per case",
}


class Picture(NamedTuple):
    caption: str
    address: str


def write_report(
    model: Any,
    X: Any,
    y: Any,
    path: PathLike,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    notes: Sequence[str] = (),
) -> list[Finding]:
    """Writes one HTML page that needs no other file, and returns its opening verdict.

    New rows are scored as they are. Training rows are recognised, and the model is then refitted
    on folds of them, with each of `groups` kept whole. `notes` say how the table was read.
    """
    check_is_fitted(model)
    check_writable(path)
    with progress.shown(model.progress), warnings.catch_warnings():
        evidence = held_out(model, X, y, sample_weight, groups)
        importance = as_pandas(inputs.importance(model, X, sample_weight))
        warnings.simplefilter("ignore", rung.RungWarning)  # The line above has said it all once.
        with progress.task("Drawing the report") as update:
            drivers = list(_drivers(model, X, sample_weight, importance, update))
    verdict, ordered = findings(model, evidence, importance), model._ordered
    with config_context(print_changed_only=False):
        settings = model.__repr__(N_CHAR_MAX=10**5)
    page = _template().render(
        model=model,
        name=type(model).__name__,
        origin=model._origin,
        levels=(" < " if ordered else ", ").join(map(as_text, model._labels.values)),
        verdict=verdict,
        scores=_scores(model, evidence),
        source=evidence.source,
        checks=[
            _picture(
                "Calibration on held-out rows. Points on the dashed line mean that a "
                "probability comes true as often as it says.",
                partial(
                    drawing.calibration,
                    table=checks.calibration_table(evidence.cases, model._labels),
                    ordered=ordered,
                ),
            ),
            _picture(
                "Held-out cases by true and predicted label.",
                partial(drawing.confusion, table=checks.confusion_table(evidence.cases, model)),
            ),
        ],
        drivers=drivers,
        insides=list(_insides(model)),
        tables=_tables(model),
        notes=[*notes, *getattr(X, "attrs", {}).get("notes", ())],
        columns=model._schema.columns,
        settings=settings,
        version=rung.__version__,
    )
    with atomic_write(path) as file:
        file.write(page.encode(errors="replace"))
    return verdict


def _template() -> jinja2.Template:
    def plain(value: Any) -> Any:
        if hasattr(value, "__html__"):  # The template's own macros.
            return value
        return f"{value:.3g}" if isinstance(value, float) else printable(str(value))

    environment = jinja2.Environment(
        autoescape=True, finalize=plain, undefined=jinja2.StrictUndefined
    )
    return environment.from_string(files("rung.report").joinpath("page.html").read_text("utf-8"))


def _picture(caption: str, draw: Callable[..., Any], height: float = 3.3) -> Picture:
    """As SVG inside an image, where no script can run. Its text is left to the browser."""
    style: Any = {
        "svg.fonttype": "none",
        "svg.hashsalt": "rung",
        "text.usetex": False,
        "text.parse_math": True,
    }
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently|constrained_layout")
        figure, out = Figure((5, height), layout="constrained"), io.BytesIO()
        draw(ax=figure.add_subplot())
        figure.savefig(
            out, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Type", "Format"])
        )
    return Picture(
        caption, "data:image/svg+xml;base64," + base64.b64encode(out.getvalue()).decode()
    )


def _scores(model: Any, evidence: Evidence) -> list[tuple[str, str, str]]:
    costs = None if model.costs is None else cost_matrix(model.costs, model._labels)
    ours, base = (
        cases.scores(model._ordered, costs) for cases in (evidence.cases, evidence.baseline)
    )
    return [
        (title, *(f"{s[name]:.3f} ± {s[name + '_se']:.3f}" for s in (ours, base)))  # type: ignore[misc]
        for name, title in _SCORE_NAMES.items()
        if name in ours
    ]


def _drivers(
    model: Any, X: Any, weight: Any, importance: pd.DataFrame, update: progress.Update
) -> Iterator[Picture]:
    yield _picture(
        "How much probability moves when an input takes another row's value.",
        partial(drawing.importance, table=importance),
    )
    if len(importance) > 1:
        caption = "How much two inputs together differ from the sum of each alone."
        yield _picture(caption, partial(plots.interactions, model, X, weight))
    bands = ", with 90% credible bands" if model._has_draws else ""
    for done, name in enumerate(importance["input"][:_MOST_EFFECTS]):
        caption = f"Each label's probability as {name} changes{bands}."
        yield _picture(caption, partial(plots.effects, model, X, name, sample_weight=weight))
        update((done + 1) / _MOST_EFFECTS)


def _insides(model: Any) -> Iterator[Picture]:
    if structure.tree_of(model) and len(model._labels.values) > 2:
        yield _picture(
            "The most probable tree of gates, with the probability of each split.",
            partial(plots.gate_tree, model),
        )
    if model.diagnostics_.rhat:
        caption = (
            "The chains' draws for the row that mixed worst. They should overlap, with no drift."
        )
        yield _picture(caption, partial(plots.traces, model))


def _tables(model: Any) -> dict[str, pd.DataFrame]:
    tables = {}
    if hasattr(model, "members_"):
        members = model.members_[["name", "weight", "log_loss", "log_loss_se"]].round(3)
        tables["The members of the stack"] = members.set_axis(
            ["member", "weight", "left-out log loss", "standard error"], axis=1
        )
    if hasattr(model, "odds_ratios"):
        tables["Effects on a higher level, with 90% intervals"] = model.odds_ratios().iloc[:200, :5]
    if structure.has_terms(model):
        terms = structure.mars_terms(model, 12).rename(
            columns={"score": "in the score of", "inclusion": "share of draws"}
        )
        tables["The main MARS terms. Square brackets are 1 when true and 0 when not"] = terms.round(
            {"share of draws": 2}
        )
    return tables
