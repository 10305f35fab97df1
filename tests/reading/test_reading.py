"""Files as people save them give the clean table, or a message that names the cure."""

import csv
import gzip
import io
import re
import unicodedata
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rung
from rung.io import reader as reading
from rung.io import workbooks
from rung.tables.quantities import parse_number
from tests.support import expecting

# The notes on each file are checked through `attrs`.
pytestmark = expecting("table.csv", "t.xlsx")
ROWS = [
    ["code", "opened", "income", "share", "region"],
    ["007", "2024-01-31", "1234.5", "0.05", "None"],
    ["010", "2024-02-01", "-20.25", "", "Île de Ré"],
    ["011", "2023-12-05", "1000000", "0.125", "North"],
    ["012", "2024-03-04", "7", "1", "North"],
]
CLEAN = pd.DataFrame(
    {
        "code": ["007", "010", "011", "012"],
        "opened": np.array([row[1] for row in ROWS[1:]], "M8[us]"),
        "income": [1234.5, -20.25, 1e6, 7],
        "share": [0.05, np.nan, 0.125, 1],
        "region": ["None", "Île de Ré", "North", "North"],
    }
)


def as_csv(rows=ROWS, separator=",", end="\n", **changes):
    rows = [list(row) for row in rows]
    for name, values in changes.items():
        for row, value in zip(rows[1:], values, strict=True):
            row[ROWS[0].index(name)] = value
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=end).writerows(rows)
    return text.getvalue()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("reading") / "table.csv"


def read(path, content, **options):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return rung.read_table(path, **options)


SAME = {
    "clean": as_csv(),
    "tabs and Windows line ends": as_csv(separator="\t", end="\r\n"),
    "old Mac line ends": as_csv(end="\r"),
    "separator line": "sep=|\n" + as_csv(separator="|"),
    "byte-order mark": as_csv().encode("utf-8-sig"),
    "gzip": gzip.compress(as_csv().encode(), mtime=0),
    "UTF-16": as_csv(separator="\t").encode("utf-16"),
    "Windows-1252": as_csv().encode("cp1252"),
    "decimal commas": as_csv(
        separator=";",
        income=["1.234,5", "-20,25", "1.000.000", "7"],
        share=["0,05", "-", "0,125", "1"],
    ),
    "currency": as_csv(income=["$1,234.50", "($20.25)", "$1,000,000", "$7"]),
    "spaces in numbers": as_csv(income=["1\u00a0234.5", "\u221220.25", "1'000'000", "７"]),
    "percent": as_csv(share=["5%", "?", "12.5 %", "100%"]),
    "day first": as_csv(opened=["31/01/2024", "01/02/2024", "05/12/2023", "04/03/2024"]),
    "month first": as_csv(opened=["1/31/24", "2/1/24", "12/5/23", "3/4/24"]),
    "month names": as_csv(opened=["31 Jan 2024", "Feb 1, 2024", "05-Dec-23", "4 March 2024"]),
    "case and spaces": as_csv(region=[" None", "I\u0302le de Re\u0301", "North ", "NORTH"]),
    "titles": "Report\nMade by:,me\n\n" + as_csv(),
    "group names": as_csv([["", "Case", "Money", "Money", ""], *ROWS]),
    "units": as_csv([ROWS[0], ["", "", "EUR", "%", ""], *ROWS[1:]]),
    "empty rows": as_csv([*ROWS[:2], [], [""] * 5, ROWS[0], *ROWS[2:], [""] * 5]),
    "total and footnote": as_csv([*ROWS, ["Total", "", "1001221", "", ""], [], ["From our books"]]),
    "trailing separators": as_csv(end=",\n"),
}


@pytest.mark.parametrize("name", SAME)
def test_same_as_the_clean_file(path, name):
    table = read(path, SAME[name])
    pd.testing.assert_frame_equal(table, CLEAN)
    silent = name in (
        "clean",
        "gzip",
        "old Mac line ends",
        "byte-order mark",
        "spaces in numbers",
        "trailing separators",
    )
    assert bool(table.attrs["notes"]) != silent


