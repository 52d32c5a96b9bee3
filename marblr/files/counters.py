"""Finds the columns of a table that tell the time or number the rows, and are no series."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from marblr.files.cells import fold, is_missing
from marblr.files.tables import Table

TIME_NAMES = (
    *("time", "date", "datetime", "timestamp", "year", "quarter", "month", "week", "day"),
    *("period", "t", "step"),
)
_ROW_NAMES = r"|index|id|row(\.?names?)?|unnamed:\d+(\.\d+)?|\.\.\.\d+"
_ABOUT_TIME = r"date|time|year|quarter|month|week|day|period|when|datum|fecha"
_LIKE_A_DATE = r"(^|\D)(1[89]|20)\d\d(\D|$)|\d[/.-]\d\d?[/.-]\d|^\d\d?/\d\d?$|\d:\d\d|" + (
    r"(?i:(^|[\d\W])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d)"
)


def time_columns(tables: Sequence[Table], kinds: Mapping[int, str], *, alone: bool) -> list[int]:
    """The likeliest to label the rows comes first.

    Args:
        tables: the table's largest group of rows, and then the whole.
        kinds: of the columns that have no other part.
        alone: whether the series must be found among these columns too.
    """
    group, names = tables[0], [fold(name) for name in tables[0].columns]
    numbers = [j for j, kind in kinds.items() if kind == "number"]
    with_tops = [(table.head(1000), table) for table in tables]
    starts = {j: min(_start_of_count(*each, j) for each in with_tops) for j in numbers}
    timed = [j for name in TIME_NAMES for j in numbers if names[j] == name]
    rowed = [j for j in numbers if re.fullmatch(_ROW_NAMES, names[j])]
    unnamed = [j for j in numbers if j not in timed + rowed]
    counting = [j for j in unnamed if np.isfinite(starts[j])]
    if alone and counting == unnamed:
        # Something must be the series, though not a named column that merely counts.
        counting = counting[:-1]
        if not unnamed:
            timed, rowed = ([j for j in each if np.isfinite(starts[j])] for each in (timed, rowed))
    dates = [j for j, kind in kinds.items() if kind == "date"]
    unread = [j for j, kind in kinds.items() if kind == "text" and _may_be_dates(group, j)]
    # Years say more than 1, 2, 3. So does an id that repeats, since the rows then have groups.
    others = sorted(rowed + counting, key=lambda j: (starts[j] <= 1, starts[j] == np.inf))
    return dates + timed + unread + others


def _start_of_count(top: Table, table: Table, column: int) -> float:
    """The least value, if the column counts up in some order of the rows; else infinity."""
    if len(table) < (10 if column else 3):
        return np.inf
    # The top rules out most columns at little cost.
    if not top.text(column).is_unique:
        return np.inf
    for rows in (top, table):
        try:
            values = np.sort(rows.numbers(column))
        except ValueError:
            return np.inf
        steps, whole = np.diff(values), not (values % 1).any()
        even = np.allclose(steps, steps[0], atol=0)
        if not (steps > 0).all() or not (even or whole or column == 0):
            return np.inf
    # Row names keep their gaps when some rows have been left out.
    with_gaps = whole and len(values) >= 10 and np.median(steps) == 1
    return float(values[0]) if even or with_gaps else np.inf


def _may_be_dates(table: Table, column: int) -> bool:
    """Text that the date reader does not know, past which the rows' order cannot be trusted."""
    text = table.text(column)
    text = text[~is_missing(text)]
    like = r"\d" if re.search(_ABOUT_TIME, fold(table.columns[column])) else _LIKE_A_DATE
    top = text.head(1000).str.replace(r"(?s)^.{41,}", "", regex=True)  # prose is not a date
    found = top.str.count(like) > 0
    if found.sum() <= min(len(table), 1000) / 2 or top.nunique() <= len(top) / 2:
        return False
    # Labels such as "week 7" or "09:30" show by themselves that the rows are in order.
    plain = text.str.replace(":", "")
    number = pd.to_numeric(plain.str.extract(r"^\D*(\d+\.?\d*)\D*$")[0])
    words = plain.str.replace(r"[\d.]", "", regex=True)
    return not (words.nunique() == 1 and (np.diff(number) > 0).all())
