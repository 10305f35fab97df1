"""One value written two ways is one value, unless training kept the two apart."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rung
from rung.fitted import as_fitted
from rung.tables.spellings import value_key, widened

pytestmark = pytest.mark.usefixtures("without_sets")
RNG = np.random.default_rng(0)
WHICH = RNG.integers(0, 2, 60)
Y = (RNG.random(60) < 0.2 + 0.6 * WHICH).astype(int)
SINGLES = np.float32([0.3, 1.1])
# Two values as training had them, and as they come back.
PAIRS = [
    (["False", "True"], [0, 1]),
    (["False", "True"], ["0.0", "1.0"]),
    (["0", "1"], [False, True]),
    (["0", "1"], ["FALSE", "TRUE"]),
    (["007", "010"], [7, 10]),
    (["007", "010"], ["7.0", "10.0"]),
    (["7", "10"], ["007", "010"]),
    (["0.30", "1.10"], [0.3, 1.1]),
    (["0.3", "1.1"], SINGLES),
    (["0.3", "1.1"], SINGLES.astype(float)),
]


def column(values):
    return pd.DataFrame({"a": np.array(values)[WHICH]})


@pytest.mark.parametrize(("trained", "scored"), PAIRS)
def test_categories_in_frames_and_files(trained, scored, read, tmp_path):
    x, new = column(trained).astype("category"), column(scored)
    model = rung.OrdinalLinear(random_state=0).fit(x, Y)
    new.to_excel(tmp_path / "t.xlsx", index=False)
    new.to_stata(tmp_path / "t.dta", write_index=False)
    files = (new.to_csv(index=False), tmp_path / "t.xlsx", tmp_path / "t.dta")
    for table in (new, *(read(file, model=model) for file in files)):
        np.testing.assert_array_equal(model.predict_proba(table), model.predict_proba(x))


@pytest.mark.slow
@pytest.mark.libraries
@pytest.mark.parametrize(("trained", "scored"), PAIRS)
def test_labels_contrasts_and_missing_marks(trained, scored, read):
    x, model = pd.DataFrame({"x": Y}), rung.OrdinalLinear(order=trained, random_state=0)
    y, other = column(trained)["a"], column(scored)["a"]
    assert model.fit(x, y).score(x, other) == model.score(x, y) > 0.7
    assert model.set_params(order=list(scored)).fit(x, y).score(x, y) > 0.7
    x = column(trained).astype("category")
    model = rung.OrdinalLinear(random_state=0).fit(x, Y)
    expected = rung.contrast(model, x, "a", trained)
    pd.testing.assert_frame_equal(rung.contrast(model, x, "a", list(scored)), expected)
    for written, marks in ((trained, scored), (scored, trained)):
        table = read(column(written).assign(b=2).to_csv(index=False), missing={"a": [marks[1]]})
        assert list(table["a"].isna()) == list(WHICH == 1)


def test_a_stata_float_on_the_command_line(rung_command):
    table = pd.DataFrame({"dose": SINGLES[WHICH], "kg": np.float32(70.1 + Y), "y": SINGLES[Y]})
    table["kg"] = np.float32(np.where(np.arange(60) < 3, 999.9, 70.1 + np.arange(60) % 7))
    table.to_stata("t.dta", write_index=False)
    fit = "fit t.dta --target y --order 0.3,1.1 --missing 999.9 --contrast dose=1.1,0.3"
    result = rung_command(
        f"{fit} --set n_draws=100 --set n_warmup=50 --formula", "C(dose, ref=1.1)"
    )
    assert result.status == 0 and "dose[0.3]" in result.out
    assert rung_command(f"{fit} --model linear").status == 0
    assert rung.modelfile.read("t.rung").schema.columns[1].span == (70.1, 76.1)
    table.astype(float).to_csv("widened.csv", index=False)
    scored = rung_command("predict t.rung widened.csv")
    assert "On the 60 rows" in scored.err and "p_0.3," in scored.out
    found, expected = (
        pd.read_csv(io.StringIO(each.out))
        for each in (scored, rung_command("predict t.rung t.dta"))
    )
    pd.testing.assert_frame_equal(found, expected, atol=1e-5)


def test_values_that_training_kept_apart_are_not_guessed_at(rung_command):
    table = column(["7", "007"]).assign(y=Y)
    table.to_csv("t.csv", index=False)
    assert "kept apart" in rung_command("fit t.csv --target y --model linear").err
    assert rung_command("predict t.rung t.csv").status == 0
    table.assign(a=7).to_csv("new.csv", index=False)
    assert "any of '007', '7'" in rung_command("predict t.rung new.csv").err
    assert rung_command("predict t.rung new.csv --text a").status == 0
    with pytest.raises(rung.RungError, match="any of '007', '7'"):
        rung.load("t.rung").predict(pd.DataFrame({"a": [7]}))


def test_a_padded_code_late_in_a_file_is_not_merged(read):
    assert set(read("a,b\n" + "10,1\n11,2\n" * 400 + "010,3\n")["a"]) == {"10", "11", "010"}


def test_groups():
    def n_groups(groups):
        model = rung.OrdinalLinear().fit(Y[:, None] + WHICH[:, None] * 2.0, Y, groups=groups)
        return as_fitted(model).origin.n_groups

    numbers = np.arange(60) // 6
    assert n_groups([[n, float(n), f"{n}", f"{n}.0"][i % 4] for i, n in enumerate(numbers)]) == 10
    padded = pd.Series([f"{n:0{1 + 2 * (i % 2)}}" for i, n in enumerate(numbers)])
    with pytest.raises(rung.RungError, match="may be one group.*astype"):
        n_groups(padded)
    assert n_groups(padded.astype("category")) == 20


def test_labels_of_a_file_stay_labels_in_a_fit(read):
    table = read("zip,smoker,x\n" + "12345,True,1\n54321,False,2\n" * 3, text=["zip"])
    with pytest.warns(rung.RungWarning, match="repeat an earlier"):
        model = rung.OrdinalLinear().fit(table, [0, 0, 1, 1, 0, 1])
    assert [c.kind for c in as_fitted(model).schema.columns] == ["category", "category", "number"]


@given(st.decimals(-999, 999, places=3), st.integers(0, 3))
def test_any_short_number_survives_padding_and_single_precision(value, n_zeros):
    single = np.float32([value])
    assert widened(single)[0] == float(value)
    texts = [
        f"{value:0{9 + n_zeros}}" + "0" * n_zeros,
        f"{float(single[0]):.17f}",
        f"{single[0]:.9f}",
    ]
    assert set(map(value_key, texts)) == {value_key(str(value))}
    assert value_key(str(value)) != value_key(str(value + Decimal("0.001")))


@pytest.mark.parametrize(
    "periods",
    [
        ["Nov-2017", "Dec-2017", "Jan-2018", "Feb-2018"],
        ["Nov-17", "Dec-17", "Jan-18", "Feb-18"],
        ["September 2017", "April 2018", "May 2018", "August 2018"],
        ["11/2017", "12/2017", "1/2018", "10/2018"],
        ["2017 Q3", "2017 Q4", "2018 Q1", "2018 Q2"],
        ["Q3 2017", "Q4 2017", "Q1 2018", "Q2 2018"],
        ["3Q17", "Q4-17", "18Q1", "Feb2019"],
        ["2009-10", "2010/11", "2011-12", "2012-13"],
        ["2017m9", "2017m10", "2018m1", "2018m2"],
        ["2017-W9", "2017-W52", "2018-W01", "2018-W2"],
    ],
)
def test_periods_go_in_the_order_of_time(periods, rung_command):
    table = pd.read_csv("grades.csv")[:148].assign(when=periods[::-1] * 37)
    table.to_csv("t.csv", index=False)
    result = rung_command("compare t.csv --target flag --time when --models linear")
    assert f"the latest period, {periods[-1]}." in result.out


def test_the_command_line_declares_an_inputs_order(rung_command):
    bands = np.array(["<10k", "10-50k", "Refused"])[np.arange(60) % 3]
    table = pd.DataFrame({"owes": np.array(["N", "Y"])[WHICH], "pay band": bands, "y": Y})
    table.assign(wave=np.repeat(["first", "second", "last"], 20)).to_csv("t.csv", index=False)
    fit = ["fit t.csv --target y --model linear --time wave --monotone", "owes=+,pay band=-"]
    assert "--order wave=A,B,C" in rung_command(*fit).err
    fit += ["--order", "wave=first,second,last"]
    assert "--order 'pay band=LOWEST" in rung_command(*fit).err
    assert "leaves out the labels '<10k'" in rung_command(*fit, "--order", "pay band=10-50k").err
    assert "Did you mean 'pay band'" in rung_command(*fit, "--order", "payband=a,b").err
    fit += ["--order", "pay band=<10k,10-50k,Refused", "--order", "1,0"]
    assert rung_command(*fit).status == 0
    saved = rung.modelfile.read("t.rung")
    assert [c.categories for c in saved.schema.columns] == [("N", "Y"), tuple(bands[:3])]
    assert saved.labels.values == (1, 0)
    assert (
        rung_command("report t.rung t.csv --out r.html --order wave=first,second,last").status == 0
    )
