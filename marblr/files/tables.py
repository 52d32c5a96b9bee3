"""The one reader of tables: CSV, TSV, Excel, Parquet and DataFrames.

    table = read_table("risks.csv", expected=["time", "score"])
    table.times("time"), table.numbers("score")

A column is asked for by name, in any letter case, or by position. Errors name row and column.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from marblr.files import cells as parse
from marblr.files.cells import BadCell, DateOrder, fold, refuse
from marblr.files.grids import check_size, cut_table, read_sheet, read_text
from marblr.support.arrays import Floats, Ints

type Source = str | os.PathLike[str] | pd.DataFrame
type Column = str | int

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")


@dataclass(frozen=True, eq=False)
class Table:
    """A table's cells as they were saved.

    Attributes:
        cells: for a text file or workbook, the index is the row number that a spreadsheet shows.
        name: what messages call the table.
        path: the file that it came from, if any.
        separator: that of a text file, and otherwise None.
    """

    cells: pd.DataFrame
    name: str
    path: Path | None = None
    separator: str | None = None

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def columns(self) -> list[str]:
        return [str(name).strip() for name in self.cells.columns]

    def has(self, column: str) -> bool:
        return fold(column) in map(fold, self.columns)

    def position(self, column: Column, option: str | None = None) -> int:
        """Where a column is. If it is not there, the message suggests `option`."""
        if isinstance(column, int):
            return column
        names = self.columns
        found = [j for j, name in enumerate(names) if name == column]
        found = found or [j for j, name in enumerate(names) if fold(name) == fold(column)]
        if len(found) > 1:
            raise ValueError(f"{self.name} has {len(found)} columns named {column!r}; rename one")
        if not found:
            listed = ", ".join(repr(name[:40]) for name in names[:30]) + ", ..." * (len(names) > 30)
            remedy = f"; name the right one with {option}" if option else ""
            raise ValueError(f"{self.name} has no column {column!r}, only {listed}{remedy}")
        return found[0]

    def text(self, column: Column) -> pd.Series:
        """The cells as trimmed text, indexed from 0. An empty cell is ""."""
        return parse.tidy(self._cells(column))

    def kind(self, column: Column) -> Literal["number", "date", "text", "empty"]:
        """What most of a column's first thousand filled cells look like."""
        text = parse.tidy(self._cells(column).dropna())
        text = text[~parse.is_missing(text)].head(1000)
        if text.empty:
            return "empty"
        if text.str.fullmatch(parse.NUMBER).mean() >= 0.5:
            return "number"
        return "date" if text.str.match(parse.DATE).mean() >= 0.5 else "text"

    def numbers(self, column: Column, *, allow_missing: bool = False) -> Floats:
        """The column as finite floats, with NaN for missing cells if those are allowed."""
        cells = self._cells(column)
        with self.blame(column):
            if cells.dtype.kind in "biuf":
                values = cells.to_numpy(np.float64, na_value=np.nan)
                refuse(np.isinf(values), "is not a finite number")
            else:
                values = parse.parse_numbers(self.text(column), self.decimal_mark)
            if not allow_missing:
                refuse(np.isnan(values), _MISSING)
        return values

    def outcomes(self, column: Column) -> Floats:
        """The column as 0 and 1, with NaN for missing cells."""
        with self.blame(column):
            return parse.parse_outcomes(self.text(column))

    def times(
        self, column: Column, *, date_order: DateOrder | None = None, allow_missing: bool = False
    ) -> NDArray[Any]:
        """The column as datetime64 or, if it holds years or other numbers, as numbers."""
        if date_order not in (None, "day-first", "month-first"):
            raise ValueError(f"date_order must be 'day-first' or 'month-first', not {date_order!r}")
        cells = self._cells(column)
        if isinstance(cells.dtype, pd.PeriodDtype):
            cells = cells.dt.start_time
        with self.blame(column):
            if cells.dtype.kind == "M":
                times = pd.to_datetime(cells, utc=True).dt.tz_localize(None).to_numpy("M8[us]")
            elif self.kind(column) == "number":
                times = _whole_or_dates(self.numbers(column, allow_missing=True))
            else:
                times = parse.parse_dates(self.text(column), date_order)
            if not allow_missing:
                refuse(pd.isna(times), _MISSING)
        return times

    def categories(self, column: Column) -> tuple[Ints, list[str]]:
        """Each row's level, and the levels' names in order. Letter case makes no new level."""
        text = self.text(column).str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)
        with self.blame(column):
            refuse(parse.is_missing(text), "is missing; give such rows a level, such as 'unknown'")
        codes, _ = pd.factorize(text.str.lower().str.rstrip("."), sort=True)
        return codes.astype(np.int64), list(text.iloc[np.unique(codes, return_index=True)[1]])

    def without_empty_rows(self) -> "Table":
        """A DataFrame's rows of nothing but NaN go, as a file's empty rows have."""
        return replace(self, cells=self.cells.dropna(how="all"))

    @contextmanager
    def blame(self, column: Column) -> Iterator[None]:
        """Give a `cells.refuse` inside the block the row, column and value that it is about."""
        try:
            yield
        except BadCell as bad:
            value = self.text(column)[bad.position]
            raise ValueError(
                f"{self.name}, row {self.cells.index[bad.position]}, "
                f"column {self.columns[self.position(column)]!r}: "
                f"{repr(value[:60]) if value else 'the value'} {bad}"
            ) from None

    @cached_property
    def decimal_mark(self) -> str | None:
        """The mark that the first rows' numbers use, if they leave no doubt."""
        marks = parse.decimal_marks(parse.tidy(pd.Series(self.cells.head(200).to_numpy().ravel())))
        return marks[0] if len(marks) == 1 else None

    def _cells(self, column: Column) -> pd.Series:
        return self.cells.iloc[:, self.position(column)]