PLACES = {
    "cp1250": ["Gdańsk", "Łódź", "Kraków", "Poznań", "Wrocław", "Białystok"],
    "cp1251": ["Москва", "Казань", "Самара", "Пермь", "Воронеж", "Тверь"],
    "cp1252": ["Köln", "München", "Düsseldorf", "Gießen", "Nürnberg", "Lübeck"],
    "cp1257": ["Šiauliai", "Rīga", "Panevėžys", "Liepāja", "Jūrmala", "Klaipėda"],
    "cp874": ["เชียงใหม่", "ภูเก็ต", "ขอนแก่น", "นครราชสีมา"],
    "cp932": ["東京", "大阪", "さいたま", "名古屋", "つくば", "札幌"],
}


@pytest.mark.parametrize("encoding", PLACES)
def test_a_code_page_is_guessed_and_the_guess_is_named(path, encoding):
    content = as_csv([["town", "n"], *([town, 1] for town in PLACES[encoding])]).encode(encoding)
    with pytest.warns(rung.RungWarning, match=f"not UTF-8.*{PLACES[encoding][0][:3]}.*encoding="):
        assert list(read(path, content)["town"]) == PLACES[encoding]
    assert not read(path, content, encoding=encoding).attrs["notes"]


def among_numbers(name, cells):
    numbers = np.random.default_rng(0).normal(50, 20, (200, 8)).round(2).tolist()
    header = ["age", "income", "debt", "height", "weight", "score", "rate", "total", name]
    return as_csv([header, *([*row, cells[n % len(cells)]] for n, row in enumerate(numbers))])


@pytest.mark.parametrize("encoding", PLACES)
def test_numbers_do_not_sway_the_guess_of_a_code_page(path, encoding):
    table = read(path, among_numbers("town", PLACES[encoding]).encode(encoding))
    assert set(table["town"]) == set(PLACES[encoding])


@pytest.mark.parametrize("name", ["Größe", "Temp °C", "price (£)", "durée"])
def test_one_word_among_numbers_shows_the_western_code_page(path, name):
    assert read(path, among_numbers(name, [3]).encode("cp1252")).columns[-1] == name


@pytest.mark.parametrize("encoding", ["cp1250", "cp1251", "cp1252", "cp874"])
def test_prices_in_pounds_are_numbers_whichever_code_page_is_guessed(path, encoding):
    content = among_numbers("price", ["£5.10", "£12.00"]).encode("cp1252")
    assert set(read(path, content, encoding=encoding)["price"]) == {5.1, 12}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1251"])
@pytest.mark.parametrize(("n_plain", "n_times"), [(0, 3000), (203, 3000), (80_000, 1)])
def test_letters_are_read_though_they_begin_late(path, encoding, n_plain, n_times):
    towns = ["x"] * n_plain + PLACES["cp1251"] * n_times
    content = as_csv([["town", "n"], *([town, 1] for town in towns)]).encode(encoding)
    assert list(read(path, content)["town"]) == towns


@pytest.mark.parametrize("name", ["n", "no"])
def test_no_letter_of_a_large_file_is_cut_in_two(path, name):
    """One of the two names puts any given byte in the middle of a letter."""
    table = read(path, f"town,{name}\r" + f"{'Москва' * 20},1\r" * 10_000)
    assert set(table["town"]) == {"Москва" * 20}


@pytest.mark.parametrize("n_plain", [3, 80_000])
def test_a_lone_pound_sign(path, n_plain):
    rows = [["note", "price"], *[["none", 1]] * n_plain, ["cost £5", 2]]
    assert read(path, as_csv(rows).encode("cp1252"))["note"][n_plain] == "cost £5"
    prices = as_csv([rows[0], *(["none", f"£{n}.50"] for n in range(50))]).encode("cp1252")
    assert read(path, prices)["price"][7] == 7.5


