"""Reads the one sheet of a workbook that is meant."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from datetime import date, datetime
from itertools import islice
from pathlib import Path

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum

from marblr.files.cells import NUMBER, ErrorCell, fold
from marblr.files.grids import TOP_ROWS, count_names
from marblr.files.limits import check_memory, check_size

type _Top = list[dict[int, str]]  # the first rows that hold something, each by column


def read_sheet(
    path: Path, sheet: str | None, expected: Sequence[str], most_rows: int
) -> pd.DataFrame:
    """The cells, indexed by row number from 1. An empty cell is ""."""
    try:
        with CalamineWorkbook.from_path(path) as book:
            chosen = _choose_sheet(path, book, sheet, expected)
            rows = _rows(book, chosen, path.name, most_rows)
            grid = pd.DataFrame([list(map(_plain, row)) for row in rows], dtype=object)
    except CalamineError as error:
        raise ValueError(f"{path.name} cannot be read as a workbook: {error}") from None
    return grid.set_axis(grid.index + 1)


def _choose_sheet(
    path: Path, book: CalamineWorkbook, sheet: str | None, expected: Sequence[str]
) -> str:
    names = [each.name for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    if sheet is not None:
        chosen = [name for name in names if fold(name) == fold(sheet)]
    elif len(chosen := names) > 1:
        merits = [_merit(top, expected) for top in _tops(path, book, names)]
        chosen = [name for name, merit in zip(names, merits, strict=True) if merit == max(merits)]
        chosen = chosen if any(max(merits)) else names[:1]  # all are empty
    if len(chosen) != 1:
        raise ValueError(
            f"{path.name} has the sheets {', '.join(map(repr, names))}; "
            "choose one with --sheet (sheet= in Python)"
        )
    return chosen[0]


def _merit(top: _Top, expected: Sequence[str]) -> tuple[int, bool, bool]:
    """Names that are expected count most, then a column of numbers, then anything at all."""
    numbers = Counter(j for row in top for j, cell in row.items() if re.fullmatch(NUMBER, cell))
    names = max(count_names([row.values() for row in top], expected), default=0)
    enough = 1 if names else max(3, len(top) / 3)
    return names, max(numbers.values(), default=0) >= enough, bool(top)


def _tops(path: Path, book: CalamineWorkbook, names: list[str]) -> list[_Top]:
    import openpyxl

    # Calamine lays out a whole sheet, as far as its last stray cell. openpyxl stops after the top,
    # but opens fewer kinds of workbook.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        options = {"read_only": True, "data_only": True, "keep_links": False}
        with closing(openpyxl.load_workbook(path, **options)) as streamed:
            for name in names:
                streamed[name].reset_dimensions()
            return [_top(streamed[name].values) for name in names]
    sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
    return [_top(sheet.to_python(nrows=10 * TOP_ROWS)) for sheet in sheets]


def _top(rows: Iterable[Sequence[object]]) -> _Top:
    filled = ({j: str(x).strip() for j, x in enumerate(row) if x not in (None, "")} for row in rows)
    return list(islice(filter(None, filled), TOP_ROWS))


def _rows(
    book: CalamineWorkbook, sheet: str, name: str, most_rows: int
) -> Iterator[Sequence[object]]:
    cells = book.get_sheet_by_name(sheet, load_merged_cells=False)
    check_size(name, cells.height - TOP_ROWS, cells.width, most_rows)
    check_memory(name, 100 * cells.height * cells.width)
    return iter(cells.to_python(skip_empty_area=False, preserve_errors=True))


def _plain(cell: object) -> object:
    if type(cell) is float:
        return int(cell) if cell.is_integer() and abs(cell) < 2**63 else cell
    if type(cell) is date:
        return datetime(cell.year, cell.month, cell.day)
    return ErrorCell(cell.value) if isinstance(cell, CellError) else cell
