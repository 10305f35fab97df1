"""Monotone fits, reasons, sets, drift and time on the command line, and with older model files."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rung
from tests.support import graded_table

FIT = "fit grades.csv --target grade --model linear --out m.rung"
ORDERED = f"{FIT} --order low,mid,high"
OLD = Path(__file__).parents[1] / "fixtures" / "format-6"
X, Y = graded_table()


def test_monotone_flags_reach_the_model(rung_command):
    run = rung_command(ORDERED, "--monotone", "SIZE=+, noise=-")
    assert "More of 'size' may only move the label towards 'high'" in run.err
    assert rung.load("m.rung").monotone == {"size": 1, "noise": -1}
    assert rung_command(f"{ORDERED} --monotone flag=+").status == 0
    ranks = [rung.load("m.rung").predict_table(X.assign(flag=each)) for each in (False, True)]
    assert (ranks[0]["expected_rank"] < ranks[1]["expected_rank"]).all()
    assert rung_command("predict m.rung grades.csv").err.count("Warning") == 0
    assert "contradict" in rung_command(f"{ORDERED} --monotone size=-").err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{ORDERED} --monotone size", "COLUMN=+"),
        (f"{ORDERED} --monotone sise=+", "Did you mean 'size'"),
        (f"{ORDERED} --monotone size=+,size=-", "both directions"),
        (f"{ORDERED} --monotone size=+ --model gp", "cannot keep"),
        (f"{FIT} --monotone size=+", "needs ordered labels"),
        (f"{ORDERED} --time noise", "cannot be placed in time"),
        (f"{ORDERED} --time region", "place in time is not known"),
    ],
)
def test_mistakes_are_named(rung_command, line, message):
    run = rung_command(line)
    assert run.status == 2 and message in run.err and not Path("m.rung").exists()


def test_predict_gives_the_librarys_reasons_and_sets_without_the_training_file(rung_command):
    rung_command(ORDERED)
    Path("grades.csv").unlink()
    new = X[:20].assign(region=[*X["region"][:10], *["west"] * 10])
    new.to_csv("new.csv", index=False)
    run = rung_command("predict m.rung new.csv --reasons 5 --coverage 0.9")
    table, model = pd.read_csv(io.StringIO(run.out)), rung.load("m.rung")
    assert table["reason_5"].isna().all() and "region = west (a new category)" in run.out
    for text, (_, row) in zip(
        table["reason_1"][:10], rung.reasons(model, new[:10]).iterrows(), strict=True
    ):
        name, way, size = re.fullmatch(r"(\w+) = \S+: towards (\w+) by (\S+)", text).groups()
        assert name == row[1:].abs().idxmax()
        assert float(size) * {"high": 1, "low": -1}[way] == pytest.approx(row[name], abs=0.006)
    inside = model.predict_set(new[:10])[:, [1, 2, 0]]
    assert table["set_low"][:10].tolist() == [model.levels_[each][0] for each in inside]
    assert table["set_high"][:10].tolist() == [model.levels_[each][-1] for each in inside]


def test_unordered_sets_and_reasons_name_their_labels(rung_command):
    rung_command(FIT)
    rung_command("predict m.rung grades.csv --reasons 1 --coverage 0.95 --out p.parquet")
    table = pd.read_parquet("p.parquet")
    assert table["set"].str.contains(" | ", regex=False).any()
    for row in table.itertuples():
        assert row.prediction in row.set
        assert re.search(f": (towards|away from) {row.prediction} by", row.reason_1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fit", "two", "towards", "label", "sign"),
    [
        (ORDERED, False, "low", None, -1),
        (ORDERED, False, " HIGH", None, 1),
        (FIT, False, "mid", "mid", 1),
        (FIT, True, "low", "low", 1),
        (FIT, True, "mid", "mid", 1),
    ],
)
def test_towards_lists_just_the_reasons_that_push_that_way(
    rung_command, fit, two, towards, label, sign
):
    X.assign(grade=Y.replace("high", "mid") if two else Y).to_csv("grades.csv", index=False)
    rung_command(fit)
    X[:20].to_csv("new.csv", index=False)
    run = rung_command("predict m.rung new.csv --reasons 2 --towards", towards)
    listed = pd.read_csv(io.StringIO(run.out)).filter(like="reason_")
    pushes = sign * rung.reasons(rung.load("m.rung"), X[:20], label=label)[list(X)]
    pattern = rf"(\w+) = .+: towards {towards.strip().lower()} by (\S+)"
    for row, push in pushes.iterrows():
        found = dict(re.fullmatch(pattern, text).groups() for text in listed.loc[row].dropna())
        expected = push[push >= 0.0005].nlargest(2)
        assert list(found) == list(expected.index)
        assert np.allclose(np.array(list(found.values()), float), expected, rtol=0.05)
    assert listed["reason_2"].isna().any() and listed["reason_2"].notna().any()


def test_sampled_reasons_too_small_to_trust_are_not_listed(rung_command):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(200, 8))).add_prefix("v")
    x.assign(grade=3 * x["v0"] > rng.logistic(size=200)).to_csv("grades.csv", index=False)
    rung_command(FIT)
    x[:20].to_csv("new.csv", index=False)
    table = pd.read_csv(io.StringIO(rung_command("predict m.rung new.csv --reasons 8").out))
    sizes = rung.reasons(rung.load("m.rung"), x[:20])[list(x)].abs().to_numpy()
    trusted = (sizes >= 0.0005) & (sizes >= 0.01 * sizes.sum(axis=1, keepdims=True))
    assert table.filter(like="reason_").count(axis=1).tolist() == trusted.sum(axis=1).tolist()
    assert trusted.sum() < np.sum(sizes >= 0.0005)


def test_a_wrong_towards_is_refused(rung_command):
    rung_command(ORDERED)
    for flags, message in {
        "--reasons 1 --towards mid": "ends: 'low' or 'high'",
        "--reasons 1 --towards top": "The labels are 'low', 'mid', 'high'",
        "--towards low": "--reasons 3",
    }.items():
        run = rung_command(f"predict m.rung grades.csv {flags}")
        assert run.status == 2 and message in run.err


def test_reasons_quote_the_file_and_name_the_label_that_they_favour(rung_command):
    rng = np.random.default_rng(0)
    code, owed, used, day = steps = rng.integers(1, 10, (4, 200))
    cells = pd.DataFrame(
        {
            "branch": [f"00{each // 5}" for each in code],
            "owed": [f"{each},250.50" for each in owed],
            "used": [f"{each}2%" for each in used],
            "day": [f"2{each}/03/2024" for each in day],
        }
    )
    grade = np.where(steps.sum(axis=0) + 2 * rng.logistic(size=200) > 20, "bad", "good")
    cells.assign(grade=grade).to_csv("grades.csv", index=False)
    rung_command(FIT)
    new = pd.DataFrame([["001", "9,250.50", "12%", "29/03/2024"]], columns=cells.columns)
    new.iloc[:, ::-1].to_csv("new.csv", index=False)
    table = pd.read_csv(io.StringIO(rung_command("predict m.rung new.csv --reasons 4").out))
    assert {text.split(" by ")[0] for text in table.filter(like="reason_").iloc[0]} == {
        "branch = 001: towards bad",
        "owed = 9,250.50: towards bad",
        "used = 12%: towards good",
        "day = 29/03/2024: towards bad",
    }


def test_predict_warns_of_drift_alone(rung_command):
    rung_command(ORDERED)
    new = graded_table(seed=1)[0]
    for shift, warned in ((0, False), (1.5, True)):
        new.assign(size=new["size"] + shift).to_csv("new.csv", index=False)
        assert ("'size': PSI" in rung_command("predict m.rung new.csv").err) == warned


@pytest.mark.slow
def test_time_is_no_input_and_is_remembered(rung_command):
    days = pd.date_range("2024-01-01", periods=len(X)).strftime("%d/%m/%Y")
    x = X.drop(columns="flag")
    x.assign(grade=Y, day=days).to_csv("grades.csv", index=False)
    rung_command(f"{ORDERED} --time day")
    assert "day" not in rung.load("m.rung").feature_names_in_
    assert rung_command("report m.rung grades.csv --out r.html").status == 0
    assert "125 cases in 5 periods" in Path("r.html").read_text()
    line = "compare grades.csv --target grade --order low,mid,high --models linear --out s.csv"
    assert "earlier rows" in rung_command(f"{line} --time day").out
    expected = rung.compare(x, Y, order=["low", "mid", "high"], models=["linear"], time=X.index)
    assert np.allclose(pd.read_csv("s.csv")["log_loss"], expected["log_loss"])


def test_an_older_file_says_what_it_lacks(rung_command):
    path, rows = OLD / "linear.rung", pd.read_json(OLD / "rows.json")
    model = rung.load(path)
    for call in (
        model.predict_set,
        lambda x: rung.drift(model, x),
        lambda x: rung.reasons(model, x),
    ):
        with pytest.raises(rung.RungError, match="earlier version of Rung.*Fit it again"):
            call(rows)
    table = rung.reasons(model, rows, background=X)
    assert np.allclose(table.sum(axis=1), model.predict_table(rows)["expected_rank"])
    for flags, status in (([], 0), (["--reasons", "2"], 2), (["--coverage", "0.9"], 2)):
        assert rung_command("predict", str(path), "grades.csv", *flags).status == status
