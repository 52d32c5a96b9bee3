import io
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import marblr as mb
from marblr.files import design
from marblr.files.tables import read_table

CLEAN = """time,score,outcome,age,site
2024-01-05,0.25,0,61.5,North
2024-01-05,0.5,1,70,South
2024-01-05,0.125,0,1200,North
2024-02-20,0.75,1,-3,East
"""


def read(tmp_path, text, **options):
    path = tmp_path / "risks.csv"
    path.write_bytes(text.encode())
    return mb.read_stream(path, **{"covariates": ["age", "site"], **options})


def dated(first, second):
    return CLEAN.replace("2024-01-05", first).replace("2024-02-20", second)


def assert_clean(stream):
    logits = np.log([1 / 3, 1, 1 / 7, 3])
    expected = np.column_stack([[1] * 4, logits, [61.5, 70, 1200, -3], [0, 0, 0, 1], [0, 1, 0, 0]])
    np.testing.assert_allclose(stream.features, expected, atol=1e-15)
    assert list(stream.outcomes) == [0, 1, 0, 1]
    assert list(stream.labels.astype("M8[D]").astype(str)) == ["2024-01-05", "2024-02-20"]


VARIANTS = {
    "clean": CLEAN,
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "grouped with points": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "grouped with commas": CLEAN.replace("1200", '"1,200"'),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "byte-order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "header case": CLEAN.replace("time,score", " Time , SCORE"),
    "empty rows": CLEAN.replace("South\n", "South\n\n,,,,\n  \n"),
    "title": "Risks, by score\nExported,2024-03-01\n\n" + CLEAN,
    "quoted notes": CLEAN.replace("\n", ',"seen\nok; fine\nbp; hr\nok; done"\n'),
    "words": CLEAN.replace(",0,", ",No,").replace(",1,", ",TRUE,"),
    "float outcomes": CLEAN.replace(",0,", ",0.0,").replace(",1,", ",1.0,"),
    "level case": CLEAN.replace("1200,North", "1200, NORTH"),
    "day first": dated("05/01/2024", "20/02/2024"),
    "month first": dated("1/5/24", "2/20/24"),
    "day first with times": dated("05.01.2024 0:00", "20.02.2024 00:00"),
    "month names": dated("5 Jan 2024", "20-Feb-24"),
    "digits only": dated("20240105", "20240220"),
    "time zones": dated("2024-01-05T01:00+01:00", "2024-02-20T00:00Z"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, name):
    assert_clean(read(tmp_path, VARIANTS[name]))


def test_workbooks_parquet_and_frames_read_as_the_clean_file(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN)
    frame = pd.read_csv(tmp_path / "a.csv", parse_dates=["time"]).astype({"outcome": bool})
    frame.set_index("time").to_parquet(tmp_path / "a.parquet")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"about": ["A cover sheet"]}).to_excel(book, sheet_name="About")
        frame.to_excel(book, sheet_name="Data", startrow=3, startcol=1, index=False)
    for source in (frame, frame.set_index("time"), tmp_path / "a.parquet", tmp_path / "a.xlsx"):
        stream = mb.read_stream(source, covariates=["age", "site"])
        assert_clean(stream)
        assert stream.coef_names[2:] == ("age", "site[East]", "site[South]")

    with pd.ExcelWriter(tmp_path / "a.xlsx", mode="a") as book:
        frame.head(2).to_excel(book, sheet_name="Draft")
    with pytest.raises(ValueError, match="--sheet"):
        mb.read_stream(tmp_path / "a.xlsx")
    assert mb.read_stream(tmp_path / "a.xlsx", sheet="draft").n_rows == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace(",1,", ",2,").replace(",0,", ",1,"), "row 3, column 'outcome'.*1/2"),
        (CLEAN.replace(",1,70", ",maybe,70"), "row 3, column 'outcome': 'maybe'"),
        (CLEAN.replace(",1,70", ",,70"), "row 3, column 'outcome'.*missing"),
        ("\n\n" + CLEAN.replace("0.75", "75"), "row 7, column 'score': '75'.*100"),
        (CLEAN.replace("0.75", "-1.1"), "row 5, column 'score'.*logits"),
        (CLEAN.replace("5,", "5%,").replace("05%", "05"), "row 2, column 'score'.*percentage"),
        (CLEAN.replace("0.5,", ","), "row 3, column 'score'.*missing"),
        (CLEAN.replace("70", "NA"), "row 3, column 'age'.*missing"),
        (CLEAN.replace("70", "old"), "row 3, column 'age'.*--category"),
        (CLEAN.replace("South", ""), "row 3, column 'site'.*missing"),
        (CLEAN.replace("0.5,", "0,5,"), "row 3: there are more cells"),
        (CLEAN.replace("South", '"South'), "row 3: check the quotes"),
        pytest.param('a,b\n1,"' + ("x" * 9000 + "\n") * 20, "row 2: check the quotes", id="open"),
        (CLEAN.replace("0.5,", '"0,5",'), "row 3, column 'score'.*one mark"),
        (CLEAN.replace("score", "risk"), "no column 'score'.*'risk'.*--score"),
        (CLEAN.replace("site", "score"), "2 columns named 'score'"),
        (dated("05/01/2024", "10/02/2024"), "row 2.*--date-order"),
        (dated("25/01/2024", "02/20/2024"), "row 5.*month first"),
        (dated("2024-01-05", "2024-13-02"), "row 5.*not a date"),
        (dated("2024-01-05", "March"), "row 5.*not a date"),
        (CLEAN.splitlines()[0], "no rows"),
        ("", "empty"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


def test_a_stated_date_order_settles_it(tmp_path):
    text = dated("05/01/2024", "02/03/2024")
    assert read(tmp_path, text, date_order="day-first").batch_index[0] == 0
    assert read(tmp_path, text, date_order="month-first").batch_index[0] == 1


def test_a_comma_that_reads_both_ways_is_refused():
    with pytest.raises(ValueError, match="decimal or a thousands comma"):
        read_table(pd.DataFrame({"x": ["1,234", "5,678"]})).numbers("x")


def test_periods_need_dates_and_weeks_start_on_monday(tmp_path):
    weeks = read(tmp_path, dated("2024-01-07", "2024-01-08"), period="week").labels
    assert list(weeks.astype("M8[D]").astype(str)) == ["2024-01-01", "2024-01-08"]
    assert list(read(tmp_path, dated("1999", "1998")).labels) == [1998, 1999]
    with pytest.raises(ValueError, match="need dates"):
        read(tmp_path, dated("1", "2"), period="month")


def test_certain_scores_are_clipped_and_counted(tmp_path):
    stream = read(tmp_path, CLEAN.replace("0.25", "0").replace("0.75", "1"))
    assert stream.clipped == 2
    np.testing.assert_allclose(stream.features[[0, 3], 1], np.log(99_999) * np.array([-1, 1]))


@pytest.mark.parametrize(
    ("text", "names", "values"),
    [
        ("1.5e+00\n2\n\n3\n", ["column 1"], [1.5, 2, 3]),
        ("NA\n2\n3\n", ["column 1"], [np.nan, 2, 3]),
        ('level\n1\n""\n3\n', ["level"], [1, np.nan, 3]),
        ("level\n1,5\n2\n3,25\n", ["level"], [1.5, 2, 3.25]),
        ("A title\n\nday,level\nMon,1\nTue,\nWed,3\n", ["day", "level"], [1, np.nan, 3]),
    ],
)
def test_a_header_is_found_with_no_names_to_go_by(tmp_path, text, names, values):
    (tmp_path / "a.txt").write_text(text)
    table = read_table(tmp_path / "a.txt")
    assert table.columns == names
    np.testing.assert_array_equal(table.numbers(names[-1], allow_missing=True), values)


def test_input_past_a_limit_is_refused(tmp_path):
    n = design.MAX_LEVELS + 1
    frame = pd.DataFrame({"time": 0, "score": 0.5, "outcome": 1, "id": range(n)})
    with pytest.raises(ValueError, match=f"{n} levels"):
        mb.read_stream(frame, categories="id")
    wide = frame.assign(a=frame["id"] % 99, b=frame["id"] % 98, c=frame["id"] % 97)
    with pytest.raises(ValueError, match="features, and the limit is 500"):
        mb.read_stream(wide, subgroups=["a", "b", "c"])
    (tmp_path / "a.csv").write_text(CLEAN)
    with pytest.raises(ValueError, match="more than 3 rows"):
        read_table(tmp_path / "a.csv", most_rows=3)


def test_too_many_rows_are_refused_unread_but_empty_and_quoted_lines_do_not_count(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"a,b\n" + b"1,2\n" * 200 + b"\xff")
    with pytest.raises(ValueError, match="more than 5 rows"):
        read_table(tmp_path / "a.csv", most_rows=5)
    (tmp_path / "a.csv").write_text('a,b\n1,"' + "line\n" * 200 + '"\n' + ",\r\n" * 200)
    assert len(read_table(tmp_path / "a.csv", most_rows=5)) == 1


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_read_only_when_it_is_named(tmp_path, encoding):
    text = "\ufeff" * encoding.endswith("le") + CLEAN.replace("South", "Süd")
    (tmp_path / "a.csv").write_text(text, encoding)
    with pytest.raises(ValueError, match="--encoding"):
        mb.read_stream(tmp_path / "a.csv")
    stream = mb.read_stream(tmp_path / "a.csv", covariates="site", encoding=encoding)
    assert stream.coef_names[-1] == "site[Süd]"
    with pytest.raises(ValueError, match="no encoding 'ansi-ish'"):
        mb.read_stream(tmp_path / "a.csv", encoding="ansi-ish")


def test_stata_sas_and_parquet_folders_read_as_the_clean_file(tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN), parse_dates=["time"])
    labels = {"outcome": {0: "alive", 1: "dead"}, "site": {1: "North", 2: "South", 3: "East"}}
    frame.assign(site=[1, 2, 1, 3]).to_stata(
        tmp_path / "a.dta", convert_dates={"time": "td"}, value_labels=labels, write_index=False
    )
    frame.assign(part=[1, 1, 1, 2]).to_parquet(tmp_path / "parts", partition_cols=["part"])
    for source in (tmp_path / "a.dta", tmp_path / "parts", Path(__file__).with_name("clean.xpt")):
        assert_clean(mb.read_stream(source, covariates=["age", "site"]))
    for name in ("a.dta", "a.sas7bdat", "a.xpt", "a.parquet", "a.xlsx"):
        (tmp_path / name).write_text(CLEAN)
        with pytest.raises(ValueError, match=f"{name} cannot be read as"):
            read_table(tmp_path / name)


