"""A regression carries the uncertainty of missing inputs."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial.hermite_e import hermegauss
from scipy import stats
from scipy.special import expit

import rung
from rung.analysis.coefficients import regression_of
from rung.fitted import as_fitted
from rung.models.regression import imputation, problem
from rung.models.regression.design import Variable
from rung.models.regression.input_model import (
    MOST_BANDS,
    InputCases,
    InputModel,
    InputSampler,
    model_of,
    move,
)
from simulations import effects, trials
from tests.support import assert_same_means, expecting

pytestmark = expecting("Some cases lack a value", "The rows do not settle", "The spread between")


def fit(formula, x, y, weight=None, **options):
    return rung.OrdinalRegression(formula, random_state=0, n_jobs=1, **options).fit(x, y, weight)


def moments(draws):
    return np.column_stack([draws, draws**2])


def tiny_table(of_groups):
    """Twelve units with three values of x between them, a third of which are missing."""
    value = np.array([0, 0, 0, 1, 1, 2, 2, 2, *[np.nan] * 4])
    chance = np.array([0.1, 0.2, 0.4, 0.4, 0.6, 0.9, 0.8, 0.6, 0.9, 0.9, 0.8, 0.2])
    size = 4 if of_groups else 1
    unit, within = np.divmod(np.arange(12 * size), size)
    x = pd.DataFrame({"x": value[unit], "unit": unit})
    return x, 1 * ((within + 0.5) / size < chance[unit])


def exact_and_sampled(of_groups):
    """Moments of the cut point, the effect and any group SD: on a grid, and of the draws."""
    x, y = tiny_table(of_groups)
    model = fit("x + (1 | unit)" if of_groups else "x", x, y, n_draws=4000)
    posterior = regression_of(as_fitted(model))
    standard = posterior.terms.effects(np.array([[0.0, 0], [1, 0], [2, 0]]))[:, 0]
    spreads = (np.arange(25) + 0.5) / 5 if of_groups else np.zeros(1)
    axes = np.linspace(-7, 7, 36), np.linspace(-5, 13, 46), spreads
    cut, effect, sd = (each.reshape(-1, 1, 1) for each in np.meshgrid(*axes, indexing="ij"))
    nodes, masses = hermegauss(21)
    p = expit(effect * standard[:, None] + sd * nodes - cut)
    unit = (1 + 3 * sd**2 / np.pi**2) ** -0.5
    mass = unit * stats.logistic.pdf(unit * cut) ** (problem.PRIOR_CASES / 2)
    mass = mass * np.exp(-sd / problem.GROUP_SD_MEAN)
    mass, lacking = (mass * stats.norm.pdf(effect, 0, problem.EFFECT_SD)).ravel(), []
    for _, rows in x.groupby("unit"):
        n_high, value = y[rows.index].sum(), rows["x"].iloc[0]
        by_value = (p**n_high * (1 - p) ** (len(rows) - n_high)) @ masses
        if np.isnan(value):
            lacking.append(by_value)
        else:
            mass = mass * by_value[:, int(value)]
    # The values' constants have a flat prior, so their shares are Dirichlet in the known counts.
    of_gaps = 0.0
    for values in np.ndindex(3, 3, 3, 3):
        counts = np.bincount(values, minlength=3)
        chance = stats.dirichlet_multinomial.pmf(counts, [3, 2, 3], 4)
        chance /= stats.multinomial.pmf(counts, 4, [1 / 3] * 3)
        of_gaps += chance * np.prod([a[:, v] for a, v in zip(lacking, values, strict=True)], axis=0)
    points = np.hstack([cut, effect, sd])[:, : 2 + of_groups, 0]
    exact = np.average(moments(points), axis=0, weights=mass * of_gaps)
    return moments(np.concatenate(trials.in_plain_terms(posterior))), exact


@pytest.mark.slow
@pytest.mark.parametrize("n_candidates", [5, 2], ids=["every value", "drawn values"])
@pytest.mark.parametrize("of_groups", [False, True], ids=["of rows", "of groups"])
def test_with_gaps_it_returns_the_exact_posterior(of_groups, n_candidates, monkeypatch):
    monkeypatch.setattr(imputation, "_N_CANDIDATES", n_candidates)
    assert_same_means(*exact_and_sampled(of_groups))


def test_values_drawn_without_the_outcome_are_caught(monkeypatch):
    choose = imputation._choose

    def blind(gaps, *rest):
        choose(gaps._replace(cases=1e9 * gaps.cases), *rest)

    monkeypatch.setattr(imputation, "_choose", blind)
    with pytest.raises(AssertionError, match="standard errors apart"):
        assert_same_means(*exact_and_sampled(False))


def test_an_input_model_is_drawn_from_its_posterior():
    rng = np.random.default_rng(0)
    z, place = rng.normal(size=(1, 10)).astype(np.float32), np.arange(10) % 2
    cases, model = (
        InputCases(z, place, rng.uniform(0.5, 2, 10)),
        InputModel(np.arange(2), np.array([[-1.0], [1.0]])),
    )
    sampler, drawn = InputSampler.of(model, cases, model.mode(cases)).copy(), []
    for _ in range(20_000):
        move(sampler, cases, 0.6, rng.normal(size=3), rng.random())
        drawn.append([sampler.point[1] - sampler.point[0], sampler.point[2]])
    grid = np.stack(np.meshgrid(*[np.linspace(-8, 8, 161)] * 2), axis=-1).reshape(-1, 2)
    p = expit((2 * place - 1) * (grid[:, :1] + 2 * grid[:, 1:] * z))
    mass = np.prod(p**cases.weight, axis=1) * stats.norm.pdf(grid[:, 1], 0, problem.INPUT_SLOPE_SD)
    assert_same_means(moments(np.array(drawn)), np.average(moments(grid), axis=0, weights=mass))


@given(st.lists(st.floats(-1e6, 1e6) | st.sampled_from([0.0, 1.0]), min_size=2, max_size=200))
def test_any_numbers_get_few_values_in_their_order(numbers):
    known = np.array([*numbers, 2e6])
    plain = Variable("x", 0, (), "powers", np.ones(1), np.zeros(1))
    model, place = model_of(known, np.ones(len(known)), [plain])
    assert 2 <= len(model.values) <= MOST_BANDS and np.isin(model.values, known).all()
    assert (np.diff(model.values[place][np.argsort(known)]) >= 0).all()
    assert np.isfinite(model.features).all() and model.features.shape[1] >= 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["skewed", "category", "spline", "three inputs"])
def test_a_confounder_with_gaps_is_adjusted_for(kind, without_sets):
    """An indicator of being missing is over six of these SDs off."""
    study = effects.confounded(kind, np.random.default_rng(0), 4000)
    gaps, whole = (
        fit(study.formula, x, study.y, effort=0.3).summary().set_index("term")
        for x in (study.x, study.whole)
    )
    assert list(gaps.index) == list(whole.index) or kind == "spline"
    assert abs(gaps["estimate"]["arm"] - 0.7) < 3 * gaps["sd"]["arm"]
    assert whole["sd"]["arm"] < gaps["sd"]["arm"] < 0.11


@pytest.fixture(scope="module")
def confounded():
    rng = np.random.default_rng(1)
    z = rng.normal(size=3000)
    x = pd.DataFrame({"arm": 1 * (2 * z + rng.logistic(size=3000) > 0), "x": z})
    y = np.digitize(2 * z + rng.logistic(size=3000), [-1.5, 0, 1.5])
    return x.assign(x=x["x"].mask(rng.random(3000) < 0.4)), y


def test_a_contrast_does_not_impute_from_the_value_that_it_sets(confounded, without_sets):
    model = fit("arm + x", *confounded, effort=0.3)
    row = rung.contrast(model, confounded[0], "arm").set_index("quantity").loc["expected_rank"]
    assert abs(row["estimate"]) < 3 * row["sd"] < 0.2
    curve = rung.effects(model, confounded[0], "arm")
    assert curve["effect"].abs().max() < 0.04


def test_rows_with_gaps_are_predicted_from_their_other_inputs(confounded, tmp_path):
    x, y = confounded
    model = fit("arm + x", x, y, effort=0.3)
    rows = pd.DataFrame({"arm": [0, 1], "x": np.nan})
    seen = pd.crosstab(x["arm"][x["x"].isna()], y[x["x"].isna()], normalize="index")
    np.testing.assert_allclose(model.predict_proba(rows), seen, atol=0.05)
    model.save(tmp_path / "gaps.rung")
    again = rung.load(tmp_path / "gaps.rung").predict_proba(pd.concat([x[:50], rows]))
    np.testing.assert_allclose(again[-2:], model.predict_proba(rows), rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["skewed", "spline", "three inputs"])
def test_a_few_condensed_completions_stand_for_them_all(kind, without_sets):
    study = effects.confounded(kind, np.random.default_rng(5), 300)
    fitted = as_fitted(fit(study.formula, study.x, study.y, n_draws=1200, thin=24))
    posterior, x = regression_of(fitted), fitted.encode(study.x)
    whole, exact = posterior.completed(x), np.zeros((len(x), 4))
    np.add.at(exact, whole.row, whole.share[:, None] * posterior.proba(whole.x))
    assert np.abs(posterior.proba(x) - exact).max() < 0.02
    assert np.abs(posterior.proba(x) - exact).mean() < 0.001


@pytest.mark.slow
def test_the_report_of_a_predictive_model_quotes_a_regression(confounded, tmp_path):
    x, y = confounded
    model = rung.OrdinalLinear().fit(x, y)
    with pytest.warns(rung.RungWarning, match="Some rows lack 'x'.*OrdinalRegression"):
        own = rung.contrast(model, x, "arm").set_index("quantity")
    assert own["low"]["expected_rank"] > 0.2
    found = rung.write_report(model, x, y, tmp_path / "page.html", contrast="arm")
    (answer,) = (each.answer for each in found if each.question == "What is the effect of arm?")
    assert abs(float(answer.split()[3])) < 0.2
    assert "assumed to be missing at random" in (tmp_path / "page.html").read_text("utf-8")


def test_counted_cases_each_have_a_value_of_their_own(without_sets):
    study = effects.confounded("category", np.random.default_rng(2), 1500)
    table = study.x.assign(y=study.y).value_counts(dropna=False).reset_index()
    counted = fit("arm + x", table[["arm", "x"]], table["y"], table["count"]).summary()
    pd.testing.assert_frame_equal(counted, fit("arm + x", study.x, study.y).summary())


def test_a_group_takes_its_input_from_its_other_rows():
    study = effects.of_groups(True, np.random.default_rng(3))
    once = study.whole.assign(x=study.whole["x"].where(study.whole.index % 4 == 0))
    model, whole = (fit(study.formula, x, study.y) for x in (once, study.whole))
    a, b = model.summary(), whole.summary()
    assert (abs(a["estimate"] - b["estimate"]) < 0.3 * b["sd"]).all()
    np.testing.assert_allclose(model.predict_proba(once), model.predict_proba(study.whole))


def test_a_box_that_is_ticked_or_blank_keeps_an_indicator():
    rng = np.random.default_rng(4)
    ticked = rng.random(300) < 0.5
    x, y = (
        pd.DataFrame({"box": np.where(ticked, 1, np.nan)}),
        2 * ticked + rng.logistic(size=300) > 1,
    )
    assert fit("box", x, y).summary().set_index("term")["high"]["box[(missing)]"] < -1
