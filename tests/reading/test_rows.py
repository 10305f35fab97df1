"""Which rows are cases, and which are the header, titles or footnotes."""

import io
from pathlib import Path

import pandas as pd
import pytest

import rung

TRAINING = "age,score,region\n30,2.5,north\n70,8,south\n50,5,average\n"
HEADER, CASES = "id,age,score,region\n", "a,30,2,north\nb,70,8,south\nc,50,5,north\n"


@pytest.fixture
def scored_lines(rung_command, fitted_on):
    fitted_on(TRAINING).save("m.rung")

    def score(content, *more):
        Path("new.csv").write_text(content)
        result = rung_command("predict m.rung new.csv --line-numbers", *more)
        lines = list(pd.read_csv(io.StringIO(result.out))["line"]) if result.out else None
        return lines, result.err

    return score


@pytest.mark.slow
@pytest.mark.libraries
@pytest.mark.parametrize(
    "row",
    [
        ",,,",
        "d,,,",
        "Ann Lee,,,",
        "-,-,-,-",
        "Total,30,2,north",
        "Total,31,2,",
        "Mean,20,3,",
        ",,,average",
        "x,unknown,unknown,west",
        ",unknown,unknown,",
        "Note: 1,30,2,north",
        "Smith & Sons Co. Ltd.,,,",
        ",,,Did not attend. Call again.",
    ],
)
@pytest.mark.parametrize("last", [False, True])
def test_a_row_that_could_be_a_case_is_scored(scored_lines, row, last):
    content = HEADER + (f"{CASES}{row}\n" if last else f"{row}\n{CASES}")
    assert scored_lines(content, "--missing", "unknown")[0] == [2, 3, 4, 5]


@pytest.mark.parametrize(
    ("content", "lines", "named"),
    [
        (HEADER + CASES + "Total,150,15,\n", [2, 3, 4], "line 5"),
        (HEADER + CASES + ",,,\nAverage,50,5.0,\n", [2, 3, 4], "lines 5 to 6"),
        (HEADER + CASES + "Note: a, b, c and d, are invented\n", [2, 3, 4], "line 5"),
        (HEADER + CASES + ",,,\nNotes,,,\nInvented,,,\n,,,\n", [2, 3, 4], "lines 5 to 8"),
        (HEADER + CASES + "\n" + "(1) a note\n" * 30, [2, 3, 4], "lines 5 to 35"),
        (HEADER + CASES + "d,,,\n\n* rounded up\n", [2, 3, 4, 5], "lines 6 to 7"),
        (HEADER + CASES + "Total (n=3),150,-,All\n", [2, 3, 4], "line 5"),
        (HEADER + CASES + ",,,\nSource:,Our books,,\n", [2, 3, 4], "lines 5 to 6"),
        (HEADER + ",years,points,\n" + CASES, [3, 4, 5], "line 2"),
        (HEADER + "\n" + CASES + "\n\n" + CASES, [3, 4, 5, 8, 9, 10], "lines 2, 6 to 7"),
        (HEADER + CASES + '\ufeff"id",age,score,region\n' + CASES, [2, 3, 4, 6, 7, 8], "line 5"),
        ("Loans\n" + HEADER + '"a\nb",1,2,north\nc,1,2,south\n', [3, 5], "line 1"),
    ],
)
def test_whatever_is_skipped_is_named_by_line(scored_lines, content, lines, named):
    found, said = scored_lines(content)
    assert found == lines and any("Skipped" in n and f": {named}" in n for n in said.splitlines())


@pytest.mark.parametrize(
    ("content", "cure"),
    [
        (HEADER + "x,unknown,unknown,west\n" + CASES, "--missing 'unknown'"),
        (HEADER + ",tbc,pending,\n" + CASES, "--missing 'tbc'"),
        ("id;age;score;region\n1;30;5;north;x\n2;70;4;south;\n", "Line 2 has 5 fields"),
        (HEADER + "Name,Age,Points,Place\n" + CASES, "--skip-rows"),
        (HEADER + CASES + "d,30\n", "Line 5 has 2 fields"),
        (HEADER + CASES + "Ann Lee,30,2\n", "Line 5 has 3 fields"),
        ("age,age,score,region\n1,2,3,north\n", "more than once"),
    ],
)
def test_a_doubtful_row_stops_the_scoring(scored_lines, content, cure):
    lines, said = scored_lines(content)
    assert lines is None and cure in said


def test_an_empty_line_is_a_case_of_a_table_with_one_column(read, fitted_on):
    assert len(read("a\n1\n\n2\n", model=fitted_on("a\n1\n5\n"))) == 3


