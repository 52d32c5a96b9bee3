"""`revise`: from a table of risks and outcomes to better risks, and an account of them."""

import os
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
from numpy.typing import NDArray

from marblr.files.cells import fold, refuse
from marblr.files.dates import DateOrder
from marblr.files.design import Predictors
from marblr.files.outputs import check_outputs
from marblr.files.streams import Names, Records, RiskStream, listed, read_records
from marblr.files.tables import Source
from marblr.files.writing import check_table_output, write_table
from marblr.models.average import Model
from marblr.models.stream import Stream
from marblr.revision import history, summary
from marblr.revision.bank import Bank
from marblr.revision.replay import Script, replay
from marblr.revision.result import COLUMN, LIMITS, RevisedRisks
from marblr.revision.reviser import Reviser
from marblr.revision.rows import BinaryRows
from marblr.revision.schedule import Delay, plan
from marblr.revision.state import State
from marblr.support.atomic import atomic_path
from marblr.support.memory import require_memory

_COLUMNS = {
    **{"time": "time", "score": ["score"], "outcome": "outcome"},
    **{name: list[str]() for name in ("covariates", "categories", "subgroups")},
    **dict.fromkeys(["trials", "weights", "offset"]),
}
# The options that a state remembers, with their defaults.
_OPTIONS: dict[str, Any] = _COLUMNS | dict.fromkeys(
    ["id", "period", "outcome_time", "delay", "regret_budget", "alpha", "delta2"]
)


