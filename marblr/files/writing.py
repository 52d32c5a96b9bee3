"""Writes a table back with columns added, and its other cells as they were."""

import os
import re
from pathlib import Path

import pandas as pd

from marblr.files.cells import NUMBER
from marblr.files.tables import PARQUET, WORKBOOKS, Table
from marblr.support.arrays import Floats
from marblr.support.atomic import atomic_path

_EXCEL_ROWS = 1_048_575
# What a spreadsheet would run, unless it is a number. Signs alone (-, +++) stay text.
_FORMULA = r"(?s)\s*(=.|[@+-].*[^\s+-])"


def check_target(target: str | os.PathLike[str], *inputs: str | os.PathLike[str] | None) -> None:
    """Refuse a path that is a folder, or is one of `inputs` under any name."""
    path = Path(target)
    if path.is_dir():
        raise ValueError(f"{path} is a folder; give the name of a file to write")
    check_folder(path.parent)
    for other in map(Path, filter(None, inputs)):
        linked = path.exists() and other.exists() and path.samefile(other)
        if linked or path.resolve() == other.resolve():
            raise ValueError(f"writing {path} would overwrite {other}; choose another name")


def check_folder(target: str | os.PathLike[str]) -> Path:
    """A folder to write in, which need not exist yet."""
    folder = Path(target)
    if file := next((path for path in (folder, *folder.parents) if path.is_file()), None):
        raise ValueError(f"cannot write in the folder {folder}, because {file} is a file")
    return folder


def check_format(target: str | os.PathLike[str], rows: int = 0) -> None:
    suffix = Path(target).suffix.lower()
    if suffix in WORKBOOKS and suffix != ".xlsx":
        raise ValueError(f"{suffix} files cannot be written; use .xlsx, .csv, .tsv or .parquet")
    if suffix == ".xlsx" and rows > _EXCEL_ROWS:
        raise ValueError(f"a sheet holds at most {_EXCEL_ROWS:,} rows; use .csv or .parquet")


def write_table(table: Table, added: dict[str, Floats], target: str | os.PathLike[str]) -> None:
    """The suffix chooses the format: .parquet, .xlsx, .tsv, or else CSV."""
    check_target(target, table.path)
    check_format(target, len(table))
    frame, suffix = table.cells.assign(**added), Path(target).suffix.lower()
    frame = frame.infer_objects()  # a workbook's cells come as objects
    with atomic_path(target) as scratch:
        if suffix in PARQUET:
            mixed = {column: "str" for column, kind in frame.dtypes.items() if kind == "O"}
            frame.astype(mixed).rename(columns=str).to_parquet(scratch, index=False)
        elif suffix == ".xlsx":
            _write_workbook(table, frame, scratch)
        else:
            defuse(frame).to_csv(scratch, sep="\t" if suffix == ".tsv" else ",", index=False)


def defuse(frame: pd.DataFrame) -> pd.DataFrame:
    """An apostrophe before any text that a spreadsheet would take for a formula."""

    def column(cells: pd.Series) -> pd.Series:
        if cells.dtype.kind != "O":
            return cells
        text = cells.astype("str")
        # The patterns are slow, so they see only the cells that could match.
        risky = text.str.lstrip().str.startswith(tuple("=@+-")).to_numpy(bool, copy=True)
        some = text[risky].str
        risky[risky] = some.match(_FORMULA) & ~some.fullmatch(rf"\s*({NUMBER})%?\s*")
        return text.mask(risky, "'" + text) if risky.any() else cells

    safe = pd.concat([column(cells) for _, cells in frame.items()], axis=1)
    return safe.set_axis(column(pd.Series(frame.columns, dtype=object)), axis=1)


def _write_workbook(table: Table, frame: pd.DataFrame, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("revised")
    # From a text file, numbers become numbers, unless that could lose a digit (007, long IDs).
    plain_number = re.compile(r"-?(0|[1-9]\d{0,14})([.]\d+)?([eE][+-]\d\d?)?")
    mark = table.decimal_mark or "."

    def cell(value: object) -> object:
        if pd.isna(value) is True or value == "":
            return None
        if getattr(value, "tzinfo", None) or not pd.api.types.is_scalar(value):
            value = str(value)
        if not isinstance(value, str):
            return value
        if table.separator and plain_number.fullmatch(number := value.replace(mark, ".")):
            return float(number)
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        text.data_type = "s"  # never a formula
        return text

    sheet.append(list(map(cell, frame.columns)))
    for row in frame.itertuples(index=False, name=None):
        sheet.append(list(map(cell, row)))
    workbook.save(path)
