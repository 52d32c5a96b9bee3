"""Finds the table in a text file or a workbook: its separator, its header and its rows."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, islice, zip_longest
from pathlib import Path

import numpy as np
import pandas as pd

from marblr.files.cells import MISSING, fold, tidy

MAX_ROWS = 20_000_000
MAX_COLUMNS = 5_000

_SAMPLE_ROWS = 100
_STARTS_AS_NUMBER = re.compile(r"[+-]?[.,]?\d")


def check_size(name: str, rows: int, columns: int) -> None:
    for count, limit, what in ((rows, MAX_ROWS, "rows"), (columns, MAX_COLUMNS, "columns")):
        if count > limit:
            raise ValueError(f"{name} has more than {limit:,} {what}, which is the limit")


def read_text(path: Path) -> tuple[pd.DataFrame, str]:
    """Every cell as text, indexed by row number from 1, and the separator."""
    with path.open("rb") as raw:
        lines = sum(block.count(b"\n") for block in iter(lambda: raw.read(1 << 22), b""))
    check_size(path.name, lines - 1, 0)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            separator = _choose_separator(islice(file, _SAMPLE_ROWS))
            file.seek(0)
            rows = _split(file, separator, path.name)
            parts = [_frame(part) for part in batched(rows, 20_000)]
    except UnicodeDecodeError:
        raise ValueError(f"{path.name} is not UTF-8 text; save it as CSV UTF-8 or .xlsx") from None
    grid = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
    return grid.set_axis(grid.index + 1), separator


def read_sheet(path: Path, sheet: str | None, expected: Sequence[str]) -> pd.DataFrame:
    """The cells of the sheet named, or else of the only one that could be meant."""
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(
            path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise ValueError(f"{path.name} cannot be read as a workbook: {error}") from None
    if sheet is None:
        matches = {
            name: max(_count_names(_top(grid), expected), default=0)
            for name, grid in sheets.items()
            if not grid.empty
        }
        chosen = [name for name in matches if matches[name] == max(matches.values())]
        if not chosen:
            return pd.DataFrame()
    else:
        chosen = [name for name in sheets if fold(name) == fold(sheet)]
    if len(chosen) != 1:
        raise ValueError(
            f"{path.name} has the sheets {', '.join(map(repr, sheets))}; "
            "choose one with --sheet (sheet= in Python)"
        )
    grid = sheets[chosen[0]]
    return grid.set_axis(grid.index + 1)


def cut_table(grid: pd.DataFrame, expected: Sequence[str], name: str) -> pd.DataFrame:
    """The rows under the header, with its names. With no header they are "column 1" and so on."""
    filled = pd.DataFrame({j: (tidy(grid[j]) != "").to_numpy() for j in grid}, index=grid.index)
    # In a lone column, "" is how a missing value is written, and differs from an empty line.
    kept = grid.notna().all(axis=1) if grid.shape[1] == 1 else filled.any(axis=1)
    kept &= ~tidy(grid[0]).str.startswith("```").to_numpy() if grid.shape[1] else False
    if not filled[kept].any(axis=None):
        raise ValueError(f"{name} is empty")
    header = _find_header(_top(grid.iloc[np.flatnonzero(kept)[:_SAMPLE_ROWS]]), expected)
    if header is None:
        body = _rows(grid.loc[:, filled[kept].any()], kept)
        return body.set_axis([f"column {j + 1}" for j in range(body.shape[1])], axis=1)

    kept &= grid.index > header
    names = grid.iloc[header - 1]
    beyond = filled[kept].loc[:, names.isna()].any(axis=1)
    if beyond.any():
        raise ValueError(
            f"{name}, row {beyond.idxmax()}: there are more cells than the header in row {header} "
            "has names; put quotes around any value that holds the separator"
        )
    used = filled.iloc[header - 1] | filled[kept].any()
    return _rows(grid.loc[:, used], kept).set_axis(list(map(str, names[used])), axis=1)


def _split(lines: Iterable[str], separator: str, name: str) -> Iterator[list[str]]:
    trimmed = (line.strip() if separator == " " or line.isspace() else line for line in lines)
    reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True, strict=True)
    last_good = 0
    try:
        for row in reader:
            if len(row) > MAX_COLUMNS:
                check_size(name, 0, len(row))
            last_good = reader.line_num
            yield row
    except csv.Error as error:
        raise ValueError(f"{name}, row {last_good + 1}: check the quotes ({error})") from None


def _frame(rows: Sequence[list[str]]) -> pd.DataFrame:
    """Cells that a short row lacks are NaN."""
    return pd.DataFrame(dict(enumerate(zip_longest(*rows))), range(len(rows)), dtype="str")


def _choose_separator(sample: Iterable[str]) -> str:
    lines = [line.strip("\r\n ")[:100_000] for line in sample if line.strip()]
    if re.fullmatch(r"[^\d,;\t][^,;\t\n]*(\n-?\d+(,\d+)?)+", "\n".join(lines)):
        return ";"  # one named column, whose commas are decimal marks

    def agreement(separator: str) -> int:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        widths = Counter(map(len, rows))
        split = [count for width, count in widths.items() if width > 1]
        return max(split) if sum(split) > min(widths[1], 1) else 0

    # On a tie the comma loses, since it may be a decimal mark.
    best = max("\t;|,", key=agreement)
    if agreement(best):
        return best
    return " " if agreement(" ") > len(lines) / 2 else ","


def _rows(grid: pd.DataFrame, kept: pd.Series) -> pd.DataFrame:
    """`grid[kept]`, with no copy where the rows are all in one run."""
    at = np.flatnonzero(kept)
    return grid.iloc[at[0] : at[-1] + 1] if len(at) and np.ptp(at) < len(at) else grid.iloc[at]


def _top(grid: pd.DataFrame) -> pd.DataFrame:
    return grid.head(_SAMPLE_ROWS).fillna("").map(lambda cell: str(cell).strip())


def _count_names(top: pd.DataFrame, expected: Sequence[str]) -> list[int]:
    wanted = set(map(fold, expected))
    return [len(wanted.intersection(map(fold, row))) if wanted else 0 for row in top.to_numpy()]


def _find_header(top: pd.DataFrame, expected: Sequence[str]) -> int | None:
    """The row with the most expected names, or else the fullest just above the numbers."""
    matches = _count_names(top, expected)
    if max(matches):
        return int(top.index[matches.index(max(matches))])
    if top.shape[1] > 1 and list(top.iloc[0]) == list(map(str, range(top.shape[1]))):
        return int(top.index[0])  # the names that pandas gives to unnamed columns

    numeric = top.map(lambda cell: bool(_STARTS_AS_NUMBER.match(cell)))
    number_columns = numeric.iloc[len(top) // 2 :].any()
    if not number_columns.any():
        return int(top.index[0])
    gaps = top.map(lambda cell: cell.lower() in MISSING)
    fits = (numeric | gaps).loc[:, number_columns].all(axis=1)
    is_data = fits & (numeric.any(axis=1) | gaps.all(axis=1))
    above = top.index[: np.argmax(is_data) if is_data.any() else 1].to_numpy()
    # An empty row sets a title apart.
    block = np.split(above, np.flatnonzero(np.diff(above) > 1) + 1)[-1]
    return int(block[(top.loc[block] != "").sum(axis=1).argmax()]) if len(block) else None
