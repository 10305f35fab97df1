"""Contrasts, the check of proportional odds, and a study's report and commands."""

import re
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import rung
from simulations import trials
from tests.support import ORDER, SHORT_RUNS, assert_covers, expecting, graded_table, make

pytestmark = SHORT_RUNS
X, Y, _ = trials.Trial(80, n_useless=1, group_sd=2.5).draw(np.random.default_rng(0))


@pytest.mark.parametrize("name", ["regression", "stack", "mars"])
def test_a_contrast_is_the_mean_change_over_all_rows(name):
    x, y = graded_table()
    x, weight = x.fillna(0), np.arange(len(x)) % 3
    model = make(name, ORDER).fit(x, y)
    table = rung.contrast(model, x, "region", ["south", "north"], sample_weight=weight)
    table = table.set_index("quantity")
    place = [list(model.classes_).index(label) for label in ORDER]
    south, north = (
        np.average(np.concatenate(model.sample_proba(x.assign(region=v))), 1, weight)[:, place]
        for v in ("south", "north")
    )
    change = table.loc[[f"p_{label}" for label in ORDER]]
    np.testing.assert_allclose(change["estimate"], (north - south).mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(change["high"], np.quantile(north - south, 0.975, 0), atol=1e-6)
    if name == "mars":
        assert len(table) == 3
        return
    wins = np.einsum("da,db,ab->d", north, south, np.tri(3) - np.eye(3) / 2)
    assert table["estimate"]["superiority"] == pytest.approx(wins.mean(), abs=1e-6)
    assert table["p_positive"]["superiority"] == pytest.approx(np.mean(wins > 0.5), abs=0.01)
    assert table["estimate"]["expected_rank"] == pytest.approx(change["estimate"] @ [1, 2, 3])


def test_contrasts_by_subset_by_default_and_in_polars():
    x, y = graded_table()
    x = x.fillna(0)
    model = make("linear", ORDER).fit(x, y)
    frame = pl.DataFrame({name: x[name].tolist() for name in x})
    by_flag = rung.contrast(model, frame, "region", by="flag")
    assert by_flag.columns[:4] == ["flag", "from", "to", "quantity"] and len(by_flag) == 36
    alone = rung.contrast(model, x[x["flag"]], "region")
    np.testing.assert_allclose(by_flag.filter("flag")["estimate"], alone["estimate"])
    quartiles = rung.contrast(model, x, "size").loc[0, ["from", "to"]].astype(float)
    np.testing.assert_allclose(quartiles, x["size"].quantile([0.25, 0.75]), atol=0.05)
    for arguments, message in [
        (("regoin",), "Did you mean 'region'"),
        (("region", ["south", "west"]), "no category of 'region' called 'west'"),
        (("size", [1]), "from 2 to 50 different values"),
        (("size", None, "falg"), "Did you mean 'flag'"),
    ]:
        with pytest.raises(rung.RungError, match=message):
            rung.contrast(model, x, *arguments)
    with pytest.raises(rung.RungError, match="no posterior"):
        rung.contrast(make("svm", ORDER).fit(x, y), x, "size")


def departing(n_rows=2000):
    """The effect of `arm` is 1.2 lower at the top cut point. `twin` follows it, but is innocent."""
    rng = np.random.default_rng(1)
    x, y, _ = trials.Trial(n_rows, 1, 1, 0.0, (-1, 0, 1), departure=-1.2).draw(rng)
    return x.drop(columns="patient").assign(twin=x["arm"] + rng.normal(size=n_rows) / 2), y


@pytest.mark.slow
def test_proportional_odds_singles_out_the_input_and_the_report_says_so(tmp_path):
    x, y = departing()
    table = rung.proportional_odds(x, y)
    assert list(table["input"][table["fails"]]) == ["arm"] == list(table["input"][:1])
    assert table["spread"][0] == pytest.approx(1.2, abs=3 * table["spread_sd"][0])
    assert table["spread_sd"][0] < 0.25
    last = rung.write_report(rung.OrdinalLinear().fit(x, y), x, y, tmp_path / "page.html")[-1]
    assert (last.answer, last.good) == ("Not for arm.", False) and 'nominal="arm"' in last.detail
    freed = rung.OrdinalRegression(nominal="arm", random_state=0).fit(x, y)
    assert len(rung.write_report(freed, x, y, tmp_path / "page.html")) == 4
    with pytest.raises(rung.RungError, match="three or more levels"):
        rung.proportional_odds(x, y > 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["60 patients, 4 visits", "a rare label", "a survey of 300"])
def test_simulations_of_proportional_odds_raise_few_false_alarms(name):
    rng = np.random.default_rng(2)
    found = pd.DataFrame([trials.alarms(trials.TRIALS[name], rng) for _ in range(40)]).sum()
    assert found["any input fails"] <= 1 and found["treatment's p under 0.05"] <= 6


@pytest.mark.slow
def test_simulations_of_trials_cover_the_effect(without_sets):
    rng = np.random.default_rng(3)
    studies = [trials.coverage(trials.Trial(), rng, effort=0.3) for _ in range(70)]
    found = pd.DataFrame(studies)
    for name in ("treatment", "contrast", "group SD", "useless inputs"):
        assert_covers(found[name], level=0.95)
    assert found["useless inputs"].mean() > 0.9 and found["converged"].mean() >= 0.8


def row_of(page, term):
    cells = re.search(rf"<tr><td>{re.escape(term)}</td>(.*?)</tr>", page)[1]
    return re.findall(r"<td>(.*?)</td>", cells)


def test_groups_that_the_fit_lacked_get_intercepts_in_the_reports_effects(tmp_path):
    x, groups = X.drop(columns="patient"), X["patient"].rename("<b>who`s")
    model = rung.OrdinalLinear(random_state=0).fit(x, Y)
    found = rung.write_report(model, x, Y, tmp_path / "page.html", groups=groups, contrast="arm")
    page = (tmp_path / "page.html").read_text("utf-8")
    mixed = rung.OrdinalRegression(". + (1 | patient)", random_state=1).fit(X, Y)
    arm = mixed.summary().iloc[0]
    shown = np.log(np.array(row_of(page, "arm")[:3], float))
    np.testing.assert_allclose(shown, arm[["estimate", "low", "high"]].astype(float), atol=0.15)
    assert page.count("<td>arm</td>") == 6  # Also under each prior, as a driver and as an input.
    assert "<b>" not in page and "SD of groups" in page and "allow for the groups" in page
    rise = rung.contrast(mixed, X, "arm").set_index("quantity")["estimate"]["expected_rank"]
    assert float(re.search(r": (\S+) levels", found[4].answer)[1]) == pytest.approx(rise, abs=0.05)


@pytest.mark.slow
def test_a_study_on_the_command_line(rung_command):
    table = X.assign(arm=np.take(["placebo", "drug"], X["arm"]), pain=Y, notes="x")
    table = table.assign(patient=[f"{n:03}" for n in X["patient"]], **{"dose mg": X.index % 2 / 2})
    table.to_csv("trial.csv", index=False, sep=";", decimal=",")
    formula = "C(arm, ref='placebo') + C(`dose mg`) + (1 | patient)"
    line = "fit trial.csv --target pain --group patient --contrast arm --report page.html --formula"
    done = rung_command(line, formula, "--scale", "arm", "--nominal", "u0")
    assert done.status == 0 and "What is the effect of arm? drug vs placebo" in done.out
    page, model = Path("page.html").read_text("utf-8"), rung.load("trial.rung")
    summary = model.summary().set_index(["kind", "term"])
    for kind, term, sign in [("effect", "arm[drug]", 1), ("nominal", "u0 @ 0|1", -1)]:
        odds = np.exp(sign * summary["estimate"][kind, term])
        assert float(row_of(page, term)[0]) == pytest.approx(odds, rel=0.01)
    for words in ("320 observations, in 80 groups of patient", "exponential priors", "in whole"):
        assert words in page
    table.assign(patient=["new", *table["patient"][1:]]).to_csv(
        "more.csv", index=False, sep=";", decimal=","
    )
    scored = rung_command("predict trial.rung more.csv")
    assert "1 of these rows" in scored.err and "Warning" not in scored.err
    expected = model.predict_table(table.assign(**{"dose mg": np.where(X.index % 2, "0,5", "0,0")}))
    np.testing.assert_allclose(
        pd.read_csv(StringIO(scored.out))["p_0"][1:], expected["p_0"][1:], 1e-5
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--formula sise", "Did you mean 'size'"),
        ("--formula size --model gp", "Leave --model out"),
        ("--formula size --contrast region", "no input for --contrast called 'region'"),
        ("--formula region --contrast region=north,west", "called 'west'"),
    ],
)
def test_a_mistake_in_a_study_exits_with_its_cure(flags, message, rung_command):
    done = rung_command(f"fit grades.csv --target grade --order low,mid,high {flags}")
    assert done.status == 2 and message in done.err


@pytest.mark.slow
@expecting("Column 'patient' looks like")
def test_the_column_of_the_groups_is_never_a_slope(tmp_path):
    path, site = tmp_path / "page.html", (X["patient"] % 3).map("s{}".format).rename("site")
    rung.write_report(rung.OrdinalLinear().fit(X, Y), X, Y, path, groups=X["patient"].to_numpy())
    assert "SD of group" in (page := path.read_text("utf-8")) and "<td>patient, per" not in page
    model = rung.OrdinalRegression("site", random_state=0).fit(X.assign(site=site), Y, groups=site)
    rung.write_report(model, X.assign(site=site), Y, path, groups=site)
    assert "<td>site[s2]</td>" in (page := path.read_text("utf-8")) and "SD of site" not in page


def test_a_few_clusters_are_little_evidence():
    x, y = departing()
    table = rung.proportional_odds(x, y, groups=x["arm"] + 2 * (x.index % 4 < 2))
    assert table["log_bayes_factor"].max() < 5
