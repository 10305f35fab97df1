"""The report's words, and the tables that explain a model."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.special import expit

import rung
from rung.analysis.evaluation import Evaluation
from rung.analysis.explainer import Explainer
from rung.analysis.importance import importance_table
from rung.core.scoring import Predictions
from rung.fitted import as_fitted
from rung.models.stack.posterior import StackPosterior
from rung.report.calibration import calibration
from rung.report.quality import quality
from rung.tables.labels import Labels
from simulations import verdicts
from simulations.worlds import World
from tests.support import ORDER, SHORT_RUNS, evidence, expecting, graded_table, make

pytestmark = SHORT_RUNS
BINARY = Labels(("paid", "default"), (True, True), ordered=False)


def counted(counts, proba):
    """Each row of `counts` has the numbers of cases, by label, that were given that of `proba`."""
    row, y = np.nonzero(counts)
    return Predictions(y, np.array(counts, float)[row, y], np.array(proba)[row])


def judged(counts, proba):
    shares = np.sum(counts, axis=0) / np.sum(counts)
    both = Evaluation(counted(counts, proba), counted(counts, [shares] * len(counts)), "these")
    size = len(shares)
    return quality(both, Labels(tuple(range(size)), (True,) * size, ordered=True))


def test_a_rare_label_is_judged_against_its_rate():
    off = calibration(counted([[19_444, 556]], [[0.9885, 0.0115]]), BINARY)
    assert off.answer == "Not well." and "'default' is too low" in off.detail
    assert "556 of 20,000 cases, where 230 were expected" in off.detail
    assert calibration(counted([[19_770, 230]], [[0.9885, 0.0115]]), BINARY).answer == "Yes."
    for counts, p in (([41, 59], 0.5), ([50, 50], 0.5), ([990, 10], 0.01)):
        assert calibration(counted([counts], [[1 - p, p]]), BINARY).good is None


def test_a_label_of_few_cases_is_set_aside_unless_it_is_far_off():
    labels = Labels(("a", "b", "c"), (True,) * 3, ordered=False)
    found = calibration(counted([[2500, 2498, 2]], [[0.5, 0.4984, 0.0016]]), labels)
    assert found.answer == "Yes." and "Too few cases have 'c'" in found.detail
    assert calibration(counted([[2500, 2475, 25]], [[0.5, 0.4996, 0.0004]]), labels).good is False
    many = Labels(tuple(range(101)), (True,) * 101, ordered=False)
    assert calibration(counted([[2000] + [20] * 100], [[0.5] + [0.005] * 100]), many).good is None


def test_errors_that_cancel_over_all_cases_are_found():
    found = calibration(counted([[800, 200], [200, 800]], [[0.9, 0.1], [0.1, 0.9]]), BINARY)
    assert found.good is False and "where it gives it" in found.detail


@pytest.mark.parametrize("counts", [[[1, 0], [0, 0]], [[12, 0], [0, 12]], [[500, 0], [0, 3]]])
def test_few_cases_get_no_verdict_on_quality(counts):
    assert judged(counts, [[0.99, 0.01], [0.01, 0.99]])[1::2] == ("Too few cases to tell.", None)


def test_two_labels_lead_with_auc_and_lift():
    found = judged([[891, 9], [79, 21]], [[0.99, 0.01], [0.79, 0.21]])
    auc = (0.7 + 891 / 970) / 2
    assert found.good and found.detail.startswith(f"Its AUC is {auc:.2f}")
    assert "21.0% are, against 3.0% of all: a lift of 7.0" in found.detail


def test_a_better_model_is_not_shown_with_a_worse_share_right():
    found = judged([[500, 480, 20], [500, 20, 480]], [[0.48, 0.5, 0.02], [0.48, 0.02, 0.5]])
    assert found.good and "right 48%" in found.detail and "50%" not in found.detail
    ranks = np.eye(5) * 60 + np.eye(5, k=1) * 25
    assert "within one rank 100%" in judged(ranks, (ranks + 1) / (ranks + 1).sum(1)[:, None]).detail


def test_odds_ratios_have_readable_steps_and_say_if_they_are_shrunk(tmp_path):
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"income": rng.normal(5e4, 2e4, 900), "ratio": rng.normal(0.3, 0.05, 900)})
    y = rng.random(900) < expit((x["income"] - 5e4) / 2e4 + 20 * (x["ratio"] - 0.3))
    for scale, words in ((0.5, "prior shrinks these"), ("auto", "hardly shrunk")):
        model = rung.OrdinalLinear(prior_scale=scale).fit(x[:600], y[:600])
        rung.write_report(model, x[600:], y[600:], tmp_path / "r.html")
        page = (tmp_path / "r.html").read_text()
        shown = re.findall(r"<td>\+([\d,.]+)</td><td>([\d.]+)</td>", page)
        assert words in page and [step for step, _ in shown] == ["20,000", "0.05"]
        expected = model.odds_ratios()["odds_ratio"] ** [2e4, 0.05]
        assert_allclose([float(ratio) for _, ratio in shown], expected, atol=0.006)


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["", "sampling"])
def test_effects_average_all_rows_whatever_the_order_of_columns(weights):
    x, y, weight, *_ = World(20_000, weights=weights).study(np.random.default_rng(0))
    model = rung.OrdinalLinear(random_state=0).fit(x, y, weight)
    table = rung.effects(model, x, "c", sample_weight=weight)
    exact = [
        np.average(model.predict_proba(x.assign(c=value)), 0, weight)
        for value in table["value"].unique()
    ]
    half_width = (table["high"] - table["low"]) / 2
    assert (np.abs(table["probability"] - np.ravel(exact)) < 0.25 * half_width).all()
    turned = x.iloc[:, ::-1]
    again = rung.effects(model.fit(turned, y, weight), turned, "c", sample_weight=weight)
    assert_allclose(again["probability"], table["probability"], atol=1e-6)


def test_importance_is_as_unsure_as_the_posterior():
    x, y, *_ = World(4000).study(np.random.default_rng(0))
    few, many = (rung.importance(make("linear").fit(x[:n], y[:n]), x) for n in (100, 4000))
    assert few["high"][0] - few["low"][0] > 2 * (many["high"][0] - many["low"][0])
    assert many["input"][many["clear"]].tolist() == ["a", "b", "c"]


@pytest.mark.slow
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_a_linear_model_has_no_interaction_to_draw(link):
    x, y = graded_table()
    model = make("linear", ORDER, link=link).fit(x, y)
    assert not rung.interactions(model, x)[["strength", "high", "clear"]].any(axis=None)
    ax = rung.plots.interactions(model, x, ax=Figure().add_subplot())
    assert not ax.patches and "No pair" in ax.texts[0].get_text()


@pytest.mark.slow
@expecting("Columns that repeat")
@pytest.mark.parametrize("design", ["three copies", "a copy in bands"])
def test_copies_hide_neither_an_input_nor_its_effect(design):
    found, plain = (
        verdicts.twins(make("linear"), twins, np.random.default_rng(0))
        for twins in (verdicts.TWINS[design], verdicts.Twins(n_copies=0))
    )
    assert found["the strongest is clear"] and not found["a useless input is clear"]
    effect = "its effect, of the true one"
    assert found[effect] == pytest.approx(plain[effect], rel=0.15)


@pytest.mark.slow
def test_twins_are_named_together_and_every_input_has_a_figure(tmp_path):
    x, y, *_ = World(600).study(np.random.default_rng(0))
    x["price"] = (0.17 * x["a"]).round(2)
    model = make("linear").fit(x, y)
    answer = rung.write_report(model, x, y, tmp_path / "r.html")[3].answer
    assert re.match("(a and price|price and a), which go together; b", answer)
    page = (tmp_path / "r.html").read_text()
    clear, unclear = page.split("Inputs that clearly matter")[1].split("</table>")[:2]
    assert re.findall(r"<tr><td>(\w+)</td><td>\d", clear)[2:] == ["b", "c"]
    assert sorted(re.findall(r"<tr><td>(\w+)</td><td>\d", unclear)) == ["d", "e"]
    assert "No pair of the leading inputs" in page and "two inputs together" not in page


def test_twins_are_no_interaction():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(200, 2)), columns=["a", "b"]).eval("twin = 2 * a")
    model = make("gp").fit(x, 1 * (3 * x["a"].abs() - 2.4 + rng.logistic(size=200) > 0))
    (pair,) = rung.interactions(model, x).itertuples()
    assert pair.second == "b" and not pair.clear


@pytest.mark.parametrize(
    ("correlation", "n_rows", "slopes", "n_groups", "n_clear"),
    [(0.85, 150, [0.5, 0.5], 1, 2), (0.92, 20_000, [1, 0], 2, 1), (0.95, 3000, [3, -3], 2, 2)],
)
def test_inputs_are_grouped_only_where_the_data_cannot_part_them(
    correlation, n_rows, slopes, n_groups, n_clear
):
    rng = np.random.default_rng(0)
    x = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], n_rows)
    model = make("linear").fit(x, np.digitize(x @ slopes + rng.logistic(size=n_rows), [-1, 1]))
    table = rung.importance(model, x)
    assert (table["group"].nunique(), table["clear"].sum()) == (n_groups, n_clear)


def test_a_stack_does_not_hide_an_input_that_one_member_cannot_see():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(300, 2)), columns=["a", "b"])
    y = 1 * (3 * x["a"].abs() - 2.4 + rng.logistic(size=300) > 0)
    fitted = as_fitted(make("stack", models=["linear", "gp"]).fit(x, y))
    members = [as_fitted(make(name).fit(x, y)).posterior for name in ("linear", "gp")]
    halves = tuple(replace(each, weight=0.5) for each in fitted.posterior.describe_members())
    even = StackPosterior(halves, tuple(members), np.full((4, 250, 2), 0.5))
    table = importance_table(Explainer(replace(fitted, posterior=even), x.to_numpy(), np.ones(300)))
    assert table["input"][table["clear"]].tolist() == ["a"]


def test_what_drives_a_very_rare_label_is_clear():
    x, y, *_ = World(40_000, (7.0,)).study(np.random.default_rng(0))
    table = rung.importance(make("linear").fit(x, y), x)
    assert table["importance"][0] < 0.005 and table["input"][table["clear"]][:2].tolist() == [
        "a",
        "b",
    ]


def test_a_sure_model_is_not_calibrated_by_a_few_hits():
    sure = [[0.999, 0.001], [0.001, 0.999]]
    assert calibration(counted([[15, 0], [0, 15]], sure), BINARY).good is None
    assert calibration(counted([[500, 0], [0, 500]], sure), BINARY).good
    people = replace(
        counted([[500, 0], [0, 500]], sure).take(np.arange(10) % 2), group=np.arange(10)
    )
    assert calibration(people, BINARY).good is None


def test_a_useless_column_of_many_categories_is_seldom_clear():
    rng, found = np.random.default_rng(0), []
    for _ in range(8):
        x, y, *_ = World(1500).study(rng)
        x = x[["a", "b"]].assign(town=pd.Categorical(rng.integers(40, size=len(x))))
        found.append(rung.importance(make("linear").fit(x, y), x).set_index("input")["clear"])
    assert pd.DataFrame(found).sum().to_dict() == {"a": 8, "b": 8, "town": 0}


@expecting("Some declared levels")
def test_pooled_categories_and_unseen_levels_are_no_interaction():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"a": rng.normal(size=2000), "town": pd.Categorical(np.arange(2000) % 600)})
    score = x["a"] + rng.normal(size=600)[x["town"]] + rng.logistic(size=2000)
    model = make("linear", [0, 9, 1, 2]).fit(x, np.digitize(score, [-1, 1]))
    assert rung.importance(model, x)["clear"].all()
    assert not rung.interactions(model, x)["strength"].any()


@pytest.mark.parametrize(("n_rows", "n_held"), [(3000, 3000), (5000, 5000), (20_000, 4000)])
def test_a_larger_table_is_not_judged_on_fewer_cases(n_rows, n_held):
    x, y, *_ = World(n_rows).study(np.random.default_rng(0))
    assert evidence(make("linear").fit(x, y), x, y).cases.n_cases == n_held


def test_a_gp_is_as_unsure_of_a_middle_level_as_its_count_allows():
    x, y, *_ = World(300).study(np.random.default_rng(0), signal=0)
    draws = make("gp").fit(x, y).sample_proba(x)[0, :, :, 1].mean(axis=1)
    share = np.mean(y == 1)
    assert draws.std() == pytest.approx(np.sqrt(share * (1 - share) / 300), rel=0.15)
