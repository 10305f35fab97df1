"""Workbooks, typed files and packed ones."""

import bz2
import datetime
import gzip
import io
import lzma
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
import xlsxwriter
from odf.opendocument import OpenDocumentSpreadsheet
from odf.table import CoveredTableCell, Table, TableCell, TableRow
from odf.text import P

import rung
from rung.io import packing, reader
from rung.io.workbooks import shown

CSV = b"a,b\n1,x\n2,y\n"
SCALE = {1: "poor", 2: "fair", 3: "good", 8: "Don't know", 9: "Refused"}


def workbook(path, rows, **formats):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for column, code in formats.items():
        for cell in book.active[column]:
            cell.number_format = code
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("value", "code", "text"),
    [
        (7, "00000", "00007"),
        (1234567, "00000", "1234567"),
        (12345678, r"000\-00\-0000", "012-34-5678"),
        (7, '"ID-"000', "ID-007"),
        (1.1, "0.00", "1.10"),
        (0.705, "0%", "71%"),
        (-0.05, "#,##0.0%;[Red]0%", "-5.0%"),
        (1.234, "0.00", None),
        (5, '0"%"', None),
        (5, "#,##0", None),
        (5, "yyyy-mm-dd", None),
    ],
)
def test_number_formats(value, code, text):
    assert shown(value, code) == text


def test_a_sheet_is_read_as_it_is_seen(read, fitted_on, tmp_path):
    rows = [["zip", "share", "at"], [501, 0.704, datetime.time(6)], [12345, 3, datetime.time(18)]]
    path = workbook(tmp_path / "t.xlsx", rows, A="00000", B="0%")
    table = read(path)
    assert table.iloc[0].tolist() == ["00501", 0.704, pd.Timedelta(hours=6)]
    assert read("zip,share,at\n00501,50%,6:00\n", model=fitted_on(path))["share"][0] == 0.5
    assert read(path, model=fitted_on("share\n20\n400\n"))["share"].tolist() == [70.4, 300]


def test_a_padded_number_is_the_category_that_a_model_knows(read, fitted_on, tmp_path):
    path = workbook(tmp_path / "t.xlsx", [["a"], [7]], A="000")
    assert read(path, model=fitted_on("a\nx\ny\n7\n"))["a"][0] == "7"


def test_a_cell_merged_across_columns_is_reported(read, tmp_path):
    book = openpyxl.load_workbook(workbook(tmp_path / "t.xlsx", [["a", "b"], [1], [2, 3]]))
    book.active.merge_cells("A2:B2")
    book.save(tmp_path / "t.xlsx")
    assert "first of them, in line 2" in read(tmp_path / "t.xlsx").attrs["notes"][0]


def test_a_hidden_sheet_is_read_only_if_it_is_named(read, tmp_path):
    book = openpyxl.load_workbook(workbook(tmp_path / "t.xlsx", [["a", "b"], *[[1, 2]] * 9]))
    for row in [["a", "b"], [3, 4]]:
        (book["new"] if "new" in book else book.create_sheet("new")).append(row)
    book["Sheet"].sheet_state = "hidden"
    book.save(tmp_path / "t.xlsx")
    assert (
        len(read(tmp_path / "t.xlsx")) == 1 and len(read(tmp_path / "t.xlsx", sheet="Sheet")) == 9
    )


@pytest.mark.slow
@pytest.mark.libraries
@pytest.mark.parametrize("n_items", [1, 30, 70])
def test_the_sheet_of_cases_is_found_behind_a_codebook_and_remembered(rung_command, read, n_items):
    names = ["y", *(f"q{item}" for item in range(n_items))]
    cases = pd.DataFrame(np.random.default_rng(0).integers(1, 4, (15, len(names))), columns=names)
    codebook = pd.DataFrame({"Variable": names, "Meaning": "an answer", "Lowest": 1})
    for path, sheets in {
        "t.xlsx": {"Sheet1": codebook, "Cases": cases},
        "new.xlsx": {"Codebook": codebook, "Pilot": cases[:12], "Cases": cases[:2]},
    }.items():
        with pd.ExcelWriter(path) as book:
            for name, table in sheets.items():
                table.to_excel(book, sheet_name=name, index=False)
    pd.testing.assert_frame_equal(read(Path("t.xlsx")), cases)
    assert "to 15 rows" in rung_command("fit t.xlsx --target y --model linear").out
    assert "Scored 2 rows" in rung_command("predict t.rung new.xlsx").err


def test_an_impossible_date_in_a_sheet_is_placed(read, rung_command):
    rows = [["seen", "a", "y"], *([45_000 + n, n % 5, n % 2] for n in range(30)), [2958466, 1, 1]]
    path = workbook(Path("t.xlsx"), rows, A="yyyy-mm-dd")
    with pytest.raises(rung.RungError, match="line 32.*column 'seen'"):
        read(path)
    assert rung_command("fit t.xlsx --target y --drop seen --model linear").status == 0


