"""Changepoints of a series, with no tuning.

found = detect_changes(series)
found.changepoints, found.dates, found.segments
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from marblr.files.cells import DateOrder
from marblr.files.series import LabelledSeries, read_series
from marblr.files.tables import Source
from marblr.inference.changepoint.defaults import Scaling, model_for
from marblr.inference.changepoint.filtering import (
    FilteredSeries,
    filter_changepoints,
    forecast_intervals,
)
from marblr.inference.changepoint.forecast import Forecast
from marblr.inference.changepoint.online import KEEP
from marblr.models.changepoint import ChangepointModel, as_series
from marblr.support.arrays import Floats, Ints, Seed, count_at_least
from marblr.tools.compare import ChangepointComparison, compare
from marblr.validation.comparison.verdicts import Tolerance

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_ROWS, MOST_COLUMNS = 1_000_000, 500
NEARBY = 5


@dataclass(frozen=True, repr=False)
class Detection:
    """The segments of a series.

    Attributes:
        series: the values in their own units, with their times and column names.
        standardised: what was filtered. Columns that never vary are left out.
        filtered: the posteriors at each time, in the standardised units.
    """

    series: LabelledSeries
    scaling: Scaling
    standardised: Floats
    filtered: FilteredSeries
    keep: int

    @property
    def changepoints(self) -> Ints:
        """Each new segment's first index, in the likeliest segmentation given the whole series."""
        return self.filtered.changepoints

    @property
    def dates(self) -> NDArray[Any]:
        """The series' own time at each changepoint."""
        return self.series.times[self.changepoints]

    @property
    def model(self) -> ChangepointModel:
        return self.filtered.model

    @property
    def confidence(self) -> Floats:
        """The smoothed probability of a change within five steps of each changepoint.

        It is the expected number of changes there, capped at 1.
        """
        total = np.r_[0, np.cumsum(self.filtered.smoothed_change_prob)]
        ends = np.clip(self.changepoints + np.c_[[-NEARBY, NEARBY + 1]], 0, len(total) - 1)
        expected: Floats = total[ends[1]] - total[ends[0]]
        return np.minimum(expected, 1)

    @property
    def segments(self) -> pd.DataFrame:
        """A row for each segment: its first index, its first and last time, and its model."""
        starts, times = np.r_[0, self.changepoints], self.series.times
        stops = np.r_[self.changepoints, len(times)]
        models = [self.model.labels[m] for m in self.filtered.segment_models]
        table = pd.DataFrame({"index": starts, "from": times[starts], "to": times[stops - 1]})
        table["length"], table["model"] = stops - starts, models or ["constant"]
        table["confidence"] = np.r_[np.nan, self.confidence]
        if len(self.series.columns) == 1:
            segment = np.repeat(table.index, stops - starts)
            table["median"] = pd.Series(self.series.values[:, 0]).groupby(segment).median()
        return table

    def forecasts(self, level: float = 0.9) -> Forecast:
        """Each value's forecast from earlier ones, in the series' units, for columns that vary.

        The units were taken from the whole series, so this is no out-of-sample test.
        """
        found = forecast_intervals(self.model, self.standardised, level, keep=self.keep)
        return Forecast(*map(self.scaling.undo, found))

    def compare(
        self, *, seed: Seed = 0, tolerance: Tolerance | None = None
    ) -> ChangepointComparison:
        """How far this filter was from exact inference, through pruning and through its fits."""
        return compare(self.model, self.standardised, seed, tolerance=tolerance, keep=self.keep)

    def plot(self, figure: "Figure | None" = None) -> "Figure":
        """The series, its changepoints and the posteriors, by default in a new pyplot figure."""
        from marblr.plots.changepoints import draw_detection

        if figure is None:
            import matplotlib.pyplot as plt

            figure = plt.figure(figsize=(9, 8), layout="constrained")
        shown = self.series
        if len(shown.columns) > 1:
            shown = shown._replace(values=self.standardised, columns=["standardised"])
        return draw_detection(figure, shown, self.filtered)

    def to_html(self, name: str, comparison: ChangepointComparison | None = None) -> str:
        """The report on the series called `name`, as one self-contained page."""
        from marblr.plots.style import blank_figure
        from marblr.reports.changepoints import detection_page

        lead, figure = f"{self.headline}. {' '.join(self.notes)}", self.plot(blank_figure(8))
        parts = self.model, lead, figure, self.segments, comparison, self.series.times
        return detection_page(name, *parts)

    @property
    def headline(self) -> str:
        count, rows = len(self.changepoints), len(self.series.times)
        return f"{count or 'No'} changepoint{'s' * (count != 1)} in {rows:,} time{'s' * (rows > 1)}"

    @property
    def notes(self) -> list[str]:
        """What was searched, and what was not."""
        data = self.series
        used = [data.columns[j] for j in self.scaling.used]
        notes = [f"Searched: {', '.join(used)}."]
        if ignored := [*data.ignored, *(name for name in data.columns if name not in used)]:
            notes.append(f"Left out, as text, times or constant: {', '.join(ignored)}.")
        if missing := int(np.isnan(self.standardised).sum()):
            notes.append(f"Missing values skipped: {missing:,}.")
        return notes

    def to_dict(self) -> dict[str, Any]:
        """A summary in plain types, as `marblr detect --json` prints it."""
        dates = pd.Series(self.dates)
        return {
            "format": "marblr-changepoints",
            "version": 1,
            "rows": len(self.series.times),
            "columns": [self.series.columns[j] for j in self.scaling.used],
            "changepoints": self.changepoints.tolist(),
            "dates": (dates if dates.dtype.kind in "iuf" else dates.astype("str")).tolist(),
            "confidence": self.confidence.round(4).tolist(),
            "segment_models": self.segments["model"].tolist(),
            "model": repr(self.model),
        }

    def __repr__(self) -> str:
        formats: dict[Any, Any] = {"confidence": "{:.2f}".format, "median": "{:.6g}".format}
        table = self.segments.to_string(index=False, na_rep="", formatters=formats)
        return f"{self.headline}\n{table}"


