"""What a trial's or a survey's protocol asks for, from the function to the command and the file."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit

import rung
from rung.cli import main
from rung.core.ranges import Levels, band_tops
from rung.fitted import as_fitted
from simulations import protocols
from tests.support import assert_covers, expecting

pytestmark = expecting("Nothing tells how far", "The file holds every value", "Some cases lack")
ORDER = ["none", "slight", "mild", "moderate", "severe"]


def study_of(make, seed=0, **options):
    rng = np.random.default_rng(seed)
    study = make(rng)
    return study, protocols.fitted(study, rng, **options)


TRIAL = protocols.plain(np.random.default_rng(0))
X = TRIAL.x.assign(
    arm=np.take(["placebo", "drug"], TRIAL.x["arm"]),
    site=np.arange(400) // 20,
    stage=pd.Categorical(np.take(["I", "II", "III"], np.arange(400) % 3), ordered=True),
)
Y = pd.Series(TRIAL.y, name="pain")
AMOUNT = pd.Series(np.exp(Y / 3 + np.random.default_rng(1).random(400) / 3), name="amount")
ARMS = 'C(arm, ref="placebo") + age'


def fit(formula=ARMS, y=Y, given=None, x=X, **options):
    return rung.OrdinalRegression(formula, random_state=0, **options).fit(x, y, **given or {})


def terms(model, **options):
    return model.summary(**options).set_index("term")


def page_of(model, tmp_path, y=Y, x=X, **options):
    found = rung.write_report(model, x, y, tmp_path / "page.html", **options)
    return html.unescape((tmp_path / "page.html").read_text("utf-8")), found


def under_other_priors(page):
    """The odds ratio of the first term under each prior."""
    rows = re.findall(r"<td>(half as wide|as fitted|twice as wide)</td><td>([\d.]+)</td>", page)
    return {name: float(value) for name, value in reversed(rows)}


@pytest.mark.parametrize(
    ("formula", "options", "given", "message"),
    [
        (ARMS, {"priors": {"arm[dug]": (0, 1)}}, {}, r"no term.*Did you mean 'arm\[drug\]'"),
        (ARMS, {"priors": {"age": (0, 0)}}, {}, "an SD above 0"),
        (ARMS, {"priors": {"0|1": (0, 1)}}, {}, "cut points have one prior"),
        ("mo(stage)", {"priors": {"mo(stage)[II]": (0, 1)}}, {}, "the whole rise"),
        (ARMS, {}, {"strata": X["site"]}, "need its sampling weights"),
        (ARMS, {"weighting": "counts"}, {"strata": X["site"], "sample_weight": 2}, "not counts"),
        ("(1 | site)", {}, {"strata": X["stage"], "sample_weight": 1.5}, "several strata"),
        ("(1 | site)", {"priors": {"site": (0, 1)}}, {"sample_weight": 1.5 + Y}, "no prior of its"),
        (ARMS, {}, {"y_upper": Y.mask(Y.index == 7, -1)}, "cross in 1 rows.*index 7"),
        (ARMS, {}, {"y_upper": Y.mask(Y.index < 9)}, "a blank may mean"),
        (ARMS, {"order": range(5), "above": [2]}, {}, "without an order"),
        (ARMS, {"quantiles": [50]}, {}, "Give shares"),
        ("age", {"above": [2], "nominal": "arm"}, {}, "too many cut points"),
        ("mo(arm)", {}, {}, "needs an order"),
        ("mo(stage) * arm", {}, {}, "a term of its own"),
        ("(offset(age) | site)", {}, {}, "a term of its own"),
        ("ns(age, knots=c(0, 40))", {}, {}, "knots outside its values"),
        ("ns(age, 3, knots=0)", {}, {}, "either df= or knots="),
        ("ns(age, knots=__import__('os'))", {}, {}, "different numbers"),
        ("I(age > site)", {}, {}, "Compare one column with a number"),
        ("I(arm == 'dug')", {}, {}, "Did you mean 'drug'"),
    ],
)
def test_a_mistake_gets_a_clear_error(formula, options, given, message):
    with pytest.raises(rung.RungError, match=message):
        fit(formula, given=given, **options)


# --------------------------------------------------------------------------------------------------
# Priors, and the quantities that clinicians quote.


@pytest.mark.parametrize("weights", [None, 1.5 + X["site"] % 3], ids=["plain", "a survey"])
def test_a_stated_prior_is_weighed_against_the_rows_in_the_terms_own_units(weights):
    given = {} if weights is None else {"sample_weight": weights, "groups": np.arange(400) // 4}
    formula = 'C(arm, ref="placebo") * I(10 * age + 5)'
    weak = terms(fit(formula, given=given)).loc["arm[drug]"]
    stated = terms(fit(formula, given=given, priors={"arm[drug]": (-0.2, 0.15)})).loc["arm[drug]"]
    precisions = np.array([weak["sd"], 0.15]) ** -2
    expected = np.average([weak["estimate"], -0.2], weights=precisions)
    assert stated["estimate"] == pytest.approx(expected, abs=0.02)
    assert stated["sd"] == pytest.approx(precisions.sum() ** -0.5, rel=0.05)


def test_every_kind_of_term_takes_a_prior():
    priors = {"age": (2, 0.01), "arm[placebo] @ 1|2": (0.5, 0.01), "site": (1, 0.01)}
    priors |= {"stage[II]": (0.3, 0.01)}
    table = terms(fit("age + (1 | site)", nominal="arm", scale="stage", priors=priors))
    np.testing.assert_allclose(table.loc[list(priors), ["estimate", "sd"]], [*priors.values()], 0.1)


def test_the_report_shows_what_fits_with_other_priors_give(tmp_path):
    models = {sd: fit(priors={"arm[drug]": (0, sd)}) for sd in (0.075, 0.15, 0.3)}
    page, _ = page_of(models[0.15], tmp_path, exceeds=np.log(1.25))
    odds = [terms(each)["odds_ratio"]["arm[drug]"] for each in models.values()]
    shown = under_other_priors(page)
    assert [shown[each] for each in ("half as wide", "as fitted", "twice as wide")] == (
        pytest.approx(odds, abs=0.03)
    )
    assert "arm[drug] had a normal prior with mean 0 and SD 0.15" in page.split('id="methods"')[1]
    assert "probability above 1.25" in page
    # Other rows cannot be refitted in place of the training rows.
    other, _ = page_of(models[0.15], tmp_path, Y[:300], X[:300])
    assert "twice as wide" not in under_other_priors(other) and "the training table" in other


def test_the_summary_has_odds_ratios_and_the_chance_of_exceeding_a_size():
    table = terms(fit("age", nominal='C(arm, ref="placebo")'), exceeds=0.6)
    age, arm = table.loc["age"], table.loc["arm[drug] @ 1|2"]
    odds = ["odds_ratio", "odds_ratio_low", "odds_ratio_high"]
    assert list(age[odds]) == pytest.approx(np.exp(list(age[["estimate", "low", "high"]])))
    assert list(arm[odds]) == pytest.approx(np.exp(list(-arm[["estimate", "high", "low"]])))
    for row, sign in ((age, 1), (arm, -1)):
        expected = stats.norm.sf(0.6, sign * row["estimate"], row["sd"])
        assert row["p_exceeds"] == pytest.approx(expected, abs=0.03)
    assert table.loc["0|1", ["p_exceeds", *odds]].isna().all()
    assert "odds_ratio" not in fit(link="probit").summary()


# --------------------------------------------------------------------------------------------------
# Formulas.


def test_comparisons_and_lists_of_knots_can_be_written_in_any_usual_way():
    def same(first, second, x=X):
        np.testing.assert_allclose(
            *(fit(f, x=x).predict_proba(x) for f in (first, second)), 0, 0.01
        )

    same("I(age > 0)", "old", X.assign(old=X["age"] > 0))
    same("I(0 >= age) + I(stage >= 'II')", "I(age > 0) + I(stage != 'I')")
    same("ns(age, knots=c(-1, 1))", "ns(age, knots=[1, -1])")
    same("bs(age, knots=(-1, 1))", "bs(age, knots=c(-1, 1))")


def test_an_offset_has_an_effect_of_one_in_the_units_of_the_summary():
    free, shifted = terms(fit()), terms(fit(f"{ARMS} + offset(2 * age)"))
    assert list(shifted.index) == list(free.index)
    assert shifted["estimate"]["age"] == pytest.approx(free["estimate"]["age"] - 2, abs=0.02)
    model = fit("offset(age)", scale='C(arm, ref="placebo")')
    rows = pd.DataFrame({"arm": "placebo", "age": [0.0, 1.0]})
    below = model.sample_proba(rows)[..., 0]
    np.testing.assert_allclose(np.diff(np.log(below / (1 - below))), -1, atol=1e-6)


def test_a_monotone_effect_is_monotone_in_every_draw_and_between_its_levels():
    x = X.assign(dose=np.digitize(X["age"], [-1, 0, 1]) ** 2 * 2)
    model = fit("mo(dose)", Y.where(x["dose"] != 8, (Y - 2).clip(0)), x=x)
    top = model.sample_proba(pd.DataFrame({"dose": [-1, 0, 0.5, 2, 8, 12, 18, 20]}))[..., -1]
    steps = np.diff(top)
    assert ((steps >= -1e-12).all(axis=-1) | (steps <= 1e-12).all(axis=-1)).all()
    assert (steps[..., 1:-1] != 0).all() and not steps[..., [0, -1]].any()


# --------------------------------------------------------------------------------------------------
# Strata.


def test_units_are_numbered_within_strata_and_few_widen_the_intervals():
    study, model = study_of(lambda rng: protocols.survey(rng, n_strata=16))
    apart = study._replace(given=study.given | {"groups": 2 * study.x["stratum"] + study.x["psu"]})
    table = terms(model)
    again = terms(protocols.fitted(apart, np.random.default_rng(1)))
    np.testing.assert_allclose(table["sd"], again["sd"], rtol=0.02)
    widths = (table["high"] - table["low"]) / (2 * table["sd"])
    assert widths.mean() == pytest.approx(stats.t.ppf(0.975, 16), rel=0.02)
    ignored = protocols.fitted(apart._replace(given=apart.given | {"strata": None}), None)
    assert terms(ignored)["sd"]["urban"] > 1.5 * table["sd"]["urban"]


@expecting("The spread between groups", "The intervals for sampling")
def test_rows_outside_a_domain_are_no_units_where_the_formula_has_the_groups():
    weight = 1.5 * (X.index % 20 < 7)
    model = fit("arm + (1 | site)", given={"sample_weight": weight, "strata": X["site"] // 2})
    assert as_fitted(model).regression.survey.freedom == 10
    assert terms(model)["low"]["site"] >= 0


def test_an_effect_of_one_sampling_unit_does_not_seem_certain():
    design = {"sample_weight": 1.5, "strata": np.arange(400) // 20, "groups": np.arange(400) // 10}
    x = X.assign(special=X.index < 10)
    survey, plain = (terms(fit("special + age", x=x, given=each)) for each in (design, {}))
    assert survey["sd"]["special"] == pytest.approx(plain["sd"]["special"], rel=0.2)


# --------------------------------------------------------------------------------------------------
# Ranges.


def test_every_way_to_write_a_range_gives_the_same_fit():
    vague = (Y >= 3) & (Y.index % 2 == 0)
    low, high = Y.mask(vague, 3), Y.mask(vague, 4)
    endless = np.where(vague, np.inf, Y)
    expected = fit(y=low, given={"y_upper": high}).summary()["estimate"]
    words = [pd.Series(pd.Categorical.from_codes(each, ORDER, True)) for each in (low, high)]
    for y, upper in [(low, endless), (low, high.where(vague)), words]:
        found = fit(y=y, given={"y_upper": upper}).summary()["estimate"]
        np.testing.assert_allclose(found, expected)
    np.testing.assert_allclose(*(fit(given=g).summary()["sd"] for g in ({}, {"y_upper": Y})))


def test_levels_that_no_row_tells_apart_are_left_open():
    with pytest.warns(rung.RungWarning, match="only within ranges: 3, 4"):
        model = fit(y=Y.clip(upper=3), given={"y_upper": Y.mask(Y == 3, 4)})
    p = model.sample_proba(X[:1])[..., 0, 3:].reshape(-1, 2)
    low, high = np.quantile(p[:, 1] / p.sum(axis=1), [0.05, 0.95])
    assert low < 0.1 and high > 0.9


def test_lower_ends_are_never_scored_as_labels_and_upper_ends_are_no_input(tmp_path):
    study = protocols.ranges(np.random.default_rng(0))
    x = study.x.assign(upper=study.given["y_upper"])
    model = fit(None, study.y, {"y_upper": x["upper"].to_numpy()}, x)
    with pytest.raises(rung.RungError, match="cannot be scored"):
        rung.leave_one_out(model, x, study.y)
    assert list(model.feature_names_in_) == ["arm", "age"]
    with pytest.raises(rung.RungError, match="only ranges"):
        rung.performance(model, x, study.y)
    with pytest.raises(rung.RungError, match="Give the upper ends too"):
        page_of(model, tmp_path, study.y, study.x)
    page, found = page_of(model, tmp_path, study.y, x)
    assert found[0].answer == "Not scored." and "known only to lie in a range" in page
    new = protocols.plain(np.random.default_rng(1), 4000)
    assert 0.88 < model.predict_set(new.x)[np.arange(4000), new.y].mean() < 0.96


def test_an_input_stays_though_the_upper_ends_were_made_from_it():
    x = X[["age"]].assign(limit=1 + X.index % 2)
    upper = x["limit"].where(x["limit"] >= Y)
    with pytest.warns(rung.RungWarning, match="only within ranges"):
        model = fit(None, Y.mask(upper.notna(), 0), {"y_upper": upper.mask(upper == 0)}, x)
    assert list(model.feature_names_in_) == ["age", "limit"]
    assert as_fitted(model).origin.upper is None


def test_brackets_are_the_bands_that_they_name_and_hide_what_lies_within():
    assert list(fit(y=20 * Y, given={"y_upper": 20 * Y + 19}).classes_) == [19, 39, 59, 79, 100]
    model = fit(y=20 * Y, given={"y_upper": 20 * Y + 20})
    figures = [terms(each)[["estimate", "sd"]] for each in (model, fit())]
    np.testing.assert_allclose(*figures, atol=0.03)
    assert list(model.classes_) == [20, 40, 60, 80, 100]
    model.set_params(quantiles=[0.5], above=[40, 50])
    row, p = model.predict_table(X[:1]).iloc[0], fit().predict_proba(X[:1])[0]
    assert row["p_above_40"] == pytest.approx(p[2:].sum(), abs=0.01)
    assert (
        row["low_above_50"] < p[3:].sum() < row["p_above_50"] < p[2:].sum() < row["high_above_50"]
    )
    assert row["high_median"] - row["low_median"] >= 20
    found = rung.contrast(model, X, "arm").set_index("quantity")["estimate"]
    assert list(found.index[found.isna()]) == ["median", "p_above_50", "ratio_above_50"]


def test_the_chance_of_outlasting_the_follow_up_can_be_asked_for():
    model = fit(
        y=AMOUNT.clip(upper=3), given={"y_upper": AMOUNT.mask(AMOUNT > 3, np.inf)}, above=[3]
    )
    assert model.predict_table(X)["p_above_3"].mean() == pytest.approx(
        (AMOUNT > 3).mean(), abs=0.01
    )
    assert "restricted_superiority" in rung.contrast(model, X, "arm")["quantity"].to_numpy()


ends = st.lists(st.tuples(st.integers(-6, 6), st.integers(0, 4)), min_size=1, max_size=12)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(ends, st.sampled_from([1e-9, 0.37, 1e12]))
def test_each_range_holds_just_its_levels_and_each_band_has_one(pairs, unit):
    bounds = np.cumsum(pairs, axis=1) * unit
    bounds[bounds > 7 * unit] = np.inf
    levels = Levels.of(bounds, np.ones(len(bounds)))
    inside = (bounds[:, :1] <= levels.low) & (levels.high <= bounds[:, 1:])
    codes = np.arange(len(levels.mass))
    assert (inside == (levels.ranges[:, :1] <= codes) & (codes <= levels.ranges[:, 1:])).all()
    assert inside.any(axis=1).all() and levels.mass.sum() == pytest.approx(len(bounds))
    if len(codes) > 1:
        tops = band_tops(levels, 4)
        assert set(np.searchsorted(tops, levels.tops)) == set(range(len(tops))) != {0}


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 10**6))
@expecting("")
def test_any_mix_of_ties_ranges_and_weights_gives_a_sound_model(seed):
    rng = np.random.default_rng(seed)
    n = rng.choice([12, 150])
    low = rng.normal(size=n).round(rng.integers(3)) * 10.0 ** rng.integers(-3, 9)
    high = low + np.ptp(low) * rng.random(n) / 4 * (rng.random(n) < rng.choice([0, 0.3, 1]))
    low[rng.random(n) < rng.choice([0, 0.2])] = -np.inf
    given = {"y_upper": high, "sample_weight": rng.lognormal(0, rng.choice([0, 1.5]), n)}
    model = fit("age", low, given, X[:n], quantiles=[0.01, 0.5], n_draws=20, n_warmup=20)
    as_fitted(model).check()
    # The kept quantiles leave out no more than a few cases in a row.
    if np.ptp(given["sample_weight"]) == 0:
        continuum, exact = as_fitted(model).continuum, np.sort(low[low == high])
        between = np.searchsorted(exact, continuum.values[1, 1:]) - np.searchsorted(
            exact, continuum.values[1, :-1], "right"
        )
        assert between.max() <= 8
    table = model.predict_table(X[:3])
    assert table.notna().all(axis=None) and (table["q1"] <= table["median"]).all()


# --------------------------------------------------------------------------------------------------
# Continuous outcomes.


def test_a_continuous_outcome_gets_its_true_means_quantiles_and_chances(tmp_path):
    _, model = study_of(lambda rng: protocols.measured(rng, 10_000), effort=0.3)
    rows = pd.DataFrame({"arm": [0, 1, 1], "age": [-2.0, 0.0, 2.0]})
    score = protocols.EFFECT * rows["arm"] + 0.8 * rows["age"]
    table = model.set_params(quantiles=[0.05, 0.5], above=[1, 2.5]).predict_table(rows)
    assert table.shape == (3, 16) and len(model.classes_) == 10
    np.testing.assert_allclose(model.predict(rows), table["mean"])
    np.testing.assert_allclose(table["mean"], np.exp(score / 4) * np.pi / 4 * 2**0.5, rtol=0.03)
    np.testing.assert_allclose(table["median"], np.exp(score / 4), rtol=0.03)
    np.testing.assert_allclose(table["q5"], np.exp((score - np.log(19)) / 4), rtol=0.04)
    np.testing.assert_allclose(table["p_above_2.5"], expit(score - 4 * np.log(2.5)), atol=0.02)
    model.save(tmp_path / "model.rung")
    pd.testing.assert_frame_equal(rung.load(tmp_path / "model.rung").predict_table(rows), table)
    with pytest.raises(rung.RungError, match="exceeding 900 cannot be told"):
        model.set_params(above=[900]).predict_table(rows)


def test_effects_depend_only_on_the_order_of_the_values_and_no_rare_value_is_kept():
    model = fit(y=AMOUNT)
    np.testing.assert_allclose(
        *(terms(m)[:2][["estimate", "sd"]] for m in (model, fit(y=AMOUNT**5))), atol=0.02
    )
    continuum = as_fitted(model).continuum
    assert continuum.n_levels == 400
    assert set(continuum.values.ravel()) & set(AMOUNT) == {AMOUNT.min(), AMOUNT.max()}
    assert model.score(X, AMOUNT) > 0.1
    assert rung.leave_one_out(model, X[["arm", "age"]], AMOUNT).log_loss < np.log(10)


def test_a_value_that_many_share_keeps_its_own_probability():
    y = (AMOUNT - 1.9).clip(0)
    model = fit("1 + site", y, above=[0], quantiles=[0.25])
    table = model.predict_table(X)
    assert table["p_above_0"].mean() == pytest.approx((y > 0).mean(), abs=0.01)
    assert (table["q25"] == 0).all()


def test_nothing_is_claimed_of_what_lies_beyond_a_limit(tmp_path):
    study, model = study_of(protocols.detection_limit)
    table = model.predict_table(pd.DataFrame({"arm": [0], "age": [-1.0]}))
    for value in (1.1, 1.4, 1.8, 2.5):
        chances = model.set_params(above=[value]).predict_table(study.x)[f"p_above_{value}"]
        assert chances.mean() == pytest.approx((study.y > value).mean(), abs=0.015)
    assert "mean" not in table and "restricted_mean" in table and table["low_q10"][0] == -np.inf
    found = rung.contrast(model, study.x, "arm").set_index("quantity")["estimate"]
    assert list(found.index[found.isna()]) == ["q10"]
    page, _ = page_of(model, tmp_path, study.y, study.x, contrast="arm", **study.given)
    assert "ranges hide it" in page and "each distinct value a level" in page


@pytest.mark.parametrize(
    "use", [lambda m: m.to_onnx("m.onnx"), lambda m: rung.recalibrate(m, X, AMOUNT)]
)
def test_what_needs_labels_refuses_a_continuous_outcome(use, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(rung.RungError, match="continuous outcome cannot be"):
        use(fit(y=AMOUNT))


# --------------------------------------------------------------------------------------------------
# Predictive checks.


def test_the_check_marks_a_missing_term_and_not_the_model_that_has_it(tmp_path):
    right, wrong = fit(), fit("arm")
    table = rung.predictive_check(right, X, Y, by="age")
    overall = table[table["segment"] == "(all)"]
    np.testing.assert_allclose(overall["observed"], np.bincount(Y) / 400)
    np.testing.assert_allclose(overall["expected"], right.predict_proba(X).mean(axis=0), atol=0.005)
    assert len(table) == 30 and not table["marked"].any()
    marked = rung.predictive_check(wrong, X, Y, by="age").query("marked")
    assert len(marked) and not marked["observed"].between(marked["low"], marked["high"]).any()
    ax = rung.plots.predictive_check(wrong, X, Y, by="age")
    assert len(ax.patches) == 30 and len(ax.lines[1].get_xdata()) == len(marked)
    _, found = page_of(wrong, tmp_path, by="age")
    assert any(each.answer.startswith("Not where age is") for each in found)


def test_counts_are_checked_as_repeated_rows_and_by_any_model_with_a_posterior():
    counts = X[["arm"]].assign(y=Y).value_counts().reset_index()
    model = rung.OrdinalLinear(random_state=0).fit(counts[["arm"]], counts["y"], counts["count"])
    short = rung.predictive_check(model, counts, counts["y"], "arm", sample_weight=counts["count"])
    long = rung.predictive_check(model, X, Y, "arm", sample_weight=1)
    pd.testing.assert_frame_equal(short, long, atol=0.016)


def test_groups_that_are_new_to_the_model_still_hold_their_rows_together():
    y = (Y + 2 * (X["site"] % 2) - 1).clip(0, 4)
    model, new = fit("age + (1 | site)", y), X.assign(site=X["site"] + 100)
    by_formula, given = (rung.performance(model, new, y, groups=g) for g in (None, new["site"]))
    assert by_formula["log_loss_se"][0] == pytest.approx(given["log_loss_se"][0])


@pytest.mark.libraries
@pytest.mark.parametrize("y", [Y.map(dict(enumerate(ORDER))), AMOUNT], ids=["labels", "numbers"])
def test_arviz_gets_simulated_outcomes(y):
    model = fit(y=y, order=None if y is AMOUNT else ORDER)
    tree = model.to_arviz(X, y)
    made, seen = tree["posterior_predictive"], tree["observed_data"]
    assert made["y"].shape == (4, 250, 400) and seen["y"].values.tolist() == y.tolist()
    assert float(made["code"].mean()) == pytest.approx(float(seen["code"].mean()), abs=0.05)
    share = (lambda v: v < 2) if y is AMOUNT else (lambda v: v == "mild")
    assert share(made["y"].values).mean() == pytest.approx(share(y).mean(), abs=0.02)


# --------------------------------------------------------------------------------------------------
# The command line, the export, and repeated studies.


def run(line, capsys):
    with pytest.raises(SystemExit, match="^0$"):
        main(line.split())
    return capsys.readouterr()


def test_the_command_takes_a_prior_strata_and_ranges(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    low, high = Y.mask((Y < 2) & (Y.index % 3 == 0), 0), Y.mask((Y < 2) & (Y.index % 3 == 0), 1)
    table = X[["arm", "age", "site"]].assign(psu=X.index % 2, weight=1.5 + X["site"] % 3)
    words = dict(enumerate(ORDER))
    # A blank lower end beside an upper one is "at most".
    table.assign(pain=low.map(words).mask(low < high), upto=high.map(words)).to_csv(
        "t.csv", index=False
    )
    flags = "--weight weight --strata site --group psu --upper upto --prior arm[placebo]=0,0.3"
    out, err = run(
        f"fit t.csv --target pain --order {','.join(ORDER)} {flags} --exceeds 0.1", capsys
    )
    assert "400 rows" in out and "left out" not in err and "p_exceeds" in out
    given = {"sample_weight": table["weight"], "strata": X["site"], "groups": table["psu"]}
    own = fit("arm + age", low, given | {"y_upper": high}, priors={"arm[placebo]": (0, 0.3)})
    figures = [each.summary()[["estimate", "sd"]] for each in (rung.load("t.rung"), own)]
    np.testing.assert_allclose(*figures, atol=0.02)
    run("report t.rung t.csv --out t.html", capsys)
    page = (tmp_path / "t.html").read_text("utf-8")
    assert "40 sampling units in 20 strata" in page and len(under_other_priors(page)) == 3
    assert "No scores are given" in run("predict t.rung t.csv", capsys).err


def test_the_command_takes_a_measurement_with_limits(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    low, high = AMOUNT.mask(AMOUNT < 1.2).clip(upper=4), AMOUNT.clip(1.2).mask(AMOUNT > 4, np.inf)
    X[["arm", "age"]].assign(amount=low, upto=high).to_csv("t.csv", index=False)
    out, err = run(
        "fit t.csv --target amount --upper upto --above 2 --contrast arm --by arm", capsys
    )
    assert "is continuous" in err and "ratio_above_2" in out and "tables like this one? Yes" in out
    run("predict t.rung t.csv --above 3 --quantiles 0.5 --out p.csv", capsys)
    expected = fit("arm + age", low, {"y_upper": high}, above=[3], quantiles=[0.5]).predict_table(X)
    pd.testing.assert_frame_equal(pd.read_csv("p.csv"), expected, atol=0.05)


@pytest.mark.libraries
def test_the_new_terms_are_exported(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    x = X.assign(dose=X["site"] % 4, z=X["age"].mask(X.index % 5 == 0))
    model = fit("mo(dose) + offset(age) + I(z >= 0) + I(arm == 'drug')", x=x, effort=0.2)
    model.to_onnx(tmp_path / "m.onnx")
    rows = pd.DataFrame({"arm": "drug", "age": 1.0, "dose": [0.5, 2, 5], "z": [0, -1, np.nan]})
    feed = {name: rows[[name]].to_numpy() for name in rows}
    found = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["probabilities"], feed)[0]
    np.testing.assert_allclose(found, model.predict_proba(rows), atol=1e-4)


@pytest.mark.slow
@expecting("Only one sampling unit", "The spread between groups", "The intervals for sampling")
def test_intervals_hold_the_truth_in_every_kind_of_study():
    rng, shares = np.random.default_rng(0), []
    for make in [*protocols.STUDIES.values()] * 5:
        found = protocols.errors(make, rng, effort=0.3)
        shares.append(np.mean([v for name, v in found.items() if name.startswith("covered")]))
    assert_covers(shares, 0.95)


@pytest.mark.slow
def test_right_models_are_seldom_marked():
    rng = np.random.default_rng(0)
    found = [protocols.marks(m, rng, effort=0.3) for m in [*protocols.RIGHT_MODELS.values()] * 4]
    assert_covers(1 - pd.DataFrame(found).to_numpy().ravel(), 0.95)
