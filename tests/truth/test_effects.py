"""Effects are right with many levels, rare events and weights, and refused where none is known."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import rung
from simulations import effects
from tests.support import expecting

pytestmark = expecting("The rows do not settle", "Some terms repeat")


def regression(formula, **options):
    return rung.OrdinalRegression(formula, effort=0.3, random_state=0, n_jobs=1, **options)


def rise(table):
    return table.set_index("quantity").loc["expected_rank"]


@pytest.mark.slow
@expecting("Not converged")
@pytest.mark.parametrize(
    "model",
    [
        regression("arm + x"),
        rung.OrdinalLinear(prior_scale=2.5),
        rung.OrdinalMARS(n_chains=1, n_warmup=150, n_draws=150, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_many_levels_do_not_inflate_an_effect(model):
    """A flat prior for each cut point makes it a quarter larger than the likelihood's peak."""
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    study = effects.levels(100, np.random.default_rng(0))
    peak = OrderedModel(study.y // 10, study.x, distr="logit").fit(method="bfgs", disp=False)
    model.fit(study.x, study.y)
    log_odds = logit(model.predict_proba(study.x)[:, model.classes_ >= 50].sum(axis=1))
    assert np.std(log_odds) / np.std(study.x @ peak.params[:2]) == pytest.approx(1, abs=0.11)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_a_few_events_against_none_are_no_finding(link):
    assert not effects.excludes_zero((0, 3), link) and not effects.excludes_zero((1, 5), link)
    assert effects.excludes_zero((0, 6), link)


@pytest.mark.parametrize(("link", "noise"), [("logit", "logistic"), ("probit", "normal")])
def test_a_rare_label_does_not_shrink_a_strong_effect(link, noise):
    """A prior on the label's share at the input's mean would take a sixth off."""
    from statsmodels.discrete.discrete_model import Logit, Probit

    rng = np.random.default_rng(0)
    x = pd.DataFrame({"x": rng.normal(size=400)})
    errors = getattr(rng, noise)(size=400)
    score = 2 * errors.std() * x["x"] + errors
    y = 1 * (score > score.quantile(0.95))
    peak = {"logit": Logit, "probit": Probit}[link](y, x.assign(one=1)).fit(disp=False).params["x"]
    found = regression("x", link=link, prior_scale=10).fit(x, y).summary()["estimate"][0]
    assert found / peak == pytest.approx(1, abs=0.08)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [rung.OrdinalLinear, rung.LinearClassifier])
@pytest.mark.parametrize("sampled", [False, True])
def test_useless_inputs_do_not_shrink_an_odds_ratio(kind, sampled, tmp_path):
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(400, 30)), rng.lognormal(0, 0.5, 400) if sampled else None
    y = np.digitize(0.5 * x[:, 0] + rng.logistic(size=400), [-0.7, 0.7])
    kind().fit(x, y, weight).save(tmp_path / "model.rung")
    found = rung.load(tmp_path / "model.rung").odds_ratios()
    weak = kind(prior_scale=2.5).fit(x, y, weight).odds_ratios()
    assert (abs(found["coefficient"] - weak["coefficient"]) < 0.5 * weak["sd"]).all()
    useless = found[found["input"] != "x0"]
    assert (useless["coefficient"] / useless["sd"]).std() == pytest.approx(1, abs=0.3)


@pytest.mark.slow
def test_a_linear_models_report_quotes_an_unshrunk_contrast(tmp_path):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(300, 20))).add_prefix("u").assign(arm=np.arange(300) % 2)
    y = np.digitize(x["arm"] + rng.logistic(size=300), [0, 1])
    model, raw = rung.OrdinalLinear().fit(x, y), y[1::2].mean() - y[::2].mean()
    assert rise(rung.contrast(model, x, "arm"))["estimate"] < 0.7 * raw
    found = rung.write_report(model, x, y, tmp_path / "page.html", contrast="arm")
    (answer,) = (each.answer for each in found if each.question == "What is the effect of arm?")
    assert float(answer.split()[3]) == pytest.approx(raw, rel=0.15)


def minority_responds():
    """A tenth of the population is half of the sample. The mean rise in rank is 0.09."""
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"arm": rng.integers(0, 2, 2000), "minority": np.arange(2000) % 2})
    y = np.digitize(1.5 * x["arm"] * x["minority"] + rng.logistic(size=2000), [-1, 0, 1])
    return x, y, pd.Series(np.where(x["minority"], 10.5, 94.5), name="w")


def test_averages_use_the_weights_of_the_fit_or_ask_for_them(tmp_path):
    x, y, weight = minority_responds()
    model = regression("arm * minority").fit(x, y, weight)
    row = rise(rung.contrast(model, x.assign(w=weight), "arm"))
    assert row["low"] < 0.09 < row["high"] < 0.3
    assert rise(rung.contrast(model, x, "arm", sample_weight=1))["low"] > 0.3
    for function, *more in [
        (rung.contrast, "arm"),
        (rung.effects, "arm"),
        (rung.importance,),
        (rung.interactions,),
        (rung.calibration, y),
        (rung.confusion, y),
        (rung.leave_one_out, y),
        (rung.plots.importance,),
        (rung.write_report, y, tmp_path / "page.html"),
    ]:
        with pytest.raises(rung.RungError, match=r"with weights \('w'\).*sample_weight=1"):
            function(model, x, *more)


