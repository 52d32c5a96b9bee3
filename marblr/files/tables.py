"""The one reader of tables: delimited text, workbooks, Parquet, Stata, SAS and DataFrames.

    table = read_table("risks.csv", expected=["time", "score"])
    table.times("time"), table.numbers("score")

A column is asked for by name, in any letter case, or by position. Errors name row and column.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from marblr.files import cells as parse
from marblr.files import dates, typed
from marblr.files.cells import BadCell, fold, refuse
from marblr.files.dates import DATE_ORDERS, DateOrder
from marblr.files.delimited import read_text
from marblr.files.grids import cut_table
from marblr.files.limits import MAX_ROWS, check_size
from marblr.files.spellings import is_written_date
from marblr.support.arrays import Floats, Ints

type Source = str | os.PathLike[str] | pd.DataFrame
type Column = str | int

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@dataclass(frozen=True, eq=False)
class Table:
    """A table's cells as they were saved.

    Attributes:
        cells: for a text file or workbook, the index is the row number that a spreadsheet shows.
        name: what messages call the table.
        path: the file that it came from, if any.
        separator: that of a text file, and otherwise None.
        types: the Arrow type of each column of a Parquet file.
    """

    cells: pd.DataFrame
    name: str
    path: Path | None = None
    separator: str | None = None
    types: Mapping[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.cells)

    @cached_property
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
        text = text[~(parse.is_missing(text) | parse.is_error(text))].head(1000)
        if text.empty:
            return "empty"
        if parse.mostly_numbers(text):
            return "number" if len(text) < 3 or dates.dates_in_digits(text) is None else "date"
        return "date" if text.map(is_written_date).mean() >= 0.5 else "text"

    def numbers(self, column: Column, *, allow_missing: bool = False) -> Floats:
        """The column as finite floats, with NaN for missing cells if those are allowed."""
        cells = self._cells(column)
        with self.blame(column):
            if cells.dtype.kind in "biuf":
                values = cells.to_numpy(np.float64, na_value=np.nan)
            else:
                # A cell that was stored as a number has no decimal mark to doubt.
                stored = _is_number(cells)
                values = parse.parse_numbers(self._used(column).mask(stored, ""), self.decimal_mark)
                values[stored] = cells[stored].to_numpy(np.float64)
            refuse(np.isinf(values), "is not a finite number")
            if not allow_missing:
                refuse(np.isnan(values), IS_MISSING)
        return values

    def outcomes(self, column: Column) -> Floats:
        """The column as 0 and 1, with NaN for missing cells."""
        with self.blame(column):
            return parse.parse_outcomes(self._used(column))

    def times(
        self, column: Column, *, date_order: DateOrder | None = None, allow_missing: bool = False
    ) -> NDArray[Any]:
        """The column as datetime64 or, if it holds years or other numbers, as numbers."""
        if date_order not in (None, *DATE_ORDERS):
            raise ValueError(f"date_order must be one of {DATE_ORDERS}, not {date_order!r}")
        cells = self._cells(column)
        if isinstance(cells.dtype, pd.PeriodDtype):
            cells = cells.dt.start_time
        with self.blame(column):
            if cells.dtype.kind == "M":
                times = pd.to_datetime(cells, utc=True).dt.tz_localize(None).to_numpy("M8[us]")
            else:
                text = self._used(column)
                marked = (read(text) for read in (dates.dates_in_digits, dates.months_in_decimals))
                written = next((each for each in marked if each is not None), None)
                if written is None and parse.mostly_numbers(text):
                    times = _whole_if_all_are(self.numbers(column, allow_missing=True))
                else:
                    times = dates.parse_dates(text if written is None else written, date_order)
            if not allow_missing:
                refuse(pd.isna(times), IS_MISSING)
        return times

    def categories(self, column: Column) -> tuple[Ints, list[str]]:
        """Each row's level, and the levels' names in order. Letter case makes no new level."""
        with self.blame(column):
            text = self._used(column).str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)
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
        """The mark that more columns show to be theirs, in the first rows."""
        top = (parse.tidy(cells[~_is_number(cells)]) for _, cells in self.cells.head(200).items())
        votes = [parse.decimal_marks(text) for text in top]
        lead = votes.count([","]) - votes.count(["."])
        if not lead and self.separator == ";":
            lead = votes.count([","])  # the separator of those who write decimal commas
        return "," if lead > 0 else "." if lead < 0 else None

    def _used(self, column: Column) -> pd.Series:
        return parse.refuse_errors(self.text(column))

    def _cells(self, column: Column) -> pd.Series:
        return self.cells.iloc[:, self.position(column)]


IS_MISSING = "is missing; fill it in or remove the row"


def read_table(
    source: Source,
    *,
    expected: Sequence[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
    most_rows: int = MAX_ROWS,
) -> Table:
    """Read a file or wrap a DataFrame. Empty rows and titles above the header are passed over.

    Args:
        source: a DataFrame, or the path of a file or of a folder of Parquet files.
        expected: names of columns, which help to find the header and the sheet.
        sheet: the sheet of a workbook, where more than one could be meant.
        encoding: that of a text or SAS file, by Python's name for it. The default is UTF-8.
    """
    if isinstance(source, pd.DataFrame):
        indexed = set(map(fold, source.index.names)) - set(map(fold, source.columns))
        frame = source.reset_index() if indexed.intersection(map(fold, expected)) else source
        table = Table(frame, "the DataFrame")
    elif isinstance(source, str | os.PathLike):
        table = _read_file(Path(source).expanduser(), expected, sheet, encoding, most_rows)
    else:
        raise ValueError(f"expected a path or a DataFrame, but got a {type(source).__name__}")
    check_size(table.name, *table.cells.shape, most_rows)
    if table.cells.empty:
        raise ValueError(f"{table.name} has no rows of data")
    return table


def _read_file(
    path: Path, expected: Sequence[str], sheet: str | None, encoding: str | None, most_rows: int
) -> Table:
    if not path.exists():
        raise ValueError(f"there is no file {path}")
    suffix, name = path.suffix.lower(), path.name or path.resolve().name
    separator, types = None, dict[str, Any]()
    if typed.is_parquet(path):
        cells, types = typed.read_parquet(path, most_rows)
    elif not path.is_file():
        raise ValueError(f"{path} is not a file, nor a folder of Parquet files")
    elif suffix in typed.STATA:
        cells = typed.read_stata(path, most_rows)
    elif suffix in typed.SAS:
        cells = typed.read_sas(path, encoding, most_rows)
    elif suffix in WORKBOOKS:
        from marblr.files.workbooks import read_sheet

        cells = cut_table(read_sheet(path, sheet, expected, most_rows), expected, name)
    else:
        grid, separator = read_text(path, encoding, most_rows)
        cells = cut_table(grid, expected, name)
    return Table(cells, name, path.resolve(), separator, types)


def _is_number(cells: pd.Series) -> NDArray[np.bool_]:
    if cells.dtype != object:
        return np.full(len(cells), cells.dtype.kind in "iuf")
    return cells.map(type).isin([int, float, np.float64, Decimal]).to_numpy()


def _whole_if_all_are(numbers: Floats) -> NDArray[Any]:
    whole = not (numbers % 1 != 0).any() and np.abs(numbers).max() <= 2**62
    return numbers.astype(np.int64) if whole else numbers
