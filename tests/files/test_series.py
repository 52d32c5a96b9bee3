"""Which column tells the time, and which are the series."""

import numpy as np
import pandas as pd
import pytest

from marblr.files.series import read_series

YEARS, VALUES = np.arange(1901, 1925), np.random.default_rng(0).normal(size=24).round(3)
MONTHS = pd.date_range("2019-01-01", periods=24, freq="MS")


@pytest.mark.parametrize("name", ["rownames", "", "X", "...1", "Unnamed: 0", "obs"])
@pytest.mark.parametrize("time", ["time", "Jahr"])
def test_a_row_counter_is_not_searched(tmp_path, name, time):
    counter = np.delete(np.arange(1, 27), [4, 11])  # as R leaves it after a subset
    frame = pd.DataFrame({name: counter, time: YEARS, "value": VALUES})
    for columns in (frame.columns, frame.columns[::-1]):
        frame[columns][::-1].to_csv(tmp_path / "a.csv", index=False)
        series = read_series(tmp_path / "a.csv")
        assert (series.columns, list(series.times)) == (["value"], list(YEARS))
        assert list(series.values[:, 0]) == list(VALUES)


def test_a_lone_ramp_and_counts_are_series():
    assert read_series(pd.DataFrame({"year": YEARS, "y": YEARS * 2})).columns == ["y"]
    counts = np.random.default_rng(0).poisson(9, 24)
    falls = [3, 5, 2, 4, 6, 1, 14, 12, 15, 13, 17, 16]  # by ones, once sorted
    assert read_series(pd.DataFrame({"n": falls, "y": VALUES[:12]})).columns == ["n", "y"]
    assert read_series(pd.DataFrame({"y": VALUES, "broken": "#DIV/0!"})).columns == ["y"]
    assert read_series(pd.DataFrame({"n": counts, "y": VALUES})).columns == ["n", "y"]


@pytest.mark.parametrize(("separator", "quote"), [(" ", '"'), (" ", ""), ("\t", ""), (",", '"')])
def test_a_header_that_leaves_out_the_row_names_is_read(tmp_path, separator, quote):
    rows = [[f"{quote}{k + 1}{quote}", YEARS[k], VALUES[k]] for k in range(24)]
    lines = [separator.join(map(str, row)) for row in [["year", "flow"], *rows]]
    (tmp_path / "a.txt").write_text("\n".join(lines))
    series = read_series(tmp_path / "a.txt")
    assert (series.columns, list(series.times)) == (["flow"], list(YEARS))


def test_what_pandas_leaves_unnamed_is_read(tmp_path):
    pd.Series(VALUES).to_csv(tmp_path / "a.csv")
    assert list(read_series(tmp_path / "a.csv").values[:, 0]) == list(VALUES)
    pd.DataFrame({"y": VALUES, "hash": b"\xff"}, MONTHS).to_parquet(tmp_path / "a.parquet")
    assert list(read_series(tmp_path / "a.parquet").times) == list(MONTHS)


def test_decimal_commas_are_not_taken_for_row_names(tmp_path):
    (tmp_path / "a.csv").write_text("t,y\n1,10,5\n2,11,5\n3,9,5\n")
    with pytest.raises(ValueError, match=r"row 2.*row names"):
        read_series(tmp_path / "a.csv")


@pytest.mark.parametrize(("name", "form"), [("date", "%y%b"), ("mois", "%Y mois %m")])
def test_dates_that_cannot_be_read_are_not_passed_over(name, form):
    frame = pd.DataFrame({"id": range(24), name: MONTHS.strftime(form)[::-1], "y": VALUES})
    with pytest.raises(ValueError, match=f"row 0, column '{name}'.*--time none"):
        read_series(frame)
    assert list(read_series(frame, time="none").values[:, 0]) == list(VALUES)


def test_labels_that_show_their_own_order_are_no_obstacle():
    frame = pd.DataFrame({"week": [f"week {k}" for k in range(24)], "y": VALUES})
    assert read_series(frame).ignored == ("week",)
    with pytest.raises(ValueError, match="not a date"):
        read_series(frame[::-1])


@pytest.mark.parametrize(
    "columns",
    [
        {"ym": MONTHS.strftime("%Y%m").astype(int)},
        {"Stichtag": MONTHS.strftime("%Y%m%d").astype(int)},
        {"year": MONTHS.year, "month": MONTHS.strftime("%B")},
        {"year": MONTHS.year * 1.0, "month": MONTHS.month * 1.0, "day": 1},
    ],
)
def test_dates_may_be_written_as_numbers(columns):
    series = read_series(pd.DataFrame({**columns, "y": VALUES}))
    assert (series.columns, list(series.times)) == (["y"], list(MONTHS))