def test_a_formula_with_no_result_is_named(read, rung_command, fitted_on):
    path = workbook(Path("t.xlsx"), [["a", "b"], [1, 2], [3, "=1+1"]])
    with pytest.raises(rung.RungError, match="Cell B3.*save it"):
        read(path)
    fitted_on("a\n1\n5\n").save("m.rung")
    assert rung_command("predict m.rung t.xlsx").status == 0
    assert "Cell B3" in rung_command("predict m.rung t.xlsx --keep b").err
    for result in (0, 2):  # This library stores 0 unless it is told the result.
        with xlsxwriter.Workbook(path) as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, ["a", "b"])
            sheet.write(1, 0, 1), sheet.write_formula(1, 1, "=1+1", value=result)
        assert ("Cell B2" in rung_command("predict m.rung t.xlsx --keep b").err) == (not result)


def test_merged_cells_and_percentages_in_opendocument(read, tmp_path):
    def cell(text, **more):
        made = TableCell(**{"valuetype": "string"} | more)
        made.addElement(P(text=text))
        return made

    book, sheet = OpenDocumentSpreadsheet(), Table(name="data")
    for cells in [
        [cell("site"), cell("share")],
        [cell("A", numberrowsspanned=2), cell("5%", valuetype="percentage", value=0.05)],
        [CoveredTableCell(), cell("7%", valuetype="percentage", value=0.07)],
    ]:
        sheet.addElement(row := TableRow())
        for each in cells:
            row.addElement(each)
    book.spreadsheet.addElement(sheet)
    book.save(tmp_path / "t.ods")
    table = read(tmp_path / "t.ods")
    assert table.to_numpy().tolist() == [["A", 0.05], ["A", 0.07]]
    assert "Percentages" in " ".join(table.attrs["notes"])


def test_parquet_is_believed(read, rung_command, fitted_on):
    table = pd.DataFrame(
        {
            "version": ["1.10", "1.1", "NA", "na"] * 3,
            "took": pd.to_timedelta(range(12), "h"),
            "at": [datetime.time(hour) for hour in range(12, 0, -1)],
            "y": pd.Categorical(["1", "2", "3"] * 4, ["3", "2", "1"], ordered=True),
        },
        pd.Index(range(100, 112), name="id"),
    )
    table.to_parquet(path := Path("t.parquet"))
    expected = table.assign(at=pd.to_timedelta(range(12, 0, -1), "h"))
    pd.testing.assert_frame_equal(read(path), expected, check_dtype=False)
    assert "3 < 2 < 1" in rung_command("fit t.parquet --target y --model linear").err
    version, took, at = rung.modelfile.read("t.rung").schema.columns
    assert len(version.categories) == 4 and took.span == (0, 11 / 24) and at.span == (1 / 24, 0.5)
    assert took.summary() == "0 to 0.458333 days"
    assert rung_command("predict t.rung t.parquet --keep id").out.split("\n")[1].startswith("100,")
    by_frame = rung.OrdinalLinear().fit(table[["at"]], table["y"])
    assert read("at\n6:00:00\n", model=by_frame)["at"][0] == pd.Timedelta(hours=6)


@pytest.mark.parametrize(("labels", "listed"), [([1, 2], True), (["high", "low"], False)])
def test_an_order_that_parquet_has_lost_is_reported(read, tmp_path, labels, listed):
    table = pd.DataFrame({"y": pd.Categorical(labels, labels[::-1], ordered=True)})
    table.to_parquet(tmp_path / "t.parquet", use_dictionary=listed)
    found = read(tmp_path / "t.parquet")
    assert "not kept the order" in found.attrs["notes"][0] and found["y"].dtype != "category"


@pytest.fixture
def survey(rung_command):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.integers(18, 80, 250), "ends": rng.integers(1, 6, 250)})
    table["sex"] = rng.integers(1, 3, 250)
    table["health"] = 1 + np.digitize(table["age"] + 10 * rng.normal(size=250), [40, 60])
    table.loc[:2, ["age", "health"]] = [[999, 1], [30, 8], [40, 9]]
    table.to_csv("codes.csv", index=False)
    labels = {"health": SCALE, "ends": {1: "never", 5: "always"}, "sex": {1: "m", 2: "f"}}
    pyreadstat.write_sav(
        table.astype(float),
        "t.sav",
        variable_value_labels=labels,
        missing_ranges={"age": [999], "health": [{"lo": 9, "hi": 10}]},
        variable_measure={"sex": "nominal"},
    )
    return table


def test_spss_labels_orders_and_missing_values(survey, read):
    table = read(Path("t.sav"))
    assert list(table["health"].cat.categories) == ["poor", "fair", "good"]
    assert table["health"].cat.ordered and not table["sex"].cat.ordered
    assert table["age"].isna().sum() == 1 and table["health"].isna().sum() == 2
    assert list(table["ends"]) == list(survey["ends"])


