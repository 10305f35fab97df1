"""A model remembers how its file was written, and one file is read one way throughout."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rung
from rung.io import delimited, reader
from rung.io.conventions import ReadOptions
from rung.tables import no_answers
from tests.support import expecting

GERMAN = "income\trate\n1.022\t5,3\n9.053\t8,5\n"
ENGLISH = "income,rate\n1022.5,5.3\n9053,8.5\n"
WIDE = "income,rate\n0.5,5.3\n90530,8.5\n"
NAN = np.nan


@pytest.mark.parametrize(
    ("training", "scored", "expected"),
    [
        (GERMAN, "income\trate\n9.500\t4\n", 9500),
        (GERMAN, "income\trate\n9.500\t4,5\n", 9500),
        (GERMAN, "income;rate\n9.500;4\n", 9500),
        (GERMAN, "income\trate\n9.500\t4.5\n", 9.5),
        (GERMAN, "income\trate\n9,500\t4.5\n", 9500),
        (GERMAN, "income\trate\n9,500\t4\n", "line 2.*decimal="),
        (ENGLISH, "income;rate\n9.500;4,5\n", 9500),
        (ENGLISH, "income\trate\n9.500\t4\n", "line 2.*decimal="),
        (ENGLISH, 'income,rate\n"9,500",4\n', 9500),
        (WIDE, "income,rate\n9.500,4\n", 9.5),
        (WIDE, "income;rate\n9.500;4\n", "line 2.*decimal="),
        ("income;rate\n0,5;5\n90 530;8\n", "income;rate\n9.500;4\n", "line 2.*decimal="),
        ("income;rate\n1.5;5,3\n9.25;8,5\n", "income;rate\n9.500;4,5\n", 9.5),
        ("income,b\n5%,1\n90%,2\n", "income,b\n0.7,1\n", 0.7),
        ("income,b\n5%,1\n90%,2\n", "income,b\n70,1\n", "had percentages.*percent sign"),
        ("income,b\n0.1,1\n4,2\n", "income,b\n70%,1\n", "had bare numbers"),
        ("income,b\n5,1\n90,2\n", "income,b\n70%,1\n", 70),
    ],
)
def test_numbers_follow_the_file_or_else_the_model(read, fitted_on, training, scored, expected):
    model = fitted_on(training)
    if isinstance(expected, str):
        with pytest.raises(rung.RungError, match=expected):
            read(scored, model=model)
    else:
        assert read(scored, model=model)["income"][0] == expected


@pytest.mark.parametrize(
    ("training", "options", "scored", "expected"),
    [
        (["25/01/2024", "02/03/2024"], {}, ["05/02/2024"], "2024-02-05"),
        (["25/01/2024", "02/03/2024"], {}, ["05/02/2024", "05/25/2024"], "2024-05-02"),
        (["01/25/2024", "02/03/2024"], {}, ["05.02.2024"], "2024-02-05"),
        (["01.02.2024", "02.03.2024"], {"dates": "month-first"}, ["05.02.2024"], "2024-05-02"),
        (["2024-01-25", "2024-02-03"], {"dates": "month-first"}, ["05/02/2024"], "2024-05-02"),
        (["1922-01-25", "1960-02-03"], {}, ["25/02/24"], "1924-02-25"),
        (["2024-01-25", "2055-02-03"], {}, ["25/02/48"], "2048-02-25"),
    ],
)
def test_dates_follow_the_file_or_else_the_model(
    read, fitted_on, training, options, scored, expected
):
    model = fitted_on("\n".join(["day", *training]), **options)
    assert read("\n".join(["day", *scored]), model=model)["day"][0] == pd.Timestamp(expected)


@pytest.mark.parametrize(
    ("early", "late", "result"),
    [
        ("05/02/2024;3,5", "05/25/2024;3,5", "month-first"),
        ("25/02/2024;3.500", "25/02/2024;3.5", "Scored 301"),
        ("25/02/2024;3,5", "02/25/2024;3,5", r"line 302.*not a date \(day-first\)"),
        ("25/02/2024;3,5", "25/02/2024;3.5", "line 302.*decimal mark"),
        ("25/02/2024;3", "25/02/2024;3%", "mixes units"),
    ],
)
def test_chunks_change_nothing(rung_command, fitted_on, monkeypatch, early, late, result):
    fitted_on("day;size\n25/01/2024;1,5\n02/08/2024;4.000\n").save("m.rung")
    Path("new.csv").write_text("day;size\n" + f"{early}\n" * 300 + late)
    whole = rung_command("predict m.rung new.csv")
    monkeypatch.setattr(reader, "CHUNK_CELLS", 1)
    chunked = rung_command("predict m.rung new.csv")
    assert (chunked.status, chunked.out) == (whole.status, whole.out)
    assert pd.Series([chunked.err]).str.contains(result).all()


@pytest.mark.parametrize(
    ("content", "missing", "expected"),
    [
        ("a;b\n-999,0;1\n1,5;-999\n", ["-999"], [[NAN, 1], [1.5, NAN]]),
        ("a;b\n-9.999;1\n1,5;2\n", [-9999], [[NAN, 1], [1.5, 2]]),
        ("a;b\n9999;1\n9,999;2\n1,5;2\n", ["9.999"], [[NAN, 1], [9.999, 2], [1.5, 2]]),
        ("a;b\n-99,9;1\n1,5;2\n", ["-99.9"], [[NAN, 1], [1.5, 2]]),
        ("a,b\n-1,1\n5%,2\n", [-1], [[NAN, 1], [0.05, 2]]),
        ("a,b\n9,9\n1,2\n", {"a": 9}, [[NAN, 9], [1, 2]]),
        ("a,b\n9,9\n1,2\n", ["B=9"], [[9, NAN], [1, 2]]),
        ("a,b\n.a,9\n1,.B\n2,3\n", [], [[NAN, 9], [1, NAN], [2, 3]]),
    ],
)
def test_missing_marks(read, content, missing, expected):
    np.testing.assert_array_equal(read(content, missing=missing), expected)


def test_marks_for_a_mistyped_column_touch_no_other(read, rung_command):
    with pytest.raises(rung.RungError, match="Did you mean 'age'"):
        read("age,b\n9,9\n", missing={"agee": 9})
    Path("t.csv").write_text("a,b,y\n" + "8,9,1\n9,8,2\n1,1,1\n" * 3)
    fit = "fit t.csv --target y --model linear --missing"
    assert "names no column" in rung_command(f"{fit} c=8,9").err
    assert [c.span for c in rung.modelfile.read("t.rung").schema.columns] == [(1, 9), (1, 9)]
    rung_command(f"{fit} a=8,9")
    assert [c.span for c in rung.modelfile.read("t.rung").schema.columns] == [(1, 1), (1, 9)]


def test_marks_are_remembered_for_files_frames_and_the_target(rung_command):
    rows = "".join(f"{age},{1 + age // 50}\n" for age in range(20, 80, 3))
    Path("t.csv").write_text(f"age,y\n-999,1\nrefused,2\n50,99\n{rows}")
    rung_command("fit t.csv --target y --model linear --missing age=-999,refused --missing y=99")
    Path("new.csv").write_text("age;y\n-999,0;1\nRefused;99\n;1\n")
    result = rung_command("predict t.rung new.csv")
    table = pd.read_csv(io.StringIO(result.out))
    assert len(table) == 3 and len(table.drop_duplicates()) == 1 and "As in training" in result.err
    by_frame = rung.load("t.rung").predict_proba(pd.DataFrame({"age": [-999]}))
    assert by_frame[0, 0] == pytest.approx(table["p_1"][0])
    assert "1 left out for having no 'y'" in rung_command("report t.rung t.csv --out r.html").err


def test_a_date_is_a_mark_however_it_is_written(read, fitted_on, tmp_path):
    model = fitted_on("day\n01/03/1900\n25/01/2024\n26/03/2024\n", missing=["01/03/1900"])
    table = pd.DataFrame({"day": pd.to_datetime(["1900-03-01", "2024-02-01"])})
    for name, write in {"t.csv": "to_csv", "t.xlsx": "to_excel", "t.parquet": "to_parquet"}.items():
        getattr(table, write)(tmp_path / name, index=False)
        assert read(tmp_path / name, model=model)["day"].isna().tolist() == [True, False]


def test_the_weights_do_not_change_how_later_chunks_are_read(rung_command, monkeypatch):
    Path("t.csv").write_text("x;w;y\n" + "1.5;1;1\n2999.5;2;2\n" * 5)
    rung_command("fit t.csv --target y --weight w --model linear")
    Path("new.csv").write_text("x;w;y\n" + "2.500;1,5;1\n" * 300)
    monkeypatch.setattr(reader, "CHUNK_CELLS", 1)
    assert len(set(rung_command("predict t.rung new.csv").out.splitlines())) == 2


def test_a_mark_that_the_user_has_put_to_use_is_forgotten(read):
    x = read("a\n0\n5\n7\n8\n", missing=[0]).fillna(0)
    model = rung.OrdinalLinear().fit(x, [0, 0, 1, 1])
    assert read("a\n0\n", model=model)["a"][0] == 0


def test_what_a_frame_remembers_survives_parquet(read, tmp_path):
    read(GERMAN).to_parquet(tmp_path / "t.parquet")
    model = rung.OrdinalLinear().fit(pd.read_parquet(tmp_path / "t.parquet")[["income"]], [0, 1])
    assert read("income\n9.500\n", model=model)["income"][0] == 9500


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([1, 2, 3, 99], [99]),
        ([1, 2, 3, 4, 5, 9], [9]),
        ([-9, -8, 18, 40, 90], [-9, -8]),
        ([-999, -1.5, 0.2, 2.5], [-999]),
        ([18, 40, 90, 99], []),
        ([*range(10)], []),
        ([-2, -1, 1, 2], []),
        ([-1, 0, 1, 2], []),
        ([1, 5, 9], []),
    ],
)
def test_likely_codes_for_no_answer(values, codes):
    assert no_answers.likely_codes(np.array(values, float)) == codes


def test_codes_and_words_for_no_answer_are_pointed_out_with_a_cure_that_works(rung_command):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.choice([1, 2, 3, 4, -99], 90), "y": rng.choice([1, 2, 99], 90)})
    table.to_csv("t.csv", index=False)
    fit = "fit t.csv --target y --model linear"
    said = rung_command(fit).err
    assert "--missing a=-99" in said and "--missing y=99" in said
    assert "Warning" not in rung_command(f"{fit} --missing a=-99 --missing y=99").err
    Path("new.csv").write_text("a\n1\n2\n999\n")
    assert "--missing a=999" in rung_command("predict t.rung new.csv").err
    table.replace({"y": {1: "no", 2: "yes", 99: "Don't know"}}).to_csv("t.csv", index=False)
    assert '''--missing "y=Don't know"''' in rung_command(f"{fit} --order no,yes").err
    assert rung_command(f"{fit} --order no,yes --missing", "y=Don't know").status == 0


@pytest.mark.parametrize(
    ("texts", "first"),
    [
        (["2024-01-31 10:00:00+00"], "2024-01-31 10:00"),
        (["2024-01-31T10:00:00.5+0530"], "2024-01-31 04:30:00.5"),
        (["2023/05/02 8:00:00 PM PST"], "2023-05-03 04:00"),
        (["2023/05/02 12:17:00\u202fAM GMT+2"], "2023-05-01 22:17"),
        (["2024-07-01 10:00 Europe/Paris"], "2024-07-01 08:00"),
        (["2024-07-01 10:00:00 UTC"], "2024-07-01 10:00"),
        (["2024-07-01 10:00:00 IST"], "2024-07-01 10:00"),
        (["01MAR2024:10:00:00"], "2024-03-01 10:00"),
        (["Mon 3rd June 2024 24:00"], "2024-06-04"),
        (["21/04/48", "21/04/91"], "1948-04-21"),
        (["21/04/35", "21/04/45", "21/04/20", "21/04/26"], "2035-04-21"),
        (["21/04/24", "21/04/69"], "2024-04-21"),
        ([f"21/04/{year}" for year in range(22, 96, 3)], "1922-04-21"),
        ([f"21/04/{year}" for year in range(45, 20, -2)], "2045-04-21"),
    ],
)
def test_time_stamps_and_short_years(read, texts, first):
    assert read("\n".join(["when", *texts]))["when"][0] == pd.Timestamp(first)


@pytest.mark.parametrize(
    ("texts", "first"),
    [
        (["36:00:05", "0:00:07"], pd.Timedelta(hours=36, seconds=5)),
        (["2:15 PM", "9:00 AM"], pd.Timedelta(hours=14.25)),
        (["PT30H00M00S"], pd.Timedelta(hours=30)),
        (["1 days 02:00:00"], pd.Timedelta(hours=26)),
        (["59:30", "1:02:03"], "59:30"),
        (["1-", "1", "2", "2+"], "1-"),
        (["12-", "345", "7"], -12),
    ],
)
def test_durations_grades_and_debits(read, texts, first):
    assert read("\n".join(["a", *texts]))["a"][0] == first


CELLS = ["", "NA", "0", "7", "-3", "007", "1.5", "1.234", "-0.25", "1e3", "1e999", "-999", "."]
CELLS += [
    "1-",
    "-NA",
    "NA1",
    "+4",
    "1234567890123456",
    "1.2.3",
    "e",
    "-",
    '"5"',
    '"a,b"',
    '"a\nb"',
    'x"',
    " 8",
]
CELLS += ["Total", "a", "True", "inf", "1,5", "0.1234567890123456789", "\0"]


@pytest.mark.slow
@pytest.mark.libraries
@expecting("table.csv")
@settings(max_examples=200)
@given(st.lists(st.sampled_from(CELLS), min_size=1, max_size=4), st.sampled_from(",;"))
def test_the_quick_way_reads_as_the_careful_one(tmp_path_factory, cells, separator):
    path = tmp_path_factory.getbasetemp() / "table.csv"
    path.write_text("\n".join(f"{cell}{separator}x" for cell in ["a", "2", *cells, "3"]) + "\n")

    def outcome():
        source = reader.Reader(path, ReadOptions(header_row=1, missing=[["-999"]]))
        try:
            table = source.typed(source.whole())
        except rung.RungError as error:
            return str(error)
        return table.to_csv(), list(table.dtypes), list(source.notes), source.attrs(table)

    quick = outcome()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited.CaseLines, "_numbers", lambda *_: ())
        patch.setattr(delimited.DelimitedFile, "_if_plain", lambda *_: None)
        assert quick == outcome()
