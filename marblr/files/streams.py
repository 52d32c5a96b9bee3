"""Reads a table of times, predicted risks and outcomes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from marblr.files.cells import refuse
from marblr.files.dates import DateOrder
from marblr.files.design import SCORE_BOUND, Predictors, build_design
from marblr.files.periods import period_starts
from marblr.files.tables import Source, Table, read_table
from marblr.models.stream import MAX_AMOUNT, Stream
from marblr.support.arrays import Floats

type Names = str | Sequence[str]


class Records(NamedTuple):
    """A table's rows, understood. An outcome that is not known is NaN."""

    table: Table
    times: NDArray[Any]
    outcomes: Floats
    design: Predictors
    trials: Floats | None
    weights: Floats | None
    offset: Floats | None

    @property
    def extras(self) -> tuple[Floats | None, Floats | None, Floats | None]:
        return self.trials, self.weights, self.offset


class RiskStream(Stream):
    """A stream from a table, which knows each feature's `kinds` and how many were `clipped`."""

    def __init__(
        self, records: Records, period: str | None, kept: NDArray[np.bool_] | None = None
    ) -> None:
        design, notes = records.design, []
        if design.clipped:
            notes.append(describe_clipping(design.clipped))
        if kept is not None and not kept.all():
            notes.append(f"without {(~kept).sum():,} row(s) whose outcomes are not all in")
        parts = design.features, records.outcomes, period_starts(records.times, period)
        rows: Any = [
            part if part is None or kept is None else part[kept] for part in parts + records.extras
        ]
        source = records.table.name + (f" ({'; '.join(notes)})" if notes else "")
        super().__init__(*rows, coef_names=design.coef_names, source=source)
        self.kinds, self.clipped = design.kinds, design.clipped


def read_stream(
    source: Source,
    time: str = "time",
    score: Names = "score",
    outcome: str = "outcome",
    covariates: Names = (),
    *,
    categories: Names = (),
    subgroups: Names = (),
    trials: str | None = None,
    weights: str | None = None,
    offset: str | None = None,
    period: str | None = None,
    date_order: DateOrder | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> RiskStream:
    """A stream with features [1, logit(score), ...], in the table's row order.

    Args:
        source: a DataFrame, or the path of a text, Excel, Parquet, Stata or SAS file.
        time: the column of dates, years or numbers. Each distinct time is a batch.
        score: the column of predicted risks, or several for an ensemble.
        outcome: the column of 1/0, yes/no or TRUE/FALSE, or with `trials` of counts of events.
        covariates: columns of numbers, used in their own units, or of text, read as categories.
        categories: columns to read as categories even if their levels are numbers.
        subgroups: categories whose levels get a slope as well as an intercept.
        trials, weights, offset: columns of numbers, as for a `Stream`.
        period: "hour", "day", "week", "month", "quarter" or "year", to batch by the calendar.
        date_order: "day-first", "month-first" or "year-first", for dates such as 01/02/2024.
        sheet: the sheet of a workbook, where more than one could be meant.
        encoding: that of a text file that is not UTF-8, such as "cp1252" or "utf-16".
    """
    records = read_records(
        source,
        time,
        score,
        outcome,
        covariates,
        categories,
        subgroups,
        trials,
        weights,
        offset,
        date_order,
        sheet,
        encoding,
    )
    with records.table.blame(outcome):
        refuse(
            np.isnan(records.outcomes),
            "is missing; fill it in or remove the row (`revise` takes rows with no outcome, and "
            "its `stream` has the others)",
        )
    return RiskStream(records, period)


def read_records(
    source: Source,
    time: str,
    score: Names,
    outcome: str,
    covariates: Names,
    categories: Names,
    subgroups: Names,
    trials: str | None,
    weights: str | None,
    offset: str | None,
    date_order: DateOrder | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Records:
    """As `read_stream`, before the rows are put into batches."""
    expected = [time, outcome, *listed(score)]
    table = read_table(
        source, expected=expected, sheet=sheet, encoding=encoding
    ).without_empty_rows()
    if not len(table):
        raise ValueError(f"{table.name} has no rows of data")

    def exact(names: Names, option: str) -> list[str]:
        found = (table.columns[table.position(name, option)] for name in listed(names))
        return list(dict.fromkeys(found))

    (time,), (outcome,) = exact(time, "--time"), exact(outcome, "--outcome")
    predictors = (
        exact(score, "--score"),
        exact(covariates, "--covariate"),
        exact(categories, "--category"),
        exact(subgroups, "--subgroup"),
    )
    if not predictors[0]:
        raise ValueError("score must name at least one column")
    if any(outcome in names for names in predictors):
        raise ValueError(f"column {outcome!r} is the outcome, so it cannot be a predictor too")
    times = table.times(time, date_order=date_order)
    flags = zip((trials, weights, offset), ("--trials", "--weights", "--offset"), strict=True)
    columns = [None if name is None else exact(name, flag)[0] for name, flag in flags]
    if outcome in columns:
        raise ValueError(f"column {outcome!r} is the outcome, so it cannot have another part too")
    counts = None if columns[0] is None else _amounts(table, columns[0], whole=True)
    powers = None if columns[1] is None else _amounts(table, columns[1], whole=False)
    shifts = None if columns[2] is None else table.numbers(columns[2])
    if counts is None:
        outcomes = table.outcomes(outcome)
    else:
        outcomes = _amounts(table, outcome, whole=True, allow_missing=True)
        with table.blame(outcome):
            refuse(outcomes > counts, f"is more events than the trials in {columns[0]!r}")
    design = build_design(table, times == times.min(), *predictors)
    return Records(table, times, outcomes, design, counts, powers, shifts)


def _amounts(table: Table, column: str, *, whole: bool, allow_missing: bool = False) -> Floats:
    values = table.numbers(column, allow_missing=allow_missing)
    with table.blame(column):
        refuse(values < 0, "is negative")
        refuse(values > MAX_AMOUNT, f"is above the limit of {MAX_AMOUNT:g}")
        refuse(whole & (values % 1 > 0), "is not a whole number")
    return values


def describe_clipping(rows: int) -> str:
    return f"scores clipped to [{SCORE_BOUND:.5f}, {1 - SCORE_BOUND:.5f}] in {rows:,} row(s)"


def listed(names: Names | None) -> list[str]:
    return [names] if isinstance(names, str) else [] if names is None else list(names)