@dataclass(frozen=True, eq=False, repr=False)
class Revision(RevisedRisks):
    """What `revise` returns. It prints as a summary; `RevisedRisks` describes its attributes."""

    state: State | None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `table` as .csv, .tsv, .xlsx or .parquet. The input is never overwritten."""
        check_table_output(self.extract, path, self._state_path)
        write_table(self.extract, self.added, path)

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one self-contained HTML page."""
        from marblr.reports.revision import revision_page

        check_outputs(path, inputs=[self.extract.path, self._state_path])
        with atomic_path(path) as scratch:
            scratch.write_text(revision_page(self), "utf-8")

    def save_state(self) -> None:
        """Write the state that `revise` was given, if it was told not to."""
        if self.state is None:
            raise ValueError("revise was given no state; `reviser.save` writes the reviser alone")
        self.state.save(self.reviser)

    def to_dict(self) -> dict[str, Any]:
        """The status that `--json` prints."""
        return summary.status(self)

    def __repr__(self) -> str:
        return summary.describe(self)

    @property
    def _state_path(self) -> Path | None:
        return None if self.state is None else self.state.path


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
    intervals: bool = False,
    state: str | os.PathLike[str] | None = None,
    id: str | None = None,
    save_state: bool = True,
    out: str | os.PathLike[str] | None = None,
    date_order: DateOrder | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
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
        intervals: add 95% limits for each risk to the table.
        state: a file that holds the rows and options of earlier runs, and is then brought up to
            date. The result is that of one run over all the rows.
        id: with a state, the column that tells rows of the same time apart.
        save_state: if False, the state is left as it was until `Revision.save_state` is called.
        out: where to save the table. A file that cannot hold its cells is refused before any work.
    """
    if isinstance(delay, timedelta):
        delay = f"{delay / timedelta(hours=1):f} hours" if delay.seconds else f"{delay.days} days"
    names = time, listed(score), outcome, listed(covariates), listed(categories), listed(subgroups)
    given = *names, trials, weights, offset, id, period, outcome_time, delay, regret_budget
    options: dict[str, Any] = dict(zip(_OPTIONS, (*given, alpha, delta2), strict=True))
    held = None if state is None else State.open(state)
    options = held.settle(options, _OPTIONS) if held else options
    _check_options(options, model, held)

    records, arrivals = _read(source, options, date_order, sheet=sheet, encoding=encoding)
    extract, place = records.table, np.arange(len(records.times))
    for name in filter(extract.has, (COLUMN, *LIMITS * intervals)):
        raise ValueError(f"{extract.name} already has a column {name!r}; rename or remove it")
    if out is not None:
        check_table_output(extract, out, state)
    if held:
        all_rows, place = history.merge(
            held.rows, history.rows_of(records, options, arrivals), options
        )
        held = replace(held, options=options, rows=all_rows)
        records, arrivals = _read(all_rows, options)

    pyarrow.default_memory_pool().release_unused()  # a tenth of the peak, on a large file
    rows, design = BinaryRows.of(records), records.design
    needed = len(rows.source) * (250 + 24 * len(design.coef_names))  # as measured
    require_memory(needed, f"revising {len(rows.source):,} rows", "use fewer rows or covariates")
    features = design.features if records.trials is None else design.features[rows.source]
    times, arrivals = (
        records.times[rows.source],
        None if arrivals is None else arrivals[rows.source],
    )
    locked = rows.locked(records)
    schedule = plan(times, rows, locked, options["period"], arrivals, options["delay"])
    if options["regret_budget"] is None:
        reviser = _starting_reviser(model, design, held)
        if held and model is not None:
            held = replace(held, start=reviser.describe())
    else:
        blank = Stream(features, 0 * rows.source, schedule.predicted_in, None, *rows[2:])
        reviser = Reviser(_prior_from_budget(blank, options), coef_names=design.coef_names)

    script = Script(features, rows, schedule)
    forecasts, trace = replay(reviser.learner, script, progress)
    options = options | {"intervals": intervals, "model": model and repr(model)}
    found = records, rows, schedule, script, forecasts, reviser, trace, options
    revision = Revision(*found, extract, place, held)
    if out is not None:
        write_table(extract, revision.added, out)
    if held and save_state:
        revision.save_state()
    return revision


def scored_stream(source: Source, period: str | None, **columns: Any) -> Stream:
    """As `read_stream`, without the rows whose outcomes are missing or not yet a fair sample."""
    records = read_records(source, **columns)
    rows = BinaryRows.of(records)
    scored = plan(records.times[rows.source], rows, rows.locked(records), period).scored
    if not scored.any():
        raise ValueError(f"{records.table.name} has no outcomes yet, or only those of one kind")
    return RiskStream(records, period, rows.one_for_each_source(scored))


def _check_options(options: dict[str, Any], model: Model | None, held: State | None) -> None:
    budget = options["regret_budget"] is not None
    if budget and (model is not None or (held and held.start)):
        raise ValueError("give a model or a regret budget, not both")
    if not budget and (options["alpha"], options["delta2"]) != (None, None):
        raise ValueError("alpha and delta2 go with a regret budget; the bank tries its own")
    if options["id"] is not None and held is None:
        raise ValueError("id goes with a state, whose rows it tells apart")


def _read(
    source: Source,
    options: dict[str, Any],
    date_order: DateOrder | None = None,
    **opening: Any,
) -> tuple[Records, NDArray[Any] | None]:
    columns = {name: options[name] for name in _COLUMNS}
    records = read_records(source, **columns, date_order=date_order, **opening)
    late = options["outcome_time"]
    return records, None if late is None else _read_arrivals(records, late, date_order)


def _starting_reviser(model: Model | None, design: Predictors, held: State | None) -> Reviser:
    names, kinds = design.coef_names, design.kinds
    if held is None or (held.start is None and (model is None or not held.path.exists())):
        if getattr(model, "d", len(names)) != len(names):
            raise ValueError(f"the model has {model.d} coefficients, but needs {names}")  # type: ignore[union-attr]
        return Reviser(model, coef_names=names, kinds=kinds)
    start = Reviser.restore(held.start) if held.start else Reviser()
    if model is not None and model.to_dict() != start.prior.to_dict():
        raise ValueError(f"{held.path} was made with another model; leave the model out")
    learner, theirs = start.learner, start.describe()["coef_names"] or names
    differs = isinstance(learner, Bank) and learner.kinds != kinds
    if differs or learner.d != len(names) or list(map(fold, theirs)) != list(map(fold, names)):
        raise ValueError(f"{held.path} has the features {start.coef_names}, but these are {names}")
    return Reviser.restore(start.describe() | {"coef_names": names})


def _prior_from_budget(blank: Stream, options: dict[str, Any]) -> Model:
    from marblr.validation.budget import prior_from_budget

    drift = {name: options[name] for name in ("alpha", "delta2") if options[name] is not None}
    return prior_from_budget(blank, options["regret_budget"], locked_loss="expected", **drift)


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
