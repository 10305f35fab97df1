"""What is written is what its name says, and it harms no other file."""

import datetime
import errno
import os
import signal
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from pyarrow.parquet import read_table

from rung.io import reader, writing
from rung.runtime.files import atomic_write

FIT = "fit grades.csv --target grade --order low,mid,high --model linear --out m.rung"
TEXTS = ["=1+1", "007", "http://example.org", "<r><t>x</t></r>", "{=A1}", "a\tb", "1e5"]


@pytest.fixture
def table(rung_command):
    rung_command(FIT)
    return pd.read_csv("grades.csv")


@pytest.mark.slow
@pytest.mark.libraries
@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("p.tsv", pd.read_table),
        ("p.csv.gz", pd.read_csv),
        ("p.TSV.gz", pd.read_table),
        ("p.parquet", pd.read_parquet),
        ("p.xlsx", lambda name: pd.read_excel(name, engine="openpyxl")),
    ],
)
def test_each_kind_holds_the_same_table(table, rung_command, monkeypatch, name, read):
    monkeypatch.setattr(reader, "CHUNK_CELLS", 1)
    table.assign(id=[f"case {row}" for row in table.index]).to_csv("new.csv", index=False)
    for out in ("p.csv", name):
        assert rung_command(f"predict m.rung new.csv --keep id --out {out}").status == 0
    pd.testing.assert_frame_equal(read(name), pd.read_csv("p.csv"), rtol=1e-6)


def test_text_stays_text_in_a_workbook(table, rung_command):
    table[: len(TEXTS)].assign(**{"=id": TEXTS}).to_csv("new.csv", index=False)
    rung_command("predict m.rung new.csv --keep =id --out p.xlsx")
    cells = openpyxl.load_workbook("p.xlsx").active["A"]
    assert [(c.value, c.data_type) for c in cells] == [(text, "s") for text in ["=id", *TEXTS]]


def test_kept_columns_are_as_the_user_sees_them(table, rung_command):
    long = 1234567890123456789
    kept = {
        "long": [Decimal(long), None],
        "whole": pd.array([long, None], "Int64"),
        "single": pd.array([0.1, 2], "float32"),
        "day": [datetime.datetime(2024, 1, 2), datetime.datetime(2024, 1, 2, 3)],
    }
    table[:2].assign(**kept).to_parquet("new.parquet")
    predict = f"predict m.rung new.parquet --keep {','.join(kept)}"
    _, first, second, _ = rung_command(predict).out.split("\n")
    assert first.startswith(f"{long},{long},0.1,2024-01-02,")
    assert second.startswith(",,2,2024-01-02 03:00:00,")
    rung_command(f"{predict} --out p.xlsx"), rung_command(f"{predict} --out p.parquet")
    cells = openpyxl.load_workbook("p.xlsx").active[2]
    assert [cell.value for cell in cells[:3]] == [str(long), str(long), 0.1]
    again, given = (read_table(name, columns=list(kept)) for name in ("p.parquet", "new.parquet"))
    assert again.equals(given)
    table[:2].assign(month=pd.period_range("2024-01", periods=2, freq="M")).to_parquet(
        "new.parquet"
    )
    assert rung_command("predict m.rung new.parquet --keep month --out p.parquet").status == 0


def test_kept_amounts_and_dates_stay_so_in_a_workbook(table, rung_command):
    kept = {"amount": [12.5, 12.25], "day": [datetime.datetime(2024, 1, 2)] * 2}
    with pd.ExcelWriter("new.xlsx", engine="openpyxl") as book:
        pd.DataFrame(kept).join(table).to_excel(book, sheet_name="new", index=False)
        book.sheets["new"]["A2"].number_format = "0.00"
    rung_command("predict m.rung new.xlsx --keep amount,day --out p.xlsx")
    assert pd.read_excel("p.xlsx", engine="openpyxl")[list(kept)].to_dict("list") == kept
    assert openpyxl.load_workbook("p.xlsx").active["A2"].number_format == "0.00"


def test_too_many_rows_for_a_sheet_write_nothing(table, rung_command, monkeypatch):
    monkeypatch.setattr(writing, "MAX_SHEET_ROWS", 150)
    assert "at most 150 rows" in rung_command("predict m.rung grades.csv --out p.xlsx").err
    assert sorted(os.listdir()) == ["grades.csv", "m.rung"]  # noqa: PTH208


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{FIT} --costs costs.csv --out costs.csv", "overwrite"),
        (f"{FIT} --costs costs.csv --report costs.csv", "overwrite"),
        ("compare grades.csv --target grade --costs costs.csv --out costs.csv", "overwrite"),
        ("predict m.rung grades.csv --out link.csv", "overwrite"),
        ("predict m.rung grades.csv --out locked.csv", "read-only"),
        ("predict m.rung grades.csv --out p.ods", "cannot write p.ods"),
        ("predict m.rung grades.csv --out p.xlsx.gz", "cannot write p.xlsx.gz"),
    ],
)
def test_no_input_or_read_only_file_is_overwritten(rung_command, line, message):
    for name in ("costs.csv", "locked.csv"):
        Path(name).write_text("label,price\nhigh,9\n")
    Path("locked.csv").chmod(0o444)
    os.link("grades.csv", "link.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = rung_command(line)
    assert result.status == 2 and message in result.err
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.slow
@pytest.mark.libraries
@pytest.mark.parametrize("name", ["p.csv", "p.csv.gz", "p.parquet", "p.xlsx"])
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_full_disk_is_named_and_the_old_file_stays(table, rung_command, name):
    resource = pytest.importorskip("resource")
    Path(name).write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        result = rung_command(f"predict m.rung grades.csv --out {name}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.status == 2 and "Cannot write" in result.err and name in result.err
    assert Path(name).read_text() == "old" and not list(Path().glob(".*.part"))


def test_a_full_disk_is_still_an_os_error(tmp_path):
    with pytest.raises(OSError, match="m.rung") as caught, atomic_write(tmp_path / "m.rung"):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert caught.value.errno == errno.ENOSPC


def test_sigterm_leaves_no_part_file(tmp_path):
    program = (
        "import sys, time; from rung.runtime import files\n"
        "with files.atomic_write('p.csv'), files.scratch_folder():\n"
        "    print(flush=True); time.sleep(60)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
    ) as child:
        child.stdout.readline()
        assert len(list(tmp_path.iterdir())) == 2
        child.terminate()
    assert child.returncode == -signal.SIGTERM and not list(tmp_path.iterdir())
