"""`detect_changes` and `marblr detect`, as a user meets them."""

import json

import numpy as np
import pandas as pd
import pytest

import marblr as mb
from marblr.cli.main import main
from marblr.validation.experiments.knoblauch2018.scoring import f1_score, far_from
from marblr.validation.experiments.knoblauch2018.well_log import WELL_LOG_ANNOTATIONS


@pytest.fixture
def steps():
    y = np.repeat([0.0, 5.0, 1.0], 40) + np.random.default_rng(0).normal(0, 0.5, 120)
    y[[20, 100]] += 12
    return y.round(3)


@pytest.fixture
def table(steps):
    return pd.DataFrame({"Date": pd.date_range("2010-01-01", periods=120, freq="MS"), "y": steps})


def test_outliers_are_changes_only_to_the_standard_filter(steps):
    found = mb.detect_changes(steps)
    assert found.changepoints.tolist() == [40, 80]
    assert found.confidence.min() > 0.95
    assert {20, 100} <= set(mb.detect_changes(steps, robust=False).changepoints)


@pytest.mark.parametrize(("unit", "zero"), [(1e-200, 0), (-3, 7), (1, 1e9), (1e300, 0)])
def test_units_do_not_matter(steps, unit, zero):
    plain, scaled = mb.detect_changes(steps), mb.detect_changes(zero + unit * steps)
    np.testing.assert_allclose(
        scaled.filtered.smoothed_change_prob, plain.filtered.smoothed_change_prob, atol=1e-5
    )


def test_each_column_may_have_its_own_units_or_be_constant(steps):
    noise = np.random.default_rng(1).normal(size=(120, 3)) * [1e6, 1, 1e-6]
    found = mb.detect_changes(np.column_stack([noise, steps, np.ones(120), np.full(120, np.nan)]))
    assert found.changepoints.tolist() == [40, 80]
    assert "column 5, column 6" in found.notes[1]


def test_a_shared_shock_is_not_counted_once_for_each_column():
    rng = np.random.default_rng(0)
    weather = np.convolve(rng.normal(size=303), np.ones(4), "valid")
    assert not len(
        mb.detect_changes(weather[:, None] + 0.3 * rng.normal(size=(300, 12))).changepoints
    )


def test_many_gross_outliers_do_not_hide_the_changes(steps):
    steps[5::12] += 1000
    assert mb.detect_changes(steps).changepoints.tolist() == [40, 80]


def test_missing_values_and_sentinels_shift_nothing(steps):
    steps[:3], steps[50:60], steps[80], steps[10] = np.nan, np.nan, np.nan, -9.99e99
    assert mb.detect_changes(steps).changepoints.tolist() == [40, 81]


def test_forecasts_are_in_the_series_own_units(steps):
    _, lower, upper = mb.detect_changes(1000 + steps).forecasts()
    assert 1003 < lower[75, 0] < 1005 < upper[75, 0] < 1007


@pytest.mark.parametrize(
    ("series", "expected"),
    [
        ([7], []),
        ([1, 9], []),
        ([3, 1, 2], []),
        ([0] * 50, []),
        ([0.1 + 0.2] * 30 + [0.3] * 30, []),
        (range(200), []),
        ([0] * 30 + [1] + [0] * 30, []),
        ([0] * 8 + [1] * 8, [8]),
        ([False] * 500 + [True] * 500, [500]),
        (pd.Series([1] * 20 + [None] + [9] * 20, dtype="Int64"), [21]),
    ],
)
def test_plain_cases(series, expected):
    found = mb.detect_changes(series)
    assert found.changepoints.tolist() == expected
    assert len(found.segments) == len(expected) + 1


@pytest.mark.parametrize(
    ("series", "message"),
    [
        ([], "hold a value"),
        (["a", "b"], "real numbers"),
        ([1j, 2], "real numbers"),
        ([1, np.inf], "row 1"),
        ([np.nan] * 3, "missing"),
        (np.zeros((2, 2, 2)), "shape"),
        (np.zeros((1, 100)), "down the rows"),
        (np.zeros(1_000_001), "limit"),
        (pd.Series([1, 2], pd.to_datetime(["2021", "2020"])), "sort_index"),
        (pd.DataFrame({"year": [2001, 2000, 2002], "y": [1, 5, 2]}), "out of order"),
    ],
)
def test_refusals(series, message):
    with pytest.raises(ValueError, match=message):
        mb.detect_changes(series)