def test_the_commands_ask_for_weights_that_a_file_lacks(rung_command):
    x, y, weight = minority_responds()
    table = x.assign(y=y, w=weight)[:300]
    table.to_csv("survey.csv", index=False)
    table.drop(columns="w").to_csv("plain.csv", index=False)
    assert rung_command("fit survey.csv --target y --weight w --model linear").status == 0
    assert "No scores are given" in rung_command("predict survey.rung plain.csv").err
    assert "--weight 1" in rung_command("report survey.rung plain.csv --out a.html").err
    assert rung_command("report survey.rung plain.csv --out a.html --weight 1").status == 0


def frequencies():
    cells = pd.MultiIndex.from_product([range(2), range(3), range(3), range(3)], names=[*"abcy"])
    table = cells.to_frame(index=False)
    return table[[*"abc"]], table["y"], np.random.default_rng(0).integers(1, 40, len(table))


def test_a_table_of_frequencies_has_counts():
    x, y, counts = frequencies()
    assert rung.OrdinalLinear().fit(x, y, counts).weighting_ == "counts"
    # Without some of its columns it has repeats, as a survey does.
    assert regression("a").fit(x.assign(y=y), y, counts).weighting_ == "counts"
    assert (
        rung.OrdinalLinear().fit(x[["a"]], y, pd.Series(counts, name="Freq")).weighting_ == "counts"
    )


@pytest.mark.parametrize("n_values", [2, 5, 12, 1000])
@pytest.mark.parametrize("most", [2, 9, 5000])
def test_whole_weights_of_a_survey_are_sampling_weights(n_values, most):
    rng = np.random.default_rng(0)
    x, y = rng.integers(n_values, size=(300, 2)), rng.integers(5, size=300)
    weight = rng.integers(1, most + 1, 300)
    with pytest.warns(rung.RungWarning, match='taken as sampling weights.*weighting="counts"'):
        model = rung.OrdinalLinear().fit(x, y, weight)
    told = rung.OrdinalLinear(weighting="sampling").fit(x, y, weight)
    pd.testing.assert_frame_equal(model.odds_ratios(), told.odds_ratios())


def wards():
    ward = np.repeat(np.arange(6), 40)
    rng, arm = np.random.default_rng(0), np.where(ward < 3, "control", "new")
    x = pd.DataFrame({"ward": np.take([*"ABCDEF"], ward), "arm": arm, "age": rng.normal(size=240)})
    x = x.assign(months=12 * x["age"], dose=(ward >= 3) * rng.uniform(1, 2, 240), site=1)
    return x, np.digitize((ward >= 3) + x["age"] + rng.logistic(size=240), [0, 1])


@pytest.mark.parametrize(
    ("formula", "column", "values", "reason"),
    [
        ("ward + arm", "arm", None, r"'arm\[new\]' repeat each other"),
        ("arm + ward", "arm", None, r"'arm\[new\]'.*repeat each other"),
        ("age + months", "age", None, "'age', 'months' repeat each other"),
        ("arm * dose", "dose", None, "repeat each other"),
        ("age + site", "site", [1, 2], "'site' is the same in every training row"),
        ("age + (1 | ward)", "ward", ["A", "B"], None),
        ("arm + ward + age", "age", None, None),
    ],
)
@expecting("Column", "Some columns", "The spread between")
def test_a_contrast_is_refused_just_where_it_cannot_be_estimated(formula, column, values, reason):
    x, y = wards()
    model = regression(formula).fit(x, y)
    if reason is None:
        assert rise(rung.contrast(model, x, column, values))["sd"] > 0.01
        return
    with pytest.raises(rung.RungError, match=f"'{column}' cannot be estimated.*{reason}"):
        rung.contrast(model, x, column, values)


def test_a_summary_says_what_an_effect_includes():
    table = regression("arm + ward + age").fit(*wards()).summary().set_index("term")
    assert table["includes"]["arm[new]"] == "ward[F]" and table["includes"]["age"] == ""


@pytest.mark.parametrize("name", ["pre-post", "pre/post", "pre:post", "pre*post", "pre+post"])
def test_a_formula_that_spells_a_column_is_refused(name):
    x, y = wards()
    x = pd.DataFrame({"pre": x["age"], "post": x["dose"], name: x["age"] ** 2})
    for formula in {name, f"post + {name}", name.replace("-", " - ")}:
        with pytest.raises(rung.RungError, match="is a column, but would be read as terms"):
            regression(formula).fit(x, y)
    terms = regression(f"`{name}` + log(abs(pre) + 1)").fit(x, y).summary()["term"]
    assert terms[0] == name
