"""Reads the formats whose columns have names and types of their own: Parquet, Stata and SAS."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from marblr.files.cells import OUTCOME_WORDS
from marblr.files.limits import check_memory, check_size

PARQUET, STATA, SAS = (".parquet", ".pq"), (".dta",), (".sas7bdat", ".xpt")


def is_parquet(path: Path) -> bool:
    """One file, or a folder of parts."""
    inside = path.rglob("*") if path.is_dir() else ()
    return path.suffix.lower() in PARQUET or any(part.suffix.lower() in PARQUET for part in inside)


def read_parquet(path: Path, most_rows: int) -> tuple[pd.DataFrame, dict[str, Any]]:
    """With each column's Arrow type, which pandas does not always keep."""
    from pyarrow.parquet import ParquetDataset

    with _reading(path, "Parquet"):
        dataset = ParquetDataset(path)
        rows, columns = sum(part.count_rows() for part in dataset.fragments), len(dataset.schema)
    check_size(path.name, rows, columns, most_rows)
    check_memory(path.name, 24 * rows * columns)
    with _reading(path, "Parquet"):
        frame = dataset.read_pandas().to_pandas(integer_object_nulls=True)
    only_numbers_rows = not any(frame.index.names) and frame.index.dtype.kind in "iu"
    frame = frame.reset_index(drop=only_numbers_rows, allow_duplicates=True)
    return _numbered(frame), {field.name: field.type for field in dataset.schema}


def read_stata(path: Path, most_rows: int) -> pd.DataFrame:
    """Values take their labels, but 0 and 1 stay, unless the labels are words such as "yes"."""
    check_memory(path.name, 6 * path.stat().st_size)
    with _reading(path, "a Stata file"):
        reader: Any = pd.read_stata(path, iterator=True, convert_categoricals=False)
        with reader:
            frame, has_labels = reader.read(most_rows + 1), bool(reader.value_labels())
        if not has_labels or len(frame) > most_rows:
            return _numbered(frame)
        labelled = pd.read_stata(path).select_dtypes("category")
    for name, cells in labelled.items():
        labels = list(cells.cat.categories)
        are_outcomes = all(str(label).lower() in OUTCOME_WORDS for label in labels)
        if are_outcomes or not frame[name].dropna().isin((0, 1)).all():
            # A number with only some values labelled (99 for "refused") is no category.
            frame[name] = cells if all(isinstance(x, str) for x in labels) else cells.astype(object)
    return _numbered(frame)


def read_sas(path: Path, encoding: str | None, most_rows: int) -> pd.DataFrame:
    check_memory(path.name, 6 * path.stat().st_size)
    transport = path.suffix.lower() == ".xpt"
    encoding = encoding or ("utf-8" if transport else "infer")
    with _reading(path, "a SAS file"), pd.read_sas(path, encoding=encoding, iterator=True) as file:
        frame = file.read(most_rows + 1)
    # pandas reads a transport file's 0 as the smallest number that the format has.
    return _numbered(frame.replace(np.ldexp(1.0, -260), 0.0) if transport else frame)


def _numbered(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # a damaged file can fail in any way
        remedy = "; name its encoding with --encoding" if isinstance(error, UnicodeError) else ""
        reason = str(error).strip().partition("\n")[0][:200] or "it has no rows"
        raise ValueError(f"{path.name} cannot be read as {kind}: {reason}{remedy}") from None
