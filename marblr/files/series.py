"""Reads a series for changepoint detection: its values, and the table's own times."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from marblr.files.cells import BadCell, fold, refuse
from marblr.files.counters import time_columns
from marblr.files.dates import DateOrder, months_in_digits, parse_dates
from marblr.files.tables import Source, Table, read_table
from marblr.models.series import not_counts
from marblr.support.arrays import Floats, Ints

MOST_ROWS = 1_000_000

_ONE_ROW = "give each time one row, or name the times with --time or the groups with --by"


class LabelledSeries(NamedTuple):
    """Values (time, column) in time order, NaN where missing, with a label for each time.

    Attributes:
        sizes: for counts, their "trials" or "exposure", by that name.
    """

    values: Floats
    times: NDArray[Any]
    columns: list[str]
    time_name: str = "index"
    ignored: tuple[str, ...] = ()
    sizes: Mapping[str, Floats] = MappingProxyType({})

    def rows(self, kept: Ints) -> "LabelledSeries":
        sizes = {name: each[kept] for name, each in self.sizes.items()}
        return self._replace(values=self.values[kept], times=self.times[kept], sizes=sizes)


def read_series(source: Source, **options: Any) -> LabelledSeries:
    """One series, with the options of `read_groups`."""
    (series,) = read_groups(source, None, **options).values()
    return series


def read_groups(
    source: Source,
    by: str | None,
    *,
    time: str | None = None,
    columns: Sequence[str] = (),
    trials: str | None = None,
    exposure: str | None = None,
    date_order: DateOrder | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> dict[str, LabelledSeries]:
    """Read a series for each level of `by`, from a file or a DataFrame, and put it in time order.

    Args:
        time: the column of times. By default it is the first of dates or with a name such as
            "year", or else one that counts up. There need not be one; "none" keeps the rows' order.
        columns: the series. By default, every other column of numbers.
        trials, exposure: the column that counts are out of. By default, one that has that name,
            if the series are counts.
    """
    columns = [columns] if isinstance(columns, str) else columns
    expected = [*columns, *filter(None, [time, by, trials, exposure])]
    table = read_table(
        source, expected=expected, sheet=sheet, encoding=encoding, most_rows=MOST_ROWS
    )
    groups, largest = {"": np.arange(len(table))}, []
    if by is not None:
        codes, levels = table.categories(place := table.position(by, "--by"))
        members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes)))
        groups = dict(zip(levels, members, strict=False))
        table = replace(table, cells=table.cells.iloc[:, np.arange(len(table.columns)) != place])
        largest = [replace(table, cells=table.cells.iloc[max(members, key=len)])]

    chosen = [table.position(column, "--column") for column in columns]
    named = {"trials": trials, "exposure": exposure}
    sized = {part: table.position(name, f"--{part}") for part, name in named.items() if name}
    taken = [*chosen, *sized.values()]
    kinds = {j: table.kind(j) for j in range(len(table.columns)) if j not in taken}
    counters = time_columns([*largest, table], kinds, alone=not chosen)
    if time is None:
        when = next(iter(counters), None)
    else:
        unordered = fold(time) == "none" and not table.has(time)
        when = None if unordered else table.position(time, "--time")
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
    sized = sized or _sizes_by_name(table, chosen, [j for j in kinds if kinds[j] == "number"])
    if len(sized) > 1:
        raise ValueError("counts are out of trials or of an exposure; name just one of them")
    chosen = [j for j in chosen if j not in sized.values()] or chosen
    values = np.column_stack([table.numbers(j, allow_missing=True) for j in chosen])
    sizes = {name: _read_sizes(table, j, chosen, values, name) for name, j in sized.items()}
    names = [table.columns[j] for j in chosen]
    whole = LabelledSeries(values, np.arange(len(values)), names, ignored=ignored, sizes=sizes)
    if when is None:
        return {
            name: whole.rows(rows)._replace(times=np.arange(len(rows)))
            for name, rows in groups.items()
        }

    times, time_name = _read_times(table, when, date_order)
    whole, twice = whole._replace(times=times, time_name=time_name), np.zeros(len(times), bool)
    for name, rows in groups.items():
        groups[name] = rows = rows[np.argsort(times[rows], kind="stable")]
        twice[rows[1:]] = times[rows[1:]] == times[rows[:-1]]
    with table.blame(when):
        refuse(twice, f"comes twice; {_ONE_ROW}")
        if isinstance(source, pd.DataFrame) and by is None:
            # Changepoints are positions, which must be those of the caller's own rows.
            refuse(np.r_[False, times[1:] < times[:-1]], "is out of order; sort the rows by time")
    return {name: whole.rows(rows) for name, rows in groups.items()}


def _sizes_by_name(table: Table, chosen: list[int], spare: list[int]) -> dict[str, int]:
    """Columns called "trials" or "exposure", if the series beside them are counts."""
    found = {name: j for j in spare if (name := fold(table.columns[j])) in ("trials", "exposure")}
    others = [
        table.numbers(j, allow_missing=True) for j in chosen if found and j not in found.values()
    ]
    return {} if not others or not_counts(np.array(others)).any() else found


def _read_sizes(table: Table, column: int, chosen: list[int], counts: Floats, part: str) -> Floats:
    sizes = table.numbers(column, allow_missing=True)
    with table.blame(column):
        refuse(sizes < 0, "is below 0")
        refuse(~(sizes > 0) & (counts > 0).any(axis=1), "must be above 0, since the row has events")
        if part == "trials":
            refuse(sizes % 1 > 0, "is not a whole number of trials; for rates, use --exposure")
            refuse((counts > sizes[:, None]).any(axis=1), "is fewer trials than the row has events")
    for j, each in zip(chosen, counts.T, strict=True):
        with table.blame(j):
            remedy = f"with a column of {part}, name the counts with --column"
            refuse(not_counts(each), f"is not a count; {remedy}")
    return sizes


def _read_times(table: Table, when: int, date_order: DateOrder | None) -> tuple[NDArray[Any], str]:
    try:
        times, name = table.times(when, date_order=date_order), table.columns[when] or "index"
    except ValueError as error:
        remedy = "; or, if the rows are already in order, give --time none"
        raise ValueError(f"{error}{remedy * (table.kind(when) == 'text')}") from None
    if times.dtype.kind != "i":
        return times, name
    if fold(name) == "year" and any(map(table.has, ("month", "quarter"))):
        return _calendar_dates(table), "date"
    # As numbers, 202312 and 202401 would be 89 steps apart.
    months = None if "week" in fold(name) else months_in_digits(table.text(when))
    return times if months is None else parse_dates(months, None), name


def _calendar_dates(table: Table) -> NDArray[Any]:
    """Dates from a column of years and one of quarters, or of months and perhaps one of days."""

    def whole(part: str) -> pd.Series:
        return table.text(part).str.replace(r"[.,]0+$", "", regex=True)

    if table.has(part := "month"):
        text = whole("year") + "-" + whole(part) + "-" + (whole("day") if table.has("day") else "1")
    else:
        text = whole("year") + "Q" + whole(part := "quarter").str.lstrip("Qq")
    with table.blame(part):
        try:
            return parse_dates(text, "year-first")
        except BadCell as bad:
            raise BadCell(bad.position, "makes no date with its year") from None
