"""Reads a column of text as numbers, times or outcomes. Nothing ambiguous is guessed."""

import re
import unicodedata
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from marblr.support.arrays import Floats

type DateOrder = Literal["day-first", "month-first"]

MISSING = ("", "na", "n/a", "#n/a", "nan", "nat", "<na>", "null", ".")
OUTCOME_WORDS = {
    **dict.fromkeys(("1", "yes", "y", "true", "t"), 1.0),
    **dict.fromkeys(("0", "no", "n", "false", "f"), 0.0),
}

# A number with each decimal mark. The other mark, or a space, may group its thousands.
_SPELLINGS = {
    mark: rf"[+-]?((\d+|[1-9]\d?\d?([{group} ']\d\d\d)+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?"
    for mark, group in (".,", ",.")
}
NUMBER = "|".join(f"({spelling})" for spelling in _SPELLINGS.values())
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = rf"(?i)\d{{4}}[/.-][\dq]|(\d\d?[/.-]){{2}}\d\d|\d\d?/\d{{4}}|(\d\d?\W?)?{_MONTH}\W*\d"
_YEAR_LAST = r"^(\d\d?)[/.-](\d\d?)[/.-](\d{4}|\d\d)\b"
# Given less than a month and a year, a date parser fills in the rest by itself.
_WHOLE_DATE = r"\d{4}\D+\d|[\da-zA-Z]\W+\d{4}|\d\W?[a-zA-Z]{3,}\W?\d\d|^\d{8}T"


class BadCell(ValueError):
    """What is wrong with the cell at `position`, as words that follow its value."""

    def __init__(self, position: int, problem: str) -> None:
        super().__init__(problem)
        self.position = position


def refuse(wrong: ArrayLike, problem: str) -> None:
    """Raise for the first cell that is `wrong`, if any is."""
    if np.any(wrong):
        raise BadCell(int(np.argmax(wrong)), problem)


def tidy(cells: pd.Series) -> pd.Series:
    """Cells as text with no outer spaces or full-width forms. An empty cell is ""."""
    text = cells.astype("str").fillna("").reset_index(drop=True)
    if (unusual := ~text.str.isascii()).any():
        text[unusual] = text[unusual].str.normalize("NFKC").str.replace("−", "-")
    return text.str.strip(" \t\r\n\0\ufeff\u200b")


def is_missing(text: pd.Series) -> NDArray[np.bool_]:
    return text.str.lower().isin(MISSING).to_numpy()


def decimal_marks(text: pd.Series) -> list[str]:
    """The decimal marks with which all of the numbers among `text` can be read."""
    fits = {mark: text.str.fullmatch(spelling) for mark, spelling in _SPELLINGS.items()}
    numbers = fits["."] | fits[","]
    return [mark for mark in fits if fits[mark][numbers].all()]


def parse_numbers(text: pd.Series, usual_mark: str | None) -> Floats:
    """Floats, NaN where missing. `usual_mark` settles a column that reads both ways (1,234)."""
    missing = is_missing(text)
    refuse(~(missing | text.str.fullmatch(NUMBER)), "is not a number; write the number alone")
    has_comma = text.str.contains(",", regex=False)
    marks = decimal_marks(text) if has_comma.any() or usual_mark == "," else ["."]
    if not marks:
        refuse(has_comma, "has a comma where other rows have a decimal point; use one mark")
    if len(marks) == 2 and usual_mark is None:
        refuse(has_comma, "may hold a decimal or a thousands comma; write it with no comma")
    mark = usual_mark if usual_mark in marks else marks[0]
    plain = text.mask(missing).str.replace(rf"[^\deE+{mark}-]", "", regex=True)
    values = (
        plain.str.replace(",", ".").astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan)
    )
    refuse(np.isinf(values), "is too large a number")
    return np.array(values, np.float64)


def parse_outcomes(text: pd.Series) -> Floats:
    """1 for an event, 0 for none and NaN where missing."""
    words = text.str.lower().str.replace(r"^(\d)[.,]0*(e[+-]?0+)?$", r"\1", regex=True)
    values = words.map(OUTCOME_WORDS).to_numpy(np.float64, na_value=np.nan)
    wrong = np.isnan(values) & ~is_missing(text)
    if (words[wrong] == "2").all() and not (values == 0).any():
        refuse(wrong, "suggests outcomes coded 1/2; recode them as 1 for the event and 0 for none")
    refuse(wrong, "is not an outcome; write 1/0, yes/no or TRUE/FALSE")
    return np.array(values, np.float64)


def parse_dates(text: pd.Series, order: DateOrder | None) -> NDArray[Any]:
    """datetime64 values, NaT where missing. Those with a time zone are given in UTC."""
    missing = is_missing(text)
    text = _put_year_first(text.mask(missing, ""), order)
    whole = text.str.contains(_WHOLE_DATE)
    dates = pd.to_datetime(text.where(whole), format="ISO8601", errors="coerce", utc=True)
    dates = dates.dt.as_unit("us")
    # The flexible parser is slow, and would read 2024-13-01 as the 13th of January.
    if (others := whole & dates.isna() & ~text.str.match(r"\d{4}\D(1[3-9]|[2-9]\d)")).any():
        flexible = pd.to_datetime(text[others], format="mixed", errors="coerce", utc=True)
        dates[others] = flexible.dt.as_unit("us")
    refuse(dates.isna() & ~missing, "is not a date; write it like 2024-01-31")
    return dates.dt.tz_localize(None).to_numpy()


def _put_year_first(text: pd.Series, order: DateOrder | None) -> pd.Series:
    year_last = text.str.match(_YEAR_LAST).to_numpy()
    if not year_last.any():
        return text
    if order is None:
        first, second = (
            text.str.replace(f"(?s){_YEAR_LAST}.*", part, regex=True).where(year_last).astype(float)
            for part in (r"\1", r"\2")
        )
        if (first > 12).any():
            refuse(second > 12, "has the month first, but other rows have the day first")
        elif not (second > 12).any():
            refuse(
                year_last & (first != second),
                "may have the day or the month first; say which with --date-order day-first "
                "or --date-order month-first (date_order= in Python)",
            )
        order = "day-first" if (first > 12).any() else "month-first"
    iso = r"\3-\2-\1" if order == "day-first" else r"\3-\1-\2"
    turned = text.str.replace(_YEAR_LAST, iso, regex=True)
    # Two-digit years run from 1969 to 2068, as in POSIX.
    turned = turned.str.replace(r"^(69|[7-9]\d)-", r"19\1-", regex=True)
    return turned.str.replace(r"^(\d\d)-", r"20\1-", regex=True).where(year_last, text)


def fold(name: object) -> str:
    """A column's name without the case, spaces and underscores that people vary."""
    return re.sub(r"[\s_\ufeff]+", "", unicodedata.normalize("NFKC", str(name)).casefold())
