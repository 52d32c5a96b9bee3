"""Reads a cohort for the COPD analyses: a time, an outcome and predictors for each row."""

from collections.abc import Sequence

import numpy as np

from marblr.files.cells import NUMBER, fold, refuse
from marblr.files.dates import DateOrder
from marblr.files.design import MAX_LEVELS
from marblr.files.tables import IS_MISSING, Source, Table, read_table
from marblr.support.arrays import Floats
from marblr.validation.experiments.feng2022.cohort import REVISION_COVARIATES, Cohort


def read_cohort(
    source: Source,
    time: str = "time",
    outcome: str = "outcome",
    predictors: Sequence[str] = (),
    covariates: Sequence[str] = (),
    *,
    date_order: DateOrder | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Cohort:
    """The table's rows in time order. Rows with the same time keep the table's order.

    Args:
        source: a DataFrame, or the path of a text, Excel, Parquet, Stata or SAS file.
        predictors: the columns, of numbers or of text levels, that the trees see. The default
            is every other column that has a name.
        covariates: the predictors that the logistic revision sees too. The default is whichever
            of age, history_copd and history_smoking the table has.
    """
    table = read_table(source, expected=[time, outcome], sheet=sheet, encoding=encoding)
    table = table.without_empty_rows()
    when, event = table.position(time, "--time"), table.position(outcome, "--outcome")
    revised = [
        table.position(name, "--covariate")
        for name in covariates or filter(table.has, REVISION_COVARIATES)
    ]
    others = [j for j, name in enumerate(table.columns) if name and j not in (when, event)]
    chosen = [table.position(name, "--predictor") for name in predictors] or others
    if event in chosen + revised:
        raise ValueError(f"column {outcome!r} is the outcome, so it cannot be a predictor too")
    if not chosen + revised:
        raise ValueError(f"{table.name} has no predictors beside {time!r} and {outcome!r}")

    outcomes = table.outcomes(event)
    with table.blame(event):
        refuse(np.isnan(outcomes), IS_MISSING)
    times = table.times(when, date_order=date_order)
    order = np.argsort(times, kind="stable")
    elapsed = (times[order] - times.min()).astype(np.float64)
    # Trees break ties by position, so the order of the file's columns must not carry over.
    by_name = sorted({*chosen, *revised}, key=lambda j: fold(table.columns[j]))
    terms = {j: _terms(table, j) for j in by_name}
    columns = {name: values for term in terms.values() for name, values in term.items()}
    if not columns:
        raise ValueError(f"the predictors of {table.name} are the same in every row")
    return Cohort(
        time=elapsed / (elapsed[-1] or 1),
        predictors=np.column_stack(list(columns.values()))[order],
        outcomes=outcomes[order],
        names=tuple(columns),
        covariates=tuple(name for j in dict.fromkeys(revised) for name in terms[j]),
        source=table.name,
    )


def _terms(table: Table, column: int) -> dict[str, Floats]:
    """Numbers as they are, and text as an indicator for each level but the first."""
    name = table.columns[table.position(table.columns[column])]  # refuses a repeated name
    if table.kind(column) == "number" or table.text(column).str.fullmatch(NUMBER).any():
        return {name: table.numbers(column)}
    codes, levels = table.categories(column)
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"column {name!r} has {len(levels):,} levels, and the limit is {MAX_LEVELS}; "
            "name the columns to use with --predictor"
        )
    return {f"{name}[{levels[k]}]": (codes == k).astype(np.float64) for k in range(1, len(levels))}
