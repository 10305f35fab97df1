"""The dates and the value labels of Stata, SPSS and SAS."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import rung
from rung.tables.no_answers import among_codes, is_no_answer

pytestmark = pytest.mark.usefixtures("without_sets")
WRITERS = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}
DAY = pd.Timestamp("2024-04-01")
FROM_1960 = float((DAY - pd.Timestamp("1960-01-01")).days)
FROM_1582 = 86_400 * (FROM_1960 + 137_775)
SCALE = {1: "Very badly", 2: "Badly", 3: "Well"}


def written(folder, suffix, columns, **about):
    WRITERS[suffix](pd.DataFrame(columns), str(path := Path(folder, f"t.{suffix}")), **about)
    return path


@pytest.mark.parametrize(
    ("suffix", "shown_as", "number", "expected"),
    [
        *(("dta", f, FROM_1960, DAY) for f in ("%td", "%tdDD/NN/CCYY", "%-tdMon_dd", "%dD_m_Y")),
        ("dta", "%tcCCYY-NN-DD_HH:MM", FROM_1960 * 864e5 + 500, DAY + pd.Timedelta("500ms")),
        ("dta", "%tcHH:MM:SS", 36e5, pd.Timedelta("1h")),
        ("dta", "%tm", 64 * 12 + 3.0, DAY),
        ("dta", "%tqCCYY-q", 64 * 4 + 1.0, DAY),
        ("dta", "%th", -1.0, pd.Timestamp("1959-07-01")),
        ("dta", "%tw", 64 * 52 + 13.0, DAY),
        ("dta", "%ty", 2024.0, 2024),
        *(("sav", f, FROM_1582, DAY) for f in ("DATE9", "SDATE10", "MOYR8", "QYR6", "YMDHMS19")),
        ("sav", "DTIME11", 90_000.0, pd.Timedelta("25h")),
        ("sav", "MONTH3", 4.0, 4),
        *(("xpt", f, FROM_1960, DAY) for f in ("DATE7.", "DDMMYYP10.", "MONYY7.", "E8601DA.")),
        ("xpt", "DATEAMPM22.", FROM_1960 * 86_400, DAY),
        ("xpt", "HHMM5.", 3600.0, pd.Timedelta("1h")),
        ("xpt", "DAYSF.", 3.0, 3),
    ],
)
def test_formats(read, tmp_path, suffix, shown_as, number, expected):
    path = written(tmp_path, suffix, {"a": [number, np.nan]}, variable_format={"a": shown_as})
    assert read(path)["a"][0] == expected and pd.isna(read(path)["a"][1])


def test_codes_and_impossible_cells_among_dates(read, fitted_on, tmp_path):
    days = [FROM_1582 + 86_400 * n for n in (0, 1, 2, 3, 1e9, 9)]
    path = written(
        tmp_path,
        "sav",
        {"seen": days},
        variable_format={"seen": "DATE11"},
        missing_ranges={"seen": [{"lo": days[2], "hi": days[2] + 1e3}, days[1]]},
        variable_value_labels={"seen": {days[1]: "Not seen", days[3]: "Refused"}},
    )
    table = read(path)
    assert table["seen"].notna().tolist() == [True, False, False, False, False, True]
    assert "'seen' has a number that can be no date" in table.attrs["notes"][0]
    assert "line 5" in table.attrs["notes"][0]
    scored = read("seen\n2024-04-02\n2024-04-03\n2024-04-05\n", model=fitted_on(path))
    assert scored["seen"].isna().tolist() == [True, True, False]


def test_a_number_is_a_date_only_where_its_zero_is_known(read, fitted_on, tmp_path):
    dated = fitted_on("a\n2024-01-01\n2024-06-01\n")
    assert read("a\n45383\n", model=dated)["a"][0] == DAY
    for file in (f"a\n{FROM_1960}\n", written(tmp_path, "dta", {"a": [45383.0]})):
        with pytest.raises(rung.RungError, match="'a' is a number where training had dates"):
            read(file, model=dated)
    months = written(tmp_path, "dta", {"a": [771.0]}, variable_format={"a": "%tm"})
    assert read(months, model=fitted_on("a\n700\n800\n"))["a"][0] == 771


@pytest.mark.parametrize(
    "label",
    ["Refused", "DON’T KNOW", "-9. Refused", "(DK)", "DK/NA", "Not applicable (no car)", "N/A"],
)
def test_words_for_no_answer(label):
    assert is_no_answer(label)


@pytest.mark.parametrize("label", ["No", "None", "Not at all", "Never", "Missing teeth", "DNA"])
def test_answers(label):
    assert not is_no_answer(label)


def test_a_label_that_may_be_a_step_is_judged_by_its_code():
    assert not among_codes({"1": "Approved", "2": "Referred", "3": "Declined"})
    assert not among_codes({"1": "No", "2": "Not sure", "3": "Yes"})
    assert not among_codes({"0": "Granted", "1": "Refused"})
    assert among_codes({"1": "No", "2": "Yes", "8": "Not sure"}) == {"8": "Not sure"}


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_no_answer_is_no_step_of_a_scale(rung_command, suffix):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(1, 4, (90, 4)), columns=["sleep", "pain", "age", "y"])
    table.iloc[:3], table.iloc[:2, 3] = 9, 1
    table.to_csv("codes.csv", index=False)
    labels = dict.fromkeys(table, {-1: "Not asked", **SCALE, 8: "Don't know", 9: "Refused"})
    path = written(".", suffix, table, variable_value_labels=labels | {"age": {9: "Refused"}})
    fit = f"fit {path} --target y --model linear"
    said = rung_command(fit).err
    assert "Very badly < Badly < Well." in said and "1 left out" in said and "Warning" not in said
    assert said.count("Refused") == 1 and "missing in 'y', 'sleep', 'pain', 'age'" in said
    sleep, _, age = rung.modelfile.read("t.rung").schema.columns
    assert sleep.categories == tuple(SCALE.values()) and age.span == (1, 3)
    coded = rung_command("predict t.rung codes.csv")
    assert coded.out == rung_command(f"predict t.rung {path}").out and "Warning" not in coded.err
    assert "Well < Refused." in rung_command(fit, "--order", "Very badly,Badly,Well,Refused").err
    assert "'Refused', 'Very badly'" in rung_command(f"{fit} --unordered").err


def test_the_reference_of_a_nominal_input_is_its_first_code(read, tmp_path):
    labels = {"arm": {-9: "Refused", 1: "Placebo", 2: "Low dose", 3: "High dose"}}
    columns = {"arm": [-9, 1, 2, 3] * 10}
    about = {"variable_value_labels": labels, "variable_measure": {"arm": "nominal"}}
    table = read(written(tmp_path, "sav", columns, **about))
    model = rung.OrdinalLinear().fit(table, np.arange(40) % 3)
    others = ("Low dose", "High dose", "Refused")
    assert list(model.odds_ratios()["change"]) == [f"{each} vs Placebo" for each in others]
    assert set(rung.contrast(model, table, "arm")["from"]) == {"Placebo"}
