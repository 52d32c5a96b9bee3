"""Reads a column of text as dates. What a cell leaves open is settled for the whole column."""

import re
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from marblr.files.cells import MISSING, is_missing, refuse
from marblr.files.spellings import Parts
from marblr.support.arrays import Ints

type DateOrder = Literal["day-first", "month-first", "year-first"]
type Dates = NDArray[np.datetime64]

DATE_ORDERS: tuple[DateOrder, ...] = get_args(DateOrder.__value__)

_NOT_A_DATE = "is not a date; write it like 2024-01-31, or 2024-01-31 09:00+01:00"
_YEAR, _MONTH, _DAY = r"(19\d\d|20\d\d)", r"(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
_NO_DAY = np.datetime64("NaT", "D")


def parse_dates(text: pd.Series, order: DateOrder | None) -> Dates:
    """datetime64 values, NaT where missing. Those with a time zone are given in UTC."""
    which, distinct = pd.factorize(text.mask(is_missing(text)))
    if not len(distinct):
        return np.full(len(text), _NO_DAY, "M8[us]")
    column = _Column(pd.Series(distinct), which)
    moments = column.days(order) + column.clock()
    return np.append(moments, _NO_DAY)[which]


def dates_in_digits(text: pd.Series) -> pd.Series | None:
    """The cells with their marks put in, if all are like 20240131 or 31012024."""
    for pattern, marked in (
        (f"{_YEAR}{_MONTH}{_DAY}", r"\1-\2-\3"),
        (rf"0?([1-9]|[12]\d|3[01]){_DAY}{_YEAR}", r"\1/\2/\3"),
    ):
        if (dates := _respelt(text, rf"{pattern}(?:\.0+)?", marked)) is not None:
            return dates
    return None


def months_in_decimals(text: pd.Series) -> pd.Series | None:
    """As `dates_in_digits`, for 01.2024."""
    return _respelt(text, rf"(0?[1-9]|1[0-2])\.{_YEAR}", r"\1/\2")


def months_in_digits(text: pd.Series) -> pd.Series | None:
    """As `dates_in_digits`, for 202401."""
    return _respelt(text, f"{_YEAR}{_MONTH}", r"\1-\2")


def _respelt(text: pd.Series, pattern: str, marked: str) -> pd.Series | None:
    if not all(re.fullmatch(pattern, cell) or cell.lower() in MISSING for cell in text[:20]):
        return None
    if (text.str.fullmatch(pattern) | is_missing(text)).all():
        return text.str.replace(f"^{pattern}$", marked, regex=True)
    return None


