import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rung
from rung.io import reader as reading
from rung.tables.schema import Schema
from tests.support import ESTIMATORS, ORDER, SHORT_RUNS, evidence, expecting, graded_table, make

X, Y = graded_table()
FIT = "fit grades.csv --target grade --order low,mid,high --model linear --out m.rung"
HOSTILE = ["=cmd|'/c calc'!A1", "<script>document.title='hacked'</script>", "[red]$\\x{$\x1b[31m"]
pytestmark = SHORT_RUNS


@pytest.mark.slow
@pytest.mark.libraries
@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_model_gets_a_report(name, tmp_path):
    model = make(name, ORDER, costs={"high": 2}).fit(X, Y)
    verdict = rung.write_report(model, *graded_table(seed=1), tmp_path / "r.html")
    assert verdict[0].answer == "Much better than the baseline." and verdict[3].answer.startswith(
        "size"
    )
    assert "150 new cases" in (tmp_path / "r.html").read_text()


@expecting("Its probabilities are calibrated")
def test_training_rows_are_never_scored_as_held_out():
    noise = np.random.default_rng(0).integers(0, 2, len(X))
    model = rung.OrdinalSVM(C=1000, gamma=30, n_folds=0).fit(X, noise)
    assert model.score(X, noise) > 0.95
    new, fresh = graded_table(seed=1)[0], noise[::-1]
    tables = [
        (X, noise, "cross-validation"),
        (X[::-2].round(9), noise[::-2], "cross-validation"),
        (pd.concat([X[:20], new]), np.r_[noise[:20], fresh], "20 are training rows"),
        (new, fresh, "150 new cases that"),
    ]
    for x, y, source in tables:
        found = evidence(model, x, y)
        assert source in found.source and found.cases.scores(True, None)["error"] > 0.3


def test_chance_matches_in_a_table_of_categories_are_not_training_rows():
    (x, y), (new, fresh) = graded_table(400), graded_table(400, seed=1)
    columns = ["region", "flag"]
    model = make("linear", ORDER).fit(x[columns], y)
    assert "new cases" in evidence(model, new[columns], fresh).source
    assert "training rows" in evidence(model, x[columns], y).source


@pytest.mark.slow
def test_a_miscalibrated_model_is_called_so(tmp_path):
    x, y = graded_table(2000, seed=1)
    model = make("linear", ORDER).fit(*graded_table(2000))
    assert rung.write_report(model, x, y, tmp_path / "r.html")[2].answer == "Yes."
    assert (
        rung.write_report(model, x.assign(size=x["size"] + 1), y, tmp_path / "r.html")[2].answer
        == "Not well."
    )


@pytest.mark.slow
def test_fit_report_and_predict_know_the_training_rows(rung_command):
    assert rung_command(f"{FIT} --report fit.html").status == 0
    assert rung_command("report m.rung grades.csv --out again.html").status == 0
    for name, source in (("fit", "the fit itself held out"), ("again", "5-fold cross-validation")):
        page = Path(f"{name}.html").read_text()
        assert source in page and f"rung {FIT}" in page and "150 rows were read" in page
    assert "flatter" in rung_command("predict m.rung grades.csv").err
    x, y = graded_table(seed=1)
    x.assign(GRADE=y.str.upper().where(y.index > 0)).to_csv("new.csv", index=False)
    scored = rung_command("predict m.rung new.csv").err
    error = 1 - rung.load("m.rung").score(x[1:], y[1:])
    assert (
        "149 rows with a true label" in scored
        and f"error {error:.3f}" in scored
        and "flatter" not in scored
    )


def test_predict_streams_and_carries_identifiers(rung_command, monkeypatch):
    rung_command(FIT)
    X.assign(id=[f"{i:03d}" for i in range(len(X))]).to_csv("new.csv", index=False)
    whole = rung_command("predict m.rung new.csv --keep ID").out
    monkeypatch.setattr(reading, "CHUNK_CELLS", 1)
    assert rung_command("predict m.rung new.csv --keep ID").out == whole
    assert whole.startswith("id,prediction,") and whole.splitlines()[8].startswith("007,")
    Path("bad.csv").write_text(Path("new.csv").read_text() + "oops,north,1,True,150\n")
    for more in ([], ["--out", "p.csv"]):
        failed = rung_command("predict m.rung bad.csv", *more)
        assert "line 152" in failed.err and not failed.out and not Path("p.csv").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "line", ["predict m.rung grades.csv", "report m.rung grades.csv --out r.html --group region"]
)
def test_a_table_is_encoded_once(rung_command, monkeypatch, line):
    rung_command(FIT)
    encode, calls = Schema.encode, []
    monkeypatch.setattr(Schema, "encode", lambda *a, **k: calls.append(a) or encode(*a, **k))
    assert rung_command(line).status == 0 and len(calls) == 1


@pytest.fixture
def hostile(rung_command):
    table = X.rename(columns={"size": HOSTILE[1], "region": HOSTILE[2]})
    table.assign(id="@SUM(A1)", grade=Y.map(dict(zip(ORDER, HOSTILE, strict=True)))).to_csv(
        "grades.csv", index=False
    )
    return rung_command(
        "fit grades.csv --target grade --model hme --report r.html --order", ",".join(HOSTILE)
    )


def test_users_text_stays_text(hostile, rung_command):
    assert (
        hostile.status == 0 and "\x1b" not in hostile.out + hostile.err and "[red]" in hostile.err
    )
    assert "<script" not in Path("r.html").read_text()
    rung_command("predict grades.rung grades.csv --keep id --out p.csv")
    table = pd.read_csv("p.csv")
    assert set(table["id"]) == {"'@SUM(A1)"} and "'" + HOSTILE[0] in set(table["prediction"])


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_in_a_browser(hostile, tmp_path, width):
    browser = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if browser is None:
        pytest.skip("There is no Chromium on PATH.")
    Path("probe.html").write_text(
        f"""<iframe src="r.html" style="width:{width}px;height:800px;border:0"></iframe><pre></pre>
        <script>onload = () => {{
          const page = document.querySelector("iframe").contentDocument;
          document.querySelector("pre").textContent = JSON.stringify({{
            title: page.title, text: page.body.innerText, width: page.documentElement.scrollWidth,
            images: [...page.images].map(image => image.naturalWidth),
            outside: page.querySelectorAll("script, link, [src]:not([src^='data:'])").length }});
        }}</script>"""
    )
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    flags += " --no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = [
        browser,
        *flags.split(),
        f"--user-data-dir={tmp_path}/profile",
        (tmp_path / "probe.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom, re.DOTALL)[1]))
    assert (
        seen["title"] == "Predicting grade" and HOSTILE[1] in seen["text"] and not seen["outside"]
    )
    assert seen["width"] <= width and len(seen["images"]) >= 7 and all(seen["images"])
    assert seen["text"].index("How good is it?") < seen["text"].index("On rows it did not see\n")