def test_skipped_rows_are_remembered_unless_they_could_be_cases(read, fitted_on):
    content = "a,b\nIs it red?,Is it big?\nyes,no\nno,yes\n"
    assert len(read(content)) == 3 and len(read(content, skip_rows=1)) == 2
    assert len(read(content, model=fitted_on(content, skip_rows=1))) == 2
    tried = "a,b\nyes,no\nyes,no\nno,yes\n"
    assert len(read(tried, model=fitted_on(tried, skip_rows=1))) == 3


def test_repeated_names_matter_only_where_they_are_used(scored_lines, rung_command):
    assert scored_lines("age,score,region,note,note\n1,2,north,a,b\n")[0] == [2]
    Path("t.csv").write_text("a,note,note,y\n" + "1,p,q,1\n2,r,s,2\n" * 2)
    fit = "fit t.csv --target y --model linear"
    assert (
        "more than once" in rung_command(fit).err and not rung_command(f"{fit} --drop note").status
    )


IDS = '"{""ImportId"":""QID1""}","{""ImportId"":""QID2""}"\n'
ANSWERS = "yes,no\nno,no\nyes,yes\n"


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("Q1,Q2\nRed,Big\n" + IDS + ANSWERS, ["Q1", "Q2"]),
        ("Q1,Q1\nRed,Big\n" + IDS + ANSWERS, ["Q1 (column 1)", "Q1 (column 2)"]),
        ("Q1,Q2\nIs it red?,It is big\n" + ANSWERS, ["Q1", "Q2"]),
        ("Q1,Q2\n" + ANSWERS, ["Q1", "Q2"]),
        ("StartDate,Q1\nDate de début,Age\n" + "2024-01-01,yes\n" * 3, ["StartDate", "Q1"]),
        ("Q1,Q2\nNot at all likely,Not at all big\nyes,no\nno,no\n", ["Q1", "Q2"]),
        ("Name,StartDate\nAnn,TBD\nBo,soon\nCy,never\n", ["Name", "StartDate"]),
        ("arm,a,b\nA,Response,Response\nB,Stable,Death\nB,Worse,Death\n", ["arm", "a", "b"]),
        ("Exported;today\nid;x;y\n1;2;a\n2;3;b\n3;4;a\n", ["id", "x", "y"]),
        ('"Survey"\n"x","y"\n1,a\n2,b\n3,a\n', ["x", "y"]),
        ("Red?,Big?\nResponse,Response\n" + ANSWERS, ["Red?", "Big?"]),
        ("first,second\nResponse,Response\nNone,Response\nResponse,None\n", ["first", "second"]),
        (
            "Respondent ID,Use,,Rate,\n,Bus,Train,1,2\n" + "7,Bus,,1,\n" * 3,
            ["Respondent ID", "Use Bus", "Use Train", "Rate 1", "Rate 2"],
        ),
        (
            "site,Before,,After,,y\n,age,size,age,size,\n" + "a,1,2,3,4,5\n" * 3,
            ["site", "Before age", "Before size", "After age", "After size", "y"],
        ),
        (
            "Sales,Sales,Cost,Cost\n2023,2024,2023,2024\n" + "1,2,3,4\n" * 3,
            ["Sales 2023", "Sales 2024", "Cost 2023", "Cost 2024"],
        ),
        ("a,,c\nx,yes,\ny,yes,p\nz,no,p\n", ["a", "(column 2)", "c"]),
        ('"a","b"\n"7",1,2\n"3",1,2\n"x",3,4\n', ["a", "b"]),
        ("a\tb\ng1\t1\t2\ng2\t1\t2\ng3\t3\t4\n", ["a", "b"]),
    ],
)
def test_headers_of_survey_tools_of_two_rows_and_of_r(read, content, names):
    table = read(content)
    assert list(table) == names and len(table) == 3


def test_a_stray_comma_in_every_row_is_not_a_row_name(read):
    with pytest.raises(rung.RungError, match="Line 2 has 3 fields"):
        read("id,price\n1,12,50\n2,9,99\n3,7,25\n")


def test_a_name_after_a_blank_row_and_an_unproven_mean_are_scored(scored_lines):
    assert scored_lines(HEADER + CASES + ",,,\nMary Jones,,,\n")[0] == [2, 3, 4, 5, 6]
    lines, said = scored_lines(HEADER + CASES + "Mean,50,5,\nSD,20,3,\n")
    assert len(lines) == 5 and "'mean', first in line 5, were kept" in said


def test_the_ticked_choices_of_a_survey_are_labels(read):
    lists = '"1,10",1\n"2,4",2\n3,1\n'
    assert list(read("Q1,Q2\nRed,Big\n" + IDS + lists)["Q1"]) == ["1,10", "2,4", "3"]
    assert read("a,b\n" + lists * 9 + '"1,2,3",1\n')["a"][0] == "1,10"
