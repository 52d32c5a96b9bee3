"""Reads a column of text as numbers or outcomes. Nothing ambiguous is guessed."""

import re
import unicodedata

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from marblr.support.arrays import Floats

MISSING = ("", "na", "n/a", "#n/a", "nan", "nat", "<na>", "null", ".")
OUTCOME_WORDS = {
    **dict.fromkeys(("1", "yes", "y", "true", "t"), 1.0),
    **dict.fromkeys(("0", "no", "n", "false", "f"), 0.0),
}

# A number with each decimal mark. The other mark, or a space, may group its thousands.
_SPELLINGS = {
    mark: rf"[+-]?((\d+|[1-9]\d?\d?([{group} ']\d\d\d)+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?"
    for mark, group in (".,", ",.")
}
NUMBER = "|".join(f"({spelling})" for spelling in _SPELLINGS.values())


# A spreadsheet's error, in any language. #N/A is its way to write a missing value.
ERROR = r"#[^\s#1-9]{3,12}[!?]|#GETTING_DATA|###+|Err:5\d\d"


class ErrorCell(str):
    """An error in a workbook, as opposed to text that looks like one."""


class BadCell(ValueError):
    """What is wrong with the cell at `position`, as words that follow its value."""

    def __init__(self, position: int, problem: str) -> None:
        super().__init__(problem)
        self.position = position


def refuse(wrong: ArrayLike, problem: str) -> None:
    """Raise for the first cell that is `wrong`, if any is."""
    if np.any(wrong):
        raise BadCell(int(np.argmax(wrong)), problem)


def as_text(cells: pd.Series) -> pd.Series:
    """Bytes, such as a hash in a Parquet file, are given in hexadecimal."""
    if pd.api.types.infer_dtype(cells) == "bytes":
        cells = cells.map(bytes.hex, na_action="ignore")
    return cells.astype("str")


def tidy(cells: pd.Series) -> pd.Series:
    """Cells as text with no outer spaces or full-width forms. An empty cell is ""."""
    text = as_text(cells).fillna("").reset_index(drop=True)
    if (unusual := ~text.str.isascii()).any():
        text[unusual] = text[unusual].str.normalize("NFKC").str.replace("−", "-")
    return text.str.strip(" \t\r\n\0\ufeff\u200b")


def is_missing(text: pd.Series) -> NDArray[np.bool_]:
    return text.str.lower().isin(MISSING).to_numpy()


def is_error(text: pd.Series) -> NDArray[np.bool_]:
    marked = text.str.startswith(("#", "Err:")).to_numpy()
    return text.str.fullmatch(ERROR).to_numpy() if marked.any() else marked


def refuse_errors(text: pd.Series) -> pd.Series:
    refuse(is_error(text), "is a spreadsheet's error; mend its formula or clear the cell")
    return text


def mostly_numbers(text: pd.Series) -> bool:
    """Going by the first thousand filled cells."""
    return bool(text[~is_missing(text)].head(1000).str.fullmatch(NUMBER).mean() >= 0.5)


def decimal_marks(text: pd.Series) -> list[str]:
    """The decimal marks with which all of the numbers among `text` can be read."""
    fits = {mark: text.str.fullmatch(spelling) for mark, spelling in _SPELLINGS.items()}
    numbers = fits["."] | fits[","]
    return [mark for mark in fits if fits[mark][numbers].all()]


def parse_numbers(text: pd.Series, usual_mark: str | None) -> Floats:
    """Floats, NaN where missing. `usual_mark` settles a column that reads both ways (1,234)."""
    missing = is_missing(text)
    refuse(~(missing | text.str.fullmatch(NUMBER)), "is not a number; write the number alone")
    has_comma = text.str.contains(",", regex=False)
    marks = decimal_marks(text) if has_comma.any() or usual_mark == "," else ["."]
    if not marks:
        refuse(has_comma, "has a comma where other rows have a decimal point; use one mark")
    if len(marks) == 2 and usual_mark is None:
        refuse(has_comma, "may hold a decimal or a thousands comma; write it with no comma")
    mark = usual_mark if usual_mark in marks else marks[0]
    plain = text.mask(missing).str.replace(rf"[^\deE+{mark}-]", "", regex=True)
    values = (
        plain.str.replace(",", ".").astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan)
    )
    refuse(np.isinf(values), "is too large a number")
    return np.array(values, np.float64)


def parse_outcomes(text: pd.Series) -> Floats:
    """1 for an event, 0 for none and NaN where missing."""
    words = text.str.lower().str.replace(r"^(\d)[.,]0*(e[+-]?0+)?$", r"\1", regex=True)
    values = words.map(OUTCOME_WORDS).to_numpy(np.float64, na_value=np.nan)
    wrong = np.isnan(values) & ~is_missing(text)
    if (words[wrong] == "2").all() and not (values == 0).any():
        refuse(wrong, "suggests outcomes coded 1/2; recode them as 1 for the event and 0 for none")
    refuse(wrong, "is not an outcome; write 1/0, yes/no or TRUE/FALSE")
    return np.array(values, np.float64)


def fold(name: object) -> str:
    """A column's name without the case, spaces and underscores that people vary."""
    return re.sub(r"[\s_\ufeff]+", "", unicodedata.normalize("NFKC", str(name)).casefold())