def test_pandas_objects_keep_their_dates(table):
    indexed = table.set_index("Date")
    for given in (table, indexed, indexed["y"], indexed.to_period("M")):
        assert mb.detect_changes(given).to_dict()["dates"] == ["2013-05-01", "2016-09-01"]


@pytest.mark.parametrize(
    ("save", "dates"),
    [
        (lambda t: t.to_csv(), ["2013-05-01", "2016-09-01"]),
        (lambda t: t[::-1].to_csv(index=False, sep=";", decimal=","), ["2013-05-01", "2016-09-01"]),
        (lambda t: t.assign(Date=range(1900, 2020), by="me").to_csv(index=False), [1940, 1980]),
        (lambda t: t["y"].to_csv(index=False, header=False), [40, 80]),
    ],
)
def test_command_reports_the_files_own_dates(table, save, dates, tmp_path, capsys):
    (tmp_path / "y.csv").write_text(save(table))
    assert main(["detect", str(tmp_path / "y.csv"), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["changepoints"], summary["dates"]) == ([40, 80], dates)
    assert len(summary["columns"]) == 1


@pytest.mark.parametrize(
    ("part", "values", "date"),
    [
        ("Month", [1, 2, 3, 4], "2005-01-01"),
        ("month", ["Sep", "Oct", "Nov", "Dec"], "2005-09-01"),
        ("quarter", ["Q1", "Q2", "Q3", "Q4"], "2005-01-01"),
    ],
)
def test_a_date_may_be_spread_over_columns(part, values, date):
    frame = pd.DataFrame({"Year": np.repeat(range(2000, 2010), 4), part: values * 10})
    summary = mb.detect_changes(frame.assign(y=[0] * 20 + [1] * 20)).to_dict()
    assert (summary["dates"], summary["columns"]) == ([date], ["y"])


def test_command_writes_a_report_in_which_names_stay_text(table, tmp_path, capsys):
    table.rename(columns={"y": "<b>$y^$"}).to_csv(tmp_path / "y.csv", index=False)
    assert main(["detect", str(tmp_path / "y.csv"), "--out", str(tmp_path / "out")]) == 0
    assert "2013-05-01" in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "out/segments.csv")["index"].tolist() == [0, 40, 80]
    assert "&lt;b&gt;" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("name\nann\nbob\n", [], "no column of numbers"),
        ("year,y\n2000,1\n2001,oops\n2002,3\n2003,4\n", [], "row 3, column 'y'"),
        ("year,y\n2000,1\n2000,2\n", [], "comes twice"),
        ("y\n1\n2\n", ["--column", "z"], "no column 'z'"),
        ("y\n1\n2\n", ["--hazard", "2"], "hazard"),
        ("y\n1\n2\n", ["--out", "."], "would overwrite"),
    ],
)
def test_command_refuses_in_one_line(text, flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "segments.csv").write_text(text)
    assert main(["detect", "segments.csv", *flags]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert (tmp_path / "segments.csv").read_text() == text


def test_f1_lets_a_detection_match_one_annotation():
    assert f1_score([], [[]]) == 1
    assert f1_score([10, 50], [[9, 11], []]) == pytest.approx(2 / (3 / 2 + 6 / 5))


def test_well_log_with_defaults(shared):
    found = mb.detect_changes(shared / "data/changepoints/well_log.txt").changepoints
    marked = json.loads((shared / "data/changepoints/tcpd.json").read_text())["well_log"][
        "annotations"
    ]
    assert [[6 * i for i in marks] for marks in marked.values()] == WELL_LOG_ANNOTATIONS
    assert len(found) >= 9
    assert len(far_from(found, np.concatenate(WELL_LOG_ANNOTATIONS), 30)) <= 1
