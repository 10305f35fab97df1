"""Declared directions hold in every row and draw, and are part of the prior."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import rung
from rung.analysis.pipelines import refit_of
from rung.core.data import Data
from rung.fitted import as_fitted
from rung.tables.monotone import contradictions
from tests.support import ORDER, SHORT, SHORT_RUNS, assert_same_means, expecting, graded_table

BANDS = ["S", "M", "L", "XL"]
WAYS = {"wavy": 1, "skewed": -1, "band": 1}
MODELS = {
    "linear": (rung.OrdinalLinear, {"link": "cloglog"}),
    "mars": (rung.OrdinalMARS, SHORT),
    "holmes": (rung.OrdinalMARS, {"sampler": "holmes", "n_warmup": 2000, "n_draws": 2000}),
    "stack": (rung.OrdinalStack, {"effort": 1e-3}),
    "binary-linear": (rung.LinearClassifier, {}),
    "binary-mars": (rung.MARSClassifier, SHORT | {"degrees": (0, 2)}),
    "binary-stack": (rung.StackClassifier, {"effort": 1e-3}),
}
CONTRADICTED = expecting("The data contradict")


def unruly(n=240, n_towns=3):
    """Every declared input goes the wrong way somewhere, and one does so through an interaction."""
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"wavy": rng.normal(size=n), "skewed": rng.lognormal(0, 1.5, n)})
    x["band"] = pd.Categorical.from_codes(rng.integers(4, size=n), BANDS, ordered=True)
    x["free"], x["town"] = rng.normal(size=n), [f"t{row % n_towns}" for row in range(n)]
    score = 2 * np.sin(2 * x["wavy"]) + x["free"] * np.log(x["skewed"]) + (x["band"] == "M")
    x.loc[::7, "wavy"] = np.nan
    return x, np.digitize(score + rng.logistic(size=n), [-0.7, 1])


def worst_step(model, x):
    """The most that any P(rank or higher) goes the wrong way, over draws, means and rows."""
    numbers = [-1e300, -50, *np.linspace(-3, 3, 13), 8, 40, 1e300]
    fitted, rows, worst = as_fitted(model), x[:12], 0.0
    for name, way in WAYS.items():
        values = BANDS if name == "band" else numbers
        grid = pd.concat([rows.assign(**{name: value}) for value in values])
        encoded = fitted.encode(grid)
        for p in (fitted.draws(encoded), fitted.proba(encoded)):
            below = p.cumsum(axis=-1).reshape(-1, len(values), len(rows), p.shape[-1])
            worst = max(worst, (way * np.diff(below, axis=1)).max())
    return worst


@pytest.mark.slow
@SHORT_RUNS
@CONTRADICTED
@pytest.mark.parametrize("name", MODELS)
def test_no_row_or_draw_goes_the_wrong_way(name, tmp_path):
    (kind, options), (x, y) = MODELS[name], unruly()
    y = y > 0 if "binary" in name else y
    kind(monotone=WAYS, random_state=0, **options).fit(x, y).save(tmp_path / "m.rung")
    model = rung.load(tmp_path / "m.rung")
    assert model.monotone == WAYS and worst_step(model, x) < 1e-6
    if "stack" in name:
        assert set(model.weights_) - {"hme-mars"} == {"mars", "linear"}


@SHORT_RUNS
def test_without_directions_some_row_does():
    x, y = unruly()
    assert worst_step(rung.OrdinalMARS(random_state=0, **SHORT).fit(x, y), x) > 0.1


@CONTRADICTED
@expecting("The weights were", "Some declared levels", "Column 'town'")
@pytest.mark.parametrize("case", ["pooled", "unseen", "survey", "dask"])
def test_directions_survive_all_that_is_done_around_a_model(case):
    x, y = unruly(440, 110 if case == "pooled" else 3)
    model = rung.OrdinalLinear(monotone=WAYS, random_state=0)
    if case == "unseen":
        model.set_params(order=[0, 1, 2, 3, 4, 5, 6]).fit(x, np.append(3 * (y[1:] > 0), 6))
    elif case == "dask":
        table = dd.from_pandas(x.assign(y=y), npartitions=2)
        model.fit(table[list(x)], table["y"])
    else:
        model.fit(x, y, np.linspace(0.1, 5, len(y)) if case == "survey" else None)
    assert worst_step(model, x) < 1e-12


@pytest.mark.slow
@pytest.mark.parametrize("n_rows", [25, 1500], ids=["exact", "normal"])
def test_the_linear_posterior_is_the_free_one_cut_off_at_zero(n_rows):
    """The reference weighs points on a grid by the likelihood, written out here."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(n_rows, 2))
    x[:, 1] += x[:, 0]
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    y = rng.random(n_rows) < expit(x[:, 1])
    side = np.linspace(-1, 1, 41) * 20 / np.sqrt(n_rows)
    positive = (np.arange(30) + 0.5) / 30 * 16 / np.sqrt(n_rows)
    points = np.stack(np.meshgrid(side, positive, 1 + side), axis=-1).reshape(-1, 3)
    log_mass = -(points**2) @ [1 / 800, 1 / 8, 1 / 8]
    for row, label in zip(x, y, strict=True):
        log_mass -= np.logaddexp(0, (1 - 2 * label) * (points @ [1, *row]))
    mass, rows = np.exp(log_mass - log_mass.max()), np.array([[1.0, -1], [-1, 0], [0, 1]])
    p = expit(points[:, :1] + points[:, 1:] @ rows.T)
    for kind in (rung.OrdinalLinear, rung.LinearClassifier):
        model = kind(monotone={0: 1}, prior_scale=2).fit(x, y)
        assert ("normal approximation" in model.diagnostics_.verdict) == (n_rows > 25)
        draws = model.sample_proba(rows)[0, :, :, 1]
        assert_same_means(np.hstack([draws, draws**2]), mass @ np.hstack([p, p**2]) / mass.sum())