@given(st.text(st.characters(categories=["L", "Sc"]), min_size=1, max_size=6))
def test_utf_8_is_never_taken_for_another_encoding(path, word):
    table = read(path, f"a,b\nw{word}w,1\n", text=["a"])
    assert table["a"][0] == unicodedata.normalize("NFC", f"w{word}w") and not table.attrs["notes"]


@given(st.text(st.characters(categories=["L", "Sc"]), min_size=1, max_size=6))
def test_utf_16_is_read_whatever_its_letters(path, word):
    table = read(path, f"a,b\nw{word}w,1\n".encode("utf-16"), text=["a"])
    assert table["a"][0] == unicodedata.normalize("NFC", f"w{word}w")


def test_workbook_and_parquet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Some notes"])
    sheet = book.create_sheet("Data")
    for row in [
        ["Title"],
        [],
        ROWS[0],
        *CLEAN.astype(object).where(CLEAN.notna(), None).to_numpy(),
    ]:
        sheet.append([None, *row])
    book.save(tmp_path / "t.xlsx")
    CLEAN.to_parquet(tmp_path / "t.parquet")
    for name in ("t.xlsx", "t.parquet"):
        pd.testing.assert_frame_equal(rung.read_table(tmp_path / name), CLEAN)
    with pytest.raises(rung.RungError, match="Did you mean 'Data'"):
        rung.read_table(tmp_path / "t.xlsx", sheet="Date")


@pytest.mark.parametrize(
    ("content", "message", "option", "expected"),
    [
        ("a;b\n1.234;x\n2.500;y\n", "line 2.*decimal=", {"decimal": ","}, 1234),
        ("a\tb\n1,234\tx\n2\ty\n", "line 2.*decimal=", {"decimal": ","}, 1.234),
        (
            "a,b\n01/02/2024,x\n",
            "line 2.*dates=",
            {"dates": "day-first"},
            pd.Timestamp("2024-02-01"),
        ),
        ("a,b\n1,x\n2,y\n3,x\nabout 4,y\n", "line 5.*missing=.*text=", {"missing": "about 4"}, 1),
        ("a,b\n1,x\n2,y\n3,x\n4+,y\n", "line 5.*text=", {"text": ["a"]}, "1"),
        ("1,2\n3,4\n", "no header.*header_row=", {"header_row": 1}, 3),
    ],
)
def test_an_ambiguity_names_the_option_that_settles_it(path, content, message, option, expected):
    with pytest.raises(rung.RungError, match=message):
        read(path, content)
    assert read(path, content, **option).iloc[0, 0] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("a,a\n1,2\n", "more than once"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "Line 3 has 2 fields"),
        ('a,b\n1,"x\n2,y\n', "Line 2.*quotation"),
        ("a,b\n1,x\ninf,y\n", "line 3.*finite"),
        ("a,b\n$1,x\n€2,y\n", "mixes units"),
        pytest.param(gzip.compress(as_csv().encode(), mtime=0)[:-9], "be unpacked", id="gzip"),
        (b"PK\x03\x04 cut short", "workbook"),
        (b"PAR1 cut short", "damaged"),
    ],
)
def test_broken_files(path, content, message):
    with pytest.raises(rung.RungError, match=message):
        read(path, content)


def test_labels_that_look_like_something_else(path):
    table = read(path, "doors,place,kind\n2,39_38,none\n4,37_43,-\n5more,1_2,Total\n5more,1_2,x\n")
    assert (
        table.iloc[0].tolist() == ["2", "39_38", "none"]
        and table["kind"][1] == "-"
        and len(table) == 4
    )


