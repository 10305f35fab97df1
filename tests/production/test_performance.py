"""Segments, champion and challenger, and decay."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import rung
from rung.analysis.decay import decay_of
from rung.analysis.segments import Segments
from rung.core.scoring import Predictions
from rung.fitted import as_fitted
from simulations.watching import BOOKS, Book
from tests.support import ORDER, expecting, graded_table

BOOK = Book(600, 4)
OLD, NEW = (BOOK.draw(np.random.default_rng(seed)) for seed in (0, 1))
FIT = "fit grades.csv --target grade --order low,mid,high --model linear"
pytestmark = expecting("The weights were taken|The weights are taken")


@pytest.fixture(scope="module")
def model():
    return rung.OrdinalLinear().fit(OLD["X"], OLD["y"])


def test_the_figures_are_those_of_scipy_and_scikit_learn(model):
    table = rung.performance(model, **NEW).set_index("segment")
    assert (
        list(table.index) == ["(all)", "0", "1", "2", "3"] and table["miscalibrated"].dtype == bool
    )
    rows = NEW["by"] == 2
    y, p, found = NEW["y"][rows], model.predict_proba(NEW["X"][rows]), table.loc["2"]
    assert found["cases"] == rows.sum() and found["log_loss"] == pytest.approx(log_loss(y, p))
    assert found["somers_d"] == pytest.approx(stats.somersd(y, p @ np.arange(5)).statistic)
    shares = np.bincount(NEW["y"]) / len(rows)
    assert found["baseline_log_loss"] == pytest.approx(-np.log(shares[y]).mean())
    assert found["expected_4"] == pytest.approx(p[:, 4].mean())
    assert found["low_4"] < found["observed_4"] == pytest.approx(np.mean(y == 4))


def test_gini_allows_for_ties_and_weights_and_its_error_is_its_spread():
    rng, found = np.random.default_rng(0), []
    for _ in range(300):
        said, weight = rng.integers(1, 6, 200) / 6, rng.lognormal(0, 0.5, 200)
        y = 1 * (rng.random(200) < said)
        cases = Predictions(y, weight, np.column_stack([1 - said, said]), np.arange(200), True)
        found.append(list(cases.means({"d": cases.somers_d()}).values()))
    assert found[-1][0] == pytest.approx(2 * roc_auc_score(y, said, sample_weight=weight) - 1)
    values, errors = np.transpose(found)
    assert errors.mean() == pytest.approx(values.std(), rel=0.15)


def test_a_count_is_the_row_so_many_times(model):
    counts = np.resize([0, 1, 3], 600)
    counted = rung.OrdinalLinear(weighting="counts").fit(OLD["X"], OLD["y"])
    rows = np.repeat(np.arange(600), counts)
    repeated = rung.performance(model, NEW["X"].iloc[rows], NEW["y"][rows], NEW["by"][rows])
    pd.testing.assert_frame_equal(
        rung.performance(counted, **NEW | {"sample_weight": counts}), repeated
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["weights", "rare, groups", "groups of 10"])
def test_right_probabilities_are_seldom_marked(name):
    book, rng = replace(BOOKS[name], n_rows=800, n_segments=4), np.random.default_rng(0)
    marked = [rung.performance(book, **book.draw(rng))["miscalibrated"].any() for _ in range(60)]
    assert sum(marked) <= stats.binom.ppf(0.99, 60, 0.05)


def test_only_the_segment_that_is_off_is_marked_and_groups_count():
    book, rng = Book(3000, 6), np.random.default_rng(0)
    table = rung.performance(book, **book.draw(rng, in_first=0.8))
    assert table["miscalibrated"][1:].tolist() == [True] + [False] * 5
    assert rung.performance(book, **book.draw(rng, slope=0.5))["miscalibrated"][0]
    clumped = Book(3000, 6, group_size=100, group_sd=2)
    given = clumped.draw(rng)
    assert not rung.performance(clumped, **given)["miscalibrated"].any()
    assert rung.performance(clumped, **given | {"groups": None})["miscalibrated"].any()


@pytest.mark.parametrize(
    ("values", "names"),
    [
        (["b", None, "a", "(all)"], ["(all) ", "a", "b", "(missing)"]),
        ([10, 9, np.nan], ["9", "10", "(missing)"]),
        ([None, None], ["(missing)"]),
        (pd.Categorical(["lo", "hi"], ["lo", "mid", "hi"], ordered=True), ["lo", "hi"]),
        (pd.cut([1, 20], [0, 5, 50]), ["(0, 5]", "(5, 50]"]),
        (pd.date_range("2024-12-20", periods=30), ["2024-12", "2025-01"]),
        (pd.date_range("2024-12-20", periods=30).astype(str), ["2024-12", "2025-01"]),
        (
            pd.to_timedelta(np.arange(25), "D"),
            ["0 to 4", "5 to 9", "10 to 14", "15 to 19", "20 to 24"],
        ),
        (np.arange(25) / 2, ["0 to 2", "2.5 to 4.5", "5 to 7", "7.5 to 9.5", "10 to 12"]),
        (np.arange(30), list(map(str, range(30)))),
    ],
)
def test_segments_are_named_in_order_and_lose_no_row(values, names):
    segments = Segments.of("c", pd.DataFrame({"c": values}), np.zeros(len(values)), None)
    assert list(segments.rows()) == names
    assert sorted(np.concatenate(list(segments.rows().values()))) == list(range(len(values)))


def test_anyones_models_are_paired_with_the_first(model):
    peer = make_pipeline(StandardScaler(), LogisticRegression()).fit(OLD["X"], OLD["y"])
    models = {"ours": model, "peer": peer, "guess": DummyClassifier().fit(OLD["X"], OLD["y"])}
    x = NEW["X"].assign(region=NEW["by"])
    table = rung.performance(models, x, NEW["y"], by="region")
    whole = table[table["segment"] == "(all)"].set_index("model")
    assert whole["against_first"].tolist() == ["", "", "worse"]
    own = (np.arange(600), NEW["y"])
    gaps = np.log(model.predict_proba(x)[own] / peer.predict_proba(NEW["X"])[own])
    assert whole.loc["peer", "log_loss_difference"] == pytest.approx(gaps.mean())
    assert whole.loc["peer", "log_loss_difference_se"] == pytest.approx(stats.sem(gaps))
    other = rung.performance(models, pl.DataFrame(x.to_dict("list")), NEW["y"], by="region")
    np.testing.assert_allclose(other["log_loss"], table["log_loss"])


def test_models_are_matched_by_label_and_not_by_column():
    (x, y), (new_x, new_y) = graded_table(200), graded_table(100, seed=1)
    ordered, other = rung.OrdinalLinear(order=ORDER).fit(x, y), rung.LinearClassifier().fit(x, y)
    peer = LogisticRegression().fit(x[["size"]], y)
    table = rung.performance({"a": ordered, "b": other, "c": peer}, new_x, new_y)
    wanted = [other.predict_proba(new_x), peer.predict_proba(new_x[["size"]])]
    np.testing.assert_allclose(table["log_loss"][1:], [log_loss(new_y, p) for p in wanted])
    with pytest.raises(rung.RungError, match="not on codes"):
        rung.performance(
            {"a": ordered, "c": peer.fit(x[["size"]], rung.to_ranks(y, ORDER))}, new_x, new_y
        )


class LikeLightGBM(LogisticRegression):
    """It keeps names with underscores for spaces, and takes columns by position."""

    feature_names_in_ = property(lambda self: np.array(["the_a", "the_b"]))

    def predict_proba(self, x):
        return BOOK.predict_proba(pd.DataFrame(np.asarray(x), columns=["a", "b"]))


def test_a_model_that_takes_columns_by_position_gets_its_own():
    peer = LikeLightGBM()
    peer.classes_ = np.arange(5)
    x = NEW["X"][["b", "a"]].add_prefix("the ")
    found = rung.performance(peer, x, NEW["y"])["log_loss"][0]
    assert found == pytest.approx(log_loss(NEW["y"], BOOK.predict_proba(NEW["X"])))


def test_mistakes_are_named(model):
    x, y = NEW["X"], NEW["y"]
    for arguments, message in [
        (([model], x, y), "dict of them"),
        ((model, x[:0], y[:0]), "no rows"),
        ((model, x, y, "c"), "no column 'c'"),
        ((model, x, y, [1, 2]), "by has 2"),
        ((model, x, y, ["a", "b"]), "one column"),
        ((model, x, y, y.astype(str)), "the labels themselves"),
        ((model, x, y, None, None, "a"), "not a name"),
        ((model, x, np.where(y, y, np.nan)), "target is missing"),
        ((LogisticRegression().fit(x, y), x, np.where(y, y, np.nan)), "target is missing"),
        ((LogisticRegression().fit(x, y), x.rename(columns={"a": "z"}), y), "'a', which X lacks"),
        ((model, x, y + 3), "not among the levels"),
        ((LinearSVC().fit(x, y), x, y), "no predict_proba"),
        (({"raw": LogisticRegression()}, x, y), "'raw' failed"),
    ]:
        with pytest.raises(rung.RungError, match=message):
            rung.performance(*arguments)
    with pytest.warns(rung.RungWarning, match="include training rows"):
        rung.performance(model, **OLD)


@expecting("Column 'note'")
def test_compare_gives_anyones_model_the_same_folds_and_the_rows_as_given():
    x, y = OLD["X"][:200], OLD["y"][:200]
    models = {
        "ours": "linear",
        "piped": make_pipeline(StandardScaler(), rung.OrdinalLinear()),
        "guess": DummyClassifier(),
    }
    for more in ({}, {"time": np.arange(200)}):
        losses = rung.compare(x, y, models=models, **more).set_index("model")["log_loss"]
        assert losses["piped"] == pytest.approx(losses["ours"], abs=1e-4)
        assert losses["guess"] == pytest.approx(losses["baseline"], abs=0.01)
    # To Rung, which leaves the notes out, all rows of a label are equal. No note may leak.
    notes = pd.DataFrame(
        {
            "note": [f"word{row} is a note on this case" for row in range(200)],
            "k": y * 0 + np.arange(200) % 2,
        }
    )
    words = make_pipeline(
        make_column_transformer((CountVectorizer(), "note")), LogisticRegression(C=100)
    )
    losses = rung.compare(notes, y, models={"words": words}).set_index("model")["log_loss"]
    assert losses["words"] > losses["baseline"] - 0.02


def test_compare_passes_groups_and_weights_on_to_a_pipeline_of_ours(monkeypatch):
    seen, fit = [], rung.OrdinalLinear.fit

    def watched(model, x, y, sample_weight=None, groups=None):
        seen.append((sample_weight is not None, len(set(groups)), model.weighting))
        return fit(model, x, y)

    monkeypatch.setattr(rung.OrdinalLinear, "fit", watched)
    given = {"groups": np.arange(600) % 50, "sample_weight": np.linspace(1, 2, 600), "cv": 2}
    piped = make_pipeline(StandardScaler(), rung.OrdinalLinear())
    rung.compare(OLD["X"], OLD["y"], models=[piped], **given)
    assert seen == [(True, 25, "sampling")] * 2


def test_compare_seeds_a_model_that_has_no_seed():
    forest = [make_pipeline(StandardScaler(), RandomForestClassifier(3))]
    first, again = (rung.compare(OLD["X"], OLD["y"], models=forest, cv=2) for _ in range(2))
    assert first["log_loss"].tolist() == again["log_loss"].tolist()


def test_compare_repeats_counted_rows_but_refuses_to_drop_sampling_weights(monkeypatch):
    seen, fit = [], KNeighborsClassifier.fit
    monkeypatch.setattr(
        KNeighborsClassifier, "fit", lambda m, x, y: seen.append(len(y)) or fit(m, x, y)
    )
    x, y, near = OLD["X"][:100], OLD["y"][:100], [KNeighborsClassifier(20)]
    counts = np.resize([1, 10], 100)
    table = rung.compare(x, y, models=near, sample_weight=counts, weighting="counts")
    assert seen == [pytest.approx(440, abs=1)] * 5 and len(table) == 2
    with pytest.raises(rung.RungError, match="takes no sample_weight"):
        rung.compare(x, y, models=near, sample_weight=counts, weighting="sampling")
    with pytest.raises(rung.RungError, match="no predict_proba"):
        rung.compare(x, y, models=[LinearSVC()])
    with pytest.raises(rung.RungError, match="is a class"):
        rung.compare(x, y, models=[LogisticRegression])


def test_a_model_remembers_its_held_out_scores_and_notices_decay(model, tmp_path):
    model.save(tmp_path / "m.rung")
    again = rung.load(tmp_path / "m.rung")
    well = rung.performance(again, **NEW).iloc[0]
    left_out = rung.leave_one_out(model, OLD["X"], OLD["y"]).log_loss
    assert well["held_out_log_loss"] == pytest.approx(left_out, abs=1e-4) and not well["decayed"]
    assert rung.performance(again, **BOOK.draw(np.random.default_rng(2), slope=0))["decayed"][0]
    # An older file has only its sets' scores.
    old = as_fitted(again).reference.conformal.log_loss().means
    assert old["log_loss"] == pytest.approx(left_out, abs=0.002)
    assert old["log_loss_se"] == pytest.approx(well["log_loss_se"], rel=0.2)


@pytest.mark.parametrize("flags", ["", "--weight w --weighting counts", "--weight w --group g"])
def test_predict_tests_for_decay_in_chunks_as_performance_does(flags, rung_command, monkeypatch):
    def write(name, given):
        table = given["X"].assign(y=given["y"], w=np.resize([1, 2, 5], 600), g=np.arange(600) % 50)
        table.to_csv(name, index=False)
        return table

    write("old.csv", OLD), write("new.csv", NEW)
    bad = write("bad.csv", BOOK.draw(np.random.default_rng(2), slope=-1))
    rung_command(f"fit old.csv --target y --model linear {flags}")
    well = rung_command("predict old.rung new.csv").err
    assert "when the model was made: log loss 1." in well
    # These counts are made up, so held-out cases have twins that new ones lack.
    assert ("decayed" in well) == ("counts" in flags)
    tests, of = [], rung.analysis.decay.Decay.of
    monkeypatch.setattr(
        "rung.analysis.decay.Decay.of", lambda *given: tests.append(given) or of(*given)
    )
    monkeypatch.setattr("rung.io.reader.CHUNK_CELLS", 500)
    assert "clearly decayed" in rung_command("predict old.rung bad.csv").err
    fitted = as_fitted(rung.load("old.rung"))
    rows = fitted.labelled(
        bad, fitted.encode(bad), bad["y"], None, fitted.groups_of(bad, None)
    ).data
    decay_of(fitted, Predictions.of(rows, fitted.proba(rows.x)))
    np.testing.assert_allclose(tests[0][1:], tests[1][1:])


@pytest.mark.slow
def test_the_report_shows_decay_segments_and_a_challenger(rung_command):
    x, y = graded_table(400, seed=1)
    x["size"] *= np.where(x["flag"], -1, 1)
    shop = ["Ann's own", *np.where(x["flag"], "<b>web</b>", "branch")[1:]]
    x.assign(grade=y, shop=shop).to_csv("new.csv", index=False)
    rung_command(FIT), rung_command(f"{FIT} --drop size --out other.rung")
    out = rung_command("report grades.rung new.csv --by shop --against other.rung --out r.html").out
    assert "Has it decayed? Yes" in out and "Is the other model better? Yes." in out
    assert "Is it calibrated for each shop? Not for <b>web</b>." in out
    page = Path("r.html").read_text()
    assert (
        "When it was made" in page and "Somers" in page and "It is clearly worse in branch" in page
    )
    assert "The other model is other.rung (OrdinalLinear)." in page
    twice = "report grades.rung new.csv --against other.rung --against grades.rung --out no.html"
    assert "takes one model" in rung_command(twice).err
    assert "&lt;b&gt;web" in page and "<b>" not in page and "Ann" not in page
    rung_command("fit new.csv --target grade --model linear --drop shop")
    for models in (
        "grades.rung new.csv --against new.rung",
        "new.rung new.csv --against grades.rung",
    ):
        assert "holds training rows of" in rung_command(f"report {models} --out no.html").err
    assert not Path("no.html").exists()


@pytest.mark.parametrize("flags", ["", "--time when"])
def test_fit_shows_held_out_scores_for_each_rows_own_segment(flags, rung_command):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(
        {"a": rng.normal(size=600).round(1), "kind": rng.choice(["sure", "lost"], 600)}
    )
    y = np.where(x["kind"] == "sure", x["a"] > 0, rng.random(600) < 0.5)
    x.assign(y=y, when=np.arange(600) % 7 * bool(flags)).to_csv("t.csv", index=False)
    out = rung_command(f"fit t.csv --target y --model linear --drop kind --by kind {flags}").out
    losses = dict(re.findall(r"^ *(sure|lost) +\d+ +([\d.]+)", out, re.MULTILINE))
    assert float(losses["sure"]) < 0.45 and float(losses["lost"]) > 0.7
    assert "Did you mean 'kind'" in rung_command("fit t.csv --target y --by kin").err
