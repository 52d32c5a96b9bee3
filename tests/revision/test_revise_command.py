import csv
import json
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import openpyxl
import pandas as pd
import pytest

import marblr as mb
from marblr.cli.main import main

TEXT = """id,time,score,outcome,=note
007,2024-02-01,0.50,yes,=1+1
1e3,2024-01-01,.25,no,"a, b"
-5,2024-01-01,0.1,yes,NA
12345678901234567890,2024-03-01,0,,-
"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.csv").write_text(TEXT)
    return tmp_path / "in.csv"


def test_the_output_keeps_rows_and_cells_and_runs_no_formula(source):
    assert main(["revise", "in.csv", "--no-report"]) == 0
    with open("in-revised.csv", newline="") as file:
        rows = list(csv.reader(file))
    assert [row[:-1] for row in rows] == list(csv.reader(TEXT.replace("=", "'=").splitlines()))
    assert [float(row[-1]) for row in rows[1:]] == list(mb.revise(source).risk)


def test_workbooks_and_parquet_keep_text_as_text(source):
    revision = mb.revise(source)
    revision.save("out.xlsx")
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert [cell.value for cell in sheet["A"]] == ["id", "007", "1e3", -5, "12345678901234567890"]
    assert (sheet["E2"].value, sheet["E2"].data_type, sheet["C2"].value) == ("=1+1", "s", 0.5)
    revision.save("out.parquet")
    pd.testing.assert_frame_equal(
        pd.read_parquet("out.parquet"), revision.table.reset_index(drop=True)
    )


@pytest.mark.parametrize(
    "options", ["--out in.csv", "--out link.csv", "--report ./in.csv", "--out a.html", "--out ."]
)
def test_nothing_is_overwritten(source, capsys, options):
    (source.parent / "link.csv").hardlink_to(source)
    assert main(["revise", "in.csv", *options.split()]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert source.read_text() == TEXT
    assert len(list(source.parent.iterdir())) == 2


def test_the_report_escapes_text_and_marks_what_is_undefined(clinic, source, capsys):
    table = clinic(days=6, shift=2).replace("B", "<script>$_$").rename(columns={"site": "<i>"})
    table.loc[:39, "outcome"] = 0
    table.to_csv(source, index=False)
    assert main(["revise", "in.csv", "--subgroup", "<i>", "--out", "new/out.csv"]) == 0
    page = (source.parent / "new" / "out.html").read_text()
    assert "<script>" not in page
    assert "<i>" not in page
    for text in ("&lt;script&gt;$_$", "undefined", "ECI", "Decision curves", "2024-01-04"):
        assert text in page
    assert "marblr compare in.csv --bank --subgroup '<i>'\n" in capsys.readouterr().out


@pytest.mark.parametrize(("shift", "advice", "status"), [(0, "keep", 0), (1.5, "revise", 3)])
def test_the_status_is_json_and_an_alarm_is_an_exit_status(
    clinic, source, capsys, shift, advice, status
):
    clinic(shift=shift).to_csv(source, index=False)
    run = ["revise", "in.csv", "--no-report", "--json", "--intervals"]
    assert main([*run, "--fail-on-alarm"]) == status
    found, rows = json.loads(capsys.readouterr().out), pd.read_csv("in-revised.csv")
    assert (found["advice"], found["alarm"] is not None) == (advice, bool(status))
    assert list(found["formula"]["coefficients"]) == ["intercept", "logit(score)"]
    assert rows["revised_risk"].between(rows["revised_low"], rows["revised_high"]).all()
    assert main(run) == 0


def test_the_report_opens_with_any_harm_and_records_the_run(clinic, source):
    table = clinic(size=100, shift=0)
    mb.revise(table, model=mb.BLR([2, 1], 1e-4 * np.eye(2)), delay="2d").save_report("out.html")
    page = (source.parent / "out.html").read_text()
    assert page.index("Do not use the revised risks") < page.index("Mean log loss")
    assert all(text in page.split("How this was run")[-1] for text in ("2d", version("marblr")))


def test_compare_checks_the_bank_on_a_file_with_pending_outcomes(clinic, source, capsys):
    table = clinic(days=3, size=30)
    table.loc[60:, "outcome"] = None
    table.to_csv(source, index=False)
    assert main(["compare", "in.csv", "--bank", "--out", "checked"]) == 0
    assert "60 rows" in capsys.readouterr().out


@pytest.mark.parametrize("outcome", ["", "1"])
def test_one_row_is_enough(source, outcome):
    source.write_text(f"time,score,outcome\n1,0.3,{outcome}\n")
    assert main(["revise", "in.csv"]) == 0
    assert pd.read_csv("in-revised.csv")["revised_risk"][0] == pytest.approx(0.3)


def test_revising_imports_neither_pymc_nor_arviz():
    code = (
        "import sys, marblr.cli.revise, marblr.tools.revise, marblr.reports.revision;"
        "sys.exit('pymc' in sys.modules or 'arviz' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
