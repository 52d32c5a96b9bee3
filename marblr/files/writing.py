"""Writes a table back with columns added, and its other cells as they were."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow

from marblr.files.cells import NUMBER, as_text
from marblr.files.outputs import Place, check_outputs
from marblr.files.tables import WORKBOOKS, Table
from marblr.files.typed import PARQUET, SAS, STATA
from marblr.support.arrays import Floats
from marblr.support.atomic import atomic_path

# What a spreadsheet would run, unless it is a number. Signs alone (-, +++) stay text.
_FORMULA = r"(?s)\s*(=.|[@+-].*[^\s+-])"


def check_table_output(table: Table, target: Place, *others: Place | None) -> None:
    """Refuse a file that cannot hold the table's cells, or that is its source or in `others`."""
    check_outputs(target, inputs=[table.path, *others])
    suffix = Path(target).suffix.lower()
    if suffix == ".xlsx":
        from marblr.files.sheets import check_sheet

        check_sheet(table)
    elif suffix in (*WORKBOOKS, *STATA, *SAS):
        raise ValueError(f"{suffix} files cannot be written; use .xlsx, .csv, .tsv or .parquet")
    elif suffix in PARQUET and (twice := table.cells.columns.map(str).duplicated()).any():
        name = table.columns[twice.argmax()]
        raise ValueError(f"Parquet cannot hold two columns named {name!r}; rename one")


def write_table(table: Table, added: dict[str, Floats], target: Place) -> None:
    """The suffix chooses the format: .parquet, .xlsx, .tsv, or else CSV."""
    frame, suffix = table.cells.assign(**added), Path(target).suffix.lower()
    with atomic_path(target) as scratch:
        if suffix in PARQUET:
            _write_parquet(table, frame.rename(columns=str), scratch)
        elif suffix == ".xlsx":
            from marblr.files.sheets import write_sheet

            write_sheet(table, frame, scratch)
        else:
            # A workbook's dates come as objects, which would all be given a time of day.
            frame = frame.infer_objects() if not table.types else frame
            defuse(frame).to_csv(scratch, sep="\t" if suffix == ".tsv" else ",", index=False)


def defuse(frame: pd.DataFrame) -> pd.DataFrame:
    """An apostrophe before any text that a spreadsheet would take for a formula."""

    def column(cells: pd.Series) -> pd.Series:
        if cells.dtype.kind != "O":
            return cells
        text = as_text(cells)
        # The patterns are slow, so they see only the cells that could match.
        risky = text.str.lstrip().str.startswith(tuple("=@+-")).to_numpy(bool, copy=True)
        some = text[risky].str
        risky[risky] = some.match(_FORMULA) & ~some.fullmatch(rf"\s*({NUMBER})%?\s*")
        return text.mask(risky, "'" + text) if risky.any() else text

    safe = pd.concat([column(cells) for _, cells in frame.items()], axis=1)
    return safe.set_axis(column(pd.Series(frame.columns, dtype=object)), axis=1)


def _write_parquet(table: Table, frame: pd.DataFrame, path: Path) -> None:
    types = {}
    for name, cells in frame.items():
        if cells.dtype != object:
            types[name] = pyarrow.array(cells.head(0)).type
        elif name in table.types:
            types[name] = table.types[str(name)]
        else:
            frame[name], types[name] = _one_type(cells)
    frame.to_parquet(path, index=False, schema=pyarrow.schema(types))


def _one_type(cells: pd.Series) -> tuple[pd.Series, Any]:
    """Objects, as from a workbook, as the type that they share. If there is none, as text."""
    filled = cells.mask(cells.map(lambda cell: isinstance(cell, str) and not cell), None)
    kinds = set(filled.dropna().map(type))
    if len(kinds) == 1 or kinds == {int, float}:
        with suppress(pyarrow.ArrowException, OverflowError):
            return filled, pyarrow.array(filled).type
    return cells.astype("str"), pyarrow.large_string()
