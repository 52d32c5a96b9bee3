"""Finds the table among the cells of a text file or a sheet: its header and its rows."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from marblr.files.cells import MISSING, fold, tidy

TOP_ROWS = 100  # the header must be among them

_STARTS_AS_NUMBER = re.compile(r"[+-]?[.,]?\d")


def cut_table(grid: pd.DataFrame, expected: Sequence[str], name: str) -> pd.DataFrame:
    """The rows under the header, with its names. With no header they are "column 1" and so on."""
    filled = pd.DataFrame({j: (tidy(grid[j]) != "").to_numpy() for j in grid}, index=grid.index)
    # In a lone column, "" is how a missing value is written, and differs from an empty line.
    kept = grid.notna().all(axis=1) if grid.shape[1] == 1 else filled.any(axis=1)
    kept &= ~tidy(grid[0]).str.startswith("```").to_numpy() if grid.shape[1] else False
    if not filled[kept].any(axis=None):
        raise ValueError(f"{name} is empty")
    header = _find_header(_top(grid.iloc[np.flatnonzero(kept)[:TOP_ROWS]]), expected)
    if header is None:
        body = _rows(grid.loc[:, filled[kept].any()], kept)
        return body.set_axis([f"column {j + 1}" for j in range(body.shape[1])], axis=1)

    kept &= grid.index > header
    names = grid.iloc[header - 1]
    beyond = filled[kept].loc[:, names.isna()].any(axis=1)
    if beyond.any():
        raise ValueError(
            f"{name}, row {beyond.idxmax()}: there are more cells than the header in row {header} "
            "has names; put quotes around any value that holds the separator, or if the rows "
            "start with row names, give that column a name too"
        )
    used = filled.iloc[header - 1] | filled[kept].any()
    return _rows(grid.loc[:, used], kept).set_axis(list(map(str, names[used])), axis=1)


def count_names(rows: Iterable[Iterable[str]], expected: Sequence[str]) -> list[int]:
    wanted = set(map(fold, expected))
    return [len(wanted.intersection(map(fold, row))) if wanted else 0 for row in rows]


def _rows(grid: pd.DataFrame, kept: pd.Series) -> pd.DataFrame:
    """`grid[kept]`, with no copy where the rows are all in one run."""
    at = np.flatnonzero(kept)
    return grid.iloc[at[0] : at[-1] + 1] if len(at) and np.ptp(at) < len(at) else grid.iloc[at]


def _top(grid: pd.DataFrame) -> pd.DataFrame:
    return grid.head(TOP_ROWS).fillna("").map(lambda cell: str(cell).strip())


def _find_header(top: pd.DataFrame, expected: Sequence[str]) -> int | None:
    """The row with the most expected names, or else the fullest just above the numbers."""
    matches = count_names(top.to_numpy(), expected)
    if max(matches):
        return int(top.index[matches.index(max(matches))])
    first, counted = list(top.iloc[0]), list(map(str, range(top.shape[1])))
    if top.shape[1] > 1 and first in (counted, ["", *counted[:-1]]):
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
