"""The input's cells come back, and nothing else is touched."""

import os
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from marblr.cli.main import main
from marblr.files.tables import read_table
from marblr.files.writing import check_table_output, write_table

RISKS = "time,score,outcome\n1,0.2,0\n2,0.4,1\n"


def rewrite(source, target):
    table = read_table(source)
    check_table_output(table, target)
    write_table(table, {"added": np.full(len(table), 0.1 + 0.2)}, target)
    return target


def first_row(path):
    return [cell.value for cell in openpyxl.load_workbook(path).active[2]]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("0,2;1.250;1.250,50;1.2", [0.2, 1250, 1250.5, "1.2"]),
        ("0.2;1.250;1,250;-1e-05", [0.2, 1.25, 1250, -1e-5]),
        ("0.2;007;1234567890123456789;+44", [0.2, "007", "1234567890123456789", "+44"]),
        ("0.2;=1+1;#REF!;0.12345678901234567891", [0.2, "=1+1", "#REF!", "0.12345678901234567891"]),
    ],
)
def test_text_becomes_a_number_in_a_sheet_only_if_it_is_the_same(tmp_path, written, expected):
    (tmp_path / "a.csv").write_text(f"a;b;c;d\n{written}\n")
    assert first_row(rewrite(tmp_path / "a.csv", tmp_path / "b.xlsx")) == [*expected, 0.1 + 0.2]


def test_typed_cells_keep_their_values(tmp_path):
    columns = {
        "day": pa.array([date(2024, 1, 31), None]),
        "cost": pa.array([Decimal("1.50"), None], pa.decimal128(10, 2)),
        "id": pa.array([1234567890123456789, None]),
        "small": pa.array([0.1, 2], pa.float32()),
        "born": pa.array([datetime(1899, 5, 1), None]),
        "list": pa.array([[1, 2], None]),
        "level": pa.array(["a", None]).dictionary_encode(),
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    back = pq.read_table(rewrite(tmp_path / "a.parquet", tmp_path / "b.parquet"))
    assert back.drop_columns("added").to_pydict() == pa.table(columns).to_pydict()
    assert back.schema.types[:5] == pa.table(columns).schema.types[:5]
    expected = [datetime(2024, 1, 31), 1.5, "1234567890123456789", 0.1, "1899-05-01 00:00:00"]
    assert first_row(rewrite(tmp_path / "a.parquet", tmp_path / "b.xlsx"))[:5] == expected
    text = rewrite(tmp_path / "a.parquet", tmp_path / "b.csv").read_text()
    assert "2024-01-31,1.50,1234567890123456789,0.1," in text


def test_a_workbook_comes_back_cell_for_cell(tmp_path):
    rows = [[datetime(2024, 1, 31), 1, "#DIV/0!", "a_x005F_x0041_"], [None, 2.5, 3, "b_x000D_c"]]
    pd.DataFrame(rows, columns=list("wxyz")).to_excel(tmp_path / "a.xlsx", index=False)
    back = read_table(rewrite(tmp_path / "a.xlsx", tmp_path / "b.xlsx")).cells
    assert back.iloc[:, :4].equals(read_table(tmp_path / "a.xlsx").cells)
    assert openpyxl.load_workbook(tmp_path / "b.xlsx").active["C2"].data_type == "e"
    stored = pq.read_table(rewrite(tmp_path / "a.xlsx", tmp_path / "b.parquet")).to_pydict()
    assert (stored["w"], stored["x"]) == ([datetime(2024, 1, 31), None], [1, 2.5])


@pytest.mark.parametrize("note", ["x" * 40_000, "a\uffffb", "a\x07b"], ids=["long", "FFFF", "bell"])
def test_what_a_sheet_cannot_hold_is_refused(tmp_path, note):
    (tmp_path / "a.csv").write_text(f"a,note\n1,fine\n2,{note}\n", "utf-8")
    with pytest.raises(ValueError, match=r"row 3, column 'note'.*\.csv or \.parquet"):
        rewrite(tmp_path / "a.csv", tmp_path / "b.xlsx")


@pytest.mark.parametrize(
    ("other", "command"),
    [
        ("notes.html", "revise a.csv --out notes.csv"),
        ("a-revised.csv", "revise a.csv"),
        ("summary.json", "detect a.csv --out ."),
        ("summary.json", "compare summary.json --out ."),
        ("results.nc", "compare --out ."),
        ("report.html", "check --out ."),
        ("results.csv", "reproduce scenario-1 --out ."),
    ],
)
def test_a_file_that_was_not_named_is_not_replaced(tmp_path, monkeypatch, capsys, other, command):
    monkeypatch.chdir(tmp_path)
    text = '{"format": "marblr-comparison"}' if "detect" in command else RISKS
    (tmp_path / "a.csv").write_text(RISKS)
    (tmp_path / other).write_text(text)
    assert main(command.split()) == 2
    assert f"overwrite {other}" in capsys.readouterr().err
    assert (tmp_path / other).read_text() == text
    assert sorted(os.listdir()) == sorted(["a.csv", other])


def test_saving_keeps_permissions_and_writes_through_a_link(tmp_path):
    (tmp_path / "a.csv").write_text(RISKS)
    (tmp_path / "kept.csv").touch(0o640)
    (tmp_path / "link.csv").symlink_to("kept.csv")
    assert rewrite(tmp_path / "a.csv", tmp_path / "link.csv").is_symlink()
    assert "added" in (tmp_path / "kept.csv").read_text()
    assert (tmp_path / "kept.csv").stat().st_mode & 0o777 == 0o640
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="a device"):
        rewrite(tmp_path / "a.csv", tmp_path / "pipe")
