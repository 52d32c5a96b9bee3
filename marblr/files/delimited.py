"""Splits a text file into cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain, islice, zip_longest
from pathlib import Path

import numpy as np
import pandas as pd

from marblr.files.grids import TOP_ROWS
from marblr.files.limits import MAX_COLUMNS, check_memory, check_size


def read_text(path: Path, encoding: str | None, most_rows: int) -> tuple[pd.DataFrame, str]:
    """Every cell as text, indexed by row number from 1, and the separator."""
    rows = _count_rows(path, most_rows)
    check_memory(path.name, 5 * path.stat().st_size + 150 * rows)  # as measured
    try:
        with path.open(encoding=encoding or "utf-8", newline="") as file:
            top = [line.removeprefix("\ufeff") for line in islice(file, TOP_ROWS)]
            separator = _choose_separator(top)
            cells = _split(chain(top, file), separator, path.name)
            parts = [_frame(part) for part in batched(cells, 20_000)]
    except LookupError:
        raise ValueError(f"there is no encoding {encoding!r}; try cp1252 or utf-16") from None
    except UnicodeError:
        raise ValueError(
            f"{path.name} is not {encoding or 'UTF-8'} text; save it as CSV UTF-8 or .xlsx, or "
            "name its encoding, as in --encoding cp1252 (encoding= in Python)"
        ) from None
    grid = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
    if _has_row_names(grid, separator, top):
        grid.iloc[0] = ["", *grid.iloc[0, :-1]]
    return grid.set_axis(grid.index + 1), separator


def _count_rows(path: Path, most_rows: int) -> int:
    """About how many rows hold something. It stops, and refuses, when that is surely too many."""
    rows = quotes = 0
    with path.open("rb") as raw:
        while block := raw.read(1 << 22):
            pieces = block.translate(bytes.maketrans(b"\r", b"\n"), b",;|\t \0").split(b'"')
            ends = np.frombuffer(b"x".join(pieces[quotes % 2 :: 2]), np.uint8) == ord("\n")
            rows += int(np.count_nonzero(ends[1:] & ~ends[:-1]))
            quotes += len(pieces) - 1
            check_size(path.name, rows - TOP_ROWS, 0, most_rows)
    return rows


def _split(lines: Iterable[str], separator: str, name: str) -> Iterator[list[str]]:
    trimmed = (line.strip() if separator == " " or line.isspace() else line for line in lines)
    reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True, strict=True)
    last_good = 0
    try:
        for row in reader:
            if len(row) > MAX_COLUMNS:
                check_size(name, 0, len(row), 0)
            last_good = reader.line_num
            yield row
    except csv.Error as error:
        raise ValueError(f"{name}, row {last_good + 1}: check the quotes ({error})") from None


def _frame(rows: Sequence[list[str]]) -> pd.DataFrame:
    """Cells that a short row lacks are NaN."""
    return pd.DataFrame(dict(enumerate(zip_longest(*rows))), range(len(rows)), dtype="str")


def _choose_separator(sample: Iterable[str]) -> str:
    # What is quoted has no vote, even if it runs over several lines.
    text = re.sub(
        r'(?<![^,;|\s])"(?:[^"]|"")*+"',
        "x",
        "".join(line if len(line) < 100_000 else line[:100_000] + "\n" for line in sample),
    )
    lines = [line.strip(" ") for line in re.split("[\r\n]", text) if line.strip()]
    if re.fullmatch(r"[^\d,;\t][^,;\t\n]*(\n-?\d+(,\d+)?)+", "\n".join(lines)):
        return ";"  # one named column, whose commas are decimal marks

    def agreement(separator: str) -> int:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True, quoting=csv.QUOTE_NONE)
        widths = Counter(map(len, rows))
        split = [count for width, count in widths.items() if width > 1]
        return max(split) if sum(split) > min(widths[1], 1) else 0

    # On a tie the comma loses, since it may be a decimal mark.
    best = max("\t;|,", key=agreement)
    if agreement(best):
        return best
    return " " if agreement(" ") > len(lines) / 2 else ","


def _has_row_names(grid: pd.DataFrame, separator: str, top: list[str]) -> bool:
    """As R's write.table saves them: each row starts with a name that the header has no cell for.

    A stray separator or a decimal comma also makes rows longer, so the names must look like R's.
    """
    if min(grid.shape) < 2 or grid.iloc[0].isna().sum() != 1:
        return False
    body = grid.iloc[1:].dropna(how="all")
    last = body.iloc[:, -1]
    if last.isna().any() or (last == "").all() or not body[0].is_unique:
        return False
    signs = top[1].startswith('"'), bool(body[0].str.isdigit().all())
    return all(signs) if separator == "," else any(signs)
