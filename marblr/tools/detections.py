"""What `detect_changes` returns, for one series or for each group of a table."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from marblr.files.series import LabelledSeries
from marblr.files.spacing import Spacing
from marblr.inference.changepoint.defaults.confidence import confidence_of
from marblr.inference.changepoint.defaults.plans import WINDOW, Kind, Plan
from marblr.inference.changepoint.defaults.scaling import Scaling
from marblr.inference.changepoint.filtering import FilteredSeries, forecast_intervals
from marblr.inference.changepoint.forecast import Forecast
from marblr.models.changepoint import ChangepointModel
from marblr.support.arrays import Floats, Ints, Seed
from marblr.tools.compare import ChangepointComparison, compare
from marblr.validation.comparison.own import OwnFilters
from marblr.validation.comparison.verdicts import Tolerance

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KINDS: dict[Kind, str] = {
    "pieces": "levels and lines",
    "steps": "levels under steady noise",
    "walk": "a random walk, for jumps and changes of drift",
    "counts": "counts",
    "proportions": "proportions",
}


@dataclass(frozen=True, repr=False)
class Detection:
    """The segments of a series.

    Attributes:
        series: the values in their own units, with their times and column names.
        plan: what was assumed of it, and what was filtered.
        filtered: the posteriors at each time, in the standardised units.
    """

    series: LabelledSeries
    plan: Plan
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
    def kind(self) -> Kind:
        return self.plan.kind

    @property
    def periods(self) -> list[float]:
        """Those of the seasons that were allowed for, in steps."""
        return list(map(float, self.plan.periods))

    @property
    def scaling(self) -> Scaling:
        return self.plan.scaling

    @property
    def standardised(self) -> Floats:
        """What was filtered. Columns that never vary are left out."""
        return self.plan.series.values

    @cached_property
    def confidence(self) -> Floats:
        """The probability of a change within five rows of each changepoint."""
        return confidence_of(self.plan, self.filtered)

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
            segment, values = (
                np.repeat(table.index, stops - starts),
                pd.Series(self.series.values[:, 0]),
            )
            table["median"] = values.groupby(segment).median()
            if self.model.counts:
                sizes = values.notna() * next(iter(self.series.sizes.values()), 1)
                table["rate"] = values.groupby(segment).sum() / sizes.groupby(segment).sum()
        return table

    def forecasts(self, level: float = 0.9) -> Forecast:
        """Each value's forecast from earlier ones, in the series' units, for columns that vary.

        The units were taken from the whole series, so this is no out-of-sample test.
        """
        found = forecast_intervals(self.model, self.standardised, level, **self._options)
        return Forecast(*map(self.scaling.undo, found))

    def compare(
        self,
        *,
        seed: Seed = 0,
        filters: OwnFilters | None = None,
        tolerance: Tolerance | None = None,
    ) -> ChangepointComparison:
        """How far this filter was from exact inference, through pruning and through its fits."""
        return compare(
            self.model,
            self.standardised,
            seed,
            tolerance=tolerance,
            filters=filters,
            **self._options,
        )

    @property
    def _options(self) -> dict[str, Any]:
        _, times, sizes = self.plan.series
        return {"times": times, "sizes": sizes, "keep": self.keep, "window": WINDOW}

    def plot(self, figure: "Figure | None" = None) -> "Figure":
        """The series, its changepoints and the posteriors, by default in a new pyplot figure."""
        from marblr.plots.changepoints import draw_detection

        return draw_detection(_figure_or_new(figure), self.shown, self.filtered)

    @property
    def shown(self) -> LabelledSeries:
        """The series as it is drawn: counts over their sizes, and several columns on one scale."""
        shown = self.series
        for part, sizes in shown.sizes.items():
            rates = shown.values / np.where(sizes > 0, sizes, np.nan)[:, None]
            shown = shown._replace(values=rates, columns=[f"{x} / {part}" for x in shown.columns])
        if len(shown.columns) > 1:
            shown = shown._replace(
                values=Scaling.of(shown.values).apply(shown.values), columns=["standardised"]
            )
        return shown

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
        out_of = "".join(f", out of the {part}" for part in data.sizes)
        seasons = " and ".join(map(Spacing.of(data.times).name, self.periods))
        notes = [
            f"Searched: {', '.join(used)}{out_of}, as {KINDS[self.kind]}, "
            f"with {f'a season of {seasons}' if seasons else 'no season'}."
        ]
        if ignored := [*data.ignored, *(name for name in data.columns if name not in used)]:
            notes.append(
                f"Left out, as text, times, row numbers or constant: {', '.join(ignored)}."
            )
        if missing := int(np.isnan(data.values[:, self.scaling.used]).sum()):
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
            "kind": self.kind,
            "periods": self.periods,
            "model": repr(self.model),
        }

    def __repr__(self) -> str:
        return f"{self.headline}\n{_as_text(self.segments)}"


@dataclass(frozen=True, repr=False, eq=False)
class Detections(Mapping[str, Detection]):
    """A `Detection` for each group, by its name.

    Attributes:
        by: the column of groups.
        empty: the groups that had no values.
    """

    by: str
    groups: dict[str, Detection]
    empty: list[str]

    def __getitem__(self, name: str) -> Detection:
        return self.groups[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.groups)

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def segments(self) -> pd.DataFrame:
        """Every group's segments, with its `kind` and `periods`."""
        tables = {
            name: found.segments.assign(
                kind=found.kind, periods=" ".join(f"{p:.4g}" for p in found.periods)
            )
            for name, found in self.items()
        }
        table = pd.concat(tables).droplevel(1).rename_axis(self.by)
        return table.reset_index(allow_duplicates=True)

    @property
    def headline(self) -> str:
        counts = np.array([len(found.changepoints) for found in self.values()])
        return (
            f"{counts.sum() or 'No'} changepoint{'s' * int(counts.sum() != 1)}, "
            f"in {np.count_nonzero(counts):,} of {len(self):,} groups"
        )

    @property
    def notes(self) -> list[str]:
        data = next(iter(self.values())).series
        notes = [f"Searched: {', '.join(data.columns)}, for each {self.by}."]
        notes += [f"Left out, as text or times: {', '.join(data.ignored)}."] * bool(data.ignored)
        return notes + [f"Groups with no values: {', '.join(self.empty)}."] * bool(self.empty)

    def to_dict(self) -> dict[str, Any]:
        groups = {name: found.to_dict() for name, found in self.items()}
        header = {"format": "marblr-changepoints-by-group", "version": 1}
        return header | {"by": self.by, "groups": groups, "empty": self.empty}

    def plot(self, figure: "Figure | None" = None) -> "Figure":
        """The groups with the most changes, by default in a new pyplot figure."""
        from marblr.plots.changepoints import draw_groups

        groups = {name: (found.shown, found.changepoints) for name, found in self.items()}
        return draw_groups(_figure_or_new(figure), groups)

    def to_html(self, name: str) -> str:
        from marblr.plots.style import blank_figure
        from marblr.reports.changepoints import groups_page

        lead = f"{self.headline}. {' '.join(self.notes)}"
        return groups_page(name, lead, self.plot(blank_figure(8)), self.segments)

    def __repr__(self) -> str:
        return f"{self.headline}\n{_as_text(self.segments)}"


def _as_text(segments: pd.DataFrame) -> str:
    formats: dict[Any, Any] = {"confidence": "{:.2f}".format}
    return segments.to_string(
        index=False, na_rep="", formatters=formats, float_format="{:.6g}".format
    )


def _figure_or_new(figure: "Figure | None") -> "Figure":
    import matplotlib.pyplot as plt

    return figure or plt.figure(figsize=(9, 8), layout="constrained")