@expecting("There are more columns")
def test_a_file_is_read_by_the_types_of_the_model(path):
    x = CLEAN.assign(code=["1", "2", "x", "NA"], share=[5, 10, 20, 90], flag=[True, False] * 2)
    model = rung.OrdinalLinear().fit(x, [0, 1, 0, 1])
    content = (
        "FLAG,Code,Opened,income,share,region\nTRUE,1.0,45322,,12%,north\nfalse,NA,45323,,3%,NONE\n"
    )
    table = read(path, content, model=model)
    assert table[["code", "share", "region", "flag"]].to_numpy().tolist() == [
        ["1", 12, "North", 1],
        ["NA", 3, "None", 0],
    ]
    assert table["opened"][0] == pd.Timestamp("2024-01-31")


def test_limits(path, tmp_path, monkeypatch):
    with pytest.raises(rung.RungError, match="10,001 columns"):
        read(path, ",".join(f"c{i}" for i in range(10_001)) + "\n" + "1," * 10_000 + "1\n")
    book = openpyxl.Workbook()
    book.active["XFD1048576"] = "stray"
    book.save(tmp_path / "wide.xlsx")
    with pytest.raises(rung.RungError, match="stray cells"):
        rung.read_table(tmp_path / "wide.xlsx")
    monkeypatch.setattr(workbooks, "MAX_UNPACKED_BYTES", 10**5)
    with zipfile.ZipFile(tmp_path / "bomb.xlsx", "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr("content.xml", " " * 10**6)
    with pytest.raises(rung.RungError, match="unpack"):
        rung.read_table(tmp_path / "bomb.xlsx")
    monkeypatch.setattr(reading, "MAX_FILE_BYTES", 10)
    with pytest.raises(rung.RungError, match="limit"):
        read(path, as_csv())


@given(
    st.decimals(-(10**9), 10**9, places=2),
    st.sampled_from([",.", ".,", " ,", "'."]),
    st.sampled_from(["{}", "€ {}", "{} EUR"]),
)
def test_any_written_number_reads_back(value, marks, form):
    text = f"{value:,}".translate({ord(","): marks[0], ord("."): marks[1]})
    assert parse_number(form.format(text), marks[1])[0] == float(value)


WORDS = st.text(st.sampled_from('xyzé ,;"\n|'), max_size=5).map(lambda text: f"w{text}w")


@given(
    st.lists(
        st.tuples(st.floats(allow_nan=False, allow_infinity=False), WORDS), min_size=1, max_size=12
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_table_reads_back(path, rows, separator, encoding):
    content = as_csv([("number", "text"), (0.5, "w"), *rows], separator).encode(encoding)
    table = read(path, content, text=["text"])
    assert list(table.itertuples(index=False, name=None))[1:] == rows


DAMAGE = st.binary(max_size=3) | st.sampled_from([b'"', b"\n", b",", b"%", b"1e999"])


@given(
    st.sampled_from(list(SAME)),
    st.lists(
        st.tuples(
            st.floats(0, 1),
            st.integers(0, 9),
            DAMAGE,
        ),
        max_size=4,
    ),
)
def test_any_damage_gives_a_table_or_a_clear_error(path, name, edits):
    content = SAME[name] if isinstance(SAME[name], bytes) else SAME[name].encode()
    for place, size, new in edits:
        at = int(place * len(content))
        content = content[:at] + new + content[at + size :]
    try:
        table = read(path, content)
    except rung.RungError as error:
        assert re.search(r"[Ll]ine \d|[Cc]olumn|table\.csv|header|no rows", str(error))
        return
    assert table.columns.is_unique and not np.isinf(table.select_dtypes("number")).any(axis=None)


@given(st.integers(1, 12), st.integers(0, 60), st.integers(0, 9), DAMAGE)
def test_damage_to_one_line_loses_and_changes_no_other_row(path, line, at, size, new):
    rows = [[f"id{i}", i + 0.5, ["north", "south"][i % 2], 3 * i] for i in range(14)]
    lines = as_csv([["id", "debt", "region", "age"], *rows]).encode().splitlines()
    at %= len(lines[line])
    lines[line] = lines[line][:at] + new + lines[line][at + size :]
    try:
        table = read(path, b"\n".join(lines))
    except rung.RungError as error:
        assert re.search(rf"[Ll]ine ({line + 1}|{line + 2})\b|encoding=", str(error))
        return
    del rows[line - 1]
    found = table.to_numpy().tolist()
    assert all(row in found for row in rows) and len(found) == 14


@pytest.mark.parametrize(
    ("content", "options", "first_column"),
    [
        ("a,b\n-999.0,x\n2,y\n", {"missing": [-999]}, [np.nan, 2]),
        ("a,b\nNA,1\nEU,2\n", {"text": ["a"]}, ["NA", "EU"]),
        ("a,b\n007,1\n-,2\n345,3\n", {}, ["007", "-", "345"]),
        ("a,b\n9007199254740993,1\n12,2\n", {}, ["9007199254740993", "12"]),
        ("a,b\n01.02.2024,1\n", {"dates": "month-first"}, np.array(["2024-01-02"], "M8[us]")),
        ("a,b\n20,dent\n30,dent\n21,total loss\n", {}, [20, 30, 21]),
        ("a,b\nx,1\ny,3\nAverage,2\n", {}, ["x", "y"]),
        ("a,b\naverage,1\ngood,3\naverage,2\n", {}, ["average", "good", "average"]),
        ("a,b,c\n1,2,3\n4,5,6\nSource: a survey,,\n", {}, [1, 4]),
        ("a,b\nunknown,p\n20,q\n21,r\n22,q\n", {"missing": "unknown"}, [np.nan, 20, 21, 22]),
        (",,a,b\ng,1,2,3\nh,2,3,4\n", {}, ["g", "h"]),
        ("c\na\nc\nb\n", {}, ["a", "c", "b"]),
        ("a\n1,5\n2\n", {}, [1.5, 2]),
        ("a,b\n1,\x1b[31mx\n", {}, [1]),
        ('a,b\n"x" ,1\n', {}, ["x"]),
    ],
)
def test_rows_and_values_that_are_easily_lost(path, content, options, first_column):
    pd.testing.assert_series_equal(
        read(path, content, **options).iloc[:, 0], pd.Series(first_column), check_names=False
    )


def test_a_list_does_not_set_the_decimal_mark_of_other_columns(path):
    with pytest.raises(rung.RungError, match="'45,000'.*decimal="):
        read(path, 'ticked,salary\n"1,2","45,000"\n"2,3","52,500"\n')


def test_a_model_remembers_percent_signs_and_the_order_of_dates(path):
    x = read(path, "growth,day\n30%,25/01/2024\n400%,02/03/2024\n")
    table = read(path, "growth,day\n1%,05/02/2024\n", model=rung.OrdinalLinear().fit(x, [0, 1]))
    assert table.iloc[0].tolist() == [0.01, pd.Timestamp("2024-02-05")]


def test_typed_cells_read_as_their_text_would(tmp_path):
    order = pd.Categorical(["low", "high"], ["low", "high"], ordered=True)
    typed = {"flag": [True, False], "amount": [Decimal("0.25"), Decimal("-999")], "grade": order}
    pd.DataFrame(typed).to_parquet(tmp_path / "t.parquet")
    book = openpyxl.Workbook()
    for row in [["flag", "amount", "site"], [True, 0.25, "A"], [False, -999, None]]:
        book.active.append(row)
    book.active.merge_cells("C2:C3")
    book.save(tmp_path / "t.xlsx")
    parquet, workbook = (
        rung.read_table(tmp_path / name, missing="-999") for name in ("t.parquet", "t.xlsx")
    )
    for table in (parquet, workbook):
        pd.testing.assert_frame_equal(
            table.iloc[:, :2], pd.DataFrame({"flag": ["True", "False"], "amount": [0.25, np.nan]})
        )
    assert list(parquet["grade"].cat.categories) == ["low", "high"] and list(workbook["site"]) == [
        "A",
        "A",
    ]
