"""The ways of writing a date, and the numbers that each of its parts holds.

The patterns see only a cell's shape, with every digit a 9. So a cell's own digits never choose
how it is read, and a million cells need only a few matches.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from marblr.support.arrays import Ints

ABSENT = -1
_LONGEST = 100

_MONTHS = "january february march april may june july august september october november december"
_DAYS = "monday tuesday wednesday thursday friday saturday sunday"
_WORDS = {
    "month_name": {name[:3]: k + 1 for k, name in enumerate(_MONTHS.split())},
    "weekday": {name[:3]: k for k, name in enumerate(_DAYS.split())},
    "afternoon": {"a": 0, "p": 1},
    "west": {"+": 0, "-": 1},
}


def _names(part: str, names: str) -> str:
    """Each name in full, or cut anywhere after its third letter."""
    cut = (name[:end] for name in names.split() for end in range(len(name), 2, -1))
    return rf"(?P<{part}>{'|'.join(cut)})\.?"


_MONTH_NAME = _names("month_name", _MONTHS)
_WEEKDAY = _names("weekday", _DAYS)
_YEAR, _MONTH = r"(?P<year>9999)", r"(?P<month>99?)"
_DAY = r"(?P<day>99?)(st|nd|rd|th)?"
_ANY_YEAR = rf"({_YEAR}|'?(?P<short_year>99))"
_MARK, _GAP = r"([-/\\._]\s?|\s+|\s[-/]\s)", r"[-/._,\s]*"

# `first` and `second` are a day and a month, in an order that the column must settle.
_DAYS_WRITTEN = (
    rf"{_YEAR}{_MARK}{_MONTH}{_MARK}{_DAY}\.?",
    rf"{_YEAR}(?P<month>99)(?P<day>99)",
    rf"(?P<first>99?){_MARK}(?P<second>99?){_MARK}{_ANY_YEAR}\.?",
    rf"{_DAY}(\sof)?{_GAP}{_MONTH_NAME}{_GAP}{_ANY_YEAR}",
    rf"{_MONTH_NAME}{_GAP}{_DAY}(?!9){_GAP}{_ANY_YEAR}",
    rf"{_YEAR}{_GAP}{_MONTH_NAME}{_GAP}{_DAY}",
    rf"{_YEAR}-?w(?P<week>99)-?(?P<day_of_week>9)",
)
_PERIODS_WRITTEN = (
    rf"{_YEAR}({_MARK}|[-\s]?m){_MONTH}",
    rf"{_MONTH}{_MARK}{_YEAR}",
    rf"{_MONTH_NAME}{_GAP}{_ANY_YEAR}",
    rf"{_YEAR}{_GAP}{_MONTH_NAME}",
    rf"{_YEAR}{_GAP}(q(?P<quarter>9)|h(?P<half>9)|w(?P<week>99?))",
    rf"q(?P<quarter>9)(?!9(?!999)){_GAP}{_ANY_YEAR}",
    rf"(?P<quarter>9)q{_GAP}{_ANY_YEAR}",
)
# Dashes need all three parts, since 16-05 may be an hour with an offset.
_CLOCK = (
    r"(?P<hour>99?)((?P<mark>[:._h]?|-(?=99-99))(?P<minute>99|(?<=:)9)"
    r"((?P=mark)(?P<seconds>99|(?<=:)9)([.,:](?P<fraction>9{1,6})9*)?)?|(?!-))"
    r"\s*((?P<afternoon>[ap])\.?m\.?)?"
)
_UTC = r"\s*(z|utc?|gmt)?"
_ZONE = (
    rf"{_UTC}(\s*(?P<west>[+-])(?P<zone_hours>99?)(:?(?P<zone_minutes>99))?"
    r"(\s*[(\[].*[)\]]|\s[a-z]{2,5})?)?"
)
_BEFORE_CLOCK = (
    r"([t_]|[,;]?\s+(at\s|-\s)?|[-/](?=99.99.99)|/(?=99:)"
    r"|(?<!^9999-99-99)-(?=99:)"  # after an ISO date, -05:00 may be an offset
    r"|(?<=9999):|(?<=[a-z]99):)"  # as SAS writes it, after a year: 15 Jan 08:10:00 has none
)


def _patterns() -> Iterator[str]:
    weekday = rf"'?({_WEEKDAY},?\s*)?"
    for day in _DAYS_WRITTEN:
        yield rf"{weekday}{day}({_BEFORE_CLOCK}{_CLOCK}{_ZONE}|{_UTC})"
    yield from _PERIODS_WRITTEN
    yield rf"{weekday}{_MONTH_NAME}\s+{_DAY}\s{_CLOCK}{_ZONE}\s{_YEAR}"
    for day in _DAYS_WRITTEN:
        yield rf"(?=99?(:|\s?[ap]m)){_CLOCK}{_ZONE},?\s+(on\s)?{weekday}{day}"
        yield rf"{day},?\s+\(?{_WEEKDAY}\)?(,?\s+{_CLOCK}{_ZONE})?"


def is_written_date(cell: str) -> bool:
    return _match(re.sub(r"\d", "9", cell[: _LONGEST + 1].lower())) is not None


@lru_cache(maxsize=4096)
def _match(shape: str) -> re.Match[str] | None:
    return next(filter(None, (re.fullmatch(pattern, shape) for pattern in _patterns())), None)


class Parts(dict[str, Ints]):
    """Each part's number in each cell, by the patterns' names; `ABSENT` where it is not written.

    Attributes:
        unread: the cells of the first shape that fits no pattern. Later shapes are not tried.
    """

    def __init__(self, text: pd.Series) -> None:
        self.unread = np.zeros(len(text), bool)
        plain = text.str.isascii() & (text.str.len() <= _LONGEST)
        letters = text.where(plain, "?").str.lower().to_numpy().astype("S")
        codes = letters.view(np.uint8).reshape(len(text), -1)
        shapes = np.where((codes >= ord("0")) & (codes <= ord("9")), np.uint8(ord("9")), codes)
        which, distinct = pd.factorize(shapes.view(letters.dtype).ravel())
        by_shape, ends = np.argsort(which, kind="stable"), np.cumsum(np.bincount(which))
        for shape, start, end in zip(distinct, np.r_[0, ends], ends, strict=False):
            rows = by_shape[start:end]
            if not (match := _match(shape.decode())):
                self.unread[rows] = True
                return
            for part, written in match.groupdict().items():
                if written and part != "mark":
                    digits = codes[rows, slice(*match.span(part))]
                    self.setdefault(part, self[part])[rows] = _value(part, written, digits)

    def __missing__(self, part: str) -> Ints:
        return np.full(len(self.unread), ABSENT)

    def has(self, part: str) -> NDArray[np.bool_]:
        return np.not_equal(self[part], ABSENT)

    def value(self, part: str, otherwise: int | Ints = 0) -> Ints:
        return np.where(self.has(part), self[part], otherwise)


def _value(part: str, written: str, digits: NDArray[np.uint8]) -> int | Ints:
    if part in _WORDS:
        return _WORDS[part][written[:3]]
    places = 6 if part == "fraction" else len(written)  # microseconds
    return np.asarray((digits - ord("0")) @ 10 ** (places - 1 - np.arange(len(written))))