def test_a_labelled_target_needs_no_order(survey, rung_command, monkeypatch):
    fit = "fit t.sav --target health --model linear"
    assert "1 < 2 < 3." in rung_command(f"{fit} --order 1,2,3").err
    assert "poor < fair < good." in rung_command(fit).err
    labelled = rung_command("predict t.rung t.sav")
    coded = rung_command("predict t.rung codes.csv")
    assert coded.out == labelled.out and "On the 248 rows" in coded.err
    monkeypatch.setattr(reader, "CHUNK_CELLS", 1)
    assert rung_command("predict t.rung t.sav").out == labelled.out
    kept = pd.read_csv(io.StringIO(rung_command("predict t.rung t.sav --keep sex").out))
    assert list(kept["sex"]) == list(survey["sex"].map({1: "m", 2: "f"}))


def test_long_durations_and_ranges_of_missing_values_in_spss(read, fitted_on, tmp_path):
    table = pd.DataFrame(
        {"took": [108_000.0, 21_600, 60], "age": [-50.0, 30, 40], "n": [1.0, 2, 3]}
    )
    ranges = {"age": [{"lo": -999, "hi": -1}], "n": [{"lo": 7, "hi": 9}]}
    path = tmp_path / "t.sav"
    pyreadstat.write_sav(table, str(path), variable_format={"took": "TIME8"}, missing_ranges=ranges)
    assert read(path)["took"][0] == pd.Timedelta(hours=30)
    scored = read("took,age,n\n1:00:00,-50,8\n", model=fitted_on(path))
    assert scored.isna().to_numpy().tolist() == [[False, True, True]]


def test_stata_and_sas(read, tmp_path):
    table = pd.DataFrame({"size": [1.5, "a", 2.5], "health": [3, 1, "b"]})
    pyreadstat.write_dta(
        table,
        str(tmp_path / "t.dta"),
        missing_user_values={"size": ["a"], "health": ["b"]},
        variable_value_labels={"health": {1: "poor", 3: "good", "b": "Refused"}},
    )
    found = read(tmp_path / "t.dta")
    assert found.isna().sum().tolist() == [1, 1] and found["health"][0] == "good"
    assert list(found["health"].cat.categories) == ["poor", "good"]
    table = pd.DataFrame({"size": [1.5, np.nan], "code": np.array(["1.10", "NA"], object)})
    pyreadstat.write_xport(table, str(tmp_path / "t.xpt"))
    pd.testing.assert_frame_equal(read(tmp_path / "t.xpt"), table, check_dtype=False)


def test_a_statistics_file_that_is_damaged_or_lacks_its_library(survey, read, monkeypatch):
    with pytest.raises(rung.RungError, match="cannot be read"):
        read(Path("t.sav").read_bytes()[:-1000])
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(rung.RungError, match="pip install pyreadstat"):
        read(Path("t.sav"))


def zipped(*names):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in names:
            archive.writestr(name, CSV)
    return content.getvalue()


@pytest.mark.parametrize(
    "pack", [gzip.compress, bz2.compress, lzma.compress, lambda _: zipped("t.csv", "__MACOSX/._t")]
)
def test_packed_files_within_the_limit(read, pack, monkeypatch):
    pd.testing.assert_frame_equal(read(pack(CSV)), read(CSV))
    monkeypatch.setattr(packing, "MAX_UNPACKED_BYTES", len(CSV) - 1)
    with pytest.raises(rung.RungError, match="limit"):
        read(pack(CSV))


def test_an_archive_of_several_files_is_not_guessed_at(read):
    with pytest.raises(rung.RungError, match="2 files: 'a.csv', 'b.csv'"):
        read(zipped("a.csv", "b.csv"))


def test_standard_input(rung_command, monkeypatch):
    def piped(line, content):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        return rung_command(line)

    content = Path("grades.csv").read_bytes()
    assert not piped("fit - --target grade --order low,mid,high --model linear", content).status
    from_file = rung_command("predict model.rung grades.csv").out
    assert piped("predict model.rung -", gzip.compress(content)).out == from_file
    assert "standard input lacks" in piped("predict model.rung -", CSV).err


def test_a_list_of_dicts_is_a_table():
    rows = [{"size": n, "kind": "ab"[n % 3 == 0]} for n in range(12)] + [{"kind": "a"}]
    y, frame = [n > 5 for n in range(13)], pd.DataFrame(rows)
    model = rung.OrdinalLinear(random_state=0).fit(rows, y)
    expected = rung.OrdinalLinear(random_state=0).fit(frame, y).predict_table(frame[:1])
    pd.testing.assert_frame_equal(model.predict_table([{"kind": "b", "size": 0}]), expected)
    assert list(rung.importance(model, rows)["input"])[0] == "size"
