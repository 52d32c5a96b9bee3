"""Reads a series for changepoint detection: its values, and the table's own times."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from marblr.files.cells import DateOrder, fold, refuse
from marblr.files.tables import Source, Table, read_table
from marblr.support.arrays import Floats

# Columns of numbers with these names count the rows, and are no part of the series.
TIME_NAMES = (
    *("time", "date", "datetime", "timestamp", "year", "quarter", "month", "week", "day"),
    *("period", "t", "step", "index", "id", "row", "", "Unnamed: 0"),
)
_ONE_ROW = "give each time one row, or name the column of times with --time"


class LabelledSeries(NamedTuple):
    """Values (time, column) in time order, NaN where missing, with a label for each time."""

    values: Floats
    times: NDArray[Any]
    columns: list[str]
    time_name: str = "index"
    ignored: tuple[str, ...] = ()


def read_series(
    source: Source,
    *,
    time: str | None = None,
    columns: Sequence[str] = (),
    date_order: DateOrder | None = None,
    sheet: str | None = None,
) -> LabelledSeries:
    """Read a series from a file, whose rows are put in time order, or from a DataFrame.

    Args:
        time: the column of times. By default it is the first of dates or with a name such as
            "year", or else a first column that counts up evenly. There need not be one.
        columns: the series. By default, every other column of numbers.
    """
    columns = [columns] if isinstance(columns, str) else columns
    table = read_table(source, expected=[*columns, *filter(None, [time])], sheet=sheet)
    chosen = [table.position(column, "--column") for column in columns]
    kinds = {j: table.kind(j) for j in range(len(table.columns)) if j not in chosen}
    counters = _counters(table, kinds, alone=not chosen)
    when = table.position(time, "--time") if time else next(iter(counters), None)
    ignored: tuple[str, ...] = ()
    if not chosen:
        others = [j for j in kinds if j != when]
        chosen = [j for j in others if kinds[j] == "number" and j not in counters]
        ignored = tuple(table.columns[j] for j in others if j not in chosen and table.columns[j])
    if not chosen:
        raise ValueError(
            f"{table.name} has no column of numbers to search, "
            f"only {', '.join(map(repr, table.columns[:30]))}"
        )
    values = np.column_stack([table.numbers(j, allow_missing=True) for j in chosen])
    names = [table.columns[j] for j in chosen]
    if when is None:
        return LabelledSeries(values, np.arange(len(values)), names, ignored=ignored)

    times = table.times(when, date_order=date_order)
    time_name = table.columns[when] or "index"
    if (
        fold(time_name) == "year"
        and times.dtype.kind == "i"
        and (table.has("month") or table.has("quarter"))
    ):
        times, time_name = _calendar_dates(table), "date"
    with table.blame(when):
        refuse(pd.Series(times).duplicated(), f"comes twice; {_ONE_ROW}")
        if isinstance(source, pd.DataFrame):
            # Changepoints are positions, which must be those of the caller's own rows.
            refuse(np.r_[False, times[1:] < times[:-1]], "is out of order; sort the rows by time")
    order = np.argsort(times)
    return LabelledSeries(values[order], times[order], names, time_name, ignored)


def _calendar_dates(table: Table) -> NDArray[Any]:
    """Dates from a column of years and one of quarters, or of months and perhaps one of days."""
    part = "month" if table.has("month") else "quarter"
    month = table.text(part)
    if part == "quarter":
        month = month.str.lstrip("Qq").map({"1": "1", "2": "4", "3": "7", "4": "10"})
    text = table.text("year") + "-" + month + "-" + (table.text("day") if table.has("day") else "1")
    dates = pd.to_datetime(text, format="mixed", yearfirst=True, errors="coerce")
    with table.blame(part):
        # A parser that meets month 13 would take it for the day.
        swapped = pd.to_numeric(table.text(part), errors="coerce") > 12
        refuse(dates.isna() | swapped, "makes no date with its year")
    return dates.to_numpy("M8[us]")


def _counters(table: Table, kinds: Mapping[int, str], *, alone: bool) -> list[int]:
    """The columns that tell the time and not a value, the likeliest to label the rows first."""
    dates = [j for j, kind in kinds.items() if kind == "date"]
    numbers = [j for j, kind in kinds.items() if kind == "number"]
    names = list(map(fold, TIME_NAMES))
    named = sorted(
        (j for j in numbers if fold(table.columns[j]) in names),
        key=lambda j: names.index(fold(table.columns[j])),
    )
    if alone and len(named) == len(numbers):
        # The only numbers are the series itself, unless they merely count the rows.
        named = [j for j in named if _counts_up(table, j)]
    if not dates and not named and numbers[:1] == [0] and len(table.columns) > 1:
        named = [0] if _counts_up(table, 0) else []
    return dates + named


def _counts_up(table: Table, column: int) -> bool:
    steps = np.diff(np.sort(table.numbers(column, allow_missing=True)))
    return len(steps) > 1 and steps[0] > 0 and bool(np.allclose(steps, steps[0], atol=0))