class _Column:
    """The distinct cells of a column, and `which` of them each row holds (-1 for none)."""

    def __init__(self, text: pd.Series, which: Ints) -> None:
        self.text, self.which, self.parts = text, which, Parts(text)
        self.refuse(self.parts.unread, _NOT_A_DATE)

    def refuse(self, wrong: NDArray[np.bool_], problem: str) -> None:
        refuse(np.append(wrong, False)[self.which], problem)

    def days(self, order: DateOrder | None) -> Dates:
        parts, order = self.parts, order or self._settle_order()
        days = self._read(order)
        self.refuse(np.isnat(days) & parts.has("first"), f"is not a date when read {order}")
        self.refuse(np.isnat(days), _NOT_A_DATE)
        self.refuse(self._wrong_weekday(days), "is not on the weekday that it names; correct it")

        no_day = parts.has("short_year") & parts.has("month_name") & ~parts.has("day")
        if no_day.all():
            as_days = _calendar(np.array(2000), parts["month_name"], parts["short_year"])
            if self._steadier(as_days, days):
                self.refuse(no_day, "may be a day with no year; write the year in four digits")
        # A spreadsheet set to the other order converts the dates that it can, and leaves the rest.
        early = (days - days.astype("M8[M]")).astype(np.int64) < 12
        if len(days) >= 10 and early.any() and (early != parts.has("first")).all():
            swapped = "a spreadsheet may have swapped day and month in the rows that it converted"
            self.refuse(~early, f"is written unlike the dates up to the 12th, so {swapped}")
        return days

    def clock(self) -> NDArray[np.timedelta64]:
        """The time from midnight in UTC."""
        value = self.parts.value
        hour, minute, seconds = value("hour"), value("minute"), value("seconds")
        self.refuse((hour > 12) & (self.parts["afternoon"] == 0), _NOT_A_DATE)
        hour = np.where(self.parts.has("afternoon") & (hour <= 12), hour % 12, hour)
        hour += 12 * value("afternoon") * (hour < 12)
        local = (60 * hour + minute) * 60 + seconds
        self.refuse((local > 86_400) | (minute > 59) | (seconds > 60), _NOT_A_DATE)
        self.refuse((value("zone_hours") > 14) | (value("zone_minutes") > 59), _NOT_A_DATE)
        ahead = (60 * value("zone_hours") + value("zone_minutes")) * (1 - 2 * value("west"))
        return np.asarray((local - 60 * ahead) * 1_000_000 + value("fraction"), "m8[us]")

    def _settle_order(self) -> DateOrder:
        open_cells = self.parts.has("first")
        if not open_cells.any():
            return "day-first"
        days = {order: self._read(order) for order in DATE_ORDERS}
        misfits = {o: open_cells & (np.isnat(d) | self._wrong_weekday(d)) for o, d in days.items()}
        # The order that holds for longest, so that a refusal names the first odd row.
        order, other = sorted(DATE_ORDERS[:2], key=lambda o: -np.append(misfits[o], True).argmax())
        ask = "say which with --date-order {} or --date-order {} (date_order= in Python)".format
        shortened = open_cells & self.parts.has("short_year")
        if not misfits["year-first"].any() and self._steadier(days["year-first"], days[order]):
            self.refuse(shortened, f"may have the year first or last; {ask('year-first', order)}")
        if misfits[order].any():
            odd = misfits[order].argmax()
            if not misfits[other][odd]:
                theirs = f"other rows have the {order.replace('-', ' ')}"
                self.refuse(misfits[order], f"has the {other.replace('-', ' ')}, but {theirs}")
        elif not misfits[other].any():
            unclear = open_cells & (days[order] != days[other])
            self.refuse(unclear, f"may have the day or the month first; {ask(order, other)}")
        return order

    def _read(self, order: DateOrder) -> Dates:
        """NaT where there is no such day."""
        parts, value = self.parts, self.parts.value
        by_order = ("second", "first") if order == "month-first" else ("first", "second")
        day, short = value("day", value(by_order[0], 1)), parts["short_year"]
        month = value("month", value("month_name", value(by_order[1], 1)))
        month += 3 * (value("quarter", 1) - 1) + 6 * (value("half", 1) - 1)
        if order == "year-first":
            turned = parts.has("short_year") & (parts.has("day") | parts.has("first"))
            day, short = np.where(turned, (short, day), (day, short))
            month[parts.has("first") & ~turned] = 0
        year = value("year", _with_century(short))
        days = _calendar(year, month, day)
        return np.where(parts.has("week"), self._weeks(year), days) if "week" in parts else days

    def _weeks(self, year: Ints) -> Dates:
        """Stata's weeks start on 1 January, and ISO's on the Monday of the week of the 4th."""
        week, day = self.parts["week"], self.parts.value("day_of_week", 1)
        new_year = _calendar(year, np.array(1), np.array(1))
        since_first = (7 * (week - 1)).astype("m8[D]")
        if self.text.str.fullmatch(r"\d{4}w([1-9]|[1-4]\d|5[012])").all():
            return np.asarray(new_year + since_first)
        one_day = np.timedelta64(1, "D")
        thursday = np.busday_offset(new_year, 0, "forward", "Thu") + since_first
        exists = (thursday.astype("M8[Y]") == new_year) & (day >= 1) & (day <= 7)
        return np.where(exists, thursday + (day - 4) * one_day, _NO_DAY)

    def _wrong_weekday(self, days: Dates) -> NDArray[np.bool_]:
        weekday = (days.astype(np.int64) + 3) % 7  # 1970 began on a Thursday
        return np.asarray(self.parts.has("weekday") & (weekday != self.parts["weekday"]))

    def _steadier(self, days: Dates, than: Dates) -> bool:
        """Whether, down the rows, these move less than half as far as `than`."""
        rows = self.which[self.which >= 0]
        rows = rows[~np.isnat(than[rows])]
        travel = [np.abs(np.diff(each[rows].astype(np.int64))).sum() for each in (days, than)]
        return not np.isnat(days).any() and bool(not len(rows) or 2 * travel[0] < travel[1])


def _calendar(year: Ints, month: Ints, day: Ints) -> Dates:
    months = (12 * (year - 1970) + month - 1).astype("M8[M]")
    days: NDArray[Any] = months + (day - 1).astype("m8[D]")
    exists = (year > 0) & (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
    return np.where(exists, days, _NO_DAY)


def _with_century(short: Ints) -> Ints:
    """Two-digit years as one run, which breaks between 68 and 69 unless it plainly goes on."""
    years = np.unique(short[short >= 0])
    if not len(years):
        return short
    gaps = np.diff(years, prepend=years[-1] - 100)
    usual = np.searchsorted(years, 69) % len(years)
    goes_on = gaps.max() > 2 * gaps[usual]
    start = years[gaps.argmax() if goes_on else usual]
    first = start + (1900 if goes_on or start >= 40 else 2000)
    # With no gap to break at, any of them could be in either century.
    return np.where(gaps.max() > 2, first + (short - start) % 100, 0)