_MISSING = "is missing; fill it in or remove the row"


def read_table(source: Source, *, expected: Sequence[str] = (), sheet: str | None = None) -> Table:
    """Read a file or wrap a DataFrame. Empty rows and titles above the header are passed over.

    Args:
        source: a DataFrame, or the path of a workbook, a Parquet file or delimited text.
        expected: names of columns, which help to find the header and the sheet.
        sheet: the sheet of a workbook, where more than one could be meant.
    """
    if isinstance(source, pd.DataFrame):
        indexed = set(map(fold, source.index.names)) - set(map(fold, source.columns))
        frame = source.reset_index() if indexed.intersection(map(fold, expected)) else source
        table = Table(frame, "the DataFrame")
    elif isinstance(source, str | os.PathLike):
        table = _read_file(Path(source).expanduser(), expected, sheet)
    else:
        raise ValueError(f"expected a path or a DataFrame, but got a {type(source).__name__}")
    check_size(table.name, *table.cells.shape)
    if table.cells.empty:
        raise ValueError(f"{table.name} has no rows of data")
    return table


def _read_file(path: Path, expected: Sequence[str], sheet: str | None) -> Table:
    if not path.is_file():
        raise ValueError(f"{path} is not a file" if path.exists() else f"there is no file {path}")
    if path.suffix.lower() in PARQUET:
        from pyarrow.parquet import read_metadata

        size = read_metadata(path)
        check_size(path.name, size.num_rows, size.num_columns)
        frame = pd.read_parquet(path)
        frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
        return Table(frame.set_axis(frame.index + 1), path.name, path.resolve())
    if path.suffix.lower() in WORKBOOKS:
        grid, separator = read_sheet(path, sheet, expected), None
    else:
        grid, separator = read_text(path)
    return Table(cut_table(grid, expected, path.name), path.name, path.resolve(), separator)


def _whole_or_dates(numbers: Floats) -> NDArray[Any]:
    """Whole numbers as integers, and those like 20240131 as dates."""
    known = numbers[~np.isnan(numbers)]
    if (known % 1).any() or np.abs(known).max() > 2**62:
        return numbers
    if known.min() > 1900_00_00 and known.max() < 2100_00_00:
        digits = pd.Index(numbers, dtype="Int64").astype("str")
        dates = pd.to_datetime(digits, format="%Y%m%d", errors="coerce")
        if np.count_nonzero(dates.notna()) == len(known):
            return dates.to_numpy("M8[us]")
    return numbers.astype(np.int64) if len(known) == len(numbers) else numbers
