"""Writes an .xlsx sheet in which every cell has the value that it had."""

import math
import re
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell

from marblr.files.cells import ErrorCell, as_text, decimal_marks, refuse
from marblr.files.tables import Table

_MOST_ROWS, _MOST_CHARACTERS = 1_048_575, 32_767
_MOST_WHOLE = 1e15  # Excel shows 15 digits, and drops the rest when a cell is touched
_FIRST_DAY = datetime(1900, 3, 1)  # before it, Excel's calendar is wrong
_NOT_XML = "[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"
_INSTEAD = "write .csv or .parquet instead"


def check_sheet(table: Table) -> None:
    if len(table) > _MOST_ROWS:
        raise ValueError(f"a sheet holds at most {_MOST_ROWS:,} rows; {_INSTEAD}")
    for j, (name, cells) in enumerate(table.cells.items()):
        if re.search(_NOT_XML, str(name)):
            raise ValueError(f"a sheet cannot hold the column name {name!r}; {_INSTEAD}")
        if cells.dtype.kind == "O":
            text = as_text(cells)
            with table.blame(j):
                too_long = text.str.replace("\r", "_x000D_").str.len() > _MOST_CHARACTERS
                refuse(too_long, f"is too long for a cell of a sheet; {_INSTEAD}")
                illegal = text.str.contains(_NOT_XML)
                refuse(illegal, f"has a character that a sheet cannot hold; {_INSTEAD}")


def write_sheet(table: Table, frame: pd.DataFrame, path: Path) -> None:
    """`frame` is the table's cells, with more columns."""
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("revised")

    def cell(value: Any, kind: str | None = None, look: str | None = None) -> Any:
        if kind is None and look is None:
            return value
        made = WriteOnlyCell(sheet, value)
        made.data_type = kind or made.data_type
        if look:
            made.number_format = look
        return made

    sheet.append([cell(*_stored(name)) for name in frame.columns])
    for row in zip(*(_column(table, cells) for _, cells in frame.items()), strict=True):
        sheet.append([cell(*each) for each in row])
    workbook.save(path)


type _Cell = tuple[Any, str | None, str | None]  # its value, and any type and number format


def _column(table: Table, cells: pd.Series) -> Iterator[_Cell]:
    if cells.dtype == np.float32:
        cells = cells.astype("str").astype(np.float64)  # 0.1, not 0.10000000149
    mark = table.decimal_mark or "."
    if table.separator is None or cells.dtype.kind != "O" or mark not in decimal_marks(cells):
        return map(_stored, cells)
    # From a text file, numbers become numbers, unless that would lose something (007, +44).
    group = re.escape({".": ",", ",": "."}[mark]) if table.decimal_mark else "(?!)"
    number = re.compile(
        rf"-?(0|[1-9]\d*|[1-9]\d?\d?(?P<grouped>{group}\d\d\d)+)"
        rf"([{mark}](?P<decimals>\d+))?(?P<power>[eE][+-]\d\d?\d?)?"
    )
    return (_from_text(text, number, mark) for text in cells.fillna(""))


def _from_text(text: str, number: re.Pattern[str], mark: str) -> _Cell:
    if not (parts := number.fullmatch(text)):
        return _stored(text)
    plain = text.replace({".": ",", ",": "."}[mark], "").replace(",", ".")
    if not _fits_a_float(Decimal(plain), bool(parts["power"])):
        return _stored(text)
    decimals = parts["decimals"] or ""
    shown = not parts["power"] and (parts["grouped"] or decimals.endswith("0"))
    look = "#,##" * bool(parts["grouped"]) + "0" + f".{'0' * len(decimals)}" * bool(decimals)
    return *_stored(float(plain))[:2], look if shown else None


def _fits_a_float(number: Decimal, has_power: bool = False) -> bool:
    near, digits = float(number), len(number.as_tuple().digits)
    same = number in (Decimal(repr(near)), Decimal(f"{near:.{digits - 1}e}"))
    return same and (has_power or abs(near) < _MOST_WHOLE)


def _stored(value: Any) -> _Cell:
    """As the sheet's own type where that holds the value, and otherwise as text."""
    if not isinstance(value, str):
        if pd.isna(value) is True:
            return None, None, None
        value = value.item() if isinstance(value, np.number | np.bool_) else value
        value = value.hex() if isinstance(value, bytes) else value
        if isinstance(value, Decimal) and _fits_a_float(value):
            value = float(value)
        if isinstance(value, float) and math.isfinite(value):
            # openpyxl would write 16 digits of the 17.
            return (
                (value, None, None) if float(f"{value:.16g}") == value else (repr(value), "n", None)
            )
        if (isinstance(value, int) and abs(value) < _MOST_WHOLE) or _is_plain_time(value):
            return value, None, None
    # "s" is never run as a formula. _x000D_ is the format's own way to write a character.
    text = re.sub(r"_(?=x[\dA-Fa-f]{4}_)", "_x005F_", str(value)).replace("\r", "_x000D_")
    return (
        (text, "e" if isinstance(value, ErrorCell) else "s", None) if text else (None, None, None)
    )


def _is_plain_time(value: Any) -> bool:
    """A sheet has no time zones, no early dates and nothing finer than milliseconds."""
    if not isinstance(value, date | time | timedelta) or getattr(value, "tzinfo", None):
        return False
    finer = ("microsecond", "microseconds", "nanosecond", "nanoseconds")
    if any(getattr(value, unit, 0) % 1000 for unit in finer):
        return False
    return not isinstance(value, date) or value.toordinal() >= _FIRST_DAY.toordinal()