def detect_changes(
    series: ArrayLike | Source,
    *,
    robust: bool = True,
    hazard: float | None = None,
    keep: int = KEEP,
    time: str | None = None,
    columns: Sequence[str] = (),
    date_order: DateOrder | None = None,
    sheet: str | None = None,
) -> Detection:
    """Find where a series changes in level, trend, noise or persistence, in any units.

    Args:
        series: an array (time,) or (time, column), a pandas Series or DataFrame, or a file.
            NaN is a missing value. The rows are taken as evenly spaced.
        robust: whether to resist outliers. If not, this is standard BOCPD with the same priors.
        hazard: the prior probability of a change at each step. More finds more.
        keep: how many run lengths of each segment model are kept.
        time, columns, date_order, sheet: how to read a file or DataFrame; see `read_series`.
    """
    if isinstance(series, str | os.PathLike | pd.DataFrame):
        data = read_series(series, time=time, columns=columns, date_order=date_order, sheet=sheet)
    elif time or columns or date_order or sheet:
        raise ValueError("time, columns, date_order and sheet apply only to a file or a DataFrame")
    else:
        values = as_series(series)
        names = [f"column {j + 1}" for j in range(values.shape[1])]
        data = LabelledSeries(values, np.arange(len(values)), names if names[1:] else ["value"])
    if isinstance(series, pd.Series | pd.DataFrame) and data.time_name == "index":
        data = _with_index(data, series.index)
    _check_size(data.values)

    scaling = Scaling.of(data.values)
    standardised = scaling.apply(data.values)
    model = model_for(standardised, robust=robust)
    if hazard is not None:
        betas = {"beta_run": model.beta_run, "beta_param": model.beta_param}
        model = ChangepointModel(model.segments, hazard, **betas)
    filtered = filter_changepoints(model, standardised, keep=count_at_least("keep", keep, 1))
    return Detection(data, scaling, standardised, filtered, keep)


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
