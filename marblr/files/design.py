"""Turns a table's scores and covariates into named features.

    1, logit(score), logit(other score), number, category[level], group[level]:logit(score)

A category's reference is its commonest level at the earliest time, so a level that turns up
later changes the meaning of no other column.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from marblr.files import cells
from marblr.files.cells import refuse
from marblr.files.tables import Table
from marblr.models.stream import MAX_FEATURES
from marblr.support.arrays import Floats, Ints

SCORE_BOUND = 1e-5
MAX_LEVELS = 100
MAX_FEATURE_CELLS = 250_000_000

# A "slope" is the first score's logit within the "level" that comes just before it.
type Kind = Literal["intercept", "score", "number", "level", "slope"]

_NUMBER_WITH_UNIT = r"[$€£]\s?-?[\d.,]+|-?[\d.,]+\s?[^\d\s.,+-]+\d?"


class Predictors(NamedTuple):
    """Features, and what they were made from."""

    features: Floats  # (row, coef)
    coef_names: tuple[str, ...]
    kinds: tuple[Kind, ...]
    locked: Floats  # (row,): the first score, clipped
    clipped: int  # how many rows had a score beyond the bound
    groups: dict[str, tuple[Ints, list[str]]]  # for each category: rows' levels, levels' names
    numbers: dict[str, Floats]  # each score and numeric covariate, as it was read


def build_design(
    table: Table,
    earliest: NDArray[np.bool_],
    scores: Sequence[str],
    covariates: Sequence[str] = (),
    categories: Sequence[str] = (),
    subgroups: Sequence[str] = (),
) -> Predictors:
    """The features of these columns, each given by its exact name. `earliest` marks rows."""
    given = np.column_stack([_read_scores(table, name) for name in scores])
    risks = given.clip(SCORE_BOUND, 1 - SCORE_BOUND)
    logits = score_logits(given)
    others = [name for name in covariates if name not in (*categories, *subgroups)]
    numbers = [name for name in others if _holds_numbers(table, name)]
    grouping = [name for name in (*others, *categories, *subgroups) if name not in numbers]
    groups = {name: _read_levels(table, name) for name in grouping}

    def terms() -> Iterator[tuple[str, Kind, Floats]]:
        yield "intercept", "intercept", np.ones(len(table))
        for name, logit in zip(scores, logits.T, strict=True):
            yield f"logit({name})", "score", logit
        for name in numbers:
            yield name, "number", table.numbers(name)
        for name, (codes, levels) in groups.items():
            reference = np.bincount(codes[earliest]).argmax()
            for code, level in enumerate(levels):
                if code == reference:
                    continue
                member = (codes == code).astype(np.float64)
                yield f"{name}[{level}]", "level", member
                if name in subgroups:
                    yield f"{name}[{level}]:logit({scores[0]})", "slope", member * logits[:, 0]

    d = 1 + len(scores) + len(numbers)
    d += sum((len(groups[name][1]) - 1) * (1 + (name in subgroups)) for name in groups)
    _check_width(len(table), d)
    features, names, kinds = np.empty((len(table), d)), [], []
    for j, (name, kind, values) in enumerate(terms()):
        features[:, j] = values
        names.append(name)
        kinds.append(kind)
    clipped = int((given != risks).any(axis=1).sum())
    read = dict(zip(scores, given.T, strict=True))
    read |= dict(zip(numbers, features[:, 1 + len(scores) :].T, strict=False))
    return Predictors(features, tuple(names), tuple(kinds), risks[:, 0], clipped, groups, read)


def score_logits(scores: Floats) -> Floats:
    """The logits of risks, which are first kept `SCORE_BOUND` away from 0 and 1."""
    risks = scores.clip(SCORE_BOUND, 1 - SCORE_BOUND)
    logits: Floats = np.log(risks / (1 - risks))
    return logits


def _read_scores(table: Table, column: str) -> Floats:
    with table.blame(column):
        if table.kind(column) == "text":
            percent = table.text(column).str.endswith("%")
            refuse(percent, "is a percentage; write risks from 0 to 1, without the % sign")
        scores = table.numbers(column)
        if scores.min() < 0:
            remedy = "if these are logits, convert them with 1 / (1 + exp(-x))"
        else:
            remedy = "if these are percentages, divide them by 100"
        refuse((scores < 0) | (scores > 1), f"is not a risk from 0 to 1; {remedy}")
    return scores


def _holds_numbers(table: Table, column: str) -> bool:
    """A mixed column is refused: a vote would let later rows change how earlier ones are read."""
    if table.cells.dtypes.iloc[table.position(column)] == "category":
        return False
    text = table.text(column)
    filled = ~cells.is_missing(text)
    numeric = text.str.fullmatch(cells.NUMBER).to_numpy()
    remedy = "write numbers alone, or use --category to read the column as levels"
    with table.blame(column):
        cells.refuse_errors(text)
        if numeric.any():
            refuse(filled & ~numeric, f"is not a number, as other rows are; {remedy}")
        elif text[filled].str.fullmatch(_NUMBER_WITH_UNIT).all():
            refuse(filled, f"looks like a number with a unit; {remedy}")
    return bool(numeric.any())


def _read_levels(table: Table, column: str) -> tuple[Ints, list[str]]:
    codes, levels = table.categories(column)
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"column {column!r} has {len(levels):,} levels, and the limit is {MAX_LEVELS}; "
            "merge the rare ones"
        )
    return codes, levels


def _check_width(rows: int, d: int) -> None:
    if d > MAX_FEATURES:
        raise ValueError(f"these columns make {d} features, and the limit is {MAX_FEATURES}")
    if rows * d > MAX_FEATURE_CELLS:
        raise ValueError(
            f"{rows:,} rows of {d} features pass the limit of {MAX_FEATURE_CELLS:,} values; "
            "use fewer covariates or levels"
        )