@pytest.mark.parametrize("column", ["outcome", "site", "age", "time"])
def test_an_error_cell_is_refused_where_its_column_is_used(tmp_path, column):
    frame = pd.read_csv(io.StringIO(CLEAN)).astype(object).assign(unused="#REF!")
    frame.loc[1, column] = "#VALUE!"
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    with pytest.raises(ValueError, match=f"row 3, column '{column}': '#VALUE!' is a spreadsheet"):
        mb.revise(tmp_path / "a.xlsx", covariates=["age", "site"])


def test_the_sheet_with_data_is_chosen_and_the_others_are_not_laid_out(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["B2"], book.active["XFD100000"] = "Notes", 2024, "stray"
    data = book.create_sheet("Data")
    for row in [["level"], [3.5], [1], [4]]:
        data.append(row)
    book.save(tmp_path / "a.xlsx")
    assert list(read_table(tmp_path / "a.xlsx").numbers("level")) == [3.5, 1, 4]


def test_one_odd_column_does_not_hide_the_decimal_comma(tmp_path):
    (tmp_path / "a.csv").write_text("score;code;cost\n0,25;1.2;1.250\n")
    assert read_table(tmp_path / "a.csv").numbers("cost") == 1250
    stored = pd.DataFrame({"score": ["0,25"], "cost": [1.234]}, dtype=object)
    assert read_table(stored).numbers("cost") == 1.234
