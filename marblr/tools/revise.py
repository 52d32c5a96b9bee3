"""`revise`: from a table of risks and outcomes to better risks, and an account of them."""

import os
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from marblr.files.cells import DateOrder, refuse
from marblr.files.streams import Names, Records, read_records
from marblr.files.tables import Source
from marblr.files.writing import check_target, write_table
from marblr.models.average import Model
from marblr.models.logistic import Prior
from marblr.models.stream import Stream
from marblr.revision.replay import replay
from marblr.revision.result import COLUMN, RevisedRisks
from marblr.revision.reviser import Reviser
from marblr.revision.rows import BinaryRows
from marblr.revision.schedule import Delay, plan
from marblr.support.atomic import atomic_path


class Revision(RevisedRisks):
    """What `revise` returns. `RevisedRisks` describes its attributes."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `table` as .csv, .tsv, .xlsx or .parquet. The input is never overwritten."""
        write_table(self.records.table, COLUMN, self.risk, path)

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one self-contained HTML page."""
        from marblr.reports.revision import revision_page

        check_target(path, self.records.table.path)
        with atomic_path(path) as scratch:
            scratch.write_text(revision_page(self), "utf-8")


def revise(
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
    outcome_time: str | None = None,
    delay: Delay | None = None,
    model: Model | None = None,
    regret_budget: float | None = None,
    alpha: float | None = None,
    delta2: float | None = None,
    date_order: DateOrder | None = None,
    sheet: str | None = None,
    progress: bool = True,
) -> Revision:
    """Give each row a risk that uses only the outcomes known before its batch began.

    The columns are as for `read_stream`, but an outcome may be empty.

    Args:
        period: batch by the calendar, and count empty periods toward drift. By default each
            day with rows (or each distinct number) is one batch and one step.
        outcome_time: the column that says when each outcome became known.
        delay: how long every outcome takes: a number (of days, if the times are dates), or
            text such as "30d", "2w", "6mo" or "1y".
        model: a prior to use in place of the bank.
        regret_budget: use the widest prior whose Type I regret bound is at most this
            fraction of the locked model's expected loss. The bound is for these very rows, so
            this prior depends on all of their features, though on none of their outcomes.
        alpha, delta2: that prior's shifts, as for `MarBLR`.
    """
    if model is not None and regret_budget is not None:
        raise ValueError("give a model or a regret budget, not both")
    given = {"alpha": alpha, "delta2": delta2}
    drift: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if drift and regret_budget is None:
        raise ValueError("alpha and delta2 go with a regret budget; the bank tries its own")
    records = read_records(
        source,
        time,
        score,
        outcome,
        covariates,
        categories,
        subgroups,
        (trials, weights, offset),
        date_order,
        sheet,
    )
    table, design, rows = records.table, records.design, BinaryRows.of(records)
    features = design.features if trials is None else design.features[rows.source]
    if table.has(COLUMN):
        raise ValueError(f"{table.name} already has a column {COLUMN!r}; rename or remove it")
    arrivals = (
        None
        if outcome_time is None
        else _read_arrivals(records, outcome_time, date_order)[rows.source]
    )
    schedule = plan(records.times[rows.source], rows.outcomes, period, arrivals, delay)

    if regret_budget is not None:
        from marblr.validation.budget import prior_from_budget

        blank = Stream(features, 0 * rows.source, schedule.predicted_in, None, *rows[2:])
        model = prior_from_budget(blank, regret_budget, locked_loss="expected", **drift)
    if isinstance(model, Prior) and model.d != len(design.kinds):
        raise ValueError(f"the model has {model.d} coefficients, but needs {design.coef_names}")
    reviser = Reviser(model, coef_names=design.coef_names, kinds=design.kinds)
    extras = np.column_stack([rows.weights, rows.offset])
    risk, trace = replay(reviser.learner, features, rows.outcomes, extras, schedule, progress)
    return Revision(records, rows, schedule, rows.one_for_each_source(risk), reviser, trace)


def _read_arrivals(records: Records, column: str, date_order: DateOrder | None) -> NDArray[Any]:
    table, times, known = records.table, records.times, ~np.isnan(records.outcomes)
    table.position(column, "--outcome-time")
    if table.kind(column) == "empty" and not known.any():
        return times
    arrivals = table.times(column, date_order=date_order, allow_missing=True)
    with table.blame(column):
        refuse(known & pd.isna(arrivals), "is missing, but the row has an outcome; fill it in")
        if (arrivals.dtype.kind == "M") != (times.dtype.kind == "M"):
            refuse(~pd.isna(arrivals), "must be a date if the time is, and a number if it is")
        if times.dtype.kind == "M":
            # A bare date may mean any moment of that day, so only its end is safe.
            bare = arrivals == arrivals.astype("M8[D]")
            arrivals = np.where(bare, arrivals + np.timedelta64(86_399_999_999, "us"), arrivals)
        refuse(known & (arrivals < times), "is before the row's own time; correct one of them")
    return arrivals
