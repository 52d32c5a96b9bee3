"""Changepoints of a series, with no tuning.

found = detect_changes(series)
found.changepoints, found.dates, found.segments
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from marblr.files.dates import DateOrder
from marblr.files.series import MOST_ROWS, LabelledSeries, read_groups
from marblr.files.spacing import Period, Spacing
from marblr.files.tables import Source
from marblr.inference.changepoint.defaults.choice import choose_plan
from marblr.inference.changepoint.defaults.plans import Kind, Plan
from marblr.inference.changepoint.online import KEEP
from marblr.models.series import Series, as_series
from marblr.support.arrays import Floats, count_at_least
from marblr.support.memory import require_memory
from marblr.support.progress import progress_bar
from marblr.tools.detections import KINDS, Detection, Detections

MOST_COLUMNS = 500


# fmt: off
@overload
def detect_changes(series: ArrayLike | Source, *, by: None = None, **options: Any) -> Detection: ...
@overload
def detect_changes(series: Source, *, by: str, **options: Any) -> Detections: ...
# fmt: on
def detect_changes(  # type: ignore[misc]
    series: ArrayLike | Source,
    *,
    by: str | None = None,
    trials: str | ArrayLike | None = None,
    exposure: str | ArrayLike | None = None,
    period: Period | Iterable[Period] | None = None,
    kind: Kind | None = None,
    robust: bool = True,
    hazard: float | None = None,
    keep: int = KEEP,
    time: str | None = None,
    columns: Sequence[str] = (),
    date_order: DateOrder | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Detection | Detections:
    """Find where a series changes in level, rate, trend, noise or persistence.

    Args:
        series: an array (time,) or (time, column), a pandas Series or DataFrame, or a file.
            NaN is a missing value. Any times or index give the rows' spacing.
        by: a column of groups, each of which is searched by itself.
        trials, exposure: what counts are out of: a column's name, a number, or one for each row.
        period: of each season: a number of steps, "day", "week" or "year"; or "none". By default
            seasons are found from the dates and the values.
        kind: one of `KINDS`. By default it is chosen from the values.
        robust: whether to resist outliers. If not, this is standard BOCPD with the same priors.
        hazard: the prior probability of a change at each value. By default it is learnt.
        keep: how many run lengths of each segment model are kept.
        time, columns, date_order, sheet, encoding: how to read a table; see `read_groups`.
    """
    if kind not in (None, *KINDS):
        raise ValueError(f"kind must be one of {', '.join(KINDS)}, but is {kind!r}")
    sizes = {"trials": trials, "exposure": exposure}
    reading: dict[str, Any] = {part: x for part, x in sizes.items() if isinstance(x, str)}
    given = {part: x for part, x in sizes.items() if x is not None and part not in reading}
    reading |= {"time": time, "columns": columns, "date_order": date_order}
    reading |= {"sheet": sheet, "encoding": encoding}
    if isinstance(series, str | os.PathLike | pd.DataFrame):
        groups = read_groups(series, by, **reading)
    elif by or any(reading.values()):
        raise ValueError(
            "names of columns, date_order, sheet and encoding apply only to a file or a DataFrame"
        )
    else:
        values = as_series(series)
        names = [f"column {j + 1}" for j in range(values.shape[1])]
        groups = {
            "": LabelledSeries(values, np.arange(len(values)), names if names[1:] else ["value"])
        }
    if given and (by or isinstance(series, str | os.PathLike)):
        raise ValueError("with a file or groups, trials and exposure are names of columns")
    _check_size(np.vstack([data.values for data in groups.values()]))

    def search(data: LabelledSeries) -> Detection:
        plan = _plan_for(data, period, kind, hazard, robust)
        return Detection(data, plan, plan.filter(count_at_least("keep", keep, 1)), keep)

    if by is None:
        (data,) = groups.values()
        if isinstance(series, pd.Series | pd.DataFrame) and data.time_name == "index":
            data = _with_index(data, series.index)
        return search(_with_sizes(data, given))
    found: dict[str, Detection] = {}
    with progress_bar(len(groups), "searching") as bar:
        for name, data in groups.items():
            try:
                found |= {} if np.isnan(data.values).all() else {name: search(data)}
            except ValueError as error:
                raise ValueError(f"{by} {name!r}: {error}") from None
            bar.update()
    return Detections(by, found, [name for name in groups if name not in found])


def _plan_for(
    data: LabelledSeries,
    period: Period | Iterable[Period] | None,
    kind: Kind | None,
    hazard: float | None,
    robust: bool,
) -> Plan:
    spacing, sizes = Spacing.of(data.times), next(iter(data.sizes.values()), None)
    for part in data.sizes:
        needed: Kind = "proportions" if part == "trials" else "counts"
        if kind not in (None, needed):
            raise ValueError(f"with {part}, the kind is {needed!r}")
        kind = needed
    return choose_plan(
        Series.of(data.values, spacing.steps, sizes),
        kind=kind,
        periods=list(spacing.cycles.values()) if period is None else spacing.periods(period),
        given_periods=period is not None,
        hazard=hazard,
        robust=robust,
    )


def _with_sizes(data: LabelledSeries, given: Mapping[str, Any]) -> LabelledSeries:
    column = np.zeros(len(data.times))
    sizes = {**data.sizes, **{part: _one_for_each(part, x, column) for part, x in given.items()}}
    if len(sizes) > 1:
        raise ValueError("counts are out of trials or of an exposure; give just one of them")
    return data._replace(sizes=sizes)


def _one_for_each(name: str, given: ArrayLike, column: Floats) -> Floats:
    sizes = as_series(np.atleast_1d(given))
    if sizes.shape not in ((1, 1), (len(column), 1)):
        raise ValueError(f"{name} must be one number or {len(column)}, one for each row")
    return column + sizes[:, 0]


def _with_index(data: LabelledSeries, index: "pd.Index[Any]") -> LabelledSeries:
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if isinstance(index, pd.DatetimeIndex):
        if not index.is_monotonic_increasing:
            raise ValueError("the dates of the index are out of order; call sort_index() first")
        index = index.tz_localize(None)
    return data._replace(times=index.to_numpy(), time_name=str(index.name or "index"))


def _check_size(values: Floats) -> None:
    rows, columns = values.shape
    if rows > MOST_ROWS:
        raise ValueError(
            f"the series has {rows:,} rows, and the limit is {MOST_ROWS:,}; "
            "in Python, ChangepointFilter takes any number"
        )
    if columns > MOST_COLUMNS or (rows < 3 and columns > 10):
        raise ValueError(
            f"the series has {rows:,} row(s) and {columns:,} columns; "
            f"time must run down the rows, and the limit is {MOST_COLUMNS} columns"
        )
    if np.isnan(values).all():
        raise ValueError("every value of the series is missing")
    needed = rows * (1500 + 200 * columns)  # as measured
    require_memory(needed, f"searching {rows:,} rows", "search a part at a time")
