"""From data and options to the rows and the prior that the kernels take."""

from dataclasses import dataclass

import numpy as np

from rung.core.data import Data
from rung.mars.inputs import Category, Input, knot_table, learn_inputs, transform
from rung.mars.state import ORDINAL_LOGIT, ORDINAL_PROBIT, SOFTMAX, Prior, Rows

FAMILIES = {"softmax": SOFTMAX, "logit": ORDINAL_LOGIT, "probit": ORDINAL_PROBIT}
# Whole vector registers, four at a time, so that no loop over rows has a slow remainder.
ROW_MULTIPLE = 32
X = dict(
    mu=1.0,
    r=20.0,
    conc=1.0,
    sconc=2.0,
    power=0.25,
    floor=1e-3,
    shape=1.0,
    rr=1.0,
    lap=False,
    deg=(0, 1),
    mi=3,
    shared=False,
)


@dataclass(frozen=True)
class ModelSettings:
    """None leaves the choice to the prior: the default one, or with `holmes` the program's."""

    link: str = "softmax"
    holmes: bool = False
    max_interaction: int | None = None
    degrees: tuple[int, ...] | None = None
    laplace: bool | None = None
    shared_terms: bool | None = None
    max_terms: int | None = None
    standardize: bool = True


@dataclass(frozen=True)
class Model:
    inputs: tuple[Input, ...]
    rows: Rows
    prior: Prior
    n_scores: int
    n_blocks: int
    max_interaction: int
    first_rate: float


def build_model(data: Data, settings: ModelSettings) -> Model:
    holmes = settings.holmes
    inputs = learn_inputs(data, settings.standardize, robust=not holmes)
    unordered = settings.link == "softmax"
    reference = int(unordered and (holmes or data.n_classes == 2))
    rows = _rows(data, transform(inputs, data.x, ROW_MULTIPLE), FAMILIES[settings.link], reference)
    n_scores = data.n_classes - reference if unordered else 1
    shared = (
        (X["shared"] and not holmes) if settings.shared_terms is None else settings.shared_terms
    )
    n_blocks = 1 if shared else n_scores
    max_interaction = settings.max_interaction or (2 if holmes else X["mi"])
    if holmes:
        max_interaction = max(1, min(max_interaction, len(inputs)))
    degrees = settings.degrees or ((1,) if holmes else X["deg"])
    n_choices = len(inputs) + max_interaction + len(degrees)
    prior = Prior(
        knots=knot_table(inputs, rows.x, data.weight, at_rows=holmes),
        n_levels=np.array([len(i.shares) if isinstance(i, Category) else 0 for i in inputs], int),
        has_missing=np.isnan(rows.x).any(axis=1),
        degrees=np.array(degrees),
        concentration=np.zeros(n_choices),
        laplace=(holmes or X["lap"]) if settings.laplace is None else settings.laplace,
        rate_shape=0.1,
        rate_rate=0.001,
        count_base=1.0,
        count_slope=1.0,
        max_terms=(settings.max_terms or 500) if inputs else 0,
        intercept_precision=1e-4,
        cut_precision=1 / 30**2,
        strict_terms=True,
        centred=settings.standardize,
        scale_power=0.5 * settings.standardize,
        scale_floor=0.0,
    )
    if not holmes:
        prior = _default_prior(prior, settings, data, n_blocks, max_interaction)
    first_rate = 10.0 if holmes else 3.0
    return Model(inputs, rows, prior, n_scores, n_blocks, max_interaction, first_rate)


def _default_prior(
    prior: Prior, settings: ModelSettings, data: Data, n_blocks: int, max_interaction: int
) -> Prior:
    n_inputs = len(prior.knots)
    expected = X["mu"] * n_blocks * 5 * min(data.weight.sum(), 30000) ** (1 / 3)
    spread = X["r"] * n_blocks
    slope = expected / (expected + spread)
    concentration = np.repeat(
        [X["conc"], X["sconc"], X["sconc"]], [n_inputs, max_interaction, len(prior.degrees)]
    )
    return prior._replace(
        concentration=concentration,
        rate_shape=X["shape"],
        rate_rate=X["rr"],
        count_base=spread * slope,
        count_slope=slope,
        max_terms=(settings.max_terms or 500 * n_blocks) if n_inputs else 0,
        intercept_precision=0.01,
        strict_terms=False,
        scale_power=X["power"] * settings.standardize,
        scale_floor=X["floor"],
    )


def _rows(data: Data, x: np.ndarray, family: int, reference: int) -> Rows:
    def padded(values: np.ndarray) -> np.ndarray:
        return np.pad(values, (0, x.shape[1] - len(values))).astype(np.float32)

    class_start = np.append(data.class_start[:-1], x.shape[1])
    weight, share = padded(data.weight), padded(data.weight / data.weight.sum())
    return Rows(x, weight, share, padded(data.y), class_start, data.class_weight, family, reference)
