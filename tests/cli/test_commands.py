import io
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import rung
from tests.modelfile.edits import edits_of, rewritten
from tests.support import ORDER

FIT = "fit grades.csv --target grade --order low,mid,high --out m.rung"


def test_fit_then_predict_equals_the_library(rung_command):
    fit = rung_command(f"{FIT} --model hme --set gate=rbf --seed 3 --costs high=4 --drop noise")
    assert fit.status == 0 and "low < mid < high" in fit.err and "150 rows" in fit.out
    table = pd.read_csv(io.StringIO(rung_command("predict m.rung grades.csv").out))
    x = rung.read_table("grades.csv")
    model = rung.OrdinalHME(order=ORDER, gate="rbf", costs={"high": 4}, random_state=3)
    expected = model.fit(x.drop(columns=["noise", "grade"]), x["grade"]).predict_table(x)
    pd.testing.assert_frame_equal(table, expected, rtol=1e-6)


@pytest.mark.slow
def test_a_text_target_without_order_is_unordered(rung_command):
    line = "fit grades.csv --target grade --set n_draws=50 --set degrees=0,1"
    assert "Add --model mars" in rung_command(line).err
    fit = rung_command(f"{line} --model mars")
    assert "unordered" in fit.err
    with pytest.warns(rung.ConvergenceWarning, match="Until it is fitted again"):
        assert isinstance(rung.load("grades.rung"), rung.MARSClassifier)
    fit = rung_command("fit grades.csv --target grade --max-seconds 1e-9")
    assert isinstance(rung.load("grades.rung"), rung.StackClassifier) and "left out mars" in fit.err
    rung_command("fit grades.csv --target grade --model linear")
    assert isinstance(rung.load("grades.rung"), rung.LinearClassifier)


def test_weights_numeric_labels_and_a_cost_matrix(rung_command):
    Path("t.csv").write_text("a,y,n\n1,-1,9\n1,2,1\n2,2,9\n2,-1,1\n3,,1\n")
    Path("c.csv").write_text("true,-1,2\n-1,0,1\n2,100,0\n")
    fit = rung_command("fit t.csv --target y --weight n --model hme --costs c.csv")
    assert "-1 < 2" in fit.err and "left out" in fit.err
    rung_command("predict t.rung t.csv --out p.csv")
    table = pd.read_csv("p.csv")
    assert list(table["prediction"]) == [2] * 5 and table["p_-1"][0] > 0.75


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit grades.csv --target Grad", "Did you mean 'grade'"),
        ("fit absent.csv --target grade", "absent.csv"),
        ("fit grades.csv --target grade --model hme", "--order"),
        ("fit grades.csv --target grade --order low,mid", "'high'"),
        ("fit grades.csv --target size", "continuous"),
        (f"{FIT} --unordered", "contradict"),
        (f"{FIT} --model hme --set gat=rbf", "Did you mean 'gate'"),
        (f"{FIT} --model hme --set gate=cubic", "'linear'"),
        (f"{FIT} --model gp --max-seconds 5", "no time budget"),
        (f"{FIT} --max-seconds 0", "above 0"),
        (f"{FIT} --costs top=3", "'top'"),
        (f"{FIT} --out no/m.rung", "does not exist"),
        (f"{FIT} --out grades.csv", "overwrite"),
        (f"{FIT} --weight region", "weight"),
        ("predict grades.csv grades.csv", "not a Rung model"),
    ],
)
def test_mistakes_exit_with_one_message(rung_command, line, message):
    result = rung_command(line)
    assert result.status == 2 and not result.out and not Path("m.rung").exists()
    assert message in result.err.splitlines()[-1] and result.err.count("Error") == 1


@pytest.mark.slow
def test_demo(rung_command):
    result = rung_command("demo")
    assert "111 new cases" in Path("rung-demo.html").read_text()
    assert (
        result.status == 0 and "held-out log loss" in result.out and "90% intervals" in result.out
    )


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "rung", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "predict" in result.stdout
    assert not any(f" {name}\n" in result.stderr for name in ("numpy", "sklearn", "numba"))


def test_compare(rung_command):
    line = "compare grades.csv --target grade --order low,mid,high --models linear,hme --folds 3"
    result = rung_command(f"{line} --group region --out scores.csv")
    assert result.status == 0 and "baseline" in result.out and "(0." in result.out
    assert list(pd.read_csv("scores.csv")["model"])[-1] == "baseline"


def test_labels_with_signs_and_a_list_of_prices(rung_command):
    Path("t.csv").write_text("a,y\n" + "1,10%\n2,20%\n3,Top\n" * 4)
    Path("c.csv").write_text("label,price\ntop,9\n")
    assert (
        rung_command("fit t.csv --target y --order 10%,20%,Top --model linear --costs c.csv").status
        == 0
    )
    assert rung.load("t.rung").costs == {"top": 9}


@pytest.mark.slow
def test_predict_with_a_linear_model_loads_no_library_that_it_does_not_need(rung_command):
    rung_command(f"{FIT} --model linear")
    command = [sys.executable, "-X", "importtime", "-m", "rung", "predict", "m.rung", "grades.csv"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert len(result.stdout.splitlines()) == 151 and " pandas\n" in result.stderr
    heavy = ("sklearn", "numba", "matplotlib", "xarray", "scipy.stats", "scipy.optimize")
    assert [name for name in heavy if f" {name}\n" in result.stderr] == []


def test_a_damaged_model_is_a_mistake_and_writes_nothing(rung_command):
    rung_command(f"{FIT} --model linear")
    rewritten("m.rung", dict(edits_of("m.rung"))["posterior/mean/array all set to nan"], "bad.rung")
    result = rung_command("predict bad.rung grades.csv")
    assert result.status == 2 and not result.out and "is damaged" in result.err