@CONTRADICTED
def test_intervals_of_odds_ratios_keep_the_sign_however_plainly_it_is_wrong():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 12)) + rng.normal(size=(20_000, 1))
    y = np.digitize(x @ np.linspace(-1, 1, 12) + rng.logistic(size=len(x)), [-1, 1])
    model = rung.OrdinalLinear(monotone=dict.fromkeys(range(12), 1)).fit(x, y)
    table = model.odds_ratios(0.999)
    assert model.diagnostics_.converged and (table["low"] >= 1).all()
    assert table["high"][0] < 1.005 < 1.1 < table["low"][11]


def test_a_plain_contradiction_is_named():
    x, y = graded_table(400)
    with pytest.warns(rung.RungWarning, match="for 'size'.* towards 'low', but .* towards 'high'"):
        rung.OrdinalLinear(order=ORDER, monotone={"size": -1, "noise": 1}).fit(x, y)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["flat", "confounded", "groups", "survey", "u-shape"])
def test_contradictions_are_found_only_where_they_are(kind):
    rng, n_found = np.random.default_rng(2), 0
    for _ in range(100):
        group = np.arange(600) // (20 if kind == "groups" else 1)
        x = rng.normal(size=(600, 3))[group]
        x[:, 0] += x[:, 2] ** 2 * (kind == "confounded")
        score = x[:, 0] ** 2 * (kind == "u-shape") - x[:, 2] ** 2 + rng.normal(size=600)[group]
        y = np.digitize(score + rng.logistic(size=600), [-2, 0])
        weight = rng.lognormal(-1.5, 1, 600) if kind == "survey" else np.ones(600)
        more = (kind == "survey", group if kind == "groups" else None, {}, {0: 1, 1: -1})
        n_found += bool(contradictions(Data(x, y, weight, np.zeros(3, int), 3, *more).merged()))
    assert n_found >= 90 if kind == "u-shape" else n_found <= 5


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (rung.OrdinalLinear(monotone={"sise": 1}), "no input .* Did you mean 'size'"),
        (rung.OrdinalLinear(monotone={9: 1}), "no input"),
        (rung.OrdinalLinear(monotone={"size": 2}), "Give 1 if"),
        (rung.OrdinalLinear(monotone={"size": 1, 0: -1}), "twice"),
        (rung.OrdinalLinear(monotone=np.array([1, 0, 0, 0])), "Give a dictionary"),
        (rung.OrdinalMARS(monotone={"region": 1}), "categories have no order"),
        (rung.OrdinalMARS(monotone={"size": 1}, sampler="surrogate"), "cannot keep"),
        (rung.StackClassifier(monotone={"size": 1}), "needs ordered labels, or only two"),
        (rung.OrdinalStack(monotone={"size": 1}, models=["linear", "gp"]), "'gp' cannot keep"),
        (rung.OrdinalStack(models=[rung.OrdinalLinear(monotone={"size": 1})]), "to the stack"),
    ],
)
def test_what_cannot_be_kept_is_refused(model, message):
    x, y = graded_table(60)
    with pytest.raises(rung.RungError, match=message):
        model.fit(x, rung.to_ranks(y, ORDER))


@CONTRADICTED
def test_held_out_scores_are_of_the_constrained_model():
    x, y = graded_table(200)
    x, wrong = x[["size"]], {"size": -1}
    table = rung.compare(x, y, order=ORDER, models=["linear"], monotone=wrong).set_index("model")
    assert table["log_loss"]["linear"] > table["log_loss"]["baseline"] - 0.01
    last = rung.OrdinalLinear(order=ORDER, monotone=wrong)
    assert rung.leave_one_out(last, x, y).log_loss > 1
    fitted = as_fitted(
        make_pipeline(StandardScaler(), last).set_output(transform="pandas").fit(x, y)
    )
    refit = refit_of(fitted, x, fitted.labelled(x, fitted.encode(x), y, None, None))
    rows = refit.rows.data.merged()
    assert (
        refit.model.fit(np.random.default_rng(0), rows).posterior.proba(rows.x).std(0).max() < 0.02
    )
