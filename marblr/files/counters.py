"""Finds the columns of a table that tell the time or number the rows, and are no series."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from marblr.files.cells import fold, is_missing
from marblr.files.tables import Table

_TIME_NAMES = (
    *("time", "date", "datetime", "timestamp", "year", "quarter", "month", "week", "day"),
    *("period", "t", "step"),
)
_ROW_NAMES = r"|index|id|row(\.?names?)?|unnamed:\d+(\.\d+)?|\.\.\.\d+"
_ABOUT_TIME = r"date|time|year|quarter|month|week|day|period|when|datum|fecha"
_LIKE_A_DATE = (
    r"(^|\D)(1[89]|20)\d\d(\D|$)|\d[/.-]\d\d?[/.-]\d|^\d\d?/\d\d?$|\d:\d\d|"
    r"(?i:(^|[\d\W])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d)"
)


def time_columns(tables: Sequence[Table], kinds: Mapping[int, str], *, alone: bool) -> list[int]:
    """The likeliest to label the rows comes first.

    Args:
        tables: the table's largest group of rows, if it has groups, and then the whole.
        kinds: of the columns that have no other part.
        alone: whether the series must be found among these columns too.
    """
    group, names = tables[0], [fold(name) for name in tables[0].columns]
    numbers = [j for j, kind in kinds.items() if kind == "number"]
    timed = [j for name in _TIME_NAMES for j in numbers if names[j] == name]
    row_names = [j for j in numbers if re.fullmatch(_ROW_NAMES, names[j])]
    others = [j for j in numbers if j not in timed + row_names]
    counters = {j for table in tables for j in numbers if _counts(table, j, j not in others)}
    counting = [j for j in others if j in counters]
    if alone and counting == others:
        # Something must be the series, though not a named column that merely counts.
        counting = counting[:-1]
        if not others:
            timed, row_names = ([j for j in each if j in counters] for each in (timed, row_names))

    def rank(j: int) -> int:
        """Years say most. Then comes an id that repeats, which shows groups; last, 1, 2, 3."""
        return 1 if j not in counters else 0 if group.numbers(j).min() > 1 else 2

    dates = [j for j, kind in kinds.items() if kind == "date"]
    unread = [j for j, kind in kinds.items() if kind == "text" and _may_be_dates(group, j)]
    return dates + timed + unread + sorted(row_names + counting, key=rank)


def _counts(table: Table, column: int, is_named: bool) -> bool:
    """Whether it steps evenly, or by ones with gaps where rows have been left out.

    Counts of events can do that too, once sorted. So it must do so down the rows, unless its name,
    its place or its values mark it out.
    """
    few = len(table) < (3 if is_named or not column else 10)
    if few or not table.cells.iloc[:1000, column].is_unique:
        return False
    try:
        values = table.numbers(column)
    except ValueError:
        return False
    steps, down_the_rows = np.diff(np.sort(values)), np.sign(np.diff(values))
    in_order = is_named or (down_the_rows == down_the_rows[0]).all()
    if not (steps > 0).all():
        return False
    if np.allclose(steps, steps[0], atol=0):
        return bool(in_order or not column or 1500 < values.min() < values.max() < 2100)
    return bool(in_order and len(table) >= 10 and not (values % 1).any() and np.median(steps) == 1)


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
